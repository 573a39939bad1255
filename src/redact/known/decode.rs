//! Undoes the encodings that tools apply to a value: percent-encoding, backslash escapes and HTML entities.

use std::ops::Range;

use memchr::memchr3_iter;

const ENTITIES: [(&str, char); 5] =
    [("&amp;", '&'), ("&lt;", '<'), ("&gt;", '>'), ("&quot;", '"'), ("&apos;", '\'')];

pub struct Decoded {
    pub text: Vec<u8>,
    /// For each escape, where it ends in `text` and where it ends in the encoded input.
    escape_ends: Vec<(usize, usize)>,
}

impl Decoded {
    /// `None` if `encoded` has no escape.
    pub fn new(encoded: &[u8]) -> Option<Self> {
        let (mut decoded, mut copied) = (Self { text: Vec::new(), escape_ends: Vec::new() }, 0);
        for start in memchr3_iter(b'%', b'\\', b'&', encoded) {
            let Some((unit, length)) = (start >= copied).then(|| parse_escape(&encoded[start..])).flatten()
            else {
                continue;
            };
            decoded.text.extend_from_slice(&encoded[copied..start]);
            match unit {
                Unit::Byte(byte) => decoded.text.push(byte),
                Unit::Char(character) => decoded.text.extend(character.encode_utf8(&mut [0; 4]).bytes()),
            }
            copied = start + length;
            decoded.escape_ends.push((decoded.text.len(), copied));
        }
        (copied > 0).then(|| {
            decoded.text.extend_from_slice(&encoded[copied..]);
            decoded
        })
    }

    /// Maps a range of `text` to the encoded input.
    pub fn get_encoded_range(&self, range: Range<usize>) -> Range<usize> {
        let map_offset = |offset: usize| {
            let preceding = &self.escape_ends[..self.escape_ends.partition_point(|(end, _)| *end <= offset)];
            preceding.last().map_or(offset, |(end, encoded_end)| encoded_end + offset - end)
        };
        map_offset(range.start)..map_offset(range.end)
    }
}

enum Unit {
    Byte(u8),
    Char(char),
}

fn parse_number(digits: &[u8], radix: u32) -> Option<u32> {
    u32::from_str_radix(str::from_utf8(digits).ok().filter(|text| !text.starts_with('+'))?, radix).ok()
}

/// The escape at the start of `text`, and its length.
fn parse_escape(text: &[u8]) -> Option<(Unit, usize)> {
    let parse_hex = |range: Range<usize>| parse_number(text.get(range)?, 16);
    Some(match text {
        [b'%', ..] => (Unit::Byte(parse_hex(1..3)? as u8), 3),
        [b'\\', b'x', ..] => (Unit::Byte(parse_hex(2..4)? as u8), 4),
        [b'\\', b'u', ..] => match char::from_u32(parse_hex(2..6)?) {
            Some(character) => (Unit::Char(character), 6),
            None => {
                let low = parse_hex(8..12).filter(|_| text[6..].starts_with(b"\\u"))?;
                let pair = [parse_hex(2..6)? as u16, low as u16];
                (Unit::Char(char::decode_utf16(pair).next()?.ok()?), 12)
            }
        },
        [b'\\', b't', ..] => (Unit::Byte(b'\t'), 2),
        [b'\\', b'n' | b'r', ..] => (Unit::Byte(b'\n'), 2),
        [b'\\', byte, ..] if byte.is_ascii_punctuation() || *byte == b' ' => (Unit::Byte(*byte), 2),
        [b'&', b'#', rest @ ..] => {
            let length = rest.iter().take(8).position(|&byte| byte == b';')?;
            let code = match &rest[..length] {
                [b'x' | b'X', digits @ ..] => parse_number(digits, 16),
                digits => parse_number(digits, 10),
            };
            (Unit::Char(char::from_u32(code?)?), length + 3)
        }
        _ => {
            let (entity, character) =
                ENTITIES.iter().find(|(entity, _)| text.starts_with(entity.as_bytes()))?;
            (Unit::Char(*character), entity.len())
        }
    })
}
