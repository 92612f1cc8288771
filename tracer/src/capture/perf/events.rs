//! Opens the events and rings for a target, in the largest size that the user may lock.

use std::{fs, path::Path};

use anyhow::{Context, Result};
use rustc_hash::FxHashSet;
use rustix::param::page_size;

use super::format::{REGISTER_MASK, RecordLayout};
use crate::{
    failure::{Failure, warn},
    kernel::{
        perf::{Catalog, EventSpec, OpenRequest, PerfEvent, Rate, bindings as sys, online_cpus},
        perf_ring::PerfRing,
    },
    model::{Pid, Tid},
};

/// The most stack that fits in one of perf's records.
const STACK_BYTES: usize = 65_528;
/// A sample takes the room of the largest stack, however short its own is.
const RING_WITH_STACKS: usize = 4 << 20;
const RING_WITHOUT: usize = 256 << 10;
/// With many CPUs, each ring is smaller.
const ALL_RINGS: usize = 128 << 20;
/// How often threads are listed again, for those that were started meanwhile.
const LISTINGS: usize = 4;

#[derive(Clone, Debug)]
pub enum PerfTarget {
    /// A process that is held before its exec, from which on it is sampled.
    Command(Pid),
    Processes(Vec<Pid>),
    Machine,
}

#[derive(Clone, Debug)]
pub struct Sampling {
    pub event: EventSpec,
    pub rate: Rate,
    /// Whole stacks. Without, a sample's stack is its one instruction.
    pub stacks: bool,
    /// The size of each CPU's ring, if the user chose one.
    pub buffer: Option<usize>,
}

pub struct Events {
    pub format: RecordLayout,
    pub rings: Vec<PerfRing>,
    pub events: Vec<PerfEvent>,
}

impl Events {
    /// With no `sampling`, the events only report changes to address spaces.
    pub fn open(target: &PerfTarget, sampling: Option<&Sampling>) -> Result<Self> {
        let mut dummy = Catalog::system().parse_one("cpu-clock:u")?;
        (dummy.name, dummy.config[0]) = ("dummy:u".into(), sys::PERF_COUNT_SW_DUMMY.into());
        let cpus = online_cpus()?;
        let stacks = sampling.is_some_and(|sampling| sampling.stacks);
        let usual = if stacks {
            RING_WITH_STACKS
        } else {
            RING_WITHOUT
        };
        let usual = usual.min(ALL_RINGS / cpus.len().max(1));
        let wanted = sampling
            .and_then(|sampling| sampling.buffer)
            .unwrap_or(usual);
        let wanted = 1 << wanted.clamp(page_size(), 1 << 30).ilog2();
        let (rings, size) = open_rings(&dummy, &cpus, wanted, sampling.is_none())?;
        let stack_bytes = STACK_BYTES.min(size / 8);
        if stacks && size < wanted && stack_bytes < STACK_BYTES {
            warn(format_args!(
                "`ulimit -l` allows only {} KiB of buffer a CPU, so stacks are cut at {} KiB",
                size >> 10,
                stack_bytes >> 10,
            ));
        }
        let (format, mut opened) = (format(sampling), Vec::new());
        let mut open_on = |tid: Option<Tid>| -> Result<()> {
            for (&cpu, ring) in cpus.iter().zip(&rings) {
                let sampled = sampling.filter(|sampling| {
                    sampling
                        .event
                        .cpus
                        .as_ref()
                        .is_none_or(|cpus| cpus.contains(&cpu))
                });
                let mut request = match sampled {
                    Some(sampling) => OpenRequest::new(&sampling.event).sample(sampling.rate),
                    None => OpenRequest::new(&dummy),
                };
                request = request.cpu(cpu);
                if let Some(tid) = tid {
                    request = request.task(tid).inherit();
                }
                if matches!(target, PerfTarget::Command(_)) {
                    request = request.enable_on_exec();
                }
                describe(&mut request.attr, &format, stack_bytes);
                let event = match request.open() {
                    Err(refusal) if refusal.is_gone() => break,
                    event => event?,
                };
                ring.receive(&event)
                    .context("cannot connect an event to its buffer")?;
                if !matches!(target, PerfTarget::Command(_)) {
                    event.enable()?;
                }
                opened.push(event);
            }
            Ok(())
        };
        match target {
            PerfTarget::Command(pid) => open_on(Some(Tid(pid.0)))?,
            PerfTarget::Machine => open_on(None)?,
            PerfTarget::Processes(pids) => {
                let mut seen = FxHashSet::default();
                for _ in 0..LISTINGS {
                    let threads = pids.iter().flat_map(|&pid| threads_of(pid));
                    let new: Vec<_> = threads.filter(|&tid| seen.insert(tid)).collect();
                    if new.is_empty() {
                        break;
                    }
                    new.into_iter().try_for_each(|tid| open_on(Some(tid)))?;
                }
            }
        }
        Ok(Self {
            format,
            rings,
            events: opened,
        })
    }
}

