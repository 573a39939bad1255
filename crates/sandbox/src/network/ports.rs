//! Gives each sandbox source ports of its own, so that no two of them ever make the same connection.
//!
//! A sandbox gets a wide block. One that is built ahead of time has a small one until its tool starts, since
//! many may sit idle. A block is claimed by creating an nftables table with its name, which is deleted when
//! the owner socket closes.

use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use labguard_files::try_lock_with_timeout;
use labguard_netlink::Socket;
use labguard_netlink::diagnostics::Diagnostics;
use labguard_netlink::nftables::{NETDEV, Table};
use labguard_sys::sysctl;
use rangemap::RangeInclusiveSet;

pub type PortBlock = RangeInclusive<u16>;
type PortSet = RangeInclusiveSet<u16>;

/// The size of a small block. Every block starts and ends at a multiple of it.
const UNIT_PORTS: u16 = 128;
/// Lower ports are where services are likely to start listening later.
const MIN_PORT: u16 = 10_240;
/// Wide blocks leave this many ports free, as small blocks for other sandboxes.
const RESERVED_PORTS: usize = 48 * UNIT_PORTS as usize;
/// A wide block is the number of unreserved free ports divided by this.
const WIDE_BLOCK_DIVISOR: usize = 4;
/// The table of a sandbox's first block also holds its rules. Any other is empty.
const SMALL_PREFIX: &str = "labguard_";
const WIDE_PREFIX: &str = "labguard-ports-";

pub fn get_table(block: &PortBlock) -> Table {
    let name = match is_wide(block) {
        true => format!("{WIDE_PREFIX}{}-{}", block.start(), block.end()),
        false => format!("{SMALL_PREFIX}{}", block.start()),
    };
    Table { family: NETDEV, name }
}

fn parse_table_name(name: &str) -> Option<PortBlock> {
    let block = match name.strip_prefix(WIDE_PREFIX).and_then(|ports| ports.split_once('-')) {
        Some((first, last)) => first.parse().ok()?..=last.parse().ok()?,
        None => name
            .strip_prefix(SMALL_PREFIX)?
            .parse()
            .ok()
            .and_then(|first: u16| Some(first..=first.checked_add(UNIT_PORTS - 1)?))?,
    };
    Some(block).filter(|block| !block.is_empty())
}

fn list_claimed_blocks(netfilter: &Socket) -> Result<Vec<PortBlock>> {
    let names = Table::list_names(netfilter, NETDEV).context("cannot list nftables tables")?;
    Ok(names.iter().filter_map(|name| parse_table_name(name)).collect())
}

pub fn is_wide(block: &PortBlock) -> bool {
    block.len() > UNIT_PORTS.into()
}

/// The ports that the host's own programs do not use.
pub struct PortPool {
    ephemeral: PortBlock,
    usable: PortSet,
}

impl PortPool {
    pub fn from_host(sockets: &Diagnostics) -> Result<Self> {
        let text = sysctl::get(sysctl::PORT_RANGE)?;
        let (first, last) = text.trim().split_once(char::is_whitespace).context(sysctl::PORT_RANGE)?;
        let listening =
            sockets.list_tcp_listeners().and_then(|tcp| Ok([tcp, sockets.list_udp_sockets()?].concat()));
        let listening = listening.context("cannot list this machine's listening ports")?;
        Ok(Self::new(first.parse()?..=last.trim().parse()?, listening.iter().map(|socket| socket.port())))
    }

    fn new(ephemeral: PortBlock, listening: impl Iterator<Item = u16>) -> Self {
        // A service often uses the ports beside the one that it listens on, so those are excluded too.
        let adjacent_ranges = listening.map(|port| port & !0xff..=port | 0xff);
        let mut usable = PortSet::from([MIN_PORT..=u16::MAX]);
        for taken in adjacent_ranges.chain([ephemeral.clone()]) {
            usable.remove(align_to_units(&taken));
        }
        Self { ephemeral, usable }
    }

    fn get_free_ports(&self, claimed: &[PortBlock]) -> PortSet {
        let mut free = self.usable.clone();
        for block in claimed {
            free.remove(align_to_units(block));
        }
        free
    }

    /// Claims a first block for `owner`, and waits up to `CLAIM_TIMEOUT` for one to become free.
    pub fn claim_first(&self, owner: &Socket, will_idle: bool) -> Result<PortBlock> {
        const CLAIM_TIMEOUT: Duration = Duration::from_secs(10);
        let start = Instant::now();
        while start.elapsed() < CLAIM_TIMEOUT {
            let random_value = labguard_sys::generate_random_u32()? as usize;
            let pick = |free: &PortSet| {
                let wide = pick_wide_block(free, 0).filter(|block| !will_idle && is_wide(block));
                wide.or_else(|| pick_small_block(free, random_value))
            };
            match self.claim(owner, pick)? {
                Some(block) => return Ok(block),
                None => std::thread::sleep(Duration::from_millis(20)),
            }
        }
        bail!(
            "no block of source ports is free: too many network tools are running, \
             or net.ipv4.ip_local_port_range ({}-{}) leaves no room outside it",
            self.ephemeral.start(),
            self.ephemeral.end()
        )
    }

