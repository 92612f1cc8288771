//! Opens a uprobe on one thread, as a perf event, without tracefs.

use std::{
    ffi::{CStr, CString},
    fs::File,
    os::fd::AsRawFd,
    path::Path,
    sync::Arc,
};

use super::{EventSpec, PerfEvent, PerfEventBuilder, Refusal, pmu::read};
use rtrace_model::{Tid, failure::Failure};

/// Where a breakpoint goes.
#[derive(Clone)]
pub struct UprobePlace {
    pub file: Arc<File>,
    pub offset: u64,
    /// The file offset of a USDT semaphore to increment, or 0.
    pub semaphore: u32,
}

#[derive(Clone, Copy)]
pub struct UprobePmu(u32);

impl UprobePmu {
    /// Fails if the kernel has no uprobes, or does not let rtrace open them in this way.
    pub fn find() -> Result<Self, Failure> {
        let kind = read(Path::new("/sys/bus/event_source/devices/uprobe/type"))
            .and_then(|text| text.parse().ok());
        let pmu = kind.map(Self).ok_or_else(|| {
            Failure::new("this kernel has no uprobes")
                .remedy("mounting sysfs, or CONFIG_UPROBE_EVENTS=y")
        })?;
        // The kernel checks for privilege before it finds that the path is empty.
        match pmu.open_path(Tid(0), c"", 0, 0) {
            Err(refusal) if refusal.is_forbidden() => Err(Failure::new(
                "on this kernel, probes need CAP_SYS_ADMIN, or the right to write to \
                 /sys/kernel/tracing/uprobe_events",
            )
            .remedy("sudo")),
            _ => Ok(pmu),
        }
    }

    /// Opens a uprobe. While the event is open and the thread lives, the thread's process has the
    /// breakpoint whenever it has the file mapped.
    ///
    /// The event is not inherited by children. The kernel would read the path again from the memory
    /// of the forking task, and the fork would fail.
    pub fn open(self, tid: Tid, place: &UprobePlace) -> Result<PerfEvent, Refusal> {
        let path = CString::new(format!("/proc/self/fd/{}", place.file.as_raw_fd()));
        self.open_path(
            tid,
            &path.unwrap_or_default(),
            place.offset,
            place.semaphore,
        )
    }

    fn open_path(
        self,
        tid: Tid,
        path: &CStr,
        offset: u64,
        semaphore: u32,
    ) -> Result<PerfEvent, Refusal> {
        let mut spec = EventSpec::new("a uprobe", self.0, u64::from(semaphore) << 32);
        (spec.config[1], spec.config[2]) = (path.as_ptr() as u64, offset);
        PerfEventBuilder::new(&spec).task(tid).open()
    }
}
