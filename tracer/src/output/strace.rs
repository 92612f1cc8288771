//! `--format strace`: strace's own lines, for the programs that parse them.

use super::{
    columns::{self, Columns, Ids, Look},
    printer::Format,
    summary, timeline,
    value::text,
};
use crate::event::{Event, Kind, Outcome, Run, Syscall};

const RESULT_COLUMN: usize = 40;

pub struct Strace {
    look: Look,
    columns: Columns,
    /// For what strace has no line for.
    others: timeline::Timeline,
}

impl Strace {
    pub fn new(run: &Run, look: Look) -> Self {
        Self {
            look,
            columns: Columns::new(look),
            others: timeline::Timeline::new(run, look),
        }
    }

    fn prefix(&mut self, out: &mut Vec<u8>, event: &Event<'_>) {
        match (self.look.ids, event.task.map(|task| task.tid.0)) {
            (Ids::Never, _) | (_, None) => {}
            (Ids::Bare, Some(tid)) => out.extend_from_slice(format!("{tid:<5} ").as_bytes()),
            (_, Some(tid)) => out.extend_from_slice(format!("[pid {tid:5}] ").as_bytes()),
        }
        self.columns.times(out, event);
    }

    fn syscall(&self, out: &mut Vec<u8>, line: usize, syscall: &Syscall<'_>) {
        self.columns.number_and_site(out, syscall);
        if syscall.outcome == Outcome::Detached {
            text::call_so_far(out, &syscall.call, self.look.style);
            return out.extend_from_slice(b" <detached ...>");
        }
        text::call(out, &syscall.call, self.look.style);
        let column = self.look.result_column.unwrap_or(RESULT_COLUMN);
        out.resize(out.len().max(line + column.saturating_sub(1)), b' ');
        text::result(out, &syscall.call, self.look.style);
        if let (Some(decimals), Some(took), Some(_)) =
            (self.look.durations, syscall.took, syscall.call.result)
        {
            columns::took(out, took, decimals);
        }
    }
}

impl Format for Strace {
    fn event(&mut self, out: &mut Vec<u8>, event: &Event<'_>) {
        let line = out.len();
        match event.kind {
            Kind::Syscall(syscall) => {
                self.prefix(out, event);
                self.syscall(out, line, syscall);
                out.push(b'\n');
                text::dumps(out, &syscall.call);
            }
            Kind::Blocked(syscall) => {
                self.prefix(out, event);
                text::call_so_far(out, &syscall.call, self.look.style);
                out.extend_from_slice(b" <unfinished ...>\n");
            }
            Kind::Signal(signal) if signal.number != libc::SIGKILL as u32 => {
                self.prefix(out, event);
                out.extend_from_slice(b"--- ");
                timeline::write_signal_name(out, signal.number);
                if let Some(info) = signal.info {
                    out.push(b' ');
                    text::values(out, info, self.look.style);
                }
                out.extend_from_slice(b" ---\n");
            }
            Kind::Exit(exit) if !self.look.hide_exits => {
                self.prefix(out, event);
                out.extend_from_slice(b"+++ ");
                timeline::exit(out, exit);
                out.extend_from_slice(b" +++\n");
            }
            Kind::Lost(lost) => {
                out.extend_from_slice(b"--- ");
                timeline::lost(out, lost);
                out.extend_from_slice(b" ---\n");
            }
            Kind::Summary(table) => summary::strace_table(out, table, event.task),
            Kind::Signal(_) | Kind::Exit(_) | Kind::Fork { .. } | Kind::Exec { .. } => {}
            _ => return self.others.event(out, event),
        }
        if let Some(frames) = event.stack.filter(|_| out.len() > line) {
            super::stack::strace(out, frames);
        }
    }
}
