//! Finds what was captured, by address and by when.

use std::cell::RefCell;

use rtrace_ebpf::piece::{kind, phase};

use crate::pieces;
use rtrace_model::Span;

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Moment {
    /// The entry; or, failing that, the entry's plan run late.
    Entry,
    Exit,
}

#[derive(Clone, Copy, Debug)]
pub struct MemoryPiece {
    pub key: u64,
    pub span: Span,
    kind: u8,
    phase: u8,
}

/// Up to this many pieces are searched one by one. More are sorted first.
const FEW: usize = 16;

pub struct Memory<'a> {
    pub data: &'a [u8],
    index: &'a [MemoryPiece],
    /// If it is wanted: where each piece begins that has been found.
    found: Option<&'a RefCell<Vec<u32>>>,
}

impl<'a> Memory<'a> {
    #[inline]
    pub fn new(
        data: &'a [u8],
        index: &'a mut Vec<MemoryPiece>,
        found: Option<&'a RefCell<Vec<u32>>>,
    ) -> Self {
        index.clear();
        index.extend(pieces(data).map(|piece| MemoryPiece {
            key: piece.key,
            span: piece.span,
            kind: piece.kind,
            phase: piece.phase,
        }));
        if index.len() > FEW {
            index.sort_unstable_by_key(|entry| (entry.key, entry.span.start));
        }
        Self { data, index, found }
    }

    /// Bytes that are not pieces.
    pub fn bare(data: &'a [u8]) -> Self {
        Self {
            data,
            index: &[],
            found: None,
        }
    }

    /// The first piece at `key` that has `wanted` bytes, or else the longest.
    #[inline]
    pub fn find(&self, kind: u8, key: u64, moment: Moment, wanted: usize) -> Option<Span> {
        let candidates = if self.index.len() > FEW {
            let rest = &self.index[self.index.partition_point(|entry| entry.key < key)..];
            &rest[..rest.partition_point(|entry| entry.key == key)]
        } else {
            self.index
        };
        let mut longest: Option<Span> = None;
        for entry in candidates {
            let timely = (entry.phase == phase::EXIT) == (moment == Moment::Exit);
            if entry.key == key && entry.kind == kind && timely {
                if entry.span.len() >= wanted {
                    longest = Some(entry.span);
                    break;
                }
                longest = longest
                    .filter(|span| span.len >= entry.span.len)
                    .or(Some(entry.span));
            }
        }
        if let (Some(found), Some(span)) = (self.found, longest) {
            found.borrow_mut().push(span.start);
        }
        longest
    }

    /// The piece that `span` begins in, or just after; and how far into it that is.
    fn holder(&self, span: Span) -> Option<(u64, u32)> {
        self.index.iter().find_map(|piece| {
            let offset = span.start.checked_sub(piece.span.start)?;
            (offset <= piece.span.len).then_some((piece.key, offset))
        })
    }

    /// Where the bytes of `span` were in the program.
    pub fn address_of(&self, span: Span) -> Option<u64> {
        let (address, offset) = self.holder(span)?;
        Some(address.wrapping_add(offset.into()))
    }

    /// The bytes of `span` as they were at the entry.
    pub fn earlier(&self, span: Span) -> Option<Span> {
        let (address, offset) = self.holder(span)?;
        let piece = self.find(
            kind::BYTES,
            address,
            Moment::Entry,
            offset as usize + span.len(),
        )?;
        Some(piece.skip(offset as usize).take(span.len())).filter(|it| it.len == span.len)
    }

    /// The piece of a kind that a call has one of at most.
    pub fn only(&self, kind: u8) -> Option<MemoryPiece> {
        self.index.iter().find(|entry| entry.kind == kind).copied()
    }
}
