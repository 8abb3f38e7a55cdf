//! The open ports. A job borrows the parts that it uses, and other jobs may have the rest.

use std::sync::{Mutex, MutexGuard, RwLock, RwLockReadGuard, RwLockWriteGuard, TryLockError};

use gaplab_driver::{
    Control, Counters, Port, PortInfo, Result, RxQueue, StampLatch, TxQueue, refuse,
};

use crate::state::lock;

pub type TxLoan<'a> = Loan<'a, Box<dyn TxQueue>>;
pub type RxLoan<'a> = Loan<'a, Box<dyn RxQueue>>;
pub type LatchLoan<'a> = Loan<'a, Box<dyn StampLatch>>;

/// Parts of one kind, by their numbers. Those on loan are None.
struct Pool<T> {
    slots: Mutex<Vec<Option<T>>>,
}

/// Goes back to its port when it is dropped.
pub struct Loan<'a, T> {
    pub parts: Vec<T>,
    pub numbers: Vec<usize>,
    pool: &'a Pool<T>,
}

impl<T> Pool<T> {
    fn new(parts: impl IntoIterator<Item = T>) -> Pool<T> {
        Pool { slots: Mutex::new(parts.into_iter().map(Some).collect()) }
    }

    fn size(&self) -> usize {
        lock(&self.slots).len()
    }

    /// The first `count` that are free among the `candidates`, if there are that many.
    fn lend(&self, count: usize, candidates: impl Iterator<Item = usize>) -> Option<Loan<'_, T>> {
        let mut slots = lock(&self.slots);
        let numbers: Vec<_> =
            candidates.filter(|&number| slots[number].is_some()).take(count).collect();
        if numbers.len() < count {
            return None;
        }
        let parts = numbers.iter().filter_map(|&number| slots[number].take()).collect();
        Some(Loan { parts, numbers, pool: self })
    }

    fn lend_all(&self) -> Option<Loan<'_, T>> {
        self.lend(self.size(), 0..self.size())
    }
}

impl<T> Drop for Loan<'_, T> {
    fn drop(&mut self) {
        let mut slots = lock(&self.pool.slots);
        for (part, &number) in self.parts.drain(..).zip(&self.numbers) {
            slots[number] = Some(part);
        }
    }
}

/// A sender's right to a port's wire, for as long as it is held.
pub enum WireUse<'a> {
    Shared { _guard: RwLockReadGuard<'a, ()> },
    Exclusive { _guard: RwLockWriteGuard<'a, ()> },
}

pub struct OpenPort {
    pub info: PortInfo,
    tx: Pool<Box<dyn TxQueue>>,
    rx: Pool<Box<dyn RxQueue>>,
    control: Mutex<Box<dyn Control>>,
    latch: Pool<Box<dyn StampLatch>>,
    wire: RwLock<()>,
}

impl OpenPort {
    pub fn control(&self) -> MutexGuard<'_, Box<dyn Control>> {
        lock(&self.control)
    }

    pub fn tx_queues(&self) -> usize {
        self.tx.size()
    }

    /// The first `count` TX queues that are free.
    pub fn lend_tx(&self, count: usize) -> Result<TxLoan<'_>> {
        self.granted("TX", self.tx.lend(count, 0..self.tx.size()))
    }

    pub fn lend_last_tx(&self) -> Result<TxLoan<'_>> {
        self.granted("TX", self.tx.lend(1, (0..self.tx.size()).rev()))
    }

    /// All of them, since a frame may come in on any.
    pub fn lend_rx(&self) -> Result<RxLoan<'_>> {
        self.granted("RX", self.rx.lend_all())
    }

    fn granted<'a, T>(&self, kind: &str, loan: Option<Loan<'a, T>>) -> Result<Loan<'a, T>> {
        match loan {
            Some(loan) if !loan.parts.is_empty() => Ok(loan),
            _ => refuse!(
                "{} has no free {kind} queue for this job: stop the job that has them, or open it \
                 with more.",
                self.info.name
            ),
        }
    }

    /// The loan is empty if the port has no latch.
    pub fn lend_latch(&self) -> Result<LatchLoan<'_>> {
        match self.latch.lend_all() {
            Some(loan) => Ok(loan),
            None => refuse!(
                "The timestamp registers of {} serve one use at a time: use one kind of timestamps \
                 on it, in one job.",
                self.info.name
            ),
        }
    }

    pub fn use_wire(&self, is_exclusive: bool) -> Result<WireUse<'_>> {
        let granted = if is_exclusive {
            unless_taken(self.wire.try_write()).map(|_guard| WireUse::Exclusive { _guard })
        } else {
            unless_taken(self.wire.try_read()).map(|_guard| WireUse::Shared { _guard })
        };
        match granted {
            Some(granted) => Ok(granted),
            None => refuse!(
                "Fillers, a rate limiter and a port's own timestamps need {} to themselves: stop \
                 its other sender, or use software for both.",
                self.info.name
            ),
        }
    }
}

