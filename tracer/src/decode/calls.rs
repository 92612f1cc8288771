//! The records of syscalls.

use anyhow::Result;
use rtrace_ebpf::{
    piece::{self, Site, measured},
    plan::is_error,
    record::{Call, call_flag, kind},
};
use zerocopy::FromBytes;

use super::EventDecoder;
use crate::{
    model::{Abi, CallOutcome, CallTime, EventSink, Kind, Nanos, Record, Run, Syscall},
    syscall::{RawCall, pieces},
};

/// The ABI and number of a call. For an ABI that has no table, the number is one that no table has.
pub fn identify(run: &Run, flags: u16, number: u32) -> (Abi, u32) {
    const NO_TABLE: u32 = 1 << 30;
    match (flags & call_flag::COMPAT, run.abi.compat()) {
        (0, _) => (run.abi, number),
        (_, Some(compat)) => (compat, number),
        (_, None) => (run.abi, number | NO_TABLE),
    }
}

impl<S: EventSink> EventDecoder<S> {
    #[inline]
    pub(super) fn call(&mut self, record: &Record<'_>) -> Option<Result<()>> {
        let header = &record.header;
        let (Call { entered, result }, mut rest) = record.split()?;
        let mut args = [0; 6];
        for arg in args
            .iter_mut()
            .take(usize::from(header.flags & call_flag::ARGS))
        {
            (*arg, rest) = u64::read_from_prefix(rest).ok()?;
        }
        let thread = self.threads.of(&header.task);
        // It returned while the trace was ending, and has been shown as detached.
        if thread.is_detached {
            return None;
        }
        let call = (entered, header.code);
        // What a scan read of a call that began before the trace is all that is known of its entry.
        let keeps = header.kind == kind::PART || (header.kind == kind::BLOCKED && entered == 0);
        if keeps || thread.parts.belong_to(call) {
            rest = thread.parts.add(call, rest);
        }
        let outcome = match header.kind {
            kind::PART => return None,
            _ if header.flags & call_flag::DETACHED != 0 => CallOutcome::Detached,
            _ if header.kind == kind::BLOCKED || header.flags & call_flag::UNFINISHED != 0 => {
                CallOutcome::Unfinished
            }
            _ if is_error(result) => CallOutcome::Failed,
            _ => CallOutcome::Succeeded,
        };
        let (abi, number) = identify(&self.run, header.flags, header.code);
        let raw = RawCall {
            abi,
            number,
            args,
            result: matches!(outcome, CallOutcome::Succeeded | CallOutcome::Failed)
                .then_some(result),
            pieces: rest,
        };
        let mut syscall = Syscall {
            call: self.decoder.call(&raw),
            registers: &raw.args,
            took: (entered != 0).then(|| record.time() - Nanos(entered)),
            outcome,
            ip: None,
            spent: CallTime::default(),
            is_tallied: header.flags & call_flag::TALLIED != 0,
        };
        add_extras(&mut syscall, rest);
        let kind = match header.kind {
            kind::BLOCKED => Kind::Blocked(&syscall),
            _ => Kind::Syscall(&syscall),
        };
        let sent = self.output.send(record, entered, Some(&thread.task), kind);
        if header.kind == kind::CALL {
            thread.parts.clear();
            thread.is_detached = outcome == CallOutcome::Detached;
        }
        Some(sent)
    }
}

#[inline]
fn add_extras(syscall: &mut Syscall<'_>, captured: &[u8]) {
    for extra in pieces(captured) {
        if extra.kind == piece::kind::SITE {
            syscall.ip = Site::read_from_bytes(extra.bytes).ok().map(|site| site.ip);
        } else if extra.kind == piece::kind::SPENT
            && let Ok(spent) = piece::Spent::read_from_bytes(extra.bytes)
        {
            let has = |part| extra.key & part != 0;
            syscall.spent = CallTime {
                off_cpu: has(measured::WAITS)
                    .then_some((Nanos(spent.blocked), Nanos(spent.runnable))),
                minor_faults: has(measured::MINOR_FAULTS).then_some(spent.minor_faults),
                major_faults: has(measured::MAJOR_FAULTS).then_some(spent.major_faults),
            };
        }
    }
}
