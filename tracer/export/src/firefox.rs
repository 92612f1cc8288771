//! The Firefox Profiler's processed format: samples with stacks, and all other events as markers.
//!
//! The format stores its tables as JSON columns, so the whole profile is held in memory until the
//! end. `fxprof_processed_profile` keeps four copies of each string, so the markers' detail text
//! has a memory budget.

use std::{hash::BuildHasher, io::Write, time::Duration};

use anyhow::Result;
use fxprof_processed_profile::{
    CategoryColor, CategoryHandle, CpuDelta, Frame, FrameFlags, FrameInfo, MarkerFieldFlags,
    MarkerFieldFormat, MarkerTiming, ProcessHandle, Profile, ReferenceTimestamp, SamplingInterval,
    StackHandle, StaticSchemaMarker, StaticSchemaMarkerField, StringHandle, ThreadHandle,
    Timestamp,
};
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use rtrace_analysis::profile::{Weight, function_name, is_clock};
use rtrace_format::{event::marks, mark::Mark};
use rtrace_model::{
    CodeKind, Comm, Event, EventSink, Fact, Kind, Language, Nanos, Notice, Pid, Run, Stack,
    StackId, Task, Tid, failure::printable,
};

/// The memory budget for markers' detail text, in bytes. Each distinct text costs four times its
/// length, plus `DETAIL_OVERHEAD`.
const DETAIL_BUDGET: usize = 96 << 20;
const DETAIL_OVERHEAD: usize = 320;
const LEFT_OUT: &str = "(left out: the profile has too many distinct details)";

pub struct Firefox<W> {
    out: W,
    profile: Profile,
    began: Nanos,
    user: CategoryHandle,
    kernel: CategoryHandle,
    /// The categories for languages and JIT code, each created when a frame first needs it.
    categories: FxHashMap<CodeKind, CategoryHandle>,
    processes: FxHashMap<Pid, ProcessHandle>,
    threads: FxHashMap<(Pid, Tid), (ThreadHandle, Comm)>,
    stacks: FxHashMap<(ThreadHandle, StackId), Option<StackHandle>>,
    /// The sample count and the total period of clock samples, which give the sampling interval.
    ticks: Weight,
    /// The hashes of the detail texts that were kept. `detail_memory` is their estimated size.
    details: FxHashSet<u64>,
    detail_memory: usize,
    /// How many markers lost their detail text because the budget was used up.
    left_out: u64,
}

impl<W: Write> Firefox<W> {
    pub fn new(run: &Run, title: &str, out: W) -> Self {
        let wall =
            ReferenceTimestamp::from_duration_since_unix_epoch(Duration::from_nanos(run.wall.0));
        let mut profile = Profile::new(&printable(title), wall, SamplingInterval::from_millis(1));
        profile.set_os_name(&format!("Linux {}", printable(&run.kernel)));
        profile.set_symbolicated(true);
        Self {
            out,
            began: run.began,
            user: profile.add_category("User", CategoryColor::Yellow),
            kernel: profile.add_category("Kernel", CategoryColor::Orange),
            categories: FxHashMap::default(),
            profile,
            processes: FxHashMap::default(),
            threads: FxHashMap::default(),
            stacks: FxHashMap::default(),
            ticks: Weight::default(),
            details: FxHashSet::default(),
            detail_memory: 0,
            left_out: 0,
        }
    }

    fn time(&self, time: Nanos) -> Timestamp {
        Timestamp::from_nanos_since_reference((time - self.began).0)
    }

    fn thread(&mut self, task: &Task, time: Timestamp) -> ThreadHandle {
        let (pid, tid, comm) = (task.pid, task.tid, task.comm);
        let known = self.threads.get(&(pid, tid)).copied();
        if let Some((thread, _)) = known.filter(|known| known.1 == comm) {
            return thread;
        }
        let name = printable(&String::from_utf8_lossy(comm.bytes()));
        let (profile, is_main) = (&mut self.profile, pid.0 == tid.0);
        let process = self.processes.entry(pid);
        let process = *process.or_insert_with(|| profile.add_process(&name, pid.0, time));
        let thread = known.map_or_else(
            || profile.add_thread(process, tid.0, time, is_main),
            |it| it.0,
        );
        profile.set_thread_name(thread, &name);
        if is_main {
            profile.set_process_name(process, &name);
        }
        self.threads.insert((pid, tid), (thread, comm));
        thread
    }

    fn detail(&mut self, text: &str) -> StringHandle {
        let hash = FxBuildHasher.hash_one(text);
        if !self.details.contains(&hash) {
            if self.detail_memory >= DETAIL_BUDGET {
                self.left_out += 1;
                return self.profile.intern_string(LEFT_OUT);
            }
            self.details.insert(hash);
            self.detail_memory += 4 * text.len() + DETAIL_OVERHEAD;
        }
        self.profile.intern_string(text)
    }

    fn category(&mut self, kind: CodeKind) -> CategoryHandle {
        let color = match kind {
            CodeKind::Native => return self.user,
            CodeKind::Kernel => return self.kernel,
            CodeKind::Language(language) => nearest_color(language),
            CodeKind::Jit => CategoryColor::Purple,
        };
        let known = self.categories.entry(kind);
        *known.or_insert_with(|| self.profile.add_category(kind.title(), color))
    }

