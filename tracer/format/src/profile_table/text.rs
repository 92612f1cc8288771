//! The profile table as plain text.

use std::io::{self, Write};

use super::{ProfileTable, TreeStyle, tree_name};
use crate::amount::headline;
use rtrace_analysis::{call_graph::Direction, profile::Weight};
use rtrace_model::failure::printable;

/// By default, branches below this percentage are left out.
const MIN_BRANCH_PERCENT: f64 = 0.5;
/// The maximum depth of a call tree. Only recursion goes deeper, and it would fill the page.
const MAX_DEPTH: usize = 128;

pub fn write_text(report: &ProfileTable, mut out: impl Write) -> io::Result<()> {
    writeln!(out, "# {}", printable(&headline(report.profile)))?;
    let rows = report.rows();
    let layout = report.layout(&rows);
    layout.write_titles(&mut out)?;
    for row in rows {
        writeln!(out, "{}", layout.line(&report.cells(row)))?;
        for &direction in &report.trees {
            let mut tree = Vec::new();
            write_tree(
                report,
                direction,
                (&mut vec![row], report.graph.rows[row].total),
                "            ",
                &mut tree,
            )?;
            if !tree.is_empty() {
                writeln!(out, "            {}:", tree_name(direction))?;
                out.write_all(&tree)?;
            }
        }
    }
    Ok(())
}

/// Writes the call tree below `chain`. An only child is not indented, so the tree widens only where
/// it branches.
fn write_tree(
    report: &ProfileTable,
    direction: Direction,
    (chain, weight): (&mut Vec<usize>, Weight),
    indent: &str,
    out: &mut Vec<u8>,
) -> io::Result<()> {
    let mut branches = report.graph.branches(chain, direction);
    branches.retain(|it| {
        report.percent(it.weight)
            >= report
                .look
                .least
                .or(report.least)
                .unwrap_or(MIN_BRANCH_PERCENT)
    });
    branches.truncate(report.look.most.unwrap_or(usize::MAX));
    let style = report.look.style;
    if matches!(style, TreeStyle::Flat | TreeStyle::Folded) {
        if chain.len() > 1 && (branches.is_empty() || chain.len() > MAX_DEPTH) {
            let name = |row: &usize| {
                let function = report.graph.rows[*row].key.function.as_ref();
                printable(&function.map_or_else(|| report.step(*row), |it| it.label()))
            };
            let between = if style == TreeStyle::Flat {
                format!("\n{indent}        ")
            } else {
                ";".into()
            };
            return writeln!(
                out,
                "{indent}{:6.2}% {}",
                report.percent(weight),
                Vec::from_iter(chain.iter().map(name)).join(&between)
            );
        }
        for branch in branches {
            chain.push(branch.row);
            write_tree(report, direction, (chain, branch.weight), indent, out)?;
            chain.pop();
        }
        return Ok(());
    }
    if chain.len() > MAX_DEPTH && !branches.is_empty() {
        return writeln!(out, "{indent}…");
    }
    for (index, branch) in branches.iter().enumerate() {
        let (joint, below) = match (branches.len(), index + 1 == branches.len()) {
            (1, _) => ("", ""),
            (_, false) => ("├─", "│ "),
            (_, true) => ("└─", "  "),
        };
        let whole = if style == TreeStyle::Fractal {
            weight
        } else {
            report.graph.total
        };
        let (percent, step) = (branch.weight.percent_of(whole), report.step(branch.row));
        writeln!(out, "{indent}{joint}{percent:6.2}% {}", printable(&step))?;
        chain.push(branch.row);
        write_tree(
            report,
            direction,
            (chain, branch.weight),
            &format!("{indent}{below}"),
            out,
        )?;
        chain.pop();
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use rtrace_analysis::{
        call_graph::{CallGraph, Grouping},
        sketch::profile,
    };

    #[test]
    fn a_row_is_followed_by_its_callers_and_names_are_escaped() {
        let profile = profile(&[("main;a;k:x\x1b", 3), ("main;b;k:x\x1b", 1)]);
        let graph = CallGraph::new(&profile, Grouping::default());
        let mut report = ProfileTable::plain(&profile, &graph);
        (report.trees, report.most_rows) = (vec![Direction::Callers], Some(1));
        let mut text = Vec::new();
        write_text(&report, &mut text).unwrap();
        let expected = r"# 4 faults
#    Self    Total  Faults  Command  Module    Symbol
  100.00%  100.00%       4  app      [kernel]  [k] x\u{1b}
            callers:
            ├─ 75.00% [.] a  app
            │  75.00% [.] main  app
            └─ 25.00% [.] b  app
               25.00% [.] main  app
";
        assert_eq!(String::from_utf8(text).unwrap(), expected);
    }
}
