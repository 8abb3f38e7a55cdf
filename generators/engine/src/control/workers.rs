//! A job's threads, each pinned to its core. If one fails, all end.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::thread::{Builder, scope};
use std::time::Duration;

use gaplab_driver::{Context, Result, fail};

use super::cpu::{Core, WORKER_NAME};
use crate::state::JobState;

const TICK: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Priority {
    Normal,
    /// For a sender, whose every delay shows on the wire.
    Highest,
    /// For a standby with no CPU to spare, which so draws all other work away from the first core.
    Lowest,
}

pub struct Worker<'a, T> {
    pub core: Core,
    pub priority: Priority,
    pub work: Box<dyn FnOnce() -> T + Send + 'a>,
}

impl<T> Worker<'_, T> {
    fn run(self, state: &JobState) -> Result<T> {
        self.core.pin_this_thread()?;
        if self.priority != Priority::Normal {
            // Without the privilege, the verdict shows what sharing the core has cost.
            let _ = rustix::process::setpriority_process(None, -20);
        }
        if self.priority == Priority::Lowest {
            let _ = gaplab_driver::give_way();
        }
        state.wait_for_start();
        catch_unwind(AssertUnwindSafe(self.work)).or_else(|_| engine_fault())
    }
}

/// For a panic, whose message has gone to standard error.
pub fn engine_fault<T>() -> Result<T> {
    fail!("The engine has a fault: please report it.")
}

/// Returns the workers' results in order. Calls `tick` once all have their threads, and then five
/// times a second.
pub fn run_all<T: Send>(
    workers: Vec<Worker<T>>,
    state: &JobState,
    mut tick: impl FnMut(),
) -> Result<Vec<T>> {
    scope(|scope| {
        // Nothing is ever sent: the channel closes when the last worker has ended.
        let (alive, all_ended) = channel::<()>();
        let mut threads = Vec::new();
        for worker in workers {
            let alive = alive.clone();
            let run = move || {
                let _alive = alive;
                worker.run(state).inspect_err(|_| state.abort())
            };
            let thread = Builder::new().name(WORKER_NAME.into()).spawn_scoped(scope, run);
            threads.push(thread.context("start a thread").inspect_err(|_| state.abort())?);
        }
        drop(alive);
        let watch = AssertUnwindSafe(|| {
            tick();
            while all_ended.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
                tick();
            }
        });
        catch_unwind(watch).or_else(|_| engine_fault()).inspect_err(|_| state.abort())?;
        threads.into_iter().map(|thread| thread.join().or_else(|_| engine_fault())?).collect()
    })
}

#[cfg(test)]
mod tests {
    use nix::sched::CpuSet;

    use super::super::cpu::Cpus;
    use super::*;

    /// Runs `work` beside a worker that ends only when the job is aborted.
    fn run_beside_a_waiter(core: Core, work: fn()) -> Result<Vec<()>> {
        let state = JobState::default();
        state.start();
        let wait = || {
            while !state.is_aborted() {
                std::thread::yield_now();
            }
        };
        let priority = Priority::Normal;
        let waiter = Worker { core: any_core(), priority, work: Box::new(wait) };
        run_all(vec![waiter, Worker { core, priority, work: Box::new(work) }], &state, || {})
    }

    fn any_core() -> Core {
        Cpus::allowed().unwrap().take(None).unwrap()
    }

    #[test]
    fn a_worker_that_panics_ends_its_job() {
        assert!(run_beside_a_waiter(any_core(), || panic!("on purpose")).is_err());
    }

    #[test]
    fn a_worker_that_cannot_be_pinned_ends_its_job() {
        let missing = Cpus { allowed: vec![CpuSet::count() - 1] }.take(None).unwrap();
        assert!(run_beside_a_waiter(missing, || {}).is_err());
    }
}
