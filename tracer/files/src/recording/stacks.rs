//! Stacks in a recording. Each string, module, frame and stack is written once, before its first
//! use, and is then known by its number: 1 for the first of its kind, and 0 for none.

use std::{ffi::OsStr, os::unix::ffi::OsStrExt, sync::Arc};

use rustc_hash::FxHashMap;

use super::{
    chunk::ReadStop,
    entry::{Entries, FieldReader, MALFORMED, tag},
};
use rtrace_model::{Frame, Language, Module, Stack, StackId, Truncation};

/// The writer resets its tables at this estimated size in bytes, so that its memory is bounded.
const FORGET_AT: usize = 48 << 20;
/// A reader refuses a file whose tables exceed this estimated size.
const MAX_TABLE_BYTES: usize = 128 << 20;
/// The estimated overhead of a table item, on top of its bytes or 8 bytes for each frame.
const ITEM_OVERHEAD: usize = 128;
/// Longer strings and deeper stacks are truncated.
const LONGEST_STRING: usize = 16 << 10;
const MAX_FRAMES: usize = 16 << 10;

/// The reasons why a stack is truncated. A file stores the index plus one, or 0 for none.
const CUTS: [Truncation; 4] = [
    Truncation::TooDeep,
    Truncation::NoUnwindInfo,
    Truncation::MissingFile,
    Truncation::Lost,
];

const INLINED: u64 = 1;
const KERNEL: u64 = 2;
const HAS_RANGE: u64 = 4;
const GUEST: u64 = 32;
const HAS_FIRST_LINE: u64 = 64;
const HAS_DEFINING_FILE: u64 = 128;
// The table of languages gives each one a flag, which must differ from these and from each other.
const _: () = {
    let mut used = INLINED | KERNEL | HAS_RANGE | GUEST | HAS_FIRST_LINE | HAS_DEFINING_FILE;
    let mut index = 0;
    while index < Language::ALL.len() {
        let flag = Language::ALL[index].facts().recording_flag;
        assert!(flag.is_power_of_two() && used & flag == 0);
        (used, index) = (used | flag, index + 1);
    }
};

#[derive(Default)]
pub struct StackWriter {
    strings: FxHashMap<Arc<str>, u64>,
    modules: FxHashMap<Arc<Module>, u64>,
    frames: FxHashMap<Arc<Frame>, u64>,
    stacks: FxHashMap<StackId, u64>,
    weight: usize,
}

impl StackWriter {
    pub fn stack(&mut self, stack: &Stack, out: &mut Entries) -> u64 {
        if let Some(&known) = self.stacks.get(&stack.id()) {
            return known;
        }
        if self.weight > FORGET_AT {
            *self = Self::default();
            out.push(tag::FORGET, |_| {});
        }
        let frames = stack.frames().iter().take(MAX_FRAMES);
        let frames: Vec<_> = frames.map(|frame| self.frame(frame, out)).collect();
        let cut = (frames.len() < stack.frames().len()).then_some(Truncation::TooDeep);
        let cut = CUTS.iter().position(|&it| Some(it) == cut.or(stack.cut()));
        out.push(tag::STACK, |body| {
            body.number(cut.map_or(0, |place| place as u64 + 1));
            frames.iter().for_each(|&frame| body.number(frame));
        });
        self.weight += ITEM_OVERHEAD + 8 * frames.len();
        number(&mut self.stacks, stack.id())
    }

    fn frame(&mut self, frame: &Arc<Frame>, out: &mut Entries) -> u64 {
        if let Some(&known) = self.frames.get(frame) {
            return known;
        }
        let symbol = frame.symbol.as_ref().map_or(0, |it| self.string(it, out));
        let file = frame.file.as_ref().map_or(0, |it| self.string(it, out));
        let defined_in = frame.defined_in.as_ref().map(|it| self.string(it, out));
        let module = frame.module.as_ref().map_or(0, |it| self.module(it, out));
        let flags = frame.language.map_or(0, |it| it.facts().recording_flag)
            + u64::from(frame.inlined) * INLINED
            + u64::from(frame.kernel) * KERNEL
            + u64::from(frame.guest) * GUEST
            + u64::from(frame.first_line.is_some()) * HAS_FIRST_LINE
            + u64::from(defined_in.is_some()) * HAS_DEFINING_FILE
            + u64::from(frame.symbol_range.is_some()) * HAS_RANGE;
        let line = frame.line.map_or(0, |line| u64::from(line) + 1);
        out.push(tag::FRAME, |body| {
            for number in [flags, module, symbol, file, line, frame.offset] {
                body.number(number);
            }
            body.difference(frame.addr, frame.offset);
            if let Some(range) = &frame.symbol_range {
                body.difference(range.start, frame.offset);
                body.difference(range.end, range.start);
            }
            frame
                .first_line
                .into_iter()
                .for_each(|line| body.number(line.into()));
            defined_in.into_iter().for_each(|file| body.number(file));
        });
        self.weight += ITEM_OVERHEAD;
        number(&mut self.frames, frame.clone())
    }

