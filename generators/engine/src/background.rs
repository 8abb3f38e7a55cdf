//! Work that shares another's core, and is done whenever that has time.

use gaplab_timestamping::Time;
use gaplab_timestamping::clock::Clock;

pub const SHORTEST_MARGIN: Time = Time::from_nanos(200);

pub trait Background {
    /// Does one batch of work, and returns whether there was any.
    fn poll(&mut self, clock: &impl Clock) -> bool;

    /// When it has work even if no frame arrives. Only virtual time needs to know.
    fn next_work(&self) -> Time {
        Time::NEVER
    }

    /// This close to a departure, no more work begins.
    fn margin(&self) -> Time {
        SHORTEST_MARGIN
    }
}

impl<B: Background> Background for Option<B> {
    #[inline]
    fn poll(&mut self, clock: &impl Clock) -> bool {
        self.as_mut().is_some_and(|work| work.poll(clock))
    }

    fn next_work(&self) -> Time {
        self.as_ref().map_or(Time::NEVER, B::next_work)
    }

    fn margin(&self) -> Time {
        self.as_ref().map_or(SHORTEST_MARGIN, B::margin)
    }
}

impl<A: Background, B: Background> Background for (A, B) {
    #[inline]
    fn poll(&mut self, clock: &impl Clock) -> bool {
        self.0.poll(clock) | self.1.poll(clock)
    }

    fn next_work(&self) -> Time {
        self.0.next_work().min(self.1.next_work())
    }

    fn margin(&self) -> Time {
        self.0.margin().max(self.1.margin())
    }
}
