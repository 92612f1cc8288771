//! Decoded values. They form a tree, stored as a flat list of [`Node`]s so that one buffer can be
//! reused for every event.

use super::{Choices, Fd, Flags};

/// The values of one event, and the captured bytes that they point into.
#[derive(Clone, Copy, Debug)]
pub struct Values<'a> {
    pub nodes: &'a [Node],
    pub data: &'a [u8],
}

#[derive(Clone, Copy, Debug)]
pub struct Node {
    pub name: &'static Name,
    pub value: Value,
}

/// What a value is called, and where it is shown.
#[derive(Clone, Copy, Debug)]
pub struct Name {
    /// The value's key in JSON. Text also shows it for the members of a structure.
    pub key: &'static str,
    /// Text to print before the value, replacing the usual `key=`.
    pub label: Option<&'static str>,
    pub audience: Audience,
    /// Whether this is the previous value as the syscall changed it. Text prints ` => ` before it.
    pub outcome: bool,
    /// Whether text omits the comma between the previous value and this one.
    pub attached: bool,
    /// Whether the value is a descriptor of another process, and not of the caller.
    pub foreign: bool,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Audience {
    All,
    Text,
    Json,
    /// Shown in both formats, but JSON has the text form as one string. Used for rare structures,
    /// to limit the number of distinct JSON fields.
    Flattened,
}

impl Name {
    /// The empty name, for list elements and for markers such as [`Value::Close`].
    pub const NONE: Self = Self::new("");

    pub const fn new(key: &'static str) -> Self {
        Self {
            key,
            label: None,
            audience: Audience::All,
            outcome: false,
            attached: false,
            foreign: false,
        }
    }
}

/// A range of [`Values::data`].
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct Span {
    pub start: u32,
    pub len: u32,
}

impl Span {
    pub fn of(self, data: &[u8]) -> &[u8] {
        let start = self.start as usize;
        data.get(start..start + self.len as usize)
            .unwrap_or_default()
    }

    pub fn len(self) -> usize {
        self.len as usize
    }

    pub fn is_empty(self) -> bool {
        self.len == 0
    }

    /// The span without its first `count` bytes.
    pub fn skip(self, count: usize) -> Self {
        let count = count.min(self.len()) as u32;
        Self {
            start: self.start.saturating_add(count),
            len: self.len - count,
        }
    }

