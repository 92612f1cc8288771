//! Error numbers, including the kernel's internal codes for restarting a syscall.

use std::{io, sync::LazyLock};

#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct Errno(pub u16);

/// The C library has a message for each error number below this.
const PUBLIC: u16 = 134;

/// Error numbers that are newer than the C library, and from 512 up those meant for use inside the
/// kernel. All of those except the restart codes sometimes leak to user space.
const NOT_IN_LIBC: [(u16, &str, &str); 20] = [
    (134, "EFTYPE", "Wrong type of file"),
    (512, "ERESTARTSYS", "To be restarted if SA_RESTART is set"),
    (513, "ERESTARTNOINTR", "To be restarted"),
    (514, "ERESTARTNOHAND", "To be restarted if no handler"),
    (515, "ENOIOCTLCMD", "Unknown error 515"),
    (516, "ERESTART_RESTARTBLOCK", "Interrupted by signal"),
    (517, "EPROBE_DEFER", "Unknown error 517"),
    (518, "EOPENSTALE", "Unknown error 518"),
    (519, "ENOPARAM", "Unknown error 519"),
    (521, "EBADHANDLE", "Unknown error 521"),
    (522, "ENOTSYNC", "Unknown error 522"),
    (523, "EBADCOOKIE", "Unknown error 523"),
    (524, "ENOTSUPP", "Unknown error 524"),
    (525, "ETOOSMALL", "Unknown error 525"),
    (526, "ESERVERFAULT", "Unknown error 526"),
    (527, "EBADTYPE", "Unknown error 527"),
    (528, "EJUKEBOX", "Unknown error 528"),
    (529, "EIOCBQUEUED", "Unknown error 529"),
    (530, "ERECALLCONFLICT", "Unknown error 530"),
    (531, "ENOGRACE", "Unknown error 531"),
];

static MESSAGES: LazyLock<Vec<String>> = LazyLock::new(|| {
    let message = |number: u16| {
        let mut text = io::Error::from_raw_os_error(number.into()).to_string();
        text.truncate(text.rfind(" (os error").unwrap_or(text.len()));
        text
    };
    (0..PUBLIC).map(message).collect()
});

impl Errno {
    /// Every number that has a name.
    pub fn all() -> impl Iterator<Item = Self> {
        let numbers = (1..PUBLIC).chain(NOT_IN_LIBC.iter().map(|entry| entry.0));
        numbers.map(Self).filter(|errno| errno.name().is_some())
    }

    /// Looks up a name such as `ENOENT`, in either case.
    pub fn named(name: &str) -> Option<Self> {
        let name = match name.to_ascii_uppercase().as_str() {
            "EWOULDBLOCK" => "EAGAIN",
            "EDEADLOCK" => "EDEADLK",
            "ENOTSUP" => "EOPNOTSUPP",
            _ => name,
        };
        Self::all().find(|errno| {
            errno
                .name()
                .is_some_and(|known| known.eq_ignore_ascii_case(name))
        })
    }

    pub fn name(self) -> Option<&'static str> {
        match self.0 {
            ..PUBLIC => syscalls::Errno::new(self.0.into()).name(),
            _ => NOT_IN_LIBC
                .iter()
                .find(|entry| entry.0 == self.0)
                .map(|entry| entry.1),
        }
    }

    pub fn message(self) -> Option<&'static str> {
        match MESSAGES.get(usize::from(self.0)) {
            Some(message) => Some(message),
            None => NOT_IN_LIBC
                .iter()
                .find(|entry| entry.0 == self.0)
                .map(|entry| entry.2),
        }
    }

    /// Whether this is a restart code such as `ERESTARTSYS`, which the traced program never sees.
    pub fn restarts(self) -> bool {
        matches!(self.0, 512..=514 | 516)
    }
}
