//! Validates an agent's input to a job, and encodes it for the terminal.

use labguard_display as display;
use labguard_policy::task::TerminalInput;

use super::keys;

/// A terminal in canonical mode silently truncates a line at this length, locally or on a lab host.
pub const MAX_LINE_BYTES: usize = 4094;
pub const INTERRUPT: u8 = 0x03;
pub const KILL_LINE: u8 = 0x15;
pub const ERASE: u8 = 0x7f;
/// Enter, Ctrl-J, and readline's Ctrl-O.
const SUBMITTING_BYTES: [u8; 3] = [b'\r', b'\n', 0x0f];

pub enum Input {
    /// Text that is followed by Enter.
    Line(String),
    /// One character, which may be part of a password.
    Character(String),
    /// A key such as `ctrl-c`, whose name is no secret.
    NamedKey(String),
}

impl Input {
    pub fn text(&self) -> &str {
        let (Self::Line(text) | Self::Character(text) | Self::NamedKey(text)) = self;
        text
    }

    pub fn is_key(&self) -> bool {
        !matches!(self, Self::Line(_))
    }

    /// Formats the input for an approval request.
    pub fn describe(&self) -> String {
        match self {
            Self::Line(text) => display::quote_word(text).into_owned(),
            Self::Character(key) | Self::NamedKey(key) => format!("the key {}", display::quote_word(key)),
        }
    }
}

pub struct ValidatedInput {
    pub input: Input,
    pub bytes: Vec<u8>,
}

impl ValidatedInput {
    pub fn submits_line(&self) -> bool {
        self.bytes.iter().any(|byte| SUBMITTING_BYTES.contains(byte))
    }
}

pub struct RejectedInput {
    pub text: String,
    pub reason: String,
}

/// Counts the bytes on the terminal's unfinished line, over all inputs.
#[derive(Clone, Copy, Default)]
pub struct LineLength(usize);

impl LineLength {
    /// The length after `bytes`, or None if some line would exceed [`MAX_LINE_BYTES`].
    pub fn add_bytes(self, bytes: &[u8]) -> Option<Self> {
        let add_byte = |length: usize, byte: &u8| match *byte {
            b'\r' | b'\n' | INTERRUPT | KILL_LINE => Some(0),
            ERASE => Some(length.saturating_sub(1)),
            _ => (length < MAX_LINE_BYTES).then_some(length + 1),
        };
        bytes.iter().try_fold(self.0, add_byte).map(Self)
    }
}

pub fn validate_input(
    terminal_input: TerminalInput,
    line_length: LineLength,
) -> Result<ValidatedInput, RejectedInput> {
    let (input, bytes) = match terminal_input {
        TerminalInput::Line(text) => {
            let text = text.replace("\r\n", "\n");
            let text = text.strip_suffix('\n').unwrap_or(&text);
            (Input::Line(text.to_owned()), format!("{}\r", text.replace('\n', "\r")).into())
        }
        TerminalInput::Key(name) => match keys::encode_key(&name) {
            Some(bytes) if bytes == name.as_bytes() => (Input::Character(name), bytes),
            Some(bytes) => (Input::NamedKey(name), bytes),
            None => {
                let known = keys::NAMED_KEYS.map(|(name, _)| name).join(", ");
                let reason =
                    format!("there is no such key; give one character, ctrl-LETTER, or one of {known}");
                return Err(RejectedInput { text: name, reason });
            }
        },
        TerminalInput::Keys(_) | TerminalInput::Resize(_) => {
            let reason = "this job takes lines and named keys only".into();
            return Err(RejectedInput { text: String::new(), reason });
        }
    };
    if line_length.add_bytes(&bytes).is_none() {
        let reason = format!(
            "a terminal takes lines of at most {MAX_LINE_BYTES} bytes, and {} are on the current line \
             already; send it in shorter ones",
            line_length.0
        );
        return Err(RejectedInput { text: input.text().to_owned(), reason });
    }
    Ok(ValidatedInput { input, bytes })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn earlier_keys_count_towards_the_line_limit() {
        let is_valid = |earlier: &[u8], length: usize| {
            validate_input(
                TerminalInput::Line("a".repeat(length)),
                LineLength::default().add_bytes(earlier).unwrap(),
            )
            .is_ok()
        };
        assert!(is_valid(b"", 4094) && !is_valid(b"", 4095));
        assert!(is_valid(b"abc", 4091) && !is_valid(b"abc", 4092));
        assert!(is_valid(b"abc\x15", 4094) && is_valid(b"ab\x7f\x7f", 4094));
    }
}
