//! Heuristics over the text of an unchecked command. The results only inform the approver; the kernel enforces the
//! scope.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::path::PathBuf;

use super::list_element::SYSTEM_PROGRAMS;
use super::policy::Policy;

const MAX_NOTED_ADDRESSES: usize = 5;
const MAX_TARGETS: usize = 200;

/// The addresses that `text` names, as literals or by the scope's host names.
fn addresses<'a>(policy: &'a Policy, text: &'a str) -> impl Iterator<Item = IpAddr> {
    let tokens = text.split(|c: char| !c.is_ascii_alphanumeric() && !".:-_".contains(c));
    let parts =
        tokens.flat_map(|token| [token].into_iter().chain(token.split([':', '-'])).chain(token.split(':')));
    parts.filter_map(|part| {
        part.parse().ok().or_else(|| policy.scope.resolve_host_name(&part.to_ascii_lowercase()))
    })
}

impl Policy {
    /// The search path for an unchecked command's programs, in order.
    pub fn get_program_search_path(&self) -> Vec<PathBuf> {
        let own =
            self.scope.program_dirs.iter().flat_map(|directory| [directory.clone(), directory.join("bin")]);
        own.chain(SYSTEM_PROGRAMS.map(PathBuf::from)).collect()
    }

    /// The addresses in the scope that an unchecked text names.
    pub(super) fn find_named_targets(&self, text: &str) -> Vec<String> {
        let scope = self.scope.reach.get_addresses();
        let named: BTreeSet<_> =
            addresses(self, text).filter(|address| scope.covers(&(*address..=*address))).collect();
        named.iter().take(MAX_TARGETS).map(IpAddr::to_string).collect()
    }

    pub(super) fn get_unchecked_notes(&self, text: &str) -> Vec<String> {
        let scope = self.scope.reach.get_addresses();
        let is_outside = |address: &IpAddr| {
            !scope.covers(&(*address..=*address)) && !address.is_loopback() && !address.is_unspecified()
        };
        let outside: BTreeSet<_> = addresses(self, text).filter(is_outside).collect();
        let describe =
            |address| format!("{address} is outside the scope; the kernel will stop any packet to it");
        outside.iter().take(MAX_NOTED_ADDRESSES).map(describe).collect()
    }
}
