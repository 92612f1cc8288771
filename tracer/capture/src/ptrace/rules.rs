//! What the tracing thread captures and injects for each syscall, and the seccomp filter for that.

use libc::sock_filter;
use rtrace_ebpf::plan::{CallPlan, NUMBERS, Plans, plan_flag};
use zerocopy::{FromZeros, IntoBytes};

use crate::{
    injection::Injections,
    settings::{CaptureSettings, StackCapture},
    targets::Follow,
};
use rtrace_kernel::ptrace::{CallEntry, REGISTERS_KEEP_CALL, filter_for};
use rtrace_model::Abi;

pub struct Rules {
    pub plans: Box<Plans>,

    pub sites: bool,
    pub picks_by_content: bool,
    pub shows_blocked: bool,
    /// The set of signals to show. Bit 0 is signal 1.
    pub signals: u64,
    pub stacks: bool,
    pub crash_stacks: bool,
    pub current_tasks: bool,
    pub command_lines: bool,
    pub cpu_times: bool,
    /// Only the starts and ends of processes are wanted, so tasks need not stop at syscalls.
    pub only_processes: bool,
    pub follow: Follow,
    pub injections: Injections,
}

impl Rules {
    pub fn new(settings: &CaptureSettings, follow: Follow) -> Self {
        let calls = settings.calls.as_ref();
        let mut plans = Plans::new_box_zeroed().expect("there is memory for the plans");
        if let Some(calls) = calls {
            plans.as_mut_bytes().copy_from_slice(calls.plans.as_bytes());
        }
        Self {
            plans,

            sites: calls.is_some_and(|it| it.sites),
            picks_by_content: settings.picks_by_content,
            shows_blocked: calls.is_some_and(|it| it.blocked),
            signals: settings.signals,
            stacks: settings.stacks == StackCapture::All,
            crash_stacks: settings.stacks == StackCapture::Crashes,
            current_tasks: settings.current_tasks,
            command_lines: settings.command_lines,
            cpu_times: settings.cpu_times,
            // Resuming a syscall needs its arguments, which without an entry stop must come from
            // the registers.
            only_processes: settings.only_processes && REGISTERS_KEEP_CALL,
            follow,
            injections: settings.injections.clone(),
        }
    }

    pub fn needs_mappings(&self) -> bool {
        self.stacks || self.current_tasks
    }

    pub fn plan(&self, entry: &CallEntry) -> CallPlan {
        self.plans.calls[usize::from(entry.is_compat)][(entry.number as usize).min(NUMBERS)]
    }

    pub fn is_wanted(&self, entry: &CallEntry) -> bool {
        self.plan(entry).flags & plan_flag::WANTED != 0
    }

    /// The seccomp filter that stops a task only at the syscalls that rtrace must see.
    pub fn filter(&self) -> Vec<sock_filter> {
        let [native, compat] = [false, true].map(|is_compat| {
            let plans = self.plans.calls[usize::from(is_compat)].iter().zip(0..);
            Vec::from_iter(plans.map(|(plan, number)| {
                let name = name_of(is_compat, number);
                plan.flags & plan_flag::WANTED != 0
                    || is_exec(name)
                    || is_clone(name)
                    || matches!(name, "seccomp" | "prctl")
                    || !REGISTERS_KEEP_CALL && can_be_disturbed(name)
                    || self.needs_mappings() && may_map_code(name, &[u64::MAX; 6])
            }))
        });
        filter_for([&native, &compat])
    }
}

pub fn abi_of(is_compat: bool) -> Option<Abi> {
    if is_compat {
        Abi::NATIVE.compat()
    } else {
        Some(Abi::NATIVE)
    }
}

/// The syscall's name, or "" for an unknown number.
pub fn name_of(is_compat: bool, number: u32) -> &'static str {
    abi_of(is_compat)
        .and_then(|abi| rtrace_syscall::lookup(abi, number))
        .map_or("", |row| row.name)
}

pub fn is_exec(name: &str) -> bool {
    matches!(name, "execve" | "execveat")
}

pub fn may_map_code(name: &str, args: &[u64; 6]) -> bool {
    match name {
        "mmap" | "mmap2" | "mprotect" | "pkey_mprotect" => args[2] & libc::PROT_EXEC as u64 != 0,
        _ => matches!(name, "mremap" | "shmat"),
    }
}

pub fn installs_filter(name: &str, args: &[u64; 6]) -> bool {
    match name {
        "seccomp" => args[0] as u32 == libc::SECCOMP_SET_MODE_FILTER,
        _ => name == "prctl" && args[0] as i32 == libc::PR_SET_SECCOMP,
    }
}

fn is_clone(name: &str) -> bool {
    matches!(name, "clone" | "clone3")
}

pub fn reads(name: &str) -> bool {
    matches!(
        name,
        "read"
            | "readv"
            | "pread64"
            | "preadv"
            | "preadv2"
            | "recvfrom"
            | "recvmsg"
            | "recvmmsg"
            | "recvmmsg_time64"
    )
}

pub fn writes(name: &str) -> bool {
    matches!(
        name,
        "write"
            | "writev"
            | "pwrite64"
            | "pwritev"
            | "pwritev2"
            | "sendto"
            | "sendmsg"
            | "sendmmsg"
            | "sendfile"
    )
}

/// Whether a spurious wake-up can change the result or the timeout of the named syscall.
pub fn can_be_disturbed(name: &str) -> bool {
    let name = name.strip_suffix("_time64").unwrap_or(name);
    reads(name)
        || writes(name)
        || matches!(
            name,
            "accept"
                | "accept4"
                | "connect"
                | "copy_file_range"
                | "epoll_pwait"
                | "epoll_pwait2"
                | "epoll_wait"
                | "getrandom"
                | "io_getevents"
                | "io_pgetevents"
                | "io_uring_enter"
                | "ipc"
                | "rt_sigtimedwait"
                | "semop"
                | "semtimedop"
                | "sendfile64"
                | "socketcall"
                | "splice"
        )
}
