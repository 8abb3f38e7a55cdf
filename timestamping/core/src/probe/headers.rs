//! Judges the headers before a probe by their own lengths and checksums.
//!
//! They are not compared with those that were sent, so a device may rewrite, add and remove them.

use std::ops::Range;

use super::{START, is_zeros};
use crate::ByteOrder;
use crate::checksum::{fold, pseudo_header, sum_of};

const VLAN_TYPES: [u16; 3] = [0x8100, 0x88A8, 0x9100];
const MPLS_TYPES: [u16; 2] = [0x8847, 0x8848];
const ETHERNET_LEN: usize = 14;
const IPV4_LEN: usize = 20;
const IPV6_LEN: usize = 40;
const UDP_LEN: usize = 8;
const TCP_LEN: usize = 20;
const ICMP_LEN: usize = 8;
const VXLAN_LEN: usize = 8;
const ICMP: u8 = 1;
const TCP: u8 = 6;
const UDP: u8 = 17;
const IPV6_ROUTING: u8 = 43;
const ICMPV6: u8 = 58;
/// The types of an echo request and of its reply.
const ICMPV6_ECHO: [u8; 2] = [128, 129];
/// IANA's, and the one that Linux takes by default.
const VXLAN_PORTS: [u16; 2] = [4_789, 8_472];
/// Of an IPv4 header's flags and offset: all but "don't fragment".
const FRAGMENT_BITS: u16 = 0x3FFF;
/// What padding, an FCS and a tap may add behind a packet.
pub(super) const LONGEST_TRAILER: usize = 32;
/// The most that lies between a template's headers and its probe. More is a header that we do not
/// know, such as a tunnel's.
pub(super) const LONGEST_PADDING: usize = START - ETHERNET_LEN;
/// The sum of what a right checksum covers.
const RIGHT: [u8; 2] = [0; 2];

/// Untagged, and without options.
#[inline]
pub fn is_udp_over_ipv4(frame: &[u8]) -> bool {
    frame.len() >= START && frame[12..15] == [0x08, 0x00, 0x45] && frame[23] == UDP
}

#[inline(always)]
pub(super) fn has_tag_or_label(frame: &[u8]) -> bool {
    let ether_type = ByteOrder::Big.u16(frame, ETHERNET_LEN - 2);
    VLAN_TYPES.into_iter().chain(MPLS_TYPES).any(|known| known == ether_type)
}

/// The short way to `check`'s result for the usual frame: UDP with no checksum, in an IPv4 packet
/// that fills the frame's `len` bytes.
#[inline(always)]
pub(super) fn are_plain_and_sound(frame: &[u8], len: usize) -> bool {
    let field = |at| usize::from(ByteOrder::Big.u16(frame, at));
    is_udp_over_ipv4(frame)
        && field(16) + ETHERNET_LEN == len
        && field(38) + ETHERNET_LEN + IPV4_LEN == len
        && field(20) & usize::from(FRAGMENT_BITS) | field(40) == 0
        && fold(sum_of(&frame[ETHERNET_LEN..][..IPV4_LEN])) == RIGHT
}

#[derive(Clone, Copy, PartialEq)]
enum Layer {
    Ethernet,
    Vlan,
    Mpls,
    Ipv4,
    Ipv6,
    /// What an IP header names as its protocol.
    Protocol(u8),
}

pub(super) struct Headers {
    /// Of the last one that we know.
    pub end: usize,
    /// Where they say that the packet ends.
    pub packet_end: Option<usize>,
    pub are_sound: bool,
}

struct HeaderWalk<'a> {
    /// As far as it was captured.
    frame: &'a [u8],
    len: usize,
    /// No header reaches beyond this.
    limit: usize,
    sums_payload: bool,
    /// Of the latest IP header, if a checksum covers them as they are.
    addresses: Option<Range<usize>>,
    found: Headers,
}

/// Of a frame of `len` bytes, whose probe is `at` this place.
pub(super) fn check(frame: &[u8], len: usize, at: usize) -> Headers {
    HeaderWalk::through(frame, len, at, true)
}

/// Where the headers that we know end.
pub(super) fn end(frame: &[u8], len: usize) -> usize {
    HeaderWalk::through(frame, len, frame.len(), false).end
}

/// Short headers were padded before a device pushed any VLAN tags.
pub(super) fn padded_end(frame: &[u8], len: usize) -> usize {
    let is_tag = |word: &&[u8]| VLAN_TYPES.contains(&ByteOrder::Big.u16(word, 0));
    let tags = frame[ETHERNET_LEN - 2..].chunks_exact(4).take_while(is_tag).count();
    end(frame, len).max(super::START + 4 * tags)
}

