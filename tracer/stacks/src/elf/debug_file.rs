//! Finds separate debug files where GDB's manual says they are, by build id or by debug link,
//! and in perf's cache.

use std::{
    ffi::OsStr,
    io::{self, Read},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{
    file::{Elf, OffsetReader},
    find::{hex, in_perf_cache, memory_file, open_regular},
};
use rtrace_kernel::mappings::{path_of, roots, under};
use rtrace_model::Pid;

const DEBUG_ROOT: &str = "/usr/lib/debug";
/// The most bytes of a file that are read to compute its `.gnu_debuglink` checksum.
const CHECKSUM_LIMIT: u64 = 1 << 30;
/// The limit on the decompressed size of `.gnu_debugdata`, and on the xz decoder's memory.
const MINI_LIMIT: u32 = 128 << 20;

/// Finds the separate debug file of `binary`, which is at `path` in the process's mount namespace.
/// `family` is the process and its nearest ancestors, whose roots are searched.
pub fn find_debug_file(binary: &Elf, path: &Path, family: &[Pid]) -> Option<Elf> {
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
    let cached = in_perf_cache(&binary.build_id, &["debug", "elf"]);
    let cached = cached.filter_map(|path| Elf::parse(Arc::new(open_regular(&path)?)));
    candidates(&places, family).chain(cached).find(|debug| {
        let is_useful = debug.section(".debug_info").is_some()
            || debug.section(".symtab").is_some() && binary.section(".symtab").is_none();
        is_useful
            && match binary.build_id.is_empty() {
                false => debug.build_id == binary.build_id,
                true => link.last_chunk().copied().map(u32::from_le_bytes) == checksum(debug),
            }
    })
}

/// The path and id of the supplementary file to which `dwz` moved debug information that `debug`
/// shares with other files.
pub fn supplement_link(debug: &Elf) -> Option<(PathBuf, Vec<u8>)> {
    if let Some(link) = debug.read(".gnu_debugaltlink") {
        return split_link(&link).map(|(path, build_id)| (path.into(), build_id.into()));
    }
    let (is_supplement, path, checksum) = standard_link(debug)?;
    (!is_supplement).then_some((path, checksum))
}

/// Parses DWARF 5's `.debug_sup`: a version, a flag that marks the supplementary file itself, a
/// path, and a length-prefixed checksum.
fn standard_link(elf: &Elf) -> Option<(bool, PathBuf, Vec<u8>)> {
    let link = elf.read(".debug_sup")?;
    let (path, counted) = split_link(link.get(3..)?)?;
    Some((link[2] != 0, path.into(), counted.get(1..)?.into()))
}

pub fn find_supplement(debug: &Elf, path: &Path, id: &[u8], family: &[Pid]) -> Option<Elf> {
    // A relative path is relative to the debug file's real folder, after resolving symlinks.
    let own = std::fs::read_link(path_of(&debug.file)).unwrap_or_default();
    let places = [by_build_id(id)?, own.parent().unwrap_or(&own).join(path)];
    candidates(&places, family).find(|found| {
        found.build_id == id || standard_link(found).is_some_and(|link| link.0 && link.2 == id)
    })
}

/// Unpacks MiniDebugInfo: a small xz-compressed ELF file with the symbols that `.dynsym` lacks.
pub fn mini_debug_info(binary: &Elf) -> Option<Elf> {
    let packed = io::BufReader::new(binary.stream(binary.section(".gnu_debugdata")?)?);
    let unpacked = lzma_rust2::XzReader::new_mem_limit(packed, false, MINI_LIMIT >> 10);
    let mut copy = memory_file().ok()?;
    io::copy(&mut unpacked.take(MINI_LIMIT.into()), &mut copy).ok()?;
    Elf::parse(Arc::new(copy))
}

pub fn candidates(places: &[PathBuf], family: &[Pid]) -> impl Iterator<Item = Elf> {
    roots(family)
        .flat_map(move |root| places.iter().map(move |place| under(&root, place)))
        .filter_map(|path| Elf::parse(Arc::new(open_regular(&path)?)))
}

fn by_build_id(build_id: &[u8]) -> Option<PathBuf> {
    let (first, rest) = build_id.split_first()?;
    Some(format!("{DEBUG_ROOT}/.build-id/{first:02x}/{}.debug", hex(rest)).into())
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
