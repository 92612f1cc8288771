//! Reads one task's files in `/proc`.

use std::{
    fs,
    path::PathBuf,
    sync::LazyLock,
    time::{Duration, SystemTime},
};

use procfs::{
    FromRead,
    process::{Stat, StatFlags},
};
use rustix::time::{ClockId, clock_gettime};

use super::processes;
use rtrace_model::{Nanos, Pid, Tid};

/// The path `/proc/TID/name`. `None` if `/proc` is missing, or belongs to another pid namespace.
pub fn path_of(tid: Tid, name: &str) -> Option<PathBuf> {
    static IS_OURS: LazyLock<bool> = LazyLock::new(processes::proc_is_our_namespace);
    IS_OURS.then(|| format!("/proc/{tid}/{name}").into())
}

/// The contents of `/proc/TID/name`, or an empty string if it cannot be read.
pub fn text_of(tid: Tid, name: &str) -> String {
    let bytes = path_of(tid, name).and_then(|path| fs::read(path).ok());
    String::from_utf8_lossy(&bytes.unwrap_or_default()).into_owned()
}

/// A thread's total CPU time. For a running thread, this leaves out the time since the last tick.
pub fn cpu_time(pid: Pid, tid: Tid) -> Option<Nanos> {
    let text = |name| text_of(Tid(pid.0), &format!("task/{tid}/{name}"));
    let exact = text("schedstat");
    if let Some(Ok(nanos)) = exact.split(' ').next().map(str::parse) {
        return Some(Nanos(nanos));
    }
    // A kernel without CONFIG_SCHED_INFO has only clock ticks.
    let stat = Stat::from_read(text("stat").as_bytes()).ok()?;
    Some(from_ticks(stat.utime + stat.stime).into())
}

/// Whether a thread exists and has not begun to exit.
pub fn is_alive(pid: Pid, tid: Tid) -> bool {
    let stat = Stat::from_read(text_of(Tid(pid.0), &format!("task/{tid}/stat")).as_bytes());
    stat.is_ok_and(|stat| stat.flags & StatFlags::PF_EXITING.bits() == 0)
}

/// When a process started, by the wall clock.
pub fn started_at(pid: Pid) -> Option<SystemTime> {
    let stat = Stat::from_read(text_of(Tid(pid.0), "stat").as_bytes()).ok()?;
    let uptime = Duration::try_from(clock_gettime(ClockId::Boottime)).ok()?;
    SystemTime::now().checked_sub(uptime.checked_sub(from_ticks(stat.starttime))?)
}

fn from_ticks(ticks: u64) -> Duration {
    Duration::from_millis(ticks * 1000 / rustix::param::clock_ticks_per_second())
}

/// A thread's name, or `None` if the process has no such thread.
pub fn name_of(pid: Pid, tid: Tid) -> Option<Vec<u8>> {
    let mut name = fs::read(path_of(Tid(pid.0), &format!("task/{tid}/comm"))?).ok()?;
    name.pop_if(|last| *last == b'\n');
    Some(name)
}

/// The contents of a `/proc` file made of `key: value` lines, such as `status` or `fdinfo`.
pub struct TaskStatus(String);

impl TaskStatus {
    pub fn of(tid: Tid) -> Self {
        Self(text_of(tid, "status"))
    }

    /// Reads the status of thread `tid`. The result is empty unless the thread belongs to `pid`.
    pub fn of_thread(pid: Pid, tid: Tid) -> Self {
        Self(text_of(Tid(pid.0), &format!("task/{tid}/status")))
    }

    pub fn of_descriptor(tid: Tid, fd: i32) -> Self {
        Self(text_of(tid, &format!("fdinfo/{fd}")))
    }

    /// The value for `key`, or an empty string if there is no such line.
    pub fn text(&self, key: &str) -> &str {
        let value = self
            .0
            .lines()
            .find_map(|line| line.strip_prefix(key)?.strip_prefix(':'));
        value.unwrap_or_default().trim()
    }

    pub fn numbers(&self, key: &str) -> impl Iterator<Item = u32> {
        self.text(key)
            .split_whitespace()
            .map_while(|word| word.parse().ok())
    }

    pub fn hex(&self, key: &str) -> Option<u64> {
        u64::from_str_radix(self.text(key), 16).ok()
    }

    pub fn has_ended(&self) -> bool {
        self.text("State").starts_with(['Z', 'X'])
    }
}
