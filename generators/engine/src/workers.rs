//! Divides a job among workers, and lends each the queues that it needs.

use std::mem::take;
use std::sync::{Arc, Mutex};

use gaplab_driver::{
    MAX_BATCH, MAX_QUEUES, PortInfo, Result, RxQueue, StampLatch, StampOrigin, TxQueue, refuse,
};
use gaplab_ratecontrol::Lane;
use gaplab_timestamping::clock::Clock;
use gaplab_timestamping::{Source, Time};

use crate::clocks::{Comparison, Latch};
use crate::cpu::{Core, Cpus};
use crate::forward::{Direction, ForwardReport, Forwarder};
use crate::job::{
    AddressRange, ForwardJob, Job, Method, Playlist, ReceiveJob, ResolveJob, SendJob,
};
use crate::neighbours::{Mac, Neighbour};
use crate::playlist::Contents;
use crate::receive::{Origin, Post, ReceiveReport, Receiver, Stamping};
use crate::send::{Role, Seat, SendReport, Sender};
use crate::signals::{Signals, Way};
use crate::stamps::{Departures, Prober, Sampling};

pub enum Report {
    /// Each with its direction.
    Send(usize, Box<SendReport>),
    Receive(usize, Box<ReceiveReport>),
    Contents(Result<Contents>),
    Resolved(Result<Vec<Option<Mac>>>),
    Forward(ForwardReport),
    Clocks(Vec<Comparison>),
}

pub struct Worker<'a> {
    pub core: Core,
    /// It sends, so that any delay shows on the wire.
    pub is_urgent: bool,
    pub is_standby: bool,
    pub work: Box<dyn FnOnce() -> Vec<Report> + Send + 'a>,
}

impl<'a> Worker<'a> {
    fn patient(core: Core, work: impl FnOnce() -> Vec<Report> + Send + 'a) -> Worker<'a> {
        Worker { core, is_urgent: false, is_standby: false, work: Box::new(work) }
    }
}

/// The queues of the open ports. Each port's can be lent once in each direction.
#[derive(Default)]
pub struct Queues<'a> {
    pub infos: Vec<&'a PortInfo>,
    pub tx: Vec<&'a mut [Box<dyn TxQueue>]>,
    pub rx: Vec<&'a mut [Box<dyn RxQueue>]>,
    pub latches: Vec<Option<&'a mut Latch>>,
}

fn lend<'a, Q>(queues: &mut [&'a mut [Q]], port: usize) -> Result<&'a mut [Q]> {
    match queues.get_mut(port).map(take) {
        Some(lent @ [_, ..]) => Ok(lent),
        _ => refuse!("Port {port} is not open, or has no queue left for this direction."),
    }
}

fn forwarder<'a>(
    job: &'a ForwardJob,
    queues: &mut Queues<'a>,
    signals: &'a Signals,
) -> Result<Forwarder<'a>> {
    if !(1..=2).contains(&job.ports.len()) || !(1..=MAX_BATCH).contains(&job.batch) {
        return refuse!(
            "Forwarding takes one or two ports, and a batch of 1 to {MAX_BATCH} frames."
        );
    }
    let direction = |(&from, &to)| {
        Ok(Direction { rx: lend(&mut queues.rx, from)?, tx: lend(&mut queues.tx, to)? })
    };
    let directions = job.ports.iter().zip(job.ports.iter().rev()).map(direction);
    Ok(Forwarder::new(job, directions.collect::<Result<_>>()?, signals))
}

/// With the port's last transmit queue.
fn neighbour<'a>(
    port: usize,
    addresses: &'a [AddressRange],
    queues: &mut Queues<'a>,
) -> Result<Neighbour<'a>> {
    let (queue, others) = lend(&mut queues.tx, port)?.split_last_mut().expect("it lends some");
    queues.tx[port] = others;
    Ok(Neighbour { queue: &mut **queue, mac: queues.infos[port].mac, addresses })
}

pub fn resolver<'a>(
    job: &'a ResolveJob,
    mut queues: Queues<'a>,
    signals: &'a Signals,
    clock: &'a (impl Clock + Sync),
    cpus: &Cpus,
) -> Result<Worker<'a>> {
    let (asker, rx) =
        (neighbour(job.port, &job.answer, &mut queues)?, lend(&mut queues.rx, job.port)?);
    let work = move || vec![Report::Resolved(asker.resolve(job, rx, signals, clock))];
    Ok(Worker::patient(cpus.take(None)?, work))
}

pub fn inspector<'a>(
    playlist: &'a Playlist,
    signals: &'a Signals,
    cpus: &Cpus,
) -> Result<Worker<'a>> {
    let work = move || vec![Report::Contents(playlist.read(|_| {}, |_| !signals.is_stopped()))];
    Ok(Worker::patient(cpus.take(None)?, work))
}

