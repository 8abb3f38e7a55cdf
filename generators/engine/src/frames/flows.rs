//! Makes frames from templates: each flow's sizes and fields, then the script, then the checksums.

use gaplab_driver::{Claimed, Error, MAX_BATCH, PortInfo, Result, refuse};
use gaplab_ratecontrol::{Lane, Load, Merge, Pattern};
use gaplab_timestamping::checksum::settle_ipv4;
use gaplab_timestamping::ethernet::{FCS_LEN, MAX_SIZE, MIN_SIZE};
use gaplab_timestamping::probe::{self, Contents, Probe, Run};

use super::script::Script;
use super::{Maker, Rows, SHORTEST, Wish, mean_wire_time};
use crate::job::{ChecksumJob, FieldJob, FlowJob, SendJob};

const IPV4: std::ops::Range<usize> = 14..34;

impl FlowJob {
    /// Whether all that it names lies within its template, and that within its frames.
    fn is_sound(&self) -> bool {
        let fits = |offset: usize, len: usize| offset.saturating_add(len) <= self.template.len();
        let field_fits = |FieldJob { place, values }: &FieldJob| {
            matches!(place.width, 1 | 2 | 4 | 6 | 8)
                && fits(place.offset, place.width)
                && values.is_sound()
        };
        let checksum_fits = |sum: &ChecksumJob| {
            (sum.start..sum.end.unwrap_or(self.template.len()).saturating_sub(1))
                .contains(&sum.offset)
                && fits(0, sum.end.unwrap_or(0))
                && sum.pseudo.is_none_or(|ip| ip.start <= ip.end && fits(ip.end, 0))
        };
        let (smallest, largest) = self.sizes.bounds();
        self.sizes.is_sound()
            && self.template.len() >= SHORTEST
            && (MIN_SIZE.max(self.template.len() + FCS_LEN) as u64..=MAX_SIZE as u64)
                .contains(&smallest)
            && largest <= MAX_SIZE as u64
            && self.fields.iter().all(field_fits)
            && self.checksums.iter().all(checksum_fits)
            && self.lengths.iter().all(|length| fits(length.offset, 2) && fits(length.from, 0))
            && self.probe_bytes().is_none_or(|probe| fits(probe.end, 0))
    }

    pub(super) fn probe_bytes(&self) -> Option<std::ops::Range<usize>> {
        let end = |at| if at == probe::START { probe::END } else { at + probe::MOVED_LEN };
        self.probe_at.map(|at| at..end(at))
    }

    /// The innermost checksum over the probe. It keeps its own layer's sum the same, and so the
    /// outer ones need no change.
    pub(super) fn probe_guard(&self) -> Option<ChecksumJob> {
        self.checksums.iter().copied().find(|sum| sum.end.is_none())
    }

    /// What its probes say of their frames, unless a script changes that.
    pub(super) fn contents(&self) -> Contents {
        let Some(at) = self.probe_at else { return Contents::default() };
        let (smallest, largest) = self.sizes.bounds();
        let [small, large] = [smallest, largest].map(|size| {
            let mut frame = self.template.clone();
            frame.resize(size as usize - FCS_LEN, 0);
            self.settle_alone(&mut frame, size);
            Contents::of(&frame, at)
        });
        if small.is_irregular { small } else { large }
    }

    /// `head` is all of a frame of this `size` that is not zeros.
    fn settle_alone(&self, head: &mut [u8], size: u64) {
        let mut wish = Wish::default();
        wish.frame.size = size as u16;
        let len = head.len();
        let mut rows = Rows { bytes: head, stride: len, reach: len, are_irregular: false };
        self.settle(&mut rows, &[wish], true);
    }

