//! Reads the records that need no memory of earlier ones. Each gives `None` for a damaged record.

use std::{os::unix::process::ExitStatusExt, process::ExitStatus};

use rtrace_ebpf::record::{
    self, Header, Tally, TallyKey, cause, exit_flag, fault_flag, kind, signal_flag, uring_flag,
    wait_flag, waker,
};
use zerocopy::{FromBytes, transmute};

use super::calls::identify;
use crate::{
    model::{
        Errno, Exit, Fault, Fd, LossCause, Lost, Mapping, Nanos, Pid, Record, Run, Sample, Signal,
        Tallied, Task, TaskState, Tid, Uring, Wait, Waker,
    },
    syscall::{Decoder, pieces},
};

const TASK_INTERRUPTIBLE: u32 = 0x1;
const TASK_STOPPED_OR_TRACED: u32 = 0x4 | 0x8;

pub fn signal<'a>(header: &Header, info: &'a [u8; 48], decoder: &'a mut Decoder) -> Signal<'a> {
    let [_, _, code, _, sender, ..]: [i32; 12] = transmute!(*info);
    let has_details = header.flags & signal_flag::NO_DETAILS == 0;
    let has_sender = matches!(
        code,
        libc::SI_USER | libc::SI_QUEUE | libc::SI_TKILL | libc::SI_MESGQ
    ) || (header.code == libc::SIGCHLD as u32
        && (libc::CLD_EXITED..=libc::CLD_CONTINUED).contains(&code));
    let is_known = header.flags & signal_flag::NESTED == 0 && sender > 0;
    Signal {
        number: header.code,
        info: has_details.then(|| decoder.signal(info)),
        sender: (has_details && has_sender).then(|| is_known.then_some(Pid(sender as u32))),
        is_ignored: header.flags & signal_flag::IGNORED != 0,
    }
}

pub fn exit(record: &Record<'_>) -> Option<Exit> {
    let (record::Exit { successor, .. }, _) = record.split()?;
    Some(Exit {
        status: ExitStatus::from_raw(record.header.code as i32),
        successor: (successor != 0).then_some(Tid(successor)),
        ends_process: record.header.flags & exit_flag::LAST != 0,
    })
}

/// When it began, and the wait.
pub fn wait(record: &Record<'_>) -> Option<(u64, Wait)> {
    let (spell, _) = record.split::<record::Wait>()?;
    let Header { flags, code, .. } = record.header;
    let woken = match spell.woken {
        0 if flags & wait_flag::UNFINISHED != 0 => Some(record.time()),
        0 => None,
        woken => Some(Nanos(woken)),
    };
    let wait = Wait {
        state: match code {
            0 => TaskState::Preempted,
            _ if code & TASK_STOPPED_OR_TRACED != 0 => TaskState::Stopped,
            _ if code & TASK_INTERRUPTIBLE != 0 => TaskState::Sleeping,
            _ => TaskState::Uninterruptible,
        },
        blocked: woken.unwrap_or(record.time()) - Nanos(spell.left),
        runnable: woken.map(|woken| record.time() - woken),
        waker: match flags & wait_flag::WAKER {
            waker::TASK => Some(Waker::Task(Task::from(&spell.waker))),
            waker::INTERRUPT => Some(Waker::Interrupt),
            waker::SOFT_INTERRUPT => Some(Waker::SoftInterrupt),
            _ => None,
        },
        is_cut: flags & (wait_flag::BEGAN_EARLIER | wait_flag::UNFINISHED) != 0,
        is_unfinished: flags & wait_flag::UNFINISHED != 0,
    };
    Some((spell.left, wait))
}

/// When it began, and the fault.
pub fn fault<'a>(record: &Record<'a>) -> Option<(u64, Fault<'a>)> {
    let (fault, rest) = record.split::<record::Fault>()?;
    let has = |flag| record.header.flags & flag != 0;
    let piece = pieces(rest).next();
    let mapping = match piece.and_then(|piece| piece.file()) {
        Some(file) => Mapping::File(file),
        None if has(fault_flag::HEAP) => Mapping::Named(b"[heap]"),
        None if has(fault_flag::STACK) => Mapping::Named(b"[stack]"),
        None if has(fault_flag::SPECIAL) => {
            let name = piece
                .map(|piece| piece.bytes)
                .filter(|name| name.starts_with(b"["));
            Mapping::Named(name.unwrap_or(b"[kernel]"))
        }
        None => Mapping::Named(b"[anon]"),
    };
    let event = Fault {
        address: fault.address,
        ip: fault.ip,
        is_major: has(fault_flag::MAJOR),
        took: (fault.began != 0).then(|| record.time() - Nanos(fault.began)),
        mapping: has(fault_flag::MAPPED).then_some((mapping, fault.offset)),
    };
    Some((fault.began, event))
}

pub fn sample<'a>(record: &Record<'_>, run: &'a Run) -> Option<Sample<'a>> {
    let (record::Sample { ip, period }, _) = record.split()?;
    Some(Sample {
        event: run.sampled.as_deref()?,
        ip,
        period,
        cpu: record.header.code,
    })
}

/// When it was submitted, and the operation.
pub fn uring(record: &Record<'_>) -> Option<(u64, Uring)> {
    let (body, _) = record.split::<record::Uring>()?;
    let has = |flag| record.header.flags & flag != 0;
    let operation = Uring {
        opcode: record.header.code,
        fd: Fd(body.fd),
        is_fixed_file: has(uring_flag::FIXED_FILE),
        user_data: body.user_data,
        result: (!has(uring_flag::UNSEEN)).then_some(body.result),
        has_more: has(uring_flag::MORE),
    };
    Some((body.submitted, operation))
}

pub fn lost(record: &Record<'_>) -> Option<Lost> {
    let (record::Lost { count }, _) = record.split()?;
    let kind = match record.header.code as u16 {
        kind::CALL => "syscall",
        kind::BLOCKED => "blocked",
        kind::SIGNAL => "signal",
        kind::FORK => "fork",
        kind::EXEC => "exec",
        kind::EXIT => "exit",
        kind::WAIT => "sched",
        kind::FAULT => "fault",
        kind::SAMPLE => "sample",
        kind::URING => "uring",
        _ => "task",
    };
    let cause = match record.header.flags {
        cause::SKIPPED => LossCause::Skipped,
        cause::INTERRUPTED => LossCause::Interrupted,
        _ => LossCause::Full,
    };
    Some(Lost { kind, count, cause })
}

/// The task means something only if calls were counted by thread.
pub fn tallied(record: &Record<'_>, run: &Run) -> Option<(Task, Tallied)> {
    let (key, rest) = record.split::<TallyKey>()?;
    let (tally, _) = Tally::read_from_prefix(rest).ok()?;
    let (abi, number) = identify(run, key.flags as u16, key.number);
    let tallied = Tallied {
        abi,
        number,
        errno: (key.errno != 0).then_some(Errno(key.errno)),
        bucket: key.bucket,
        calls: tally.calls,
        total: Nanos(tally.total),
        longest: Nanos(tally.longest),
    };
    Some((Task::from(&tally.task), tallied))
}
