//! A syscall normalised across ABIs: one name and one order of arguments, even if the program used
//! `socketcall` or `ipc`.

use linux_raw_sys::net::{
    SYS_ACCEPT, SYS_ACCEPT4, SYS_CONNECT, SYS_RECV, SYS_RECVFROM, SYS_RECVMMSG, SYS_RECVMSG,
    SYS_SEND, SYS_SENDMMSG, SYS_SENDMSG, SYS_SENDTO,
};

use crate::ptrace::{rules::name_of, task::TaskIdentity};
use rtrace_kernel::{
    open_file::ForeignFile,
    ptrace::{CallEntry, StoppedTask},
};
use rtrace_model::{Nanos, Pid};

/// The operations of 32-bit x86's `ipc`.
const SEMOP: u16 = 1;
const SEMTIMEDOP: u16 = 4;

pub struct NormalizedCall {
    pub name: &'static str,
    pub args: [u64; 6],
    pub entry: CallEntry,
    /// The syscall was made through `socketcall`, so its arguments are in memory.
    pub is_indirect: bool,
    pub task: StoppedTask,
    pid: Pid,
}

impl NormalizedCall {
    pub fn of(task: &TaskIdentity, entry: &CallEntry) -> Self {
        let mut call = Self {
            name: name_of(entry.is_compat, entry.number),
            args: entry.args,
            entry: *entry,
            is_indirect: false,
            task: task.stopped(),
            pid: task.pid(),
        };
        match (call.name, entry.args[0] as u16) {
            ("socketcall", _) => _ = call.unpack_socketcall(),
            ("ipc", SEMOP) => call.name = "semop",
            ("ipc", SEMTIMEDOP) => (call.name, call.args[3]) = ("semtimedop", entry.args[5]),
            ("sendfile64", _) => call.name = "sendfile",
            _ => {}
        }
        call
    }

    fn unpack_socketcall(&mut self) -> Option<()> {
        let (name, count) = match self.entry.args[0] as u32 {
            SYS_CONNECT => ("connect", 3),
            SYS_ACCEPT | SYS_ACCEPT4 => ("accept", 3),
            SYS_SEND => ("sendto", 4),
            SYS_RECV => ("recvfrom", 4),
            SYS_SENDTO => ("sendto", 6),
            SYS_RECVFROM => ("recvfrom", 6),
            SYS_SENDMSG => ("sendmsg", 3),
            SYS_RECVMSG => ("recvmsg", 3),
            SYS_SENDMMSG => ("sendmmsg", 4),
            SYS_RECVMMSG => ("recvmmsg", 5),
            _ => return None,
        };
        let args = self.words(self.entry.args[1], count)?;
        (self.name, self.args, self.is_indirect) = (name, [0; 6], true);
        self.args[..count].copy_from_slice(&args);
        Some(())
    }

    /// The size of a pointer.
    pub fn word(&self) -> usize {
        if self.entry.is_compat { 4 } else { 8 }
    }

    pub fn words(&self, address: u64, count: usize) -> Option<Vec<u64>> {
        self.numbers(address, count, self.word())
    }

    pub fn numbers(&self, address: u64, count: usize, size: usize) -> Option<Vec<u64>> {
        let bytes = self.task.bytes(address, count * size)?;
        let number = |bytes: &[u8]| {
            bytes
                .iter()
                .rfold(0, |value, &byte| value << 8 | u64::from(byte))
        };
        Some(bytes.chunks(size).map(number).collect())
    }

    /// Reads a `timespec` whose two fields are each `size` bytes long.
    pub fn time_at(&self, address: u64, size: usize) -> Option<Nanos> {
        let time = self.numbers(address, 2, size)?;
        Some(Nanos(time[0].saturating_mul(1_000_000_000)) + Nanos((time[1] as u32).into()))
    }

    /// The open file for the file descriptor in argument `index`.
    pub fn file(&self, index: usize) -> Option<ForeignFile> {
        ForeignFile::of(self.pid, self.task.0, self.args[index] as i32)
    }

    /// The `MSG_*` flags, or 0 for a syscall that takes none.
    pub fn message_flags(&self) -> i32 {
        match self.name {
            "sendmsg" | "recvmsg" => self.args[2] as i32,
            "sendto" | "recvfrom" | "sendmmsg" | "recvmmsg" | "recvmmsg_time64" => {
                self.args[3] as i32
            }
            _ => 0,
        }
    }
}
