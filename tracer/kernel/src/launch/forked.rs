//! What the child does between fork and exec.
//!
//! Another thread may have held the allocator's lock at the fork, so everything is prepared in an
//! [`ExecPlan`] beforehand and the child makes nothing but system calls.

use std::{
    ffi::{CString, OsStr, OsString, c_char},
    io, mem,
    os::{
        fd::{AsRawFd, RawFd},
        unix::{ffi::OsStrExt, net::UnixStream},
    },
    path::Path,
    ptr,
};

use anyhow::Result;

use super::{inherited::Inherited, user::User};
use rtrace_model::{Pid, failure::Failure};

/// The steps that can fail in the child.
#[derive(Clone, Copy)]
pub enum LaunchStep {
    ChangeUser,
    Exec,
    Filter,
}

impl LaunchStep {
    pub fn decode(answer: &[u8]) -> Option<(Self, io::Error)> {
        let &[step, errno] = answer else { return None };
        let step = [Self::ChangeUser, Self::Exec, Self::Filter].get(usize::from(step))?;
        Some((*step, io::Error::from_raw_os_error(errno.into())))
    }
}

pub struct ExecPlan {
    path: CString,
    argv: Strings,
    environment: Strings,
    user: Option<User>,
    /// Pairs of `(from, to)` for `dup2`.
    redirects: Vec<(RawFd, RawFd)>,
    inherited: &'static Inherited,
}

/// A null-terminated array of C strings.
struct Strings {
    _owners: Vec<CString>,
    pointers: Vec<*const c_char>,
}

impl Strings {
    fn new(strings: &[OsString]) -> Result<Self> {
        let owners = strings.iter().map(|string| c_string(string));
        let owners = owners.collect::<Result<Vec<_>>>()?;
        let pointers = owners.iter().map(|string| string.as_ptr());
        Ok(Self {
            pointers: pointers.chain([ptr::null()]).collect(),
            _owners: owners,
        })
    }
}

fn c_string(string: &OsStr) -> Result<CString> {
    CString::new(string.as_bytes())
        .map_err(|_| Failure::usage(format!("{string:?} contains a NUL byte")).into())
}

impl ExecPlan {
    pub fn new(
        path: &Path,
        argv: &[OsString],
        environment: &[OsString],
        user: Option<User>,
        redirects: Vec<(RawFd, RawFd)>,
    ) -> Result<Self> {
        Ok(Self {
            path: c_string(path.as_os_str())?,
            argv: Strings::new(argv)?,
            environment: Strings::new(environment)?,
            user,
            redirects,
            inherited: Inherited::at_start(),
        })
    }

    /// Forks a child that blocks reading `far_end`, the other end of the socket `gate`.
    pub fn fork(&self, gate: &UnixStream, far_end: &UnixStream) -> io::Result<Pid> {
        self.inherited.keep_exit_statuses();
        // SAFETY: the signal sets are live locals, and the child runs only `run`, which is
        // async-signal-safe and never returns. Signals are blocked across the fork so that none of
        // our handlers can run in the child.
        unsafe {
            let (mut all, mut before) = (mem::zeroed(), mem::zeroed());
            libc::sigfillset(&mut all);
            libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
            let pid = libc::fork();
            if pid == 0 {
                libc::close(gate.as_raw_fd());
                self.run(far_end.as_raw_fd());
            }
            let forked = u32::try_from(pid).map_err(|_| io::Error::last_os_error());
            libc::pthread_sigmask(libc::SIG_SETMASK, &before, ptr::null_mut());
            forked.map(Pid)
        }
    }

