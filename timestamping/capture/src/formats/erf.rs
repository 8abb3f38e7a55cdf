//! Endace's ERF. It has no file header, so it is known by records that make sense.

use gaplab_timestamping::{ByteOrder, Time};

use crate::frames::{Frame, Link};
use crate::input::{Decoded, Decoder};
use crate::{BINARY_TICK, FileFacts, LINK_ETHERNET};

const HEADER: usize = 16;
const EXTENSION: usize = 8;
const MORE_EXTENSIONS: u8 = 0x80;
/// The other Ethernet types use the loss counter for a colour or a hash.
const PLAIN_ETHERNET: u8 = 2;
const ETHERNET: [u8; 4] = [PLAIN_ETHERNET, 11, 16, 20];
const ETHERNET_PADDING: usize = 2;
const METADATA: u8 = 27;
const PADDING: u8 = 48;
const INTERFACE_BITS: u8 = 0x03;
const RECEIVE_ERROR: u8 = 0x10;
const RECORDS_TO_RECOGNISE: usize = 20;

#[derive(Clone, Default)]
pub(crate) struct Erf {
    dropped: u64,
    /// Cards count more coarsely than the format, and leave the low bits zero.
    bits_used: u64,
}

impl Erf {
    pub(crate) fn recognise(mut head: &[u8]) -> Option<Erf> {
        // The upper bytes of small lengths are zero, and text has no zeros.
        head.iter().take(1 << 16).find(|&&byte| byte == 0)?;
        let (mut erf, mut times) = (Erf::default(), Vec::new());
        for count in 0..RECORDS_TO_RECOGNISE {
            let length = match erf.decode(head) {
                Decoded::Item(length, frame) => {
                    times.extend(frame.time);
                    length
                }
                Decoded::Skip(length) => length,
                Decoded::Incomplete if count > 1 || count == 1 && head.is_empty() => break,
                _ => return None,
            };
            head = &head[length..];
        }
        let a_year = Time::from_seconds(365 * 86_400);
        times.iter().all(|&time| (time - times[0]).abs() < a_year).then(Erf::default)
    }
}

impl Decoder for Erf {
    type Item<'a> = Frame<'a>;

    #[inline(always)]
    fn decode<'a>(&mut self, bytes: &'a [u8]) -> Decoded<Frame<'a>> {
        let Some(header) = bytes.first_chunk::<HEADER>() else { return Decoded::Incomplete };
        let (kind, flags) = (header[8] & !MORE_EXTENSIONS, header[9]);
        let field = |at| ByteOrder::Big.u16(header, at);
        let (length, lost, wire_len) = (field(10), field(12), field(14));
        if usize::from(length) < HEADER || !matches!(kind, 1..=32 | PADDING) {
            return Decoded::Damaged("a record is of no known type, or under 16 bytes long");
        }
        let Some(record) = bytes.get(..length.into()) else { return Decoded::Incomplete };
        if matches!(kind, METADATA | PADDING) {
            return Decoded::Skip(record.len());
        }
        let (mut start, mut marker) = (HEADER, header[8]);
        while marker & MORE_EXTENSIONS != 0 {
            marker = record.get(start).copied().unwrap_or(0);
            start += EXTENSION;
        }
        let is_ethernet = ETHERNET.contains(&kind);
        let Some(body) = record.get(start + if is_ethernet { ETHERNET_PADDING } else { 0 }..)
        else {
            return Decoded::Damaged("a record's headers overrun it");
        };
        self.dropped += if kind == PLAIN_ETHERNET { lost.into() } else { 0 };
        let ticks = ByteOrder::Little.u64(header, 0);
        self.bits_used |= ticks;
        let link = Link {
            interface: (flags & INTERFACE_BITS).into(),
            kind: if is_ethernet { LINK_ETHERNET } else { 0 },
            has_fcs: true,
        };
        let captured = &body[..body.len().min(wire_len.into())];
        let frame = link.frame(Some(BINARY_TICK * ticks), captured, wire_len.into());
        // Anonymised traces keep the FCS of the original bytes, so only the card's word counts.
        let flagged_bad = Some(flags & RECEIVE_ERROR != 0);
        Decoded::Item(record.len(), Frame { flagged_bad, ..frame })
    }

    fn facts(&self) -> FileFacts {
        /// The oldest cards count 2^24 a second. Rounder times than that are chance.
        const MOST_UNUSED_BITS: u32 = 8;
        let step = BINARY_TICK * (1 << self.bits_used.trailing_zeros().min(MOST_UNUSED_BITS));
        FileFacts { dropped: self.dropped, ..FileFacts::of("erf", step) }
    }
}
