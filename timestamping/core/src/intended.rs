//! The schedule as the analysis sees it. `ratecontrol` implements it.

use crate::Time;

/// What a sender meant to do.
pub trait Intended {
    /// When packet `sequence` was due. Asked with numbers that never fall.
    fn due(&mut self, sequence: u64) -> Time;
    /// The gaps before the packets that follow the one last asked about.
    fn draw_gaps(&mut self, gaps: &mut [Time]);
    /// Whether `due` is each packet's own time, and not just right on average.
    fn is_exact(&self) -> bool;
    fn mean_gap(&self) -> Time;
}
