//! The profile table as one JSON document.

use std::io::{self, Write};

use serde_json::{Map, Value, json};

use super::{ProfileTable, tree_name};
use crate::{amount::add_gaps, value::escape};
use rtrace_analysis::call_graph::{Direction, GroupKey, Key};

/// Writes the document incrementally, one row per line.
pub fn write_json(report: &ProfileTable, mut out: impl Write) -> io::Result<()> {
    let profile = report.profile;
    let mut head = json!({
        "measure": profile.measure.name(),
        "unit": profile.measure.unit(),
        "count": profile.total().count,
        "value": profile.total().value,
        "duration_ns": profile.duration.0.min(i64::MAX as u64),
        "lost": profile.lost.min(i64::MAX as u64),
        "truncated_stacks": profile.cut().count,
    });
    add_gaps(&mut head, profile);
    let head = escape::json(&head);
    write!(out, "{},\"rows\":[", &head[..head.len() - 1])?;
    for (index, number) in report.rows().into_iter().enumerate() {
        let comma = if index == 0 { "" } else { "," };
        write!(out, "{comma}\n{}", escape::json(&row(report, number)))?;
    }
    writeln!(out, "\n]}}")
}

fn row(report: &ProfileTable, number: usize) -> Value {
    let graph = report.graph;
    let named = |number: usize| key_members(&graph.rows[number].key, &graph.grouping.columns);
    let (row, mut members) = (&graph.rows[number], named(number));
    for (name, weight) in [("self", row.own), ("total", row.total)] {
        let percent = (report.percent(weight) * 1e4).round() / 1e4;
        members.insert(name.into(), weight.value.into());
        members.insert(format!("{name}_count"), weight.count.into());
        members.insert(format!("{name}_percent"), percent.into());
    }
    for direction in [Direction::Callers, Direction::Callees] {
        let branches = graph.branches(&[number], direction).into_iter();
        let branches = branches.map(|branch| {
            let mut members = named(branch.row);
            members.insert("value".into(), branch.weight.value.into());
            members
        });
        members.insert(tree_name(direction).into(), branches.collect());
    }
    members.into()
}

pub(crate) fn key_members(key: &Key, columns: &[GroupKey]) -> Map<String, Value> {
    let mut members = Map::new();
    let mut put = |name: &str, value: Value| members.insert(name.into(), value);
    for column in columns {
        match column {
            GroupKey::Comm => put("comm", key.comm.as_deref().into()),
            GroupKey::Pid => put("pid", key.pid.map(|pid| pid.0).into()),
            GroupKey::Tid => put("tid", key.tid.map(|tid| tid.0).into()),
            GroupKey::Module => {
                let module = key.module.as_ref();
                put("module_label", module.map(|it| &*it.label).into());
                put("module", module.map(|it| &*it.name).into())
            }
            GroupKey::Symbol => {
                let Some(function) = &key.function else {
                    continue;
                };
                put("symbol", (*function.id.name).into());
                if !columns.contains(&GroupKey::Line) {
                    put("file", function.id.file.as_deref().into());
                }
                put("first_line", function.id.first_line.into());
                put("place", function.place.as_deref().into());
                put("kernel", function.id.kernel.into())
            }
            GroupKey::Line => {
                put("file", key.line.as_ref().map(|it| &*it.0).into());
                put("line", key.line.as_ref().map(|it| it.1).into())
            }
        };
    }
    members
}
