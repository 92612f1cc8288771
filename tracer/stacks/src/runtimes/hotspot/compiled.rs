//! A compiled method, or `nmethod`: which methods and lines each of its instructions stands for.

use std::{cell::RefCell, ops::Range, rc::Rc};

use rustc_hash::FxHashMap;

use super::{
    layout::{BlobParts, Vm},
    memory::Fields,
    method::{Method, Methods},
    shape,
    shape::FrameShape,
    stream::{CompressedStream, LONGEST_NUMBER},
};
use crate::{elf::rule::UnwindRule, site::Site};
use rtrace_model::{Frame, Nanos};

const PCS_LIMIT: u64 = 4 << 20;
/// Code this few bytes before a safepoint most likely prepares for it.
const NEAR: u64 = 32;
const INLINING_LIMIT: usize = 128;

pub struct CompiledMethod {
    method: Rc<Method>,
    method_address: u64,
    /// No class was unloaded from this time until it was read.
    pub since: Nanos,
    code: Range<u64>,
    frame_size: u64,
    /// Where the prologue ends.
    body: u64,
    /// A frame that is to be deoptimised returns to one of these, and keeps the address that it had
    /// this far above its stack pointer.
    pub deopt_handlers: [u64; 2],
    pub original_pc: i64,
    /// The addresses that the compiler described, in order, with where each one's scope is.
    pcs: Vec<(u64, u32)>,
    scopes: Range<u64>,
    /// The pointers that scopes refer to by number.
    metadata: Range<u64>,
    /// By address, and whether that is a return address.
    sites: RefCell<FxHashMap<(u64, bool), CompiledSite>>,
}

pub type CompiledSite = (Rc<Site>, FrameShape);

impl CompiledMethod {
    /// `blob` is a copy of the header at `start`.
    pub fn read(
        vm: Vm,
        methods: &mut Methods,
        (start, blob): (u64, &Fields),
        code: Range<u64>,
        frame_size: u64,
    ) -> Option<Self> {
        let at = &vm.layout.blob;
        let from = |base: u64, field| base.checked_add_signed(blob.int(field)?);
        let (deopt_handlers, pcs, scopes, metadata) = match at.parts {
            BlobParts::Inside {
                deopt_handlers: [first, second],
                metadata,
                scopes,
                pcs_end,
                ..
            } => {
                let (scopes, pcs) = (blob.word(scopes)?, from(start, at.pcs)?);
                (
                    [blob.word(first)?, blob.word(second)?],
                    pcs..from(start, pcs_end)?,
                    scopes..pcs,
                    from(start, metadata)?..scopes,
                )
            }
            BlobParts::Apart {
                deopt_handlers: [first, second],
                mutable,
                mutable_size,
                metadata,
                immutable,
                immutable_size,
                scopes,
                ..
            } => {
                let (mutable, immutable) = (blob.word(mutable)?, blob.word(immutable)?);
                let scopes = from(immutable, scopes)?;
                (
                    [from(start, first)?, from(start, second)?],
                    from(immutable, at.pcs)?..scopes,
                    scopes..from(immutable, immutable_size)?,
                    from(mutable, metadata)?..from(mutable, mutable_size)?,
                )
            }
        };
        let method_address = blob.word(at.method)?;
        // It has 16 bits in some versions and 32 in others, and is -1 if there is no such place.
        let prologue = blob.short(at.frame_complete)?.cast_signed().max(0);
        methods.unloading.look(vm);
        let method = methods.current(vm, method_address)?;
        let compiled = Self {
            method,
            method_address,
            since: methods.unloading.since,
            body: code.start.saturating_add_signed(prologue.into()),
            pcs: described(vm, pcs, code.start)?,
            code,
            frame_size,
            deopt_handlers,
            original_pc: blob.int(at.original_pc)?,
            scopes,
            metadata,
            sites: RefCell::default(),
        };
        methods.weight += size_of_val(&*compiled.pcs);
        Some(compiled)
    }

