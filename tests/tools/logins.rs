//! The clients that log in, and the tools that attack a login, each against a real server.

use crate::common::*;
use crate::servers;
use crate::workbench::*;

#[test]
fn ssh_and_scp_log_in_with_a_key_or_a_password() {
    in_lab(|| {
        servers::start(&["ssh"]);
        let lab = every_tool();
        sh(&format!("cp -p /run/ssh/id '{0}'; chown -R {PLAIN_USER} '{0}'", lab.path("work").display()));
        prints(&lab, "ssh -i id -o StrictHostKeyChecking=no ann@S id -un", &["ann"]);
        confined(&lab, "scp -i id ann@S:user.txt .");
        assert_eq!(lab.read("work/user.txt"), "from home\n");
        asks_first(&lab, "scp -i id s*.txt ann@S:sent.txt");
        assert_eq!(sh("cat /run/ssh/home/sent.txt"), lab.read("work/small.txt"));
        prints(
            &every_tool_with_changes(),
            "nmap -p 22 --script ssh-auth-methods S",
            &["publickey", "password"],
        );
        lab.run(&aimed("echo id | ssh -i id ann@S")).exits(2).says("commands from its input");

        prints(&lab, "sshpass -p Spring-41 ssh ann@S 'id -un; uname'", &["ann\nLinux"]);
        confined(&lab, "sshpass -p Spring-41 scp ann@S:user.txt again.txt");
        assert_eq!(lab.read("work/again.txt"), "from home\n");
    });
}

#[test]
fn ftp_clients_fetch_and_hydra_finds_the_password() {
    in_lab(|| {
        servers::start(&["ftp"]);
        let lab = every_tool();
        prints(&lab, "curl -s ftp://T/", &["readme.txt"]);
        prints(&lab, "curl -s -u ann:Spring-41 ftp://T/user.txt", &["from home"]);
        prints(&lab, "wget -qO- ftp://T/readme.txt", &["for anyone"]);
        confined(&lab, "ftp ftp://ann:Spring-41@T/user.txt");
        assert_eq!(lab.read("work/user.txt"), "from home\n");
        asks_first(&lab, "ftp -u ftp://ann:Spring-41@T/one.txt small.txt");
        asks_first(&lab, "curl -T small.txt ftp://ann:Spring-41@T/two.txt");
        assert_eq!(sh("cat /run/ftp/home/{one,two}.txt"), lab.read("work/small.txt").repeat(2));
        lab.run(&aimed("echo '!id' | ftp -n T")).exits(2).says("commands from its input");

        lab.write("work/words", "wrong\nSpring-41\n");
        for target in ["ftp://T", "-s 21 T ftp"] {
            prints(
                &lab,
                &format!("hydra -l ann -P words -f {target}"),
                &["login: ann   password: Spring-41"],
            );
        }
    });
}

#[test]
fn redis_cli_sends_a_command() {
    in_lab(|| {
        servers::start(&["redis"]);
        let lab = every_tool();
        asks_first(&lab, "redis-cli -h T -a Spring-41 rpush jobs a b");
        prints(&lab, "redis-cli -u redis://default:Spring-41@T lrange jobs 0 -1", &["a\nb"]);
        lab.run(&aimed("echo ping | redis-cli -h T")).exits(2).says("commands from its input");
    });
}

#[test]
fn psql_runs_sql() {
    in_lab(|| {
        servers::start(&["postgres"]);
        let lab = every_tool();
        prints(
            &lab,
            "psql postgresql://ann:Spring-41@S/postgres -Atc 'select 6 * 7' -c '\\du'",
            &["42", "ann|"],
        );
        prints(&lab, "echo Spring-41 | psql -h S -U ann -l", &["template0"]);
        lab.run(&aimed("echo '\\! id' | psql -h S")).exits(2).says("commands from its input");
    });
}

#[test]
fn mysql_runs_sql() {
    in_lab(|| {
        servers::start(&["mysql"]);
        let lab = every_tool();
        prints(
            &lab,
            "mysql -h T -u ann -pSpring-41 mysql -Ne 'select 6 * 7; show databases'",
            &["42", "mysql"],
        );
        lab.run(&aimed("echo 'system id' | mysql -h T")).exits(2).says("commands from its input");
    });
}

#[test]
fn sqlmap_dumps_a_table() {
    in_lab(|| {
        servers::start(&["shop"]);
        let command = "sqlmap -u 'http://T:8080/item?id=1' --dbms=sqlite --user-agent=a --header=b:c --technique=U --tamper space2comment -T items --dump";
        prints(&every_tool(), command, &["ladder"]);
    });
}

#[test]
fn john_remembers_what_it_cracked_and_loads_no_planted_settings() {
    let lab = every_tool_with(json!({ "scratch_dir": "scratch" }));
    confined(&lab, "openssl passwd -1 -salt abcd robots.txt > hash.txt");
    prints(&lab, "john --wordlist=small.txt hash.txt", &["robots.txt"]);
    prints(&lab, "john --show hash.txt", &["1 password hash cracked"]);
    lab.write("scratch/home/.john/john.conf", "[Options]\n");
    lab.run("john --show hash.txt").exits(2).says("it would load ~/.john/john.conf");
}
