//! Go's function table, `.gopclntab`, which survives stripping because the runtime needs it. It has
//! names, lines, inlined calls and frame sizes.

mod traceback;

use std::{ops::Range, sync::Arc};

use gimli::{EndianSlice, LittleEndian, Reader};
use object::elf::EM_X86_64;

use crate::{
    elf::{
        file::{Elf, name_at},
        rule::{Base, ComputedRule, SavedRegister, UnwindRule},
    },
    runtimes::interface::{DescribedCode, FunctionTable},
};
use rtrace_model::Frame;

const GO_1_18: u32 = 0xffff_fff0;
const GO_1_20: u32 = 0xffff_fff1;
const INLINING_LIMIT: usize = 128;
/// The most entries read from one pc-value table. Real tables are shorter.
const STEPS_LIMIT: usize = 1 << 20;
/// Go's `PCDATA_InlTreeIndex` and `FUNCDATA_InlTree`: the pc-value table that gives the inlined
/// call at each address, and the funcdata that lists those calls.
const INLINE_INDEX: usize = 2;
const INLINE_TREE: usize = 3;
/// The indexes of words in the runtime's `moduledata`: `text`, and the range in which to look for
/// `gofunc`. That is word 38 in Go 1.18, 40 from Go 1.20, and 43 from Go 1.27.
const MODULE_TEXT: usize = 22;
const MODULE_FUNCDATA: Range<usize> = 36..64;
/// How many inlined calls must make sense before a word is taken for `gofunc`.
const CHECKED_CALLS: usize = 32;
/// Go's `FuncFlagTopFrame` and `FuncFlagSPWrite`: the function is a stack's outermost, or it
/// switches stacks.
const TOP_FRAME: u8 = 1;
const SWITCHES_STACK: u8 = 2;
/// Functions that leave a goroutine for the scheduler and never return. Go's tracebacks end there
/// too.
const SCHEDULER_ENTRIES: [&[u8]; 2] = [b"runtime.mcall", b"runtime.morestack"];

pub struct GoTable {
    bytes: Vec<u8>,
    /// The table is from Go 1.20 or later, whose records have a slightly different layout.
    is_recent: bool,
    /// The unit of pc deltas, in bytes.
    quantum: u64,
    count: usize,
    /// The base address for code offsets. `data` is the base address for funcdata offsets.
    text: u64,
    data: Option<u64>,
    /// The offset in `bytes` of the name table. The next four fields locate the other sub-tables.
    names: usize,
    units: usize,
    files: usize,
    values: usize,
    functions: usize,
}

/// One function's `_func` record.
struct GoFunction<'a> {
    table: &'a GoTable,
    record: &'a [u8],
    code: Range<u64>,
}

fn u32_at(bytes: &[u8], offset: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}

fn word_at(bytes: &[u8], wide: bool, index: usize) -> Option<u64> {
    match wide {
        true => Some(u64::from_le_bytes(*bytes.get(8 * index..)?.first_chunk()?)),
        false => u32_at(bytes, 4 * index).map(u64::from),
    }
}

