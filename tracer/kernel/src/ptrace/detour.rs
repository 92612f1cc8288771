//! Makes a tracee finish a syscall that was cut short, in a way that works even if the tracer goes
//! away.
//!
//! The follow-up syscall has different arguments from the original, and returns only the remaining
//! part of the count. If rtrace just changed the registers and then detached or was killed, the
//! program would continue with wrong registers and a wrong count. So the tracee makes the syscall
//! from a few injected instructions, the detour, which add up the count, restore the registers and
//! jump back to the program. If rtrace is still attached when the syscall exits, it does those
//! steps itself and removes the instructions.

use super::{
    machine_code, padding,
    registers::{CALL_SIZE, end_call, runs_32_bit_code, start_call},
    task::{CallEntry, Patch, StoppedTask},
};

/// Marks a slot of padding as in use. A later run of rtrace must respect it too, because a task may
/// still be blocked in the detour after this run has exited.
const TAKEN: &[u8; 8] = b"\xccrtrace\xcc";
const SLOT: usize = 112;
/// The bytes below the stack pointer that x86-64 code may use without moving it.
const RED_ZONE: u64 = 128;

pub struct Detour {
    /// The call that the task makes from the detour.
    pub call: CallEntry,
    code: Patch,
    stack: Patch,
}

impl Detour {
    /// Where to put `len` bytes that the follow-up syscall points to: below the stack's red zone,
    /// where a signal frame would go.
    pub fn data_address(call: &CallEntry, len: usize) -> u64 {
        call.sp.wrapping_sub(RED_ZONE + len as u64) & !15
    }

    /// Starts the follow-up to `original`, which returned after transferring only `done` of its
    /// count. `args` are the follow-up's arguments, and `data` is the memory that they point to.
    /// Returns `None`, with nothing changed, if the process has no room for the instructions.
    pub fn begin(
        task: StoppedTask,
        original: &CallEntry,
        done: u64,
        (args, data): ([u64; 6], &[u8]),
    ) -> Option<Self> {
        (original.is_compat == runs_32_bit_code(task)).then_some(())?;
        let sp = match data.len() {
            0 => original.sp,
            len => Self::data_address(original, len),
        };
        let slots = padding::around(task, original.ip)
            .into_iter()
            .flat_map(|room| {
                let starts = (room.start.next_multiple_of(16)..room.end).step_by(SLOT);
                starts.filter(move |start| start + SLOT as u64 <= room.end)
            });
        let (slot, call, code) = slots
            .filter(|&slot| task.bytes(slot, TAKEN.len()).is_some_and(|it| it != TAKEN))
            .find_map(|slot| {
                let ip = slot + TAKEN.len() as u64 + CALL_SIZE;
                let call = CallEntry {
                    args,
                    ip,
                    sp,
                    ..*original
                };
                let code = [&TAKEN[..], &machine_code::detour(&call, original, done)?].concat();
                (code.len() <= SLOT).then_some((slot, call, code))
            })?;
        let stack = Patch::apply(task, Self::data_address(original, data.len()), data)?;
        let Some(code) = Patch::apply(task, slot, &code) else {
            stack.undo(task);
            return None;
        };
        let detour = Self { call, code, stack };
        if start_call(task, &call).is_err() {
            detour.end(task, original, done.cast_signed());
            return None;
        }
        Some(detour)
    }

    /// Leaves the task as if `original` had just returned `result`.
    pub fn end(self, task: StoppedTask, original: &CallEntry, result: i64) {
        if end_call(task, original, result).is_ok() {
            self.code.undo(task);
            self.stack.undo(task);
        }
    }
}
