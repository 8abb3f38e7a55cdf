//! Each frame's time and bytes, from any capture that holds frames.

use std::io::Read;

use gaplab_timestamping::Time;
use gaplab_timestamping::ethernet::{FCS_LEN, has_good_fcs};

use crate::formats::erf::Erf;
use crate::formats::pcap::Pcap;
use crate::formats::pcapng::Pcapng;
use crate::input::{Decoder, Input};
use crate::{FileFacts, LINK_ETHERNET, ReadError};

#[derive(Clone, Copy, Debug)]
pub struct Frame<'a> {
    /// As the file's own headers have it.
    pub time: Option<Time>,
    pub interface: u32,
    /// As far as they were captured.
    pub bytes: &'a [u8],
    /// The length of `bytes`, had nothing been cut off.
    pub wire_len: u32,
    pub is_ethernet: bool,
    /// Whether `wire_len` counts the FCS.
    pub has_fcs: bool,
    /// Whether it was received in error, where the format says so.
    pub(crate) flagged_bad: Option<bool>,
}

impl Frame<'_> {
    #[inline]
    pub fn is_whole(&self) -> bool {
        self.bytes.len() == self.wire_len as usize
    }

    /// On the wire, with the FCS.
    #[inline]
    pub fn size(&self) -> u32 {
        self.wire_len.saturating_add(if self.has_fcs { 0 } else { FCS_LEN as u32 })
    }

    /// Whether only its FCS can tell if it is bad.
    #[inline]
    pub(crate) fn needs_check(&self) -> bool {
        self.has_fcs && self.flagged_bad.is_none() && self.is_whole()
    }

    pub fn is_bad(&self) -> bool {
        self.flagged_bad == Some(true) || self.needs_check() && !has_good_fcs(self.bytes)
    }
}

/// What a capture says about the frames of one interface.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Link {
    pub interface: u32,
    pub kind: u16,
    pub has_fcs: bool,
}

impl Link {
    #[inline]
    pub(crate) fn frame(self, time: Option<Time>, bytes: &[u8], wire_len: u32) -> Frame<'_> {
        let Link { interface, kind, has_fcs } = self;
        let is_ethernet = kind == LINK_ETHERNET;
        Frame { time, interface, bytes, wire_len, is_ethernet, has_fcs, flagged_bad: None }
    }
}

#[derive(Clone)]
pub(crate) enum Container {
    Pcap(Pcap),
    Pcapng(Pcapng),
    Erf(Erf),
}

/// Compiles `$work` once for each format, which keeps the choice out of the loop over frames.
macro_rules! with_decoder {
    ($container:expr, $decoder:ident => $work:expr) => {
        match $container {
            Container::Pcap($decoder) => $work,
            Container::Pcapng($decoder) => $work,
            Container::Erf($decoder) => $work,
        }
    };
}

impl Container {
    pub(crate) fn recognise(head: &[u8]) -> Option<Container> {
        (Pcap::recognise(head).map(Container::Pcap))
            .or_else(|| Pcapng::recognise(head).map(Container::Pcapng))
            .or_else(|| Erf::recognise(head).map(Container::Erf))
    }
}

/// Streams pcap, pcapng or ERF, plain or packed with gzip or zstd, in constant memory.
pub struct FrameReader {
    pub(crate) input: Input,
    pub(crate) container: Container,
}

impl FrameReader {
    pub fn new(source: impl Read + Send + 'static) -> Result<FrameReader, ReadError> {
        let input = Input::new(source)?;
        let container = Container::recognise(input.head()).ok_or(ReadError::NoFrames)?;
        Ok(FrameReader { input, container })
    }

    /// Visits the next 256 KiB or so of frames, in the file's order. Says whether there is more.
    #[inline]
    pub fn read_some(&mut self, mut visit: impl FnMut(&Frame)) -> Result<bool, ReadError> {
        with_decoder!(&mut self.container, decoder => {
            self.input.decode_some(decoder, #[inline(always)] |frame| visit(&frame))
        })
    }

    pub fn facts(&self) -> FileFacts {
        with_decoder!(&self.container, decoder => self.input.facts(decoder))
    }

    /// The frames of the first chunk, which `read_some` has yet to visit.
    pub(crate) fn peek(&self) -> Result<Vec<Frame<'_>>, ReadError> {
        let mut frames = Vec::new();
        with_decoder!(&mut self.container.clone(), decoder => {
            decoder.decode_all(self.input.head(), 0, |frame| frames.push(frame))?
        });
        Ok(frames)
    }
}

#[cfg(test)]
mod tests {
    use std::io::Cursor;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::CaptureFormat;
    use crate::input::CHUNK;

    const START: i64 = 1_800_000_000_000_000_001;

    fn capture(format: CaptureFormat, lengths: &[usize]) -> Vec<u8> {
        let mut file = format.header(false);
        for (index, &length) in lengths.iter().enumerate() {
            let time = Time::from_nanos(START + index as i64);
            format.append(&mut file, time, &vec![index as u8; length], length as u32);
        }
        file
    }

    fn read(file: Vec<u8>, mut visit: impl FnMut(&Frame)) -> Result<FileFacts, ReadError> {
        let mut reader = FrameReader::new(Cursor::new(file))?;
        while reader.read_some(&mut visit)? {}
        Ok(reader.facts())
    }

    fn either_format() -> impl Strategy<Value = CaptureFormat> {
        prop_oneof![Just(CaptureFormat::Pcap), Just(CaptureFormat::Pcapng)]
    }

    #[test]
    #[cfg(feature = "compression")]
    fn a_record_may_be_larger_than_the_chunk() {
        let file = capture(CaptureFormat::Pcapng, &[60, 3 * CHUNK, 60]);
        let mut frames = Vec::new();
        read(zstd::encode_all(&file[..], 1).unwrap(), |frame| frames.push(frame.bytes.to_vec()))
            .unwrap();
        assert_eq!(frames, [vec![0; 60], vec![1; 3 * CHUNK], vec![2; 60]]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_cut_file_gives_its_whole_packets(
            format in either_format(),
            lengths in prop::collection::vec(0usize..200, 1..20),
            cut in 1usize..16,
        ) {
            let mut file = capture(format, &lengths);
            file.truncate(file.len() - cut);
            let mut times = Vec::new();
            let facts = read(file, |frame| times.push(frame.time.unwrap().nanos())).unwrap();
            prop_assert!(facts.cut_short);
            prop_assert_eq!(times, (START..).take(lengths.len() - 1).collect::<Vec<_>>());
        }

        #[test]
        fn damage_never_panics(
            format in either_format(),
            damage in prop::collection::vec((4usize..300, any::<u8>()), 1..8),
        ) {
            let mut file = capture(format, &[60, 61, 62, 63]);
            damage.into_iter().for_each(|(at, byte)| file[at] = byte);
            let explained = matches!(read(file, |_| {}), Ok(_) | Err(ReadError::Damaged { .. }));
            prop_assert!(explained);
        }
    }
}
