//! Walks a CPython thread's frames, which are on the heap and so must be read when the event
//! happens. The eBPF programs and the ptrace engine both run this.
//!
//! Each frame is a record, sent before the event's snapshot. It names its code object by a
//! fingerprint. That object's name, file and line table go ahead of it unless they went lately,
//! since the object may be freed, or its process gone, before the loader could read it.

/// CPython's own limit on recursion is 1,000.
pub const FRAME_LIMIT: u32 = 1024;
/// The most interpreters and threads that are looked through for one thread.
pub const SEARCH_LIMIT: u32 = 8192;
/// A code object is sent again after so many nanoseconds, so the loader may forget it.
pub const CODE_KEPT_FOR: u64 = 2_000_000_000;
/// How many code objects the eBPF programs can remember having sent.
pub const SENT_CODE_SLOTS: u32 = 1 << 15;
/// The most bytes of a name or a line table.
pub const PART_LIMIT: u32 = 64 << 10;
/// The anchor of a frame in CPython 3.9, which keeps nothing of it on the native stack.
pub const UNANCHORED: u64 = u64::MAX;

/// A frame's fields lie within so many words of its start, and a code object's of [`CODE_START`].
pub const WINDOW: usize = 16;
pub const CODE_START: u16 = 32;

/// In every object; in a string or bytes, where the hash follows; in a string; in bytes.
const TYPE: u64 = 8;
const LENGTH: u64 = 16;
const STATE: u64 = 32;
const BYTES_DATA: u64 = 32;
/// From this owner on, a frame only marks where C has called the interpreter.
const OWNED_BY_C: u8 = 3;
/// `pthread_self` is the thread pointer on x86-64, and lies this near below it on arm64.
const THREAD_DATA: u64 = 4096;

