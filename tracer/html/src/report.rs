//! The sink that collects a trace, and writes the page at its end.

use std::{io::Write, mem};

use anyhow::{Result, ensure};
use serde_json::json;

use crate::{
    describe::Describer,
    document,
    header::{self, ReportSettings},
    losses::LossTimes,
    objects::Objects,
    packing,
    rows::{Row, Rows},
    stacks::Stacks,
    summing::{Limits, Summing},
    threads::Threads,
};
use rtrace_analysis::{
    evidence::{Evidence, Need},
    heap::{HeapTotals, LiveAllocations},
    profile::Weight,
    why::Why,
};
use rtrace_format::event_words::EventWords;
use rtrace_model::{
    CallCoverage, Event, EventSink, Kind, Lost, Nanos, Run, Stack, Waker, failure::Failure,
};
use rtrace_reports::DiagnosisText;

/// No sum can shrink these, so a trace with more is refused.
const MOST_THREADS: usize = 200_000;
const MOST_STACKS: usize = 1_000_000;

pub struct HtmlReport<'a> {
    run: Run,
    settings: ReportSettings,
    evidence: Evidence,
    /// `None` if the trace is known not to have what `--why` needs.
    why: Option<Why<DiagnosisText>>,
    heap: LiveAllocations<HeapRows>,
    describer: Describer,
    threads: Threads,
    objects: Objects,
    stacks: Stacks,
    rows: Rows,
    summing: Summing,
    loss_times: LossTimes,
    out: &'a mut dyn Write,
}

/// Allocations that are still to become rows. Each row says when and by whom it was made.
#[derive(Default)]
struct HeapRows(Vec<(&'static str, Row, Stack)>);

impl HeapTotals for HeapRows {
    type Owner = Row;

    fn add_allocated(&mut self, &row: &Row, stack: &Stack, Weight { value, .. }: Weight) {
        self.0.push(("heap", Row { value, ..row }, stack.clone()));
    }

    fn add_held(&mut self, &row: &Row, stack: &Stack, Weight { value, .. }: Weight) {
        self.0.push(("held", Row { value, ..row }, stack.clone()));
    }
}

impl<'a> HtmlReport<'a> {
    pub fn new(run: &Run, settings: ReportSettings, out: &'a mut dyn Write) -> Self {
        let sources = settings.sources;
        let may_explain = sources.calls == CallCoverage::All
            && (sources.waits || !settings.lists_sources)
            && settings.cut_by.is_none();
        Self {
            run: run.clone(),
            evidence: Evidence::new(sources, settings.lists_sources),
            why: may_explain.then(|| Why::new(run, settings.has_names, DiagnosisText::default())),
            heap: LiveAllocations::new(HeapRows::default()),
            describer: Describer {
                abi: run.abi,
                has_strings: settings.has_buffers,
                words: EventWords::new(run),
            },
            settings,
            threads: Threads::default(),
            objects: Objects::default(),
            stacks: Stacks::default(),
            rows: Rows::default(),
            summing: Summing::new(Limits::OF_BROWSER),
            loss_times: LossTimes::default(),
            out,
        }
    }

    fn add(&mut self, thread: u32, event: &Event<'_>) -> Result<()> {
        let [began, ended] = [event.began, event.ended].map(|it| since(&self.run, it));
        let mut row = Row::new(thread, began, ended);
        if let Some(task) = event.task {
            self.heap
                .observe(event, task, || Row::new(thread, ended, ended));
            self.add_heap_rows()?;
        }
        if !self.describer.fill(&mut row, event, &mut self.rows) {
            return Ok(());
        }
        let mut is_wait = false;
        if let (Kind::Syscall(syscall), Some(task)) = (event.kind, event.task) {
            self.objects.fill(&mut row, task.pid, &syscall.call);
        } else if let Kind::Wait(wait) = event.kind {
            is_wait = true;
            if let Some(Waker::Task(waker)) = &wait.waker {
                row.waker = 1 + self.threads.number_of(waker, event.began);
            }
        }
        row.stack = event.stack.map_or(0, |it| self.stacks.number(it, is_wait));
        self.push(row)
    }

    fn add_heap_rows(&mut self) -> Result<()> {
        for (kind, mut row, stack) in mem::take(&mut self.heap.totals.0) {
            row.name = self.rows.name(kind, "allocation");
            row.stack = self.stacks.number(&stack, false);
            self.push(row)?;
        }
        Ok(())
    }

    fn push(&mut self, row: Row) -> Result<()> {
        self.rows.all.push(row);
        ensure!(self.threads.len() <= MOST_THREADS, too_many("threads"));
        ensure!(self.stacks.len() <= MOST_STACKS, too_many("stacks"));
        ensure!(self.summing.make_room(&mut self.rows), too_many("events"));
        Ok(())
    }
}

/// The time since the run began, within the integers that JavaScript has.
fn since(run: &Run, time: Nanos) -> u64 {
    (time - run.began).0.min(packing::LARGEST)
}

fn too_many(things: &str) -> Failure {
    Failure::new(format!(
        "the trace has too many different {things} for one page"
    ))
    .remedy("rtrace export --format html with --time or --pid")
}

impl EventSink for HtmlReport<'_> {
    fn event(&mut self, event: &Event<'_>) -> Result<()> {
        self.evidence.observe(event);
        self.objects.observe(event);
        if let Some(why) = &mut self.why
            && !matches!(event.kind, Kind::Request(_))
        {
            why.event(event)?;
        }
        self.loss_times
            .observe(event, since(&self.run, event.ended));
        match self.threads.observe(event) {
            Some(thread) => self.add(thread, event),
            None => Ok(()),
        }
    }

    fn pause(&mut self, now: Nanos) -> Result<()> {
        self.why.as_mut().map_or(Ok(()), |why| why.pause(now))
    }

    fn finish(&mut self, now: Nanos, wall: Nanos) -> Result<()> {
        self.heap.close();
        self.add_heap_rows()?;
        ensure!(self.summing.close(&mut self.rows), too_many("events"));
        let has_waits = self.evidence.lack(Need::Waits).is_none();
        let mut header = header::about(&self.run, &self.settings, &self.evidence, now);
        if let Some(mut why) = self.why.take().filter(|_| has_waits) {
            why.finish(now, wall)?;
            header["why"] = String::from_utf8_lossy(&why.into_sink().0).into();
        }
        // A wait is recorded when it ends, so only a whole file shows that a silent thread ran.
        let is_whole = !self.evidence.losses().contains(&Lost::CUT_OFF);
        let end = (has_waits && is_whole && self.settings.cut_by.is_none()).then_some(now);
        header["threads"] = self
            .threads
            .json(self.run.began, end, self.settings.has_names)
            .into();
        header["slot"] = json!(self.summing.slot);
        header["most_events"] = Limits::OF_BROWSER.rows.into();
        header["loss_times"] = json!(self.loss_times.marks);
        header["lost_waits"] = json!(self.loss_times.of_waits);
        header["objects"] = self.objects.names.iter().collect();
        let (rows, stacks) = (mem::take(&mut self.rows), self.stacks.tree());
        document::write(self.out, |data| packing::write(data, header, rows, stacks))
    }
}
