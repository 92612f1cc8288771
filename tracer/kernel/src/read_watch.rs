//! Tells whether any process has read a file.

use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};

use rustix::fs::{
    FileType,
    inotify::{self, CreateFlags, WatchFlags},
};

/// A regular file that can be watched for as long as its descriptor stays open. This does not keep
/// it open, so a log that is rotated and deleted frees its space.
pub struct WatchableFile {
    link: String,
    identity: (u64, u64),
}

pub struct ReadWatch(OwnedFd);

impl WatchableFile {
    /// `None` unless it is a regular file.
    pub fn of(file: BorrowedFd<'_>) -> Option<Self> {
        let stat = rustix::fs::fstat(file).ok()?;
        FileType::from_raw_mode(stat.st_mode)
            .is_file()
            .then(|| Self {
                link: format!("/proc/self/fd/{}", file.as_raw_fd()),
                identity: (stat.st_dev, stat.st_ino),
            })
    }

    /// Begins to watch the file. Closing a watch takes the kernel some milliseconds.
    pub fn watch(&self) -> Option<ReadWatch> {
        let watch = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok()?;
        let uses = WatchFlags::ACCESS | WatchFlags::OPEN | WatchFlags::MOVE_SELF;
        inotify::add_watch(&watch, &self.link, uses | WatchFlags::ONESHOT).ok()?;
        let stat = rustix::fs::stat(&self.link).ok()?;
        ((stat.st_dev, stat.st_ino) == self.identity).then_some(ReadWatch(watch))
    }
}

impl ReadWatch {
    /// Whether the file has been opened, read or renamed since the watch began.
    pub fn has_seen_use(&self) -> bool {
        rustix::io::ioctl_fionread(&self.0) != Ok(0)
    }
}