    /// `None` if it is given as a return address, and no call comes before it.
    pub fn site(
        &self,
        vm: Vm,
        methods: &mut Methods,
        address: u64,
        returns: bool,
    ) -> Option<CompiledSite> {
        if let Some(known) = self.sites.borrow().get(&(address, returns)) {
            return Some(known.clone());
        }
        let from = address.saturating_sub(shape::BEFORE).max(self.code.start);
        let len = address
            .checked_sub(from)
            .filter(|_| address <= self.code.end)? as usize;
        let code = vm.memory.up_to(from, len + shape::AFTER);
        let (before, after) = code.split_at(len.min(code.len()));
        // Code is described at its end, so an instruction belongs to the next address that is.
        let next = self
            .pcs
            .partition_point(|pc| pc.0 < address || pc.0 == address && !returns);
        let described = self.pcs.get(next);
        let shape = if returns {
            let is_exact = described.is_some_and(|pc| pc.0 == address);
            (is_exact || shape::ends_in_call(before) || vm.memory.is_gone())
                .then_some(FrameShape::Whole)?
        } else if self.frame_size < 16 {
            FrameShape::Bare
        } else if address < self.body {
            shape::in_prologue(before, self.frame_size)
        } else {
            shape::in_body(after)
        };
        // Its parts are read now, and once a class is unloaded they may be another's.
        methods.unloading.look(vm);
        if methods
            .current(vm, self.method_address)
            .is_none_or(|now| !Rc::ptr_eq(&now, &self.method))
        {
            return Some((self.method.site(None), shape));
        }
        let scope = described.filter(|_| shape == FrameShape::Whole && address >= self.body);
        let site = match scope.and_then(|pc| self.frames(vm, methods, pc.1)) {
            Some(mut frames) => {
                if !leads_to(vm, address, self.pcs[next].0) {
                    let last = self.pcs[..next]
                        .last()
                        .and_then(|pc| self.frames(vm, methods, pc.1));
                    keep_common(&mut frames, &last.unwrap_or_default());
                }
                Site::new(frames, UnwindRule::Unknown)
            }
            None => self.method.site(None),
        };
        methods.weight += 160 + size_of_val(&*site.frames);
        self.sites
            .borrow_mut()
            .insert((address, returns), (site.clone(), shape));
        Some((site, shape))
    }

    /// A scope starts with its caller's place, its method's number and its bytecode's index plus 1.
    fn frames(&self, vm: Vm, methods: &mut Methods, mut scope: u32) -> Option<Vec<Frame>> {
        let within = |part: &Range<u64>, offset| {
            part.start
                .checked_add(offset)
                .filter(|it| part.contains(it))
        };
        let mut frames = Vec::new();
        while frames.len() < INLINING_LIMIT {
            let bytes = &vm
                .memory
                .up_to(within(&self.scopes, scope.into())?, 3 * LONGEST_NUMBER);
            let mut stream = CompressedStream {
                bytes,
                excludes_zero: vm.layout.excludes_zero,
            };
            let (caller, number, bytecode) = (stream.number()?, stream.number()?, stream.number()?);
            let slot = within(&self.metadata, 8 * u64::from(number.checked_sub(1)?))?;
            let address = vm.memory.word(slot, 0)?;
            let frame = methods
                .get(vm, address)?
                .frame(Some(bytecode.saturating_sub(1)));
            frames.push(Frame {
                inlined: caller != 0,
                ..frame
            });
            if caller == 0 {
                return (address == self.method_address).then_some(frames);
            }
            scope = caller;
        }
        None
    }
}

/// Whether the code at `address` can be taken for the same method's as the next that is described.
/// That is mostly a safepoint, and code of other methods may lie between.
fn leads_to(vm: Vm, address: u64, next: u64) -> bool {
    next.wrapping_sub(address) <= NEAR || shape::is_poll(&vm.memory.up_to(next, shape::AFTER))
}

/// Drops the inlined methods that `other` is not in too. Both are innermost first.
fn keep_common(frames: &mut Vec<Frame>, other: &[Frame]) {
    let pairs = frames.iter().rev().zip(other.iter().rev());
    let common = pairs
        .take_while(|(one, other)| one.symbol == other.symbol)
        .count();
    frames.drain(..frames.len() - common.max(1));
}

fn described(vm: Vm, table: Range<u64>, code: u64) -> Option<Vec<(u64, u32)>> {
    let at = &vm.layout.blob;
    let len = table
        .end
        .checked_sub(table.start)
        .filter(|&len| len <= PCS_LIMIT)? as usize;
    let entries = vm.memory.fields(table.start, len)?;
    let entry = |start| {
        let offset = u64::try_from(entries.int(start + at.pc_offset)?).ok()?;
        let scope = u32::try_from(entries.int(start + at.pc_scope)?).ok()?;
        (scope != 0).then_some((code.checked_add(offset)?, scope))
    };
    Some(
        (0..len)
            .step_by(at.pc_size.max(8))
            .filter_map(entry)
            .collect(),
    )
}
