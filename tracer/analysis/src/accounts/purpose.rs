//! Decides whether a wait delayed work, or was a wait for new work.
//!
//! To the kernel, a worker that waits for a job looks like a thread in a deadlock: Python and Java
//! build both their locks and their queues on condition variables and semaphores. A timeout or an
//! earlier wake-up proves nothing either, since contended locks have both. So a futex wait or a
//! sleep counts as a wait for work only if its stack or its thread's name shows that it is one.

use linux_raw_sys::general::ANON_INODE_FS_MAGIC;

use super::threads::KnownProcess;
use crate::sockets::{FdOperation, PollScope, is_epoll};
use rtrace_model::{CallSite, Frame, Stack, Syscall, Task, WaitObject, WaitPurpose};

/// Prefixes of the names that HotSpot, io_uring and jemalloc give their own threads.
const RUNTIME_THREADS: [&str; 19] = [
    "iou-",
    "jemalloc_bg_thd",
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
const FUNCTIONS: [(&str, WaitPurpose); 21] = {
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
        ("ReentrantLock.lock", CurrentWork),
        ("ReadLock.lock", CurrentWork),
        ("WriteLock.lock", CurrentWork),
        ("FutureTask.run", CurrentWork),
        ("ThreadPoolExecutor.runWorker", CurrentWork),
        ("_WorkItem.run", CurrentWork),
        ("ThreadingMixIn.process_request_thread", CurrentWork),
    ]
};

/// Idle threads that are known by a function and the suffix of its direct caller: those of libuv's
/// pool, of V8's, and of Node's inspector.
const IDLE_CALLS: [(&str, &str); 3] = [
    ("uv_cond_wait", "worker"),
    ("uv_cond_wait", "PlatformWorkerThread"),
    ("uv_sem_wait", "StartIoThreadMain"),
];

pub struct BlockedCall<'a> {
    pub task: &'a Task,
    pub syscall: &'a Syscall<'a>,
    pub object: &'a WaitObject,
    pub stack: Option<&'a Stack>,
    pub process: KnownProcess,
    /// `None` if the syscall is not a poll.
    pub scope: Option<PollScope>,
    /// The thread has read a client's request, and has not answered it.
    pub is_serving: bool,
    pub other_end: OtherEnd,
}

/// Who has the other end of the pipe or socket that a thread waits on.
#[derive(Clone, Copy, Eq, PartialEq)]
pub enum OtherEnd {
    Unknown,
    /// A client of the thread's process, or any client if the socket is listening.
    Client,
    /// The thread's own process. That is how an event loop is woken.
    Itself,
    /// Something from which the thread, a server's event loop, expects no reply.
    Unasked,
    Process,
}

impl BlockedCall<'_> {
    fn unless_serving(&self, purpose: WaitPurpose) -> WaitPurpose {
        match self.is_serving {
            true => WaitPurpose::CurrentWork,
            false => purpose,
        }
    }

    /// The purpose of a wait that would be for new work in a server or in a pool's thread. The main
    /// thread of any other program waits in the same way for the results of its own work.
    fn idle_unless_in_charge(&self) -> WaitPurpose {
        self.unless_serving(match self.task.is_main() && !self.process.serves {
            true => WaitPurpose::Unknown,
            false => WaitPurpose::NewWork,
        })
    }
}

pub fn is_runtime_thread(task: &Task) -> bool {
    RUNTIME_THREADS
        .iter()
        .any(|name| task.comm.bytes().starts_with(name.as_bytes()))
}

pub fn of(blocked: &BlockedCall<'_>) -> WaitPurpose {
    let BlockedCall {
        syscall, object, ..
    } = *blocked;
    if let WaitObject::Lock(_) | WaitObject::Child(_) | WaitObject::Suspect(_) = object {
        return WaitPurpose::CurrentWork;
    }
    if let Some(scope) = blocked.scope {
        return of_poll(blocked, scope);
    }
    let operation = FdOperation::of(syscall.call.name);
    let is_read = operation.is_some_and(FdOperation::is_usual_read);
    match syscall.call.name {
        _ if operation == Some(FdOperation::Accept) => WaitPurpose::NewWork,
        "rt_sigtimedwait" | "rt_sigsuspend" | "pause" => WaitPurpose::NewWork,
        "futex"
        | "futex_time64"
        | "futex_wait"
        | "futex_waitv"
        | "nanosleep"
        | "clock_nanosleep"
        | "clock_nanosleep_time64" => {
            of_parking(blocked).unwrap_or_else(|| blocked.unless_serving(WaitPurpose::Unknown))
        }
        // A server that is already serving may be waiting for the rest of a slow request. i386's
        // `recv` is not recognised here.
        name if is_read && name != "recv" && blocked.other_end == OtherEnd::Client => {
            blocked.unless_serving(WaitPurpose::NewWork)
        }
        // A server may keep a thread reading stdin only to learn when it should exit.
        "read" if syscall.registers[0] as u32 == 0 => blocked.unless_serving(WaitPurpose::Unknown),
        // An eventfd, a timerfd or the like is waited on as a futex or a sleep is.
        _ if is_read
            && object
                .file()
                .is_some_and(|it| it.stat.magic == ANON_INODE_FS_MAGIC) =>
        {
            blocked.unless_serving(WaitPurpose::Unknown)
        }
        _ => WaitPurpose::CurrentWork,
    }
}

