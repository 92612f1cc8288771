//! The differences in what two runs did, as text.

use std::{
    io::{self, Write},
    process::ExitStatus,
};

use jiff::Timestamp;

use super::words::{errno_name, status_text, table};
use crate::{
    amount::bytes,
    names::{shorten, shown},
    table::{Align, Layout},
    units::duration,
    value::escape::{self, Hex},
};
use rtrace_analysis::diff::{ContentChange, Difference, Differing, Outcomes, Weight};
use rtrace_model::Errno;

const WIDTH: usize = 80;
/// However wide the other columns are, a path keeps this many characters.
const NARROWEST_PATH: usize = 30;
/// The bytes of a file that are shown before the first that differs, and in all.
const EXCERPT: (usize, usize) = (20, 40);

pub fn write_text(
    all: &[Difference],
    statuses: [Option<ExitStatus>; 2],
    most: usize,
    out: &mut impl Write,
) -> io::Result<()> {
    let Some(first) = all.first() else {
        return writeln!(
            out,
            "# Both runs made the same calls on the same paths, with the same errors"
        );
    };
    let (weighty, rest) = all.split_at(all.partition_point(|it| it.weight == Weight::Matters));
    let ends_differ = matches!(statuses, [Some(a), Some(b)] if a != b);
    if !weighty.is_empty() {
        writeln!(out, "\n# The first difference that matters")?;
        lead(first, out)?;
    } else if ends_differ && first.weight == Weight::Possible {
        writeln!(
            out,
            "\n# No difference clearly matters. The first that might"
        )?;
        lead(first, out)?;
    } else if ends_differ {
        writeln!(
            out,
            "# No error and no file's content explains that, as far as was recorded"
        )?;
    } else {
        writeln!(out, "# No difference that matters")?;
    }
    let tables = [
        (
            "Later differences that matter",
            weighty.get(1..).unwrap_or_default(),
        ),
        (
            "Lesser differences, such as calls that only one run made",
            rest,
        ),
    ];
    for (title, rows) in tables.into_iter().filter(|it| !it.1.is_empty()) {
        writeln!(out, "\n# {title}")?;
        list(rows, most, out)?;
    }
    Ok(())
}

fn lead(difference: &Difference, out: &mut impl Write) -> io::Result<()> {
    let [before, after, what, path] = cells(difference);
    let (title, sides) = match &difference.subject {
        Differing::Call(call) => {
            let sides = call.outcomes().map(|it| explained(&it));
            (format!("{what} {path}"), sides)
        }
        Differing::Content(change) if change.is_certain() => {
            (format!("the content of {path}"), contents(change))
        }
        Differing::Content(change) => (format!("the date of {path}"), contents(change)),
        Differing::Program(..) => (format!("how {path} ended"), [before, after]),
    };
    writeln!(out, "  {}", title.trim_end())?;
    for (side, text) in ["A", "B"].into_iter().zip(sides) {
        writeln!(
            out,
            "    {side}: {}",
            if text == "-" { "never" } else { &text }
        )?;
    }
    let Difference { side, occasion, .. } = difference;
    let (time, comm) = (duration(occasion.time), shown(occasion.comm.bytes()));
    writeln!(out, "    {time} into {}, in {comm}", ["A", "B"][*side])
}

/// The results of a call, with the message of the last error.
fn explained(outcomes: &Outcomes) -> String {
    let errors = outcomes.keys().flatten();
    let mut errors = errors.filter(|it| i32::from(**it) != libc::EINPROGRESS);
    match errors.next_back().and_then(|it| Errno(*it).message()) {
        Some(message) => format!("{} ({message})", outcomes_text(outcomes)),
        None => outcomes_text(outcomes),
    }
}

fn contents(change: &ContentChange) -> [String; 2] {
    change.files.map(|file| {
        let Some(offset) = change.first_difference() else {
            let time = Timestamp::from_second(file.modified_seconds as i64).unwrap_or_default();
            return format!("{} bytes, modified {time}", file.size);
        };
        let start = offset.saturating_sub(EXCERPT.0);
        let mut end = file.start.len().min(start + EXCERPT.1);
        let mut text = Vec::new();
        // Binary data takes four characters for a byte.
        while text.is_empty() || text.len() > EXCERPT.1 + 12 && end > offset {
            text.clear();
            escape::quoted(&mut text, &file.start[start..end], Hex::default());
            end -= 1;
        }
        let dots = |is_cut| if is_cut { "…" } else { "" };
        let (head, tail) = (dots(start > 0), dots((end as u64 + 1) < file.size));
        format!(
            "{} bytes, {head}{}{tail}",
            file.size,
            String::from_utf8_lossy(&text)
        )
    })
}

fn list(all: &[Difference], most: usize, out: &mut impl Write) -> io::Result<()> {
    let titles = ["In A", "In B", "Call", "Path"];
    let mut rows = Vec::from_iter(all.iter().take(most).map(cells));
    let width = |column: usize| {
        let widths = rows.iter().map(|row| row[column].chars().count());
        widths.fold(titles[column].len(), usize::max) + 2
    };
    let room = WIDTH.saturating_sub((0..3).map(width).sum::<usize>() + 2);
    for [.., path] in &mut rows {
        *path = shorten(path, room.max(NARROWEST_PATH));
    }
    let layout = Layout::new(titles.map(|title| (title, Align::Left)));
    table(
        layout,
        most,
        rows.into_iter().map(Vec::from),
        all.len(),
        out,
    )
}

fn cells(difference: &Difference) -> [String; 4] {
    let ([before, after], what, path) = match &difference.subject {
        Differing::Call(call) => (
            call.outcomes().each_ref().map(outcomes_text),
            call.name,
            call.path,
        ),
        Differing::Content(change) => {
            let [before, after] = change.files.map(|it| it.size);
            let sides = match [before, after].map(bytes) {
                [a, b] if a != b => [a, b],
                _ if before != after => [before, after].map(|size| format!("{size} B")),
                [a, _] if change.is_certain() => [a, "other bytes".into()],
                [a, _] => [a, "other date".into()],
            };
            (sides, "(content)", change.path)
        }
        Differing::Program(path, statuses) => {
            let words = |all: &Vec<_>| joined(all.iter().copied().map(status_text));
            (statuses.each_ref().map(words), "(program)", *path)
        }
    };
    [before, after, what.into(), shown(path)]
}

fn outcomes_text(outcomes: &Outcomes) -> String {
    // The result that followed says more than that a `connect` had begun.
    let is_start = |errno: &Option<u16>| *errno == Some(libc::EINPROGRESS as u16);
    let ends = outcomes
        .iter()
        .filter(|it| outcomes.len() == 1 || !is_start(it.0));
    joined(ends.map(|(errno, &count)| {
        let word = errno.map_or("ok".into(), errno_name);
        if count == 1 {
            word
        } else {
            format!("{word} ×{count}")
        }
    }))
}

fn joined(words: impl Iterator<Item = String>) -> String {
    let words = Vec::from_iter(words);
    if words.is_empty() {
        "-".into()
    } else {
        words.join(", ")
    }
}
