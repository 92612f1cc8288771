//! Names for PLT stubs, through which a binary calls into libraries. Symbol tables omit them.

use std::ops::Range;

use object::{
    LittleEndian as LE,
    elf::{self, Rela64, Sym64},
    slice_from_all_bytes,
};
use rustc_hash::FxHashMap;

use super::file::{Elf, name_at};

const STUBS_LIMIT: usize = 1 << 16;

/// The address range and name of each stub. A stub jumps through a GOT slot, and the slot's
/// relocation gives the name.
pub fn stubs(binary: &Elf) -> Option<Vec<(Range<u64>, Vec<u8>)>> {
    let slot_of = match binary.machine {
        elf::EM_X86_64 => x86_slot,
        elf::EM_AARCH64 => arm_slot,
        _ => return None,
    };
    let tables = [".rela.plt", ".rela.dyn"].map(|name| binary.read(name).unwrap_or_default());
    let (symbols, names) = (binary.read(".dynsym")?, binary.read(".dynstr")?);
    let symbols = slice_from_all_bytes::<Sym64<LE>>(&symbols).ok()?;
    let by_slot: FxHashMap<_, _> = tables
        .iter()
        .flat_map(|table| slice_from_all_bytes::<Rela64<LE>>(table).unwrap_or_default())
        .filter(|it| it.r_sym(LE, false) != 0)
        .take(STUBS_LIMIT)
        .filter_map(|it| {
            Some((
                it.r_offset.get(LE),
                symbols.get(it.r_sym(LE, false) as usize)?,
            ))
        })
        .collect();
    let mut stubs = Vec::new();
    for name in [".plt", ".plt.sec", ".plt.got"] {
        let (Some(section), Some(code)) = (binary.section(name), binary.read(name)) else {
            continue;
        };
        // A `.plt.got` stub is never bound lazily, so it takes 8 bytes, unless it starts with
        // `endbr64`.
        let size = if name == ".plt.got" && code.starts_with(&[0xff, 0x25]) {
            8
        } else {
            16
        };
        for (index, stub) in code.chunks_exact(size).take(STUBS_LIMIT).enumerate() {
            let start = section.address.checked_add((index * size) as u64)?;
            let symbol = slot_of(stub, start).and_then(|slot| by_slot.get(&slot));
            let name = symbol.map_or(&[][..], |symbol| name_at(&names, symbol.st_name.get(LE)));
            if (1..1024).contains(&name.len()) {
                stubs.push((
                    start..start.checked_add(size as u64)?,
                    [name, b"@plt"].concat(),
                ));
            }
        }
    }
    Some(stubs)
}

/// The GOT slot of an x86-64 stub: `jmp *slot(%rip)`, optionally after `endbr64` and `bnd`.
fn x86_slot(stub: &[u8], start: u64) -> Option<u64> {
    let at = [0, 4, 5]
        .into_iter()
        .find(|&at| stub[at..at + 2] == [0xff, 0x25])?;
    let distance = i32::from_le_bytes(*stub[at + 2..].first_chunk()?);
    start.checked_add_signed(at as i64 + 6 + i64::from(distance))
}

/// The GOT slot of an arm64 stub: `adrp x16, page`, then `ldr x17, [x16, offset]`.
fn arm_slot(stub: &[u8], start: u64) -> Option<u64> {
    let adrp = u32::from_le_bytes(*stub.first_chunk()?);
    let ldr = u32::from_le_bytes(*stub[4..].first_chunk()?);
    if adrp & 0x9f00_001f != 0x9000_0010 || ldr & 0xffc0_03ff != 0xf940_0211 {
        return None;
    }
    let pages = (((adrp >> 5 << 2 | adrp >> 29 & 3) << 11) as i32) >> 11;
    (start & !0xfff).checked_add_signed(i64::from(pages) * 4096 + i64::from(ldr >> 10 & 0xfff) * 8)
}
