//! Tracks the address spaces of processes, and unwinds and names their stacks.

use std::{io::BufRead, time::SystemTime};

use rtrace_ebpf::stack::Registers;
use rustc_hash::FxHashMap;

use super::{
    elf::debuginfod::Debuginfod,
    intern::Interner,
    keeper::{EventImages, MemoryKeeper},
    kernel::KernelSymbols,
    live::LiveThread,
    process::{binaries::Binaries, closing::ClosingNotes, space::AddressSpace},
    runtimes::{InterpreterSetup, interface::InterpreterFrames},
    unwind::{chain::push_chain, walk::StackWalk},
};
use rtrace_kernel::mappings::MappedCode;
use rtrace_model::{Frame, Pid, Stack};

/// Name prefixes of the kernel frames that tracing itself adds above a tracepoint, which are
/// hidden.
const TRACING: [&str; 5] = [
    "bpf_prog_",
    "bpf_get_",
    "bpf_trace_run",
    "__bpf_",
    "__traceiter_",
];

/// Turns thread snapshots into named stacks. It opens no file until it is given a mapping or asked
/// for a stack.
#[derive(Default)]
pub struct Symbolizer {
    spaces: FxHashMap<Pid, AddressSpace>,
    binaries: Binaries,
    kernel: Option<KernelSymbols>,
    interner: Interner,
    notes: ClosingNotes,
    pub(crate) interpreters: Vec<Box<dyn InterpreterFrames>>,
    pub(crate) keeper: MemoryKeeper,
    hides_stacks: bool,
}

/// A thread's registers and stack at one instant.
pub(crate) struct ThreadSnapshot<'a> {
    pub pid: Pid,
    /// The thread in a live run. `None` for a snapshot from a file, whose pid and tid are stale.
    pub live: Option<LiveThread>,
    /// The addresses of the kernel's frames, innermost first.
    pub kernel_frames: &'a [u64],
    /// The kernel's frames start inside an eBPF program.
    pub from_program: bool,
    /// The user addresses found by following frame pointers. Used as the whole user stack if
    /// `registers` is `None`.
    pub user_frames: &'a [u64],
    pub registers: Option<Registers>,
    /// A copy of the thread's stack, from the stack pointer up.
    pub bytes: &'a [u8],
    pub compat: bool,
}

impl Symbolizer {
    /// Names kernel frames from this kallsyms text and not the running kernel's, for data from
    /// another boot.
    pub fn use_kallsyms(&mut self, kallsyms: impl BufRead) -> std::io::Result<()> {
        self.kernel = Some(KernelSymbols::parse(kallsyms)?);
        Ok(())
    }

    /// Records a kernel module's address range. Call it after [`Self::use_kallsyms`].
    pub fn add_kernel_module(&mut self, code: std::ops::Range<u64>, name: &str) {
        self.kernel
            .iter_mut()
            .for_each(|kernel| kernel.add_module(code.clone(), name));
    }

    pub fn use_debuginfod(&mut self, server: Option<Debuginfod>) {
        self.binaries.server = server;
    }

    pub fn use_interpreters(&mut self, setup: &InterpreterSetup) {
        self.interpreters = setup.frames();
        self.keeper = setup.keeper.clone();
        self.hides_stacks = setup.hides_stacks;
    }

    pub(crate) fn map(&mut self, pid: Pid, mapped: MappedCode) {
        for interpreter in &mut self.interpreters {
            interpreter.note_mapping(&mapped.path);
        }
        self.spaces
            .entry(pid)
            .or_insert_with(|| AddressSpace::new(pid))
            .map(mapped, &mut self.binaries);
    }

    pub(crate) fn knows(&self, pid: Pid) -> bool {
        self.spaces.contains_key(&pid)
    }

    pub(crate) fn is_mapped(&self, pid: Pid, address: u64) -> bool {
        self.spaces
            .get(&pid)
            .is_some_and(|space| space.is_code(address))
    }

