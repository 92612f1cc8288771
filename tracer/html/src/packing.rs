//! Packs a trace into bytes that compress well, and that a browser reads quickly.
//!
//! First come the length of a JSON header and that header. Then come columns of numbers, each with
//! one entry for every row or for every node of the stacks' tree, and last the events' texts, each
//! ended by a newline. Every number is a protobuf varint.

use std::io::{self, Write};

use prost::encoding::encode_varint;
use serde_json::Value;

use crate::{
    rows::{Row, Rows},
    stacks::StackTree,
};

/// JavaScript's largest exact integer.
pub const LARGEST: u64 = (1 << 53) - 1;

pub fn write(
    out: &mut dyn Write,
    mut header: Value,
    mut rows: Rows,
    stacks: StackTree,
) -> io::Result<()> {
    rows.all.sort_by_key(|row| (row.began, LARGEST - row.ended));
    rows.renumber_texts();
    header["rows"] = rows.all.len().into();
    header["nodes"] = stacks.nodes.len().into();
    header["texts"] = rows.texts.iter().len().into();
    header["names"] = rows.names.iter().collect();
    header["frames"] = stacks.frames.into();
    header["functions"] = stacks.functions.into();
    let header = header.to_string();
    column(out, [header.len() as u64])?;
    out.write_all(header.as_bytes())?;

    let (mut began, mut newest_text) = (0, 0);
    let of_sum = |row: &Row, value: u64| if row.count > 1 { value } else { 0 };
    let columns: [&mut dyn FnMut(&Row) -> u64; 14] = [
        &mut |row| row.began - std::mem::replace(&mut began, row.began),
        &mut |row| row.ended - row.began,
        &mut |row| row.count.into(),
        &mut |row| of_sum(row, row.time),
        &mut |row| of_sum(row, row.longest),
        &mut |row| row.value,
        &mut |row| row.thread.into(),
        &mut |row| row.name.into(),
        // 0 stands for the next new text, since most texts are used once.
        &mut |row| match row.text > newest_text {
            true => {
                newest_text = row.text;
                0
            }
            false => u64::from(row.text) + 1,
        },
        &mut |row| stacks.leaves[row.stack as usize].into(),
        &mut |row| row.object.into(),
        &mut |row| row.source.into(),
        &mut |row| row.waker.into(),
        &mut |row| row.flags.into(),
    ];
    for value in columns {
        column(out, rows.all.iter().map(value))?;
    }
    let nodes = stacks.nodes.iter().zip(1..);
    column(out, nodes.map(|(node, own)| own - u64::from(node.0)))?;
    column(out, stacks.nodes.iter().map(|node| node.1.into()))?;
    let mut lines = rows.texts.iter().map(|it| it.replace('\n', " "));
    lines.try_for_each(|it| writeln!(out, "{it}"))
}

fn column(out: &mut dyn Write, values: impl IntoIterator<Item = u64>) -> io::Result<()> {
    let mut bytes = Vec::new();
    for value in values {
        encode_varint(value.min(LARGEST), &mut bytes);
    }
    out.write_all(&bytes)
}
