//! Writes what differs from frame to frame: the probe, the varied fields, their checksums.
//!
//! All of it follows from the sequence number alone, so any thread can write any frame.
//! The work goes field by field over a batch, which keeps each loop short and free of branches.

use std::ops::Range;

use gaplab_driver::{Claimed, MAX_BATCH, Marks, Result, refuse};
use gaplab_timestamping::Time;
use gaplab_timestamping::probe::{self, PTP_UDP_LEN, Probe, PtpForm};

use crate::job::{ChecksumJob, FieldJob, FrameJob};
use crate::stamps::{Gate, Sampling};

type Column = [u64; MAX_BATCH];

/// The parts of a batch's frames that hold the headers and the probe.
pub trait Heads {
    fn count(&self) -> usize;
    fn each(&mut self) -> impl Iterator<Item = &mut [u8; probe::END]>;
}

impl Heads for Claimed<'_> {
    #[inline]
    fn count(&self) -> usize {
        self.len()
    }

    #[inline]
    fn each(&mut self) -> impl Iterator<Item = &mut [u8; probe::END]> {
        self.heads()
    }
}

pub const HEAD: usize = 64;

/// A frame's first cache line, made ready apart from its buffer.
#[derive(Clone, Copy)]
#[repr(align(64))]
pub struct Head(pub [u8; HEAD]);

impl Head {
    pub fn of(frame: &[u8]) -> Head {
        Head(std::array::from_fn(|at| frame.get(at).copied().unwrap_or(0)))
    }
}

impl Heads for [Head] {
    #[inline]
    fn count(&self) -> usize {
        self.len()
    }

    #[inline]
    fn each(&mut self) -> impl Iterator<Item = &mut [u8; probe::END]> {
        self.iter_mut().map(|head| head.0.first_chunk_mut().expect("a head holds the probe"))
    }
}

struct Checksum {
    place: ChecksumJob,
    /// Of all that it covers, with the varied fields zero.
    base: u64,
    sums: Column,
}

pub struct Frames {
    template: Vec<u8>,
    pub probe: Probe,
    fields: Vec<FieldJob>,
    checksums: Vec<Checksum>,
    seed: u64,
    values: Column,
    sampling: Option<Sampling>,
}

impl Frames {
    pub fn new(job: &FrameJob, probe: Probe, sampling: Option<Sampling>) -> Result<Frames> {
        let in_headers = |offset: usize, width: usize| offset.saturating_add(width) <= probe::START;
        let field_fits = |field: &FieldJob| {
            let top = field.first.checked_add(field.count.wrapping_sub(1));
            matches!(field.width, 1 | 2 | 4 | 6)
                && in_headers(field.offset, field.width)
                && top.is_some_and(|top| field.count > 0 && top >> (8 * field.width) == 0)
        };
        let checksum_fits = |sum: &ChecksumJob| {
            in_headers(sum.offset, 2) && sum.start <= sum.end && in_headers(sum.end, 0)
        };
        if job.template.len() < probe::END
            || !job.fields.iter().all(field_fits)
            || !job.checksums.iter().all(checksum_fits)
        {
            return refuse!("The job's frame has no room for its fields, checksums and probe.");
        }
        let mut template = job.template.clone();
        probe.write(&mut template);
        job.fields.iter().for_each(|field| template[field.offset..][..field.width].fill(0));
        job.checksums.iter().for_each(|sum| template[sum.offset..][..2].fill(0));
        let mut checksums = Vec::new();
        for &place in &job.checksums {
            let base = sum_of(&template[place.start..place.end]);
            template[place.offset..][..2].copy_from_slice(&fold(base).to_be_bytes());
            if job.fields.iter().any(|field| covers(&place, field)) {
                checksums.push(Checksum { place, base, sums: [0; MAX_BATCH] });
            }
        }
        let (fields, seed) = (job.fields.clone(), job.seed);
        Ok(Frames { template, probe, fields, checksums, seed, values: [0; MAX_BATCH], sampling })
    }

    /// What every buffer must hold before `write`.
    pub fn template(&self) -> &[u8] {
        &self.template
    }

    /// As `write`, for buffers that go to the port as they are.
    #[inline]
    pub fn fill(&mut self, batch: &mut Claimed, sequence: u64, sent: Option<Time>, gate: &Gate) {
        if self.sampling.is_some() {
            // An earlier probe may have left its disguise here.
            let headers = &self.template[..probe::START];
            batch.each().for_each(|frame| frame[..probe::START].copy_from_slice(headers));
        }
        self.write(batch, sequence, sent);
        self.ask_for_stamps(batch, sequence..sequence + batch.len() as u64, Some, gate);
    }

    /// Makes probes for the NICs of some of `frames`, which are written. `place_of` finds the nth.
    #[inline]
    pub fn ask_for_stamps(
        &self,
        batch: &mut Claimed,
        frames: Range<u64>,
        place_of: impl Fn(usize) -> Option<usize>,
        gate: &Gate,
    ) {
        let Some(sampling) = self.sampling.filter(|_| !self.probe.warm_up) else { return };
        for sequence in sampling.among(frames.clone()) {
            let place = place_of((sequence - frames.start) as usize);
            let Some(place) = place.filter(|_| gate.enter(sequence)) else { continue };
            batch.mark(place, Marks::STAMP);
            let Some(form) = sampling.form else { continue };
            let least = if form == PtpForm::Udp { PTP_UDP_LEN } else { 0 };
            let frame = batch.resize(place, self.template.len().max(least));
            if frame.len() > self.template.len() {
                lengthen_udp(frame);
            }
            form.disguise(frame, sequence as u32);
        }
    }

