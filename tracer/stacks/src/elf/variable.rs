//! The variable at an address of a running process.

use std::sync::Arc;

use object::{LittleEndian as LE, elf, read::elf::Sym};

use super::{
    debug_file,
    file::{Elf, name_at},
    symbols::demangle,
};
use rtrace_kernel::mappings::file_behind;
use rtrace_model::Pid;

/// Names the global variable at `address`, as `name`, or as `name+0x10` for an address inside it.
pub fn variable_at(pid: Pid, address: u64) -> Option<String> {
    let owner = file_behind(pid, address)?;
    let binary = Elf::parse(Arc::new(super::find::open_regular(&owner.link)?))?;
    let linked = (address - owner.start).checked_add(binary.segments.address(0)?)?;
    look_up(&binary, linked).or_else(|| {
        look_up(
            &debug_file::find_debug_file(&binary, &owner.path, &[pid])?,
            linked,
        )
    })
}

fn look_up(binary: &Elf, address: u64) -> Option<String> {
    let tables = [(".symtab", ".strtab"), (".dynsym", ".dynstr")];
    tables
        .into_iter()
        .filter(|_| binary.wide)
        .find_map(|(symbols, names)| {
            let bytes = binary.read(symbols)?;
            let count = bytes.len() / size_of::<elf::Sym64<LE>>();
            let (symbols, _) = object::slice_from_bytes::<elf::Sym64<LE>>(&bytes, count).ok()?;
            let (symbol, offset) = symbols.iter().find_map(|symbol| {
                let offset = address.checked_sub(symbol.st_value(LE))?;
                (symbol.st_type() == elf::STT_OBJECT && offset < symbol.st_size(LE))
                    .then_some((symbol, offset))
            })?;
            let name = demangle(name_at(&binary.read(names)?, symbol.st_name(LE)));
            Some(match offset {
                0 => name.to_string(),
                _ => format!("{name}+{offset:#x}"),
            })
        })
}
