//! Iterates over the pieces of a syscall's record. A piece is one thing that was copied, such as a
//! buffer, a string or the description of an open file.

use rtrace_ebpf::piece::{Piece, kind};
use zerocopy::{FromBytes, IntoBytes};

use rtrace_model::{OpenFile, Span};

/// One piece of a record. `key`, `kind` and `phase` are copied from its header, a [`Piece`].
#[derive(Clone, Copy, Debug)]
pub struct CapturedPiece<'a> {
    pub key: u64,
    pub kind: u8,
    pub phase: u8,
    pub bytes: &'a [u8],
    /// The position of `bytes` within the data that holds all the record's pieces.
    pub span: Span,
}

impl<'a> CapturedPiece<'a> {
    /// The open file that this piece describes, if it is a `FILE` piece.
    pub fn file(&self) -> Option<OpenFile<'a>> {
        (self.kind == kind::FILE).then(|| OpenFile::parse(self.bytes))?
    }

    /// Appends this piece to a record's body, whose length must be a multiple of eight.
    pub fn write_to(&self, body: &mut Vec<u8>) {
        let header = Piece {
            key: self.key,
            len: self.span.len,
            kind: self.kind,
            phase: self.phase,
            continues: 0,
            reserved: 0,
        };
        body.extend_from_slice(header.as_bytes());
        body.extend_from_slice(self.bytes);
        body.resize(body.len().next_multiple_of(8), 0);
    }
}

/// Iterates over the pieces in `data`, and stops at the first truncated one.
pub fn pieces(data: &[u8]) -> impl Iterator<Item = CapturedPiece<'_>> {
    let mut at = 0;
    std::iter::from_fn(move || {
        let (piece, rest) = Piece::read_from_prefix(data.get(at..)?).ok()?;
        let bytes = rest.get(..piece.len as usize)?;
        let start = at + size_of::<Piece>();
        at = start + bytes.len().next_multiple_of(8);
        let span = Span {
            start: start.try_into().ok()?,
            len: piece.len,
        };
        Some(CapturedPiece {
            key: piece.key,
            kind: piece.kind,
            phase: piece.phase,
            bytes,
            span,
        })
    })
}
