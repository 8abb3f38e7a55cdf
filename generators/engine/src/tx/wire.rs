//! Checks a wire's speed by the clock: a port must fall idle when its link speed says that it will.

use gaplab_driver::Result;
use gaplab_timestamping::Time;
use gaplab_timestamping::clock::Clock;

use super::Sender;
use crate::background::Background;

/// A driver may take so long to learn that its last frame has gone.
const REPORTING_DELAY: Time = Time::from_micros(500);
/// What a NIC may still hold on its chip when it reports that.
const CHIP_BUFFER_BITS: u64 = 8 * (512 << 10);

/// What a sending loop knows about the end of its last frame.
#[derive(Clone, Copy)]
pub(super) struct WireEnd {
    /// On a wire that is as fast as its link says.
    pub due: Time,
    /// As the port's full queue has shown.
    pub not_before: Time,
    /// The ring held frames from before, so that a late end says nothing.
    pub began_full: bool,
    /// How much of the wire's time was the trial's, and not the warm-up's.
    pub trial_share: f64,
}

impl WireEnd {
    pub fn due_at(due: Time) -> WireEnd {
        WireEnd { due, not_before: Time::ZERO, began_full: false, trial_share: 1.0 }
    }
}

impl Sender<'_> {
    /// Waits until the port is idle. Returns the last time at which it surely was not.
    pub(super) fn flush(
        &mut self,
        clock: &impl Clock,
        background: &mut impl Background,
    ) -> Result<Time> {
        let since = clock.now();
        let (mut checked_at, mut busy) = (since, Time::ZERO);
        while self.queue.is_busy() {
            busy = checked_at;
            self.wait_for_port(since, clock, background)?;
            checked_at = clock.now();
        }
        Ok(if self.queue.guesses_when_idle() { Time::ZERO } else { busy })
    }

    /// Flushes the port, and reports whether the wire ended early or late beyond doubt.
    pub(super) fn check_wire(
        &mut self,
        end: Option<WireEnd>,
        clock: &impl Clock,
        background: &mut impl Background,
    ) -> Result<()> {
        let (busy, idle) = (self.flush(clock, background)?, clock.now());
        let link_bps = self.port.link_bps.filter(|_| self.port.has_wire && self.report.sent > 0);
        let Some((end, link_bps)) = end.zip(link_bps) else { return Ok(()) };
        let late = busy.max(end.not_before) - end.due;
        let early = end.due - idle - Time::from_ticks(CHIP_BUFFER_BITS, link_bps);
        let is_late = late > REPORTING_DELAY && !end.began_full;
        let lag = if is_late { late } else { -early.max(Time::ZERO) };
        self.report.wire_lag_ns = Time::from_nanos_f64(lag.nanos_f64() * end.trial_share);
        Ok(())
    }
}
