//! Unwinds a copy of a user stack from the innermost frame outwards, and reports whether it is
//! complete.

use std::{borrow::Cow, rc::Rc};

use framehop::FrameAddress;
use rtrace_ebpf::stack::Registers;

use super::chain::push_chain;
use crate::{
    elf::rule::{Base, ComputedRule, SavedRegister, UnwindRule},
    intern::Interner,
    process::{
        binaries::Binaries,
        binary::Binary,
        signal_stack::CONTEXT_SIZE,
        space::{AddressOwner, AddressSpace},
    },
    runtimes::interface::{Caller, NativeView, PendingFrame},
    site::Site,
};
use rtrace_model::{Frame, Truncation};

const DEPTH_LIMIT: usize = 1024;
const ARM: bool = cfg!(target_arch = "aarch64");
/// The address bits of an arm64 return address. Higher bits may hold a pointer authentication code.
const ARM_ADDRESS: u64 = (1 << 48) - 1;
/// An address further than this above the stack pointer is assumed not to be a stack address.
const LARGEST_FRAME: u64 = 1 << 20;

pub struct StackWalk<'a> {
    registers: Registers,
    /// The copy of the stack, starting at address `base`.
    bytes: Cow<'a, [u8]>,
    base: u64,
    /// The addresses found by following frame pointers when the snapshot was taken, if any.
    chain: &'a [u64],
    /// The size of a pointer.
    word: u64,
    /// `ip` is a return address.
    returns: bool,
    /// The last step followed a frame pointer.
    chained: bool,
}

/// The result of unwinding one frame: `Ok(true)` if it has a caller, `Ok(false)` at the end of the
/// stack.
type UnwindStep = Result<bool, Truncation>;

/// Who unwinds a frame.
enum FrameOwner {
    /// A virtual machine, which has found the frame's functions and their caller.
    Machine(Rc<Site>, Caller),
    Native(AddressOwner),
}

impl<'a> StackWalk<'a> {
    pub fn new(registers: Registers, bytes: &'a [u8], chain: &'a [u64], compat: bool) -> Self {
        let word = if compat { 4 } else { 8 };
        Self {
            registers,
            bytes: bytes.into(),
            base: registers.sp,
            chain,
            word,
            returns: false,
            chained: false,
        }
    }

    /// Pushes each frame onto `frames`, and returns why the stack is truncated, if it is.
    pub fn run(
        mut self,
        space: &mut AddressSpace,
        binaries: &mut Binaries,
        frames: &mut Interner,
    ) -> Option<Truncation> {
        let cut = self.walk(space, binaries, frames);
        if let (Cow::Borrowed(_), Some(thread)) = (self.bytes, space.thread) {
            space.interrupted.forget(thread.tid);
        }
        cut
    }

    fn walk(
        &mut self,
        space: &mut AddressSpace,
        binaries: &mut Binaries,
        frames: &mut Interner,
    ) -> Option<Truncation> {
        for _ in 0..DEPTH_LIMIT {
            let Registers { ip, sp, .. } = self.registers;
            frames.note_stack_pointer(sp);
            let (mut interrupted, was_interrupted) = (false, !self.returns);
            let owner = match self.identify(space, binaries) {
                FrameOwner::Native(owner) => owner,
                FrameOwner::Machine(site, caller) => {
                    frames.push(ip, site);
                    match caller {
                        Ok(caller) if was_interrupted || caller.sp > sp => self.registers = caller,
                        Ok(_) => return Some(Truncation::NoUnwindInfo),
                        Err(cut) => return Some(cut),
                    }
                    (self.returns, self.chained) = (true, false);
                    continue;
                }
            };
            let step = match owner {
                AddressOwner::Read(binary, site, linked) => {
                    let rule = site.rule;
                    frames.push(ip, site);
                    interrupted = rule == UnwindRule::Signal;
                    let step = self.by_rule(rule, &binary, linked, space);
                    if step.is_err()
                        && let UnwindRule::SwitchesStack { has_frame } = rule
                        && (has_frame || self.returns)
                        && let Some(at) = self.chain.iter().position(|&address| address == ip)
                    {
                        if !has_frame {
                            frames.push_frame(0, skipped_caller(&binary));
                        }
                        return push_chain(&self.chain[at + 1..], true, space, binaries, frames);
                    }
                    step
                }
                AddressOwner::Missing(frame) => {
                    // Stop here: the code may not keep a frame pointer, so following it could skip
                    // callers.
                    frames.push_frame(ip, frame);
                    Err(Truncation::MissingFile)
                }
                AddressOwner::CompatVdso(frame) => {
                    frames.push_frame(ip, frame);
                    self.out_of_vsyscall(space)
                }
                AddressOwner::Generated(frame) => {
                    frames.push_frame(ip, frame);
                    self.by_frame_pointer(space)
                }
                AddressOwner::Unmapped => {
                    frames.push_frame(
                        ip,
                        Frame {
                            offset: ip,
                            ..Frame::default()
                        },
                    );
                    // After a call through a bad pointer, the return address is still in place.
                    self.out_of_leaf(space).ok_or(Truncation::NoUnwindInfo)
                }
            };
            match step {
                Ok(true) if self.registers.ip == 0 && !interrupted => return None,
                Ok(true) if interrupted || was_interrupted || self.registers.sp > sp => {}
                Ok(true) => return Some(Truncation::NoUnwindInfo),
                Ok(false) => return None,
                Err(cut) => return Some(cut),
            }
            self.returns = !interrupted;
            if ARM {
                self.registers.ip &= ARM_ADDRESS;
            }
        }
        Some(Truncation::TooDeep)
    }

