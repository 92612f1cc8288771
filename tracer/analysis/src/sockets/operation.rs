//! Classifies syscalls by what they do to their file descriptors.

/// What a syscall does. "First" and "second" refer to the order of `Call::descriptors`, which gives
/// the arguments and then the result.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum FdOperation {
    Read(IoForm),
    Write(IoForm),
    /// Writes to the first descriptor what it reads from the second, which is a file.
    SendFile,
    /// Moves bytes from the first descriptor to the second. Either can be a socket.
    Splice,
    /// Copies bytes from the first descriptor to the second. Neither can be a socket.
    Copy,
    Open,
    /// The first descriptor is the directory that the path starts from.
    OpenAt,
    Listen,
    /// The first descriptor is the listening socket, and the second is the new connection.
    Accept,
    Connect,
    SocketPair,
    Shutdown,
    Close,
}

/// The families of syscalls that read or write one descriptor.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum IoForm {
    /// At the current position of any kind of file.
    Plain,
    /// On a socket, with `MSG_*` flags.
    Message,
    /// Several messages on a socket. The result counts messages, not bytes.
    Batch,
    /// At an offset or in a directory, so never on a socket.
    Seekable,
    /// At an offset, or at the current position if the offset is -1.
    OptionalOffset,
}

impl FdOperation {
    /// Classifies a syscall by its name. Polls are left to [`is_poll`](super::is_poll).
    #[inline]
    pub fn of(name: &str) -> Option<Self> {
        use IoForm::{Batch, Message, OptionalOffset, Plain, Seekable};
        Some(match name {
            "read" | "readv" => Self::Read(Plain),
            "recv" | "recvfrom" | "recvmsg" => Self::Read(Message),
            "recvmmsg" => Self::Read(Batch),
            "pread64" | "preadv" | "getdents" | "getdents64" => Self::Read(Seekable),
            "preadv2" => Self::Read(OptionalOffset),
            "write" | "writev" => Self::Write(Plain),
            "send" | "sendto" | "sendmsg" => Self::Write(Message),
            "sendmmsg" => Self::Write(Batch),
            "pwrite64" | "pwritev" => Self::Write(Seekable),
            "pwritev2" => Self::Write(OptionalOffset),
            "sendfile" | "sendfile64" => Self::SendFile,
            "splice" => Self::Splice,
            "tee" | "copy_file_range" => Self::Copy,
            "open" | "creat" => Self::Open,
            "openat" | "openat2" => Self::OpenAt,
            "listen" => Self::Listen,
            "accept" | "accept4" => Self::Accept,
            "connect" => Self::Connect,
            "socketpair" => Self::SocketPair,
            "shutdown" => Self::Shutdown,
            "close" => Self::Close,
            _ => return None,
        })
    }

    pub fn can_use_socket(self) -> bool {
        !matches!(
            self,
            Self::Read(IoForm::Seekable)
                | Self::Write(IoForm::Seekable)
                | Self::Copy
                | Self::Open
                | Self::OpenAt
        )
    }

    /// Whether this is one of the usual ways in which a server reads a request.
    pub fn is_usual_read(self) -> bool {
        matches!(self, Self::Read(IoForm::Plain | IoForm::Message))
    }
}
