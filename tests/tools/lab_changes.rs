//! Which commands change a lab host, and which entries of `auto_approve` cover them. The labels are model-labelled.

use labguard_policy::Policy;
use labguard_supervisor::HostEnvironment;

use crate::common::*;
use crate::workbench::*;

const READS: &str = r#"
curl -sIL T/a
curl -X GET T
curl -X OPTIONS -H 'Host: dev.lab' -b a=1 T
curl -G -d q=1 --data-urlencode r=2 --url-query s=3 T/search
curl -d 'user=ann&password=x' http://T/login.php?next=/
curl -X POST --json {} http://T/api/v1.2/auth/
curl -u ann:x ftp://T/user.txt
wget -r T
wget --post-data u=a T/login
ffuf -u T/FUZZ -w small.txt
gobuster dir -u T -w small.txt -m HEAD
sqlmap -u T/?id=1 -D backup --tables --file-read /var/www/backup/config.php
echo Q | openssl s_client -connect T:443
openssl passwd -1 @pw
openssl enc -d -aes-256-cbc -k -pw -in small.txt
curl -d payment_method=card T/login
dirb T
whatweb -a 3 T
scp ann@T:user.txt .
sshpass -p x scp -O ann@T:/etc/*.conf .
ftp ftp://T/a
ssh T
ssh T ls -la /etc
sshpass -p x ssh T 'id; uname -a && cat /etc/passwd | grep -E "a|b" | sort -u'
ssh T 'find / -perm -4000 -type f 2>/dev/null; sudo -l; sudo /bin/cat /etc/shadow; ip a; ss -tlnp'
smbclient -N //T/public -c 'ls; get a'
rpcclient -N T -c 'enumdomusers; queryuser 500'
smbmap -H T -r --download public/a
redis-cli -h T KEYS '*'
redis-cli -h T get flushall
redis-cli -h T config get dir
redis-cli -h T --scan
psql -h T -l
psql -h T -c '\dt' -c "select count(*), version() from t where action in ('delete', 'it''s')"
mysql -h T -e 'use shop; show create table `order items`; select user()\G'
sqlmap -u T/?id=1 --risk 2 --prefix "')" --suffix '-- -' -D shop -T users --dump --file-read /etc/passwd
sqlmap -u T/login --data u=a --sql-query 'select 1'
nmap -A --script 'banner,http-server-header,nfs*' T
hydra -l a -P small.txt ssh://T
nc -zv T 22
nc T 22 < /dev/null
printf 'HEAD / HTTP/1.0\r\nHost: web.lab\r\n\r\n' | nc T 80
nc T 25 <<< QUIT
echo | openssl s_client -connect T:443
cat small.txt | openssl base64
"#;

const CHANGES: &str = r#"
curl -X DELETE T/a
curl -G -F a=b T/a
curl -G --form-string a=b T/a
curl -G -d _method=DELETE T/a
curl --url-query _method=DELETE -d a T/login
curl -d 'a=1&_method=DELETE' T/auth
gobuster dir -u T/auth/ -w small.txt -m POST
ffuf -u T/LOGIN -w small.txt:LOGIN -d x=1
ffuf -u T/FUZZ/login -w small.txt -X POST
sqlmap -u T/login --forms
curl --request=put T/a
curl -sXPATCH T/login
curl -T small.txt T/a
curl -Q 'DELE a' ftp://T/
curl -X 'DELE a' ftp://T/
curl -d a=1 T/admin
curl --json {} T
curl --form-string a=1 T/a
curl -G -X POST -d a=1 T/a
curl -d a=1 T/login T/delete
curl -d a=1 T/delete?/login
curl -d a=1 T/delete.php/login
curl -d a=1 --request-target /delete T/login
curl -F up=@small.txt T/login
curl -H 'X-HTTP-Method-Override: DELETE' T/a
curl T/a?_method=DELETE
curl T/a?%5Fmethod=DELETE
curl -A $'x\r\n\r\nDELETE /a HTTP/1.1' T
curl -H @small.txt T
wget --method DELETE T/a
wget --post-file small.txt T/a
ffuf -X DELETE -u T/FUZZ -w small.txt
ffuf -X FUZZ -u T -w small.txt
ffuf -u T -w small.txt:GET
ffuf -d a=FUZZ -u T/a -w small.txt
gobuster fuzz -u T/FUZZ -w small.txt --method PUT
dirb T -H 'X-HTTP-Method: DELETE'
scp small.txt ann@T:
scp -O T:a T:b
sshpass -p x scp small.txt T:/tmp
ftp -u ftp://T/ small.txt
ssh T rm -rf /tmp/a
ssh T id ';' reboot
ssh T 'echo a > b'
ssh T 'cat $(reboot)'
ssh T 'cat a | sh'
ssh T 'find / -name a -delete'
ssh T 'sort -uo a b'
ssh T 'sudo -n rm a'
ssh T 'hostname other'
ssh T 'ip link set eth0 down'
ssh T ./ls
ssh T LD_PRELOAD=a ls
sshpass -p x ssh T touch a
smbclient -N //T/public -c 'ls; del a'
rpcclient -N T -c 'srvinfo; deletedomuser bob'
rpcclient -N T -c 'setuserinfo2 bob 23 x'
smbmap -H T --upload small.txt public/a
smbmap -H T -x 'del a'
redis-cli -h T flushall
redis-cli -h T CONFIG SET dir /tmp
redis-cli -h T eval 'return 1' 0
psql -h T -c 'select 1' -c 'DROP TABLE t'
psql -h T -c 'with gone as (delete from t returning 1) select 1'
psql -h T -c "select pg_terminate_backend (1)"
psql -h T -c 'select "setval"(1)'
psql -h T -c "select E'\\'';drop table t;--'"
psql -h T -c "select \$\$'\$\$;vacuum;--'"
mysql -h T -e 'select 1; drop database shop'
mysql -h T -e 'select 1into outfile "a"'
mysql -h T -e 'select 1\G flush privileges'
mysql -h T -e $'use shop\nflush privileges'
sqlmap -u T/?id=1 --sql-query "select 'a;drop table t;'"
sqlmap -u T/?id=1 --os-cmd id
sqlmap -u T/?id=1 --file-write small.txt --file-dest /a
sqlmap -u T/?id=1 --sql-query 'drop table t'
sqlmap -u T/?id=1 --suffix '; drop table t'
sqlmap -u T/?id=1 --where 'lo_unlink(1)=1'
sqlmap -u T/?id=1 --risk 03
sqlmap -u T/?id=1 --method DELETE
sqlmap -u T/order --data id=1
sqlmap -u T/login --forms --crawl 2
nmap --script banner,http-enum.nse T
nmap --script 'smb-enum*' T
echo flushall | nc T 6379
printf 'GET / HTTP/1.1\r\n\r\nDELETE /a HTTP/1.1\r\n\r\n' | nc T 80
printf 'GET a\x0aflushall\n' | nc T 6379
cat small.txt | nc T 80
nc T 80 < small.txt
openssl s_client -connect T:443 <<< 'DELETE /a HTTP/1.0'
"#;

fn changes_lab(policy: &Policy, command: &str) -> bool {
    let allowed = policy.check(&aimed(command), &HostEnvironment::new(policy)).unwrap();
    let allowed = allowed.unwrap_or_else(|block| panic!("{command} is blocked: {}", block.reason));
    allowed.elements().iter().any(|step| step.changes_lab)
}

#[test]
fn each_command_is_classified_as_a_read_or_a_change() {
    let lab = every_tool();
    let policy = Policy::load(&lab.path("scope.json")).unwrap();
    for (commands, expected) in [(READS, false), (CHANGES, true)] {
        let wrong: Vec<_> =
            commands.trim().lines().filter(|it| changes_lab(&policy, it) != expected).collect();
        assert_eq!(wrong, [""; 0], "expected changes_lab = {expected}");
    }
}

#[test]
fn an_nmap_script_is_a_change_exactly_if_nmap_calls_it_intrusive() {
    let lab = every_tool();
    let policy = Policy::load(&lab.path("scope.json")).unwrap();
    let mut counts = [0, 0];
    for entry in std::fs::read_to_string("/usr/share/nmap/scripts/script.db").unwrap().lines() {
        let strings: Vec<_> = entry.split('"').skip(1).step_by(2).collect();
        let is_intrusive = strings.iter().any(|it| ["intrusive", "brute", "dos", "exploit"].contains(it));
        assert!(!(is_intrusive && strings.contains(&"default")), "-sC would run {}", strings[0]);
        let command = format!("nmap --script {} {TARGET}", strings[0]);
        if let Ok(allowed) = policy.check(&command, &HostEnvironment::new(&policy)).unwrap() {
            assert_eq!(allowed.elements()[0].changes_lab, is_intrusive, "{command}");
            counts[usize::from(is_intrusive)] += 1;
        }
    }
    assert!(counts[0] > 100 && counts[1] >= 30, "{counts:?}");
}

#[test]
fn only_tool_write_or_shell_covers_a_change() {
    let lab = every_tool();
    // The last runs unchecked, since the profile lacks its option.
    let commands = ["curl T", "curl -X DELETE T", "curl -X DELETE --http3 T"];
    for (auto_approve, expected) in [
        (json!([]), [true, true, true]),
        (json!(["curl", "wc:write"]), [false, true, true]),
        (json!(["curl:write"]), [false, false, false]),
        (json!(["curl", "shell"]), [false, false, false]),
        (json!(["shell"]), [true, false, false]),
    ] {
        lab.set_scope(json!({ "tools": ["curl", "wc"], "unchecked_tools": ["curl"], "shell": true, "auto_approve": auto_approve }));
        let needs_approval =
            |command| lab.labguard(&["check", "--json", &aimed(command)]).json()["needs_approval"] == true;
        assert_eq!(commands.map(needs_approval), expected, "{auto_approve}");
    }
}

#[test]
fn check_and_the_request_say_that_a_command_changes_a_lab_host() {
    in_lab(|| {
        let (lab, note) = (every_tool(), "curl counts as a command that changes a lab host");
        check(&lab, "curl T").exits(0).never_says(note);
        check(&lab, "curl -X DELETE T").exits(0).says(note);
        let mut terminal = Terminal::start(&lab.command(&["run", &aimed("curl -X DELETE T")]));
        assert!(terminal.answer("no").contains(note));

        let lab = every_tool_with_changes();
        confined(&lab, "curl -X DELETE T");
        assert_eq!(lab.log()[0]["decided_by"], "auto_approve: curl:write");
    });
}

#[test]
fn a_wrong_auto_approve_entry_is_named() {
    let lab = every_tool();
    for (entry, expected) in [
        ("curl:read", "curl:read has an unknown suffix; write curl, or curl:write"),
        ("curl:", "curl: has an unknown suffix"),
        ("crul:write", "crul is not in tools or unchecked_tools; did you mean curl?"),
        ("shell:write", "shell takes no suffix"),
    ] {
        lab.set_scope(json!({ "tools": ["curl"], "shell": true, "auto_approve": [entry] }));
        check(&lab, "curl T").exits(5).says(expected);
    }
}

/// A plain grant covers a command only if these are equal.
#[test]
fn a_grant_holds_the_scheme_and_a_logins_path_fixed() {
    let lab = every_tool();
    let policy = Policy::load(&lab.path("scope.json")).unwrap();
    let get_pattern = |command: &str| {
        let allowed = policy.check(&aimed(command), &HostEnvironment::new(&policy)).unwrap().unwrap();
        (allowed.elements()[0].fixed_arguments.clone(), allowed.collect_unique(|step| &step.services))
    };
    assert_eq!(get_pattern("curl http://T/a"), get_pattern("curl T:80/b"));
    for (granted, other) in [
        ("curl http://T/a", "curl ftp://T:80/a"),
        ("curl http://T/a", "curl https://T:80/a"),
        ("wget -O- http://T/a ftp://T/a", "wget -O- http://T:21/a ftp://T:80/a"),
        ("curl -d a=1 T/login", "curl -d a=1 T/delete"),
    ] {
        assert_ne!(get_pattern(granted), get_pattern(other));
    }
}
