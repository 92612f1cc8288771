//! The names of the processes that have sent signals, kept until the signals are delivered. The
//! sender may be gone by then, and the kernel keeps only its pid.

use aya_ebpf::{macros::map, maps::Array};

use super::{
    settings::fresh,
    task::{KernelTask, id_as_seen_by},
};

const SLOT_BITS: u32 = 9;
const FIRST_REAL_TIME_SIGNAL: u32 = 32;

/// A process's name, or zeros if it is not known.
pub type SenderName = [u64; 2];

#[repr(C)]
struct SentSignal {
    key: u64,
    name: SenderName,
}

/// An array takes no lock, and needs no cleaning up. A signal whose slot is taken by another loses
/// its sender's name.
#[map]
static SENDERS: Array<SentSignal> = Array::with_max_entries(1 << SLOT_BITS, 0);

/// The key and the slot for a signal to the process of `receiver`. `sender` is its `si_pid`.
#[inline(always)]
fn slot(receiver: KernelTask, signal: u32, sender: u32) -> Option<(u64, &'static mut SentSignal)> {
    // Every sender outside the receiver's pid namespace is 0, and real-time signals queue up.
    if sender == 0 && signal >= FIRST_REAL_TIME_SIGNAL {
        return None;
    }
    let process: u32 = receiver.0.read(at!(task_process));
    let key = u64::from(process) << 40 | u64::from(signal) << 32 | u64::from(sender);
    let index = key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - SLOT_BITS);
    // SAFETY: an array's values are never freed while the program is loaded.
    Some((key, unsafe { &mut *SENDERS.get_ptr_mut(index as u32)? }))
}

/// The current process's name, if it is the `sender` of a signal to `receiver`. A process may send a
/// signal on behalf of another, as when it passes on a child that has exited.
#[inline(always)]
pub fn current_name(receiver: KernelTask, sender: u32) -> SenderName {
    let leader = KernelTask::current().leader();
    if id_as_seen_by(receiver.0, leader) != sender {
        return [0; 2];
    }
    [leader.read(at!(task_comm)), leader.read(at!(task_comm) + 8)]
}

#[inline(always)]
pub fn remember(receiver: KernelTask, signal: u32, sender: u32) {
    if let Some((key, slot)) = slot(receiver, signal, sender) {
        let name = current_name(receiver, sender);
        // SAFETY: references are valid for writes. They are volatile to keep their order.
        unsafe {
            (&raw mut slot.key).write_volatile(0);
            (&raw mut slot.name[0]).write_volatile(name[0]);
            (&raw mut slot.name[1]).write_volatile(name[1]);
            (&raw mut slot.key).write_volatile(key);
        }
    }
}

#[inline(always)]
pub fn recall(receiver: KernelTask, signal: u32, sender: u32) -> SenderName {
    let Some((key, slot)) = slot(receiver, signal, sender) else {
        return [0; 2];
    };
    // The key is read last, to notice if another CPU has taken the slot meanwhile.
    let name = [fresh(&slot.name[0]), fresh(&slot.name[1])];
    if fresh(&slot.key) == key {
        name
    } else {
        [0; 2]
    }
}
