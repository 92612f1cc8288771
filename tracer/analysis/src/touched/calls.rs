//! Classifies syscalls by what they do to files, sockets and descriptors.

use std::sync::LazyLock;

use memchr::memmem::{self, Finder};

use crate::sockets::FdOperation;
use rtrace_model::{Call, Errno};

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum FileCall {
    OnDescriptor(FdOperation),
    /// Asks about a path, and changes nothing.
    LookUp,
    MakeFolder,
    /// Makes a symbolic link, a FIFO or a device.
    MakeNode,
    Link,
    Rename,
    Remove,
    Resize,
    /// Sets a mode, an owner, times or extended attributes.
    SetAttributes,
    /// Writes a file out, which is where a full or failing disk may first show.
    Sync,
    Map,
    /// `ioctl`, which can make one file a copy of another.
    Control,
    ChangeFolder,
    ChangeRoot,
    Exec,
    Bind,
    /// `getsockopt`, which gives the result of a `connect` that did not block.
    SocketOption,
    /// May return a new descriptor, without using a path.
    NewDescriptor,
    Pipe,
    CloseRange,
    Uring,
}

impl FileCall {
    pub fn of(name: &str) -> Option<Self> {
        if let Some(operation) = FdOperation::of(name) {
            return Some(Self::OnDescriptor(operation));
        }
        Some(match name {
            "stat" | "lstat" | "stat64" | "lstat64" | "newfstatat" | "fstatat64" | "statx"
            | "access" | "faccessat" | "faccessat2" | "readlink" | "readlinkat" => Self::LookUp,
            "mkdir" | "mkdirat" => Self::MakeFolder,
            "symlink" | "symlinkat" | "mknod" | "mknodat" => Self::MakeNode,
            "link" | "linkat" => Self::Link,
            "rename" | "renameat" | "renameat2" => Self::Rename,
            "unlink" | "unlinkat" | "rmdir" => Self::Remove,
            "truncate" | "truncate64" | "ftruncate" | "ftruncate64" | "fallocate" => Self::Resize,
            "chmod" | "fchmod" | "fchmodat" | "fchmodat2" | "chown" | "lchown" | "fchown"
            | "chown32" | "lchown32" | "fchown32" | "fchownat" | "utime" | "utimes"
            | "futimesat" | "utimensat" | "utimensat_time64" | "setxattr" | "lsetxattr"
            | "fsetxattr" | "setxattrat" | "removexattr" | "lremovexattr" | "fremovexattr"
            | "removexattrat" | "file_setattr" => Self::SetAttributes,
            "fsync" | "fdatasync" => Self::Sync,
            "mmap" | "mmap2" => Self::Map,
            "ioctl" => Self::Control,
            "chdir" | "fchdir" => Self::ChangeFolder,
            "chroot" | "pivot_root" | "setns" => Self::ChangeRoot,
            "execve" | "execveat" => Self::Exec,
            "bind" => Self::Bind,
            "getsockopt" => Self::SocketOption,
            "socket" | "dup" | "dup2" | "dup3" | "fcntl" | "fcntl64" | "epoll_create"
            | "epoll_create1" | "eventfd" | "eventfd2" | "signalfd" | "signalfd4"
            | "timerfd_create" | "inotify_init" | "inotify_init1" | "fanotify_init"
            | "memfd_create" | "memfd_secret" | "pidfd_open" | "pidfd_getfd" | "userfaultfd"
            | "open_by_handle_at" => Self::NewDescriptor,
            "pipe" | "pipe2" => Self::Pipe,
            "close_range" => Self::CloseRange,
            "io_uring_setup" | "io_uring_enter" => Self::Uring,
            _ => return None,
        })
    }
}

/// Whether `--touched` needs the syscall of this name.
pub fn needs_call(name: Option<&str>) -> bool {
    name.is_some_and(|name| name == "socketcall" || FileCall::of(name).is_some())
}

/// The `O_` flags of an open. Those that this crate tests have one value on every ABI.
pub fn open_flags(call: &Call<'_>) -> i32 {
    match call.name {
        "creat" => libc::O_CREAT | libc::O_WRONLY | libc::O_TRUNC,
        _ => call.number_of("flags").unwrap_or(0) as i32,
    }
}

/// The call's error, unless that only means "not yet" or "call again".
pub fn lasting_error(call: &Call<'_>) -> Option<Errno> {
    const PASSING: [i32; 4] = [libc::EAGAIN, libc::EINTR, libc::EINPROGRESS, libc::EALREADY];
    call.errno()
        .filter(|errno| !errno.restarts() && !PASSING.contains(&errno.0.into()))
}

/// Whether the error says that there is nothing at a path.
pub fn is_absence(errno: Errno) -> bool {
    matches!(errno.0.into(), libc::ENOENT | libc::ENOTDIR)
}

/// Whether programs that work get this error from this syscall as a matter of course, as `mkdir -p`
/// gets `EEXIST` and `rm -f` gets `ENOENT`.
pub fn is_routine(name: &str, errno: Errno) -> bool {
    use FdOperation::{Connect, Copy, Open, OpenAt, SendFile, Shutdown};
    use FileCall::{Control, Link, LookUp, MakeFolder, OnDescriptor, Remove, Rename};
    let errno = i32::from(errno.0);
    match FileCall::of(name) {
        Some(LookUp) => errno == libc::EINVAL,
        // A program that makes a folder's parents first tries the folder itself.
        Some(MakeFolder) => matches!(errno, libc::EEXIST | libc::ENOENT),
        Some(Remove) => matches!(errno, libc::ENOENT | libc::EISDIR | libc::ENOTEMPTY),
        Some(Rename | Link) => errno == libc::EXDEV,
        Some(OnDescriptor(Copy | SendFile)) => matches!(
            errno,
            libc::EXDEV | libc::EINVAL | libc::ENOSYS | libc::EOPNOTSUPP
        ),
        // `ENXIO` is from `/dev/tty`, in a process that has no terminal.
        Some(OnDescriptor(Open | OpenAt)) => matches!(errno, libc::ENXIO | libc::EISDIR),
        Some(OnDescriptor(Connect)) => errno == libc::EISCONN,
        Some(OnDescriptor(Shutdown)) => errno == libc::ENOTCONN,
        Some(Control) => matches!(
            errno,
            libc::ENOTTY | libc::EINVAL | libc::EOPNOTSUPP | libc::EXDEV
        ),
        _ => matches!(errno, libc::ENODATA | libc::EOPNOTSUPP | libc::ESPIPE),
    }
}

/// Whether the C library or an interpreter looks for this path in every program, and does without.
pub fn is_optional(path: &[u8]) -> bool {
    const PARTS: [&str; 14] = [
        "/etc/ld.so.",
        "/glibc-hwcaps",
        "/lib/locale/",
        "/share/locale",
        "/gconv/",
        "/nscd/socket",
        "/selinux",
        "/__pycache__",
        "/pyvenv.cfg",
        "/pybuilddir.txt",
        "/Modules/Setup.local",
        "._pth",
        "/__init__.",
        ".gch",
    ];
    static FINDERS: LazyLock<[Finder<'_>; PARTS.len()]> = LazyLock::new(|| PARTS.map(Finder::new));
    let is_kernels = path.starts_with(b"/sys/") || path.starts_with(b"/proc/");
    let is_pythons = path.ends_with(b".zip") && memmem::find(path, b"/lib/python3").is_some();
    is_kernels || is_pythons || FINDERS.iter().any(|it| it.find(path).is_some())
}
