//! Executable memory in a process, and what is known of the file behind it.

use std::{
    ffi::OsStr,
    fs::{File, Metadata},
    ops::Range,
    os::unix::{
        ffi::OsStrExt,
        fs::{MetadataExt, OpenOptionsExt},
    },
    path::{Path, PathBuf},
    sync::Arc,
};

use rtrace_ebpf::stack::Mapping;
use rustix::fs::{major, minor};
use zerocopy::FromBytes;

/// One executable mapping in a process.
#[derive(Clone, Debug)]
pub struct MappedCode {
    pub range: Range<u64>,
    /// The file offset at which the mapping starts.
    pub offset: u64,
    /// The file's path as the process sees it. Empty for anonymous memory.
    pub path: PathBuf,
    pub identity: FileIdentity,
    /// A wall-clock time at which the mapping existed, in nanoseconds since 1970; 0 if unknown.
    pub existed: u64,
    /// The file, opened as soon as rtrace learnt of the mapping. It has not been checked against
    /// `identity`.
    pub pinned: Option<Arc<File>>,
}

/// What identifies a file. Fields that are unknown are 0 or empty.
#[derive(Clone, Debug, Default, Eq, Hash, PartialEq)]
pub struct FileIdentity {
    pub build_id: Vec<u8>,
    /// The device number in the kernel's internal encoding: `major << 20 | minor`.
    pub device: u32,
    pub inode: u64,
    pub size: u64,
    /// `st_mtime`, in nanoseconds.
    pub modified: u64,
}

impl FileIdentity {
    pub fn of(metadata: &Metadata) -> Self {
        Self {
            build_id: Vec::new(),
            device: major(metadata.dev()) << 20 | minor(metadata.dev()),
            inode: metadata.ino(),
            size: metadata.size(),
            modified: nanos(metadata.mtime(), metadata.mtime_nsec()),
        }
    }

    /// Whether this identifies the file's contents. An inode number alone does not, because file
    /// systems reuse the numbers at once.
    pub fn is_exact(&self) -> bool {
        !self.build_id.is_empty() || self.size != 0
    }
}

/// Converts a file's timestamp to nanoseconds.
pub fn nanos(seconds: i64, nanos: i64) -> u64 {
    seconds.wrapping_mul(1_000_000_000).wrapping_add(nanos) as u64
}

impl MappedCode {
    /// Parses the body of a mapping record.
    pub fn parse(body: &[u8]) -> Option<Self> {
        let (mapping, path) = Mapping::read_from_prefix(body).ok()?;
        let path = &path[..memchr::memchr(0, path)?];
        Some(Self {
            range: mapping.start..mapping.end,
            offset: mapping.offset,
            path: OsStr::from_bytes(path).into(),
            identity: FileIdentity {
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
            pinned: None,
        })
    }

    /// The fixed part of this mapping's record. The path follows it in the record.
    pub fn layout(&self) -> Mapping {
        let FileIdentity {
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
}

/// Resolves `path`, even an absolute one, relative to the directory `root`.
pub fn under(root: &Path, path: &Path) -> PathBuf {
    root.join(path.strip_prefix("/").unwrap_or(path))
}

/// Opens a file with `O_PATH`, which keeps a reference to it without opening it for reading.
pub fn open_place(path: &Path) -> Option<File> {
    File::options()
        .read(true)
        .custom_flags(libc::O_PATH)
        .open(path)
        .ok()
}
