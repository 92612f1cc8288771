//! Finds the file behind a mapping, and verifies that it is the file that was mapped.

use std::{
    env,
    ffi::OsStr,
    fs::{File, Metadata},
    io::{self, Write},
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
    sync::Arc,
    time::UNIX_EPOCH,
};

use rustix::fs::{MemfdFlags, memfd_create};

use super::file::Elf;
use rtrace_kernel::mappings::{
    FileIdentity, MappedCode, links_to, nanos, open_place, own_vdso, path_of, roots, under,
};
use rtrace_model::Pid;

pub const VDSO: &str = "[vdso]";

/// Opens the mapped file, or its copy in perf's build id cache. `family` is the process and its
/// ancestors: if the process has exited, an ancestor may still be in its mount namespace.
pub fn open_elf(mapped: &MappedCode, family: &[Pid]) -> Option<Elf> {
    let in_place = match mapped.path == OsStr::new(VDSO) {
        true => open_vdso(mapped),
        false => open_file(mapped, family),
    };
    let build_id = &mapped.identity.build_id;
    in_place.or_else(|| {
        in_perf_cache(build_id, &["elf", "vdso"])
            .filter_map(|path| Elf::parse(Arc::new(open_regular(&path)?)))
            .find(|elf| !elf.build_id.is_empty() && same_build(&elf.build_id, build_id))
    })
}

/// The files that may be the mapped one. The flag is set if a file was reached through the
/// process's mapping, and not by its path.
fn candidates(mapped: &MappedCode, family: &[Pid]) -> impl Iterator<Item = (File, bool)> {
    let own = family
        .first()
        .into_iter()
        .flat_map(|pid| links_to(*pid, &mapped.range));
    let named = roots(family).map(|root| under(&root, &mapped.path));
    let early = mapped.pinned.as_deref().into_iter().map(path_of);
    let places = early
        .chain(own)
        .map(|path| (path, true))
        .chain(named.map(|path| (path, false)));
    places.filter_map(|(path, is_mapped): (PathBuf, _)| Some((open_regular(&path)?, is_mapped)))
}

/// Opens a mapped file that is still being written, so only its inode number can be verified.
pub fn open_data(mapped: &MappedCode, family: &[Pid]) -> Option<File> {
    let is_it = |file: &File| {
        let inode = mapped.identity.inode as u32;
        file.metadata()
            .is_ok_and(|found| found.ino() as u32 == inode)
    };
    candidates(mapped, family).map(|(file, _)| file).find(is_it)
}

fn open_file(mapped: &MappedCode, family: &[Pid]) -> Option<Elf> {
    candidates(mapped, family).find_map(|(file, is_mapped)| {
        let build_id = &mapped.identity.build_id;
        if build_id.is_empty() && !is_same_file(mapped, &file.metadata().ok()?, is_mapped) {
            return None;
        }
        Elf::parse(Arc::new(file)).filter(|elf| same_build(&elf.build_id, build_id))
    })
}

fn is_same_file(mapped: &MappedCode, metadata: &Metadata, is_mapped: bool) -> bool {
    let (wanted, found) = (&mapped.identity, FileIdentity::of(metadata));
    if wanted.is_exact() {
        // Devices are not compared: on overlayfs and btrfs, `stat` reports a different one from the
        // kernel's inode. overlayfs may also put a layer number in the inode's high bits.
        return (wanted.size, wanted.modified) == (found.size, found.modified)
            && wanted.inode as u32 == found.inode as u32;
    }
    // Take the earlier of the two: a rename also updates `ctime`, and `mtime` can be set to the
    // future.
    let written = found
        .modified
        .min(nanos(metadata.ctime(), metadata.ctime_nsec()));
    let born = metadata
        .created()
        .ok()
        .and_then(|born| born.duration_since(UNIX_EPOCH).ok());
    let changed = written.max(born.map_or(0, |born| born.as_nanos() as u64));
    let is_virtual = found.device >> 20 == 0;
    (wanted.inode == found.inode || is_virtual && wanted.inode as u32 == found.inode as u32)
        && (wanted.device == found.device || is_virtual || is_mapped)
        && (mapped.existed == 0 || changed <= mapped.existed)
}

/// Copies rtrace's own vDSO, since all 64-bit processes under one kernel have the same one.
fn open_vdso(mapped: &MappedCode) -> Option<Elf> {
    if mapped.range.end <= 1 << 32 {
        return None;
    }
    let mut copy = memory_file().ok()?;
    copy.write_all(&own_vdso()?).ok()?;
    Elf::parse(Arc::new(copy)).filter(|elf| same_build(&elf.build_id, &mapped.identity.build_id))
}

/// Whether build ids match. An empty `wanted` matches any, and trailing zeros are ignored, since
/// old versions of perf pad short build ids.
fn same_build(found: &[u8], wanted: &[u8]) -> bool {
    let rest = wanted.strip_prefix(found);
    wanted.is_empty() || rest.is_some_and(|rest| rest.iter().all(|&byte| byte == 0))
}

/// The paths of `names` for this build id in the cache of `perf record` and `perf buildid-cache`.
pub fn in_perf_cache(build_id: &[u8], names: &[&str]) -> impl Iterator<Item = PathBuf> {
    let entry = build_id.split_first().and_then(|(first, rest)| {
        let cache = env::var_os("PERF_BUILDID_DIR").map(PathBuf::from);
        let cache = cache.or_else(|| Some(Path::new(&env::var_os("HOME")?).join(".debug")))?;
        Some(cache.join(format!(".build-id/{first:02x}/{}", hex(rest))))
    });
    names
        .iter()
        .filter_map(move |name| Some(entry.as_ref()?.join(name)))
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Opens a file only if it is a regular one: opening a FIFO blocks, and opening a device can have
/// side effects.
pub fn open_regular(path: &Path) -> Option<File> {
    reopen_regular(&open_place(path)?)
}

/// Opens an `O_PATH` descriptor from [`open_place`] for reading, if it is a regular file.
pub fn reopen_regular(place: &File) -> Option<File> {
    place.metadata().ok().filter(Metadata::is_file)?;
    // Without `O_NONBLOCK`, a lease on the file would block the open.
    File::options()
        .read(true)
        .custom_flags(libc::O_NONBLOCK)
        .open(path_of(place))
        .ok()
}

pub fn memory_file() -> io::Result<File> {
    Ok(memfd_create("rtrace-symbols", MemfdFlags::CLOEXEC)?.into())
}
