//! The ways to run a command: untraced, or under one of the tracers. Each tracer traces only that
//! command.

use super::setup::Bench;
use std::process::Command;

pub const UNTRACED: &str = "untraced";
pub const FLOOR: &str = "floor";

/// A bpftrace program that prints one short line for each syscall, which is less than any other
/// tracer prints.
const BPFTRACE_PROGRAM: &str = r#"tracepoint:raw_syscalls:sys_exit /pid == cpid/ {
    printf("%d call_%d( = %d\n", tid, args->id, args->ret); }"#;

/// A bpftrace program that prints each call of a function, with its argument, result and duration.
const BPFTRACE_FUNCTION: &str = r#"uprobe:TRACED:borrow { @size[tid] = arg0; @since[tid] = nsecs; }
    uretprobe:TRACED:borrow { printf("%d = %d <%d>\n", @size[tid], retval, nsecs - @since[tid]); }"#;

pub struct Tracer {
    pub label: &'static str,
    /// The words that go before the traced command. `RTRACE`, `STRACE`, `PY_SPY` and `OUT` are
    /// placeholders for paths.
    words: String,
    /// The program to run, if the tracer is bpftrace. `TRACED` is a placeholder for the traced
    /// executable.
    program: Option<&'static str>,
    /// Whether this is another project's tool, which rtrace is compared with.
    pub is_peer: bool,
    /// Whether the tracer is so slow that it runs only a fraction of each loop.
    pub has_short_loops: bool,
    /// Whether the output should have a line for each syscall of the command.
    pub shows_calls: bool,
    /// An error that the tool may end with although it has done its work.
    pub harmless_error: Option<&'static str>,
    /// Speed targets. `(n, label)` means at most `n` times as long as the tracer with that label.
    pub targets: Vec<(f64, &'static str)>,
}

pub fn tracer(label: &'static str, words: &str) -> Tracer {
    Tracer {
        label,
        words: words.to_owned(),
        program: None,
        is_peer: false,
        has_short_loops: false,
        shows_calls: true,
        harmless_error: None,
        targets: Vec::new(),
    }
}

pub fn untraced() -> Tracer {
    tracer(UNTRACED, "").hiding_calls()
}

/// The least that a tracer can cost: empty eBPF programs on the two syscall tracepoints.
pub fn floor() -> Tracer {
    tracer(FLOOR, "RTRACE bench --floor --").hiding_calls()
}

pub fn rtrace(label: &'static str, options: &str) -> Tracer {
    tracer(label, &format!("RTRACE {options} -o OUT --"))
}

pub fn peer(label: &'static str, words: &str) -> Tracer {
    Tracer {
        is_peer: true,
        has_short_loops: true,
        ..tracer(label, words)
    }
}

/// py-spy often reaps its command while it samples, and then fails to wait for it.
pub fn py_spy(label: &'static str, options: &str) -> Tracer {
    Tracer {
        harmless_error: Some("Error: No child processes"),
        ..peer(
            label,
            &format!("PY_SPY record {options} -r 999 -f raw -o OUT --"),
        )
    }
}

pub fn bpftrace() -> Tracer {
    Tracer {
        program: Some(BPFTRACE_PROGRAM),
        ..peer("bpftrace", "bpftrace -o OUT")
    }
}

pub fn bpftrace_on_function() -> Tracer {
    Tracer {
        program: Some(BPFTRACE_FUNCTION),
        ..bpftrace()
    }
}

impl Tracer {
    pub fn hiding_calls(self) -> Self {
        Self {
            shows_calls: false,
            ..self
        }
    }

    pub fn with_all_work(self) -> Self {
        Self {
            has_short_loops: false,
            ..self
        }
    }

    pub fn at_most(mut self, times: f64, other: &'static str) -> Self {
        self.targets.push((times, other));
        self
    }

    /// The command that runs `traced` under this tracer. No word of `traced` may contain a space.
    pub fn command(&self, bench: &Bench, traced: &[String]) -> Command {
        let path = |word| match word {
            "RTRACE" => bench.rtrace.clone(),
            "STRACE" => bench.strace.clone(),
            "PY_SPY" => bench.py_spy.clone(),
            "OUT" => bench.file("out"),
            word => word.to_owned(),
        };
        let mut words: Vec<_> = self.words.split_whitespace().map(path).collect();
        if let Some(program) = self.program {
            let program = program.replace("TRACED", &traced[0]);
            words.extend(["-e", &program, "-c", &traced.join(" ")].map(str::to_owned));
        } else {
            words.extend_from_slice(traced);
        }
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).current_dir(bench.folder.path());
        command
    }
}
