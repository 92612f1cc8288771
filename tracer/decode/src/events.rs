//! Decodes a joined record into an event. No state is kept between records.
//!
//! Each function that returns an `Option` returns `None` for a damaged record.

use std::{os::unix::process::ExitStatusExt, process::ExitStatus};

use rtrace_ebpf::exit_wakeup::EXIT_WAKEUP;
use rtrace_ebpf::record::{
    self, Fork, Header, Identity, Tally, TallyKey, exit_flag, fault_flag, kind, sample_flag,
    signal_flag, uring_flag, wait_flag, waker,
};
use zerocopy::{FromBytes, transmute};

use super::{
    calls, current_task, facts,
    join::JoinedRecord,
    probe::{self, Description, decode_function},
};
use rtrace_model::{
    Access, Comm, Detail, Errno, Event, EventType, Exit, Fact, Fault, Fd, Finding, Function,
    HeapChange, Kind, Lost, Mapping, Nanos, Pid, Plaintext, Probe, Record, Run, RuntimeTask,
    STEPS_KIND, Sample, Signal, Tallied, Task, TaskState, Tid, Uring, VmExit, Wait, Waker,
};
use rtrace_syscall::{Decoder, pieces};

const TASK_INTERRUPTIBLE: u32 = 0x1;
const TASK_STOPPED_OR_TRACED: u32 = 0x4 | 0x8;

/// Decodes joined records. It holds only settings and scratch buffers, so several decoders can work
/// on one trace in parallel.
pub struct RecordDecoder {
    run: Run,
    detail: Detail,
    has_tasks: bool,
    arguments: Decoder,
    probe: Probe,
    function: Function,
}

impl RecordDecoder {
    pub fn new(run: &Run, detail: Detail) -> Self {
        Self {
            run: run.clone(),
            has_tasks: run.sources.is_some_and(|it| it.current_tasks),
            arguments: Decoder::new(detail.clone()).for_kernel(&run.kernel),
            probe: Probe::default(),
            function: Function::default(),
            detail,
        }
    }

    /// Creates a decoder with the same settings, for another thread.
    pub fn another(&self) -> Self {
        Self::new(&self.run, self.detail.clone())
    }

