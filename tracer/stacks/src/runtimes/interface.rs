//! What a language runtime can implement.
//!
//! A [`Runtime`] has no state. It recognises files, and returns an object that does the work. Which
//! kind of object depends on where the runtime's frames are:
//!
//! - Compiled into the file, which has its own tables for them: a [`FunctionTable`], one per file.
//! - On the thread's stack, in generated code: a [`VirtualMachine`], one per process.
//! - On the heap, so that the engine must walk them at the event: an [`InterpreterFinder`] and an
//!   [`InterpreterFrames`], one of each per run.
//!
//! A runtime that schedules tasks of its own also has a [`TaskLister`].

use std::{
    cell::RefCell,
    ops::Range,
    path::Path,
    rc::Rc,
    sync::{Arc, OnceLock},
};

use rtrace_ebpf::{record::Header, runtimes::InterpreterProcess, stack::Registers};

use super::{
    conventions::CodeConventions, groups::TaskGroups, locks::RuntimeLocks, memory::ProcessMemory,
};
use crate::{
    elf::{file::Elf, rule::UnwindRule},
    intern::Interner,
    live::LiveThread,
    site::Site,
};
use rtrace_kernel::{mappings::MappedCode, memory::MemoryImage};
use rtrace_model::{Frame, Pid, TaskRuntime, Truncation};

/// A language runtime. Each one overrides only the methods that apply to it.
pub trait Runtime {
    /// The runtime's name in notices.
    fn name(&self) -> &'static str;

    /// The rules of this file's machine code, if it is the runtime's and does not follow C's.
    fn conventions(&self, _elf: &Elf) -> Option<&'static CodeConventions> {
        None
    }

    /// The language's name, if this file holds the runtime and its objects bypass `malloc`.
    fn own_heap(&self, _file_name: &str, _elf: &Elf) -> Option<&'static str> {
        None
    }

    /// How the user can make the runtime name the code that it generates.
    fn jit_advice(&self) -> Option<JitAdvice> {
        None
    }

    /// The reader of the runtime's own locks, if this file of process `pid` holds the runtime.
    fn locks(&self, _pid: Pid, _mapped: &MappedCode) -> Option<Box<dyn RuntimeLocks>> {
        None
    }

    /// `Ok(None)` if the file is not the runtime's. An error says why its table is not understood.
    fn function_table(&self, _elf: &Elf) -> Result<Option<Box<dyn FunctionTable>>, &'static str> {
        Ok(None)
    }

    /// Whether the file at this path is the runtime's virtual machine.
    fn is_virtual_machine(&self, _path: &Path) -> bool {
        false
    }

    /// Whether the virtual machine moves what its frames point to, so that the earliest copy of its
    /// memory after an event can say more than a later one. See [`PendingFrame::next_image`].
    fn needs_early_images(&self) -> bool {
        false
    }

    /// Called for each file that process `pid` maps. Returns `Some` if the file is the runtime's
    /// virtual machine.
    fn virtual_machine(&self, _pid: Pid, _file: &Rc<dyn MappedLibrary>) -> Option<SharedMachine> {
        None
    }

    /// The part that recognises the runtime in processes, so that the engine can read at each event
    /// which task a thread is running.
    fn task_finder(&self) -> Option<Box<dyn InterpreterFinder>> {
        None
    }

    /// The part that lists the tasks which the runtime has suspended.
    fn task_lister(&self) -> Option<Box<dyn TaskLister>> {
        None
    }

    /// A guess, from a mapped file's path alone, that the process runs this interpreter. rtrace then
    /// prefers an engine that can walk frames at the event.
    fn suggests_interpreter(&self, _path: &Path) -> bool {
        false
    }

    /// The part that recognises this interpreter in processes, for the engine.
    fn interpreter_finder(&self) -> Option<Box<dyn InterpreterFinder>> {
        None
    }

    /// The part that reads the frames which the engine walked. With `keeps_native_frames`, it does
    /// not hide the interpreter's own C frames.
    fn interpreter_frames(
        &self,
        _keeps_native_frames: bool,
        _why_missing: MissingReason,
    ) -> Option<Box<dyn InterpreterFrames>> {
        None
    }
}

#[derive(Clone, Copy)]
pub struct JitAdvice {
    /// A process runs the runtime if it maps a file whose name starts with one of these.
    pub file_prefixes: &'static [&'static str],
    /// The flags or settings that make the runtime write a perf map or a jitdump.
    pub remedy: &'static str,
}

/// A runtime's own table of the functions in one file. Addresses are as the file was linked.
pub trait FunctionTable {
    /// Describes the instruction at `address`. The table may read more of `elf` to do so.
    fn describe(&self, address: u64, elf: &Elf) -> Option<DescribedCode>;

    /// Calls `visit` with the name and the code of each function.
    fn for_each_function(&self, visit: &mut dyn FnMut(&[u8], Range<u64>));

    /// About how many bytes of memory the table takes.
    fn weight(&self) -> usize;
}

pub struct DescribedCode {
    /// The function and those inlined into it, innermost first, with only names and lines.
    pub frames: Vec<Frame>,
    /// `None` if the file's ordinary unwind tables apply.
    pub rule: Option<UnwindRule>,
    /// The addresses of the whole function.
    pub function: Range<u64>,
}

