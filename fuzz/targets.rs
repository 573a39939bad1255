//! One function for each parser, which panics on any input that breaks its promise.
//! `scripts/fuzz` hands them to cargo-fuzz; the tests run them on the same starting inputs.

#[path = "holding.rs"]
mod holding;

use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{LazyLock, mpsc};
use std::time::Duration;

use labguard::client::Place;
use labguard::redact::lines::Lines;
use labguard::redact::{Purpose, Redactor};
use labguard::screen_filter::ScreenFilter;
use labguard::web;
use labguard_audit::{StateDirectory, TrustedKey, verify_file};
use labguard_display as display;
use labguard_ipc::{decode_frame, encode_frame};
use labguard_policy::command::{MAX_COMMAND_BYTES, SimpleCommand, parse};
use labguard_policy::reach::parse_span;
use labguard_policy::{Policy, ProfileSource};
use labguard_supervisor::{ConsoleMessage, Request};

const SIGNED_LOG: &[u8] = include_bytes!("../tests/fixtures/format-1/actions.jsonl");
const KEY: &[u8] = include_bytes!("../tests/fixtures/format-1/signing_key.pub");

/// A folder in memory that holds a scope with every built-in tool, and the fixture's key.
static FOLDER: LazyLock<tempfile::TempDir> = LazyLock::new(|| {
    let folder = tempfile::tempdir_in("/dev/shm").unwrap();
    let tools: Vec<_> =
        ProfileSource::list_all(None).unwrap().into_iter().map(|source| source.tool).collect();
    let scope = format!(
        r#"{{"lab_networks": ["192.168.56.0/24", "fd56::/64"], "exclude": ["192.168.56.100"], "tools": {tools:?},
            "hosts": {{"web.lab": "192.168.56.101"}}, "interface": "lab0", "pipelines": true, "work_dir": "work"}}"#
    );
    std::fs::create_dir(folder.path().join("work")).unwrap();
    for (name, bytes) in [("scope.json", scope.as_bytes()), ("key.pub", KEY), ("work/a.txt", b"")] {
        std::fs::write(folder.path().join(name), bytes).unwrap();
    }
    folder
});

fn path(name: &str) -> PathBuf {
    FOLDER.path().join(name)
}

/// What is shown has nothing hidden in it, and parses back to the same words.
pub fn lexer(data: &[u8]) {
    let words = |stage: &SimpleCommand| stage.words.iter().map(|word| word.text.clone()).collect::<Vec<_>>();
    for stage in parse(&String::from_utf8_lossy(data), true).unwrap_or_default() {
        let shown = display::quote_words(&words(&stage));
        assert!(!shown.contains(display::is_invisible));
        // Brace lists can expand to more than may be typed.
        if shown.len() <= MAX_COMMAND_BYTES {
            assert_eq!(words(&parse(&shown, false).unwrap()[0]), words(&stage));
        }
    }
}

/// Bash splits a text that is understood into the same words. Run this only where there is no network.
pub fn like_bash(data: &[u8]) {
    const SHOW: &str = r"printf '%s\0' ";
    let Ok(text) = str::from_utf8(data).map(|words| format!("{SHOW}first {words}")) else { return };
    let Ok([stage]) = <[SimpleCommand; 1]>::try_from(parse(&text, true).unwrap_or_default()) else { return };
    // Unlike bash, the lexer takes a line end from Windows, and white space at the very end, as no part of a word.
    // A comment may hold a NUL, which cannot be passed to bash.
    if stage.redirects.is_empty() && stage.tildes.is_empty() && !text.contains(['\r', '\x0c', '\0']) {
        // Should the lexer be wrong, a restricted bash with no PATH can neither write nor start anything.
        let mut bash = Command::new("/bin/bash");
        bash.args(["--restricted", "-f", "-c", &text])
            .env_clear()
            .env("PATH", "/nowhere")
            .env("LC_ALL", "C.UTF-8");
        let expected: String = stage.words[2..].iter().map(|word| format!("{}\0", word.text)).collect();
        assert_eq!(String::from_utf8_lossy(&bash.output().unwrap().stdout), expected, "{text:?}");
    }
}

/// Filtering twice changes nothing, and no sequence passes that starts a string or asks a question.
pub fn screen(data: &[u8]) {
    let passed = ScreenFilter::default().push(data);
    assert_eq!(ScreenFilter::default().push(passed.as_bytes()), passed);
    for sequence in passed.split('\x1b').skip(1) {
        assert!(sequence.starts_with(|c| "[78DEM=>()".contains(c)));
        let action =
            sequence.strip_prefix('[').and_then(|rest| rest.chars().find(|c| ('@'..='~').contains(c)));
        assert!(!action.is_some_and(|action| "cintxy".contains(action)));
    }
}

/// A profile that extends another either fails to load, or keeps its targets in scope.
pub fn extended(data: &[u8]) {
    let scope = r#"{"lab_networks": ["192.168.56.0/24"], "tools": ["own"], "work_dir": "work", "profiles_dir": "profiles"}"#;
    std::fs::create_dir_all(path("profiles")).unwrap();
    std::fs::write(path("own.json"), scope).unwrap();
    std::fs::write(path("profiles/own.toml"), [b"extends = 'nmap'\n", data].concat()).unwrap();
    if let Ok(policy) = Policy::load(&path("own.json")) {
        keeps_to_the_scope(&policy, "own -p 80 203.0.113.45");
    }
}

