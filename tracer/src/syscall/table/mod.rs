//! The table: one row for each call, in a file for each family, beside the constants and the
//! structures that the family needs. docs/adding-a-syscall.md is the guide to it.

#[macro_use]
mod vocabulary;

mod credentials;
mod directory;
mod exec;
mod memory;
mod names;
mod open;
mod poll;
mod process;
mod schedule;
mod siginfo;
mod signals;
mod status;
mod thread;
mod time;
mod transfer;

use std::sync::LazyLock;

use rustc_hash::FxHashMap;

use self::vocabulary::*;
pub(super) use self::{
    siginfo::{SIGINFO, SIGINFO_FIELD},
    vocabulary::{ELEMENT, INT},
};

static FAMILIES: &[&[Syscall]] = &[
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
    transfer::CALLS,
];

/// How a call is shown if it has no row, or if the kernel never implemented it.
pub(super) static UNKNOWN: Syscall = call("", 0, RAW);

static RAW: &[Field] = &[
    hex("arg0", ULong),
    hex("arg1", ULong),
    hex("arg2", ULong),
    hex("arg3", ULong),
    hex("arg4", ULong),
    hex("arg5", ULong),
];

static BY_NAME: LazyLock<FxHashMap<&str, &Syscall>> = LazyLock::new(|| {
    let mut rows = FxHashMap::with_capacity_and_hasher(512, Default::default());
    rows.extend(all().map(|row| (row.name, row)));
    rows
});

static BY_NUMBER: LazyLock<[Vec<Option<&Syscall>>; 3]> = LazyLock::new(|| {
    Abi::ALL.map(|abi| {
        let calls = abi.calls();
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
pub fn all() -> impl Iterator<Item = &'static Syscall> + Clone {
    FAMILIES.iter().copied().flatten()
}

pub fn by_name(name: &str) -> Option<&'static Syscall> {
    BY_NAME.get(name).copied()
}

#[inline]
pub fn lookup(abi: Abi, number: u32) -> Option<&'static Syscall> {
    *BY_NUMBER[abi as usize].get(number as usize)?
}

/// The name of a netlink protocol, such as `NETLINK_ROUTE`.
pub fn netlink_protocol(_number: u16) -> Option<&'static str> {
    None
}
