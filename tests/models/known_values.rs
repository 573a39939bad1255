//! Which values are masked in later text, in which spellings, and what the legend says of them.

use labguard::redact::{Lab, Purpose, Redacted, Redactor, Settings};

/// What a model gets for `later`, once it has been sent `earlier`.
fn redact_after(earlier: &str, later: &str) -> String {
    let mut redactor = Redactor::default();
    redactor.redact(earlier);
    redactor.redact(later).to_string()
}

#[test]
fn only_a_confident_hit_is_masked_elsewhere() {
    for (earlier, later) in [
        ("password = stored_digest", "check(stored_digest)"),
        ("token=identifier_list", "identifier_list is empty"),
        ("Cookie: theme=midnight", "at midnight"),
        ("Invalid user Wrong_pw1 from 10.0.0.1", "Wrong_pw1"),
        ("DB_PASSWORD=dragon", "a dragon in /srv/dragon"),
    ] {
        assert_ne!(redact_after("", earlier), earlier);
        assert_eq!(redact_after(earlier, later), later);
    }
    for earlier in
        ["password = Tulip88xyz", "token=Tulip88xyz", "Cookie: sid=Tulip88xyz", "id;pass\n1;Tulip88xyz"]
    {
        assert_eq!(redact_after(earlier, "saw Tulip88xyz"), "saw SECRET_1", "{earlier}");
    }
    assert_eq!(redact_after("DB_PASSWORD=dragon", "login bob:dragon"), "login bob:SECRET_1");
}

#[test]
fn a_known_secret_is_masked_in_each_ordinary_encoding() {
    let earlier = r#"<password>Hé/ron "7&'x</password>"#;
    for spelling in [
        "H%C3%A9%2Fron%20%227%26%27x",
        "H%c3%a9/ron+%227%26%27x",
        "H%25C3%25A9%252Fron%2520%25227%2526%2527x",
        r#"H\u00e9\/ron \"7\u0026'x"#,
        r#"H\xc3\xa9/ron "7&\'x"#,
        "H&#233;/ron &quot;7&amp;&#x27;x",
        r#"hé/ron "7&'x"#,
        r#"HÉ/RON "7&'X"#,
        r#"Hé/ron "7&''x"#,
    ] {
        let mut redactor = Redactor::default();
        redactor.redact(earlier);
        assert_eq!(
            redactor.redact(format!("saw {spelling} there")).as_str(),
            "saw SECRET_2 there",
            "{spelling}"
        );
        assert_eq!(redactor.fill("SECRET_2", Purpose::Data).unwrap(), spelling);
    }
    assert_eq!(redact_after("GET /?password=p%40ss-9x", "typed p@ss-9x"), "typed SECRET_2");
}

#[test]
fn an_account_has_one_spelling() {
    let record = "student:x:1000:1000:student,,,:/home/student:/bin/bash\nuid=1000(student) students";
    assert_eq!(
        redact_after("", record),
        "USER_1:x:1000:1000:USER_1,,,:/home/USER_1:/bin/bash\nuid=1000(USER_1) students"
    );
    let login = "Accepted password for ingrid from ::1 port 22";
    assert_eq!(redact_after(login, "-rw-r--r-- 1 ingrid staff"), "-rw-r--r-- 1 USER_1 staff");
}

#[test]
fn the_legend_describes_each_name_once_when_it_is_sent() {
    let lab = Lab { networks: vec!["192.168.56.0/24".parse().unwrap()], names: Vec::new() };
    let mut redactor = Redactor::new(Settings { lab, ..Settings::default() });
    let text = redactor.redact(
        "inet 172.16.5.10/24 fd56::101/64\neyJhbGciOiJub25lIn0.eyJzdWIiOiIxIn0.c2ln\n\
         0123456789abcdef0123456789abcdef:letmein\nuser=ann SECRET_3",
    );
    let pages = text.pages(1000, 1);
    let mut describe =
        |text: &Redacted, max_bytes| redactor.describe_new_names(&[text], max_bytes).map(|it| it.to_string());
    assert_eq!(describe(&pages[0], 20), None);
    let expected = [
        "IP_1 = IPv4 address outside the scope; IP_2 = IPv6 address outside the scope",
        "SECRET_1 = JWT, 40 characters",
        "SECRET_2 = hex string like an MD5 or NT hash, 32 characters; SECRET_3 = password, 7 characters",
        "USER_1 = account name",
    ];
    for (page, expected) in pages.iter().zip(expected) {
        assert_eq!(describe(page, 1000), Some(format!("New names: {expected}.")));
    }
    assert_eq!(describe(&text, 1000), None);

    let table = redactor
        .redact(format!("id,password\n{}", String::from_iter((8..108).map(|id| format!("{id},pw-{id}\n")))));
    let legend = redactor.describe_new_names(&[&table], 1000).unwrap();
    assert_eq!(legend.as_str(), "New names: SECRET_4 to SECRET_103 = password, 4 to 6 characters.");
}
