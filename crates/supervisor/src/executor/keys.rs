//! Encodes keys as terminal input, and strips escape sequences from terminal output.

/// `enter`, `ctrl-c`, `up` and the like, or a single character.
pub fn encode_key(name: &str) -> Option<Vec<u8>> {
    if name.chars().count() == 1 {
        return Some(name.into());
    }
    let name = name.to_ascii_lowercase().replace(['+', '_', ' '], "-");
    if let Some(&[letter @ (b'a'..=b'z' | b'['..=b'^')]) = name.strip_prefix("ctrl-").map(str::as_bytes) {
        return Some(vec![letter & 0x1f]);
    }
    NAMED_KEYS.iter().find(|(known, _)| *known == name).map(|(_, bytes)| bytes.as_bytes().to_vec())
}

pub const NAMED_KEYS: [(&str, &str); 14] = [
    ("enter", "\r"),
    ("tab", "\t"),
    ("space", " "),
    ("escape", "\x1b"),
    ("backspace", "\x7f"),
    ("delete", "\x1b[3~"),
    // Full-screen programs request this encoding of the cursor keys, and line editors accept it too.
    ("up", "\x1bOA"),
    ("down", "\x1bOB"),
    ("right", "\x1bOC"),
    ("left", "\x1bOD"),
    ("home", "\x1bOH"),
    ("end", "\x1bOF"),
    ("page-up", "\x1b[5~"),
    ("page-down", "\x1b[6~"),
];

/// Approximates `output` as plain text: colours, cursor movements and carriage returns are removed.
pub fn strip_escapes(output: &[u8]) -> String {
    let (output, mut text) = (String::from_utf8_lossy(output), String::new());
    let mut chars = output.chars().peekable();
    while let Some(c) = chars.next() {
        match c {
            '\x1b' if chars.next_if_eq(&'[').is_some() => _ = chars.find(|c| ('@'..='~').contains(c)),
            '\x1b' if chars.next_if_eq(&']').is_some() => _ = chars.find(|c| c.is_control()),
            c if c == '\n' || !c.is_control() => text.push(c),
            _ => {}
        }
    }
    text
}
