//! The one form in which the page gets every kind of event.

use crate::texts::{TextId, Texts};

/// The bits of [`Row::flags`].
pub mod flag {
    pub const FAILED: u8 = 1;
    /// The call or request did not finish, so the tables leave it out, as `-c` does.
    pub const UNFINISHED: u8 = 2;
    /// `value` bytes were read from `object`.
    pub const READS: u8 = 4;
    /// `value` bytes were written to `object`.
    pub const WRITES: u8 = 8;
    /// The call failed only for now, as with `EAGAIN`. `-c` counts that, but it is no fault.
    pub const PASSING: u8 = 16;
}

/// One event, or the sum of several that are alike. Times are nanoseconds since the run began.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct Row {
    pub began: u64,
    pub ended: u64,
    pub count: u32,
    /// The sum of the events' durations.
    pub time: u64,
    pub longest: u64,
    /// The bytes that a call moved, the blocked part of a wait, the period of a sample or the bytes
    /// of an allocation.
    pub value: u64,
    pub thread: u32,
    /// In [`Rows::names`].
    pub name: TextId,
    /// The event in words, in [`Rows::texts`]. A sum has none.
    pub text: TextId,
    pub stack: u32,
    /// The file or peer that a call used.
    pub object: TextId,
    /// For a call that copies to `object`, where it read the bytes.
    pub source: TextId,
    /// The thread that ended a wait, plus one.
    pub waker: u32,
    pub flags: u8,
}

#[derive(Default)]
pub struct Rows {
    pub all: Vec<Row>,
    /// Each is a type of event, a space and a name, such as `syscall read`.
    pub names: Texts,
    pub texts: Texts,
}

/// A program can make up any number of names, such as those of its requests.
const MOST_NAMES: usize = 50_000;

impl Row {
    pub fn new(thread: u32, began: u64, ended: u64) -> Self {
        let time = ended.saturating_sub(began);
        Self {
            began,
            ended: began + time,
            count: 1,
            time,
            longest: time,
            thread,
            ..Self::default()
        }
    }
}

impl Rows {
    pub fn name(&mut self, kind: &str, name: &str) -> TextId {
        let known = self.names.add_within(&[kind, name].join(" "), MOST_NAMES);
        known.unwrap_or_else(|| self.names.add(&[kind, "(other names)"].join(" ")))
    }

    pub fn kind_of(&self, row: &Row) -> &str {
        let name = self.names.get(row.name);
        name.split_once(' ').map_or(name, |it| it.0)
    }

    /// Drops the texts that no row has, and numbers the others in the order of the rows.
    pub fn renumber_texts(&mut self) {
        let mut texts = Texts::default();
        for row in &mut self.all {
            row.text = texts.add(self.texts.get(row.text));
        }
        self.texts = texts;
    }
}