    /// Sets the lengths and checksums of frames with this flow's headers, each in one short loop.
    #[inline(always)]
    fn settle(&self, rows: &mut Rows, wishes: &[Wish], may_resize: bool) {
        let lens = || wishes.iter().map(|wish| usize::from(wish.frame.size) - FCS_LEN);
        for length in self.lengths.iter().filter(|_| may_resize) {
            for (row, len) in rows.each().zip(lens()) {
                row[length.offset..][..2]
                    .copy_from_slice(&((len - length.from) as u16).to_be_bytes());
            }
        }
        for sum in &self.checksums {
            if sum.end == Some(sum.start + IPV4.len()) {
                rows.each().take(wishes.len()).for_each(|row| settle_ipv4(&mut row[sum.start..]));
            } else {
                rows.each().zip(lens()).for_each(|(row, len)| sum.settle(row, len));
            }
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

/// With the probe's fixed bytes, and settled for the smallest size.
fn template_of(job: &FlowJob, len: usize, tag: u16) -> Vec<u8> {
    let mut template = job.template.clone();
    template.resize(len, 0);
    if let Some(bytes) = job.probe_bytes() {
        let fixed = &mut template[bytes][probe::CHANGING_LEN..];
        fixed.copy_from_slice(&Probe::fixed_bytes(tag)[..fixed.len()]);
    }
    job.settle_alone(&mut template, job.sizes.bounds().0);
    template
}

impl Flow<'_> {
    /// Gives its next frames their fields and sizes. `values` is scratch as long as `wishes`.
    #[inline(always)]
    fn vary(&mut self, rows: &mut Rows, wishes: &mut [Wish], values: &mut [u64], seed: u64) {
        for field in self.fields {
            field.values.fill(values, self.number, seed);
            field.scatter(rows.each(), values);
        }
        if let Some(size) = self.size {
            wishes.iter_mut().for_each(|wish| wish.frame.size = size);
        } else {
            self.job.sizes.fill(values, self.number, seed);
            wishes.iter_mut().zip(&*values).for_each(|(wish, &size)| wish.frame.size = size as u16);
        }
        self.number += wishes.len() as u64;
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
    /// The present one, and one at its start.
    merges: [Merge; 2],
    script: Option<Script>,
    lane: Lane,
    seed: u64,
    values: [u64; MAX_BATCH],
}

impl<'a> Flows<'a> {
    pub fn new(job: &'a SendJob, port: &PortInfo, lane: Lane, tag: u16) -> Result<Flows<'a>> {
        if !job.flows.iter().all(FlowJob::is_sound) {
            return refuse!("The job's frame has no room for its fields, checksums and probe.");
        }
        let wire = |flow: &FlowJob| mean_wire_time(flow.mean_size, port);
        let any = Load { pattern: Pattern::Cbr, rate_pps: 1e6, seed: 0 };
        let load = |flow: &'a FlowJob| flow.load.as_ref().or(job.load.as_ref()).unwrap_or(&any);
        let loads: Vec<_> = job.flows.iter().map(|flow| (load(flow), wire(flow))).collect();
        let merge = Merge::new(&loads, lane).map_err(|error| Error::Refused(error.to_string()))?;
        let script = job.script.as_ref().map(|script| Script::new(script, job, port, lane));
        let shape = |flow: &FlowJob| {
            let is_alike = |other: &FlowJob| {
                other.lengths == flow.lengths && other.checksums == flow.checksums
            };
            job.flows.iter().position(is_alike).unwrap_or(0) as u16
        };
        let flow = |job: &'a FlowJob| {
            let size = (job.sizes.count == 1).then_some(job.sizes.bounds().0 as u16);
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
            merges: [merge.clone(), merge],
            script: script.transpose()?,
            lane,
            seed: job.seed,
            values: [0; MAX_BATCH],
        };
        flows.restart()?;
        Ok(flows)
    }

    #[inline(always)]
    fn copy_templates(&self, rows: &mut Rows, wishes: &[Wish]) {
        let len = self.template_len;
        let templates =
            wishes.iter().map(|wish| &self.templates[usize::from(wish.frame.flow) * len..][..len]);
        match (rows.reach, <[u8; SHORTEST]>::try_from(&self.templates[..])) {
            (SHORTEST, Ok(only)) => {
                rows.each().for_each(|row| row[..SHORTEST].copy_from_slice(&only))
            }
            (SHORTEST, _) => rows
                .each()
                .zip(templates)
                .for_each(|(row, one)| row[..SHORTEST].copy_from_slice(&one[..SHORTEST])),
            (reach, _) => rows.each().zip(templates).for_each(|(row, one)| {
                row[..len].copy_from_slice(one);
                if reach > len {
                    row[len..].fill(0);
                }
            }),
        }
    }

    /// The one flow's, if its frames can be written straight into a port's buffers.
    pub fn plain(&self) -> Option<Plain<'a>> {
        let [Flow { job, size: Some(size), number, .. }] = &self.flows[..] else { return None };
        let template = &self.templates;
        let is_plain = self.script.is_none()
            && job.probe_at == Some(probe::START)
            && matches!(job.checksums[..], [sum] if (sum.start, sum.end) == (IPV4.start, Some(IPV4.end)));
        is_plain.then(|| Plain {
            fields: &job.fields,
            contents: job.contents(),
            template: [&template[..], &vec![0; usize::from(*size) - FCS_LEN - template.len()]]
                .concat(),
            varies_ip: job.fields.iter().any(|field| IPV4.contains(&field.place.offset)),
            first_number: *number,
            seed: self.seed,
            values: [0; MAX_BATCH],
        })
    }
}

impl Maker for Flows<'_> {
    fn make(&mut self, rows: &mut Rows, wishes: &mut [Wish]) -> Result<usize> {
        let merge = &mut self.merges[0];
        for wish in wishes.iter_mut().filter(|_| self.needs_schedule) {
            let (at, flow) = merge.advance();
            (wish.at, wish.frame.flow) = (at, flow as u16);
        }
        self.copy_templates(rows, wishes);
        if let [flow] = &mut self.flows[..] {
            flow.vary(rows, wishes, &mut self.values[..wishes.len()], self.seed);
        } else {
            for (mut row, wish) in rows.apart().zip(wishes.iter_mut()) {
                let flow = &mut self.flows[usize::from(wish.frame.flow)];
                flow.vary(&mut row, std::slice::from_mut(wish), &mut [0], self.seed);
            }
        }
        let are_alike = !self.needs_schedule && !self.varies_sizes;
        let scripted =
            self.script.as_mut().map(|script| script.run(rows, wishes, are_alike)).transpose()?;
        let may_resize = self.varies_sizes || scripted.is_some_and(|did| did.resize);
        if !(may_resize || self.varies_fields || scripted.is_some()) {
            return Ok(wishes.len());
        }
        if self.has_one_shape {
            self.flows[0].job.settle(rows, wishes, may_resize);
        } else {
            for (mut row, wish) in rows.apart().zip(wishes.iter()) {
                let shape = self.flows[usize::from(wish.frame.flow)].shape;
                self.flows[usize::from(shape)].job.settle(
                    &mut row,
                    std::slice::from_ref(wish),
                    may_resize,
                );
            }
        }
        Ok(wishes.len())
    }

    fn restart(&mut self) -> Result<()> {
        self.merges[0] = self.merges[1].clone();
        self.flows.iter_mut().for_each(|flow| flow.number = self.lane.vary(0));
        self.script.as_mut().map_or(Ok(()), Script::restart)
    }

    fn needs_rehearsal(&self) -> bool {
        self.script.is_some()
    }
}

/// The shortcut for one flow of one size over IPv4: all but the changing bytes stay in the buffers.
pub struct Plain<'a> {
    /// What every buffer must hold before `fill`.
    pub template: Vec<u8>,
    fields: &'a [FieldJob],
    contents: Contents,
    varies_ip: bool,
    first_number: u64,
    seed: u64,
    values: [u64; MAX_BATCH],
}

impl Plain<'_> {
    /// Makes `batch` the frames from `sequence` on.
    #[inline]
    pub fn fill(&mut self, batch: &mut Claimed, probe: Probe, sequence: u64) {
        let values = &mut self.values[..batch.len()];
        for field in self.fields {
            field.values.fill(values, self.first_number + sequence, self.seed);
            field.scatter(batch.heads::<SHORTEST>().map(|head| &mut head[..]), values);
        }
        let (mut left, tail_len) = (batch.len(), self.template.len() - probe::END);
        let (mut heads, mut sequence) = (batch.heads::<SHORTEST>(), sequence as u32);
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
