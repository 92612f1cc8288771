//! The offsets that lead to asyncio's tasks, for each CPython version. x86-64 and arm64 agree.

use rtrace_ebpf::runtimes::{asyncio::AsyncioLayout, python::PythonLayout};

use crate::{elf::file::Elf, runtimes::memory::Fields};

pub const UNKNOWN: &str = "its version of Python keeps them in a way that is not known";

/// Offsets in a coroutine. Generators and asynchronous generators have the same ones.
#[derive(Clone, Copy)]
pub struct CoroutineLayout {
    /// The frame itself from 3.11, and before that a pointer to it.
    pub frame: u64,
    /// From 3.11, a byte that says whether the coroutine is running.
    pub state: u64,
}

impl CoroutineLayout {
    pub fn of(minor: u16) -> Self {
        let (frame, state) = match minor {
            ..=10 => (16, 0),
            11 => (80, 75),
            _ => (72, 67),
        };
        Self { frame, state }
    }
}

/// Offsets in `_asyncio.Task`.
#[derive(Clone, Copy)]
pub struct TaskLayout {
    /// An `int` that is 0 until the task is done.
    pub state: u64,
    pub coroutine: u64,
}

impl TaskLayout {
    /// No header describes a task, and bug-fix releases have added fields to it. So a layout is
    /// known by the version together with the size of the struct.
    pub fn of(minor: u16, size: u64) -> Option<Self> {
        let (state, coroutine) = match (minor, size) {
            (9 | 10, 184) => (80, 152),
            (10, 192) => (88, 160),
            (11 | 12, 176) => (88, 136),
            (13, 144) => (96, 120),
            (14, 168) => (104, 128),
            _ => return None,
        };
        Some(Self { state, coroutine })
    }
}

/// The offset of `sys.modules` in an interpreter's state. `description` is the start of `_PyRuntime`.
pub fn modules_offset(minor: u16, description: &Fields) -> Option<u64> {
    match minor {
        9 | 10 => Some(856),
        11 => Some(888),
        12 => Some(944),
        13 => description.word(88),
        14 => description.word(96),
        _ => None,
    }
}

/// From 3.14, each thread links its tasks in a list, and `_asyncio` describes that for debuggers.
#[derive(Clone, Copy)]
pub struct TaskLists {
    /// The offset of a task's links.
    pub node: u64,
    /// The offset of the list's head in an interpreter's state, and in a thread's.
    pub in_interpreter: u64,
    pub in_thread: u64,
}

impl TaskLists {
    /// `None` unless the file holds the `_asyncio` of 3.14 or later.
    pub fn of(elf: &Elf) -> Option<Self> {
        let described = Fields(elf.read(".AsyncioDebug")?);
        Some(Self {
            node: described.word(48)?,
            in_interpreter: described.word(64)?,
            in_thread: described.word(96)?,
        })
    }
}

/// The offsets with which the engines find a thread's task. They check what they find, so a release
/// that has other offsets gives no task.
pub fn current_task_layout(frames: &PythonLayout, interpreter_modules: u16) -> AsyncioLayout {
    let minor = frames.minor;
    let (thread_exceptions, thread_own_exceptions, coroutine_exceptions, task_coroutine) =
        match minor {
            ..=9 => (144, 112, 64, 152),
            10 => (144, 112, 56, 160),
            11 => (120, 320, 48, 136),
            12 => (104, 256, 40, 136),
            13 => (120, 256, 40, 120),
            14.. => (120, 256, 40, 128),
        };
    let (thread_task, task_awaited_by) = if minor >= 14 { (872, 96) } else { (0, 0) };
    AsyncioLayout {
        minor,
        interpreter_next: frames.interpreter_next,
        interpreter_threads: frames.interpreter_threads,
        interpreter_modules,
        thread_next: frames.thread_next,
        thread_id: frames.thread_id,
        thread_task,
        thread_exceptions,
        thread_own_exceptions,
        coroutine_exceptions,
        exceptions_previous: if minor <= 10 { 24 } else { 8 },
        task_coroutine,
        task_awaited_by,
        callback_task: if minor == 9 { 16 } else { 24 },
        ascii_data: frames.ascii_data,
        reserved: 0,
    }
}
