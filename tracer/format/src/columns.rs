//! The optional columns that strace's flags add to a line of text: times, the syscall number and
//! the instruction pointer.

use jiff::{Timestamp, tz::TimeZone};

use super::{
    units::{self, SECOND},
    value::{digits, text::TextStyle},
};
use rtrace_model::{Event, Exit, Nanos, Syscall};

/// Options for the text formats. Each `u8` is the number of decimal places of a time.
#[derive(Clone, Copy, Debug, Default)]
pub struct LineOptions {
    pub style: TextStyle,
    /// `-t`, `-tt`, `-ttt`: show the wall-clock time.
    pub clock: Option<(Clock, u8)>,
    /// `-r`: show the time since the previous line.
    pub relative: Option<u8>,
    /// `-T`: show each call's duration.
    pub durations: Option<u8>,
    /// `-n`: show the syscall number.
    pub numbers: bool,
    /// `-i`: show the instruction pointer.
    pub sites: bool,
    /// `-qq`: do not show exits.
    pub hide_exits: bool,
    /// `-qqq`: do not show that a thread ends because another one calls exec.
    pub hide_superseded: bool,
    /// `--no-follow`: a new task may not be traced.
    pub leaves_children: bool,
    /// strace's `-a`: the column at which results are aligned.
    pub result_column: Option<usize>,
    pub ids: Ids,
    /// The number of columns, if the output is a terminal.
    pub width: Option<usize>,
}

impl LineOptions {
    /// Whether the user has asked not to see this exit.
    pub fn hides(&self, exit: Exit) -> bool {
        self.hide_exits || self.hide_superseded && exit.successor.is_some()
    }
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Clock {
    TimeOfDay,
    Unix,
}

/// How lines in the strace format show the thread id.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub enum Ids {
    #[default]
    Never,
    /// `[pid N]`, only while more than one thread is traced.
    WhenSeveral,
    /// `[pid N]`
    Bracketed,
    /// `N`
    Bare,
}

#[derive(Clone)]
pub(crate) struct Columns {
    look: LineOptions,
    previous: Option<Nanos>,
    /// A cache of the last second that was formatted as a time of day, and its text.
    second: Option<(u64, String)>,
}

impl Columns {
    pub fn new(look: LineOptions) -> Self {
        Self {
            look,
            previous: None,
            second: None,
        }
    }

    /// Appends each enabled time column and a space. Returns whether any is enabled.
    #[inline]
    pub fn times(&mut self, out: &mut Vec<u8>, event: &Event<'_>) -> bool {
        if let Some((clock, decimals)) = self.look.clock {
            match clock {
                Clock::Unix => digits::decimal(out, event.wall.0 / SECOND),
                Clock::TimeOfDay => out.extend_from_slice(self.time_of_day(event.wall).as_bytes()),
            }
            units::fraction(out, event.wall.0, decimals);
            out.push(b' ');
        }
        if let Some(decimals) = self.look.relative {
            self.since_previous(out, event.began, decimals);
        }
        self.look.clock.is_some() || self.look.relative.is_some()
    }

    fn time_of_day(&mut self, wall: Nanos) -> &str {
        let second = wall.0 / SECOND;
        self.second.take_if(|(shown, _)| *shown != second);
        let text = || {
            let time = Timestamp::from_second(second as i64).unwrap_or_default();
            (
                second,
                time.to_zoned(TimeZone::system())
                    .strftime("%H:%M:%S")
                    .to_string(),
            )
        };
        &self.second.get_or_insert_with(text).1
    }

    /// Appends the `-r` column. Lines are printed in order of end time, so an event may have begun
    /// before the previous one. The column then shows 0.
    fn since_previous(&mut self, out: &mut Vec<u8>, began: Nanos, decimals: u8) {
        let previous = self.previous.unwrap_or(began);
        self.previous = Some(previous.max(began));
        let (open, close) = if self.look.clock.is_some() {
            ("(+", ") ")
        } else {
            ("", " ")
        };
        out.extend_from_slice(open.as_bytes());
        units::seconds(out, began - previous, 6, decimals);
        out.extend_from_slice(close.as_bytes());
    }

    /// Appends the syscall number (`-n`) and instruction pointer (`-i`), if they are enabled.
    #[inline]
    pub fn number_and_site(&self, out: &mut Vec<u8>, syscall: &Syscall<'_>) {
        if self.look.numbers {
            out.push(b'[');
            digits::right_aligned(out, (syscall.call.number as i32).into(), 4);
            out.extend_from_slice(b"] ");
        }
        if self.look.sites {
            let width = syscall.call.abi.word() * 2;
            out.push(b'[');
            match syscall.ip {
                Some(ip) => digits::bare_hex(out, ip, width as u32),
                None => out.resize(out.len() + width, b'?'),
            }
            out.extend_from_slice(b"] ");
        }
    }
}

/// Appends ` <seconds>`.
#[inline]
pub(crate) fn took(out: &mut Vec<u8>, took: Nanos, decimals: u8) {
    out.extend_from_slice(b" <");
    units::seconds(out, took, 0, decimals);
    out.push(b'>');
}
