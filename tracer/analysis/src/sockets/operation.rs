//! Classifies syscalls by what they do to their file descriptors.

use rtrace_model::{Call, Value};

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
    /// Classifies a syscall by its name. Polls are left to [`is_poll`].
    #[inline]
    pub fn of(name: &str) -> Option<Self> {
        use IoForm::{Batch, Message, OptionalOffset, Plain, Seekable};
        // This runs for every syscall. Byte patterns compile to a decision tree, where string
        // patterns are compared one after another.
        Some(match name.as_bytes() {
            b"read" | b"readv" => Self::Read(Plain),
            b"recv" | b"recvfrom" | b"recvmsg" => Self::Read(Message),
            b"recvmmsg" => Self::Read(Batch),
            b"pread64" | b"preadv" | b"getdents" | b"getdents64" => Self::Read(Seekable),
            b"preadv2" => Self::Read(OptionalOffset),
            b"write" | b"writev" => Self::Write(Plain),
            b"send" | b"sendto" | b"sendmsg" => Self::Write(Message),
            b"sendmmsg" => Self::Write(Batch),
            b"pwrite64" | b"pwritev" => Self::Write(Seekable),
            b"pwritev2" => Self::Write(OptionalOffset),
            b"sendfile" | b"sendfile64" => Self::SendFile,
            b"splice" => Self::Splice,
            b"tee" | b"copy_file_range" => Self::Copy,
            b"open" | b"creat" => Self::Open,
            b"openat" | b"openat2" => Self::OpenAt,
            b"listen" => Self::Listen,
            b"accept" | b"accept4" => Self::Accept,
            b"connect" => Self::Connect,
            b"socketpair" => Self::SocketPair,
            b"shutdown" => Self::Shutdown,
            b"close" => Self::Close,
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

pub fn is_epoll(call: &Call<'_>) -> bool {
    is_epoll_name(call.name)
}

fn is_epoll_name(name: &str) -> bool {
    matches!(name, "epoll_wait" | "epoll_pwait" | "epoll_pwait2")
}

pub fn is_poll(call: &Call<'_>) -> bool {
    is_poll_name(call.name)
}

pub fn is_poll_name(name: &str) -> bool {
    is_epoll_name(name)
        || matches!(
            name,
            "poll"
                | "ppoll"
                | "ppoll_time64"
                | "select"
                | "_newselect"
                | "pselect6"
                | "pselect6_time64"
        )
}

/// The `MSG_` flags of a syscall that receives messages. They follow the messages, whose contents
/// can have flags of their own.
pub(super) fn receive_flags(call: &Call<'_>) -> i32 {
    let node = call.args.nodes.iter().rfind(|it| it.name.key == "flags");
    match node.map(|it| it.value) {
        Some(Value::Number(flags, _)) => flags as i32,
        _ => 0,
    }
}

/// Whether a syscall that receives messages leaves them to be read again.
pub fn is_peek(call: &Call<'_>) -> bool {
    receive_flags(call) & libc::MSG_PEEK != 0
}
