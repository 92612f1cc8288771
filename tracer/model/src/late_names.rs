//! Symbols for JIT code that became known only after the stacks had been recorded, as when a
//! runtime writes its perf map at exit. They are sent as the last records of a run.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::{Frame, Module, Pid, Record, Stack, StackId};

/// The maximum number of renamed stacks in the cache.
const MAX_CACHED_STACKS: usize = 1 << 16;

/// The fixed part of a record. The function's name follows, and then the source file's name.
#[derive(FromBytes, Immutable, IntoBytes)]
#[repr(C)]
struct LateName {
    address: u64,
    start: u64,
    end: u64,
    /// The source line, or 0 if unknown.
    line: u32,
    name_len: u32,
}

#[derive(Default)]
pub struct LateNames {
    frames: FxHashMap<(Pid, u64), Arc<Frame>>,
    renamed: FxHashMap<(Pid, StackId), Stack>,
}

impl LateNames {
    /// The record kind. No eBPF program sends it, so its number is far from the kinds that they
    /// use.
    pub const KIND: u16 = 256;

    /// Builds the body of the record that names `frame`.
    pub fn body(frame: &Frame) -> Vec<u8> {
        let [name, file] = [&frame.symbol, &frame.file].map(|it| it.as_deref().unwrap_or_default());
        let code = frame.symbol_range.clone().unwrap_or_default();
        let fixed = LateName {
            address: frame.addr,
            start: code.start,
            end: code.end,
            line: frame.line.unwrap_or(0),
            name_len: name.len() as u32,
        };
        [fixed.as_bytes(), name.as_bytes(), file.as_bytes()].concat()
    }

    /// Stores the name in `record` if its kind is [`Self::KIND`], and ignores any other record.
    pub fn observe(&mut self, record: &Record<'_>) {
        if record.header.kind == Self::KIND
            && let Ok((late, rest)) = LateName::read_from_prefix(record.body)
            && let Some((name, file)) = rest.split_at_checked(late.name_len as usize)
        {
            let text = |raw: &[u8]| (!raw.is_empty()).then(|| String::from_utf8_lossy(raw).into());
            let frame = Frame {
                addr: late.address,
                offset: late.address,
                module: Some(Module::fileless(Module::JIT)),
                symbol: text(name),
                symbol_range: Some(late.start..late.end),
                file: text(file),
                line: Some(late.line).filter(|&line| line != 0),
                ..Frame::default()
            };
            self.frames
                .insert((Pid(record.header.task.pid), late.address), frame.into());
        }
    }

    pub fn is_empty(&self) -> bool {
        self.frames.is_empty()
    }

    /// Returns `stack`, from a thread of `pid`, with late names for its frames in anonymous memory.
    pub fn apply(&mut self, pid: Pid, stack: &Stack) -> &Stack {
        if self.renamed.len() >= MAX_CACHED_STACKS {
            self.renamed.clear();
        }
        self.renamed.entry((pid, stack.id())).or_insert_with(|| {
            let frames = stack.frames().iter().map(|frame| {
                let is_bare = frame
                    .module
                    .as_ref()
                    .is_some_and(|it| it.name == Module::ANON);
                self.frames
                    .get(&(pid, frame.addr))
                    .filter(|_| is_bare)
                    .unwrap_or(frame)
                    .clone()
            });
            Stack::new(frames, stack.cut())
        })
    }
}
