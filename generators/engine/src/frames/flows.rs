//! Makes frames from templates: each flow's sizes and fields, then the script, then the checksums.

use gaplab_driver::{Claimed, Context, Error, MAX_BATCH, PortInfo, Result, refuse};
use gaplab_protocol::job::{ChecksumJob, FieldJob, FlowJob, SendJob};
use gaplab_ratecontrol::{Load, Merge, Pattern, QueueShare};
use gaplab_timestamping::Time;
use gaplab_timestamping::checksum::settle_ipv4;
use gaplab_timestamping::ethernet::{FCS_LEN, MAX_SIZE, MIN_SIZE};
use gaplab_timestamping::probe::{self, Contents, Probe, Run};

use super::script::Script;
use super::{Generator, Rows, SHORTEST, StagedFrame, checksum, mean_wire_time, values};

const IPV4: std::ops::Range<usize> = 14..34;

/// Whether all that it names lies within its template, and that within its frames.
fn is_sound(job: &FlowJob) -> bool {
    let fits = |offset: usize, len: usize| offset.saturating_add(len) <= job.template.len();
    let field_fits = |FieldJob { place, values: set }: &FieldJob| {
        matches!(place.width, 1 | 2 | 4 | 6 | 8)
            && fits(place.offset, place.width)
            && values::is_sound(set)
    };
    let checksum_fits = |sum: &ChecksumJob| {
        (sum.start..sum.end.unwrap_or(job.template.len()).saturating_sub(1)).contains(&sum.offset)
            && fits(0, sum.end.unwrap_or(0))
            && sum.pseudo.is_none_or(|ip| ip.start <= ip.end && fits(ip.end, 0))
    };
    let (smallest, largest) = values::bounds(&job.sizes);
    values::is_sound(&job.sizes)
        && job.template.len() >= SHORTEST
        && (MIN_SIZE.max(job.template.len() + FCS_LEN) as u64..=MAX_SIZE as u64).contains(&smallest)
        && largest <= MAX_SIZE as u64
        && job.fields.iter().all(field_fits)
        && job.checksums.iter().all(checksum_fits)
        && job.lengths.iter().all(|length| fits(length.offset, 2) && fits(length.start, 0))
        && probe_bytes(job).is_none_or(|probe| fits(probe.end, 0))
}

pub(super) fn probe_bytes(job: &FlowJob) -> Option<std::ops::Range<usize>> {
    let end = |at| if at == probe::START { probe::END } else { at + probe::MOVED_LEN };
    job.probe_at.map(|at| at..end(at))
}

/// The innermost checksum over the probe. It keeps its own layer's sum the same, and so the
/// outer ones need no change.
pub(super) fn probe_guard(job: &FlowJob) -> Option<ChecksumJob> {
    job.checksums.iter().copied().find(|sum| sum.end.is_none())
}

/// What its probes say of their frames, unless a script changes that.
pub(super) fn contents(job: &FlowJob) -> Contents {
    let Some(at) = job.probe_at else { return Contents::default() };
    let (smallest, largest) = values::bounds(&job.sizes);
    let [small, large] = [smallest, largest].map(|size| {
        let mut frame = job.template.clone();
        frame.resize(size as usize - FCS_LEN, 0);
        settle_alone(job, &mut frame, size);
        Contents::of(&frame, at)
    });
    if small.is_irregular { small } else { large }
}

/// `head` is all of a frame of this `size` that is not zeros.
fn settle_alone(job: &FlowJob, head: &mut [u8], size: u64) {
    let mut entry = StagedFrame::default();
    entry.frame.size = size as u16;
    let len = head.len();
    let mut rows = Rows { bytes: head, stride: len, reach: len, are_irregular: false };
    settle(job, &mut rows, &[entry], true);
}

/// Sets the lengths and checksums of frames with this flow's headers, each in one short loop.
#[inline(always)]
fn settle(job: &FlowJob, rows: &mut Rows, staged: &[StagedFrame], may_resize: bool) {
    let lens = || staged.iter().map(|entry| usize::from(entry.frame.size) - FCS_LEN);
    for length in job.lengths.iter().filter(|_| may_resize) {
        for (row, len) in rows.each().zip(lens()) {
            row[length.offset..][..2].copy_from_slice(&((len - length.start) as u16).to_be_bytes());
        }
    }
    for sum in &job.checksums {
        if sum.end == Some(sum.start + IPV4.len()) {
            rows.each().take(staged.len()).for_each(|row| settle_ipv4(&mut row[sum.start..]));
        } else {
            rows.each().zip(lens()).for_each(|(row, len)| checksum::settle(sum, row, len));
        }
    }
}

struct Flow<'a> {
    job: &'a FlowJob,
    fields: &'a [FieldJob],
    /// None if they vary.
    size: Option<u16>,
    /// The first flow with the same lengths and checksums.
    shape: u16,
    number: u64,
}

fn smallest_size(job: &FlowJob) -> u64 {
    let (smallest, _) = values::bounds(&job.sizes);
    smallest
}

