//! The code cache, where HotSpot keeps all generated code, in pieces that it calls blobs.
//!
//! HotSpot frees blobs and reuses their memory. So a cached blob is used for a stack only if its
//! header was seen unchanged after the stack was copied. One such read covers a whole batch of
//! stacks.

use std::{cell::Cell, ops::Range, rc::Rc};

use super::{
    compiled::CompiledMethod,
    layout::{BlobParts, Vm},
    memory::Fields,
    method::Methods,
    stubs::{Stubs, stub_site},
    unloading::CODE_LINGERS,
};
use crate::{ranges::Ranges, site::Site};
use rtrace_kernel::clock;
use rtrace_model::Nanos;

const HEAPS_LIMIT: i64 = 8;
const FREE_SEGMENT: u8 = 0xff;
/// How many bytes of the segment map are read at once, and the most such reads for one address.
const MAP_WINDOW: u64 = 1024;
const MAP_READS_LIMIT: usize = 128;
const LARGEST_FRAME: i64 = 1 << 20;
/// The approximate cache limit for one JVM, in bytes. Above it, the cache is cleared.
const WEIGHT_LIMIT: usize = 32 << 20;

pub struct CodeCache {
    heaps: Vec<CodeHeap>,
    blobs: Ranges<Rc<Blob>>,
    /// The cache of methods. Its weight includes the blobs.
    pub methods: Methods,
    pub stubs: Stubs,
    /// A placeholder site for code that may have been generated after the stack was copied.
    pub unknown: Rc<Site>,
}

struct CodeHeap {
    memory: Range<u64>,
    /// The address of the segment map. Each segment's byte says how many segments to step back
    /// towards the start of its block.
    segment_map: u64,
    segment_shift: u32,
}

pub struct Blob {
    start: u64,
    /// The frame size in bytes, including the return address. 0 if the size is not fixed.
    pub frame_size: u64,
    pub kind: BlobKind,
    identity: BlobIdentity,
    /// When the blob was first seen. `seen` is when it was last seen unchanged.
    pub found: Nanos,
    seen: Cell<Nanos>,
}

pub enum BlobKind {
    Compiled(Box<CompiledMethod>),
    /// The bytecode interpreter. The site is a placeholder for when the method is unknown.
    Interpreter(Rc<Site>),
    Stub(Rc<Site>),
}

#[derive(Clone, Copy, PartialEq)]
struct BlobIdentity {
    name: u64,
    length: i64,
    /// A compiled method's unique id. `None` for other blobs.
    compile_id: Option<i64>,
}

impl CodeCache {
    /// Locates the code heaps. `None` until the JVM has created them, which it does only once.
    pub fn read(vm: Vm) -> Option<Self> {
        let (memory, at) = (vm.memory, &vm.layout.heap);
        let array = memory.word(at.heaps, 0)?;
        let count = memory.fields(array, at.array_len + 4)?.int(at.array_len)?;
        let pointers = memory.word(array, at.array_data)?;
        let heap = |index| {
            let heap = memory.fields(memory.word(pointers, 8 * index)?, at.size)?;
            Some(CodeHeap {
                memory: heap.word(at.low)?..heap.word(at.high)?,
                segment_map: heap.word(at.segment_map)?,
                segment_shift: heap
                    .int(at.segment_shift)
                    .filter(|it| (0..32).contains(it))? as u32,
            })
        };
        let count = Some(count).filter(|it| (1..=HEAPS_LIMIT).contains(it))? as usize;
        Some(Self {
            heaps: (0..count).map(heap).collect::<Option<_>>()?,
            blobs: Ranges::default(),
            methods: Methods::default(),
            stubs: Stubs::default(),
            unknown: stub_site("Unknown code"),
        })
    }

    pub fn contains(&self, address: u64) -> bool {
        self.heaps.iter().any(|heap| heap.memory.contains(&address))
    }

    /// The blob whose code is at `address`.
    pub fn blob(&mut self, vm: Vm, address: u64) -> Option<Rc<Blob>> {
        if self.methods.weight > WEIGHT_LIMIT {
            self.blobs = Ranges::default();
            self.methods.clear();
        }
        if let Some(known) = self.blobs.get(address).filter(|blob| blob.is_there(vm)) {
            return Some(known.clone());
        }
        let heap = self
            .heaps
            .iter()
            .find(|heap| heap.memory.contains(&address))?;
        let start = heap
            .block_of(vm, address)?
            .checked_add(vm.layout.heap.block_size as u64)?;
        let (code, blob) = Blob::read(vm, &mut self.methods, start)?;
        let blob = code.contains(&address).then(|| Rc::new(blob))?;
        self.methods.weight += 512;
        self.blobs.insert(code, blob.clone());
        Some(blob)
    }
}

