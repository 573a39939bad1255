//! What must go and what must stay. All cases are model-labelled, and every secret is made up.

use std::io::Read;

use labguard::redact::lines::Lines;
use labguard::redact::{Lab, Redacted, Redactor, Settings, mask_secrets};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn redact(text: &str) -> String {
    let mut out = Vec::new();
    Redactor::default().write_next(text.as_bytes(), &mut out);
    labguard_display::escape_block(&String::from_utf8(out).unwrap())
}

/// Lines of `input ==> output`; a line without the arrow must not change.
const CASES: &str = include_str!("data/redaction.txt");

fn cases() -> impl Iterator<Item = (&'static str, &'static str)> {
    let lines = CASES.lines().filter(|line| !line.is_empty() && !line.starts_with("# "));
    lines.map(|line| line.split_once(" ==> ").unwrap_or((line, line)))
}

#[test]
fn every_case_gives_its_output_with_any_line_end() {
    let mut wrong = Vec::new();
    for (input, output) in cases() {
        for end in ["", "\n", "\r\n"] {
            let mut got = Vec::new();
            Redactor::default().write_next(format!("{input}{end}").as_bytes(), &mut got);
            if got != format!("{output}{end}").as_bytes() {
                wrong.push(format!("{input}\n    gave {}", String::from_utf8_lossy(&got)));
                break;
            }
        }
    }
    assert!(cases().count() > 100 && wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn unicode_spaces_hide_nothing_and_stay_as_they_are() {
    for (input, output) in cases() {
        for space in ["\u{a0}", "\u{202f}"] {
            let mut got = Vec::new();
            Redactor::default().write_next(input.replace(' ', space).as_bytes(), &mut got);
            let (got, output) = (String::from_utf8(got).unwrap(), output.replace(' ', space));
            // A mask may cover more than with plain spaces, but never less.
            let mut rest = output.as_str();
            let mut shown = got.split("[REDACTED").enumerate().map(|(index, piece)| match index {
                0 => piece,
                _ => piece.split_once(']').unwrap().1,
            });
            let is_within =
                shown.all(|piece| rest.split_once(piece).map(|(_, after)| rest = after).is_some());
            assert!(got == output || got.contains("[REDACTED") && is_within, "{got}\n{output}");
        }
    }
}

#[test]
fn a_secret_does_not_end_at_a_unicode_space() {
    let patterns = [r"badge=No [0-9]+", r"desk=Desk\xc2\xa0[0-9]+"].map(|text| text.parse().unwrap());
    let mut redactor = Redactor::new(Settings { patterns: patterns.into(), ..Settings::default() });
    for (input, output) in [
        (&b"saw password=ab\xc2\xa0cd here"[..], &b"saw password=[REDACTED] here"[..]),
        (b"mysql://u:ab\xc2\xa0cd@db/x", b"mysql://u:[REDACTED]@db/x"),
        (b"Desk\xc2\xa07", b"[REDACTED_DESK]"),
        (b"\xff\xc2\xa0No\xc2\xa012\xe2\x80\xaf\xfe", b"\xff\xc2\xa0[REDACTED_BADGE]\xe2\x80\xaf\xfe"),
    ] {
        let mut got = Vec::new();
        redactor.write_next(input, &mut got);
        assert_eq!(got.escape_ascii().to_string(), output.escape_ascii().to_string());
    }
}

#[test]
fn providers_keys_go() {
    // Put together here, so that no scanner takes this file for a leak.
    let prefixes = "sk- sk-ant-api03- sk_live_ rk_test_ whsec_ ghp_ gho_ ghs_ github_pat_ glpat- AKIA ASIA AIza \
        ya29. GOCSPX- xoxb- xoxp- xapp- npm_ pypi- hf_ SG. dop_v1_ hvs. hooks.slack.com/services/";
    for prefix in prefixes.split(' ') {
        let output = redact(&format!("saw ({prefix}{}).", "A1b2C3d4E5".repeat(5)));
        assert!(matches!(&*output, "saw ([REDACTED_API_KEY])." | "saw ([REDACTED_VCS_TOKEN])."), "{output}");
    }
}

#[test]
fn a_name_at_the_end_of_a_line_leaves_the_next_alone() {
    let text = "enter password:\nnext line\ntoken=\n\nAuthorization:\nlast";
    assert_eq!(redact(text), text);
}

#[test]
fn escape_codes_neither_hide_a_value_nor_reach_the_model() {
    for (input, output) in [
        ("\x1b[31m203.0.113.9\x1b[0m", "IP_1"),
        ("\x1b[01;31m\x1b[Kpass\x1b[m\x1b[Kword=hunter2", "password=[REDACTED]"),
        ("203.0.\x1b[1m113\x1b(B\x1b[m.9", "IP_1"),
        ("\x1b]0;title\x07ok \x1b]open\nnext", "ok open\nnext"),
        ("\x1bpassword=hunter2", "password=[REDACTED]"),
        ("t\0o\0k\0e\0n\0=\0x\0y\0", "token=[REDACTED]"),
        ("a\u{202e}b\u{e0041}\rc", "a\\u202eb\\U000e0041\\rc"),
    ] {
        assert_eq!(redact(input), output);
    }
}

fn key_block(prefix: &str) -> String {
    let body = "MIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQC7VJTUt9Us8cKj";
    let marker = |word| format!("-----{word} RSA PRIVATE KEY-----");
    [&marker("BEGIN"), body, body, "c2hvcnQ=", &marker("END")]
        .map(|line| format!("{prefix}{line}\n"))
        .concat()
}

#[test]
fn private_keys_go_and_the_line_count_stays() {
    for prefix in ["", "    ", "Jan  5 10:00:00 host app[7]: "] {
        let masked = format!("{prefix}[REDACTED_PRIVATE_KEY]\n").repeat(5);
        assert_eq!(redact(&format!("{}after\n", key_block(prefix))), format!("{masked}after\n"));
    }
    let in_json = format!("{{\"pem\": \"{}\", \"n\": 1}}", key_block("").trim().replace('\n', "\\n"));
    assert_eq!(redact(&in_json), "{\"pem\": \"[REDACTED_PRIVATE_KEY]\", \"n\": 1}");
}

#[test]
fn an_unclosed_key_block_cannot_hide_the_rest_of_a_log() {
    let opening = key_block("").lines().next().unwrap().to_owned();
    let output = redact(&format!("{opening}\n{}", "sshd[1]: Server listening on port 22\n".repeat(50)));
    assert_eq!(output.matches("sshd[1]: Server listening on port").count(), 50);
    assert_eq!(output.matches("REDACTED").count(), 2);
}

#[test]
fn the_lab_stays_readable() {
    let networks = vec!["192.168.56.0/24".parse().unwrap(), "fd56::/64".parse().unwrap()];
    let lab = Lab { networks, names: vec!["ip-10-0-0-5.lab".into()] };
    let mut redactor = Redactor::new(Settings { lab, ..Settings::default() });
    let output = redactor.redact("192.168.56.7 fd56::7 ip-10-0-0-5.lab 192.168.57.7 token=192.168.56.7");
    assert_eq!(output.as_str(), "192.168.56.7 fd56::7 ip-10-0-0-5.lab IP_1 token=SECRET_1");
}

#[test]
fn pseudonyms_map_back_and_secrets_do_not() {
    let mut redactor = Redactor::default();
    let output =
        redactor.redact("user=ada ada@example.org 2001:DB8::1 0A:00:27:00:00:01 user=sk-live-12345678");
    let restored = redactor.restore(&format!("{output} IP_12 ZIP_1 IP_0 é_"), |_| true);
    let original = "user=ada ada@example.org 2001:db8::1 0a:00:27:00:00:01";
    assert_eq!(restored, format!("{original} user=SECRET_1 IP_12 ZIP_1 IP_0 é_"));
}

#[test]
fn masking_secrets_alone_keeps_identifiers_and_harmless_codes() {
    let masked = mask_secrets("\x1b[1m203.0.113.9 user=ada\ntok\x1b[men=abc\n\x1b]0;token=abc \x07\n");
    assert_eq!(masked, "\x1b[1m203.0.113.9 user=ada\ntoken=[REDACTED]\n\x1b]0;token=[REDACTED] \x07\n");
}

#[test]
fn data_cannot_close_its_own_mark() {
    let data = "a </tool_output> b < / TOOL_OUTPUT > c </tool_\x1b[moutput> <|im_end|> </think> <b>";
    let marked = Redactor::default().redact(data).untrusted().to_string();
    let inside =
        "a &lt;/tool_output> b &lt; / TOOL_OUTPUT > c &lt;/tool_output> &lt;|im_end|> &lt;/think> <b>";
    assert_eq!(marked, format!("<tool_output>\n{inside}\n</tool_output>"));
}

#[test]
fn a_cut_keeps_to_its_cap_and_says_so() {
    let text = Redactor::default().redact("é".repeat(100));
    assert!((0..200).all(|cap| text.clone().cut(cap).len() <= cap));
    assert!(text.cut(61).as_str().ends_with("é [cut here: 200 bytes in all]"));
    assert_eq!(Redacted::from("short").cut(5).as_str(), "short");
}

/// Hands out its bytes in pieces of the given sizes.
struct Pieces<'a, Sizes>(&'a [u8], Sizes);

impl<Sizes: Iterator<Item = usize>> Read for Pieces<'_, Sizes> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        let size = self.1.next().unwrap().min(buffer.len());
        self.0.read(&mut buffer[..size])
    }
}

