//! Sends a call's stack as the blocks that have changed since the thread's last call.
//!
//! Nearly all of a stack is unchanged from one call to the next. Reading and hashing it while it is
//! in the CPU cache costs far less than sending it through a ring and the backlog.
//!
//! Only the syscall and uprobe programs do this, as they never interrupt one another in a thread.

use core::{ffi::c_void, ptr::null_mut};

use aya_ebpf::{helpers::generated::bpf_probe_read_user, macros::map};
use rtrace_ebpf::{
    control::option,
    record::Header,
    stack::{BLOCK, BLOCKS, KEPT_FOR, Snapshot, kind, snapshot_flag},
};

use super::{
    memory::{Address, DONE, GO_ON, opaque, repeat},
    replaced_returns::restore_returns,
    rings::{FixedRecord, OutputRing},
    runtimes,
    settings::on,
    snapshot,
    task::KernelTask,
    task_table::TaskTable,
};

/// The smallest page size. An aligned range of this size is either all readable or all unreadable.
const PAGE: u64 = 4096;
const WORDS: usize = BLOCK as usize / 8;
const MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;

#[repr(C)]
struct SentStack {
    /// The address above the outermost block.
    top: u64,
    time: u64,
    tid: u32,
    /// How many blocks the loader already has, counted from the top.
    known: u32,
    /// For the snapshot in progress: how many bytes could be read, and whether the current page
    /// could.
    readable: u32,
    is_page_readable: u32,
    /// Not 0 once a block could not be sent because the ring was full.
    has_failed: u64,
    hashes: [u64; BLOCKS],
    page: [[u64; WORDS]; (PAGE / BLOCK) as usize],
}

#[map]
// SAFETY: `SentStack` is plain integers, as `TaskTable::new` requires.
static SENT_STACKS: TaskTable<SentStack> = unsafe { TaskTable::new() };

#[repr(C)]
struct SnapshotOfBlocks {
    snapshot: Snapshot,
    blocks: u64,
}

struct BlockWalk<'a> {
    sent: &'a mut SentStack,
    event: &'a Header,
    ring: OutputRing,
    from: u64,
    blocks: u64,
}

/// Sends a snapshot of the current task for the call with this header.
#[inline(always)]
pub fn of_caller(event: &Header) {
    runtimes::callers_frames(event);
    native_of_caller(event);
}

/// Removes the saved hashes of a task that the kernel is freeing.
#[inline(always)]
pub fn forget(task: KernelTask) {
    SENT_STACKS.remove(task);
}

/// This is a [global function](super#global-functions).
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn native_of_caller(event: *const Header) -> u32 {
    // SAFETY: the only caller passes a reference.
    if let Some(event) = unsafe { event.as_ref() } {
        send_changes(event);
    }
    opaque(0) as u32
}

#[inline(always)]
fn send_changes(event: &Header) {
    let (task, ring) = (KernelTask::current(), OutputRing::local());
    let len = snapshot::extent(task);
    let Some(sent) = SENT_STACKS.get_or_add(task).filter(|_| len != 0) else {
        return snapshot::native_of_current(ring, event, null_mut());
    };
    if !snapshot::has_room(ring, event, len) {
        return;
    }
    let from = task.registers().read::<u64>(at!(regs_sp)) & !(BLOCK - 1);
    if sent.top != from + len || sent.tid != event.task.tid || event.time - sent.time > KEPT_FOR {
        (sent.top, sent.tid, sent.known) = (from + len, event.task.tid, 0);
    }
    (sent.time, sent.readable, sent.has_failed) = (event.time, 0, 0);
    let blocks = len / BLOCK;
    let mut walk = BlockWalk {
        sent,
        event,
        ring,
        from,
        blocks,
    };
    repeat(blocks as u32, send_if_changed, &mut walk);
    let sent = walk.sent;
    if sent.has_failed != 0 {
        sent.known = 0;
        return;
    }
    sent.known = sent.known.max(blocks as u32);
    // SAFETY: the record is plain integers, so all zeros is a valid value.
    let mut record: FixedRecord<SnapshotOfBlocks> = unsafe { core::mem::zeroed() };
    snapshot::describe(&mut record.header, &mut record.body.snapshot, task, event);
    record.header.flags |= snapshot_flag::IN_BLOCKS;
    (record.body.snapshot.len, record.body.blocks) = (sent.readable, blocks);
    ring.offer(
        &record.header,
        size_of_val(&record) as u64,
        ring.is_filling(),
    );
}

extern "C" fn send_if_changed(index: u32, walk: &mut BlockWalk<'_>) -> u64 {
    let offset = opaque(u64::from(index) * BLOCK);
    let (sent, address) = (&mut *walk.sent, walk.from + offset);
    if offset == 0 || address.is_multiple_of(PAGE) {
        // A large buffer on the stack leaves pages that were never touched. They read as zeros.
        let page = (address & !(PAGE - 1)) as *const c_void;
        // SAFETY: `sent.page` is `PAGE` bytes long, and the helper fails on a bad source.
        let error =
            unsafe { bpf_probe_read_user(sent.page.as_mut_ptr().cast(), PAGE as u32, page) };
        sent.is_page_readable = (error == 0).into();
        if on(option::SESSIONS) {
            // SAFETY: the blocks of `sent.page` are contiguous, and together they are one page.
            restore_returns(unsafe { &mut *sent.page.as_mut_ptr().cast() }, page as u64);
        }
    }
    if sent.is_page_readable != 0 {
        sent.readable = (offset + BLOCK) as u32;
    }
    let block = &sent.page[opaque(address / BLOCK) as usize % sent.page.len()];
    let place = opaque(walk.blocks - 1 - offset / BLOCK) as usize % BLOCKS;
    let hash = hash(block);
    if place < sent.known as usize && sent.hashes[place] == hash {
        return GO_ON;
    }
    sent.hashes[place] = hash;
    let is_sent = walk.ring.build(|record: &mut FixedRecord<[u64; WORDS]>| {
        record.header = snapshot::header_for(walk.event);
        (record.header.kind, record.header.code) = (kind::STACK_BLOCK, place as u32);
        Address(block.as_ptr() as u64).copy_to(record.body.as_mut_ptr().cast(), BLOCK as u32);
    });
    sent.has_failed = (!is_sent).into();
    if is_sent { GO_ON } else { DONE }
}

/// Hashes a block. Changing any one word always changes the hash. Two independent lanes let the CPU
/// overlap the multiplications.
#[inline(always)]
fn hash(block: &[u64; WORDS]) -> u64 {
    let mut lanes = [0_u64; 2];
    // Unrolled, since the verifier would step through every iteration of a loop.
    macro_rules! mix {
        ($($pair:literal)*) => {$(
            lanes[0] = lanes[0].wrapping_add(block[2 * $pair]).wrapping_mul(MULTIPLIER);
            lanes[1] = lanes[1].wrapping_add(block[2 * $pair + 1]).wrapping_mul(MULTIPLIER);
        )*};
    }
    mix!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31);
    lanes[0] ^ lanes[1].rotate_left(32)
}