/// What one core does.
struct Crew<'a> {
    core: Core,
    way: usize,
    is_standby: bool,
    sender: Option<Sender<'a>>,
    receiver: Option<Receiver<'a>>,
    forwarder: Option<Forwarder<'a>>,
}

impl<'a> Crew<'a> {
    fn idle(core: Core, way: usize) -> Crew<'a> {
        Crew { core, way, is_standby: false, sender: None, receiver: None, forwarder: None }
    }

    /// `origin` is for the whole direction.
    fn worker(self, origin: Origin, clock: &'a (impl Clock + Sync)) -> Worker<'a> {
        let Crew { core, way, is_standby, sender, receiver, forwarder } = self;
        let is_urgent = sender.is_some() || forwarder.is_some();
        let work = move || {
            let mut others = (receiver, forwarder);
            let sent = sender.map(|sender| sender.run(clock, &mut others));
            let (receiver, mut forwarder) = others;
            let received = receiver.map(|receiver| receiver.run(clock, origin, &mut forwarder));
            let alone = sent.is_none() && received.is_none();
            let forwarded = forwarder.map(|one| if alone { one.run(clock) } else { one.report });
            let reports = [
                sent.map(|report| Report::Send(way, report.into())),
                received.map(|report| Report::Receive(way, report.into())),
                forwarded.map(Report::Forward),
            ];
            reports.into_iter().flatten().collect()
        };
        Worker { core, is_urgent, is_standby, work: Box::new(work) }
    }
}

/// A crew for each queue, or for the one queue and its standby.
fn senders<'a>(
    job: &'a SendJob,
    way: usize,
    queues: &mut Queues<'a>,
    signals: &'a Signals,
    take_core: &mut impl FnMut(Option<usize>) -> Result<Core>,
) -> Result<Vec<Crew<'a>>> {
    let (of, has_standby) = (job.queues(), job.standby_cpu.is_some());
    if of > MAX_QUEUES || of > 1 && (has_standby || matches!(job.method, Method::CrcGap(_))) {
        return refuse!("This job cannot have {of} queues: ask for fewer.");
    }
    let role = if has_standby { Role::First } else { Role::Alone };
    let cpus = [job.cpu].into_iter().chain(job.more_cpus.iter().copied()).enumerate();
    let seats = cpus.map(|(index, cpu)| (cpu, Seat { role, way, lane: Lane { index, of } }));
    let standby =
        job.standby_cpu.map(|cpu| (Some(cpu), Seat { role: Role::Standby, way, ..Seat::ONLY }));
    let mut lent = lend(&mut queues.tx, job.port)?.iter_mut();
    let crew = |(cpu, seat): (_, Seat)| {
        let Some(queue) = lent.next() else {
            return refuse!(
                "A second core needs a second queue, which this port lacks: give one CPU."
            );
        };
        let core = take_core(cpu)?;
        let sender = Some(Sender::new(job, queues.infos[job.port], &mut **queue, signals, seat)?);
        Ok(Crew { sender, is_standby: seat.role == Role::Standby, ..Crew::idle(core, way) })
    };
    seats.chain(standby).map(crew).collect()
}

/// Lends the latches that the ports' stamps need to the receiver on port `to`.
fn stamping<'a>(
    send: Option<&SendJob>,
    to: usize,
    queues: &mut Queues<'a>,
    way: &'a Way,
    epoch: Time,
    clock: &impl Clock,
) -> Result<Stamping<'a>> {
    let into = queues.infos[to].rx_stamps;
    let from = send.map_or(to, |send| send.port);
    let out = send.map_or(StampOrigin::Software, |_| queues.infos[from].tx_stamps);
    if send.is_some_and(|send| {
        send.queues() > 1 && (out != StampOrigin::Software || send.probes.is_some())
    }) {
        return refuse!(
            "Only software can stamp the departures of several queues: use --stamps auto."
        );
    }
    let mut lend = |port: usize| -> Result<(usize, &'a mut dyn StampLatch)> {
        let Some(latch) = queues.latches[port].take().and_then(Option::as_mut) else {
            return refuse!("Port {port} cannot mix these stamps: use one kind on it.");
        };
        latch.start()?;
        Ok((port, &mut **latch))
    };
    let mut stamping = Stamping::default();
    if out == StampOrigin::Kernel {
        stamping.departures = Some(Departures::new(lend(from)?.1));
    }
    let in_hardware = matches!(into, StampOrigin::Latch | StampOrigin::Hardware);
    let mut ends = vec![(out == StampOrigin::Latch).then(|| lend(from)).transpose()?];
    if !(from == to && in_hardware && ends[0].is_some()) {
        ends.push(in_hardware.then(|| lend(to)).transpose()?);
    }
    if let (StampOrigin::Hardware, Some(Some((_, latch)))) = (into, ends.last_mut()) {
        stamping.nic_epoch = Some(latch.clock());
    }
    let sampling = send.and_then(Sampling::of);
    stamping.prober = sampling.map(|sampling| Prober::new(sampling, &way.gate, ends, epoch, clock));
    if let Some(prober) = &mut stamping.prober {
        prober.trusts_ids = queues.infos[to].source != Source::Emulated;
    }
    Ok(stamping)
}

