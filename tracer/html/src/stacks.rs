//! Numbers the stacks, and turns them into one tree of frames.

use rustc_hash::FxHashMap;
use serde_json::{Value, json};

use rtrace_analysis::{identity::Functions, profiler::without_scheduler};
use rtrace_format::stack::reason;
use rtrace_model::{CodeKind, Frame, Language, Stack, failure::printable};

#[derive(Default)]
pub struct Stacks {
    /// Each stack's number, from 1. The flag says that it is the stack of a wait.
    numbers: FxHashMap<(Stack, bool), u32>,
    all: Vec<(Stack, bool)>,
}

/// Node 0 is the root, and stands for no stack.
pub struct StackTree {
    /// The parent and the frame of each node after the root. A parent comes before its children.
    pub nodes: Vec<(u32, u32)>,
    /// The node of each stack's innermost frame, by the stack's number.
    pub leaves: Vec<u32>,
    /// Each is a function's number and a place in the source.
    pub frames: Vec<Value>,
    /// Each is a label, a module and a kind of code.
    pub functions: Vec<Value>,
}

impl Stacks {
    pub fn number(&mut self, stack: &Stack, is_of_wait: bool) -> u32 {
        let key = (stack.clone(), is_of_wait);
        *self.numbers.entry(key).or_insert_with_key(|key| {
            self.all.push(key.clone());
            self.all.len() as u32
        })
    }

    pub fn len(&self) -> usize {
        self.all.len()
    }

    pub fn tree(&self) -> StackTree {
        let known = Functions::of_stacks(self.all.iter().map(|it| &it.0));
        let (mut functions, mut frames) = (Numbered::default(), Numbered::default());
        let mut nodes = Numbered::default();
        let mut by_address = FxHashMap::<*const Frame, u32>::default();
        let mut leaves = vec![0];
        for (stack, is_of_wait) in &self.all {
            let mut node = 0;
            if let Some(cut) = stack.cut() {
                let function = functions.of(("[truncated]".into(), String::new(), None));
                node = 1 + nodes.of((0, frames.of((function, reason(cut).into()))));
            }
            let shown = match is_of_wait {
                true => without_scheduler(stack.frames()),
                false => stack.frames(),
            };
            for frame in shown.iter().rev() {
                let number = by_address.entry(std::sync::Arc::as_ptr(frame));
                let number = number.or_insert_with(|| {
                    let module = frame.module.as_ref().map_or("", |it| &it.name);
                    let (function, kind) = (known.of(frame), frame.code_kind());
                    // As in the SVG, a script's functions have their files.
                    let label = match frame.language {
                        Some(Language::Python | Language::JavaScript) => function.label_with_file(),
                        Some(Language::Java) | None => function.label(),
                    };
                    let function = functions.of((label, module.to_owned(), Some(kind)));
                    frames.of((function, place(frame)))
                });
                node = 1 + nodes.of((node, *number));
            }
            leaves.push(node);
        }
        let function = |(label, module, kind): &(String, String, Option<CodeKind>)| {
            json!([
                printable(label),
                printable(module),
                kind.map_or("", CodeKind::title)
            ])
        };
        let frame = |(function, place): &(u32, String)| json!([function, printable(place)]);
        StackTree {
            nodes: nodes.all,
            leaves,
            frames: frames.all.iter().map(frame).collect(),
            functions: functions.all.iter().map(function).collect(),
        }
    }
}

fn place(frame: &Frame) -> String {
    match (&frame.file, frame.line) {
        (Some(file), Some(line)) => format!("{file}:{line}"),
        (file, _) => file.as_deref().unwrap_or_default().into(),
    }
}

/// Distinct values, numbered from 0 in order of appearance.
struct Numbered<T> {
    numbers: FxHashMap<T, u32>,
    all: Vec<T>,
}

impl<T> Default for Numbered<T> {
    fn default() -> Self {
        Self {
            numbers: FxHashMap::default(),
            all: Vec::new(),
        }
    }
}

impl<T: Clone + Eq + std::hash::Hash> Numbered<T> {
    fn of(&mut self, value: T) -> u32 {
        *self.numbers.entry(value).or_insert_with_key(|value| {
            self.all.push(value.clone());
            self.all.len() as u32 - 1
        })
    }
}
