//! The sysctls of the current network namespace, under `/proc/sys/net`.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

pub const PORT_RANGE: &str = "ipv4/ip_local_port_range";

fn get_path(setting: &str) -> PathBuf {
    Path::new("/proc/sys/net").join(setting)
}

fn prefix_error_with(setting: &str) -> impl FnOnce(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{setting}: {error}"))
}

/// The file stays bound to this namespace, whichever process writes it later.
pub fn open(setting: &str) -> io::Result<File> {
    OpenOptions::new().write(true).open(get_path(setting)).map_err(prefix_error_with(setting))
}

pub fn set(setting: &str, value: &str) -> io::Result<()> {
    open(setting)?.write_all(value.as_bytes()).map_err(prefix_error_with(setting))
}

pub fn get(setting: &str) -> io::Result<String> {
    fs::read_to_string(get_path(setting)).map_err(prefix_error_with(setting))
}

pub fn has_ipv6() -> bool {
    get_path("ipv6").exists()
}
