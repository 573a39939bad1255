//! A job's terminal, emulated. The model and both consoles read it here, so they see the same lines.

use std::collections::VecDeque;

use anyhow::Result;
use avt::ansi::Function;
use avt::{Observation, Observer, Operation, Row, ScreenKind, Terminal};
use labguard_policy::task::WindowSize;

/// The size of every terminal that an agent opens.
pub const AGENT_WINDOW: WindowSize = WindowSize { rows: 40, columns: 200 };
/// Above either limit, the oldest unread lines are dropped. The log keeps them.
const MAX_UNREAD_BYTES: usize = 128 << 10;
const MAX_UNREAD_LINES: usize = 2000;
const MAX_LINE_BYTES: usize = 64 << 10;
const MAX_WORD_BYTES: usize = 4096;
/// The emulator evicts rows only between chunks, and a few bytes can produce many rows.
const CHUNK_BYTES: usize = 128;
/// A caller chooses the size, and the emulator allocates every cell.
const MAX_WINDOW: WindowSize = WindowSize { rows: 500, columns: 1000 };

/// The lines that have scrolled off the top.
#[derive(Default)]
struct Scrollback {
    /// The start of a wrapped line whose end is still on the screen.
    wrapped: String,
    is_wrapped_truncated: bool,
    /// The lines that were on the screen at the last read, except those that have scrolled off since.
    read: VecDeque<String>,
    unread: VecDeque<String>,
    unread_bytes: usize,
    dropped_lines: usize,
}

impl Scrollback {
    fn push(&mut self, row: &Row) {
        if self.wrapped.len() < MAX_LINE_BYTES && !self.is_wrapped_truncated {
            self.wrapped.extend(row.chars());
        } else if !std::mem::replace(&mut self.is_wrapped_truncated, true) {
            // The redactor would not match a partial secret, so the last word is removed too.
            let word_start = self.wrapped.floor_char_boundary(self.wrapped.len() - MAX_WORD_BYTES);
            let separator = self.wrapped[word_start..].rfind([' ', '\t', ',', ';', '&', '<']);
            self.wrapped.truncate(word_start + separator.unwrap_or(0));
            self.wrapped += " [the line is cut here] ";
        }
        if row.wraps_to_next() {
            return;
        }
        let line = self.wrapped.trim_end_matches(' ').to_owned();
        self.wrapped.clear();
        self.is_wrapped_truncated = false;
        if self.read.pop_front().is_none_or(|read| read != line) {
            self.unread_bytes += line.len();
            self.unread.push_back(line);
        }
        while self.unread.len() > MAX_UNREAD_LINES || self.unread_bytes > MAX_UNREAD_BYTES {
            self.unread_bytes -= self.unread.pop_front().map_or(0, |line| line.len());
            self.dropped_lines += 1;
        }
    }
}

impl Observer for Scrollback {
    type Output = ();

    /// A full reset clears the screen without scrolling it.
    fn before(&mut self, context: &mut Observation<'_>, operation: &Operation<'_>) {
        if matches!(operation, Operation::Function(Function::Ris)) {
            let rows: Vec<_> = context.terminal().primary_screen().all_rows().collect();
            let used_row_count =
                rows.iter().rposition(|row| row.chars().any(|c| c != ' ')).map_or(0, |last| last + 1);
            rows[..used_row_count].iter().for_each(|row| self.push(row));
            self.read.clear();
        }
    }

    fn evicted(&mut self, _: &mut Observation<'_>, row: &Row) {
        self.push(row);
    }

    fn end(&mut self, _: &mut Observation<'_>) {}
}

/// The changes since the last read.
#[derive(Default)]
pub struct ScreenUpdate {
    pub dropped_lines: usize,
    /// Each with its line terminator.
    pub lines: String,
    /// The last line, while the cursor is still on it.
    pub unfinished: String,
}

/// The last lines that a terminal displays.
pub struct ScreenTail {
    /// A line that the terminal has wrapped is one line here.
    pub lines: Vec<String>,
    /// The whole line that the cursor is on.
    pub cursor_line: String,
}

/// As (columns, rows).
fn clamp_size(size: WindowSize) -> (usize, usize) {
    (size.columns.clamp(2, MAX_WINDOW.columns).into(), size.rows.clamp(1, MAX_WINDOW.rows).into())
}

pub struct Screen {
    terminal: Terminal,
    decoder: encoding_rs::Decoder,
    scrollback: Scrollback,
    /// The content of the alternate screen at the last read.
    last_frame: String,
}

impl Screen {
    pub fn new(size: WindowSize) -> Result<Self> {
        let (columns, rows) = clamp_size(size);
        let terminal = Terminal::new(columns, rows).map_err(anyhow::Error::new)?;
        let decoder = encoding_rs::UTF_8.new_decoder_without_bom_handling();
        Ok(Self { terminal, decoder, scrollback: Scrollback::default(), last_frame: String::new() })
    }