    /// Claims a block of at least `min_ports` ports if there is room, and otherwise any that is wider than
    /// `current`.
    pub fn claim_wider(
        &self,
        owner: &Socket,
        current: &PortBlock,
        min_ports: usize,
    ) -> Result<Option<PortBlock>> {
        self.claim(owner, |free| pick_wide_block(free, min_ports).filter(|block| block.len() > current.len()))
    }

    fn claim(
        &self,
        owner: &Socket,
        pick: impl Fn(&PortSet) -> Option<PortBlock>,
    ) -> Result<Option<PortBlock>> {
        const MAX_CLAIM_ATTEMPTS: usize = 16;
        // A claim that loses a race locks nftables for some 10 ms.
        let _lock = try_lock_with_timeout(super::open_network_namespace()?, Duration::from_millis(300));
        for _ in 0..MAX_CLAIM_ATTEMPTS {
            let Some(block) = pick(&self.get_free_ports(&list_claimed_blocks(owner)?)) else { break };
            if !get_table(&block).claim(owner).context("cannot make an nftables table")? {
                continue;
            }
            // Another executor may have claimed some of these ports meanwhile, under another name.
            let overlaps = |other: &&PortBlock| other.start() <= block.end() && block.start() <= other.end();
            if list_claimed_blocks(owner)?.iter().filter(overlaps).count() == 1 {
                return Ok(Some(block));
            }
            get_table(&block).release(owner).context("cannot delete an nftables table")?;
        }
        Ok(None)
    }
}

fn align_to_units(ports: &PortBlock) -> PortBlock {
    ports.start() & !(UNIT_PORTS - 1)..=ports.end() | (UNIT_PORTS - 1)
}

/// One of the highest free units, which keeps the rest contiguous. `random_value` makes collisions between
/// executors unlikely.
fn pick_small_block(free: &PortSet, random_value: usize) -> Option<PortBlock> {
    const CHOICES: usize = 16;
    let starts: Vec<_> = free.iter().flat_map(|gap| gap.clone().step_by(UNIT_PORTS.into())).collect();
    let first = *starts.iter().rev().nth(random_value % starts.len().clamp(1, CHOICES))?;
    Some(first..=first + (UNIT_PORTS - 1))
}

/// The start of the largest gap. Blocks get smaller as more tools run.
fn pick_wide_block(free: &PortSet, min_ports: usize) -> Option<PortBlock> {
    let total: usize = free.iter().map(ExactSizeIterator::len).sum();
    let spare = total.saturating_sub(RESERVED_PORTS);
    let gap = free.iter().max_by_key(|gap| gap.len())?;
    let units =
        (spare / WIDE_BLOCK_DIVISOR).max(min_ports.min(total / 2)).min(gap.len()) / usize::from(UNIT_PORTS);
    let length = u16::try_from(units * usize::from(UNIT_PORTS)).ok()?;
    Some(*gap.start()..=gap.start() + length.checked_sub(1)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn table_name_round_trips_to_its_block() {
        for block in [65_408..=65_535, 10_240..=14_335] {
            assert_eq!(parse_table_name(&get_table(&block).name), Some(block));
        }
        assert!(
            ["labguard", "labguard-ports-9-1", "labguard_65535", "docker"]
                .iter()
                .all(|name| parse_table_name(name).is_none())
        );
    }

    #[test]
    fn beside_sixteen_idle_sandboxes_the_first_tools_get_thousands_of_ports_and_sixty_can_run() {
        let pool = PortPool::new(32_768..=60_999, [22, 11_434].into_iter());
        let mut claimed = Vec::new();
        let mut widths = Vec::new();
        while let Some(first) = pick_small_block(&pool.get_free_ports(&claimed), claimed.len() * 7) {
            claimed.push(first);
            if claimed.len() > 16 {
                let wide = pick_wide_block(&pool.get_free_ports(&claimed), 0).filter(is_wide);
                widths.push(wide.as_ref().map_or(UNIT_PORTS.into(), ExactSizeIterator::len));
                claimed.extend(wide);
            }
        }
        assert_eq!(widths[..5], [4608, 3328, 2560, 1792, 1408]);
        assert!(widths.len() >= 60, "{widths:?}");
        let all: PortSet = claimed.iter().cloned().collect();
        assert_eq!(
            all.iter().map(ExactSizeIterator::len).sum::<usize>(),
            claimed.iter().map(ExactSizeIterator::len).sum::<usize>()
        );
        assert!(!all.contains(&11_434) && !all.overlaps(&(32_768..=60_999)));
    }
}