    fn stack(&mut self, thread: ThreadHandle, stack: &Stack) -> Option<StackHandle> {
        if let Some(&known) = self.stacks.get(&(thread, stack.id())) {
            return known;
        }
        let cut = stack
            .cut()
            .map(|_| ("[truncated]".into(), CodeKind::Native));
        let frames = stack.frames().iter().rev();
        let frames = frames.map(|frame| (function_name(frame), frame.code_kind()));
        let frames = cut.into_iter().chain(frames).map(|(name, kind)| FrameInfo {
            frame: Frame::Label(self.profile.intern_string(&printable(&name))),
            category_pair: self.category(kind).into(),
            flags: FrameFlags::empty(),
        });
        let frames: Vec<_> = frames.collect();
        let handle = self.profile.intern_stack_frames(thread, frames.into_iter());
        self.stacks.insert((thread, stack.id()), handle);
        handle
    }

    fn add_mark(&mut self, thread: ThreadHandle, mark: &Mark, stack: Option<StackHandle>) {
        let timing = if mark.began == mark.ended {
            MarkerTiming::Instant(self.time(mark.began))
        } else {
            MarkerTiming::Interval(self.time(mark.began), self.time(mark.ended))
        };
        let marker = Marker {
            name: self.profile.intern_string(&mark.name),
            detail: self.detail(&mark.detail),
            category: self.kernel,
        };
        let marker = self.profile.add_marker(thread, timing, marker);
        self.profile.set_marker_stack(thread, marker, stack);
    }
}

/// A synthetic thread named `rtrace`, which shows losses and notices, since they belong to no task.
fn own_task() -> Task {
    Task {
        comm: Comm(*b"rtrace\0\0\0\0\0\0\0\0\0\0"),
        ..Task::default()
    }
}

impl<W: Write> EventSink for Firefox<W> {
    fn event(&mut self, event: &Event<'_>) -> Result<()> {
        if let Kind::Fact(Fact::Process(_)) | Kind::Fact(Fact::RequestSteps(_)) = event.kind {
            return Ok(());
        }
        let thread = self.thread(event.task.unwrap_or(&own_task()), self.time(event.began));
        let stack = event.stack.and_then(|stack| self.stack(thread, stack));
        if let Kind::Sample(sample) = event.kind {
            let value = if is_clock(sample.event) {
                sample.period
            } else {
                0
            };
            self.ticks += Weight { count: 1, value };
            let time = self.time(event.ended);
            self.profile
                .add_sample(thread, time, stack, CpuDelta::from_nanos(value), 1);
            return Ok(());
        }
        for mark in marks(event) {
            self.add_mark(thread, &mark, stack);
        }
        if let Kind::Exit(_) = event.kind {
            self.profile
                .set_thread_end_time(thread, self.time(event.ended));
        }
        Ok(())
    }

    fn finish(&mut self, now: Nanos, _wall: Nanos) -> Result<()> {
        if let Some(period @ 1..) = self.ticks.value.checked_div(self.ticks.count) {
            self.profile
                .set_interval(SamplingInterval::from_nanos(period));
        }
        if self.left_out > 0 {
            let (count, kept) = (self.left_out, self.details.len());
            Notice::new("marker_details_dropped", format!("{count} markers have no detail, as only the first {kept} distinct ones are kept")).remedy("--format perfetto").raise();
        }
        for mark in Mark::of_notices(now) {
            let thread = self.thread(&own_task(), self.time(now));
            self.add_mark(thread, &mark, None);
        }
        serde_json::to_writer(&mut self.out, &self.profile).map_err(std::io::Error::from)?;
        Ok(self.out.flush()?)
    }
}

struct Marker {
    name: StringHandle,
    detail: StringHandle,
    category: CategoryHandle,
}

impl StaticSchemaMarker for Marker {
    const UNIQUE_MARKER_TYPE_NAME: &'static str = "rtrace";
    const CHART_LABEL: Option<&'static str> = Some("{marker.data.detail}");
    const TABLE_LABEL: Option<&'static str> = Some("{marker.data.detail}");
    const FIELDS: &'static [StaticSchemaMarkerField] = &[StaticSchemaMarkerField {
        key: "detail",
        label: "Detail",
        format: MarkerFieldFormat::String,
        flags: MarkerFieldFlags::SEARCHABLE,
    }];

    fn name(&self, _profile: &mut Profile) -> StringHandle {
        self.name
    }

    fn category(&self, _profile: &mut Profile) -> CategoryHandle {
        self.category
    }

    fn string_field_value(&self, _field: u32) -> StringHandle {
        self.detail
    }

    fn number_field_value(&self, _field: u32) -> f64 {
        0.0
    }
}

/// The Firefox Profiler has a fixed palette. This picks the colour nearest to the language's own.
fn nearest_color(language: Language) -> CategoryColor {
    let palette = [
        ([0, 0, 255], CategoryColor::Blue),
        ([0, 255, 0], CategoryColor::Green),
        ([255, 0, 0], CategoryColor::Red),
        ([255, 255, 0], CategoryColor::Yellow),
        ([255, 0, 255], CategoryColor::Magenta),
    ];
    let distance = |color: [u8; 3]| -> u32 {
        let parts = color.into_iter().zip(language.facts().color);
        parts.map(|(a, b)| u32::from(a.abs_diff(b)).pow(2)).sum()
    };
    let nearest = palette
        .into_iter()
        .min_by_key(|(color, _)| distance(*color));
    nearest.map_or(CategoryColor::Gray, |(_, category)| category)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn languages_get_the_nearest_colour_of_the_palette() {
        let colors = [Language::Python, Language::Java].map(nearest_color);
        assert_eq!(colors, [CategoryColor::Blue, CategoryColor::Green]);
    }
}
