//! Walks a Python thread's frames from eBPF, for the processes that the loader has registered.

use core::ffi::c_void;

use aya_ebpf::{
    bindings::BPF_F_NO_PREALLOC,
    helpers::generated as helpers,
    macros::map,
    maps::{Array, HashMap},
};
use rtrace_ebpf::{
    record::Header,
    runtimes::python::{
        CODE_KEPT_FOR, CodePart, FRAME_LIMIT, PART_LIMIT, PythonFrame, PythonHost, PythonProcess,
        PythonWalk, SEARCH_LIMIT, SENT_CODE_SLOTS, WalkState, kind,
    },
};

use crate::kernel::{
    maps::entry,
    memory::{DONE, GO_ON, at_most, repeat},
    rings::{FixedRecord, OutputRing, wake_flag},
    settings::fresh,
    state,
    task::{KernelTask, visible_id},
};

/// The Python processes, by pid. An entry left stale by an exec is harmless: the walk finds no code
/// object.
#[map]
static PYTHONS: HashMap<u32, PythonProcess> = HashMap::with_max_entries(1, BPF_F_NO_PREALLOC);

/// A direct-mapped cache of the code objects already sent: the fingerprint, and the time of
/// sending. An array has no lock for a sample to wait for, and a collision only causes a resend.
#[map]
static SENT_CODE: Array<[u64; 2]> = Array::with_max_entries(1, 0);

#[inline(always)]
pub fn inherit(parent: KernelTask, child: KernelTask) {
    if let Some(process) = entry(&PYTHONS, &visible_id(parent.leader())) {
        let process: &PythonProcess = process;
        _ = PYTHONS.insert(visible_id(child.0), process, 0);
    }
}

#[inline(always)]
pub fn forget(task: KernelTask) {
    _ = PYTHONS.remove(visible_id(task.leader()));
}

#[inline(always)]
pub fn send_current(ring: OutputRing, event: &Header) {
    walk(TaskHost::<false> {
        task: KernelTask::current(),
        ring,
        event,
    });
}

#[inline(always)]
pub fn send_sleeper(task: KernelTask, event: &Header) {
    walk(TaskHost::<true> {
        task,
        ring: OutputRing::local(),
        event,
    });
}

#[inline(always)]
fn walk<const OTHER: bool>(host: TaskHost<'_, OTHER>) -> Option<()> {
    // Linux 6.1 takes no map key from the argument of a global function, so this is a copy.
    let pid = fresh(&host.event.task.pid);
    let (process, task) = (entry(&PYTHONS, &pid)?, host.task);
    let state = state::of(task)?;
    host.ring.lend(|at: &mut WalkState| {
        at.thread_pointer = task.0.read(at!(task_thread_pointer));
        at.thread = state.interpreter.python;
        let mut walk = PythonWalk::new(host, process, at);
        repeat(SEARCH_LIMIT + FRAME_LIMIT, advance::<OTHER>, &mut walk);
        state.interpreter.python = walk.at.thread;
    });
    Some(())
}

extern "C" fn advance<const OTHER: bool>(
    _: u32,
    walk: &mut PythonWalk<'_, TaskHost<'_, OTHER>>,
) -> u64 {
    if walk.advance() { GO_ON } else { DONE }
}

struct TaskHost<'a, const OTHER: bool> {
    task: KernelTask,
    ring: OutputRing,
    event: &'a Header,
}

impl<const OTHER: bool> TaskHost<'_, OTHER> {
    /// Fills in a record's header. The time equals that of the snapshot, so the record sorts before
    /// the snapshot only because it is sent first.
    #[inline(always)]
    fn begin(&self, header: &mut Header, kind: u16, flags: u16) {
        *header = Header {
            time: self.event.time - 1,
            kind,
            flags,
            code: self.event.kind.into(),
            ..*self.event
        };
    }

    #[inline(always)]
    fn copy(&self, address: u64, to: *mut c_void, len: u64) -> bool {
        let (from, len) = (address as *const c_void, len as u32);
        // SAFETY: the verifier bounds-checks the destination, and both helpers fail on a bad
        // source.
        let error = unsafe {
            if OTHER {
                helpers::bpf_copy_from_user_task(to, len, from, self.task.0.0 as *mut _, 0)
            } else {
                helpers::bpf_probe_read_user(to, len, from)
            }
        };
        error == 0
    }

    #[inline(always)]
    fn send_sized(&self, part: &CodePart, address: u64, size: u64) -> bool {
        // SAFETY: the reservation is checked for null, is 8-aligned, holds the record and `size`
        // more bytes, and is exclusively ours until it is submitted. Records are plain integers.
        unsafe {
            let room = helpers::bpf_ringbuf_reserve(
                self.ring.0,
                size_of::<FixedRecord<CodePart>>() as u64 + size,
                0,
            );
            let record = room.cast::<FixedRecord<CodePart>>();
            if record.is_null() {
                return false;
            }
            self.begin(&mut (*record).header, kind::CODE, 0);
            (*record).body = *part;
            let is_read = self.copy(
                address,
                record.add(1).cast(),
                at_most(part.len.into(), size),
            );
            if !is_read {
                (*record).body.len = 0;
            }
            helpers::bpf_ringbuf_submit(room, wake_flag(false));
            is_read
        }
    }
}

impl<const OTHER: bool> PythonHost for TaskHost<'_, OTHER> {
    #[inline(always)]
    fn read<const WORDS: usize>(&self, address: u64, to: &mut [u64; WORDS], len: u16) -> bool {
        self.copy(
            address,
            to.as_mut_ptr().cast(),
            at_most(len.into(), 8 * WORDS as u64),
        )
    }

    /// A code object that was sent for a later event does not count: it would reach the loader too
    /// late for this one.
    #[inline(always)]
    fn was_sent(&self, code: u64) -> bool {
        SENT_CODE
            .get((code >> 32) as u32 % SENT_CODE_SLOTS)
            .is_some_and(|&[sent, time]| {
                sent == code && self.event.time.wrapping_sub(time) < CODE_KEPT_FOR
            })
    }

    #[inline(always)]
    fn note_sent(&self, code: u64) {
        if let Some(slot) = SENT_CODE.get_ptr_mut((code >> 32) as u32 % SENT_CODE_SLOTS) {
            // SAFETY: the look-up returned a valid pointer, and an array's values are never freed
            // while the program is loaded.
            unsafe { *slot = [code, self.event.time] };
        }
    }

    #[inline(never)]
    fn send_part(&self, part: &CodePart, address: u64) -> bool {
        // A reservation's size must be a constant.
        self.ring.has_spare(part.len.into())
            && match part.len {
                ..=192 => self.send_sized(part, address, 192),
                193..=4096 => self.send_sized(part, address, 4096),
                _ => self.send_sized(part, address, PART_LIMIT.into()),
            }
    }

    #[inline(always)]
    fn send_frame(&self, minor: u16, frame: &PythonFrame) -> bool {
        (!frame.index.is_multiple_of(16) || self.ring.has_spare(0))
            && self.ring.build(|record: &mut FixedRecord<PythonFrame>| {
                self.begin(&mut record.header, kind::FRAME, minor);
                record.body = *frame;
            })
    }
}
