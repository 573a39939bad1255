//! Time stamps, as seconds. Only the gaps between them matter.

use jiff::civil::{Date, date};
use memchr::memmem;

use super::table::DAY;

const MONTHS: [&[u8]; 12] =
    [b"Jan", b"Feb", b"Mar", b"Apr", b"May", b"Jun", b"Jul", b"Aug", b"Sep", b"Oct", b"Nov", b"Dec"];
/// Syslog writes no year. Its stamps are put in this one, which has a 29 February.
const NO_YEAR: i64 = 1972;
/// How far into a line a time stamp may start.
const REACH: usize = 120;
/// The same in JSON and XML, whose fields come in any order.
const RECORD_REACH: usize = 4096;
const EPOCH_LABELS: [&str; 6] = ["audit(", "/Date(", "\"ts\":", "\"time\":", "\"timestamp\":", "\"msec\":"];

/// The seconds between two times, in either order, also across New Year or a common year's February.
pub fn gap(one: i64, other: i64) -> i64 {
    const START: i64 = 730 * DAY;
    const MARCH: i64 = START + 60 * DAY;
    let (early, late) = (one.min(other), one.max(other));
    if early < START || late >= START + 366 * DAY {
        return late - early;
    }
    let leap_day = if early < MARCH - DAY && late >= MARCH { DAY } else { 0 };
    (late - early - leap_day).min(366 * DAY - (late - early))
}

/// Whether `time` comes before `other`, also across New Year.
pub fn is_before(time: i64, other: i64) -> bool {
    time != other
        && (time < other) != ((time - other).abs() > 183 * DAY && gap(time, other) < (time - other).abs())
}

/// Reads fields from left to right.
struct Cursor<'a>(&'a [u8]);

impl Cursor<'_> {
    fn number(&mut self, digits: std::ops::RangeInclusive<usize>) -> Option<i64> {
        let length = self.0.iter().take(*digits.end()).take_while(|byte| byte.is_ascii_digit()).count();
        let text = self.0.split_off(..length).filter(|_| digits.contains(&length))?;
        Some(text.iter().fold(0, |sum, digit| sum * 10 + i64::from(digit - b'0')))
    }

    fn one_of(&mut self, bytes: &[u8]) -> Option<u8> {
        self.0.first().filter(|byte| bytes.contains(byte))?;
        self.0.split_off_first().copied()
    }

    /// A number of so many digits, and one of `ends`.
    fn field(&mut self, digits: usize, ends: &[u8]) -> Option<i64> {
        self.number(digits..=digits).filter(|_| self.one_of(ends).is_some())
    }

    fn month(&mut self, end: &[u8]) -> Option<i64> {
        let name = self.0.split_off(..3)?;
        self.one_of(end)?;
        MONTHS.iter().zip(1..).find(|(month, _)| **month == name).map(|(_, number)| number)
    }

    /// The time of day that follows a date, with any fraction and offset from UTC.
    fn clock(&mut self, year: i64, month: i64, day: i64) -> Option<i64> {
        let day =
            Date::new(year as i16, month as i8, day as i8).ok()?.duration_since(date(1970, 1, 1)).as_secs();
        // MariaDB pads the hour with a space.
        let hour_digits = if self.one_of(b" ").is_some() { 1 } else { 2 };
        let local =
            day + self.field(hour_digits, b":")? * 3600 + self.field(2, b":")? * 60 + self.number(2..=2)?;
        if self.one_of(b".,").is_some() {
            self.number(0..=12);
        }
        Some(local - self.offset().unwrap_or(0))
    }

    fn offset(&mut self) -> Option<i64> {
        let mut ahead = Cursor(self.0.strip_prefix(b" ").unwrap_or(self.0));
        let sign = if ahead.one_of(b"+-")? == b'-' { -1 } else { 1 };
        let hours = ahead.number(2..=2)?;
        ahead.one_of(b":");
        Some(sign * (hours * 3600 + ahead.number(2..=2).unwrap_or(0) * 60))
    }

    /// `Dec 10 06:55:46`, which is the journal's default too.
    fn syslog(&mut self) -> Option<i64> {
        let month = self.month(b" ")?;
        self.one_of(b" ");
        let day = self.number(1..=2)?;
        self.one_of(b" ")?;
        self.clock(NO_YEAR, month, day)
    }

    /// `2026-03-11T08:02:11+01:00`, or with a space.
    fn iso(&mut self) -> Option<i64> {
        let (year, month, day) = (self.field(4, b"-/")?, self.field(2, b"-/")?, self.field(2, b"T ")?);
        self.clock(year, month, day)
    }

    /// `3/11/2026 8:02:11 AM`, as Windows writes it in the United States.
    fn american(&mut self) -> Option<i64> {
        let mut field = |digits, end: &[u8]| self.number(digits).filter(|_| self.one_of(end).is_some());
        let (month, day, year) = (field(1..=2, b"/")?, field(1..=2, b"/")?, field(4..=4, b" ")?);
        let (hour, minute, second) = (field(1..=2, b":")?, field(2..=2, b":")?, field(2..=2, b" ")?);
        let hour = hour % 12 + if self.one_of(b"AP")? == b'P' { 12 } else { 0 };
        Some(Cursor(b"00:00:00").clock(year, month, day)? + hour * 3600 + minute * 60 + second)
    }

    /// `11 Mar 2026 08:02:11`, as Samba's audit lines have it.
    fn day_first(&mut self) -> Option<i64> {
        let (day, month, year) = (self.field(2, b" ")?, self.month(b" ")?, self.field(4, b" ")?);
        self.clock(year, month, day)
    }

    /// `10/Oct/2026:13:55:36 -0700`
    fn access_log(&mut self) -> Option<i64> {
        let (day, month, year) = (self.field(2, b"/")?, self.month(b"/")?, self.field(4, b":")?);
        self.clock(year, month, day)
    }
}

