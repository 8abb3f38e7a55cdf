//! Registers of the 82599, X540 and X550, by Intel's names. Arrays have four bytes an entry.

pub const CTRL: u32 = 0x00000;
pub const CTRL_STOP_MASTERING: u32 = 1 << 2;
pub const CTRL_LINK_RESET: u32 = 1 << 3;
pub const CTRL_RESET: u32 = 1 << 26;
pub const STATUS: u32 = 0x00008;
pub const STATUS_MASTERING: u32 = 1 << 19;
pub const CTRL_EXT: u32 = 0x00018;
pub const CTRL_EXT_NO_SNOOP_OFF: u32 = 1 << 16;
pub const ESDP: u32 = 0x00020;
pub const ESDP_LASER_OFF: u32 = 1 << 3;
pub const EEC: u32 = 0x10010;
pub const EEC_AUTO_READ_DONE: u32 = 1 << 9;
pub const SWSM: u32 = 0x10140;
pub const SWSM_TAKEN: u32 = 1 << 0;
pub const SWFW_SYNC: u32 = 0x10160;
pub const SWFW_SYNC_TAKEN: u32 = 1 << 31;

// Interrupts
pub const EICR: u32 = 0x00800;
pub const EIAC: u32 = 0x00810;
pub const EITR: u32 = 0x00820;
pub const EIMS: u32 = 0x00880;
pub const EIMC: u32 = 0x00888;
pub const EIAM: u32 = 0x00890;
pub const GPIE: u32 = 0x00898;
pub const GPIE_MSIX_WITH_AUTO_MASK: u32 = 1 << 4 | 1 << 30 | 1 << 31;
pub const IVAR: u32 = 0x00900;
pub const IVAR_VALID: u32 = 0x80;
pub const ALL_INTERRUPTS: u32 = 0x7FFF_FFFF;

// MAC and link
pub const HLREG0: u32 = 0x04240;
pub const HLREG0_TX_CRC: u32 = 1 << 0;
pub const HLREG0_STRIP_CRC: u32 = 1 << 1;
pub const HLREG0_JUMBO: u32 = 1 << 2;
pub const HLREG0_TX_PAD: u32 = 1 << 10;
pub const MSCA: u32 = 0x0425C;
pub const MSCA_BUSY: u32 = 1 << 30;
pub const MSRWD: u32 = 0x04260;
pub const MAXFRS: u32 = 0x04268;
pub const MFLCN: u32 = 0x04294;
pub const MFLCN_DISCARD_PAUSE: u32 = 1 << 1;
pub const MFLCN_OBEY_PAUSE: u32 = 1 << 3;
pub const AUTOC: u32 = 0x042A0;
pub const AUTOC_RESTART: u32 = 1 << 12;
pub const LINKS: u32 = 0x042A4;
pub const LINKS_NON_STANDARD: u32 = 1 << 27;
pub const LINKS_SPEED_SHIFT: u32 = 28;
pub const LINKS_UP: u32 = 1 << 30;
pub const AUTOC2: u32 = 0x042A8;
pub const AUTOC2_LINK_OFF: u32 = 7 << 28;
pub const FCCFG: u32 = 0x03D00;
pub const FCRTH: u32 = 0x03260;

// Receiving
pub const RX_QUEUES: u32 = 0x01000;
pub const DCA_RXCTRL: u32 = 0x0C;
pub const DCA_RXCTRL_RESERVED: u32 = 1 << 12;
pub const SRRCTL: u32 = 0x14;
pub const SRRCTL_DROP: u32 = 1 << 28;
pub const RDRXCTL: u32 = 0x02F00;
pub const RDRXCTL_STRIP_CRC: u32 = 1 << 1;
pub const RDRXCTL_DMA_READY: u32 = 1 << 3;
pub const RDRXCTL_MUST_BE_CLEAR: u32 = 0x1F << 17;
pub const RDRXCTL_MUST_BE_SET: u32 = 3 << 25;
pub const RXCTRL: u32 = 0x03000;
pub const RXCTRL_ENABLE: u32 = 1 << 0;
pub const RXPBSIZE: u32 = 0x03C00;
pub const FCTRL: u32 = 0x05080;
pub const FCTRL_ALL_ADDRESSES: u32 = 1 << 8 | 1 << 9 | 1 << 10;
pub const MTA: u32 = 0x05200;
pub const RAL: u32 = 0x05400;
pub const RAH: u32 = 0x05404;
pub const MRQC: u32 = 0x05818;
pub const MRQC_RSS: u32 = 1;
pub const RETA: u32 = 0x05C00;
pub const SECRXCTRL: u32 = 0x08D00;
pub const SECRXCTRL_HALT: u32 = 1 << 1;
pub const SECRXSTAT: u32 = 0x08D04;
pub const SECRXSTAT_DRAINED: u32 = 1 << 0;
pub const FTQF: u32 = 0x0E600;
pub const ERETA: u32 = 0x0EE80;

// Sending
pub const TX_QUEUES: u32 = 0x06000;
pub const DCA_TXCTRL: u32 = 0x0C;
pub const DCA_TXCTRL_RELAXED_WRITE_BACK: u32 = 1 << 11;
pub const RTTDCS: u32 = 0x04900;
pub const RTTDCS_ARBITER_OFF: u32 = 1 << 6;
pub const RTTDQSEL: u32 = 0x04904;
pub const TXPBTHRESH: u32 = 0x04950;
pub const RTTBCNRM: u32 = 0x04980;
pub const RTTBCNRC: u32 = 0x04984;
pub const RTTBCNRC_ENABLE: u32 = 1 << 31;
pub const DMATXCTL: u32 = 0x04A80;
pub const DMATXCTL_ENABLE: u32 = 1 << 0;
pub const DTXMXSZRQ: u32 = 0x08100;
pub const TXPBSIZE: u32 = 0x0CC00;
pub const TX_BUFFER_KB: u32 = 160;

// Counters, which clear on reading
pub const QPRC: u32 = 0x01030;
pub const QPRDC: u32 = 0x01430;
pub const MPC: u32 = 0x03FA0;
pub const GPRC: u32 = 0x04074;
pub const CRCERRS: u32 = 0x04000;
pub const MSPDC: u32 = 0x04010;
pub const RFC: u32 = 0x040A8;
pub const ROC: u32 = 0x040AC;
pub const LXOFFRXCNT: u32 = 0x041A8;

// Timestamps
pub const RXMTRL: u32 = 0x05120;
pub const ETQF_PTP: u32 = 0x05128 + 4 * 3;
pub const ETQF_STAMP_PTP: u32 = 0xC000_88F7;
pub const TSYNCRXCTL: u32 = 0x05188;
pub const RXSTMPH: u32 = 0x051A4;
pub const RXSATRH: u32 = 0x051A8;
pub const RXSTMPL: u32 = 0x051E8;
pub const TSYNCTXCTL: u32 = 0x08C00;
pub const TXSTMPL: u32 = 0x08C04;
pub const TXSTMPH: u32 = 0x08C08;
pub const SYSTIML: u32 = 0x08C0C;
pub const SYSTIMH: u32 = 0x08C10;
pub const TIMINCA: u32 = 0x08C14;
pub const TSAUXC: u32 = 0x08C20;
pub const TSAUXC_STOP_CLOCK: u32 = 1 << 31;
pub const SYSTIMR: u32 = 0x08C58;
