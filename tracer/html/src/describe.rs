//! Gives each kind of event its name, its words and its value.

use crate::rows::{Row, Rows, flag};
use rtrace_analysis::touched::lasting_error;
use rtrace_format::{
    account::words::request_name,
    event::{marks, syscall_detail},
    event_words::EventWords,
};
use rtrace_model::{
    Abi, CallOutcome, Descriptors, Event, Function, FunctionEnding, Kind, Probe, ProbeField,
    RequestRole, Syscall, failure::printable,
};

/// The most bytes of an event's words.
const LONGEST_TEXT: usize = 4096;

pub struct Describer {
    /// The traced machine's own ABI.
    pub abi: Abi,
    /// Whether the strings that functions and static probes were given are shown.
    pub has_strings: bool,
    pub words: EventWords,
}

impl Describer {
    /// Fills in `row`. Returns false for an event that has no row.
    pub fn fill(&mut self, row: &mut Row, event: &Event<'_>, rows: &mut Rows) -> bool {
        let mut kind = event.kind.event_type().map_or("", |it| it.name());
        let (name, text) = match event.kind {
            Kind::Syscall(syscall) => {
                let call = &syscall.call;
                row.flags = flag::PASSING * u8::from(call.errno() != lasting_error(call));
                self.syscall(syscall)
            }
            Kind::Wait(wait) => {
                row.value = wait.blocked.0.min(row.time);
                (wait.state.name().into(), self.words.of(event))
            }
            Kind::Sample(sample) => {
                row.value = sample.period;
                (printable(sample.event), String::new())
            }
            Kind::Request(request) => {
                let label = &request.label;
                let name = label.name.as_ref().map(request_name).unwrap_or_default();
                kind = match request.role {
                    RequestRole::Server => "served",
                    RequestRole::Client => "sent",
                };
                let name = format!("{} {name}", label.protocol.name());
                (name.trim_end().into(), of_mark(event).1)
            }
            Kind::Function(function) => {
                row.flags = flag::UNFINISHED * u8::from(function.ending == FunctionEnding::Never);
                let call = self.shown(&function.call);
                let mut result = function.result.clone();
                self.hide_strings(result.iter_mut());
                let kind = Kind::Function(&Function {
                    call,
                    result,
                    ..function.clone()
                });
                of_mark(&Event { kind, ..*event })
            }
            Kind::Probe(probe) if probe.is_in_user_code => {
                let kind = Kind::Probe(&self.shown(probe));
                of_mark(&Event { kind, ..*event })
            }
            Kind::Fault(_)
            | Kind::Signal(_)
            | Kind::Exit(_)
            | Kind::Fork { .. }
            | Kind::Exec { .. } => (of_mark(event).0, self.words.of(event)),
            Kind::Probe(_) | Kind::Uring(_) | Kind::VmExit(_) => of_mark(event),
            // The finished call covers the time of a blocked one, and allocations are added as
            // the heap profile counts them.
            Kind::Blocked(_) | Kind::Heap(_) | Kind::Lost(_) | Kind::Fact(_) => return false,
        };
        row.flags |= match event.kind.operation().map(|it| it.outcome) {
            Some(CallOutcome::Failed) => flag::FAILED,
            Some(CallOutcome::Unfinished | CallOutcome::Detached) => flag::UNFINISHED,
            Some(CallOutcome::Succeeded) | None => 0,
        };
        row.name = rows.name(kind, &name);
        row.text = match text.len() > LONGEST_TEXT {
            true => {
                (rows.texts).add(&[&text[..text.floor_char_boundary(LONGEST_TEXT)], "..."].concat())
            }
            false => rows.texts.add(&text),
        };
        true
    }

    fn syscall(&self, syscall: &Syscall<'_>) -> (String, String) {
        let call = &syscall.call;
        let line = syscall_detail(syscall, Descriptors::Endpoints);
        let name = match call.abi == self.abi {
            true => call.name.into(),
            false => format!("{}:{}", call.abi.name(), call.name),
        };
        (name, String::from_utf8_lossy(&line).into_owned())
    }

    fn shown(&self, probe: &Probe) -> Probe {
        let mut probe = probe.clone();
        self.hide_strings(probe.fields.iter_mut());
        probe
    }

    fn hide_strings<'a>(&self, fields: impl Iterator<Item = &'a mut ProbeField>) {
        for field in fields.filter(|it| it.is_string && !self.has_strings) {
            field.is_cut |= !field.value.is_empty();
            field.value = 0..0;
        }
    }
}

/// The name and the detail that every trace viewer shows.
fn of_mark(event: &Event<'_>) -> (String, String) {
    let mark = marks(event).into_iter().next();
    mark.map(|it| (it.name, it.detail)).unwrap_or_default()
}
