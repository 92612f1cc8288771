//! The program of `--tls`, which copies what a TLS library's read returns and its write is given.

#![expect(
    clippy::needless_borrows_for_generic_args,
    reason = "a key or a value that is passed by value is copied to the small eBPF stack"
)]

use core::ffi::c_void;

use aya_ebpf::{
    helpers::generated::{bpf_copy_from_user, bpf_get_attach_cookie},
    macros::map,
    maps::LruHashMap,
};
use rtrace_ebpf::{
    control::option,
    plaintext::{IN_THREAD, NO_SOCKET, PLAINTEXT_CHUNK, Plaintext, operation, step, value},
    record::{Header, kind},
    runtimes::TaskRecord,
    uprobe::{CallKey, UprobeCookie, UprobeSpec, link_flag, role, source},
};

use super::functions::{BATCHED, UPROBE_SPECS, adopt};
use crate::kernel::{
    maps::{count_lost, entry},
    memory::{DONE, GO_ON, add_atomically, at_most, now, opaque, repeat},
    own_stack::keep_to_the_tasks_stack,
    returning,
    rings::OutputRing,
    runtimes::tasks,
    settings::{fresh, on},
    state,
    task::KernelTask,
    user_values::{self, word_at},
};

/// How many wrappers to look through between a Go `tls.Conn` and its socket.
const MOST_WRAPPERS: u32 = 4;
/// Enough records for any limit that the loader sets.
const MOST_CHUNKS: u32 = 1 << 16;

#[derive(Clone, Copy)]
#[repr(C)]
struct OpenCall {
    session: u64,
    entered: u64,
    buffer: u64,
    count_at: u64,
    /// Not 0 if `buffer` is relative to the top of a goroutine's stack, which can move.
    is_on_stack: u32,
    fd: i32,
}

/// A record, and what it takes to fill it. The record is last, because only its start is sent.
#[repr(C)]
struct Scratch {
    key: CallKey,
    call: OpenCall,
    /// How many of the call's bytes are still to be copied.
    left: u64,
    header: Header,
    body: Plaintext,
    bytes: [u8; PLAINTEXT_CHUNK],
}

/// The calls in progress. A call that never returns is evicted in time.
#[map]
static TLS_CALLS: LruHashMap<CallKey, OpenCall> = LruHashMap::with_max_entries(1, 0);

/// Sleepable, for the same reasons as `uprobe_hit`.
#[unsafe(no_mangle)]
#[unsafe(link_section = "uprobe.s")]
extern "C" fn tls_hit(registers: *mut c_void) -> u32 {
    keep_to_the_tasks_stack();
    // SAFETY: the context is this program's own, and any 64 bits are a valid `UprobeCookie`.
    let cookie: UprobeCookie = unsafe { core::mem::transmute(bpf_get_attach_cookie(registers)) };
    if hit(cookie).is_some() && on(option::RETURNS) && cookie.flags & link_flag::AT_RETURN != 0 {
        returning::carry_out_return(registers, cookie.flags & link_flag::BATCHED != 0);
    }
    0
}

/// `None` if the hit is not for this link.
#[inline(always)]
fn hit(cookie: UprobeCookie) -> Option<()> {
    let task = KernelTask::current();
    if state::of(task).is_none() {
        adopt(task, cookie.pid);
    }
    let state = state::traced(task, kind::PLAINTEXT)?;
    let pid = state.identity().pid;
    let is_batched = cookie.flags & link_flag::ALSO_BATCHED != 0 && entry(&BATCHED, &pid).is_some();
    ((cookie.pid == 0 || pid == cookie.pid) && !is_batched).then_some(())?;
    let spec = entry(&UPROBE_SPECS, &cookie.number.into())?;
    add_atomically(&mut spec.hits, 1);
    // SAFETY: `Scratch` is plain integers, and this is the only borrow, because a task's uprobes
    // never interrupt one another.
    let scratch: &mut Scratch = unsafe { state.capture.lend_end() };
    scratch.header = state.header(task, now(), kind::PLAINTEXT, 0, 0);
    let followed = match u16::from(cookie.role) {
        role::TLS_ENTRY => entered(scratch, spec),
        _ => returned(scratch, spec),
    };
    if !followed {
        count_lost(kind::PLAINTEXT);
    }
    Some(())
}

#[inline(always)]
fn constant(spec: &UprobeSpec, index: usize) -> u64 {
    spec.values[index].displacement as u64
}

