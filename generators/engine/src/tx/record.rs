//! Writes a simulated wire to a capture file. Virtual time waits for the disk.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use gaplab_capture::CaptureFormat;
use gaplab_driver::{Context, Result};
use gaplab_sim::{Simulation, Tap};
use gaplab_timestamping::Time;

use crate::spool::create_fresh;

const FLUSH_BYTES: usize = 256 << 10;

pub struct Recording {
    format: CaptureFormat,
    path: PathBuf,
    pending: Vec<u8>,
    /// The first error ends the writing.
    file: io::Result<File>,
}

impl Recording {
    pub fn start(simulation: &Simulation, port: usize, path: &Path) -> Result<()> {
        let format = CaptureFormat::for_path(path);
        let file = Ok(create_fresh(path, &format.header(true))?);
        let recording = Recording { format, path: path.to_owned(), pending: Vec::new(), file };
        simulation.set_tap(port, Some(Box::new(recording)));
        Ok(())
    }

    fn flush(&mut self) {
        if let Ok(Err(error)) = self.file.as_mut().map(|file| file.write_all(&self.pending)) {
            self.file = Err(error);
        }
        self.pending.clear();
    }
}

impl Tap for Recording {
    fn see(&mut self, first_bit: Time, frame: &[u8]) {
        self.format.append(&mut self.pending, first_bit, frame, frame.len() as u32);
        if self.pending.len() >= FLUSH_BYTES {
            self.flush();
        }
    }

    fn finish(mut self: Box<Self>) -> Result<()> {
        self.flush();
        self.file.map(drop).context(format_args!("write {}", self.path.display()))
    }
}
