//! The changes that a sound router, NAT or switch may make to a frame.

use serde::Deserialize;

const ETHER_TYPE: usize = 12;
const TAG_LEN: usize = 4;
const VLAN_TYPES: [u16; 2] = [0x8100, 0x88A8];
const IPV4: u16 = 0x0800;
const IPV6: u16 = 0x86DD;
const TCP: u8 = 6;
const UDP: u8 = 17;
const ICMPV6: u8 = 58;

const ROUTER_MACS: [u8; 12] = [2, 0, 0, 0, 0x0D, 2, 2, 0, 0, 0, 0x0D, 1];
const PUSHED_TAG: [u8; TAG_LEN] = [0x81, 0x00, 0x00, 42];
/// NAT puts 203.0.113.7, from a range for documentation, at the end of the source address.
const PUBLIC_ADDRESS: [u16; 2] = [0xCB00, 0x7107];
const PORT_SHIFT: u16 = 20_000;

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Rewrite {
    /// Replaces both addresses.
    Macs,
    /// Lowers the TTL, or IPv6's hop limit, by one.
    Ttl,
    /// Replaces the source address and port, and updates the checksums.
    Nat,
    PushVlan,
    PopVlan,
}

impl Rewrite {
    /// Leaves a frame alone that lacks what is to be changed.
    pub fn apply(self, frame: &mut Vec<u8>) {
        let is_tagged = word(frame, ETHER_TYPE).is_some_and(|kind| VLAN_TYPES.contains(&kind));
        match self {
            _ if frame.len() < ETHER_TYPE + TAG_LEN => {}
            Rewrite::Macs => frame[..ETHER_TYPE].copy_from_slice(&ROUTER_MACS),
            Rewrite::Ttl => _ = lower_ttl(frame),
            Rewrite::Nat => _ = translate(frame),
            Rewrite::PushVlan => _ = frame.splice(ETHER_TYPE..ETHER_TYPE, PUSHED_TAG),
            Rewrite::PopVlan if is_tagged => _ = frame.drain(ETHER_TYPE..ETHER_TYPE + TAG_LEN),
            Rewrite::PopVlan => {}
        }
    }
}

/// Where the fields of a frame's outermost IP header lie.
struct IpFields {
    /// The 16-bit word that holds the TTL, and what one hop is worth in it.
    ttl: (usize, u16),
    checksum: Option<usize>,
    /// The last four bytes of the source address.
    source: usize,
    protocol: u8,
    transport: usize,
}

impl IpFields {
    fn find(frame: &[u8]) -> Option<IpFields> {
        let mut at = ETHER_TYPE;
        while VLAN_TYPES.contains(&word(frame, at)?) {
            at += TAG_LEN;
        }
        let ip = at + 2;
        match word(frame, at)? {
            IPV4 => Some(IpFields {
                ttl: (ip + 8, 0x100),
                checksum: Some(ip + 10),
                source: ip + 12,
                protocol: *frame.get(ip + 9)?,
                transport: ip + 4 * usize::from(frame[ip] & 0xF),
            }),
            IPV6 => Some(IpFields {
                ttl: (ip + 6, 1),
                checksum: None,
                source: ip + 20,
                protocol: *frame.get(ip + 6)?,
                transport: ip + 40,
            }),
            _ => None,
        }
    }
}

fn lower_ttl(frame: &mut [u8]) -> Option<()> {
    let IpFields { ttl: (at, hop), checksum, .. } = IpFields::find(frame)?;
    replace(frame, at, word(frame, at)?.checked_sub(hop)?, &[checksum])
}

fn translate(frame: &mut [u8]) -> Option<()> {
    let IpFields { checksum, source, protocol, transport, .. } = IpFields::find(frame)?;
    // These cover the addresses too. UDP writes zero for "no checksum".
    let transport_checksum = match protocol {
        TCP => Some(transport + 16),
        UDP if word(frame, transport + 6)? != 0 => Some(transport + 6),
        ICMPV6 => Some(transport + 2),
        _ => None,
    };
    for (at, half) in [source, source + 2].into_iter().zip(PUBLIC_ADDRESS) {
        replace(frame, at, half, &[checksum, transport_checksum])?;
    }
    if matches!(protocol, TCP | UDP) {
        let port = word(frame, transport)?.wrapping_add(PORT_SHIFT);
        replace(frame, transport, port, &[transport_checksum])?;
    }
    if let Some(at) = transport_checksum.filter(|&at| protocol == UDP && word(frame, at) == Some(0))
    {
        put(frame, at, 0xFFFF);
    }
    Some(())
}

/// Changes a word, and updates the checksums that cover it as RFC 1624 says: HC' = ~(~HC + ~m + m').
fn replace(frame: &mut [u8], at: usize, new: u16, checksums: &[Option<usize>]) -> Option<()> {
    let add = |a: u16, b: u16| {
        let (sum, carry) = a.overflowing_add(b);
        sum + u16::from(carry)
    };
    let old = word(frame, at)?;
    for &checksum in checksums.iter().flatten() {
        put(frame, checksum, !add(add(!word(frame, checksum)?, !old), new));
    }
    put(frame, at, new);
    Some(())
}

fn word(frame: &[u8], at: usize) -> Option<u16> {
    frame.get(at..)?.first_chunk().copied().map(u16::from_be_bytes)
}

fn put(frame: &mut [u8], at: usize, value: u16) {
    frame[at..at + 2].copy_from_slice(&value.to_be_bytes());
}
