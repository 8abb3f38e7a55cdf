//! Brings an ixgbe link up. Linux and DPDK leave the laser, or the copper PHY, switched off.

use gaplab_timestamping::Time;

use super::ixgbe::Chip;
use super::ixgbe_registers::*;
use crate::{Hardware, Result, fail};

const MDIO_ADDRESS: u32 = 0 << 26;
const MDIO_WRITE: u32 = 1 << 26;
const MDIO_READ: u32 = 3 << 26;
/// Each an MDIO device, and a register in it.
const PHY_IDENTIFIER: (u32, u32) = (0x01, 2);
const PHY_POWER: (u32, u32) = (0x1E, 0);
const PHY_POWER_DOWN: u32 = 1 << 11;

pub(super) fn bring_up(hw: &dyn Hardware, chip: Chip) -> Result<()> {
    if chip.has_copper_phy() {
        return holding_phy(hw, chip, || power_phy(hw));
    }
    // Some EEPROMs keep the link off until a driver wants it.
    hw.clear(AUTOC2, AUTOC2_LINK_OFF);
    // The link mode stays as the EEPROM set it, which suits the card's medium.
    hw.set(AUTOC, AUTOC_RESTART);
    if chip == Chip::Fibre82599 {
        hw.clear(ESDP, ESDP_LASER_OFF);
        hw.pause(Time::from_millis(100));
    }
    Ok(())
}

pub(super) fn wait_for_speed(hw: &dyn Hardware, chip: Chip, top_speed_bps: u64) -> Result<u64> {
    hw.wait_for_link(|| hw.read(LINKS) & LINKS_UP != 0)?;
    let links = hw.read(LINKS);
    let in_between = chip == Chip::X550 && links & LINKS_NON_STANDARD != 0;
    Ok(match (links >> LINKS_SPEED_SHIFT & 3, in_between) {
        (3, false) => top_speed_bps,
        (3, true) => 2_500_000_000,
        (2, _) => 1_000_000_000,
        (1, true) => 5_000_000_000,
        _ => 100_000_000,
    })
}

/// Does `work` while the firmware keeps off this port's copper PHY, if the chip has one.
pub(super) fn holding_phy(
    hw: &dyn Hardware,
    chip: Chip,
    work: impl FnOnce() -> Result<()>,
) -> Result<()> {
    if !chip.has_copper_phy() {
        return work();
    }
    let our_claim = 2 << (hw.read(STATUS) >> 2 & 1);
    let firmware_claim = our_claim << 5;
    let take = |claims| (claims & (our_claim | firmware_claim) == 0).then_some(claims | our_claim);
    hw.wait("get its PHY from the firmware", 5_000, || change_claims(hw, take))?;
    let outcome = work();
    hw.wait("give its PHY back", 100, || change_claims(hw, |claims| Some(claims & !our_claim)))?;
    outcome
}

/// Two semaphores guard the register of claims. Reading one that is free takes it.
fn change_claims(hw: &dyn Hardware, change: impl Fn(u32) -> Option<u32>) -> bool {
    if hw.read(SWSM) & SWSM_TAKEN != 0 {
        return false;
    }
    let claims = hw.read(SWFW_SYNC);
    let free = claims & SWFW_SYNC_TAKEN == 0;
    let changed = change(claims).filter(|_| free);
    if free {
        hw.write(SWFW_SYNC, changed.unwrap_or(claims));
    }
    hw.clear(SWSM, SWSM_TAKEN);
    changed.is_some()
}

fn power_phy(hw: &dyn Hardware) -> Result<()> {
    for phy in 0..32 {
        if !matches!(mdio(hw, phy, PHY_IDENTIFIER, None)?, 0 | 0xFFFF) {
            let power = mdio(hw, phy, PHY_POWER, None)?;
            return mdio(hw, phy, PHY_POWER, Some(power & !PHY_POWER_DOWN)).map(drop);
        }
    }
    fail!("The NIC's PHY does not answer: reboot, or use a dpdk: port.")
}

/// Reads a PHY register, or writes `value` to it.
fn mdio(
    hw: &dyn Hardware,
    phy: u32,
    (device, register): (u32, u32),
    value: Option<u32>,
) -> Result<u32> {
    hw.write(MSRWD, value.unwrap_or(0));
    for operation in [MDIO_ADDRESS, if value.is_some() { MDIO_WRITE } else { MDIO_READ }] {
        hw.write(MSCA, MSCA_BUSY | operation | phy << 21 | device << 16 | register);
        hw.wait_for("reach its PHY", MSCA, MSCA_BUSY, 0)?;
    }
    Ok(hw.read(MSRWD) >> 16)
}
