//! A receive queue's interrupt, and sleeping until one comes.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::eventfd::{EfdFlags, EventFd};

use crate::{Context, Hardware, Result, RxQueue};

/// A sleeper still has to notice a stop.
const LONGEST_SLEEP_MS: u16 = 100;

/// One MSI-X vector. Its clones share the descriptor and the count.
#[derive(Clone)]
pub(crate) struct Interrupt {
    event: Arc<EventFd>,
    count: Arc<AtomicU64>,
}

impl Interrupt {
    pub fn attach(hardware: &dyn Hardware, vectors: usize) -> Result<Vec<Interrupt>> {
        let new = |_| EventFd::from_flags(EfdFlags::EFD_NONBLOCK | EfdFlags::EFD_CLOEXEC);
        let events = (0..vectors).map(new).collect::<nix::Result<Vec<_>>>();
        let events = events.context("make an event descriptor")?;
        if vectors > 0 {
            hardware.attach_interrupts(&events.iter().map(AsFd::as_fd).collect::<Vec<_>>())?;
        }
        Ok(events
            .into_iter()
            .map(|event| Interrupt { event: event.into(), count: Arc::default() })
            .collect())
    }

    /// Counts the interrupts so far, so that the descriptor waits for the next.
    pub fn acknowledge(&self) -> BorrowedFd<'_> {
        self.count.fetch_add(self.event.read().unwrap_or(0), Ordering::Relaxed);
        self.event.as_fd()
    }

    pub fn total(all: &[Interrupt]) -> u64 {
        all.iter().map(|interrupt| interrupt.count.load(Ordering::Relaxed)).sum()
    }
}

/// Sleeps until one of the queues may have frames. Returns false at once if any is polled.
pub fn sleep_until_interrupt<'a>(queues: impl Iterator<Item = &'a mut Box<dyn RxQueue>>) -> bool {
    const MAX_QUEUES: usize = 2 * crate::port::MAX_QUEUES;
    let mut armed = arrayvec::ArrayVec::<PollFd, MAX_QUEUES>::new();
    for queue in queues {
        let Some(event) = queue.arm_interrupt() else { return false };
        armed.push(PollFd::new(event, PollFlags::POLLIN));
    }
    // However it ends, the caller looks at its queues again.
    let _ = poll(&mut armed, LONGEST_SLEEP_MS);
    true
}
