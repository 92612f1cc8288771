//! Walks a CPython thread's frames, which are on the heap and so must be read when the event
//! happens. The eBPF programs and the ptrace engine both run this.
//!
//! A thread has a state, with frames of its own, in each sub-interpreter that it has entered, and a
//! process can have several copies of CPython. The walk sends the frames of all of them.
//!
//! Each frame is a record, sent before the event's snapshot, and refers to its code object by a
//! fingerprint. The code object's name, file and line table are sent first, unless they were sent
//! recently. The loader cannot read them itself: by then the object may be freed, or the process
//! gone.

/// The most frames in one walk. CPython's default recursion limit is 1,000.
pub const FRAME_LIMIT: u32 = 1024;
/// The most interpreters and thread states to examine when searching for one thread.
pub const SEARCH_LIMIT: u32 = 8192;
/// The most copies of CPython in one process.
pub const RUNTIMES_LIMIT: usize = 4;
/// A code object is sent again after this many nanoseconds, so the loader may forget older ones.
pub const CODE_KEPT_FOR: u64 = 2_000_000_000;
/// How many code objects the eBPF programs can remember having sent.
pub const SENT_CODE_SLOTS: u32 = 1 << 15;
/// The most bytes of a name or a line table.
pub const PART_LIMIT: u32 = 64 << 10;
/// The anchor of a frame in CPython 3.9, which keeps nothing of it on the native stack.
pub const UNANCHORED: u64 = u64::MAX;

/// How many words are read at once. The needed fields lie within this many words of a frame's
/// start, or of [`CODE_START`] in a code object.
pub const WINDOW: usize = 16;
pub const CODE_START: u16 = 32;

/// Offsets of `ob_type` in any object, the length of a `str` or `bytes` (the hash follows it), a
/// `str`'s state bits, and the data of a `bytes`.
const TYPE: u64 = 8;
const LENGTH: u64 = 16;
const STATE: u64 = 32;
const BYTES_DATA: u64 = 32;
/// A frame whose `owner` is at least this only marks where C called the interpreter.
const OWNED_BY_C: u8 = 3;
/// `pthread_self` equals the thread pointer on x86-64, and is less than this many bytes below it on
/// arm64.
const THREAD_DATA: u64 = 4096;

layouts! {
    /// The copies of CPython in a process. Unused entries are zeroed, and come last.
    pub struct PythonProcess {
        pub runtimes: [PythonRuntime; RUNTIMES_LIMIT],
    }

    /// Where one copy of CPython keeps its threads.
    #[derive(Default)]
    pub struct PythonRuntime {
        /// The address of the pointer to the first interpreter.
        pub interpreters: u64,
        /// The address of `PyCode_Type`.
        pub code_type: u64,
        pub layout: PythonLayout,
    }

    /// Field offsets in the structures of one CPython version. Fields that the version lacks are 0.
    #[derive(Default, PartialEq)]
    pub struct PythonLayout {
        pub minor: u16,
        pub interpreter_next: u16,
        pub interpreter_threads: u16,
        pub thread_next: u16,
        pub thread_id: u16,
        pub thread_frame: u16,
        /// The thread's `CFrame` pointer. Each call of the interpreter has a `CFrame` on the native
        /// stack.
        pub thread_c_frame: u16,
        pub c_frame_current: u16,
        pub c_frame_previous: u16,
        pub frame_back: u16,
        pub frame_code: u16,
        /// The current instruction: a pointer if `code_bytecode` is set, and otherwise an `int`.
        pub frame_instruction: u16,
        /// A one-byte field: `is_entry` in 3.11, and `owner` in later versions.
        pub frame_mark: u16,
        pub code_name: u16,
        pub code_file: u16,
        pub code_lines: u16,
        pub code_first_line: u16,
        pub code_bytecode: u16,
        /// Where the characters of a compact string start.
        pub ascii_data: u16,
        pub unicode_data: u16,
    }

    /// One Python frame. Frames are sent innermost first. The header's `code` is the kind of the
    /// event, and its `flags` are Python's minor version.
    pub struct PythonFrame {
        /// The fingerprint of the code object, or 0 if the frame only marks a call from C.
        pub code: u64,
        /// If not 0, this frame was called from C, by the native frame that contains this stack
        /// address.
        pub anchor: u64,
        pub instruction: i32,
        pub index: u16,
        /// 0, or one of [`ending`].
        pub ending: u16,
    }

    /// A part of a code object. Its bytes follow.
    pub struct CodePart {
        pub code: u64,
        pub first_line: i32,
        /// The length in bytes, or 0 if the part could not be read.
        pub len: u32,
        /// One of [`part`].
        pub part: u32,
        /// Bytes per character.
        pub width: u32,
    }

    /// The mutable state of a walk. It is kept off the eBPF stack, as Linux 6.1 allows 512 bytes
    /// for a whole chain of calls, and rounds each frame up to a multiple of 32.
    pub struct WalkState {
        pub thread_pointer: u64,
        pub runtime: PythonRuntime,
        /// The index of the next runtime to search.
        pub next_runtime: u32,
        /// How many frames have been sent.
        pub sent: u32,
        /// The [`ending`] of a thread state's outermost frame.
        pub ending: u32,
        /// Not 0 while `thread` is the state that was found last time, and not one from a list.
        pub is_guess: u32,
        /// The next interpreter to search.
        pub interpreter: u64,
        pub thread: u64,
        pub frame: u64,
        pub c_frame: u64,
        pub found: PythonFrame,
        pub part: CodePart,
        pub window: [u64; WINDOW],
    }
}

