//! Made-up files, pipes and sockets.

use linux_raw_sys::general::PIPEFS_MAGIC;
use rtrace_ebpf::piece::{File, Socket, file_flag};
use rtrace_model::{OpenFile, WaitObject};
use zerocopy::{FromZeros, IntoBytes};

/// An open file, in the bytes that the kernel side sends for one.
pub struct SketchedFile(pub Vec<u8>);

impl SketchedFile {
    fn new(stat: File, rest: &[u8]) -> Self {
        Self([stat.as_bytes(), rest].concat())
    }

    pub fn parsed(&self) -> OpenFile<'_> {
        OpenFile::parse(&self.0).expect("the bytes begin with a whole `File`")
    }

    /// How an account names a wait on this file.
    pub fn object(&self) -> WaitObject {
        WaitObject::File(self.parsed().identity())
    }
}

/// A regular file in the root directory.
pub fn file(name: &str) -> SketchedFile {
    let stat = File {
        mode: libc::S_IFREG as u16,
        ..File::new_zeroed()
    };
    SketchedFile::new(stat, name.as_bytes())
}

pub fn pipe(inode: u64) -> SketchedFile {
    let stat = File {
        inode,
        mode: libc::S_IFIFO as u16,
        magic: PIPEFS_MAGIC,
        ..File::new_zeroed()
    };
    SketchedFile::new(stat, &[])
}

/// A TCP connection on loopback.
pub fn tcp(inode: u64, local_port: u16, remote_port: u16) -> SketchedFile {
    const LOOPBACK: [u8; 16] = [127, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];
    let stat = File {
        inode,
        mode: libc::S_IFSOCK as u16,
        flags: file_flag::SOCKET,
        ..File::new_zeroed()
    };
    let ends = Socket {
        family: libc::AF_INET as u16,
        kind: libc::SOCK_STREAM as u16,
        protocol: libc::IPPROTO_TCP as u16,
        local_port,
        remote_port,
        local: LOOPBACK,
        remote: LOOPBACK,
        ..Socket::new_zeroed()
    };
    SketchedFile::new(stat, ends.as_bytes())
}

/// A listening TCP socket.
pub fn listener(inode: u64, port: u16) -> SketchedFile {
    tcp(inode, port, 0)
}
