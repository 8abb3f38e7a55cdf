//! Loads the XDP program, and attaches it to an interface.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use aya_ebpf_bindings::bindings::{
    bpf_attach_type, bpf_attr, bpf_cmd, bpf_insn, bpf_map_type, bpf_prog_type,
};

use super::filter::Filter;
use crate::syscall::checked;

/// Attached for as long as this lives. The kernel detaches it however the process ends.
pub(super) struct Program {
    /// From each receive queue to its socket.
    sockets: OwnedFd,
    _link: OwnedFd,
}

impl Program {
    pub fn attach(interface: u32, queues: u32, filter: Filter) -> io::Result<Program> {
        let sockets = create_socket_map(queues)?;
        let program = load(&filter.assemble(sockets.as_fd()))?;
        Ok(Program { sockets, _link: link(&program, interface)? })
    }

    pub fn deliver_to(&self, queue: u32, socket: BorrowedFd) -> io::Result<()> {
        let socket = socket.as_raw_fd();
        let mut request = empty_request();
        // SAFETY: the request is all zeros, and the key and the value outlive the call.
        unsafe {
            let update = &mut request.__bindgen_anon_2;
            update.map_fd = self.sockets.as_raw_fd() as u32;
            update.key = address_of(&queue);
            update.__bindgen_anon_1.value = address_of(&socket);
            bpf(bpf_cmd::BPF_MAP_UPDATE_ELEM, &request).map(drop)
        }
    }
}

fn create_socket_map(queues: u32) -> io::Result<OwnedFd> {
    let mut request = empty_request();
    // SAFETY: the request is all zeros and gets no pointer. The command returns a new descriptor.
    unsafe {
        let map = &mut request.__bindgen_anon_1;
        map.map_type = bpf_map_type::BPF_MAP_TYPE_XSKMAP;
        map.key_size = size_of::<u32>() as u32;
        map.value_size = size_of::<RawFd>() as u32;
        map.max_entries = queues;
        bpf(bpf_cmd::BPF_MAP_CREATE, &request).map(|fd| OwnedFd::from_raw_fd(fd))
    }
}

fn load(instructions: &[bpf_insn]) -> io::Result<OwnedFd> {
    let mut request = empty_request();
    // SAFETY: the request is all zeros, and the instructions and the licence outlive the call. The
    // command returns a new descriptor.
    unsafe {
        let program = &mut request.__bindgen_anon_3;
        program.prog_type = bpf_prog_type::BPF_PROG_TYPE_XDP;
        program.insn_cnt = instructions.len() as u32;
        program.insns = address_of(instructions);
        program.license = address_of(c"MIT");
        bpf(bpf_cmd::BPF_PROG_LOAD, &request).map(|fd| OwnedFd::from_raw_fd(fd))
    }
}

fn link(program: &OwnedFd, interface: u32) -> io::Result<OwnedFd> {
    let mut request = empty_request();
    // SAFETY: the request is all zeros and gets no pointer. The command returns a new descriptor.
    unsafe {
        let link = &mut request.link_create;
        link.__bindgen_anon_1.prog_fd = program.as_raw_fd() as u32;
        link.__bindgen_anon_2.target_ifindex = interface;
        link.attach_type = bpf_attach_type::BPF_XDP;
        bpf(bpf_cmd::BPF_LINK_CREATE, &request).map(|fd| OwnedFd::from_raw_fd(fd))
    }
}

/// The kernel requires every byte that a command does not use to be zero.
fn empty_request() -> bpf_attr {
    // SAFETY: each member of the union consists of integers.
    unsafe { std::mem::zeroed() }
}

fn address_of<T: ?Sized>(value: &T) -> u64 {
    std::ptr::from_ref(value).cast::<u8>().expose_provenance() as u64
}

/// # Safety
/// Any pointers in `request` must be valid for `command`.
unsafe fn bpf(command: bpf_cmd::Type, request: &bpf_attr) -> io::Result<RawFd> {
    // SAFETY: the kernel reads only the request, and what the caller has vouched for.
    let status = unsafe { libc::syscall(libc::SYS_bpf, command, request, size_of::<bpf_attr>()) };
    checked(status).map(|status| status as RawFd)
}
