//! The few eBPF instructions that our XDP program needs, with labels for its jumps.
//!
//! eBPF loaders take only programs that clang or a nightly Rust has compiled. The opcodes and the
//! instruction's layout come from the kernel's generated bindings.

use std::os::fd::{AsRawFd, BorrowedFd};

use aya_ebpf_bindings::bindings::*;

#[derive(Clone, Copy)]
pub(super) enum Register {
    /// A function's result, and the program's.
    R0,
    /// R1 to R5 are a function's arguments. The program gets its context in R1.
    R1,
    R2,
    R3,
    R4,
    R5,
}

#[derive(Clone, Copy)]
pub(super) enum Width {
    U8,
    U16,
    U32,
}

/// A place in the program, which jumps may name before it is known.
#[derive(Clone, Copy)]
pub(super) struct Label(usize);

struct Jump {
    from: usize,
    to: Label,
}

#[derive(Default)]
pub(super) struct Assembler {
    instructions: Vec<bpf_insn>,
    /// For each label, the index of the instruction that follows it.
    labels: Vec<Option<usize>>,
    jumps: Vec<Jump>,
}

use Register::R0 as UNUSED;

impl Assembler {
    pub fn new_label(&mut self) -> Label {
        self.labels.push(None);
        Label(self.labels.len() - 1)
    }

    pub fn place(&mut self, Label(label): Label) {
        self.labels[label] = Some(self.instructions.len());
    }

    /// `to = *(base + offset)`
    pub fn load(&mut self, width: Width, to: Register, base: Register, offset: usize) {
        let size = match width {
            Width::U8 => BPF_B,
            Width::U16 => BPF_H,
            Width::U32 => BPF_W,
        };
        self.push(BPF_LDX | BPF_MEM | size, to, base as u8, 0).off = offset as i16;
    }

    /// The kernel replaces the descriptor by the map's address, which takes two instructions.
    pub fn load_map(&mut self, to: Register, map: BorrowedFd) {
        self.push(BPF_LD | BPF_IMM | BPF_DW, to, BPF_PSEUDO_MAP_FD as u8, map.as_raw_fd());
        self.push(0, UNUSED, 0, 0);
    }

    pub fn set(&mut self, to: Register, value: i32) {
        self.push(BPF_ALU64 | BPF_MOV | BPF_K, to, 0, value);
    }

    pub fn copy(&mut self, to: Register, from: Register) {
        self.push(BPF_ALU64 | BPF_MOV | BPF_X, to, from as u8, 0);
    }

    pub fn add(&mut self, to: Register, value: i32) {
        self.push(BPF_ALU64 | BPF_ADD | BPF_K, to, 0, value);
    }

    pub fn xor(&mut self, to: Register, with: Register) {
        self.push(BPF_ALU64 | BPF_XOR | BPF_X, to, with as u8, 0);
    }

    pub fn jump(&mut self, to: Label) {
        self.push(BPF_JMP | BPF_JA, UNUSED, 0, 0);
        self.aim_last_jump(to);
    }

    pub fn jump_if_greater(&mut self, left: Register, right: Register, to: Label) {
        self.push(BPF_JMP | BPF_JGT | BPF_X, left, right as u8, 0);
        self.aim_last_jump(to);
    }

    /// Compares the low 32 bits.
    pub fn jump_unless_equal(&mut self, left: Register, value: i32, to: Label) {
        self.push(BPF_JMP32 | BPF_JNE | BPF_K, left, 0, value);
        self.aim_last_jump(to);
    }

    pub fn call(&mut self, helper: bpf_func_id::Type) {
        self.push(BPF_JMP | BPF_CALL, UNUSED, 0, helper as i32);
    }

    pub fn exit(&mut self) {
        self.push(BPF_JMP | BPF_EXIT, UNUSED, 0, 0);
    }

    pub fn finish(mut self) -> Vec<bpf_insn> {
        for Jump { from, to: Label(label) } in self.jumps {
            let target = self.labels[label].expect("every label is placed");
            // A jump counts from the instruction that follows it.
            let distance = target as isize - (from as isize + 1);
            self.instructions[from].off = distance.try_into().expect("the program is short");
        }
        self.instructions
    }

    fn aim_last_jump(&mut self, to: Label) {
        self.jumps.push(Jump { from: self.instructions.len() - 1, to });
    }

    fn push(&mut self, opcode: u32, to: Register, source: u8, imm: i32) -> &mut bpf_insn {
        self.instructions.push(bpf_insn {
            code: opcode as u8,
            _bitfield_align_1: [],
            _bitfield_1: bpf_insn::new_bitfield_1(to as u8, source),
            off: 0,
            imm,
        });
        self.instructions.last_mut().expect("it has just been added")
    }
}
