//! The end-to-end tests that run a second time, under the ptrace engine.

/// When this environment variable is set, the test harness adds `--engine ptrace`.
pub const VARIABLE: &str = "RTRACE_TEST_PTRACE";

const MODULES: &[&str] = &[
    "attach",
    "descriptors",
    "diff",
    "exec_arguments",
    "filters",
    "flight_recorder",
    "hostile_programs",
    "line_format",
    "output",
    "rare_calls",
    "real_programs",
    "recording",
    "requests",
    "shutdown",
    "sigkill",
    "signal_senders",
    "stacks",
    "summary",
    "syscalls",
    "tasks",
    "touched",
    "unattended",
    "wall_clock",
];

/// The tests in [`MODULES`] that need what only eBPF can do: waits, faults, queue times, two tracers
/// at once, or a target that keeps running while rtrace is stopped.
const NEED_EBPF: &[&str] = &[
    "a_blocked_open_is_named",
    "a_file_overwritten_before_it_could_be_read",
    "a_process_that_has_exited_still_unwinds",
    "a_wait_has_the_kernel_frames",
    "a_worker_threads_cpu_time",
    "requests::host::",
    "requests::tls::",
    "after_the_timeout_each_launcher_waits",
    "every_source_ends_at_one_instant",
    "faults_have_stacks",
    "no_output_has_a_character",
    "one_recording_has_samples_calls_waits",
    "sigkill_leaves_the_command_running",
    "time_in_the_accept_queue",
    "two_rtraces_see_the_same",
    "under_load_the_counts_are_the_servers_own",
    "under_load_the_counts_are_those_of_nginxs_log",
    "without_k_there_are_no_stacks",
];

/// The tests that cannot run under ptrace in a guest. There `unix_diag` is a module that is not
/// loaded, and 5.10 has neither an eventfd's mode in `/proc` nor `MADV_POPULATE_READ`. The last
/// test takes minutes under emulation.
const NOT_IN_GUESTS: &[&str] = &[
    "::host::",
    "sockets_and_devices_are_described",
    "pidfds_eventfds_signalfds",
    "a_long_argument_in_cold_memory",
    "while_other_tasks_die",
];

/// The arguments of the test binary that select the tests to run under ptrace.
pub fn filters(in_guest: bool) -> Vec<String> {
    let skipped = NEED_EBPF
        .iter()
        .chain(NOT_IN_GUESTS.iter().filter(|_| in_guest));
    let skips = skipped.flat_map(|name| ["--skip", name]).map(str::to_owned);
    MODULES
        .iter()
        .map(|module| format!("{module}::"))
        .chain(skips)
        .collect()
}
