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
/// A terminal with fewer columns gets shorter times and bars, to leave room for the commands.
const NARROW: usize = 120;
const NARROW_BAR_CELLS: usize = 8;
/// The width for a command line and its indentation, if the output is not a terminal. A deeply
/// indented row may exceed it.
const COMMAND_WIDTH: usize = 72;
const NARROWEST_COMMAND: usize = 44;
/// On a terminal, indentation leaves this many columns for a command line.
const NARROWEST_ON_TERMINAL: usize = 24;
/// The width for the command line of a fork that never called exec. It is short, because the
/// parent's row shows the same command.
const FORK_WIDTH: usize = 28;
/// Deeper rows are indented no further, and show their depth as a number.
const DEEPEST_INDENT: usize = 32;
const TITLES: [&str; 6] = ["START", "TIME", "CPU", "", "END", "PID"];

/// The cells of a row that come before its command, under [`TITLES`].
type Cells = [String; 6];

pub fn screen(out: &mut Vec<u8>, tree: &ProcessTree, context: &TextContext) {
    // A terminal whose size was never set has 0 columns.
    let columns = context.look.width.filter(|columns| *columns > 0);
    put(out, &wrapped(&headline(tree), columns, 0));
    if tree.rows.is_empty() {
        return;
    }
    let is_narrow = columns.is_some_and(|columns| columns < NARROW);
    let rows = Vec::from_iter(tree.rows.iter().map(|row| cells(row, tree, is_narrow)));
    let mut widths = match is_narrow {
        true => TITLES.map(str::len),
        false => [8, 10, 10, 0, 3, 7],
    };
    for (column, cell) in rows.iter().flat_map(|cells| cells.iter().enumerate()) {
        widths[column] = widths[column].max(cell.chars().count());
    }
    let (times, ending) = aligned(&TITLES.map(String::from), widths);
    let used = times.len() + ending.len() + " * ".len();
    let room = columns.map(|columns| columns.saturating_sub(used).max(NARROWEST_ON_TERMINAL));
    context.color(out, DIM);
    put(out, &format!("\n{times}{ending}   COMMAND\n"));
    context.color(out, PLAIN);
    for (row, cells) in tree.rows.iter().zip(rows) {
        let has_failed = row.totals.failed > 0;
        let mark = match is_critical(row) {
            true if row.longest.is_guessed => '~',
            true => '*',
            false => ' ',
        };
        let (times, ending) = aligned(&cells, widths);
        put(out, &times);
        if has_failed {
            context.color(out, ALERT);
        }
        let command = command(row, tree.is_whole, room);
        let indent = command.len() - command.trim_start().len();
        let command = wrapped(&command, room, indent + 2);
        let command = command.replace('\n', &format!("\n{:used$}", ""));
        put(out, &format!("{ending} {mark} {command}"));
        if has_failed {
            context.color(out, PLAIN);
        }
        out.push(b'\n');
    }
    context.color(out, DIM);
    put(out, &wrapped(&notes(tree), columns, 0));
    context.color(out, PLAIN);
}

fn cells(row: &TreeRow, tree: &ProcessTree, is_narrow: bool) -> Cells {
    let life = &row.longest;
    let (duration, bar_cells): (fn(Nanos) -> String, _) = match is_narrow {
        true => (short_duration, NARROW_BAR_CELLS),
        false => (duration, BAR_CELLS),
    };
    let began = row.spans.first().map_or(life.began, |span| span.0);
    let mut start = Vec::new();
    units::seconds(&mut start, began - tree.began, 1, 3);
    let time = match life.outcome {
        ProcessOutcome::Unknown => "?".into(),
        ProcessOutcome::Ended(_) | ProcessOutcome::Running => duration(row.totals.lifetime),
    };
    let cpu = match row.totals.without_cpu {
        0 => duration(row.totals.cpu),
        unknown if unknown == row.totals.count => "?".into(),
        _ => format!(">{}", duration(row.totals.cpu)),
    };
    let who = match row.totals.count {
        1 => life.task.pid.to_string(),
        count => format!("{count}×"),
    };
    let start = String::from_utf8_lossy(&start).into_owned();
    [
        start,
        time,
        cpu,
        bar(row, tree, bar_cells),
        outcome(row),
        who,
    ]
}

