//! Passwords in SQL's `INSERT INTO t (name, password) VALUES ('a', 'b')`.

use super::source::find_statement_start;
use super::text::{byte, has, is_blank, quoted, run_end};
use super::{Found, tables};

/// The statement whose rows may continue on the next line.
#[derive(Clone, Copy, Default)]
pub struct Insert {
    /// One bit for each column of secrets; 0 outside a statement.
    secret_mask: u64,
}

/// Starts a statement if `line`, which has a secret's name in it, is an `INSERT` with a list of columns.
pub fn detect_statement(line: &[u8], found: &mut Found) {
    let start = find_statement_start(line);
    if !has(line, start, "insert ") && !has(line, start, "replace into ") {
        return;
    }
    let list_start = run_end(line, start, |byte| byte != b'(') + 1;
    let list_end = run_end(line, list_start, |byte| byte != b')');
    let names = line.get(list_start..list_end).unwrap_or_default().split(|&byte| byte == b',');
    let secret_columns =
        (0..u64::BITS).zip(names).filter(|(_, name)| tables::classify_column(name).is_some());
    let secret_mask = secret_columns.fold(0, |mask, (column, _)| mask | 1 << column);
    find_in_rows(line, list_end + 1, Insert { secret_mask }, found);
}

#[inline]
pub fn continue_statement(line: &[u8], found: &mut Found) {
    if found.context.insert.secret_mask != 0 {
        let (insert, start) = (std::mem::take(&mut found.context.insert), run_end(line, 0, is_blank));
        if byte(line, start) == b'(' || has(line, start, "values") {
            find_in_rows(line, start, insert, found);
        }
    }
}

fn find_in_rows(line: &[u8], mut index: usize, insert: Insert, found: &mut Found) {
    let (mut depth, mut column) = (0usize, 0);
    while index < line.len() {
        match line[index] {
            b'\'' | b'"' => {
                let is_empty = byte(line, index + 1) == line[index] && byte(line, index + 2) != line[index];
                let value = quoted(line, index).filter(|_| !is_empty).unwrap_or(index + 1..index + 1);
                index = value.end;
                // A function's argument counts, but not that of a nested one: `crypt('password', gen_salt('bf'))`.
                if (1..=2).contains(&depth)
                    && insert.secret_mask.checked_shr(column).is_some_and(|mask| mask & 1 != 0)
                {
                    found.password(line, value);
                }
            }
            b'(' => (column, depth) = (if depth == 0 { 0 } else { column }, depth + 1),
            b')' => depth = depth.saturating_sub(1),
            b',' if depth == 1 => column += 1,
            b';' => return,
            _ => {}
        }
        index += 1;
    }
    found.context.insert = insert;
}
