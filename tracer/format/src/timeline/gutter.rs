//! The time and the thread that begin each line.

use super::rows;
use crate::{
    event::contract::{DIM, MICROSECONDS, PLAIN, TextContext},
    units::{self, write_task},
    value::{digits, escape, number::put},
};
use rtrace_model::{Comm, Event, Nanos, Task, Tid};

/// The initial width of the thread column, which grows to fit the longest label seen.
const TASK_WIDTH: usize = 14;
const SHORT_ID: usize = 12;
/// The most characters of a thread's name, and of a container's id, on a narrow terminal.
const NARROW_NAME: usize = 8;
const NARROW_ID: usize = 4;
const MILLISECONDS: u8 = 3;

const TASK_COLORS: [&str; 6] = [
    "\x1b[34m", "\x1b[35m", "\x1b[36m", "\x1b[94m", "\x1b[95m", "\x1b[96m",
];

pub struct Gutter {
    began: Nanos,
    /// The previous line's thread. `label` caches its formatted column.
    task: Option<Task>,
    label: Vec<u8>,
    task_width: usize,
    /// `Some` on a narrow terminal.
    narrow: Option<Narrow>,
}

/// A narrow terminal shows only as much of a thread as tells it from the others so far.
#[derive(Default)]
struct Narrow {
    /// The trace's first thread, with its latest name.
    first: Option<(Tid, Comm)>,
    has_other_threads: bool,
    has_other_names: bool,
    /// The line being written introduces the first thread, so `label` serves only this once.
    is_introduction: bool,
}

impl Gutter {
    pub fn new(began: Nanos) -> Self {
        Self {
            began,
            task: None,
            label: vec![b' '; TASK_WIDTH + 1],
            task_width: TASK_WIDTH,
            narrow: None,
        }
    }

    pub fn set_narrow(&mut self, is_narrow: bool) {
        if is_narrow != self.narrow.is_some() {
            *self = Self::new(self.began);
            if is_narrow {
                (self.narrow, self.task_width) = (Some(Narrow::default()), 0);
                self.label.clear();
            }
        }
    }

    #[inline]
    pub fn write(&mut self, out: &mut Vec<u8>, event: &Event<'_>, context: &mut TextContext) {
        context.color(out, DIM);
        if !context.columns.times(out, event) {
            let (width, decimals) = match self.narrow {
                Some(_) => (0, MILLISECONDS),
                None => (3, MICROSECONDS),
            };
            units::seconds(out, event.began - self.began, width, decimals);
            out.push(b' ');
        }
        context.color(out, PLAIN);
        if self.task.as_ref() != event.task
            || self.narrow.as_ref().is_some_and(|it| it.is_introduction)
        {
            self.relabel(event.task, context);
        }
        out.extend_from_slice(&self.label);
    }

    /// The columns of the last label that only introduced the trace's first thread.
    #[inline]
    pub fn introduction(&self) -> usize {
        match &self.narrow {
            Some(narrow) if narrow.is_introduction => rows::width(&self.label),
            _ => 0,
        }
    }

    fn relabel(&mut self, task: Option<&Task>, context: &TextContext) {
        self.task = task.cloned();
        let label = &mut self.label;
        label.clear();
        let mut width = 0;
        if let Some(task) = task {
            context.color(label, TASK_COLORS[task.tid.0 as usize % TASK_COLORS.len()]);
            width = match &mut self.narrow {
                Some(narrow) => narrow.write(label, task),
                None => write_whole(label, task),
            };
            context.color(label, PLAIN);
        }
        if task.is_some() && self.narrow.as_ref().is_some_and(|it| it.is_introduction) {
            return label.push(b' ');
        }
        self.task_width = self.task_width.max(width);
        if self.task_width > 0 {
            label.resize(label.len() + self.task_width - width + 1, b' ');
        }
    }
}

/// Appends `comm/tid@container`, and returns its width.
fn write_whole(out: &mut Vec<u8>, task: &Task) -> usize {
    let start = out.len();
    write_task(out, task);
    if let Some(container) = &task.container {
        out.push(b'@');
        out.extend(container.bytes().take(SHORT_ID));
    }
    out.len() - start
}

impl Narrow {
    /// Appends the thread's label, and returns its width.
    fn write(&mut self, out: &mut Vec<u8>, task: &Task) -> usize {
        let is_first = self.first.is_none_or(|(tid, _)| tid == task.tid);
        let is_new_name = self.first.is_none_or(|(_, comm)| comm != task.comm);
        self.has_other_threads |= !is_first;
        self.has_other_names |= self.has_other_threads && (is_new_name || task.container.is_some());
        self.is_introduction = is_new_name && !self.has_other_threads;
        if is_first {
            self.first = Some((task.tid, task.comm));
        }
        if self.is_introduction {
            return write_whole(out, task);
        }
        let (start, mut hidden_bytes) = (out.len(), 0);
        if self.has_other_names {
            escape::text(out, task.comm.bytes());
            if out.len() - start > NARROW_NAME {
                out.truncate(start + NARROW_NAME - 1);
                put(out, "…");
                hidden_bytes = "…".len() - 1;
            }
            out.push(b'/');
        }
        match task.tid.0 {
            _ if !self.has_other_threads => {}
            0 => out.push(b'?'),
            tid => digits::decimal(out, tid),
        }
        if let Some(container) = task.container.as_ref().filter(|_| self.has_other_names) {
            out.push(b'@');
            out.extend(container.bytes().take(NARROW_ID));
        }
        out.len() - start - hidden_bytes
    }
}
