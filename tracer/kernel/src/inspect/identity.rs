//! Looks up threads in `/proc` by id.

use std::fs;

use procfs::process::Process;

use crate::{
    processes::threads_of,
    status::{TaskStatus, path_of},
};
use rtrace_model::{FoundThread, Pid, Tid};

pub fn open(tid: Tid) -> Option<Process> {
    Process::new_with_root(path_of(tid, "")?).ok()
}

/// A thread's pid and name. `None` if it has exited, or is a kernel thread.
pub fn identify(tid: Tid) -> Option<FoundThread> {
    let status = TaskStatus::of(tid);
    status.numbers("VmPTE").next()?;
    let name = fs::read(path_of(tid, "comm")?).ok()?;
    let mut comm = [0; 16];
    comm.iter_mut()
        .zip(name.strip_suffix(b"\n")?)
        .for_each(|(to, from)| *to = *from);
    Some(FoundThread {
        pid: status.numbers("Tgid").next()?,
        tid: tid.0,
        comm,
    })
}

/// A thread's id in its own pid namespace.
pub fn inner_tid(tid: Tid) -> Option<u32> {
    TaskStatus::of(tid).numbers("NSpid").last()
}

/// Finds the thread of `pid` whose tid is `inner` in the process's own pid namespace.
pub fn sibling(pid: Pid, inner: u32) -> Option<FoundThread> {
    let matches = |tid: &Tid| {
        let status = TaskStatus::of(*tid);
        status.numbers("NSpid").last() == Some(inner)
            && status.numbers("Tgid").next() == Some(pid.0)
    };
    if TaskStatus::of(Tid(pid.0)).numbers("NSpid").count() == 1 {
        return identify(Some(Tid(inner)).filter(matches)?);
    }
    identify(threads_of(pid).ok()?.into_iter().find(matches)?)
}

/// The only thread of a process. If there are several, nothing says which of them is waited for,
/// and the result has a tid of 0.
pub fn representative(pid: Pid) -> Option<FoundThread> {
    let main = identify(Tid(pid.0))?;
    let tid = if has_one_thread(pid) { main.tid } else { 0 };
    Some(FoundThread { tid, ..main })
}

pub fn has_one_thread(pid: Pid) -> bool {
    TaskStatus::of(Tid(pid.0)).numbers("Threads").next() == Some(1)
}

/// A thread's counts of context switches. While they stay the same, a sleeping thread has not
/// woken.
pub fn switches(tid: Tid) -> [String; 2] {
    let status = TaskStatus::of(tid);
    ["voluntary_ctxt_switches", "nonvoluntary_ctxt_switches"].map(|key| status.text(key).to_owned())
}
