//! Makes a ring for each CPU, in the largest size that the user may lock.

use anyhow::{Context, Result};
use rustix::param::page_size;

use super::plan::{EventOutput, EventPlan};
use rtrace_kernel::{
    perf::{EventSpec, PerfEventBuilder},
    perf_ring::PerfRing,
};
use rtrace_model::{Notice, Tid, failure::Failure};

/// The most stack that fits in one of perf's records.
const STACK_BYTES: usize = 65_528;
/// Large, because every sample takes `STACK_BYTES` of the ring, however short its own stack is.
const RING_WITH_STACKS: usize = 4 << 20;
const RING_WITHOUT: usize = 256 << 10;
/// The default limit for all rings together. With many CPUs, each ring is smaller.
const ALL_RINGS: usize = 128 << 20;

pub struct RingMaker {
    size: usize,
    has_stacks: bool,
    /// Every record wakes the drain, so that a mapped file is opened before it can be deleted.
    is_eager: bool,
}

impl RingMaker {
    /// `None` if no event writes records. `buffer` is for the samples of all CPUs together.
    pub fn for_plans(plans: &[EventPlan], buffer: Option<u64>, cpus: usize) -> Option<Self> {
        let (mut size, mut has_stacks, mut is_eager) = (0, false, true);
        let share = |all: usize| all / cpus.max(1);
        for plan in plans.iter().filter(|plan| plan.needs_ring()) {
            size = size.max(match plan.output {
                EventOutput::Program(..) => page_size() * 4,
                EventOutput::Mappings => RING_WITHOUT.min(share(ALL_RINGS)),
                EventOutput::Samples { stacks, .. } => {
                    (has_stacks, is_eager) = (stacks, false);
                    let usual = if stacks {
                        RING_WITH_STACKS
                    } else {
                        RING_WITHOUT
                    };
                    buffer.map_or(usual.min(share(ALL_RINGS)), |all| {
                        share(all as usize).max(1)
                    })
                }
            });
        }
        (size != 0).then(|| Self {
            size: 1 << size.clamp(page_size(), 1 << 30).ilog2(),
            has_stacks,
            is_eager,
        })
    }

    pub fn stack_bytes(&self) -> usize {
        STACK_BYTES.min(self.size / 8)
    }

    /// Makes a ring for each of `cpus`, halving the size until all fit in the locked-memory limit.
    pub fn make_all(&mut self, idle: &EventSpec, cpus: &[u32]) -> Result<Vec<PerfRing>> {
        let wanted = self.size;
        loop {
            let rings = cpus.iter().map(|&cpu| self.try_one(idle, cpu).transpose());
            if let Some(rings) = rings.collect::<Option<Result<Vec<_>>>>() {
                if self.has_stacks && self.size < wanted && self.stack_bytes() < STACK_BYTES {
                    Notice::new("stacks_cut", format!("`ulimit -l` allows only {} KiB of buffer per CPU, so stacks are cut at {} KiB", self.size >> 10, self.stack_bytes() >> 10)).raise();
                }
                return rings;
            }
            self.size /= 2;
            if self.size < page_size() {
                return Err(no_memory().into());
            }
        }
    }

    pub fn make_one(&self, idle: &EventSpec, cpu: u32) -> Result<PerfRing> {
        self.try_one(idle, cpu)?.ok_or_else(|| no_memory().into())
    }

    /// `None` if the memory cannot be locked. The ring belongs to an idle event on our own process,
    /// since an event whose thread has exited would keep waking its reader.
    fn try_one(&self, idle: &EventSpec, cpu: u32) -> Result<Option<PerfRing>> {
        let own = Tid(std::process::id());
        let mut request = PerfEventBuilder::new(idle)
            .task(own)
            .cpu(cpu)
            .on_our_clock();
        request.attr.set_watermark(1);
        request.attr.__bindgen_anon_2.wakeup_watermark = if self.is_eager {
            1
        } else {
            self.size as u32 / 4
        };
        match PerfRing::map(request.open()?, self.size) {
            Err(error) if matches!(error.raw_os_error(), Some(libc::EPERM | libc::ENOMEM)) => {
                Ok(None)
            }
            ring => ring.map(Some).context("cannot map a sample buffer"),
        }
    }
}

fn no_memory() -> Failure {
    Failure::new(
        "cannot lock memory for the sample buffers: `ulimit -l` and \
         kernel.perf_event_mlock_kb are used up",
    )
    .remedy("ulimit -l 8192")
}
