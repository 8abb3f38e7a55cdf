//! When each frame leaves. There is no I/O and no clock here: the caller passes in the time.

mod fillers;
mod limiter;
mod merge;
mod pacer;
mod pattern;
mod phase;
mod schedule;
mod self_similar;
mod timetable;

pub use fillers::{FillerPlanner, Piece, WireBacklog};
pub use limiter::{LimiterError, RateFactor};
pub use merge::{Lane, MAX_FLOWS, Merge};
pub use pacer::{Pacer, Punctuality};
pub use pattern::Pattern;
pub use phase::quietest_phase;
pub use schedule::{Departure, Intention, Load, LoadError, Schedule};
pub use timetable::{Source, Ticket, Timetable, Turn, WireTimes};
