//! Changes of rate while a sender runs. The main thread checks and queues them, and each of the
//! sender's cores applies them between two frames.

use std::sync::Mutex;

use gaplab_driver::{Error, PortInfo, Result, refuse};
use gaplab_protocol::RateRequest;
use gaplab_protocol::job::{FlowJob, RateMethod, SendJob};
use gaplab_protocol::report::RateChange;
use gaplab_ratecontrol::mean_gap;
use gaplab_timestamping::Time;
use gaplab_timestamping::ethernet::WIRE_OVERHEAD;

use super::{Sender, lateness_threshold};
use crate::state::{Counter, lock};

/// The line rate is commonly written to four or five digits, and may be rounded up.
const LINE_RATE_ROUNDING: f64 = 1e-4;

#[derive(Clone)]
struct Queued {
    request: RateRequest,
    /// Of each flow, from then on.
    rates_pps: Vec<f64>,
}

#[derive(Default)]
#[repr(align(128))]
pub struct RateRequests {
    /// How many are `queued`, which a hot loop can read without the lock.
    count: Counter,
    queued: Mutex<Vec<Queued>>,
}

impl RateRequests {
    pub fn add(&self, request: RateRequest, job: &SendJob, port: &PortInfo) -> Result<()> {
        let first_rates = changeable_rates(job)?;
        let mut queued = lock(&self.queued);
        let mut rates_pps = queued.last().map_or(first_rates, |last| last.rates_pps.clone());
        match request.flow {
            Some(flow) if flow < rates_pps.len() => rates_pps[flow] = request.rate_pps,
            Some(flow) => {
                return refuse!("There is no flow {flow}: give 0 to {}.", rates_pps.len() - 1);
            }
            None => {
                let total: f64 = rates_pps.iter().sum();
                for rate in &mut rates_pps {
                    *rate = *rate / total * request.rate_pps;
                }
            }
        }
        check_rates(&rates_pps, job, port)?;
        queued.push(Queued { request, rates_pps });
        self.count.add(1);
        Ok(())
    }
}

/// Each flow's rate at the start, unless the job is of a kind whose rate cannot change.
fn changeable_rates(job: &SendJob) -> Result<Vec<f64>> {
    let obstacle = match (&job.load, &job.method) {
        (None, _) => "A sender at its maximum rate has no schedule",
        (_, RateMethod::Hardware) => "Hardware rate control has frames waiting in the NIC",
        _ if job.standby_cpu.is_some() => "A standby core keeps its own copy of the schedule",
        _ if job.script.is_some() => "A script runs ahead of the schedule",
        _ if job.replay.is_some() => "A replay reads ahead of the schedule",
        (Some(load), _) => {
            let rate = |flow: &FlowJob| flow.load.as_ref().unwrap_or(load).rate_pps;
            return Ok(job.flows.iter().map(rate).collect());
        }
    };
    refuse!("{obstacle}, so its rate cannot change: stop it, and start again at the new rate.")
}

fn check_rates(rates_pps: &[f64], job: &SendJob, port: &PortInfo) -> Result<()> {
    let mut wire_bps = 0.0;
    for (&rate_pps, flow) in rates_pps.iter().zip(&job.flows) {
        mean_gap(rate_pps).map_err(|error| Error::Refused(error.to_string()))?;
        wire_bps += rate_pps * 8.0 * (flow.mean_size + WIRE_OVERHEAD as f64);
    }
    let line_share = port.link_bps.map_or(0.0, |link_bps| wire_bps / link_bps as f64);
    if line_share > 1.0 + LINE_RATE_ROUNDING {
        return refuse!(
            "That rate makes {:.1} % of the line rate of {}: give a lower one.",
            100.0 * line_share,
            port.name
        );
    }
    Ok(())
}

impl Sender<'_> {
    /// Whether there is a request that this core has not applied. None is during the warm-up.
    #[inline]
    pub(super) fn has_new_rate(&self, warm_up: bool) -> bool {
        self.direction.rate_requests.count.get() > self.report.rate_changes.len() as u64 && !warm_up
    }

    /// Applies the next request. `change` is the timetable's `change_rates`.
    #[cold]
    pub(super) fn apply_new_rate(&mut self, change: impl FnOnce(&[f64]) -> Option<(Time, u64)>) {
        let next = self.report.rate_changes.len();
        let Queued { request, rates_pps } =
            lock(&self.direction.rate_requests.queued)[next].clone();
        let Some((at_ns, sent)) = change(&rates_pps) else { return };
        let RateRequest { rate_pps, flow, late_after_ns } = request;
        self.report.rate_changes.push(RateChange { rate_pps, flow, at_ns, sent });
        self.late_after = late_after_ns.unwrap_or(self.late_after);
        self.lateness.threshold = lateness_threshold(Some(rates_pps.iter().sum()), self.share);
    }
}
