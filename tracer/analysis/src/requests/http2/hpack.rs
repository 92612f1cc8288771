//! Decodes HPACK, the compression of HTTP/2's headers, and keeps only the few that name a request
//! or give its result.
//!
//! A header can refer to an entry in a table that earlier headers have filled. Entries are numbered
//! from the newest, so a decoder that starts late has the right number for every entry that it saw
//! added, and the older ones are unknown. Complete decoders treat those as errors.

use std::{borrow::Cow, collections::VecDeque};

use httlib_huffman::DecoderSpeed;

/// A longer value is cut to this length.
pub const LONGEST_VALUE: usize = 1024;
/// The longest of the names in [`Name::of`]. Huffman's code makes none of them longer.
const LONGEST_NAME: usize = 12;
const STATIC_ENTRIES: usize = 61;
/// What HPACK charges for an entry, besides its text.
const ENTRY_SIZE: usize = 32;
const USUAL_SIZE: usize = 4 << 10;
const LARGEST_SIZE: usize = 64 << 10;

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Name {
    Authority,
    Method,
    Path,
    Scheme,
    Status,
    ContentType,
    GrpcStatus,
    /// Any other header. Its value is not kept.
    Other,
    /// The name is in an entry that was not seen.
    Unknown,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum BadBlock {
    /// The bytes end in the middle of a header.
    Short,
    Malformed,
}

/// The newest entries of one direction's dynamic table.
///
/// An encoder never refers to an entry that it has evicted, so keeping one too long does no harm,
/// and dropping one too soon only makes it unknown.
#[derive(Default)]
pub struct Table {
    newest_first: VecDeque<(Name, Box<[u8]>)>,
    /// The entries' size by HPACK's rule, but without the text that is not kept.
    size: usize,
    /// The largest size that the encoder's table is known to have had.
    known_limit: usize,
}

/// One instruction of a header block.
enum Instruction<'a> {
    Indexed(usize),
    /// `name` is an index or a text.
    Literal {
        name: Result<usize, Text<'a>>,
        value: Text<'a>,
        is_added: bool,
    },
    Resize(usize),
}

#[derive(Clone, Copy)]
struct Text<'a> {
    bytes: &'a [u8],
    is_huffman: bool,
}

impl Name {
    fn of(text: &[u8]) -> Self {
        match text {
            b":authority" => Self::Authority,
            b":method" => Self::Method,
            b":path" => Self::Path,
            b":scheme" => Self::Scheme,
            b":status" => Self::Status,
            b"content-type" => Self::ContentType,
            b"grpc-status" => Self::GrpcStatus,
            _ => Self::Other,
        }
    }
}

impl Table {
    /// Forgets every entry, because some may have been added unseen.
    pub fn forget(&mut self) {
        (self.newest_first, self.size) = Default::default();
    }

    /// Roughly how many bytes the table holds on the heap.
    pub fn weight(&self) -> usize {
        self.size
    }

    /// Calls `visit` with each header of a block, up to the first that is bad.
    pub fn decode(
        &mut self,
        mut block: &[u8],
        mut visit: impl FnMut(Name, &[u8]),
    ) -> Result<(), BadBlock> {
        while !block.is_empty() {
            match Instruction::read(&mut block)? {
                Instruction::Indexed(index) => {
                    let (name, value) = self.entry(index);
                    visit(name, value);
                }
                Instruction::Literal {
                    name,
                    value,
                    is_added,
                } => {
                    let name = match name {
                        Ok(index) => self.entry(index).0,
                        Err(text) if text.bytes.len() > LONGEST_NAME => Name::Other,
                        Err(text) => Name::of(&text.decode()?),
                    };
                    let value = match name {
                        Name::Other | Name::Unknown => Cow::default(),
                        _ => value.decode()?,
                    };
                    let value = &value[..value.len().min(LONGEST_VALUE)];
                    visit(name, value);
                    if is_added {
                        self.add(name, value);
                    }
                }
                Instruction::Resize(size) => self.known_limit = self.known_limit.max(size),
            }
        }
        Ok(())
    }

