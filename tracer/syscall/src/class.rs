//! The classes of syscalls that `-e trace=%class` can name.

#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct Classes(pub(super) u32);

/// The syscall takes a file name.
pub const FILE: u32 = 1;
/// The syscall takes or creates a file descriptor.
pub const DESC: u32 = 1 << 1;
pub const PROCESS: u32 = 1 << 2;
pub const NETWORK: u32 = 1 << 3;
pub const SIGNAL: u32 = 1 << 4;
pub const IPC: u32 = 1 << 5;
pub const MEMORY: u32 = 1 << 6;
pub const CREDS: u32 = 1 << 7;
pub const CLOCK: u32 = 1 << 8;
/// The syscall takes no argument and always succeeds.
pub const PURE: u32 = 1 << 9;
pub const STAT: u32 = 1 << 10;
pub const LSTAT: u32 = 1 << 11;
pub const FSTAT: u32 = 1 << 12;
pub const STATFS: u32 = 1 << 13;
pub const FSTATFS: u32 = 1 << 14;
pub const USTAT: u32 = 1 << 15;

const NAMED: [(&str, u32); 18] = [
    ("file", FILE),
    ("desc", DESC),
    ("process", PROCESS),
    ("network", NETWORK),
    ("net", NETWORK),
    ("signal", SIGNAL),
    ("ipc", IPC),
    ("memory", MEMORY),
    ("creds", CREDS),
    ("clock", CLOCK),
    ("pure", PURE),
    ("stat", STAT),
    ("lstat", LSTAT),
    ("fstat", FSTAT),
    ("%stat", STAT | LSTAT | FSTAT),
    ("statfs", STATFS),
    ("fstatfs", FSTATFS),
    ("%statfs", STATFS | FSTATFS | USTAT),
];

impl Classes {
    /// Looks up a class by the text after the first `%`: `file` for `%file`, and `%stat` for
    /// `%%stat`.
    pub fn named(name: &str) -> Option<Self> {
        NAMED
            .iter()
            .find(|(known, _)| *known == name)
            .map(|&(_, bits)| Self(bits))
    }

    /// Every name that [`Self::named`] accepts.
    pub fn names() -> impl Iterator<Item = &'static str> {
        NAMED.iter().map(|&(name, _)| name)
    }

    pub fn intersects(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }
}
