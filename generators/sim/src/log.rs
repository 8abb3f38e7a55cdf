//! The lab's log of what really happened, on true time. `docs/truth-test.md` has its columns.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use gaplab_driver::{Context, Result};
use gaplab_timestamping::Time;

use crate::impair::Damage;
use crate::stages::WireFrame;

/// Writes nothing unless it has a file. The first error ends the writing.
#[derive(Default)]
pub(crate) struct Log {
    file: Option<io::Result<BufWriter<File>>>,
}

impl Log {
    pub fn append_to(path: &Path) -> Result<Log> {
        let file = File::options().create(true).append(true).open(path);
        let file = file.context(format_args!("open {}", path.display()))?;
        Ok(Log { file: Some(Ok(BufWriter::new(file))) })
    }

    fn write(&mut self, event: &str, time: Time, [frame, size, detail]: [u64; 3]) {
        let Some(Ok(file)) = &mut self.file else { return };
        let picos = time.picos().unwrap_or(i64::MAX);
        if let Err(error) = writeln!(file, "{event},{picos},{frame},{size},{detail}") {
            self.file = Some(Err(error));
        }
    }

    /// Leaves out fillers, warm-up frames and those of try-outs, which have no number.
    #[inline]
    fn write_frame(&mut self, event: &str, frame: &WireFrame, detail: usize) {
        if let Some(number) = frame.number {
            self.write(event, frame.first_bit, [number, frame.bytes.len() as u64, detail as u64]);
        }
    }

    pub fn trial(&mut self, now: Time) {
        self.write("trial", now, [0; 3]);
    }

    pub fn stall(&mut self, start: Time, duration: Time) {
        self.write("stall", start, [0, 0, duration.picos().unwrap_or(i64::MAX) as u64]);
    }

    pub fn sent(&mut self, frame: &WireFrame, flow: u16) {
        self.write_frame("sent", frame, flow.into());
    }

    pub fn dropped(&mut self, frame: &WireFrame) {
        self.write_frame("dropped", frame, 0);
    }

    pub fn arrived(&mut self, frame: &WireFrame) {
        match frame.damage {
            None => self.write_frame("arrived", frame, 0),
            Some(Damage::Flipped { bit }) => self.write_frame("flipped", frame, bit),
            Some(Damage::Truncated { bytes }) => self.write_frame("truncated", frame, bytes),
        }
    }

    pub fn flush(&mut self) -> Result<()> {
        let flushed = match &mut self.file {
            None => Ok(()),
            Some(Ok(file)) => file.flush(),
            Some(Err(error)) => Err(error.kind().into()),
        };
        flushed.context("write the simulation's log")
    }
}
