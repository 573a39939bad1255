//! Real values in place of names, with bash as the judge of the quoting.

#[path = "../../fuzz/holding.rs"]
mod holding;

use labguard::redact::Purpose;
use proptest::prelude::*;

use crate::common::Ran;

fn fill(text: &str, value: &str, purpose: Purpose) -> Result<String, String> {
    holding::holding(value).fill(text, purpose).map_err(|why| why.to_string())
}

/// Each prints the value between `<` and `>`.
const SCRIPTS: [&str; 9] = [
    "printf '<%s>' SECRET_1",
    "printf '<%s>' 'SECRET_1'",
    "printf %s \"<SECRET_1>\"",
    "printf %s $'<SECRET_1>'",
    "# it's SECRET_9\nx=SECRET_1; printf '<%s>' \"${x}\"",
    "printf %s \"$(printf '<%s>' SECRET_1)\"",
    "cat <<END\n<SECRET_1>\nEND",
    "cat <<-'END'\n\t<SECRET_1>\n\tEND",
    "true <<'END'\nit's\nEND\nprintf '<%s>' SECRET_1",
];

proptest! {
    #![proptest_config(ProptestConfig { cases: 60, failure_persistence: None, ..ProptestConfig::default() })]
    #[test]
    fn bash_reads_any_value_as_itself(value in r#"[a-c1 '"$`\\;&|<>(){}*?!#~=,.é\[\]]{1,10}"#) {
        let script = SCRIPTS.map(|script| fill(script, &value, Purpose::Command).unwrap()).join("\n");
        let folder = tempfile::tempdir().unwrap();
        let ran = Ran::of(std::process::Command::new("bash").args(["-c", &script]).current_dir(&folder));
        prop_assert_eq!(ran.stdout.replace('\n', ""), format!("<{value}>").repeat(SCRIPTS.len()));
    }
}

#[test]
fn a_value_that_cannot_be_quoted_is_refused_with_the_cause() {
    for (text, value, cause) in [
        ("grep SECRET_1 log", "-f/etc/passwd", "starts with a dash"),
        ("grep \"\"'SECRET_1' log", "-r", "starts with a dash"),
        ("grep -SECRET_1 log", "r", "become an option"),
        ("ssh host grep SECRET_1 log", "a; id", "read as code"),
        ("nxc ssh host -x 'echo SECRET_1'", "a; id", "read as code"),
        ("bash -lc \"echo SECRET_1\"", "a b", "read as code"),
        ("mysql -e \"select 'SECRET_1'\"", "a'b", "read as code"),
        ("python3 <<'E'\nprint('SECRET_1')\nE", "');id#", "read as code"),
        ("cat <<E\nSECRET_1\nid\nE", "E", "here-document"),
        ("echo `echo SECRET_1`", "a b", "cannot be quoted safely"),
        ("echo $((SECRET_1))", "a[$(id)]", "cannot be quoted safely"),
        ("[[ SECRET_1 -eq 1 ]]", "a[$(id)]", "cannot be quoted safely"),
        ("echo $SECRET_1", "HOME", "variable's name"),
        ("echo \\SECRET_1", "a b", "backslash"),
    ] {
        let why = fill(text, value, Purpose::Command).unwrap_err();
        assert!(why.starts_with("the value of SECRET_1") && why.contains(cause), "{text}: {why}");
    }
    for (text, value, filled) in [
        ("mysql -pSECRET_1 -e 'select 1'", "-a b", "mysql -p'-a b' -e 'select 1'"),
        ("sshpass -p SECRET_1 ssh host", "a$b", "sshpass -p 'a$b' ssh host"),
        ("python3 -c 'login(\"SECRET_1\")'", "P@ssw0rd!", "python3 -c 'login(\"P@ssw0rd!\")'"),
        ("nxc ssh host -p SECRET_1", "a$b", "nxc ssh host -p 'a$b'"),
        ("echo SECRET_1>out", "2", "echo '2'>out"),
    ] {
        assert_eq!(fill(text, value, Purpose::Command).unwrap(), filled);
    }
}

#[test]
fn values_cannot_make_a_text_grow_without_limit() {
    let why = fill(&"SECRET_1 ".repeat(7000), &"x".repeat(30_000), Purpose::Data).unwrap_err();
    assert!(why.contains("longer than the limit"), "{why}");
}

#[test]
fn a_typed_value_is_a_whole_line_or_plain_text() {
    assert_eq!(fill("SECRET_1", "-a; b'", Purpose::Input).unwrap(), "-a; b'");
    assert_eq!(fill("auth 'SECRET_1'", "a; b", Purpose::Input).unwrap(), "auth 'a; b'");
    for (text, value) in [("grep SECRET_1 log", "a; b"), ("echo 'SECRET_1'", "a'b"), ("SECRET_1", "a\rid")] {
        assert!(fill(text, value, Purpose::Input).is_err(), "{value}");
    }
}
