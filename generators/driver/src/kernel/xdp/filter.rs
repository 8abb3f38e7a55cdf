//! The XDP program's code. It gives us all frames, or gaplab's probes and the kernel the rest.

use std::mem::offset_of;
use std::os::fd::BorrowedFd;

use aya_ebpf_bindings::bindings::bpf_func_id::BPF_FUNC_redirect_map;
use aya_ebpf_bindings::bindings::xdp_action::XDP_PASS;
use aya_ebpf_bindings::bindings::{bpf_insn, xdp_md};
use gaplab_timestamping::probe;

use super::assembler::Register::{self, *};
use super::assembler::{Assembler, Label, Width};

/// How far into a frame a moved probe is looked for.
const SEARCHED_BYTES: usize = 256;

// Offsets in a frame with no VLAN tag.
const ETHER_TYPE: usize = 12;
const IPV6_NEXT_HEADER_AND_HOP_LIMIT: usize = 20;
const ICMPV6_TYPE_AND_CODE: usize = 54;
const VLAN_TAG_LEN: usize = 4;

const NEIGHBOUR_SOLICITATION: u8 = 135;
const NEIGHBOUR_ADVERTISEMENT: u8 = 136;
/// RFC 4861 requires it of both.
const DISCOVERY_HOP_LIMIT: u8 = 255;

const CONTEXT: Register = R1;
const FRAME_START: Register = R2;
const FRAME_END: Register = R3;
const VALUE: Register = R4;
const NEXT_BYTE: Register = R5;

/// Which frames go to our sockets.
#[derive(Clone, Copy)]
pub(super) enum Filter {
    All,
    /// With `neighbours`, ARP and neighbour discovery too.
    Probes {
        neighbours: bool,
    },
}

/// Something that a frame holds at an offset.
enum Check {
    Byte { at: usize, value: u8 },
    TwoBytes { at: usize, value: [u8; 2] },
    ProbeParity { at: usize },
}

impl Check {
    fn end(&self) -> usize {
        match self {
            Check::Byte { at, .. } => at + 1,
            Check::TwoBytes { at, .. } => at + 2,
            Check::ProbeParity { at } => at + probe::LEN,
        }
    }

    fn assemble(&self, code: &mut Assembler, if_failed: Label) {
        let expected = match *self {
            Check::Byte { at, value } => {
                code.load(Width::U8, VALUE, FRAME_START, at);
                value.into()
            }
            Check::TwoBytes { at, value } => {
                code.load(Width::U16, VALUE, FRAME_START, at);
                u16::from_ne_bytes(value).into()
            }
            Check::ProbeParity { at } => {
                code.load(Width::U8, VALUE, FRAME_START, at);
                for byte in (1..probe::TIMING_AT).chain(probe::PARITY_AT..probe::CONSTANT_AT) {
                    code.load(Width::U8, NEXT_BYTE, FRAME_START, at + byte);
                    code.xor(VALUE, NEXT_BYTE);
                }
                probe::PARITY_SUM.into()
            }
        };
        code.jump_unless_equal(VALUE, expected, if_failed);
    }
}

/// A frame is ours if it passes all the checks of one of these rules.
fn rules(neighbours: bool) -> Vec<Vec<Check>> {
    let constant = |at: usize| Check::Byte { at: at + probe::CONSTANT_AT, value: probe::CONSTANT };
    let mut rules = vec![vec![constant(probe::START), Check::ProbeParity { at: probe::START }]];
    for tags in [0, 1, 2] {
        let shift = tags * VLAN_TAG_LEN;
        let field = |at: usize, value: [u8; 2]| Check::TwoBytes { at: at + shift, value };
        let ether_type = |kind: i32| field(ETHER_TYPE, (kind as u16).to_be_bytes());
        if tags > 0 {
            let at = probe::START + shift;
            rules.push(vec![ether_type(libc::ETH_P_IP), constant(at), Check::ProbeParity { at }]);
        }
        if neighbours {
            rules.push(vec![ether_type(libc::ETH_P_ARP)]);
            for kind in [NEIGHBOUR_SOLICITATION, NEIGHBOUR_ADVERTISEMENT] {
                let icmpv6 = [libc::IPPROTO_ICMPV6 as u8, DISCOVERY_HOP_LIMIT];
                rules.push(vec![
                    ether_type(libc::ETH_P_IPV6),
                    field(IPV6_NEXT_HEADER_AND_HOP_LIMIT, icmpv6),
                    field(ICMPV6_TYPE_AND_CODE, [kind, 0]),
                ]);
            }
        }
    }
    for at in (probe::START + 2..SEARCHED_BYTES - probe::CHANGING_LEN).step_by(2) {
        let moved_mark = Check::TwoBytes { at: at + probe::LEN, value: probe::MOVED_MARK };
        rules.push(vec![moved_mark, constant(at)]);
    }
    rules
}

/// Passes a frame that meets no rule to the kernel. The code that follows gets the others.
fn pass_other_frames(code: &mut Assembler, rules: &[Vec<Check>]) {
    let is_ours = code.new_label();
    code.load(Width::U32, FRAME_START, CONTEXT, offset_of!(xdp_md, data));
    code.load(Width::U32, FRAME_END, CONTEXT, offset_of!(xdp_md, data_end));
    for checks in rules {
        let next_rule = code.new_label();
        // The verifier allows only reads that have been compared with the frame's end.
        code.copy(VALUE, FRAME_START);
        code.add(VALUE, checks.iter().map(Check::end).max().unwrap_or(0) as i32);
        code.jump_if_greater(VALUE, FRAME_END, next_rule);
        for check in checks {
            check.assemble(code, next_rule);
        }
        code.jump(is_ours);
        code.place(next_rule);
    }
    code.set(R0, XDP_PASS as i32);
    code.exit();
    code.place(is_ours);
}

impl Filter {
    /// `sockets` is the map from each receive queue to its socket.
    pub fn assemble(self, sockets: BorrowedFd) -> Vec<bpf_insn> {
        let mut code = Assembler::default();
        if let Filter::Probes { neighbours } = self {
            pass_other_frames(&mut code, &rules(neighbours));
        }
        // return bpf_redirect_map(sockets, queue, XDP_PASS if the queue has no socket)
        code.load(Width::U32, R2, CONTEXT, offset_of!(xdp_md, rx_queue_index));
        code.load_map(R1, sockets);
        code.set(R3, XDP_PASS as i32);
        code.call(BPF_FUNC_redirect_map);
        code.exit();
        code.finish()
    }
}
