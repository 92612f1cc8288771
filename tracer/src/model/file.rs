//! What a descriptor or a mapping is open on, as the kernel described it.

use linux_raw_sys::general::{ANON_INODE_FS_MAGIC, NSFS_MAGIC, PID_FS_MAGIC, PIPEFS_MAGIC};
use rtrace_ebpf::piece::{File, Socket, file_flag};
use zerocopy::{FromBytes, IntoBytes};

#[derive(Clone, Copy, Debug)]
pub struct OpenFile<'a> {
    pub stat: File,
    rest: &'a [u8],
}

impl<'a> OpenFile<'a> {
    /// Reads the bytes of a `FILE` piece.
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (stat, rest) = File::read_from_prefix(bytes).ok()?;
        Some(Self { stat, rest })
    }

    /// The bytes of a piece that stands for this file, however it grows or changes.
    pub fn identity(&self) -> Box<[u8]> {
        let stat = File {
            size: 0,
            modified_seconds: 0,
            ..self.stat
        };
        [stat.as_bytes(), self.rest].concat().into()
    }

    fn has(&self, flag: u16) -> bool {
        self.stat.flags & flag != 0
    }

    /// Whether it is in no directory any more. A memfd never was.
    pub fn is_deleted(&self) -> bool {
        let memfd = self.has(file_flag::PSEUDO) && self.rest.starts_with(b"memfd:");
        self.has(file_flag::DELETED) && !self.has(file_flag::PSEUDO | file_flag::SOCKET) || memfd
    }

    /// Whether the start of its path is missing.
    pub fn is_cut(&self) -> bool {
        self.has(file_flag::CUT)
    }

    /// A socket's ends, and its `sun_path`, which may be empty.
    pub fn socket(&self) -> Option<(Socket, &'a [u8])> {
        self.has(file_flag::SOCKET)
            .then(|| Socket::read_from_prefix(self.rest).ok())?
    }

    /// Appends its name as `/proc/PID/fd` has it, unescaped: a path, `pipe:[7]` and so on. A path
    /// whose start is missing begins with `...`.
    pub fn write_path(&self, out: &mut Vec<u8>) {
        let names = self.rest.strip_suffix(b"\0").unwrap_or(self.rest);
        let mut numbered = |kind: &[u8]| {
            out.extend_from_slice(kind);
            out.extend_from_slice(b":[");
            out.extend_from_slice(itoa::Buffer::new().format(self.stat.inode).as_bytes());
            out.push(b']');
        };
        match self.stat.magic {
            _ if self.has(file_flag::SOCKET) => numbered(b"socket"),
            PIPEFS_MAGIC => numbered(b"pipe"),
            NSFS_MAGIC if self.has(file_flag::PSEUDO) => {
                numbered(if matches!(names, b"" | b"/") {
                    b"ns"
                } else {
                    names
                });
            }
            PID_FS_MAGIC => out.extend_from_slice(b"anon_inode:[pidfd]"),
            ANON_INODE_FS_MAGIC => {
                out.extend_from_slice(b"anon_inode:");
                out.extend_from_slice(names);
            }
            _ => {
                if self.is_cut() {
                    out.extend_from_slice(b"...");
                }
                for name in names.rsplit(|&byte| byte == 0) {
                    out.push(b'/');
                    out.extend_from_slice(name);
                }
            }
        }
    }
}
