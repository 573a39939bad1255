//! Scans an awk program just enough to establish that it runs no command and opens no file.
//!
//! awk implementations disagree on where a `/pattern/` starts and ends. Ambiguous text is rejected, since what one
//! parses as a pattern another could parse as code.

use std::iter::Peekable;
use std::str::Chars;

/// Through ARGV or SYMTAB, a program could name further files to read.
const FORBIDDEN_NAMES: [&str; 6] = ["system", "getline", "ARGV", "ARGC", "SYMTAB", "extension"];
const KEYWORDS: &str = "BEGIN END BEGINFILE ENDFILE break case continue default delete do else exit func function \
                        in length next nextfile print printf return";
const CONDITION_KEYWORDS: [&str; 4] = ["if", "for", "while", "switch"];

/// The class of the previous token, which determines what a slash means.
#[derive(Clone, Copy, PartialEq, Eq)]
enum PreviousToken {
    /// A slash is the division operator.
    Value,
    /// A slash starts a pattern.
    Operator,
    /// A keyword such as `if`, whose parentheses contain a condition.
    Condition,
    /// A slash could do either.
    Ambiguous,
}

/// Validates `program`. The error describes the disallowed construct.
pub(super) fn check_program(program: &str) -> Result<(), String> {
    let mut chars = program.chars().peekable();
    let mut previous = PreviousToken::Operator;
    // For each open parenthesis, whether it contains a condition.
    let mut brackets = Vec::new();
    // Inside a print statement, the parenthesis depth at its start.
    let mut print_depth = None;
    while let Some(c) = chars.next() {
        previous = match c {
            ' ' | '\t' => previous,
            '#' => {
                while chars.next_if(|c| *c != '\n').is_some() {}
                previous
            }
            '"' => skip_string(&mut chars).map(|()| PreviousToken::Value)?,
            '/' if previous == PreviousToken::Operator => {
                skip_pattern(&mut chars).map(|()| PreviousToken::Ambiguous)?
            }
            '/' if previous != PreviousToken::Value => {
                return Err("a / that could start a pattern or divide".into());
            }
            '|' if chars.next_if_eq(&'|').is_none() => return Err("a pipe to or from a command".into()),
            '>' if print_depth.is_some_and(|depth| brackets.len() <= depth) => {
                return Err("a > after print, which writes a file".into());
            }
            '(' => {
                brackets.push(previous == PreviousToken::Condition);
                PreviousToken::Operator
            }
            ')' if brackets.pop() == Some(false) => PreviousToken::Value,
            ']' => PreviousToken::Value,
            ')' | '$' => PreviousToken::Ambiguous,
            '+' | '-' if chars.next_if_eq(&c).is_some() => PreviousToken::Ambiguous,
            // After a comma or an operator, a statement continues on the next line.
            '\n' if previous == PreviousToken::Operator => previous,
            ';' | '}' | '\n' if brackets.is_empty() => {
                print_depth = None;
                PreviousToken::Operator
            }
            '\n' => return Err("a line break inside brackets".into()),
            _ if "{};[,+-*/%^=!<>~?:&|".contains(c) => PreviousToken::Operator,
            _ if c.is_ascii_alphanumeric() || "_.".contains(c) => {
                let mut word = c.to_string();
                word.extend(std::iter::from_fn(|| {
                    chars.next_if(|c| c.is_ascii_alphanumeric() || "_.".contains(*c))
                }));
                if word == "print" || word == "printf" {
                    print_depth = Some(brackets.len());
                }
                classify_word(&word)?
            }
            _ => return Err(format!("the character {c:?}")),
        };
    }
    Ok(())
}

fn classify_word(word: &str) -> Result<PreviousToken, String> {
    // awk tokenises `1system` as a number followed by a name.
    let is_name = !word.contains('.') && !word.starts_with(|c: char| c.is_ascii_digit());
    if FORBIDDEN_NAMES.contains(&word) || !is_name && word.parse::<f64>().is_err() {
        Err(word.to_owned())
    } else if CONDITION_KEYWORDS.contains(&word) {
        Ok(PreviousToken::Condition)
    } else if KEYWORDS.split(' ').any(|keyword| keyword == word) {
        Ok(PreviousToken::Ambiguous)
    } else {
        Ok(PreviousToken::Value)
    }
}

fn read_line_character(chars: &mut Peekable<Chars>) -> Result<char, String> {
    chars
        .next()
        .filter(|c| !['\n', '\r'].contains(c))
        .ok_or_else(|| "a string or pattern that is not closed".into())
}

fn skip_string(chars: &mut Peekable<Chars>) -> Result<(), String> {
    loop {
        match read_line_character(chars)? {
            '"' => return Ok(()),
            '\\' => drop(read_line_character(chars)?),
            _ => {}
        }
    }
}

fn skip_pattern(chars: &mut Peekable<Chars>) -> Result<(), String> {
    loop {
        match read_line_character(chars)? {
            '/' => return Ok(()),
            '\\' => drop(read_line_character(chars)?),
            '[' => skip_character_set(chars)?,
            _ => {}
        }
    }
}

fn skip_character_set(chars: &mut Peekable<Chars>) -> Result<(), String> {
    let ambiguous_error =
        || Err("a [set] with a slash or bracket in it, which versions of awk read differently".into());
    chars.next_if_eq(&'^');
    if chars.peek() == Some(&']') {
        return ambiguous_error();
    }
    loop {
        match read_line_character(chars)? {
            ']' => return Ok(()),
            '[' if chars.next_if_eq(&':').is_some() => {
                while chars.next_if(char::is_ascii_lowercase).is_some() {}
                if [chars.next(), chars.next()] != [Some(':'), Some(']')] {
                    return ambiguous_error();
                }
            }
            '\\' if "[]\\".contains(read_line_character(chars)?) => return ambiguous_error(),
            '/' | '[' => return ambiguous_error(),
            _ => {}
        }
    }
}
