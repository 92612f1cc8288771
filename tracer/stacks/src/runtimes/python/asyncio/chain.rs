//! Follows a suspended coroutine through those that it awaits, and names their frames.

use rustc_hash::FxHashMap;

use super::{
    super::lines::line_at,
    layout::CoroutineLayout,
    objects::{Objects, TYPE},
};
use crate::runtimes::{
    groups::{DEPTH_LIMIT, Place, TaskGroups},
    memory::Fields,
};
use rtrace_model::{Frame, Language, Truncation};

const COROUTINES: [&[u8]; 3] = [b"coroutine", b"generator", b"async_generator"];
/// Objects that pass each step on to another, which is their first field.
const WRAPPERS: [&[u8]; 4] = [
    b"async_generator_asend",
    b"async_generator_athrow",
    b"anext_awaitable",
    b"coroutine_wrapper",
];
/// The opcode of `await` and `yield from` before 3.11.
const YIELD_FROM: u8 = 72;
/// The most links that are followed. Only the innermost frames are kept.
const LINKS_LIMIT: usize = 4096;
/// How much of a coroutine is read at once. For most, that includes the whole frame.
const OBJECT_BYTES: usize = 384;
const PLACES_LIMIT: usize = 1 << 16;

/// A frame's code object and instruction.
pub type Position = (u64, i32);

#[derive(PartialEq)]
pub enum AwaitChain {
    /// The frames, outermost first. There are none if the task's coroutine is not Python code.
    Suspended(Vec<Position>),
    /// A coroutine in the chain is running, or has finished.
    Active,
}

enum Link {
    /// A suspended frame, and the object that it awaits, or 0.
    Frame(Position, u64),
    Wrapper(u64),
    Active,
}

impl AwaitChain {
    pub fn of(objects: &Objects<'_>, mut awaited: u64) -> Self {
        let mut frames = Vec::new();
        for _ in 0..LINKS_LIMIT {
            awaited = match link(objects, awaited) {
                Some(Link::Frame(position, next)) => {
                    frames.push(position);
                    next
                }
                Some(Link::Wrapper(next)) => next,
                Some(Link::Active) => return Self::Active,
                None => return Self::Suspended(frames),
            };
        }
        Self::Suspended(Vec::new())
    }
}

/// `None` for any other object, such as the future at the end of a chain.
fn link(objects: &Objects<'_>, object: u64) -> Option<Link> {
    let fields = objects.memory.read(object, OBJECT_BYTES)?;
    let class = objects.type_at(fields.word(TYPE)?)?;
    if WRAPPERS.contains(&&*class.name) {
        return fields.word(16).map(Link::Wrapper);
    }
    // Old versions of Cython give their own coroutines these names, but a different size.
    let is_pythons = objects.minor() >= 11 || class.size <= 120;
    (COROUTINES.contains(&&*class.name) && is_pythons).then_some(())?;
    match objects.minor() {
        ..=10 => separate_frame(objects, &fields),
        _ => embedded_frame(objects, object, &fields, class.name == b"coroutine"),
    }
}

/// Before 3.11, a coroutine points to a frame object.
fn separate_frame(objects: &Objects<'_>, coroutine: &Fields) -> Option<Link> {
    let (memory, layout) = (objects.memory, &objects.runtime.layout);
    let frame = match coroutine.word(CoroutineLayout::of(layout.minor).frame)? {
        0 => return Some(Link::Active),
        address => memory.exactly(address, 0, 112)?,
    };
    let code = frame.word(layout.frame_code.into())?;
    objects.is_code(code).then_some(())?;
    let instruction = frame.int(layout.frame_instruction.into())?;
    let (is_active, top, next) = if layout.minor == 9 {
        let top = frame.word(72)?;
        (top == 0, top, i64::from(instruction) + 2)
    } else {
        let top = (frame.word(64)?).wrapping_add_signed(8 * i64::from(frame.int(80)?));
        let is_active = frame.byte(108)?.cast_signed() >= 0;
        (is_active, top, 2 * (i64::from(instruction) + 1))
    };
    if is_active {
        return Some(Link::Active);
    }
    let awaited = || {
        let at = u64::try_from(next).ok().filter(|_| instruction >= 0)?;
        let opcode = memory
            .exactly(memory.word(code, 48)?, 32 + at, 1)?
            .byte(0)?;
        (opcode == YIELD_FROM).then(|| memory.word(top.wrapping_sub(8), 0))?
    };
    Some(Link::Frame((code, instruction), awaited().unwrap_or(0)))
}

