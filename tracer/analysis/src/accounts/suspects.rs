//! Recognises the time that a runtime takes from a thread, from the thread's stack or its name, or
//! from who woke it.

use rtrace_model::{CallSite, Nanos, Stack, Suspect, Task};

/// Prefixes of the functions in which Go, V8 and HotSpot collect garbage, or stop for a collection.
const COLLECTING: [&str; 29] = [
    "runtime.gcBgMarkWorker",
    "runtime.gcAssistAlloc",
    "runtime.gcDrain",
    "runtime.gcStart",
    "runtime.gcMark",
    "runtime.bgsweep",
    "runtime.sweepone",
    "runtime.(*sweepLocked).sweep",
    "runtime.wbBufFlush",
    "runtime.stopTheWorld",
    "v8::internal::Heap::Collect",
    "v8::internal::Heap::PerformGarbageCollection",
    "v8::internal::IncrementalMarking",
    "v8::internal::ConcurrentMarking::",
    "v8::internal::MarkCompactCollector::",
    "v8::internal::Scavenger",
    "v8::internal::Sweeper::",
    "v8::internal::PageEvacuationJob::",
    "v8::internal::PointersUpdatingJob::",
    "v8::internal::ArrayBufferSweeper::Sweeping",
    "SafepointSynchronize::block",
    "VMThread::execute",
    "VM_G1",
    "VM_GenCollect",
    "VM_Serial",
    "VM_Parallel",
    "ZPageAllocator::alloc_page_stall",
    "GCLocker::stall_until_clear",
    "JVM_GC",
];

/// Prefixes of functions that show what a wait is for, though they also do ordinary work.
const WAITING: [(&str, Suspect); 7] = [
    // A Java thread that allocates has to wait only if another has asked for a collection.
    ("MemAllocator::", Suspect::Collection),
    ("take_gil", Suspect::InterpreterLock),
    ("drop_gil", Suspect::InterpreterLock),
    ("ObjectMonitor::enter", Suspect::Monitor),
    ("ObjectMonitor::EnterI", Suspect::Monitor),
    ("ObjectMonitor::reenter", Suspect::Monitor),
    ("ObjectMonitor::ReenterI", Suspect::Monitor),
];

/// Prefixes of the names of HotSpot's threads that do nothing but collect garbage.
const COLLECTORS: [&str; 4] = ["GC Thread#", "G1 ", "ZWorker", "Shenandoah"];

/// What a CPU sample hit.
#[derive(Clone)]
pub enum SampledWork {
    /// The program's work, at this place if the stack has one.
    Code(Option<CallSite>),
    Collection,
}

impl SampledWork {
    pub fn of(stack: Option<&Stack>) -> Self {
        match stack.is_some_and(is_collecting) {
            true => Self::Collection,
            false => Self::Code(stack.and_then(CallSite::of_sample)),
        }
    }

    pub fn site(&self) -> Option<&CallSite> {
        match self {
            Self::Code(site) => site.as_ref(),
            Self::Collection => None,
        }
    }

    pub fn is_collection(&self) -> bool {
        matches!(self, Self::Collection)
    }
}

/// The time that `count` samples in a collector stand for. `each` is one sample's share of the time
/// in user code. That time includes the cost of tracing, which is large in a program that takes many
/// faults, so no sample counts for more than its `period`.
pub fn time_collecting(count: u64, each: Nanos, period: Option<Nanos>) -> Nanos {
    Nanos(count * period.map_or(each, |it| it.min(each)).0)
}

/// The names of a stack's innermost native frames, up to the first frame of the program's language.
fn native_names(stack: &Stack) -> impl Iterator<Item = &str> {
    let frames = stack.frames().iter().filter(|it| !it.kernel);
    let native = frames.take_while(|it| it.language.is_none());
    native.filter_map(|it| it.symbol.as_deref())
}

fn collects(name: &str) -> bool {
    COLLECTING.iter().any(|it| name.starts_with(it))
}

pub fn is_collecting(stack: &Stack) -> bool {
    native_names(stack).any(collects)
}

/// What a thread with this stack waits for, if it is asleep on a futex. The innermost frame decides.
pub fn awaited_in(stack: &Stack) -> Option<Suspect> {
    native_names(stack).find_map(|name| {
        let known = WAITING.iter().find(|(it, _)| name.starts_with(it));
        let collection = || collects(name).then_some(Suspect::Collection);
        known.map(|(_, suspect)| *suspect).or_else(collection)
    })
}

/// The call site of a stack, unless the runtime has interrupted the program there.
pub fn site_unless_interrupted(stack: &Stack) -> Option<CallSite> {
    match awaited_in(stack).is_some_and(Suspect::interrupts) {
        true => None,
        false => CallSite::of(stack),
    }
}

pub fn is_collector(task: &Task) -> bool {
    let name = task.comm.bytes();
    COLLECTORS.iter().any(|it| name.starts_with(it.as_bytes()))
}

/// Whether this is HotSpot's thread that runs safepoints. It wakes a Java thread only to end one.
pub fn runs_safepoints(task: &Task) -> bool {
    task.comm.bytes() == b"VM Thread"
}
