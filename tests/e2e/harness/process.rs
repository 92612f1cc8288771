//! Child processes that cannot hang a test or outlive it.

use super::{Scratch, wait_for, wait_until};
use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, ChildStdout, Command, Stdio};

/// A running child, in a process group of its own. Its stdin is a pipe, and its stdout and stderr
/// go to files.
pub struct Process {
    child: Child,
    streams: Scratch,
}

impl Process {
    pub fn start(command: &mut Command) -> Self {
        let streams = Scratch::new();
        command.stdout(File::create(streams.path("out")).unwrap());
        Self::spawn(command, streams)
    }

    /// Starts `command` with its stdout in a pipe, which the test reads at its own pace.
    pub fn piped(command: &mut Command) -> (Self, ChildStdout) {
        let mut process = Self::spawn(command.stdout(Stdio::piped()), Scratch::new());
        let pipe = process.child.stdout.take().unwrap();
        (process, pipe)
    }

    fn spawn(command: &mut Command, streams: Scratch) -> Self {
        command
            .stdin(Stdio::piped())
            .stderr(File::create(streams.path("err")).unwrap());
        // cargo's library path would add failed look-ups to every trace.
        let child = command
            .env_remove("LD_LIBRARY_PATH")
            // The owner of rtrace's files must not depend on whether the tests run under sudo.
            .env_remove("SUDO_UID")
            .process_group(0)
            .spawn();
        let child = child.unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"));
        Self { child, streams }
    }

    pub fn pid(&self) -> i64 {
        self.child.id().into()
    }

    /// The child's stdout so far.
    pub fn stdout(&self) -> String {
        self.streams.read("out")
    }

    pub fn stderr(&self) -> String {
        self.streams.read("err")
    }

    /// Waits for the child to print the line `name=NUMBER` on stdout or stderr, and returns the
    /// number.
    #[track_caller]
    pub fn fact(&mut self, name: &str) -> i64 {
        self.wait_for(name, |process| {
            facts(&(process.stdout() + &process.stderr()), name).next()
        })
    }

    /// Polls until `probe` gives a value. Fails at once if the process ends without one.
    #[track_caller]
    pub fn wait_for<T>(&mut self, what: &str, mut probe: impl FnMut(&Self) -> Option<T>) -> T {
        wait_for(what, || {
            let running = self.is_running();
            let value = probe(self);
            assert!(
                running || value.is_some(),
                "it ended before {what}: {}",
                self.stderr()
            );
            value
        })
    }

    /// Waits until every thread of the child is in an interruptible sleep.
    #[track_caller]
    pub fn wait_until_asleep(&self) {
        wait_until("the process to sleep", || {
            fs::read_dir(format!("/proc/{}/task", self.pid()))
                .unwrap()
                .all(|task| {
                    let status = fs::read_to_string(task.unwrap().path().join("status"));
                    status.is_ok_and(|status| status.contains("State:\tS"))
                })
        });
    }

    pub fn send(&mut self, input: &str) {
        self.child
            .stdin
            .as_ref()
            .unwrap()
            .write_all(input.as_bytes())
            .unwrap();
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Repeats `signal` until the child exits. An rtrace that has started a command needs this,
    /// since it treats the first signal as meant for the command.
    pub fn signal_until_it_ends(&mut self, signal: Signal) {
        super::wait_until("its end", || {
            let is_running = self.is_running();
            if is_running {
                self.signal(signal);
                std::thread::sleep(std::time::Duration::from_millis(100));
            }
            !is_running
        });
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// Closes the child's stdin, and waits for it to exit.
    #[track_caller]
    pub fn finish(mut self) -> Finished {
        drop(self.child.stdin.take());
        let status = wait_for("the process to end", || self.child.try_wait().unwrap());
        Finished {
            status: status.code().unwrap_or_else(|| -status.signal().unwrap()),
            stdout: self.stdout(),
            stderr: self.stderr(),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
        let _ = self.child.wait();
    }
}

#[derive(Debug)]
pub struct Finished {
    /// The exit status. If a signal killed the process, the negated number of that signal.
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    #[track_caller]
    pub fn succeeded(self) -> Self {
        assert_eq!(self.status, 0, "{}", self.stderr);
        self
    }

    /// Checks that rtrace exited with `status` and printed exactly one message, and that stderr
    /// contains all of `words`.
    #[track_caller]
    pub fn refused(&self, status: i32, words: &[&str]) {
        assert_eq!(self.status, status, "{self:?}");
        let messages = self
            .stderr
            .lines()
            .filter(|line| line.starts_with("rtrace: "));
        assert_eq!(messages.count(), 1, "{self:?}");
        for word in words {
            assert!(self.stderr.contains(word), "no {word:?} in {self:?}");
        }
    }

    /// The number in the first line `name=NUMBER` that the process printed.
    #[track_caller]
    pub fn fact(&self, name: &str) -> i64 {
        *self
            .facts(name)
            .first()
            .unwrap_or_else(|| panic!("no {name}= in {self:?}"))
    }

    pub fn facts(&self, name: &str) -> Vec<i64> {
        facts(&self.stdout, name)
            .chain(facts(&self.stderr, name))
            .collect()
    }
}

pub fn facts<'a>(output: &'a str, name: &'a str) -> impl Iterator<Item = i64> + 'a {
    output.split_inclusive('\n').filter_map(move |line| {
        line.strip_prefix(name)?
            .strip_prefix('=')?
            .strip_suffix('\n')?
            .parse()
            .ok()
    })
}