/// From 3.11, the frame is a part of the coroutine.
fn embedded_frame(
    objects: &Objects<'_>,
    address: u64,
    coroutine: &Fields,
    only_awaits: bool,
) -> Option<Link> {
    let (memory, layout) = (objects.memory, &objects.runtime.layout);
    let CoroutineLayout { frame, state } = CoroutineLayout::of(layout.minor);
    let state = coroutine.byte(state)?.cast_signed();
    // From 3.14 the low bits of a reference are tags.
    let code = coroutine.word(frame + u64::from(layout.frame_code))? & !7;
    if state > 0 || state == 0 && objects.is_code(code) {
        return Some(Link::Active);
    }
    objects.is_code(code).then_some(())?;
    let pointer = coroutine.word(frame + u64::from(layout.frame_instruction))?;
    let instruction = pointer.wrapping_sub(code.wrapping_add(layout.code_bytecode.into())) as i32;
    let awaited = || {
        // Before 3.13 a bare `yield` has this state too. The argument of the `RESUME` that follows
        // tells them apart.
        let resumes_await = || Some(memory.exactly(pointer, 3, 1)?.byte(0)? >= 2);
        (state == -1 && (layout.minor >= 13 || only_awaits || resumes_await()?)).then_some(())?;
        let top = match layout.minor {
            ..=13 => {
                let depth = i64::from(coroutine.int(frame + 64)?);
                (address.wrapping_add(frame + 72)).wrapping_add_signed(8 * depth)
            }
            _ => coroutine.word(frame + 64)?,
        };
        let last = top.wrapping_sub(8);
        let in_copy = coroutine.word(last.wrapping_sub(address));
        Some(in_copy.or_else(|| memory.word(last, 0))? & !7)
    };
    Some(Link::Frame((code, instruction), awaited().unwrap_or(0)))
}

/// The places that positions stand for, during one reading of a process. The key has the fields of
/// the code object too, since its address may be used again meanwhile.
#[derive(Default)]
pub struct PositionNames(FxHashMap<(Position, [u64; 3]), Place>);

impl PositionNames {
    /// The places of a chain's frames, innermost first, and why some are missing.
    pub fn places(
        &mut self,
        objects: &Objects<'_>,
        frames: &[Position],
        groups: &mut TaskGroups<'_>,
    ) -> (Vec<Place>, Option<Truncation>) {
        let mut places = Vec::new();
        for &position in frames.iter().rev().take(DEPTH_LIMIT) {
            match self.place(objects, position, groups) {
                Some(place) => places.push(place),
                None => return (places, Some(Truncation::Lost)),
            }
        }
        let cut = match frames.len() {
            0 => Some(Truncation::NoUnwindInfo),
            len => (len > DEPTH_LIMIT).then_some(Truncation::TooDeep),
        };
        (places, cut)
    }

    fn place(
        &mut self,
        objects: &Objects<'_>,
        position: Position,
        groups: &mut TaskGroups<'_>,
    ) -> Option<Place> {
        let layout = &objects.runtime.layout;
        let code = (objects.memory).exactly(position.0, 0, usize::from(layout.code_lines) + 8)?;
        let word = |offset: u16| code.word(offset.into());
        let parts @ [name, file, lines] = [
            word(layout.code_name)?,
            word(layout.code_file)?,
            word(layout.code_lines)?,
        ];
        if let Some(&known) = self.0.get(&(position, parts)) {
            return Some(known);
        }
        let first_line = code.int(layout.code_first_line.into())?;
        let lines = objects.bytes(lines);
        let line = lines.and_then(|it| line_at(layout.minor, &it, first_line, position.1));
        let name = (objects.string(name)).unwrap_or_else(|| "[unreadable]".into());
        let place = groups.place(vec![Frame {
            first_line: first_line.try_into().ok().filter(|&line| line != 0),
            ..Frame::of_language(Language::Python, name, objects.string(file), line)
        }])?;
        if self.0.len() < PLACES_LIMIT {
            self.0.insert((position, parts), place);
        }
        Some(place)
    }
}
