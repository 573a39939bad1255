//! Output that a tool redraws, reduced to how it ended up.

use labguard_policy::task::WindowSize;
use labguard_supervisor::ScreenUpdate;
pub use labguard_supervisor::{AGENT_WINDOW as WINDOW, Screen};

/// Ordinary output, with each line that a tool drew over and over reduced to how it ended up.
///
/// On stdout that takes an order to erase the line: a bare carriage return there may be a file's
/// content, which must not be able to hide its own start.
pub fn without_progress(output: &[u8], is_stderr: bool) -> std::borrow::Cow<'_, [u8]> {
    let is_redrawn = |line: &[u8]| {
        let line = line.strip_suffix(b"\n").unwrap_or(line);
        let erases = [&b"\r\x1b[K"[..], b"\r\x1b[2K", b"\r\x1b[0K", b"\x1b[2K\r"];
        is_stderr && line.strip_suffix(b"\r").unwrap_or(line).contains(&b'\r')
            || erases.iter().any(|code| memchr::memmem::find(line, code).is_some())
    };
    if memchr::memchr(b'\r', output).is_none() {
        return output.into();
    }
    let mut clean = Vec::with_capacity(output.len());
    for line in output.split_inclusive(|byte| *byte == b'\n') {
        match is_redrawn(line).then(|| Screen::new(WindowSize { rows: 1, ..WINDOW })) {
            Some(Ok(mut screen)) => {
                screen.push(line.strip_suffix(b"\n").unwrap_or(line));
                let ScreenUpdate { lines, unfinished, .. } = screen.read();
                let drawn = lines + &unfinished;
                if !drawn.trim().is_empty() {
                    clean.extend([drawn.trim_end(), "\n"].concat().bytes());
                }
            }
            _ => clean.extend_from_slice(line),
        }
    }
    clean.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn progress_goes_and_a_files_carriage_returns_stay() {
        let clean = |output: &[u8], is_stderr| String::from_utf8(without_progress(output, is_stderr).into());
        assert_eq!(clean(b"\r\x1b[2KProgress: 1 / 4\r\x1b[2K/admin\n\r\x1b[2K", false).unwrap(), "/admin\n");
        assert_eq!(clean(b" 10%\r100%\ndone\r\n", true).unwrap(), "100%\ndone\r\n");
        assert_eq!(clean(b"hidden\rharmless\n", false).unwrap(), "hidden\rharmless\n");
    }
}
