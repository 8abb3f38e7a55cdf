//! The driver for the 82599, X540 and X550.

use std::sync::Arc;

use gaplab_ratecontrol::RateFactor;
use gaplab_timestamping::Time;

use super::descriptor::{ONE_BUFFER, QUEUE_CONTROL};
use super::ixgbe_link as link;
use super::ixgbe_registers::*;
use super::latch::{ClockFormat, Latch, LatchRegisters};
use super::nic::{Family, FrameCounters, Nic, Queues};
use crate::{Counters, Error, Feature, Hardware, NicOptions, Port, Result};

pub const FEATURES: &[Feature] =
    &[Feature::OwnFcs, Feature::RateLimiter, Feature::StampLatch, Feature::Interrupts];
pub const TOP_SPEED_BPS: u64 = 10_000_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Chip {
    /// With a cage for an SFP module, whose laser another driver may have left off.
    Fibre82599,
    Other82599,
    X540,
    X550,
}

impl Chip {
    pub(super) fn has_copper_phy(self) -> bool {
        matches!(self, Chip::X540 | Chip::X550)
    }
}

static FAMILY: Family = Family {
    rx_base: RX_QUEUES,
    tx_base: TX_QUEUES,
    unmask_interrupts: EIMS,
    features: FEATURES,
    silence,
    take_counters,
    frame_counters: Some(FrameCounters { arrived: GPRC, stored: QPRC }),
};

static LATCH: LatchRegisters = LatchRegisters {
    clock: [SYSTIML, SYSTIMH],
    tx_control: TSYNCTXCTL,
    tx_stamp: [TXSTMPL, TXSTMPH],
    rx_control: TSYNCRXCTL,
    rx_stamp: [RXSTMPL, RXSTMPH],
    rx_sequence: RXSATRH,
    set_filters: |hw, udp_port| {
        hw.write(ETQF_PTP, ETQF_STAMP_PTP);
        hw.write(RXMTRL, u32::from(udp_port) << 16);
    },
};

/// `top_speed_bps` is what the fastest link code stands for; only a simulation has another.
pub fn open(
    hardware: Box<dyn Hardware>,
    chip: Chip,
    top_speed_bps: u64,
    options: &NicOptions,
) -> Result<Port> {
    let nic = Nic::new(hardware, &FAMILY, options)?;
    reset(&nic, chip)?;
    link::bring_up(nic.hardware(), chip)?;
    let mut queues = nic.lay_out_queues()?;
    start_receiving(&nic, chip, &mut queues)?;
    start_sending(&nic, &queues)?;
    route_interrupts(&nic);
    let link_bps = link::wait_for_speed(nic.hardware(), chip, top_speed_bps)?;
    let latch = Latch::new(&nic, &LATCH, clock_format(chip, link_bps));
    let mut port = queues.into_port(nic, "ixgbe", link_bps, latch, Some(limit_rate));
    if chip == Chip::X550 {
        port.info.features.push(Feature::StampsAll);
    }
    Ok(port)
}

fn silence(hw: &dyn Hardware) {
    hw.write(EIMC, ALL_INTERRUPTS);
    hw.clear(RXCTRL, RXCTRL_ENABLE);
}

fn reset(nic: &Arc<Nic>, chip: Chip) -> Result<()> {
    let hw = nic.hardware();
    // A chip that never lets go of the bus needs a second reset.
    let resets = if nic.stop_dma() { 1 } else { 2 };
    for _ in 0..resets {
        let bits = if chip.has_copper_phy() { CTRL_RESET } else { CTRL_RESET | CTRL_LINK_RESET };
        link::holding_phy(hw, chip, || {
            hw.set(CTRL, bits);
            // The chip must not be touched for a millisecond.
            hw.pause(Time::from_millis(1));
            Ok(())
        })?;
        hw.wait_for("finish its reset", CTRL, bits, 0)?;
        hw.pause(Time::from_millis(if chip.has_copper_phy() { 100 } else { 50 }));
    }
    hw.write(EIMC, ALL_INTERRUPTS);
    hw.read(EICR);
    hw.wait_for("read its EEPROM", EEC, EEC_AUTO_READ_DONE, EEC_AUTO_READ_DONE)?;
    hw.wait_for("get its DMA ready", RDRXCTL, RDRXCTL_DMA_READY, RDRXCTL_DMA_READY)
}

