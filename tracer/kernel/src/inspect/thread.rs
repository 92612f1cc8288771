//! Finds what a thread is doing right now, and which other thread it is waiting for.

use procfs::process::{FDInfo, FDTarget, Process, Syscall};
use zerocopy::IntoBytes;

use super::{
    descriptors::registrations,
    futex,
    holders::{HeldLock, Holders},
    identity::{has_one_thread, identify, open, representative},
};
use crate::{
    memory,
    status::{TaskStatus, text_of},
};
use rtrace_model::{Finding, FoundThread, Pid, Relation, Tid};

/// The state of one thread, as `/proc` showed it at one moment.
pub struct ThreadState {
    pub thread: FoundThread,
    pub finding: Finding,
    /// Whether only the awaited thread, or a signal, can end the wait.
    pub is_certain: bool,
    pub futex: Option<u64>,
}

/// How the awaited thread is related to the waiter, that thread, and whether only it can end the
/// wait.
type Awaited = (Relation, FoundThread, bool);

/// Reads a thread's state and, if it is blocked, finds the thread that it waits for. `None` if it
/// has exited, or is a kernel thread.
pub fn look_at(tid: Tid, holders: &mut Holders) -> Option<ThreadState> {
    let (thread, process) = (identify(tid)?, open(tid)?);
    let mut observed = ThreadState {
        thread,
        finding: Finding::Running,
        is_certain: false,
        futex: None,
    };
    match TaskStatus::of(tid).text("State").bytes().next()? {
        b'R' => {}
        b'T' | b't' => observed.finding = Finding::Stopped,
        _ => {
            let (call, arguments) = match process.syscall() {
                Ok(Syscall::Running) => return Some(observed),
                _ => call_of(&process).unzip(),
            };
            let awaited = call.zip(arguments).and_then(|(call, arguments)| {
                observed.futex = (call == "futex").then_some(arguments[0]);
                awaited(&thread, &process, call, arguments, holders)
            });
            observed.is_certain = awaited.is_some_and(|(.., is_certain)| is_certain);
            observed.finding = Finding::Blocked {
                call: call.map(str::to_owned),
                on: awaited.map(|(relation, other, _)| (relation, other)),
            };
        }
    }
    Some(observed)
}

fn call_of(process: &Process) -> Option<(&'static str, [u64; 6])> {
    match process.syscall().ok()? {
        // Skip 32-bit programs, recognised by their low addresses: their syscall numbers differ.
        Syscall::Blocked {
            syscall_number,
            argument_registers,
            stack_pointer,
            program_counter,
        } if stack_pointer.max(program_counter) > u32::MAX.into() => {
            let call = syscalls::Sysno::new(syscall_number.try_into().ok()?)?;
            Some((call.name(), argument_registers))
        }
        _ => None,
    }
}

