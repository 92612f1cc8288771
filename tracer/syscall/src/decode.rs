//! Decodes a syscall's registers and captured memory into values, as its row describes them.
//!
//! Records may come from a file, so nothing here trusts a length, and nothing may panic.

use std::{cell::RefCell, fmt::Write};

use rtrace_ebpf::{piece::kind, plan::is_error};

use crate::{
    field::{ELEMENT, INT, field},
    indirect::{self, Indirect, IndirectSource, Moved},
    memory::{Memory, MemoryPiece},
    phase::CallPhase,
    reader::{ArgumentReader, Buffers},
    row::SyscallRow,
    table::{self, by_name, lookup},
    types::{Returns, Scope},
    width::Width,
};
use rtrace_model::{Abi, Call, Detail, Fd, Name, Notation, Span, Value, Values};

#[derive(Clone, Copy, Debug)]
pub struct RawCall<'a> {
    pub abi: Abi,
    pub number: u32,
    pub args: [u64; 6],
    /// `None` if the syscall is in progress, or never returned.
    pub result: Option<i64>,
    /// The captured pieces. Any piece that was sent in several parts must already be joined.
    pub pieces: &'a [u8],
}

/// Decodes syscalls and signals. It reuses its buffers, so that decoding an event allocates
/// nothing.
#[derive(Debug)]
pub struct Decoder {
    detail: Detail,
    kernel: Option<(u32, u32)>,
    buffers: Buffers,
    index: Vec<MemoryPiece>,
    unknown_name: String,
}

static NAMED_FLAGS: Name = field("", INT).label("flags ").text_only().name;
static REMARK: Name = field("", INT).text_only().name;

impl Decoder {
    pub fn new(detail: Detail) -> Self {
        Self {
            detail,
            kernel: None,
            buffers: Buffers::default(),
            index: Vec::new(),
            unknown_name: String::new(),
        }
    }

    /// Sets the traced kernel's release, such as `6.1.0-9-amd64`. A few layouts depend on it.
    #[must_use]
    pub fn for_kernel(mut self, release: &str) -> Self {
        let mut numbers = release.split(|it: char| !it.is_ascii_digit());
        let mut next = || numbers.next()?.parse().ok();
        self.kernel = next().zip(next());
        self
    }

    #[cfg(test)]
    pub(super) fn detail(&self) -> &Detail {
        &self.detail
    }

    pub fn call<'a>(&'a mut self, raw: &RawCall<'a>) -> Call<'a> {
        self.decode(raw, None)
    }

    /// The start offsets, in ascending order, of the pieces that decoding this syscall reads. The
    /// other pieces can be dropped without changing the result.
    pub fn pieces_read(&mut self, raw: &RawCall<'_>) -> Vec<u32> {
        let read = RefCell::default();
        self.decode(raw, Some(&read));
        let mut read: Vec<u32> = read.into_inner();
        read.sort_unstable();
        read
    }

    fn decode<'a>(&'a mut self, raw: &RawCall<'a>, read: Option<&RefCell<Vec<u32>>>) -> Call<'a> {
        let memory = Memory::new(raw.pieces, &mut self.index, read);
        let mut reader = ArgumentReader::new(raw.abi, &self.detail, memory, &mut self.buffers);
        reader.args = raw.args.map(|arg| Width::ULong.extend(arg, raw.abi));
        reader.result = raw.result;
        reader.kernel = self.kernel;
        let row = lookup(raw.abi, raw.number);
        let real = row.and_then(|row| reader.real_call(row));
        let layout = real.unwrap_or(&table::UNKNOWN);
        let dumped = |transfer| {
            self.detail.socket_limit != 0
                || self
                    .detail
                    .dumped(transfer)
                    .contains(Fd(reader.args[0] as i32))
        };
        reader.dumping = layout.transfer.is_some_and(dumped);
        let returns = reader.arguments(layout.args, 0).unwrap_or(layout.returns);
        // Through `ipc`, `shmat` stores its address in memory and returns 0.
        let returns = match (returns, row.and_then(|row| row.indirect(raw.abi))) {
            (Returns::Number(_), Some(Indirect::Multiplexed(..))) => {
                Returns::Number(Notation::Signed)
            }
            _ => returns,
        };
        let args = reader.mark();
        let cwd = reader
            .memory
            .find(kind::FILE, libc::AT_FDCWD as u64, CallPhase::Entry, 0)
            .filter(|_| self.detail.describe_cwd);
        let returned = raw
            .result
            .filter(|&result| !is_error(result))
            .map(|result| reader.returned(returns, result));

        let row = real.or(row);
        let name = match row {
            Some(row) => row.name,
            None => {
                self.unknown_name.clear();
                let _ = write!(
                    self.unknown_name,
                    "{}",
                    table::unknown_name(raw.abi, raw.number)
                );
                &self.unknown_name
            }
        };
        let (nodes, remarks) = self.buffers.nodes.split_at(args);
        Call {
            name,
            known_as: row.map(|row| row.name),
            abi: raw.abi,
            number: raw.number,
            args: Values {
                nodes,
                data: raw.pieces,
            },
            result: raw.result,
            returned,
            remarks,
            cwd: cwd.unwrap_or_default(),
            dumps: &self.buffers.dumps,
        }
    }

