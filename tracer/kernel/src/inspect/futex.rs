//! Finds the thread that a futex waiter is waiting for, when the lock's memory records it.

use zerocopy::IntoBytes;

use super::identity::{identify, sibling};
use crate::{memory, status::TaskStatus};
use rtrace_model::{FoundThread, Pid, Relation, Tid};

const CONTENDED: u32 = 2;
/// `FUTEX_WAITERS`. In a robust or priority-inheriting lock, the low bits of the same word are the
/// owner's tid.
const WAITERS: u32 = 1 << 31;
const OWNER_MASK: u32 = (1 << 30) - 1;
/// The value that musl's default mutex stores in place of the owner's tid.
const MUSL_NO_OWNER: u32 = libc::EBUSY.cast_unsigned();
/// The bits that can be set in the `__kind` of an ordinary glibc mutex: its type, process-shared,
/// and lock elision.
const GLIBC_KIND_BITS: u32 = 0x3 | 0x80 | 0x300;

/// Finds the owner of the mutex, or the thread being joined, from the arguments of the `futex`
/// syscall in which `waiter` is blocked.
pub fn awaited_thread(
    waiter: &FoundThread,
    [address, operation, value, ..]: [u64; 6],
) -> Option<(Relation, FoundThread)> {
    let mut words = [0_u32; 5];
    memory::read(Tid(waiter.tid), address, words.as_mut_bytes()).ok()?;
    let (operation, value) = (operation as i32, value as u32);
    let (relation, inner) = match (operation & libc::FUTEX_CMD_MASK, words) {
        (libc::FUTEX_LOCK_PI | libc::FUTEX_LOCK_PI2, [word, ..]) => {
            (Relation::Holder, word & OWNER_MASK)
        }
        (libc::FUTEX_WAIT | libc::FUTEX_WAIT_BITSET, _) if value == CONTENDED => match words {
            // glibc's `__lock`, `__count`, `__owner`, `__nusers` and `__kind`.
            [1..=2, _, owner, 1..=u32::MAX, kind] if kind & !GLIBC_KIND_BITS == 0 => {
                (Relation::Holder, owner)
            }
            _ => return None,
        },
        (libc::FUTEX_WAIT | libc::FUTEX_WAIT_BITSET, [word, ..])
            if value & WAITERS != 0 && word & OWNER_MASK != MUSL_NO_OWNER =>
        {
            (Relation::Holder, word & OWNER_MASK)
        }
        // `pthread_join` waits on a shared futex, because that is the kind that the kernel wakes
        // when a thread exits. The value waited on is that thread's tid.
        (libc::FUTEX_WAIT | libc::FUTEX_WAIT_BITSET, _)
            if operation & libc::FUTEX_PRIVATE_FLAG == 0 =>
        {
            let joined = sibling(Pid(waiter.pid), value).filter(|it| it.tid != waiter.tid)?;
            return Some((Relation::Child, joined));
        }
        _ => return None,
    };
    let in_another_process = || {
        let is_shared = operation & libc::FUTEX_PRIVATE_FLAG == 0;
        let has_our_ids = TaskStatus::of(Tid(waiter.tid)).numbers("NSpid").count() == 1;
        identify(Tid(inner)).filter(|_| is_shared && has_our_ids)
    };
    Some((
        relation,
        sibling(Pid(waiter.pid), inner).or_else(in_another_process)?,
    ))
}
