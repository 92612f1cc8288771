//! Starts a command in two steps, so that tracing can be set up between its fork and its exec.
//!
//! The command must start in the same state as it would without rtrace, and must never run
//! untraced. So if a [`HeldCommand`] is not released, its child exits without calling exec.

mod child;
mod forked;
mod inherited;
mod interpreter;
mod program;
mod user;
mod witness;

use std::{
    env,
    ffi::OsString,
    fs::File,
    io::{self, IsTerminal, Read},
    os::{
        fd::{AsRawFd, RawFd},
        unix::{ffi::OsStrExt, fs::MetadataExt, net::UnixStream},
    },
    path::PathBuf,
};

use anyhow::{Context, Result};
use rustix::{
    process::{getgid, getuid},
    stdio::{stderr, stdin, stdout},
};

pub use self::{
    child::{Child, Ending, TracedCommand, Usage},
    witness::sender_of,
};
use self::{
    forked::{ExecPlan, LaunchStep},
    user::User,
};
use rtrace_model::{Pid, failure::Failure};

/// A command and how to run it.
#[derive(Clone, Debug, Default)]
pub struct Launch {
    pub argv: Vec<OsString>,
    /// A name, a uid, or `UID:GID`.
    pub user: Option<String>,
    /// `VAR=VALUE` sets a variable and `VAR` removes it.
    pub env: Vec<OsString>,
    pub stdout_to_stderr: bool,
}

impl Launch {
    /// Finds the command and forks. The child waits for [`HeldCommand::release`].
    pub fn hold(&self) -> Result<HeldCommand> {
        let stdout = (libc::STDERR_FILENO, libc::STDOUT_FILENO);
        self.hold_with(Vec::from_iter(self.stdout_to_stderr.then_some(stdout)))
    }

    /// Like [`Self::hold`], but redirects to `/dev/null` each standard stream that is a terminal,
    /// because rtrace is drawing a full-screen view there.
    pub fn hold_off_terminal(&self) -> Result<HeldCommand> {
        let null = File::options().read(true).write(true).open("/dev/null");
        let null = null.context("cannot open /dev/null")?;
        let streams = [stdin(), stdout(), stderr()]
            .into_iter()
            .filter(IsTerminal::is_terminal);
        self.hold_with(
            streams
                .map(|stream| (null.as_raw_fd(), stream.as_raw_fd()))
                .collect(),
        )
    }

    fn hold_with(&self, redirects: Vec<(RawFd, RawFd)>) -> Result<HeldCommand> {
        let name = self.argv.first();
        let name = name.ok_or_else(|| Failure::usage("no command to run"))?;
        let user = self.user.as_deref().map(User::find).transpose()?;
        let environment = self.environment();
        let search_path = environment
            .iter()
            .find_map(|entry| entry.as_bytes().strip_prefix(b"PATH="));
        let path = program::find(name, search_path)?;
        if let Some(notice) = interpreter::stray_return(&path) {
            notice.raise();
        }
        let plan = ExecPlan::new(&path, &self.argv, &environment, user, redirects)?;
        let (gate, far_end) = UnixStream::pair().context("cannot start the command")?;
        let pid = plan.fork(&gate, &far_end).context("cannot fork")?;
        Ok(HeldCommand {
            child: Some(Child::adopt(pid).context("cannot open a pidfd for the command")?),
            pid,
            gate,
            path,
            arguments: self.argv.clone(),
            environment,
            filter: Vec::new(),
        })
    }

    fn environment(&self) -> Vec<OsString> {
        let mut entries: Vec<OsString> = env::vars_os()
            .map(|(name, value)| [name, value].join("=".as_ref()))
            .collect();
        for edit in &self.env {
            entries.retain(|entry| variable_name(entry) != variable_name(edit));
            if edit.as_bytes().contains(&b'=') {
                entries.push(edit.clone());
            }
        }
        entries
    }
}

/// Whether rtrace was started with this signal ignored.
pub fn was_ignored(signal: i32) -> bool {
    inherited::Inherited::at_start().ignores(signal)
}

fn variable_name(entry: &OsString) -> Option<&[u8]> {
    entry.as_bytes().split(|&byte| byte == b'=').next()
}

/// A forked child that has not yet called exec. Dropping this kills the child.
#[derive(Debug)]
pub struct HeldCommand {
    child: Option<Child>,
    pid: Pid,
    /// A socket to the child. Sending the seccomp filter, which may be empty, lets the child
    /// proceed. The child's end then closes on exec, or reports which step failed.
    gate: UnixStream,
    pub path: PathBuf,
    pub arguments: Vec<OsString>,
    pub environment: Vec<OsString>,
    filter: Vec<libc::sock_filter>,
}

impl HeldCommand {
    pub fn pid(&self) -> Pid {
        self.pid
    }

    /// Whether the program is set-uid or set-gid to another user or group. The kernel detaches perf
    /// events from such a process when it execs.
    pub fn gains_privilege(&self) -> bool {
        self.path.metadata().is_ok_and(|file| {
            file.mode() & libc::S_ISUID != 0 && file.uid() != getuid().as_raw()
                || file.mode() & libc::S_ISGID != 0 && file.gid() != getgid().as_raw()
        })
    }

