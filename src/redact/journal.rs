//! `journalctl -o json` writes a field that holds a colour or another odd byte as a list of numbers.

use std::io::Write;

use memchr::memmem;

use super::without_escapes;

/// Fewer numbers than this are more likely a list of numbers.
const SHORTEST: usize = 4;

pub fn may_have_byte_lists(text: &[u8]) -> bool {
    memchr::memchr(b'{', text).is_some() && memmem::find(text, b"\"MESSAGE\"").is_some()
}

/// `line` with each such field as a JSON string, if it is a journal entry that has any.
pub fn with_text_fields(line: &[u8]) -> Option<Vec<u8>> {
    if !line.starts_with(b"{") || !may_have_byte_lists(line) {
        return None;
    }
    let (mut out, mut copied) = (Vec::new(), 0);
    for start in memchr::memchr_iter(b'[', line) {
        let name = line[..start].trim_ascii_end().strip_suffix(b":").map(<[u8]>::trim_ascii_end);
        if !matches!(name, Some([.., b'A'..=b'Z', b'"'])) {
            continue;
        }
        let numbers = line[start + 1..].iter().take_while(|byte| matches!(byte, b'0'..=b'9' | b',' | b' '));
        let end = line.len().min(start + numbers.count() + 2);
        let Some(bytes) =
            serde_json::from_slice::<Vec<u8>>(&line[start..end]).ok().filter(|it| it.len() >= SHORTEST)
        else {
            continue;
        };
        out.extend_from_slice(&line[copied..start]);
        out.push(b'"');
        for chunk in without_escapes(&bytes, &mut Vec::new()).utf8_chunks() {
            let quoted = serde_json::Value::from(chunk.valid()).to_string();
            out.extend_from_slice(&quoted.as_bytes()[1..quoted.len() - 1]);
            for byte in chunk.invalid() {
                let _ = write!(out, "\\\\x{byte:02x}");
            }
        }
        out.push(b'"');
        copied = end;
    }
    (copied > 0).then(|| [&out, &line[copied..]].concat())
}
