//! A compiled method, or `nmethod`: maps each of its instructions to Java methods and lines.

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
/// Code within this many bytes before a safepoint is assumed to belong to the safepoint's scope.
const NEAR: u64 = 32;
const INLINING_LIMIT: usize = 128;

pub struct CompiledMethod {
    method: Rc<Method>,
    method_address: u64,
    /// No class was unloaded between this time and when the method was read.
    pub since: Nanos,
    /// No compiled code was freed between this time and when the method was read.
    pub code_since: Nanos,
    code: Range<u64>,
    frame_size: u64,
    /// The address at which the prologue ends.
    body: u64,
    /// The deoptimisation handlers. A frame marked for deoptimisation returns to one of them, and
    /// keeps its original return address `original_pc` bytes above its stack pointer.
    pub deopt_handlers: [u64; 2],
    pub original_pc: i64,
    /// The `PcDesc` entries, sorted: each address that has debug information, and its scope's
    /// offset.
    pcs: Vec<(u64, u32)>,
    scopes: Range<u64>,
    /// The address range of the metadata pointers, which scopes refer to by index.
    metadata: Range<u64>,
    /// A cache of sites, keyed by address and by whether that is a return address.
    sites: RefCell<FxHashMap<(u64, bool), CompiledSite>>,
}

pub type CompiledSite = (Rc<Site>, FrameShape);

impl CompiledMethod {
    /// Reads the `nmethod` at `start`. `blob` is a copy of its header.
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
        // This offset has 16 bits in some versions and 32 in others. It is -1 if there is no such
        // point.
        let prologue = blob.short(at.frame_complete)?.cast_signed().max(0);
        methods.unloading.refresh(vm);
        let method = methods.current(vm, method_address)?;
        let compiled = Self {
            method,
            method_address,
            since: methods.unloading.since,
            code_since: methods.unloading.code_since,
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

    /// Whether the method's class is never unloaded.
    pub fn is_permanent(&self) -> bool {
        self.method.is_permanent
    }

    /// The frames and frame shape at `address`. `None` if `returns` is set but no call precedes the
    /// address.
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
        // A `PcDesc` describes the code that ends at its address, so an instruction belongs to the
        // next one.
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
        // The scopes are read only at this point. If a class has been unloaded, their memory may
        // have been reused, so check that the method is unchanged.
        methods.unloading.refresh(vm);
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

    /// Decodes a scope and its callers, innermost first. A scope starts with its caller's offset,
    /// its method's metadata index, and its bytecode index plus 1.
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
                .current(vm, address)?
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

/// Whether the code at `address` can be assumed to have the scope of the `PcDesc` at `next`. That
/// is usually a safepoint, and code inlined from other methods may lie between the two.
fn leads_to(vm: Vm, address: u64, next: u64) -> bool {
    next.wrapping_sub(address) <= NEAR || shape::is_poll(&vm.memory.up_to(next, shape::AFTER))
}

/// Keeps only the outer frames that `frames` shares with `other`, and at least one. Both are
/// innermost first. The innermost frame that is kept loses its line, unless both have the same.
fn keep_common(frames: &mut Vec<Frame>, other: &[Frame]) {
    let pairs = frames.iter().rev().zip(other.iter().rev());
    let common = pairs
        .take_while(|(one, other)| one.symbol == other.symbol)
        .count();
    frames.drain(..frames.len() - common.max(1));
    let same = other.iter().rev().nth(frames.len() - 1);
    if common == 0 || same.is_none_or(|it| it.line != frames[0].line) {
        frames[0].line = None;
    }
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
