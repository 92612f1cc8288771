//! The tree of processes, as text.

use std::os::unix::process::ExitStatusExt;

use super::process::{ProcessOutcome, ProcessTotals, ProcessTree, TreeRow};
use rtrace_format::{
    command_line,
    event::{
        contract::{ALERT, DIM, PLAIN, TextContext},
        write_signal_name,
    },
    units::{self, duration},
    value::{escape, number::put},
};
use rtrace_model::Nanos;

const BAR_CELLS: usize = 20;
/// The width for a command line and its indentation. A deeply indented row may exceed it.
const COMMAND_WIDTH: usize = 72;
const NARROWEST_COMMAND: usize = 44;
/// The width for the command line of a fork that never called exec. It is short, because the
/// parent's row shows the same command.
const FORK_WIDTH: usize = 28;
/// Deeper rows are indented no further, and show their depth as a number.
const DEEPEST_INDENT: usize = 32;

pub fn screen(out: &mut Vec<u8>, tree: &ProcessTree, context: &TextContext) {
    put(out, &headline(tree));
    if tree.rows.is_empty() {
        return;
    }
    let outcomes = Vec::from_iter(tree.rows.iter().map(outcome));
    let outcome_width = outcomes.iter().map(String::len).fold(3, usize::max);
    context.color(out, DIM);
    put(
        out,
        &format!(
            "\n{:>8} {:>10} {:>10} {:BAR_CELLS$} {:outcome_width$} {:>7}   COMMAND\n",
            "START", "TIME", "CPU", "", "END", "PID"
        ),
    );
    context.color(out, PLAIN);
    for (row, outcome) in tree.rows.iter().zip(outcomes) {
        let (life, has_failed) = (&row.longest, row.totals.failed > 0);
        let began = row.spans.first().map_or(life.began, |span| span.0);
        let time = match life.outcome {
            ProcessOutcome::Unknown => "?".into(),
            ProcessOutcome::Ended(_) | ProcessOutcome::Running => duration(row.totals.lifetime),
        };
        let who = match row.totals.count {
            1 => life.task.pid.to_string(),
            count => format!("{count}×"),
        };
        let mark = match is_critical(row) {
            true if life.is_guessed => '~',
            true => '*',
            false => ' ',
        };
        let (cpu, bar) = (cpu(&row.totals), bar(row, tree));
        units::seconds(out, began - tree.began, 4, 3);
        put(out, &format!(" {time:>10} {cpu:>10} {bar} "));
        if has_failed {
            context.color(out, ALERT);
        }
        let command = command(row, tree.is_whole);
        put(
            out,
            &format!("{outcome:outcome_width$} {who:>7} {mark} {command}"),
        );
        if has_failed {
            context.color(out, PLAIN);
        }
        out.push(b'\n');
    }
    context.color(out, DIM);
    put(out, &notes(tree));
    context.color(out, PLAIN);
}

fn is_critical(row: &TreeRow) -> bool {
    row.longest.is_critical == Some(true)
}

fn processes(count: u64) -> String {
    format!("{count} process{}", if count == 1 { "" } else { "es" })
}

fn headline(tree: &ProcessTree) -> String {
    let totals = &tree.totals;
    let elapsed = duration(tree.ended - tree.began);
    let mut text = format!("{} in {elapsed}", processes(totals.count));
    if totals.without_cpu < totals.count {
        let bound = if totals.without_cpu > 0 {
            "at least "
        } else {
            ""
        };
        text += &format!(", with {bound}{} of CPU", duration(totals.cpu));
    }
    if totals.failed > 0 {
        text += &format!("; {} failed", totals.failed);
    }
    text + "\n"
}

fn notes(tree: &ProcessTree) -> String {
    let mut text = String::from("\n* is the critical path.");
    if tree.rows.iter().any(|row| row.longest.is_guessed) {
        text += " ~ is guessed to be on it, from timing.";
    }
    if tree.rows.iter().any(|row| row.totals.count > 1) {
        text += " N× sums N processes, and names the longest; -v lists them.";
    }
    text += "\n";
    if tree.rows.iter().any(|row| row.longest.is_found) {
        text +=
            "For a process that was running already, times count from when it was attached to.\n";
    }
    let ProcessTotals { count, failed, .. } = tree.evicted;
    if count > 0 {
        text += &format!(
            "There was no room for the {count} shortest, of which {failed} failed. They are in no row, \
             nor on the critical path; --json lists them.\n"
        );
    }
    if tree.has_gaps {
        text += "Events were lost, so processes may be missing or misplaced, and the critical path wrong.\n";
    }
    text
}

fn cpu(totals: &ProcessTotals) -> String {
    match totals.without_cpu {
        0 => duration(totals.cpu),
        unknown if unknown == totals.count => "?".into(),
        _ => format!(">{}", duration(totals.cpu)),
    }
}

fn outcome(row: &TreeRow) -> String {
    let status = match row.longest.outcome {
        ProcessOutcome::Running => return "running".into(),
        ProcessOutcome::Unknown => return "?".into(),
        ProcessOutcome::Ended(_) if row.has_mixed_outcomes => return "failed".into(),
        ProcessOutcome::Ended(status) => status,
    };
    match (status.signal(), status.code()) {
        (Some(signal), _) => {
            let mut name = Vec::new();
            write_signal_name(&mut name, signal as u32);
            String::from_utf8_lossy(&name).into_owned()
        }
        (None, Some(0)) => "ok".into(),
        (None, Some(code)) => format!("exit {code}"),
        (None, None) => "?".into(),
    }
}

/// Draws a row's timeline bar. A cell is filled if any of the row's processes was alive during it.
fn bar(row: &TreeRow, tree: &ProcessTree) -> String {
    let whole = u128::from((tree.ended - tree.began).0.max(1));
    let cell = |time: Nanos| {
        let place = u128::from((time - tree.began).0) * BAR_CELLS as u128 / whole;
        place.min(BAR_CELLS as u128 - 1) as usize
    };
    let mut cells = ['·'; BAR_CELLS];
    for &(began, ended) in &row.spans {
        cells[cell(began)..=cell(ended.max(began))].fill(if is_critical(row) {
            '█'
        } else {
            '▒'
        });
    }
    String::from_iter(cells)
}

fn command(row: &TreeRow, is_whole: bool) -> String {
    let life = &row.longest;
    let mut text = "  ".repeat(row.depth.min(DEEPEST_INDENT));
    if row.depth > DEEPEST_INDENT {
        text += &format!("(depth {}) ", row.depth);
    }
    let is_fork = life.execs == 0 && life.parent.is_some() && !life.is_found;
    if row.is_mixed {
        text += "(various) ";
    } else if is_fork {
        text += "(fork) ";
    }
    let width = match is_fork {
        true => FORK_WIDTH,
        false => COMMAND_WIDTH
            .saturating_sub(text.len())
            .max(NARROWEST_COMMAND),
    };
    text + &match &life.command {
        Some(command) if is_whole => command_line::whole(command),
        Some(command) => command_line::brief(command, width),
        None => {
            let mut name = Vec::new();
            escape::text(&mut name, life.task.comm.bytes());
            format!("[{}]", String::from_utf8_lossy(&name))
        }
    }
}