/// Kinds of record, from [`OF_INTERPRETERS`](crate::stack::kind::OF_INTERPRETERS).
pub mod kind {
    /// A [`PythonFrame`](super::PythonFrame).
    pub const FRAME: u16 = 38;
    /// A [`CodePart`](super::CodePart).
    pub const CODE: u16 = 39;
}

pub mod ending {
    /// The frame is the last of the walk.
    pub const WALK: u16 = 1;
    /// The frame is the last of its thread state. The walk goes on, and ends with an empty frame.
    pub const THREAD_STATE: u16 = 2;
}

pub mod part {
    pub const NAME: u32 = 0;
    pub const FILE: u32 = 1;
    pub const LINES: u32 = 2;
}

/// The process that is read, and where its records go.
pub trait PythonHost {
    /// Reads `len` bytes at `address` into `to`. On failure, zeroes them and returns false.
    fn read<const WORDS: usize>(&self, address: u64, to: &mut [u64; WORDS], len: u16) -> bool;
    fn was_sent(&self, code: u64) -> bool;
    fn note_sent(&self, code: u64);
    /// Sends `part` followed by the bytes at `address`. Returns whether that succeeded.
    fn send_part(&self, part: &CodePart, address: u64) -> bool;
    fn send_frame(&self, minor: u16, frame: &PythonFrame) -> bool;

    #[inline(always)]
    fn word(&self, address: u64, offset: impl Into<u64>) -> u64 {
        let mut word = [0];
        self.read(address.wrapping_add(offset.into()), &mut word, 8);
        word[0]
    }
}

pub struct PythonWalk<'a, H> {
    pub host: H,
    process: &'a PythonProcess,
    pub at: &'a mut WalkState,
}

#[inline(always)]
fn field(window: &[u64; WINDOW], offset: u16) -> u64 {
    // `%` compiles to a mask. The verifier of Linux 6.1 cannot follow the compiler's own bounds
    // check.
    window[usize::from(offset / 8) % WINDOW] >> (offset % 8 * 8)
}

impl<'a, H: PythonHost> PythonWalk<'a, H> {
    /// Starts a walk. `at` must hold the thread pointer and, in `thread`, the thread state found
    /// last time or 0. Call [`Self::advance`] next.
    #[inline(always)]
    pub fn new(host: H, process: &'a PythonProcess, at: &'a mut WalkState) -> Self {
        at.runtime = process.runtimes[0];
        at.interpreter = host.word(at.runtime.interpreters, 0_u16);
        (at.frame, at.c_frame, at.sent, at.next_runtime) = (0, 0, 0, 1);
        (at.ending, at.is_guess) = (ending::WALK.into(), 1);
        let second = host.word(at.interpreter, at.runtime.layout.interpreter_next);
        if second | process.runtimes[1].interpreters != 0 {
            (at.ending, at.thread) = (ending::THREAD_STATE.into(), 0);
        }
        Self { host, process, at }
    }

