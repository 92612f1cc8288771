//! Prints what `rtrace stat` counted.

mod amount;
mod json;
mod separated;
mod table;

use anyhow::Result;

use super::{LineOutput, json::JsonStream};
use rtrace_analysis::counts::CountReport;
use rtrace_model::{Nanos, NoticeReader, Run, Task};

#[derive(Clone)]
pub enum CountStyle {
    Table,
    Separated(String),
    Json,
}

pub struct CountPrinter {
    style: CountStyle,
    destination: Box<dyn LineOutput>,
    stream: JsonStream,
    /// The wall-clock time at the start of the run, since the Unix epoch.
    wall: Nanos,
    has_printed: bool,
    notices: NoticeReader,
}

impl CountPrinter {
    pub fn new(style: CountStyle, destination: impl LineOutput + 'static, run: &Run) -> Self {
        Self {
            style,
            destination: Box::new(destination),
            stream: JsonStream::new(run),
            wall: run.wall,
            has_printed: false,
            notices: NoticeReader::default(),
        }
    }

    /// Writes the JSON `start` line, which tells a reading program that counting has begun.
    pub fn start(&mut self) -> Result<()> {
        let mut lines = Vec::new();
        if let CountStyle::Json = self.style {
            self.stream.start(&mut lines);
        }
        self.destination.write(&lines)
    }

    /// Prints the counts of one interval, which ended `at` after the start of the run.
    pub fn interval(&mut self, at: Nanos, report: &CountReport) -> Result<()> {
        let mut lines = Vec::new();
        match &self.style {
            CountStyle::Table => {
                if !std::mem::replace(&mut self.has_printed, true) {
                    table::write_notes(&mut lines, report)?;
                }
                table::write_interval(&mut lines, at, report)?;
            }
            CountStyle::Separated(separator) => {
                separated::write(&mut lines, separator, Some(at), report)?
            }
            CountStyle::Json => {
                let began = self.wall + at - Nanos(report.elapsed.value);
                self.json(&mut lines, began, json::counters(report));
            }
        }
        self.destination.write(&lines)
    }

    /// Prints the totals. `subject` describes what was counted, for the table's heading.
    pub fn total(&mut self, subject: &str, report: &CountReport) -> Result<()> {
        let mut lines = Vec::new();
        match &self.style {
            CountStyle::Table => table::write_total(&mut lines, subject, report)?,
            CountStyle::Separated(separator) => {
                separated::write(&mut lines, separator, None, report)?
            }
            CountStyle::Json => self.json(
                &mut lines,
                self.wall,
                json::counters(report).chain(json::times(report)),
            ),
        }
        self.destination.write(&lines)
    }

    /// Ends and closes the output. `at` is the time since the start of the run.
    pub fn finish(mut self, at: Nanos) -> Result<()> {
        let mut lines = Vec::new();
        if let CountStyle::Json = self.style {
            self.json_notices(&mut lines, self.wall + at);
            self.stream.end(&mut lines, self.wall + at);
        }
        self.destination.write(&lines)?;
        self.destination.close()
    }

    fn json_notices(&mut self, out: &mut Vec<u8>, wall: Nanos) {
        for notice in self.notices.take() {
            self.stream.notice(out, wall, &notice);
        }
    }

    fn json<'a>(
        &mut self,
        out: &mut Vec<u8>,
        wall: Nanos,
        lines: impl Iterator<Item = (Option<&'a Task>, serde_json::Value)>,
    ) {
        self.json_notices(out, wall);
        lines.for_each(|(task, members)| self.stream.line(out, wall, "counter", task, &members));
    }
}
