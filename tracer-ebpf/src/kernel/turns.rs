//! Which process had a CPU while a task waited for it.
//!
//! Each CPU has a list of its latest turns, which is read and written only under the lock of its run
//! queue. When a wait ends, a majority vote over the turns finds the process that had most of the
//! time. Turns that have left the list count for no process, so the answer is true or absent.

use aya_ebpf::{macros::map, maps::Array};
use rtrace_ebpf::record::Identity;

use super::{
    maps::counters,
    memory::{Address, DONE, GO_ON, opaque, repeat},
    task::visible_id,
};

/// This bounds the work that is done under the scheduler's lock.
const TURNS: u64 = 128;
/// In place of a process: the CPU was idle, or it is not known who had it.
const NOBODY: u32 = 0;

/// A process, and a time whose meaning depends on where this is kept.
#[derive(Clone, Copy)]
#[repr(C)]
struct Turn {
    nanos: u64,
    /// The process's id in the first pid namespace.
    process: u32,
    /// Its id in the loader's pid namespace.
    pid: u32,
    comm: [u64; 2],
}

#[repr(C)]
pub struct CpuTurns {
    /// The task that was last seen to get the CPU. Null before the first switch.
    running: Address,
    latest: u64,
    /// Each has the time at which it ended.
    turns: [Turn; TURNS as usize],
}

/// The loader gives this an entry for each CPU. A migration reads another CPU's entry.
#[map]
static CPU_TURNS: Array<CpuTurns> = Array::with_max_entries(1, 0);

impl CpuTurns {
    #[inline(always)]
    pub fn of(cpu: u32) -> Option<&'static mut Self> {
        // SAFETY: an array's values are never freed while the program is loaded.
        CPU_TURNS.get_ptr_mut(cpu).map(|it| unsafe { &mut *it })
    }

    #[inline(always)]
    fn turn(&mut self, age: u64) -> &mut Turn {
        &mut self.turns[(opaque(self.latest.wrapping_sub(age)) % TURNS) as usize]
    }

    /// Notes that `leaving` had the CPU until `time`, and that `coming` has it now. `leaving` is
    /// null if it is not known.
    #[inline(never)]
    pub fn pass(&mut self, leaving: Address, coming: Address, time: u64) {
        // If a switch was not seen, it is not known when the leaving task got the CPU.
        let expected = core::mem::replace(&mut self.running, coming);
        let is_known = !leaving.is_null() && (expected == leaving || expected.is_null());
        let process = match is_known {
            true => leaving.read(at!(task_process)),
            false => NOBODY,
        };
        if self.turn(0).process != process {
            self.latest += 1;
        }
        let turn = self.turn(0);
        (turn.nanos, turn.process, turn.pid) = (time, process, process);
        if process != NOBODY {
            let leader = leaving.follow(at!(task_leader));
            turn.comm = [leader.read(at!(task_comm)), leader.read(at!(task_comm) + 8)];
            if counters().is_some_and(|loader| loader.namespace_level != 0) {
                turn.pid = visible_id(leader);
            }
        }
    }
}

/// What is known of who has had the CPU during a task's wait, which may span several CPUs.
#[repr(C)]
pub struct Rivals {
    /// The time up to which turns have been counted.
    counted: u64,
    /// The process that leads so far, with the least time that it has had.
    leader: Turn,
    /// The state of a vote. It is here because the verifier would follow each change on the stack.
    candidate: Turn,
}

struct Vote<'a> {
    cpu: &'a mut CpuTurns,
    rivals: &'a mut Rivals,
}

impl Rivals {
    /// Counts the turns on `cpu` that are not counted yet, for a task that has waited for a CPU
    /// since `began`.
    #[inline(never)]
    pub fn count(&mut self, cpu: &mut CpuTurns, began: u64) {
        if self.counted <= began {
            (self.counted, self.leader.nanos) = (began, 0);
        }
        (self.candidate.process, self.candidate.nanos) = (NOBODY, 0);
        let mut vote = Vote { cpu, rivals: self };
        repeat(TURNS as u32 - 1, elect, &mut vote);
        if vote.rivals.candidate.process != NOBODY {
            vote.rivals.candidate.nanos = 0;
            repeat(TURNS as u32 - 1, add_up, &mut vote);
            if self.leader.process == self.candidate.process {
                self.candidate.nanos += self.leader.nanos;
            }
            if self.candidate.nanos > self.leader.nanos {
                self.leader.copy_from(&self.candidate);
            }
        }
        self.counted = self.counted.max(cpu.turn(0).nanos);
    }

    /// Names the leading process in `to`, if it had the CPU for more than `nanos`.
    #[inline(always)]
    pub fn name_if_over(&self, nanos: u64, to: &mut Identity) -> bool {
        (to.pid, to.tid) = (self.leader.pid, self.leader.pid);
        let words = (&raw mut to.comm).cast::<[u64; 2]>();
        // SAFETY: `comm` is 16 bytes at offset 8, and every `Identity` is 8-aligned in its record.
        unsafe { words.write(self.leader.comm) };
        self.leader.nanos > nanos
    }
}

impl Turn {
    #[inline(always)]
    fn copy_from(&mut self, other: &Self) {
        (self.nanos, self.process, self.pid) = (other.nanos, other.process, other.pid);
        (self.comm[0], self.comm[1]) = (other.comm[0], other.comm[1]);
    }
}

impl Vote<'_> {
    /// Calls `take` with the candidate, a turn, and the part of that turn that is to be counted.
    #[inline(always)]
    fn visit(&mut self, age: u32, take: impl FnOnce(&mut Turn, &Turn, u64)) -> u64 {
        let (since, before) = (self.rivals.counted, self.cpu.turn(u64::from(age) + 1).nanos);
        let turn = self.cpu.turn(age.into());
        let nanos = turn.nanos.saturating_sub(before.max(since));
        take(&mut self.rivals.candidate, turn, nanos);
        if before > since { GO_ON } else { DONE }
    }
}

/// A step of Boyer and Moore's majority vote. The candidate's time is its lead over all others.
extern "C" fn elect(age: u32, vote: &mut Vote<'_>) -> u64 {
    vote.visit(age, |candidate, turn, nanos| {
        let lead = candidate.nanos;
        if turn.process == candidate.process {
            candidate.nanos = lead + nanos;
        } else if nanos <= lead {
            candidate.nanos = lead - nanos;
        } else {
            candidate.copy_from(turn);
            candidate.nanos = nanos - lead;
        }
    })
}

extern "C" fn add_up(age: u32, vote: &mut Vote<'_>) -> u64 {
    vote.visit(age, |candidate, turn, nanos| {
        if turn.process == candidate.process {
            candidate.nanos += nanos;
        }
    })
}
