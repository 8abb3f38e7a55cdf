//! Reads a capture for replay: which of its frames can be sent, and when each is due.

use std::fs::File;

use gaplab_capture::{Frame, FrameReader, ReadError};
use gaplab_driver::{Error, Result, refuse};
use gaplab_timestamping::Time;
use gaplab_timestamping::ethernet::{FCS_LEN, MIN_SIZE};
use gaplab_timestamping::filler::is_filler;
use serde::Serialize;

use crate::job::Playlist;

/// What one pass over a capture has found.
#[derive(Debug, Default, Serialize)]
pub struct Contents {
    pub frames: u64,
    /// These two are of the frames as they will be sent, with the FCS.
    bytes: u64,
    largest: usize,
    /// From the first frame to the last.
    pub span_ns: Time,
    /// Sent with zeros for what was not captured.
    snapped: u64,
    /// Sent right after the frame before them.
    out_of_order: u64,
    untimed: u64,
    /// These are left out.
    bad: u64,
    oversize: u64,
    not_ethernet: u64,
    cut_short: bool,
}

/// A frame as it is to be sent: `bytes`, and then zeros.
pub struct Entry<'a> {
    /// From the first frame.
    pub at: Time,
    pub bytes: &'a [u8],
    pub size: usize,
}

impl Playlist {
    /// Visits each frame that can be sent, for as long as `goes_on`.
    pub fn read(
        &self,
        mut visit: impl FnMut(Entry),
        mut goes_on: impl FnMut(&Contents) -> bool,
    ) -> Result<Contents> {
        let shown = self.path.display();
        let file = match File::open(&self.path) {
            Ok(file) => file,
            Err(cause) => return refuse!("Cannot open {shown}: {cause}."),
        };
        let unreadable = |error: ReadError| Error::Refused(format!("{shown} {error}."));
        let mut reader = FrameReader::new(file).map_err(unreadable)?;
        let (mut contents, mut first) = (Contents::default(), None);
        loop {
            let each =
                |frame: &Frame| self.admit(frame, &mut first, &mut contents).map_or((), &mut visit);
            if !reader.read_some(each).map_err(unreadable)? || !goes_on(&contents) {
                return Ok(Contents { cut_short: reader.facts().cut_short, ..contents });
            }
        }
    }

    #[inline]
    fn admit<'a>(
        &self,
        frame: &Frame<'a>,
        first: &mut Option<Time>,
        found: &mut Contents,
    ) -> Option<Entry<'a>> {
        let size = frame.size() as usize;
        let left_out = match () {
            _ if self.interface.is_some_and(|wanted| wanted != frame.interface) => return None,
            _ if !frame.is_ethernet => &mut found.not_ethernet,
            _ if frame.is_bad() || is_filler(frame.bytes) || size < FCS_LEN => &mut found.bad,
            _ if size > self.largest => &mut found.oversize,
            _ => {
                let at = frame.time.map(|time| time - *first.get_or_insert(time));
                found.untimed += u64::from(at.is_none());
                found.out_of_order += u64::from(at.is_some_and(|at| at < found.span_ns));
                found.span_ns = found.span_ns.max(at.unwrap_or_default());
                found.snapped += u64::from(frame.bytes.len() < size - FCS_LEN);
                let (bytes, size) =
                    (&frame.bytes[..frame.bytes.len().min(size - FCS_LEN)], size.max(MIN_SIZE));
                (found.frames, found.bytes) = (found.frames + 1, found.bytes + size as u64);
                found.largest = found.largest.max(size);
                return Some(Entry { at: found.span_ns, bytes, size });
            }
        };
        *left_out += 1;
        None
    }
}