    pub fn push(&mut self, bytes: &[u8]) {
        // Each invalid UTF-8 byte becomes a three-byte replacement character.
        let mut text = String::with_capacity(3 * (CHUNK_BYTES + 4));
        for chunk in bytes.chunks(CHUNK_BYTES) {
            text.clear();
            let _ = self.decoder.decode_to_string(chunk, &mut text, false);
            self.terminal.feed_with(text.as_str(), &mut self.scrollback);
        }
    }

    pub fn resize(&mut self, size: WindowSize) {
        let (columns, rows) = clamp_size(size);
        self.terminal.resize_with(columns, rows, &mut self.scrollback);
    }

    /// The last `line_count` lines, or the whole screen of a full-screen program. Marks nothing as read.
    pub fn get_tail(&self, line_count: usize) -> ScreenTail {
        let (visible, cursor_index) =
            self.join_rows(self.terminal.screen(), Some(self.terminal.cursor().row));
        let cursor_line = cursor_index.and_then(|index| visible.get(index)).cloned().unwrap_or_default();
        if self.is_full_screen() {
            return ScreenTail { lines: visible, cursor_line };
        }
        let lines = self.scrollback.unread.iter().chain(&visible);
        let skipped_count = (self.scrollback.unread.len() + visible.len()).saturating_sub(line_count);
        ScreenTail { lines: lines.skip(skipped_count).cloned().collect(), cursor_line }
    }

    /// Removes the lines that have scrolled off the top, and returns each with its line terminator.
    pub fn take_scrolled_lines(&mut self) -> String {
        self.scrollback.unread_bytes = 0;
        self.scrollback.unread.drain(..).map(|line| line + "\n").collect()
    }

    pub fn is_full_screen(&self) -> bool {
        self.terminal.active_screen_kind() == ScreenKind::Alternate
    }

    /// The cursor's row, up to the cursor.
    pub fn get_text_before_cursor(&self) -> String {
        let cursor = self.terminal.cursor();
        let row = self.terminal.screen().row(cursor.row);
        row.map(|row| row.chars().take(cursor.col).collect()).unwrap_or_default()
    }

    pub fn unread_line_count(&self) -> usize {
        self.scrollback.unread.len()
    }

    /// The lines on the primary screen, and whether the cursor is on the last of them.
    fn get_visible_lines(&self) -> (Vec<String>, bool) {
        let cursor_row = (!self.is_full_screen()).then(|| self.terminal.cursor().row);
        let (lines, cursor_index) = self.join_rows(self.terminal.primary_screen(), cursor_row);
        let is_cursor_on_last_line = cursor_index.is_some_and(|index| index + 1 == lines.len());
        (lines, is_cursor_on_last_line)
    }

    /// The visible rows as lines, and the index of the line that holds `cursor_row`.
    fn join_rows(&self, screen: avt::Screen, cursor_row: Option<usize>) -> (Vec<String>, Option<usize>) {
        let is_alternate = self.is_full_screen() && cursor_row.is_some();
        let mut line = if is_alternate { String::new() } else { self.scrollback.wrapped.clone() };
        let (mut lines, mut cursor_index) = (Vec::new(), None);
        for (index, row) in screen.visible_rows().enumerate() {
            line.extend(row.chars());
            cursor_index = cursor_index.or((cursor_row == Some(index)).then_some(lines.len()));
            if !row.wraps_to_next() {
                lines.push(std::mem::take(&mut line).trim_end_matches(' ').to_owned());
            }
        }
        let used_count = lines.iter().rposition(|line| !line.is_empty()).map_or(0, |last| last + 1);
        lines.truncate(used_count.max(cursor_index.unwrap_or(0)));
        (lines, cursor_index)
    }

