//! Feeds made-up events to a sink.

use std::{ops::Range, os::unix::process::ExitStatusExt, process::ExitStatus};

use anyhow::Result;

use super::{
    calls::{SketchedCall, call},
    files::{SketchedFile, file},
    profiles::stack,
};
use rtrace_model::{
    Abi, CallOutcome, CallTime, Comm, Event, EventSink, EventType, Exit, Fact, Fault, Finding,
    Kind, LossCause, Lost, Mapping, Nanos, PairedRequest, Pid, Run, RuntimeTask, Sample, Stack,
    StopTrace, Syscall, Tampering, Task, TaskLabel, TaskRuntime, TaskState, Tid, Wait,
};

pub const fn ms(milliseconds: u64) -> Nanos {
    Nanos(milliseconds * 1_000_000)
}

/// A thread named `app`.
pub fn thread(pid: u32, tid: u32) -> Task {
    Task {
        pid: Pid(pid),
        tid: Tid(tid),
        comm: Comm(*b"app\0\0\0\0\0\0\0\0\0\0\0\0\0"),
        ..Task::default()
    }
}

/// A run that begins at time 0.
pub fn run() -> Run {
    Run {
        id: String::new(),
        host: String::new(),
        kernel: String::new(),
        abi: Abi::X86_64,
        began: Nanos(0),
        wall: Nanos(0),
        sampled: Vec::new(),
        tracepoints: Vec::new(),
        sources: None,
    }
}

/// Gives `sink` the events that `script` describes, and ends the trace at `end`.
pub fn play(mut sink: impl EventSink, end: u64, script: impl FnOnce(&mut Trace<'_>)) {
    script(&mut Trace {
        sink: &mut sink,
        stack: None,
        task: None,
        is_stopped: false,
    });
    sink.finish(ms(end), ms(end)).expect("the sink finishes");
}

/// Each method sends its events at once. As in a real trace, send them in the order of their ends.
pub struct Trace<'a> {
    sink: &'a mut dyn EventSink,
    stack: Option<Stack>,
    task: Option<RuntimeTask>,
    /// The sink has ended the trace with [`StopTrace`].
    is_stopped: bool,
}

