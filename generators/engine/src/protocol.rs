//! Commands in and events out, one JSON object a line.

use std::fs::File;
use std::io::{self, BufRead, Write};
use std::sync::mpsc::Sender;

use gaplab_driver::pci::PciFacts;
use gaplab_driver::vfio::binding::BindRequest;
use gaplab_driver::{Context, Error, PortInfo, PortOptions, Result};
use gaplab_sim::LabSpec;
use serde::{Deserialize, Serialize};

use crate::host::HostFacts;
use crate::inventory::Entry;
use crate::job::Job;
use crate::run::JobReport;

#[derive(Debug, Deserialize)]
#[serde(tag = "command", rename_all = "kebab-case", deny_unknown_fields)]
pub enum Command {
    Describe,
    List,
    Bind {
        request: BindRequest,
    },
    Unbind {
        nic: String,
    },
    /// As `bind`, until `return` or the engine's end.
    Borrow {
        request: BindRequest,
    },
    Return,
    /// Closes any open ports, and opens these.
    Open {
        ports: Vec<PortRequest>,
        /// What stands around them, if they are simulated.
        simulation: Option<LabSpec>,
    },
    /// Writes each of an OSNT card's addresses that has a value, and reads the others.
    Registers {
        card: String,
        accesses: Vec<(u32, Option<u32>)>,
        /// The writes that put the card back, if no such command follows.
        #[serde(default)]
        if_killed: Vec<(u32, u32)>,
    },
    Job {
        job: Box<Job>,
    },
    Start,
    /// The sender on another engine has ended, after so many packets.
    Drain {
        sent: u64,
    },
    Stop,
    Heartbeat,
    /// The same as the end of the input, for a channel that cannot be half closed.
    Quit,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PortRequest {
    pub name: String,
    #[serde(default)]
    pub options: PortOptions,
}

#[derive(Serialize)]
#[serde(tag = "event", rename_all = "kebab-case")]
pub enum Event<'a> {
    Hello { version: &'a str },
    Host(HostFacts),
    Listed { nics: Vec<Entry> },
    Moved(PciFacts),
    Returned,
    Opened { ports: Vec<&'a PortInfo> },
    Read { values: Vec<u32> },
    Ready { misplaced_share: Option<f64>, spare_cpus: Vec<usize> },
    Progress { sent: u64, received: u64 },
    Done(&'a JobReport),
    Refused { message: String },
    Failed { message: String },
}

impl From<Error> for Event<'_> {
    fn from(error: Error) -> Self {
        match error {
            Error::Refused(message) => Event::Refused { message },
            Error::Failed(message) => Event::Failed { message },
        }
    }
}

/// What wakes the main thread.
pub enum Input {
    Command(serde_json::Result<Command>),
    Ended,
    WorkerDone,
}

pub fn read_commands(inputs: &Sender<Input>) {
    for line in io::stdin().lock().lines().map_while(io::Result::ok) {
        let command = serde_json::from_str(&line);
        if matches!(command, Ok(Command::Quit)) || inputs.send(Input::Command(command)).is_err() {
            break;
        }
    }
    // The main thread may be gone already.
    let _ = inputs.send(Input::Ended);
}

pub struct Events(File);

impl Events {
    /// Takes standard output for itself, since DPDK prints there.
    pub fn take_stdout() -> Result<Events> {
        let private = nix::unistd::dup(io::stdout()).context("copy standard output")?;
        nix::unistd::dup2_stdout(io::stderr()).context("redirect standard output")?;
        Ok(Events(private.into()))
    }

    /// If nobody listens any more, the end of the input says so too.
    pub fn emit(&self, event: &Event) {
        let line = serde_json::to_string(event).expect("events have only string keys") + "\n";
        let _ = (&self.0).write_all(line.as_bytes());
    }
}