    /// Finds which pieces of a syscall record the decoder uses. Returns the record's body without
    /// its pieces, all of the call's pieces, and the sorted offsets of the pieces that were used.
    pub fn pieces_read<'a>(
        &mut self,
        joined: &JoinedRecord<'a>,
    ) -> Option<(&'a [u8], &'a [u8], Vec<u32>)> {
        let (body, (.., own)) = (joined.record.body, calls::split(joined.record)?);
        let (_, raw) = calls::raw(joined.record, joined.pieces, &self.run)?;
        let read = self.arguments.pieces_read(&raw);
        Some((&body[..body.len() - own.len()], raw.pieces, read))
    }

    /// Calls `take` with the decoded event. Returns `None` if the record is damaged or of an
    /// unknown kind.
    #[inline]
    pub fn decode<T>(
        &mut self,
        joined: &JoinedRecord<'_>,
        take: impl FnOnce(&Event<'_>) -> T,
    ) -> Option<T> {
        let (record, header) = (joined.record, &joined.record.header);
        let runtime_task = self.has_tasks.then(|| runtime_task(joined)).flatten();
        // `began` is 0 if the event has no duration, or its start was not seen.
        let send = |began: u64, task: Option<&Task>, kind: Kind<'_>| {
            let ended = record.time();
            let began = if began == 0 { ended } else { Nanos(began) };
            Some(take(&Event {
                began,
                ended,
                wall: joined.clock.at(began),
                task,
                kind,
                stack: record.stack,
                runtime_task: runtime_task.as_ref(),
            }))
        };
        let task = joined.task;
        let in_user_code = match joined.format.map(|it| &**it) {
            Some(Description::Function(format)) => Some(format),
            Some(Description::Tracepoint(_)) | None => None,
        };
        let Some(event_type) = EventType::of_record(header.kind) else {
            return match header.kind {
                kind::PLACE => send(0, task, Kind::Fact(Fact::TaskExists)),
                Finding::KIND => {
                    let finding = serde_json::from_slice(record.body).ok()?;
                    send(
                        0,
                        Some(&Task::from(&header.task)),
                        Kind::Fact(Fact::Finding(&finding)),
                    )
                }
                kind::LOST => send(0, None, Kind::Lost(Lost::of_record(record)?)),
                kind::COMMAND_LINE => send(
                    0,
                    None,
                    Kind::Fact(Fact::Process(facts::command_line(record)?)),
                ),
                kind::CPU_TIME => {
                    send(0, None, Kind::Fact(Fact::Process(facts::cpu_time(record)?)))
                }
                EXIT_WAKEUP => {
                    let fact = facts::exit_wakeup(record, self.run.abi)?;
                    send(0, None, Kind::Fact(Fact::Process(fact)))
                }
                STEPS_KIND => send(0, None, Kind::Fact(Fact::RequestSteps(record.body))),
                kind::INTERVAL => send(0, None, Kind::Fact(Fact::IntervalEnd)),
                kind::TALLY => {
                    let (task, tallied) = tallied(record, &self.run)?;
                    let of_function = in_user_code
                        .map(|format| Kind::Fact(Fact::FunctionTally(&format.name, tallied)));
                    send(
                        0,
                        Some(&task),
                        of_function.unwrap_or(Kind::Fact(Fact::CallTally(tallied))),
                    )
                }
                kind::FUNCTION_ENTRY => {
                    decode_function(record, in_user_code?, &mut self.function)?;
                    send(0, task, Kind::Fact(Fact::FunctionEntry(&self.function)))
                }
                _ => None,
            };
        };
        match event_type {
            EventType::Syscall | EventType::Blocked => {
                let (began, raw) = calls::raw(record, joined.pieces, &self.run)?;
                let syscall = calls::syscall(record, began, &raw, &mut self.arguments);
                let kind = match event_type == EventType::Blocked {
                    true => Kind::Blocked(&syscall),
                    false => Kind::Syscall(&syscall),
                };
                send(began, task, kind)
            }
            EventType::Signal => {
                let signal = signal(record, &mut self.arguments)?;
                send(0, task, Kind::Signal(&signal))
            }
            EventType::Fork => {
                let (child, _) = record.split::<Fork>()?;
                let (pid, tid) = (Pid(child.child_pid), Tid(child.child_tid));
                send(0, task, Kind::Fork { pid, tid })
            }
            EventType::Exec => {
                let path = record.body.split(|byte| *byte == 0).next()?;
                let former = (header.code != header.task.tid).then_some(Tid(header.code));
                send(0, task, Kind::Exec { path, former })
            }
            EventType::Exit => send(0, task, Kind::Exit(exit(record)?)),
            EventType::Wait => {
                let (began, wait) = wait(record)?;
                send(began, task, Kind::Wait(&wait))
            }
            EventType::Fault => {
                let (began, fault) = fault(record)?;
                send(began, task, Kind::Fault(&fault))
            }
            EventType::Sample => send(0, task, Kind::Sample(sample(record, &self.run)?)),
            EventType::Uring => {
                let (began, operation) = uring(record)?;
                send(began, task, Kind::Uring(operation))
            }
            EventType::Probe => match &**joined.format? {
                Description::Tracepoint(format) => {
                    probe::decode(record, format, &mut self.probe)?;
                    send(
                        0,
                        task.filter(|_| self.probe.context.is_none()),
                        Kind::Probe(&self.probe),
                    )
                }
                Description::Function(format) => {
                    decode_function(record, format, &mut self.function)?;
                    send(0, task, Kind::Probe(&self.function.call))
                }
            },
            EventType::Function => {
                let entered = decode_function(record, in_user_code?, &mut self.function)?;
                send(entered, task, Kind::Function(&self.function))
            }
            EventType::Heap => {
                let (began, change) = HeapChange::of_record(record)?;
                send(began, task, Kind::Heap(change))
            }
            EventType::VmExit => {
                let (record::VmExit { left }, reason) = record.split()?;
                let exit = VmExit {
                    reason: str::from_utf8(reason).ok()?,
                    vcpu: Some(header.code).filter(|it| *it != u32::MAX),
                    is_resumed: left != 0,
                };
                send(left, task, Kind::VmExit(exit))
            }
            EventType::Plaintext => {
                let plaintext = Plaintext::of_record(record)?;
                send(0, task, Kind::Fact(Fact::Plaintext(&plaintext)))
            }
            EventType::Request | EventType::Task => None,
        }
    }
}

