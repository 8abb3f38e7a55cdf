//! A trial's samples: a numpy `.npy` file with one row for each packet that arrived.

use gaplab_timestamping::{ByteOrder, Time};

use crate::input::{Decoded, Decoder};
use crate::{FileFacts, Packet, PacketKind};

pub const HEADER_LEN: usize = 192;
pub const ROW_LEN: usize = 24;
const UNKNOWN: i64 = i64::MIN;

/// The magic, version 1.0, the length of the rest, and the rest up to the row count.
const HEADER_START: &[u8] = b"\x93NUMPY\x01\x00\xB6\x00\
    {'descr': [('sequence', '<u8'), ('sent_ps', '<i8'), ('received_ps', '<i8')], \
    'fortran_order': False, 'shape': (";

/// Always the same length, so that the count can be rewritten as the file grows.
pub fn header(rows: u64) -> Vec<u8> {
    let mut out = [HEADER_START, format!("{rows},), }}").as_bytes()].concat();
    out.resize(HEADER_LEN - 1, b' ');
    out.push(b'\n');
    out
}

/// Both times count from the trial's epoch.
#[inline]
pub fn append(out: &mut Vec<u8>, sequence: u64, sent: Option<Time>, received: Time) {
    let picos = |time: Option<Time>| time.and_then(Time::picos).unwrap_or(UNKNOWN);
    let row = [sequence as i64, picos(sent), picos(Some(received))];
    out.extend_from_slice(row.map(i64::to_le_bytes).as_flattened());
}

pub(crate) struct Samples {
    past_header: bool,
}

impl Samples {
    pub(crate) fn recognise(head: &[u8]) -> Option<Samples> {
        head.starts_with(&HEADER_START[..6]).then_some(Samples { past_header: false })
    }
}

impl Decoder for Samples {
    type Item<'a> = Packet;

    #[inline]
    fn decode(&mut self, bytes: &[u8]) -> Decoded<Packet> {
        if !self.past_header {
            let Some(header) = bytes.get(..HEADER_LEN) else { return Decoded::Incomplete };
            if !header.starts_with(HEADER_START) {
                return Decoded::Damaged("this numpy file does not hold a trial's samples");
            }
            self.past_header = true;
            return Decoded::Skip(HEADER_LEN);
        }
        let Some(row) = bytes.first_chunk::<ROW_LEN>() else { return Decoded::Incomplete };
        let field = |at| ByteOrder::Little.u64(row, at) as i64;
        let (sequence, sent, received) = (field(0), field(8), field(16));
        let mut packet = Packet::new(PacketKind::Probe, Time::from_picos(received));
        packet.id = u64::from(sequence as u32);
        if sent != UNKNOWN {
            packet.set_latency(Some(received.saturating_sub(sent)));
        }
        Decoded::Item(ROW_LEN, packet)
    }

    fn facts(&self) -> FileFacts {
        FileFacts::of("samples", Time::from_picos(1))
    }
}
