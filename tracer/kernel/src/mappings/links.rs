//! Ways to open the file or read the memory behind a mapping, through `/proc`.

use std::{
    fs::File,
    ops::Range,
    os::{fd::AsRawFd, unix::fs::FileExt},
    path::PathBuf,
};

use procfs::process::{MMapPath, Process};

use super::proc_maps::own_mappings;
use crate::status;
use rtrace_model::{Pid, Tid};

/// The file that is mapped at some address in a process.
pub struct OwningFile {
    /// The file's path, as the process sees it.
    pub path: PathBuf,
    /// A link that reaches the file even if it is deleted. Only root may follow it.
    pub link: PathBuf,
    /// Where the file's first byte is mapped.
    pub start: u64,
}

/// Links that may open the file mapped at `range` even if it has been deleted: first the entry in
/// `map_files`, which needs root, and then the process's `exe`.
pub fn links_to(pid: Pid, &Range { start, end }: &Range<u64>) -> [PathBuf; 2] {
    [
        format!("/proc/{pid}/map_files/{start:x}-{end:x}").into(),
        format!("/proc/{pid}/exe").into(),
    ]
}

/// The root directories against which to resolve a process's paths, most likely first.
pub fn roots(family: &[Pid]) -> impl Iterator<Item = PathBuf> + '_ {
    family
        .iter()
        .map(|pid| format!("/proc/{pid}/root").into())
        .chain(["/".into()])
}

/// A path that opens the same file again.
pub fn path_of(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

pub fn file_behind(pid: Pid, address: u64) -> Option<OwningFile> {
    let maps = Process::new_with_root(status::path_of(Tid(pid.0), "")?)
        .ok()?
        .maps()
        .ok()?
        .0;
    let index = maps
        .iter()
        .position(|it| (it.address.0..it.address.1).contains(&address))?;
    // Zero-initialised variables (`.bss`) are in an anonymous mapping right after their binary's.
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
    let [link, _] = links_to(pid, &(start..end));
    Some(OwningFile {
        path: path.clone(),
        link,
        start,
    })
}

/// A copy of the vDSO that is mapped into rtrace itself.
pub fn own_vdso() -> Option<Vec<u8>> {
    let vdso = own_mappings()
        .into_iter()
        .find(|it| it.path.as_os_str() == "[vdso]")?;
    let mut bytes = vec![0; (vdso.range.end - vdso.range.start) as usize];
    let memory = File::open("/proc/self/mem").ok()?;
    memory.read_exact_at(&mut bytes, vdso.range.start).ok()?;
    Some(bytes)
}