pub fn plan<'a>(
    job: &'a Job,
    mut queues: Queues<'a>,
    signals: &'a Signals,
    clock: &'a (impl Clock + Sync),
    cpus: &Cpus,
) -> Result<Vec<Worker<'a>>> {
    let ways = [(&job.send, &job.receive), (&job.send_back, &job.receive_back)];
    let ways = ways.map(|(send, receive)| (send.as_ref(), receive.as_ref()));
    if clock.is_virtual()
        && ways.iter().filter_map(|way| way.0).map(SendJob::queues).sum::<usize>() > 1
    {
        return refuse!(
            "A simulation runs on one core: use one queue and one direction, or real ports."
        );
    }
    let mut taken = Vec::new();
    let mut take_core = |cpu| cpus.take_another(cpu, &mut taken);
    // Before the senders, which take all the queues that are left.
    let neighbours = ways.map(|(_, receive)| {
        let receive = receive.filter(|receive| !receive.answer.is_empty());
        receive.map(|receive| neighbour(receive.port, &receive.answer, &mut queues)).transpose()
    });
    let mut crews = [Vec::new(), Vec::new()];
    for (way, (send, receive)) in ways.into_iter().enumerate() {
        if let Some(send) = send {
            crews[way] = senders(send, way, &mut queues, signals, &mut take_core)?;
        }
        let forward = job.forward.as_ref().filter(|_| way == 0);
        if send.is_none() && (receive.is_some() || forward.is_some()) {
            let cpu =
                receive.map_or(forward.and_then(|forward| forward.cpu), |receive| receive.cpu);
            crews[way].push(Crew::idle(take_core(cpu)?, way));
        }
        if let Some(forward) = forward {
            crews[way][0].forwarder = Some(forwarder(forward, &mut queues, signals)?);
        }
    }
    // Last, because they make files, which a refusal would leave behind.
    let (epoch, mut workers) = (Time::from_nanos(clock.stamp().nanos()), Vec::new());
    for (way, (mut crews, neighbour)) in crews.into_iter().zip(neighbours).enumerate() {
        let (send, receive) = ways[way];
        if let Some(receive) = receive {
            // Receivers share the senders' cores, but the first may have one of its own.
            let is_apart = |&cpu: &usize| {
                cpu != crews[0].core.cpu && !clock.is_virtual() && job.forward.is_none()
            };
            let apart = receive.cpu.filter(is_apart).map(|cpu| cpus.take(Some(cpu))).transpose()?;
            let stamping =
                stamping(send, receive.port, &mut queues, &signals.ways[way], epoch, clock)?;
            let neighbour = neighbour?.map(|one| Arc::new(Mutex::new(one)));
            let post = Post { way, index: 0, stamping, neighbour, epoch };
            let mut receivers =
                receivers(receive, crews.len(), post, &mut queues, signals)?.into_iter();
            let apart =
                apart.map(|core| Crew { receiver: receivers.next(), ..Crew::idle(core, way) });
            let sharing = crews.iter_mut().skip(apart.iter().len());
            sharing.zip(receivers).for_each(|(crew, receiver)| crew.receiver = Some(receiver));
            crews.extend(apart);
        }
        let origin = if send.is_some() {
            Origin::ThisJob
        } else if receive.is_some_and(|receive| receive.awaits_drain) {
            signals.ways[way].add_sender();
            Origin::OtherEngine
        } else {
            Origin::Unknown
        };
        workers.extend(crews.into_iter().map(|crew| crew.worker(origin, clock)));
    }
    Ok(workers)
}

/// Divides a port's queues among the receivers, of which the `first` has the stamps.
fn receivers<'a>(
    job: &'a ReceiveJob,
    cores: usize,
    first: Post<'a>,
    queues: &mut Queues<'a>,
    signals: &'a Signals,
) -> Result<Vec<Receiver<'a>>> {
    let rx = lend(&mut queues.rx, job.port)?;
    let count = (1 + job.more_samples.len()).min(cores);
    let later = |index| Post {
        index,
        stamping: Stamping::default(),
        neighbour: first.neighbour.clone(),
        ..first
    };
    let later: Vec<_> = (1..count).map(later).collect();
    let posts = [first].into_iter().chain(later);
    let parts = rx.chunks_mut(rx.len().div_ceil(count)).zip(posts);
    parts.map(|(rx, post)| Receiver::new(job, queues.infos[job.port], rx, signals, post)).collect()
}