/// With the probe's fixed bytes, and settled for the smallest size.
fn template_of(job: &FlowJob, len: usize, tag: u16) -> Vec<u8> {
    let mut template = job.template.clone();
    template.resize(len, 0);
    if let Some(bytes) = probe_bytes(job) {
        let fixed = &mut template[bytes][probe::CHANGING_LEN..];
        fixed.copy_from_slice(&Probe::fixed_bytes(tag)[..fixed.len()]);
    }
    settle_alone(job, &mut template, smallest_size(job));
    template
}

impl Flow<'_> {
    /// Gives its next frames their fields and sizes. `values` is scratch as long as `staged`.
    #[inline(always)]
    fn vary(&mut self, rows: &mut Rows, staged: &mut [StagedFrame], values: &mut [u64], seed: u64) {
        for field in self.fields {
            values::fill(&field.values, values, self.number, seed);
            values::scatter(field.place, rows.each(), values);
        }
        if let Some(size) = self.size {
            staged.iter_mut().for_each(|entry| entry.frame.size = size);
        } else {
            values::fill(&self.job.sizes, values, self.number, seed);
            staged
                .iter_mut()
                .zip(&*values)
                .for_each(|(entry, &size)| entry.frame.size = size as u16);
        }
        self.number += staged.len() as u64;
    }
}

pub struct Flows<'a> {
    flows: Vec<Flow<'a>>,
    /// One after the other, and all as long as the longest.
    templates: Vec<u8>,
    template_len: usize,
    /// One flow that goes as fast as it can does not.
    needs_schedule: bool,
    has_one_shape: bool,
    varies_fields: bool,
    varies_sizes: bool,
    merge: Merge,
    merge_at_start: Merge,
    script: Option<Script>,
    share: QueueShare,
    seed: u64,
    values: [u64; MAX_BATCH],
}

impl<'a> Flows<'a> {
    pub fn new(
        job: &'a SendJob,
        port: &PortInfo,
        share: QueueShare,
        tag: u16,
    ) -> Result<Flows<'a>> {
        if !job.flows.iter().all(is_sound) {
            return refuse!("The job's frame has no room for its fields, checksums and probe.");
        }
        let wire = |flow: &FlowJob| mean_wire_time(flow.mean_size, port);
        let any = Load { pattern: Pattern::Cbr, rate_pps: 1e6, seed: 0 };
        let load = |flow: &'a FlowJob| flow.load.as_ref().or(job.load.as_ref()).unwrap_or(&any);
        let loads: Vec<_> = job.flows.iter().map(|flow| (load(flow), wire(flow))).collect();
        let merge = Merge::new(&loads, share).map_err(|error| Error::Refused(error.to_string()))?;
        let script = job.script.as_ref().map(|script| Script::new(script, job, port, share));
        let shape = |flow: &FlowJob| {
            let is_alike = |other: &FlowJob| {
                other.lengths == flow.lengths && other.checksums == flow.checksums
            };
            job.flows.iter().position(is_alike).unwrap_or(0) as u16
        };
        let flow = |job: &'a FlowJob| {
            let size = (job.sizes.count == 1).then_some(smallest_size(job) as u16);
            Flow { job, fields: &job.fields, size, shape: shape(job), number: 0 }
        };
        let flows: Vec<_> = job.flows.iter().map(flow).collect();
        let template_len = job.flows.iter().map(|flow| flow.template.len()).fold(0, usize::max);
        let mut flows = Flows {
            templates: job
                .flows
                .iter()
                .flat_map(|flow| template_of(flow, template_len, tag))
                .collect(),
            template_len,
            needs_schedule: job.keeps_times() || flows.len() > 1,
            has_one_shape: flows.iter().all(|flow| flow.shape == 0),
            varies_fields: flows.iter().any(|flow| !flow.fields.is_empty()),
            varies_sizes: flows.iter().any(|flow| flow.size.is_none()),
            flows,
            merge_at_start: merge.clone(),
            merge,
            script: script.transpose()?,
            share,
            seed: job.seed,
            values: [0; MAX_BATCH],
        };
        flows.restart()?;
        Ok(flows)
    }

    #[inline(always)]
    fn copy_templates(&self, rows: &mut Rows, staged: &[StagedFrame]) {
        let len = self.template_len;
        let templates = staged
            .iter()
            .map(|entry| &self.templates[usize::from(entry.frame.flow) * len..][..len]);
        match (rows.reach, <[u8; SHORTEST]>::try_from(&self.templates[..])) {
            (SHORTEST, Ok(only)) => {
                rows.each().for_each(|row| row[..SHORTEST].copy_from_slice(&only))
            }
            (SHORTEST, _) => rows
                .each()
                .zip(templates)
                .for_each(|(row, template)| row[..SHORTEST].copy_from_slice(&template[..SHORTEST])),
            (reach, _) => rows.each().zip(templates).for_each(|(row, template)| {
                row[..len].copy_from_slice(template);
                if reach > len {
                    row[len..].fill(0);
                }
            }),
        }
    }

    /// The one flow's, if its frames can be written straight into a port's buffers.
    pub fn plain(&self) -> Option<PlainFlow<'a>> {
        let [Flow { job, size: Some(size), number, .. }] = &self.flows[..] else { return None };
        let template = &self.templates;
        let is_plain = self.script.is_none()
            && job.probe_at == Some(probe::START)
            && matches!(job.checksums[..], [sum] if (sum.start, sum.end) == (IPV4.start, Some(IPV4.end)));
        is_plain.then(|| PlainFlow {
            fields: &job.fields,
            contents: contents(job),
            template: [&template[..], &vec![0; usize::from(*size) - FCS_LEN - template.len()]]
                .concat(),
            varies_ip: job.fields.iter().any(|field| IPV4.contains(&field.place.offset)),
            first_number: *number,
            seed: self.seed,
            values: [0; MAX_BATCH],
        })
    }
}

