//! Paths as byte strings, which an index can compare faster than `Path`s.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// A path relative to an index's root. The root's own name is empty.
pub type Name = Vec<u8>;

pub fn join_name(parent: &[u8], child: &[u8]) -> Name {
    if parent.is_empty() || child.is_empty() { [parent, child].concat() } else { [parent, child].join(&b'/') }
}

/// Returns the parent's name and the last component.
pub fn split_name(name: &[u8]) -> (&[u8], &[u8]) {
    memchr::memrchr(b'/', name).map_or((&[], name), |offset| (&name[..offset], &name[offset + 1..]))
}

/// The empty name becomes `.`.
pub fn as_path(name: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(if name.is_empty() { b"." } else { name }))
}

/// The range that contains exactly the names beneath `name`: `0` is the byte after `/`.
pub fn get_descendant_range(name: &[u8]) -> Range<Name> {
    [name, b"/"].concat()..[name, b"0"].concat()
}
