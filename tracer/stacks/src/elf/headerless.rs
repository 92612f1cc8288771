//! Finds the symbols and unwind tables of a file with no section headers, as the loader would.

use std::{fs::File, ops::Range, os::unix::fs::FileExt};

use gimli::{BaseAddresses, EhFrameHdr, LittleEndian};
use object::elf;

/// The most bytes read of the dynamic segment. Real ones are shorter.
const DYNAMIC_LIMIT: u64 = 64 << 10;
/// The tables that a linker may place right after the symbol table. No dynamic entry gives that
/// table's length, so it is assumed to end where the nearest of these starts.
const NEIGHBOURS: [i64; 7] = [
    elf::DT_STRTAB,
    elf::DT_HASH,
    elf::DT_GNU_HASH,
    elf::DT_VERSYM,
    elf::DT_RELA,
    elf::DT_REL,
    elf::DT_JMPREL,
];

/// The name, address and maximum length of each section that can be found. `dynamic` is the dynamic
/// segment's range in the file, and `frame_index` is the offset and address of `.eh_frame_hdr`.
pub fn sections(
    file: &File,
    wide: bool,
    dynamic: Range<u64>,
    frame_index: Option<(u64, u64)>,
) -> Vec<(&'static str, u64, u64)> {
    let word = if wide { 8 } else { 4 };
    let entries = dynamic_entries(file, word, dynamic);
    let value = |tag| Some(entries.iter().find(|entry| entry.0 == tag)?.1);
    let symbols = value(elf::DT_SYMTAB).and_then(|start| {
        let ends = NEIGHBOURS.into_iter().filter_map(value);
        Some((start, ends.filter(|&end| end > start).min()? - start))
    });
    // `.eh_frame` needs no length: it ends with an entry of length 0.
    let frames = frame_index.and_then(|index| Some((frame_table(file, word, index)?, u64::MAX)));
    let found = [
        (".dynsym", symbols),
        (".dynstr", value(elf::DT_STRTAB).zip(value(elf::DT_STRSZ))),
        (".eh_frame", frames),
    ];
    let present =
        |(name, place): (_, Option<_>)| place.map(|(address, size)| (name, address, size));
    found.into_iter().filter_map(present).collect()
}

fn dynamic_entries(file: &File, word: usize, place: Range<u64>) -> Vec<(i64, u64)> {
    let mut bytes = vec![0; (place.end - place.start).min(DYNAMIC_LIMIT) as usize];
    if file.read_exact_at(&mut bytes, place.start).is_err() {
        return Vec::new();
    }
    let number = |bytes: &[u8]| {
        bytes
            .iter()
            .rfold(0, |sum, &byte| sum << 8 | u64::from(byte))
    };
    let entries = bytes.chunks_exact(2 * word);
    entries
        .map(|entry| (number(&entry[..word]).cast_signed(), number(&entry[word..])))
        .take_while(|&(tag, _)| tag != elf::DT_NULL)
        .collect()
}

fn frame_table(file: &File, word: usize, (offset, address): (u64, u64)) -> Option<u64> {
    let mut head = [0; 20];
    file.read_exact_at(&mut head, offset).ok()?;
    let bases = BaseAddresses::default().set_eh_frame_hdr(address);
    let index = EhFrameHdr::new(&head, LittleEndian).parse(&bases, word as u8);
    index.ok()?.eh_frame_ptr().direct().ok()
}
