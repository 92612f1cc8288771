//! The Firefox Profiler's processed format: samples with stacks, and all other events as markers.
//!
//! The format stores its tables as JSON columns, so the whole profile is held in memory until the
//! end. `fxprof_processed_profile` keeps four copies of each string, so the markers' detail text
//! has a memory budget.

use std::{hash::BuildHasher, io::Write, time::Duration};

use anyhow::Result;
use fxprof_processed_profile::{
    CategoryColor, CategoryHandle, CpuDelta, Frame, FrameFlags, FrameInfo, MarkerFieldFlags,
    MarkerFieldFormat, MarkerHandle, MarkerTiming, ProcessHandle, Profile, ReferenceTimestamp,
    SamplingInterval, StackHandle, StaticSchemaMarker, StaticSchemaMarkerField, StringHandle,
    ThreadHandle, Timestamp,
};
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::{lives::Lives, marks::marks};
use rtrace_analysis::{
    identity::Functions,
    profile::{Weight, is_clock},
};
use rtrace_format::mark::Mark;
use rtrace_model::{
    CodeKind, Comm, Event, EventSink, Fact, Kind, Language, Nanos, Notice, Run, Stack, StackId,
    Task, failure::printable,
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
    lives: Lives,
    /// The handles of the processes and threads in `lives`, in the same order.
    processes: Vec<ProcessHandle>,
    threads: Vec<ThreadHandle>,
    /// The samples and markers that wait for their stacks. A function's label depends on the other
    /// functions of its name, so stacks are added last.
    pending: Vec<(ThreadHandle, Option<Stack>, StackUse)>,
    stacks: FxHashMap<(ThreadHandle, StackId), Option<StackHandle>>,
    /// The sample count and the total period of clock samples, which give the sampling interval.
    ticks: Weight,
    /// The hashes of the detail texts that were kept. `detail_memory` is their estimated size.
    details: FxHashSet<u64>,
    detail_memory: usize,
    /// How many markers lost their detail text because the budget was used up.
    left_out: u64,
}

enum StackUse {
    Sample(Timestamp, CpuDelta),
    Marker(MarkerHandle),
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
            lives: Lives::default(),
            processes: Vec::new(),
            threads: Vec::new(),
            pending: Vec::new(),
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

    /// The handle of the thread at this index in `lives`. It gets its name at the end.
    fn thread(&mut self, index: usize, time: Timestamp) -> ThreadHandle {
        let life = &self.lives.threads[index];
        if life.process == self.processes.len() {
            let name = format!("process {}", life.pid);
            self.processes
                .push(self.profile.add_process(&name, life.pid.0, time));
        }
        if index == self.threads.len() {
            let (process, is_main) = (self.processes[life.process], life.pid.0 == life.tid.0);
            self.threads
                .push(self.profile.add_thread(process, life.tid.0, time, is_main));
        }
        self.threads[index]
    }

    fn add_names_and_stacks(&mut self) {
        for (life, &thread) in self.lives.threads.iter().zip(&self.threads) {
            self.profile.set_thread_name(thread, &life.name());
        }
        for (index, &process) in self.processes.iter().enumerate() {
            if let Some(name) = self.lives.process_name(index) {
                self.profile.set_process_name(process, &name);
            }
        }
        let pending = std::mem::take(&mut self.pending);
        let stacks = pending.iter().flat_map(|it| &it.1);
        let distinct = FxHashMap::from_iter(stacks.map(|it| (it.id(), it)));
        let functions = Functions::of_stacks(distinct.values().copied());
        for (thread, stack, used) in &pending {
            let stack = stack.as_ref().map(|it| distinct[&it.id()]);
            let stack = stack.and_then(|stack| self.stack(*thread, stack, &functions));
            match *used {
                StackUse::Sample(time, cpu) => {
                    self.profile.add_sample(*thread, time, stack, cpu, 1)
                }
                StackUse::Marker(marker) => self.profile.set_marker_stack(*thread, marker, stack),
            }
        }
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

    fn stack(
        &mut self,
        thread: ThreadHandle,
        stack: &Stack,
        functions: &Functions,
    ) -> Option<StackHandle> {
        if let Some(&known) = self.stacks.get(&(thread, stack.id())) {
            return known;
        }
        let cut = stack
            .cut()
            .map(|_| ("[truncated]".into(), CodeKind::Native));
        let frames = stack.frames().iter().rev();
        let frames = frames.map(|frame| (functions.of(frame).label(), frame.code_kind()));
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

    fn add_mark(&mut self, thread: ThreadHandle, mark: &Mark, stack: Option<&Stack>) {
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
        if stack.is_some() {
            self.pending
                .push((thread, stack.cloned(), StackUse::Marker(marker)));
        }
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
        let life = self.lives.observe(event.task.unwrap_or(&own_task()), event);
        let thread = self.thread(life, self.time(event.began));
        if let Kind::Sample(sample) = event.kind {
            let value = if is_clock(sample.event) {
                sample.period
            } else {
                0
            };
            self.ticks += Weight { count: 1, value };
            let used = StackUse::Sample(self.time(event.ended), CpuDelta::from_nanos(value));
            self.pending.push((thread, event.stack.cloned(), used));
            return Ok(());
        }
        for mark in marks(event) {
            self.add_mark(thread, &mark, event.stack);
        }
        if matches!(event.kind, Kind::Exit(exit) if exit.successor.is_none()) {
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
            let life = self.lives.thread(&own_task(), now);
            let thread = self.thread(life, self.time(now));
            self.add_mark(thread, &mark, None);
        }
        self.add_names_and_stacks();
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
        let colors = [Language::Python, Language::Java, Language::JavaScript].map(nearest_color);
        assert_eq!(
            colors,
            [
                CategoryColor::Blue,
                CategoryColor::Green,
                CategoryColor::Yellow
            ]
        );
    }
}