impl Generator for Flows<'_> {
    fn make(&mut self, rows: &mut Rows, staged: &mut [StagedFrame]) -> Result<usize> {
        if self.needs_schedule {
            for entry in staged.iter_mut() {
                let (at, flow) = self.merge.advance();
                (entry.at, entry.frame.flow) = (at, flow as u16);
            }
        }
        self.copy_templates(rows, staged);
        if let [flow] = &mut self.flows[..] {
            flow.vary(rows, staged, &mut self.values[..staged.len()], self.seed);
        } else {
            for (mut row, entry) in rows.apart().zip(staged.iter_mut()) {
                let flow = &mut self.flows[usize::from(entry.frame.flow)];
                flow.vary(&mut row, std::slice::from_mut(entry), &mut [0], self.seed);
            }
        }
        let are_alike = !self.needs_schedule && !self.varies_sizes;
        let scripted =
            self.script.as_mut().map(|script| script.run(rows, staged, are_alike)).transpose()?;
        let may_resize = self.varies_sizes || scripted.is_some_and(|effect| effect.sets_sizes);
        if !(may_resize || self.varies_fields || scripted.is_some()) {
            return Ok(staged.len());
        }
        if self.has_one_shape {
            settle(self.flows[0].job, rows, staged, may_resize);
        } else {
            for (mut row, entry) in rows.apart().zip(staged.iter()) {
                let shape = self.flows[usize::from(entry.frame.flow)].shape;
                settle(
                    self.flows[usize::from(shape)].job,
                    &mut row,
                    std::slice::from_ref(entry),
                    may_resize,
                );
            }
        }
        Ok(staged.len())
    }

    fn restart(&mut self) -> Result<()> {
        self.merge = self.merge_at_start.clone();
        for flow in &mut self.flows {
            flow.number = self.share.vary(0);
        }
        self.script.as_mut().map_or(Ok(()), Script::restart)
    }

    fn change_rates(
        &mut self,
        unsent: &[(Time, usize)],
        from: Time,
        rates_pps: &[f64],
    ) -> Result<()> {
        // Fields and sizes follow from a frame's number, so these frames come again as they were.
        for &(_, flow) in unsent {
            self.flows[flow].number -= 1;
        }
        self.merge.change_rates(unsent, from, rates_pps).context("change the rate")
    }

    fn needs_rehearsal(&self) -> bool {
        self.script.is_some()
    }
}

/// The shortcut for one flow of one size over IPv4: all but the changing bytes stay in the buffers.
pub struct PlainFlow<'a> {
    /// What every buffer must hold before `fill`.
    pub template: Vec<u8>,
    fields: &'a [FieldJob],
    contents: Contents,
    varies_ip: bool,
    first_number: u64,
    seed: u64,
    values: [u64; MAX_BATCH],
}

impl PlainFlow<'_> {
    /// Makes `batch` the frames from `sequence` on. `probe` has the number of the job's first.
    #[inline]
    pub fn fill(&mut self, batch: &mut Claimed, probe: Probe, sequence: u64) {
        let values = &mut self.values[..batch.len()];
        for field in self.fields {
            values::fill(&field.values, values, self.first_number + sequence, self.seed);
            values::scatter(
                field.place,
                batch.heads::<SHORTEST>().map(|head| &mut head[..]),
                values,
            );
        }
        let (mut left, tail_len) = (batch.len(), self.template.len() - probe::END);
        let (mut heads, mut sequence) =
            (batch.heads::<SHORTEST>(), probe.sequence.wrapping_add(sequence as u32));
        while left > 0 {
            let (mut run, room) = Run::from(Probe { sequence, ..probe }, self.contents);
            let count = room.min(left);
            for head in heads.by_ref().take(count) {
                if self.varies_ip {
                    settle_ipv4(&mut head[IPV4]);
                }
                head[probe::START..][..probe::CHANGING_LEN].copy_from_slice(&run.next(0, tail_len));
            }
            (left, sequence) = (left - count, sequence.wrapping_add(count as u32));
        }
    }
}
