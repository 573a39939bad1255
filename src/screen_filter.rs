//! What a confined program may send to a person's real terminal: all that draws, and nothing that
//! makes the terminal answer or act, such as a query, a clipboard write or a new title.

use std::fmt::Write;

use vte::{Params, Parser, Perform};

/// Cursor keys, wrapping, the cursor's look, the alternate screen and bracketed paste.
const PRIVATE_MODES: [u16; 9] = [1, 7, 12, 25, 47, 1047, 1048, 1049, 2004];
const ALTERNATE_SCREENS: [u16; 3] = [47, 1047, 1049];
const INSERT_MODE: u16 = 4;
/// Erasing with this number clears the scrollback, which holds earlier prompts and answers.
const ERASE_SCROLLBACK: u16 = 3;
/// The parser keeps a title or the like in memory until it ends, so one this long is given up.
const LONGEST_SEQUENCE: usize = 1 << 20;

#[derive(Default)]
pub struct ScreenFilter {
    parser: Parser,
    /// How much has come in since anything was passed on.
    swallowed: usize,
    passed: Passed,
}

#[derive(Default)]
struct Passed {
    text: String,
    is_on_alternate_screen: bool,
}

impl ScreenFilter {
    /// Every sequence is written anew from its parts, so the terminal cannot read it differently.
    pub fn push(&mut self, bytes: &[u8]) -> String {
        self.parser.advance(&mut self.passed, bytes);
        self.swallowed = if self.passed.text.is_empty() { self.swallowed + bytes.len() } else { 0 };
        if self.swallowed > LONGEST_SEQUENCE {
            (self.parser, self.swallowed) = (Parser::default(), 0);
        }
        std::mem::take(&mut self.passed.text)
    }

    /// Undoes every mode that the program may have left on.
    pub fn reset(&self) -> String {
        let leave = if self.passed.is_on_alternate_screen { "\x1b[?1049l" } else { "" };
        format!(
            "{leave}\x1b7\x1b[r\x1b8\x1b[0m\x1b[4l\x1b[?1l\x1b[?7h\x1b[?25h\x1b[?2004l\x1b[0 q\x1b>\x1b(B\x0f"
        )
    }
}

impl Perform for Passed {
    fn print(&mut self, c: char) {
        if !c.is_control() {
            self.text.push(c);
        }
    }

    fn execute(&mut self, byte: u8) {
        // These run from backspace to the shifts between character sets.
        if (0x08..=0x0f).contains(&byte) {
            self.text.push(byte.into());
        }
    }

    fn csi_dispatch(&mut self, params: &Params, intermediates: &[u8], is_cut: bool, action: char) {
        let numbers = |keep: &dyn Fn(u16) -> bool| {
            let group = |parts: &[u16]| parts.iter().map(u16::to_string).collect::<Vec<_>>().join(":");
            params.iter().filter(|parts| keep(parts[0])).map(group).collect::<Vec<_>>().join(";")
        };
        let all = Some(numbers(&|_| true)).filter(|all| all != "0").unwrap_or_default();
        let first = params.iter().next().map(|parts| parts[0]);
        let _ = match (intermediates, action) {
            _ if is_cut => Ok(()),
            ([], 'J') if first == Some(ERASE_SCROLLBACK) => Ok(()),
            ([], 'h' | 'l') if first == Some(INSERT_MODE) => write!(self.text, "\x1b[{INSERT_MODE}{action}"),
            ([], _) if "@ABCDEFGHIJKLMPSTXZ`abdefmrsu".contains(action) => {
                write!(self.text, "\x1b[{all}{action}")
            }
            (b" ", 'q') => write!(self.text, "\x1b[{all} q"),
            (b"?", 'h' | 'l') => {
                if params.iter().any(|parts| ALTERNATE_SCREENS.contains(&parts[0])) {
                    self.is_on_alternate_screen = action == 'h';
                }
                match numbers(&|mode| PRIVATE_MODES.contains(&mode)) {
                    modes if modes.is_empty() => Ok(()),
                    modes => write!(self.text, "\x1b[?{modes}{action}"),
                }
            }
            _ => Ok(()),
        };
    }

    fn esc_dispatch(&mut self, intermediates: &[u8], is_cut: bool, action: u8) {
        if !is_cut
            && matches!(
                (intermediates, action),
                ([], b'7' | b'8' | b'D' | b'E' | b'M' | b'=' | b'>') | (b"(" | b")", b'B' | b'0')
            )
        {
            self.text.push('\x1b');
            self.text.extend(intermediates.iter().chain([&action]).map(|byte| char::from(*byte)));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_title_that_never_ends_is_given_up() {
        let mut filter = ScreenFilter::default();
        assert_eq!(filter.push(b"\x1b]0;") + &filter.push(&vec![b'a'; LONGEST_SEQUENCE]), "");
        assert_eq!(filter.push(b"next\x07"), "next");
    }

    #[test]
    fn drawing_passes_and_queries_and_actions_do_not_however_the_bytes_are_split() {
        let drawing = "é\r\n\x1b[1;38:5:9mred\x1b[m\x1b[2;5H\x1b[K\x1b[?1049h\x1b(0";
        let acting = "\x05\x07\x1b[6n\x1b[c\x1b[>c\x1bZ\x1b[21t\x1b]52;c;eWVz\x07\x1b]0;yes\x1b\\\x1bP$qm\x1b\\\x1b[?1000h\x1b[3J\x1bc\x1b[5i\x1b[?u";
        let whole = format!("{acting}{drawing}{acting}");
        for cut in 0..whole.len() {
            let (mut filter, (first, second)) = (ScreenFilter::default(), whole.as_bytes().split_at(cut));
            assert_eq!(filter.push(first) + &filter.push(second), drawing);
            assert!(filter.reset().starts_with("\x1b[?1049l"));
        }
    }
}
