//! Lists the asyncio tasks of a running process that are not done, from where `all_tasks()` finds
//! them.
//!
//! The process is not stopped. A task is counted only if two readings of its await chain agree.

use rtrace_ebpf::runtimes::python::PythonRuntime;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    chain::{AwaitChain, PositionNames},
    interpreters::KnownInterpreters,
    layout::{TaskLayout, TaskLists, UNKNOWN},
    modules::KnownModules,
    objects::{Objects, TYPE},
    waiting::waiting_task,
};
use crate::{
    live::LiveThread,
    runtimes::{
        files::KnownFiles, groups::TaskGroups, interface::TaskLister, memory::ProcessMemory,
    },
};
use rtrace_kernel::{mappings::MappedCode, processes};
use rtrace_model::{TaskRuntime, Tid};

/// The variables of `asyncio.tasks` that hold tasks weakly: before 3.12, and from then on.
const WEAK_SETS: [&str; 2] = ["_all_tasks", "_scheduled_tasks"];
const TASKS_LIMIT: usize = 1 << 21;
const INTERPRETERS_LIMIT: usize = 256;
const THREADS_LIMIT: usize = 1 << 14;
const LOOPS_LIMIT: usize = 1 << 12;
const ATTEMPTS: usize = 3;
/// The offset of a task's event loop.
const LOOP: u64 = 16;
/// The offset of a module's state, and in that of `_asyncio` 3.14, of the tasks of other libraries.
const MODULE_STATE: u64 = 32;
const FOREIGN_TASKS: u64 = 48;
const UNREADABLE: &str = "their list could not be read";

#[derive(Default)]
pub struct AsyncioLister {
    interpreters: KnownInterpreters,
    lists: KnownFiles<TaskLists>,
    modules: KnownModules,
}

impl TaskLister for AsyncioLister {
    fn runtime(&self) -> TaskRuntime {
        TaskRuntime::Asyncio
    }

    fn list(
        &mut self,
        memory: &ProcessMemory<'_>,
        mappings: &[MappedCode],
        groups: &mut TaskGroups<'_>,
    ) -> Result<bool, String> {
        let (pid, mut listed) = (memory.thread.pid, FxHashSet::default());
        for mapped in mappings {
            let found = self.interpreters.in_mapping(pid, mapped)?;
            let Some((runtime, modules)) = found.filter(|it| listed.insert(it.0.interpreters))
            else {
                continue;
            };
            let mut lists_in = |it| self.lists.of(pid, it, |elf| TaskLists::of(&elf)).copied();
            let lists =
                (runtime.layout.minor >= 14).then(|| mappings.iter().find_map(&mut lists_in));
            let mut walk = TaskWalk {
                objects: Objects::new(memory, runtime),
                names: PositionNames::default(),
                inherited: FxHashMap::default(),
                modules: &mut self.modules,
                groups,
            };
            let first = memory.word(runtime.interpreters, 0);
            let all = linked(memory, first, runtime.layout.interpreter_next);
            for interpreter in all.take(INTERPRETERS_LIMIT) {
                let tasks = walk.tasks_of(interpreter, modules.into(), lists.flatten())?;
                tasks.into_iter().try_for_each(|task| walk.count(task))?;
            }
        }
        Ok(!listed.is_empty())
    }
}

/// The members of a list that ends with a null pointer. The caller must bound it.
fn linked(memory: &ProcessMemory<'_>, first: Option<u64>, next: u16) -> impl Iterator<Item = u64> {
    std::iter::successors(first, move |&it| memory.word(it, next.into())).take_while(|&it| it != 0)
}

/// The nodes of a circular list with links both ways. If a node is removed while the walk is at it,
/// the walk goes back to the one before.
fn ring(memory: &ProcessMemory<'_>, head: u64) -> Option<Vec<u64>> {
    let (mut path, mut setbacks) = (Vec::new(), 0);
    let mut next = memory.word(head, 0)?;
    // The links are null until a thread's state is complete.
    while next != head && (next != 0 || !path.is_empty()) {
        (path.len() < TASKS_LIMIT && setbacks < 1000).then_some(())?;
        let last = path.last().copied().unwrap_or(head);
        match memory.exactly(next, 0, 16) {
            Some(node) if node.word(8) == Some(last) => {
                path.push(next);
                next = node.word(0)?;
            }
            _ => {
                setbacks += 1;
                path.pop();
                next = memory.word(path.last().copied().unwrap_or(head), 0)?;
            }
        }
    }
    Some(path)
}

struct TaskWalk<'a, 'v> {
    objects: Objects<'a>,
    names: PositionNames,
    /// For each event loop, whether it is only a copy that a fork made.
    inherited: FxHashMap<u64, bool>,
    modules: &'a mut KnownModules,
    groups: &'a mut TaskGroups<'v>,
}

