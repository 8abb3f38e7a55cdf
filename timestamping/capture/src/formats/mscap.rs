//! MoonSniff's `.mscap`: records of a time in nanoseconds and an identifier, with no header.

use gaplab_timestamping::{ByteOrder, Time};

use crate::identifier::{Numbering, counts_up};
use crate::input::{Decoded, Decoder};
use crate::{FileFacts, Packet, PacketKind};

const RECORD: usize = 12;
/// Since 2018 MoonSniff has kept only the low 32 bits of each time.
const WRAP_NS: i64 = 1 << 32;
/// A step back of less than this is no wrap.
const JITTER_NS: i64 = 1_000_000;

pub(crate) struct Mscap {
    wraps: bool,
    latest_ns: Option<i64>,
    numbering: Option<Numbering>,
}

fn fields(record: &[u8]) -> (i64, u64) {
    (ByteOrder::Little.u64(record, 0) as i64, ByteOrder::Little.u32(record, 8).into())
}

impl Mscap {
    /// Without the name, as from a pipe, it is known by identifiers that count up.
    pub(crate) fn recognise(head: &[u8], is_named_so: bool) -> Option<Mscap> {
        let (times, ids): (Vec<_>, Vec<_>) = head.chunks_exact(RECORD).map(fields).unzip();
        (is_named_so || ids.len() >= 4 && counts_up(&ids)).then(|| Mscap {
            wraps: times.iter().all(|time| (0..WRAP_NS).contains(time)),
            latest_ns: None,
            numbering: Numbering::of(&ids, u32::BITS),
        })
    }
}

impl Decoder for Mscap {
    type Item<'a> = Packet;

    #[inline]
    fn decode(&mut self, bytes: &[u8]) -> Decoded<Packet> {
        let Some(record) = bytes.first_chunk::<RECORD>() else { return Decoded::Incomplete };
        let (mut nanos, id) = fields(record);
        // An older file's full times may begin below the wrap.
        self.wraps &= (0..WRAP_NS).contains(&nanos);
        if let Some(earliest) = self.latest_ns.filter(|_| self.wraps).map(|ns| ns - JITTER_NS) {
            nanos = earliest + (nanos - earliest).rem_euclid(WRAP_NS);
        }
        self.latest_ns = Some(nanos);
        let mut packet = Packet::new(PacketKind::Plain, Time::from_nanos(nanos));
        packet.identify(id, self.numbering.as_mut());
        Decoded::Item(RECORD, packet)
    }

    fn facts(&self) -> FileFacts {
        let wrap = self.wraps.then_some(Time::from_nanos(WRAP_NS));
        FileFacts { wrap, ..FileFacts::of("mscap", Time::from_nanos(1)) }
    }
}
