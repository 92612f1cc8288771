//! One thread's JavaScript heap: finds the code that a frame ran, and checks that it is the right one.
//!
//! The heap is read some time after the event. If a full garbage collection came between the two,
//! other code may have taken the address in the frame. So what is read counts only if:
//!
//! - the count of collections has not changed since before the event; or
//! - the same code was at that address for an earlier event, and is there still; or
//! - a second address in the frame, such as its closure's, leads to the same function, and the program
//!   is not replacing its scripts in a way that could reuse both addresses.

use std::{cell::Cell, rc::Rc};

use super::{
    body::{Body, FoundBody, Tier},
    collections::{Collections, CountBounds},
    function::{FoundFunction, bytecode_of},
    heap::{Heap, pointer},
    script::{Script, Scripts},
    search::FunctionSearch,
};
use crate::ranges::Ranges;
use rtrace_kernel::clock;
use rtrace_model::Nanos;

/// The offset of the function in a feedback vector.
const FEEDBACK_SHARED: usize = 24;
/// A program that has had more full collections than this for each second of its life may be
/// replacing its scripts quickly.
const CALM_RATE: u64 = 2;

#[derive(Default)]
pub struct Isolate {
    /// The address of V8's `Heap`. 0 until a frame has led to it.
    owner: u64,
    collections: Collections,
    bodies: Ranges<Rc<KnownBody>>,
    scripts: Scripts,
    /// The highest id of a script that an earlier event ran.
    newest_script: i32,
    search: FunctionSearch,
    /// About how many bytes the bodies take.
    pub weight: usize,
}

struct KnownBody {
    body: Rc<Body>,
    /// The code was at its address from the event at `since` until the read at `until`.
    since: Nanos,
    until: Nanos,
    /// The least count of collections at the latest event that ran the code. The code stays until
    /// the collection after that.
    count: Cell<u32>,
    /// Where the function and one of its closures were last seen.
    shared: u64,
    closure: Cell<u64>,
}

/// The event whose stack is being unwound.
#[derive(Clone, Copy)]
pub struct EventTime {
    pub time: Nanos,
    /// The thread was doing a full collection, so its frames may hold addresses from before it.
    pub is_collecting: bool,
    /// When the process started, if that is known.
    pub born: Option<Nanos>,
}

/// What a frame says of its code.
#[derive(Clone, Copy)]
pub struct FrameClues {
    /// The address of bytecode, or of an instruction in generated code.
    pub address: u64,
    pub is_bytecode: bool,
    /// The frame may be a routine's, in which `address` was left by an earlier frame.
    pub is_doubtful: bool,
    /// The slots in which a frame has its closure, and may have its bytecode and its feedback vector.
    pub closure: u64,
    pub bytecode: u64,
    pub feedback: [u64; 2],
}

impl Isolate {
    pub fn total_weight(&self) -> usize {
        512 + self.weight + self.scripts.weight + self.search.weight()
    }

    /// Drops what is cached, and keeps the history of collections.
    pub fn shrink(&mut self) {
        (self.bodies, self.scripts, self.search, self.weight) = Default::default();
    }

    /// Reads the count of collections. Returns it, and a time before which it was no higher.
    pub fn look(&mut self, heap: Heap) -> Option<(u32, Nanos)> {
        let field = self.owner.checked_add(heap.layout.collection_count);
        let before = heap.memory.as_of();
        let count = heap.memory.word(field.filter(|_| self.owner != 0)?)? as u32;
        // If the thread has just exited, the read came from an older copy.
        let earliest = before.min(heap.memory.as_of())?;
        let is_current = self.collections.add(count, earliest, clock::now());
        is_current.then_some((count, earliest))
    }

    fn bounds(&self, event: EventTime) -> CountBounds {
        let mut bounds = self.collections.at(event.time);
        bounds.least = bounds.least.saturating_sub(event.is_collecting.into());
        bounds
    }

    /// The code that the frame ran, if that is certain.
    pub fn body(&mut self, heap: Heap, event: EventTime, clues: FrameClues) -> Option<Rc<Body>> {
        let known = self.bodies.get(clues.address).cloned();
        let is_alike =
            |it: &Rc<KnownBody>| (it.body.id.tier == Tier::Interpreter) == clues.is_bytecode;
        let Some(known) = known.filter(is_alike) else {
            return self.read(heap, event, clues, None);
        };
        let bounds = self.bounds(event);
        let was_there = known.count.get() == bounds.least;
        let has_stayed = (known.since..=known.until).contains(&event.time)
            || was_there && bounds.most == Some(bounds.least);
        let is_its_closure =
            || known.closure.get() == clues.closure || shared_of(heap, clues) == Some(known.shared);
        if !has_stayed || clues.is_doubtful && !is_its_closure() {
            if let Some(body) = self.read(heap, event, clues, Some(known.clone())) {
                return Some(body);
            }
            // The code was freed or moved about the time of the event, or the thread has exited.
            (was_there && self.lasts(&known.body, event, false) && is_its_closure())
                .then_some(())?;
        }
        if !clues.is_doubtful {
            known.closure.set(clues.closure);
        }
        known.count.set(bounds.least);
        Some(known.body.clone())
    }

