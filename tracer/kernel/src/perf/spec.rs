//! One event, resolved to the numbers that the kernel knows it by.

use super::bindings as sys;

#[derive(Clone, Debug, PartialEq)]
pub struct EventSpec {
    /// The name as the user typed it, or the value of its `name=` term.
    pub name: String,
    /// The `type` of `perf_event_attr`.
    pub kind: u32,
    /// `config` to `config3`.
    pub config: [u64; 4],
    /// The privilege levels to count. `None` if the user chose none, which means all that are
    /// permitted.
    pub modes: Option<Modes>,
    /// The `precise_ip` level, from 0 to 3. Higher levels ask for less skid.
    pub precision: u8,
    /// Set by `:P`: fall back to a lower precision if the PMU does not support this one.
    pub is_most_precise: bool,
    /// The rate from a `period=` or `freq=` term, which overrides `-c` and `-F`.
    pub rate: Option<Rate>,
    /// Multiplying a count by `scale` gives a value in `unit`, such as joules for an energy
    /// counter.
    pub scale: f64,
    pub unit: Option<String>,
    /// The only CPUs on which to open the event, for a PMU that serves a whole socket or one kind
    /// of core.
    pub cpus: Option<Vec<u32>>,
    /// The PMU of each kind of core, for a generic hardware event on a hybrid CPU. Otherwise empty.
    pub(super) cores: Vec<Core>,
}

/// How often to sample.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Rate {
    /// Samples per second.
    Frequency(u64),
    /// One sample for every this many events.
    Period(u64),
}

/// A pseudo-event of perf, such as `duration_time`, that is measured by the tool and not by the
/// kernel.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum RunTime {
    Elapsed,
    User,
    System,
}

const RUN_TIMES: [(&str, RunTime); 3] = [
    ("duration_time", RunTime::Elapsed),
    ("user_time", RunTime::User),
    ("system_time", RunTime::System),
];
/// The event type used for [`RunTime`] pseudo-events. No real PMU has this type.
const RUN_TIME_KIND: u32 = u32::MAX;

/// The privilege levels at which an event counts.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Modes {
    pub user: bool,
    pub kernel: bool,
    pub hypervisor: bool,
}

/// The PMU of one kind of core.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Core {
    pub kind: u32,
    pub cpus: Vec<u32>,
}

impl Core {
    /// The bits that direct a generic event to this PMU.
    pub fn config_bits(&self) -> u64 {
        u64::from(self.kind) << 32
    }
}

impl EventSpec {
    pub(super) fn new(name: &str, kind: u32, config: u64) -> Self {
        Self {
            name: name.into(),
            kind,
            config: [config, 0, 0, 0],
            modes: None,
            precision: 0,
            is_most_precise: false,
            rate: None,
            scale: 1.0,
            unit: None,
            cpus: None,
            cores: Vec::new(),
        }
    }

    pub(super) fn of_run_time(name: &str) -> Option<Self> {
        let index = RUN_TIMES.iter().position(|it| it.0 == name)?;
        Some(Self {
            unit: Some("ns".into()),
            ..Self::new(name, RUN_TIME_KIND, index as u64)
        })
    }

    pub fn run_time(&self) -> Option<RunTime> {
        (self.kind == RUN_TIME_KIND).then(|| Some(RUN_TIMES.get(self.config[0] as usize)?.1))?
    }

    /// An event that never fires, and that anyone may open.
    pub fn idle() -> Self {
        Self::new(
            "dummy",
            sys::PERF_TYPE_SOFTWARE,
            sys::PERF_COUNT_SW_DUMMY.into(),
        )
        .user_only()
    }

    pub fn runs_on(&self, cpu: u32) -> bool {
        self.cpus.as_ref().is_none_or(|cpus| cpus.contains(&cpu))
    }

    pub fn is_tracepoint(&self) -> bool {
        self.kind == sys::PERF_TYPE_TRACEPOINT
    }

    /// Whether this is the given `PERF_COUNT_SW_*` event.
    pub(crate) fn is_software(&self, config: u32) -> bool {
        self.kind == sys::PERF_TYPE_SOFTWARE && self.config[0] == u64::from(config)
    }

    /// Whether kernel code triggers this event directly, with no hardware counter or timer.
    pub(crate) fn is_raised_by_software(&self) -> bool {
        self.is_tracepoint() || self.kind == sys::PERF_TYPE_SOFTWARE && !self.is_clock()
    }

    /// Whether this is `cpu-clock` or `task-clock`, which count nanoseconds.
    pub fn is_clock(&self) -> bool {
        self.is_software(sys::PERF_COUNT_SW_CPU_CLOCK)
            || self.is_software(sys::PERF_COUNT_SW_TASK_CLOCK)
    }

    /// Whether it is a generic, cache or raw event of the CPU's own PMU.
    pub fn is_hardware(&self) -> bool {
        matches!(
            self.kind,
            sys::PERF_TYPE_HARDWARE | sys::PERF_TYPE_HW_CACHE | sys::PERF_TYPE_RAW
        )
    }

    /// Whether the event fires only in kernel mode, so that counting user mode alone would give a
    /// misleading zero.
    pub fn occurs_only_in_kernel(&self) -> bool {
        self.is_tracepoint()
            || self.is_software(sys::PERF_COUNT_SW_CONTEXT_SWITCHES)
            || self.is_software(sys::PERF_COUNT_SW_CPU_MIGRATIONS)
            || self.is_software(sys::PERF_COUNT_SW_CGROUP_SWITCHES)
    }

    /// This event restricted to user mode, with the `u` modifier added to its name.
    #[must_use]
    pub fn user_only(&self) -> Self {
        let separator = if self.name.ends_with('/') { "" } else { ":" };
        Self {
            name: format!("{}{separator}u", self.name),
            modes: Some(Modes {
                user: true,
                ..Modes::default()
            }),
            ..self.clone()
        }
    }

    /// One copy of this event for each kind of core on a hybrid CPU, or otherwise just this event.
    /// An event that follows a task counts on only one kind of core, so all copies must be opened
    /// and added up.
    pub fn on_each_kind_of_core(&self) -> Vec<Self> {
        let on_core = |core: &Core| {
            let mut spec = self.clone();
            spec.config[0] |= core.config_bits();
            spec.cpus = Some(core.cpus.clone());
            spec.cores.clear();
            spec
        };
        match self.cores.as_slice() {
            [] => vec![self.clone()],
            cores => cores.iter().map(on_core).collect(),
        }
    }
}
