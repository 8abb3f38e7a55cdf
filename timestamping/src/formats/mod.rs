//! Capture formats. Each is a `Decoder` in a file of its own, with a line in `read`.

pub mod pcap;
pub mod pcapng;
pub mod samples;

use std::io::{self, Read};

use crate::Time;
use crate::ethernet::{FCS_LEN, has_good_fcs};
use crate::filler::is_filler;
use crate::probe::Probe;

/// No record may be larger. It is Wireshark's limit for a pcapng block.
const MAX_RECORD: usize = 16 << 20;
/// Small enough to stay in the second-level cache between the copy and the parse.
const CHUNK: usize = 256 << 10;
const LINK_ETHERNET: u16 = 1;

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("cannot be read: {0}")]
    Io(#[from] io::Error),
    #[error("is not a pcap or pcapng capture")]
    UnknownFormat,
    #[error("is damaged at byte {offset}: {what}")]
    Damaged { offset: u64, what: &'static str },
}

/// One captured packet, whatever the format.
#[derive(Clone, Copy, Debug)]
pub struct Packet {
    pub time: Option<Time>,
    pub interface: u32,
    /// On the wire, with the FCS; 0 where the format does not say.
    pub size: u32,
    /// It has a bad FCS, or is one of our valid fillers.
    pub is_filler: bool,
    pub probe: Option<Probe>,
}

/// What a capture says about the frames of one interface.
#[derive(Clone, Copy, Debug)]
struct Link {
    interface: u32,
    kind: u16,
    has_fcs: bool,
}

impl Link {
    #[inline]
    fn packet(self, time: Option<Time>, captured: &[u8], wire_len: u32) -> Packet {
        let whole = captured.len() == wire_len as usize;
        Packet {
            time,
            interface: self.interface,
            size: wire_len.saturating_add(if self.has_fcs { 0 } else { FCS_LEN as u32 }),
            is_filler: is_filler(captured) || self.has_fcs && whole && !has_good_fcs(captured),
            probe: if self.kind == LINK_ETHERNET { Probe::read(captured) } else { None },
        }
    }
}

enum Decoded {
    /// The bytes end inside a record.
    Incomplete,
    /// A record of this length that holds no packet.
    Skip(usize),
    Packet(usize, Packet),
    Damaged(&'static str),
}

trait Decoder {
    const NAME: &'static str;
    /// Decodes the record at the start of `bytes`.
    fn decode(&mut self, bytes: &[u8]) -> Decoded;
    /// The coarsest step of the times so far.
    fn resolution(&self) -> Time;
}

#[derive(Clone, Copy, Debug)]
pub struct FileFacts {
    pub format: &'static str,
    pub resolution: Time,
    /// The file ends inside a record.
    pub cut_short: bool,
}

/// Hands every whole packet of a capture to `visit`.
pub fn read(mut input: impl Read, visit: impl FnMut(&Packet)) -> Result<FileFacts, ReadError> {
    let mut magic = Vec::new();
    input.by_ref().take(4).read_to_end(&mut magic)?;
    let input = magic.as_slice().chain(input);
    if let Some(decoder) = pcap::Pcap::recognise(&magic) {
        decode_all(decoder, input, visit)
    } else if let Some(decoder) = pcapng::Pcapng::recognise(&magic) {
        decode_all(decoder, input, visit)
    } else if let Some(decoder) = samples::Samples::recognise(&magic) {
        decode_all(decoder, input, visit)
    } else {
        Err(ReadError::UnknownFormat)
    }
}

fn decode_all<D: Decoder>(
    mut decoder: D,
    mut input: impl Read,
    mut visit: impl FnMut(&Packet),
) -> Result<FileFacts, ReadError> {
    let mut buffer = vec![0; CHUNK];
    let (mut filled, mut buffer_offset) = (0, 0);
    loop {
        let fresh = match input.read(&mut buffer[filled..]) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            result => result?,
        };
        if fresh == 0 {
            let (resolution, cut_short) = (decoder.resolution(), filled > 0);
            return Ok(FileFacts { format: D::NAME, resolution, cut_short });
        }
        filled += fresh;
        let mut used = 0;
        loop {
            used += match decoder.decode(&buffer[used..filled]) {
                Decoded::Packet(length, packet) => {
                    visit(&packet);
                    length
                }
                Decoded::Skip(length) => length,
                Decoded::Incomplete => break,
                Decoded::Damaged(what) => {
                    return Err(ReadError::Damaged { offset: buffer_offset + used as u64, what });
                }
            };
        }
        buffer.copy_within(used..filled, 0);
        filled -= used;
        buffer_offset += used as u64;
        if filled == buffer.len() {
            buffer.resize(2 * filled, 0);
        }
    }
}

#[derive(Clone, Copy, Debug)]
enum ByteOrder {
    Little,
    Big,
}

impl ByteOrder {
    #[inline]
    fn little_endian<const N: usize>(self, bytes: &[u8], at: usize) -> [u8; N] {
        let mut field: [u8; N] = bytes[at..at + N].try_into().expect("the slice has N bytes");
        if let ByteOrder::Big = self {
            field.reverse();
        }
        field
    }

    #[inline]
    fn u16(self, bytes: &[u8], at: usize) -> u16 {
        u16::from_le_bytes(self.little_endian(bytes, at))
    }

    #[inline]
    fn u32(self, bytes: &[u8], at: usize) -> u32 {
        u32::from_le_bytes(self.little_endian(bytes, at))
    }

    #[inline]
    fn i64(self, bytes: &[u8], at: usize) -> i64 {
        i64::from_le_bytes(self.little_endian(bytes, at))
    }
}

/// The formats in which frames can be written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CaptureFormat {
    Pcap,
    Pcapng,
}

