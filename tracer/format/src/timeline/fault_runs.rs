//! Holds each thread's run of quick minor faults until the thread does something else.

use rustc_hash::FxHashMap;

use super::fault_lines::{FaultGroup, Function, Memory, PAGE};
use rtrace_model::{Event, Fault, Nanos, Stack, Task, Tid};

/// A run ends when its thread has had no fault for this long, or when it is `LONGEST_RUN` old.
const LONGEST_GAP: Nanos = Nanos(100_000_000);
const LONGEST_RUN: Nanos = Nanos(500_000_000);
const BETWEEN_CHECKS: Nanos = Nanos(20_000_000);
/// A run with this many groups ends, which bounds the search for a fault's group.
const MOST_GROUPS: usize = 512;
/// About how many bytes all the runs may take together. They all end at this limit.
const ROOM: usize = 8 << 20;
const PAGES_WEIGHT: usize = 48;

/// One thread's faults since its last line.
pub struct FaultRun {
    pub task: Task,
    /// In the order of their first faults. Never empty.
    pub groups: Vec<FaultGroup>,
    /// The index of the latest fault's group, which is likely to be the next one's too.
    latest: usize,
    ended: Nanos,
    weight: usize,
}

#[derive(Default)]
pub struct FaultRuns {
    open: FxHashMap<Tid, FaultRun>,
    weight: usize,
    next_check: Nanos,
}

impl FaultRuns {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    /// Whether the thread's open run, if it has one, can take another fault.
    pub fn can_continue(&self, task: &Task) -> bool {
        let run = self.open.get(&task.tid);
        run.is_none_or(|it| it.task == *task && it.groups.len() < MOST_GROUPS)
    }

    /// `stack` is the one to print, if any. The event's own may only name the function.
    pub fn add(
        &mut self,
        task: &Task,
        event: &Event<'_>,
        fault: &Fault<'_>,
        stack: Option<&Stack>,
    ) {
        let run = self.open.entry(task.tid).or_insert_with(|| FaultRun {
            task: task.clone(),
            groups: Vec::new(),
            latest: 0,
            ended: event.ended,
            weight: 0,
        });
        let function = Function::of(fault, event.stack);
        let is_alike = |it: &FaultGroup| {
            it.access == fault.access
                && it.stack.as_ref() == stack
                && it.function == function
                && it.memory.holds(fault)
        };
        let mut weight = 0;
        if !run.groups.get(run.latest).is_some_and(is_alike) {
            let found = run.groups.iter().position(is_alike);
            run.latest = found.unwrap_or(run.groups.len());
            if found.is_none() {
                let memory = Memory::of(fault);
                weight += 2 * size_of::<FaultGroup>() + memory.weight();
                weight += stack.map_or(0, |it| size_of_val(it.frames()));
                run.groups.push(FaultGroup {
                    memory,
                    access: fault.access,
                    function,
                    stack: stack.cloned(),
                    began: event.began,
                    wall: event.wall,
                    count: 0,
                    took: Nanos(0),
                    pages: FxHashMap::default(),
                    mapping: fault.mapping.map(|it| fault.address.wrapping_sub(it.1)),
                });
            }
        }
        let (group, page) = (&mut run.groups[run.latest], fault.address / PAGE);
        group.count += 1;
        group.took = Nanos(
            group
                .took
                .0
                .saturating_add(fault.took.unwrap_or_default().0),
        );
        let start = fault.mapping.map(|it| fault.address.wrapping_sub(it.1));
        group.mapping.take_if(|it| Some(*it) != start);
        *group.pages.entry(page / 64).or_insert_with(|| {
            weight += PAGES_WEIGHT;
            0
        }) |= 1 << (page % 64);
        run.ended = event.ended;
        run.weight += weight;
        self.weight += weight;
    }

    pub fn take(&mut self, tid: Tid) -> Option<FaultRun> {
        let run = self.open.remove(&tid)?;
        self.weight -= run.weight;
        Some(run)
    }

    /// Removes the runs that must not be held any longer at `now`, and returns them oldest first.
    pub fn take_due(&mut self, now: Nanos) -> Vec<FaultRun> {
        if self.weight > ROOM {
            return self.take_all();
        }
        if now < self.next_check {
            return Vec::new();
        }
        self.next_check = Nanos(now.0.saturating_add(BETWEEN_CHECKS.0));
        self.take_where(|it| {
            now - it.ended >= LONGEST_GAP || now - it.groups[0].began >= LONGEST_RUN
        })
    }

    pub fn take_all(&mut self) -> Vec<FaultRun> {
        self.take_where(|_| true)
    }

    fn take_where(&mut self, ends: impl Fn(&FaultRun) -> bool) -> Vec<FaultRun> {
        let mut runs = Vec::from_iter(self.open.extract_if(|_, it| ends(it)).map(|it| it.1));
        runs.sort_by_key(|it| (it.groups[0].began, it.task.tid.0));
        self.weight -= runs.iter().map(|it| it.weight).sum::<usize>();
        runs
    }
}
