//! Finds the file behind a mapping, and makes sure that it is that file and no other.

use std::{
    ffi::OsStr,
    fs::{File, Metadata},
    io::{self, Read},
    ops::Range,
    os::{
        fd::AsRawFd,
        unix::{
            ffi::OsStrExt,
            fs::{MetadataExt, OpenOptionsExt},
        },
    },
    path::{Path, PathBuf},
    sync::Arc,
    time::UNIX_EPOCH,
};

use rtrace_ebpf::stack::Mapping;
use rustix::fs::{MemfdFlags, major, memfd_create, minor};
use zerocopy::FromBytes;

use super::{
    elf::{At, Elf},
    pins,
};
use crate::model::Pid;

pub const VDSO: &str = "[vdso]";

/// Executable memory in a process.
#[derive(Clone, Debug)]
pub struct Mapped {
    pub range: Range<u64>,
    /// Where in the file the range starts.
    pub offset: u64,
    /// As the process sees it. It is empty for anonymous memory.
    pub path: PathBuf,
    pub identity: Identity,
    /// A time of day at which the mapping existed, in nanoseconds; 0 if none is known.
    pub existed: u64,
}

/// What is known of a file. The rest is 0 or empty.
#[derive(Clone, Debug, Default, Eq, Hash, PartialEq)]
pub struct Identity {
    pub build_id: Vec<u8>,
    /// The kernel's own encoding.
    pub device: u32,
    pub inode: u64,
    pub size: u64,
    /// `st_mtime`, in nanoseconds.
    pub modified: u64,
}

impl Identity {
    pub(super) fn of(metadata: &Metadata) -> Self {
        Self {
            build_id: Vec::new(),
            device: major(metadata.dev()) << 20 | minor(metadata.dev()),
            inode: metadata.ino(),
            size: metadata.size(),
            modified: nanos(metadata.mtime(), metadata.mtime_nsec()),
        }
    }

    /// Whether it names contents. An inode's number alone does not: numbers are reused at once.
    pub(super) fn is_exact(&self) -> bool {
        !self.build_id.is_empty() || self.size != 0
    }
}

fn nanos(seconds: i64, nanos: i64) -> u64 {
    seconds.wrapping_mul(1_000_000_000).wrapping_add(nanos) as u64
}

impl Mapped {
    /// The mapping in the body of a record.
    pub fn parse(body: &[u8]) -> Option<Self> {
        let (mapping, path) = Mapping::read_from_prefix(body).ok()?;
        let path = &path[..memchr::memchr(0, path)?];
        Some(Self {
            range: mapping.start..mapping.end,
            offset: mapping.offset,
            path: OsStr::from_bytes(path).into(),
            identity: Identity {
                build_id: mapping
                    .build_id
                    .get(..mapping.build_id_len as usize)?
                    .to_vec(),
                device: mapping.device,
                inode: mapping.inode,
                size: mapping.size,
                modified: mapping.modified,
            },
            existed: mapping.existed,
        })
    }

    /// The body of its record, which the path follows.
    pub fn layout(&self) -> Mapping {
        let Identity {
            build_id: known,
            device,
            inode,
            size,
            modified,
        } = self.identity.clone();
        let mut build_id = [0; 24];
        let len = known.len().min(build_id.len());
        build_id[..len].copy_from_slice(&known[..len]);
        Mapping {
            start: self.range.start,
            end: self.range.end,
            offset: self.offset,
            inode,
            size,
            modified,
            existed: self.existed,
            device,
            build_id_len: len as u32,
            build_id,
        }
    }

    /// Opens the file. `family` is the process and its ancestors: if the process is gone, one of
    /// those may still be in its mount namespace.
    pub(super) fn open(&self, family: &[Pid]) -> Option<Elf> {
        if self.path == OsStr::new(VDSO) {
            return self.open_vdso();
        }
        let Range { start, end } = self.range;
        // The first two reach a file that has no name any more. The first needs root.
        let own = family.first().into_iter().flat_map(|pid| {
            [
                format!("/proc/{pid}/map_files/{start:x}-{end:x}"),
                format!("/proc/{pid}/exe"),
            ]
        });
        let named = roots(family).map(|root| under(&root, &self.path));
        let pinned = pins::take(self);
        let early = pinned.iter().map(path_of);
        let mut places = early
            .chain(own.map(PathBuf::from))
            .map(|path| (path, true))
            .chain(named.map(|path| (path, false)));
        places.find_map(|(path, is_mapped): (PathBuf, _)| {
            let file = open_regular(&path)?;
            let build_id = &self.identity.build_id;
            if build_id.is_empty() && !self.is(&file.metadata().ok()?, is_mapped) {
                return None;
            }
            Elf::parse(Arc::new(file)).filter(|elf| same_build(&elf.build_id, build_id))
        })
    }