layouts! {
    /// Where a process keeps its Python threads.
    pub struct PythonProcess {
        /// The address of the pointer to the first interpreter.
        pub interpreters: u64,
        /// That of `PyCode_Type`.
        pub code_type: u64,
        pub layout: PythonLayout,
    }

    /// Offsets in one version's structures. Those that it lacks are 0.
    #[derive(Default, PartialEq)]
    pub struct PythonLayout {
        pub minor: u16,
        pub interpreter_next: u16,
        pub interpreter_threads: u16,
        pub thread_next: u16,
        pub thread_id: u16,
        pub thread_frame: u16,
        /// A `CFrame` lies on the native stack, one for each call of the interpreter.
        pub thread_c_frame: u16,
        pub c_frame_current: u16,
        pub c_frame_previous: u16,
        pub frame_back: u16,
        pub frame_code: u16,
        /// A pointer if there is a `code_bytecode`, and else an `int`.
        pub frame_instruction: u16,
        /// A byte: `is_entry` in 3.11, and then `owner`.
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

    /// One frame; they come innermost first. The header's `code` is the kind of the event, and its
    /// `flags` are the minor version.
    pub struct PythonFrame {
        /// The fingerprint of its code. It is 0 if the frame only marks a call from C.
        pub code: u64,
        /// If not 0, C has called this frame, from the native frame that holds this address.
        pub anchor: u64,
        pub instruction: i32,
        pub index: u16,
        pub is_last: u16,
    }

    /// A part of a code object. Its bytes follow.
    pub struct CodePart {
        pub code: u64,
        pub first_line: i32,
        /// 0 if it could not be read.
        pub len: u32,
        /// One of [`part`].
        pub part: u32,
        /// The bytes in a character.
        pub width: u32,
    }

    /// All that a walk changes. It is not on an eBPF program's stack, as Linux 6.1 allows 512 bytes
    /// for a whole chain of calls, and rounds each frame up to 32.
    pub struct WalkState {
        pub thread_pointer: u64,
        /// The next one to look through.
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

pub mod part {
    pub const NAME: u32 = 0;
    pub const FILE: u32 = 1;
    pub const LINES: u32 = 2;
}

/// The process that is read, and where its records go.
pub trait PythonHost {
    /// Fills the first `len` bytes, with zeros if it fails.
    fn read<const WORDS: usize>(&self, address: u64, to: &mut [u64; WORDS], len: u16) -> bool;
    fn was_sent(&self, code: u64) -> bool;
    fn note_sent(&self, code: u64);
    /// Sends it with the bytes at `address`, and says whether that was done.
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
    // The verifier of Linux 6.1 follows a mask, and not the comparison that the compiler would make.
    window[usize::from(offset / 8) % WINDOW] >> (offset % 8 * 8)
}

impl<'a, H: PythonHost> PythonWalk<'a, H> {
    /// `at` has the thread pointer, and as `thread` the state that was last found. Call [`Self::search`] next.
    #[inline(always)]
    pub fn new(host: H, process: &'a PythonProcess, at: &'a mut WalkState) -> Self {
        at.interpreter = host.word(process.interpreters, 0_u16);
        (at.frame, at.c_frame) = (0, 0);
        Self { host, process, at }
    }

    /// Looks at one thread, and says whether to go on. At the end `thread` is ours, or 0.
    #[inline(always)]
    pub fn search(&mut self, is_guess: bool) -> bool {
        let (host, layout) = (&self.host, &self.process.layout);
        if self.at.thread == 0 {
            if self.at.interpreter == 0 {
                return false;
            }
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
                return false;
            }
        }
        self.at.thread = if is_guess {
            0
        } else {
            host.word(self.at.thread, layout.thread_next)
        };
        true
    }

    /// Sends one frame, and says whether to go on.
    #[inline(always)]
    pub fn step(&mut self, index: u32) -> bool {
        let (layout, here) = (&self.process.layout, self.at.frame);
        let len = layout.frame_instruction.max(layout.frame_mark) | 7;
        if here == 0
            || !self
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
            index: index as u16,
            is_last: (self.at.frame == 0).into(),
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
            if layout.minor == 9 {
                self.at.found.anchor = UNANCHORED;
            } else if layout.minor == 10 || layout.minor == 11 && mark != 0 {
                self.at.found.anchor = self.at.c_frame;
                self.at.c_frame = self.host.word(self.at.c_frame, layout.c_frame_previous);
            }
        }
        self.host.send_frame(layout.minor, &self.at.found) && self.at.frame != 0
    }

    /// Returns the fingerprint of a code object, having sent it if need be; or 0 if it is none.
    #[inline(always)]
    fn identify(&mut self, code: u64) -> u64 {
        let (host, layout, window) = (&self.host, &self.process.layout, &mut self.at.window);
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

        // Addresses alone would not do: the allocator gives a new function the very places of one
        // that it has just freed. So lengths, hashes and a little of the contents count too.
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
        if host.word(code, TYPE) != self.process.code_type {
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

    /// A string that has not been hashed is told by its end, where made-up names differ.
    #[inline(always)]
    fn with_string(&mut self, hash: u64, string: u64, mix: impl Fn(u64, u64) -> u64) -> u64 {
        let window = &mut self.at.window;
        self.host.read(string.wrapping_add(LENGTH), window, 16);
        let end = string.wrapping_add(window[0]).wrapping_sub(8);
        let contents = match window[1] {
            u64::MAX => self.host.word(end, self.process.layout.ascii_data),
            hashed => hashed,
        };
        mix(mix(hash, window[0]), contents)
    }

    #[inline(always)]
    fn send_string(&mut self, which: u32, string: u64) -> bool {
        const COMPACT: u64 = 1 << 5;
        const ASCII: u64 = 1 << 6;
        let (state, layout) = (self.host.word(string, STATE), &self.process.layout);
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
    if !(0..SEARCH_LIMIT).all(|_| walk.search(false)) {
        (0..FRAME_LIMIT).all(|index| walk.step(index));
    }
}