fn start_receiving(nic: &Nic, chip: Chip, queues: &mut Queues) -> Result<()> {
    let hw = nic.hardware();
    // 1. One traffic class gets the whole on-chip buffer.
    let buffer_bytes = if chip.has_copper_phy() { 384 << 10 } else { 512 << 10 };
    for class in 0..8 {
        hw.write(RXPBSIZE + 4 * class, if class == 0 { buffer_bytes } else { 0 });
    }
    // 2. No flow control, which would slow the load unseen. The mark must be set all the same.
    hw.write(MFLCN, hw.read(MFLCN) & !MFLCN_OBEY_PAUSE | MFLCN_DISCARD_PAUSE);
    hw.write(FCCFG, 0);
    hw.write(FCRTH, buffer_bytes - 0x6000);
    // 3. These tables hold noise after power-on. Then take every address.
    for entry in 0..128 {
        hw.write(MTA + 4 * entry, 0);
        hw.write(FTQF + 4 * entry, 0);
    }
    hw.set(FCTRL, FCTRL_ALL_ADDRESSES);
    // 4. Both places must agree on stripping the FCS.
    hw.set(HLREG0, HLREG0_STRIP_CRC | HLREG0_JUMBO);
    // The chip allows four bytes more for a VLAN tag.
    hw.write(MAXFRS, (nic.largest_arrival() as u32 - 4) << 16);
    let fixed = hw.read(RDRXCTL) & !RDRXCTL_MUST_BE_CLEAR | RDRXCTL_MUST_BE_SET;
    hw.write(RDRXCTL, fixed | RDRXCTL_STRIP_CRC);
    hw.set(CTRL_EXT, CTRL_EXT_NO_SNOOP_OFF);
    if queues.rx.is_empty() {
        return Ok(());
    }
    // 5. A full ring drops and counts, and so does not hold up the other queues.
    for ring in &mut queues.rx {
        let kilobytes = nic.buffer_size() as u32 >> 10;
        hw.write(ring.registers() + SRRCTL, ONE_BUFFER | SRRCTL_DROP | kilobytes);
        hw.clear(ring.registers() + DCA_RXCTRL, DCA_RXCTRL_RESERVED);
        ring.start()?;
    }
    let table_word = nic.set_up_rss(MRQC_RSS);
    if chip == Chip::X550 {
        (0..96).for_each(|word| hw.write(ERETA + 4 * word, table_word(32 + word)));
    }
    // 6. Unless the security block is halted, traffic that arrives now can hang the DMA.
    hw.set(SECRXCTRL, SECRXCTRL_HALT);
    // Linux and DPDK go on too if it never reports that it has drained.
    let _ = hw.wait_for("", SECRXSTAT, SECRXSTAT_DRAINED, SECRXSTAT_DRAINED);
    hw.set(RXCTRL, RXCTRL_ENABLE);
    hw.clear(SECRXCTRL, SECRXCTRL_HALT);
    Ok(())
}