fn keeps_to_the_scope(policy: &Policy, command: &str) {
    let Ok(Ok(allowed)) = policy.check(command, &labguard_supervisor::HostEnvironment::new(policy)) else {
        return;
    };
    for target in allowed.collect_unique(|step| &step.targets) {
        assert!(policy.scope.reach.get_addresses().covers(&parse_span(&target).unwrap()), "{target}");
    }
}

/// An allowed command names only targets in scope.
pub fn arguments(data: &[u8]) {
    thread_local!(static POLICY: Policy = Policy::load(&path("scope.json")).unwrap());
    POLICY.with(|policy| keeps_to_the_scope(policy, &String::from_utf8_lossy(data)));
}

/// Nothing counts as signed by the fixture's key but a run of the fixture's own first lines.
pub fn verifier(data: &[u8]) {
    std::fs::write(path("log"), data).unwrap();
    let _ = verify_file(&path("log"), None).unwrap();
    let verdict = verify_file(&path("log"), Some(&TrustedKey::read(&path("key.pub")).unwrap())).unwrap();
    assert!(!verdict.is_ok_and(|intact| intact.signed_by.is_some()) || SIGNED_LOG.starts_with(data));
}

/// Whatever is understood is written and read again unchanged.
pub fn wire(data: &[u8]) {
    let _ = decode_frame::<ConsoleMessage>(&mut data.to_vec(), 4096);
    let framed = [&(data.len() as u32).to_le_bytes()[..], &[0; 4], data].concat();
    if let Ok(Some((request, _))) = decode_frame::<Request>(&mut framed.clone(), 4096) {
        assert_eq!(
            decode_frame(&mut encode_frame(&request, &[]).unwrap(), usize::MAX).unwrap(),
            Some((request, Vec::new()))
        );
    }
}

/// The output is the same wherever a read ends.
pub fn redactor(data: &[u8]) {
    fn redacted(source: impl Read) -> Option<Vec<u8>> {
        let (mut lines, mut redactor, mut out) = (Lines::new(source).ok()?, Redactor::default(), Vec::new());
        while let Some(block) = lines.next_block().ok()? {
            redactor.write_next(block, &mut out);
        }
        Some(out)
    }
    let Some((cut, text)) = data.split_first() else { return };
    let (first, second) = text.split_at(usize::from(*cut).min(text.len()));
    assert_eq!(redacted(first.chain(second)), redacted(text));
}

/// The first line is the value of `SECRET_1`, and the rest a command. Whatever the value is, it
/// gives the same commands and words as a harmless one would.
pub fn placeholders(data: &[u8]) {
    const HARMLESS: &str = "\u{4e2d}\u{6587}";
    let Some((value, text)) = str::from_utf8(data).ok().and_then(|text| text.split_once('\n')) else {
        return;
    };
    let fill = |value: &str, purpose| holding::holding(value).fill(text, purpose).ok();
    let _ = [Purpose::Input, Purpose::Data].map(|purpose| fill(value, purpose));
    let shape = |value, replacement| {
        let stages = parse(&fill(value, Purpose::Command)?, true).ok()?;
        let words = |stage: &SimpleCommand| {
            Vec::from_iter(stage.words.iter().map(|it| it.text.replace(HARMLESS, replacement)))
        };
        Some(Vec::from_iter(stages.iter().map(|stage| (stage.joiner, words(stage), stage.redirects.len()))))
    };
    if !text.contains(HARMLESS.chars().collect::<Vec<_>>().as_slice())
        && let Some((expected, found)) = shape(HARMLESS, value).zip(shape(value, HARMLESS))
    {
        assert_eq!(found, expected, "{value:?} in {text:?}");
    }
}

/// The web console gives data only for its secret, and still answers afterwards. `HOST` and `SECRET` in
/// the input stand for the real ones. Run this only where there is no network but loopback.
pub fn web_request(data: &[u8]) {
    static ADDRESS: LazyLock<String> = LazyLock::new(|| {
        let (tell, hear) = mpsc::channel();
        std::thread::spawn(move || {
            let place =
                Place::Own { states: vec![StateDirectory::from_path(&path("state")).unwrap()], scope: None };
            web::serve(web::listen(0).unwrap(), place, |address| Ok(tell.send(address.to_owned())?))
        });
        hear.recv().unwrap()
    });
    let (host, secret) = ADDRESS.strip_prefix("http://").unwrap().split_once("/#").unwrap();
    let exchange = |request: &[u8], timeout| {
        let (mut connection, mut answer) = (TcpStream::connect(host).unwrap(), Vec::new());
        connection.set_read_timeout(Some(timeout)).unwrap();
        // A request that is cut short gets no answer, and one that is refused may not be read to its end.
        let _ = connection.write_all(request).and_then(|()| connection.read_to_end(&mut answer));
        String::from_utf8_lossy(&answer).into_owned()
    };
    // Each byte is one character here, so that the request need not be text.
    let text: String = data.iter().map(|byte| char::from(*byte)).collect();
    let request: Vec<_> =
        text.replace("HOST", host).replace("SECRET", secret).chars().map(|c| c as u8).collect();
    let answers = exchange(&request, Duration::from_millis(2));
    let is_data = |answer: &str| answer.contains("content-type: application/json");
    let mut granted = answers.split("HTTP/1.").filter(|answer| answer.get(2..5) == Some("200"));
    assert!(text.contains("SECRET") || !granted.any(is_data), "{answers}");
    let plain = format!("GET /icon.svg HTTP/1.0\r\nHost: {host}\r\n\r\n");
    assert!(exchange(plain.as_bytes(), Duration::from_secs(60)).contains(" 200 OK"));
}
