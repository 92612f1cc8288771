//! Unwinds HotSpot's frames on x86-64.
//!
//! A calling frame has a known layout. The innermost frame may be only partly set up, or belong to
//! a stub of unknown frame size. In those cases each possible layout is tried in turn, and the
//! first that leads to valid frames is used.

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

/// The slots of an interpreted frame, in words below its frame pointer. `FIXED_SLOTS` is their
/// count.
const SENDER_SP: u64 = 1;
const LAST_SP: u64 = 2;
const METHOD: u64 = 3;
const POOL_CACHE: u64 = 6;
const BYTECODE: u64 = 8;
const FIXED_SLOTS: u64 = 9;
/// The most words that code may have pushed beyond its frame, such as registers saved around a
/// call.
const PUSHED_LIMIT: u64 = 64;
/// How many further frames are checked before a guessed caller is accepted.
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
        let address = at.ip.wrapping_sub(returns.into());
        let blob = self.code.blob(self.vm, address)?;
        Some(match &blob.kind {
            BlobKind::Compiled(method) => {
                let (site, shape) = self.compiled_site(method, at, returns)?;
                let mut usual = self.out_of_compiled(&blob, at, shape);
                // Some intrinsics push an extra word. Frame sizes are aligned, so this size cannot
                // be mistaken for another method's.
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
                self.code.methods.unloading.catch_up(self.vm);
                let checked = self.code.methods.unloading.seen;
                let site = match blob.ran(self.vm, method, returns, checked) {
                    true => self.site_if_trusted(&blob, site, fits),
                    false => self.code.unknown.clone(),
                };
                (site, caller)
            }
            BlobKind::Interpreter(site) if returns => match self.interpreted(at.fp) {
                Ok(Some((method, bytecode))) => (
                    self.site_of(at, &method, Some(bytecode), site),
                    self.out_of_interpreted(at),
                ),
                Ok(None) if self.is_too_late() => (site.clone(), self.out_of_interpreted(at)),
                Ok(None) => (site.clone(), Err(Truncation::NoUnwindInfo)),
                Err(cut) => (site.clone(), Err(cut)),
            },
            BlobKind::Interpreter(site) => self.interrupted_interpreter(site, at),
            BlobKind::Stub(site) if at.ip == self.call_stub_return => {
                let own = self.code.stubs.site(self.vm, address);
                (
                    own.unwrap_or_else(|| site.clone()),
                    self.by_frame_pointer(at),
                )
            }
            BlobKind::Stub(site) => {
                let caller = self.out_of_stub(&blob, at, returns);
                // A routine with a name of its own is never freed, so it needs no check.
                let own = self.code.stubs.site(self.vm, address);
                let of_blob = || self.site_if_trusted(&blob, site.clone(), caller.is_ok());
                (own.unwrap_or_else(of_blob), caller)
            }
        })
    }

    /// Returns `site` if it can be trusted, or else a placeholder. A blob first read after the
    /// stack was copied may have replaced the code that ran, so it is trusted only if it `fits` the
    /// stack.
    fn site_if_trusted(&self, blob: &Blob, site: Rc<Site>, fits: bool) -> Rc<Site> {
        match fits || blob.found <= self.vm.copied_at {
            true => site,
            false => self.code.unknown.clone(),
        }
    }

    fn site_of(
        &self,
        at: Registers,
        method: &Method,
        bytecode: Option<u32>,
        unknown: &Rc<Site>,
    ) -> Rc<Site> {
        match method.ran_in(self.vm.copied_at, self.slot(at.fp, POOL_CACHE).ok()) {
            true => method.site(bytecode),
            false => unknown.clone(),
        }
    }

    /// Whether the metadata that the stack points to may be gone, after an exit or class unloading.
    fn is_too_late(&self) -> bool {
        self.vm.memory.is_gone() || self.vm.copied_at < self.code.methods.unloading.since
    }

    fn slot(&self, fp: u64, index: u64) -> Result<u64, Truncation> {
        (self.native.read)(fp.wrapping_sub(8 * index))
    }

    /// Unwinds a frame of `size` bytes, whose last word is the return address.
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
        // If the stub keeps no frame pointer, `rbp` belongs to a distant frame and would skip
        // callers.
        let skips_nothing = at.fp.wrapping_sub(at.sp) < 8 * 4 * PUSHED_LIMIT;
        let linked = self.by_frame_pointer(at);
        // The nmethod entry barrier pushes a word before it saves the frame pointer.
        let padded = linked.and_then(|it| self.by_size(it, 8, false));
        ways.extend([linked, padded].into_iter().filter(|_| skips_nothing));
        if !returns {
            ways.extend((3..PUSHED_LIMIT).map(|words| self.by_size(at, 8 * words, false)));
        }
        // The caller may be native code: the JVM calls some stubs itself, and calls Java through
        // others.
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

    /// Unwinds an interpreted frame. The caller's stack pointer comes from a saved slot, because
    /// the caller's frame was extended to hold the callee's locals.
    fn out_of_interpreted(&self, at: Registers) -> Caller {
        Ok(Registers {
            sp: self.slot(at.fp, SENDER_SP)?,
            ..self.by_frame_pointer(at)?
        })
    }

    /// Unwinds the innermost frame when it is in the interpreter. The current bytecode is in a
    /// register that is not sampled, so the frame has no line.
    fn interrupted_interpreter(&mut self, unknown: &Rc<Site>, at: Registers) -> (Rc<Site>, Caller) {
        if let Ok(Some((method, _))) = self.interpreted(at.fp)
            && self.is_innermost(at)
        {
            return (
                self.site_of(at, &method, None, unknown),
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
            ways.extend(self.callers_of_extended_frame(at));
        }
        (unknown.clone(), self.first_sound(&ways))
    }

    /// Candidate callers for an interpreted method that compiled code is just entering. Its
    /// arguments and locals lie between the return address and the caller's frame, and their count
    /// is unknown.
    fn callers_of_extended_frame(&self, at: Registers) -> Vec<Caller> {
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

    /// Whether the interpreted frame at the frame pointer is the innermost one. Compiled code does
    /// not update that register, so it may point to a distant caller's frame.
    fn is_innermost(&self, at: Registers) -> bool {
        let last_sp = match self.slot(at.fp, LAST_SP) {
            // `last_sp` is set only during a call.
            Ok(0) => return at.fp.wrapping_sub(8 * FIXED_SLOTS) >= at.sp,
            // Later JDKs store it as an offset in words from the frame pointer.
            Ok(words) if words.cast_signed() < 0 => at.fp.wrapping_add(words.wrapping_mul(8)),
            Ok(address) => address,
            Err(_) => return false,
        };
        // Until a callee has a frame, it has pushed only the return address, `rbp` and zeroed
        // locals.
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

    /// Whether these registers are plausible for a calling frame. Also checks up to `further` of
    /// its callers.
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