fn runtime_task(joined: &JoinedRecord<'_>) -> Option<RuntimeTask> {
    match joined.record.header.kind {
        kind::CALL | kind::BLOCKED => {
            current_task::of_call(joined.pieces.unwrap_or(calls::split(joined.record)?.2))
        }
        kind::WAIT | kind::SAMPLE | kind::PLAINTEXT => current_task::decode(joined.pieces?),
        _ => None,
    }
}

fn signal<'a>(record: &Record<'a>, decoder: &'a mut Decoder) -> Option<Signal<'a>> {
    let (header, (info, rest)) = (&record.header, record.body.split_first_chunk::<48>()?);
    let [_, _, code, _, sender, ..]: [i32; 12] = transmute!(*info);
    let has_details = header.flags & signal_flag::NO_DETAILS == 0;
    let has_sender = matches!(
        code,
        libc::SI_USER | libc::SI_QUEUE | libc::SI_TKILL | libc::SI_MESGQ
    ) || (header.code == libc::SIGCHLD as u32
        && (libc::CLD_EXITED..=libc::CLD_CONTINUED).contains(&code));
    let is_known = header.flags & signal_flag::NESTED == 0 && sender > 0;
    let name = rest.first_chunk().copied().map(Comm);
    Some(Signal {
        number: header.code,
        info: has_details.then(|| decoder.signal(info)),
        sender: (has_details && has_sender).then(|| is_known.then_some(Pid(sender as u32))),
        sender_comm: name.filter(|it| has_sender && !it.bytes().is_empty()),
        is_oom_kill: header.flags & signal_flag::OOM_KILL != 0,
        is_ignored: header.flags & signal_flag::IGNORED != 0,
    })
}

fn exit(record: &Record<'_>) -> Option<Exit> {
    let (record::Exit { successor, .. }, _) = record.split()?;
    Some(Exit {
        status: ExitStatus::from_raw(record.header.code as i32),
        successor: (successor != 0).then_some(Tid(successor)),
        ends_process: record.header.flags & exit_flag::LAST != 0,
    })
}

/// Returns the time at which the task left the CPU, and the wait.
fn wait(record: &Record<'_>) -> Option<(u64, Wait)> {
    let (body, rest) = record.split::<record::Wait>()?;
    let Header { flags, code, .. } = record.header;
    let woken = match body.woken {
        0 if flags & wait_flag::UNFINISHED != 0 => Some(record.time()),
        0 => None,
        woken => Some(Nanos(woken)),
    };
    let runnable = woken.map(|woken| record.time() - woken);
    let throttled = rest.first_chunk().map_or(0, |it| u64::from_le_bytes(*it));
    let rival = rest.get(size_of::<u64>()..).unwrap_or_default();
    let is_timer = flags & wait_flag::TIMER != 0;
    let wait = Wait {
        state: match code {
            0 => TaskState::Preempted,
            _ if code & TASK_STOPPED_OR_TRACED != 0 => TaskState::Stopped,
            _ if code & TASK_INTERRUPTIBLE != 0 => TaskState::Sleeping,
            _ => TaskState::Uninterruptible,
        },
        blocked: woken.unwrap_or(record.time()) - Nanos(body.left),
        runnable,
        throttled: Nanos(throttled).min(runnable.unwrap_or_default()),
        // The process may not have had most of the part of the wait that is left after a cut.
        ran_instead: Identity::read_from_prefix(rival)
            .ok()
            .filter(|_| flags & wait_flag::UNFINISHED == 0)
            .map(|(process, _)| Task::from(&process)),
        waker: match flags & wait_flag::WAKER {
            waker::TASK => Some(Waker::Task(Task::from(&body.waker))),
            waker::INTERRUPT if is_timer => Some(Waker::Timer { is_soft: false }),
            waker::SOFT_INTERRUPT if is_timer => Some(Waker::Timer { is_soft: true }),
            waker::INTERRUPT => Some(Waker::Interrupt),
            waker::SOFT_INTERRUPT => Some(Waker::SoftInterrupt),
            _ => None,
        },
        interrupted: (flags & (wait_flag::WAKER | wait_flag::HOSTED)
            == waker::SOFT_INTERRUPT | wait_flag::HOSTED)
            .then(|| Task::from(&body.waker)),
        is_cut: flags & (wait_flag::BEGAN_EARLIER | wait_flag::UNFINISHED) != 0,
        is_unfinished: flags & wait_flag::UNFINISHED != 0,
    };
    Some((body.left, wait))
}