fn of_poll(blocked: &BlockedCall<'_>, scope: PollScope) -> WaitPurpose {
    let idle = blocked.unless_serving(WaitPurpose::NewWork);
    let is_epoll = is_epoll(&blocked.syscall.call);
    match blocked.other_end {
        OtherEnd::Client if scope.is_event_loop() => WaitPurpose::NewWork,
        OtherEnd::Client | OtherEnd::Itself | OtherEnd::Unasked => idle,
        OtherEnd::Process => WaitPurpose::CurrentWork,
        OtherEnd::Unknown if is_epoll && scope == PollScope::NoSockets => idle,
        OtherEnd::Unknown if is_epoll || *blocked.object == WaitObject::Several => {
            blocked.idle_unless_in_charge()
        }
        OtherEnd::Unknown => match blocked.object.file() {
            Some(file) if file.is_pipe() => blocked.unless_serving(WaitPurpose::Background),
            _ => blocked.unless_serving(WaitPurpose::Unknown),
        },
    }
}

fn of_parking(blocked: &BlockedCall<'_>) -> Option<WaitPurpose> {
    // A runtime that schedules its own tasks parks a thread when it has no task for it.
    if is_runtime_thread(blocked.task) || blocked.process.runs_tasks && is_own_parking(blocked) {
        return Some(WaitPurpose::NewWork);
    }
    let (stack, mut is_in_queue) = (blocked.stack?, false);
    for (index, frame) in stack.frames().iter().enumerate() {
        is_in_queue |= is_python(frame, "Queue.get", "/queue.py");
        if let Some(purpose) = of_frame(frame, stack.frames().get(index + 1).map(|it| &**it)) {
            return Some(purpose);
        }
    }
    // A queue holds jobs for a worker, but it also holds a connection pool's free connections.
    if is_in_queue {
        return Some(blocked.idle_unless_in_charge());
    }
    // `with lock:` and `synchronized` enter the runtime directly from the program's own code.
    let is_futex = matches!(blocked.object, WaitObject::Futex(_));
    let is_lock = is_futex && CallSite::of(stack).is_some_and(|site| site.is_direct());
    is_lock.then_some(WaitPurpose::CurrentWork)
}

/// Go parks a thread with a private `FUTEX_WAIT` on 0, and its monitor thread sleeps in `nanosleep`.
/// Any other wait in a Go program comes from C code.
fn is_own_parking(blocked: &BlockedCall<'_>) -> bool {
    let [_, operation, value, ..] = *blocked.syscall.registers;
    match blocked.syscall.call.name {
        "futex" => {
            (operation as i32, value as u32) == (libc::FUTEX_WAIT | libc::FUTEX_PRIVATE_FLAG, 0)
        }
        name => name == "nanosleep" && !blocked.task.is_main(),
    }
}

fn is_python(frame: &Frame, symbol: &str, file: &str) -> bool {
    frame.symbol.as_deref() == Some(symbol)
        && frame.file.as_ref().is_some_and(|it| it.ends_with(file))
}

fn of_frame(frame: &Frame, caller: Option<&Frame>) -> Option<WaitPurpose> {
    let symbol = frame.symbol.as_deref()?;
    let caller = caller
        .and_then(|it| it.symbol.as_deref())
        .unwrap_or_default();
    let is_idle_call = |(name, from): &(&str, &str)| symbol == *name && caller.ends_with(from);
    // Python's pool has `_worker` on the stack during a job too, but `run` is further in.
    if is_python(frame, "_worker", "futures/thread.py") || IDLE_CALLS.iter().any(is_idle_call) {
        return Some(WaitPurpose::NewWork);
    }
    if is_python(frame, "run", "futures/thread.py") {
        return Some(WaitPurpose::CurrentWork);
    }
    let known = FUNCTIONS.iter().find(|(name, _)| symbol.ends_with(name));
    known.map(|(_, purpose)| *purpose)
}
