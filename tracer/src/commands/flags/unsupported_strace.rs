//! strace's flags that rtrace does not support. Each gets an error that names it, because ignoring
//! a flag would mislead the user.

use rtrace_model::failure::Failure;

const NAMES_ONLY: &str = "--json, which has names and numbers";

/// Each row has a flag's spellings, what the flag does in strace, and what to try instead.
const UNSUPPORTED: [(&[&str], &str, &str); 14] = [
    (
        &["--inject", "-e inject", "--fault", "-e fault"],
        "fault injection, when reading a recording",
        "injecting during a live trace, or during rtrace record",
    ),
    (
        &["--kill-on-exit", "--argv0"],
        "changing how the command is started or ended",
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
        "leaving it out: Ctrl-C never harms the target",
    ),
    (
        &["-O", "--summary-syscall-overhead"],
        "subtracting the tracer's overhead",
        "leaving it out: under eBPF, times are taken in the kernel",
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
        "SELinux, KVM or namespace details of syscalls",
        "strace itself",
    ),
    (
        &["--stack-trace-frame-limit", "--stack-traces-frame-limit"],
        "limiting the depth of stack traces",
        "-k",
    ),
    (&["--tips"], "tips", "rtrace --help"),
];

/// The error for `flag`, if it is one of strace's that rtrace does not support.
pub fn refuse(flag: &str) -> Option<Failure> {
    let (_, what, remedy) = UNSUPPORTED
        .iter()
        .find(|(spellings, ..)| spellings.contains(&flag))?;
    Some(Failure::usage(format!("strace's {flag} ({what}) is not supported")).remedy(*remedy))
}
