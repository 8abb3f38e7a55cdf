//! Gets records from a hot loop into a file: a ring in between, and a thread that writes.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use gaplab_driver::{Context, Result, refuse};
use rtrb::{Consumer, Producer, RingBuffer};

const RING_BYTES: usize = 32 << 20;
const WRITE_INTERVAL: Duration = Duration::from_millis(2);

/// For a format whose header holds a count: the header for this many bytes of records.
pub type Recount = fn(u64) -> Vec<u8>;

pub struct Spool {
    ring: Producer<u8>,
    writer: JoinHandle<io::Result<()>>,
    path: PathBuf,
}

/// Refuses a file that already holds something.
pub fn create_fresh(path: &Path, header: &[u8]) -> Result<File> {
    let shown = path.display();
    let mut file = match File::options().write(true).create(true).truncate(false).open(path) {
        Ok(file) => file,
        Err(cause) => return refuse!("Cannot create {shown} ({cause}): choose another place."),
    };
    if file.metadata().is_ok_and(|about| about.len() > 0) {
        return refuse!("{shown} exists, and is never overwritten: choose another name.");
    }
    file.write_all(header).context(format_args!("write {shown}"))?;
    Ok(file)
}

impl Spool {
    pub fn create(path: &Path, header: &[u8], recount: Option<Recount>) -> Result<Spool> {
        let file = create_fresh(path, header)?;
        let (mut ring, mut drain) = RingBuffer::new(RING_BYTES);
        // One lap now, so that the hot loop meets no page fault.
        ring.write_chunk(RING_BYTES).expect("the ring is empty").commit_all();
        drain.read_chunk(RING_BYTES).expect("the ring is full").commit_all();
        let writer = thread::spawn(move || write_until_abandoned(drain, file, recount));
        Ok(Spool { ring, writer, path: path.to_owned() })
    }

    /// Takes all of `records`, or none if the file has fallen too far behind.
    #[inline]
    pub fn offer(&mut self, records: &[u8]) -> bool {
        self.ring.push_entire_slice(records).is_ok()
    }

    /// The writer has given up; `finish` says why.
    #[inline]
    pub fn is_broken(&self) -> bool {
        self.ring.is_abandoned()
    }

    pub fn finish(self) -> Result<()> {
        drop(self.ring);
        let written = self.writer.join().expect("the writer does not panic");
        written.context(format_args!("write {}", self.path.display()))
    }
}

fn write_until_abandoned(
    mut ring: Consumer<u8>,
    mut file: File,
    recount: Option<Recount>,
) -> io::Result<()> {
    let mut written = 0;
    loop {
        let last_round = ring.is_abandoned();
        std::sync::atomic::fence(std::sync::atomic::Ordering::Acquire);
        let chunk = ring.read_chunk(ring.slots()).expect("that many are there");
        let (first, second) = chunk.as_slices();
        file.write_all(first).and_then(|()| file.write_all(second))?;
        let length = chunk.len();
        chunk.commit_all();
        written += length as u64;
        if let Some(recount) = recount.filter(|_| length > 0) {
            file.write_all_at(&recount(written), 0)?;
        }
        if last_round {
            return Ok(());
        }
        if length < RING_BYTES / 16 {
            thread::sleep(WRITE_INTERVAL);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_reach_the_file_in_order_under_a_header_that_counts_them() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("records");
        let header = |bytes: u64| bytes.to_le_bytes().to_vec();
        let mut spool = Spool::create(&path, &header(0), Some(header)).unwrap();
        let mut expected = header(4_000);
        for number in 0..1_000u32 {
            assert!(spool.offer(&number.to_le_bytes()));
            expected.extend(number.to_le_bytes());
        }
        assert!(!spool.offer(&vec![0; RING_BYTES + 1]), "a batch goes in whole, or not at all");
        spool.finish().unwrap();
        assert_eq!(std::fs::read(&path).unwrap(), expected);
        assert!(Spool::create(&path, &[], None).is_err(), "it overwrites nothing");
    }

    #[test]
    fn a_full_disk_breaks_the_spool_and_shows_at_its_end() {
        let mut spool = Spool::create(Path::new("/dev/full"), &[], None).unwrap();
        assert!(spool.offer(b"record"));
        while !spool.is_broken() {
            thread::sleep(WRITE_INTERVAL);
        }
        assert!(spool.finish().is_err());
    }
}
