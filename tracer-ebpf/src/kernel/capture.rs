//! A record under construction: a header, a body, and the pieces gathered so far.

use rtrace_ebpf::{
    piece::{CHUNK, File, Piece},
    plan::PlanRun,
    record::{Call, Header, kind},
};

use super::{
    maps::count_lost,
    memory::{at_most, opaque},
    path_walk::PathWalk,
    rings::OutputRing,
};

/// A piece may start at any offset below this. Once the record reaches it, the pieces so far are
/// sent ahead as a `PART` record.
const START_LIMIT: usize = 2048;
pub const NAME_MAX: usize = 256;
/// The most bytes that one piece needs: a chunk, or a `File` and its names, of which the last may
/// run past the chunk.
const PIECE_ROOM: usize = size_of::<File>() + CHUNK + NAME_MAX;
const DATA: usize = START_LIMIT + size_of::<Piece>() + PIECE_ROOM;

#[repr(C)]
pub struct Capture {
    pub run: PlanRun,
    pub walk: PathWalk,
    /// The last address that could not be read at a syscall's exit, or 0.
    pub unread: u64,
    /// Bytes sent since the ring's fill level was last checked.
    pub unchecked: u32,
    /// The length of the body alone. `len` also includes the pieces.
    body_len: u32,
    len: u32,
    /// Keeps the header aligned.
    reserved: u32,
    pub header: Header,
    data: [u64; DATA / 8],
}

/// The body of a syscall's record. If the syscall has fewer than six arguments, pieces overwrite
/// the unused slots.
#[repr(C)]
pub struct CallBody {
    pub call: Call,
    pub args: [u64; 6],
}

#[repr(C)]
pub struct PieceSlot {
    piece: Piece,
    pub bytes: [u8; PIECE_ROOM],
}

impl Capture {
    #[inline(always)]
    pub fn body<T>(&mut self) -> &mut T {
        const { assert!(size_of::<T>() <= START_LIMIT) };
        // SAFETY: `data` is 8-aligned and, as asserted, large enough. Bodies are plain integers, so
        // any bytes are valid.
        unsafe { &mut *self.data.as_mut_ptr().cast() }
    }

    /// Lends the end of the buffer to the uprobe program as scratch space. The space is free
    /// because the task is in no syscall, or in the one through which newer kernels enter a uprobe,
    /// which has no pieces.
    ///
    /// # Safety
    ///
    /// `T` must consist of plain integers, and only one such reference may be in use at a time.
    #[inline(always)]
    pub unsafe fn lend_end<T>(&mut self) -> &'static mut T {
        const { assert!(size_of::<T>().is_multiple_of(8) && size_of::<T>() <= DATA - START_LIMIT) };
        // SAFETY: the assertion keeps the `T` inside `data` and 8-aligned, and the map that holds
        // the capture outlives the program.
        unsafe {
            &mut *self
                .data
                .as_mut_ptr()
                .byte_add(size_of_val(&self.data) - size_of::<T>())
                .cast()
        }
    }

    /// Drops all pieces, and keeps a body of `len` bytes.
    #[inline(always)]
    pub fn begin(&mut self, len: u32) {
        self.body_len = len;
        self.len = len;
    }

    #[inline(always)]
    pub fn has_room(&self) -> bool {
        (self.len as usize) < START_LIMIT
    }

    /// Makes room for another piece, by sending the pieces so far if necessary.
    #[inline(always)]
    pub fn make_room(&mut self) {
        if !self.has_room() {
            self.send_part();
        }
    }

    /// Sends the pieces so far as a `PART` record. A lost part is not counted as a loss: its
    /// syscall is still shown, with values marked unreadable.
    #[inline(never)]
    fn send_part(&mut self) {
        let whole = self.header.kind;
        self.header.kind = kind::PART;
        self.offer_local();
        self.header.kind = whole;
        self.len = self.body_len;
    }

    /// The space for the next piece. Call `make_room` first.
    #[inline(always)]
    pub fn slot(&mut self) -> &'static mut PieceSlot {
        let at = opaque(self.len.into()) as usize & (START_LIMIT - 8);
        // SAFETY: the mask makes `at` 8-aligned and less than `START_LIMIT`, and `data` has room
        // for a whole slot after that. The map outlives the program.
        unsafe { &mut *self.data.as_mut_ptr().byte_add(at).cast() }
    }

    /// Keeps the first `len` bytes of the slot as a piece.
    #[inline(always)]
    pub fn keep(&mut self, kind: u8, key: u64, len: u32, continues: bool) {
        self.slot().piece = Piece {
            key,
            len,
            kind,
            phase: self.run.phase,
            continues: continues.into(),
            reserved: 0,
        };
        self.len += size_of::<Piece>() as u32 + ((len + 7) & !7);
    }

    #[inline(always)]
    pub fn push<T>(&mut self, kind: u8, key: u64, value: T) {
        self.make_room();
        self.put(kind, key, value);
    }

    /// Like `push`, for a caller that knows there is room.
    #[inline(always)]
    pub fn put<T>(&mut self, kind: u8, key: u64, value: T) {
        // SAFETY: a slot's bytes are 8-aligned, and far larger than any value that is pushed.
        unsafe { self.slot().bytes.as_mut_ptr().cast::<T>().write(value) };
        self.keep(kind, key, size_of::<T>() as u32, false);
    }

    #[inline(always)]
    fn record_len(&self) -> u64 {
        size_of::<Header>() as u64 + at_most(self.len.into(), DATA as u64)
    }

    #[inline(always)]
    fn offer_local(&mut self) -> bool {
        let ring = OutputRing::local();
        let wake = ring.needs_draining(&mut self.unchecked, size_of::<Header>() as u32 + self.len);
        ring.offer(&self.header, self.record_len(), wake)
    }

    /// Sends the record, or counts it as lost.
    #[inline(always)]
    pub fn send(&mut self) {
        if !self.offer_local() {
            count_lost(self.header.kind);
        }
    }

    /// Copies `other` into this capture. The task that owns `other` may be changing it meanwhile.
    #[inline(always)]
    pub fn copy_from(&mut self, other: &Self) {
        let len = core::mem::offset_of!(Self, header) as u64 + other.record_len();
        super::memory::Address(core::ptr::from_ref(other) as u64)
            .copy_to((&raw mut *self).cast(), len as u32);
    }
}
