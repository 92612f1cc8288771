//! Symbols by name, for names that must not be confused with another symbol's.

use std::os::unix::fs::FileExt;

use object::{LittleEndian as LE, Pod, elf, read::elf::Sym};
use rustc_hash::FxHashMap;

use super::file::{Elf, name_at};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SymbolValue {
    /// A link-time address.
    Address(u64),
    /// What `name@dtpoff` is linked as on x86-64. In a program that is the variable's offset from
    /// the thread pointer, and in a library its offset in the library's block.
    ThreadLocal(i64),
}

/// Each name's value, or `None` if several symbols have that name.
#[derive(Default)]
pub struct NamedSymbols(FxHashMap<Box<[u8]>, Option<SymbolValue>>);

impl NamedSymbols {
    /// Reads the `.symtab` of the 64-bit file `binary`, or else of its debug file. A table without
    /// the local symbols is ignored, since any name in it may also have been a static variable's.
    pub fn of(binary: &Elf, debug: Option<&Elf>) -> Self {
        let mut files = [Some(binary), debug].into_iter().flatten();
        files
            .find_map(|it| Self::read(binary, it))
            .unwrap_or_default()
    }

    fn read(binary: &Elf, from: &Elf) -> Option<Self> {
        let (entries, names) = (from.read(".symtab")?, from.read(".strtab")?);
        let count = entries.len() / size_of::<elf::Sym64<LE>>();
        let (symbols, _) = object::slice_from_bytes::<elf::Sym64<LE>>(&entries, count).ok()?;
        let is_local_function =
            |it: &elf::Sym64<LE>| it.is_local() && it.st_type() == elf::STT_FUNC;
        symbols.iter().any(is_local_function).then_some(())?;
        let block_size = match binary.is_program {
            true => thread_block_size(binary),
            false => Some(0),
        };
        let mut all = FxHashMap::default();
        for symbol in symbols.iter().filter(|it| !it.is_undefined(LE)) {
            let value = match symbol.st_type() {
                elf::STT_FILE | elf::STT_SECTION => continue,
                _ if symbol.is_absolute(LE) => None,
                elf::STT_TLS => block_size.map(|size| {
                    SymbolValue::ThreadLocal(symbol.st_value(LE).wrapping_sub(size).cast_signed())
                }),
                _ => Some(SymbolValue::Address(symbol.st_value(LE))),
            };
            // A variable that was copied from a library has a version after its name.
            let name = name_at(&names, symbol.st_name(LE))
                .split(|it| *it == b'@')
                .next()?;
            all.entry(Self::key(name))
                .and_modify(|known: &mut Option<_>| *known = known.filter(|it| Some(*it) == value))
                .or_insert(value);
        }
        Some(Self(all))
    }

    /// Names are cut, since symbols may share their bytes and a crafted file would fill the memory.
    /// Names that then collide count as ambiguous.
    fn key(name: &[u8]) -> Box<[u8]> {
        name[..name.len().min(256)].into()
    }

    /// The value of the only symbol with this name.
    pub fn value(&self, name: &str) -> Option<SymbolValue> {
        *self.0.get(&Self::key(name.as_bytes()))?
    }

    pub fn address(&self, name: &str) -> Option<u64> {
        match self.value(name)? {
            SymbolValue::Address(address) => Some(address),
            SymbolValue::ThreadLocal(_) => None,
        }
    }
}

/// The distance from the start of a program's thread-local variables to x86-64's thread pointer.
fn thread_block_size(program: &Elf) -> Option<u64> {
    fn read<T: Pod>(file: &Elf, offset: u64) -> Option<T> {
        let mut bytes = vec![0; size_of::<T>()];
        file.file.read_exact_at(&mut bytes, offset).ok()?;
        Some(*object::from_bytes(&bytes).ok()?.0)
    }
    let header: elf::FileHeader64<LE> = read(program, 0)?;
    let segment = |index: u16| {
        let offset = u64::from(index) * size_of::<elf::ProgramHeader64<LE>>() as u64;
        read::<elf::ProgramHeader64<LE>>(program, header.e_phoff.get(LE).checked_add(offset)?)
    };
    let mut segments = (0..header.e_phnum.get(LE).min(64)).map_while(segment);
    let block = segments.find(|it| it.p_type.get(LE) == elf::PT_TLS)?;
    let start = block.p_vaddr.get(LE);
    let end = start.checked_add(block.p_memsz.get(LE))?;
    Some(end.checked_next_multiple_of(block.p_align.get(LE).max(1))? - start)
}
