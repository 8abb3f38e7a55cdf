//! The XDP program that gives us all frames, or only gaplab's probes and the kernel the rest.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use gaplab_timestamping::probe;

use crate::kernel::syscall::checked;

const MAP_CREATE: u32 = 0;
const MAP_UPDATE: u32 = 2;
const PROGRAM_LOAD: u32 = 5;
const LINK_CREATE: u32 = 28;
const MAP_OF_XDP_SOCKETS: u32 = 17;
const PROGRAM_FOR_XDP: u32 = 6;
const ATTACH_TO_XDP: u32 = 37;
const REDIRECT_MAP: i32 = 51;
const PASS: i32 = 2;
/// How far into a frame a moved probe is looked for.
const SEARCHED: usize = 256;

/// Attached for as long as this lives. The kernel detaches it however the process ends.
pub(super) struct Program {
    map: OwnedFd,
    _link: OwnedFd,
}

/// `attributes` are the leading 32-bit words of a `union bpf_attr`.
///
/// # Safety
/// Any pointers among them must be valid for `command`.
unsafe fn bpf(command: u32, attributes: &[u32]) -> io::Result<i32> {
    // SAFETY: the kernel reads only the given bytes, and what the caller has promised.
    let status = unsafe {
        libc::syscall(libc::SYS_bpf, command, attributes.as_ptr(), size_of_val(attributes))
    };
    checked(status).map(|status| status as i32)
}

fn address<T: ?Sized>(value: &T) -> [u32; 2] {
    let address = std::ptr::from_ref(value).cast::<u8>().expose_provenance() as u64;
    [address as u32, (address >> 32) as u32]
}

fn op(code: u8, to: u8, from: u8, offset: i16, value: i32) -> u64 {
    u64::from(code)
        | u64::from(to | from << 4) << 8
        | u64::from(offset as u16) << 16
        | (value as u64) << 32
}

#[derive(Clone, Copy)]
pub(super) enum Takes {
    All,
    /// With `neighbours`, ARP and neighbour discovery too.
    Probes {
        neighbours: bool,
    },
}

enum Sign {
    /// One or two bytes at an offset, as they lie in the frame.
    Bytes(usize, Vec<u8>),
    /// The parity of a probe at this offset holds.
    Parity(usize),
}

impl Sign {
    fn end(&self) -> usize {
        match self {
            Sign::Bytes(at, bytes) => at + bytes.len(),
            Sign::Parity(at) => at + probe::LEN,
        }
    }

    /// Instructions that leave a value in r4, and what that must be.
    fn test(&self) -> (Vec<u64>, i32) {
        let load = |to, at: usize, len| op(if len == 2 { 0x69 } else { 0x71 }, to, 2, at as i16, 0);
        match self {
            Sign::Bytes(at, bytes) => {
                let value = bytes.iter().rfold(0, |value, &byte| value << 8 | i32::from(byte));
                (vec![load(4, *at, bytes.len())], value)
            }
            Sign::Parity(at) => {
                let mut code = vec![load(4, *at, 1)];
                for byte in (1..probe::TIMING_AT).chain(probe::PARITY_AT..probe::CONSTANT_AT) {
                    code.extend([load(5, at + byte, 1), op(0xAF, 4, 5, 0, 0)]); // r4 ^= the byte
                }
                (code, probe::PARITY_SUM.into())
            }
        }
    }
}

/// A frame is ours if it has all the signs of one of these.
fn ours(neighbours: bool) -> Vec<Vec<Sign>> {
    let constant = |at: usize| Sign::Bytes(at + probe::CONSTANT_AT, vec![probe::CONSTANT]);
    let mut rules = vec![vec![constant(probe::START), Sign::Parity(probe::START)]];
    for tags in [0, 4, 8] {
        let kind = |ether_type: u16| Sign::Bytes(12 + tags, ether_type.to_be_bytes().to_vec());
        let at = probe::START + tags;
        rules.extend((tags > 0).then(|| vec![kind(0x0800), constant(at), Sign::Parity(at)]));
        if neighbours {
            // ICMPv6 with a hop limit of 255, and then a solicitation or an advertisement.
            let discovery = |what| {
                let icmp = Sign::Bytes(20 + tags, vec![58, 255]);
                vec![kind(0x86DD), icmp, Sign::Bytes(54 + tags, vec![what, 0])]
            };
            rules.extend([vec![kind(0x0806)], discovery(135), discovery(136)]);
        }
    }
    let mark = |at| Sign::Bytes(at + probe::LEN, probe::MOVED_MARK.to_vec());
    let moved = (probe::START + 2..SEARCHED - probe::CHANGING_LEN).step_by(2);
    rules.extend(moved.map(|at| vec![mark(at), constant(at)]));
    rules
}

