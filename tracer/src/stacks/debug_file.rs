//! Finds separate debug files where GDB's manual says they are, by build id or by debug link.

use std::{
    ffi::OsStr,
    io::{self, Read},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{
    elf::{Elf, OffsetReader},
    find::{open_regular, roots},
};
use crate::{kernel::mappings::under, model::Pid};

const DEBUG_ROOT: &str = "/usr/lib/debug";
/// A checksum is not worth reading more than this for.
const CHECKSUM_LIMIT: u64 = 1 << 30;

/// The debug file of `binary`, which the process knows as `path`.
pub fn find(binary: &Elf, path: &Path, family: &[Pid]) -> Option<Elf> {
    let mut places: Vec<_> = by_build_id(&binary.build_id).into_iter().collect();
    let link = binary.read(".gnu_debuglink").unwrap_or_default();
    if let (Some((name, _)), Some(folder)) = (split_link(&link), path.parent())
        && let Some(name) = name.file_name()
    {
        let folders = [
            folder.into(),
            folder.join(".debug"),
            under(Path::new(DEBUG_ROOT), folder),
        ];
        places.extend(folders.map(|folder| folder.join(name)));
    }
    candidates(&places, family).find(|debug| {
        let is_useful = debug
            .section(".debug_info")
            .or(debug.section(".symtab"))
            .is_some();
        is_useful
            && match binary.build_id.is_empty() {
                false => debug.build_id == binary.build_id,
                true => link.last_chunk().copied().map(u32::from_le_bytes) == checksum(debug),
            }
    })
}

/// The file into which `dwz` moved what several debug files had in common.
pub fn find_supplement(debug: &Elf, family: &[Pid]) -> Option<Elf> {
    let link = debug.read(".gnu_debugaltlink")?;
    let (path, build_id) = split_link(&link)?;
    let places = [by_build_id(build_id)?, path.into()];
    candidates(&places, family).find(|found| found.build_id == build_id)
}

fn candidates(places: &[PathBuf], family: &[Pid]) -> impl Iterator<Item = Elf> {
    roots(family)
        .flat_map(move |root| places.iter().map(move |place| under(&root, place)))
        .filter_map(|path| Elf::parse(Arc::new(open_regular(&path)?)))
}

fn by_build_id(build_id: &[u8]) -> Option<PathBuf> {
    let (first, rest) = build_id.split_first()?;
    let rest: String = rest.iter().map(|byte| format!("{byte:02x}")).collect();
    Some(format!("{DEBUG_ROOT}/.build-id/{first:02x}/{rest}.debug").into())
}

fn split_link(link: &[u8]) -> Option<(&Path, &[u8])> {
    let end = memchr::memchr(0, link)?;
    Some((Path::new(OsStr::from_bytes(&link[..end])), &link[end + 1..]))
}

fn checksum(debug: &Elf) -> Option<u32> {
    let mut reader = flate2::CrcReader::new(OffsetReader::new(&debug.file, 0).take(CHECKSUM_LIMIT));
    io::copy(&mut reader, &mut io::sink()).ok()?;
    Some(reader.crc().sum())
}
