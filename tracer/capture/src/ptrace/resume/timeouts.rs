//! Finds the timeouts that start again from zero when a syscall is repeated.

use linux_raw_sys::io_uring::{
    IORING_ENTER_ABS_TIMER, IORING_ENTER_EXT_ARG, IORING_ENTER_EXT_ARG_REG,
};
use rustix::net::sockopt;

use super::call::NormalizedCall;
use crate::ptrace::rules::{reads, writes};
use rtrace_kernel::open_file::{FileKind, ForeignFile};
use rtrace_model::Nanos;

#[derive(Clone, Copy)]
pub enum Timeout {
    /// The syscall has no timeout, or the kernel keeps to the original deadline by itself.
    Endless,
    /// The syscall has a timeout whose length cannot be read.
    Unknown,
    After {
        length: Nanos,
        /// The result at the timeout, if the syscall has made no progress.
        result: i64,
        /// The timeout runs from the latest progress, not from the start of the syscall.
        is_renewed: bool,
    },
}

impl Timeout {
    fn after(length: Nanos, errno: i32) -> Self {
        Self::After {
            length,
            result: (-errno).into(),
            is_renewed: false,
        }
    }

    fn renewed_if(mut self, condition: bool) -> Self {
        if let Self::After { is_renewed, .. } = &mut self {
            *is_renewed = condition;
        }
        self
    }
}

/// The timeout of a syscall that was interrupted after `done` of its count. `has_failed` means that
/// it returned `EINTR`. `None` if a wake-up cannot explain the result, so the syscall must not be
/// repeated.
pub fn timeout_of(call: &NormalizedCall, done: u64, has_failed: bool) -> Option<Timeout> {
    let (name, size) = match call.name.strip_suffix("_time64") {
        Some(name) => (name, 8),
        None => (call.name, call.word()),
    };
    let pointed_to = |address, size, errno| match address {
        0 => Timeout::Endless,
        _ => call
            .time_at(address, size)
            .map_or(Timeout::Unknown, |length| Timeout::after(length, errno)),
    };
    let args = call.args;
    Some(match name {
        "epoll_wait" | "epoll_pwait" => u64::try_from(args[3] as i32)
            .map_or(Timeout::Endless, |millis| {
                Timeout::after(Nanos(millis * 1_000_000), 0)
            }),
        "epoll_pwait2" => pointed_to(args[3], 8, 0),
        "rt_sigtimedwait" => pointed_to(args[2], size, libc::EAGAIN),
        "semtimedop" => pointed_to(args[3], size, libc::EAGAIN),
        "io_getevents" | "io_pgetevents" => pointed_to(args[4], size, 0),
        "io_uring_enter" => match args[3] as u32 {
            flags if flags & IORING_ENTER_EXT_ARG == 0 || flags & IORING_ENTER_ABS_TIMER != 0 => {
                Timeout::Endless
            }
            flags if flags & IORING_ENTER_EXT_ARG_REG != 0 => Timeout::Unknown,
            // The last field of `io_uring_getevents_arg` points to the time.
            _ => pointed_to(call.numbers(args[4], 3, 8)?[2], 8, libc::ETIME),
        },
        "semop" | "getrandom" | "copy_file_range" => Timeout::Endless,
        "connect" | "accept" | "accept4" => {
            of_file(call, &call.file(0)?, name == "connect", done, has_failed)?
        }
        "splice" => match call.file(0).filter(|from| from.kind == FileKind::Socket) {
            Some(from) => of_file(call, &from, false, done, has_failed)?,
            None => of_file(call, &call.file(2)?, true, done, has_failed)?,
        },
        _ if reads(name) || writes(name) => {
            of_file(call, &call.file(0)?, writes(name), done, has_failed)?
        }
        _ => return None,
    })
}

fn of_file(
    call: &NormalizedCall,
    file: &ForeignFile,
    sends: bool,
    done: u64,
    has_failed: bool,
) -> Option<Timeout> {
    match file.kind {
        FileKind::Socket => {
            let which = if sends {
                sockopt::Timeout::Send
            } else {
                sockopt::Timeout::Recv
            };
            let length = match file.timeout(which) {
                Some(Some(length)) => length.into(),
                // Only a socket that has a timeout fails with `EINTR`.
                None if has_failed => return Some(Timeout::Unknown),
                Some(None) | None => return Some(Timeout::Endless),
            };
            let is_unix = file.is_unix_socket();
            let errno = if call.name == "connect" && !is_unix {
                libc::EINPROGRESS
            } else {
                libc::EAGAIN
            };
            // These restart their timeout for each buffer or message.
            let is_renewed = sends && is_unix
                || call.name.contains("mmsg")
                || matches!(call.name, "sendfile" | "splice");
            Some(Timeout::after(length, errno).renewed_if(is_renewed))
        }
        FileKind::Terminal if !sends => Some(match file.raw_read_settings() {
            // With `VMIN`, the time is between bytes, and does not run before the first.
            Some((least, time)) if !time.is_zero() && (least == 0 || done > 0) => {
                Timeout::after(time.into(), 0).renewed_if(true)
            }
            _ => Timeout::Endless,
        }),
        // A file system such as FUSE may have carried out a request that it reports as interrupted.
        FileKind::Regular if has_failed => None,
        _ => Some(Timeout::Endless),
    }
}
