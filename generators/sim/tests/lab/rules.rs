//! Takes one step out of the real driver's start-up, and expects the model to notice.

use std::os::fd::BorrowedFd;

use gaplab_driver::intel::descriptor::{QUEUE_CONTROL, QUEUE_ENABLE, RING_BYTES, RING_HIGH};
use gaplab_driver::intel::ixgbe::{self, Chip};
use gaplab_driver::intel::ixgbe_registers::*;
use gaplab_driver::{Dma, Hardware, Marks, NicOptions, Result};
use serde_json::json;

use crate::*;

#[derive(Clone, Copy)]
enum Slip {
    /// These bits of this register are never set.
    Clears(u32, u32),
    Sets(u32, u32),
    /// The driver sees these bits without waiting for them.
    Assumes(u32, u32),
    NeverPauses,
}

struct Careless {
    nic: Box<dyn Hardware>,
    slip: Slip,
}

impl Hardware for Careless {
    fn read(&self, register: u32) -> u32 {
        match self.slip {
            Slip::Assumes(at, bits) if at == register => self.nic.read(register) | bits,
            _ => self.nic.read(register),
        }
    }

    fn write(&self, register: u32, value: u32) {
        match self.slip {
            Slip::Clears(at, bits) if at == register => self.nic.write(register, value & !bits),
            Slip::Sets(at, bits) if at == register => self.nic.write(register, value | bits),
            _ => self.nic.write(register, value),
        }
    }

    fn pause(&self, time: Time) {
        if !matches!(self.slip, Slip::NeverPauses) {
            self.nic.pause(time);
        }
    }

    fn allocate(&self, bytes: usize) -> Result<Dma> {
        self.nic.allocate(bytes)
    }

    fn attach_interrupts(&self, events: &[BorrowedFd]) -> Result<()> {
        self.nic.attach_interrupts(events)
    }
}

fn complaint(slip: Slip) -> String {
    let (lab, _) = open(json!({ "ports": [{}] }), &[]);
    let options = NicOptions { port: PortOptions::default(), interrupts: None, prefetch: true };
    let hardware = Box::new(Careless { nic: lab.add_nic(ixgbe::TOP_SPEED_BPS), slip });
    let opened = ixgbe::open(hardware, Chip::Fibre82599, ixgbe::TOP_SPEED_BPS, &options);
    let outcome = opened.map(|mut port| {
        send(&lab, &mut port, &[0; 30], Marks::OWN_FCS);
        lab.spin_until(lab.now() + Time::from_micros(10));
    });
    lab.check().and(outcome).expect_err("the slip went unnoticed").to_string()
}

#[test]
fn each_forbidden_sequence_fails_loudly() {
    let cases = [
        (Slip::NeverPauses, "within 1 ms of a reset"),
        (Slip::Clears(EIMC, !0), "interrupts unmasked"),
        (Slip::Clears(CTRL, CTRL_STOP_MASTERING), "bus master"),
        (Slip::Sets(ESDP, ESDP_LASER_OFF), "no link"),
        (Slip::Sets(AUTOC2, AUTOC2_LINK_OFF), "no link"),
        (Slip::Clears(RDRXCTL, RDRXCTL_STRIP_CRC), "disagree on stripping"),
        (Slip::Clears(RDRXCTL, RDRXCTL_MUST_BE_SET), "reserved bits"),
        (Slip::Clears(SECRXCTRL, SECRXCTRL_HALT), "while the security block ran"),
        (Slip::Clears(RTTDCS, RTTDCS_ARBITER_OFF), "arbiter"),
        (Slip::Clears(DMATXCTL, DMATXCTL_ENABLE), "before DMATXCTL"),
        (Slip::Assumes(RX_QUEUES + QUEUE_CONTROL, QUEUE_ENABLE), "before its queue reported"),
        (Slip::Sets(RX_QUEUES + RING_BYTES, 16), "multiple of 128"),
        (Slip::Sets(TX_QUEUES + RING_HIGH, 1 << 20), "not mapped"),
        (Slip::Sets(HLREG0, HLREG0_TX_PAD), "while padding is on"),
    ];
    for (slip, words) in cases {
        let complaint = complaint(slip);
        assert!(complaint.contains(words), "{complaint}");
    }
}
