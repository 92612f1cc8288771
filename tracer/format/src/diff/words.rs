//! The words and tables that the parts of a diff share.

use std::{
    io::{self, Write},
    os::unix::process::ExitStatusExt,
    process::ExitStatus,
};

use crate::{event::write_signal_name, table::Layout};
use rtrace_model::Errno;

pub fn errno_name(number: u16) -> String {
    Errno(number)
        .name()
        .map_or_else(|| number.to_string(), str::to_owned)
}

pub fn signal_name(signal: i32) -> String {
    let mut name = Vec::new();
    write_signal_name(&mut name, signal as u32);
    String::from_utf8_lossy(&name).into_owned()
}

pub fn status_text(status: ExitStatus) -> String {
    match status.signal() {
        Some(signal) => format!("killed by {}", signal_name(signal)),
        None => format!("exit {}", status.code().unwrap_or_default()),
    }
}

/// Writes the first `most` of `count` rows.
pub fn table(
    layout: Layout,
    most: usize,
    rows: impl Iterator<Item = Vec<String>>,
    count: usize,
    out: &mut impl Write,
) -> io::Result<()> {
    let rows: Vec<_> = rows.take(most).collect();
    layout.write(&rows, out)?;
    match count - rows.len() {
        0 => Ok(()),
        more => writeln!(out, "# and {more} more: see --limit"),
    }
}
