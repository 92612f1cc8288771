//! Any bytes as a file for the subcommands that read one.
//!
//! The first byte chooses the subcommand. Unless a `perf.data` follows, the rest is the entries of a
//! recording. They are packed here, as no mutation would get past a chunk's checksum.

#![no_main]

use std::io::Write;

use rtrace::commands;
use rtrace_files::{perf_data, recording};

const READERS: [&str; 11] = [
    "script -yy",
    "script --json",
    "script -c",
    "script --why",
    "report --callers",
    "export --format flamegraph",
    "export --format pprof",
    "export --format firefox",
    "export --format html",
    "export --format perfetto",
    "export --format perf-script",
];

/// The first entry, whose length takes two bytes, has a chunk to itself.
fn recording_of(entries: &[u8]) -> Option<Vec<u8>> {
    let [_, low, high] = *entries.first_chunk()?;
    let first = 3 + usize::from(low & 0x7f) + (usize::from(high) << 7);
    let chunks: [&[u8]; 2] = entries.split_at_checked(first)?.into();
    let mut file = [&recording::SIGNATURE[..], &1_u32.to_le_bytes()].concat();
    for (number, chunk) in chunks.into_iter().enumerate() {
        let packed = zstd::bulk::compress(chunk, 1).ok()?;
        let head = [number, packed.len(), chunk.len()]
            .map(|word| (word as u32).to_le_bytes())
            .concat();
        let sum = crc32fast::hash(&[&head[..], &packed].concat());
        file.extend([&head[..], &sum.to_le_bytes(), &packed].concat());
    }
    Some(file)
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some((&choice, rest)) = bytes.split_first() else {
        return;
    };
    let contents = match rest.starts_with(perf_data::SIGNATURE) {
        true => Some(rest.to_vec()),
        false => recording_of(rest),
    };
    let Some(contents) = contents else { return };
    let mut file = tempfile::NamedTempFile::new().expect("a temporary file");
    file.write_all(&contents).expect("room for it");
    let reader = READERS[usize::from(choice) % READERS.len()];
    let line = format!("rtrace {reader} -o /dev/null -i {}", file.path().display());
    let invocation =
        commands::parse(line.split(' ').map(Into::into).collect()).expect("the flags exist");
    _ = commands::run(invocation);
});