    /// Decodes the start of a native `siginfo_t` into one value, a structure.
    pub fn signal<'a>(&'a mut self, info: &'a [u8; 48]) -> Values<'a> {
        let memory = Memory::bare(info);
        let mut reader = ArgumentReader::new(Abi::NATIVE, &self.detail, memory, &mut self.buffers);
        reader.value_in(
            &table::SIGINFO_FIELD,
            Span {
                start: 0,
                len: info.len() as u32,
            },
        );
        Values {
            nodes: &self.buffers.nodes,
            data: info,
        }
    }
}

impl ArgumentReader<'_> {
    /// Finds the real syscall behind an indirect i386 one, and loads its arguments into `args`.
    /// Returns `None` if the arguments were not captured.
    fn real_call(&mut self, row: &'static SyscallRow) -> Option<&'static SyscallRow> {
        let (row, source, block) = match row.indirect(self.abi) {
            None => return Some(row),
            Some(Indirect::Block) => (row, IndirectSource::Block, self.args[0]),
            Some(Indirect::Multiplexed(mask, calls)) => {
                let place = (self.args[0] as u32 & mask).wrapping_sub(1) as usize;
                match calls
                    .get(place)
                    .and_then(|&(name, source)| Some((by_name(name)?, source)))
                {
                    Some((real, source)) => (real, source, self.args[1]),
                    None => return Some(row),
                }
            }
        };
        let mut args = [0; 6];
        match source {
            IndirectSource::Block => {
                let words = self.whole(block, 4 * row.registers(self.abi))?;
                for (index, arg) in args.iter_mut().enumerate() {
                    *arg = self.number_in(words.skip(4 * index), Width::U32);
                }
            }
            IndirectSource::Moved(moves) => {
                let words = self.whole(
                    self.args[usize::from(indirect::WORDS)],
                    indirect::words_len(moves),
                )?;
                for (arg, &moved) in args.iter_mut().zip(moves) {
                    *arg = match moved {
                        Moved::Register(register) => self.args[usize::from(register)],
                        Moved::Word(word) => {
                            self.number_in(words.skip(4 * usize::from(word)), Width::U32)
                        }
                    };
                }
            }
        }
        self.args = args;
        Some(row)
    }

    fn also(&mut self, result: u64, notation: Notation) -> Value {
        self.push(&REMARK, Value::Number(result, notation));
        Value::Number(result, Notation::Signed)
    }

    /// Decodes a successful result, and pushes any remarks on it.
    fn returned(&mut self, returns: Returns, result: i64) -> Value {
        self.phase = CallPhase::Exit;
        let number = result as u64;
        match returns {
            Returns::Number(Notation::Signed) => Value::Number(number, Notation::Signed),
            Returns::Number(notation) => {
                Value::Number(Width::ULong.extend(number, self.abi), notation)
            }
            Returns::Descriptor => self.descriptor(result as i32, false),
            Returns::Flags(flags) | Returns::Members(flags) | Returns::Labelled(_, flags) => {
                // A result of zero gets a remark only if zero has a name.
                let mut named = number != 0;
                flags.split(number, |_| named = true);
                if named {
                    let name = match returns {
                        Returns::Flags(_) => &NAMED_FLAGS,
                        Returns::Labelled(name, _) => name,
                        _ => &REMARK,
                    };
                    self.push(name, Value::Number(number, Notation::Flags(flags)));
                }
                Value::Number(number, Notation::Offset)
            }
            Returns::Signal | Returns::Also(Notation::Date) if number == 0 => {
                Value::Number(0, Notation::Signed)
            }
            Returns::Signal => self.also(number, Notation::Signal),
            Returns::Also(notation) => self.also(number, notation),
            Returns::ByAbi(each) => self.returned(each[self.abi as usize], result),
            Returns::Choice(choices) => {
                if let Some(name) = choices.name(number) {
                    self.push(&REMARK, Value::Word(name));
                }
                Value::Number(number, Notation::Signed)
            }
            Returns::Remarked(custom) => {
                (custom.decode)(self, &ELEMENT, Scope::register(0));
                Value::Number(number, Notation::Signed)
            }
        }
    }
}