/// An argument, or 0 if the function has none with this meaning.
#[inline(always)]
fn argument(spec: &UprobeSpec, index: usize) -> u64 {
    match spec.values[index].source {
        source::REGISTER => (KernelTask::current().registers()).read(spec.values[index].register),
        _ => 0,
    }
}

/// A length or a result as a count of bytes, which is 0 if it is negative.
#[inline(always)]
fn count_of(spec: &UprobeSpec, word: u64) -> u64 {
    let number = match constant(spec, value::IS_NARROW) {
        0 => word as i64,
        _ => (word as i32).into(),
    };
    number.max(0) as u64
}

/// Sets the key that is the same at a call's entry and at its `ret`. Returns the top of the
/// goroutine's stack, or 0 for a C library.
#[inline(always)]
fn identify(scratch: &mut Scratch, spec: &UprobeSpec) -> Option<u64> {
    let (registers, key) = (KernelTask::current().registers(), &mut scratch.key);
    (key.pid, key.number) = (scratch.header.task.pid, 0);
    key.owner = scratch.header.task.tid.into();
    let mut top = 0;
    if spec.goroutine.source != source::CONSTANT {
        // Go's `g` struct begins with the stack's low and high bounds.
        key.owner = registers.read(spec.goroutine.register);
        top = word_at(key.owner.wrapping_add(8), 8)?;
    }
    key.position = registers.read::<u64>(at!(regs_sp)).wrapping_sub(top);
    Some(top)
}

/// Returns false if plaintext is lost.
#[inline(never)]
fn entered(scratch: &mut Scratch, spec: &UprobeSpec) -> bool {
    let Some(top) = identify(scratch, spec) else {
        return false;
    };
    let (call, buffer) = (&mut scratch.call, argument(spec, value::BUFFER));
    (call.session, call.entered) = (argument(spec, value::SESSION), scratch.header.time);
    (call.buffer, call.count_at) = (buffer, argument(spec, value::COUNT_AT));
    (call.is_on_stack, call.fd) = (0, IN_THREAD);
    if constant(spec, value::OPERATION) == operation::FREE {
        return send(scratch, step::FREED, 0, 0);
    }
    if top != 0 {
        call.fd = socket_of_go_connection(call.session);
        let depth = scratch.key.position.wrapping_neg();
        if top.wrapping_sub(buffer) <= depth {
            (call.buffer, call.is_on_stack) = (buffer.wrapping_sub(top), 1);
        }
    }
    if TLS_CALLS.insert(&scratch.key, &scratch.call, 0).is_err() {
        return false;
    }
    scratch.call.buffer = buffer;
    let total = count_of(spec, argument(spec, value::LENGTH));
    constant(spec, value::OPERATION) == operation::READ
        || send(scratch, step::OFFERED, total, constant(spec, value::LIMIT))
}

/// Returns false if plaintext is lost.
#[inline(never)]
fn returned(scratch: &mut Scratch, spec: &UprobeSpec) -> bool {
    let Some(top) = identify(scratch, spec) else {
        return false;
    };
    let is_read = constant(spec, value::OPERATION) == operation::READ;
    let result = user_values::result(KernelTask::current());
    let stores_count = spec.values[value::COUNT_AT].source != source::CONSTANT;
    let mut total = match stores_count {
        true => (result as i32).max(0) as u64,
        false => count_of(spec, result),
    };
    if let Some(call) = TLS_CALLS.get_ptr(&scratch.key) {
        // SAFETY: the look-up returned a valid pointer, and the map's memory is preallocated.
        scratch.call = unsafe { *call };
        _ = TLS_CALLS.remove(&scratch.key);
    } else if !is_read || total == 0 {
        return true;
    } else if top == 0 || recover_go_read(scratch, total).is_none() {
        (scratch.call.session, scratch.call.entered) = (0, 0);
        scratch.call.fd = IN_THREAD;
        return send(scratch, step::MISSED, 0, 0);
    }
    if stores_count && total != 0 {
        let Some(count) = word_at(scratch.call.count_at, 8) else {
            return false;
        };
        total = count;
    }
    if scratch.call.is_on_stack != 0 {
        scratch.call.buffer = scratch.call.buffer.wrapping_add(top);
    }
    // A request can begin with this read, and belongs to the goroutine that made it.
    if is_read && total != 0 && top != 0 {
        const { assert!(size_of::<TaskRecord>() <= PLAINTEXT_CHUNK) };
        // SAFETY: `bytes` is 8-aligned, large enough and not in use yet, and a `TaskRecord` is plain
        // integers.
        let record = unsafe { &mut *scratch.bytes.as_mut_ptr().cast() };
        tasks::send_for_plaintext(record, &scratch.header, scratch.call.entered);
    }
    match is_read {
        true => send(scratch, step::READ, total, constant(spec, value::LIMIT)),
        false => send(scratch, step::ACCEPTED, total, 0),
    }
}

