//! The contents of a chunk: entries, each with a tag, a length and a body of varints and bytes.

use prost::encoding::{decode_varint, encode_varint};

use super::chunk::ReadStop;

pub mod tag {
    pub const RUN: u8 = 1;
    pub const RECORD: u8 = 2;
    pub const STRING: u8 = 3;
    pub const MODULE: u8 = 4;
    pub const FRAME: u8 = 5;
    pub const STACK: u8 = 6;
    /// Empties the tables of strings, modules, frames and stacks.
    pub const FORGET: u8 = 7;
    pub const END: u8 = 8;
}

pub const MALFORMED: ReadStop = ReadStop::Corrupt("an entry is malformed");

/// The entries of the chunk that is being filled.
#[derive(Default)]
pub struct Entries {
    pub bytes: Vec<u8>,
    body: EntryBody,
}

#[derive(Default)]
pub struct EntryBody(Vec<u8>);

impl Entries {
    pub fn push(&mut self, tag: u8, fill: impl FnOnce(&mut EntryBody)) {
        self.body.0.clear();
        fill(&mut self.body);
        self.bytes.push(tag);
        encode_varint(self.body.0.len() as u64, &mut self.bytes);
        self.bytes.extend_from_slice(&self.body.0);
    }
}

impl EntryBody {
    pub fn number(&mut self, number: u64) {
        encode_varint(number, &mut self.0);
    }

    /// Writes `number - base` as a zigzag varint, which is short when the two are close.
    pub fn difference(&mut self, number: u64, base: u64) {
        let signed = number.wrapping_sub(base) as i64;
        self.number((signed << 1 ^ signed >> 63) as u64);
    }

    pub fn counted(&mut self, bytes: &[u8]) {
        self.number(bytes.len() as u64);
        self.raw(bytes);
    }

    pub fn raw(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }
}

/// What is left to read of a chunk or of an entry.
pub struct FieldReader<'a>(pub &'a [u8]);

impl<'a> FieldReader<'a> {
    pub fn entry(&mut self) -> Result<(u8, Self), ReadStop> {
        let tag = *self.0.split_off_first().ok_or(MALFORMED)?;
        Ok((tag, Self(self.counted()?)))
    }

    pub fn number(&mut self) -> Result<u64, ReadStop> {
        decode_varint(&mut self.0).map_err(|_| MALFORMED)
    }

    pub fn difference(&mut self, base: u64) -> Result<u64, ReadStop> {
        let folded = self.number()?;
        Ok(base.wrapping_add(folded >> 1 ^ (folded & 1).wrapping_neg()))
    }

    pub fn counted(&mut self) -> Result<&'a [u8], ReadStop> {
        let length = self.number()?;
        self.raw(length as usize)
    }

    pub fn raw(&mut self, length: usize) -> Result<&'a [u8], ReadStop> {
        self.0.split_off(..length).ok_or(MALFORMED)
    }
}
