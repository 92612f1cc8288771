//! `seeds FOLDER RECORDING PERF_DATA` writes first inputs for the `records` and `files` targets.

use std::{env, fs, path::Path};

use anyhow::{Context, Result};
use rtrace_files::recording::Recording;
use rtrace_model::{Nanos, Record, RecordSink, push_frame};

/// Of a recording, as much as holds its definitions and first records.
const MOST: usize = 12 << 10;

/// Each record as an input of its own.
struct Inputs(Vec<Vec<u8>>);

impl RecordSink for Inputs {
    fn record(&mut self, record: &Record<'_>) -> Result<()> {
        let mut frame = Vec::new();
        push_frame(&mut frame, record);
        self.0.push([&[6], &frame[..]].concat());
        Ok(())
    }

    fn pause(&mut self, _: Nanos) -> Result<()> {
        Ok(())
    }

    fn finish(&mut self, _: Nanos) -> Result<()> {
        Ok(())
    }
}

fn entries(file: &[u8]) -> Result<Vec<u8>> {
    let (mut entries, mut rest) = (Vec::new(), &file[12..]);
    while let Some((head, more)) = rest.split_first_chunk::<16>() {
        let packed;
        (packed, rest) = more.split_at(u32::from_le_bytes(head[4..8].try_into()?) as usize);
        entries.extend(zstd::decode_all(packed)?);
    }
    entries.truncate(MOST);
    Ok(entries)
}

fn write(folder: &Path, inputs: &[Vec<u8>]) -> Result<()> {
    fs::create_dir_all(folder)?;
    for (number, input) in inputs.iter().enumerate() {
        fs::write(folder.join(format!("seed-{number}")), input)?;
    }
    Ok(())
}

fn main() -> Result<()> {
    let argument = |index| env::args().nth(index).context("too few arguments");
    let (folder, ours, mut perfs) = (
        argument(1)?,
        fs::read(argument(2)?)?,
        fs::read(argument(3)?)?,
    );
    let mut records = Inputs(Vec::new());
    Recording::open(&ours[..])?.feed(&mut records)?;
    write(&Path::new(&folder).join("records"), &records.0)?;
    // Reading the real binaries' symbols would leave time for only a few inputs a second.
    for at in 0..perfs.len() {
        if perfs[at..].starts_with(b"/usr/") {
            perfs[at + 1..at + 4].copy_from_slice(b"nil");
        }
    }
    let files = [entries(&ours)?, perfs];
    let with_readers = |file: &Vec<u8>| {
        (0..10)
            .map(|reader| [&[reader], &file[..]].concat())
            .collect::<Vec<_>>()
    };
    write(
        &Path::new(&folder).join("files"),
        &files.iter().flat_map(with_readers).collect::<Vec<_>>(),
    )
}