    fn read(
        &mut self,
        heap: Heap,
        event: EventTime,
        clues: FrameClues,
        mut known: Option<Rc<KnownBody>>,
    ) -> Option<Rc<Body>> {
        let (owner, witness) = (heap.owner(clues.address)?, shared_of(heap, clues));
        let mut found = match clues.is_bytecode {
            true => FoundBody::of_bytecode(heap, clues.address)?,
            false => FoundBody::around(heap, clues.address)?,
        };
        if owner != self.owner {
            // A page of data may have passed from this thread's heap to another's.
            (!clues.is_bytecode || heap.owner(clues.closure) == Some(owner)).then_some(())?;
            *self = Self {
                owner,
                ..Self::default()
            };
            known = None;
            self.look(heap);
        }
        if let Some(bytecode) = &found.bytecode {
            let hints = [witness, known.as_ref().map(|it| it.shared)];
            let shared = self.function_of(heap, bytecode.address, hints, event, clues)?;
            found.function = Some(FoundFunction::at(heap, shared)?);
        }
        let shared = found.function.as_ref().map(|it| it.shared);
        let has_witness = shared.is_some_and(|it| {
            witness == Some(it) || !clues.is_doubtful && has_other_witness(heap, clues, &found, it)
        });
        let (count, bounds) = (self.collections.latest(), self.bounds(event));
        let known = known.filter(|it| it.body.id == found.id() && it.since <= event.time);
        let is_certain = bounds.least == count && bounds.most.is_some();
        (has_witness || !clues.is_doubtful && (is_certain || known.is_some())).then_some(())?;
        let body = match &known {
            Some(known) => known.body.clone(),
            None => found.read(heap, &mut self.scripts)?.into(),
        };
        let look = self.look(heap);
        // The parts of the code are consistent only if no collection began while they were read.
        look.map_or(heap.memory.as_of().is_none(), |it| it.0 == count)
            .then_some(())?;
        let until = look.map(|it| it.1).filter(|&it| it >= event.time);
        let has_stayed = until.is_some() && (is_certain || known.is_some());
        (has_stayed || has_witness && self.lasts(&body, event, until.is_some())).then_some(())?;
        if let Some(function) = &body.function {
            self.newest_script = self.newest_script.max(function.id.script);
        }
        self.weight += if known.is_some() { 0 } else { body.weight() };
        let entry = KnownBody {
            body: body.clone(),
            since: known.map_or(event.time, |it| it.since),
            until: until.unwrap_or(event.time),
            count: bounds.least.into(),
            shared: shared.unwrap_or(0),
            closure: clues.closure.into(),
        };
        self.bodies.insert(found.range, entry.into());
        Some(body)
    }

    /// The function whose bytecode is at `bytecode`.
    fn function_of(
        &mut self,
        heap: Heap,
        bytecode: u64,
        hints: [Option<u64>; 2],
        event: EventTime,
        clues: FrameClues,
    ) -> Option<u64> {
        let is_it =
            |shared: &u64| bytecode_of(heap, *shared).is_some_and(|it| it.address == bytecode);
        if clues.is_doubtful {
            return hints[0].filter(is_it);
        }
        let vectors = clues.feedback.into_iter();
        let hints = hints
            .into_iter()
            .flatten()
            .chain(self.search.hint(bytecode));
        let mut hints = hints.chain(vectors.filter_map(|it| heap.field(it, FEEDBACK_SHARED)));
        hints.find(is_it).or_else(|| {
            self.search.renew(heap, self.owner, event.time);
            self.search.hint(bytecode).filter(is_it)
        })
    }

    /// Whether a second address is evidence enough for this code. It is not in a program that keeps
    /// compiling and dropping scripts, where one function can take both addresses of another.
    fn lasts(&self, body: &Body, event: EventTime, was_read_later: bool) -> bool {
        let age = event
            .born
            .map_or(0, |it| (clock::now() - it).0 / 1_000_000_000);
        let is_calm = u64::from(self.collections.latest()) <= CALM_RATE * (age + 1);
        let lasts =
            |it: &Script| was_read_later && it.id <= self.newest_script || is_calm && it.is_loaded;
        body.function.as_ref().is_some_and(|it| lasts(&it.script))
    }
}

/// Whether a slot other than the closure's leads to the function `shared`. The objects in these
/// slots are old, and so outlive a young closure.
fn has_other_witness(heap: Heap, clues: FrameClues, found: &FoundBody, shared: u64) -> bool {
    match found.tier {
        Tier::Baseline => found.bytecode.as_ref().map(|it| it.address) == pointer(clues.bytecode),
        Tier::Interpreter => heap.field(clues.feedback[1], FEEDBACK_SHARED) == Some(shared),
        _ => false,
    }
}

/// The function of the frame's closure. The old copy of a closure that was moved still has it.
fn shared_of(heap: Heap, clues: FrameClues) -> Option<u64> {
    let shared = heap.field(clues.closure, heap.layout.offsets.closure_shared)?;
    pointer(shared).map(|_| shared)
}
