//! A tool's output on the person's terminal, when the tool has no terminal of its own.

use labguard_audit::Stream;
use labguard_display as display;
use memchr::memmem;

/// gobuster and ffuf start each line with this, to wipe their progress line.
const WIPE_LINE: &[u8] = b"\r\x1b[2K";
const RESET_COLOUR: &[u8] = b"\x1b[0m\n";

/// Control characters become visible escapes, except that a progress line can be replaced.
#[derive(Default)]
pub struct PlainScreen {
    escapers: [display::Escaper; 2],
    /// The width of the line that the cursor is on.
    column: usize,
    /// Only what came on stderr is ever wiped, so no finding can be hidden.
    line_has_stdout: bool,
}

impl PlainScreen {
    pub fn is_at_line_start(&self) -> bool {
        self.column == 0
    }

    pub fn push(&mut self, stream: Stream, bytes: &[u8]) -> String {
        let mut wipes = memmem::find_iter(bytes, WIPE_LINE).chain([bytes.len()]);
        let mut start = wipes.next().unwrap_or_default();
        let mut text = self.escape(stream, &bytes[..start]);
        for end in wipes {
            text += &self.fresh_line();
            let line = &bytes[start + WIPE_LINE.len()..end];
            text += &match line.strip_suffix(RESET_COLOUR) {
                Some(line) => self.escape(stream, &[line, b"\n"].concat()),
                None => self.escape(stream, line),
            };
            start = end;
        }
        text
    }

    pub fn finish(&mut self, stream: Stream) -> String {
        let text = self.escapers[stream as usize].finish();
        self.advance(stream, text)
    }

    fn escape(&mut self, stream: Stream, bytes: &[u8]) -> String {
        let text = self.escapers[stream as usize].push(bytes);
        self.advance(stream, text)
    }

    fn advance(&mut self, stream: Stream, text: String) -> String {
        let last_line = text.rsplit('\n').next().unwrap_or_default();
        if last_line.len() < text.len() {
            (self.column, self.line_has_stdout) = (0, false);
        }
        self.column += last_line.chars().count();
        self.line_has_stdout |= stream == Stream::Stdout && !last_line.is_empty();
        text
    }

    fn fresh_line(&mut self) -> String {
        let columns = rustix::termios::tcgetwinsize(std::io::stderr()).map_or(0, |size| size.ws_col);
        match (std::mem::take(&mut self.column), std::mem::take(&mut self.line_has_stdout)) {
            (0, _) => String::new(),
            // A line that has wrapped cannot be wiped from its start.
            (width, false) if columns == 0 || width <= columns.into() => format!("\r{}\r", " ".repeat(width)),
            _ => "\n".into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn progress_is_replaced_and_findings_never_are() {
        let mut screen = PlainScreen::default();
        assert_eq!(screen.push(Stream::Stderr, b"\r\x1b[2K1/9"), "1/9");
        assert_eq!(screen.push(Stream::Stdout, b"\r\x1b[2K/admin\x1b[0m\n"), "\r   \r/admin\n");
        assert_eq!(screen.push(Stream::Stdout, b"found\r\x1b[2Kcover\x1b[A"), "found\ncover\\x1b[A");
    }
}