/// Pads the cells, and returns them in two parts. The second is coloured if the row failed.
fn aligned([start, time, cpu, bar, end, who]: &Cells, widths: [usize; 6]) -> (String, String) {
    let [a, b, c, d, e, f] = widths;
    (
        format!("{start:>a$} {time:>b$} {cpu:>c$} {bar:d$} "),
        format!("{end:e$} {who:>f$}"),
    )
}

/// A duration with three significant digits, or with no decimals if it has more.
fn short_duration(time: Nanos) -> String {
    let long = duration(time);
    let Some((number, unit)) = long.split_once(' ') else {
        return long;
    };
    let digits = number.find('.').map_or(number.len(), |dot| dot.max(4));
    let number = number.get(..digits).unwrap_or(number);
    format!("{} {unit}", number.trim_end_matches('.'))
}

/// Breaks lines between words to fit `columns`, and indents the continuations. Only a word that is
/// longer than a line is broken, after a slash if it has one.
fn wrapped(text: &str, columns: Option<usize>, indent: usize) -> String {
    let Some(columns) = columns else {
        return text.into();
    };
    let indent = indent.min(columns / 2);
    let mut lines = Vec::new();
    for mut rest in text.split('\n') {
        let mut margin = 0;
        while let Some((limit, next)) = rest.char_indices().nth(columns - margin) {
            let fitting = &rest[..limit + next.len_utf8()];
            let space = fitting
                .rfind(' ')
                .filter(|at| !rest[..*at].trim().is_empty());
            let slash = rest[..limit].rfind('/').map(|at| at + 1);
            let (line, after) = rest.split_at(space.or(slash).unwrap_or(limit));
            lines.push(format!("{:margin$}{line}", ""));
            (rest, margin) = (after.strip_prefix(' ').unwrap_or(after), indent);
        }
        lines.push(format!("{:margin$}{rest}", ""));
    }
    lines.join("\n")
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
fn bar(row: &TreeRow, tree: &ProcessTree, length: usize) -> String {
    let whole = u128::from((tree.ended - tree.began).0.max(1));
    let cell = |time: Nanos| {
        let place = u128::from((time - tree.began).0) * length as u128 / whole;
        place.min(length as u128 - 1) as usize
    };
    let mut cells = vec!['·'; length];
    for &(began, ended) in &row.spans {
        cells[cell(began)..=cell(ended.max(began))].fill(if is_critical(row) {
            '█'
        } else {
            '▒'
        });
    }
    String::from_iter(cells)
}

/// A row's command line, with its indentation. `room` is the columns that a terminal has for both.
fn command(row: &TreeRow, is_whole: bool, room: Option<usize>) -> String {
    let life = &row.longest;
    let deepest = room.map_or(DEEPEST_INDENT, |room| {
        DEEPEST_INDENT.min((room - NARROWEST_ON_TERMINAL) / 2)
    });
    let mut text = "  ".repeat(row.depth.min(deepest));
    if row.depth > deepest {
        text += &format!("(depth {}) ", row.depth);
    }
    let is_fork = life.execs == 0 && life.parent.is_some() && !life.is_found;
    if row.is_mixed {
        text += "(various) ";
    } else if is_fork {
        text += "(fork) ";
    }
    let width = match room {
        Some(room) => room.saturating_sub(text.len()),
        None => COMMAND_WIDTH
            .saturating_sub(text.len())
            .max(NARROWEST_COMMAND),
    };
    let width = if is_fork {
        width.min(FORK_WIDTH)
    } else {
        width
    };
    text + &match &life.command {
        Some(command) if is_whole => command_line::whole(command),
        Some(command) if room.is_some() => whole_words(command_line::brief(command, width)),
        Some(command) => command_line::brief(command, width),
        None => {
            let mut name = Vec::new();
            escape::text(&mut name, life.task.comm.bytes());
            format!("[{}]", String::from_utf8_lossy(&name))
        }
    }
}

/// Drops the part of a word at the end of a shortened command line, unless that is the program.
fn whole_words(command: String) -> String {
    match command.rsplit_once(' ') {
        Some((before, last)) if last.ends_with('…') => {
            format!("{} …", before.trim_end_matches([' ', '…']))
        }
        _ => command,
    }
}