fn start_sending(nic: &Nic, queues: &Queues) -> Result<()> {
    /// Prefetch below 32 descriptors; no batched write-back, so that "report status" works.
    const THRESHOLDS: u32 = 32 | 1 << 8;
    let hw = nic.hardware();
    // 1. Each descriptor decides on its FCS, and the ring pads.
    hw.write(HLREG0, hw.read(HLREG0) & !HLREG0_TX_PAD | HLREG0_TX_CRC);
    // 2. The on-chip buffer may be divided only while the arbiter is off.
    hw.set(RTTDCS, RTTDCS_ARBITER_OFF);
    for class in 0..8 {
        hw.write(TXPBSIZE + 4 * class, if class == 0 { TX_BUFFER_KB << 10 } else { 0 });
    }
    hw.write(TXPBTHRESH, TX_BUFFER_KB - (nic.buffer_size() as u32 >> 10));
    hw.write(DTXMXSZRQ, 0xFFF);
    hw.clear(RTTDCS, RTTDCS_ARBITER_OFF);
    // 3. DMA must be on before any queue is.
    for ring in &queues.tx {
        hw.clear(ring.registers() + DCA_TXCTRL, DCA_TXCTRL_RELAXED_WRITE_BACK);
        hw.write(ring.registers() + QUEUE_CONTROL, THRESHOLDS);
    }
    hw.set(DMATXCTL, DMATXCTL_ENABLE);
    queues.tx.iter().try_for_each(|ring| ring.start())
}

/// Queue `n` gets vector `n`, which masks itself when it fires.
fn route_interrupts(nic: &Nic) {
    let (hw, vectors) = (nic.hardware(), nic.options.vectors() as u32);
    let Some(interval) = nic.options.interrupts else { return };
    hw.set(GPIE, GPIE_MSIX_WITH_AUTO_MASK);
    for queue in 0..vectors {
        hw.set(IVAR + 4 * (queue / 2), (IVAR_VALID | queue) << (16 * (queue % 2)));
        hw.write(EITR + 4 * queue, (interval.steps_of(Time::from_micros(2)) as u32) << 3);
    }
    hw.write(EIAC, (1 << vectors) - 1);
    hw.write(EIAM, (1 << vectors) - 1);
}

fn take_counters(hw: &dyn Hardware, _rx_queues: usize) -> Counters {
    let sum =
        |registers: &[u32]| registers.iter().map(|&register| u64::from(hw.read(register))).sum();
    Counters {
        // One traffic class is in use, and all queues count into the first group.
        missed: sum(&[MPC, QPRDC, ROC]),
        // A filler of under 64 bytes counts as short, or as a fragment.
        crc_errors: sum(&[CRCERRS, MSPDC, RFC]),
        pauses_received: Some(sum(&[LXOFFRXCNT])),
        link_losses: u64::from(hw.read(LINKS) & LINKS_UP == 0),
        ..Counters::default()
    }
}

fn limit_rate(
    hw: &dyn Hardware,
    link_bps: u64,
    queue: usize,
    bps: Option<f64>,
) -> Result<Option<f64>> {
    let factor = bps.map(|bps| RateFactor::new(link_bps, bps)).transpose();
    let factor = factor.map_err(|error| Error::Refused(error.to_string()))?;
    let jumbo = hw.read(MAXFRS) >> 16 > 4 << 10;
    hw.write(RTTBCNRM, if jumbo { 0x14 } else { 0x4 });
    hw.write(RTTDQSEL, queue as u32);
    hw.write(RTTBCNRC, factor.map_or(0, |factor| RTTBCNRC_ENABLE | factor.bits()));
    Ok(factor.map(|factor| factor.rate_bps(link_bps)))
}

/// Only the X550's clock keeps its pace when the link is slower.
fn clock_format(chip: Chip, link_bps: u64) -> ClockFormat {
    let (tick_ps, increment) = match link_bps {
        ..=100_000_000 => (640_000, 0x5000_0000),
        100_000_001..=1_000_000_000 => (64_000, 0x4000_0000),
        _ => (6_400, 0x6666_6666),
    };
    let binary = |increment: u32, value| ClockFormat::Binary {
        tick: Time::from_picos(tick_ps),
        increment: increment.into(),
        start: (TIMINCA, value),
    };
    match chip {
        Chip::X550 => ClockFormat::Decimal { residue: SYSTIMR, stop: (TSAUXC, TSAUXC_STOP_CLOCK) },
        Chip::X540 => binary(increment, increment),
        // The 82599 has 24 bits for the increment, under a period of one tick.
        _ => binary(increment >> 7, 1 << 24 | increment >> 7),
    }
}
