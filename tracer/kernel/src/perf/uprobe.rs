//! Opens a uprobe in one process, as a perf event.

use std::{ffi::CString, fs::File, os::fd::AsRawFd, path::Path};

use anyhow::{Context, Result};

use super::{EventSpec, PerfEvent, PerfEventBuilder, pmu::read};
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

    /// Opens a uprobe at `offset` in `file`. While the event is open, the process has a breakpoint
    /// there whenever it has the file mapped. Unless `semaphore` is 0, the USDT semaphore at that
    /// offset is incremented too.
    ///
    /// The event is not inherited by children. The kernel would read the path again from the memory
    /// of the forking task, and the fork would fail.
    pub fn open(self, pid: Pid, file: &File, offset: u64, semaphore: u32) -> Result<PerfEvent> {
        let path = CString::new(format!("/proc/self/fd/{}", file.as_raw_fd()))
            .context("the probed file's path contains a NUL byte")?;
        let mut spec = EventSpec::new("a uprobe", self.0, u64::from(semaphore) << 32);
        (spec.config[1], spec.config[2]) = (path.as_ptr() as u64, offset);
        Ok(PerfEventBuilder::new(&spec).task(Tid(pid.0)).open()?)
    }
}