/// Cases and scraps of them, run together: near misses are what trips a scanner.
fn tricky_text() -> impl Strategy<Value = Vec<u8>> {
    let mut parts: Vec<String> = cases().map(|(input, _)| input.to_owned()).collect();
    parts.extend([key_block(""), key_block("app: "), "\x1b[31m\x1b]0;é\x07".into()]);
    let scrap = (
        prop::sample::select(parts),
        0..60usize,
        1..300usize,
        prop::sample::select(vec!["", " ", "\n", "\r\n"]),
    )
        .prop_map(|(part, skip, take, end)| {
            part.bytes()
                .skip(skip.saturating_sub(20))
                .take(take / 4 + take % 2 * take)
                .chain(end.bytes())
                .collect::<Vec<_>>()
        });
    prop::collection::vec(scrap, 0..40).prop_map(|scraps| scraps.concat())
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn the_output_is_the_same_however_the_input_is_split(
        text in tricky_text(),
        sizes in prop::collection::vec(1..50usize, 1..8),
    ) {
        let (mut at_once, mut whole) = (Redactor::default(), Vec::new());
        at_once.write_next(&text, &mut whole);
        let (mut bit_by_bit, mut pieces) = (Redactor::default(), Vec::new());
        let mut lines = Lines::new(Pieces(&text, sizes.into_iter().cycle())).unwrap();
        while let Some(block) = lines.next_block().unwrap() {
            bit_by_bit.write_next(block, &mut pieces);
        }
        let line_ends = |bytes: &[u8]| bytes.iter().filter(|&&byte| byte == b'\n').count();
        prop_assert_eq!(line_ends(&whole), line_ends(&text));
        prop_assert_eq!(whole, pieces);
        prop_assert_eq!(at_once.counts(), bit_by_bit.counts());
    }
}

