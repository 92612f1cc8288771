//! Decides whether a wait delayed work, or was a wait for new work.
//!
//! To the kernel, a worker that waits for a job looks like a thread in a deadlock: Python and Java
//! build both their locks and their queues on condition variables and semaphores. A timeout or an
//! earlier wake-up proves nothing either, since contended locks have both. So a futex wait or a
//! sleep counts as a wait for work only if its stack or its thread's name shows that it is one.

use crate::{
    runner::Runner,
    sockets::{FdOperation, Sockets, is_epoll, is_poll},
};
use rtrace_model::{CallSite, OpenFile, Stack, Syscall, Task, WaitObject, WaitPurpose};

/// Prefixes of the names that HotSpot and io_uring give their own threads.
const RUNTIME_THREADS: [&str; 18] = [
    "iou-",
    "VM Thread",
    "VM Periodic Tas",
    "GC Thread#",
    "G1 ",
    "C1 CompilerThre",
    "C2 CompilerThre",
    "Sweeper thread",
    "Reference Handl",
    "Signal Dispatch",
    "Service Thread",
    "Monitor Deflati",
    "Notification Th",
    "Attach Listener",
    "ZDirector",
    "ZDriver",
    "ZWorker",
    "Shenandoah",
];

/// Suffixes of function names that show the purpose of a wait. The innermost match in a stack wins.
const FUNCTIONS: [(&str, WaitPurpose); 23] = {
    use WaitPurpose::{CurrentWork, NewWork};
    [
        ("ThreadPoolExecutor.getTask", NewWork),
        ("ForkJoinPool.awaitWork", NewWork),
        ("ReferenceQueue.remove", NewWork),
        ("TimerThread.mainLoop", NewWork),
        ("Threads::destroy_vm", NewWork),
        ("runtime.stopm", NewWork),
        ("runtime.stoplockedm", NewWork),
        ("runtime.sysmon", NewWork),
        ("runtime.templateThread", NewWork),
        ("runtime.notetsleepg", NewWork),
        ("TaskQueue<v8::Task>::BlockingPop", NewWork),
        ("worker::Context::park", NewWork),
        ("rayon_core::sleep::Sleep::sleep", NewWork),
        ("bioProcessBackgroundJobs", NewWork),
        ("ObjectMonitor::enter", CurrentWork),
        ("ObjectMonitor::EnterI", CurrentWork),
        ("ReentrantLock.lock", CurrentWork),
        ("ReadLock.lock", CurrentWork),
        ("WriteLock.lock", CurrentWork),
        ("FutureTask.run", CurrentWork),
        ("ThreadPoolExecutor.runWorker", CurrentWork),
        ("_WorkItem.run", CurrentWork),
        ("ThreadingMixIn.process_request_thread", CurrentWork),
    ]
};

pub struct BlockedCall<'a> {
    pub runner: Option<Runner>,
    pub task: &'a Task,
    pub syscall: &'a Syscall<'a>,
    pub object: &'a WaitObject,
    pub stack: Option<&'a Stack>,
    /// Another process is known to be at the other end of the pipe or socket.
    pub has_peer: bool,
}

pub fn is_runtime_thread(task: &Task) -> bool {
    RUNTIME_THREADS
        .iter()
        .any(|name| task.comm.bytes().starts_with(name.as_bytes()))
}

