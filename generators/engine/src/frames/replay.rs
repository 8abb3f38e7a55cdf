//! Makes frames from a capture. A thread of its own reads ahead, so that no disk holds the sender
//! up.

use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use gaplab_driver::{Error, PortInfo, Result};
use gaplab_protocol::job::{ReplayJob, SendJob};
use gaplab_ratecontrol::{Merge, QueueShare};
use gaplab_timestamping::Time;
use gaplab_timestamping::ethernet::FCS_LEN;
use rtrb::{Consumer, Producer, RingBuffer};

use super::playlist::{self, Entry};
use super::{Generator, Rows, StagedFrame, mean_wire_time};

const AHEAD_BYTES: usize = 16 << 20;
const AHEAD_FRAMES: usize = 1 << 17;
const PAUSE: Duration = Duration::from_micros(100);
const PAUSE_WHEN_FULL: Duration = Duration::from_millis(1);

struct Label {
    at: Time,
    captured: u16,
    size: u16,
}

struct Reading {
    labels: Consumer<Label>,
    bytes: Consumer<u8>,
    reader: JoinHandle<Result<()>>,
}

pub struct Replay<'a> {
    job: &'a ReplayJob,
    /// None if the capture's own times count.
    merge: Option<Merge>,
    merge_at_start: Option<Merge>,
    /// None after the last frame.
    reading: Option<Reading>,
}

impl<'a> Replay<'a> {
    pub fn new(job: &'a ReplayJob, send: &SendJob, port: &PortInfo) -> Result<Replay<'a>> {
        let load = send.load.as_ref().filter(|_| job.speed.is_none());
        let merge = load.map(|load| {
            Merge::new(&[(load, mean_wire_time(send.mean_size, port))], QueueShare::ONLY)
        });
        let merge = merge.transpose().map_err(|error| Error::Refused(error.to_string()))?;
        let mut replay = Replay { job, merge_at_start: merge.clone(), merge, reading: None };
        replay.restart().map(|()| replay)
    }
}

impl Generator for Replay<'_> {
    fn make(&mut self, rows: &mut Rows, staged: &mut [StagedFrame]) -> Result<usize> {
        let Some(Reading { labels, bytes, reader }) = &mut self.reading else { return Ok(0) };
        while labels.is_empty() && !reader.is_finished() {
            thread::sleep(PAUSE);
        }
        let mut made = 0;
        for (row, entry) in rows.each().zip(staged) {
            let Ok(label) = labels.pop() else { break };
            let (captured, rest) =
                row[..usize::from(label.size) - FCS_LEN].split_at_mut(label.captured.into());
            bytes.pop_entire_slice(captured).expect("the bytes come before their label");
            rest.fill(0);
            for (address, mac) in row.chunks_exact_mut(6).zip([self.job.to_mac, self.job.from_mac])
            {
                if let Some(mac) = mac {
                    address.copy_from_slice(&mac);
                }
            }
            (entry.at, _) = self.merge.as_mut().map_or((label.at, 0), Merge::advance);
            entry.frame.size = label.size;
            made += 1;
        }
        match self.reading.take_if(|_| made == 0) {
            Some(ended) => ended.reader.join().expect("the reader does not panic").map(|()| 0),
            None => Ok(made),
        }
    }

    fn restart(&mut self) -> Result<()> {
        self.merge.clone_from(&self.merge_at_start);
        let (labels_in, labels) = RingBuffer::new(AHEAD_FRAMES);
        let (bytes_in, bytes) = RingBuffer::new(AHEAD_BYTES);
        let (job, (is_ahead, wait)) = (self.job.clone(), sync_channel(0));
        let reader = thread::spawn(move || read_ahead(&job, labels_in, bytes_in, is_ahead));
        // Ends when the reader lets go of the channel.
        let _ = wait.recv();
        self.reading = Some(Reading { labels, bytes, reader });
        Ok(())
    }
}

/// Every time is reckoned from the start, so that no loop can drift. Drops `is_ahead` once it is.
fn read_ahead(
    job: &ReplayJob,
    mut labels: Producer<Label>,
    mut ring: Producer<u8>,
    is_ahead: SyncSender<()>,
) -> Result<()> {
    let (mut is_ahead, mut origin) = (Some(is_ahead), Time::ZERO);
    let speed = job.speed.unwrap_or(1.0);
    let scaled = |time: Time| {
        if speed == 1.0 { time } else { Time::from_nanos_f64(time.nanos_f64() / speed) }
    };
    let is_wanted = std::cell::Cell::new(true);
    for _ in (0..job.loops.unwrap_or(u64::MAX)).take_while(|_| is_wanted.get()) {
        let pass_on = |Entry { at, bytes, size }: Entry| {
            while is_wanted.get() && (labels.is_full() || ring.push_entire_slice(bytes).is_err()) {
                is_ahead = None;
                is_wanted.set(!labels.is_abandoned());
                thread::sleep(PAUSE_WHEN_FULL);
            }
            let label =
                Label { at: origin + scaled(at), captured: bytes.len() as u16, size: size as u16 };
            let _ = labels.push(label);
        };
        let contents = playlist::read(&job.playlist, pass_on, || is_wanted.get())?;
        if contents.frames == 0 {
            break;
        }
        // The next loop begins a mean gap after this one's last frame.
        origin += scaled(contents.span_ns + contents.span_ns / (contents.frames - 1).max(1));
    }
    Ok(())
}
