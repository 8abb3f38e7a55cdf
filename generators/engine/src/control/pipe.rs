//! The line to the client: requests in and events out, each by a thread of its own.

use std::fs::File;
use std::io::{self, BufRead, Write};
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Instant;

use gaplab_driver::{Context, Result};
use gaplab_protocol::{Command, Event, Message, Request, RequestId};

use crate::state::lock;

/// What wakes the main thread.
pub enum Input {
    Request(Request),
    JobEnded(RequestId),
    Closed,
}

#[derive(Clone)]
pub struct Client {
    /// A client that reads nothing holds up only the writer, never a job's supervisor.
    messages: Sender<Message>,
    last_heard: Arc<Mutex<Instant>>,
}

impl Client {
    pub fn new(messages: Sender<Message>) -> Client {
        Client { messages, last_heard: Arc::new(Mutex::new(Instant::now())) }
    }

    pub fn emit(&self, id: impl Into<Option<RequestId>>, event: Event) {
        // If nobody listens any more, the end of the input says so too.
        let _ = self.messages.send(Message { id: id.into(), event });
    }

    pub fn last_heard(&self) -> Instant {
        *lock(&self.last_heard)
    }

    /// Passes on the requests on standard input, until it ends.
    pub fn read_requests(self, inputs: &Sender<Input>) {
        for line in io::stdin().lock().lines().map_while(io::Result::ok) {
            *lock(&self.last_heard) = Instant::now();
            match serde_json::from_str(&line) {
                Ok(Request { command: Command::Quit, .. }) => break,
                Ok(Request { command: Command::Heartbeat, .. }) => {}
                Ok(request) => _ = inputs.send(Input::Request(request)),
                Err(error) => {
                    let message = format!("The engine does not understand its command: {error}.");
                    self.emit(id_in(&line), Event::Refused { message });
                }
            }
        }
        let _ = inputs.send(Input::Closed);
    }
}

fn id_in(line: &str) -> Option<RequestId> {
    serde_json::from_str::<serde_json::Value>(line).ok()?.get("id")?.as_u64()
}

/// Takes standard output for the events alone, since DPDK prints there. The thread ends once all
/// copies of the client are gone.
pub fn start_writer() -> Result<(Client, JoinHandle<()>)> {
    let mut output = File::from(nix::unistd::dup(io::stdout()).context("copy standard output")?);
    nix::unistd::dup2_stdout(io::stderr()).context("redirect standard output")?;
    let (messages, unwritten) = channel();
    let writer = thread::spawn(move || {
        for message in unwritten {
            let line = serde_json::to_string::<Message>(&message).expect("events are plain data");
            let _ = output.write_all((line + "\n").as_bytes());
        }
    });
    Ok((Client::new(messages), writer))
}
