//! Real servers on the target. Their files are in the lab's own /run, and they end with the lab.

use crate::common::*;

pub const WEB_ROOT: &str = "/run/web/root";

fn start(name: &str, port: u16, setup: &str, server: &str) {
    sh(&format!(
        "mkdir /run/{name}; cd /run/{name}; {setup}
         PATH=$PATH:/usr/sbin; type {program}; setsid ip netns exec target {server} </dev/null >log 2>&1 &",
        program = server.split(' ').next().unwrap()
    ));
    eventually(&format!("`{server}` listens"), || {
        !sh(&format!("ip netns exec target ss -Hltn sport = {port}")).is_empty()
    });
}

/// nginx on port 8080. Every page under /any/ that starts with `page` exists, and closes its connection.
pub fn web() {
    let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|kind| format!("{kind}_temp_path /run/web/{kind};"))
        .concat();
    let settings = format!(
        "daemon off; user root; pid /run/web/pid; worker_rlimit_nofile 9000; events {{ worker_connections 8000; }}
         http {{ access_log off; {temporary} client_max_body_size 0;
           server {{ listen 8080 backlog=4096; root {WEB_ROOT}; dav_methods PUT;
             location /any/page {{ keepalive_timeout 0; return 200 found; }} }} }}"
    );
    start(
        "web",
        8080,
        &format!("mkdir root; echo '{settings}' > nginx.conf"),
        "nginx -e stderr -c /run/web/nginx.conf",
    );
}

/// dnsmasq. The answer for `big.lab` is larger than a small MTU.
///
/// With `--no-daemon` it would serve TCP in its only process, and one lost reset would silence it for good.
pub fn dns() {
    let big = vec!["x".repeat(200); 7].join(",");
    let server = format!(
        "dnsmasq --keep-in-foreground --user=root --group=root --pid-file= --log-facility=- \
         --conf-file=/dev/null --no-resolv --no-hosts --local=/lab/ --edns-packet-max=4096 \
         --host-record=www.lab,192.168.56.102 --txt-record=big.lab,{big}"
    );
    start("dns", 53, "true", &server);
}

/// Samba, which shares `public` with guests.
pub fn smb() {
    let folders = [
        "private dir",
        "lock directory",
        "state directory",
        "cache directory",
        "pid directory",
        "ncalrpc dir",
    ];
    let folders = folders.map(|key| format!("{key} = /run/smb\n")).concat();
    let settings = format!(
        "[global]\n{folders}smb ports = 445\nmap to guest = bad user\nload printers = no\n\
         [public]\npath = /run/smb/public\nguest ok = yes\n"
    );
    let setup = format!("mkdir public; echo 'a shared note' > public/note.txt; echo '{settings}' > smb.conf");
    start("smb", 445, &setup, "smbd --foreground --no-process-group -s /run/smb/smb.conf -l /run/smb");
}
