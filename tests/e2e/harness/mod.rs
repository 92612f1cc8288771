//! The test harness: finds rtrace and the test programs, runs them, and reads their traces.

// Some parts of the harness are used only on one architecture.
#![allow(dead_code, unused_imports)]

mod compile;
mod process;
mod puppet;
mod terminal;
mod trace;

pub use process::{Finished, Process, facts};
pub use puppet::Puppet;
pub use terminal::Terminal;
pub use trace::{Live, Trace, address, began, line_with, lists, now, text_trace, trace};

use std::path::Path;
use std::process::Command;
use std::sync::Mutex;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

/// The timeout of every wait. It allows for an emulated guest on a busy host, and only a failing
/// test reaches it.
const PATIENCE: Duration = Duration::from_secs(180);
/// The timeout during `cargo xtask soak`, where several rtraces share one guest.
const PATIENCE_IN_A_SOAK: Duration = Duration::from_secs(600);

/// The path of the rtrace under test.
pub fn binary() -> String {
    env::var("RTRACE_TEST_BINARY").unwrap_or(env!("CARGO_BIN_EXE_rtrace").into())
}

/// Whether this is xtask's second run of the tracing tests, which uses the ptrace engine.
pub fn is_under_ptrace() -> bool {
    env::var_os("RTRACE_TEST_PTRACE").is_some()
}

/// Builds the command `rtrace OPTIONS -- COMMAND`. `options` is split at spaces, and `--` is left
/// out if `command` is empty.
pub fn rtrace(options: &str, command: &[&str]) -> Command {
    let mut rtrace = Command::new(binary());
    let mut words = Vec::from_iter(options.split_whitespace());
    let place = match words.first() {
        _ if !is_under_ptrace() || words.contains(&"--engine") => None,
        Some(&("record" | "seccomp")) => Some(1),
        Some(word) if !word.starts_with('-') => None,
        _ => Some(0),
    };
    if let Some(place) = place {
        words.insert(place, "--engine=ptrace");
    }
    rtrace.args(words);
    if !command.is_empty() {
        rtrace.arg("--").args(command);
    }
    rtrace
}

/// Runs [`rtrace`], and waits for it to exit.
pub fn run(options: &str, command: &[&str]) -> Finished {
    Process::start(&mut rtrace(options, command)).finish()
}

/// Builds a command from a program's name and its arguments.
pub fn command(words: &[&str]) -> Command {
    let mut command = Command::new(words[0]);
    command.args(&words[1..]);
    command
}

/// Runs a shell script, and waits for it to exit. In the script, `$RTRACE` is the rtrace under
/// test.
pub fn shell(script: &str) -> Finished {
    Process::start(command(&["sh", "-c", script]).env("RTRACE", binary())).finish()
}

/// Runs a line of shell in tracefs's folder, in a mount namespace of its own.
pub fn in_tracefs(line: &str) -> Finished {
    let folder = "/sys/kernel/tracing";
    let script = format!("mount -t tracefs none {folder}; cd {folder} && {line}");
    shell(&format!("unshare -m sh -c '{script}'"))
}

/// The path of the binary compiled from tests/programs/`name`.c.
pub fn program(name: &str) -> String {
    static COMPILING: Mutex<()> = Mutex::new(());
    if let Ok(folder) = env::var("RTRACE_TEST_PROGRAMS") {
        return format!("{folder}/{name}");
    }
    let _one_at_a_time = COMPILING.lock();
    let source = format!("{}/../tests/programs/{name}.c", env!("CARGO_MANIFEST_DIR"));
    let folder = concat!(env!("CARGO_TARGET_TMPDIR"), "/programs");
    compile::program(
        Path::new(&source),
        "gcc",
        env::consts::ARCH,
        Path::new(folder),
    )
    .unwrap();
    format!("{folder}/{name}")
}

pub fn in_guest() -> bool {
    env::var_os("RTRACE_TEST_GUEST").is_some()
}

/// Fails unless this is a QEMU guest, so that `--ignored` cannot disturb a real machine.
pub fn require_guest() {
    assert!(in_guest(), "this test runs only under `cargo xtask vm`");
}

/// Polls until `probe` returns a value. `what` describes that value in the message of a timeout.
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    let patience = env::var_os("RTRACE_SOAK_SECONDS").map_or(PATIENCE, |_| PATIENCE_IN_A_SOAK);
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(start.elapsed() < patience, "gave up waiting for {what}");
        thread::sleep(
            (start.elapsed() / 8).clamp(Duration::from_millis(1), Duration::from_millis(50)),
        );
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

/// A temporary folder.
pub struct Scratch(tempfile::TempDir);

impl Scratch {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn folder(&self) -> &str {
        self.0.path().to_str().unwrap()
    }

    pub fn path(&self, name: &str) -> String {
        format!("{}/{name}", self.folder())
    }

    /// Creates a file, and returns its path.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        fs::write(self.path(name), content).unwrap();
        self.path(name)
    }

    /// The current text of a file, or an empty string if the file does not exist.
    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(name)).unwrap_or_default()).into_owned()
    }
}
