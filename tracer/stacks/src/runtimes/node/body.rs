//! One function's bytecode, or one piece of generated code, and the frames at each place in it.

use std::{cell::RefCell, ops::Range, rc::Rc};

use rustc_hash::FxHashMap;

use super::{
    frame_state::{FrameState, WINDOW, frame_state, runs_through},
    function::{FoundFunction, Function, FunctionId, bytecode_in},
    heap::{ELEMENTS, Heap, Object, PAGE, pointer, u32_at, word_at},
    layout::V8Layout,
    maglev::MaglevCalls,
    memory::BLOCK,
    script::Scripts,
    tables::{self, Safepoint, SafepointFormat, SourcePosition},
};
use crate::{elf::rule::UnwindRule, site::Site};
use rtrace_model::{Frame, Module};

const CODE_START: usize = 40;
const CODE_KIND_MASK: u32 = 15;
const REGEXP_KIND: u32 = 3;
/// Instructions start at a multiple of this.
const CODE_ALIGNMENT: u64 = 32;
/// The length of an inlined call's entry: its position, then the index of its function.
const INLINED_CALL: usize = 16;
const MAGLEV_SAFEPOINT_ENTRIES: usize = 16;

/// The most bytes of bytecode, of instructions, or of a table of safepoints, that are read.
const SIZE_LIMIT: usize = 4 << 20;
const INLINED_CALLS_LIMIT: usize = 4096;
const INLINING_DEPTH_LIMIT: usize = 64;

#[derive(Clone, Copy, PartialEq)]
pub enum Tier {
    Interpreter,
    Baseline,
    Maglev,
    TurboFan,
    RegExp,
}

/// If two reads give equal ids, they found the same code.
#[derive(Clone, PartialEq)]
pub struct BodyId {
    pub tier: Tier,
    /// The instructions. For bytecode, only the first byte of its object.
    pub range: Range<u64>,
    pub function: Option<FunctionId>,
}

/// Code of which only enough has been read to identify it.
pub struct FoundBody {
    pub tier: Tier,
    pub range: Range<u64>,
    /// The function's bytecode, in the first two tiers.
    pub bytecode: Option<Object>,
    /// Set at once for optimized code. Otherwise the function is found from the bytecode.
    pub function: Option<FoundFunction>,
    code: Option<Object>,
}

pub struct Body {
    pub id: BodyId,
    pub function: Option<Function>,
    /// The positions for the instructions of optimized code, and otherwise for the bytecode.
    positions: Vec<u8>,
    /// The instructions, and after those of optimized code its table of safepoints.
    instructions: Vec<u8>,
    bytecode: Vec<u8>,
    /// How much baseline code was made from each bytecode.
    baseline_table: Vec<u8>,
    /// The place of each inlined call, and its function. `None` stands for the code's own function.
    inlined_calls: Vec<(SourcePosition, Option<Rc<Function>>)>,

    maglev_calls: Option<MaglevCalls>,
    places: RefCell<FxHashMap<Place, (Rc<Site>, FrameState)>>,
}

/// Where a frame is in its code.
#[derive(Clone, Copy, Eq, Hash, PartialEq)]
pub enum Place {
    /// An offset in the bytecode, if that is known.
    Bytecode(Option<i32>),
    /// The offset of the instruction that was about to run.
    Interrupted(u64),
    /// The offset of a return address.
    Returns(u64),
}

impl FoundBody {
    pub fn of_bytecode(heap: Heap, address: u64) -> Option<Self> {
        Some(Self {
            tier: Tier::Interpreter,
            range: address..address + 1,
            bytecode: Some(heap.object_of(heap.layout.types.bytecode, address + 1)?),
            function: None,
            code: None,
        })
    }

    /// The generated code that has an instruction at `address`.
    pub fn around(heap: Heap, address: u64) -> Option<Self> {
        let (layout, offsets) = (heap.layout, heap.layout.offsets);
        let code = code_before(heap, address)?;
        let start = code.word(CODE_START)?;
        let range = start..start + u64::from(code.u32(offsets.code_size)?);
        range.contains(&address).then_some(())?;
        let kind = code.u32(offsets.code_flags)? & CODE_KIND_MASK;
        let origin = || heap.object(code.word(offsets.code_origin)?);
        let (tier, bytecode, function) = match kind.checked_sub(layout.baseline_kind) {
            Some(0) => (Tier::Baseline, Some(bytecode_in(heap, origin()?)?), None),
            Some(step @ (1 | 2)) => {
                let mut shared = heap.object(origin()?.word(offsets.deopt_shared)?)?;
                if shared.kind != layout.types.shared {
                    // Node 24 has the function inside a wrapper.
                    shared = heap.object(shared.word(8)?)?;
                }
                let tier = if step == 1 {
                    Tier::Maglev
                } else {
                    Tier::TurboFan
                };
                (
                    tier,
                    None,
                    Some(FoundFunction::at(heap, shared.address + 1)?),
                )
            }
            _ if kind == REGEXP_KIND => (Tier::RegExp, None, None),
            _ => return None,
        };
        Some(Self {
            tier,
            range,
            bytecode,
            function,
            code: Some(code),
        })
    }