    /// # Safety
    ///
    /// Call this only in a freshly forked child, because it replaces descriptors that other code
    /// owns.
    unsafe fn run(&self, gate: RawFd) -> ! {
        // SAFETY: every pointer is to a local or into `self`, which outlives the calls.
        unsafe {
            let receive = |to: *mut u8, len: usize| {
                if len != 0 && libc::recv(gate, to.cast(), len, libc::MSG_WAITALL) != len as isize {
                    libc::_exit(125);
                }
            };
            let (mut len, mut filter) = (0_u16, [0_u64; libc::BPF_MAXINSNS as usize]);
            receive((&raw mut len).cast(), 2);
            let filter = &mut filter[..usize::from(len).min(libc::BPF_MAXINSNS as usize)];
            receive(filter.as_mut_ptr().cast(), size_of_val(filter));
            if len != 0 && !install(filter) {
                fail(gate, LaunchStep::Filter);
            }
            for &(from, to) in &self.redirects {
                libc::dup2(from, to);
            }
            // Restore the limits before changing user, which may remove the right to set them.
            self.inherited.restore_limits();
            if self.user.as_ref().is_some_and(|user| !become_user(user)) {
                fail(gate, LaunchStep::ChangeUser);
            }
            self.inherited.restore_descriptors();
            self.inherited.restore_signals();
            libc::execve(
                self.path.as_ptr(),
                self.argv.pointers.as_ptr(),
                self.environment.pointers.as_ptr(),
            );
            fail(gate, LaunchStep::Exec)
        }
    }
}

/// The message that releases the child: the length of a seccomp filter, then its instructions.
pub fn release_message(filter: &[libc::sock_filter]) -> Vec<u8> {
    let mut bytes = (filter.len() as u16).to_ne_bytes().to_vec();
    for step in filter {
        bytes.extend(
            [
                &step.code.to_ne_bytes()[..],
                &[step.jt, step.jf],
                &step.k.to_ne_bytes(),
            ]
            .concat(),
        );
    }
    bytes
}

/// Installs a seccomp filter. Without privilege this needs `no_new_privs`, which stops set-uid
/// programs from gaining theirs, so that is set only if the first try fails.
fn install(steps: &mut [u64]) -> bool {
    let filter = libc::sock_fprog {
        len: steps.len() as u16,
        filter: steps.as_mut_ptr().cast(),
    };
    // SAFETY: `filter` and the instructions that it points to outlive the call, which copies them.
    let set = || unsafe {
        libc::prctl(
            libc::PR_SET_SECCOMP,
            libc::SECCOMP_MODE_FILTER,
            &raw const filter,
        ) == 0
    };
    set() || rustix::thread::set_no_new_privs(true).is_ok() && set()
}

/// Switches to `user` and drops all capabilities. This uses raw syscalls, because the C library's
/// wrappers would signal the parent's other threads, which do not exist in the child.
fn become_user(user: &User) -> bool {
    const CAPABILITY_VERSION_3: u32 = 0x2008_0522;
    let mut header = [CAPABILITY_VERSION_3, 0];
    // Emptying the permitted and inheritable sets empties the ambient one too.
    let no_capabilities = [0u32; 6];
    let User { uid, gid, groups } = user;
    // SAFETY: each pointer is to an array of the length that the call reads.
    unsafe {
        libc::syscall(libc::SYS_setgroups, groups.len(), groups.as_ptr()) == 0
            && libc::syscall(libc::SYS_setresgid, *gid, *gid, *gid) == 0
            && libc::syscall(libc::SYS_setresuid, *uid, *uid, *uid) == 0
            && libc::syscall(libc::SYS_capset, &mut header, &no_capabilities) == 0
    }
}

fn fail(gate: RawFd, step: LaunchStep) -> ! {
    let errno = io::Error::last_os_error().raw_os_error().unwrap_or(0);
    let answer = [step as u8, errno as u8];
    let status = match (step, errno) {
        (LaunchStep::ChangeUser | LaunchStep::Filter, _) => 125,
        (LaunchStep::Exec, libc::ENOENT) => 127,
        (LaunchStep::Exec, _) => 126,
    };
    // SAFETY: the pointer and length are those of a local array.
    unsafe {
        libc::write(gate, answer.as_ptr().cast(), answer.len());
        libc::_exit(status)
    }
}
