//! `rtrace report`: a recording's profile, as a table or in a full-screen browser.

use std::path::PathBuf;

use anyhow::Result;

use super::{
    flags::input::{InputFlags, SortKey, grouping},
    reading,
};
use rtrace_analysis::{
    annotate::functions,
    call_graph::{CallGraph, Direction, Key, RowOrder},
    profile::{Measure, Profile},
    profiler::ProfileKind,
};
use rtrace_format::{
    annotation::Annotation,
    profile_table::{ProfileTable, TreeLook, TreeStyle, write_json, write_text},
};
use rtrace_model::Notice;
use rtrace_tui::{browser::browse, screen::Screen};

#[derive(clap::Args, Debug)]
#[command(mut_arg("comms", |flag| flag.short('c')), mut_arg("dsos", |flag| flag.short('d')))]
pub struct ReportCommandFlags {
    /// Which profile to show [default: the first of these that the file has]
    #[arg(long, value_name = "WHAT")]
    pub profile: Option<ProfileKind>,
    /// Group samples into rows by these keys
    #[arg(
        short,
        long,
        value_name = "KEYS",
        value_delimiter = ',',
        default_value = "comm,module,symbol"
    )]
    pub sort: Vec<SortKey>,
    /// Sort rows by their total cost, which includes their callees
    #[arg(long, overrides_with = "no_children")]
    pub children: bool,
    /// Sort rows by their self cost, which excludes their callees (the default)
    #[arg(long)]
    pub no_children: bool,
    /// Show each row's callers. Also takes perf's values, such as -g none or -g graph,0.5,caller
    #[arg(short = 'g', long)]
    pub callers: bool,
    /// Set the call tree's style (graph, fractal, flat, folded or none), minimum percentage and
    /// order (caller or callee), as in perf
    #[arg(long, value_name = "HOW", hide_short_help = true, num_args = 0..=1, default_missing_value = "graph", value_parser = tree_choice)]
    pub call_graph: Option<TreeChoice>,
    /// Accepted for compatibility with perf: the number of samples is always shown
    #[arg(short = 'n', long, hide = true)]
    pub show_nr_samples: bool,
    /// First print a header that says where, when and how the file was recorded
    #[arg(long, conflicts_with = "json")]
    pub header: bool,
    /// Print only the header
    #[arg(long, conflicts_with = "json", hide_short_help = true)]
    pub header_only: bool,
    /// Accepted for compatibility with perf: rtrace does not check who owns the file
    #[arg(short, long, hide = true)]
    pub force: bool,
    /// Show each row's callees
    #[arg(long)]
    pub callees: bool,
    /// Show inlined functions as separate rows
    #[arg(long)]
    pub inline: bool,
    /// Show only rows that contain this text
    #[arg(long, value_name = "TEXT", alias = "symbol-filter")]
    pub search: Option<String>,
    /// Hide rows and call tree branches below this percentage [default: only branches below 0.5]
    #[arg(long, value_name = "PERCENT")]
    pub percent_limit: Option<f64>,
    /// Print at most N rows
    #[arg(long, value_name = "N")]
    pub limit: Option<usize>,
    /// Print plain text instead of opening the full-screen browser
    #[arg(long)]
    pub stdio: bool,
    /// Print one JSON document
    #[arg(long)]
    pub json: bool,
    /// Write to this file [default: stdout]
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    #[command(flatten)]
    pub input: InputFlags,
}

/// The parsed value of `--call-graph`, which is also perf's argument to `-g`.
#[derive(Clone, Debug, Default)]
pub struct TreeChoice {
    is_off: bool,
    look: TreeLook,
    /// perf's `caller` order, in which a tree goes from a function down to its callees.
    is_from_callers: bool,
}

pub fn tree_choice(text: &str) -> Result<TreeChoice, String> {
    let mut choice = TreeChoice::default();
    for word in text.split(',') {
        let look = &mut choice.look;
        match (word, word.parse::<f64>()) {
            ("none", _) => choice.is_off = true,
            ("graph", _) => look.style = TreeStyle::Graph,
            ("fractal", _) => look.style = TreeStyle::Fractal,
            ("flat", _) => look.style = TreeStyle::Flat,
            ("folded", _) => look.style = TreeStyle::Folded,
            ("caller" | "callee", _) => choice.is_from_callers = word == "caller",
            ("function" | "percent" | "", _) => {}
            (_, Ok(number @ 0.0..=100.0)) if look.least.is_none() => look.least = Some(number),
            (_, Ok(number @ 0.0..)) => look.most = Some(number as usize).filter(|it| *it != 0),
            ("address" | "srcline" | "period" | "count" | "branch", _) => {
                return Err(format!(
                    "perf's {word} is not supported here; try: --sort symbol,line, or --json"
                ));
            }
            _ => {
                return Err(format!(
                    "unknown setting {word}; try: none, or graph,0.5,caller"
                ));
            }
        }
    }
    Ok(choice)
}

