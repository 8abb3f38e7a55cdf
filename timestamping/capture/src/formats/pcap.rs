//! Classic pcap, in microseconds or nanoseconds and in either byte order.
//!
//! No library is used, so that decoding is inlined into the loop over a chunk's frames, and a file
//! that is cut or ends in zeros still gives its whole packets.

use gaplab_timestamping::{ByteOrder, Time};

use crate::frames::{Frame, Link};
use crate::input::{Decoded, Decoder};
use crate::{FileFacts, LINK_ETHERNET, MAX_RECORD, append_words};

const MICROSECONDS: u32 = 0xA1B2_C3D4;
const NANOSECONDS: u32 = 0xA1B2_3C4D;
const FILE_HEADER: usize = 24;
const RECORD_HEADER: usize = 16;
const SNAP_LENGTH: u32 = 262_144;
/// In the link type word: the FCS length is given, and is two 16-bit words.
const FOUR_BYTE_FCS: u32 = 0x2400_0000;
const FCS_BITS: u32 = 0xF400_0000;

#[derive(Clone)]
pub(crate) struct Pcap {
    order: ByteOrder,
    nanos_per_tick: i64,
    link: Option<Link>,
}

impl Pcap {
    pub(crate) fn recognise(head: &[u8]) -> Option<Pcap> {
        [ByteOrder::Little, ByteOrder::Big].into_iter().find_map(|order| {
            let nanos_per_tick = match order.u32(head.get(..4)?, 0) {
                MICROSECONDS => 1_000,
                NANOSECONDS => 1,
                _ => return None,
            };
            Some(Pcap { order, nanos_per_tick, link: None })
        })
    }

    fn file_header(&mut self, bytes: &[u8]) -> Decoded<Frame<'static>> {
        if bytes.len() < FILE_HEADER {
            return Decoded::Incomplete;
        }
        let word = self.order.u32(bytes, 20);
        let has_fcs = word & FCS_BITS == FOUR_BYTE_FCS;
        self.link = Some(Link { interface: 0, kind: word as u16, has_fcs });
        Decoded::Skip(FILE_HEADER)
    }
}

impl Decoder for Pcap {
    type Item<'a> = Frame<'a>;

    #[inline(always)]
    fn decode<'a>(&mut self, bytes: &'a [u8]) -> Decoded<Frame<'a>> {
        let Some(link) = self.link else { return self.file_header(bytes) };
        let Some((header, rest)) = bytes.split_first_chunk::<RECORD_HEADER>() else {
            return Decoded::Incomplete;
        };
        let field = |at| self.order.u32(header, at);
        let (seconds, ticks, captured, wire_len) = (field(0), field(4), field(8), field(12));
        if captured as usize > MAX_RECORD {
            return Decoded::Damaged("a packet claims to be over 16 MiB long");
        }
        // A crash can leave the end of a file filled with zeros.
        if captured == 0 && *header == [0; RECORD_HEADER] {
            return Decoded::Skip(RECORD_HEADER);
        }
        let Some(frame) = rest.get(..captured as usize) else { return Decoded::Incomplete };
        let nanos = i64::from(seconds) * 1_000_000_000 + i64::from(ticks) * self.nanos_per_tick;
        let time = Some(Time::from_nanos(nanos));
        Decoded::Item(RECORD_HEADER + frame.len(), link.frame(time, frame, wire_len))
    }

    fn facts(&self) -> FileFacts {
        FileFacts::of("pcap", Time::from_nanos(self.nanos_per_tick))
    }
}

pub(crate) fn header(has_fcs: bool) -> Vec<u8> {
    const VERSION_2_4: u32 = 0x0004_0002;
    let link = u32::from(LINK_ETHERNET) | if has_fcs { FOUR_BYTE_FCS } else { 0 };
    let mut out = Vec::new();
    append_words(&mut out, [NANOSECONDS, VERSION_2_4, 0, 0, SNAP_LENGTH, link]);
    out
}

#[inline]
pub(crate) fn append(out: &mut Vec<u8>, time: Time, captured: &[u8], wire_len: u32) {
    let (seconds, nanos) = (time.nanos() / 1_000_000_000, time.nanos() % 1_000_000_000);
    append_words(out, [seconds as u32, nanos as u32, captured.len() as u32, wire_len]);
    out.extend_from_slice(captured);
}
