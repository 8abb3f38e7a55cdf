//! Reads a file on a thread of its own, so that one core decodes while another counts.

use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, SyncSender};
use std::time::{Duration, Instant};
use std::{io, mem, thread};

use crate::open::open;
use crate::{FileFacts, Packet, ReadError, ReadOptions};

/// Enough that waking the other thread costs little.
const BATCH: usize = 16 << 10;
const BATCHES_AHEAD: usize = 4;
const TICK: Duration = Duration::from_millis(100);
/// Ctrl-C also ends the program that fills our pipe, whose last packets are worth this wait.
const GRACE: Duration = Duration::from_millis(300);

type Batch = Result<(Vec<Packet>, FileFacts), ReadError>;

/// Tells the caller of the progress now and then, and lets it stop the reading.
pub struct Progress<'a> {
    should_continue: &'a mut dyn FnMut(u64) -> bool,
    packets: u64,
    last_report: Instant,
    stopped: bool,
}

impl<'a> Progress<'a> {
    /// `should_continue` gets the number of packets so far.
    pub fn new(should_continue: &'a mut dyn FnMut(u64) -> bool) -> Progress<'a> {
        Progress { should_continue, packets: 0, last_report: Instant::now(), stopped: false }
    }

    fn allows_more(&mut self) -> bool {
        if !self.stopped && self.last_report.elapsed() >= TICK {
            self.stopped = !(self.should_continue)(self.packets);
            self.last_report = Instant::now();
        }
        !self.stopped || self.last_report.elapsed() < GRACE
    }
}

pub struct PacketReader {
    pub path: PathBuf,
    /// As of the latest batch.
    pub facts: FileFacts,
    batch: Vec<Packet>,
    full: Receiver<Batch>,
    spent: Sender<Vec<Packet>>,
    reader: Option<thread::JoinHandle<()>>,
}

fn read_batches(
    path: &Path,
    options: &ReadOptions,
    full: &SyncSender<Batch>,
    spent: &Receiver<Vec<Packet>>,
) -> Result<(), ReadError> {
    let (mut source, mut more) = (open(path, options)?, true);
    // A pipe may fall silent, so what it has given is passed on at once.
    let least = if path.is_file() { BATCH } else { 1 };
    // A spent batch lies in the other core's cache. Small writes would wait for each line of it,
    // which halves the speed where the cores share no cache; one large copy does not.
    let mut fresh = Vec::new();
    while more {
        let mut batch = spent.try_recv().unwrap_or_default();
        batch.clear();
        while more && batch.len() < least {
            more = source.read_some(&mut fresh)?;
            batch.append(&mut fresh);
        }
        more &= full.send(Ok((batch, source.facts()))).is_ok();
    }
    Ok(())
}

impl PacketReader {
    pub fn start(path: &Path, options: &ReadOptions) -> PacketReader {
        let (to_full, full) = mpsc::sync_channel(BATCHES_AHEAD);
        let (spent, from_spent) = mpsc::channel();
        let (own_path, options) = (path.to_owned(), options.clone());
        // Not scoped: a read from a silent pipe must not hold up a caller who has stopped.
        let reader = Some(thread::spawn(move || {
            if let Err(error) = read_batches(&own_path, &options, &to_full, &from_spent) {
                _ = to_full.send(Err(error));
            }
        }));
        let (path, facts) = (path.to_owned(), FileFacts::default());
        PacketReader { path, facts, batch: Vec::new(), full, spent, reader }
    }

    #[inline]
    pub fn batch(&self) -> &[Packet] {
        &self.batch
    }

    /// Moves on to the next batch. False at the end, or once the caller has stopped it.
    pub fn advance(&mut self, progress: &mut Progress) -> Result<bool, ReadError> {
        _ = self.spent.send(mem::take(&mut self.batch));
        while progress.allows_more() {
            match self.full.recv_timeout(TICK) {
                Ok(batch) => {
                    (self.batch, self.facts) = batch?;
                    progress.packets += self.batch.len() as u64;
                    return Ok(true);
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => {
                    // A panic must not pass for the end of the file.
                    let outcome = self.reader.take().map_or(Ok(()), thread::JoinHandle::join);
                    outcome.map_err(|_| io::Error::other("gaplab's reader failed"))?;
                    break;
                }
            }
        }
        Ok(false)
    }
}