impl Trace<'_> {
    /// Gives the next event a stack: function names separated by `;`, outermost first.
    pub fn at(&mut self, functions: &str) -> &mut Self {
        self.stack = Some(stack(functions.split(';')));
        self
    }

    /// The events that `script` sends are those of a runtime's task.
    pub fn in_task(&mut self, runtime: TaskRuntime, id: u64, script: impl FnOnce(&mut Self)) {
        let own = TaskLabel::new(runtime, id, 0, None);
        self.task = own.map(|own| RuntimeTask {
            runtime,
            own,
            related: None,
        });
        script(self);
        self.task = None;
    }

    /// The thread is traced from this time on.
    pub fn attach(&mut self, task: &Task, time: u64) {
        self.send(Some(task), time..time, Kind::Fact(Fact::TaskExists));
    }

    /// A syscall that returns, preceded by its off-CPU interval if it has one.
    pub fn call(&mut self, task: &Task, span: Range<u64>, call: SketchedCall) {
        let outcome = match call.result {
            0.. => CallOutcome::Succeeded,
            _ => CallOutcome::Failed,
        };
        self.whole_call(task, span, &call, outcome);
    }

    /// Reports that a syscall has been in progress for `span`, and has not returned yet.
    pub fn in_call(&mut self, task: &Task, span: Range<u64>, call: SketchedCall) {
        let syscall = syscall(&span, &call, CallOutcome::Unfinished);
        self.send(Some(task), span, Kind::Blocked(&syscall));
    }

    /// A syscall that sleeps for all of `span`, and is still asleep when the trace ends.
    pub fn hang(&mut self, task: &Task, span: Range<u64>, call: SketchedCall) {
        let call = call.blocked(span.end - span.start);
        self.whole_call(task, span, &call, CallOutcome::Detached);
    }

    /// The thread creates an epoll instance as descriptor 3, and has it watch these descriptors.
    pub fn watch(&mut self, task: &Task, time: u64, watched: &[(i32, &SketchedFile)]) {
        let epoll = file("epoll");
        self.call(task, time..time, call("epoll_create1").opening(3, &epoll));
        for &(fd, file) in watched {
            let add = call("epoll_ctl").on(3, &epoll).with("op", 1).on(fd, file);
            self.call(task, time..time, add.with("data", fd as u64));
        }
    }

    /// The thread sleeps for all of `span` in the instance that [`Self::watch`] made, which then
    /// reports that `ready` can be read.
    pub fn poll(&mut self, task: &Task, span: Range<u64>, ready: i32, sender: &Task) {
        self.poll_for(-1, task, span, ready, sender);
    }

    /// Like [`Self::poll`], with a timeout in milliseconds.
    pub fn poll_for(
        &mut self,
        timeout: i32,
        task: &Task,
        span: Range<u64>,
        ready: i32,
        sender: &Task,
    ) {
        let wait = call("epoll_wait").on(3, &file("epoll")).with("events", 1);
        let wait = wait
            .with("maxevents", 64)
            .with("timeout", timeout as u64)
            .with("data", ready as u64)
            .returning(1);
        self.call(
            task,
            span.clone(),
            wait.blocked(span.end - span.start).woken_during(sender),
        );
    }

    pub fn preempt(&mut self, task: &Task, span: Range<u64>) {
        let wait = wait(TaskState::Preempted, 0, span.end - span.start);
        self.send(Some(task), span, Kind::Wait(&wait));
    }

    /// The thread waits for a CPU for all of `span`, and its cgroup is throttled for `throttled` ms.
    pub fn throttle(&mut self, task: &Task, span: Range<u64>, throttled: u64) {
        let wait = Wait {
            throttled: ms(throttled),
            ..wait(TaskState::Preempted, 0, span.end - span.start)
        };
        self.send(Some(task), span, Kind::Wait(&wait));
    }

    /// A major page fault in user code, which waits for the disk for its first `blocked` ms.
    pub fn major_fault(&mut self, task: &Task, span: Range<u64>, blocked: u64, on: &SketchedFile) {
        let wait = wait(TaskState::Uninterruptible, blocked, 0);
        self.send(
            Some(task),
            span.start..span.start + blocked,
            Kind::Wait(&wait),
        );
        let fault = Fault {
            address: 0,
            ip: 0,
            is_major: true,
            took: Some(ms(span.end - span.start)),
            mapping: Some((Mapping::File(on.parsed()), 0)),
            access: None,
            is_stack: false,
        };
        self.send(Some(task), span, Kind::Fault(&fault));
    }

    /// A CPU sample in user code.
    pub fn sample(&mut self, task: &Task, time: u64) {
        self.sample_for(task, time, Nanos(1));
    }

    /// A CPU sample in user code, which stands for `period` of CPU time.
    pub fn sample_for(&mut self, task: &Task, time: u64, period: Nanos) {
        let sample = Sample {
            event: "cpu-clock",
            source: 0,
            is_in_guest: false,
            ip: 0,
            period: period.0,
            cpu: 0,
        };
        self.send(Some(task), time..time, Kind::Sample(sample));
    }

    pub fn fork(&mut self, parent: &Task, time: u64, child: &Task) {
        let (pid, tid) = (child.pid, child.tid);
        self.send(Some(parent), time..time, Kind::Fork { pid, tid });
    }

    /// The thread calls exec. If it is not the main thread, that one exits and gives it its tid.
    pub fn exec(&mut self, task: &Task, time: u64) {
        let main = thread(task.pid.0, task.pid.0);
        let former = (task.tid != main.tid).then_some(task.tid);
        if former.is_some() {
            self.end_thread(&main, time, 0, former);
        }
        let path = b"/bin/app";
        self.send(Some(&main), time..time, Kind::Exec { path, former });
    }

    /// The thread exits. The exit of a main thread ends its process.
    pub fn exit(&mut self, task: &Task, time: u64) {
        self.end_thread(task, time, 0, None);
    }

    pub fn kill(&mut self, task: &Task, time: u64, signal: i32) {
        self.end_thread(task, time, signal, None);
    }

    /// What the inspection of `/proc` showed about a thread.
    pub fn find(&mut self, task: &Task, time: u64, finding: Finding) {
        self.send(Some(task), time..time, Kind::Fact(Fact::Finding(&finding)));
    }

    /// A full ring buffer has dropped `count` events.
    pub fn lose(&mut self, time: u64, kind: EventType, count: u64) {
        let cause = LossCause::Full;
        self.send(None, time..time, Kind::Lost(Lost { kind, count, cause }));
    }

    /// The recording is truncated here.
    pub fn cut_off(&mut self, time: u64) {
        self.send(None, time..time, Kind::Lost(Lost::CUT_OFF));
    }

    /// Tells the sink that all events up to `time` have come.
    pub fn pause(&mut self, time: u64) {
        self.sink.pause(ms(time)).expect("the sink takes a pause");
    }

    fn end_thread(&mut self, task: &Task, time: u64, status: i32, successor: Option<Tid>) {
        let exit = Exit {
            status: ExitStatus::from_raw(status),
            successor,
            ends_process: task.pid.0 == task.tid.0 && successor.is_none(),
        };
        self.send(Some(task), time..time, Kind::Exit(exit));
    }

    fn whole_call(
        &mut self,
        task: &Task,
        span: Range<u64>,
        call: &SketchedCall,
        outcome: CallOutcome,
    ) {
        let stack = self.stack.take();
        let off_cpu = call.blocked + call.runnable;
        assert!(
            span.start + off_cpu <= span.end,
            "the wait outlasts its syscall"
        );
        if off_cpu != 0 {
            let is_unfinished = outcome == CallOutcome::Detached;
            let wait = Wait {
                waker: call.waker.clone(),
                interrupted: call.interrupted.clone(),
                is_cut: is_unfinished,
                is_unfinished,
                ..wait(TaskState::Sleeping, call.blocked, call.runnable)
            };
            self.send(
                Some(task),
                span.start..span.start + off_cpu,
                Kind::Wait(&wait),
            );
        }
        self.stack = stack;
        let syscall = syscall(&span, call, outcome);
        self.send(Some(task), span, Kind::Syscall(&syscall));
    }

    fn send(&mut self, task: Option<&Task>, span: Range<u64>, kind: Kind<'_>) {
        let stack = self.stack.take();
        let event = Event {
            began: ms(span.start),
            ended: ms(span.end),
            wall: ms(span.start),
            task,
            kind,
            stack: stack.as_ref(),
            runtime_task: self.task.as_ref(),
        };
        if !self.is_stopped
            && let Err(error) = self.sink.event(&event)
        {
            assert!(error.is::<StopTrace>(), "{error}");
            self.is_stopped = true;
        }
    }
}