/// The rings belong to idle events on our own process, since an event whose thread has ended would
/// wake its reader for ever. Returns their size too.
fn open_rings(
    dummy: &EventSpec,
    cpus: &[u32],
    mut size: usize,
    eager: bool,
) -> Result<(Vec<PerfRing>, usize)> {
    'smaller: loop {
        let mut rings = Vec::new();
        for &cpu in cpus {
            let mut request = OpenRequest::new(dummy)
                .task(Tid(std::process::id()))
                .cpu(cpu);
            set_clock(&mut request.attr);
            request.attr.set_watermark(1);
            request.attr.__bindgen_anon_2.wakeup_watermark =
                if eager { 1 } else { size as u32 / 4 };
            match PerfRing::map(request.open()?, size) {
                Ok(ring) => rings.push(ring),
                Err(error) if matches!(error.raw_os_error(), Some(libc::EPERM | libc::ENOMEM)) => {
                    size /= 2;
                    if size >= page_size() {
                        continue 'smaller;
                    }
                    let failure = Failure::new(
                        "cannot lock memory for the sample buffers: `ulimit -l` and \
                         kernel.perf_event_mlock_kb are used up",
                    );
                    return Err(failure.remedy("ulimit -l 8192").into());
                }
                Err(error) => return Err(error).context("cannot map a sample buffer"),
            }
        }
        return Ok((rings, size));
    }
}

fn format(sampling: Option<&Sampling>) -> RecordLayout {
    let stacks = sampling.is_some_and(|sampling| sampling.stacks);
    let mut sample_type = sys::PERF_SAMPLE_IP
        | sys::PERF_SAMPLE_TID
        | sys::PERF_SAMPLE_TIME
        | sys::PERF_SAMPLE_ID
        | sys::PERF_SAMPLE_CPU;
    let period = match sampling.map(|sampling| sampling.rate) {
        Some(Rate::Period(period)) => period,
        // Asked for with a fixed period, it would make a software event sample every occurrence.
        _ => {
            sample_type |= sys::PERF_SAMPLE_PERIOD;
            0
        }
    };
    if stacks {
        sample_type |=
            sys::PERF_SAMPLE_CALLCHAIN | sys::PERF_SAMPLE_REGS_USER | sys::PERF_SAMPLE_STACK_USER;
    }
    RecordLayout {
        sample_type: sample_type.into(),
        sample_regs_user: if stacks { REGISTER_MASK } else { 0 },
        sample_id_all: true,
        period,
        ..RecordLayout::default()
    }
}

fn set_clock(attr: &mut sys::perf_event_attr) {
    attr.set_use_clockid(1);
    attr.clockid = libc::CLOCK_MONOTONIC;
}

fn describe(attr: &mut sys::perf_event_attr, format: &RecordLayout, stack_bytes: usize) {
    set_clock(attr);
    attr.sample_type = format.sample_type;
    attr.sample_regs_user = format.sample_regs_user;
    attr.sample_stack_user = stack_bytes as u32;
    attr.read_format = sys::PERF_FORMAT_LOST.into();
    attr.set_exclude_callchain_user(1);
    // Recent kernels refuse an ordinary user a call chain unless it leaves out theirs.
    attr.set_exclude_callchain_kernel(attr.exclude_kernel());
    attr.set_sample_id_all(1);
    attr.set_mmap(1);
    attr.set_mmap2(1);
    attr.set_build_id(1);
    attr.set_comm(1);
    attr.set_comm_exec(1);
    attr.set_task(1);
}

pub fn threads_of(pid: Pid) -> impl Iterator<Item = Tid> {
    numbered(Path::new(&format!("/proc/{pid}/task")))
        .into_iter()
        .map(Tid)
}

/// The numbers that name entries of a folder in `/proc`.
pub fn numbered(folder: &Path) -> Vec<u32> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .collect()
}
