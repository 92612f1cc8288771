//! A copy of a running process's memory, which can still be read after the process has exited.

use std::{
    collections::BTreeMap,
    fs::File,
    io,
    ops::Range,
    os::{
        fd::AsRawFd,
        unix::fs::{FileExt, MetadataExt},
    },
    path::Path,
};

use procfs::process::{MMPermissions, MMapPath, MemoryMap, Process};

use crate::{
    clock,
    mappings::{open_place, under},
    memory,
};
use rtrace_model::{Nanos, Pid, Tid};

/// The bits of an entry in `/proc/PID/pagemap`: the page is in memory, and it is a file's own page.
const PRESENT: u64 = 1 << 63;
const FILE_PAGE: u64 = 1 << 61;
/// A larger mapping is left out, since even listing its pages would be slow.
const LARGEST_MAPPING: u64 = 1 << 30;
const FILES_LIMIT: usize = 32;

/// Only pages that are already in memory are copied, so the process gets no page faults from it.
/// Pages that equal their file's are read from the file when they are needed.
pub struct MemoryImage {
    /// When the copying began.
    pub taken: Nanos,
    /// Runs of copied pages, by address.
    runs: BTreeMap<u64, Vec<u8>>,
    files: Vec<(Range<u64>, u64, File)>,
}

impl MemoryImage {
    /// Copies at most `limit` bytes of the memory of `pid`. If there is more, the fullest mappings
    /// are left out. Fails if the process exits meanwhile.
    pub fn take(pid: Pid, limit: u64) -> io::Result<Self> {
        let mut image = Self {
            taken: clock::now(),
            runs: BTreeMap::new(),
            files: Vec::new(),
        };
        let maps = Process::new(pid.0.cast_signed()).and_then(|it| it.maps());
        let mut maps = maps.map_err(io::Error::other)?.0;
        maps.retain(|it| {
            let is_data = it.perms.contains(MMPermissions::READ)
                && (it.inode == 0 || !it.perms.contains(MMPermissions::EXECUTE));
            is_data && it.address.1 - it.address.0 <= LARGEST_MAPPING
        });
        let pagemap = File::open(format!("/proc/{pid}/pagemap"))?;
        let mut parts = Vec::new();
        for map in &maps {
            let runs = pages_to_copy(&pagemap, map)?;
            let size: u64 = runs.iter().map(|it| it.end - it.start).sum();
            parts.push((size, map.perms.contains(MMPermissions::SHARED), runs));
        }
        parts.sort_by_key(|(size, ..)| *size);
        let mut total = 0;
        parts.retain(|(size, ..)| {
            total += size;
            total <= limit
        });
        // Shared memory holds counters that say how the rest has changed, so it is copied last.
        parts.sort_by_key(|(_, is_shared, _)| *is_shared);
        // The largest files are the runtime's own library and its archive of classes.
        maps.sort_by_key(|it| std::cmp::Reverse(it.address.1 - it.address.0));
        let files = maps.iter().filter_map(|it| mapped_file(pid, it));
        image.files.extend(files.take(FILES_LIMIT));
        for run in parts.into_iter().flat_map(|(.., runs)| runs) {
            let mut bytes = vec![0; (run.end - run.start) as usize];
            match memory::read(Tid(pid.0), run.start, &mut bytes) {
                Ok(len) => bytes.truncate(len),
                // The process has unmapped these pages since they were listed.
                Err(error) if error.raw_os_error() == Some(libc::EFAULT) => continue,
                Err(error) => return Err(error),
            }
            image.runs.insert(run.start, bytes);
        }
        Ok(image)
    }

    /// Whether nothing was copied, as from a process that has exited but was not yet waited for.
    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    /// Reads up to `len` bytes at `address`.
    pub fn read(&self, address: u64, len: usize) -> Vec<u8> {
        let mut bytes = Vec::new();
        while bytes.len() < len {
            let at = address.wrapping_add(bytes.len() as u64);
            match self.read_part(at, len - bytes.len()) {
                Some(part) if !part.is_empty() => bytes.extend(part),
                _ => break,
            }
        }
        bytes
    }

    fn read_part(&self, address: u64, len: usize) -> Option<Vec<u8>> {
        if let Some((start, run)) = self.runs.range(..=address).next_back()
            && let Some(rest @ [_, ..]) = run.get((address - start) as usize..)
        {
            return Some(rest[..len.min(rest.len())].into());
        }
        let (range, offset, file) = self.files.iter().find(|it| it.0.contains(&address))?;
        let page = procfs::page_size();
        let mut bytes = vec![0; len.min((page - address % page) as usize)];
        let len = file.read_at(&mut bytes, address - range.start + offset);
        bytes.truncate(len.ok()?);
        Some(bytes)
    }
}

/// The runs of pages in a mapping that are in memory and cannot be read from a file later.
fn pages_to_copy(pagemap: &File, map: &MemoryMap) -> io::Result<Vec<Range<u64>>> {
    let (page, (start, end)) = (procfs::page_size(), map.address);
    let is_shared = map.perms.contains(MMPermissions::SHARED);
    let mut runs: Vec<Range<u64>> = Vec::new();
    if is_shared && !map.perms.contains(MMPermissions::WRITE) || map.pathname == MMapPath::Vsyscall
    {
        return Ok(runs);
    }
    let mut entries = vec![0; (8 * (end - start) / page) as usize];
    pagemap.read_exact_at(&mut entries, 8 * (start / page))?;
    for (index, &entry) in (0..).zip(entries.as_chunks().0) {
        let (entry, address) = (u64::from_ne_bytes(entry), start + index * page);
        if entry & PRESENT == 0 || entry & FILE_PAGE != 0 && !is_shared {
            continue;
        }
        match runs.last_mut() {
            Some(run) if run.end == address => run.end += page,
            _ => runs.push(address..address + page),
        }
    }
    Ok(runs)
}

/// The addresses, the offset and the open file of a private mapping of a regular file.
fn mapped_file(pid: Pid, map: &MemoryMap) -> Option<(Range<u64>, u64, File)> {
    let (MMapPath::Path(path), false) = (&map.pathname, map.perms.contains(MMPermissions::SHARED))
    else {
        return None;
    };
    let place = open_place(&under(Path::new(&format!("/proc/{pid}/root")), path))?;
    let metadata = place.metadata().ok()?;
    if !metadata.is_file() || metadata.ino() != map.inode {
        return None;
    }
    let file = File::open(format!("/proc/self/fd/{}", place.as_raw_fd()));
    Some((map.address.0..map.address.1, map.offset, file.ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_image_has_the_heap_as_it_was_and_the_constants_of_the_program() {
        static CONSTANT: [u8; 3] = [7, 8, 9];
        let (own, mut block) = (Pid(std::process::id()), vec![1_u8; 10_000]);
        let image = MemoryImage::take(own, 1 << 30).unwrap();
        std::hint::black_box(&mut block).fill(2);
        assert_eq!(image.read(block.as_ptr() as u64, 10_000), [1; 10_000]);
        assert_eq!(image.read(CONSTANT.as_ptr() as u64, 3), CONSTANT);
        assert_eq!(image.read(8, 8), []);
        assert!(MemoryImage::take(own, 0).unwrap().is_empty());
    }
}
