//! Intel's 82599, X540, X550 and 82576. Their rings, descriptors and timestamp latches are alike.

pub mod descriptor;
pub mod igb;
mod igb_registers;
pub mod ixgbe;
mod ixgbe_link;
pub mod ixgbe_registers;
mod latch;
mod nic;
mod rx;
mod tx;
