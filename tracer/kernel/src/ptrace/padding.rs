//! Finds executable memory that a process does not use: the padding between the end of a file's
//! code and the end of that page.

use std::ops::Range;

use object::{
    LittleEndian,
    elf::{FileHeader32, FileHeader64, PF_X, PT_LOAD},
    read::elf::{FileHeader, ProgramHeader},
};
use procfs::{
    FromBufRead,
    process::{MMPermissions, MMapPath, MemoryMap, MemoryMaps},
};

use super::task::StoppedTask;
use crate::status::{path_of, text_of};

/// An ELF file's program headers are assumed to be within this many bytes of its start.
const HEADERS: usize = 4096;

/// Lists the usable padding: first in the mapping that contains `ip`, then in the executable, the
/// dynamic loader and the vDSO. Other libraries are skipped, because they can be unloaded.
pub fn around(task: StoppedTask, ip: u64) -> Vec<Range<u64>> {
    let Ok(MemoryMaps { 0: maps, .. }) =
        MemoryMaps::from_buf_read(text_of(task.0, "maps").as_bytes())
    else {
        return Vec::new();
    };
    let program = path_of(task.0, "exe").and_then(|link| link.read_link().ok());
    let holds_ip = |map: &MemoryMap| (map.address.0..map.address.1).contains(&ip);
    let stays = |map: &MemoryMap| match &map.pathname {
        MMapPath::Path(path) => {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            Some(path) == program.as_ref()
                || name.starts_with("ld-linux")
                || name.starts_with("ld-musl")
        }
        other => *other == MMapPath::Vdso,
    };
    let code = MMPermissions::READ | MMPermissions::EXECUTE | MMPermissions::PRIVATE;
    let mut found = Vec::from_iter((0..maps.len()).filter(|&index| {
        maps[index].perms == code && (holds_ip(&maps[index]) || stays(&maps[index]))
    }));
    found.sort_by_key(|&index| !holds_ip(&maps[index]));
    let padding = |index: usize| {
        let map = &maps[index];
        (map.inode != 0 || map.pathname == MMapPath::Vdso).then_some(())?;
        let first = maps[..=index]
            .iter()
            .rfind(|it| it.offset == 0 && it.pathname == map.pathname)?;
        let headers = task.bytes(first.address.0, HEADERS)?;
        padding_of::<FileHeader64<LittleEndian>>(&headers, map)
            .or_else(|| padding_of::<FileHeader32<LittleEndian>>(&headers, map))
    };
    found.into_iter().filter_map(padding).collect()
}

fn padding_of<Elf: FileHeader<Endian = LittleEndian>>(
    headers: &[u8],
    map: &MemoryMap,
) -> Option<Range<u64>> {
    let (file, endian) = (Elf::parse(headers).ok()?, LittleEndian);
    let (start, end) = map.address;
    let mapped = map.offset..map.offset.checked_add(end - start)?;
    let segments = file.program_headers(endian, headers).ok()?.iter();
    let code = segments.filter(|it| it.p_type(endian) == PT_LOAD && it.p_flags(endian) & PF_X != 0);
    let mut used = code
        .filter(|it| it.p_offset(endian).into() < mapped.end)
        .map(|it| {
            it.p_offset(endian)
                .into()
                .saturating_add(it.p_memsz(endian).into())
        })
        .max()?;
    if map.pathname == MMapPath::Vdso {
        // The whole vDSO file is mapped, and debuggers read the section headers at its end.
        let sections = u64::from(file.e_shnum(endian)) * u64::from(file.e_shentsize(endian));
        used = used.max(file.e_shoff(endian).into().saturating_add(sections));
    }
    let is_in_last_page =
        mapped.contains(&used) && mapped.end - used < rustix::param::page_size() as u64;
    is_in_last_page.then(|| start + (used - mapped.start)..end)
}
