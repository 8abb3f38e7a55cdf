//! pcapng: any number of sections and interfaces, either byte order, any resolution.
//!
//! No library is used, so that a packet's block is decoded in place, inlined into the loop over a
//! chunk's frames, with no allocation and without parsing its options.

use gaplab_timestamping::{ByteOrder, Time};

use crate::frames::{Frame, Link};
use crate::input::{Decoded, Decoder};
use crate::{FileFacts, LINK_ETHERNET, MAX_RECORD, append_words};

const SECTION: u32 = 0x0A0D_0D0A;
const INTERFACE: u32 = 1;
const OBSOLETE_PACKET: u32 = 2;
const SIMPLE_PACKET: u32 = 3;
const STATISTICS: u32 = 5;
const ENHANCED_PACKET: u32 = 6;
const BYTE_ORDER_MAGIC: u32 = 0x1A2B_3C4D;

const OPTION_RESOLUTION: u16 = 9;
const OPTION_FCS_LENGTH: u16 = 13;
const OPTION_OFFSET: u16 = 14;
const OPTION_CARD_DROPS: u16 = 5;
const OPTION_SYSTEM_DROPS: u16 = 7;

/// A block's type and its length, twice.
const FRAMING: usize = 12;
const PACKET_FIELDS: usize = 20;
const MAX_INTERFACES: u32 = 4_096;

#[derive(Clone, Copy)]
struct Interface {
    link: Link,
    per_second: u64,
    /// One tick, where it is a whole number of time units, which saves a division.
    exact_tick: Option<Time>,
    offset: Time,
    dropped: u64,
}

impl Interface {
    #[inline]
    fn time(&self, ticks: u64) -> Time {
        self.offset
            + match self.exact_tick {
                Some(tick) => tick * ticks,
                None => Time::from_ticks(ticks, self.per_second),
            }
    }
}

#[derive(Clone)]
pub(crate) struct Pcapng {
    order: ByteOrder,
    section_interfaces: Vec<Interface>,
    /// Interfaces are numbered through the whole file, though sections start again at 0.
    interfaces_seen: u32,
    coarsest: Time,
    dropped: u64,
}

impl Pcapng {
    pub(crate) fn recognise(head: &[u8]) -> Option<Pcapng> {
        head.starts_with(&SECTION.to_le_bytes()).then(|| Pcapng {
            order: ByteOrder::Little,
            section_interfaces: Vec::new(),
            interfaces_seen: 0,
            coarsest: Time::ZERO,
            dropped: 0,
        })
    }

    /// Each code with its value. None if one overruns the block.
    fn options<'a>(&self, mut rest: &'a [u8]) -> Option<Vec<(u16, &'a [u8])>> {
        let mut options = Vec::new();
        while rest.len() >= 4 {
            let length = usize::from(self.order.u16(rest, 2));
            options.push((self.order.u16(rest, 0), rest.get(4..4 + length)?));
            rest = rest.get(4 + length.next_multiple_of(4)..)?;
        }
        Some(options)
    }

    /// An interface's counts run from the start of the capture.
    #[cold]
    fn statistics(&mut self, body: &[u8]) -> Option<()> {
        let drops = self.options(body.get(12..)?)?.into_iter().filter(|(code, value)| {
            matches!(*code, OPTION_CARD_DROPS | OPTION_SYSTEM_DROPS) && value.len() == 8
        });
        let total = drops.map(|(_, value)| self.order.u64(value, 0)).fold(0, u64::saturating_add);
        let interface = self.section_interfaces.get_mut(self.order.u32(body, 0) as usize)?;
        self.dropped = self.dropped.saturating_add(total.saturating_sub(interface.dropped));
        interface.dropped = total;
        Some(())
    }

    #[cold]
    fn interface(&mut self, body: &[u8]) -> Option<()> {
        let (mut per_second, mut offset, mut has_fcs) = (1_000_000, Time::ZERO, false);
        for option in self.options(body.get(8..)?)? {
            match option {
                (OPTION_RESOLUTION, &[code]) => {
                    let base: u64 = if code & 0x80 == 0 { 10 } else { 2 };
                    per_second = base.checked_pow(u32::from(code & 0x7F))?;
                }
                // Writers disagree on whether this counts bytes or bits.
                (OPTION_FCS_LENGTH, &[length]) => has_fcs = matches!(length, 4 | 32),
                (OPTION_OFFSET, value) if value.len() == 8 => {
                    offset = Time::from_seconds(self.order.u64(value, 0) as i64);
                }
                _ => {}
            }
        }
        let tick = Time::from_ticks(1, per_second);
        self.coarsest = self.coarsest.max(tick);
        self.section_interfaces.push(Interface {
            link: Link { interface: self.interfaces_seen, kind: self.order.u16(body, 0), has_fcs },
            per_second,
            exact_tick: (tick * per_second == Time::from_seconds(1)).then_some(tick),
            offset,
            dropped: 0,
        });
        self.interfaces_seen += 1;
        Some(())
    }

    #[inline(always)]
    fn timed_packet<'a>(&self, kind: u32, body: &'a [u8]) -> Option<Frame<'a>> {
        let (fields, rest) = body.split_first_chunk::<PACKET_FIELDS>()?;
        let field = |at| self.order.u32(fields, at);
        let (id, high, low, captured, wire_len) =
            (field(0), field(4), field(8), field(12), field(16));
        let id = if kind == OBSOLETE_PACKET { self.order.u16(fields, 0).into() } else { id };
        let interface = self.section_interfaces.get(id as usize)?;
        let time = interface.time(u64::from(high) << 32 | u64::from(low));
        Some(interface.link.frame(Some(time), rest.get(..captured as usize)?, wire_len))
    }

    fn simple_packet<'a>(&self, body: &'a [u8]) -> Option<Frame<'a>> {
        let (frame, wire_len) = (body.get(4..)?, self.order.u32(body, 0));
        let captured = &frame[..frame.len().min(wire_len as usize)];
        Some(self.section_interfaces.first()?.link.frame(None, captured, wire_len))
    }
}