/// A file as one process has mapped it.
pub trait MappedLibrary {
    fn file_name(&self) -> &str;

    /// The address at which the mapping starts.
    fn start(&self) -> u64;

    /// Where the function or variable of this name lies in the process. `family` is the process and
    /// its nearest ancestors, through which the file may have to be opened again.
    fn symbol(&self, name: &'static str, family: &[Pid]) -> Option<Range<u64>>;

    /// The bytes that the file has for the function or constant of this name, up to 64 KiB.
    fn contents(&self, name: &'static str, family: &[Pid]) -> Option<Vec<u8>>;

    /// Reads up to `len` bytes at an offset in the file.
    fn read(&self, offset: u64, len: usize, family: &[Pid]) -> Option<Vec<u8>>;
}

/// A forked child shares its parent's virtual machine until it calls exec or exits.
pub type SharedMachine = Rc<RefCell<dyn VirtualMachine>>;

/// Unwinds and names a virtual machine's frames, by reading the memory of its live process.
pub trait VirtualMachine {
    /// Called for every frame of the process's stacks. Returns the functions at `frame` and the
    /// registers of their caller, or `None` to leave the frame to the native unwinder.
    fn unwind(&mut self, frame: &PendingFrame) -> Option<(Rc<Site>, Caller)>;

    /// Called if [`Self::unwind`] left a frame that is in a file, with what the file says of it.
    /// This is for a virtual machine that has its interpreter or its routines in its own binary.
    fn revise(&mut self, _frame: &PendingFrame, _native: &Rc<Site>) -> Option<(Rc<Site>, Caller)> {
        None
    }

    /// Whether this virtual machine goes on when the process maps `file`, which is of the same
    /// runtime. If not, a new one replaces it.
    fn outlasts(&self, _file: &dyn MappedLibrary) -> bool {
        false
    }

    /// Why the virtual machine's frames cannot be read. Each reason is returned once.
    fn take_problem(&mut self) -> Option<String>;

    /// What the user can do about the problem.
    fn remedy(&self) -> Option<String> {
        None
    }

    /// Whether its frames say what a thread waits for, so that they are missed even in a run that
    /// shows no stacks.
    fn explains_waits(&self) -> bool {
        true
    }

    /// Whether the process ended before the memory behind some stack could be read.
    fn is_gone(&self) -> bool;
}

/// The frame that the unwinder has reached.
pub struct PendingFrame<'a> {
    pub thread: LiveThread,
    /// The process and its nearest ancestors.
    pub family: &'a [Pid],
    /// A recent copy of the process's memory, to read if the process has exited.
    pub image: Option<&'a MemoryImage>,
    /// The earliest copy that was made after the event.
    pub next_image: Option<&'a MemoryImage>,
    pub native: NativeView<'a>,
    pub registers: Registers,
    /// The instruction pointer is a return address.
    pub returns: bool,
    /// The instruction pointer is in a mapped file, and not in generated code.
    pub is_in_file: bool,
}

/// The registers in the calling frame, or why they cannot be found.
pub type Caller = Result<Registers, Truncation>;

/// What the native unwinder knows about a thread.
#[derive(Clone, Copy)]
pub struct NativeView<'a> {
    /// Reads a word from the copy of the thread's stack.
    pub read: &'a dyn Fn(u64) -> Result<u64, Truncation>,
    pub is_code: &'a dyn Fn(u64) -> bool,
}

/// Why an interpreter's frames may be missing, to be shown if they are. The first reason is kept.
pub type MissingReason = Arc<OnceLock<String>>;

/// Recognises an interpreter when a process maps it. This runs on the drain thread, so that the
/// engine knows of the interpreter before it has run much code, and must therefore be quick.
pub trait InterpreterFinder: Send {
    /// `Ok(None)` if the file is not the interpreter. An error says why it is not understood.
    fn find(&mut self, pid: Pid, mapped: &MappedCode)
    -> Result<Option<InterpreterProcess>, String>;
}

/// Collects the frames that the engine walked at each event, and puts them among the native ones.
pub trait InterpreterFrames {
    /// Called for each file that any process maps.
    fn note_mapping(&mut self, path: &Path);

    /// Called for each record of any interpreter. These come before their event's snapshot.
    fn observe(&mut self, header: &Header, body: &[u8]);

    /// Selects the frames that belong to the snapshot with this header, for [`Self::add_to`].
    fn select(&mut self, snapshot: &Header);

    /// Adds the selected frames to a stack, which may be unwound more than once. `cut` says why the
    /// native stack is incomplete, and the result says the same of the merged stack.
    fn add_to(&mut self, native: &mut Interner, cut: Option<Truncation>) -> Option<Truncation>;

    /// Called after the last stack, to raise any notice about the whole run.
    fn finish(&self);
}

/// Lists a runtime's waiting tasks, by reading the memory of a live process.
pub trait TaskLister {
    fn runtime(&self) -> TaskRuntime;

    /// Adds each waiting task to `groups`, and returns whether the process has this runtime at all.
    /// An error says why the tasks cannot be read, and the groups are then discarded.
    fn list(
        &mut self,
        memory: &ProcessMemory<'_>,
        mappings: &[MappedCode],
        groups: &mut TaskGroups<'_>,
    ) -> Result<bool, String>;
}
