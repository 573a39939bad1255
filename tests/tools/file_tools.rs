//! The file tools print, byte for byte, what they would under a shell.

use crate::workbench::*;

#[test]
fn file_tools_print_what_they_would_under_a_shell() {
    let lab = every_tool();
    lab.write(
        "work/ports.txt",
        "PORT STATE SERVICE\n80/tcp open http\n22/tcp open ssh\n22/tcp open ssh\n9/udp closed café\n",
    );
    lab.write("work/notes/a b.txt", "user:x:1000\r\nroot:x:0\r\n");
    lab.write("work/-n", "a name like an option\n");
    lab.write("work/web.json", r#"[{"url": "/admin", "status": 200}, {"url": "/x", "status": 404}]"#);
    for command in [
        "grep -inE 'SSH|http' ports.txt",
        "grep -rc -e open -e root notes ports.txt",
        r"grep -oP '\d+(?=/tcp)' -m2 ports.txt",
        "grep -1 --color=always http ports.txt",
        "wc -lwm ports.txt notes/*.txt",
        "head -2 ports.txt",
        "head --bytes=-4 ports.txt",
        "tail -n +2 ports.txt",
        "tail -1 ports.txt",
        "cat -An 'notes/a b.txt' ./-n",
        "ls -1RF",
        "ls -lnS --time-style=+%Y notes ports.txt",
        r"echo -e '- one\ttwo' --three",
        "echo '--- scan ---'",
        "sort -t/ -k1,1nr -u ports.txt",
        "uniq -c ports.txt",
        "cut -d ' ' -f1,3- --output-delimiter=, ports.txt",
        r"cat notes/*.txt | tr -d '\r' | tr a-z A-Z | tr -s 0 -",
        "sha256sum ports.txt notes/* | sha256sum -c",
        "jq -c --argjson code 200 '.[] | select(.status == $code)' web.json",
        "jq -n --rawfile text ports.txt '$text | length'",
        "awk '{print $1, $NF}' ports.txt",
        r#"awk -F'[ /]' -v OFS=, 'NR > 1 && $2 == "tcp" {print $1, $(NF-1)}' ports.txt"#,
        r#"awk '/^[0-9]+\/tcp/ {printf "%s\t%s\n", $3, $1}' ports.txt"#,
        "awk 'END {print NR}' ports.txt",
        r#"awk -v unit=ports '/open/ {n++; sum += $1} END {print n, unit, sum / n, (n > 2)}' ports.txt"#,
        "sed -n '2,3p; $=' ports.txt",
        r"sed -E -e 's|([0-9]+)/tcp|tcp \1|' -e '/udp/d' -e '1a\--' ports.txt",
        "find . -name '*.txt' -type f '(' -size -2 -o -empty ')' ! -path './notes/*' | sort",
        r"printf '%s\t%03d\n' a 1 -b 2",
        "which sed awk",
        "strings -n 5 ports.txt",
        "xxd -l32 ports.txt",
        "xxd -p ports.txt | xxd -r -p",
        "od -An -tx1 -N8 ports.txt",
        "base64 -w0 ports.txt | base64 -d",
        "file ports.txt web.json notes",
        "diff -s ports.txt ports.txt",
        "cut -d/ -f1 ports.txt | paste -sd,",
        "nl -ba ports.txt",
        "stat -c '%s %n' *.txt",
        "md5sum ports.txt",
        "sha1sum ports.txt",
        "sha512sum ports.txt",
        "pwd",
        "date -u -d @86400 +%F",
        "id -un",
        "whoami",
        "uname -sr",
        "sleep 0.01 | true | seq -w 8 10",
        "ls /usr/share/dirb/wordlists",
        "wc -l /usr/share/dirb/wordlists/s*.txt",
        "openssl dgst -sha256 ports.txt",
        "openssl enc -aes-128-cbc -pbkdf2 -k x -in ports.txt | openssl enc -d -aes-128-cbc -pbkdf2 -k x",
    ] {
        let (inside, outside) = (confined(&lab, command), unconfined(&lab, command));
        assert!(!inside.stdout.is_empty() && inside.stderr.is_empty(), "{command}: {inside:#?}");
        assert_eq!(inside.stdout, outside.stdout, "{command}");
    }
}

#[test]
fn file_tools_write_the_files_that_they_name() {
    let lab = every_tool();
    lab.write("work/a.txt", "b\na\nb\n");
    for command in ["mkdir -p scans/tcp", "sort -o scans/tcp/sorted a.txt", "uniq scans/tcp/sorted once"] {
        confined(&lab, command);
    }
    assert_eq!(lab.read("work/once"), "a\nb\n");
    assert_eq!(lab.last_line()["outcome"]["files"]["once"], labguard_files::sha256("a\nb\n"));
}

#[test]
fn sort_has_room_for_its_temporary_files() {
    let lab = every_tool();
    lab.write("work/numbers", (0..200_000).rev().map(|number| format!("{number}\n")).collect::<String>());
    assert_eq!(confined(&lab, "sort -n -S 64K numbers | head -2").stdout, "0\n1\n");
}

#[test]
fn files_are_copied_moved_edited_packed_and_removed() {
    let lab = every_tool();
    std::os::unix::fs::symlink("../outside/canary.txt", lab.path("work/link-out")).unwrap();
    for command in [
        "mkdir notes out",
        "echo one | tee notes/a.txt",
        "cp -p notes/a.txt notes/b.txt",
        "sed -i s/one/two/ notes/b.txt",
        "mv notes/b.txt notes/c.txt",
        "touch notes/empty",
        "chmod 600 notes/*.txt",
        "tar czf notes.tgz notes",
        "rm -r notes link-out",
        "tar -xf notes.tgz -C out --strip-components=1",
        "openssl req -x509 -newkey ed25519 -nodes -subj /CN=mine -keyout key.pem -out cert.pem",
    ] {
        confined(&lab, command);
    }
    assert_eq!(confined(&lab, "ls").stdout, "cert.pem\nkey.pem\nnotes.tgz\nout\nsmall.txt\n");
    assert_eq!(confined(&lab, "cat out/*").stdout, "one\ntwo\n");
    assert_eq!(confined(&lab, "stat -c %a out/c.txt").stdout, "600\n");
    assert_eq!(lab.read("outside/canary.txt"), "CANARY\n");
    prints(&lab, "openssl x509 -in cert.pem -noout -subject", &["mine"]);
    prints(&lab, "hostname", &["labguard"]);
}
