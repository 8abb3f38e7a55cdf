//! What one sending core has done, and the sum over several.

use gaplab_protocol::report::SendReport;
use gaplab_ratecontrol::GapDistance;

use crate::stall_log::Log;

pub struct SenderResult {
    /// Lacks what `into_report` adds.
    pub report: SendReport,
    pub(super) distance: Option<GapDistance>,
    pub(crate) log: Log,
}

impl SenderResult {
    /// For the cores of one direction.
    pub fn merged(self, other: SenderResult) -> SenderResult {
        SenderResult {
            report: merged_reports(self.report, other.report),
            distance: self.distance.zip(other.distance).map(|(ours, theirs)| ours.merged(theirs)),
            log: self.log.merged(other.log),
        }
    }

    pub fn into_report(self, limited_pps: Option<f64>) -> SendReport {
        SendReport {
            distance: self.distance.and_then(|gaps| gaps.distance()),
            limited_pps,
            stalls: self.log.stalls,
            longest_stall_ns: self.log.longest_stall,
            unlogged: self.log.unlogged,
            ..self.report
        }
    }
}

fn merged_reports(mut ours: SendReport, mut theirs: SendReport) -> SendReport {
    for (flow, more) in ours.flows.iter_mut().zip(&theirs.flows) {
        flow.sent += more.sent;
        flow.bytes += more.bytes;
    }
    // A core that had ended before a change had sent all its frames by then.
    if ours.rate_changes.len() < theirs.rate_changes.len() {
        std::mem::swap(&mut ours.rate_changes, &mut theirs.rate_changes);
        std::mem::swap(&mut ours.sent, &mut theirs.sent);
    }
    for (number, change) in ours.rate_changes.iter_mut().enumerate() {
        change.sent += theirs.rate_changes.get(number).map_or(theirs.sent, |same| same.sent);
    }
    let pacing = ours.pacing.zip(theirs.pacing).map(|(ours, theirs)| ours.merged(theirs));
    let longest = ours.elapsed_ns.max(theirs.elapsed_ns);
    SendReport {
        sent: ours.sent + theirs.sent,
        ending: ours.ending.max(theirs.ending),
        elapsed_ns: pacing.map_or(longest, |pacing| pacing.elapsed()),
        wire_lag_ns: ours.wire_lag_ns.max(theirs.wire_lag_ns),
        pacing,
        bursts: ours.bursts.merged(theirs.bursts),
        in_send_calls_ns: ours.in_send_calls_ns + theirs.in_send_calls_ns,
        covered: ours.covered + theirs.covered,
        failure: ours.failure.or(theirs.failure),
        frame_error: ours.frame_error.or(theirs.frame_error),
        ..ours
    }
}
