//! Completes the TCP and UDP checksums that the kernel leaves to a network card, which a veth never computes.

use super::rules::headers::{TCP, UDP};

fn sum_ones_complement(parts: &[&[u8]]) -> u16 {
    let words = parts.iter().flat_map(|part| part.chunks(2));
    let mut total: u64 =
        words.map(|word| u64::from(u16::from_be_bytes([word[0], *word.get(1).unwrap_or(&0)]))).sum();
    while total > 0xffff {
        total = (total & 0xffff) + (total >> 16);
    }
    total as u16
}

/// A partial checksum holds the sum of the pseudo-header alone. Any other is left as it is, so that a probe
/// with a bad checksum on purpose is captured as it was sent.
pub fn finish(packet: &mut [u8]) -> Option<()> {
    let number = |offset: usize| {
        packet.get(offset..)?.first_chunk().map(|bytes| usize::from(u16::from_be_bytes(*bytes)))
    };
    let (header, end, protocol, addresses) = match packet.first()? >> 4 {
        4 if number(6)? & 0x3fff == 0 => {
            (usize::from(packet[0] & 0xf) * 4, number(2)?, *packet.get(9)?, 12..20)
        }
        6 => (40, 40 + number(4)?, *packet.get(6)?, 8..40),
        _ => return None,
    };
    let field = match protocol {
        TCP => 16..18,
        UDP => 6..8,
        _ => return None,
    };
    let length = u16::try_from(end.checked_sub(header)?).ok()?;
    let pseudo_header = sum_ones_complement(&[packet.get(addresses)?, &[0, protocol], &length.to_be_bytes()]);
    let segment = packet.get_mut(header..end)?;
    if segment.get(field.clone())? == pseudo_header.to_be_bytes() {
        // To UDP, a checksum of zero means that there is none.
        let checksum = Some(!sum_ones_complement(&[segment]))
            .filter(|checksum| *checksum != 0 || protocol == TCP)
            .unwrap_or(0xffff);
        segment[field].copy_from_slice(&checksum.to_be_bytes());
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A datagram of "hi!" from 10.1.0.1:1000 to 10.1.0.2:7.
    fn create_datagram(checksum: &str) -> Vec<u8> {
        hex::decode(format!("4500001f00004000401100000a0100010a01000203e80007000b{checksum}686921")).unwrap()
    }

    #[test]
    fn only_partial_checksums_are_changed_and_truncated_packets_are_ignored() {
        for (before, after) in [("1421", "5e7b"), ("5e7b", "5e7b"), ("dead", "dead")] {
            let mut packet = create_datagram(before);
            finish(&mut packet);
            assert_eq!(packet, create_datagram(after));
        }
        assert!((0..31).all(|length| finish(&mut create_datagram("1421")[..length]).is_none()));
    }
}
