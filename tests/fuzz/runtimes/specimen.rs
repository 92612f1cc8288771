//! A real program that is stopped in the middle of its work, with the registers of its threads.

use std::{
    process::{Child, Command, Stdio},
    thread,
    time::Duration,
};

use rtrace_ebpf::{runtimes::InterpreterProcess, stack::Registers};
use rtrace_kernel::{mappings::mappings_of, processes::threads_of};
use rtrace_model::{Pid, Tid};
use rtrace_stacks::runtimes::InterpreterSetup;

/// How long the programs run before they are stopped, so that they can start and compile their code.
const RUNS_FOR: Duration = Duration::from_secs(15);

pub struct Specimen {
    pub line: String,
    pub pid: Pid,
    pub threads: Vec<StoppedThread>,
    pub interpreters: Vec<InterpreterProcess>,
    _process: Child,
}

pub struct StoppedThread {
    pub tid: Tid,
    pub registers: Registers,
    pub thread_pointer: u64,
    /// Go's current goroutine.
    pub task_register: u64,
}

impl Specimen {
    /// Runs each line of shell. The programs stay stopped, and are killed when this process ends.
    pub fn start_all(lines: &str) -> Vec<Self> {
        let start = |line| {
            let mut shell = Command::new("sh");
            shell.args(["-c", &format!("exec {line}")]);
            let process = shell.stdin(Stdio::piped()).stdout(Stdio::null()).spawn();
            (line, process.expect("the shell starts"))
        };
        let all = Vec::from_iter(lines.lines().map(start));
        thread::sleep(RUNS_FOR);
        all.into_iter()
            .map(|(line, process)| Self::stop(line, process))
            .collect()
    }

    fn stop(line: &str, process: Child) -> Self {
        let pid = Pid(process.id());
        let tids = threads_of(pid).expect("the program runs");
        let threads = Vec::from_iter(tids.into_iter().filter_map(stop));
        assert!(!threads.is_empty(), "{line} has ended, or cannot be traced");
        let mut finders = InterpreterSetup::new(false, None).finders(true, true);
        let mut interpreters = Vec::new();
        for mapped in mappings_of(pid, Tid(pid.0)) {
            finders.consider(pid, &mapped, |_, found| {
                interpreters.push(found);
                Ok(())
            });
        }
        Self {
            line: line.to_owned(),
            pid,
            threads,
            interpreters,
            _process: process,
        }
    }
}

fn stop(tid: Tid) -> Option<StoppedThread> {
    let id = tid.0.cast_signed();
    // SAFETY: the registers are integers, and they are all that these calls write to.
    let saved = unsafe {
        let mut saved: libc::user_regs_struct = std::mem::zeroed();
        let options = libc::PTRACE_O_EXITKILL as usize;
        let is_stopped = libc::ptrace(libc::PTRACE_SEIZE, id, 0_usize, options) == 0
            && libc::ptrace(libc::PTRACE_INTERRUPT, id, 0_usize, 0_usize) == 0
            && libc::waitpid(id, std::ptr::null_mut(), libc::__WALL) == id
            && libc::ptrace(libc::PTRACE_GETREGS, id, 0_usize, &raw mut saved) == 0;
        is_stopped.then_some(saved)?
    };
    Some(StoppedThread {
        tid,
        registers: Registers {
            ip: saved.rip,
            sp: saved.rsp,
            fp: saved.rbp,
            extra: saved.rbx,
        },
        thread_pointer: saved.fs_base,
        task_register: saved.r14,
    })
}
