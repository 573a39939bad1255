//! The files that are written for each sandbox. `/etc` holds symlinks to them.

use crate::spec::{LAB_HOME, NAME_SERVER, Spec};

/// Commands from write-ups start with `sudo`, which means nothing in a sandbox.
const SUDO: &str = r#"#!/bin/sh
while [ $# -gt 0 ]; do
  case $1 in
    -u | -g | -p | -C | -D) shift 2 ;;
    --) shift; break ;;
    -*) shift ;;
    *) break ;;
  esac
done
[ $# -eq 0 ] || exec env "$@"
"#;

/// The start-up file of `labguard shell`.
const BASHRC: &str = r#"PS1='\[\e[1;32m\](lab only)\[\e[0m\] \W\$ '
HISTFILE=~/.bash_history HISTSIZE=10000 HISTCONTROL=ignoredups PROMPT_COMMAND='history -a'
shopt -s histappend checkwinsize
[ ! -r /usr/share/bash-completion/bash_completion ] || . /usr/share/bash-completion/bash_completion
"#;

/// Each file as (name, text).
pub fn generate_files(spec: &Spec) -> Vec<(&'static str, String)> {
    let (name, uid, gid) = (&spec.owner_name, spec.inner_uid, spec.owner.gid);
    // Some tools take their home directory from here rather than from `$HOME`, so the two must agree.
    let mut passwd = format!("{name}:x:{uid}:{gid}::{}:/bin/bash\n", spec.home());
    let mut group = format!("{name}:x:{gid}:\n");
    // Every other account's files appear as those of 65534.
    for (other, id) in [("root", 0), ("nobody", 65_534)].into_iter().filter(|(other, _)| other != name) {
        passwd += &format!("{other}:x:{id}:{id}::{LAB_HOME}:/usr/sbin/nologin\n");
        group += &format!("{other}:x:{id}:\n");
    }
    let mut files = vec![("passwd", passwd), ("group", group)];
    if spec.link.is_some() || spec.is_unchecked {
        let exact = spec.names.hosts.iter().filter(|(name, _)| !name.starts_with('*'));
        let hosts: String = exact.map(|(name, address)| format!("{address} {name}\n")).collect();
        let mut servers = Vec::from_iter(spec.names.server);
        // dig accepts the first server's reply, so the lab's comes first unless init's resolver has a
        // wildcard to serve.
        let has_wildcard = spec.names.hosts.keys().any(|name| name.starts_with('*'));
        servers.insert(if has_wildcard { 0 } else { servers.len() }, NAME_SERVER.into());
        files.extend([
            ("hosts", format!("127.0.0.1 localhost labguard\n::1 localhost\n{hosts}")),
            ("resolv.conf", servers.iter().map(|server| format!("nameserver {server}\n")).collect()),
        ]);
    }
    if spec.is_unchecked {
        files.extend([("bin/sudo", SUDO.to_owned()), ("bashrc", BASHRC.to_owned())]);
    }
    files
}