    fn entry(&mut self, index: usize) -> (Name, &[u8]) {
        const STATUSES: [&[u8]; 7] = [b"200", b"204", b"206", b"304", b"400", b"404", b"500"];
        match index {
            1 => (Name::Authority, b""),
            2 => (Name::Method, b"GET"),
            3 => (Name::Method, b"POST"),
            4 => (Name::Path, b"/"),
            5 => (Name::Path, b"/index.html"),
            6 | 7 => (Name::Scheme, b""),
            8..=14 => (Name::Status, STATUSES[index - 8]),
            31 => (Name::ContentType, b""),
            ..=STATIC_ENTRIES => (Name::Other, b""),
            _ => {
                // The table may have been enlarged before the trace began.
                let count = index - STATIC_ENTRIES;
                if count > USUAL_SIZE / ENTRY_SIZE {
                    self.known_limit = LARGEST_SIZE;
                }
                let entry = self.newest_first.get(count - 1);
                entry.map_or((Name::Unknown, b""), |(name, value)| (*name, value))
            }
        }
    }

    fn add(&mut self, name: Name, value: &[u8]) {
        self.size += ENTRY_SIZE + value.len();
        self.newest_first.push_front((name, value.into()));
        while self.size > self.known_limit.clamp(USUAL_SIZE, LARGEST_SIZE)
            && let Some((_, oldest)) = self.newest_first.pop_back()
        {
            self.size -= ENTRY_SIZE + oldest.len();
        }
    }
}

/// Calls `visit` with each value that is spelt out in a block, whatever its header.
pub fn each_literal(mut block: &[u8], mut visit: impl FnMut(&[u8])) {
    while let Ok(instruction) = Instruction::read(&mut block) {
        if let Instruction::Literal { value, .. } = instruction {
            visit(&value.decode().unwrap_or_default());
        }
    }
}

impl<'a> Instruction<'a> {
    fn read(bytes: &mut &'a [u8]) -> Result<Self, BadBlock> {
        let (bits, is_added) = match bytes.first().ok_or(BadBlock::Short)? {
            0x80 => return Err(BadBlock::Malformed),
            0x81.. => return integer(bytes, 7).map(Self::Indexed),
            0x40.. => (6, true),
            0x20.. => return integer(bytes, 5).map(Self::Resize),
            _ => (4, false),
        };
        let name = match integer(bytes, bits)? {
            0 => Err(Text::read(bytes)?),
            index => Ok(index),
        };
        Ok(Self::Literal {
            name,
            value: Text::read(bytes)?,
            is_added,
        })
    }
}

impl<'a> Text<'a> {
    fn read(bytes: &mut &'a [u8]) -> Result<Self, BadBlock> {
        let is_huffman = bytes.first().is_some_and(|first| *first >= 0x80);
        let len = integer(bytes, 7)?;
        let bytes = bytes.split_off(..len).ok_or(BadBlock::Short)?;
        Ok(Self { bytes, is_huffman })
    }

    fn decode(self) -> Result<Cow<'a, [u8]>, BadBlock> {
        if !self.is_huffman {
            return Ok(self.bytes.into());
        }
        let mut text = Vec::with_capacity(self.bytes.len() * 8 / 5);
        match httlib_huffman::decode(self.bytes, &mut text, DecoderSpeed::FourBits) {
            Ok(()) => Ok(text.into()),
            Err(_) => Err(BadBlock::Malformed),
        }
    }
}

/// Reads a number that begins in the low `bits` of a byte.
fn integer(bytes: &mut &[u8], bits: u32) -> Result<usize, BadBlock> {
    let mut next = || (bytes.split_off_first().map(|it| usize::from(*it))).ok_or(BadBlock::Short);
    let mask = (1 << bits) - 1;
    let mut number = next()? & mask;
    if number < mask {
        return Ok(number);
    }
    for shift in [0, 7, 14, 21, 28] {
        let byte = next()?;
        number += (byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok(number);
        }
    }
    Err(BadBlock::Malformed)
}
