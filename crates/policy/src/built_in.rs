//! The profiles that are compiled into the program. The build script lists them as `(name, TOML text)`, by name.

/// The files in `profiles/`.
pub(super) const TOOLS: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/tools.rs"));
/// The files in `profiles/shared/`: base profiles that several others extend.
pub(super) const SHARED: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/shared.rs"));

pub(super) fn find_text(list: &[(&str, &'static str)], name: &str) -> Option<&'static str> {
    list.binary_search_by_key(&name, |(listed, _)| listed).ok().map(|index| list[index].1)
}
