//! Decoded values: a tree, flattened into a list of [`Node`]s so that one buffer serves every event.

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
    /// Its key in JSON. Members of a structure show it in text as well.
    pub key: &'static str,
    /// What goes before it in text, if that is not the usual.
    pub label: Option<&'static str>,
    pub audience: Audience,
    /// It is what the call made of the value before it.
    pub outcome: bool,
    /// Text has no comma between it and the value before it.
    pub attached: bool,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Audience {
    All,
    Text,
    Json,
    /// JSON has its text as one string. Rare structures are shown so, to spare key paths.
    Flattened,
}

impl Name {
    /// The name of an element of a list, or of a mark that is no value.
    pub const NONE: Self = Self::new("");

    pub const fn new(key: &'static str) -> Self {
        Self {
            key,
            label: None,
            audience: Audience::All,
            outcome: false,
            attached: false,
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

    /// All but the first `count` bytes.
    pub fn skip(self, count: usize) -> Self {
        let count = count.min(self.len()) as u32;
        Self {
            start: self.start.saturating_add(count),
            len: self.len - count,
        }
    }

    /// The first `count` bytes at most.
    pub fn take(self, count: usize) -> Self {
        Self {
            start: self.start,
            len: count.min(self.len()) as u32,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Value {
    /// Sign-extended, if its type is signed.
    Number(u64, Notation),
    /// `base` is set for the directory that a path starts from. `file` is empty if unknown.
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
    /// A pointer to what could not be read.
    Unreadable(u64),
    /// A pointer to what the call did not fill in, or to what is not shown.
    Unfilled(u64),
    /// An output of a call that has not returned.
    Pending,
    /// A list that is only counted. `noun` is its singular and plural.
    Counted {
        address: u64,
        count: u32,
        noun: &'static [&'static str; 2],
        cut: bool,
    },
    /// The nodes up to the matching [`Value::Close`] are its members.
    Open(Group),
    Close,
    /// Stands for the members that only `-v` shows.
    Abridged,
    /// Stands for the rest of a list that is too long, or was not all read.
    Cut,
    /// A fixed word.
    Word(&'static str),
    /// A remark on the value before it: the time that it stands for. `digits` is its precision.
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
    /// A list of the members of a set.
    Set,
    /// One value behind a pointer. JSON has just the value.
    Boxed,
    /// A structure that text shows without braces.
    Bare,
}

/// What a run of bytes holds.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Content {
    /// Data, or a string that `-s` applies to.
    Data,
    /// Data, less one NUL at its end.
    Terminated,
    /// A file that the call names.
    Path,
    /// A string that is shown whole but names no file that the call touches.
    Label,
    /// Bytes that are never text.
    Binary,
    /// The name of a Unix socket that is in no directory.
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
    /// A quantity, which only text shows in hex.
    Offset,
    /// A token or a mask, in hex.
    Hex,
    Address,
    Flags(&'static Flags),
    Choice(&'static Choices),
    /// An integer, of which a few values have names in text.
    Special(&'static Choices),
    /// An integer that text passes to this function, such as `htons`.
    Wrapped(&'static str),
    /// A constant in the network's byte order.
    NetworkChoice(&'static Choices),
    Signal,
    SignalSet,
    Errno,
    /// A device number, in the encoding of `makedev`.
    Device,
    /// A resource limit; the word is the name of infinity.
    Limit(&'static &'static str),
    /// Hundredths of a second.
    Ticks,
    WaitStatus,
    Ioctl(&'static Choices),
    /// An integer, with its name as a remark in text.
    Remarked(&'static Choices),
    /// Seconds since 1970, with the date as a remark in text.
    Seconds,
    /// The same, where text has only the date.
    Date,
    /// As C's `%#0*x` of this width.
    Mask(u8),
    /// The packed operation of `FUTEX_WAKE_OP`.
    WakeOperation,
    IoPriority,
    /// Several numbers in one.
    Packed(&'static [BitField]),
    /// In hex, with its meaning in this notation as a remark in text.
    Explained(&'static Notation),
}

/// Some of the bits of a number, and the text around them.
#[derive(Clone, Copy, Debug)]
pub struct BitField {
    pub before: &'static str,
    pub mask: u64,
    /// How far down the bits are moved before they are shown.
    pub shift: u32,
    pub notation: Notation,
    pub after: &'static str,
    pub shown_if_zero: bool,
}

/// The JSON type of a value that has no members.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Scalar {
    Integer,
    /// A string of ours: a name, or a number in hex.
    Word,
    /// An array of words.
    Words,
    /// A string from the traced program, which may have a `_b64` beside it.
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

/// Splits off the first value of `nodes`, with its members and its closing mark if it has any.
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