    fn module(&mut self, module: &Arc<Module>, out: &mut Entries) -> u64 {
        if let Some(&known) = self.modules.get(module) {
            return known;
        }
        out.push(tag::MODULE, |body| {
            let path = module.path.as_os_str().as_bytes();
            for bytes in [module.name.as_bytes(), path, &module.build_id] {
                let bytes = &bytes[..bytes.len().min(LONGEST_STRING)];
                body.counted(bytes);
                self.weight += bytes.len();
            }
        });
        self.weight += ITEM_OVERHEAD;
        number(&mut self.modules, module.clone())
    }

    fn string(&mut self, text: &Arc<str>, out: &mut Entries) -> u64 {
        if let Some(&known) = self.strings.get(text) {
            return known;
        }
        let kept = &text[..text.floor_char_boundary(LONGEST_STRING)];
        out.push(tag::STRING, |body| body.raw(kept.as_bytes()));
        self.weight += ITEM_OVERHEAD + kept.len();
        number(&mut self.strings, text.clone())
    }
}

fn number<K: Eq + std::hash::Hash>(table: &mut FxHashMap<K, u64>, key: K) -> u64 {
    let number = table.len() as u64 + 1;
    table.insert(key, number);
    number
}

#[derive(Default)]
pub struct StackReader {
    strings: Vec<Arc<str>>,
    modules: Vec<Arc<Module>>,
    frames: Vec<Arc<Frame>>,
    stacks: Vec<Stack>,
    weight: usize,
}

impl StackReader {
    pub fn stack(&self, number: u64) -> Result<Option<&Stack>, ReadStop> {
        item(&self.stacks, number)
    }

    /// Applies an entry that adds to the tables or resets them. Any other tag is an error.
    pub fn define(&mut self, tag: u8, mut body: FieldReader) -> Result<(), ReadStop> {
        self.weight += ITEM_OVERHEAD;
        match tag {
            tag::STRING => {
                let text = self.text(body.0)?;
                self.strings.push(text.into());
            }
            tag::MODULE => {
                let module = Module {
                    name: self.text(body.counted()?)?.into(),
                    path: OsStr::from_bytes(self.weigh(body.counted()?)?).into(),
                    build_id: self.weigh(body.counted()?)?.into(),
                };
                self.modules.push(Arc::new(module));
            }
            tag::FRAME => self.frames.push(Arc::new(self.frame(body)?)),
            tag::STACK => {
                let cut = item(&CUTS, body.number()?)?.copied();
                let mut frames = Vec::new();
                while !body.0.is_empty() {
                    let frame = item(&self.frames, body.number()?)?;
                    frames.push(
                        frame
                            .filter(|_| frames.len() < MAX_FRAMES)
                            .ok_or(MALFORMED)?
                            .clone(),
                    );
                }
                self.weight += 8 * frames.len();
                self.stacks.push(Stack::new(frames, cut));
            }
            tag::FORGET => *self = Self::default(),
            _ => return Err(ReadStop::Corrupt("an entry is of an unknown kind")),
        }
        if self.weight > MAX_TABLE_BYTES {
            return Err(ReadStop::Corrupt(
                "its stacks take more memory than the format allows",
            ));
        }
        Ok(())
    }

    fn frame(&self, mut body: FieldReader) -> Result<Frame, ReadStop> {
        let flags = body.number()?;
        let mut frame = Frame {
            module: item(&self.modules, body.number()?)?.cloned(),
            symbol: item(&self.strings, body.number()?)?.cloned(),
            file: item(&self.strings, body.number()?)?.cloned(),
            line: body.number()?.checked_sub(1).map(|line| line as u32),
            offset: body.number()?,
            inlined: flags & INLINED != 0,
            kernel: flags & KERNEL != 0,
            guest: flags & GUEST != 0,
            language: Language::ALL
                .iter()
                .copied()
                .find(|it| flags & it.facts().recording_flag != 0),
            ..Frame::default()
        };
        frame.addr = body.difference(frame.offset)?;
        if flags & HAS_RANGE != 0 {
            let start = body.difference(frame.offset)?;
            frame.symbol_range = Some(start..body.difference(start)?);
        }
        if flags & HAS_FIRST_LINE != 0 {
            frame.first_line = Some(body.number()? as u32);
        }
        if flags & HAS_DEFINING_FILE != 0 {
            frame.defined_in = item(&self.strings, body.number()?)?.cloned();
        }
        Ok(frame)
    }

    fn text<'a>(&mut self, bytes: &'a [u8]) -> Result<&'a str, ReadStop> {
        str::from_utf8(self.weigh(bytes)?).map_err(|_| MALFORMED)
    }

    fn weigh<'a>(&mut self, bytes: &'a [u8]) -> Result<&'a [u8], ReadStop> {
        self.weight += bytes.len();
        (bytes.len() <= LONGEST_STRING)
            .then_some(bytes)
            .ok_or(MALFORMED)
    }
}

fn item<T>(table: &[T], number: u64) -> Result<Option<&T>, ReadStop> {
    let place = number.checked_sub(1);
    let found = place.map(|place| table.get(place as usize).ok_or(MALFORMED));
    found.transpose()
}