    /// Makes the calling ptrace tracer responsible for waiting for the command, and for reporting
    /// its stops and exit through the result. The command installs `filter` before exec, unless it
    /// is empty.
    pub fn hand_to_tracer(&mut self, filter: Vec<libc::sock_filter>) -> Option<TracedCommand> {
        self.filter = filter;
        self.child.as_mut().map(Child::hand_to_tracer)
    }

    /// Starts the witness process that [`Child::has_had`] needs. This forks, so call it early,
    /// while rtrace uses little memory.
    pub fn watch_group(mut self) -> Self {
        self.child.iter_mut().for_each(Child::watch_group);
        self
    }

    /// The pid of the witness that [`Self::watch_group`] started. That process belongs to rtrace,
    /// not to the command.
    pub fn witness_pid(&self) -> Option<Pid> {
        self.child.as_ref()?.witness_pid()
    }

    /// Lets the child exec, and returns once it has. After an error the child is gone.
    pub fn release(self) -> Result<Child> {
        self.release_after(|child| child)
            .and_then(|(mut child, started)| {
                started.inspect_err(|_| _ = child.wait())?;
                Ok(child)
            })
    }

    /// Like [`Self::release`], but first passes the child to `adopt`, which must wait for it even
    /// if the exec fails. The inner result says whether the exec succeeded.
    pub fn release_after<T>(mut self, adopt: impl FnOnce(Child) -> T) -> Result<(T, Result<()>)> {
        let adopted = adopt(
            self.child
                .take()
                .context("the command was already released")?,
        );
        let mut answer = Vec::new();
        // The write fails if the child was killed while held. Its exit status will show that.
        if io::Write::write_all(&mut self.gate, &forked::release_message(&self.filter)).is_ok() {
            let _ = self.gate.read_to_end(&mut answer);
        }
        let started = match LaunchStep::decode(&answer) {
            None => Ok(()),
            Some((LaunchStep::Exec, error)) => Err(program::exec_failure(&self.path, error)),
            Some((LaunchStep::Filter, error)) => Err(anyhow::Error::from(error).context(
                Failure::new("cannot install the seccomp filter").remedy("without --seccomp-bpf"),
            )),
            Some((LaunchStep::ChangeUser, error)) => Err(anyhow::Error::from(error).context(
                Failure::new("cannot run the command as another user").remedy("sudo, or drop -u"),
            )),
        };
        Ok((adopted, started))
    }
}

impl Drop for HeldCommand {
    fn drop(&mut self) {
        if let Some(mut child) = self.child.take() {
            child.signal(libc::SIGKILL);
            let _ = child.wait();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{fs, os::unix::fs::PermissionsExt};

    use super::*;
    use rtrace_model::failure;

    fn launch(argv: &[&str]) -> Launch {
        Launch {
            argv: argv.iter().map(Into::into).collect(),
            ..Launch::default()
        }
    }

    fn exit_code(launch: &Launch) -> u8 {
        match launch.hold().and_then(HeldCommand::release) {
            Ok(mut child) => child.wait().unwrap().code(),
            Err(error) => failure::status(&error),
        }
    }

    #[test]
    fn endings_have_the_shells_codes() {
        assert_eq!(exit_code(&launch(&["sh", "-c", "exit 3"])), 3);
        assert_eq!(exit_code(&launch(&["sh", "-c", "kill -9 $$"])), 137);
        assert_eq!(exit_code(&launch(&["no-such-command"])), 127);
        assert_eq!(exit_code(&launch(&["/etc/passwd"])), 126);
        assert_eq!(exit_code(&launch(&["/etc"])), 126);
    }

    #[test]
    fn a_missing_interpreter_is_named_as_the_cause() {
        let folder = tempfile::tempdir().unwrap();
        let script = folder.path().join("script");
        // Another process writes the script. If this one did, a fork in a parallel test could
        // inherit the open descriptor, and the exec would fail with ETXTBSY.
        let write = format!("echo '#!/no/such/shell' >{}", script.display());
        assert_eq!(exit_code(&launch(&["sh", "-c", &write])), 0);
        fs::set_permissions(&script, fs::Permissions::from_mode(0o755)).unwrap();
        let held = launch(&[script.to_str().unwrap()]).hold().unwrap();
        let error = held.release().unwrap_err();
        assert_eq!(failure::status(&error), 127);
        assert!(failure::describe(&error).contains("interpreter"));
    }

    #[test]
    fn a_command_that_is_not_released_never_starts() {
        let folder = tempfile::tempdir().unwrap();
        let mark = folder.path().join("mark");
        let held = launch(&["touch", mark.to_str().unwrap()]).hold().unwrap();
        let process = format!("/proc/{}", held.pid());
        drop(held);
        assert!(!fs::exists(process).unwrap());
        assert!(!mark.exists());
    }

    #[test]
    fn the_command_does_not_inherit_rusts_ignored_sigpipe() {
        assert_eq!(exit_code(&launch(&["sh", "-c", "kill -PIPE $$"])), 141);
    }

    #[test]
    fn environment_edits_apply_in_order() {
        let mut launch = launch(&["sh", "-c", r#"[ "$A ${B-unset}" = "x=y unset" ]"#]);
        launch.env = ["A=1", "B=2", "A=x=y", "B"].map(Into::into).into();
        assert_eq!(exit_code(&launch), 0);
    }

    #[test]
    fn an_unknown_user_is_bad_usage() {
        let mut launch = launch(&["true"]);
        launch.user = Some("no-such-user".into());
        assert_eq!(exit_code(&launch), 2);
    }
}
