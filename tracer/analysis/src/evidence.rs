//! Tracks which sources of events a recording has and what they lost, to qualify or refuse an
//! answer.

use rtrace_model::{CallCoverage, Event, EventType, Kind, LossSums, Lost, Sources};

/// A source that an answer depends on.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Need {
    Samples,
    /// Every syscall, with none filtered out.
    Calls,
    Signals,
    Exits,
    Waits,
    /// Both minor and major page faults.
    Faults,
    /// Tracepoints. Only their losses are checked, since the run lists which ones a file has.
    Probes,
    /// Function calls. Only their losses are checked.
    Functions,
    Heap,
    /// Forks, execs and exits.
    Processes,
    CommandLines,
    CpuTimes,
    VmExits,
}

/// What a recording must hold for one answer to be made from it.
#[derive(Default)]
pub struct Requirements {
    /// The sources that the answer depends on.
    pub needs: Vec<Need>,
    /// The sources in `needs` without which the answer would be false, and not just incomplete.
    pub essential: &'static [Need],
    /// The answer shows every event, so any loss affects it.
    pub shows_all: bool,
    /// What a refusal calls the answer.
    pub name: &'static str,
}

impl Requirements {
    pub fn about(needs: Vec<Need>) -> Self {
        Self {
            needs,
            ..Self::default()
        }
    }

    pub fn about_all() -> Self {
        Self {
            shows_all: true,
            ..Self::default()
        }
    }
}

/// The part of a [`Need`] that a recording does not have.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Lack {
    Everything(Need),
    SomeCalls,
    MinorFaults,
    MajorFaults,
}

impl Need {
    fn event_types(self) -> &'static [EventType] {
        match self {
            Self::Samples => &[EventType::Sample],
            Self::Calls => &[EventType::Syscall],
            Self::Signals => &[EventType::Signal],
            Self::Exits | Self::CpuTimes => &[EventType::Exit],
            Self::Waits => &[EventType::Wait],
            Self::Faults => &[EventType::Fault],
            Self::Probes => &[EventType::Probe],
            Self::Functions => &[EventType::Function],
            Self::VmExits => &[EventType::VmExit],
            Self::Heap => &[EventType::Heap],
            Self::Processes => &[EventType::Fork, EventType::Exec, EventType::Exit],
            Self::CommandLines => &[EventType::Exec],
        }
    }
}

pub struct Evidence {
    sources: Sources,
    /// No later event can show a source that is not known yet.
    is_settled: bool,
    has_exits: bool,
    losses: LossSums,
}

impl Evidence {
    /// Unless `is_whole_list`, `sources` may omit waits and faults, which the events then reveal.
    pub fn new(sources: Sources, is_whole_list: bool) -> Self {
        Self {
            sources,
            is_settled: is_whole_list,
            has_exits: false,
            losses: LossSums::default(),
        }
    }

    #[inline]
    pub fn observe(&mut self, event: &Event<'_>) {
        if let Kind::Lost(lost) = event.kind {
            self.losses.add(lost);
        }
        self.has_exits |= matches!(event.kind, Kind::Exit(_));
        if self.is_settled {
            return;
        }
        let sources = &mut self.sources;
        if let Kind::Wait(_) = event.kind {
            sources.waits = true;
        } else if let Kind::Fault(fault) = event.kind {
            sources.major_faults |= fault.is_major;
            sources.minor_faults |= !fault.is_major;
        } else if let Kind::Syscall(syscall) = event.kind
            && syscall.took.is_some()
            && syscall.call.result.is_some()
        {
            // A complete syscall has a figure, even if 0, for everything that was being measured.
            sources.waits |= syscall.spent.off_cpu.is_some();
            sources.minor_faults |= syscall.spent.minor_faults.is_some();
            sources.major_faults |= syscall.spent.major_faults.is_some();
            self.is_settled = true;
        }
    }

    /// Whether the rest of the file cannot change what [`Self::lack`] says about `need`.
    pub fn is_sure_of(&self, need: Need) -> bool {
        match need {
            Need::Functions
            | Need::Heap
            | Need::Probes
            | Need::Samples
            | Need::Calls
            | Need::CommandLines
            | Need::CpuTimes
            | Need::VmExits
            | Need::Signals => true,
            Need::Waits | Need::Faults => self.is_settled,
            Need::Processes => self.is_settled || self.lack(need).is_none(),
            Need::Exits => self.lack(need).is_none(),
        }
    }

    /// What the recording lacks of `need`, judging by the events so far.
    pub fn lack(&self, need: Need) -> Option<Lack> {
        let Sources {
            calls,
            waits,
            minor_faults,
            major_faults,
            uring,
            samples,
            ..
        } = self.sources;
        let (has_calls, has_faults) = (calls != CallCoverage::None, minor_faults || major_faults);
        // Every source but sampling follows tasks to their end.
        let follows_tasks = has_calls || waits || has_faults || uring || self.sources.cpu_times;
        let has_it = match need {
            Need::Calls if calls == CallCoverage::Some => return Some(Lack::SomeCalls),
            Need::Faults if has_faults && !minor_faults => return Some(Lack::MinorFaults),
            Need::Faults if has_faults && !major_faults => return Some(Lack::MajorFaults),
            Need::Samples => samples,
            Need::Probes | Need::Functions => true,
            Need::VmExits => self.sources.guests,
            Need::Heap => self.sources.heap,
            Need::Calls | Need::Signals => has_calls,
            Need::Exits => self.has_exits || follows_tasks,
            Need::Processes => follows_tasks || self.sources.engine.is_some(),
            Need::CommandLines => self.sources.command_lines,
            Need::CpuTimes => self.sources.cpu_times,
            Need::Waits => waits,
            Need::Faults => has_faults,
        };
        (!has_it).then_some(Lack::Everything(need))
    }

    pub fn losses(&self) -> &[Lost] {
        &self.losses.0
    }
}

/// Whether a loss makes an answer with these needs incomplete.
pub fn affects(lost: &Lost, needs: &[Need]) -> bool {
    lost.kind == EventType::Task
        || needs
            .iter()
            .any(|need| need.event_types().contains(&lost.kind))
}