impl GoTable {
    /// Reads the table. `Ok(None)` if the file is not a Go program. An error says why the table is
    /// unsupported.
    pub fn of(binary: &Elf) -> Result<Option<Self>, &'static str> {
        let named = [".gopclntab", ".data.rel.ro.gopclntab"];
        let named = named
            .into_iter()
            .find(|name| binary.section(name).is_some());
        // An external linker merges the table into `.data.rel.ro`.
        let Some(name) = named.or(binary.section(".go.buildinfo").map(|_| ".data.rel.ro")) else {
            return Ok(None);
        };
        let table = Self::find(binary, name);
        table
            .map(Some)
            .ok_or("its function table is from before Go 1.18, or has an unknown format")
    }

    fn find(binary: &Elf, section: &str) -> Option<Self> {
        let mut bytes = binary.read(section)?;
        let word = if binary.wide { 8 } else { 4 };
        let is_header = |at: &usize| match bytes[*at..] {
            [0xf0 | 0xf1, 0xff, 0xff, 0xff, 0, 0, 1 | 2 | 4, size, ..] => size == word,
            _ => false,
        };
        let start = (0..bytes.len()).step_by(4).find(is_header)?;
        bytes.drain(..start);
        let address = binary.section(section)?.address.checked_add(start as u64)?;
        let mut table = Self::parse(bytes, binary.wide)?;
        let module = [".go.module", ".noptrdata"]
            .into_iter()
            .find_map(|name| table.in_module(&binary.read(name)?, address, binary.wide));
        if let Some((text, candidates)) = module {
            table.text = text;
            table.choose_data(&candidates, |address, len| binary.read_loaded(address, len));
        }
        binary.segments.is_code(table.text).then_some(table)
    }

    fn parse(bytes: Vec<u8>, wide: bool) -> Option<Self> {
        let field = |index| word_at(bytes.get(8..)?, wide, index);
        let part = |index| Some(field(index)? as usize).filter(|&start| start < bytes.len());
        Some(Self {
            is_recent: u32_at(&bytes, 0).filter(|it| [GO_1_18, GO_1_20].contains(it))? == GO_1_20,
            quantum: (*bytes.get(6)?).into(),
            count: part(0)?,
            text: field(2)?,
            data: None,
            names: part(3)?,
            units: part(4)?,
            files: part(5)?,
            values: part(6)?,
            functions: part(7)?,
            bytes,
        })
    }

    /// Finds the runtime's `moduledata` in `section`, and returns its base address for code, and
    /// the words that may be the base for funcdata. The struct starts with pointers to this table
    /// and to its names.
    fn in_module(&self, section: &[u8], address: u64, wide: bool) -> Option<(u64, Vec<u64>)> {
        let start = [address, address.checked_add(self.names as u64)?].map(Some);
        let word = |index| word_at(section, wide, index);
        let module = (0..section.len() / 4).find(|&at| [word(at), word(at + 1)] == start)?;
        let candidates = MODULE_FUNCDATA.filter_map(|index| word(module + index));
        Some((word(module + MODULE_TEXT)?, candidates.collect()))
    }

    /// Sets `data` to the candidate at which the lists of inlined calls make sense, or to `None`.
    /// Go moves the fields of `moduledata` without changing this table's magic number.
    fn choose_data(&mut self, candidates: &[u64], read: impl Fn(u64, u64) -> Option<Vec<u8>>) {
        for &candidate in candidates {
            self.data = Some(candidate);
            let all = self
                .functions()
                .filter_map(|(_, code)| self.function(code.start));
            let checked = all
                .filter(|it| it.inline_tree().is_some())
                .take(CHECKED_CALLS);
            let names = checked.map(|it| Some(it.inlined_call(0, &read)?.0));
            // Memory that is all zeros would name the table's first function every time.
            let is_varied = |names: Vec<u32>| names.iter().any(|&name| name != 0);
            if names.collect::<Option<_>>().is_some_and(is_varied) {
                return;
            }
        }
        self.data = None;
    }

    fn function(&self, address: u64) -> Option<GoFunction<'_>> {
        let offset = u32::try_from(address.checked_sub(self.text)?).ok()?;
        // Each entry is a function's start and its record's offset. An extra start ends the last
        // function.
        let functions = &self.bytes[self.functions..];
        let index = functions.as_chunks::<8>().0.get(..self.count)?;
        let after = index.partition_point(|entry| u32_at(entry, 0) <= Some(offset));
        let entry = &index[after.checked_sub(1)?];
        let [start, end] = [u32_at(entry, 0)?, u32_at(functions, 8 * after)?]
            .map(|offset| self.text.saturating_add(offset.into()));
        let record = functions.get(u32_at(entry, 4)? as usize..)?;
        (start..end).contains(&address).then_some(GoFunction {
            table: self,
            record,
            code: start..end,
        })
    }

    /// The name and address range of each function.
    fn functions(&self) -> impl Iterator<Item = (&[u8], Range<u64>)> {
        let index = self.bytes[self.functions..]
            .as_chunks::<8>()
            .0
            .iter()
            .take(self.count);
        index.filter_map(|entry| {
            let function = self.function(self.text.checked_add(u32_at(entry, 0)?.into())?)?;
            Some((
                name_at(&self.bytes[self.names..], function.field(1)?),
                function.code,
            ))
        })
    }

    fn text_at(&self, part: usize, offset: u32) -> Option<Arc<str>> {
        let text = name_at(&self.bytes[part..], offset);
        (!text.is_empty()).then(|| String::from_utf8_lossy(text).into())
    }
}