impl<'a> HeaderWalk<'a> {
    fn through(frame: &[u8], len: usize, limit: usize, sums_payload: bool) -> Headers {
        let found = Headers { end: 0, packet_end: None, are_sound: true };
        let mut walk = HeaderWalk { frame, len, limit, sums_payload, addresses: None, found };
        let mut next = Some(Layer::Ethernet);
        while let Some(layer) = next {
            next = walk.pass(layer);
        }
        walk.found
    }

    fn require(&mut self, holds: bool) {
        self.found.are_sound &= holds;
    }

    fn rest(&self) -> &'a [u8] {
        &self.frame[self.found.end..self.limit]
    }

    /// The next `len` bytes, which must be there.
    fn take(&mut self, len: usize) -> Option<&'a [u8]> {
        let bytes = self.rest().get(..len);
        self.require(bytes.is_some());
        self.found.end += bytes?.len();
        bytes
    }

    /// Passes one header, and returns the next if we know it.
    fn pass(&mut self, layer: Layer) -> Option<Layer> {
        let start = self.found.end;
        let field = |header: &[u8], at| ByteOrder::Big.u16(header, at);
        match layer {
            Layer::Ethernet => self.take(ETHERNET_LEN).and_then(|eth| self.typed(field(eth, 12))),
            Layer::Vlan => self.take(4).and_then(|tag| self.typed(field(tag, 2))),
            Layer::Mpls if self.take(4)?[2] & 1 == 0 => Some(Layer::Mpls),
            Layer::Mpls => {
                self.apparent_ip().or_else(|| self.damaged_ipv4()).or_else(|| self.damaged_ipv6())
            }
            Layer::Ipv4 => {
                let header = self.take(IPV4_LEN)?;
                let options = self.take(usize::from(header[0] & 15).saturating_sub(5) * 4)?;
                self.require((0x45..=0x4F).contains(&header[0]));
                self.require(fold(sum_of(header) + sum_of(options)) == RIGHT);
                self.packet_ends_at(start + usize::from(field(header, 2)));
                self.addresses = Some(start + 12..start + IPV4_LEN);
                self.require(field(header, 6) & FRAGMENT_BITS == 0);
                Some(Layer::Protocol(header[9]))
            }
            Layer::Ipv6 => {
                let header = self.take(IPV6_LEN)?;
                self.require(header[0] >> 4 == 6);
                self.packet_ends_at(self.found.end + usize::from(field(header, 4)));
                self.addresses = Some(start + 8..start + IPV6_LEN);
                Some(Layer::Protocol(header[6]))
            }
            Layer::Protocol(4) => Some(Layer::Ipv4),
            Layer::Protocol(41) => Some(Layer::Ipv6),
            // IPv6's options for each hop, its route, and its options for the destination.
            Layer::Protocol(kind @ (0 | IPV6_ROUTING | 60)) => {
                let header = self.take(8)?;
                self.take(8 * usize::from(header[1]))?;
                self.addresses.take_if(|_| kind == IPV6_ROUTING);
                Some(Layer::Protocol(header[0]))
            }
            // GRE has a word more for each of a checksum, a key and a sequence number.
            Layer::Protocol(47) => {
                let header = self.take(4)?;
                self.take(4 * (header[0] & 0xB0).count_ones() as usize)?;
                self.typed(field(header, 2))
            }
            Layer::Protocol(UDP) => {
                let header = self.take(UDP_LEN)?;
                self.packet_ends_at(start + usize::from(field(header, 4)));
                // Over IPv6, only a tunnel may go without a checksum.
                let is_ipv6 = self.addresses.as_ref().is_some_and(|both| both.len() > 8);
                if field(header, 6) != 0 || is_ipv6 && self.rest().len() <= LONGEST_PADDING {
                    self.require_checksum(UDP, start, field(header, 6));
                }
                let has_room = self.rest().len() >= VXLAN_LEN + ETHERNET_LEN;
                if !has_room || !VXLAN_PORTS.contains(&field(header, 2)) {
                    return None;
                }
                self.take(VXLAN_LEN).and(Some(Layer::Ethernet))
            }
            Layer::Protocol(TCP) => {
                let header = self.take(TCP_LEN)?;
                self.require_checksum(TCP, start, field(header, 16));
                self.take(usize::from(header[12] >> 4).saturating_sub(5) * 4).and(None)
            }
            Layer::Protocol(protocol @ (ICMP | ICMPV6)) => {
                let header = self.take(ICMP_LEN)?;
                self.require_checksum(protocol, start, field(header, 2));
                None
            }
            Layer::Protocol(_) => {
                self.require(!self.is_transport_header());
                None
            }
        }
    }

    fn typed(&mut self, ether_type: u16) -> Option<Layer> {
        match ether_type {
            0x0800 => Some(Layer::Ipv4),
            0x86DD => Some(Layer::Ipv6),
            _ if VLAN_TYPES.contains(&ether_type) => Some(Layer::Vlan),
            _ if MPLS_TYPES.contains(&ether_type) => Some(Layer::Mpls),
            0x6558 => Some(Layer::Ethernet),
            _ => {
                // An IP packet behind an unknown type means that the type is damaged.
                let ip = self.apparent_ip();
                self.require(ip.is_none());
                ip
            }
        }
    }

    /// The IP header that follows, to judge by its version and its length.
    fn apparent_ip(&self) -> Option<Layer> {
        let header = self.rest().get(..IPV4_LEN)?;
        let (layer, len) = match header[0] >> 4 {
            4 => (Layer::Ipv4, usize::from(ByteOrder::Big.u16(header, 2))),
            6 => (Layer::Ipv6, IPV6_LEN + usize::from(ByteOrder::Big.u16(header, 4))),
            _ => return None,
        };
        (self.len.checked_sub(self.found.end + len)? <= LONGEST_TRAILER).then_some(layer)
    }

    /// MPLS does not say what follows it. An IPv4 header with a damaged version or length still
    /// shows, since its checksum is right once the two are put back.
    fn damaged_ipv4(&self) -> Option<Layer> {
        let mut header = *self.rest().first_chunk::<IPV4_LEN>()?;
        header[0] = 0x45;
        header[2..4].copy_from_slice(&((self.len - self.found.end) as u16).to_be_bytes());
        (fold(sum_of(&header)) == RIGHT).then_some(Layer::Ipv4)
    }

    /// The same for IPv6, which shows by the transport header that follows it.
    fn damaged_ipv6(&self) -> Option<Layer> {
        let (start, end) = (self.found.end, self.found.end + IPV6_LEN);
        let found = Headers { end, packet_end: Some(self.len), are_sound: true };
        let beyond = HeaderWalk { addresses: Some(start + 8..end), found, ..*self };
        (end <= self.limit && beyond.is_transport_header()).then_some(Layer::Ipv6)
    }

    /// No checksum in IPv6's own header covers its protocol. So that field is damaged if an unknown
    /// protocol leads to a UDP, TCP or ICMPv6 echo header with a right checksum.
    ///
    /// A checksum alone is right by chance once in 65,536 times. So the header must also have its
    /// protocol's form, with nothing but zeros between it and the probe.
    fn is_transport_header(&self) -> bool {
        let (start, rest) = (self.found.end, self.rest());
        if rest.len() < UDP_LEN {
            return false;
        }
        let field = |at| ByteOrder::Big.u16(rest, at);
        let ends_at = |len: usize| rest.get(len..).is_some_and(is_zeros);
        let is_right =
            |protocol, at| self.is_checksum_right(protocol, start, field(at)) == Some(true);
        let is_udp =
            self.found.packet_end == Some(start + usize::from(field(4))) && ends_at(UDP_LEN);
        let is_echo = ICMPV6_ECHO.contains(&rest[0]) && rest[1] == 0 && ends_at(ICMP_LEN);
        let tcp_len = rest.get(12).map_or(0, |offset| usize::from(offset >> 4) * 4);
        // The urgent pointer is zero.
        let is_tcp = tcp_len >= TCP_LEN && ends_at(tcp_len) && field(18) == 0;
        is_udp && is_right(UDP, 6) || is_echo && is_right(ICMPV6, 2) || is_tcp && is_right(TCP, 16)
    }

    /// Every length field must say the same, and no more than the frame has.
    fn packet_ends_at(&mut self, end: usize) {
        let first = *self.found.packet_end.get_or_insert(end);
        self.require(end == first && end <= self.len);
    }

    fn require_checksum(&mut self, protocol: u8, start: usize, stored: u16) {
        self.require(self.is_checksum_right(protocol, start, stored) != Some(false));
    }

    /// For the checksum `stored` in a header that begins at `start`. None if that cannot be told.
    fn is_checksum_right(&self, protocol: u8, start: usize, stored: u16) -> Option<bool> {
        if !self.sums_payload {
            return None;
        }
        let covered = self.frame.get(start..self.found.packet_end?)?;
        let addresses = self.addresses.clone()?;
        let pseudo = match protocol {
            ICMP => 0,
            _ => sum_of(&self.frame[addresses]) + pseudo_header(protocol, covered.len()),
        };
        // Linux leaves the rest of the sum to the NIC, and a veth pair never adds it.
        let is_offloaded = pseudo != 0 && fold(pseudo) == (!stored).to_be_bytes();
        Some(is_offloaded || fold(pseudo + sum_of(covered)) == RIGHT)
    }
}
