//! Runs capture plans against a task.

use core::ffi::c_void;

use aya_ebpf::helpers::generated as helpers;
use rtrace_ebpf::{
    control::option,
    piece::{CHUNK, foreign_owner, kind, phase},
    plan::{self, Plans, STEP_BUDGET, Tracee},
};

use super::{
    capture::Capture,
    files,
    maps::plans,
    memory::{Address, DONE, GO_ON, at_most, opaque, repeat},
    settings::on,
    task::KernelTask,
};

/// Reads a task's memory and descriptors for a plan. `OTHER` means that the task is not the current
/// one. Only a sleepable program can read another task, and it also faults in pages that are not
/// resident.
pub struct TaskReader<'a, const OTHER: bool> {
    pub task: KernelTask,
    pub capture: &'a mut Capture,
}

impl<const OTHER: bool> TaskReader<'_, OTHER> {
    #[inline(always)]
    fn copy(&self, to: *mut u8, len: u32, from: u64) -> bool {
        let (to, from) = (to.cast(), from as *const c_void);
        // SAFETY: the verifier bounds-checks the destination, and both helpers fail on a bad
        // source.
        let error = unsafe {
            if OTHER {
                helpers::bpf_copy_from_user_task(to, len, from, self.task.0.0 as *mut _, 0)
            } else {
                helpers::bpf_probe_read_user(to, len, from)
            }
        };
        error == 0
    }

    /// Notes a read that has failed for the last time, for the loader to complete if it can.
    #[inline(always)]
    fn give_up(&mut self, kind: u8, address: u64, len: u32, continues: bool) {
        if !OTHER && !continues && self.capture.run.phase == phase::LATE {
            self.capture.put(kind, address, u64::from(len));
            self.capture.unread = address;
        }
    }

    /// Copies a string with its NUL. Returns the length including the NUL, or a negative error.
    #[inline(always)]
    fn copy_with_nul(&self, to: *mut u8, limit: u32, from: u64) -> i64 {
        let room = at_most(limit.into(), CHUNK as u64 - 1) as u32 + 1;
        if !OTHER {
            // SAFETY: the verifier bounds-checks the destination, and the helper fails on a bad
            // source.
            return unsafe { helpers::bpf_probe_read_user_str(to.cast(), room, from as *const _) };
        }
        // No helper copies a string from another task. So copy the longest possible length or, if
        // that fails, the rest of the page. Then a string copy of the buffer onto itself finds the
        // NUL.
        let mut held = room;
        if !self.copy(to, room, from) {
            held = at_most(CHUNK as u64 - from % CHUNK as u64, CHUNK as u64) as u32;
            if !self.copy(to, held, from) {
                return -1;
            }
        }
        let len = Address(to as u64).copy_string_to(to, room);
        if len > held.into() { -1 } else { len }
    }
}

impl<const OTHER: bool> Tracee for TaskReader<'_, OTHER> {
    #[inline(always)]
    fn load(&mut self, address: u64, width: u32) -> Option<u64> {
        let mut value = 0_u64;
        let width = at_most(width.into(), 8) as u32;
        self.copy((&raw mut value).cast(), width, address)
            .then_some(value)
    }

    #[inline(always)]
    fn copy_bytes(&mut self, address: u64, len: u32, continues: bool) -> bool {
        self.capture.make_room();
        let to = self.capture.slot().bytes.as_mut_ptr();
        let copied = self.copy(to, at_most(len.into(), CHUNK as u64) as u32, address);
        if copied {
            self.capture.keep(kind::BYTES, address, len, continues);
        } else {
            self.give_up(kind::UNREAD_BYTES, address, len, continues);
        }
        copied
    }

    #[inline(always)]
    fn copy_string(&mut self, address: u64, limit: u32, continues: bool) -> Option<u32> {
        self.capture.make_room();
        let to = self.capture.slot().bytes.as_mut_ptr();
        let len = self.copy_with_nul(to, limit, address);
        if len < 0 {
            self.give_up(kind::UNREAD_STRING, address, limit, continues);
            return None;
        }
        // Older kernels, 6.12 among them, leave the NUL out of the length of an empty string.
        let len = (len as u32).saturating_sub(1);
        let kept = len + u32::from(continues && len < limit);
        self.capture.keep(kind::STRING, address, kept, continues);
        Some(len)
    }

    #[inline(always)]
    fn describe(&mut self, key: u64) -> u32 {
        // A scan runs in the loader's thread, to which the pid may mean another process.
        if OTHER && foreign_owner(key).is_some() {
            return 0;
        }
        self.capture.make_room();
        if on(option::DESCRIBE) {
            files::describe_descriptor(self.capture, self.task, key)
        } else if on(option::DESCRIBE_NETLINK) {
            files::describe_netlink(self.capture, self.task, key as i32)
        } else {
            0
        }
    }
}

struct PlanContext<'a, const OTHER: bool> {
    plans: &'a Plans,
    reader: TaskReader<'a, OTHER>,
}

extern "C" fn run_step<const OTHER: bool>(_: u32, running: &mut PlanContext<'_, OTHER>) -> u64 {
    let mut reader = TaskReader::<OTHER> {
        task: running.reader.task,
        capture: running.reader.capture,
    };
    let run = &raw mut reader.capture.run;
    // SAFETY: `run` aliases part of the reader's capture, but the reader only reads `run.phase`,
    // which no step changes.
    let run = unsafe { &mut *run };
    if plan::step(&running.plans.steps, run, &mut reader) {
        GO_ON
    } else {
        DONE
    }
}

impl<'a, const OTHER: bool> TaskReader<'a, OTHER> {
    /// Runs the plan that starts at the step `first`, if there is one.
    #[inline(always)]
    pub fn run(self, plans: &'a Plans, first: u16, phase: u8) {
        if !on(option::STEPS) || first == 0 {
            return;
        }
        self.capture.run.start(first, phase);
        if OTHER {
            self.take_steps(plans);
        } else {
            run_started_plan(self.capture);
        }
    }

    #[inline(always)]
    fn take_steps(self, plans: &'a Plans) {
        let mut running = PlanContext {
            plans,
            reader: self,
        };
        repeat(STEP_BUDGET, run_step::<OTHER>, &mut running);
    }
}

/// Runs a plan against the current task. This is a [global function](super#global-functions).
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn run_started_plan(capture: *mut Capture) -> u32 {
    // SAFETY: the only caller passes an exclusive reference.
    if let Some((capture, plans)) = unsafe { capture.as_mut() }.zip(plans()) {
        let task = KernelTask::current();
        TaskReader::<false> { task, capture }.take_steps(plans);
    }
    opaque(0) as u32
}
