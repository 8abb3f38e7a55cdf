//! When each frame leaves. There is no I/O and no clock here: the caller passes in the time.

mod fillers;
mod lateness;
mod limiter;
mod merge;
mod offered;
mod pacer;
mod pattern;
mod phase;
mod schedule;
mod self_similar;
mod timetable;

pub use fillers::{FillerPlanner, Piece, WireBacklog};
pub use lateness::{LatenessCurve, LatenessPoint};
pub use limiter::{LimiterError, RateFactor};
pub use merge::{MAX_FLOWS, Merge, QueueShare};
pub use offered::{BurstGaps, GapDistance};
pub use pacer::{LongDelay, Pacer, Punctuality};
pub use pattern::Pattern;
pub use phase::quietest_phase;
pub use schedule::{Departure, Intention, Load, LoadError, Schedule, mean_gap};
pub use timetable::{FrameRef, FrameSource, ScheduledFrame, Timetable, WireTimes};