fn unless_taken<Guard>(attempt: std::sync::TryLockResult<Guard>) -> Option<Guard> {
    match attempt {
        Ok(guard) => Some(guard),
        Err(TryLockError::Poisoned(after_panic)) => Some(after_panic.into_inner()),
        Err(TryLockError::WouldBlock) => None,
    }
}

#[derive(Default)]
pub struct Ports {
    open: Vec<OpenPort>,
}

impl Ports {
    pub fn new(ports: Vec<Port>) -> Ports {
        let open = |Port { info, tx, rx, control, latch }| OpenPort {
            info,
            tx: Pool::new(tx),
            rx: Pool::new(rx),
            control: Mutex::new(control),
            latch: Pool::new(latch),
            wire: RwLock::default(),
        };
        Ports { open: ports.into_iter().map(open).collect() }
    }

    pub fn get(&self, port: usize) -> Result<&OpenPort> {
        match self.open.get(port) {
            Some(open) => Ok(open),
            None => refuse!("Port {port} is not open: open it before the job."),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &OpenPort> {
        self.open.iter()
    }

    /// With those that are too slow to read during a job.
    pub fn all_counters(&self) -> Result<Vec<Counters>> {
        let read = |port: &OpenPort| {
            let mut control = port.control();
            Ok(control.counters()?.plus(control.slow_counters()))
        };
        self.iter().map(read).collect()
    }
}

#[cfg(test)]
mod tests {
    use gaplab_driver::NoCounters;

    use super::*;
    use crate::testing::{FakeRx, FakeTx};

    fn port_with_three_tx_queues() -> Ports {
        Ports::new(vec![Port {
            info: PortInfo::default(),
            tx: (0..3).map(|_| Box::new(FakeTx::new(1)) as _).collect(),
            rx: vec![Box::new(FakeRx::default())],
            control: Box::new(NoCounters),
            latch: None,
        }])
    }

    #[test]
    fn a_queue_has_one_borrower_and_comes_back_to_its_place() {
        let ports = port_with_three_tx_queues();
        let port = ports.get(0).unwrap();
        let (first, last) = (port.lend_tx(1).unwrap(), port.lend_last_tx().unwrap());
        assert_eq!([&first.numbers, &last.numbers], [&[0], &[2]]);
        assert!(port.lend_tx(2).is_err());
        drop(first);
        assert_eq!(port.lend_tx(2).unwrap().numbers, [0, 1]);
    }

    #[test]
    fn a_sender_that_needs_the_whole_wire_has_no_other_beside_it() {
        let ports = port_with_three_tx_queues();
        let port = ports.get(0).unwrap();
        let shared = [port.use_wire(false).unwrap(), port.use_wire(false).unwrap()];
        assert!(port.use_wire(true).is_err());
        drop(shared);
        let _exclusive = port.use_wire(true).unwrap();
        assert!(port.use_wire(false).is_err());
    }
}
