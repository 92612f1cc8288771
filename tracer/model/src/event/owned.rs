//! A copy of an event that can outlive its record.

use anyhow::Result;

use crate::{
    Call, Dump, Event, Fact, Fault, Function, Kind, Mapping, Node, OpenFile, PairedRequest, Probe,
    RuntimeTask, Sample, Signal, Stack, Syscall, Task, Tid, Values, VmExit, Wait,
};

/// An event with its own copy of everything that it borrowed. Storing another event reuses the
/// buffers.
#[derive(Default)]
pub struct OwnedEvent {
    /// The event, with every borrowed part left empty. `None` if no event is stored.
    fixed: Option<(Event<'static>, OwnedKind)>,
    task: Option<Task>,
    stack: Option<Stack>,
    runtime_task: Option<Box<RuntimeTask>>,
    name: String,
    registers: [u64; 6],
    data: Vec<u8>,
    nodes: Vec<Node>,
    remarks: Vec<Node>,
    dumps: Vec<Dump>,
}

enum OwnedKind {
    /// A kind that borrows nothing, and so is stored in the event itself.
    Plain,
    /// The thread's former id. The path is in `data`.
    Exec(Option<Tid>),
    Sample(Sample<'static>),
    VmExit(VmExit<'static>),
    Syscall(Syscall<'static>),
    Blocked(Syscall<'static>),
    Signal(Signal<'static>),
    Wait(Wait),
    Probe(Probe),
    Function(Function),
    Request(PairedRequest),
    /// The flag is true if `data` holds an encoded [`OpenFile`], and false if it holds a name.
    Fault(Fault<'static>, bool),
}

const NO_VALUES: Values<'static> = Values {
    nodes: &[],
    data: &[],
};

impl OwnedEvent {
    /// Stores a copy of `event`, replacing the previous one. A loss or a fact leaves this empty.
    pub fn keep(&mut self, event: &Event<'_>) {
        let mut kind = Kind::Fact(Fact::IntervalEnd);
        let mut plain = |own| {
            kind = own;
            OwnedKind::Plain
        };
        let owned = match event.kind {
            Kind::Syscall(syscall) => OwnedKind::Syscall(self.keep_call(syscall)),
            Kind::Blocked(syscall) => OwnedKind::Blocked(self.keep_call(syscall)),
            Kind::Signal(&Signal {
                number,
                info,
                sender,
                sender_comm,
                is_oom_kill,
                is_ignored,
            }) => {
                let info = info.map(|values| self.keep_values(values));
                OwnedKind::Signal(Signal {
                    number,
                    info,
                    sender,
                    sender_comm,
                    is_oom_kill,
                    is_ignored,
                })
            }
            Kind::Wait(wait) => OwnedKind::Wait(wait.clone()),
            Kind::Probe(probe) => OwnedKind::Probe(probe.clone()),
            Kind::Function(function) => OwnedKind::Function(function.clone()),
            Kind::Request(request) => OwnedKind::Request(request.clone()),
            Kind::Heap(change) => plain(Kind::Heap(change)),
            Kind::Fault(fault) => self.keep_fault(fault),
            Kind::Exec { path, former } => {
                path.clone_into(&mut self.data);
                OwnedKind::Exec(former)
            }
            Kind::Sample(sample) => {
                sample.event.clone_into(&mut self.name);
                OwnedKind::Sample(Sample {
                    event: "",
                    source: sample.source,
                    is_in_guest: sample.is_in_guest,
                    ip: sample.ip,
                    period: sample.period,
                    cpu: sample.cpu,
                })
            }
            Kind::VmExit(exit) => {
                exit.reason.clone_into(&mut self.name);
                OwnedKind::VmExit(VmExit {
                    reason: "",
                    vcpu: exit.vcpu,
                    is_resumed: exit.is_resumed,
                })
            }
            Kind::Fork { pid, tid } => plain(Kind::Fork { pid, tid }),
            Kind::Exit(exit) => plain(Kind::Exit(exit)),
            Kind::Uring(operation) => plain(Kind::Uring(operation)),
            Kind::Lost(_) | Kind::Fact(_) => {
                self.fixed = None;
                return;
            }
        };
        let bare = Event {
            began: event.began,
            ..Event::about_the_trace(event.ended, event.wall, kind)
        };
        self.fixed = Some((bare, owned));
        self.task = event.task.cloned();
        self.stack = event.stack.cloned();
        self.runtime_task = event.runtime_task.copied().map(Box::new);
    }

    fn keep_values(&mut self, values: Values<'_>) -> Values<'static> {
        values.nodes.clone_into(&mut self.nodes);
        values.data.clone_into(&mut self.data);
        // Without shrinking, occasional long calls would in time enlarge every reused `OwnedEvent`.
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
            tampering,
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
            tampering,
        }
    }

    fn keep_fault(&mut self, fault: &Fault<'_>) -> OwnedKind {
        let Fault {
            address,
            ip,
            is_major,
            took,
            mapping,
            access,
            is_stack,
        } = *fault;
        match mapping {
            Some((Mapping::File(file), _)) => self.data = file.identity().into(),
            Some((Mapping::Named(name), _)) => name.clone_into(&mut self.data),
            None => {}
        }
        let is_file = matches!(mapping, Some((Mapping::File(_), _)));
        let mapping = mapping.map(|(_, offset)| (Mapping::Named(&[]), offset));
        OwnedKind::Fault(
            Fault {
                address,
                ip,
                is_major,
                took,
                mapping,
                access,
                is_stack,
            },
            is_file,
        )
    }

    /// Calls `take` with the stored event, if there is one.
    pub fn replay(&self, take: impl FnOnce(&Event<'_>) -> Result<()>) -> Result<()> {
        let Some((bare, owned)) = &self.fixed else {
            return Ok(());
        };
        let send = |kind: Kind<'_>| {
            take(&Event {
                task: self.task.as_ref(),
                stack: self.stack.as_ref(),
                runtime_task: self.runtime_task.as_deref(),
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
        match owned {
            OwnedKind::Plain => send(bare.kind),
            OwnedKind::Syscall(syscall) => send(Kind::Syscall(&whole(syscall))),
            OwnedKind::Blocked(syscall) => send(Kind::Blocked(&whole(syscall))),
            OwnedKind::Signal(signal) => send(Kind::Signal(&Signal {
                info: signal.info.map(|_| args),
                ..*signal
            })),
            OwnedKind::Wait(wait) => send(Kind::Wait(wait)),
            OwnedKind::Probe(probe) => send(Kind::Probe(probe)),
            OwnedKind::Function(function) => send(Kind::Function(function)),
            OwnedKind::Request(request) => send(Kind::Request(request)),
            OwnedKind::Fault(fault, is_file) => {
                let file = OpenFile::parse(&self.data).filter(|_| *is_file);
                let mapping = file.map_or(Mapping::Named(&self.data), Mapping::File);
                send(Kind::Fault(&Fault {
                    mapping: fault.mapping.map(|(_, offset)| (mapping, offset)),
                    ..*fault
                }))
            }
            OwnedKind::VmExit(exit) => send(Kind::VmExit(VmExit {
                reason: &self.name,
                ..*exit
            })),
            OwnedKind::Exec(former) => send(Kind::Exec {
                path: &self.data,
                former: *former,
            }),
            OwnedKind::Sample(sample) => send(Kind::Sample(Sample {
                event: &self.name,
                ..*sample
            })),
        }
    }
}
