//! Packet field offsets, for each IP version, so that each rule is written once.

use std::net::IpAddr;
use std::ops::RangeInclusive;

use labguard_netlink::nftables::{Field, KeyType, Rule};

pub const TCP: u8 = libc::IPPROTO_TCP as u8;
pub const UDP: u8 = libc::IPPROTO_UDP as u8;
pub const IPV6_FRAGMENT: u8 = libc::IPPROTO_FRAGMENT as u8;
pub const NEIGHBOUR_SOLICITATION: u8 = 135;
pub const NEIGHBOUR_ADVERTISEMENT: u8 = 136;

pub const DESTINATION_MAC: Field = Field::Link(0, 6);
pub const SOURCE_MAC: Field = Field::Link(6, 6);

pub const SOURCE_PORT: Field = Field::Transport(0, 2);
pub const DESTINATION_PORT: Field = Field::Transport(2, 2);
pub const TCP_FLAGS: Field = Field::Transport(13, 1);
pub const SYN: u8 = 0x02;
pub const RST: u8 = 0x04;
pub const ACK: u8 = 0x10;

pub const ICMP_TYPE: Field = Field::Transport(0, 1);
pub const ICMP_IDENTIFIER: Field = Field::Transport(4, 2);
/// An ICMP error quotes the packet that caused it, from this offset.
pub const QUOTED_PACKET_OFFSET: u32 = 8;
pub const NEIGHBOUR_TARGET: Field = Field::Transport(8, 16);

pub const ARP: [u8; 2] = [0x08, 0x06];
pub const ARP_KIND: Field = Field::Network(0, 8);
pub const ARP_REQUEST: [u8; 8] = [0, 1, 0x08, 0, 6, 4, 0, 1];
pub const ARP_REPLY: [u8; 8] = [0, 1, 0x08, 0, 6, 4, 0, 2];
pub const ARP_SENDER_MAC: Field = Field::Network(8, 6);
pub const ARP_SENDER: Field = Field::Network(14, 4);
pub const ARP_TARGET: Field = Field::Network(24, 4);

pub struct IpLayout {
    pub number: u8,
    pub ether_type: [u8; 2],
    pub netfilter_family: u8,
    pub address: KeyType,
    pub header_length: u32,
    pub protocol_offset: u32,
    pub ttl_offset: u32,
    pub checksum_offset: Option<u32>,
    source_offset: u32,
    pub fragment_identifier: Field,
    pub icmp: u8,
    /// (request, reply): echo, and for IPv4 the timestamp that host discovery uses.
    pub icmp_queries: &'static [(u8, u8)],
    /// Unreachable first; then too big, time exceeded and parameter problem.
    pub icmp_errors: &'static [RangeInclusive<u8>],
    /// How a loopback address starts.
    pub loopback: &'static [u8],
}

pub const IPV4: IpLayout = IpLayout {
    number: 4,
    ether_type: [0x08, 0x00],
    netfilter_family: libc::NFPROTO_IPV4 as u8,
    address: KeyType::Ipv4,
    header_length: 20,
    protocol_offset: 9,
    ttl_offset: 8,
    checksum_offset: Some(10),
    source_offset: 12,
    fragment_identifier: Field::Network(4, 2),
    icmp: libc::IPPROTO_ICMP as u8,
    icmp_queries: &[(8, 0), (13, 14)],
    icmp_errors: &[3..=3, 11..=12],
    loopback: &[127],
};

pub const IPV6: IpLayout = IpLayout {
    number: 6,
    ether_type: [0x86, 0xdd],
    netfilter_family: libc::NFPROTO_IPV6 as u8,
    address: KeyType::Ipv6,
    header_length: 40,
    protocol_offset: 6,
    ttl_offset: 7,
    checksum_offset: None,
    source_offset: 8,
    // Only the low half is read, so that it has the size of IPv4's.
    fragment_identifier: Field::Network(46, 2),
    icmp: libc::IPPROTO_ICMPV6 as u8,
    icmp_queries: &[(128, 129)],
    icmp_errors: &[1..=4],
    loopback: &[0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1],
};

pub const VERSIONS: [&IpLayout; 2] = [&IPV4, &IPV6];