    /// Examines one thread state or sends one frame, and returns whether to continue. At the end,
    /// `thread` is the state to try first next time, or 0.
    #[inline(always)]
    pub fn advance(&mut self) -> bool {
        if self.at.frame != 0 {
            if !self.read_frame() {
                return false;
            }
        } else if self.search() {
            return true;
        } else if self.at.sent == 0 {
            return false;
        } else {
            let end = &mut self.at.found;
            (end.code, end.anchor, end.ending) = (0, 0, ending::WALK);
        }
        self.at.found.index = self.at.sent as u16;
        self.at.sent = self.at.sent.wrapping_add(1);
        if self.at.found.ending == ending::THREAD_STATE {
            self.at.thread = 0;
        }
        self.host
            .send_frame(self.at.runtime.layout.minor, &self.at.found)
            && self.at.found.ending != ending::WALK
            && self.at.sent < FRAME_LIMIT
    }

    /// Examines one thread state, and sets `frame` if it is the traced thread's. Returns false if
    /// there are no more states.
    #[inline(always)]
    fn search(&mut self) -> bool {
        if self.at.thread == 0 && self.at.interpreter == 0 {
            let next = self.at.next_runtime as usize;
            self.at.next_runtime = self.at.next_runtime.wrapping_add(1);
            let runtime = &self.process.runtimes[next % RUNTIMES_LIMIT];
            if next == RUNTIMES_LIMIT || runtime.interpreters == 0 {
                return false;
            }
            self.at.runtime = *runtime;
            self.at.interpreter = self.host.word(self.at.runtime.interpreters, 0_u16);
            return true;
        }
        let (host, layout) = (&self.host, &self.at.runtime.layout);
        if self.at.thread == 0 {
            self.at.is_guess = 0;
            self.at.thread = host.word(self.at.interpreter, layout.interpreter_threads);
            self.at.interpreter = host.word(self.at.interpreter, layout.interpreter_next);
            return true;
        }
        let id = host.word(self.at.thread, layout.thread_id);
        if id != 0 && self.at.thread_pointer.wrapping_sub(id) < THREAD_DATA {
            if layout.thread_c_frame != 0 {
                self.at.c_frame = host.word(self.at.thread, layout.thread_c_frame);
            }
            self.at.frame = match layout.thread_frame {
                0 => host.word(self.at.c_frame, layout.c_frame_current),
                offset => host.word(self.at.thread, offset),
            };
            if self.at.frame != 0 {
                return true;
            }
        }
        self.at.thread = if self.at.is_guess != 0 {
            0
        } else {
            host.word(self.at.thread, layout.thread_next)
        };
        true
    }

    /// Describes one frame in `found` and moves to its caller. Returns whether it could be read.
    #[inline(always)]
    fn read_frame(&mut self) -> bool {
        let (layout, here) = (&self.at.runtime.layout, self.at.frame);
        let len = layout.frame_instruction.max(layout.frame_mark) | 7;
        if !self
            .host
            .read(here, &mut self.at.window, len.saturating_add(1))
        {
            return false;
        }
        self.at.frame = field(&self.at.window, layout.frame_back);
        // From 3.14 the low bits are tags.
        let code = field(&self.at.window, layout.frame_code) & !7;
        let mark = field(&self.at.window, layout.frame_mark) as u8;
        self.at.found = PythonFrame {
            code: 0,
            anchor: 0,
            instruction: field(&self.at.window, layout.frame_instruction) as i32,
            index: 0,
            ending: if self.at.frame == 0 {
                self.at.ending as u16
            } else {
                0
            },
        };
        if layout.code_bytecode != 0 {
            let bytecode = code.wrapping_add(layout.code_bytecode.into());
            self.at.found.instruction = self.at.found.instruction.wrapping_sub(bytecode as i32);
        }
        if layout.minor >= 12 && mark >= OWNED_BY_C {
            self.at.found.anchor = here;
        } else {
            self.at.found.code = self.identify(code);
            if self.at.found.code == 0 {
                return false;
            }
            let layout = &self.at.runtime.layout;
            if layout.minor == 9 {
                self.at.found.anchor = UNANCHORED;
            } else if layout.minor == 10 || layout.minor == 11 && mark != 0 {
                self.at.found.anchor = self.at.c_frame;
                self.at.c_frame = self.host.word(self.at.c_frame, layout.c_frame_previous);
            }
        }
        true
    }

