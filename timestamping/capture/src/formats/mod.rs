//! File formats. Each is a `Decoder` in a file of its own, with a line in `Container::recognise`
//! if it holds frames, and else in `open`.

pub mod erf;
pub mod mscap;
pub mod osnt_log;
pub mod pcap;
pub mod pcapng;
pub mod samples;
