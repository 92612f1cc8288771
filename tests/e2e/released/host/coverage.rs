//! Proves that the recordings hold every kind of entry and record that their release could write.
//!
//! The files are parsed here from docs/recording-format.md, with the release's numbers written out,
//! so that no change to rtrace's own reader or constants can change what is checked.

use std::collections::BTreeSet;
use std::fs;

use serde_json::Value;

use super::{names, path, replay};
use crate::harness::Scratch;
use crate::recording::script;

/// The magic number and the version.
const FILE_HEADER: usize = 12;

const RECORD: u8 = 2;
const FRAME: u8 = 5;
const FORGET: u8 = 7;

fn take<'a>(bytes: &mut &'a [u8], length: usize) -> &'a [u8] {
    bytes.split_off(..length).unwrap()
}

/// Takes a little-endian number of `length` bytes.
fn fixed(bytes: &mut &[u8], length: usize) -> usize {
    let digits = take(bytes, length).iter().rev();
    digits.fold(0, |number, &byte| number << 8 | usize::from(byte))
}

fn varint(bytes: &mut &[u8]) -> usize {
    prost::encoding::decode_varint(bytes).unwrap() as usize
}

/// The tag and body of each entry in a recording.
fn entries(name: &str) -> Vec<(u8, Vec<u8>)> {
    let file = fs::read(path(name)).unwrap();
    let (mut chunks, mut entries) = (&file[FILE_HEADER..], Vec::new());
    while !chunks.is_empty() {
        let [_number, length, _unpacked, _checksum] = [4; 4].map(|it| fixed(&mut chunks, it));
        let chunk = zstd::decode_all(take(&mut chunks, length)).unwrap();
        let mut rest = &chunk[..];
        while let Some(&tag) = rest.split_off_first() {
            let length = varint(&mut rest);
            entries.push((tag, take(&mut rest, length).to_vec()));
        }
    }
    entries
}

/// The CRC-32 that gzip uses.
fn crc32<'a>(bytes: impl Iterator<Item = &'a u8>) -> u32 {
    let shift = |crc: u32, _| (crc >> 1) ^ (0xedb8_8320 * (crc & 1));
    !bytes.fold(!0, |crc, &byte| (0..8).fold(crc ^ u32::from(byte), shift))
}

/// Packs entries into one chunk.
fn chunk(number: u32, entries: &[(u8, Vec<u8>)]) -> Vec<u8> {
    let mut unpacked = Vec::new();
    for (tag, body) in entries {
        unpacked.push(*tag);
        prost::encoding::encode_varint(body.len() as u64, &mut unpacked);
        unpacked.extend(body);
    }
    let payload = zstd::encode_all(&unpacked[..], 0).unwrap();
    let header = [number, payload.len() as u32, unpacked.len() as u32];
    let header = header.map(u32::to_le_bytes).concat();
    let checksum = crc32(header.iter().chain(&payload));
    [&header[..], &checksum.to_le_bytes(), &payload].concat()
}

/// Everything that occurs in at least one recording.
#[derive(Default)]
struct Contents {
    tags: BTreeSet<u8>,
    record_kinds: BTreeSet<usize>,
    piece_kinds: BTreeSet<usize>,
    findings: BTreeSet<String>,
    frame_flags: usize,
}

impl Contents {
    fn add_record(&mut self, mut bytes: &[u8]) {
        let (_time, _stack) = (varint(&mut bytes), varint(&mut bytes));
        let _task = take(&mut bytes, 24);
        let [kind, flags, _code] = [2, 2, 4].map(|it| fixed(&mut bytes, it));
        self.record_kinds.insert(kind);
        match kind {
            // A call, a blocked call or a part: an entry time, a result, arguments, then pieces.
            0 | 1 | 16 => {
                take(&mut bytes, 16 + 8 * (flags & 7));
                while !bytes.is_empty() {
                    let [_key, length, kind, _rest] = [8, 4, 1, 3].map(|it| fixed(&mut bytes, it));
                    self.piece_kinds.insert(kind);
                    take(&mut bytes, length.next_multiple_of(8));
                }
            }
            257 => match serde_json::from_slice(bytes).unwrap() {
                Value::Object(variant) => self.findings.extend(variant.keys().cloned()),
                variant => self.findings.extend(variant.as_str().map(String::from)),
            },
            _ => {}
        }
    }
}

#[test]
fn the_recordings_have_every_kind_of_record_that_the_release_wrote() {
    let mut found = Contents::default();
    for (tag, body) in names().iter().flat_map(|name| entries(name)) {
        found.tags.insert(tag);
        match tag {
            RECORD => found.add_record(&body),
            FRAME => found.frame_flags |= varint(&mut &body[..]),
            _ => {}
        }
    }
    // A Forget entry follows 48 MiB of stacks, which is too much to keep. The next test covers it.
    assert_eq!(found.tags, (1..=8).filter(|&it| it != FORGET).collect());

    // 10 and 27 only label losses, and 15 was unused. 19 and 21 belong to live summaries.
    let never_stored = [10, 15, 19, 21, 27];
    let kinds = (0..=28).chain([256, 257]);
    let stored = kinds.filter(|kind| !never_stored.contains(kind));
    assert_eq!(found.record_kinds, stored.collect());
    assert_eq!(found.piece_kinds, (0..=9).collect());
    assert_eq!(found.frame_flags, 0x7f);
    assert_eq!(
        Vec::from_iter(found.findings).join(" "),
        "all_watched blocked deadlock lock_name running stopped watched"
    );
}

#[test]
fn a_forget_entry_discards_the_stacks_before_it() {
    let mut spliced = entries("python");
    // Another recording's strings, modules, frames and stacks would otherwise take the first numbers.
    let mut tables = entries("java");
    tables.retain(|(tag, _)| (3..=6).contains(tag));
    tables.push((FORGET, Vec::new()));
    spliced.splice(1..1, tables);

    let header = &fs::read(path("python")).unwrap()[..FILE_HEADER];
    let (run, rest) = spliced.split_at(1);
    let scratch = Scratch::new();
    let file = scratch.write("data", [header, &chunk(0, run), &chunk(1, rest)].concat());
    assert!(script(&format!("-i {file}")).lines == replay("python", "").lines);
}