    /// Returns the fingerprint of the code object at `code`, and sends the object if necessary.
    /// Returns 0 if there is no code object there.
    #[inline(always)]
    fn identify(&mut self, code: u64) -> u64 {
        let (host, layout, window) = (&self.host, &self.at.runtime.layout, &mut self.at.window);
        let len = layout.code_lines.wrapping_add(8).wrapping_sub(CODE_START);
        if !host.read(code.wrapping_add(CODE_START.into()), window, len) {
            return 0;
        }
        let of_code = |offset: u16| field(window, offset.wrapping_sub(CODE_START));
        let (name, file, lines) = (
            of_code(layout.code_name),
            of_code(layout.code_file),
            of_code(layout.code_lines),
        );
        let first_line = of_code(layout.code_first_line) as i32;
        self.at.part.first_line = first_line;

        // Addresses alone are not enough: the allocator gives a new function the same addresses as
        // one that was just freed. So lengths, hashes and a little of the contents are mixed in
        // too.
        let mix = |hash: u64, word: u64| {
            (hash ^ word)
                .wrapping_mul(0x9e37_79b9_7f4a_7c15)
                .rotate_left(29)
        };
        let mut hash = mix(mix(mix(mix(code, name), file), lines), first_line as u64);
        host.read(lines.wrapping_add(LENGTH), window, 24);
        hash = mix(mix(mix(hash, window[0]), window[1]), window[2]);
        hash = self.with_string(hash, name, mix);
        hash = self.with_string(hash, file, mix) | 1;

        let host = &self.host;
        if host.was_sent(hash) {
            return hash;
        }
        if host.word(code, TYPE) != self.at.runtime.code_type {
            return 0;
        }
        let part = &mut self.at.part;
        (part.code, part.part, part.width) = (hash, part::LINES, 1);
        part.len = host.word(lines, LENGTH).min(PART_LIMIT.into()) as u32;
        let has_lines = host.send_part(&self.at.part, lines.wrapping_add(BYTES_DATA));
        let has_file = self.send_string(part::FILE, file);
        if self.send_string(part::NAME, name) && has_file && has_lines {
            self.host.note_sent(self.at.part.code);
        }
        self.at.part.code
    }

    /// Mixes a string's length and cached hash into `hash`. If Python has not hashed the string,
    /// its last eight bytes are used, since generated names differ at the end.
    #[inline(always)]
    fn with_string(&mut self, hash: u64, string: u64, mix: impl Fn(u64, u64) -> u64) -> u64 {
        let window = &mut self.at.window;
        self.host.read(string.wrapping_add(LENGTH), window, 16);
        let end = string.wrapping_add(window[0]).wrapping_sub(8);
        let contents = match window[1] {
            u64::MAX => self.host.word(end, self.at.runtime.layout.ascii_data),
            hashed => hashed,
        };
        mix(mix(hash, window[0]), contents)
    }

    #[inline(always)]
    fn send_string(&mut self, which: u32, string: u64) -> bool {
        const COMPACT: u64 = 1 << 5;
        const ASCII: u64 = 1 << 6;
        let (state, layout) = (self.host.word(string, STATE), &self.at.runtime.layout);
        let part = &mut self.at.part;
        part.part = which;
        part.width = (state >> 2 & 7) as u32;
        let characters = self.host.word(string, LENGTH).min(1024) as u32;
        part.len = if state & COMPACT == 0 {
            0
        } else {
            characters * part.width
        };
        let data = if state & ASCII == 0 {
            layout.unicode_data
        } else {
            layout.ascii_data
        };
        self.host.send_part(part, string.wrapping_add(data.into())) && state != 0
    }
}

#[cfg(not(target_arch = "bpf"))]
pub fn walk(host: impl PythonHost, process: &PythonProcess, thread_pointer: u64) {
    let mut at: WalkState = zerocopy::FromZeros::new_zeroed();
    at.thread_pointer = thread_pointer;
    let mut walk = PythonWalk::new(host, process, &mut at);
    (0..SEARCH_LIMIT + FRAME_LIMIT).all(|_| walk.advance());
}