    /// A changed line is returned again in full, since the redactor would not match a partial secret.
    pub fn read(&mut self) -> ScreenUpdate {
        let (visible, is_cursor_on_last_line) = self.get_visible_lines();
        let dropped_lines = std::mem::take(&mut self.scrollback.dropped_lines);
        let mut update =
            ScreenUpdate { dropped_lines, lines: self.take_scrolled_lines(), ..ScreenUpdate::default() };
        for (index, line) in visible.iter().enumerate() {
            match self.scrollback.read.get(index) {
                Some(read) if read == line => {}
                _ if is_cursor_on_last_line && index + 1 == visible.len() => {
                    let blank = if self.get_text_before_cursor().ends_with(' ') { " " } else { "" };
                    update.unfinished = format!("{line}{blank}");
                }
                _ => update.lines.extend([line, "\n"]),
            }
        }
        self.scrollback.read = visible.into();

        let lines = if self.is_full_screen() { self.terminal.screen().text() } else { Vec::new() };
        let frame = Vec::from_iter(lines.iter().map(|line| line.trim_end())).join("\n");
        if frame != self.last_frame && !frame.trim().is_empty() {
            update.lines.extend([frame.trim_matches('\n'), "\n"]);
        }
        self.last_frame = frame;
        update
    }

    /// Makes the next read return the unfinished line again.
    pub fn mark_last_line_unread(&mut self) {
        self.scrollback.read.pop_back();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(screen: &mut Screen, bytes: &[u8]) -> String {
        screen.push(bytes);
        let ScreenUpdate { lines, unfinished, .. } = screen.read();
        lines + &unfinished
    }

    #[test]
    fn each_line_is_read_once_however_the_output_is_split() {
        let output =
            "caf\u{e9} \x1b[31mred\x1b[m\r\n\r\n10%\r99%\r\n".repeat(30) + &"w".repeat(450) + "\r\n$ ";
        let expected = "caf\u{e9} red\n\n99%\n".repeat(30) + &"w".repeat(450) + "\n$ ";
        for size in [1, 7, 5000] {
            let mut screen = Screen::new(AGENT_WINDOW).unwrap();
            output.as_bytes().chunks(size).for_each(|chunk| screen.push(chunk));
            assert_eq!(read(&mut screen, b""), expected);
            assert_eq!(read(&mut screen, b""), "");
            assert_eq!(read(&mut screen, b"id\r\nann\r\n$ "), "$ id\nann\n$ ");
        }
    }

    #[test]
    fn a_full_screen_program_is_read_as_a_frame() {
        let mut screen = Screen::new(AGENT_WINDOW).unwrap();
        assert_eq!(read(&mut screen, b"before\r\n\x1b[?1049h\x1b[2;1Htwo\x1b[Hone"), "before\none\ntwo\n");
        assert_eq!(read(&mut screen, b""), "");
        assert_eq!(read(&mut screen, b"\x1b[?1049lafter\r\n"), "after\n");
    }

    #[test]
    fn unbounded_output_keeps_its_newest_lines() {
        let mut screen = Screen::new(AGENT_WINDOW).unwrap();
        screen.push(("y\r\n".repeat(5000) + &"word ".repeat(100_000) + "\r\nlast\r\n").as_bytes());
        let update = screen.read();
        assert!(update.dropped_lines >= 3000 && update.lines.len() < 2 * MAX_UNREAD_BYTES);
        assert!(update.lines.contains("[the line is cut here]") && update.lines.ends_with("last\n"));
    }

    #[test]
    fn the_tail_has_the_line_that_a_line_editor_has_redrawn() {
        let mut screen = Screen::new(WindowSize { rows: 4, columns: 10 }).unwrap();
        screen.push(b"old\r\nlast\r\n$ echo ok\x08\x08\x08\x08\x08\x08\x08touch DANGER");
        let tail = screen.get_tail(2);
        assert_eq!(
            (tail.lines, tail.cursor_line),
            (vec!["last".into(), "$ touch DANGER".into()], "$ touch DANGER".into())
        );
        screen.push(b"\r\nbelow\x1b[2A");
        assert_eq!(screen.get_tail(1).cursor_line, "$ touch DANGER");
    }
}