/// Returns `PASS` for a frame that is not ours, and else goes on behind its end.
fn filter(neighbours: bool) -> Vec<u64> {
    let mut code = vec![
        op(0x61, 2, 1, 0, 0), // r2 = the frame's start
        op(0x61, 3, 1, 4, 0), // r3 = its end
    ];
    let mut matches = Vec::new();
    for signs in ours(neighbours) {
        let end = signs.iter().map(Sign::end).max().unwrap_or(0);
        let tests: Vec<_> = signs.iter().map(Sign::test).collect();
        let mut left = tests.iter().map(|(loads, _)| loads.len() as i16 + 1).sum::<i16>() + 1;
        code.extend([
            op(0xBF, 4, 2, 0, 0),          // r4 = r2
            op(0x07, 4, 0, 0, end as i32), // r4 += the last sign's end
            op(0x2D, 4, 3, left, 0),       // if r4 > r3, on to the next rule
        ]);
        for (loads, value) in tests {
            left -= loads.len() as i16 + 1;
            code.extend(loads);
            code.push(op(0x56, 4, 0, left, value)); // if r4 differs, on to the next rule
        }
        matches.push(code.len());
        code.push(0);
    }
    code.extend([
        op(0xB7, 0, 0, 0, PASS), // r0 = pass
        op(0x95, 0, 0, 0, 0),    // return
    ]);
    for at in matches {
        code[at] = op(0x05, 0, 0, (code.len() - at - 1) as i16, 0); // on to what follows here
    }
    code
}

fn instructions(map: &OwnedFd, takes: Takes) -> Vec<u64> {
    let mut code = match takes {
        Takes::All => Vec::new(),
        Takes::Probes { neighbours } => filter(neighbours),
    };
    code.extend([
        op(0x61, 2, 1, 16, 0),              // r2 = the receive queue
        op(0x18, 1, 1, 0, map.as_raw_fd()), // r1 = the map, in two words
        0,
        op(0xB7, 3, 0, 0, PASS), // r3 = what to do if the queue has no socket
        op(0x85, 0, 0, 0, REDIRECT_MAP), // call
        op(0x95, 0, 0, 0, 0),    // return
    ]);
    code
}

impl Program {
    pub fn attach(interface: u32, queues: u32, takes: Takes) -> io::Result<Program> {
        // SAFETY: the only pointers are to the code and the licence, which outlive the call. Each of
        // these commands returns a new descriptor, which becomes ours.
        unsafe {
            let create = |command, attributes: &[u32]| {
                bpf(command, attributes).map(|fd| OwnedFd::from_raw_fd(fd))
            };
            let map = create(MAP_CREATE, &[MAP_OF_XDP_SOCKETS, 4, 4, queues])?;
            let code = instructions(&map, takes);
            let load = [[PROGRAM_FOR_XDP, code.len() as u32], address(&code[..]), address(c"MIT")];
            let program = create(PROGRAM_LOAD, load.as_flattened())?;
            let _link =
                create(LINK_CREATE, &[program.as_raw_fd() as u32, interface, ATTACH_TO_XDP])?;
            Ok(Program { map, _link })
        }
    }

    pub fn deliver_to(&self, queue: u32, socket: BorrowedFd) -> io::Result<()> {
        let socket = socket.as_raw_fd();
        let update = [[self.map.as_raw_fd() as u32, 0], address(&queue), address(&socket)];
        // SAFETY: the key and the value are four bytes each, and outlive the call.
        unsafe { bpf(MAP_UPDATE, update.as_flattened()) }.map(drop)
    }
}
