//! Writes and reads netlink messages and their attributes: see netlink(7).

use std::net::IpAddr;

pub const DUMP: u16 = libc::NLM_F_DUMP as u16;
pub const CREATE: u16 = libc::NLM_F_CREATE as u16;
pub const EXCLUSIVE: u16 = libc::NLM_F_EXCL as u16;
pub const REPLACE: u16 = libc::NLM_F_REPLACE as u16;
const NESTED: u16 = libc::NLA_F_NESTED as u16;

pub struct Message {
    pub(super) kind: u16,
    pub(super) flags: u16,
    pub(super) body: Body,
}

/// Attributes being written, after an optional fixed header.
#[derive(Clone)]
pub struct Body(pub Vec<u8>);

impl Body {
    pub fn with_header(header: &[u8]) -> Self {
        // This capacity fits most rules, which avoids repeated reallocation.
        Self(Vec::with_capacity(512)).put_raw(header)
    }

    pub fn put_raw(mut self, bytes: &[u8]) -> Self {
        self.0.extend_from_slice(bytes);
        self
    }

    pub fn put_attribute(self, kind: u16, value: impl FnOnce(Self) -> Self) -> Self {
        let start = self.0.len();
        let Self(mut bytes) = value(self.put_raw([[0; 2], kind.to_ne_bytes()].as_flattened()));
        let length = u16::try_from(bytes.len() - start).expect("long lists are sent in parts");
        bytes[start..start + 2].copy_from_slice(&length.to_ne_bytes());
        bytes.resize(bytes.len().next_multiple_of(4), 0);
        Self(bytes)
    }

    pub fn put_bytes(self, kind: u16, value: &[u8]) -> Self {
        self.put_attribute(kind, |body| body.put_raw(value))
    }

    pub fn put_string(self, kind: u16, value: &str) -> Self {
        self.put_attribute(kind, |body| body.put_raw(value.as_bytes()).put_raw(&[0]))
    }

    /// Route messages use host byte order.
    pub fn put_u32_ne(self, kind: u16, value: u32) -> Self {
        self.put_bytes(kind, &value.to_ne_bytes())
    }

    /// Netfilter messages use network byte order.
    pub fn put_u32_be(self, kind: u16, value: u32) -> Self {
        self.put_bytes(kind, &value.to_be_bytes())
    }

    pub fn put_nested(self, kind: u16, inner: impl FnOnce(Self) -> Self) -> Self {
        self.put_attribute(kind | NESTED, inner)
    }
}

/// The attributes in `bytes`, as (kind, value).
pub fn parse_attributes(mut bytes: &[u8]) -> impl Iterator<Item = (u16, &[u8])> {
    std::iter::from_fn(move || {
        let [length, kind, ..] = bytes.as_chunks().0 else { return None };
        let length = usize::from(u16::from_ne_bytes(*length));
        let found = (u16::from_ne_bytes(*kind) & libc::NLA_TYPE_MASK as u16, bytes.get(4..length)?);
        bytes = bytes.get(length.next_multiple_of(4)..).unwrap_or_default();
        Some(found)
    })
}

pub fn find_attribute(bytes: &[u8], expected_kind: u16) -> Option<&[u8]> {
    parse_attributes(bytes).find(|(kind, _)| *kind == expected_kind).map(|(_, value)| value)
}

pub fn parse_u32_ne(bytes: &[u8]) -> Option<u32> {
    bytes.first_chunk().map(|bytes| u32::from_ne_bytes(*bytes))
}

pub fn parse_string(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).trim_end_matches('\0').to_owned()
}

pub fn to_octets(address: IpAddr) -> Vec<u8> {
    match address {
        IpAddr::V4(address) => address.octets().to_vec(),
        IpAddr::V6(address) => address.octets().to_vec(),
    }
}

pub fn parse_address(bytes: &[u8]) -> Option<IpAddr> {
    <[u8; 4]>::try_from(bytes)
        .map(IpAddr::from)
        .or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from))
        .ok()
}

/// The `AF_*` constant for `address`.
pub fn get_family(address: IpAddr) -> u8 {
    (if address.is_ipv4() { libc::AF_INET } else { libc::AF_INET6 }) as u8
}

/// The address at the start of a field that is large enough for either family.
pub fn parse_address_of_family(family: u8, field: &[u8]) -> Option<IpAddr> {
    match i32::from(family) {
        libc::AF_INET => parse_address(field.get(..4)?),
        libc::AF_INET6 => parse_address(field.get(..16)?),
        _ => None,
    }
}
