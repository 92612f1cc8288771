//! A profile: the time, bytes or events that each distinct stack accounts for.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use rtrace_model::{EventType, Frame, LossCause, Lost, Nanos, Pid, Stack, Tid};

/// A file can claim any weight. With the total held below this, no sum or difference overflows.
const HEAVIEST: u64 = 1 << 62;

/// What a profile's values count.
#[derive(Clone, Debug, Eq, PartialEq)]
pub enum Measure {
    /// Samples of a perf event, each worth its period. A clock's periods are nanoseconds.
    Samples {
        event: String,
        is_clock: bool,
    },
    /// Nanoseconds asleep.
    Blocked,
    Faults,
    Calls,
    /// Nanoseconds inside syscalls.
    CallTime,
    /// Bytes that were allocated in the run, and not freed by its end.
    Held,
    /// Bytes that were allocated.
    Allocated,
}

impl Measure {
    /// The name of the value: `cpu-clock`, `blocked`.
    pub fn name(&self) -> &str {
        match self {
            Self::Samples { event, .. } => event,
            Self::Blocked => "blocked",
            Self::Faults => "faults",
            Self::Calls => "syscalls",
            Self::CallTime => "syscall-time",
            Self::Held => "heap",
            Self::Allocated => "allocs",
        }
    }

    /// The plural noun for the events that were counted.
    pub fn counted(&self) -> &'static str {
        match self {
            Self::Samples { .. } => "samples",
            Self::Blocked => "waits",
            Self::Faults => "faults",
            Self::Calls | Self::CallTime => "calls",
            Self::Held => "blocks held",
            Self::Allocated => "allocations",
        }
    }

    pub fn is_time(&self) -> bool {
        match self {
            Self::Samples { is_clock, .. } => *is_clock,
            Self::Blocked | Self::CallTime => true,
            Self::Faults | Self::Calls | Self::Held | Self::Allocated => false,
        }
    }

    pub fn is_bytes(&self) -> bool {
        matches!(self, Self::Held | Self::Allocated)
    }

    /// The unit of the value, as pprof spells it.
    pub fn unit(&self) -> &'static str {
        if self.is_time() {
            "nanoseconds"
        } else if self.is_bytes() {
            "bytes"
        } else {
            "count"
        }
    }
}

/// Whether the perf event of this name counts nanoseconds on the CPU.
pub fn is_clock(event: &str) -> bool {
    event.starts_with("cpu-clock") || event.starts_with("task-clock")
}

/// How many events there were, and the sum of their values.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct Weight {
    pub count: u64,
    pub value: u64,
}

impl std::ops::AddAssign for Weight {
    fn add_assign(&mut self, other: Self) {
        self.count = self.count.saturating_add(other.count);
        self.value = self.value.saturating_add(other.value);
    }
}

impl Weight {
    pub fn percent_of(self, whole: Self) -> f64 {
        100.0 * self.value as f64 / whole.value.max(1) as f64
    }
}

/// The thread that a stack belongs to. With the ids left at 0, threads of one name share their
/// entries, so memory does not grow with the number of threads that come and go.
#[derive(Clone, Debug, Default, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct Owner {
    pub comm: Arc<str>,
    pub pid: Pid,
    pub tid: Tid,
}

impl Owner {
    pub fn named(comm: &str) -> Self {
        Self {
            comm: comm.into(),
            ..Self::default()
        }
    }
}

#[derive(Clone, Debug)]
pub struct ProfileEntry {
    pub owner: Owner,
    pub stack: Stack,
    pub weight: Weight,
}

#[derive(Clone, Debug)]
pub struct Profile {
    pub measure: Measure,
    /// When the profile began, in nanoseconds since 1970; 0 if unknown.
    pub began: Nanos,
    pub duration: Nanos,
    /// Events that belong in the profile and were lost.
    pub lost: u64,
    /// How many times an unknown number of such events were lost.
    pub gaps: u64,
    /// About how many samples the kernel withheld.
    pub throttled: u64,
    /// Tasks that could not be followed.
    pub unfollowed: u64,
    /// The file that the profile was read from is truncated or damaged.
    pub is_cut_off: bool,
    /// A heap has two profiles, of bytes held and of bytes allocated. This is the other one, since
    /// pprof keeps both in one file.
    pub companion: Option<Box<Profile>>,
    entries: Vec<ProfileEntry>,
    index: FxHashMap<Owner, FxHashMap<Stack, usize>>,
    total: Weight,
}