/// Returns the fault's start time, and the fault.
fn fault<'a>(record: &Record<'a>) -> Option<(u64, Fault<'a>)> {
    let (fault, rest) = record.split::<record::Fault>()?;
    let has = |flag| record.header.flags & flag != 0;
    let piece = pieces(rest).next();
    let mapping = match piece.and_then(|piece| piece.file()) {
        Some(file) => Mapping::File(file),
        None if has(fault_flag::HEAP) => Mapping::Named(b"[heap]"),
        None if has(fault_flag::STACK) => Mapping::Named(b"[stack]"),
        None if has(fault_flag::SPECIAL) => {
            let name = piece
                .map(|piece| piece.bytes)
                .filter(|name| name.starts_with(b"["));
            Mapping::Named(name.unwrap_or(b"[kernel]"))
        }
        None => Mapping::Named(b"[anon]"),
    };
    let event = Fault {
        address: fault.address,
        ip: fault.ip,
        is_major: has(fault_flag::MAJOR),
        took: (fault.began != 0).then(|| record.time() - Nanos(fault.began)),
        mapping: has(fault_flag::MAPPED).then_some((mapping, fault.offset)),
        access: match record.header.flags & fault_flag::ACCESS {
            fault_flag::READ => Some(Access::Read),
            fault_flag::WRITE => Some(Access::Write),
            fault_flag::EXECUTE => Some(Access::Execute),
            _ => None,
        },
        is_stack: has(fault_flag::STACK | fault_flag::THREAD_STACK),
    };
    Some((fault.began, event))
}

fn sample<'a>(record: &Record<'_>, run: &'a Run) -> Option<Sample<'a>> {
    let (record::Sample { ip, period }, _) = record.split()?;
    let source = record.header.flags & sample_flag::EVENT;
    Some(Sample {
        event: run.sampled.get(usize::from(source))?,
        source,
        is_in_guest: record.header.flags & sample_flag::GUEST != 0,
        ip,
        period,
        cpu: record.header.code,
    })
}

/// Returns the operation's submission time, and the operation.
fn uring(record: &Record<'_>) -> Option<(u64, Uring)> {
    let (body, _) = record.split::<record::Uring>()?;
    let has = |flag| record.header.flags & flag != 0;
    let operation = Uring {
        opcode: record.header.code,
        fd: Fd(body.fd),
        is_fixed_file: has(uring_flag::FIXED_FILE),
        user_data: body.user_data,
        result: (!has(uring_flag::UNSEEN)).then_some(body.result),
        has_more: has(uring_flag::MORE),
    };
    Some((body.submitted, operation))
}

/// Decodes a tally. The task is meaningful only if calls were counted per thread.
fn tallied(record: &Record<'_>, run: &Run) -> Option<(Task, Tallied)> {
    let (key, rest) = record.split::<TallyKey>()?;
    let (tally, _) = Tally::read_from_prefix(rest).ok()?;
    let (abi, number) = calls::identify(run, key.flags as u16, key.number);
    let tallied = Tallied {
        abi,
        number,
        errno: (key.errno != 0).then_some(Errno(key.errno)),
        bucket: key.bucket,
        calls: tally.calls,
        total: Nanos(tally.total),
        longest: Nanos(tally.longest),
    };
    Some((Task::from(&tally.task), tallied))
}
