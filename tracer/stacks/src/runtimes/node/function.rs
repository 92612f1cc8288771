//! A JavaScript function, as its `SharedFunctionInfo` describes it for all of its closures.

use std::{rc::Rc, sync::Arc};

use super::{
    heap::{Heap, Object},
    script::{self, Script, Scripts},
    text,
};
use rtrace_model::{Frame, Language};

/// The field that has a function's bytecode, or something that leads to it.
const SHARED_DATA: usize = 8;
const INTERPRETER_DATA_BYTECODE: usize = 8;

const SCOPE_FLAGS: usize = 8;
const SCOPE_VARIABLE_COUNT: usize = 24;
const SCOPE_REST: u64 = 32;
/// A scope with this many variables keeps their names in one hash table.
const HASHED_NAMES: u64 = 75;
/// The flags that say which optional fields a `ScopeInfo` has, in their order.
const HAS_CLASS_VARIABLE: u32 = 1 << 10;
const HAS_NAME: u32 = 3 << 12;
const HAS_INFERRED_NAME: u32 = 1 << 14;

pub struct Function {
    pub id: FunctionId,
    name: Arc<str>,
    pub script: Rc<Script>,
}

/// Tells an isolate's functions apart, wherever the collector moves them.
#[derive(Clone, Copy, PartialEq)]
pub struct FunctionId {
    pub script: i32,
    /// The positions in the source at which the function starts and ends.
    span: [i32; 2],
}

/// A function of which only enough has been read to identify it.
pub struct FoundFunction {
    pub id: FunctionId,
    /// The tagged pointer to its `SharedFunctionInfo`.
    pub shared: u64,
    script: Object,
    /// The addresses of the fields with its own name, and with the name that V8 inferred for it.
    names: [Option<u64>; 2],
}

impl FoundFunction {
    pub fn at(heap: Heap, shared: u64) -> Option<Self> {
        let (types, offsets) = (&heap.layout.types, heap.layout.offsets);
        let shared = heap.object_of(types.shared, shared)?;
        let mut script = heap.object(shared.word(offsets.shared_script)?)?;
        if script.kind != types.script {
            // In Node 20, a debugger or a coverage tool puts a `DebugInfo` in the script's place.
            script = heap.object_of(types.script, script.word(24)?)?;
        }
        let scope = heap.object_of(types.scope_info, shared.word(offsets.shared_name)?)?;
        let is_first = offsets.scope_starts_with_position;
        let flags = scope.u32(SCOPE_FLAGS + if is_first { 0 } else { 4 })?;
        let variables = u64::try_from(scope.integer(SCOPE_VARIABLE_COUNT)?).ok()?;
        let mut next = scope.address + SCOPE_REST;
        let mut take = |is_there: bool, words: u64| {
            next += 8 * words * u64::from(is_there);
            is_there.then(|| next - 8 * words)
        };
        let span = take(is_first, 2);
        take(
            true,
            variables
                + if variables < HASHED_NAMES {
                    variables
                } else {
                    1
                },
        );
        take(flags & HAS_CLASS_VARIABLE != 0, 1);
        let names = [
            take(flags & HAS_NAME != 0, 2),
            take(flags & HAS_INFERRED_NAME != 0, 1),
        ];
        let span: [u64; 2] = heap.words(span.unwrap_or(next), 2).try_into().ok()?;
        let [start, end] = span.map(super::heap::small_integer);
        Some(Self {
            id: FunctionId {
                script: script.integer(script::ID)?,
                span: [start?, end?],
            },
            shared: shared.address + 1,
            script,
            names,
        })
    }

    pub fn read(&self, heap: Heap, scripts: &mut Scripts) -> Option<Function> {
        let mut name = String::new();
        for field in self.names.into_iter().flatten() {
            if name.is_empty() {
                name = text::name(heap, field)?;
            }
        }
        Some(Function {
            id: self.id,
            name: if name.is_empty() {
                "(anonymous)"
            } else {
                &name
            }
            .into(),
            script: scripts.read(heap, &self.script)?,
        })
    }
}

impl Function {
    /// The function's frame, when it is at this position in its script.
    pub fn frame(&self, position: Option<u32>) -> Frame {
        let [start, end] = self.id.span.map(|it| it.max(0) as u32);
        let line = position.filter(|it| (start..=end).contains(it));
        let (line, file) = (line.and_then(|it| self.script.line(it)), &self.script.file);
        Frame {
            first_line: self.script.line(start),
            ..Frame::of_language(
                Language::JavaScript,
                self.name.clone(),
                Some(file.clone()),
                line,
            )
        }
    }

    pub fn weight(&self) -> usize {
        96 + self.name.len()
    }
}

/// The bytecode of the function whose `SharedFunctionInfo` the tagged value points to.
pub fn bytecode_of(heap: Heap, shared: u64) -> Option<Object> {
    let types = &heap.layout.types;
    let mut data = heap.object(heap.object_of(types.shared, shared)?.word(SHARED_DATA)?)?;
    if data.kind == types.code {
        data = heap.object(data.word(heap.layout.offsets.code_origin)?)?;
    }
    bytecode_in(heap, data)
}

/// With `--interpreted-frames-native-stack`, a function's bytecode is inside another object.
pub fn bytecode_in(heap: Heap, mut data: Object) -> Option<Object> {
    if data.kind == heap.layout.types.interpreter_data {
        data = heap.object(data.word(INTERPRETER_DATA_BYTECODE)?)?;
    }
    (data.kind == heap.layout.types.bytecode).then_some(data)
}
