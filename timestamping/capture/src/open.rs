//! Recognises a file's format, and opens it as a source of packets.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::Path;

use nix::fcntl::{FcntlArg, fcntl};

use crate::formats::mscap::Mscap;
use crate::formats::osnt_log::OsntLog;
use crate::formats::samples::Samples;
use crate::frames::Container;
use crate::input::{Decoder, Input};
use crate::inspect::Capture;
use crate::neighbours::NeighbourCheck;
use crate::packets::PacketSource;
use crate::table::{self, Table};
use crate::{FileFacts, FrameReader, Packet, ReadError, ReadOptions};

const PIPE_BYTES: i32 = 1 << 20;

/// A file whose records hold no frames.
struct Records<D> {
    input: Input,
    decoder: D,
}

impl<D: for<'a> Decoder<Item<'a> = Packet>> PacketSource for Records<D> {
    fn read_some(&mut self, out: &mut Vec<Packet>) -> Result<bool, ReadError> {
        self.input.decode_some(&mut self.decoder, |packet| out.push(packet))
    }

    fn facts(&self) -> FileFacts {
        self.input.facts(&self.decoder)
    }
}

/// The path `-` is the standard input.
pub(crate) fn open(path: &Path, options: &ReadOptions) -> Result<Box<dyn PacketSource>, ReadError> {
    let file = if path == Path::new("-") {
        io::stdin().as_fd().try_clone_to_owned()?.into()
    } else {
        File::open(path)?
    };
    // A pipe's usual 64 KiB would have both ends wake each other all the time. Files refuse this.
    _ = fcntl(&file, FcntlArg::F_SETPIPE_SZ(PIPE_BYTES));
    let input = Input::new(file)?;
    let head = input.head();
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let is_mscap = [".mscap", ".mscap.gz", ".mscap.zst"].iter().any(|end| name.ends_with(end));
    let container = Container::recognise(head).filter(|_| !is_mscap);
    let is_table = container.is_none() && !is_mscap && table::is_text(head)?;
    if !is_table && (options.values.is_some() || options.unit.is_some()) {
        return Err(ReadError::Refused("is no table: leave out --values and --unit".into()));
    }
    if let Some(container) = container {
        let capture = Capture::new(FrameReader { input, container }, options)?;
        return Ok(Box::new(NeighbourCheck::new(capture)));
    }
    let mut takes_id = false;
    let source: Box<dyn PacketSource> = if let Some(samples) = Samples::recognise(head) {
        Box::new(Records { input, decoder: samples })
    } else if let Some(log) = OsntLog::recognise(head).filter(|_| is_table) {
        Box::new(Records { input, decoder: log })
    } else if is_table {
        let table = Table::new(head, options.values, options.unit).map_err(ReadError::Refused)?;
        Box::new(Records { input, decoder: table })
    } else {
        let mscap = Mscap::recognise(head, is_mscap).ok_or(ReadError::UnknownFormat)?;
        // MoonSniff has applied that option already.
        takes_id = true;
        Box::new(NeighbourCheck::new(Records { input, decoder: mscap }))
    };
    if options.stamps.is_some() || options.id.is_some() && !takes_id {
        return Err(ReadError::Refused("holds no frames: leave out --stamps and --id".into()));
    }
    Ok(source)
}