    /// The span limited to its first `count` bytes.
    pub fn take(self, count: usize) -> Self {
        Self {
            start: self.start,
            len: count.min(self.len()) as u32,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Value {
    /// An integer, sign-extended if its type is signed.
    Number(u64, Notation),
    /// A file descriptor. `base` is true for the `dirfd` that a path is relative to. `file`
    /// describes the open file, and is empty if that is unknown.
    Descriptor {
        fd: Fd,
        base: bool,
        file: Span,
    },
    Bytes {
        span: Span,
        content: Content,
        cut: bool,
    },
    /// A null pointer.
    Null,
    /// A pointer to memory that could not be read.
    Unreadable(u64),
    /// A pointer to memory that the call did not fill in, or whose contents are not shown.
    Unfilled(u64),
    /// An output argument of a call that has not returned.
    Pending,
    /// A list of which only the length is shown. `noun` is the singular and plural for its
    /// elements.
    Counted {
        address: u64,
        count: u32,
        noun: &'static [&'static str; 2],
        cut: bool,
    },
    /// Starts a group, whose members are the nodes up to the matching [`Value::Close`].
    Open(Group),
    Close,
    /// A placeholder for the members that only `-v` shows.
    Abridged,
    /// A placeholder for the rest of a list that is too long, or was not read completely.
    Cut,
    /// A fixed word.
    Word(&'static str),
    /// A date, printed as a comment on the previous value. `fraction` has `digits` decimal places.
    Date {
        seconds: i64,
        fraction: u32,
        digits: u8,
    },
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Group {
    Struct,
    List,
    /// The members of a set, which text separates with spaces.
    Set,
    /// One value behind a pointer. JSON has just the value.
    Boxed,
    /// A structure that text shows without braces.
    Bare,
}

/// The meaning of the bytes in a [`Value::Bytes`].
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Content {
    /// Data, or a string that `-s` applies to.
    Data,
    /// Data with its terminating NUL removed.
    Terminated,
    /// The path of a file that the call acts on.
    Path,
    /// A string that `-s` does not apply to, and that is not the path of a file that the call acts
    /// on.
    Label,
    /// Binary data, which text always shows with hex escapes.
    Binary,
    /// The name of a Unix socket in the abstract namespace.
    Abstract,
    Ipv4,
    Ipv6,
    Hardware,
}

/// How a number is shown.
#[derive(Clone, Copy, Debug)]
pub enum Notation {
    Signed,
    Unsigned,
    /// An offset or size: hex in text, and an integer in JSON.
    Offset,
    /// An opaque value or a mask: hex in both text and JSON.
    Hex,
    Address,
    Flags(&'static Flags),
    Choice(&'static Choices),
    /// An integer, with a few special values that text shows by name.
    Special(&'static Choices),
    /// An integer that text shows as the argument of this function, such as `htons(80)`.
    Wrapped(&'static str),
    /// A named constant in network byte order.
    NetworkChoice(&'static Choices),
    Signal,
    SignalSet,
    Errno,
    /// A device number, in the encoding of `makedev`.
    Device,
    /// A resource limit. The string is the name of the unlimited value.
    Limit(&'static &'static str),
    /// Clock ticks, in hundredths of a second.
    Ticks,
    WaitStatus,
    Ioctl(&'static Choices),
    /// An integer, which text follows with its name in a comment.
    Remarked(&'static Choices),
    /// Seconds since the Unix epoch, which text follows with the date in a comment.
    Seconds,
    /// Seconds since the Unix epoch, of which text shows only the date.
    Date,
    /// Zero-padded hex of this width, like C's `%#0*x`.
    Mask(u8),
    /// The packed operation of `FUTEX_WAKE_OP`.
    WakeOperation,
    IoPriority,
    /// Several bit fields packed into one number.
    Packed(&'static [BitField]),
    /// Hex, which text follows with a comment that shows the value in the given notation.
    Explained(&'static Notation),
}

/// One bit field of a [`Notation::Packed`] number, and the text to print around it.
#[derive(Clone, Copy, Debug)]
pub struct BitField {
    pub before: &'static str,
    pub mask: u64,
    /// How far the masked bits are shifted right before they are shown.
    pub shift: u32,
    pub notation: Notation,
    pub after: &'static str,
    pub shown_if_zero: bool,
}

/// The JSON type of a value that has no members.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Scalar {
    Integer,
    /// A string that rtrace generates: a name, or a number in hex.
    Word,
    /// An array of strings that rtrace generates, such as the names of flags.
    Words,
    /// A string from the traced program. If it is not UTF-8, a `_b64` member has the exact bytes.
    Text,
}

impl Notation {
    pub fn scalar(self) -> Scalar {
        use Notation::*;
        match self {
            Signed | Unsigned | Offset | Special(_) | Wrapped(_) | Limit(_) | Ticks
            | Remarked(_) | Seconds | Date => Scalar::Integer,
            Flags(_) | SignalSet => Scalar::Words,
            Hex | Address | Choice(_) | NetworkChoice(_) | Signal | Errno | Device | WaitStatus
            | Ioctl(_) | Mask(_) | WakeOperation | IoPriority | Packed(_) | Explained(_) => {
                Scalar::Word
            }
        }
    }
}

impl Content {
    pub fn scalar(self) -> Scalar {
        match self {
            Self::Ipv4 | Self::Ipv6 | Self::Hardware => Scalar::Word,
            _ => Scalar::Text,
        }
    }
}

/// Splits `nodes` after the first value, which for a group includes its members and its
/// [`Value::Close`].
pub fn split_first_value(nodes: &[Node]) -> (&[Node], &[Node]) {
    let mut depth = 0_usize;
    let last = nodes.iter().position(|node| {
        match node.value {
            Value::Open(_) => depth += 1,
            Value::Close => depth = depth.saturating_sub(1),
            _ => {}
        }
        depth == 0
    });
    nodes.split_at(last.map_or(nodes.len(), |last| last + 1))
}