    pub fn id(&self) -> BodyId {
        BodyId {
            tier: self.tier,
            range: self.range.clone(),
            function: self.function.as_ref().map(|it| it.id),
        }
    }

    pub fn read(&self, heap: Heap, scripts: &mut Scripts) -> Option<Body> {
        let offsets = heap.layout.offsets;
        let read = |address, len| {
            heap.memory
                .exactly(address, Some(len).filter(|&it| it <= SIZE_LIMIT)?)
        };
        let mut body = Body {
            id: self.id(),
            function: None,
            positions: Vec::new(),
            instructions: Vec::new(),
            bytecode: Vec::new(),
            baseline_table: Vec::new(),
            inlined_calls: Vec::new(),
            maglev_calls: None,
            places: RefCell::default(),
        };
        if let Some(function) = &self.function {
            body.function = Some(function.read(heap, scripts)?);
        }
        if let Some(bytecode) = &self.bytecode {
            body.positions = heap.bytes(bytecode.word(offsets.bytecode_positions)?)?;
        }
        let Some(code) = self.code.as_ref().filter(|_| self.tier != Tier::RegExp) else {
            return Some(body);
        };
        let table = heap.bytes(code.word(offsets.code_origin + 8)?)?;
        let mut size = (self.range.end - self.range.start) as usize;
        if let Some(bytecode) = &self.bytecode {
            let start = bytecode.address + offsets.bytecode_start as u64;
            (body.bytecode, body.baseline_table) = (read(start, bytecode.len()?)?, table);
        } else {
            size += code.u32(offsets.code_size + 4)? as usize;
            let data = heap.object(code.word(offsets.code_origin)?)?;
            if self.tier == Tier::Maglev {
                body.maglev_calls = Some(MaglevCalls::read(
                    heap,
                    &data,
                    self.function.as_ref()?.shared,
                    scripts,
                )?);
            }
            if !table.is_empty() {
                (body.positions, body.inlined_calls) =
                    (table, inlined_calls(heap, &data, scripts)?);
            }
        }
        body.instructions = read(self.range.start, size)?;
        Some(body)
    }
}

/// The `Code` of the nearest instructions that start at or before `address`, in the same page.
fn code_before(heap: Heap, address: u64) -> Option<Object> {
    let (page, header) = (address - address % PAGE, heap.layout.offsets.stream_header);
    let mut last = address - address % CODE_ALIGNMENT;
    while last > page {
        // A guard that cannot be read may be just before the page's first code, so read no further
        // back than one block at a time.
        let first = (last - header) / BLOCK * BLOCK + CODE_ALIGNMENT;
        let bytes = heap
            .memory
            .exactly(first - header, (last - first) as usize + 16)?;
        for at in (0..=last - first).rev().step_by(CODE_ALIGNMENT as usize) {
            // A header starts with a map, and then points to a `Code`, which points back.
            if pointer(word_at(&bytes, at as usize)?).is_some()
                && let Some(code) =
                    heap.object_of(heap.layout.types.code, word_at(&bytes, at as usize + 8)?)
                && code.word(CODE_START) == Some(first + at)
            {
                return Some(code);
            }
        }
        last = first - CODE_ALIGNMENT;
    }
    None
}

/// Reads the inlined calls from the deoptimization data of optimized code.
fn inlined_calls(
    heap: Heap,
    data: &Object,
    scripts: &mut Scripts,
) -> Option<Vec<(SourcePosition, Option<Rc<Function>>)>> {
    let offsets = heap.layout.offsets;
    let table = heap.bytes(data.word(offsets.deopt_shared + 8)?)?;
    let literals = data.word(offsets.deopt_literals)?;
    let (mut calls, mut known) = (Vec::new(), FxHashMap::<u32, Rc<Function>>::default());
    for entry in table.chunks_exact(INLINED_CALL).take(INLINED_CALLS_LIMIT) {
        let index = u32_at(entry, 8)?;
        if index != u32::MAX && !known.contains_key(&index) {
            let shared = heap.field(literals, ELEMENTS as usize + 8 * index as usize)?;
            let function = FoundFunction::at(heap, shared)?.read(heap, scripts)?;
            known.insert(index, function.into());
        }
        calls.push((
            SourcePosition::unpack(word_at(entry, 0)?),
            known.get(&index).cloned(),
        ));
    }
    Some(calls)
}

