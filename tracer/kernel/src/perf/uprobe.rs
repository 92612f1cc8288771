//! The perf event of a probe in one process's code.

use std::{ffi::CString, fs::File, os::fd::AsRawFd, path::Path};

use anyhow::{Context, Result};

use super::{EventSpec, OpenRequest, PerfEvent, pmu::read};
use rtrace_model::{Pid, Tid, failure::Failure};

#[derive(Clone, Copy)]
pub struct UprobePmu(u32);

impl UprobePmu {
    pub fn find() -> Result<Self, Failure> {
        let kind = read(Path::new("/sys/bus/event_source/devices/uprobe/type"))
            .and_then(|text| text.parse().ok());
        kind.map(Self).ok_or_else(|| {
            Failure::new("this kernel has no uprobes")
                .remedy("mounting sysfs, or CONFIG_UPROBE_EVENTS=y")
        })
    }

    /// While it is open, the process has a breakpoint at `offset` of the file, now or once it maps
    /// that, and the counter at `semaphore` is raised unless that is 0.
    ///
    /// It is not inherited: the kernel would read the path again, from the memory of the task that
    /// forks, and that fork would fail.
    pub fn open(self, pid: Pid, file: &File, offset: u64, semaphore: u32) -> Result<PerfEvent> {
        let path = CString::new(format!("/proc/self/fd/{}", file.as_raw_fd()))
            .context("a path has no NUL")?;
        let mut spec = EventSpec::new("a uprobe", self.0, u64::from(semaphore) << 32);
        (spec.config[1], spec.config[2]) = (path.as_ptr() as u64, offset);
        Ok(OpenRequest::new(&spec).task(Tid(pid.0)).open()?)
    }
}