    /// Makes `batch` the frames from `sequence` on.
    #[inline]
    pub fn write(&mut self, batch: &mut (impl Heads + ?Sized), sequence: u64, sent: Option<Time>) {
        let count = batch.count();
        let mut probe = Probe { sequence: sequence as u32, sent, ..self.probe };
        for frame in batch.each() {
            probe.write_changing(frame);
            probe.sequence = probe.sequence.wrapping_add(1);
        }
        for checksum in &mut self.checksums {
            checksum.sums[..count].fill(checksum.base);
        }
        for (field, stream) in self.fields.iter().zip(1..) {
            let values = &mut self.values[..count];
            if field.random {
                draw(values, field, sequence, mix(self.seed.wrapping_add(stream)));
            } else {
                count_up(values, field, sequence);
            }
            match field.width {
                1 => scatter::<1>(batch, field.offset, values),
                2 => scatter::<2>(batch, field.offset, values),
                4 => scatter::<4>(batch, field.offset, values),
                _ => scatter::<6>(batch, field.offset, values),
            }
            for checksum in self.checksums.iter_mut().filter(|sum| covers(&sum.place, field)) {
                // A field that ends in the middle of a 16-bit word weighs 256 times its value.
                let shift = (field.offset + field.width - checksum.place.start) % 2 * 8;
                let sums = checksum.sums.iter_mut().zip(&*values);
                sums.for_each(|(sum, value)| *sum += value << shift);
            }
        }
        for checksum in &mut self.checksums {
            let sums = &mut checksum.sums[..count];
            sums.iter_mut().for_each(|sum| *sum = fold(*sum).into());
            scatter::<2>(batch, checksum.place.offset, sums);
        }
    }
}

/// Has the IPv4 and UDP headers of a frame that has grown say so.
fn lengthen_udp(frame: &mut [u8]) {
    const IP: Range<usize> = 14..34;
    for (at, header) in [(IP.start + 2, IP.start), (IP.end + 4, IP.end)] {
        let length = (frame.len() - header) as u16;
        frame[at..][..2].copy_from_slice(&length.to_be_bytes());
    }
    frame[IP.start + 10..][..2].fill(0);
    let checksum = fold(sum_of(&frame[IP]));
    frame[IP.start + 10..][..2].copy_from_slice(&checksum.to_be_bytes());
}

/// Of big-endian 16-bit words.
fn sum_of(bytes: &[u8]) -> u64 {
    bytes.iter().zip([8, 0].iter().cycle()).map(|(&byte, shift)| u64::from(byte) << shift).sum()
}

fn covers(checksum: &ChecksumJob, field: &FieldJob) -> bool {
    (checksum.start..checksum.end).contains(&field.offset)
}

#[inline]
fn count_up(mut values: &mut [u64], field: &FieldJob, sequence: u64) {
    let mut position = sequence % field.count;
    while !values.is_empty() {
        let run = (field.count - position).min(values.len() as u64);
        let (before_wrap, rest) = values.split_at_mut(run as usize);
        before_wrap.iter_mut().zip(field.first + position..).for_each(|(out, value)| *out = value);
        (values, position) = (rest, 0);
    }
}

#[inline]
fn draw(values: &mut [u64], field: &FieldJob, sequence: u64, stream: u64) {
    for (out, sequence) in values.iter_mut().zip(sequence..) {
        *out = field.first + random_below(field.count, stream, sequence);
    }
}

/// The draw at `place` in a stream.
#[inline]
pub fn random_below(limit: u64, stream: u64, place: u64) -> u64 {
    let random = mix(stream.wrapping_add(place.wrapping_mul(0x9E37_79B9_7F4A_7C15)));
    ((u128::from(random) * u128::from(limit)) >> 64) as u64
}

/// One wide multiplication, folded: the output step of the wyrand generator.
#[inline]
fn mix(state: u64) -> u64 {
    let product = u128::from(state) * u128::from(state ^ 0xE703_7ED1_A0B4_28DB);
    product as u64 ^ (product >> 64) as u64
}

#[inline]
fn scatter<const WIDTH: usize>(batch: &mut (impl Heads + ?Sized), offset: usize, values: &[u64]) {
    assert!(offset <= probe::END - WIDTH);
    for (frame, value) in batch.each().zip(values) {
        frame[offset..offset + WIDTH].copy_from_slice(&value.to_be_bytes()[8 - WIDTH..]);
    }
}

/// The complement of a sum with its carries added back in.
#[inline]
fn fold(sum: u64) -> u16 {
    let sum = (sum.wrapping_add(sum.rotate_left(32)) >> 32) as u32;
    !((sum.wrapping_add(sum.rotate_left(16)) >> 16) as u16)
}