impl Body {
    /// About how many bytes this took when it was read.
    pub fn weight(&self) -> usize {
        let tables = [
            &self.positions,
            &self.instructions,
            &self.bytecode,
            &self.baseline_table,
        ];
        let inlined = self.inlined_calls.iter().flat_map(|it| &it.1);
        let functions = self.function.iter().chain(inlined.map(|it| &**it));
        384 + self.maglev_calls.as_ref().map_or(0, MaglevCalls::weight)
            + tables.map(Vec::len).iter().sum::<usize>()
            + functions.map(Function::weight).sum::<usize>()
    }

    /// The frames at a place, and the state of the stack there. Adds what it caches to `weight`.
    pub fn at(
        &self,
        place: Place,
        layout: &V8Layout,
        weight: &mut usize,
    ) -> (Rc<Site>, FrameState) {
        let mut places = self.places.borrow_mut();
        let known = places.entry(place).or_insert_with(|| {
            let site = Site::new(self.frames(place, layout), UnwindRule::FramePointer);
            *weight += site.weight();
            (site, self.state(place))
        });
        known.clone()
    }

    /// Whether the place is in baseline code's prologue, which calls a routine to build the frame.
    pub fn is_in_baseline_prologue(&self, offset: u64) -> bool {
        tables::baseline_prologue(&self.baseline_table).is_some_and(|end| offset < end)
    }

    fn state(&self, place: Place) -> FrameState {
        match (place, self.id.tier) {
            (Place::Interrupted(0), _) => FrameState::Frameless(0),
            (Place::Interrupted(1), Tier::RegExp) => FrameState::Frameless(8),

            (Place::Interrupted(at), Tier::Maglev | Tier::TurboFan) => {
                frame_state(at, false, &|at| {
                    let rest = self.instructions.get(usize::try_from(at).ok()?..)?;
                    Some(rest[..rest.len().min(WINDOW)].into())
                })
            }
            _ => FrameState::Framed,
        }
    }

    /// Innermost first.
    fn frames(&self, place: Place, layout: &V8Layout) -> Vec<Frame> {
        let Some(function) = &self.function else {
            return vec![Frame {
                symbol: Some("RegExp".into()),
                module: Some(Module::fileless(Module::JIT)),
                ..Frame::default()
            }];
        };
        if let (Some(calls), Place::Returns(offset)) = (&self.maglev_calls, place)
            && let Some(entry) = self.safepoint(offset, layout).and_then(|it| it.entry)
            && let Some(frames) = calls.frames(function, entry, &layout.translation_operands)
        {
            return frames;
        }
        // Where Maglev has positions, they are of the right function but often of an earlier line.
        let offset = |it: SourcePosition| it.offset.filter(|_| self.id.tier != Tier::Maglev);
        let inlined = || {
            let (mut position, mut frames) = (self.position(place, layout)?, Vec::new());
            while let Some(index) = position.inlined_call {
                let (call, callee) = self.inlined_calls.get(index)?;
                (frames.len() < INLINING_DEPTH_LIMIT).then_some(())?;
                frames.push(Frame {
                    inlined: true,
                    ..callee
                        .as_deref()
                        .unwrap_or(function)
                        .frame(offset(position))
                });
                position = *call;
            }
            frames.push(function.frame(offset(position)));
            Some(frames)
        };
        inlined().unwrap_or_else(|| vec![function.frame(None)])
    }

    fn position(&self, place: Place, layout: &V8Layout) -> Option<SourcePosition> {
        let mut offset = match place {
            Place::Bytecode(offset) => offset?.into(),
            Place::Interrupted(offset) => offset as i64,
            Place::Returns(offset) => {
                self.safepoint(offset, layout)
                    .map_or(offset, |it| it.returns_to) as i64
                    - 1
            }
        };
        if self.id.tier == Tier::Baseline {
            let (table, sizes) = (&self.baseline_table, &layout.bytecode_sizes);
            offset = tables::baseline_origin(table, &self.bytecode, sizes, offset as u64)?;
        }
        let (position, last) = tables::position_at(&self.positions, offset)?;
        // Maglev puts its slow paths after the rest of the code, and gives them no positions.
        if let Some(start) = last.filter(|_| self.id.tier == Tier::Maglev) {
            runs_through(self.instructions.get(start as usize..offset as usize)?).then_some(())?;
        }
        Some(position)
    }

    fn safepoint(&self, offset: u64, layout: &V8Layout) -> Option<Safepoint> {
        let (entries, extra) = match self.id.tier {
            Tier::TurboFan => (layout.offsets.safepoint_entries, 0),
            Tier::Maglev => (MAGLEV_SAFEPOINT_ENTRIES, 1),
            _ => return None,
        };
        let format = SafepointFormat {
            count: layout.offsets.safepoint_count,
            entries,
            extra,
        };
        let size = (self.id.range.end - self.id.range.start) as usize;
        tables::safepoint(self.instructions.get(size..)?, &format, offset)
    }
}
