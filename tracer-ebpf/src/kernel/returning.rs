//! Carries out a probed `ret` of x86-64. The kernel would single-step a copy of it, and that second
//! trap costs several times as much as the breakpoint. From Linux 6.18 a uprobe's program may set
//! the registers, and the kernel then skips the instruction.

use core::ffi::c_void;

use rtrace_ebpf::offsets::ABSENT;

use super::{
    memory::{Address, DONE, GO_ON, repeat},
    task::KernelTask,
    user_values::word_at,
};

/// Offsets in `pt_regs`. The verifier allows only constants for a write.
const IP: usize = 128;
const SP: usize = 152;
const FLAGS: u32 = 144;
/// A debugger is stepping the thread, and expects a trap after the instruction.
const TRAP_FLAG: u64 = 0x100;
const SHADOW_STACK: u64 = 1;
/// Addresses from here on may be invalid, in which case the `ret` itself must fault.
const END_OF_USER_SPACE: u64 = 1 << 47;
/// The most handlers to examine. With more, the kernel runs the instruction.
const MOST_HANDLERS: u32 = 64;

/// Returns from the probed function, unless anyone could tell that from a real `ret`.
/// `is_batched` says that the program runs from a uprobe-multi link, and not from a perf event.
#[inline(never)]
pub fn carry_out_return(context: *mut c_void, is_batched: bool) -> Option<()> {
    let task = KernelTask::current();
    let registers = task.registers();
    let has_shadow_stack =
        at!(task_features) != ABSENT && task.0.read::<u64>(at!(task_features)) & SHADOW_STACK != 0;
    (!has_shadow_stack && registers.read::<u64>(FLAGS) & TRAP_FLAG == 0).then_some(())?;
    let sp: u64 = registers.read(at!(regs_sp));
    // The kernel skips the instruction only if the address changes.
    let caller = word_at(sp, 8)
        .filter(|it| *it < END_OF_USER_SPACE && *it != registers.read(at!(regs_ip)))?;
    is_last_handler(task, is_batched).then_some(())?;
    // SAFETY: the context is the thread's `pt_regs`, and both offsets are of words in it.
    unsafe {
        let word = |offset| context.byte_add(offset).cast::<u64>();
        word(IP).write_volatile(caller);
        word(SP).write_volatile(sp + 8);
    }
    Some(())
}

/// A walk along the list of one breakpoint's handlers.
struct Handlers {
    uprobe: Address,
    node: Address,
}

impl Handlers {
    #[inline(always)]
    fn has_ended(&self) -> bool {
        !self.uprobe.is_null() && self.node == self.uprobe.plus(at!(uprobe_handlers))
    }
}

/// Whether no other handler, of rtrace or of any tool, has yet to see the registers of this hit.
/// False if this kernel's structures are not as expected.
#[inline(always)]
fn is_last_handler(task: KernelTask, is_batched: bool) -> bool {
    let mut handlers = if is_batched {
        let probe = task.0.follow(at!(task_program)).follow(at!(program_probe));
        Handlers {
            uprobe: probe.follow(at!(batched_uprobe)),
            node: probe.follow(at!(batched_next)),
        }
    } else {
        // The kernel keeps a pointer to the definition's address here while it runs a perf event.
        let dispatch = task.0.follow(at!(task_probes)).follow(at!(probes_dispatch));
        Handlers {
            uprobe: dispatch.follow(0).follow(at!(defined_uprobe)),
            node: dispatch.follow(0).follow(at!(defined_next)),
        }
    };
    if !handlers.has_ended() {
        repeat(MOST_HANDLERS, pass_idle_handler, &mut handlers);
    }
    handlers.has_ended()
}

/// Moves past a handler if it is of a uprobe-multi link for another process.
extern "C" fn pass_idle_handler(_: u32, handlers: &mut Handlers) -> u64 {
    let probe = Address(handlers.node.0.wrapping_sub(at!(batched_next).into()));
    if handlers.has_ended() || probe.follow(at!(batched_uprobe)) != handlers.uprobe {
        return DONE;
    }
    let owner = probe.follow(at!(batched_link)).follow(at!(link_task));
    let process = owner.follow(at!(task_signal));
    if process.is_null() || process == KernelTask::current().0.follow(at!(task_signal)) {
        return DONE;
    }
    handlers.node = handlers.node.follow(0);
    GO_ON
}
