//! Columns of secrets, in CSV and in the tables that sqlmap and database clients print.

use std::hash::BuildHasher;
use std::ops::Range;

use foldhash::fast::FixedState;
use memchr::{memchr_iter, memmem};

use super::span::Confidence;
use super::text::{byte, byte_before, is_blank, run_end, within};
use super::value_shapes::{is_generated, is_placeholder};
use super::words::{WordSet, split_identifier};
use super::{Found, Rule, inserts};

static PASSWORD_COLUMNS: WordSet =
    WordSet::new("password passwords passwd pass pwd pw passphrase passcode passwort userpassword");
static TOKEN_COLUMNS: WordSet = WordSet::new("hash passhash passwordhash secret token apikey");
/// These may follow the keyword in a column's name: `password_plain`, `Password (clear text)`.
static COLUMN_QUALIFIERS: WordSet =
    WordSet::new("plain plaintext clear cleartext text value md5 sha1 sha256 encrypted hashed new old");
/// A row does not have one of these as a cell, so they identify a second table's header.
static ACCOUNT_COLUMNS: WordSet = WordSet::new("id user username login email name account");

const SEPARATORS: [u8; 4] = *b"|\t;,";
const MAX_HEADER_BYTES: usize = 4000;
const MAX_COLUMNS: usize = u128::BITS as usize;
const MAX_COLUMN_NAME_BYTES: usize = 48;
/// The table ends after more consecutive lines than this that are not rows.
const MAX_SKIPPED_LINES: u8 = 2;
/// A cell that is never closed ends after this many lines.
const MAX_CELL_LINES: u8 = 50;
/// How many unquoted separators the values of one row may contain.
const MAX_EXTRA_CELLS: usize = 8;

/// The layout that a header declared.
#[derive(Clone, Copy, Default, PartialEq)]
struct Columns {
    separator: u8,
    /// Whether blanks surround each separator, so that one without them is part of a value.
    is_padded: bool,
    /// Whether each row starts and ends with the separator.
    has_border: bool,
    count: usize,
    /// One bit for each column of secrets; 0 outside a table.
    secret_mask: u128,
    password_mask: u128,
}

/// The table that the preceding lines were part of.
#[derive(Clone, Copy, Default)]
pub struct Table {
    columns: Columns,
    header_hash: u64,
    skipped_lines: u8,
    /// The column of a cell that continues on the next line, and how many more lines it may take.
    open_cell: Option<(usize, u8)>,
    /// Whether the previous line and this one start with `|`. The second such line is a row, not a header.
    bordered_lines: [bool; 2],
}

impl Table {
    /// The table at the start of one of its rows.
    pub fn at_row_start(self) -> Self {
        Self { columns: self.columns, header_hash: self.header_hash, ..Self::default() }
    }
}

struct Cell {
    /// Without quotes and surrounding blanks.
    range: Range<usize>,
    is_unclosed: bool,
}

impl Columns {
    /// With `is_in_quotes`, the first cell continues a quoted cell of the previous line.
    fn split(self, line: &[u8], mut is_in_quotes: bool) -> impl Iterator<Item = Cell> {
        let is_separator = move |&index: &usize| {
            let is_padding = |neighbour| matches!(neighbour, b' ' | b'\n');
            line[index] == self.separator
                && (!self.is_padded
                    || is_padding(byte_before(line, index)) && is_padding(byte(line, index + 1)))
        };
        let mut next = Some(0);
        std::iter::from_fn(move || {
            let start = run_end(line, next?, |byte| byte == b' ');
            let content_start = match std::mem::take(&mut is_in_quotes) {
                true => Some(0),
                false => (!self.is_padded && byte(line, start) == b'"').then_some(start + 1),
            };
            let quoted =
                content_start.map(|content_start| content_start..find_closing_quote(line, content_start));
            let end = (quoted.as_ref().map_or(start, |range| range.end)..line.len()).find(is_separator);
            next = end.map(|end| end + 1);
            let unquoted = || start..start + line[start..end.unwrap_or(line.len())].trim_ascii_end().len();
            let is_unclosed = quoted.as_ref().is_some_and(|range| range.end == line.len());
            Some(Cell { range: quoted.unwrap_or_else(unquoted), is_unclosed })
        })
    }

