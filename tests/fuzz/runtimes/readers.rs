//! Runs each reader of a runtime's memory on a stopped program.

use std::cell::RefCell;

use rtrace_ebpf::{
    record::{Header, Identity, kind::SAMPLE},
    runtimes::{
        InterpreterProcess,
        asyncio::{AsyncioSearch, AsyncioThread},
        go::{self, GoThread},
        python::{self, CodePart, PythonFrame, PythonHost},
        tasks::{TaskSearch, UserMemory},
    },
    stack::{STACK_LIMIT, Snapshot, kind},
};
use rtrace_kernel::{clock, mappings::Pins, memory, status::name_of};
use rtrace_model::Tid;
use rtrace_stacks::{
    StackTracker,
    runtimes::{self, InterpreterSetup, SuspendedTasks},
};
use zerocopy::{FromZeros, IntoBytes};

use super::specimen::{Specimen, StoppedThread};

/// The readers keep what they have learnt from files, since that is slow and is not fuzzed here.
pub struct Readers {
    stacks: StackTracker,
    tasks: SuspendedTasks,
}

impl Readers {
    pub fn new() -> Self {
        let mut stacks = StackTracker::new(Some(Pins::default()));
        let setup = InterpreterSetup::new(false, None);
        stacks.symbolizer().use_interpreters(&setup);
        let tasks = SuspendedTasks::default();
        Self { stacks, tasks }
    }

    /// Unwinds every thread, and returns how many frames are in the program's language.
    pub fn frames(&mut self, specimen: &Specimen) -> usize {
        // This drops what is known of the process's heap. Its mappings are then read from /proc.
        let cleared = header(specimen, Tid(specimen.pid.0), kind::SPACE_CLEARED);
        self.stacks.observe(&cleared, &[]);
        let threads = specimen.threads.iter();
        threads.map(|it| self.frames_of(specimen, it)).sum()
    }

    fn frames_of(&mut self, specimen: &Specimen, thread: &StoppedThread) -> usize {
        let header = header(specimen, thread.tid, kind::SNAPSHOT);
        for interpreter in &specimen.interpreters {
            if let InterpreterProcess::Python(process) = interpreter {
                let host = Host(header, RefCell::new(&mut self.stacks));
                python::walk(host, process, thread.thread_pointer);
            }
        }
        let mut bytes = vec![0; STACK_LIMIT as usize];
        let len = memory::read(thread.tid, thread.registers.sp, &mut bytes).unwrap_or(0);
        let snapshot = Snapshot {
            registers: thread.registers,
            len: len as u32,
            ..Snapshot::new_zeroed()
        };
        let body = [snapshot.as_bytes(), &bytes[..len]].concat();
        self.stacks.observe(&header, &body);
        let stack = self.stacks.take(
            &Header {
                kind: SAMPLE,
                ..header
            },
            0,
        );
        stack
            .frames()
            .iter()
            .filter(|it| it.language.is_some())
            .count()
    }

    /// How many tasks are waiting.
    pub fn waiting_tasks(&mut self, specimen: &Specimen) -> usize {
        let all = self.tasks.of(specimen.pid, &|| false).into_iter().flatten();
        let groups = all.flat_map(|it| it.groups).flatten();
        groups.map(|(_, count)| count as usize).sum()
    }
}

/// How many interpreter locks and awaited monitors there are.
pub fn locks(specimen: &Specimen) -> usize {
    let (main, mut count) = (Tid(specimen.pid.0), 0);
    for mut reader in runtimes::locks_of(specimen.pid, main) {
        count += reader.interpreter_locks(main).len();
        let threads = specimen.threads.iter();
        count += threads
            .filter_map(|it| reader.awaited_monitor(main, it.tid.0))
            .count();
    }
    count
}

/// How many threads are running a task.
pub fn current_tasks(specimen: &Specimen) -> usize {
    let has_task = |interpreter: &InterpreterProcess, thread: &StoppedThread| {
        let (memory, mut at) = (Memory(thread.tid), TaskSearch::new_zeroed());
        match *interpreter {
            InterpreterProcess::Python(_) => false,
            InterpreterProcess::Go { program, .. } => {
                let thread = GoThread {
                    thread_pointer: thread.thread_pointer,
                    task_register: thread.task_register,
                    id: thread.tid.0,
                };
                go::find(&memory, &program, &thread, &mut at.found)
            }
            InterpreterProcess::Asyncio(mut process) => AsyncioSearch {
                memory,
                process: &mut process,
                thread: &mut AsyncioThread::default(),
                thread_pointer: thread.thread_pointer,
                at: &mut at,
            }
            .run(),
        }
    };
    let threads = specimen.threads.iter();
    threads
        .filter(|thread| specimen.interpreters.iter().any(|it| has_task(it, thread)))
        .count()
}

fn header(specimen: &Specimen, tid: Tid, kind: u16) -> Header {
    let mut comm = [0; 16];
    let name = name_of(specimen.pid, tid).unwrap_or_default();
    comm[..name.len()].copy_from_slice(&name);
    let (pid, tid) = (specimen.pid.0, tid.0);
    Header {
        time: clock::now().0,
        task: Identity { pid, tid, comm },
        kind,
        flags: 0,
        code: SAMPLE.into(),
    }
}

struct Memory(Tid);

impl Memory {
    fn bytes(&self, address: u64, to: &mut [u8]) -> bool {
        let is_whole = memory::read(self.0, address, to).is_ok_and(|len| len == to.len());
        if !is_whole {
            to.fill(0);
        }
        is_whole
    }
}

impl UserMemory for Memory {
    fn read<const WORDS: usize>(&self, address: u64, to: &mut [u64; WORDS], len: u16) -> bool {
        self.bytes(
            address,
            &mut to.as_mut_bytes()[..usize::from(len).min(8 * WORDS)],
        )
    }
}

/// Gives the records of a Python thread's walk straight to the unwinder.
struct Host<'a>(Header, RefCell<&'a mut StackTracker>);

impl Host<'_> {
    fn send(&self, kind: u16, flags: u16, body: &[u8]) -> bool {
        let header = Header {
            kind,
            flags,
            ..self.0
        };
        self.1.borrow_mut().observe(&header, body);
        true
    }
}

impl PythonHost for Host<'_> {
    fn read<const WORDS: usize>(&self, address: u64, to: &mut [u64; WORDS], len: u16) -> bool {
        Memory(Tid(self.0.task.tid)).read(address, to, len)
    }

    fn was_sent(&self, _: u64) -> bool {
        false
    }

    fn note_sent(&self, _: u64) {}

    fn send_part(&self, part: &CodePart, address: u64) -> bool {
        let mut bytes = vec![0; part.len as usize];
        Memory(Tid(self.0.task.tid)).bytes(address, &mut bytes)
            && self.send(python::kind::CODE, 0, &[part.as_bytes(), &bytes].concat())
    }

    fn send_frame(&self, minor: u16, frame: &PythonFrame) -> bool {
        self.send(python::kind::FRAME, minor, frame.as_bytes())
    }
}
