//! Dotted numbers that are no addresses: versions and object identifiers.

use std::ops::Range;

use super::text::{byte, byte_before, follows, has, is_one_of, run_end, run_start, starts_word, within};

/// How far around the numbers their context is read.
const REACH: usize = 48;
/// After one of these and any punctuation, numbers are not an address.
const LABELS: &str = "v ver vers oid";
/// Products whose versions have four parts, as in `openresty/1.21.4.1`.
const PRODUCTS: &str = "rev revision release build firmware \
    chrome chromium headlesschrome crios edg edge opr yabrowser openresty jetty tomcat coyote \
    php ruby rails jruby webrick phusion_passenger passenger oracle weblogic websphere coldfusion sharepoint \
    confluence phpmyadmin wordpress jquery tengine litespeed httpd lighttpd zabbix splunk framework";
/// Lines that start like this list software.
const LISTINGS: [&str; 7] =
    ["server:", "< server:", "x-powered-by:", "user-agent:", "|_http-server-header:", "ii  ", "+ server:"];
/// Even in such a line, an address follows these.
const BEFORE_AN_ADDRESS: &str = "from to at on for via host hostname ip addr address name client";
const PACKAGE_ENDINGS: [&str; 11] =
    [".tar", ".tgz", ".jar", ".war", ".deb", ".rpm", ".exe", ".msi", ".dll", ".el", "+dfsg"];

/// Whether the numbers at `start` go on from a name in SNMP's tree, or start at its root.
pub fn is_object_identifier(line: &[u8], start: usize) -> bool {
    const NODES: [&str; 7] =
        ["iso.", "enterprises.", "mib-2.", "snmpmodules.", "transmission.", "experimental.", "ccitt."];
    line[start..].starts_with(b"1.3.6.1.")
        || (byte_before(line, start) == b'.'
            && NODES.iter().any(|node| follows(line, start, node) && starts_word(line, start - node.len())))
}

pub fn is_version(line: &[u8], numbers: Range<usize>) -> bool {
    let reach = numbers.start.saturating_sub(REACH);
    let before = &line[reach..numbers.start];
    let word_end = run_start(before, before.len(), |byte| b" \t=:/\"'[(>.\\".contains(&byte));
    let word =
        &before[run_start(before, word_end, |byte| byte.is_ascii_alphabetic() || byte == b'_')..word_end];
    // These are by far the most common.
    if matches!(word, b"from" | b"rhost" | b"by") {
        return false;
    }
    let between = &before[word_end..];
    let is_label = follows(word, word.len(), "version") || (!word.is_empty() && is_one_of(word, LABELS));
    if (is_label && between.len() <= 24) || between == b"==" || before.ends_with(b".so.") {
        return true;
    }
    // An address that is common in labs and offices, or that has a port, needs more than a hint.
    let has_port = byte(line, numbers.end) == b':' && byte(line, numbers.end + 1).is_ascii_digit();
    let is_private =
        ["192.168.", "172.", "127.", "10.0.0.", "10.10."].iter().any(|it| has(line, numbers.start, it));
    if has_port || is_private || between.ends_with(b"//") || is_one_of(word, BEFORE_AN_ADDRESS) {
        return false;
    }
    let is_packaged = matches!(byte_before(line, numbers.start), b'-' | b'_')
        && PACKAGE_ENDINGS.iter().any(|ending| has(line, numbers.end, ending));
    is_packaged
        || has_package_revision(line, numbers.end)
        || (matches!(between, b"/" | b": " | b" " | b"[" | b"(")
            && !word.is_empty()
            && is_one_of(word, PRODUCTS))
        || LISTINGS.iter().any(|start| has(line, 0, start))
        || is_service_line(line)
}

/// `-1ubuntu2`, `-3+deb12u1`, `-0kali1`
fn has_package_revision(line: &[u8], at: usize) -> bool {
    let digits_end = run_end(within(line, at, REACH), at + 1, |byte| byte.is_ascii_digit());
    byte(line, at) == b'-'
        && ["ubuntu", "+deb", "~deb", "kali", "+b", ".el"].iter().any(|it| has(line, digits_end, it))
}

/// nmap's `1521/tcp open  oracle-tns ...`
fn is_service_line(line: &[u8]) -> bool {
    let line = within(line, 0, REACH);
    let port_end = run_end(line, 0, |byte| byte.is_ascii_digit());
    let is_port = port_end > 0 && (has(line, port_end, "/tcp ") || has(line, port_end, "/udp "));
    is_port && has(line, run_end(line, port_end + "/tcp".len(), |byte| byte == b' '), "open")
}
