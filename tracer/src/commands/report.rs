//! `rtrace report`

use std::path::PathBuf;

use anyhow::Result;

use super::{
    flags::input::{InputFlags, SortKey, grouping},
    reading,
};
use crate::{
    analysis::{
        annotate::functions,
        call_graph::{CallGraph, Direction, Key, RowOrder},
        profile::{Measure, Profile},
        profiler::ProfileKind,
    },
    failure::warn,
    format::{
        annotation::Annotation,
        report::{Report, write_json, write_text},
    },
    tui::{browser::browse, screen::Screen},
};

#[derive(clap::Args, Debug)]
pub struct ReportFlags {
    /// What to show [default: the first of these that the file has]
    #[arg(long, value_name = "WHAT")]
    pub profile: Option<ProfileKind>,
    /// What makes a row
    #[arg(
        short,
        long,
        value_name = "KEYS",
        value_delimiter = ',',
        default_value = "comm,module,symbol"
    )]
    pub sort: Vec<SortKey>,
    /// Order the rows by total
    #[arg(long, overrides_with = "no_children")]
    pub children: bool,
    /// Order the rows by self (the default)
    #[arg(long)]
    pub no_children: bool,
    /// Show each row's callers
    #[arg(short = 'g', long)]
    pub callers: bool,
    /// Show each row's callees
    #[arg(long)]
    pub callees: bool,
    /// Give inlined functions rows of their own
    #[arg(long)]
    pub inline: bool,
    /// Only rows that hold this text
    #[arg(long, value_name = "TEXT", alias = "symbol-filter")]
    pub search: Option<String>,
    /// Leave out rows and branches below this percentage [default: branches below 0.5]
    #[arg(long, value_name = "PERCENT")]
    pub percent_limit: Option<f64>,
    /// At most this many rows
    #[arg(long, value_name = "N")]
    pub limit: Option<usize>,
    /// Plain text, even on a terminal
    #[arg(long)]
    pub stdio: bool,
    /// One JSON document
    #[arg(long)]
    pub json: bool,
    /// Write to this file
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    #[command(flatten)]
    pub input: InputFlags,
}

pub fn run(options: ReportFlags) -> Result<u8> {
    let (file, output) = (
        reading::open(&options.input, true)?,
        options.output.as_deref(),
    );
    reading::check_apart(output, file.path())?;
    let grouping = grouping(&options.sort, options.inline);
    let profile = reading::profile(file, options.profile, reading::needs_threads(&grouping))?;
    let has_callers = profile.has_callers() || profile.total().count == 0;
    if !has_callers && (options.callers || options.callees || options.children) {
        let remedy = match profile.measure {
            Measure::Samples { .. } => "record without --no-stacks, or perf record -g",
            _ => "record -g",
        };
        let counted = profile.measure.counted();
        warn(format_args!(
            "the {counted} in this file have no stacks; try: {remedy}"
        ));
    }
    let trees = [
        (options.callers, Direction::Callers),
        (options.callees, Direction::Callees),
    ];
    let report = Report {
        profile: &profile,
        graph: &CallGraph::new(&profile, grouping),
        order: if options.children {
            RowOrder::Total
        } else {
            RowOrder::Own
        },
        trees: trees
            .into_iter()
            .filter(|tree| tree.0)
            .map(|tree| tree.1)
            .collect(),
        least: options.percent_limit,
        search: options.search.unwrap_or_default(),
        most_rows: options.limit,
    };
    if options.json {
        reading::write_to(output, |out| Ok(write_json(&report, out)?))?;
    } else if options.stdio
        || output.is_some()
        || profile.total().count == 0
        || !Screen::is_available()
    {
        reading::write_to(output, |out| Ok(write_text(&report, out)?))?;
    } else {
        browse(report, |key| annotation(&profile, key))?;
    }
    Ok(0)
}

fn annotation(profile: &Profile, key: &Key) -> String {
    let (Measure::Samples { .. }, Some(symbol)) = (&profile.measure, &key.symbol) else {
        return "Only a symbol in a profile of samples can be annotated.".into();
    };
    let mut text = Vec::new();
    for function in functions(profile, Some(symbol)) {
        let module = function.module.as_ref().map(|module| &*module.name);
        if key.module.is_none() || key.module.as_deref() == module {
            // Writing to memory cannot fail.
            _ = Annotation::new(&function, None).write_text(profile.total(), &mut text);
            text.push(b'\n');
        }
    }
    if text.is_empty() {
        return "No sample fell in this function itself.".into();
    }
    String::from_utf8_lossy(&text).into()
}
