//! A snapshot as plain tables, for a pipe or a file.

use std::io::{self, Write};

use super::{CELL, cell, headline};
use crate::{analysis::activity::ActivityTables, failure::printable};

pub fn write(
    out: &mut impl Write,
    title: &str,
    snapshot: &ActivityTables,
    rows: usize,
) -> io::Result<()> {
    writeln!(out, "# {}", headline(title, snapshot))?;
    for table in &snapshot.tables {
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
        for row in table.arranged(0, "").into_iter().take(rows) {
            for (column, &value) in table.columns.iter().zip(&row.values) {
                write!(out, "{:>CELL$} ", cell(column.measure, value))?;
            }
            writeln!(out, " {}", printable(&row.label()))?;
        }
    }
    writeln!(out)?;
    out.flush()
}
