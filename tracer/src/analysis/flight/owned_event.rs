//! An event that outlives its record.

use anyhow::Result;

use crate::model::{
    Call, Dump, Event, EventSink, Fault, Kind, Mapping, Node, OpenFile, Sample, Signal, Stack,
    Syscall, Task, Values, Wait,
};

/// It owns all that the event borrowed. Keeping another event in it reuses its buffers.
#[derive(Default)]
pub struct OwnedEvent {
    /// The event with every borrowed part left empty.
    shell: Option<(Event<'static>, Shell)>,
    task: Option<Task>,
    stack: Option<Stack>,
    name: String,
    registers: [u64; 6],
    data: Vec<u8>,
    nodes: Vec<Node>,
    remarks: Vec<Node>,
    dumps: Vec<Dump>,
}

enum Shell {
    /// The event's own kind borrows nothing, or only `data` or `name`.
    Plain,
    Syscall(Syscall<'static>),
    Blocked(Syscall<'static>),
    Signal(Signal<'static>),
    Wait(Wait),
    /// Whether `data` is a file, not a name.
    Fault(Fault<'static>, bool),
}

const NO_VALUES: Values<'static> = Values {
    nodes: &[],
    data: &[],
};

impl OwnedEvent {
    /// Keeps nothing of an event that sums up others.
    pub fn keep(&mut self, event: &Event<'_>) {
        let mut kind = Kind::Interval;
        let mut plain = |own| {
            kind = own;
            Shell::Plain
        };
        let shell = match event.kind {
            Kind::Syscall(syscall) => Shell::Syscall(self.keep_call(syscall)),
            Kind::Blocked(syscall) => Shell::Blocked(self.keep_call(syscall)),
            Kind::Signal(&Signal {
                number,
                info,
                sender,
                is_ignored,
            }) => {
                let info = info.map(|values| self.keep_values(values));
                Shell::Signal(Signal {
                    number,
                    info,
                    sender,
                    is_ignored,
                })
            }
            Kind::Wait(wait) => Shell::Wait(wait.clone()),
            Kind::Fault(fault) => self.keep_fault(fault),
            Kind::Exec { path, former } => {
                path.clone_into(&mut self.data);
                plain(Kind::Exec { path: &[], former })
            }
            Kind::Sample(Sample {
                event,
                ip,
                period,
                cpu,
            }) => {
                event.clone_into(&mut self.name);
                plain(Kind::Sample(Sample {
                    event: "",
                    ip,
                    period,
                    cpu,
                }))
            }
            Kind::Fork { pid, tid } => plain(Kind::Fork { pid, tid }),
            Kind::Exit(exit) => plain(Kind::Exit(exit)),
            Kind::Uring(operation) => plain(Kind::Uring(operation)),
            Kind::Lost(_)
            | Kind::Present
            | Kind::Tallied(_)
            | Kind::Interval
            | Kind::Summary(_)
            | Kind::Account(_)
            | Kind::Verdict(_) => {
                self.shell = None;
                return;
            }
        };
        let bare = Event {
            began: event.began,
            ..Event::about_the_trace(event.ended, event.wall, kind)
        };
        self.shell = Some((bare, shell));
        self.task = event.task.cloned();
        self.stack = event.stack.cloned();
    }

    fn keep_values(&mut self, values: Values<'_>) -> Values<'static> {
        values.nodes.clone_into(&mut self.nodes);
        values.data.clone_into(&mut self.data);
        // One long call must not leave its memory in every slot in turn.
        self.data.shrink_to(2 * values.data.len() + 256);
        self.nodes.shrink_to(2 * values.nodes.len() + 16);
        NO_VALUES
    }

    fn keep_call(&mut self, syscall: &Syscall<'_>) -> Syscall<'static> {
        let Syscall {
            call,
            registers,
            took,
            outcome,
            ip,
            spent,
            is_tallied,
        } = *syscall;
        let Call {
            name,
            known_as,
            abi,
            number,
            args,
            result,
            returned,
            remarks,
            dumps,
            cwd,
        } = call;
        self.registers = *registers;
        name.clone_into(&mut self.name);
        remarks.clone_into(&mut self.remarks);
        dumps.clone_into(&mut self.dumps);
        let args = self.keep_values(args);
        let call = Call {
            name: "",
            known_as,
            abi,
            number,
            args,
            result,
            returned,
            remarks: &[],
            dumps: &[],
            cwd,
        };
        Syscall {
            call,
            registers: &[0; 6],
            took,
            outcome,
            ip,
            spent,
            is_tallied,
        }
    }

    fn keep_fault(&mut self, fault: &Fault<'_>) -> Shell {
        let Fault {
            address,
            ip,
            is_major,
            took,
            mapping,
        } = *fault;
        match mapping {
            Some((Mapping::File(file), _)) => self.data = file.identity().into(),
            Some((Mapping::Named(name), _)) => name.clone_into(&mut self.data),
            None => {}
        }
        let is_file = matches!(mapping, Some((Mapping::File(_), _)));
        let mapping = mapping.map(|(_, offset)| (Mapping::Named(&[]), offset));
        Shell::Fault(
            Fault {
                address,
                ip,
                is_major,
                took,
                mapping,
            },
            is_file,
        )
    }

    pub fn send(&self, sink: &mut impl EventSink) -> Result<()> {
        let Some((bare, shell)) = &self.shell else {
            return Ok(());
        };
        let mut send = |kind: Kind<'_>| {
            sink.event(&Event {
                task: self.task.as_ref(),
                stack: self.stack.as_ref(),
                kind,
                ..*bare
            })
        };
        let args = Values {
            nodes: &self.nodes,
            data: &self.data,
        };
        let whole = |syscall: &Syscall<'static>| {
            let call = Call {
                name: &self.name,
                args,
                remarks: &self.remarks,
                dumps: &self.dumps,
                ..syscall.call
            };
            Syscall {
                call,
                registers: &self.registers,
                ..*syscall
            }
        };
        match (shell, bare.kind) {
            (Shell::Syscall(syscall), _) => send(Kind::Syscall(&whole(syscall))),
            (Shell::Blocked(syscall), _) => send(Kind::Blocked(&whole(syscall))),
            (Shell::Signal(signal), _) => send(Kind::Signal(&Signal {
                info: signal.info.map(|_| args),
                ..*signal
            })),
            (Shell::Wait(wait), _) => send(Kind::Wait(wait)),
            (Shell::Fault(fault, is_file), _) => {
                let file = OpenFile::parse(&self.data).filter(|_| *is_file);
                let mapping = file.map_or(Mapping::Named(&self.data), Mapping::File);
                send(Kind::Fault(&Fault {
                    mapping: fault.mapping.map(|(_, offset)| (mapping, offset)),
                    ..*fault
                }))
            }
            (Shell::Plain, Kind::Exec { former, .. }) => send(Kind::Exec {
                path: &self.data,
                former,
            }),
            (Shell::Plain, Kind::Sample(sample)) => send(Kind::Sample(Sample {
                event: &self.name,
                ..sample
            })),
            (Shell::Plain, kind) => send(kind),
        }
    }
}
