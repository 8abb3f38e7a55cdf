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
pub use lateness::LatenessCurve;
pub use limiter::{LimiterError, RateFactor};
pub use merge::{Lane, MAX_FLOWS, Merge};
pub use offered::{BurstGaps, GapDistance};
pub use pacer::{LongDelay, Pacer, Punctuality};
pub use pattern::Pattern;
pub use phase::quietest_phase;
pub use schedule::{Departure, Intention, Load, LoadError, Schedule};
pub use timetable::{Source, Ticket, Timetable, Turn, WireTimes};
