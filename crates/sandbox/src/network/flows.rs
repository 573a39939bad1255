//! Tracks fragments and closing TCP connections in a capture, so that it holds all of the run's packets and
//! no others.

use std::collections::{HashMap, HashSet};

use super::rules::headers::{IPV6_FRAGMENT, RST, TCP};

const FIN: u8 = 0x01;
const MAX_TRACKED_ENTRIES: usize = 1 << 16;
const MAX_EARLY_FRAGMENTS: usize = 256;

/// Both addresses, the protocol and the identifier.
type FragmentKey = Vec<u8>;
/// An address followed by a port.
type Endpoint = Vec<u8>;

struct IpPacket<'a> {
    source: &'a [u8],
    destination: &'a [u8],
    protocol: u8,
    /// For a fragment: its identifier, and whether it is the first.
    fragment: Option<(&'a [u8], bool)>,
    payload: &'a [u8],
}

impl<'a> IpPacket<'a> {
    fn parse(packet: &'a [u8]) -> Option<Self> {
        let read_u16 =
            |offset: usize| packet.get(offset..)?.first_chunk().map(|bytes| u16::from_be_bytes(*bytes));
        match packet.first()? >> 4 {
            4 => {
                let (payload, flags) = (packet.get(usize::from(packet[0] & 0xf) * 4..)?, read_u16(6)?);
                let (source, destination) = packet.get(12..20)?.split_at(4);
                let fragment = (flags & 0x3fff != 0).then_some((&packet[4..6], flags & 0x1fff == 0));
                Some(Self { source, destination, protocol: packet[9], fragment, payload })
            }
            6 => {
                let (source, destination) = packet.get(8..40)?.split_at(16);
                let (protocol, fragment, payload) = match packet[6] {
                    IPV6_FRAGMENT => {
                        let fragment = (packet.get(44..48)?, read_u16(42)? & 0xfff8 == 0);
                        (packet[40], Some(fragment), &packet[48..])
                    }
                    protocol => (protocol, None, &packet[40..]),
                };
                Some(Self { source, destination, protocol, fragment, payload })
            }
            _ => None,
        }
    }
}

/// Only a first fragment has ports, so the rules copy every later one from a target to the sandbox.
/// This passes a later fragment on only if its first was the run's.
#[derive(Default)]
pub struct FragmentFilter {
    /// The datagrams whose first fragment has been captured.
    known_keys: HashSet<FragmentKey>,
    /// The records of later fragments that came before their first.
    early_records: Vec<(FragmentKey, Vec<u8>)>,
}

impl FragmentFilter {
    /// `record` is the pcap record of `packet`. Returns the records to write now, in order of arrival.
    pub fn filter_record(&mut self, packet: &[u8], record: Vec<u8>) -> Vec<Vec<u8>> {
        let Some(IpPacket { source, destination, protocol, fragment: Some((identifier, is_first)), .. }) =
            IpPacket::parse(packet)
        else {
            return vec![record];
        };
        let key = [source, destination, &[protocol], identifier].concat();
        if is_first {
            let early = self.early_records.extract_if(.., |(other, _)| *other == key);
            let records = early.map(|(_, record)| record).chain([record]).collect();
            if self.known_keys.len() >= MAX_TRACKED_ENTRIES {
                self.known_keys.clear();
            }
            self.known_keys.insert(key);
            return records;
        }
        if self.known_keys.contains(&key) {
            return vec![record];
        }
        self.early_records.push((key, record));
        self.early_records.drain(..self.early_records.len().saturating_sub(MAX_EARLY_FRAGMENTS));
        Vec::new()
    }
}

/// The TCP connections on which a FIN has been seen, and whose last segment has not.
#[derive(Default)]
pub struct ClosingConnections {
    /// By the two endpoints in sorted order: whether each has sent its FIN.
    fins: HashMap<[Endpoint; 2], [bool; 2]>,
}

impl ClosingConnections {
    pub fn is_empty(&self) -> bool {
        self.fins.is_empty()
    }

    pub fn add_packet(&mut self, packet: &[u8]) {
        let Some(packet) = IpPacket::parse(packet) else { return };
        let is_segment = packet.protocol == TCP && packet.fragment.is_none();
        let Some(&flags) = packet.payload.get(13).filter(|_| is_segment) else { return };
        if flags & FIN == 0 && self.fins.is_empty() {
            return;
        }
        let mut endpoints = [
            [packet.source, &packet.payload[..2]].concat(),
            [packet.destination, &packet.payload[2..4]].concat(),
        ];
        let sender_index = usize::from(endpoints[0] > endpoints[1]);
        endpoints.sort_unstable();
        if flags & RST != 0 || flags & FIN == 0 && self.fins.get(&endpoints) == Some(&[true; 2]) {
            self.fins.remove(&endpoints);
        } else if flags & FIN != 0 && self.fins.len() < MAX_TRACKED_ENTRIES {
            self.fins.entry(endpoints).or_default()[sender_index] = true;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_packet(
        identifier: u8,
        fragment_field: u16,
        (source, destination): (u8, u8),
        flags: u8,
    ) -> Vec<u8> {
        let [high, low] = fragment_field.to_be_bytes();
        let header = [
            0x45,
            0,
            0,
            40,
            0,
            identifier,
            high,
            low,
            64,
            TCP,
            0,
            0,
            10,
            0,
            0,
            source,
            10,
            0,
            0,
            destination,
        ];
        [&header[..], &[0, source, 0, destination], &[0; 9], &[flags], &[0; 6]].concat()
    }

    #[test]
    fn a_later_fragment_is_kept_only_with_its_first_whichever_comes_first() {
        let mut filter = FragmentFilter::default();
        let fragments = [(7, 0x2010), (8, 0x0020), (7, 0x2000), (7, 0x0020), (9, 0)];
        let kept = fragments.into_iter().zip(0..).flat_map(|((identifier, field), index)| {
            filter.filter_record(&create_packet(identifier, field, (1, 2), 0), vec![index])
        });
        assert_eq!(kept.flatten().collect::<Vec<_>>(), [0, 2, 3, 4]);
    }

    #[test]
    fn a_connection_is_closing_from_its_first_fin_to_its_last_segment() {
        let mut closing = ClosingConnections::default();
        let segments = [((1, 2), 0x10), ((1, 2), FIN), ((2, 1), 0x10), ((2, 1), FIN), ((1, 2), 0x10)];
        let states = segments.map(|(endpoints, flags)| {
            closing.add_packet(&create_packet(0, 0, endpoints, flags));
            closing.is_empty()
        });
        assert_eq!(states, [true, false, false, false, true]);
        (0..40).for_each(|length| closing.add_packet(&create_packet(0, 0, (1, 2), 0)[..length]));
    }
}
