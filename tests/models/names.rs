//! Secrets by name: what a model is shown, and what its names stand for.

use std::sync::{Arc, Mutex};

use labguard::redact::{Entry, Kind, Level, Redactor, Refusal, Settings, Stream, Table};

type Entries = Vec<Entry>;

/// One client's handle on a shared list, and how much of the list it has seen.
#[derive(Clone, Default)]
struct Shared(Arc<Mutex<Entries>>, usize);

impl Table for Shared {
    fn add(&mut self, new: &[Entry]) -> anyhow::Result<Entries> {
        let mut entries = self.0.lock().map_err(|_| anyhow::anyhow!("it is broken"))?;
        for entry in new {
            if !entries.contains(entry) {
                entries.push(entry.clone());
            }
        }
        Ok(entries[std::mem::replace(&mut self.1, entries.len())..].to_vec())
    }
}

fn client(table: &Shared) -> Redactor {
    Redactor::with_table(Settings::default(), Box::new(table.clone()))
}

fn values(redactor: &mut Redactor, text: &str) -> Vec<Result<String, Refusal>> {
    redactor.names_in(text).unwrap().into_iter().map(|name| name.value).collect()
}

#[test]
fn clients_share_names_and_known_secrets() {
    let table = Shared::default();
    let (mut one, mut other) = (client(&table), client(&table));
    let shown = one.redact("try Wint3rLeaf\npassword=Wint3rLeaf token=abc user=ann\nabc Wint3rLeaf2");
    assert_eq!(shown.as_str(), "try SECRET_1\npassword=SECRET_1 token=SECRET_2 user=USER_1\nabc SECRET_3");
    assert_eq!(other.redact("xWint3rLeaf user=bo").as_str(), "xSECRET_1 user=USER_2");
    assert_eq!(values(&mut one, "-PSECRET_1 USER_2 DB_USER_1"), [Ok("Wint3rLeaf".into()), Ok("bo".into())]);
}

#[test]
fn a_printed_name_cannot_pass_for_ours_and_an_unknown_one_is_refused() {
    let mut redactor = Redactor::default();
    let shown = redactor.redact("token=abc SECRET_1 USER__2 SEC\x1b[mRET_1").to_string();
    assert_eq!(shown, "token=SECRET_1 SECRET__1 USER___2 SECRET__1");
    assert_eq!(
        values(&mut redactor, &shown),
        ["abc", "SECRET_1", "USER__2", "SECRET_1"].map(|it| Ok(it.into()))
    );
    assert_eq!(
        values(&mut redactor, "SECRET_2 [REDACTED_HASH] [_REDACTED]"),
        [
            Err(Refusal::Unknown { kind: Kind::Secret, number: 2 }),
            Err(Refusal::Mask),
            Ok("[REDACTED]".into())
        ]
    );
}

#[test]
fn each_level_hides_what_it_says() {
    let text = "Set-Cookie: sid=abc; HttpOnly\n10.0.0.1 127.0.0.1";
    for (level, shown) in [
        (Level::All, "Set-Cookie: sid=SECRET_1; HttpOnly\nIP_1 127.0.0.1"),
        (Level::Secrets, "Set-Cookie: sid=SECRET_1; HttpOnly\n10.0.0.1 127.0.0.1"),
        (Level::Off, text),
    ] {
        let mut redactor = Redactor::default();
        redactor.set_level(level);
        assert_eq!(redactor.redact(text).as_str(), shown);
    }
}

#[test]
fn a_secret_may_be_split_anywhere_and_a_prompt_shows() {
    let text = b"a token=Wint3rLeaf\nb Wint3rLeaf c\nPassword: ";
    for cut in 0..text.len() {
        let (mut redactor, mut stream, mut shown) = (Redactor::default(), Stream::default(), String::new());
        for piece in [&text[..cut], &text[cut..]] {
            shown += stream.push(&mut redactor, piece).as_str();
            shown += stream.pause(&mut redactor).as_str();
        }
        assert_eq!(shown, "a token=SECRET_1\nb SECRET_1 c\nPassword: ", "{cut}");
        assert!(stream.finish(&mut redactor).is_empty());
    }
}

#[test]
fn nothing_is_shown_when_the_table_fails() {
    let table = Shared::default();
    let _ = std::panic::catch_unwind(|| {
        let _held = table.0.lock();
        panic!("this poisons the lock");
    });
    let shown = client(&table).redact("Wint3rLeaf");
    assert_eq!(shown.as_str(), "[withheld, since the table of names failed: it is broken]\n");
}
