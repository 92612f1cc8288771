//! Finds the asyncio task that a thread is running. The eBPF programs and the ptrace engine both run
//! this.
//!
//! From 3.14 the thread's state points to the task. Before that, the tasks of all threads are in the
//! dictionary `_asyncio._current_tasks`, which is looked up through `sys.modules` once.
//!
//! Either way a task is only a candidate until it is shown to be on this thread. A running coroutine
//! links its exception state to its caller's, and the last link is inside the thread's state.

use super::tasks::{NAME_WORDS, TaskSearch, UserMemory, runtime};

/// The most steps of one search.
pub const STEP_LIMIT: u32 = 8192;
/// `pthread_self` equals the thread pointer on x86-64, and is less than this many bytes below it on
/// arm64.
const THREAD_DATA: u64 = 4096;
/// Offsets of `ob_type` in any object, of a thread's interpreter, a module's dictionary, a
/// dictionary's size and keys, a string's length, a type's flags and a future's first callback.
const TYPE: u16 = 8;
const INTERPRETER: u16 = 16;
const MODULE_DICT: u16 = 16;
const DICT_USED: u16 = 16;
const DICT_KEYS: u16 = 32;
const LENGTH: u16 = 16;
const TYPE_FLAGS: u16 = 168;
const CALLBACK: u16 = 24;
/// Bits of a type's flags, and of a string's state.
const IS_INT: u64 = 1 << 24;
const IS_STR: u64 = 1 << 28;
const COMPACT_ASCII: u64 = 3 << 5;
/// A look-up that has failed is repeated at first, and then only at every so many events.
const EAGER_ATTEMPTS: u64 = 32;
const RETRY_EVERY: u64 = 256;

layouts! {
    /// Where a process keeps its threads and tasks. The search fills in the fields that start as 0.
    #[derive(Default)]
    pub struct AsyncioProcess {
        /// The address of the pointer to the first interpreter.
        pub interpreters: u64,
        /// The dictionary `_current_tasks`, once it has been found.
        pub current_tasks: u64,
        /// How many modules there were when `_asyncio` was last looked for, and how many events have
        /// done without it.
        pub modules_seen: u64,
        pub misses: u64,
        /// The task that forked this process. Its copy stays on the stack, but no loop runs it.
        pub forked_by: u64,
        pub layout: AsyncioLayout,
    }

    /// Field offsets in the structures of one CPython version. Fields that the version lacks are 0.
    #[derive(Default)]
    pub struct AsyncioLayout {
        pub minor: u16,
        pub interpreter_next: u16,
        pub interpreter_threads: u16,
        pub interpreter_modules: u16,
        pub thread_next: u16,
        pub thread_id: u16,
        pub thread_task: u16,
        /// The thread's pointer to the innermost exception state, and its own outermost one.
        pub thread_exceptions: u16,
        pub thread_own_exceptions: u16,
        pub coroutine_exceptions: u16,
        pub exceptions_previous: u16,
        /// A task's coroutine. The future that it awaits is the word before, and its name the word
        /// after.
        pub task_coroutine: u16,
        pub task_awaited_by: u16,
        /// The task in the callback that wakes it.
        pub callback_task: u16,
        pub ascii_data: u16,
        pub reserved: u16,
    }

    /// What is remembered about a thread from one event to the next.
    #[derive(Default)]
    pub struct AsyncioThread {
        /// Its `PyThreadState` in the main interpreter, or 0.
        pub state: u64,
        /// At how many events it has had none.
        pub misses: u64,
    }
}

mod step {
    pub const START: u64 = 0;
    pub const INTERPRETERS: u64 = 1;
    pub const THREADS: u64 = 2;
    pub const IN_THREAD: u64 = 3;
    pub const OPEN_DICT: u64 = 4;
    pub const MODULES: u64 = 5;
    pub const GLOBALS: u64 = 6;
    pub const TASKS: u64 = 7;
    pub const CANDIDATE: u64 = 8;
    pub const CHAIN: u64 = 9;
    pub const FOUND: u64 = 10;
}

pub struct AsyncioSearch<'a, M> {
    pub memory: M,
    pub process: &'a mut AsyncioProcess,
    pub thread: &'a mut AsyncioThread,
    pub thread_pointer: u64,
    pub at: &'a mut TaskSearch,
}

/// Counts a failure, and returns whether to try again this time.
#[inline(always)]
fn is_due(misses: &mut u64) -> bool {
    *misses = misses.wrapping_add(1);
    *misses < EAGER_ATTEMPTS || misses.is_multiple_of(RETRY_EVERY)
}

