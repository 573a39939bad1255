//! Compiles the profiles in the workspace's `profiles/` into the library.

use std::fmt::Write;
use std::path::PathBuf;
use std::{env, fs, io};

const PROFILES: &str = "../../profiles";

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed={PROFILES}");
    let out = PathBuf::from(env::var_os("OUT_DIR").ok_or(io::ErrorKind::NotFound)?);
    fs::write(out.join("tools.rs"), generate_profile_list(PROFILES)?)?;
    fs::write(out.join("shared.rs"), generate_profile_list(&format!("{PROFILES}/shared"))?)
}

/// Generates Rust source for a slice of `(name, text)` pairs, one for each TOML file in `directory`.
fn generate_profile_list(directory: &str) -> io::Result<String> {
    let mut paths =
        fs::read_dir(directory)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    paths.sort_by(|one, other| one.file_stem().cmp(&other.file_stem()));
    let mut list = String::from("&[");
    for path in paths.iter().filter(|path| path.extension().is_some_and(|suffix| suffix == "toml")) {
        // A relative path stays valid when the checkout is moved together with its build directory.
        let text = format!(r#"include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/", {path:?}))"#);
        let _ = write!(list, "({:?}, {text}),", path.file_stem().unwrap_or_default());
    }
    Ok(list + "]")
}