    fn identify(&self, space: &mut AddressSpace, binaries: &mut Binaries) -> FrameOwner {
        if let Some((site, caller)) = self.in_virtual_machine(space, None) {
            return FrameOwner::Machine(site, caller);
        }
        let owner = space.place(self.registers.ip, self.returns, binaries);
        if let AddressOwner::Read(_, native, _) = &owner
            && let Some((site, caller)) = self.in_virtual_machine(space, Some(native))
        {
            return FrameOwner::Machine(site, caller);
        }
        FrameOwner::Native(owner)
    }

    /// The current frame's functions and their caller, if a virtual machine knows the frame.
    /// `native` is what the frame's file says of it, once that has been looked up.
    fn in_virtual_machine(
        &self,
        space: &AddressSpace,
        native: Option<&Rc<Site>>,
    ) -> Option<(Rc<Site>, Caller)> {
        space.machines.iter().find_map(|(_, machine)| {
            let frame = PendingFrame {
                thread: space.thread?,
                family: space.family(),
                image: space.images.latest.as_deref(),
                next_image: space.images.next.as_deref(),
                native: NativeView {
                    read: &|address| self.read(address),
                    is_code: &|address| space.is_code(address),
                },
                registers: self.registers,
                returns: self.returns,
                is_in_file: native.is_some() || space.file_at(self.registers.ip).is_some(),
            };
            match native {
                Some(native) => machine.borrow_mut().revise(&frame, native),
                None => machine.borrow_mut().unwind(&frame),
            }
        })
    }

    fn read(&self, address: u64) -> Result<u64, Truncation> {
        let at = address
            .checked_sub(self.base)
            .ok_or(Truncation::NoUnwindInfo)?;
        let rest = self.bytes.get(at as usize..).unwrap_or_default();
        let word = match self.word {
            4 => rest
                .first_chunk()
                .map(|&word| u32::from_le_bytes(word).into()),
            _ => rest.first_chunk().map(|&word| u64::from_le_bytes(word)),
        };
        let is_near = address.wrapping_sub(self.registers.sp) < LARGEST_FRAME;
        word.ok_or(if is_near {
            Truncation::TooDeep
        } else {
            Truncation::NoUnwindInfo
        })
    }

    fn by_rule(
        &mut self,
        rule: UnwindRule,
        binary: &Binary,
        linked: u64,
        space: &mut AddressSpace,
    ) -> UnwindStep {
        if rule == UnwindRule::FramePointer {
            // Code that has no unwind tables is mostly stubs, which set up no frame.
            return self
                .out_of_leaf(space)
                .map_or_else(|| self.by_frame_pointer(space), Ok);
        }
        self.chained = false;
        match rule {
            UnwindRule::First => Ok(false),
            UnwindRule::Tables {
                saved_extra,
                is_debug,
            } => {
                let goes_on = self.by_tables(binary, linked, is_debug)?;
                self.restore_extra(saved_extra);
                Ok(goes_on)
            }
            UnwindRule::Computed(rule) => self.by_computing(rule),
            UnwindRule::Signal => self.out_of_signal(space),
            UnwindRule::SwitchesStack { has_frame: true } => self.by_frame_pointer(space),
            UnwindRule::SwitchesStack { has_frame: false } => {
                self.out_of_leaf(space).ok_or(Truncation::NoUnwindInfo)
            }
            UnwindRule::FramePointer | UnwindRule::Unknown => Err(Truncation::NoUnwindInfo),
        }
    }

    fn by_tables(&mut self, binary: &Binary, linked: u64, is_debug: bool) -> UnwindStep {
        let at = match self.returns {
            true => FrameAddress::from_return_address(linked).ok_or(Truncation::NoUnwindInfo)?,
            false => FrameAddress::InstructionPointer(linked),
        };
        let mut contents = binary.contents().ok_or(Truncation::MissingFile)?;
        let (mut registers, mut failure) = (self.registers, None);
        let read = |address| self.read(address).map_err(|cut| failure = Some(cut));
        let section = contents.tables.section(is_debug);
        let step = section
            .ok_or(Truncation::NoUnwindInfo)?
            .step(at, &mut registers, read);
        // Check for a failed read ourselves: on its slow path, framehop continues by guessing.
        if failure == Some(Truncation::TooDeep) {
            return Err(Truncation::TooDeep);
        }
        self.registers = registers;
        step.map_err(|_| Truncation::NoUnwindInfo)
    }

