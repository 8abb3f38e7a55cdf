//! Registers of the 82576, by Intel's names. Arrays have four bytes an entry.

pub const CTRL: u32 = 0x00000;
pub const CTRL_SET_LINK_UP: u32 = 1 << 6;
pub const CTRL_FORCE_SPEED_AND_DUPLEX: u32 = 3 << 11;
pub const CTRL_RESET: u32 = 1 << 26;
pub const CTRL_FLOW_CONTROL: u32 = 3 << 27;
pub const STATUS: u32 = 0x00008;
pub const STATUS_LINK_UP: u32 = 1 << 1;
pub const STATUS_SPEED_SHIFT: u32 = 6;
pub const EECD: u32 = 0x00010;
pub const EECD_AUTO_READ_DONE: u32 = 1 << 9;
pub const MDIC: u32 = 0x00020;
pub const MDIC_WRITE: u32 = 1 << 26;
pub const MDIC_READY: u32 = 1 << 28;

// Interrupts
pub const ICR: u32 = 0x000C0;
pub const IMC: u32 = 0x000D8;
pub const GPIE: u32 = 0x01514;
pub const GPIE_MSIX_WITH_AUTO_MASK: u32 = 1 << 4 | 1 << 30 | 1 << 31;
pub const EIMS: u32 = 0x01524;
pub const EIMC: u32 = 0x01528;
pub const EIAC: u32 = 0x0152C;
pub const EIAM: u32 = 0x01530;
pub const EITR: u32 = 0x01680;
pub const IVAR: u32 = 0x01700;
pub const IVAR_VALID: u32 = 0x80;

// Receiving
pub const RCTL: u32 = 0x00100;
pub const RCTL_ENABLE: u32 = 1 << 1;
pub const RCTL_ALL_ADDRESSES: u32 = 1 << 3 | 1 << 4 | 1 << 15;
pub const RCTL_LONG_FRAMES: u32 = 1 << 5;
pub const RCTL_DISCARD_PAUSE: u32 = 1 << 22;
pub const RCTL_STRIP_CRC: u32 = 1 << 26;
pub const RLPML: u32 = 0x05004;
pub const MRQC_RSS: u32 = 2;
pub const RX_QUEUES: u32 = 0x0C000;
pub const SRRCTL: u32 = 0x0C;
pub const SRRCTL_DROP: u32 = 1 << 31;
pub const RQDPC: u32 = 0x30;

// Sending
pub const TCTL: u32 = 0x00400;
pub const TCTL_ENABLE: u32 = 1 << 1;
pub const TCTL_PAD: u32 = 1 << 3;
pub const TX_QUEUES: u32 = 0x0E000;

// Counters, which clear on reading
pub const CRCERRS: u32 = 0x04000;
pub const MPC: u32 = 0x04010;
pub const XOFFRXC: u32 = 0x04050;
pub const RFC: u32 = 0x040A8;
pub const ROC: u32 = 0x040AC;

// Timestamps. Filter 3 is the one for PTP.
pub const SPQF_PTP: u32 = 0x059C0 + 4 * 3;
pub const FTQF_PTP: u32 = 0x059E0 + 4 * 3;
/// UDP, timestamped, with the virtual function and both addresses ignored.
pub const FTQF_STAMP_UDP: u32 = 17 | 1 << 15 | 1 << 27 | 1 << 29 | 1 << 30;
pub const IMIR_PTP: u32 = 0x05A80 + 4 * 3;
pub const IMIREXT_PTP: u32 = 0x05AA0 + 4 * 3;
pub const IMIREXT_ANY_SIZE_AND_FLAGS: u32 = 0x0008_1000;
pub const ETQF_PTP: u32 = 0x05CB0 + 4 * 3;
pub const ETQF_STAMP_PTP: u32 = 0x4400_88F7;
pub const TSYNCRXCFG: u32 = 0x05F50;
pub const SYSTIML: u32 = 0x0B600;
pub const SYSTIMH: u32 = 0x0B604;
pub const TIMINCA: u32 = 0x0B608;
pub const TSYNCTXCTL: u32 = 0x0B614;
pub const TXSTMPL: u32 = 0x0B618;
pub const TXSTMPH: u32 = 0x0B61C;
pub const TSYNCRXCTL: u32 = 0x0B620;
pub const RXSTMPL: u32 = 0x0B624;
pub const RXSTMPH: u32 = 0x0B628;
pub const RXSATRH: u32 = 0x0B630;