    /// Gives `child` a copy of its parent's address space. `when` is the wall-clock time, if known.
    pub(crate) fn fork(&mut self, parent: Pid, child: Pid, when: Option<SystemTime>) {
        let space = self
            .spaces
            .entry(parent)
            .or_insert_with(|| AddressSpace::new(parent))
            .fork(child, when);
        self.spaces.insert(child, space);
    }

    pub(crate) fn exec(&mut self, pid: Pid, when: Option<SystemTime>) {
        self.spaces
            .entry(pid)
            .or_insert_with(|| AddressSpace::new(pid))
            .exec(when, &mut self.notes);
    }

    pub(crate) fn exit(&mut self, pid: Pid) {
        if let Some(space) = self.spaces.remove(&pid) {
            space.close(&mut self.notes);
        }
        self.binaries.close_unmapped();
    }

    /// Call this after the last stack. Returns the frames that were named after their stacks were
    /// made.
    pub fn finish(&mut self) -> Vec<(Pid, Frame)> {
        for (_, space) in self.spaces.drain() {
            space.close(&mut self.notes);
        }
        self.interpreters.iter().for_each(|it| it.finish());
        std::mem::take(&mut self.notes.late)
    }

    pub(crate) fn stack(&mut self, thread: &ThreadSnapshot) -> Stack {
        self.push_kernel(thread);
        let mut unknown = None;
        let space = match self.spaces.get_mut(&thread.pid) {
            Some(space) => space,
            None => unknown.insert(AddressSpace::new(thread.pid)),
        };
        space.begin(thread.live);
        if let Some(live) = thread.live.filter(|_| !space.machines.is_empty()) {
            space.images = self.keeper.images(thread.pid, live.time);
        }
        let (binaries, frames) = (&mut self.binaries, &mut self.interner);
        let in_kernel = !thread.kernel_frames.is_empty();
        let mut cut = match thread.registers {
            // During an exec, the registers still belong to the old program, which is unmapped.
            Some(at) if in_kernel && thread.bytes.is_empty() && !space.is_code(at.ip) => None,
            Some(at) => StackWalk::new(at, thread.bytes, thread.user_frames, thread.compat)
                .run(space, binaries, frames),
            // A single address is a sample taken without a stack, so it is not marked as truncated.
            None => push_chain(thread.user_frames, false, space, binaries, frames)
                .filter(|_| thread.user_frames.len() > 1),
        };
        space.images = EventImages::default();
        space.report_machine_problems(self.hides_stacks, &mut self.notes);
        self.binaries.tick();
        for interpreter in &mut self.interpreters {
            cut = interpreter.add_to(&mut self.interner, cut);
        }
        self.interner.finish(cut)
    }

    /// A stack of only the instruction at `address`, if that is in a mapped file.
    pub(crate) fn place_in_file(&mut self, pid: Pid, address: u64) -> Option<Stack> {
        let space = self.spaces.get_mut(&pid)?;
        space.file_at(address)?;
        push_chain(
            &[address],
            false,
            space,
            &mut self.binaries,
            &mut self.interner,
        );
        self.binaries.tick();
        Some(self.interner.finish(None))
    }

    fn push_kernel(&mut self, thread: &ThreadSnapshot) {
        let mut in_tracer = thread.from_program;
        for (index, &address) in thread.kernel_frames.iter().enumerate() {
            let kernel = self.kernel.get_or_insert_with(KernelSymbols::running);
            let site = kernel.site(address, index > 0 || thread.from_program);
            let frame = &site.frames[0];
            in_tracer &= match &frame.symbol {
                Some(name) => TRACING.iter().any(|prefix| name.starts_with(prefix)),
                // An eBPF program has no symbol unless `bpf_jit_kallsyms` is on.
                None => index < 2,
            };
            if !in_tracer {
                self.interner.push(address, site);
            }
        }
    }
}
