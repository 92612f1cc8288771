//! Steps out of HotSpot's frames on x86-64.
//!
//! A caller's frame is regular. The innermost may be half made, or a stub's, whose size nothing
//! states: there the few ways out are tried in turn, and one is taken if it leads to sound frames.

use std::rc::Rc;

use rtrace_ebpf::stack::Registers;

use super::{
    code_cache::{Blob, BlobKind, CodeCache},
    compiled::{CompiledMethod, CompiledSite},
    layout::Vm,
    method::Method,
    shape::FrameShape,
};
use crate::{
    runtimes::interface::{Caller, NativeView},
    site::Site,
};
use rtrace_model::Truncation;

/// The slots of an interpreted frame, in words below its frame pointer, and how many are fixed.
const SENDER_SP: u64 = 1;
const LAST_SP: u64 = 2;
const METHOD: u64 = 3;
const BYTECODE: u64 = 8;
const FIXED_SLOTS: u64 = 9;
/// How many words code may have pushed on top of its frame, as to save registers around a call.
const PUSHED_LIMIT: u64 = 64;
/// How many frames beyond a guess must be sound.
const LOOK_AHEAD: u8 = 2;

pub struct JavaWalk<'a> {
    pub vm: Vm<'a>,
    pub code: &'a mut CodeCache,
    pub native: NativeView<'a>,
    pub call_stub_return: u64,
}

/// Whether a guess at the caller's registers leads to real frames.
#[derive(Clone, Copy, PartialEq)]
enum Plausibility {
    Sound,
    Unknown,
    Wrong,
}

