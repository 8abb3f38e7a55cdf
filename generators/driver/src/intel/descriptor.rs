//! Advanced descriptors, each two little-endian 64-bit words, and the registers of a queue.

pub const BYTES: usize = 16;

// The second word of a transmit descriptor. The first is the buffer's address.
pub const TX_LENGTH: u64 = 0xFFFF;
pub const TX_TIMESTAMP: u64 = 1 << 19;
pub const TX_TYPE_DATA: u64 = 3 << 20;
pub const TX_END_OF_PACKET: u64 = 1 << 24;
pub const TX_INSERT_FCS: u64 = 1 << 25;
pub const TX_REPORT_STATUS: u64 = 1 << 27;
pub const TX_ADVANCED: u64 = 1 << 29;
pub const TX_DONE: u64 = 1 << 32;
pub const TX_PAYLOAD_SHIFT: u32 = 46;

// The second word of a receive descriptor, as the NIC writes it back.
pub const RX_DONE: u64 = 1 << 0;
pub const RX_END_OF_PACKET: u64 = 1 << 1;
/// Only on the X550.
pub const RX_STAMP_TRAILS: u64 = 1 << 15;
pub const RX_STAMP_LATCHED: u64 = 1 << 16;
pub const RX_LENGTH_SHIFT: u32 = 32;

// From a queue's first register.
pub const QUEUE_STRIDE: u32 = 0x40;
pub const RING_LOW: u32 = 0x00;
pub const RING_HIGH: u32 = 0x04;
pub const RING_BYTES: u32 = 0x08;
pub const HEAD: u32 = 0x10;
pub const TAIL: u32 = 0x18;
pub const QUEUE_CONTROL: u32 = 0x28;
pub const QUEUE_ENABLE: u32 = 1 << 25;

/// In SRRCTL: advanced descriptors, with one buffer for a frame. The low bits are its size in KB.
pub const ONE_BUFFER: u32 = 1 << 25;
