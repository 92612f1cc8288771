//! A snapshot as plain tables, for a pipe or a file.

use std::io::{self, Write};

use super::{CELL, cell, headline};
use rtrace_analysis::activity::ActivityTables;
use rtrace_model::failure::printable;

pub fn write(
    out: &mut impl Write,
    title: &str,
    snapshot: &ActivityTables,
    rows: usize,
    has_callers: bool,
) -> io::Result<()> {
    writeln!(out, "# {}", headline(title, snapshot))?;
    for (index, table) in snapshot.tables.iter().enumerate() {
        write!(out, "\n{}", table.title)?;
        if table.rows.len() > rows {
            write!(out, " ({rows} of {})", table.rows.len())?;
        }
        if table.rows.is_empty() {
            writeln!(out, ": none")?;
            continue;
        }
        writeln!(out)?;
        for column in table.columns {
            write!(out, "{:>CELL$} ", column.title)?;
        }
        writeln!(out, " {}", table.subject)?;
        for row in super::rows::filtered_and_sorted(table, 0, "")
            .into_iter()
            .take(rows)
        {
            for (column, &value) in table.columns.iter().zip(&row.values) {
                write!(out, "{:>CELL$} ", cell(column.measure, value))?;
            }
            writeln!(out, " {}", printable(&super::rows::label(row)))?;
            // The first table is of functions.
            for (caller, share) in (has_callers && index == 0)
                .then(&row.parts)
                .into_iter()
                .flatten()
            {
                writeln!(
                    out,
                    "{share:>width$.1}%    {}",
                    printable(&caller),
                    width = (CELL + 1) * table.columns.len() - 2
                )?;
            }
        }
    }
    writeln!(out)?;
    out.flush()
}
