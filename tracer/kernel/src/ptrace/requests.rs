//! Attaching to a task, asking about its stop, and letting it go on.

use std::{io, mem};

use linux_raw_sys::ptrace::{
    self as sys, PTRACE_SYSCALL_INFO_ENTRY, PTRACE_SYSCALL_INFO_EXIT, PTRACE_SYSCALL_INFO_SECCOMP,
};
use zerocopy::FromBytes;

use crate::memory;
use rtrace_model::Tid;

const WORD: usize = size_of::<u64>();

/// # Safety
///
/// `address` and `data` must be what `request` takes.
pub(super) unsafe fn request(
    request: u32,
    tid: Tid,
    address: usize,
    data: usize,
) -> io::Result<()> {
    // SAFETY: the caller's promise. It is a raw call because the C libraries differ in its types.
    match unsafe { libc::syscall(libc::SYS_ptrace, request, tid.0, address, data) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}

/// Attaches to a task and to all that it starts. The task runs on until it is [interrupted](interrupt).
///
/// A task under our seccomp filter cannot do without its tracer, so with `is_filtered` it dies with us.
pub fn seize(tid: Tid, is_filtered: bool) -> io::Result<()> {
    let mut options = sys::PTRACE_O_TRACESYSGOOD
        | sys::PTRACE_O_TRACEFORK
        | sys::PTRACE_O_TRACEVFORK
        | sys::PTRACE_O_TRACECLONE
        | sys::PTRACE_O_TRACEEXEC
        | sys::PTRACE_O_TRACEEXIT;
    if is_filtered {
        options |= sys::PTRACE_O_TRACESECCOMP | sys::PTRACE_O_EXITKILL;
    }
    // SAFETY: no memory is passed.
    unsafe { request(sys::PTRACE_SEIZE, tid, 0, options as usize) }
}

/// Asks a task to stop, which wakes it from a call as a signal would. Its next stop of any kind
/// answers the request.
pub fn interrupt(tid: Tid) {
    // SAFETY: no memory is passed. It fails only if the task has died, which a wait will tell.
    _ = unsafe { request(sys::PTRACE_INTERRUPT, tid, 0, 0) };
}

#[derive(Clone, Copy, Debug)]
pub struct CallEntry {
    pub number: u32,
    pub args: [u64; 6],
    pub is_compat: bool,
    pub ip: u64,
    pub sp: u64,
}

impl CallEntry {
    /// The result that the program sees when the result's register holds `raw`.
    pub fn result_of(&self, raw: i64) -> i64 {
        if self.is_compat {
            (raw as i32).into()
        } else {
            raw
        }
    }
}

/// Words of a task's memory that rtrace has overwritten, and what they held.
#[derive(Clone)]
pub struct Patch {
    address: u64,
    former: Vec<u8>,
}

impl Patch {
    /// Writes `bytes`, and zeros up to a whole word. Read-only code can be written too.
    pub fn apply(task: StoppedTask, address: u64, bytes: &[u8]) -> Option<Self> {
        let mut words = bytes.to_vec();
        words.resize(bytes.len().next_multiple_of(WORD), 0);
        let patch = Self {
            address,
            former: task.bytes(address, words.len())?,
        };
        if task.poke(address, &words).is_err() {
            patch.undo(task);
            return None;
        }
        Some(patch)
    }

    pub fn undo(&self, task: StoppedTask) {
        _ = task.poke(self.address, &self.former);
    }
}

pub enum CallStop {
    Entry(CallEntry),
    /// An entry that a seccomp filter has reported, with the data of that filter's verdict.
    Filtered(CallEntry, u32),
    Exit(i64),
}

/// How a task goes on from a stop.
#[derive(Clone, Copy, Debug)]
pub enum Resumption {
    /// To the next entry or exit of a call. It is given this signal, unless that is 0.
    ToCall(i32),
    /// Likewise, but past calls.
    ToEvent(i32),
    /// It stays stopped as it would untraced, until a SIGCONT.
    StayStopped,
    Detach,
}

/// A task in a ptrace stop. SIGKILL may end that at any time, and requests then fail. Its death is
/// reported by a wait, so they need say nothing of it.
#[derive(Clone, Copy, Debug)]
pub struct StoppedTask(pub Tid);

impl StoppedTask {
    pub fn resume(self, how: Resumption) {
        let (kind, signal) = match how {
            Resumption::ToCall(signal) => (sys::PTRACE_SYSCALL, signal),
            Resumption::ToEvent(signal) => (sys::PTRACE_CONT, signal),
            Resumption::StayStopped => (sys::PTRACE_LISTEN, 0),
            Resumption::Detach => (sys::PTRACE_DETACH, 0),
        };
        // SAFETY: no memory is passed.
        _ = unsafe { request(kind, self.0, 0, signal as usize) };
    }

    pub fn call(self) -> io::Result<CallStop> {
        // SAFETY: the structure is plain integers, so each view of its union is valid; and the
        // kernel writes no more of it than the size that it is given.
        unsafe {
            let mut info: sys::ptrace_syscall_info = mem::zeroed();
            request(
                sys::PTRACE_GET_SYSCALL_INFO,
                self.0,
                size_of_val(&info),
                &raw mut info as usize,
            )?;
            let is_compat = info.arch & sys::__AUDIT_ARCH_64BIT == 0;
            let details = info.__bindgen_anon_1;
            let entry = CallEntry {
                number: details.entry.nr as u32,
                args: details
                    .entry
                    .args
                    .map(|arg| if is_compat { (arg as u32).into() } else { arg }),
                is_compat,
                ip: info.instruction_pointer,
                sp: info.stack_pointer,
            };
            match info.op.into() {
                PTRACE_SYSCALL_INFO_ENTRY => Ok(CallStop::Entry(entry)),
                PTRACE_SYSCALL_INFO_SECCOMP => {
                    Ok(CallStop::Filtered(entry, details.seccomp.ret_data))
                }
                PTRACE_SYSCALL_INFO_EXIT => Ok(CallStop::Exit(details.exit.rval)),
                _ => Err(io::ErrorKind::InvalidData.into()),
            }
        }
    }

    /// A new task's id, an exec's former id, or an exit's status.
    pub fn event_message(self) -> Option<u32> {
        let mut message = 0_u64;
        // SAFETY: the kernel writes one word.
        unsafe {
            request(
                sys::PTRACE_GETEVENTMSG,
                self.0,
                0,
                &raw mut message as usize,
            )
        }
        .ok()?;
        Some(message as u32)
    }

    /// The `siginfo_t` of the signal that it is about to be given.
    pub fn signal_info(self) -> Option<[u8; 128]> {
        let mut info = [0; 128];
        // SAFETY: that is the size of the structure.
        unsafe { request(sys::PTRACE_GETSIGINFO, self.0, 0, &raw mut info as usize) }.ok()?;
        Some(info)
    }

    /// Whether a signal waits for this thread alone; or with `is_shared`, for any thread of its process.
    pub fn has_queued_signal(self, is_shared: bool) -> bool {
        let (mut info, first) = (
            [0_u8; 128],
            sys::ptrace_peeksiginfo_args {
                off: 0,
                flags: if is_shared {
                    sys::PTRACE_PEEKSIGINFO_SHARED
                } else {
                    0
                },
                nr: 1,
            },
        );
        // SAFETY: the kernel writes at most one `siginfo_t`, which has that size.
        let count = unsafe {
            libc::syscall(
                libc::SYS_ptrace,
                sys::PTRACE_PEEKSIGINFO,
                self.0.0,
                &raw const first,
                &raw mut info,
            )
        };
        count > 0
    }

    /// At a stop for a new task: its id. `None` if SIGKILL has meanwhile moved this task on to the
    /// stop before its exit, whose message is a status.
    pub fn spawned(self) -> Option<Tid> {
        let child = self.event_message()?;
        let [_, _, code]: [i32; 3] = FromBytes::read_from_prefix(&self.signal_info()?).ok()?.0;
        (code >> 8 != libc::PTRACE_EVENT_EXIT).then_some(Tid(child))
    }

    /// `len` bytes at any address, if all of them can be read.
    pub fn bytes(self, address: u64, len: usize) -> Option<Vec<u8>> {
        let skipped = address as usize % WORD;
        let mut words = vec![0; (skipped + len).next_multiple_of(WORD)];
        (self.read(address - skipped as u64, &mut words) == words.len())
            .then(|| words[skipped..][..len].to_vec())
    }

    fn poke(self, address: u64, words: &[u8]) -> io::Result<()> {
        for (index, word) in words.as_chunks::<WORD>().0.iter().enumerate() {
            let to = (address as usize).wrapping_add(index * WORD);
            // SAFETY: the word is passed by value, and the address is in the other process.
            unsafe {
                request(
                    sys::PTRACE_POKEDATA,
                    self.0,
                    to,
                    usize::from_ne_bytes(*word),
                )
            }?;
        }
        Ok(())
    }

    /// Fills as much of `to` as can be read from `address` on, and returns how much that was.
    pub fn read(self, address: u64, to: &mut [u8]) -> usize {
        match memory::read(self.0, address, to) {
            Ok(count) => count,
            // Some containers allow ptrace, and not the quicker call.
            Err(error) if matches!(error.raw_os_error(), Some(libc::EPERM | libc::ENOSYS)) => {
                self.peek(address, to)
            }
            Err(_) => 0,
        }
    }

    /// `address` is aligned to a word.
    fn peek(self, address: u64, to: &mut [u8]) -> usize {
        let words = to.as_chunks_mut::<WORD>().0.iter_mut().enumerate();
        let read = words.map_while(|(index, word)| {
            let from = (address as usize).wrapping_add(index * WORD);
            // SAFETY: the kernel writes one word.
            unsafe {
                request(
                    sys::PTRACE_PEEKDATA,
                    self.0,
                    from,
                    word.as_mut_ptr() as usize,
                )
            }
            .ok()
        });
        read.count() * WORD
    }

    pub fn send_signal(self, signal: i32) {
        // SAFETY: no memory is passed. The id stays the task's until we have waited for its end.
        unsafe { libc::syscall(libc::SYS_tkill, self.0.0, signal) };
    }
}
