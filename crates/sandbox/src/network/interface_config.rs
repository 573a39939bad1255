//! The configuration of one sandbox's interface, shared by the executor and init.

use std::ops::RangeInclusive;

use labguard_netlink::route::Neighbour;
use serde::{Deserialize, Serialize};

use super::lab::LabInterface;

#[derive(Clone, Serialize, Deserialize)]
pub struct SandboxInterfaceConfig {
    pub(super) lab: LabInterface,
    pub(super) raw: bool,
    /// The first block of source ports that belongs to this sandbox.
    pub(super) block: RangeInclusive<u16>,
    /// The lab's hosts and gateways whose MAC addresses the host knows already.
    pub(super) neighbours: Vec<Neighbour>,
}

impl SandboxInterfaceConfig {
    /// The sandbox interface's index cannot collide with any device that a new namespace
    /// comes with.
    pub(super) const INDEX: u32 = 100;

    /// A tunnel accepts packets that are larger than its MTU, and a veth drops them. So for a tunnel the
    /// sandbox interface gets the maximum MTU, and its routes enforce the real one.
    pub(super) fn mtu(&self) -> u32 {
        if self.lab.is_vpn() { u16::MAX.into() } else { self.lab.link.mtu }
    }
}
