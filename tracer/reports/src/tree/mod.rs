//! `--tree`: the process tree of a run, with each process's times and the critical path.

mod builder;
mod cpu;
mod critical_path;
mod folding;
mod forest;
mod json;
mod lives;
mod process;
#[cfg(test)]
mod tests;
mod text;

use self::{
    builder::{TreeBuilder, TreeSettings},
    process::{ProcessLife, ProcessTree},
};
use crate::{
    features::{Accepts, Feature},
    needs::Needs,
    output::{Output, ReportLines},
    report::{Report, Setup},
};
use rtrace_analysis::evidence::Need;
use rtrace_format::ReportWriter;
use rtrace_model::{EventSink, ReportPart};

pub static REPORT: Report = Report {
    name: "--tree",
    help: Some(
        "Print only the process tree, with times and the critical path. -v shows every process",
    ),
    record_help: Some(
        "Record what script --tree needs: processes, command lines and CPU times. --syscalls \
         records these too",
    ),
    purpose: "shows every process and nothing else",
    accepts: Accepts::Only(&[Feature::Dumps, Feature::NoSyscalls]),
    needs: |_| Needs {
        essential: &[Need::Processes],
        wanted: &[Need::CommandLines, Need::CpuTimes],
        ..Needs::default()
    },
    selects_own_output: false,
    open,
    json_lines: || vec![json::schema()],
};

fn open(Setup { view, run, .. }: Setup<'_>, output: Output) -> Box<dyn EventSink> {
    let settings = TreeSettings {
        is_whole: view.is_verbose,
        hides_arguments: view.hides_data,
    };
    Box::new(TreeBuilder::new(run, settings, output))
}

/// JSON has a line for each process, and text has the tree.
impl ReportLines for ProcessLife {
    fn write(&self, part: &ReportPart<'_, ()>, writer: ReportWriter<'_>) {
        if let ReportWriter::Json(out, stream) = writer {
            stream.open(out, part.wall, "process", part.task);
            json::members(out, self);
            out.extend_from_slice(b"}\n");
        }
    }
}

impl ReportLines for ProcessTree {
    fn write(&self, _: &ReportPart<'_, ()>, writer: ReportWriter<'_>) {
        if let ReportWriter::Timeline(out, context) | ReportWriter::Strace(out, context) = writer {
            text::screen(out, self, context);
        }
    }
}
