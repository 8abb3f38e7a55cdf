//! When each frame leaves. There is no I/O and no clock here: the caller passes in the time.

mod limiter;
mod pacer;
mod pattern;
mod schedule;

pub use limiter::{LimiterError, RateFactor};
pub use pacer::{Pacer, PacingReport};
pub use pattern::Pattern;
pub use schedule::{Departure, Intention, Load, LoadError, Schedule};