impl CaptureFormat {
    /// The most that a record adds to its frame.
    pub const MAX_OVERHEAD: usize = 36;

    pub fn for_path(path: &std::path::Path) -> CaptureFormat {
        match path.extension() {
            Some(ending) if ending.eq_ignore_ascii_case("pcapng") => CaptureFormat::Pcapng,
            _ => CaptureFormat::Pcap,
        }
    }

    pub fn header(self, has_fcs: bool) -> Vec<u8> {
        match self {
            CaptureFormat::Pcap => pcap::header(has_fcs),
            CaptureFormat::Pcapng => pcapng::header(has_fcs),
        }
    }

    #[inline]
    pub fn append(self, out: &mut Vec<u8>, time: Time, captured: &[u8], wire_len: u32) {
        match self {
            CaptureFormat::Pcap => pcap::append(out, time, captured, wire_len),
            CaptureFormat::Pcapng => pcapng::append(out, time, captured, wire_len),
        }
    }
}

#[inline]
fn append_words<const N: usize>(out: &mut Vec<u8>, words: [u32; N]) {
    out.extend_from_slice(words.map(u32::to_le_bytes).as_flattened());
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn capture(format: CaptureFormat, lengths: &[usize]) -> Vec<u8> {
        let mut file = format.header(false);
        for (index, &length) in lengths.iter().enumerate() {
            let time = Time::from_nanos(1_800_000_000_000_000_001 + index as i64);
            format.append(&mut file, time, &vec![7; length], length as u32);
        }
        file
    }

    fn either_format() -> impl Strategy<Value = CaptureFormat> {
        prop_oneof![Just(CaptureFormat::Pcap), Just(CaptureFormat::Pcapng)]
    }

    #[test]
    fn a_record_may_be_larger_than_the_chunk() {
        let file = capture(CaptureFormat::Pcapng, &[60, 3 * CHUNK, 60]);
        let mut sizes = Vec::new();
        read(&file[..], |packet| sizes.push(packet.size as usize)).unwrap();
        assert_eq!(sizes, [64, 3 * CHUNK + 4, 64]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_cut_file_gives_its_whole_packets(
            format in either_format(),
            lengths in prop::collection::vec(0usize..200, 1..20),
            cut in 1usize..16,
        ) {
            let file = capture(format, &lengths);
            let mut times = Vec::new();
            let kept = &file[..file.len() - cut];
            let facts = read(kept, |packet| times.push(packet.time.unwrap().nanos())).unwrap();
            prop_assert!(facts.cut_short);
            let expected = (1_800_000_000_000_000_001..).take(lengths.len() - 1);
            prop_assert_eq!(times, expected.collect::<Vec<_>>());
        }

        #[test]
        fn damage_never_panics(
            format in either_format(),
            damage in prop::collection::vec((4usize..300, any::<u8>()), 1..8),
        ) {
            let mut file = capture(format, &[60, 61, 62, 63]);
            damage.into_iter().for_each(|(at, byte)| file[at] = byte);
            let outcome = read(&file[..], |_| {});
            let explained = matches!(outcome, Ok(_) | Err(ReadError::Damaged { .. }));
            prop_assert!(explained);
        }
    }
}
