//! Collects the records of Python frames and code objects, until their event's snapshot arrives.

use std::{rc::Rc, sync::Arc};

use rtrace_ebpf::{
    record::Header,
    runtimes::python::{CODE_KEPT_FOR, CodePart, FRAME_LIMIT, PythonFrame, ending, part},
};
use rustc_hash::FxHashMap;
use zerocopy::FromBytes;

use super::lines::line_at;
use crate::{elf::rule::UnwindRule, site::Site};
use rtrace_model::{Frame, Language, Truncation};

/// The approximate memory limit for code objects, in bytes. Above it, all are dropped until they
/// are sent again.
const WEIGHT_LIMIT: usize = 64 << 20;
/// The most stacks that wait for their snapshots. A stack whose snapshot was lost stays until its
/// thread's next one, so at this limit all are dropped.
const WAITING_LIMIT: usize = 1 << 10;

/// A thread's Python frames, innermost first.
#[derive(Default)]
pub struct PythonStack {
    time: u64,
    /// Each frame's site and anchor. A frame that tracebacks omit, such as the marker of a call
    /// from C, has no site.
    pub frames: Vec<(Option<Rc<Site>>, u64)>,
    /// If the process has several interpreters, where the frames of each of the thread's states end.
    pub state_ends: Vec<usize>,
    is_whole: bool,
}

impl PythonStack {
    pub fn cut(&self) -> Option<Truncation> {
        let is_deep = self.frames.len() == FRAME_LIMIT as usize;
        (!self.is_whole).then_some(if is_deep {
            Truncation::TooDeep
        } else {
            Truncation::Lost
        })
    }
}

#[derive(Default)]
pub struct PythonFrames {
    codes: FxHashMap<u64, CodeObject>,
    weight: usize,
    swept: u64,
    /// Stacks that wait for their snapshots, by thread and kind of event.
    waiting: FxHashMap<(u32, u32), PythonStack>,
}

#[derive(Default)]
struct CodeObject {
    name: Option<Arc<str>>,
    file: Option<Arc<str>>,
    lines: Vec<u8>,
    first_line: i32,
    sent: u64,
    weight: usize,
    /// A cache of sites, keyed by instruction.
    sites: FxHashMap<i32, Option<Rc<Site>>>,
}

impl PythonFrames {
    /// Stores a code object's name, file or line table from a `kind::CODE` record.
    pub fn add_part(&mut self, header: &Header, body: &[u8]) -> Option<()> {
        let (part, rest) = CodePart::read_from_prefix(body).ok()?;
        let bytes = rest
            .get(..part.len as usize)
            .filter(|bytes| !bytes.is_empty())?;
        if header.time.saturating_sub(self.swept) > CODE_KEPT_FOR {
            self.swept = header.time;
            self.codes
                .retain(|_, code| header.time.saturating_sub(code.sent) < 2 * CODE_KEPT_FOR);
            self.weight = self.codes.values().map(|code| code.weight).sum();
        }
        let code = self.codes.entry(part.code).or_default();
        (code.sent, code.first_line) = (header.time, part.first_line);
        match part.part {
            part::NAME if code.name.is_none() => code.name = text(bytes, part.width),
            part::FILE if code.file.is_none() => code.file = text(bytes, part.width),
            part::LINES if code.lines.is_empty() => code.lines = bytes.to_vec(),
            _ => return None,
        }
        code.sites.clear();
        code.weight += bytes.len() + 80;
        self.grow(bytes.len() + 80);
        Some(())
    }

    /// Adds the frame in a `kind::FRAME` record to its thread's waiting stack.
    pub fn add_frame(&mut self, header: &Header, body: &[u8]) -> Option<()> {
        let (frame, _) = PythonFrame::read_from_prefix(body).ok()?;
        let site = (frame.code != 0)
            .then(|| self.site(header.flags, &frame))
            .flatten();
        let key = (header.task.tid, header.code);
        if frame.index == 0 {
            if self.waiting.len() == WAITING_LIMIT {
                self.waiting.clear();
            }
            self.waiting.insert(
                key,
                PythonStack {
                    time: header.time,
                    frames: Vec::with_capacity(32),
                    state_ends: Vec::new(),
                    is_whole: false,
                },
            );
        }
        let stack = self.waiting.get_mut(&key)?;
        (stack.time == header.time && stack.frames.len() == usize::from(frame.index))
            .then_some(())?;
        stack.is_whole = frame.ending == ending::WALK;
        if frame.code != 0 || frame.anchor != 0 {
            stack.frames.push((site, frame.anchor));
        }
        if frame.ending == ending::THREAD_STATE {
            stack.state_ends.push(stack.frames.len());
        }
        Some(())
    }

    /// The frames that belong to the snapshot with this header.
    pub fn take(&mut self, snapshot: &Header) -> Option<PythonStack> {
        let stack = self.waiting.remove(&(snapshot.task.tid, snapshot.code))?;
        (stack.time == snapshot.time).then_some(stack)
    }

    fn site(&mut self, minor: u16, frame: &PythonFrame) -> Option<Rc<Site>> {
        let code = self.codes.entry(frame.code).or_default();
        if let Some(site) = code.sites.get(&frame.instruction) {
            return site.clone();
        }
        // From 3.13 a shim frame sits between a class's caller and its `__init__`. Tracebacks omit
        // it.
        let is_stub = [&code.name, &code.file]
            .iter()
            .all(|text| text.as_deref() == Some("__init__"));
        let has_lines = minor == 9 && code.name.is_some() || !code.lines.is_empty();
        let line = has_lines
            .then(|| line_at(minor, &code.lines, code.first_line, frame.instruction))
            .flatten();
        let name = code.name.clone().unwrap_or_else(|| "[unreadable]".into());
        let named = Frame {
            first_line: code.first_line.try_into().ok().filter(|&line| line != 0),
            ..Frame::of_language(Language::Python, name, code.file.clone(), line)
        };
        let site = (!is_stub).then(|| Site::new(vec![named], UnwindRule::Unknown));
        code.sites.insert(frame.instruction, site.clone());
        let weight = 2 * size_of::<Frame>();
        code.weight += weight;
        self.grow(weight);
        site
    }

    fn grow(&mut self, weight: usize) {
        self.weight += weight;
        if self.weight > WEIGHT_LIMIT {
            (self.codes, self.weight) = Default::default();
        }
    }
}

/// Decodes a Python string whose characters are `width` bytes each: 1, 2 or 4.
pub fn text(bytes: &[u8], width: u32) -> Option<Arc<str>> {
    let units = bytes.chunks_exact(matches!(width, 1 | 2 | 4).then_some(width as usize)?);
    let points = units.map(|unit| {
        unit.iter()
            .rfold(0, |point, &byte| point << 8 | u32::from(byte))
    });
    let characters =
        points.map(|point| char::from_u32(point).unwrap_or(char::REPLACEMENT_CHARACTER));
    Some(String::from_iter(characters).into())
}