impl TaskWalk<'_, '_> {
    fn tasks_of(
        &mut self,
        interpreter: u64,
        modules: u64,
        lists: Option<TaskLists>,
    ) -> Result<Vec<u64>, &'static str> {
        let objects = &self.objects;
        let (memory, PythonRuntime { layout, .. }) = (objects.memory, objects.runtime);
        // An interpreter has no modules while it starts and ends.
        let Some(modules) = memory.word(interpreter, modules).filter(|&it| it != 0) else {
            return Ok(Vec::new());
        };
        objects
            .is_instance(modules, "dict")
            .then_some(())
            .ok_or(UNKNOWN)?;
        let (module, native_module) = self.modules.asyncio(objects, modules);
        let in_module = |name: &&str| objects.attribute(module?, name);
        let Some(weak_set) = WEAK_SETS.iter().find_map(in_module) else {
            return Ok(Vec::new());
        };
        let mut tasks = self.members(weak_set)?;
        if let Some(lists) = lists {
            let state = native_module.and_then(|it| memory.word(it, MODULE_STATE));
            let foreign = state.and_then(|it| memory.word(it, FOREIGN_TASKS));
            if let Some(weak_set) = foreign.filter(|&it| objects.is_instance(it, "WeakSet")) {
                tasks.extend(self.members(weak_set)?);
            }
            let first = memory.word(interpreter, layout.interpreter_threads.into());
            let threads = linked(memory, first, layout.thread_next).take(THREADS_LIMIT);
            let heads = threads.map(|it| it.wrapping_add(lists.in_thread));
            for head in heads.chain([interpreter.wrapping_add(lists.in_interpreter)]) {
                let nodes = ring(memory, head).filter(|_| tasks.len() <= TASKS_LIMIT);
                let nodes = nodes.ok_or(UNREADABLE)?.into_iter();
                tasks.extend(nodes.map(|it| it.wrapping_sub(lists.node)));
            }
        } else if layout.minor >= 14 && native_module.is_some() {
            return Err(UNKNOWN);
        }
        tasks.sort_unstable();
        tasks.dedup();
        Ok(tasks)
    }

    fn members(&self, weak_set: u64) -> Result<Vec<u64>, &'static str> {
        let set = self.objects.attribute(weak_set, "data").ok_or(UNKNOWN)?;
        let references = self.objects.members(set).ok_or(UNREADABLE)?.into_iter();
        Ok(references
            .filter_map(|it| self.objects.memory.word(it, 16))
            .collect())
    }

    fn count(&mut self, task: u64) -> Result<(), &'static str> {
        if !self.groups.wants(task) {
            return Ok(());
        }
        let mut last = None;
        for _ in 0..=ATTEMPTS {
            let Some((coroutine, event_loop)) = self.pending(task)? else {
                break;
            };
            let chain = AwaitChain::of(&self.objects, coroutine);
            match &chain {
                _ if last.as_ref() != Some(&chain) => last = Some(chain),
                AwaitChain::Suspended(frames) if !self.is_inherited(event_loop) => {
                    let stack = self.names.places(&self.objects, frames, self.groups);
                    let identify = || waiting_task(&self.objects, task, coroutine);
                    self.groups.add(task, stack, identify);
                    break;
                }
                _ => break,
            }
        }
        Ok(())
    }

    /// The coroutine and the event loop of a task that is not done.
    fn pending(&self, task: u64) -> Result<Option<(u64, u64)>, &'static str> {
        let objects = &self.objects;
        let fields = objects.memory.read(task, 192).unwrap_or_default();
        let class = fields.word(TYPE).unwrap_or(0);
        let Some(native) = objects.base_named(class, "_asyncio.Task") else {
            return Ok(self.pending_in_python(task));
        };
        let layout = TaskLayout::of(objects.minor(), native.size).ok_or(UNKNOWN)?;
        let found = fields.word(layout.coroutine).zip(fields.word(LOOP));
        Ok(found.filter(|it| it.0 != 0 && fields.int(layout.state) == Some(0)))
    }

    /// The same for the class `Task` that is written in Python, which some libraries choose.
    fn pending_in_python(&self, task: u64) -> Option<(u64, u64)> {
        let attribute = |name| self.objects.attribute(task, name);
        let coroutine = attribute("_coro")?;
        // Until the task is done, only its class has `_state`.
        let is_pending = attribute("_state").is_none_or(|it| self.objects.is_string(it, "PENDING"));
        is_pending.then_some((coroutine, attribute("_loop")?))
    }

    /// A child that is forked while a loop runs, such as a worker of a process pool, has a copy of
    /// every task, and never runs them. Its parent then has the same loop at the same address.
    fn is_inherited(&mut self, event_loop: u64) -> bool {
        if let Some(&known) = self.inherited.get(&event_loop) {
            return known;
        }
        let (own, runtime) = (self.objects.memory, self.objects.runtime);
        let is_inherited = processes::parent_of(&own.thread.pid).is_some_and(|pid| {
            let tid = Tid(pid.0);
            let thread = LiveThread {
                pid,
                tid,
                ..own.thread
            };
            let parent = ProcessMemory::new(thread, &|| false);
            let (class, objects) = (
                parent.word(event_loop, TYPE),
                Objects::new(&parent, runtime),
            );
            let runs = || {
                let thread = objects.attribute(event_loop, "_thread_id");
                thread.is_none_or(|it| !objects.is_instance(it, "NoneType"))
            };
            class.is_some() && class == own.word(event_loop, TYPE) && runs()
        });
        if self.inherited.len() < LOOPS_LIMIT {
            self.inherited.insert(event_loop, is_inherited);
        }
        is_inherited
    }
}