pub fn run(mut options: ReportCommandFlags) -> Result<u8> {
    let choice = options
        .call_graph
        .take()
        .map_or_else(TreeChoice::default, |choice| {
            // As in perf, `caller` also sorts by total cost. Sorted by self cost, the first rows
            // would be leaf functions, which have no callees to show.
            let goes_down = choice.is_from_callers && !options.no_children && !choice.is_off;
            options.children |= goes_down;
            options.callees |= goes_down;
            options.callers = !choice.is_off && !goes_down;
            choice
        });
    let ((file, selection), output) = (
        reading::open(&options.input, true)?,
        options.output.as_deref(),
    );
    reading::check_not_input(output, file.path())?;
    let header = (options.header || options.header_only).then(|| reading::header(&file));
    if options.header_only {
        reading::write_to(output, |out| {
            Ok(out.write_all(header.unwrap_or_default().as_bytes())?)
        })?;
        return Ok(0);
    }
    let grouping = grouping(&options.sort, options.inline);
    let mut profiles = reading::profiles(
        file,
        selection,
        options.profile,
        reading::needs_threads(&grouping),
    )?;
    let is_empty = profiles[0].total().count == 0;
    let is_text = !options.json
        && (options.stdio
            || output.is_some()
            || header.is_some()
            || is_empty
            || !Screen::is_available());
    if !is_text {
        profiles = vec![reading::first_of(profiles)];
    }
    if !is_empty
        && !profiles.iter().any(Profile::has_callers)
        && (options.callers || options.callees || options.children)
    {
        let remedy = match profiles[0].measure {
            Measure::Samples { .. } => "record without --no-stacks, or perf record -g",
            _ => "record -g",
        };
        let counted = profiles[0].measure.counted();
        Notice::new(
            "no_stacks",
            format!("the {counted} in this file have no stacks"),
        )
        .remedy(remedy)
        .raise();
    }
    let trees = [
        (options.callers, Direction::Callers),
        (options.callees, Direction::Callees),
    ];
    let graphs = Vec::from_iter(
        profiles
            .iter()
            .map(|profile| CallGraph::new(profile, grouping.clone())),
    );
    let mut reports = profiles
        .iter()
        .zip(&graphs)
        .map(|(profile, graph)| ProfileTable {
            profile,
            graph,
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
            look: choice.look,
            least: options.percent_limit,
            search: options.search.clone().unwrap_or_default(),
            most_rows: options.limit,
        });
    if is_text {
        reading::write_to(output, |out| {
            out.write_all(header.unwrap_or_default().as_bytes())?;
            for (index, report) in reports.enumerate() {
                out.write_all(if index == 0 { b"" } else { b"\n" })?;
                write_text(&report, &mut *out)?;
            }
            Ok(())
        })?;
    } else if options.json {
        reading::write_to(output, |out| {
            Ok(reports.try_for_each(|report| write_json(&report, &mut *out))?)
        })?;
    } else {
        reports.try_for_each(|report| browse(report, |key| annotation(&profiles[0], key)))?;
    }
    Ok(0)
}

fn annotation(profile: &Profile, key: &Key) -> String {
    let (Measure::Samples { .. }, Some(wanted)) = (&profile.measure, &key.function) else {
        return "Only a symbol in a profile of samples can be annotated.".into();
    };
    let mut text = Vec::new();
    let mut found = functions(profile, Some(&wanted.label()));
    // Keep only the row's own function. An inlined one has no code, and is shown in its callers.
    found.retain(|it| it.identity == *wanted || it.name != wanted.id.name);
    for function in found {
        // Writing to memory cannot fail.
        _ = Annotation::new(&function, None).write_text(profile.total(), &mut text);
        text.push(b'\n');
    }
    if text.is_empty() {
        return "No sample fell in this function itself.".into();
    }
    String::from_utf8_lossy(&text).into()
}
