//! Names the sender of a signal. ptrace sees a signal only at its delivery, so the name is the one
//! that the sender has then, or had when it exited.

use std::{collections::VecDeque, fs};

use rtrace_ebpf::record::{Identity, Signal};
use zerocopy::transmute;

use rtrace_kernel::{clock, status::path_of};
use rtrace_model::{Comm, Nanos, Tid};

/// How many exited processes are remembered.
const MOST_EXITS: usize = 256;
/// For how long. After that, an untraced process may have had the same pid, and exited too.
const LIFETIME: Nanos = Nanos(5_000_000_000);

#[derive(Default)]
pub struct SenderNames {
    /// The traced processes that exited last, newest first.
    exited: VecDeque<(Nanos, Identity)>,
}

impl SenderNames {
    pub fn note_exit(&mut self, task: &Identity) {
        if task.pid == task.tid {
            self.exited.truncate(MOST_EXITS - 1);
            self.exited.push_front((clock::now(), *task));
        }
    }

    /// The name of the process in `si_pid`, which must be a pid of rtrace's own namespace.
    pub fn of(&self, signal: &Signal) -> Option<Comm> {
        let [number, _, code, _, pid, ..]: [i32; 12] = transmute!(signal.info);
        // The kernel's own codes are positive, and of those only SIGCHLD's come with a pid.
        let has_pid = pid > 0 && (code <= 0 || number == libc::SIGCHLD);
        let pid = has_pid.then_some(pid as u32)?;
        live_name(pid).or_else(|| {
            let (time, task) = self.exited.iter().find(|(_, task)| task.pid == pid)?;
            (clock::now() - *time < LIFETIME).then_some(Comm(task.comm))
        })
    }
}

fn live_name(pid: u32) -> Option<Comm> {
    let line = fs::read(path_of(Tid(pid), "comm")?).ok()?;
    let mut comm = Comm::default();
    let name = line.strip_suffix(b"\n")?;
    let len = name.len().min(comm.0.len() - 1);
    comm.0[..len].copy_from_slice(&name[..len]);
    Some(comm)
}
