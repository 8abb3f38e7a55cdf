//! Changes to the host that outlast a process. Each is noted in a locked file, so that the next
//! engine can take back what a killed one has left.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::Duration;

use nix::fcntl::{Flock, FlockArg};
use serde::{Deserialize, Serialize};

use crate::kernel::max_rate::MaxRate;
use crate::kernel::timestamps::TimestampingChange;
use crate::osnt::Registers;
use crate::pci::PciAddress;
use crate::vfio::binding::unbind;
use crate::{Error, Result};

/// Emptied at boot, which also undoes the changes.
const FOLDER: &str = "/run/gaplab/undo";
/// An engine that has the NIC open ends at the same moment as the one that has borrowed it.
const UNBIND_RETRIES: usize = 20;
const UNBIND_PAUSE: Duration = Duration::from_millis(100);

#[derive(Serialize, Deserialize)]
pub(crate) enum Change {
    Stamping(TimestampingChange),
    MaxRate(MaxRate),
    Binding(String),
    Registers { card: String, writes: Vec<(u32, u32)> },
}

impl Change {
    fn undo(&self) -> Result<()> {
        match self {
            Change::Stamping(setting) => setting.put_back(),
            Change::MaxRate(limit) => limit.put_back(),
            Change::Binding(nic) => {
                for _ in 0..UNBIND_RETRIES {
                    match unbind(nic) {
                        Err(Error::Refused(_)) => std::thread::sleep(UNBIND_PAUSE),
                        done => return done.map(drop),
                    }
                }
                unbind(nic)?;
            }
            Change::Registers { card, writes } => {
                let registers = Registers::open(card)?;
                for &(address, value) in writes {
                    registers.access(address, Some(value))?;
                }
            }
        }
        Ok(())
    }
}

/// Interfaces have their names only within a network namespace.
fn own_folder() -> Option<PathBuf> {
    Some(PathBuf::from(format!("{FOLDER}/{}", fs::metadata("/proc/self/ns/net").ok()?.ino())))
}

/// Takes its change back when it goes.
pub struct Undo {
    change: Option<Change>,
    /// None without root, which cannot write there.
    note: Option<(PathBuf, Flock<File>)>,
}

impl Undo {
    pub(crate) fn of(change: Change) -> Undo {
        let write_note = || {
            let folder = own_folder()?;
            fs::create_dir_all(&folder).ok()?;
            let (file, path) = tempfile::NamedTempFile::new_in(folder).ok()?.keep().ok()?;
            let locked = Flock::lock(file, FlockArg::LockExclusive).ok()?;
            serde_json::to_writer(&*locked, &change).ok().map(|()| (path, locked))
        };
        Undo { note: write_note(), change: Some(change) }
    }

    /// For a NIC that is about to be bound. One that is bound already stays so.
    pub fn of_binding(nic: &str) -> Option<Undo> {
        let is_free = !PciAddress::parse(nic)?.facts()?.is_taken();
        (is_free && nix::unistd::geteuid().is_root()).then(|| Undo::of(Change::Binding(nic.into())))
    }

    /// For an OSNT card, which these writes put back.
    pub fn of_registers(card: &str, writes: Vec<(u32, u32)>) -> Undo {
        Undo::of(Change::Registers { card: card.into(), writes })
    }

    /// If it fails, the note stays for the next engine.
    pub fn carry_out(&mut self) -> Result<()> {
        self.change.take().map_or(Ok(()), |change| change.undo())?;
        self.dismiss();
        Ok(())
    }

    pub fn dismiss(&mut self) {
        self.change = None;
        if let Some((path, _lock)) = self.note.take() {
            let _ = fs::remove_file(path);
        }
    }

    /// Takes back the changes whose engines are gone.
    pub fn leftovers() {
        let notes = own_folder().and_then(|folder| fs::read_dir(folder).ok());
        let abandoned = |path: PathBuf| {
            let locked =
                Flock::lock(File::open(&path).ok()?, FlockArg::LockExclusiveNonblock).ok()?;
            // Its owner may have finished with it while we opened it.
            let change = serde_json::from_reader(&*locked).ok().filter(|_| path.exists())?;
            Some(Undo { change: Some(change), note: Some((path, locked)) })
        };
        for note in notes.into_iter().flatten().flatten() {
            // Dropping an `Undo` carries it out.
            drop(abandoned(note.path()));
        }
    }
}

impl Drop for Undo {
    fn drop(&mut self) {
        if self.change.is_some() {
            let _ = self.carry_out();
        }
    }
}
