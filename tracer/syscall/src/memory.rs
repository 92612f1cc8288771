//! Looks up the tracee's captured memory, by address and by when it was captured.

use std::cell::RefCell;

use rtrace_ebpf::piece::{kind, phase};

use crate::{phase::CallPhase, pieces::pieces};
use rtrace_model::Span;

#[derive(Clone, Copy, Debug)]
pub struct MemoryPiece {
    pub key: u64,
    pub span: Span,
    kind: u8,
    phase: u8,
}

/// Up to this many pieces are searched linearly. More are sorted, for a binary search.
const FEW: usize = 16;

pub struct Memory<'a> {
    pub data: &'a [u8],
    index: &'a [MemoryPiece],
    /// If present, collects the start offset of each piece that a look-up returns.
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

    /// Wraps plain bytes that are not divided into pieces.
    pub fn bare(data: &'a [u8]) -> Self {
        Self {
            data,
            index: &[],
            found: None,
        }
    }

    /// The first piece at `key` that has at least `wanted` bytes, or else the longest one there.
    #[inline]
    pub fn find(&self, kind: u8, key: u64, phase: CallPhase, wanted: usize) -> Option<Span> {
        let candidates = if self.index.len() > FEW {
            let rest = &self.index[self.index.partition_point(|entry| entry.key < key)..];
            &rest[..rest.partition_point(|entry| entry.key == key)]
        } else {
            self.index
        };
        let mut longest: Option<Span> = None;
        for entry in candidates {
            let timely = (entry.phase == phase::EXIT) == (phase == CallPhase::Exit);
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

    /// The key of the piece in which `span` starts (or at whose end it starts), and the span's
    /// offset in that piece.
    fn holder(&self, span: Span) -> Option<(u64, u32)> {
        self.index.iter().find_map(|piece| {
            let offset = span.start.checked_sub(piece.span.start)?;
            (offset <= piece.span.len).then_some((piece.key, offset))
        })
    }

    /// The address that the bytes of `span` had in the tracee.
    pub fn address_of(&self, span: Span) -> Option<u64> {
        let (address, offset) = self.holder(span)?;
        Some(address.wrapping_add(offset.into()))
    }

    /// The same memory as `span`, but as captured at the syscall's entry.
    pub fn earlier(&self, span: Span) -> Option<Span> {
        let (address, offset) = self.holder(span)?;
        let piece = self.find(
            kind::BYTES,
            address,
            CallPhase::Entry,
            offset as usize + span.len(),
        )?;
        Some(piece.skip(offset as usize).take(span.len())).filter(|it| it.len == span.len)
    }

    /// The piece of this kind, for kinds of which a syscall has at most one.
    pub fn only(&self, kind: u8) -> Option<MemoryPiece> {
        self.index.iter().find(|entry| entry.kind == kind).copied()
    }
}
