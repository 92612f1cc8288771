//! One event, resolved to the numbers that the kernel knows it by.

use super::bindings as sys;

#[derive(Clone, Debug, PartialEq)]
pub struct EventSpec {
    /// As the user typed it, or as its `name=` term says.
    pub name: String,
    /// The `type` of `perf_event_attr`.
    pub kind: u32,
    /// `config` to `config3`.
    pub config: [u64; 4],
    /// `None` if the user chose none, which means all that are allowed.
    pub modes: Option<Modes>,
    /// How little skid is asked for, from 0 to 3.
    pub precision: u8,
    /// `:P`: less precision will do, if the PMU lacks that much.
    pub is_most_precise: bool,
    /// From its `period=` or `freq=` term, which comes before `-c` and `-F`.
    pub rate: Option<Rate>,
    /// A count times `scale` is in `unit`, as with the joules of an energy counter.
    pub scale: f64,
    pub unit: Option<String>,
    /// The only CPUs to open it on, for a PMU that serves a whole socket or one kind of core.
    pub cpus: Option<Vec<u32>>,
    /// For a generic hardware event on a machine with several kinds of core, those kinds.
    pub(super) cores: Vec<Core>,
}

/// How often to sample.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Rate {
    /// So many times a second.
    Frequency(u64),
    /// Once in so many events.
    Period(u64),
}

/// A time that perf offers as an event, and that the kernel does not count.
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
/// No PMU has it.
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
    pub fn is_software(&self, config: u32) -> bool {
        self.kind == sys::PERF_TYPE_SOFTWARE && self.config[0] == u64::from(config)
    }

    /// Whether the kernel's code raises it, and no counter or timer.
    pub fn is_raised_by_software(&self) -> bool {
        self.is_tracepoint() || self.kind == sys::PERF_TYPE_SOFTWARE && !self.is_clock()
    }

    /// Whether it counts nanoseconds.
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

    /// Whether watching user mode alone would give a false zero.
    pub fn occurs_only_in_kernel(&self) -> bool {
        self.is_tracepoint()
            || self.is_software(sys::PERF_COUNT_SW_CONTEXT_SWITCHES)
            || self.is_software(sys::PERF_COUNT_SW_CPU_MIGRATIONS)
            || self.is_software(sys::PERF_COUNT_SW_CGROUP_SWITCHES)
    }

    /// The same event in user mode only, named to say so.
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

    /// One event for each kind of core, or just this one. An event that follows a task from CPU to
    /// CPU counts on one kind only, so all of them must be opened and added up.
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