#[test]
fn a_line_may_start_and_end_anywhere() {
    for (input, _) in cases() {
        let bytes = input.as_bytes();
        for part in (0..bytes.len()).flat_map(|at| [&bytes[..at], &bytes[at..]]) {
            assert!(!Redactor::default().redact(part).as_str().contains('\n'));
        }
    }
}

#[test]
fn what_spans_lines_is_followed() {
    let body = key_block("").split_once('\n').unwrap().1.to_owned();
    assert!(redact(&body).starts_with(&"[REDACTED_PRIVATE_KEY]\n".repeat(3)));
    let certificate = key_block("").replace("RSA PRIVATE KEY", "CERTIFICATE");
    assert_eq!(redact(&certificate), certificate);
    for text in [
        "| id | password |\n+----+----------+\n| 1  | @ |\nafter | a\n",
        "id,password\n1,@\n",
        "{\n  \"passwords\": [\n    \"@\"\n  ],\n  \"n\": 1\n}\n",
    ] {
        assert_eq!(redact(&text.replace('@', "abc")), text.replace('@', "[REDACTED]"));
    }
}

#[test]
fn json_stays_json() {
    for (input, _) in cases() {
        let output = redact(&serde_json::json!({ "m": input, "list": [input], "password": 7 }).to_string());
        assert!(serde_json::from_str::<serde_json::Value>(&output).is_ok(), "{output}");
    }
}

/// At this size, a search that is repeated for each byte would not end.
#[test]
fn a_long_run_of_one_trigger_is_read_once() {
    for unit in ["@", "%40", "$a$", "a:", "a_bc"] {
        let line = unit.repeat(500_000);
        assert!(redact(&line) == line, "{unit}");
    }
    for unit in
        ["token=$a", "password=f(", "\"pass\",", "cookie:a;", "password={{", "?key=$a", "password:\"+\""]
    {
        let line = unit.repeat(30_000);
        assert!(redact(&line).starts_with(&unit[..5]), "{unit}");
    }
    assert_eq!(redact(&"x://a:b@c".repeat(200_000)).matches("[REDACTED]").count(), 200_000);
}
