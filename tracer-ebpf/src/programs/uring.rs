//! io_uring operations. Each is stored when it is submitted, and sent when it completes, which may
//! happen in another task.

use aya_ebpf::{
    bindings::BPF_F_NO_PREALLOC,
    macros::{btf_tracepoint, map},
    maps::HashMap,
    programs::BtfTracePointContext,
};
use rtrace_ebpf::{
    control::option,
    record::{Uring, kind, uring_flag},
};

use super::untyped;
use crate::kernel::{
    maps::{count_lost, entry},
    memory::{Address, now},
    rings::{FixedRecord, OutputRing},
    settings::on,
    snapshot, state,
    task::KernelTask,
};

const REQ_F_FIXED_FILE: u8 = 1;
const IORING_CQE_F_MORE: u32 = 2;
/// The opcodes that can complete many times: `POLL_ADD`, `RECVMSG`, `TIMEOUT`, `ACCEPT`, `RECV`,
/// `URING_CMD`, `READ_MULTISHOT` and `RECV_ZC`.
const MULTISHOT: u64 = 1 << 6 | 1 << 10 | 1 << 11 | 1 << 13 | 1 << 27 | 1 << 46 | 1 << 49 | 1 << 58;

/// Operations in flight, by the address of their `io_kiocb`. The loader reports any that remain at
/// the end.
#[map]
static OPERATIONS: HashMap<u64, FixedRecord<Uring>> =
    HashMap::with_max_entries(1, BPF_F_NO_PREALLOC);
/// Maps a ring and `user_data` to a key of `OPERATIONS`. Of a multishot operation's completions,
/// only the last passes the `io_kiocb`.
#[map]
static MULTISHOTS: HashMap<[u64; 2], u64> = HashMap::with_max_entries(1, BPF_F_NO_PREALLOC);

/// Before Linux 6.4 the tracepoint is `io_uring_submit_sqe`.
#[btf_tracepoint(function = "io_uring_submit_req")]
fn uring_submit(context: BtfTracePointContext) -> i32 {
    submit(untyped(&context, 0));
    0
}

/// A rejected operation skips `io_uring_submit_req`, but still completes.
#[btf_tracepoint(function = "io_uring_req_failed")]
fn uring_refuse(context: BtfTracePointContext) -> i32 {
    submit(untyped(&context, 1));
    0
}

#[btf_tracepoint(function = "io_uring_complete")]
fn uring_complete(context: BtfTracePointContext) -> i32 {
    let (ring, request, third) = (
        untyped(&context, 0),
        untyped(&context, 1),
        untyped(&context, 2),
    );
    let (user_data, result, flags) = if on(option::WHOLE_COMPLETION) {
        (third.read(0), third.read(8), third.read(12))
    } else {
        (
            third.0,
            untyped(&context, 3).0 as i32,
            untyped(&context, 4).0 as u32,
        )
    };
    complete([ring.0, user_data], request, result, flags);
    0
}

#[inline(always)]
fn send(record: &FixedRecord<Uring>) {
    let ring = OutputRing::local();
    ring.send(record, ring.is_filling());
}

#[inline(always)]
fn is_multishot(record: &FixedRecord<Uring>) -> bool {
    record.header.code < 64 && MULTISHOT >> record.header.code & 1 != 0
}

#[inline(always)]
fn submit(request: Address) -> Option<()> {
    let time = now();
    // The kernel is reusing this `io_kiocb`, for any task, so its previous operation is over.
    if let Some(earlier) = entry(&OPERATIONS, &request.0) {
        earlier.header.time = time;
        send(earlier);
        _ = OPERATIONS.remove(request.0);
    }
    let task = KernelTask::current();
    let state = state::traced(task, kind::URING)?;
    let is_fixed = request.read::<u8>(at!(request_flags)) & REQ_F_FIXED_FILE != 0;
    let flags = uring_flag::UNSEEN | if is_fixed { uring_flag::FIXED_FILE } else { 0 };
    let operation = request.read::<u8>(at!(request_operation));
    let record = FixedRecord {
        header: state.header(task, time, kind::URING, flags, operation.into()),
        body: Uring {
            submitted: time,
            user_data: request.read(at!(request_tag)),
            fd: request.read(at!(request_fd)),
            result: 0,
        },
    };
    if on(option::STACKS) {
        snapshot::of_current(OutputRing::local(), &record.header, core::ptr::null_mut());
    }
    let name = [request.follow(at!(request_ring)).0, record.body.user_data];
    if OPERATIONS.insert(request.0, &record, 0).is_err()
        || (is_multishot(&record) && MULTISHOTS.insert(name, request.0, 0).is_err())
    {
        count_lost(kind::URING);
    }
    Some(())
}

#[inline(always)]
fn complete(name: [u64; 2], request: Address, result: i32, flags: u32) -> Option<()> {
    let more = flags & IORING_CQE_F_MORE != 0;
    let key = match request.0 {
        0 if more => *entry(&MULTISHOTS, &name)?,
        key => key,
    };
    let noted = entry(&OPERATIONS, &key).filter(|noted| noted.body.user_data == name[1])?;
    let mut record = FixedRecord {
        header: noted.header,
        body: noted.body,
    };
    record.header.time = now();
    record.header.flags &= !uring_flag::UNSEEN;
    record.header.flags |= if more { uring_flag::MORE } else { 0 };
    record.body.result = result;
    send(&record);
    if more && is_multishot(&record) {
        // The next completion is timed from this one.
        noted.body.submitted = record.header.time;
    } else {
        _ = OPERATIONS.remove(key);
        if is_multishot(&record) && entry(&MULTISHOTS, &name).is_some_and(|known| *known == key) {
            _ = MULTISHOTS.remove(name);
        }
    }
    Some(())
}
