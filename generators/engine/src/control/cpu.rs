//! Gives each worker a core, and keeps the engine's other threads off it.

use std::fs::{self, File};

use gaplab_driver::{Context, Result, refuse};
use nix::fcntl::{Flock, FlockArg};
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;

pub const WORKER_NAME: &str = "gaplab-worker";
const THIS_THREAD: Pid = Pid::from_raw(0);

/// The CPUs that the engine was allowed when it started.
#[derive(Clone)]
pub struct Cpus {
    pub allowed: Vec<usize>,
}

/// A core for one worker. Other jobs and engines on this machine see the lock, and choose another.
pub struct Core {
    pub cpu: usize,
    _lock: Option<Flock<File>>,
}

fn lock(cpu: usize) -> Option<Flock<File>> {
    let folder = File::open(format!("/sys/devices/system/cpu/cpu{cpu}")).ok()?;
    Flock::lock(folder, FlockArg::LockExclusiveNonblock).ok()
}

fn set_of(cpus: impl IntoIterator<Item = usize>) -> CpuSet {
    let mut set = CpuSet::new();
    for cpu in cpus {
        set.set(cpu).expect("it came from such a set");
    }
    set
}

impl Cpus {
    pub fn allowed() -> Result<Cpus> {
        let set = sched_getaffinity(THIS_THREAD).context("read the allowed CPUs")?;
        let allowed = (0..CpuSet::count()).filter(|&cpu| set.is_set(cpu) == Ok(true));
        Ok(Cpus { allowed: allowed.collect() })
    }

    /// Takes the `wanted` CPU, or else the highest that is free: the lowest get the interrupts.
    pub fn take(&self, wanted: Option<usize>) -> Result<Core> {
        let Some(cpu) = wanted else {
            let mut free =
                self.allowed.iter().rev().filter_map(|&cpu| Some((cpu, Some(lock(cpu)?))));
            let (cpu, _lock) = free.next().unwrap_or((self.allowed[self.allowed.len() - 1], None));
            return Ok(Core { cpu, _lock });
        };
        // Isolated CPUs are outside the inherited set, yet may be asked for.
        let usable = std::thread::spawn(move || {
            let mut set = CpuSet::new();
            set.set(cpu).and_then(|()| sched_setaffinity(THIS_THREAD, &set)).is_ok()
        });
        if !usable.join().unwrap_or(false) {
            let (first, last) = (self.allowed[0], self.allowed[self.allowed.len() - 1]);
            return refuse!("CPU {cpu} is not available: give --cpu from {first} to {last}.");
        }
        Ok(Core { cpu, _lock: lock(cpu) })
    }

    /// As `take`, but never one that the job has `taken` already.
    pub fn take_another(&self, wanted: Option<usize>, taken: &mut Vec<usize>) -> Result<Core> {
        let left = Cpus { allowed: self.without(taken) };
        if wanted.map_or(left.allowed.is_empty(), |cpu| taken.contains(&cpu)) {
            return refuse!(
                "Each queue and each direction needs a core of its own, and there are {}: ask for \
                 fewer, or name distinct ones with --cpu.",
                self.allowed.len()
            );
        }
        let core = if wanted.is_some() { self.take(wanted)? } else { left.take(None)? };
        taken.push(core.cpu);
        Ok(core)
    }

    fn without(&self, cpus: &[usize]) -> Vec<usize> {
        self.allowed.iter().copied().filter(|cpu| !cpus.contains(cpu)).collect()
    }

    /// Where other work does least harm to a job that holds its `own` CPUs. That is away from its
    /// `sending` ones, the first above all, and then from those that other jobs and engines hold.
    pub fn spare(&self, sending: &[usize], own: &[usize]) -> Vec<usize> {
        let mut avoided = sending.to_vec();
        avoided.extend(self.without(own).into_iter().filter(|&cpu| lock(cpu).is_none()));
        while self.without(&avoided).is_empty() {
            avoided.pop();
        }
        self.without(&avoided)
    }

    /// Moves all threads but the workers.
    pub fn move_helpers_to(cpus: &[usize]) {
        let set = set_of(cpus.iter().copied());
        for thread in fs::read_dir("/proc/self/task").into_iter().flatten().flatten() {
            let is_worker = fs::read(thread.path().join("comm"))
                .is_ok_and(|name| name.starts_with(WORKER_NAME.as_bytes()));
            if let (Ok(id), false) = (thread.file_name().to_string_lossy().parse(), is_worker) {
                // A thread may end at any moment.
                let _ = sched_setaffinity(Pid::from_raw(id), &set);
            }
        }
    }
}

impl Core {
    pub fn pin_this_thread(&self) -> Result<()> {
        sched_setaffinity(THIS_THREAD, &set_of([self.cpu])).context("pin a thread")
    }
}
