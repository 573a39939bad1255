//! `labguard redact` as a user runs it.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use labguard::redact::lines::MAX_LINE_BYTES;

use crate::common::*;
use crate::saved::{as_saved, folder_with, gzip};

const LOG: &str = "user=zoë from 203.0.113.9 token=abc\nEMP-123456 from 203.0.113.9 to 192.168.56.7\n";

fn redact(content: &[u8], options: &[&str]) -> Ran {
    folder_with(&[("a log é.txt", content)]).labguard(&[&["redact", "a log é.txt"], options].concat())
}

#[test]
fn text_goes_to_stdout_and_true_counts_to_stderr() {
    let ran = redact(LOG.as_bytes(), &[]);
    assert_eq!(ran.stdout, "user=USER_1 from IP_1 token=[REDACTED]\nEMP-123456 from IP_1 to IP_2\n");
    assert_eq!((ran.code, &*ran.stderr), (0, "Redacted: ip 3, secret 1, user 1\n"));
}

#[test]
fn masks_patterns_and_kept_networks() {
    let options = ["--masks", "--pattern", "badge=EMP-([0-9]+)", "--keep", "192.168.56.1/24", "--json"];
    let ran = redact(LOG.as_bytes(), &options);
    assert!(ran.stdout.ends_with("\nEMP-[REDACTED_BADGE] from [REDACTED_IP] to 192.168.56.7\n"), "{ran:?}");
    assert_eq!(ran.stderr, "{\"counts\":{\"badge\":1,\"ip\":2,\"secret\":1,\"user\":1}}\n");
}

#[test]
fn a_bad_pattern_names_its_fault() {
    for (pattern, reason) in [("EMP-[0-9]+", "NAME=REGEX"), ("a=(", "unclosed group"), ("a=x*", "empty text")]
    {
        redact(b"", &["--pattern", pattern]).exits(64).says(reason);
    }
}

#[test]
fn a_file_gives_the_same_however_it_was_saved() {
    let clean = redact(LOG.as_bytes(), &[]);
    for (form, content) in as_saved(LOG) {
        let ran = redact(&content, &[]);
        assert!(ran.stdout.lines().eq(clean.stdout.lines()) && ran.stderr == clean.stderr, "{form}: {ran:?}");
    }
}

#[test]
fn what_cannot_be_read_is_refused_with_its_cause() {
    let packed = gzip(LOG.as_bytes());
    redact(&packed[..packed.len() - 9], &[]).exits(5).says("cannot read a log é.txt");
    redact(&(0..=255).cycle().take(9000).collect::<Vec<u8>>(), &[]).exits(5).says("it is not text");
    redact(&gzip(&vec![b'a'; MAX_LINE_BYTES + 1]), &[]).exits(5).says("longer than the limit");
    folder_with(&[]).labguard(&["redact", "gone.log"]).exits(5).says("gone.log: No such file");
}

#[test]
fn each_line_comes_out_before_the_input_ends() {
    let scratch = folder_with(&[]);
    let mut command = scratch.command(&["redact"]);
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    child.stdin.as_ref().unwrap().write_all(b"\xff from 203.0.113.9\npass").unwrap();
    let (mut stdout, mut line) = (BufReader::new(child.stdout.take().unwrap()), Vec::new());
    stdout.read_until(b'\n', &mut line).unwrap();
    assert_eq!(line, b"\xff from IP_1\n");
    child.stdin.take().unwrap().write_all(b"word=abc").unwrap();
    assert_eq!(std::io::read_to_string(stdout).unwrap(), "password=[REDACTED]");
    assert!(child.wait().unwrap().success());
}