impl<M: UserMemory> AsyncioSearch<'_, M> {
    /// Call this first, then [`Self::advance`] until it returns false, and then [`Self::finish`].
    #[inline(always)]
    pub fn start(&mut self) {
        (self.at.step, self.at.left) = (step::START, 0);
    }

    #[inline(always)]
    pub fn advance(&mut self) -> bool {
        match self.at.step {
            step::START | step::THREADS => self.examine_thread(),
            step::INTERPRETERS => self.next_interpreter(),
            step::IN_THREAD => self.enter_thread(),
            step::OPEN_DICT => self.open_dict(),
            step::MODULES | step::GLOBALS | step::TASKS => self.next_entry(),
            step::CANDIDATE | step::CHAIN => self.follow_chain(),
            _ => false,
        }
    }

    /// Examines the state that the thread had last time, or the next one in the list.
    #[inline(always)]
    fn examine_thread(&mut self) -> bool {
        let (memory, layout, at) = (&self.memory, &self.process.layout, &mut *self.at);
        if at.step == step::START {
            at.thread = self.thread.state;
        }
        // A read that fails is slow.
        let id = match at.thread {
            0 => 0,
            thread => memory.word(thread, layout.thread_id),
        };
        if id != 0 && self.thread_pointer.wrapping_sub(id) < THREAD_DATA {
            (self.thread.state, at.step) = (at.thread, step::IN_THREAD);
            return true;
        }
        if at.step == step::THREADS {
            at.thread = memory.word(at.thread, layout.thread_next);
            return at.thread != 0;
        }
        (self.thread.state, at.step) = (0, step::INTERPRETERS);
        at.cursor = memory.word(self.process.interpreters, 0_u16);
        at.cursor != 0 && is_due(&mut self.thread.misses)
    }

    /// The main interpreter is the last in the list.
    #[inline(always)]
    fn next_interpreter(&mut self) -> bool {
        let (memory, layout, at) = (&self.memory, &self.process.layout, &mut *self.at);
        match memory.word(at.cursor, layout.interpreter_next) {
            0 => {
                at.thread = memory.word(at.cursor, layout.interpreter_threads);
                at.step = step::THREADS;
            }
            next => at.cursor = next,
        }
        true
    }

    #[inline(always)]
    fn enter_thread(&mut self) -> bool {
        let (memory, process, at) = (&self.memory, &mut *self.process, &mut *self.at);
        if process.layout.thread_task != 0 {
            at.found.address = memory.word(at.thread, process.layout.thread_task);
            at.step = step::CANDIDATE;
            return at.found.address != 0;
        }
        let outermost = at
            .thread
            .wrapping_add(process.layout.thread_own_exceptions.into());
        if memory.word(at.thread, process.layout.thread_exceptions) == outermost {
            return false;
        }
        (at.step, at.next_step) = (step::OPEN_DICT, step::TASKS);
        at.cursor = process.current_tasks;
        if at.cursor != 0 {
            return true;
        }
        let interpreter = memory.word(at.thread, INTERPRETER);
        at.cursor = memory.word(interpreter, process.layout.interpreter_modules);
        at.next_step = step::MODULES;
        let modules = memory.word(at.cursor, DICT_USED);
        core::mem::replace(&mut process.modules_seen, modules) != modules
            || is_due(&mut process.misses)
    }

    /// Moves `cursor` from a dictionary to the end of its entries.
    #[inline(always)]
    fn open_dict(&mut self) -> bool {
        let (memory, at) = (&self.memory, &mut *self.at);
        let keys = memory.word(at.cursor, DICT_KEYS);
        memory.read(keys.wrapping_add(8), &mut at.window, 32);
        // The entries follow the hash table. Each ends with a key and a value.
        let start = if self.process.layout.minor <= 10 {
            let slots = at.window[0];
            (at.left, at.stride) = (at.window[3], 24);
            (slots << (u64::from(slots > 0xff) + u64::from(slots > 0xffff))).wrapping_add(40)
        } else {
            let has_hashes = at.window[0] >> 16 & 0xff == 0;
            (at.left, at.stride) = (at.window[2], if has_hashes { 24 } else { 16 });
            (1 << (at.window[0] >> 8 & 31)) + 32
        };
        at.cursor = keys
            .wrapping_add(start)
            .wrapping_add(at.left.wrapping_mul(at.stride));
        at.step = at.next_step;
        true
    }

    /// Examines a dictionary's entries from the last, which is the newest.
    #[inline(always)]
    fn next_entry(&mut self) -> bool {
        let (memory, at) = (&self.memory, &mut *self.at);
        if at.left == 0 || !memory.read(at.cursor.wrapping_sub(16), &mut at.window, 16) {
            return false;
        }
        (at.left, at.cursor) = (at.left - 1, at.cursor.wrapping_sub(at.stride));
        let (key, value) = (at.window[0], at.window[1]);
        if value == 0 {
            return true;
        }
        if at.step == step::TASKS {
            (at.found.address, at.step) = (value, step::CANDIDATE);
            return true;
        }
        let word = |text: &[u8; 8]| u64::from_le_bytes(*text);
        let (len, first, second) = match at.step {
            step::MODULES => (8, word(b"_asyncio"), 0),
            _ => (14, word(b"_current"), word(b"_tasks\0\0")),
        };
        if memory.word(key, LENGTH) != u64::from(len) {
            return true;
        }
        at.window[1] = 0;
        let text = key.wrapping_add(self.process.layout.ascii_data.into());
        memory.read(text, &mut at.window, len);
        if at.window[0] != first || at.window[1] != second {
            return true;
        }
        if at.step == step::MODULES {
            (at.cursor, at.next_step) = (memory.word(value, MODULE_DICT), step::GLOBALS);
        } else {
            (at.cursor, at.next_step) = (value, step::TASKS);
            self.process.current_tasks = value;
        }
        at.step = step::OPEN_DICT;
        true
    }

    /// Follows one link from the candidate's coroutine towards the thread that is running it.
    #[inline(always)]
    fn follow_chain(&mut self) -> bool {
        let (memory, layout, at) = (&self.memory, &self.process.layout, &mut *self.at);
        if at.step == step::CANDIDATE {
            let coroutine = memory.word(at.found.address, layout.task_coroutine);
            at.link = coroutine.wrapping_add(layout.coroutine_exceptions.into());
        }
        at.link = memory.word(at.link, layout.exceptions_previous);
        let is_ours = at.link == at.thread.wrapping_add(layout.thread_own_exceptions.into());
        at.step = match at.link {
            _ if is_ours && at.found.address != self.process.forked_by => step::FOUND,
            0 => step::TASKS,
            _ => step::CHAIN,
        };
        at.step != step::FOUND
    }

    /// Completes `found`, and returns whether the thread is running a task.
    #[inline(always)]
    pub fn finish(&mut self) -> bool {
        if self.at.step != step::FOUND {
            return false;
        }
        let task = self.at.found.address;
        let waiter = self.waiter_of(task);
        let (memory, layout) = (&self.memory, &self.process.layout);
        let (found, window) = (&mut self.at.found, &mut self.at.window);
        (found.runtime, found.related_address) = (runtime::ASYNCIO, waiter);
        (found.number, found.name_len) = name_of(memory, layout, task, window, &mut found.name);
        (found.related_number, found.related_name_len) =
            name_of(memory, layout, waiter, window, &mut found.related_name);
        true
    }

    /// The one task that awaits `task`, or 0. Before 3.14 that shows only in a direct `await`.
    #[inline(always)]
    fn waiter_of(&self, task: u64) -> u64 {
        let (memory, layout) = (&self.memory, &self.process.layout);
        let is_recorded = layout.task_awaited_by != 0;
        let mut waiter = memory.word(
            task,
            if is_recorded {
                layout.task_awaited_by
            } else {
                CALLBACK
            },
        );
        if waiter != 0 && !is_recorded {
            waiter = memory.word(waiter, layout.callback_task);
        }
        let is_waiter = waiter != 0
            && memory.word(waiter, TYPE) == memory.word(task, TYPE)
            && (is_recorded || memory.word(waiter, layout.task_coroutine.wrapping_sub(8)) == task);
        if is_waiter { waiter } else { 0 }
    }
}

