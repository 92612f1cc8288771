//! The ptrace requests: attaching to a task, inspecting it at a stop, and resuming it.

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
/// `address` and `data` must be valid for this ptrace request, including any memory that they point
/// to.
pub(super) unsafe fn request(
    request: u32,
    tid: Tid,
    address: usize,
    data: usize,
) -> io::Result<()> {
    // SAFETY: the caller guarantees that the arguments are valid. This is a raw syscall because
    // glibc and musl declare `ptrace` with different types.
    match unsafe { libc::syscall(libc::SYS_ptrace, request, tid.0, address, data) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}

/// Attaches to a task, and to every thread and process that it later creates. The task keeps
/// running until it is [interrupted](interrupt).
///
/// A task under our seccomp filter cannot work without its tracer, so with `is_filtered` it is
/// killed when rtrace exits.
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
    // SAFETY: `PTRACE_SEIZE` takes no pointers.
    unsafe { request(sys::PTRACE_SEIZE, tid, 0, options as usize) }
}

/// Asks a task to stop. This interrupts a blocking syscall, as a signal would. The task's next stop
/// of any kind satisfies the request.
pub fn interrupt(tid: Tid) {
    // SAFETY: `PTRACE_INTERRUPT` takes no pointers. It fails only if the task has died, which the
    // next wait reports.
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

/// A range of a task's memory that rtrace has overwritten, with its original contents.
#[derive(Clone)]
pub struct Patch {
    address: u64,
    former: Vec<u8>,
}

impl Patch {
    /// Writes `bytes` at `address`, padded with zeros to a whole word. This works on read-only code
    /// too.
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
    /// A syscall entry reported by a seccomp filter, with the filter's `SECCOMP_RET_DATA`.
    Filtered(CallEntry, u32),
    Exit(i64),
}

/// How to resume a stopped task.
#[derive(Clone, Copy, Debug)]
pub enum Resumption {
    /// Runs until the next syscall entry or exit. Delivers this signal, unless it is 0.
    ToCall(i32),
    /// Runs without stopping at syscalls. Delivers this signal, unless it is 0.
    ToEvent(i32),
    /// Leaves the task in its group-stop until a SIGCONT, as if it were not traced.
    StayStopped,
    Detach,
}

/// A task in a ptrace stop. SIGKILL can end the stop at any time, and ptrace requests then fail.
/// The methods need not report that, because the next wait reports the task's death.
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
        // SAFETY: none of these requests takes a pointer.
        _ = unsafe { request(kind, self.0, 0, signal as usize) };
    }

    pub(super) fn call(self) -> io::Result<CallStop> {
        // SAFETY: the structure has only integer fields, so every variant of its union is valid to
        // read. The kernel writes no more than the size that is passed.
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

    /// The result of `PTRACE_GETEVENTMSG`: a new task's id, the tid before an exec, or an exit
    /// status.
    pub fn event_message(self) -> Option<u32> {
        let mut message = 0_u64;
        // SAFETY: the kernel writes one word, to `message`.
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

    /// The `siginfo_t` of the signal that is about to be delivered to the task.
    pub fn signal_info(self) -> Option<[u8; 128]> {
        let mut info = [0; 128];
        // SAFETY: the kernel writes one `siginfo_t`, which is 128 bytes, the size of `info`.
        unsafe { request(sys::PTRACE_GETSIGINFO, self.0, 0, &raw mut info as usize) }.ok()?;
        Some(info)
    }

    /// Whether a signal is pending for this thread alone or, with `is_shared`, for its whole
    /// process.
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
        // SAFETY: the kernel reads `first`, and writes at most one 128-byte `siginfo_t` to `info`.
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

    /// At a fork or clone stop, returns the new task's id. `None` if SIGKILL has meanwhile moved
    /// this task to its exit stop, where the event message is an exit status.
    pub fn spawned(self) -> Option<Tid> {
        let child = self.event_message()?;
        (self.event()? != libc::PTRACE_EVENT_EXIT).then_some(Tid(child))
    }

    /// The `PTRACE_EVENT_*` that the task is stopped at, or 0 at another kind of stop.
    pub(super) fn event(self) -> Option<i32> {
        let [_, _, code]: [i32; 3] = FromBytes::read_from_prefix(&self.signal_info()?).ok()?.0;
        Some(code >> 8)
    }

    /// Whether the kernel keeps all of the task's memory from us, as it does for a process that is
    /// not dumpable. `call` is the syscall that the task is stopped in.
    pub fn hides_memory(self, call: &CallEntry) -> bool {
        let is_refused = memory::read(self.0, call.sp, &mut [0])
            .is_err_and(|error| matches!(error.raw_os_error(), Some(libc::EPERM | libc::ENOSYS)));
        // Every request also fails once SIGKILL has ended the stop.
        is_refused
            && [call.sp, call.ip]
                .iter()
                .all(|address| self.bytes(*address, 1).is_none())
            && self.event().is_some()
    }

    /// Reads `len` bytes at `address`, which need not be aligned. `None` unless all can be read.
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

    /// Reads from `address` into `to`, as far as the memory is readable. Returns the number of
    /// bytes read.
    pub fn read(self, address: u64, to: &mut [u8]) -> usize {
        match memory::read(self.0, address, to) {
            Ok(count) => count,
            // Some containers allow ptrace, but not the faster `process_vm_readv`.
            Err(error) if matches!(error.raw_os_error(), Some(libc::EPERM | libc::ENOSYS)) => {
                self.peek(address, to)
            }
            Err(_) => 0,
        }
    }

    /// Reads one word at a time with `PTRACE_PEEKDATA`. `address` must be aligned to a word.
    fn peek(self, address: u64, to: &mut [u8]) -> usize {
        let words = to.as_chunks_mut::<WORD>().0.iter_mut().enumerate();
        let read = words.map_while(|(index, word)| {
            let from = (address as usize).wrapping_add(index * WORD);
            // SAFETY: the kernel writes one word, and `word` has exactly that size.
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
        // SAFETY: the call takes no pointers. The tid cannot be reused until we have reaped the
        // task.
        unsafe { libc::syscall(libc::SYS_tkill, self.0.0, signal) };
    }
}
