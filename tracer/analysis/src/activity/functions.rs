//! The hottest functions, and the tree of callers above each.

use std::{mem, sync::Arc};

use super::{ActivityColumn, ActivityMeasure, ActivityRow, ActivityTable};
use crate::{
    call_graph,
    call_graph::{CallGraph, Direction, Grouping, Key},
    profile,
    profile::{Owner, Profile},
};
use rtrace_model::Stack;

pub const TABLE: ActivityTable = ActivityTable {
    title: "Functions",
    subject: "FUNCTION",
    columns: &[
        ActivityColumn::new("SELF", ActivityMeasure::Percent),
        ActivityColumn::new("TOTAL", ActivityMeasure::Percent),
        ActivityColumn::new("SAMPLES", ActivityMeasure::Number),
    ],
    parts_title: "Callers, and theirs",
    rows: Vec::new(),
};

/// A caller with less than this percentage of a function's samples is not expanded further.
const FAINT: f64 = 5.0;
const DEEPEST: usize = 16;

pub struct FunctionActivity(Profile);

impl Default for FunctionActivity {
    fn default() -> Self {
        Self(Profile::new(profile::Measure::Samples {
            event: String::new(),
            is_clock: false,
        }))
    }
}

impl FunctionActivity {
    pub fn add(&mut self, stack: Option<&Stack>, period: u64) {
        let stack = stack.cloned().unwrap_or_else(|| Stack::new([], None));
        self.0.add(&Owner::default(), &stack, period);
    }

    pub fn take(&mut self) -> ActivityTable {
        let grouping = Grouping {
            columns: vec![call_graph::GroupKey::Module, call_graph::GroupKey::Symbol],
            inline: false,
        };
        let graph = Arc::new(CallGraph::new(&mem::take(self).0, grouping));
        let rows = graph.rows.iter().enumerate().map(|(number, row)| {
            let [own, total] = [row.own, row.total].map(|weight| weight.percent_of(graph.total));
            let graph = Arc::clone(&graph);
            ActivityRow {
                name: name(&row.key),
                remark: None,
                values: vec![own, total, row.own.count as f64],
                parts: Box::new(move || {
                    let mut tree = Vec::new();
                    add_callers(&graph, &[number], &mut tree);
                    tree
                }),
            }
        });
        ActivityTable {
            rows: rows.collect(),
            ..TABLE
        }
    }
}

fn name(key: &Key) -> String {
    let symbol = key.function_label().unwrap_or_default();
    match key.module.as_ref().map(|it| &it.label) {
        Some(module) if !symbol.starts_with(&format!("{module}+")) => format!("{symbol}  {module}"),
        _ => symbol,
    }
}

fn add_callers(graph: &CallGraph, chain: &[usize], tree: &mut Vec<(String, f64)>) {
    for branch in graph.branches(chain, Direction::Callers) {
        let share = branch.weight.percent_of(graph.rows[chain[0]].total);
        let indent = "  ".repeat(chain.len() - 1);
        tree.push((indent + &name(&graph.rows[branch.row].key), share));
        if share >= FAINT && chain.len() < DEEPEST {
            add_callers(graph, &[chain, &[branch.row]].concat(), tree);
        }
    }
}
