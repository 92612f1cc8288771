//! Details of descriptors whose name says too little: pidfds, eventfds, signalfds and pty masters.
//! These are the facts that `/proc/PID/fdinfo` gives.

use rtrace_ebpf::{
    offsets::ABSENT,
    piece::{File, file_flag},
};

use super::{memory::Address, task::visible_number};

const ANON_INODE_FS_MAGIC: u32 = 0x0904_1934;
const PID_FS_MAGIC: u32 = 0x5049_4446;
const S_IFMT: u16 = 0o17_0000;
const S_IFCHR: u16 = 0o2_0000;
const PTMX: u32 = 5 << 20 | 2;
const EFD_SEMAPHORE: u32 = 1;
/// The first eight bytes of the names of anonymous inodes.
const PIDFD: u64 = u64::from_le_bytes(*b"[pidfd]\0");
const EVENTFD: u64 = u64::from_le_bytes(*b"[eventfd");
const SIGNALFD: u64 = u64::from_le_bytes(*b"[signalf");

/// Adds the details to `facts` if `file` is one of these kinds. `name` is the first eight bytes of
/// its name.
#[inline(always)]
pub fn describe(facts: &mut File, name: u64, file: Address) {
    let private = || file.follow(at!(file_private));
    let pid = match (facts.magic, name) {
        (PID_FS_MAGIC, _) => file.follow(at!(file_inode)).follow(at!(inode_private)),
        // Before Linux 6.9 a pidfd had no file system of its own.
        (ANON_INODE_FS_MAGIC, PIDFD) => private(),
        (ANON_INODE_FS_MAGIC, EVENTFD) => return describe_counter(facts, private()),
        (ANON_INODE_FS_MAGIC, SIGNALFD) => return describe_signals(facts, private()),
        _ if facts.special_device == PTMX => return describe_terminal(facts, private()),
        _ => return,
    };
    // Once the process is reaped, its pid may be reused.
    if !pid.follow(at!(pid_tasks)).is_null() {
        facts.size = visible_number(pid).into();
        facts.flags |= file_flag::PIDFD;
    }
}

#[inline(always)]
fn describe_counter(facts: &mut File, counter: Address) {
    if at!(eventfd_count) | at!(eventfd_id) | at!(eventfd_flags) == ABSENT || counter.is_null() {
        return;
    }
    let is_semaphore = counter.read::<u32>(at!(eventfd_flags)) & EFD_SEMAPHORE;
    facts.size = counter.read(at!(eventfd_count));
    facts.modified_seconds =
        u64::from(counter.read::<u32>(at!(eventfd_id))) | u64::from(is_semaphore) << 32;
    facts.flags |= file_flag::EVENTFD;
}

#[inline(always)]
fn describe_signals(facts: &mut File, context: Address) {
    if at!(signalfd_mask) != ABSENT && !context.is_null() {
        // The kernel stores the mask inverted.
        facts.size = !context.read::<u64>(at!(signalfd_mask));
        facts.flags |= file_flag::SIGNALFD;
    }
}

#[inline(always)]
fn describe_terminal(facts: &mut File, opened: Address) {
    let is_known = at!(opened_terminal) | at!(terminal_index) != ABSENT;
    if is_known && facts.mode & S_IFMT == S_IFCHR && !opened.is_null() {
        let terminal = opened.follow(at!(opened_terminal));
        facts.size = terminal.read::<u32>(at!(terminal_index)).into();
        facts.flags |= file_flag::PTY_MASTER;
    }
}