impl FunctionTable for GoTable {
    fn describe(&self, address: u64, elf: &Elf) -> Option<DescribedCode> {
        let function = self.function(address)?;
        Some(DescribedCode {
            frames: function.frames(address, |address, len| elf.read_loaded(address, len)),
            rule: function.rule(address, elf.machine),
            function: function.code,
        })
    }

    fn for_each_function(&self, visit: &mut dyn FnMut(&[u8], Range<u64>)) {
        self.functions().for_each(|(name, code)| visit(name, code));
    }

    fn weight(&self) -> usize {
        self.bytes.capacity()
    }
}

impl GoFunction<'_> {
    fn field(&self, index: usize) -> Option<u32> {
        u32_at(self.record, 4 * index)
    }

    /// How many 32-bit fields precede the pcdata offsets. The last holds the flags and the funcdata
    /// count.
    fn fixed(&self) -> usize {
        if self.table.is_recent { 11 } else { 10 }
    }

    /// Looks up `address` in the pc-value table that `field` points to. The table is a list of
    /// delta pairs: one for the value, and one for the address up to which that value holds.
    fn value(&self, field: usize, address: u64) -> Option<u32> {
        let start = self.field(field).filter(|&start| start != 0)?;
        let bytes = self.table.bytes[self.table.values..].get(start as usize..)?;
        let mut steps = EndianSlice::new(bytes, LittleEndian);
        let (mut value, mut end) = (u32::MAX, self.code.start);
        for step in 0..STEPS_LIMIT {
            let change = steps
                .read_uleb128_u32()
                .ok()
                .filter(|&it| it != 0 || step == 0)?;
            value = value.wrapping_add((change >> 1) ^ (change & 1).wrapping_neg());
            end =
                end.checked_add(u64::from(steps.read_uleb128_u32().ok()?) * self.table.quantum)?;
            if address < end {
                return (value.cast_signed() >= 0).then_some(value);
            }
        }
        None
    }

    fn frame(&self, name: u32, address: u64) -> Frame {
        let table = self.table;
        let file = || {
            let index = self.field(8)? as usize + self.value(5, address)? as usize;
            table.text_at(table.files, u32_at(&table.bytes[table.units..], 4 * index)?)
        };
        Frame {
            symbol: table.text_at(table.names, name),
            file: file(),
            line: self.value(6, address),
            ..Frame::default()
        }
    }

    fn inlined_at(&self, address: u64) -> Option<u32> {
        self.field(7)
            .filter(|&tables| tables as usize > INLINE_INDEX)?;
        self.value(self.fixed() + INLINE_INDEX, address)
    }

    /// The offset of the function's list of inlined calls, if it has one.
    fn inline_tree(&self) -> Option<u32> {
        let count = self.field(self.fixed() - 1)?.to_le_bytes()[3];
        let tree = self.field(self.fixed() + self.field(7)? as usize + INLINE_TREE);
        tree.filter(|&tree| usize::from(count) > INLINE_TREE && tree != u32::MAX)
    }

    /// For an inlined call: the offset of the callee's name, an address whose line is the call's,
    /// and the callee's first line.
    fn inlined_call(
        &self,
        index: u32,
        read: &impl Fn(u64, u64) -> Option<Vec<u8>>,
    ) -> Option<(u32, u64, Option<u32>)> {
        let tree = self.inline_tree()?;
        let (size, name) = if self.table.is_recent {
            (16, 4)
        } else {
            (20, 12)
        };
        let call = read(
            self.table
                .data?
                .checked_add(u64::from(tree) + u64::from(index) * size)?,
            size,
        )?;
        let (name, caller) = (u32_at(&call, name)?, u32_at(&call, name + 4)?);
        // Sanity check: if a later Go changes the layout, the name's offset will be in the middle
        // of a string, or the address outside the function.
        let names = &self.table.bytes[self.table.names..];
        let is_start = name == 0 || names.get(name as usize - 1) == Some(&0);
        let caller = self.code.start.checked_add(caller.into())?;
        (is_start && self.code.contains(&caller)).then_some((
            name,
            caller,
            u32_at(&call, 12).filter(|_| self.table.is_recent),
        ))
    }

    /// The frames at `address`, innermost first, with only names and lines. `read` reads the binary
    /// at a link-time address.
    fn frames(&self, mut address: u64, read: impl Fn(u64, u64) -> Option<Vec<u8>>) -> Vec<Frame> {
        let (mut frames, own) = (Vec::new(), self.field(1).unwrap_or(u32::MAX));
        while let Some(index) = self.inlined_at(address) {
            let call = self.inlined_call(index, &read);
            let Some((name, caller, first_line)) = call.filter(|_| frames.len() < INLINING_LIMIT)
            else {
                // Omit the line, which belongs to an inlined function whose name is unknown.
                return vec![Frame {
                    file: None,
                    line: None,
                    ..self.frame(own, address)
                }];
            };
            frames.push(Frame {
                inlined: true,
                first_line,
                ..self.frame(name, address)
            });
            address = caller;
        }
        frames.push(Frame {
            first_line: self.field(9).filter(|_| self.table.is_recent),
            ..self.frame(own, address)
        });
        frames
    }

    /// The unwind rule at `address`. Frame sizes are used only on x86-64: other architectures use
    /// their unwind tables or frame pointers.
    fn rule(&self, address: u64, machine: u16) -> Option<UnwindRule> {
        let flags = self.field(self.fixed() - 1)?.to_le_bytes()[1];
        let name = name_at(&self.table.bytes[self.table.names..], self.field(1)?);
        if flags & TOP_FRAME != 0 || SCHEDULER_ENTRIES.contains(&name) {
            return Some(UnwindRule::First);
        }
        let size = self.value(4, address).filter(|_| machine == EM_X86_64)?;
        if flags & SWITCHES_STACK != 0 {
            return Some(UnwindRule::SwitchesStack {
                has_frame: size > 0,
            });
        }
        Some(UnwindRule::Computed(ComputedRule {
            base: Base::Sp,
            offset: i64::from(size) + 8,
            then_add: None,
            saved_fp: if size > 0 {
                SavedRegister::At(-16)
            } else {
                SavedRegister::Not
            },
            saved_extra: None,
        }))
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn funcdata_is_found_wherever_its_address_is_and_never_guessed() {
        let bytes = |words: &[u32]| Vec::from_iter(words.iter().flat_map(|it| it.to_le_bytes()));
        // The header, the name "f", the index, and a function with four funcdata.
        let mut words = vec![
            GO_1_20,
            0x0401_0000,
            1,
            0,
            0,
            40,
            40,
            40,
            40,
            44,
            0x6600,
            0,
            12,
            100,
        ];
        words.extend([0, 1, 0, 0, 0, 0, 0, 0, 0, 0, 4 << 24, 0, 0, 0, 0]);
        let mut table = GoTable::parse(bytes(&words), false).unwrap();
        let read = |at, _| Some(bytes(&if at == 0x5000 { [0, 1, 4, 9] } else { [0; 4] }));
        table.choose_data(&[0x4000, 7, 0x5000], read);
        assert_eq!(table.data, Some(0x5000));
        // The first name in the table can be that of an inlined function.
        let first = table
            .function(0)
            .unwrap()
            .inlined_call(0, &|_, _| Some(bytes(&[0, 0, 4, 9])));
        assert_eq!(first, Some((0, 4, Some(9))));
        table.choose_data(&[0x4000, 7], read);
        assert_eq!(table.data, None);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        /// Most words are small, so that they are valid offsets and every sub-table gets read.
        #[test]
        fn any_table_gives_a_bounded_number_of_frames(
            magic in prop::sample::select(&[GO_1_18, GO_1_20]),
            header in prop::array::uniform8(0..40u32),
            rest in prop::collection::vec(prop_oneof![9 => 0..60u32, 1 => any::<u32>()], 200),
        ) {
            let words = [magic, 0x0401_0000].into_iter().chain(header).chain(rest);
            let bytes: Vec<_> = words.flat_map(u32::to_le_bytes).collect();
            let table = GoTable { data: Some(0), ..GoTable::parse(bytes.clone(), false).unwrap() };
            for address in 0..120 {
                let Some(function) = table.function(address) else { continue };
                let frames = function.frames(address, |at, _| Some(bytes.get(at as usize..)?.into()));
                prop_assert!((1..=INLINING_LIMIT + 1).contains(&frames.len()));
                function.rule(address, EM_X86_64);
            }
        }
    }
}