impl IpLayout {
    pub fn is_version_of(&self, address: &IpAddr) -> bool {
        address.is_ipv4() == (self.number == 4)
    }

    /// The name of this version's set or chain.
    pub fn name(&self, prefix: &str) -> String {
        format!("{prefix}{}", self.number)
    }

    fn address_length(&self) -> u32 {
        self.address.length() as u32
    }

    pub fn source(&self) -> Field {
        Field::Network(self.source_offset, self.address_length())
    }

    pub fn destination(&self) -> Field {
        Field::Network(self.source_offset + self.address_length(), self.address_length())
    }

    pub fn quoted_destination(&self) -> Field {
        Field::Transport(
            QUOTED_PACKET_OFFSET + self.source_offset + self.address_length(),
            self.address_length(),
        )
    }

    /// Matches this version in a `netdev` table.
    pub fn match_ether_type(&self) -> Rule {
        Rule::default().match_equal(Field::EtherType, &self.ether_type)
    }

    /// Matches this version in an `inet` table.
    pub fn match_netfilter_family(&self) -> Rule {
        Rule::default().match_equal(Field::IpVersion, &[self.netfilter_family])
    }

    pub fn match_loopback_source(&self, rule: Rule) -> Rule {
        rule.match_equal(Field::Network(self.source_offset, self.loopback.len() as u32), self.loopback)
    }

    pub fn match_loopback_destination(&self, rule: Rule) -> Rule {
        rule.match_equal(
            Field::Network(self.source_offset + self.address_length(), self.loopback.len() as u32),
            self.loopback,
        )
    }

    /// Matches a TCP segment whose header has this length, and which holds no data.
    pub fn match_empty_tcp_segment(&self, rule: Rule, length: u8) -> Rule {
        let (field, counted) =
            if self.number == 4 { (Field::Network(2, 2), 20) } else { (Field::Network(4, 2), 0) };
        match_tcp_header_length(rule.match_equal(field, &[0, counted + length]), length)
    }

    /// Matches a fragment that is not the first, and so has no ports.
    pub fn match_later_fragment(&self, rule: Rule) -> Rule {
        self.match_fragment_bits(rule, [0x1f, 0xff], [0xff, 0xf8])
    }

    pub fn match_more_fragments(&self, rule: Rule) -> Rule {
        self.match_fragment_bits(rule, [0x20, 0], [0, 1])
    }

    fn match_fragment_bits(&self, rule: Rule, ipv4_bits: [u8; 2], ipv6_bits: [u8; 2]) -> Rule {
        match self.number {
            4 => rule.match_any_bit(Field::Network(6, 2), &ipv4_bits),
            _ => rule
                .match_equal(Field::Network(6, 1), &[IPV6_FRAGMENT])
                .match_any_bit(Field::Network(42, 2), &ipv6_bits),
        }
    }
}

pub fn match_protocol(protocol: u8) -> Rule {
    Rule::default().match_equal(Field::Protocol, &[protocol])
}

/// Matches the reset with which a closed TCP port answers.
pub fn match_closed_port_reset() -> Rule {
    const SEQUENCE: Field = Field::Transport(4, 4);
    match_protocol(TCP).match_equal(TCP_FLAGS, &[RST | ACK]).match_equal(SEQUENCE, &[0; 4])
}

/// Matches a segment whose SYN and ACK flags are just these.
pub fn match_handshake(flags: u8) -> Rule {
    match_protocol(TCP).match_masked(TCP_FLAGS, &[SYN | ACK], &[flags])
}

/// Matches the SYN of a real socket, which scanners' own differ from. Linux ends its 20 bytes of options with
/// a NOP and the window scale.
pub fn match_socket_syn() -> Rule {
    const NOP_AND_WINDOW_SCALE: [u8; 3] = [1, 3, 3];
    // The most selective match comes first, since this rule is evaluated for every packet of a scan.
    match_tcp_header_length(Rule::default().match_equal(Field::Transport(36, 3), &NOP_AND_WINDOW_SCALE), 40)
        .and(match_handshake(SYN))
}

fn match_tcp_header_length(rule: Rule, length: u8) -> Rule {
    rule.match_masked(Field::Transport(12, 1), &[0xf0], &[length << 2])
}
