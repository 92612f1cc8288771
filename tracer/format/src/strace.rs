//! `--format strace`: lines in strace's format, for programs that parse it.
//!
//! As in strace, the line of a call in progress is left unterminated, and is completed when the
//! call returns. If another line comes first, the open line ends in `<unfinished ...>`, and the
//! call later gets a `<... resumed>` line.

use rustc_hash::FxHashMap;

use super::{
    Format, ReportWriter,
    columns::{self, Columns, Ids, LineOptions},
    event::{write_exit, write_signal_name, write_tampering},
    loss, timeline,
    value::{digits, text},
};
use rtrace_model::{CallOutcome, Errno, Event, Kind, Nanos, Run, Signal, Syscall, Tampering, Tid};

const RESULT_COLUMN: usize = 40;
/// `ERESTART_RESTARTBLOCK`, after which the kernel resumes the call with `restart_syscall`.
const RESTART_BLOCK: Errno = Errno(516);

pub struct StraceFormat {
    look: LineOptions,
    columns: Columns,
    /// Formats the kinds of event that strace does not have.
    others: timeline::TimelineFormat,
    threads: FxHashMap<Tid, ThreadLine>,
    /// The thread whose line is unterminated, and the length of that line.
    open: Option<(Tid, usize)>,
}

#[derive(Clone, Copy, Default)]
struct ThreadLine {
    /// The number of the thread's last syscall.
    number: u32,
    /// The call that `restart_syscall` would resume.
    interrupted: Option<&'static str>,
    /// If a call is in progress, how many of its arguments have been printed.
    shown: Option<usize>,
}

impl StraceFormat {
    pub fn new(run: &Run, look: LineOptions) -> Self {
        Self {
            look,
            columns: Columns::new(look),
            others: timeline::TimelineFormat::new(run, look, Default::default()),
            threads: FxHashMap::default(),
            open: None,
        }
    }

    fn close_line(&mut self, out: &mut Vec<u8>) {
        if self.open.take().is_some() {
            out.extend_from_slice(b" <unfinished ...>\n");
        }
    }

    fn alert(&mut self, out: &mut Vec<u8>, words: &str) {
        self.close_line(out);
        out.extend(["--- ", words, " ---\n"].concat().bytes());
    }

    /// Begins a line with the thread id and times, and returns the line's offset in `out`.
    fn begin(&mut self, out: &mut Vec<u8>, event: &Event<'_>, tid: Tid) -> usize {
        self.close_line(out);
        let line = out.len();
        match self.look.ids {
            Ids::Never => {}
            Ids::WhenSeveral if self.threads.len() < 2 => {}
            Ids::Bare => {
                digits::decimal(out, tid.0);
                out.resize((out.len() + 1).max(line + 6), b' ');
            }
            Ids::WhenSeveral | Ids::Bracketed => {
                out.extend_from_slice(b"[pid ");
                digits::right_aligned(out, tid.0.into(), 5);
                out.extend_from_slice(b"] ");
            }
        }
        self.columns.times(out, event);
        line
    }

    /// Begins the line of a signal or an exit.
    fn begin_non_call(&mut self, out: &mut Vec<u8>, event: &Event<'_>, tid: Tid) {
        self.begin(out, event, tid);
        if self.look.numbers {
            out.push(b'[');
            digits::right_aligned(
                out,
                self.threads
                    .get(&tid)
                    .map_or(0, |thread| thread.number as i32)
                    .into(),
                4,
            );
            out.extend_from_slice(b"] ");
        }
        if self.look.sites {
            out.extend_from_slice(b"[????????????????] ");
        }
    }

    /// Appends the part of a call that is known at its entry. Returns the number of arguments
    /// printed, and whether any remain.
    fn entry(&self, out: &mut Vec<u8>, syscall: &Syscall<'_>, thread: ThreadLine) -> (usize, bool) {
        let known = text::call_so_far(out, &syscall.call, self.look.style);
        if syscall.call.name == "restart_syscall" {
            out.extend_from_slice(b"<... resuming interrupted ");
            out.extend_from_slice(thread.interrupted.unwrap_or("system call").as_bytes());
            out.extend_from_slice(b" ...>");
        }
        known
    }

    fn blocked(&mut self, out: &mut Vec<u8>, event: &Event<'_>, tid: Tid, syscall: &Syscall<'_>) {
        let thread = *self.threads.entry(tid).or_default();
        let line = self.begin(out, event, tid);
        self.columns.number_and_site(out, syscall);
        let (shown, _) = self.entry(out, syscall, thread);
        self.threads.insert(
            tid,
            ThreadLine {
                shown: Some(shown),
                number: syscall.call.number,
                ..thread
            },
        );
        self.open = Some((tid, out.len() - line));
    }