    fn parse(line: &[u8], separator: u8, is_source: bool) -> Option<Self> {
        let is_spaced =
            memchr_iter(separator, line).all(|index| matches!(byte(line, index + 1), b' ' | b'\n'));
        let has_border = separator == b'|' && line.trim_ascii_start().starts_with(b"|");
        let mut columns =
            Self { separator, is_padded: separator == b'|' && is_spaced, has_border, ..Self::default() };
        let (mut name_count, mut max_words) = (0, 0);
        for cell in columns.split(line, false) {
            let name = &line[cell.range];
            if cell.is_unclosed || columns.count == MAX_COLUMNS || !is_column_name(name) {
                return None;
            }
            let confidence = classify_column(name);
            columns.password_mask |= u128::from(confidence == Some(Confidence::Password)) << columns.count;
            columns.secret_mask |= u128::from(confidence.is_some()) << columns.count;
            columns.count += 1;
            name_count += usize::from(!name.is_empty());
            max_words = max_words.max(name.split(|&byte| byte == b' ').count());
        }
        // Parameter lists, array elements and sentences have commas too.
        let is_list = matches!(separator, b',' | b';')
            && is_spaced
            && (is_source
                || is_blank(line[0])
                || max_words > 2
                || line.trim_ascii_end().ends_with(&[separator]));
        let is_code = is_source && !has_border && is_blank(line[0]);
        let has_enough_names = name_count > usize::from(!has_border);
        (columns.secret_mask != 0 && has_enough_names && max_words <= 4 && !is_list && !is_code)
            .then_some(columns)
    }
}

/// What a column with this name holds, if it holds secrets.
pub fn classify_column(name: &[u8]) -> Option<Confidence> {
    let mut words = split_identifier(name).filter(|word| !COLUMN_QUALIFIERS.contains(word));
    let first_word = words.next()?;
    let keyword = words.last().unwrap_or(first_word);
    let is_api_key = first_word.eq_ignore_ascii_case(b"api") && keyword.eq_ignore_ascii_case(b"key");
    match PASSWORD_COLUMNS.contains(keyword) {
        true => Some(Confidence::Password),
        false => (is_api_key || TOKEN_COLUMNS.contains(keyword)).then_some(Confidence::Token),
    }
}

/// In CSV a doubled quote is an escaped one. Returns the end of `line` if the cell is not closed.
fn find_closing_quote(line: &[u8], start: usize) -> usize {
    let mut quotes = memchr_iter(b'"', &line[start..]).map(|offset| start + offset);
    while let Some(index) = quotes.next() {
        if byte(line, index + 1) == b'"' {
            quotes.next();
        } else if byte_before(line, index) != b'\\' || !byte(line, index + 1).is_ascii_alphanumeric() {
            return index;
        }
    }
    line.len()
}

fn is_column_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-' | b' ' | b'.' | b'/' | b'#' | b'?' | 0x80..)
}

fn is_column_name(name: &[u8]) -> bool {
    let is_valid = |(index, &current): (usize, &u8)| match current {
        b'(' => byte_before(name, index) == b' ' && name.ends_with(b")"),
        b')' => name.contains(&b'('),
        _ => is_column_name_byte(current),
    };
    let is_number = !name.is_empty() && name.iter().all(u8::is_ascii_digit);
    name.len() <= MAX_COLUMN_NAME_BYTES && !is_number && name.iter().enumerate().all(is_valid)
}

fn hash_line(line: &[u8]) -> u64 {
    FixedState::default().hash_one(line.trim_ascii())
}

fn parse_header(line: &[u8], is_source: bool) -> Option<Columns> {
    // A byte-order mark reaches this point when a tool prints the file.
    let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
    // Most lines that mention a password are rejected by their first few bytes.
    let first_name_end = run_end(within(line, 0, MAX_COLUMN_NAME_BYTES), 0, is_column_name_byte);
    matches!(byte(line, first_name_end), b'|' | b'\t' | b';' | b',' | b'"' | b'(').then_some(())?;
    let is_present = |separator: &u8| line.len() <= MAX_HEADER_BYTES && line.contains(separator);
    SEPARATORS.into_iter().filter(is_present).find_map(|separator| Columns::parse(line, separator, is_source))
}

/// Starts a table if `line`, which has a secret's name in it, is a header or an SQL `INSERT`.
pub fn detect_header(line: &[u8], found: &mut Found) {
    let table = &mut found.context.table;
    if std::mem::replace(&mut found.is_header_checked, true) || table.bordered_lines == [true; 2] {
        return;
    }
    if let Some(columns) = parse_header(line, found.context.source.is_source()) {
        *table = Table {
            columns,
            header_hash: hash_line(line),
            bordered_lines: table.bordered_lines,
            ..Table::default()
        };
        found.is_header = true;
    } else {
        inserts::detect_statement(line, found);
    }
}

/// Masks the secret cells of `line` if it is a row of the current table.
#[inline]
pub fn find_in_row(line: &[u8], found: &mut Found) {
    let table = &mut found.context.table;
    table.bordered_lines = [table.bordered_lines[1], line.starts_with(b"| ")];
    if table.columns.secret_mask != 0 {
        continue_table(line, found);
    }
}