fn wait(state: TaskState, blocked: u64, runnable: u64) -> Wait {
    Wait {
        state,
        blocked: ms(blocked),
        runnable: Some(ms(runnable)),
        throttled: Nanos(0),
        ran_instead: None,
        waker: None,
        interrupted: None,
        is_cut: false,
        is_unfinished: false,
    }
}

fn syscall<'a>(span: &Range<u64>, call: &'a SketchedCall, outcome: CallOutcome) -> Syscall<'a> {
    Syscall {
        call: call.decoded(matches!(
            outcome,
            CallOutcome::Succeeded | CallOutcome::Failed
        )),
        registers: &call.registers,
        took: Some(ms(span.end - span.start)),
        outcome,
        ip: None,
        spent: CallTime {
            off_cpu: Some((ms(call.blocked), ms(call.runnable))),
            queued: call.queued.map(ms),
            ..CallTime::default()
        },
        is_tallied: false,
        tampering: Tampering::default(),
    }
}

/// A sink that keeps what an analysis passes on.
#[derive(Default)]
pub struct Collected {
    /// The type of each event, and the millisecond at which it ended.
    pub events: Vec<(EventType, u64)>,
    /// Each request, with the milliseconds at which it began and ended.
    pub requests: Vec<(Range<u64>, PairedRequest)>,
    pub losses: Vec<Lost>,
}

impl EventSink for &mut Collected {
    fn event(&mut self, event: &Event<'_>) -> Result<()> {
        let [began, ended] = [event.began, event.ended].map(|time| time.0 / ms(1).0);
        self.events
            .extend(event.kind.event_type().map(|kind| (kind, ended)));
        if let Kind::Request(request) = event.kind {
            self.requests.push((began..ended, request.clone()));
        } else if let Kind::Lost(lost) = event.kind {
            self.losses.push(lost);
        }
        Ok(())
    }

    fn finish(&mut self, _now: Nanos, _wall: Nanos) -> Result<()> {
        Ok(())
    }
}
