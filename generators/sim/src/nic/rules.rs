//! What the chip does not allow. A real one would hang or corrupt data, and say nothing.

use gaplab_driver::intel::descriptor::*;
use gaplab_driver::intel::ixgbe_registers::*;
use gaplab_timestamping::Time;

use super::{Direction, EEPROM_TIME, Nic82599, QUEUES, RESET_TIME, locate};

type Checked = Result<(), &'static str>;

fn forbid(wrong: bool, fault: &'static str) -> Checked {
    if wrong { Err(fault) } else { Ok(()) }
}

impl Nic82599 {
    pub(super) fn check_access(&mut self, now: Time) {
        if now < self.reset_at + RESET_TIME {
            self.record_fault("a register was touched within 1 ms of a reset");
        }
    }

    pub(super) fn check_write(&mut self, register: u32, value: u32, now: Time) -> Checked {
        let is_ready = now >= self.reset_at + EEPROM_TIME;
        forbid(!is_ready && register != EIMC, "it was set up before it had read its EEPROM")?;
        if let Some((direction, index, offset)) = locate(register) {
            return self.check_queue_write(direction, index, register - offset, offset, value, now);
        }
        let is_receiving = self.has(RXCTRL, RXCTRL_ENABLE);
        let within = |table: u32| (table..table + 4 * 8).contains(&register);
        match register {
            CTRL if value & CTRL_RESET != 0 => {
                forbid(self.get(EIMS) != 0, "it was reset with interrupts unmasked")?;
                forbid(!self.has(CTRL, CTRL_STOP_MASTERING), "it was reset while it was bus master")
            }
            RXCTRL if value & RXCTRL_ENABLE != 0 && !is_receiving => {
                let halted = self.has(SECRXCTRL, SECRXCTRL_HALT);
                forbid(!halted, "receiving was switched on while the security block ran")?;
                let strips = [(HLREG0, HLREG0_STRIP_CRC), (RDRXCTL, RDRXCTL_STRIP_CRC)];
                let [mac, dma] = strips.map(|(register, bit)| self.has(register, bit));
                forbid(mac != dma, "HLREG0 and RDRXCTL disagree on stripping the FCS")?;
                let fixed = self.get(RDRXCTL) & (RDRXCTL_MUST_BE_CLEAR | RDRXCTL_MUST_BE_SET);
                forbid(fixed != RDRXCTL_MUST_BE_SET, "RDRXCTL's reserved bits were not corrected")
            }
            _ if register == FCTRL || within(RXPBSIZE) => {
                forbid(is_receiving, "a filter or buffer size was changed while it was receiving")
            }
            _ if within(TXPBSIZE) => forbid(
                !self.has(RTTDCS, RTTDCS_ARBITER_OFF),
                "the transmit buffer was divided while the arbiter was on",
            ),
            RTTDQSEL => {
                forbid(value as usize >= QUEUES, "a queue beyond the model's 16 was chosen")
            }
            RTTBCNRC if value & RTTBCNRC_ENABLE != 0 => {
                forbid(self.get(RTTBCNRM) == 0, "a rate was set before RTTBCNRM")?;
                forbid(
                    !(1..1 << 10).contains(&(value << 1 >> 15)),
                    "the rate factor is out of range",
                )
            }
            _ => Ok(()),
        }
    }

    fn check_queue_write(
        &mut self,
        direction: Direction,
        index: usize,
        base: u32,
        offset: u32,
        value: u32,
        now: Time,
    ) -> Checked {
        let (on_since, size) = (self.queue(direction, index).on_since, self.get(base + RING_BYTES));
        match offset {
            RING_LOW | RING_HIGH | RING_BYTES | HEAD => {
                forbid(on_since.is_some(), "a ring was changed while its queue was on")
            }
            TAIL if value != 0 => {
                let is_on = on_since.is_some_and(|since| now >= since);
                forbid(!is_on, "a tail was moved before its queue reported that it was on")?;
                forbid(value >= size / BYTES as u32, "a tail lies beyond its ring")
            }
            QUEUE_CONTROL if value & QUEUE_ENABLE != 0 => {
                let misaligned = (self.get(base + RING_LOW) | size) % 128 != 0 || size == 0;
                forbid(misaligned, "a ring's address or size is no multiple of 128 bytes")?;
                match direction {
                    Direction::Tx => forbid(
                        !self.has(DMATXCTL, DMATXCTL_ENABLE),
                        "a transmit queue was switched on before DMATXCTL",
                    ),
                    Direction::Rx => forbid(
                        self.get(base + SRRCTL) & 7 << 25 != ONE_BUFFER,
                        "a receive queue does not use advanced descriptors",
                    ),
                }
            }
            _ => Ok(()),
        }
    }

    /// `word` is the second of a transmit descriptor.
    pub(super) fn check_descriptor(&self, word: u64) -> Checked {
        const ONE_PIECE: u64 = TX_ADVANCED | TX_TYPE_DATA | TX_END_OF_PACKET;
        let len = word & TX_LENGTH;
        forbid(word & ONE_PIECE != ONE_PIECE, "a descriptor is not a whole, advanced one")?;
        forbid(word & TX_DONE != 0, "a descriptor was given again without being rewritten")?;
        forbid(word >> TX_PAYLOAD_SHIFT != len, "a descriptor's two lengths differ")?;
        forbid(len < 17, "a frame is shorter than 17 bytes")?;
        let pads_own_fcs = word & TX_INSERT_FCS == 0 && len < 60 && self.has(HLREG0, HLREG0_TX_PAD);
        forbid(pads_own_fcs, "a short frame has its own FCS while padding is on")
    }
}