pub fn of<T>(blocked: &BlockedCall<'_>, sockets: &Sockets<T>) -> WaitPurpose {
    let BlockedCall {
        runner,
        syscall,
        object,
        ..
    } = *blocked;
    let call = &syscall.call;
    let unless_serving = |purpose| match runner.is_some_and(|it| sockets.is_serving(it)) {
        true => WaitPurpose::CurrentWork,
        false => purpose,
    };
    let file = match object {
        WaitObject::File(bytes) => OpenFile::parse(bytes),
        WaitObject::Lock(_) | WaitObject::Child(_) => return WaitPurpose::CurrentWork,
        _ => None,
    };
    let operation = FdOperation::of(call.name);
    match call.name {
        _ if operation == Some(FdOperation::Accept) => WaitPurpose::NewWork,
        "rt_sigtimedwait" | "rt_sigsuspend" | "pause" => WaitPurpose::NewWork,
        "futex"
        | "futex_time64"
        | "futex_wait"
        | "futex_waitv"
        | "nanosleep"
        | "clock_nanosleep"
        | "clock_nanosleep_time64" => {
            of_parking(blocked).unwrap_or_else(|| unless_serving(WaitPurpose::Unknown))
        }
        _ if is_poll(call) => match file {
            Some(file) if file.socket().is_some() && sockets.is_server_end(&file) => {
                WaitPurpose::NewWork
            }
            // A socket pair within the process is only how an event loop is woken, and does not
            // count.
            Some(file) if blocked.has_peer || file.addresses().is_some() => {
                WaitPurpose::CurrentWork
            }
            _ if is_epoll(call) || *object == WaitObject::Several => {
                unless_serving(WaitPurpose::NewWork)
            }
            Some(file) if file.is_pipe() => unless_serving(WaitPurpose::Background),
            _ => unless_serving(WaitPurpose::Unknown),
        },
        // A server that is already serving may be waiting for the rest of a slow request. i386's
        // `recv` is not recognised here.
        name if operation.is_some_and(FdOperation::is_usual_read)
            && name != "recv"
            && file.is_some_and(|it| sockets.is_server_end(&it)) =>
        {
            unless_serving(WaitPurpose::NewWork)
        }
        // A server may keep a thread reading stdin only to learn when it should exit.
        "read" if syscall.registers[0] as u32 == 0 => unless_serving(WaitPurpose::Unknown),
        _ => WaitPurpose::CurrentWork,
    }
}

fn of_parking(blocked: &BlockedCall<'_>) -> Option<WaitPurpose> {
    if is_runtime_thread(blocked.task) {
        return Some(WaitPurpose::NewWork);
    }
    let is_futex = matches!(blocked.object, WaitObject::Futex(_));
    if let Some(purpose) = blocked.stack.and_then(|stack| of_stack(stack, is_futex)) {
        return Some(purpose);
    }
    // Go parks a thread with a private FUTEX_WAIT on 0, and its monitor thread sleeps in
    // `nanosleep`. The locks and sleeps of the C libraries do neither.
    let [_, operation, value, ..] = *blocked.syscall.registers;
    let is_like_go = match blocked.syscall.call.name {
        "futex" => {
            (operation as i32, value as u32) == (libc::FUTEX_WAIT | libc::FUTEX_PRIVATE_FLAG, 0)
        }
        name => name == "nanosleep" && blocked.task.pid.0 != blocked.task.tid.0,
    };
    is_like_go.then_some(WaitPurpose::Background)
}

fn of_stack(stack: &Stack, is_futex: bool) -> Option<WaitPurpose> {
    let known = stack.frames().iter().find_map(|frame| {
        let symbol = frame.symbol.as_deref()?;
        let file = frame.file.as_deref().unwrap_or_default();
        // Python's pool has `_worker` on the stack during a job too, but `run` is further in.
        if symbol == "_worker" && file.ends_with("futures/thread.py")
            || symbol == "Queue.get" && file.ends_with("/queue.py")
        {
            return Some(WaitPurpose::NewWork);
        }
        if symbol == "run" && file.ends_with("futures/thread.py") {
            return Some(WaitPurpose::CurrentWork);
        }
        FUNCTIONS
            .iter()
            .find(|(name, _)| symbol.ends_with(name))
            .map(|(_, purpose)| *purpose)
    });
    // `with lock:` and `synchronized` enter the runtime directly from the program's own code.
    let is_lock = || is_futex && CallSite::of(stack).is_some_and(|site| site.is_direct());
    known.or_else(|| is_lock().then_some(WaitPurpose::CurrentWork))
}
