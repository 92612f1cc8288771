//! Reads V8's strings, which may be made of parts of other strings.

use super::heap::{Heap, pointer, small_integer};

/// The types of strings are below this number, and their bits say how the text is stored.
const FIRST_OTHER_TYPE: u16 = 128;
const STORAGE: u16 = 7;
const SEQUENTIAL: u16 = 0;
const JOINED: u16 = 1;
const EXTERNAL: u16 = 2;
const SLICED: u16 = 3;
const THIN: u16 = 5;
const ONE_BYTE: u16 = 8;
/// An external string that has no pointer to its characters.
const UNCACHED: u16 = 16;

const LENGTH: usize = 12;
const FIRST: usize = 16;
const SECOND: usize = 24;

/// The most strings that are visited to read one.
const PARTS_LIMIT: usize = 256;
/// Longer names are cut to this many characters.
const NAME_LIMIT: u32 = 1024;
const CHUNK: u32 = 256 << 10;

/// Characters that are next to one another in memory.
#[derive(PartialEq)]
struct Piece {
    address: u64,
    len: u32,
    /// The bytes for each character.
    width: u32,
}

/// The name in the field at `field`. Empty if the field has something other than a string.
pub fn name(heap: Heap, field: u64) -> Option<String> {
    let mut units = Vec::new();
    read(heap, field, NAME_LIMIT, &mut |it| {
        units.extend_from_slice(it)
    })?;
    Some(String::from_utf16_lossy(&units))
}

/// Calls `visit` with the first `limit` UTF-16 units of the string in the field at `field`, some at
/// a time. Fails if the collector moved the string meanwhile.
pub fn read(heap: Heap, field: u64, limit: u32, visit: &mut dyn FnMut(&[u16])) -> Option<()> {
    let found = pieces(heap, field, limit)?;
    for piece in &found {
        for done in (0..piece.len).step_by(CHUNK as usize) {
            let width = piece.width as usize;
            let address = piece.address.checked_add(done as u64 * width as u64)?;
            let len = CHUNK.min(piece.len - done) as usize * width;
            let bytes = heap.memory.exactly(address, len)?;
            let units: Vec<u16> = match width {
                1 => bytes.into_iter().map(u16::from).collect(),
                _ => (bytes.as_chunks().0.iter())
                    .map(|&it| u16::from_le_bytes(it))
                    .collect(),
            };
            visit(&units);
        }
    }
    (found.is_empty() || pieces(heap, field, limit)? == found).then_some(())
}

fn pieces(heap: Heap, field: u64, limit: u32) -> Option<Vec<Piece>> {
    let value = heap.memory.word(field)?;
    if small_integer(value).is_some() {
        return Some(Vec::new());
    }
    // Each entry is a string, and the range of its characters that is wanted.
    let (mut pieces, mut pending) = (Vec::new(), vec![(value, 0_u32, limit)]);
    for step in 0..PARTS_LIMIT {
        let Some((value, start, end)) = pending.pop() else {
            return Some(pieces);
        };
        let string = heap.object(value)?;
        if string.kind >= FIRST_OTHER_TYPE {
            return (step == 0 && string.kind == heap.layout.types.oddball).then_some(pieces);
        }
        let end = end.min(string.u32(LENGTH)?);
        if start >= end {
            continue;
        }
        let width = if string.kind & ONE_BYTE == 0 { 2 } else { 1 };
        let piece = |characters: u64| Piece {
            address: characters.wrapping_add(u64::from(start) * u64::from(width)),
            len: end - start,
            width,
        };
        match string.kind & STORAGE {
            SEQUENTIAL => pieces.push(piece(string.address + FIRST as u64)),
            EXTERNAL if string.kind & UNCACHED == 0 => pieces.push(piece(string.word(SECOND)?)),
            THIN => pending.push((string.word(FIRST)?, start, end)),
            SLICED => {
                let skip = u32::try_from(string.integer(SECOND)?).ok()?;
                let (start, end) = (start.checked_add(skip)?, end.checked_add(skip)?);
                pending.push((string.word(FIRST)?, start, end));
            }
            JOINED => {
                let first = string.word(FIRST)?;
                let len = (heap.memory.word(pointer(first)? + 8)? >> 32) as u32;
                let (from, to) = (start.saturating_sub(len), end.saturating_sub(len));
                pending.extend([
                    (string.word(SECOND)?, from, to),
                    (first, start, end.min(len)),
                ]);
            }
            _ => return None,
        }
    }
    None
}
