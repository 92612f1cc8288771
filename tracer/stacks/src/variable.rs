//! The variable at an address of a running process.

use std::{path::PathBuf, sync::Arc};

use object::{LittleEndian as LE, elf, read::elf::Sym};
use procfs::process::{MMapPath, Process};

use super::{
    debug_file,
    elf::{Elf, name_at},
    table::demangle,
};
use rtrace_kernel::status::path_of;
use rtrace_model::{Pid, Tid};

/// As `name`, or `name+0x10` inside a structure.
pub fn variable_at(pid: Pid, address: u64) -> Option<String> {
    let maps = Process::new_with_root(path_of(Tid(pid.0), "")?)
        .ok()?
        .maps()
        .ok()?
        .0;
    let index = maps
        .iter()
        .position(|it| (it.address.0..it.address.1).contains(&address))?;
    // Variables that start as zero lie in a mapping with no file, right after their binary's.
    let owner = match maps[index].inode {
        0 => maps
            .get(index.checked_sub(1)?)
            .filter(|it| it.address.1 == maps[index].address.0)?,
        _ => &maps[index],
    };
    let MMapPath::Path(path) = &owner.pathname else {
        return None;
    };
    let first = maps[..=index]
        .iter()
        .rfind(|it| it.inode == owner.inode && it.offset == 0)?;
    let (start, end) = first.address;
    let mapped: PathBuf = path_of(Tid(pid.0), &format!("map_files/{start:x}-{end:x}"))?;
    let binary = Elf::parse(Arc::new(super::find::open_regular(&mapped)?))?;
    let linked = (address - start).checked_add(binary.segments.address(0)?)?;
    look_up(&binary, linked).or_else(|| look_up(&debug_file::find(&binary, path, &[pid])?, linked))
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
