//! The one tool of triage.

use labguard::redact::Redactor;
use labguard::redact::read_log::{MAX_BYTES, Query, read_log};
use labguard_files::DirectoryHandle;

use crate::common::Fixture;
use crate::saved::folder_with;

fn read(scratch: &Fixture, query: Query, max_bytes: usize) -> Result<String, String> {
    let folder = DirectoryHandle::open(&scratch.path("logs")).unwrap();
    let page = read_log(&folder, &query, &mut Redactor::default(), max_bytes);
    page.map(|page| page.text.to_string()).map_err(|error| format!("{error:#}"))
}

fn named(filename: &str) -> Query {
    Query { filename: filename.into(), ..Query::default() }
}

#[test]
fn only_regular_files_in_the_folder_are_read() {
    let scratch = folder_with(&[("logs/a.log", b"in\n"), ("logs/.env", b"x"), ("beside", b"x")]);
    std::os::unix::fs::symlink("../beside", scratch.path("logs/link")).unwrap();
    nix::unistd::mkfifo(&scratch.path("logs/pipe"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    assert_eq!(read(&scratch, named("a.log"), 500).unwrap(), "1: in\n[end of the file, which has 1 lines]");
    for (name, reason) in [
        ("../beside", "bare file name"),
        ("/etc/passwd", "bare file name"),
        (".env", "bare file name"),
        ("", "bare file name"),
        ("link", "leads outside"),
        ("pipe", "not a regular file"),
        ("gone", "No such file"),
    ] {
        assert!(read(&scratch, named(name), 500).unwrap_err().contains(reason), "{name}");
    }
}

#[test]
fn no_cap_exposes_part_of_a_value() {
    let scratch =
        folder_with(&[("logs/a.log", "padding 203.0.113.77 sk-live-77777777 ".repeat(9).as_bytes())]);
    for cap in 200..400 {
        let text = read(&scratch, named("a.log"), cap).unwrap();
        assert!(text.len() <= cap && !text.contains("203.") && !text.contains("sk-"), "{text}");
    }
}

#[test]
fn a_long_file_comes_in_pages_under_the_limit() {
    let scratch = folder_with(&[("logs/a.log", "twenty bytes of text\n".repeat(5000).as_bytes())]);
    let first = read(&scratch, named("a.log"), usize::MAX).unwrap();
    let next = first.lines().count() as u64;
    assert!(first.len() <= MAX_BYTES && first.ends_with(&format!("start_line {next}]")));
    let range = Query { start_line: Some(next), end_line: Some(next), ..named("a.log") };
    assert_eq!(
        read(&scratch, range, 500).unwrap(),
        format!("{next}: twenty bytes of text\n[end of the range]")
    );
}

#[test]
fn a_search_sees_pseudonyms_and_no_secrets() {
    let log: String = (1..=12).map(|host| format!("from 10.0.0.{host} token=hunter2\n")).collect();
    let scratch = folder_with(&[("logs/a.log", log.as_bytes())]);
    let search =
        |text: &str| read(&scratch, Query { search: Some(text.into()), ..named("a.log") }, 500).unwrap();
    assert_eq!(search("ip_1"), "1: from IP_1 token=SECRET_1\n[end of the file, which has 12 lines]");
    assert_eq!(search("token=h"), "[end of the file, which has 12 lines]");
}

#[test]
fn a_range_that_starts_inside_a_private_key_is_masked() {
    let log = format!("-----BEGIN {0}-----\n{1}\n{1}\n-----END {0}-----\n", "PRIVATE KEY", "QUJD".repeat(16));
    let scratch = folder_with(&[("logs/a.log", log.as_bytes())]);
    let text = read(&scratch, Query { start_line: Some(3), ..named("a.log") }, 500).unwrap();
    assert!(text.starts_with("3: SECRET_1\n"), "{text}");
}