    fn is(&self, metadata: &Metadata, is_mapped: bool) -> bool {
        let (wanted, found) = (&self.identity, Identity::of(metadata));
        if wanted.is_exact() {
            // overlayfs and btrfs show `stat` other devices than the kernel keeps, and overlayfs
            // may put its layer in the inode's high bits.
            return (wanted.size, wanted.modified) == (found.size, found.modified)
                && wanted.inode as u32 == found.inode as u32;
        }
        // `ctime` alone also moves on a rename, and `mtime` alone may have been set to the future.
        let written = found
            .modified
            .min(nanos(metadata.ctime(), metadata.ctime_nsec()));
        let born = metadata
            .created()
            .ok()
            .and_then(|born| born.duration_since(UNIX_EPOCH).ok());
        let changed = written.max(born.map_or(0, |born| born.as_nanos() as u64));
        let is_virtual = found.device >> 20 == 0;
        wanted.inode == found.inode
            && (wanted.device == found.device || is_virtual || is_mapped)
            && (self.existed == 0 || changed <= self.existed)
    }

    /// All 64-bit processes under one kernel have the same vDSO, so ours will do.
    fn open_vdso(&self) -> Option<Elf> {
        if self.range.end <= 1 << 32 {
            return None;
        }
        let maps = std::fs::read("/proc/self/maps").ok()?;
        let maps = String::from_utf8_lossy(&maps);
        let line = maps.lines().find(|line| line.ends_with(VDSO))?;
        let (start, end) = line.split(' ').next()?.split_once('-')?;
        let (start, end) = (
            u64::from_str_radix(start, 16).ok()?,
            u64::from_str_radix(end, 16).ok()?,
        );
        let memory = File::open("/proc/self/mem").ok()?;
        let mut copy = memory_file().ok()?;
        io::copy(&mut At::new(&memory, start).take(end - start), &mut copy).ok()?;
        Elf::parse(Arc::new(copy)).filter(|elf| same_build(&elf.build_id, &self.identity.build_id))
    }
}

/// Old versions of perf pad a short build id with zeros.
fn same_build(found: &[u8], wanted: &[u8]) -> bool {
    let rest = wanted.strip_prefix(found);
    wanted.is_empty() || rest.is_some_and(|rest| rest.iter().all(|&byte| byte == 0))
}

/// The roots that a process's paths may start from, the likeliest first.
pub fn roots(family: &[Pid]) -> impl Iterator<Item = PathBuf> + '_ {
    family
        .iter()
        .map(|pid| format!("/proc/{pid}/root").into())
        .chain(["/".into()])
}

pub fn under(root: &Path, path: &Path) -> PathBuf {
    root.join(path.strip_prefix("/").unwrap_or(path))
}

/// Opens a file only if it is a regular one: opening a FIFO hangs, and opening a device acts.
pub fn open_regular(path: &Path) -> Option<File> {
    reopen_regular(&open_place(path)?)
}

/// Holds on to a file without opening it.
pub fn open_place(path: &Path) -> Option<File> {
    File::options()
        .read(true)
        .custom_flags(libc::O_PATH)
        .open(path)
        .ok()
}

/// As [`open_regular`], for what [`open_place`] gave.
pub fn reopen_regular(place: &File) -> Option<File> {
    place.metadata().ok().filter(Metadata::is_file)?;
    // A lease would hold up a blocking open.
    File::options()
        .read(true)
        .custom_flags(libc::O_NONBLOCK)
        .open(path_of(place))
        .ok()
}

pub fn path_of(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

pub fn memory_file() -> io::Result<File> {
    Ok(memfd_create("rtrace-symbols", MemfdFlags::CLOEXEC)?.into())
}
