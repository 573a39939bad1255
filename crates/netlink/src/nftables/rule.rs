//! One nftables rule: matches, then actions. A failed match, or a field that the packet lacks, ends the rule.

use std::net::IpAddr;

/// A packet field: (offset, length) in a header, or kernel metadata.
#[derive(Clone, Copy, Debug)]
pub enum Field {
    Link(u32, u32),
    Network(u32, u32),
    Transport(u32, u32),
    EtherType,
    /// NFPROTO_IPV4 or NFPROTO_IPV6, in an `inet` table.
    IpVersion,
    Protocol,
    OutLink,
    Mark,
    /// Only a packet that a process's socket sent has this.
    SocketOwner,
    /// A constant part of a set's key, which is not read from the packet.
    Fixed(&'static [u8]),
}

#[derive(Clone, Copy)]
pub(super) enum Comparison {
    Equal,
    Unequal,
}

#[derive(Clone)]
pub(super) enum Statement {
    Compare { field: Field, mask: Option<Vec<u8>>, comparison: Comparison, value: Vec<u8> },
    Between { field: Field, first: Vec<u8>, last: Vec<u8> },
    MatchSet { key: Vec<Field>, set: String, is_member: bool },
    UpdateSet { key: Vec<Field>, set: String },
    DeleteFromSet { key: Vec<Field>, set: String },
    Translate { offset: u32, map: String, checksum_offset: Option<u32> },
    SetMark(u32),
    TreatAsBroadcast,
    Count(String),
    Forward(u32),
    Copy(u32),
    ForwardPacket { link: u32, next_hop: IpAddr },
    Reset,
    Accept,
    Drop,
    Goto(String),
}

#[derive(Clone, Default)]
pub struct Rule(pub(super) Vec<Statement>);

impl Rule {
    fn push_statement(mut self, statement: Statement) -> Self {
        self.0.push(statement);
        self
    }

    fn compare(self, field: Field, mask: Option<&[u8]>, comparison: Comparison, value: &[u8]) -> Self {
        self.push_statement(Statement::Compare {
            field,
            mask: mask.map(Vec::from),
            comparison,
            value: value.into(),
        })
    }

    /// Appends the statements of `other`.
    pub fn and(mut self, other: Self) -> Self {
        self.0.extend(other.0);
        self
    }

    pub fn match_equal(self, field: Field, bytes: &[u8]) -> Self {
        self.compare(field, None, Comparison::Equal, bytes)
    }

    pub fn match_not_equal(self, field: Field, bytes: &[u8]) -> Self {
        self.compare(field, None, Comparison::Unequal, bytes)
    }

    pub fn match_masked(self, field: Field, mask: &[u8], bytes: &[u8]) -> Self {
        self.compare(field, Some(mask), Comparison::Equal, bytes)
    }

    pub fn match_any_bit(self, field: Field, mask: &[u8]) -> Self {
        self.compare(field, Some(mask), Comparison::Unequal, &vec![0; mask.len()])
    }

    pub fn match_range(self, field: Field, first: &[u8], last: &[u8]) -> Self {
        self.push_statement(Statement::Between { field, first: first.into(), last: last.into() })
    }

    pub fn match_set(self, key: &[Field], set: &str) -> Self {
        self.push_statement(Statement::MatchSet { key: key.into(), set: set.into(), is_member: true })
    }

    pub fn match_not_in_set(self, key: &[Field], set: &str) -> Self {
        self.push_statement(Statement::MatchSet { key: key.into(), set: set.into(), is_member: false })
    }

    /// Adds a key to a set, or refreshes its timeout. A full set ends the rule.
    pub fn update_set(self, key: &[Field], set: &str) -> Self {
        self.push_statement(Statement::UpdateSet { key: key.into(), set: set.into() })
    }

    pub fn delete_from_set(self, key: &[Field], set: &str) -> Self {
        self.push_statement(Statement::DeleteFromSet { key: key.into(), set: set.into() })
    }

    /// Replaces a byte of the network header through a map, and updates the checksum if there is one.
    pub fn translate(self, offset: u32, map: &str, checksum_offset: Option<u32>) -> Self {
        self.push_statement(Statement::Translate { offset, map: map.into(), checksum_offset })
    }

    pub fn set_mark(self, mark: u32) -> Self {
        self.push_statement(Statement::SetMark(mark))
    }

    /// The kernel still delivers such a packet to a UDP socket, but never answers it with an ICMP error.
    pub fn treat_as_broadcast(self) -> Self {
        self.push_statement(Statement::TreatAsBroadcast)
    }

    pub fn count(self, counter: &str) -> Self {
        self.push_statement(Statement::Count(counter.into()))
    }

    /// Sends the frame out of an interface.
    pub fn forward(self, link: u32) -> Self {
        self.push_statement(Statement::Forward(link))
    }

    /// Sends a copy of the frame out of an interface. Evaluation continues for the original.
    pub fn dup_to(self, link: u32) -> Self {
        self.push_statement(Statement::Copy(link))
    }

    /// Sends the IP packet out of an interface, with a new link-layer header. This decrements its TTL.
    pub fn forward_packet(self, link: u32, next_hop: IpAddr) -> Self {
        self.push_statement(Statement::ForwardPacket { link, next_hop })
    }

    pub fn reset(self) -> Self {
        self.push_statement(Statement::Reset)
    }

    pub fn accept(self) -> Self {
        self.push_statement(Statement::Accept)
    }

    pub fn drop_packet(self) -> Self {
        self.push_statement(Statement::Drop)
    }

    pub fn goto(self, chain: &str) -> Self {
        self.push_statement(Statement::Goto(chain.into()))
    }
}
