//! Looks at each frame of a batch: counts it, and makes its record for the file.

use gaplab_capture::{CaptureFormat, samples};
use gaplab_driver::{Incoming, StampOrigin};
use gaplab_protocol::report::ReceiveReport;
use gaplab_timestamping::Time;
use gaplab_timestamping::filler::is_filler;
use gaplab_timestamping::probe::{Condition, Probe, PtpForm, Sighting, View, is_udp_over_ipv4};

use super::Timestampers;
use super::accounts::Accounts;
use super::missing::MissingRuns;

pub struct Classifier<'a> {
    pub stamps: StampOrigin,
    /// A card writes its timestamps into the frames.
    pub is_overwritten: bool,
    pub timestampers: Timestampers<'a>,
    pub missing: Option<MissingRuns>,
    /// The samples' time zero.
    pub epoch: Time,
    /// Of the latest batch.
    pub records: Vec<u8>,
    pub report: ReceiveReport,
}

impl Classifier<'_> {
    /// Whether a frame's timestamp is the moment at which we take it.
    #[inline]
    pub fn stamps_by_polling(&self) -> bool {
        matches!(self.stamps, StampOrigin::Software | StampOrigin::Latch)
    }

    /// `now` is when its batch was taken.
    #[inline(always)]
    pub fn timestamp(&self, frame: &Incoming, now: Time) -> Option<Time> {
        if self.stamps_by_polling() { Some(now) } else { frame.stamp() }
    }

    /// As `timestamp`, for a frame that is to be stored.
    #[inline(always)]
    fn arrival(&mut self, frame: &Incoming, now: Time) -> Option<Time> {
        let timestamp = self.timestamp(frame, now);
        if timestamp.is_none() {
            self.report.unstamped += 1;
        }
        timestamp
    }

    #[inline]
    pub fn capture(&mut self, frames: &[Incoming], now: Time, format: CaptureFormat, snap: usize) {
        for frame in frames {
            let kept = &frame.data()[..frame.data().len().min(snap)];
            if let Some(at) = self.arrival(frame, now) {
                format.append(&mut self.records, at, kept, frame.wire_len());
            }
        }
        self.report.counts.received += frames.len() as u64;
    }

    #[inline]
    pub fn count_udp(&mut self, frames: &[Incoming], now: Time, udp_port: u16) {
        for frame in frames {
            if udp_destination(frame.data()) != Some(udp_port) {
                self.report.foreign += 1;
                continue;
            }
            if let Some(at) = self.arrival(frame, now) {
                samples::append(
                    &mut self.records,
                    self.report.counts.received,
                    None,
                    at - self.epoch,
                );
            }
            self.report.counts.received += 1;
        }
    }

    #[inline]
    pub fn account(&mut self, frames: &[Incoming], now: Time, accounts: &mut Accounts) {
        // Departures go into the samples only if they are the trial's, and on the same clock.
        let keeps_sent = self.timestampers.prober.is_none()
            && !matches!(self.stamps, StampOrigin::Card | StampOrigin::Hardware);
        for frame in frames {
            let Some((queue, probe)) = self.intact_probe(frame, now, accounts) else { continue };
            let Some((sequence, name)) = accounts.record(queue, &probe) else {
                self.pass_over(frame, None);
                continue;
            };
            if let Some(missing) = &mut self.missing {
                missing.arrived(sequence);
            }
            let sent = self.departure(&probe);
            self.report.undated += u64::from(sent.is_none());
            if let Some(prober) = &mut self.timestampers.prober {
                let stamp = frame.stamp().filter(|_| self.stamps != StampOrigin::Software);
                prober.arrived(sequence, sent, stamp, now);
            }
            if let Some(at) = self.arrival(frame, now) {
                let sent = sent.filter(|_| keeps_sent).map(|sent| sent - self.epoch);
                samples::append(&mut self.records, name, sent, at - self.epoch);
            }
        }
        self.report.counts = accounts.total;
    }

    /// The TX queue and the probe of an intact frame of the trial. Any other frame is counted here.
    #[inline(always)]
    fn intact_probe(
        &mut self,
        frame: &Incoming,
        now: Time,
        accounts: &mut Accounts,
    ) -> Option<(usize, Probe)> {
        let (bytes, len) = (frame.data(), frame.wire_len() as usize);
        let view = View { bytes, len, is_overwritten: self.is_overwritten };
        let Some(Sighting { probe, condition, .. }) = view.find(now, |tag| accounts.has_tag(tag))
        else {
            if is_filler(bytes) {
                self.report.fillers += 1;
            } else {
                self.report.foreign += 1;
            }
            return None;
        };
        if condition == Condition::Unchecked {
            // No engine of this version has sent it.
            accounts.total.stale += 1;
            return None;
        }
        let queue = accounts.queue_of(&probe)?;
        if probe.warm_up {
            self.report.warm_up += 1;
            // This takes the kernel's timestamp out of the socket.
            self.departure(&probe);
            return None;
        }
        if condition.is_corrupt() {
            let identified = (condition == Condition::Corrupt).then_some(&probe);
            let sequence = accounts.record_corrupt(queue, identified);
            if let (Some(missing), Some(sequence)) = (&mut self.missing, sequence) {
                missing.arrived(sequence);
            }
            self.pass_over(frame, sequence);
            return None;
        }
        Some((queue, probe))
    }

    #[inline(always)]
    fn departure(&mut self, probe: &Probe) -> Option<Time> {
        match &mut self.timestampers.departures {
            Some(kernel) => kernel.of(probe.sequence, probe.sent),
            None => probe.sent,
        }
    }

    /// For a frame of the trial that gives no sample.
    #[cold]
    fn pass_over(&mut self, frame: &Incoming, sequence: Option<u64>) {
        if let Some(prober) = &mut self.timestampers.prober {
            prober.pass_over(sequence, PtpForm::is_shown_by(frame.data()));
        }
    }
}

fn udp_destination(frame: &[u8]) -> Option<u16> {
    is_udp_over_ipv4(frame).then(|| u16::from_be_bytes([frame[36], frame[37]]))
}
