//! Routing netlink. Unlike sysfs, it always shows this process's network namespace.
//!
//! Attributes stay raw, so that a newer kernel's additions cannot break the parse.

use std::fs::File;
use std::io::{self, Read, Write};

use nix::sys::socket::{AddressFamily, SockFlag, SockProtocol, SockType, socket};

const MESSAGE_HEADER: usize = 16;
pub(super) const LINK_HEADER: usize = 16;
pub(super) const QDISC_HEADER: usize = 20;
pub(super) const ROUTE_HEADER: usize = 12;
pub(super) const ADDRESS_HEADER: usize = 8;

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

pub(super) fn append(message: &mut Vec<u8>, kind: u16, value: &[u8]) {
    message.extend([4 + value.len() as u16, kind].map(u16::to_ne_bytes).as_flattened());
    message.extend(value);
    message.resize(message.len().next_multiple_of(4), 0);
}

/// Hands the body of each reply to `visit`.
pub(super) fn dump(kind: u16, visit: impl FnMut(&[u8])) -> io::Result<()> {
    let header = if kind == libc::RTM_GETQDISC { QDISC_HEADER } else { LINK_HEADER };
    exchange(kind, libc::NLM_F_DUMP, &vec![0; header], visit)
}

/// Creates or replaces something.
pub(super) fn request(kind: u16, body: &[u8]) -> io::Result<()> {
    exchange(kind, libc::NLM_F_ACK | libc::NLM_F_CREATE | libc::NLM_F_REPLACE, body, |_| {})
}

fn exchange(kind: u16, flags: i32, body: &[u8], mut visit: impl FnMut(&[u8])) -> io::Result<()> {
    let (family, options) = (AddressFamily::Netlink, SockFlag::SOCK_CLOEXEC);
    let mut socket =
        File::from(socket(family, SockType::Raw, options, SockProtocol::NetlinkRoute)?);
    let length = ((MESSAGE_HEADER + body.len()) as u32).to_ne_bytes();
    let kind_and_flags = [kind, (libc::NLM_F_REQUEST | flags) as u16].map(u16::to_ne_bytes);
    socket.write_all(&[&length, kind_and_flags.as_flattened(), &[0; 8], body].concat())?;
    let mut buffer = vec![0; 1 << 16];
    loop {
        let filled = socket.read(&mut buffer)?;
        let mut replies = &buffer[..filled];
        while let Some(length) = word(replies) {
            let (reply, rest) = replies.split_at((length as usize).next_multiple_of(4));
            let body = &reply[MESSAGE_HEADER..];
            match i32::from(u16::from_ne_bytes([reply[4], reply[5]])) {
                libc::NLMSG_DONE => return Ok(()),
                libc::NLMSG_ERROR if word(body) == Some(0) => return Ok(()),
                libc::NLMSG_ERROR => {
                    return Err(io::Error::from_raw_os_error(-(word(body).unwrap_or(0) as i32)));
                }
                _ => visit(body),
            }
            replies = rest;
        }
    }
}