impl JavaWalk<'_> {
    /// The frames at `at`, and their caller. `None` if the code there is not known.
    pub fn step(&mut self, at: Registers, returns: bool) -> Option<(Rc<Site>, Caller)> {
        let blob = self
            .code
            .blob(self.vm, at.ip.wrapping_sub(returns.into()))?;
        Some(match &blob.kind {
            BlobKind::Compiled(method) => {
                let (site, shape) = self.compiled_site(method, at, returns)?;
                let mut usual = self.out_of_compiled(&blob, at, shape);
                // Some intrinsics push a word. No other method's frame has that size: all are aligned.
                if usual.is_ok_and(|caller| self.judge(caller, 0) == Plausibility::Wrong) {
                    usual = self
                        .first_sound(&[self.by_size(at, blob.frame_size + 8, true)])
                        .or(usual);
                }
                let fits = !usual.is_ok_and(|caller| self.judge(caller, 0) == Plausibility::Wrong);
                let caller = if fits {
                    usual
                } else {
                    self.out_of_irregular(&blob, at, returns)
                };
                (
                    self.believed(&blob, site, fits && method.since <= self.vm.then),
                    caller,
                )
            }
            BlobKind::Interpreter(site) if returns => match self.interpreted(at.fp) {
                Ok(Some((method, bytecode))) => (
                    self.site_of(&method, Some(bytecode), site),
                    self.out_of_interpreted(at),
                ),
                Ok(None) if self.is_too_late() => (site.clone(), self.out_of_interpreted(at)),
                Ok(None) => (site.clone(), Err(Truncation::NoUnwindInfo)),
                Err(cut) => (site.clone(), Err(cut)),
            },
            BlobKind::Interpreter(site) => self.interrupted_interpreter(site, at),
            BlobKind::Stub(site) if at.ip == self.call_stub_return => {
                (site.clone(), self.by_frame_pointer(at))
            }
            BlobKind::Stub(site) => {
                let caller = self.out_of_stub(&blob, at, returns);
                (self.believed(&blob, site.clone(), caller.is_ok()), caller)
            }
        })
    }

    /// Code that was first read after the stack was copied may have taken the place of what ran, so
    /// it names a frame only if it `fits` that.
    fn believed(&self, blob: &Blob, site: Rc<Site>, fits: bool) -> Rc<Site> {
        match fits || blob.found <= self.vm.then {
            true => site,
            false => self.code.unknown.clone(),
        }
    }

    fn site_of(&self, method: &Method, bytecode: Option<u32>, unknown: &Rc<Site>) -> Rc<Site> {
        match method.since <= self.vm.then {
            true => method.site(bytecode),
            false => unknown.clone(),
        }
    }

    /// What the stack points to may be no longer there.
    fn is_too_late(&self) -> bool {
        self.vm.memory.is_gone() || self.vm.then < self.code.methods.unloading.since
    }

    fn slot(&self, fp: u64, index: u64) -> Result<u64, Truncation> {
        (self.native.read)(fp.wrapping_sub(8 * index))
    }

    /// Out of a frame of `size` bytes, which ends in the return address.
    fn by_size(&self, at: Registers, size: u64, has_saved_fp: bool) -> Caller {
        let sp = at.sp.wrapping_add(size);
        let fp = if has_saved_fp {
            self.slot(sp, 2)?
        } else {
            at.fp
        };
        Ok(Registers {
            ip: self.slot(sp, 1)?,
            sp,
            fp,
            ..at
        })
    }

    fn by_frame_pointer(&self, at: Registers) -> Caller {
        let below = at.fp.checked_sub(at.sp).ok_or(Truncation::NoUnwindInfo)?;
        self.by_size(at, below.wrapping_add(16), true)
    }

    fn compiled_site(
        &mut self,
        method: &CompiledMethod,
        at: Registers,
        returns: bool,
    ) -> Option<CompiledSite> {
        let address = match returns && method.deopt_handlers.contains(&at.ip) {
            true => (self.native.read)(at.sp.wrapping_add_signed(method.original_pc)).ok()?,
            false => at.ip,
        };
        method.site(self.vm, &mut self.code.methods, address, returns)
    }

    fn out_of_compiled(&self, blob: &Blob, at: Registers, shape: FrameShape) -> Caller {
        match shape {
            FrameShape::Bare => self.by_size(at, 8, false),
            FrameShape::Pushed => self.by_size(at, 16, true),
            FrameShape::Reserved => self.by_size(at, blob.frame_size, false),
            FrameShape::Whole => self.by_size(at, blob.frame_size, true),
        }
    }

    fn out_of_irregular(&mut self, blob: &Blob, at: Registers, returns: bool) -> Caller {
        let unmade = [(8, false), (16, true)].into_iter().filter(|_| !returns);
        let larger = (0..PUSHED_LIMIT).map(|words| (blob.frame_size + 8 * words, true));
        let ways: Vec<_> = unmade
            .chain(larger)
            .map(|(size, has_fp)| self.by_size(at, size, has_fp))
            .collect();
        self.first_sound(&ways)
    }

    fn out_of_stub(&mut self, blob: &Blob, at: Registers, returns: bool) -> Caller {
        let mut ways = Vec::new();
        if !returns {
            ways.extend([self.by_size(at, 8, false), self.by_size(at, 16, true)]);
        }
        if blob.frame_size >= 16 {
            let usual = self.by_size(at, blob.frame_size, true);
            if returns && self.judge(usual?, 0) != Plausibility::Wrong {
                return usual;
            }
            ways.push(usual);
        }
        // A stub that keeps no frame pointer leaves one that leads past the methods that called it.
        let skips_nothing = at.fp.wrapping_sub(at.sp) < 8 * 4 * PUSHED_LIMIT;
        let linked = self.by_frame_pointer(at);
        // The barrier at a method's entry pushes a word before it saves the frame pointer.
        let padded = linked.and_then(|it| self.by_size(it, 8, false));
        ways.extend([linked, padded].into_iter().filter(|_| skips_nothing));
        if !returns {
            ways.extend((3..PUSHED_LIMIT).map(|words| self.by_size(at, 8 * words, false)));
        }
        // The virtual machine calls some stubs itself, and native code calls Java through others.
        let is_native = |it: &Registers| !self.code.contains(it.ip) && (self.native.is_code)(it.ip);
        let leaf = self.by_size(at, 8, false).ok().filter(|_| !returns);
        let native = leaf
            .into_iter()
            .chain(linked.ok().filter(|_| skips_nothing))
            .find(is_native);
        native.map_or_else(|| self.first_sound(&ways), Ok)
    }

    /// The method of the interpreted frame at `fp`, and the bytecode that last made a call.
    fn interpreted(&mut self, fp: u64) -> Result<Option<(Rc<Method>, u32)>, Truncation> {
        let (method, bytecode) = (self.slot(fp, METHOD)?, self.slot(fp, BYTECODE)?);
        let method = self.code.methods.get(self.vm, method);
        Ok(method.and_then(|method| method.index_of(bytecode).map(|index| (method, index))))
    }

    /// The caller's stack pointer is saved, as its frame was stretched for the callee's variables.
    fn out_of_interpreted(&self, at: Registers) -> Caller {
        Ok(Registers {
            sp: self.slot(at.fp, SENDER_SP)?,
            ..self.by_frame_pointer(at)?
        })
    }

    /// The running bytecode is in a register that is not sampled, so this frame has no line.
    fn interrupted_interpreter(&mut self, unknown: &Rc<Site>, at: Registers) -> (Rc<Site>, Caller) {
        if let Ok(Some((method, _))) = self.interpreted(at.fp)
            && self.is_innermost(at)
        {
            return (
                self.site_of(&method, None, unknown),
                self.out_of_interpreted(at),
            );
        }
        if self.is_too_late() && self.is_innermost(at) {
            return (unknown.clone(), self.out_of_interpreted(at));
        }
        let is_being_made = at.fp.wrapping_sub(at.sp) < 8 * FIXED_SLOTS;
        let mut ways = vec![self.by_size(at, 8, false)];
        if is_being_made {
            ways.insert(0, self.out_of_interpreted(at).or(self.by_frame_pointer(at)));
        } else {
            ways.extend(self.through_stretched(at));
        }
        (unknown.clone(), self.first_sound(&ways))
    }

    /// As a method is entered from compiled code, its arguments and variables lie between the return
    /// address and the caller's frame. Nothing sampled says how many there are.
    fn through_stretched(&self, at: Registers) -> Vec<Caller> {
        let Ok(caller) = self.by_size(at, 8, false) else {
            return Vec::new();
        };
        let moved = |words: u64| {
            Ok(Registers {
                sp: caller.sp.wrapping_add(8 * words),
                ..caller
            })
        };
        (1..PUSHED_LIMIT).map(moved).collect()
    }

    /// Whether no other frame lies below the interpreted one at the frame pointer. Compiled code leaves
    /// that register alone, so it may be that of a distant caller.
    fn is_innermost(&self, at: Registers) -> bool {
        let last_sp = match self.slot(at.fp, LAST_SP) {
            // It is set only during a call.
            Ok(0) => return at.fp.wrapping_sub(8 * FIXED_SLOTS) >= at.sp,
            // Later versions count it in words from the frame pointer.
            Ok(words) if words.cast_signed() < 0 => at.fp.wrapping_add(words.wrapping_mul(8)),
            Ok(address) => address,
            Err(_) => return false,
        };
        // Until the callee has a frame, it has only the return address, `rbp` and zeroed variables.
        let gap = (at.sp..last_sp).step_by(8);
        let used = gap
            .take(1024)
            .filter(|&address| (self.native.read)(address) != Ok(0));
        used.take(3).count() < 3
    }

    fn first_sound(&mut self, ways: &[Caller]) -> Caller {
        let mut callers = ways.iter().flatten().copied();
        callers
            .find(|&caller| self.judge(caller, LOOK_AHEAD) == Plausibility::Sound)
            .ok_or(Truncation::NoUnwindInfo)
    }

    /// Whether a frame that has made a call could have these registers, and so `further` beyond it.
    fn judge(&mut self, at: Registers, further: u8) -> Plausibility {
        let unreadable = if self.is_too_late() {
            Plausibility::Unknown
        } else {
            Plausibility::Wrong
        };
        if !self.code.contains(at.ip) {
            return Plausibility::Wrong;
        }
        if at.ip == self.call_stub_return {
            let returns_to_vm = self
                .by_frame_pointer(at)
                .map(|it| (self.native.is_code)(it.ip));
            return match returns_to_vm {
                Ok(true) => Plausibility::Sound,
                Err(Truncation::TooDeep) => Plausibility::Unknown,
                _ => Plausibility::Wrong,
            };
        }
        let Some(blob) = self.code.blob(self.vm, at.ip.wrapping_sub(1)) else {
            return unreadable;
        };
        match &blob.kind {
            BlobKind::Stub(_) => Plausibility::Unknown,
            BlobKind::Interpreter(_) if at.fp < at.sp => Plausibility::Wrong,
            BlobKind::Interpreter(_) => match self.interpreted(at.fp) {
                Ok(Some(_)) => Plausibility::Sound,
                Err(Truncation::TooDeep) => Plausibility::Unknown,
                _ => unreadable,
            },
            BlobKind::Compiled(method) => {
                if self.compiled_site(method, at, true).is_none() {
                    return Plausibility::Wrong;
                }
                match (
                    further.checked_sub(1),
                    self.by_size(at, blob.frame_size, true),
                ) {
                    (Some(further), Ok(caller))
                        if self.judge(caller, further) == Plausibility::Wrong =>
                    {
                        Plausibility::Wrong
                    }
                    _ => Plausibility::Sound,
                }
            }
        }
    }
}