impl CodeHeap {
    fn block_of(&self, vm: Vm, address: u64) -> Option<u64> {
        let mut segment = (address - self.memory.start) >> self.segment_shift;
        for _ in 0..MAP_READS_LIMIT {
            let first = segment.saturating_sub(MAP_WINDOW);
            let window = self.segment_map.checked_add(first)?;
            let map = vm.memory.fields(window, (segment - first + 1) as usize)?.0;
            while segment >= first {
                match map[(segment - first) as usize] {
                    0 => return Some(self.memory.start + (segment << self.segment_shift)),
                    FREE_SEGMENT => return None,
                    back => segment = segment.checked_sub(back.into())?,
                }
            }
        }
        None
    }
}

/// Reads the header of the blob at `start`, unless its block is free. The read has the size of an
/// `nmethod`, so for a smaller blob it includes some code.
fn header(vm: Vm, start: u64) -> Option<Fields> {
    let block = &vm.layout.heap;
    let len = block.block_size + vm.layout.blob.size;
    let bytes = vm
        .memory
        .up_to(start.checked_sub(block.block_size as u64)?, len);
    let header = bytes.get(block.block_size..)?;
    (*bytes.get(block.block_used)? != 0).then(|| Fields(header.into()))
}

impl BlobIdentity {
    fn of(vm: Vm, header: &Fields, is_method: bool) -> Option<Self> {
        let at = &vm.layout.blob;
        Some(Self {
            name: header.word(at.name)?,
            length: header.int(at.length)?,
            compile_id: header.int(at.compile_id).filter(|_| is_method),
        })
    }
}

impl Blob {
    /// Reads the blob at `start`, and returns it with the address range of its code.
    fn read(vm: Vm, methods: &mut Methods, start: u64) -> Option<(Range<u64>, Self)> {
        let (at, header) = (&vm.layout.blob, header(vm, start)?);
        let seen = vm.memory.as_of();
        let [from, to] = match at.parts {
            BlobParts::Inside { code, .. } => code.map(|field| header.word(field)),
            BlobParts::Apart { code, .. } => {
                code.map(|field| start.checked_add_signed(header.int(field)?))
            }
        };
        let end = start.checked_add_signed(header.int(at.length)?)?;
        let code = Some(from?..to?).filter(|code| start < code.start && code.end <= end)?;
        let frame_size = (8 * header.int(at.frame_size)?).clamp(0, LARGEST_FRAME) as u64;
        let name = vm.memory.c_string(header.word(at.name)?)?;
        let is_method = matches!(&*name, "nmethod" | "native nmethod");
        let kind = if is_method {
            let method =
                CompiledMethod::read(vm, methods, (start, &header), code.clone(), frame_size)?;
            BlobKind::Compiled(Box::new(method))
        } else if name == "Interpreter" {
            BlobKind::Interpreter(stub_site(&name))
        } else {
            BlobKind::Stub(stub_site(&name))
        };
        let identity = BlobIdentity::of(vm, &header, is_method)?;
        Some((
            code,
            Self {
                start,
                frame_size,
                kind,
                identity,
                found: clock::now(),
                seen: seen.into(),
            },
        ))
    }

    /// Whether the blob still existed when the current stack was copied.
    fn is_there(&self, vm: Vm) -> bool {
        if vm.copied_at <= self.seen.get() {
            return true;
        }
        let (now, is_method) = (vm.memory.as_of(), self.identity.compile_id.is_some());
        let Some(header) = header(vm, self.start) else {
            return vm.memory.is_gone();
        };
        let is_there = BlobIdentity::of(vm, &header, is_method) == Some(self.identity);
        if is_there {
            self.seen.set(now.min(vm.memory.as_of()));
        }
        is_there
    }

    /// Whether `method`, which is this blob's, is the code that ran when the stack was copied.
    /// `checked` is when the JVM was last seen.
    ///
    /// A return address is checked against the method's calls. Any other address could as well be
    /// in code that has replaced the code that ran.
    pub fn ran(&self, vm: Vm, method: &CompiledMethod, returns: bool, checked: Nanos) -> bool {
        let time = vm.copied_at;
        let was_there =
            self.found <= time || method.since <= time && (returns || method.code_since <= time);
        let is_recent = returns || time <= checked + CODE_LINGERS;
        was_there && (time <= self.seen.get() || method.is_permanent() && is_recent)
    }
}
