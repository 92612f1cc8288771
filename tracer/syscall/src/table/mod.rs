//! The table: one row for each syscall. Each family of syscalls has a file, which also holds the
//! constants and structures that the family needs. See docs/adding-a-syscall.md.

#[macro_use]
mod vocabulary;

mod asynchronous;
mod attributes;
mod block;
mod bpf;
mod console;
mod control;
mod credentials;
mod diagnostics;
mod directory;
mod exec;
mod filesystem;
mod handles;
mod instructions;
mod interfaces;
mod ioctl;
mod ioctl_names;
mod ip_counters;
mod ipc;
mod keys;
mod links;
mod memory;
mod message;
mod mount;
mod names;
mod netlink;
mod netlink_plan;
mod notify;
mod numbers;
mod open;
mod option_names;
mod perf_event;
mod poll;
mod prctl;
mod process;
mod ptrace;
mod quota;
mod routing;
mod schedule;
mod security;
mod siginfo;
mod signals;
mod sockaddr;
mod socket;
mod sockopt;
mod status;
mod system;
mod terminal;
mod thread;
mod time;
mod transfer;
mod uring;

use std::{borrow::Cow, fmt, sync::LazyLock};

use rtrace_ebpf::plan::plan_flag;
use rustc_hash::FxHashMap;

pub use self::numbers::numbers;
pub(super) use self::siginfo::{SIGINFO, SIGINFO_FIELD};
use self::vocabulary::*;
#[cfg(test)]
pub(super) use self::{diagnostics::BODIES as SOCKET_BODIES, routing::BODIES};

static FAMILIES: &[&[SyscallRow]] = &[
    credentials::ID_CALLS,
    credentials::ID32_CALLS,
    credentials::CALLS,
    directory::CALLS,
    exec::CALLS,
    memory::CALLS,
    names::CALLS,
    open::CALLS,
    poll::CALLS,
    process::CALLS,
    schedule::CALLS,
    signals::CALLS,
    status::CALLS,
    thread::CALLS,
    time::CALLS,
    asynchronous::CALLS,
    ioctl::CALLS,
    ipc::CALLS,
    mount::CALLS,
    notify::CALLS,
    prctl::CALLS,
    security::CALLS,
    socket::CALLS,
    sockopt::CALLS,
    system::CALLS,
    bpf::CALLS,
    keys::CALLS,
    perf_event::CALLS,
    ptrace::CALLS,
    quota::CALLS,
    uring::CALLS,
    transfer::CALLS,
];

/// The row used for a syscall that has no row of its own: it shows the six raw registers.
pub(super) static UNKNOWN: SyscallRow = call("", 0, RAW);

static BY_NAME: LazyLock<FxHashMap<&str, &SyscallRow>> = LazyLock::new(|| {
    let mut rows = FxHashMap::with_capacity_and_hasher(512, Default::default());
    rows.extend(all().map(|row| (row.name, row)));
    rows
});

static BY_NUMBER: LazyLock<[Vec<Option<&SyscallRow>>; 3]> = LazyLock::new(|| {
    Abi::ALL.map(|abi| {
        let calls = numbers(abi);
        let mut rows = vec![
            None;
            calls
                .iter()
                .map(|call| call.0 as usize + 1)
                .max()
                .unwrap_or(0)
        ];
        calls
            .into_iter()
            .for_each(|(number, name)| rows[number as usize] = by_name(name));
        rows
    })
});

/// Every row, of any ABI.
pub fn all() -> impl Iterator<Item = &'static SyscallRow> + Clone {
    FAMILIES.iter().copied().flatten()
}

pub fn by_name(name: &str) -> Option<&'static SyscallRow> {
    BY_NAME.get(name).copied()
}

#[inline]
pub fn lookup(abi: Abi, number: u32) -> Option<&'static SyscallRow> {
    *BY_NUMBER[abi as usize].get(number as usize)?
}

/// A syscall's result, from the value of its register. A syscall that returns an `int` may leave the
/// high half zero, which would make an error look like a large number.
#[inline]
pub fn result_of(abi: Abi, number: u32, register: i64) -> i64 {
    let returns_int = |row: &SyscallRow| row.plan_flags & plan_flag::INT_RESULT != 0;
    match register as u64 >> 31 {
        1 if lookup(abi, number).is_some_and(returns_int) => (register as i32).into(),
        _ => register,
    }
}

/// The name of a netlink protocol, such as `NETLINK_ROUTE`.
pub fn netlink_protocol(number: u16) -> Option<&'static str> {
    netlink::PROTOCOLS.name(number.into())
}

/// The name of a syscall, as it appears in [`Call::name`](rtrace_model::Call::name).
pub fn name_of(abi: Abi, number: u32) -> Cow<'static, str> {
    lookup(abi, number).map_or_else(
        || unknown_name(abi, number).to_string().into(),
        |row| row.name.into(),
    )
}

pub(super) fn unknown_name(abi: Abi, number: u32) -> impl fmt::Display {
    let number = ULong.extend(number as i32 as u64, abi);
    fmt::from_fn(move |formatter| write!(formatter, "syscall_{number:#x}"))
}