fn continue_table(line: &[u8], found: &mut Found) {
    let Table { columns, header_hash, skipped_lines, open_cell, .. } = found.context.table;
    let is_rule = !line.is_empty() && line.iter().all(|&byte| b"+-|=:".contains(&byte) || is_blank(byte));
    if open_cell.is_none() {
        found.is_header = hash_line(line) == header_hash;
        found.is_header_checked = found.is_header;
        let is_blank_csv_line = line.trim_ascii().is_empty() && !columns.is_padded;
        if is_rule || found.is_header || is_blank_csv_line || starts_other_table(line, found) {
            return;
        }
    }
    let first_column = open_cell.map_or(0, |(column, _)| column);
    let is_in_quotes = open_cell.is_some() && !columns.has_border;
    let cells: Vec<_> = columns.split(line, is_in_quotes).take(MAX_COLUMNS + MAX_EXTRA_CELLS + 1).collect();
    let cell_count = first_column + cells.len();
    let has_left_border = line.trim_ascii_start().starts_with(b"|");
    let is_open = match columns.has_border {
        true => cell_count < columns.count && !line.trim_ascii_end().ends_with(b"|"),
        false => cells.last().is_some_and(|cell| cell.is_unclosed),
    };
    let is_row = open_cell.is_some()
        || (has_left_border || !columns.has_border)
            && match skipped_lines {
                0 => {
                    (is_open || cell_count > 1)
                        && cell_count <= columns.count + MAX_EXTRA_CELLS
                        && !is_prompt(line, columns)
                }
                _ => cell_count == columns.count,
            };
    let table = &mut found.context.table;
    if !is_row {
        table.skipped_lines += 1;
        if table.skipped_lines > MAX_SKIPPED_LINES
            || columns.is_padded && !columns.has_border
            || is_prompt(line, columns)
        {
            table.columns = Columns::default();
        }
        return;
    }
    let lines_left = open_cell.map_or(MAX_CELL_LINES, |(_, lines_left)| lines_left - 1);
    (table.skipped_lines, table.open_cell) =
        (0, (is_open && lines_left > 0).then_some((cell_count - 1, lines_left)));
    found.is_header_checked = true;
    // Any value may hold the extra separators, so the secret lies somewhere within that many more cells.
    let extra_cells = cell_count.saturating_sub(columns.count);
    for (index, cell) in cells.iter().enumerate() {
        let column_bit = 1u128.checked_shl((first_column + index) as u32).unwrap_or(0);
        if columns.secret_mask & column_bit != 0 {
            let end = cells.get(index + extra_cells).map_or(cell.range.end, |last| last.range.end);
            mask_cell(line, cell.range.start..end, columns.password_mask & column_bit != 0, found);
        }
    }
}

/// A shell's prompt before the first separator, or the banner that `head` and `tail` print between files.
fn is_prompt(line: &[u8], columns: Columns) -> bool {
    let first_cell = &line[..run_end(line, 0, |byte| byte != columns.separator && byte != b'"')];
    let has_prompt =
        ["$ ", "~# ", "/# ", "==> "].iter().any(|end| memmem::find(first_cell, end.as_bytes()).is_some());
    has_prompt && memchr_iter(columns.separator, line).count() + 1 != columns.count
}

/// `cat` of several files prints one table directly after another.
fn starts_other_table(line: &[u8], found: &mut Found) -> bool {
    let Table { columns, bordered_lines, .. } = found.context.table;
    let is_account_column = |cell: &[u8]| ACCOUNT_COLUMNS.contains(cell.trim_ascii());
    if bordered_lines == [true; 2] || !line.split(|byte| b"|\t;,\"".contains(byte)).any(is_account_column) {
        return false;
    }
    if parse_header(line, false).is_some_and(|other| other != columns) {
        detect_header(line, found);
    }
    found.is_header
}

fn mask_cell(line: &[u8], cell: Range<usize>, is_password: bool, found: &mut Found) {
    let mut mask = |range: Range<usize>, is_password: bool| {
        let confidence = match &line[range.clone()] {
            text if is_placeholder(text) => return,
            _ if is_password => Confidence::Password,
            text if is_generated(text) => Confidence::Token,
            _ => Confidence::Tentative,
        };
        found.add_secret(Rule::Secret, range, confidence);
    };
    // sqlmap appends what it has cracked: `HASH (password)`.
    let text = &line[cell.clone()];
    match memchr_iter(b'(', text).find(|&index| index > 16 && text[index - 1] == b' ' && text.ends_with(b")"))
    {
        Some(bracket) => {
            mask(cell.start..cell.start + bracket - 1, false);
            mask(cell.start + bracket + 1..cell.end - 1, true);
        }
        None => mask(cell, is_password),
    }
}
