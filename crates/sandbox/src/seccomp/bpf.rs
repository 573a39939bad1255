//! Assembles a seccomp program: see seccomp(2).
//!
//! The kernel takes about a microsecond to load each instruction, and seccompiler would emit ten times as many.
//! Jumps only go forward, so the program is written from its end, where every target is already known.

use anyhow::{Result, bail};
use libc::{BPF_ABS, BPF_ALU, BPF_AND, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET, BPF_W};
use seccompiler::{BpfProgram, SeccompCmpOp as Comparison, sock_filter};

/// AUDIT_ARCH_X86_64 or AUDIT_ARCH_AARCH64.
#[cfg(target_arch = "x86_64")]
const NATIVE_ARCHITECTURE: u32 = 0xc000_003e;
#[cfg(target_arch = "aarch64")]
const NATIVE_ARCHITECTURE: u32 = 0xc000_00b7;

// Offsets in `seccomp_data`.
const NUMBER_OFFSET: u32 = 0;
const ARCHITECTURE_OFFSET: u32 = 4;
const ARGUMENTS_OFFSET: u32 = 16;

/// (argument, comparison, value). Compared as 32 bits: the kernel ignores the upper half of these arguments.
pub type Condition = (u8, Comparison, u64);

/// An instruction, counted from the program's end.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Label(usize);

#[derive(Default)]
pub struct Assembler {
    reversed_program: BpfProgram,
}

impl Assembler {
    fn prepend(&mut self, code: u32, k: u32, [jt, jf]: [u8; 2]) -> Label {
        self.reversed_program.push(sock_filter { code: code as u16, jt, jf, k });
        Label(self.reversed_program.len())
    }

    pub fn emit_return(&mut self, action: u32) -> Label {
        self.prepend(BPF_RET, action, [0; 2])
    }

    fn load(&mut self, offset: u32) -> Label {
        self.prepend(BPF_LD | BPF_W | BPF_ABS, offset, [0; 2])
    }

    fn jump(&mut self, test: u32, value: u32, if_true: Label, if_false: Label) -> Result<Label> {
        let distance = |Label(target)| u8::try_from(self.reversed_program.len() - target);
        Ok(self.prepend(BPF_JMP | test, value, [distance(if_true)?, distance(if_false)?]))
    }

    fn emit_condition(
        &mut self,
        (argument, comparison, value): &Condition,
        if_true: Label,
        if_false: Label,
    ) -> Result<Label> {
        match (comparison, u32::try_from(*value)?) {
            (Comparison::Eq, value) => self.jump(BPF_JEQ, value, if_true, if_false)?,
            (Comparison::Ne, value) => self.jump(BPF_JEQ, value, if_false, if_true)?,
            (Comparison::Lt, value) => self.jump(BPF_JGE, value, if_false, if_true)?,
            (Comparison::MaskedEq(mask), 0) => {
                self.jump(BPF_JSET, u32::try_from(*mask)?, if_false, if_true)?
            }
            (Comparison::MaskedEq(mask), value) => {
                self.jump(BPF_JEQ, value, if_true, if_false)?;
                self.prepend(BPF_ALU | BPF_AND, u32::try_from(*mask)?, [0; 2])
            }
            (other, _) => bail!("the comparison {other:?} cannot be assembled"),
        };
        Ok(self.load(ARGUMENTS_OFFSET + 8 * u32::from(*argument)))
    }

    /// Goes to `yes` if all the conditions of any one alternative hold.
    pub fn emit_any_of(
        &mut self,
        alternatives: &[impl AsRef<[Condition]>],
        if_true: Label,
        if_false: Label,
    ) -> Result<Label> {
        alternatives.iter().rev().try_fold(if_false, |next, all| {
            all.as_ref()
                .iter()
                .rev()
                .try_fold(if_true, |rest, condition| self.emit_condition(condition, rest, next))
        })
    }

    /// The whole program. It kills a call of another architecture, and sends each other one to its label.
    pub fn finish_with_dispatch(
        mut self,
        calls: &[(i64, Label)],
        default_label: Label,
    ) -> Result<BpfProgram> {
        let mut labels =
            vec![default_label; calls.iter().map(|(call, _)| *call as usize + 2).max().unwrap_or(1)];
        calls.iter().for_each(|(call, label)| labels[*call as usize] = *label);
        // Each range starts at a system call number and extends to the next range. x32 numbers fall into the
        // last one.
        let mut ranges: Vec<_> = (0..).zip(labels).collect();
        ranges.dedup_by_key(|(_, label)| *label);
        self.emit_binary_search(&ranges)?;
        let native = self.load(NUMBER_OFFSET);
        let foreign = self.emit_return(libc::SECCOMP_RET_KILL_PROCESS);
        self.jump(BPF_JEQ, NATIVE_ARCHITECTURE, native, foreign)?;
        self.load(ARCHITECTURE_OFFSET);
        self.reversed_program.reverse();
        Ok(self.reversed_program)
    }

    fn emit_binary_search(&mut self, ranges: &[(u32, Label)]) -> Result<Label> {
        if let [(_, only)] = ranges {
            return Ok(*only);
        }
        let (low, high) = ranges.split_at(ranges.len() / 2);
        let (if_high, if_low) = (self.emit_binary_search(high)?, self.emit_binary_search(low)?);
        self.jump(BPF_JGE, high[0].0, if_high, if_low)
    }
}
