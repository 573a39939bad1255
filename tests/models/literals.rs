//! Literals are masked and expressions are not, in texts of several lines. All cases are model-labelled.

use labguard::redact::mask_secrets;

/// In `marked`, `«` and `»` enclose exactly what must be masked.
#[track_caller]
fn assert_masks(marked: &str) {
    for line_end in ["\n", "\r\n"] {
        let marked = marked.replace('\n', line_end);
        let parts = marked.split(['«', '»']).enumerate();
        let expected =
            String::from_iter(parts.map(|(index, part)| if index % 2 == 1 { "[REDACTED]" } else { part }));
        assert_eq!(mask_secrets(marked.replace(['«', '»'], "")), expected);
    }
}

#[test]
fn an_unquoted_word_is_a_variable_in_code_and_a_value_in_configuration() {
    assert_masks("def login(name, typed):\n    password = typed\n    connect(name, password=typed)\n");
    assert_masks("function login(typed) {\n  send({\n    password: typed,\n  });\n}\n");
    assert_masks("[client]\npassword = «typed»\n");
    assert_masks("passdb {\n  password = «typed»\n}\n");
    assert_masks(
        "def login():\n    dsn = \"host=db password=«typed» port=1\"\n    token = '('\n    password = '«abc»'\n",
    );
    assert_masks("#!/bin/sh\nexport API_TOKEN=«abcdef»\n  mysql --password=«dragon» shop\nPASSWORD=$typed\n");
}

#[test]
fn code_earlier_in_a_text_does_not_expose_what_follows() {
    for following in [
        "db:\n  password: «dragon»\n",
        "ann@web:~$ cat dovecot.conf\n  password = «dragon»\n",
        "==> my.cnf <==\n  password = «dragon»\n",
        "conf/app.ini:  password = «dragon»\n",
        "2027-01-04 09:12:00 login User(name=bob, password=«dragon» )\n",
        "Jan  4 09:12:00 web app: token = «abcdef» retry\n",
    ] {
        assert_masks(&format!("import os\ndef main():\n    return 1\n{following}"));
    }
}

#[test]
fn a_password_column_is_masked_in_each_dialect() {
    assert_masks("id;username;password\n1;ann;«dragon»\n\n2;bo;«a,b»\n3;cy\n4;di;«x»\n");
    assert_masks("\u{feff}\"User Name\",\"Login Password\",Note\nann,\"«a\"\"b»\",x\n");
    assert_masks("name\tPassword (plain)\tpassword_hint\nann\t«dragon»\tpet\n");
    assert_masks("id,note,password\n1,\"two\nlines\",«dragon»\n2,,\"«first»\n«second»\"\n3,,«third»\n");
    assert_masks("+----+----------+\n| id | password |\n+----+----------+\n| 1  | «a|b» |\n| 2  | «c» |\n");
    assert_masks("| id | note | password |\n|---|---|---|\n| 1 | two\nlines | «dragon» |\n| 2 | x | «c» |\n");
    assert_masks(r#"{"csv": "id,password\n1,«dragon»\n", "next": "2,x"}"#);
    assert_masks("id|password|role\n1|«a|b»|admin\n2|«c»|user\n");
    assert_masks("user,password\nadmin,«password»\nuser,password\npassword,id,email\n«dragon»,1,x\n");
    assert_masks(
        "INSERT INTO `users` (`name`, `password`) VALUES ('', '«it''s»'),\n('bo', MD5('«abc»'));\n('a', 'b')\n",
    );
}

#[test]
fn a_list_with_a_secrets_name_in_it_is_no_header() {
    assert_masks("\"tools\": [\n  \"ps\",\n  \"pwd\",\n  \"smbclient\",\n  \"wc\",\n  \"which\"\n]\n");
    assert_masks("connect(\n    user, password,\n    host, port,\n)\n");
    assert_masks("| Field | Type |\n+---+---+\n| id | int |\n| password | text |\n| email | text |\n");
}

#[test]
fn a_schema_under_a_secrets_name_is_not_a_list_of_secrets() {
    assert_masks(
        "  'password' => ['type' => XML_STRING, 'default' => ''],\n  'passwd' => 'required|string',\n",
    );
    assert_masks(
        "{\"token\": {\"issued\": \"«2027-01-04T09:12:00Z»\", \"id\": \"«Zk81mQp0»\"}}\n2027-01-04T09:12:00Z «Zk81mQp0»\n",
    );
}

#[test]
fn a_long_value_is_masked_to_its_end() {
    let (value, padding) = ("Ab3x".repeat(500), " ".repeat(1000));
    for form in ["password=«@» x", "a <password>«@»</password>", "{\"token\": \"«@»\"}", "Cookie: «a=b; c=@»"]
    {
        assert_masks(&form.replace('@', &value));
    }
    assert_masks(&format!("password{padding}={padding}«dragon»"));
    assert_masks(&format!("f(function(e){{{}g({{password:\"«dragon»\"}})}});", "a.password=e,".repeat(200)));
}

#[test]
fn a_value_on_a_later_line_is_masked() {
    assert_masks("curl -s http://h/ \\\n  -u bob:«Tulip88xyz» \\\n  -o out\nsort -u a:b\n");
    assert_masks("sshpass \\\n-p \\\n  «dragon» ssh web\n");
    assert_masks("requirepass\n«dragon»\nmaxclients\n100\n");
    assert_masks("1) \"requirepass\"\n2) \"«dragon»\"\n");
    assert_masks("*2\n$10\nmasterauth\n$6\n«dragon»\n");
    assert_masks("letmein\npassword\ndragon\n");
}
