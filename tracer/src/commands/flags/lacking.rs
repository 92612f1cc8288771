//! strace's flags that rtrace lacks. They are refused by name: to ignore one would mislead.

use rtrace_model::failure::Failure;

const NAMES_ONLY: &str = "--json, which has names and numbers";

/// The spellings of a flag, what it does, and what to try instead.
const LACKING: [(&[&str], &str, &str); 14] = [
    (
        &["--inject", "-e inject", "--fault", "-e fault"],
        "fault injection, here",
        "it on a live trace, or with record",
    ),
    (
        &["--kill-on-exit", "--argv0"],
        "a change to the command",
        "strace itself",
    ),
    (&["-b", "--detach-on"], "detaching at exec", "--no-follow"),
    (
        &[
            "-D",
            "--daemonize",
            "--daemonise",
            "--daemonized",
            "--daemonised",
        ],
        "tracing from a detached process",
        "rtrace -p PID &",
    ),
    (
        &["-I", "--interruptible"],
        "blocking signals to the tracer",
        "without it: Ctrl-C never harms the target",
    ),
    (
        &["-O", "--summary-syscall-overhead"],
        "subtracting the tracer's overhead",
        "without it: under eBPF, times are taken in the kernel",
    ),
    (
        &["-U", "--summary-columns"],
        "choosing the summary's columns",
        "-c --json",
    ),
    (
        &["-X", "--const-print-style", "--raw", "-e raw", "-e x"],
        "undecoded values",
        "strace itself",
    ),
    (
        &[
            "--abbrev",
            "-e abbrev",
            "-e a",
            "--verbose",
            "-e verbose",
            "-e v",
        ],
        "choosing detail by syscall",
        "-v",
    ),
    (
        &[
            "-Y",
            "--decode-pids",
            "-e decode-pids",
            "--pidns-translation",
        ],
        "decoding process ids in arguments",
        "the default format, which names each thread",
    ),
    (&["-N", "--arg-names"], "naming arguments", NAMES_ONLY),
    (
        &[
            "--secontext",
            "-e secontext",
            "--kvm",
            "-e kvm",
            "--namespace",
            "-e namespace",
        ],
        "extra context for calls",
        "strace itself",
    ),
    (
        &["--stack-trace-frame-limit", "--stack-traces-frame-limit"],
        "a limit on frames",
        "-k",
    ),
    (&["--tips"], "tips", "rtrace --help"),
];

pub fn refuse(flag: &str) -> Option<Failure> {
    let (_, what, remedy) = LACKING
        .iter()
        .find(|(spellings, ..)| spellings.contains(&flag))?;
    Some(Failure::usage(format!("strace's {flag} ({what}) is not supported")).remedy(*remedy))
}