fn awaited(
    thread: &FoundThread,
    process: &Process,
    call: &str,
    arguments: [u64; 6],
    holders: &mut Holders,
) -> Option<Awaited> {
    let (pid, tid) = (Pid(thread.pid), Tid(thread.tid));
    let [first, second, third, ..] = arguments;
    let descriptor = |fd: u64| process.fd_from_fd(fd as i32).ok();
    let mut peer = |fd, is_transfer: bool| {
        let own = descriptor(fd)?;
        // A process polls a pipe of its own so that its signal handlers and threads can wake it. The
        // children that have inherited that pipe are not waited for.
        if !is_transfer && holders.is_self_pipe(pid, &own) {
            return Some((Relation::Peer, FoundThread { tid: 0, ..*thread }, false));
        }
        pick_peer(pid, &own, is_transfer, holders)
    };
    match call {
        "futex" => futex::awaited_thread(thread, arguments)
            .map(|(relation, other)| (relation, other, true)),
        "read" | "readv" | "write" | "writev" | "recvfrom" | "recvmsg" | "sendto" | "sendmsg" => {
            peer(first, true)
        }
        "poll" | "ppoll" if second == 1 => {
            peer(read::<1>(tid, first)?[0] & u64::from(u32::MAX), false)
        }
        "select" | "pselect6" if (1..=64).contains(&first) => {
            let set = |address| read::<1>(tid, address).map_or(0, |[bits]| bits);
            let bits = (set(second) | set(third)) & u64::MAX >> (64 - first);
            peer(
                bits.is_power_of_two()
                    .then(|| bits.trailing_zeros())?
                    .into(),
                false,
            )
        }
        "epoll_wait" | "epoll_pwait" | "epoll_pwait2" => match registrations(tid, first as i32)[..]
        {
            [(fd, _)] => peer(fd as u64, false),
            _ => None,
        },
        "flock" => {
            let is_exclusive = second as i32 & libc::LOCK_EX != 0;
            let conflicts =
                |held: &HeldLock<'_>| held.kind == "FLOCK" && (is_exclusive || held.is_exclusive);
            pick_awaited(
                pid,
                Relation::Owner,
                holders.lock_holders(pid, &descriptor(first)?, conflicts)?,
                true,
            )
        }
        "fcntl" if matches!(second as i32, libc::F_SETLKW | libc::F_OFD_SETLKW) => {
            let [kind_and_whence, start, length] = read(tid, third)?;
            let is_exclusive = kind_and_whence as u16 == libc::F_WRLCK as u16;
            let is_plain = (kind_and_whence >> 16) as u16 == libc::SEEK_SET as u16
                && length.cast_signed() >= 0;
            let last = length
                .checked_sub(1)
                .map_or(u64::MAX, |it| start.saturating_add(it));
            let conflicts = |held: &HeldLock<'_>| {
                let overlaps = !is_plain || held.first <= last && start <= held.last;
                held.kind != "FLOCK" && overlaps && (is_exclusive || held.is_exclusive)
            };
            pick_awaited(
                pid,
                Relation::Owner,
                holders.lock_holders(pid, &descriptor(first)?, conflicts)?,
                is_plain,
            )
        }
        "wait4" | "waitid" => {
            let children = text_of(tid, &format!("task/{tid}/children"));
            let mut children = Vec::from_iter(
                children
                    .split_whitespace()
                    .filter_map(|it| it.parse().ok().map(Pid)),
            );
            if call == "wait4" && first as i32 > 0 {
                children.retain(|child| {
                    TaskStatus::of(Tid(child.0))
                        .numbers("NSpid")
                        .any(|id| id == first as u32)
                });
            }
            pick_awaited(
                pid,
                Relation::Child,
                Some(children).filter(|it| it.len() == 1)?,
                true,
            )
        }
        _ => None,
    }
}

fn read<const WORDS: usize>(tid: Tid, address: u64) -> Option<[u64; WORDS]> {
    let mut words = [0; WORDS];
    (memory::read(tid, address, words.as_mut_bytes()).ok()? == 8 * WORDS).then_some(words)
}

/// If `fd` is a socket: its inode, and the process at its other end if only one can be.
pub fn peer_of(tid: Tid, fd: i32, holders: &mut Holders) -> Option<(u64, Option<FoundThread>)> {
    let own = open(tid)?.fd_from_fd(fd).ok()?;
    let FDTarget::Socket(inode) = own.target else {
        return None;
    };
    let pid = Pid(identify(tid)?.pid);
    let peer = pick_peer(pid, &own, false, holders);
    Some((inode, peer.map(|(_, process, _)| process)))
}

fn pick_peer(pid: Pid, own: &FDInfo, is_certain: bool, holders: &mut Holders) -> Option<Awaited> {
    let peer = pick_awaited(pid, Relation::Peer, holders.peers(pid, own)?, is_certain);
    if peer.is_none() {
        holders.doubt();
    }
    peer
}

/// Whether what one thread of a process is doing may be for anyone: the process has other threads,
/// or several clients.
pub fn serves_many(pid: Pid, holders: &mut Holders) -> bool {
    !has_one_thread(pid) || holders.has_several_clients(pid)
}

/// Picks the process that `waiter` is waiting for. Children inherit descriptors, so there may be
/// several candidates.
///
/// Each owner of a file lock blocks the waiter, and the oldest is taken, which has usually started
/// the others. But only one of the processes at the other end of a pipe or socket is expected to use
/// it. Those that wait for their children are left out, and if several remain, none is picked.
fn pick_awaited(
    waiter: Pid,
    relation: Relation,
    candidates: Vec<Pid>,
    is_certain: bool,
) -> Option<Awaited> {
    let waits_for_child = |pid: &Pid| {
        let call = open(Tid(pid.0)).and_then(|it| call_of(&it));
        call.is_some_and(|(name, _)| matches!(name, "wait4" | "waitid" | "rt_sigsuspend"))
    };
    let mut others = Vec::from_iter(candidates.iter().copied().filter(|pid| *pid != waiter));
    if relation == Relation::Owner {
        others = Vec::from_iter(others.into_iter().min());
    } else if others.len() > 1 {
        others.retain(|pid| !waits_for_child(pid));
    }
    let [other] = others[..] else { return None };
    let thread = representative(other)?;
    Some((
        relation,
        thread,
        is_certain && thread.tid != 0 && candidates.len() == 1,
    ))
}