impl Profile {
    pub fn new(measure: Measure) -> Self {
        Self {
            measure,
            began: Nanos(0),
            duration: Nanos(0),
            lost: 0,
            gaps: 0,
            throttled: 0,
            unfollowed: 0,
            is_cut_off: false,
            companion: None,
            entries: Vec::new(),
            index: FxHashMap::default(),
            total: Weight::default(),
        }
    }

    /// Counts one event that is worth `value`.
    pub fn add(&mut self, owner: &Owner, stack: &Stack, value: u64) {
        self.add_weight(owner, stack, Weight { count: 1, value });
    }

    pub fn add_weight(&mut self, owner: &Owner, stack: &Stack, mut weight: Weight) {
        weight.value = weight.value.min(HEAVIEST - self.total.value);
        weight.count = weight.count.min(HEAVIEST - self.total.count);
        self.total += weight;
        if let Some(&known) = self.index.get(owner).and_then(|stacks| stacks.get(stack)) {
            self.entries[known].weight += weight;
            return;
        }
        let stacks = self.index.entry(owner.clone()).or_default();
        stacks.insert(stack.clone(), self.entries.len());
        self.entries.push(ProfileEntry {
            owner: owner.clone(),
            stack: stack.clone(),
            weight,
        });
    }

    pub fn add_loss(&mut self, lost: Lost) {
        self.is_cut_off |= lost == Lost::CUT_OFF;
        self.gaps += u64::from(lost.cause.has_unknown_count() && lost != Lost::CUT_OFF);
        let sum = if lost.kind == EventType::Task {
            &mut self.unfollowed
        } else if lost.cause == LossCause::Throttled {
            &mut self.throttled
        } else {
            &mut self.lost
        };
        *sum = sum.saturating_add(lost.count).min(i64::MAX as u64);
    }

    /// The entries, in the order in which they were first seen.
    pub fn entries(&self) -> &[ProfileEntry] {
        &self.entries
    }

    pub fn total(&self) -> Weight {
        self.total
    }

    /// Whether any stack goes beyond its innermost function.
    pub fn has_callers(&self) -> bool {
        let functions = |it: &ProfileEntry| {
            it.stack
                .frames()
                .iter()
                .filter(|it| !it.is_folded())
                .count()
        };
        self.entries.iter().any(|entry| functions(entry) > 1)
    }

    /// The weight of the stacks that could not be unwound to their outermost frame.
    pub fn cut(&self) -> Weight {
        let mut sum = Weight::default();
        let cut = self.entries.iter().filter(|it| it.stack.cut().is_some());
        cut.for_each(|entry| sum += entry.weight);
        sum
    }
}

/// The unescaped name that a frame is grouped under. A function with no symbol is named for its
/// start address, if the unwind tables give that, so that its samples stay together.
pub fn function_name(frame: &Frame) -> Arc<str> {
    match (&frame.symbol, &frame.module, &frame.symbol_range) {
        (Some(symbol), ..) => symbol.clone(),
        (None, Some(module), Some(code)) => format!("{}+{:#x}", module.name, code.start).into(),
        _ => frame.label().to_string().into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sketch::profile;

    #[test]
    fn equal_stacks_share_one_entry() {
        let profile = profile(&[("main;a", 2), ("main;b", 1), ("main;a", 3)]);
        let values = profile.entries().iter().map(|entry| entry.weight.value);
        assert_eq!(values.collect::<Vec<_>>(), [5, 1]);
    }

    #[test]
    fn absurd_weights_still_add_up_within_a_signed_integer() {
        let profile = profile(&[("a", u64::MAX), ("b", u64::MAX)]);
        let sum: u64 = profile.entries().iter().map(|it| it.weight.value).sum();
        assert_eq!(sum, profile.total().value);
        assert!(i64::try_from(sum).is_ok());
    }

    #[test]
    fn addresses_in_one_nameless_function_get_one_name() {
        let at = |offset| Frame {
            module: Some(Arc::new(rtrace_model::Module::new("/a/b".into(), vec![]))),
            symbol_range: Some(0x100..0x200),
            offset,
            ..Frame::default()
        };
        assert_eq!(&*function_name(&at(0x110)), "b+0x100");
        assert_eq!(&*function_name(&at(0x1f0)), "b+0x100");
    }
}
