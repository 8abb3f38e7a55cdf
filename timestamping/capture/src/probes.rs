//! Reads the probes in a capture, whose trials are known only from the frames themselves.

use gaplab_timestamping::ethernet::FCS_LEN;
use gaplab_timestamping::probe::{Condition, Probe, Sighting, View};
use rustc_hash::FxHashMap;

use crate::Frame;
use crate::timestamps::FrameTimes;

/// So many probes whose check cannot vouch for them make a trial, if they count up in small steps.
const CONVINCING_STREAK: u8 = 3;
const LARGEST_STEP: u32 = 16;

pub(crate) struct ProbeReader {
    /// For each tag, whether a trial has it.
    is_known: Box<[bool; 1 << u16::BITS]>,
    /// For other tags, the latest number and the length of its streak.
    streaks: FxHashMap<u16, (u32, u8)>,
}

impl Default for ProbeReader {
    fn default() -> ProbeReader {
        ProbeReader { is_known: Box::new([false; 1 << u16::BITS]), streaks: FxHashMap::default() }
    }
}

impl ProbeReader {
    #[inline(always)]
    pub(crate) fn read(&mut self, frame: &Frame, times: &FrameTimes) -> Option<Sighting> {
        if !frame.is_ethernet {
            return None;
        }
        let len = (times.size.unwrap_or(frame.size()) as usize).saturating_sub(FCS_LEN);
        let bytes = &frame.bytes[..frame.bytes.len().min(len)];
        let view = View { bytes, len, is_overwritten: times.has_own_epoch };
        let found = view.find(times.time, |tag| self.is_known[usize::from(tag)])?;
        let tag = usize::from(found.probe.tag);
        if found.condition != Condition::Unchecked {
            if found.is_certain {
                self.is_known[tag] = true;
            } else if !self.is_known[tag] && !self.is_convinced_by(found.probe) {
                return None;
            }
        }
        Some(found)
    }

    #[cold]
    fn is_convinced_by(&mut self, Probe { tag, sequence, .. }: Probe) -> bool {
        let (latest, streak) = self.streaks.entry(tag).or_insert((sequence, 0));
        let step = sequence.wrapping_sub(std::mem::replace(latest, sequence));
        *streak = if (1..=LARGEST_STEP).contains(&step) { *streak + 1 } else { 1 };
        self.is_known[usize::from(tag)] = *streak == CONVINCING_STREAK;
        self.is_known[usize::from(tag)]
    }
}
