//! Reassembles the pieces of a syscall whose captured data did not fit in one record.

use rtrace_ebpf::{piece::Piece, plan::BYTE_BUDGET};
use zerocopy::{FromBytes, IntoBytes};

/// A limit in bytes above what all of a call's plans can copy. Only a damaged recording reaches it.
const MAX_BYTES: usize = 8 * BYTE_BUDGET as usize;

/// A syscall's entry time and number.
type CallId = (u64, u32);

#[derive(Default)]
pub struct CallParts {
    call: CallId,
    pieces: Vec<u8>,
    /// The offset in `pieces` of the last piece.
    last: usize,
}

impl CallParts {
    #[inline]
    pub fn belong_to(&self, call: CallId) -> bool {
        !self.pieces.is_empty() && self.call == call
    }

    /// Discards the pieces and frees their memory, since thousands of threads may each have made
    /// one long call.
    #[inline]
    pub fn clear(&mut self) {
        if !self.pieces.is_empty() {
            *self = Self::default();
        }
    }

    /// Adds pieces, merging each that continues the previous one. Returns all of the call's pieces
    /// so far.
    pub fn add(&mut self, call: CallId, mut more: &[u8]) -> &[u8] {
        if self.call != call {
            self.clear();
            self.call = call;
        }
        while let Ok((piece, rest)) = Piece::read_from_prefix(more)
            && let Some(bytes) = rest.get(..piece.len as usize)
            && self.pieces.len() + bytes.len() < MAX_BYTES
        {
            if !self.extend_last(&piece) {
                self.last = self.pieces.len();
                self.pieces.extend_from_slice(piece.as_bytes());
            }
            self.pieces.extend_from_slice(bytes);
            self.pieces.resize(self.pieces.len().next_multiple_of(8), 0);
            more = rest
                .get(bytes.len().next_multiple_of(8)..)
                .unwrap_or_default();
        }
        &self.pieces
    }

    /// If `next` continues the last piece, lengthens that piece for it and returns true. If a part
    /// between them was lost, the last piece stays short and is shown as truncated.
    fn extend_last(&mut self, next: &Piece) -> bool {
        let Ok((mut last, _)) = Piece::read_from_prefix(&self.pieces[self.last..]) else {
            return false;
        };
        let follows =
            last.key.wrapping_add(last.len.into()) == next.key && last.phase == next.phase;
        if next.continues == 0 || !follows {
            return false;
        }
        self.pieces
            .truncate(self.last + size_of::<Piece>() + last.len as usize);
        last.len += next.len;
        self.pieces[self.last..][..size_of::<Piece>()].copy_from_slice(last.as_bytes());
        true
    }
}
