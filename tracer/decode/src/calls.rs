//! Decodes syscall records.

use rtrace_ebpf::{
    piece::{self, Site, measured},
    plan::is_error,
    record::{Call, call_flag, kind},
};
use zerocopy::FromBytes;

use rtrace_model::{Abi, CallOutcome, CallTime, Nanos, Record, Run, Syscall, Tampering};
use rtrace_syscall::{Decoder, RawCall, pieces, result_of};

/// The ABI and number of a syscall. If its ABI has no syscall table, a high bit is set in the
/// number so that it matches no row.
pub fn identify(run: &Run, flags: u16, number: u32) -> (Abi, u32) {
    const NO_TABLE: u32 = 1 << 30;
    match (flags & call_flag::COMPAT, run.abi.compat()) {
        (0, _) => (run.abi, number),
        (_, Some(compat)) => (compat, number),
        (_, None) => (run.abi, number | NO_TABLE),
    }
}

/// Splits a syscall record into its fixed part, its argument registers, and its pieces (the memory
/// that was copied for it).
#[inline]
pub fn split<'a>(record: &Record<'a>) -> Option<(Call, &'a [u8], &'a [u8])> {
    let (call, rest) = record.split()?;
    let count = usize::from(record.header.flags & call_flag::ARGS).min(6);
    let (args, pieces) = rest.split_at_checked(count * size_of::<u64>())?;
    Some((call, args, pieces))
}

/// Returns the syscall's entry time and its undecoded form. If `joined` is given, it replaces the
/// record's own pieces.
#[inline]
pub fn raw<'a>(
    record: &Record<'a>,
    joined: Option<&'a [u8]>,
    run: &Run,
) -> Option<(u64, RawCall<'a>)> {
    let header = &record.header;
    let (Call { entered, result }, words, own) = split(record)?;
    let mut args = [0; 6];
    for (arg, word) in args.iter_mut().zip(words.as_chunks().0) {
        *arg = u64::from_ne_bytes(*word);
    }
    let has_returned = header.kind == kind::CALL
        && header.flags & (call_flag::DETACHED | call_flag::UNFINISHED) == 0;
    let (abi, number) = identify(run, header.flags, header.code);
    let raw = RawCall {
        abi,
        number,
        args,
        result: has_returned.then(|| result_of(abi, number, result)),
        pieces: joined.unwrap_or(own),
    };
    Some((entered, raw))
}

#[inline]
pub fn syscall<'a>(
    record: &Record<'_>,
    entered: u64,
    raw: &'a RawCall<'a>,
    decoder: &'a mut Decoder,
) -> Syscall<'a> {
    let flags = record.header.flags;
    let mut syscall = Syscall {
        call: decoder.call(raw),
        registers: &raw.args,
        took: (entered != 0).then(|| record.time() - Nanos(entered)),
        outcome: match raw.result {
            Some(result) if is_error(result) => CallOutcome::Failed,
            Some(_) => CallOutcome::Succeeded,
            None if flags & call_flag::DETACHED != 0 => CallOutcome::Detached,
            None => CallOutcome::Unfinished,
        },
        ip: None,
        spent: CallTime::default(),
        is_tallied: flags & call_flag::TALLIED != 0,
        tampering: Tampering {
            is_faked: flags & call_flag::INJECTED != 0,
            is_delayed: flags & call_flag::DELAYED != 0,
            is_signalled: flags & call_flag::SIGNALLED != 0,
        },
    };
    add_extras(&mut syscall, raw.pieces, record.time());
    syscall
}

#[inline]
fn add_extras(syscall: &mut Syscall<'_>, captured: &[u8], returned: Nanos) {
    for extra in pieces(captured) {
        if extra.kind == piece::kind::SITE {
            syscall.ip = Site::read_from_bytes(extra.bytes).ok().map(|site| site.ip);
        } else if extra.kind == piece::kind::ARRIVED {
            syscall.spent.queued = Some(Nanos(returned.0.saturating_sub(extra.key)));
        } else if extra.kind == piece::kind::SPENT
            && let Ok(spent) = piece::Spent::read_from_bytes(extra.bytes)
        {
            let has = |part| extra.key & part != 0;
            syscall.spent = CallTime {
                off_cpu: has(measured::WAITS)
                    .then_some((Nanos(spent.blocked), Nanos(spent.runnable))),
                minor_faults: has(measured::MINOR_FAULTS).then_some(spent.minor_faults),
                major_faults: has(measured::MAJOR_FAULTS).then_some(spent.major_faults),
                ..syscall.spent
            };
        }
    }
}