/// Returns a task's number, or else copies the start of its name and returns the name's length. From
/// 3.12 a task holds only the number of its default name, until that name is asked for.
#[inline(always)]
fn name_of(
    memory: &impl UserMemory,
    layout: &AsyncioLayout,
    task: u64,
    window: &mut [u64; 4],
    text: &mut [u64; NAME_WORDS],
) -> (u64, u16) {
    *text = [0; NAME_WORDS];
    if task == 0 {
        return (0, 0);
    }
    let name = memory.word(task, layout.task_coroutine.wrapping_add(8));
    // The type; then a string's length, hash and state, or an integer's size and 30-bit digits.
    memory.read(name.wrapping_add(TYPE.into()), window, 32);
    let flags = memory.word(window[0], TYPE_FLAGS);
    if flags & IS_INT != 0 && layout.minor >= 12 {
        let (low, high) = (window[2] & 0xffff_ffff, window[2] >> 32);
        return match window[1] >> 3 {
            1 => (low, 0),
            2 => (high << 30 | low, 0),
            _ => (0, 0),
        };
    }
    let len = window[1].min(u16::MAX.into()) as u16;
    let is_read = flags & IS_STR != 0
        && window[3] & COMPACT_ASCII == COMPACT_ASCII
        && memory.read(name.wrapping_add(layout.ascii_data.into()), text, len);
    (0, if is_read { len } else { 0 })
}

#[cfg(not(target_arch = "bpf"))]
impl<M: UserMemory> AsyncioSearch<'_, M> {
    /// Runs the whole search, and returns whether `found` has a task.
    pub fn run(mut self) -> bool {
        self.start();
        (0..STEP_LIMIT).all(|_| self.advance());
        self.finish()
    }
}