    fn by_computing(&mut self, rule: ComputedRule) -> UnwindStep {
        let Registers { sp, fp, extra, .. } = self.registers;
        let base = match rule.base {
            Base::Sp => sp,
            Base::Fp => fp,
            Base::Extra => extra,
        };
        let mut caller = base.wrapping_add_signed(rule.offset);
        if let Some(more) = rule.then_add {
            caller = self.read(caller)?.wrapping_add(more);
        }
        self.registers.ip = self.read(caller.wrapping_sub(self.word))?;
        // In an epilogue the saved slot is below the stack pointer and cannot be read, but the
        // register is already restored.
        self.registers.fp = match rule.saved_fp {
            SavedRegister::Not => fp,
            SavedRegister::At(offset) => {
                self.read(caller.wrapping_add_signed(offset)).unwrap_or(fp)
            }
            SavedRegister::AtItself => self.read(fp).unwrap_or(fp),
        };
        self.registers.sp = caller;
        self.restore_extra(rule.saved_extra);
        Ok(true)
    }

    fn restore_extra(&mut self, saved: Option<i64>) {
        if let Some(Ok(value)) =
            saved.map(|at| self.read(self.registers.sp.wrapping_add_signed(at)))
        {
            self.registers.extra = value;
        }
    }

    /// Reads the registers out of the `ucontext_t` in the kernel's signal frame.
    fn out_of_signal(&mut self, space: &mut AddressSpace) -> UnwindStep {
        let (context, first, [ip, sp, fp, extra]) = match ARM {
            true => (128, 184, [32, 31, 29, 30]),
            false => (0, 40, [16, 15, 10, 11]),
        };
        let context = self.registers.sp.wrapping_add(context);
        let read = |index: u64| self.read(context.wrapping_add(first + 8 * index));
        self.registers = Registers {
            ip: read(ip)?,
            sp: read(sp)?,
            fp: read(fp)?,
            extra: read(extra)?,
        };
        if self.read(self.registers.sp).is_err() {
            self.change_stack(context, space);
        }
        Ok(true)
    }

    fn change_stack(&mut self, context: u64, space: &mut AddressSpace) -> Option<()> {
        let copy = self.bytes.get(context.checked_sub(self.base)? as usize..)?;
        let (copy, sp) = (copy.get(..CONTEXT_SIZE)?, self.registers.sp);
        let bytes = space.interrupted.get(space.thread?, context, copy, sp)?;
        (self.bytes, self.base) = (bytes.into(), sp);
        Some(())
    }

    /// Unwinds a function that has set up no frame, if its return address points to code.
    fn out_of_leaf(&mut self, space: &AddressSpace) -> Option<bool> {
        let Registers { sp, extra, .. } = self.registers;
        let (ip, sp) = match ARM {
            true => (extra & ARM_ADDRESS, sp),
            false => (self.read(sp).ok()?, sp.checked_add(self.word)?),
        };
        // On arm64 the link register still points to code after the prologue has saved it in a
        // frame.
        let is_saved = ARM && self.read(self.registers.fp.wrapping_add(8)) == Ok(extra);
        (!self.returns && !is_saved && space.is_code(ip)).then(|| {
            (self.registers.ip, self.registers.sp) = (ip, sp);
            true
        })
    }

    /// Unwinds the 32-bit vDSO's `__kernel_vsyscall`, which pushes `ecx`, `edx` and `ebp`.
    fn out_of_vsyscall(&mut self, space: &AddressSpace) -> UnwindStep {
        let sp = self.registers.sp;
        match self.read(sp.wrapping_add(12)) {
            Ok(ip) if !self.returns && space.is_code(ip) => {
                (self.registers.ip, self.registers.fp) = (ip, self.read(sp)?);
                self.registers.sp = sp.wrapping_add(16);
                Ok(true)
            }
            _ => self.by_frame_pointer(space),
        }
    }

    fn by_frame_pointer(&mut self, space: &AddressSpace) -> UnwindStep {
        let Registers { sp, fp, .. } = self.registers;
        if fp == 0 && self.chained {
            return Ok(false);
        }
        if fp < sp || fp % self.word != 0 {
            return Err(Truncation::NoUnwindInfo);
        }
        let ip = self.read(fp.wrapping_add(self.word))?;
        if !space.is_code(if ARM { ip & ARM_ADDRESS } else { ip }) {
            return if ip == 0 && self.chained {
                Ok(false)
            } else {
                Err(Truncation::NoUnwindInfo)
            };
        }
        (self.registers.ip, self.registers.fp) = (ip, self.read(fp)?);
        self.registers.sp = fp.wrapping_add(2 * self.word);
        self.chained = true;
        Ok(true)
    }
}

/// A placeholder for the caller of a function with no frame, which a frame pointer walk skips.
fn skipped_caller(binary: &Binary) -> Frame {
    Frame {
        symbol: Some("[unknown caller]".into()),
        ..binary.bare_frame(0)
    }
}
