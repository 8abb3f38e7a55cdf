//! Borrows the queues and timestamp latches that a traffic job needs, or refuses it.

use gaplab_driver::{MAX_QUEUES, Result, StampOrigin, refuse};
use gaplab_protocol::job::{Direction, RateMethod, ReceiveJob, SendJob};

use super::ports::{LatchLoan, OpenPort, Ports, RxLoan, TxLoan, WireUse};

pub struct SendQueues<'a> {
    pub port: &'a OpenPort,
    /// One for each core.
    pub tx: TxLoan<'a>,
    _wire: WireUse<'a>,
}

pub struct ReceiveQueues<'a> {
    pub port: &'a OpenPort,
    pub rx: RxLoan<'a>,
    /// For answers to ARP and neighbour discovery.
    pub answer_tx: Option<TxLoan<'a>>,
    /// Who timestamps the departures.
    pub tx_stamps: StampOrigin,
    /// The sending port's, since the receiver collects its timestamps.
    pub tx_latch: Option<LatchLoan<'a>>,
    /// None also where the `tx_latch` serves both ends.
    pub rx_latch: Option<LatchLoan<'a>>,
}

pub struct DirectionQueues<'a> {
    pub send: Option<SendQueues<'a>>,
    pub receive: Option<ReceiveQueues<'a>>,
}

pub fn borrow<'a>(direction: &Direction, ports: &'a Ports) -> Result<DirectionQueues<'a>> {
    let Direction { send, receive } = direction;
    let receive = receive.as_ref().map(|receive| for_receiver(receive, send.as_ref(), ports));
    let receive = receive.transpose()?;
    let send = send.as_ref().map(|send| for_sender(send, ports)).transpose()?;
    Ok(DirectionQueues { send, receive })
}

fn for_sender<'a>(job: &SendJob, ports: &'a Ports) -> Result<SendQueues<'a>> {
    let port = ports.get(job.port)?;
    let has_fillers = matches!(job.method, RateMethod::CrcGap { .. });
    let queues = job.queues();
    if queues > MAX_QUEUES || queues > 1 && (job.standby_cpu.is_some() || has_fillers) {
        return refuse!("This job cannot have {queues} queues: ask for fewer.");
    }
    if job.cores() > port.tx_queues().max(1) {
        return refuse!("A second core needs a second queue, which this port lacks: give one CPU.");
    }
    let is_exclusive = has_fillers
        || matches!(job.method, RateMethod::Hardware)
        || port.info.tx_stamps != StampOrigin::Software;
    Ok(SendQueues { port, tx: port.lend_tx(job.cores())?, _wire: port.use_wire(is_exclusive)? })
}

fn for_receiver<'a>(
    job: &ReceiveJob,
    send: Option<&SendJob>,
    ports: &'a Ports,
) -> Result<ReceiveQueues<'a>> {
    let port = ports.get(job.port)?;
    let mut queues = ReceiveQueues {
        port,
        rx: port.lend_rx()?,
        answer_tx: None,
        tx_stamps: StampOrigin::Software,
        tx_latch: None,
        rx_latch: None,
    };
    if !job.answer.is_empty() {
        queues.answer_tx = Some(port.lend_last_tx()?);
    }
    let mut shares_latch = false;
    if let Some(send) = send {
        let from = ports.get(send.port)?;
        queues.tx_stamps = from.info.tx_stamps;
        if send.queues() > 1 && (queues.tx_stamps != StampOrigin::Software || send.probes.is_some())
        {
            return refuse!(
                "Only software can stamp the departures of several queues: use --stamps auto."
            );
        }
        if send.first_sequence > 0 {
            return refuse!("Only a sender without a receiver of its own can skip numbers.");
        }
        if matches!(queues.tx_stamps, StampOrigin::Kernel | StampOrigin::Latch) {
            queues.tx_latch = Some(started_latch(from)?);
        }
        shares_latch = send.port == job.port && queues.tx_stamps == StampOrigin::Latch;
    }
    if matches!(port.info.rx_stamps, StampOrigin::Latch | StampOrigin::Hardware) && !shares_latch {
        queues.rx_latch = Some(started_latch(port)?);
    }
    Ok(queues)
}

fn started_latch(port: &OpenPort) -> Result<LatchLoan<'_>> {
    let mut loan = port.lend_latch()?;
    match loan.parts.first_mut() {
        Some(latch) => latch.start()?,
        None => {
            return refuse!(
                "{} has no timestamp registers: use --stamps software.",
                port.info.name
            );
        }
    }
    Ok(loan)
}
