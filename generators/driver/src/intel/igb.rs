//! The driver for the copper 82576, which QEMU emulates.

use gaplab_timestamping::Time;

use super::descriptor::{ONE_BUFFER, QUEUE_CONTROL, QUEUE_STRIDE};
use super::igb_registers::*;
use super::latch::{ClockFormat, Latch, LatchRegisters};
use super::nic::{Family, Nic, Queues};
use crate::{Counters, Feature, Hardware, NicOptions, Port, Result};

/// Its rate limiter is known to work only for virtual functions.
pub const FEATURES: &[Feature] = &[Feature::OwnFcs, Feature::StampLatch, Feature::Interrupts];

static FAMILY: Family = Family {
    rx_base: RX_QUEUES,
    tx_base: TX_QUEUES,
    unmask_interrupts: EIMS,
    features: FEATURES,
    silence,
    take_counters,
    frame_counters: None,
};

static LATCH: LatchRegisters = LatchRegisters {
    clock: [SYSTIML, SYSTIMH],
    tx_control: TSYNCTXCTL,
    tx_stamp: [TXSTMPL, TXSTMPH],
    rx_control: TSYNCRXCTL,
    rx_stamp: [RXSTMPL, RXSTMPH],
    rx_sequence: RXSATRH,
    set_filters,
};

/// Sixteen for each tick of 16 ns: plain nanoseconds.
const CLOCK_FORMAT: ClockFormat = ClockFormat::Binary {
    tick: Time::from_nanos(16),
    increment: 16,
    start: (TIMINCA, 1 << 24 | 16),
};

pub fn open(hardware: Box<dyn Hardware>, options: &NicOptions) -> Result<Port> {
    let nic = Nic::new(hardware, &FAMILY, options)?;
    reset(&nic)?;
    let link_bps = negotiate(nic.hardware())?;
    let mut queues = nic.lay_out_queues()?;
    start_queues(&nic, &mut queues)?;
    route_interrupts(&nic);
    let latch = Latch::new(&nic, &LATCH, CLOCK_FORMAT);
    Ok(queues.into_port(nic, "igb", link_bps, latch, None))
}

fn silence(hw: &dyn Hardware) {
    hw.write(IMC, u32::MAX);
    hw.write(EIMC, u32::MAX);
    hw.write(RCTL, 0);
}

fn reset(nic: &Nic) -> Result<()> {
    let hw = nic.hardware();
    nic.stop_dma();
    hw.clear(TCTL, TCTL_ENABLE);
    hw.pause(Time::from_millis(10));
    hw.set(CTRL, CTRL_RESET);
    hw.pause(Time::from_millis(5));
    hw.wait_for("finish its reset", CTRL, CTRL_RESET, 0)?;
    // A card with no EEPROM never sets this, and nor does QEMU. Linux goes on too.
    let _ = hw.wait("", 10, || hw.read(EECD) & EECD_AUTO_READ_DONE != 0);
    silence(hw);
    hw.read(ICR);
    // The first queues are on after a reset.
    [RX_QUEUES, TX_QUEUES].iter().for_each(|base| hw.write(base + QUEUE_CONTROL, 0));
    Ok(())
}

/// Returns the link's speed.
fn negotiate(hw: &dyn Hardware) -> Result<u64> {
    // Register 0 of PHY 1: negotiate, and start now. Writing it whole also ends a power-down.
    const RESTART_NEGOTIATION: u32 = 1 << 21 | 1 << 12 | 1 << 9;
    hw.write(CTRL, hw.read(CTRL) & !CTRL_FORCE_SPEED_AND_DUPLEX | CTRL_SET_LINK_UP);
    hw.write(MDIC, MDIC_WRITE | RESTART_NEGOTIATION);
    hw.wait_for("reach its PHY", MDIC, MDIC_READY, MDIC_READY)?;
    // The old link takes a moment to fall.
    hw.pause(Time::from_millis(100));
    hw.wait_for_link(|| hw.read(STATUS) & STATUS_LINK_UP != 0)?;
    // Negotiation may switch flow control on, which would slow the load unseen.
    hw.clear(CTRL, CTRL_FLOW_CONTROL);
    Ok(10_000_000 * 10u64.pow((hw.read(STATUS) >> STATUS_SPEED_SHIFT & 3).min(2)))
}

fn start_queues(nic: &Nic, queues: &mut Queues) -> Result<()> {
    /// Prefetch below 8 descriptors; write each back at once.
    const THRESHOLDS: u32 = 8 | 1 << 8 | 1 << 16;
    let hw = nic.hardware();
    // The ring pads, as on ixgbe.
    hw.write(TCTL, hw.read(TCTL) & !TCTL_PAD | TCTL_ENABLE);
    for ring in &queues.tx {
        hw.write(ring.registers() + QUEUE_CONTROL, THRESHOLDS);
        ring.start()?;
    }
    if queues.rx.is_empty() {
        return Ok(());
    }
    _ = nic.set_up_rss(MRQC_RSS);
    hw.write(RLPML, nic.largest_arrival() as u32);
    let filters = RCTL_ALL_ADDRESSES | RCTL_LONG_FRAMES | RCTL_DISCARD_PAUSE;
    hw.write(RCTL, RCTL_ENABLE | RCTL_STRIP_CRC | filters);
    for ring in &mut queues.rx {
        hw.write(
            ring.registers() + SRRCTL,
            ONE_BUFFER | SRRCTL_DROP | nic.buffer_size() as u32 >> 10,
        );
        hw.write(ring.registers() + QUEUE_CONTROL, THRESHOLDS);
        ring.start()?;
    }
    Ok(())
}

/// Queue `n` gets vector `n`, which masks itself when it fires.
fn route_interrupts(nic: &Nic) {
    let (hw, vectors) = (nic.hardware(), nic.options.vectors() as u32);
    let Some(interval) = nic.options.interrupts else { return };
    hw.set(GPIE, GPIE_MSIX_WITH_AUTO_MASK);
    for queue in 0..vectors {
        hw.set(IVAR + 4 * (queue % 8), (IVAR_VALID | queue) << (16 * (queue / 8)));
        hw.write(EITR + 4 * queue, (interval.steps_of(Time::from_micros(1)) as u32) << 2);
    }
    hw.write(EIAC, (1 << vectors) - 1);
    hw.write(EIAM, (1 << vectors) - 1);
}

fn take_counters(hw: &dyn Hardware, rx_queues: usize) -> Counters {
    let read = |register| u64::from(hw.read(register));
    let ring_full =
        (0..rx_queues as u32).map(|queue| read(RX_QUEUES + QUEUE_STRIDE * queue + RQDPC));
    Counters {
        missed: read(MPC) + read(ROC) + ring_full.sum::<u64>(),
        crc_errors: read(CRCERRS) + read(RFC),
        pauses_received: Some(read(XOFFRXC)),
        link_losses: u64::from(hw.read(STATUS) & STATUS_LINK_UP == 0),
        ..Counters::default()
    }
}

/// Over UDP, this chip wants the source port to match too.
fn set_filters(hw: &dyn Hardware, udp_port: u16) {
    hw.write(TSYNCRXCFG, 0);
    hw.write(ETQF_PTP, ETQF_STAMP_PTP);
    [IMIR_PTP, SPQF_PTP].iter().for_each(|&filter| hw.write(filter, udp_port.to_be().into()));
    hw.write(IMIREXT_PTP, IMIREXT_ANY_SIZE_AND_FLAGS);
    hw.write(FTQF_PTP, FTQF_STAMP_UDP);
}
