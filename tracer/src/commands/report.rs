//! `rtrace report`

use anyhow::Result;

use super::reading;
use crate::{
    analysis::{
        annotate::functions,
        call_graph::{CallGraph, Direction, Key, Order},
        profile::{Measure, Profile},
    },
    cli::readers::{self, grouping},
    output::{
        annotation::Annotation,
        report::{Report, browse, write_json, write_text},
        screen::Screen,
    },
};

pub fn run(options: readers::Report) -> Result<u8> {
    let (file, output) = (
        reading::open(&options.input, true)?,
        options.output.as_deref(),
    );
    reading::check_apart(output, file.path())?;
    let grouping = grouping(&options.sort, options.inline);
    let profile = reading::profile(file, options.profile, reading::needs_threads(&grouping))?;
    let trees = [
        (options.callers, Direction::Callers),
        (options.callees, Direction::Callees),
    ];
    let report = Report {
        profile: &profile,
        graph: &CallGraph::new(&profile, grouping),
        order: if options.children {
            Order::Total
        } else {
            Order::Own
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
