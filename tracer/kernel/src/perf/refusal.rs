//! Explains why the kernel refused to open a perf event. One errno can have many causes, so the
//! cause is worked out from the event's attributes and the machine's settings.

use std::{io, path::Path};

use rustix::{
    process::{Resource, getrlimit},
    thread::{CapabilitySet, capabilities},
};

use super::{bindings as sys, builder::PerfEventBuilder, catalog::Catalog, pmu::read, spec::Rate};
use rtrace_model::{failure, failure::Failure};

/// The reason why a perf event could not be opened. `?` converts it to a [`Failure`] that names the
/// event.
#[derive(Clone, Debug)]
pub struct Refusal {
    pub reason: String,
    pub remedy: Option<String>,
    errno: i32,
    what: String,
}

/// The value of `kernel.perf_event_paranoid`; `None` if the kernel has no perf events.
pub fn paranoid_level() -> Option<i64> {
    setting("perf_event_paranoid")
}

/// The value of `kernel.perf_event_max_sample_rate`, which the kernel may lower at any time.
pub fn most_samples_a_second() -> u64 {
    setting("perf_event_max_sample_rate").map_or(u64::MAX, i64::unsigned_abs)
}

fn setting(name: &str) -> Option<i64> {
    read(&Path::new("/proc/sys/kernel").join(name))?
        .parse()
        .ok()
}

impl Refusal {
    pub(super) fn explain(request: &PerfEventBuilder, error: &io::Error) -> Self {
        let errno = error.raw_os_error().unwrap_or(0);
        let (reason, remedy) = match errno {
            libc::EACCES | libc::EPERM => forbidden(request),
            libc::ESRCH => ("the thread has exited".into(), None),
            libc::EMFILE => {
                let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
                let reason = format!("it would exceed the limit of {limit} open files");
                (reason, Some("a higher ulimit -n, or fewer events".into()))
            }
            libc::ENOSYS => ("this kernel or sandbox has no perf events".into(), None),
            libc::EBUSY => ("another program has exclusive use of the PMU".into(), None),
            libc::ENOENT | libc::ENODEV | libc::EOPNOTSUPP | libc::EINVAL | libc::ENXIO => {
                unsupported(request, errno)
            }
            _ => (
                failure::describe(&io::Error::from_raw_os_error(errno).into()),
                None,
            ),
        };
        let verb = if request.rate.is_some() {
            "sample"
        } else {
            "count"
        };
        Self {
            reason,
            remedy,
            errno,
            what: format!("cannot {verb} {}", request.spec.name),
        }
    }

    /// Whether more privilege would help.
    pub fn is_forbidden(&self) -> bool {
        matches!(self.errno, libc::EACCES | libc::EPERM)
    }

    /// Whether the machine has no such event.
    pub fn is_unsupported(&self) -> bool {
        matches!(
            self.errno,
            libc::ENOENT | libc::ENODEV | libc::EOPNOTSUPP | libc::ENXIO | libc::ENOSYS
        )
    }

    /// Whether the thread exited before the event could be opened on it.
    pub fn is_gone(&self) -> bool {
        self.errno == libc::ESRCH
    }
}

impl From<Refusal> for anyhow::Error {
    fn from(refusal: Refusal) -> Self {
        let failure = Failure::new(format!("{}: {}", refusal.what, refusal.reason));
        match refusal.remedy {
            Some(remedy) => failure.remedy(remedy).into(),
            None => failure.into(),
        }
    }
}

fn forbidden(request: &PerfEventBuilder) -> (String, Option<String>) {
    let (what, most_allowed) = if request.task.is_none() && request.cpu.is_some() {
        ("watching whole CPUs", 0)
    } else if request.attr.exclude_kernel() == 0 {
        ("watching the kernel", 1)
    } else {
        ("perf events", 2)
    };
    let is_root = rustix::process::geteuid().is_root();
    let held = capabilities(None).map_or(CapabilitySet::empty(), |sets| sets.effective);
    match paranoid_level() {
        // Levels above 2 come from a patch in Debian's and Ubuntu's kernels, which ignores
        // CAP_PERFMON.
        Some(level)
            if level > 2
                && held.contains(CapabilitySet::PERFMON)
                && !held.contains(CapabilitySet::SYS_ADMIN) =>
        {
            (
                format!(
                    "kernel.perf_event_paranoid is {level}, which forbids perf events without CAP_SYS_ADMIN"
                ),
                Some("sysctl kernel.perf_event_paranoid=2, at which CAP_PERFMON is enough".into()),
            )
        }
        Some(level)
            if level > most_allowed && !is_root && !held.contains(CapabilitySet::PERFMON) =>
        {
            (
                format!("kernel.perf_event_paranoid is {level}, which forbids {what}"),
                Some(format!(
                    "sudo, or sysctl kernel.perf_event_paranoid={most_allowed}"
                )),
            )
        }
        _ if is_root => (
            "a missing CAP_PERFMON, a seccomp filter or a security module forbids it".into(),
            Some("--cap-add PERFMON, if this is a container".into()),
        ),
        _ => (
            "the process is another user's, or a sandbox forbids perf events".into(),
            Some("sudo".into()),
        ),
    }
}

fn unsupported(request: &PerfEventBuilder, errno: i32) -> (String, Option<String>) {
    let spec = request.spec;
    let timer = request.rate.map(|_| "the event cpu-clock".to_owned());
    if let (Some(Rate::Frequency(asked)), libc::EINVAL) = (request.rate, errno)
        && let limit = most_samples_a_second()
        && asked > limit
    {
        let reason = format!("{asked} Hz is above kernel.perf_event_max_sample_rate, {limit}");
        return (reason, Some(format!("a frequency of {limit} or less")));
    }
    if spec.is_hardware() && Catalog::system().core_pmu().is_none() {
        let reason = "this machine has no PMU (virtual machines often hide it)";
        return (reason.into(), timer);
    }
    let (reason, remedy) = match errno {
        libc::EOPNOTSUPP if spec.precision > 0 => (
            "the PMU does not support that level of precision",
            Some("fewer p modifiers".into()),
        ),
        libc::EOPNOTSUPP | libc::EINVAL if request.rate.is_some() => {
            ("the PMU cannot sample it", timer)
        }
        libc::EINVAL
            if spec.cpus.is_some() && request.cpu.is_none() && request.leader.is_none() =>
        {
            (
                "its PMU can count only for the whole machine",
                Some("-a".into()),
            )
        }
        libc::EINVAL if request.leader.is_some() => (
            "it cannot be counted at the same time as the rest of its group",
            Some("a smaller group".into()),
        ),
        libc::EINVAL if spec.modes.is_some() && spec.kind >= sys::PERF_TYPE_MAX => {
            ("its PMU cannot count user and kernel mode separately", None)
        }
        _ if spec.is_hardware() => ("this CPU has no such counter", None),
        _ => ("this kernel or its PMU has no such event", None),
    };
    (reason.into(), remedy)
}