/// Finds the arguments of a read that began before the trace, as one has on each idle connection.
///
/// Go saves the arguments that a function needs after a call in its caller's frame. They are believed
/// only if the first leads to a socket, and the buffer has room for the `total` that was read.
#[inline(always)]
fn recover_go_read(scratch: &mut Scratch, total: u64) -> Option<()> {
    let sp: u64 = KernelTask::current().registers().read(at!(regs_sp));
    let (call, saved) = (&mut scratch.call, |offset| {
        word_at(sp.wrapping_add(offset), 8)
    });
    (call.session, call.buffer) = (saved(8)?, saved(16)?);
    (call.entered, call.count_at, call.is_on_stack) = (scratch.header.time, 0, 0);
    call.fd = socket_of_go_connection(call.session);
    (call.fd != NO_SOCKET && total <= saved(24)?).then_some(())
}

/// Finds the socket under a `tls.Conn` without debug information.
///
/// The `Conn` begins with an interface, whose second word points to a `net.TCPConn` or to a wrapper
/// that begins with such an interface too. A `TCPConn` begins with a pointer to a `poll.FD`, which
/// has the descriptor at 16. A candidate is believed only if it points to a poller's entry with the
/// same descriptor.
#[inline(never)]
fn socket_of_go_connection(session: u64) -> i32 {
    extern "C" fn unwrap(_: u32, [object, found]: &mut [u64; 2]) -> u64 {
        let word = |base: u64, offset: u64| word_at(base.wrapping_add(offset), 8).unwrap_or(0);
        *object = word(*object, 8);
        let file = word(*object, 0);
        let fd = word(file, 16);
        // Go 1.21 moved the pointer to the poller's entry.
        let is_polled = |offset| word(word(file, offset), 8) == fd;
        if fd.wrapping_sub(1) < i32::MAX as u64 && (is_polled(24) || is_polled(32)) {
            *found = fd;
            return DONE;
        }
        GO_ON
    }
    let mut search = [session, opaque(0)];
    repeat(MOST_WRAPPERS, unwrap, &mut search);
    match fresh(&search[1]) {
        0 => NO_SOCKET,
        fd => fd as i32,
    }
}

/// Sends a step with up to `limit` of its `total` bytes. Returns false if some could not be sent.
#[inline(never)]
fn send(scratch: &mut Scratch, step: u16, total: u64, limit: u64) -> bool {
    extern "C" fn send_chunk(_: u32, scratch: &mut &mut Scratch) -> u64 {
        let len = at_most(fresh(&scratch.left), PLAINTEXT_CHUNK as u64);
        let from = scratch.call.buffer.wrapping_add(scratch.body.offset.into());
        // SAFETY: `len` is at most the size of `bytes`, and the helper fails on a bad source.
        let error = unsafe {
            let to = scratch.bytes.as_mut_ptr().cast();
            bpf_copy_from_user(to, len as u32, from as *const c_void)
        };
        let end = u64::from(scratch.body.offset) + len;
        let is_last = len == scratch.left;
        if is_last && scratch.header.flags <= step::OFFERED {
            scratch.body.missing = scratch.body.total - end;
        }
        let size = (size_of::<Header>() + size_of::<Plaintext>()) as u64
            + at_most(len, PLAINTEXT_CHUNK as u64);
        let ring = OutputRing::local();
        if error != 0 || !ring.offer(&scratch.header, size, ring.is_filling()) {
            // Any value but 0 tells the caller of the failure.
            scratch.left = 1;
            return DONE;
        }
        (scratch.left, scratch.body.offset) = (scratch.left - len, end as u32);
        scratch.header.time = now();
        if is_last { DONE } else { GO_ON }
    }
    (scratch.header.flags, scratch.left) = (step, total.min(limit));
    scratch.body = Plaintext {
        session: scratch.call.session,
        entered: scratch.call.entered,
        total,
        missing: 0,
        offset: 0,
        fd: scratch.call.fd,
    };
    repeat(MOST_CHUNKS, send_chunk, &mut &mut *scratch);
    fresh(&scratch.left) == 0
}
