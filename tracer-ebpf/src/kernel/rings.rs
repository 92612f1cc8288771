//! The ring buffers that carry records to the loader.
//!
//! Waking the loader costs more than all the other work for a syscall, so records are sent without
//! a wake-up and the loader drains the rings on a timer. A sender occasionally checks the fill
//! level, and wakes the loader early if the ring is filling.
//!
//! The rings are separate maps, since each insertion into a map of maps waits for an RCU grace
//! period.

use core::ffi::c_void;

use aya_ebpf::{
    bindings::{BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP, BPF_RB_RING_SIZE},
    helpers::generated as helpers,
    macros::map,
    maps::RingBuf,
};
use rtrace_ebpf::{
    control::{RINGS, SAMPLE_RINGS},
    record::Header,
};

use super::{
    maps::{count_lost, handle},
    memory::cpu,
};

macro_rules! rings {
    ($($name:ident)*) => {$(
        #[map]
        static $name: RingBuf = RingBuf::with_byte_size(4096, 0);
    )*};
}

rings!(RING_0 RING_1 RING_2 RING_3 RING_4 RING_5 RING_6 RING_7);
rings!(SAMPLES_0 SAMPLES_1 SAMPLES_2 SAMPLES_3 LIFE);

/// A record with a body of fixed size.
#[repr(C)]
pub struct FixedRecord<T> {
    pub header: Header,
    pub body: T,
}

#[derive(Clone, Copy)]
pub struct OutputRing(pub(super) *mut c_void);

impl OutputRing {
    /// This CPU's ring.
    #[inline(always)]
    pub fn local() -> Self {
        Self(match cpu() & setting!(ring_mask) & (RINGS - 1) {
            0 => handle(&RING_0),
            1 => handle(&RING_1),
            2 => handle(&RING_2),
            3 => handle(&RING_3),
            4 => handle(&RING_4),
            5 => handle(&RING_5),
            6 => handle(&RING_6),
            _ => handle(&RING_7),
        })
    }

    #[inline(always)]
    pub fn samples() -> Self {
        Self(match cpu() & setting!(ring_mask) & (SAMPLE_RINGS - 1) {
            0 => handle(&SAMPLES_0),
            1 => handle(&SAMPLES_1),
            2 => handle(&SAMPLES_2),
            _ => handle(&SAMPLES_3),
        })
    }

    /// The ring for forks, execs and exits. It is separate so that a flood of syscalls cannot crowd
    /// them out.
    #[inline(always)]
    pub fn life() -> Self {
        Self(handle(&LIFE))
    }

    #[inline(always)]
    pub fn is_filling(self) -> bool {
        // SAFETY: an `OutputRing` always points to a ring buffer map.
        let held = unsafe { helpers::bpf_ringbuf_query(self.0, BPF_RB_AVAIL_DATA.into()) };
        held >= setting!(watermark).into()
    }

    /// Whether the ring can spare `size` bytes for a stack. The last quarter is reserved for the
    /// events themselves, and for the records that say that a stack was lost.
    #[inline(always)]
    pub fn has_spare(self, size: u64) -> bool {
        // SAFETY: an `OutputRing` always points to a ring buffer map.
        let query = |what: u32| unsafe { helpers::bpf_ringbuf_query(self.0, what.into()) };
        query(BPF_RB_AVAIL_DATA) + size <= query(BPF_RB_RING_SIZE) / 4 * 3
    }

    /// Whether to wake the loader for a record of `len` bytes. `unchecked` counts the bytes that
    /// this sender has sent since it last checked the fill level.
    #[inline(always)]
    pub fn needs_draining(self, unchecked: &mut u32, len: u32) -> bool {
        *unchecked += len;
        if *unchecked < setting!(watermark) / 32 {
            return false;
        }
        *unchecked = 0;
        self.is_filling()
    }

    /// Sends the `len` bytes that start at `header`. Returns false if the ring was full.
    #[inline(always)]
    pub fn offer(self, header: &Header, len: u64, wake: bool) -> bool {
        // SAFETY: the verifier checks that all `len` bytes lie within the object that holds the
        // header.
        unsafe { helpers::bpf_ringbuf_output(self.0, handle(header), len, wake_flag(wake)) == 0 }
    }

    /// Sends a record, or counts it as lost.
    #[inline(always)]
    pub fn send<T>(self, record: &FixedRecord<T>, wake: bool) {
        if !self.offer(&record.header, size_of::<FixedRecord<T>>() as u64, wake) {
            count_lost(record.header.kind);
        }
    }

    /// Builds a record in place in the ring, for records too large for the BPF stack. `fill` must
    /// set every field. Returns false if the ring was full.
    #[inline(always)]
    pub fn build<T>(self, fill: impl FnOnce(&mut FixedRecord<T>)) -> bool {
        let len = size_of::<FixedRecord<T>>() as u64;
        // SAFETY: the reservation is checked for null, is 8-aligned, and is exclusively ours until
        // it is submitted. Records are plain integers, so any bytes are valid.
        unsafe {
            let room = helpers::bpf_ringbuf_reserve(self.0, len, 0);
            if room.is_null() {
                return false;
            }
            fill(&mut *room.cast());
            helpers::bpf_ringbuf_submit(room, wake_flag(false));
        }
        true
    }

    /// Wakes the loader without sending it a record.
    #[inline(always)]
    pub fn wake_reader(self) {
        // SAFETY: the reservation is checked for null, and is never read or written.
        unsafe {
            let room = helpers::bpf_ringbuf_reserve(self.0, 8, 0);
            if !room.is_null() {
                helpers::bpf_ringbuf_discard(room, wake_flag(true));
            }
        }
    }

    /// Runs `work` with scratch space reserved in the ring, unless the ring is full. Unlike per-CPU
    /// memory, a reservation is safe from a program that interrupts this one. `T` must be plain
    /// integers, and starts with stale contents.
    #[inline(always)]
    pub fn lend<T>(self, work: impl FnOnce(&mut T)) {
        // SAFETY: the reservation is checked for null, is 8-aligned, and is exclusively ours until
        // it is discarded.
        unsafe {
            let room = helpers::bpf_ringbuf_reserve(self.0, size_of::<T>() as u64, 0);
            if !room.is_null() {
                work(&mut *room.cast());
                helpers::bpf_ringbuf_discard(room, wake_flag(false));
            }
        }
    }
}

#[inline(always)]
pub(super) fn wake_flag(wake: bool) -> u64 {
    if wake {
        BPF_RB_FORCE_WAKEUP.into()
    } else {
        BPF_RB_NO_WAKEUP.into()
    }
}