    fn syscall(&mut self, out: &mut Vec<u8>, event: &Event<'_>, tid: Tid, syscall: &Syscall<'_>) {
        let (call, style) = (&syscall.call, self.look.style);
        let known = self.threads.entry(tid).or_default();
        let thread = *known;
        (known.number, known.shown) = (call.number, None);
        if call.errno() == Some(RESTART_BLOCK) && call.name != "restart_syscall" {
            known.interrupted = call.known_as;
        }
        // A filter may have hidden the end of the call that was in progress.
        let shown = thread.shown.filter(|_| thread.number == call.number);
        let (mut line, mut earlier) = (out.len(), 0);
        if let Some((_, len)) = self.open.take_if(|open| open.0 == tid && shown.is_some()) {
            earlier = len;
        } else if shown.is_some() {
            let now = Event {
                began: event.ended,
                wall: event.wall + (event.ended - event.began),
                ..*event
            };
            line = self.begin(out, &now, tid);
            self.columns.number_and_site(out, syscall);
            out.extend_from_slice(b"<... ");
            out.extend_from_slice(call.name.as_bytes());
            out.extend_from_slice(b" resumed>");
        } else {
            line = self.begin(out, event, tid);
            self.columns.number_and_site(out, syscall);
        }
        if let (Some(_), Some(shown)) = (call.result, shown) {
            text::rest_of_call(out, call, shown, style);
        } else if call.result.is_some() && !call.args.nodes.is_empty() {
            text::call(out, call, style);
        } else {
            let start = out.len();
            let (_, has_more) = self.entry(out, syscall, thread);
            if shown.is_some() {
                out.truncate(start);
            }
            if syscall.outcome == CallOutcome::Detached {
                return out.extend_from_slice(b" <detached ...>\n");
            }
            out.extend_from_slice(if has_more {
                b" <unfinished ...>)"
            } else {
                b")"
            });
        }
        let column = self.look.result_column.unwrap_or(RESULT_COLUMN);
        out.resize(
            out.len().max(line + column.saturating_sub(earlier + 1)),
            b' ',
        );
        text::result(out, call, style);
        // strace does not mark a call for an injected signal. The signal's own line follows.
        write_tampering(
            out,
            Tampering {
                is_signalled: false,
                ..syscall.tampering
            },
        );
        if let (Some(decimals), Some(took), Some(_)) =
            (self.look.durations, syscall.took, call.result)
        {
            columns::took(out, took, decimals);
        }
        out.push(b'\n');
        text::dumps(out, call);
    }

    fn signal(&mut self, out: &mut Vec<u8>, event: &Event<'_>, tid: Tid, signal: &Signal<'_>) {
        self.threads.entry(tid).or_default();
        self.begin_non_call(out, event, tid);
        out.extend_from_slice(b"--- ");
        write_signal_name(out, signal.number);
        if let Some(info) = signal.info {
            out.push(b' ');
            text::values(out, info, self.look.style);
        }
        out.extend_from_slice(b" ---\n");
        if signal.number == libc::SIGSTOP as u32 {
            self.begin_non_call(out, event, tid);
            out.extend_from_slice(b"--- stopped by SIGSTOP ---\n");
        }
    }
}

impl Format for StraceFormat {
    fn event(&mut self, out: &mut Vec<u8>, event: &Event<'_>) {
        let tid = event.task.map(|task| task.tid).unwrap_or_default();
        let start = out.len();
        match event.kind {
            Kind::Syscall(syscall) => self.syscall(out, event, tid, syscall),
            Kind::Blocked(syscall) => {
                self.blocked(out, event, tid, syscall);
                if event.stack.is_some() {
                    self.close_line(out);
                }
            }
            Kind::Signal(signal) if signal.number == libc::SIGKILL as u32 => {}
            Kind::Signal(signal) => self.signal(out, event, tid, signal),
            Kind::Fork { tid: child, .. } => {
                self.threads.entry(tid).or_default();
                // A task that may not be traced counts only once it has a line.
                if !self.look.leaves_children {
                    self.threads.entry(child).or_default();
                }
            }
            Kind::Exec { former, .. } => _ = former.and_then(|former| self.threads.remove(&former)),
            Kind::Exit(exit) => {
                // strace hides these two kinds of line separately.
                let is_hidden = match exit.successor {
                    Some(_) => self.look.hide_superseded,
                    None => self.look.hide_exits,
                };
                if !is_hidden {
                    self.begin_non_call(out, event, tid);
                    out.extend_from_slice(b"+++ ");
                    write_exit(out, exit);
                    out.extend_from_slice(b" +++\n");
                }
                self.threads.remove(&tid);
            }
            Kind::Lost(lost) => self.alert(out, &loss::describe(lost)),
            Kind::Wait(_)
            | Kind::Fault(_)
            | Kind::Sample(_)
            | Kind::Uring(_)
            | Kind::Probe(_)
            | Kind::Function(_)
            | Kind::Heap(_)
            | Kind::Request(_)
            | Kind::VmExit(_)
            | Kind::Fact(_) => {
                self.close_line(out);
                return self.others.event(out, event);
            }
        }
        if let Some(frames) = event.stack.filter(|_| out.len() > start) {
            super::stack::strace(out, frames);
        }
    }

    fn report_writer<'a>(&'a mut self, out: &'a mut Vec<u8>) -> ReportWriter<'a> {
        self.close_line(out);
        ReportWriter::Strace(out, self.others.context())
    }

    fn end(&mut self, out: &mut Vec<u8>, _: Nanos) {
        self.close_line(out);
    }
}
