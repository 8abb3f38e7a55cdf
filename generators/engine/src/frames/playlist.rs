//! Reads a capture for replay: which of its frames can be sent, and when each is due.

use std::fs::File;

use gaplab_capture::{Frame, FrameReader, ReadError};
use gaplab_driver::{Error, Result, refuse};
use gaplab_protocol::job::Playlist;
use gaplab_protocol::report::InspectReport;
use gaplab_timestamping::Time;
use gaplab_timestamping::ethernet::{FCS_LEN, MIN_SIZE};
use gaplab_timestamping::filler::is_filler;

/// A frame as it is to be sent: `bytes`, and then zeros.
pub struct Entry<'a> {
    /// From the first frame.
    pub at: Time,
    pub bytes: &'a [u8],
    pub size: usize,
}

/// Visits each frame that can be sent, for as long as `goes_on`.
pub fn read(
    playlist: &Playlist,
    mut visit: impl FnMut(Entry),
    goes_on: impl Fn() -> bool,
) -> Result<InspectReport> {
    let shown = playlist.path.display();
    let file = match File::open(&playlist.path) {
        Ok(file) => file,
        Err(cause) => return refuse!("Cannot open {shown}: {cause}."),
    };
    let unreadable = |error: ReadError| Error::Refused(format!("{shown} {error}."));
    let mut reader = FrameReader::new(file).map_err(unreadable)?;
    let (mut found, mut first) = (InspectReport::default(), None);
    loop {
        let each = |frame: &Frame| {
            if is_sendable(frame, playlist, &mut found) {
                visit(entry_of(frame, &mut first, &mut found));
            }
        };
        if !reader.read_some(each).map_err(unreadable)? || !goes_on() {
            return Ok(InspectReport { cut_short: reader.facts().cut_short, ..found });
        }
    }
}

/// If it is not, `found` counts why.
#[inline]
fn is_sendable(frame: &Frame, playlist: &Playlist, found: &mut InspectReport) -> bool {
    let size = frame.size() as usize;
    if playlist.interface.is_some_and(|wanted| wanted != frame.interface) {
        return false;
    }
    if !frame.is_ethernet {
        found.not_ethernet += 1;
    } else if frame.is_bad() || is_filler(frame.bytes) || size < FCS_LEN {
        found.bad += 1;
    } else if size > playlist.largest {
        found.oversize += 1;
    } else {
        return true;
    }
    false
}

/// `first` is the time of the first frame that had one.
#[inline]
fn entry_of<'a>(
    frame: &Frame<'a>,
    first: &mut Option<Time>,
    found: &mut InspectReport,
) -> Entry<'a> {
    let at = frame.time.map(|time| time - *first.get_or_insert(time));
    let len = frame.size() as usize - FCS_LEN;
    let size = MIN_SIZE.max(len + FCS_LEN);
    found.untimed += u64::from(at.is_none());
    found.out_of_order += u64::from(at.is_some_and(|at| at < found.span_ns));
    found.span_ns = found.span_ns.max(at.unwrap_or_default());
    found.snapped += u64::from(frame.bytes.len() < len);
    found.frames += 1;
    found.bytes += size as u64;
    found.largest = found.largest.max(size);
    Entry { at: found.span_ns, bytes: &frame.bytes[..frame.bytes.len().min(len)], size }
}
