//! Has a task make the rest of a call that was cut short, in a way that needs no tracer to finish.
//!
//! The rest has other arguments than the program gave, and its result is only a part of the count.
//! If rtrace merely changed the registers and then detached or was killed, the program would go on
//! with wrong registers and a wrong count. So the task makes the call from a few instructions that
//! add up the count, put the registers back and jump to the program. While rtrace is attached, it
//! does that work itself at the call's exit, and removes the instructions.

use super::{
    machine_code, padding,
    registers::{CALL_SIZE, end_call, runs_32_bit_code, start_call},
    requests::{CallEntry, Patch, StoppedTask},
};

/// Marks a slot as taken, also for a later rtrace: a task may still sleep in it after we have gone.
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
    /// Where `len` bytes that the rest of `call` points to are put: where a signal's frame would be.
    pub fn data_address(call: &CallEntry, len: usize) -> u64 {
        call.sp.wrapping_sub(RED_ZONE + len as u64) & !15
    }

    /// `original` has returned, with `done` of its count. `args` and `data` are those of its rest.
    /// `None` if the process has no room for the instructions, and then nothing has changed.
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