impl Decoder for Pcapng {
    type Item<'a> = Frame<'a>;

    #[inline(always)]
    fn decode<'a>(&mut self, bytes: &'a [u8]) -> Decoded<Frame<'a>> {
        let Some(head) = bytes.first_chunk::<FRAMING>() else { return Decoded::Incomplete };
        let kind = self.order.u32(head, 0);
        if kind == SECTION {
            let mut orders = [ByteOrder::Little, ByteOrder::Big].into_iter();
            let Some(order) = orders.find(|order| order.u32(head, 8) == BYTE_ORDER_MAGIC) else {
                return Decoded::Damaged("a section has no byte order mark");
            };
            self.order = order;
            self.section_interfaces.clear();
        }
        let length = self.order.u32(head, 4) as usize;
        if !(FRAMING..=MAX_RECORD).contains(&length) {
            return Decoded::Damaged("a block is under 12 bytes or over 16 MiB long");
        }
        let Some(block) = bytes.get(..length) else { return Decoded::Incomplete };
        if self.order.u32(block, length - 4) as usize != length {
            return Decoded::Damaged("a block's two lengths differ");
        }
        let body = &block[8..length - 4];
        let packet = match kind {
            ENHANCED_PACKET | OBSOLETE_PACKET => self.timed_packet(kind, body),
            SIMPLE_PACKET => self.simple_packet(body),
            INTERFACE if self.interfaces_seen == MAX_INTERFACES => {
                return Decoded::Damaged("there are over 4,096 interfaces");
            }
            INTERFACE if self.interface(body).is_none() => {
                return Decoded::Damaged("an interface's description makes no sense");
            }
            STATISTICS => {
                self.statistics(body);
                return Decoded::Skip(length);
            }
            _ => return Decoded::Skip(length),
        };
        match packet {
            Some(packet) => Decoded::Item(length, packet),
            None => Decoded::Damaged("a packet overruns its block or names no known interface"),
        }
    }

    fn facts(&self) -> FileFacts {
        FileFacts { dropped: self.dropped, ..FileFacts::of("pcapng", self.coarsest) }
    }
}

pub(crate) fn header(has_fcs: bool) -> Vec<u8> {
    const VERSION_1_0: u32 = 1;
    let one_byte_option = |code: u16| 1 << 16 | u32::from(code);
    let mut out = Vec::new();
    append_words(&mut out, [SECTION, 28, BYTE_ORDER_MAGIC, VERSION_1_0, !0, !0, 28]);
    append_words(&mut out, [INTERFACE, 40, LINK_ETHERNET.into(), 0]);
    append_words(&mut out, [one_byte_option(OPTION_RESOLUTION), 9]);
    append_words(&mut out, [one_byte_option(OPTION_FCS_LENGTH), if has_fcs { 4 } else { 0 }]);
    append_words(&mut out, [0, 40]);
    out
}

#[inline]
pub(crate) fn append(out: &mut Vec<u8>, time: Time, captured: &[u8], wire_len: u32) {
    let padded = captured.len().next_multiple_of(4);
    let length = (FRAMING + PACKET_FIELDS + padded) as u32;
    let (high, low) = ((time.nanos() >> 32) as u32, time.nanos() as u32);
    append_words(out, [ENHANCED_PACKET, length, 0, high, low, captured.len() as u32, wire_len]);
    out.extend_from_slice(captured);
    out.extend_from_slice(&[0; 3][..padded - captured.len()]);
    append_words(out, [length]);
}
