//! Detects whether a tool has run out of source ports. The kernel counts no such failure, and many tools
//! report it as a page or a port that is not there.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use super::rules::headers::{TCP, UDP};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pressure {
    Low,
    /// The tool needs a wider block.
    High,
    Exhausted,
}

/// A sandbox's source port usage so far.
#[derive(Default)]
pub struct PortUsage {
    /// Each protocol and port from which a socket has sent.
    pub used: BTreeSet<(u8, u16)>,
    pub datagrams: u64,
    pub open_udp_sockets: usize,
}

impl PortUsage {
    /// The pressure on `block`, estimated from all ports used so far.
    pub fn get_cumulative_pressure(&self, block: &RangeInclusive<u16>) -> Pressure {
        let used = |expected_protocol| {
            self.used
                .iter()
                .filter(|(protocol, port)| *protocol == expected_protocol && block.contains(port))
                .count()
        };
        let size = block.len();
        // `connect` takes an odd port only while every even one is busy, and `bind` does the reverse.
        // So a tool that has used nearly all of them has held more than half at once, many times over.
        let tcp = classify_utilisation(used(TCP), size, 9);
        // UDP picks at random, so that using every port takes many rounds, unless all were held at once.
        let is_udp_exhausted = used(UDP) + 2 >= size && self.datagrams < 2 * size as u64;
        if is_udp_exhausted { Pressure::Exhausted } else { tcp }
    }

    /// Once as many datagrams have been sent as `block` has ports, the set of used ports can no longer reveal
    /// a burst.
    pub fn should_reset(&self, block: &RangeInclusive<u16>) -> bool {
        self.datagrams >= block.len() as u64
    }

    /// The pressure on `block`, estimated from the open sockets that allocate from it.
    pub fn get_current_pressure(&self, block: &RangeInclusive<u16>) -> Pressure {
        classify_utilisation(self.open_udp_sockets, block.len(), 8)
    }
}

fn classify_utilisation(count: usize, size: usize, high_sixteenths: usize) -> Pressure {
    match count * 16 / size {
        15.. => Pressure::Exhausted,
        share if share >= high_sixteenths => Pressure::High,
        _ => Pressure::Low,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn compute_pressure(protocol: u8, ports: impl Iterator<Item = u16>, datagrams: u64) -> Pressure {
        let used = ports.map(|port| (protocol, port)).collect();
        PortUsage { used, datagrams, open_udp_sockets: 0 }.get_cumulative_pressure(&(1024..=2047))
    }

    #[test]
    fn concurrent_connections_raise_pressure_and_sequential_ones_do_not() {
        let even = || (0..4096).step_by(2);
        assert_eq!(compute_pressure(TCP, even(), 0), Pressure::Low);
        assert_eq!(compute_pressure(TCP, even().chain((1025..1300).step_by(2)), 0), Pressure::High);
        assert_eq!(compute_pressure(TCP, 1024..2048, 0), Pressure::Exhausted);
        assert_eq!(compute_pressure(UDP, 1024..2048, 50_000), Pressure::Low);
        assert_eq!(compute_pressure(UDP, 1024..2048, 1024), Pressure::Exhausted);
    }
}
