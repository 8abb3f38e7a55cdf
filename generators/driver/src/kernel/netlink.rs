//! Routing netlink dumps. Unlike sysfs, they always show this process's network namespace.
//!
//! Attributes stay raw, so that a newer kernel's additions cannot break the parse.

use std::fs::File;
use std::io::{self, Read, Write};

use nix::sys::socket::{AddressFamily, SockFlag, SockProtocol, SockType, socket};

const MESSAGE_HEADER: usize = 16;

/// Records that begin with their own 16-bit length, each aligned to four bytes.
pub(super) fn records(mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let length = usize::from(u16::from_ne_bytes(*bytes.first_chunk()?));
        let record = bytes.get(..length).filter(|_| length >= 4)?;
        bytes = bytes.get(length.next_multiple_of(4)..).unwrap_or_default();
        Some(record)
    })
}

pub(super) fn attribute(attributes: &[u8], kind: u16) -> Option<&[u8]> {
    let found = records(attributes).find(|record| record[2..4] == kind.to_ne_bytes())?;
    Some(&found[4..])
}

pub(super) fn word(bytes: &[u8]) -> Option<u32> {
    bytes.first_chunk().copied().map(u32::from_ne_bytes)
}

/// Hands the body of each reply to `visit`.
pub(super) fn dump(request: u16, mut visit: impl FnMut(&[u8])) -> io::Result<()> {
    let (family, flags) = (AddressFamily::Netlink, SockFlag::SOCK_CLOEXEC);
    let mut socket = File::from(socket(family, SockType::Raw, flags, SockProtocol::NetlinkRoute)?);
    let mut message = [0; 2 * MESSAGE_HEADER];
    message[..4].copy_from_slice(&(2 * MESSAGE_HEADER as u32).to_ne_bytes());
    message[4..6].copy_from_slice(&request.to_ne_bytes());
    message[6..8].copy_from_slice(&((libc::NLM_F_REQUEST | libc::NLM_F_DUMP) as u16).to_ne_bytes());
    socket.write_all(&message)?;
    let mut buffer = vec![0; 1 << 16];
    loop {
        let filled = socket.read(&mut buffer)?;
        let mut replies = &buffer[..filled];
        while let Some(length) = word(replies) {
            let (reply, rest) = replies.split_at((length as usize).next_multiple_of(4));
            let body = &reply[MESSAGE_HEADER..];
            match i32::from(u16::from_ne_bytes([reply[4], reply[5]])) {
                libc::NLMSG_DONE => return Ok(()),
                libc::NLMSG_ERROR => {
                    return Err(io::Error::from_raw_os_error(-(word(body).unwrap_or(0) as i32)));
                }
                _ => visit(body),
            }
            replies = rest;
        }
    }
}