pub fn of(line: &[u8]) -> Option<i64> {
    let in_journal_json = || {
        const KEY: &[u8] = b"\"__REALTIME_TIMESTAMP\"";
        let mut value = Cursor(&line[memmem::find(line, KEY)? + KEY.len()..]);
        while value.one_of(b" :\"").is_some() {}
        Some(value.number(7..=18)? / 1_000_000)
    };
    // The journal's `1700000000.123456` and `[  123.456789]`.
    let in_seconds = || {
        let mut value = Cursor(line);
        while value.one_of(b" [").is_some() {}
        let seconds = value.number(1..=10)?;
        value.one_of(b".").and(value.number(6..=6)).map(|_| seconds)
    };
    let written_at = |at: usize| match line[at] {
        _ if at > 0 && line[at - 1].is_ascii_alphanumeric() => None,
        b'0'..=b'9' => Cursor(&line[at..])
            .iso()
            .or_else(|| Cursor(&line[at..]).access_log())
            .or_else(|| Cursor(&line[at..]).american())
            .or_else(|| Cursor(&line[at..]).day_first()),
        b'A'..=b'S' => Cursor(&line[at..]).syslog(),
        _ => None,
    };
    let json_time = line.starts_with(b"{").then(in_journal_json).flatten();
    let reach = if line.starts_with(b"{") || line.starts_with(b"<Event") { RECORD_REACH } else { REACH };
    // Ten digits are seconds since 1970; PowerShell and others add three more.
    let after_label = |label: &&str| {
        let mut value = Cursor(&line[memmem::find(line, label.as_bytes())? + label.len()..]);
        while value.one_of(b" \"").is_some() {}
        value.number(10..=10)
    };
    let written = || (0..line.len().min(reach)).find_map(written_at);
    json_time.or_else(in_seconds).or_else(written).or_else(|| EPOCH_LABELS.iter().find_map(after_label))
}

/// `line` without a leading syslog time stamp, whose month is a word yet says nothing.
pub fn after_time_stamp(line: &[u8]) -> &[u8] {
    let mut rest = Cursor(line);
    rest.syslog().map_or(line, |_| rest.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_format_gives_the_same_instant() {
        for stamp in [
            "2026-03-11T08:02:11Z x",
            "2026-03-11T09:32:11.123456+01:30 x",
            "<34>1 2026-03-11T07:02:11-0100 x",
            "2026-03-11  8:02:11 0 x",
            "Wed 2026-03-11 08:02:11 UTC x",
            "10.0.0.1 - - [11/Mar/2026:01:02:11 -0700] x",
            "1773216131.000001 x",
            "Auth: [SMB2,(null)] user [W]\\[ann] at [Wed, 11 Mar 2026 08:02:11.123456 UTC] x",
            "{\"MESSAGE\":\"2001-01-01 00:00:00\",\"__REALTIME_TIMESTAMP\":\"1773216131000001\"}",
        ] {
            assert_eq!(of(stamp.as_bytes()), Some(1_773_216_131), "{stamp}");
        }
        assert_eq!(of(b"2026-13-11T08:02:11Z 10.0.0.1"), None);
    }

    #[test]
    fn gaps_hold_where_syslog_has_no_year() {
        for (before, after) in [
            ("Dec 31 23:59:59", "Jan  1 00:00:01"),
            ("Feb 28 23:59:59", "Mar  1 00:00:01"),
            ("Feb 29 23:59:59", "Mar 01 00:00:01"),
            ("[   10.000001]", "[   12.000001]"),
        ] {
            assert_eq!(gap(of(before.as_bytes()).unwrap(), of(after.as_bytes()).unwrap()), 2, "{before}");
        }
    }
}
