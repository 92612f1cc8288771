//! The benchmark's rows. Each has a workload, the tracers to compare, and rtrace's speed targets.

use super::tracer::{
    FLOOR, Tracer, UNTRACED, bpftrace, bpftrace_on_function, floor, peer, py_spy, rtrace, tracer,
    untraced,
};
use super::work::Work;

const SAMPLING: &str = "-e cpu-clock -F 999";
const PERL: Work = Work::Script("/usr/bin/perl", "hash.pl", 300);

pub struct Row {
    pub name: &'static str,
    pub about: &'static str,
    pub work: Work,
    pub tracers: Vec<Tracer>,
}

fn row(
    name: &'static str,
    about: &'static str,
    work: Work,
    tracers: impl Into<Vec<Tracer>>,
) -> Row {
    let mut tracers = tracers.into();
    tracers.insert(0, untraced());
    Row {
        name,
        about,
        work,
        tracers,
    }
}

pub fn all() -> Vec<Row> {
    let calls = |count, threads| Work::Calls { count, threads };
    let strace = || peer("strace", "STRACE -f -o OUT");
    let perf_trace = || peer("perf trace", "perf trace -o OUT");
    let json = || rtrace("rtrace --json", "--json");
    let with_names = || rtrace("rtrace --json -y", "--json -y");
    let recorder = || {
        tracer(
            "rtrace record",
            "RTRACE record -q --syscalls --no-samples -o OUT --",
        )
    };
    let over_tree = |json| {
        [
            floor(),
            json,
            with_names(),
            recorder(),
            bpftrace(),
            perf_trace(),
            strace(),
        ]
    };
    let heap = || tracer("rtrace record", "RTRACE record --heap -o OUT --");
    let heaptrack = || peer("heaptrack", "heaptrack -o OUT");
    let waits_and_faults = || {
        let events = "--no-syscalls -F all -e sched:sched_switch,sched:sched_waking";
        [
            rtrace("rtrace", "--no-syscalls --sched --faults").at_most(1.0, "perf trace"),
            peer("perf trace", &format!("perf trace -o OUT {events}")),
        ]
    };
    vec![
        row(
            "loop",
            "a syscall loop, every call to a file",
            calls(5_000_000, 1),
            [
                floor(),
                rtrace("rtrace", "")
                    .at_most(1.4, FLOOR)
                    .at_most(1.0 / 3.0, "bpftrace"),
                json().at_most(1.4, FLOOR).at_most(1.0 / 3.0, "bpftrace"),
                bpftrace(),
                perf_trace(),
                strace(),
            ],
        ),
        row(
            "threads",
            "the same in two threads",
            calls(2_500_000, 2),
            [floor(), rtrace("rtrace", ""), json()],
        ),
        row(
            "crowd",
            "2 million calls in 800 busy threads",
            calls(2_500, 800),
            [floor(), json()],
        ),
        row(
            "short",
            "a tenth of the loop, to compare memory",
            calls(500_000, 1),
            [floor(), json()],
        ),
        row(
            "summary",
            "the loop, counted",
            calls(5_000_000, 1),
            [
                floor(),
                rtrace("rtrace -c", "-c").hiding_calls().at_most(1.3, FLOOR),
                peer("perf trace -s", "perf trace -s -o OUT").hiding_calls(),
                peer("strace -c", "STRACE -fc -o OUT").hiding_calls(),
            ],
        ),
        row(
            "filtered",
            "the loop, with its calls filtered out",
            calls(5_000_000, 1),
            [
                floor(),
                rtrace("rtrace", "-e trace=openat")
                    .hiding_calls()
                    .at_most(1.1, FLOOR),
                peer("perf trace", "perf trace -e openat -o OUT").hiding_calls(),
                peer(
                    "strace --seccomp-bpf",
                    "STRACE -f --seccomp-bpf -e openat -o OUT",
                )
                .hiding_calls(),
            ],
        ),
        row(
            "bystander",
            "the loop, while another process is traced",
            Work::Bystander(2_000_000),
            [
                floor(),
                rtrace("rtrace", "").at_most(1.1, FLOOR),
                perf_trace(),
            ],
        ),
        row(
            "tar",
            "tar of 50,000 files, whole run",
            Work::Tree("tar -cf archive tree"),
            over_tree(json().at_most(1.4, UNTRACED)),
        ),
        row(
            "tar-alone",
            "the same, from tar's own start to its exit",
            Work::TreeAlone("tar -cf archive tree"),
            [
                floor(),
                json().at_most(1.15, FLOOR),
                with_names().at_most(1.3, FLOOR),
                recorder().at_most(1.3, FLOOR),
            ],
        ),
        row(
            "find",
            "find over them, whole run",
            Work::Tree("find tree -size +9k"),
            over_tree(json()),
        ),
        row(
            "build",
            "make and gcc on small C files, with every call's stack",
            Work::Build,
            [
                floor(),
                rtrace("rtrace", ""),
                rtrace("rtrace -k", "-k").at_most(2.0, UNTRACED),
            ],
        ),
        row(
            "ptrace",
            "the loop under ptrace, every call to a file",
            calls(50_000, 1),
            [
                rtrace("rtrace", "--engine ptrace").at_most(1.0, "strace"),
                strace().with_all_work(),
            ],
        ),
        row(
            "ptrace-tar",
            "tar under ptrace, whole run",
            Work::Tree("tar -cf archive tree/0 tree/1 tree/2 tree/3"),
            [
                rtrace("rtrace", "--engine ptrace").at_most(1.0, "strace"),
                strace(),
            ],
        ),
        row(
            "seccomp-bpf",
            "the loop, with its calls filtered out by seccomp",
            calls(5_000_000, 1),
            [
                rtrace("rtrace", "--engine ptrace --seccomp-bpf -e openat")
                    .hiding_calls()
                    .at_most(1.0, "strace"),
                peer("strace", "STRACE -f --seccomp-bpf -e openat -o OUT")
                    .hiding_calls()
                    .with_all_work(),
            ],
        ),
        row(
            "seccomp-bpf-tar",
            "tar's opens, picked out by seccomp, whole run",
            Work::Tree("tar -cf archive tree"),
            [
                rtrace("rtrace", "--engine ptrace --seccomp-bpf -e openat").at_most(1.0, "strace"),
                peer("strace", "STRACE -f --seccomp-bpf -e openat -o OUT"),
            ],
        ),
        // The target is to keep 90% of the untraced throughput.
        row(
            "redis",
            "redis under redis-benchmark",
            Work::Redis(100_000),
            [
                floor(),
                rtrace("rtrace", "").at_most(1.0 / 0.9, UNTRACED),
                perf_trace(),
                strace(),
            ],
        ),
        // The target is to keep 80% of the untraced throughput.
        row(
            "requests",
            "nginx under wrk",
            Work::Nginx,
            [
                floor(),
                rtrace("rtrace --requests", "--requests").at_most(1.0 / 0.8, UNTRACED),
                rtrace("with --duration 100", "--requests --duration 100")
                    .at_most(1.0 / 0.8, UNTRACED),
                rtrace("with -c", "--requests -c").at_most(1.0 / 0.8, UNTRACED),
            ],
        ),
        row(
            "tls",
            "nginx with TLS under wrk",
            Work::NginxWithTls,
            [
                rtrace("rtrace --requests", "--requests"),
                rtrace("with --tls", "--requests --tls"),
                rtrace("with --tls -c", "--requests --tls -c"),
            ],
        ),
        row(
            "start",
            "start to exit on `true`",
            Work::Command("/bin/true"),
            [
                rtrace("rtrace", "").at_most(7.0, "strace"),
                rtrace("rtrace --why -k", "--why -k").at_most(2.5, "rtrace"),
                perf_trace(),
                strace(),
            ],
        ),
        row(
            "switches",
            "a pipe ping-pong",
            Work::Loop("pingpong", 200_000),
            waits_and_faults(),
        ),
        row(
            "tracepoints",
            "the ping-pong, with the scheduler's tracepoints decoded",
            Work::Loop("pingpong", 200_000),
            [
                rtrace("rtrace", "-e sched:sched_switch,sched:sched_waking")
                    .at_most(1.0 / 3.0, "perf trace"),
                peer(
                    "perf trace",
                    "perf trace -o OUT -e sched:sched_switch,sched:sched_waking",
                ),
            ],
        ),
        row(
            "faults",
            "a page-touching loop",
            Work::Loop("touch_pages", 500_000),
            waits_and_faults(),
        ),
        row(
            "sampling",
            "arithmetic, sampled with stacks at 999 Hz",
            Work::Loop("compute", 50_000),
            [
                tracer(
                    "rtrace record",
                    &format!("RTRACE record {SAMPLING} -g -o OUT --"),
                )
                .at_most(1.02, UNTRACED)
                .at_most(1.0, "perf record"),
                rtrace(
                    "rtrace --sample -k",
                    "--no-syscalls --sample=cpu-clock --freq 999 -k",
                )
                .at_most(1.02, UNTRACED),
                peer(
                    "perf record",
                    &format!("perf record -N {SAMPLING} --call-graph dwarf -o OUT"),
                ),
            ],
        ),
        row(
            "python",
            "the same in Python",
            Work::Script("/usr/bin/python3", "compute.py", 2_000),
            [
                tracer(
                    "rtrace record",
                    &format!("RTRACE record {SAMPLING} -g -o OUT --"),
                )
                .at_most(1.03, UNTRACED),
                py_spy("py-spy", ""),
                py_spy("py-spy --nonblocking", "--nonblocking"),
            ],
        ),
        row(
            "node",
            "the same in Node",
            Work::Script("node", "compute.js", 40_000),
            [tracer(
                "rtrace record",
                &format!("RTRACE record {SAMPLING} -g -o OUT --"),
            )
            .at_most(1.03, UNTRACED)],
        ),
        row(
            "function",
            "a function's calls, each with its argument, result and duration",
            Work::Loop("allocate", 100_000),
            [
                rtrace("rtrace", "--no-syscalls --func borrow").at_most(0.7, "bpftrace"),
                bpftrace_on_function(),
            ],
        ),
        row(
            "heap",
            "a malloc and a free",
            Work::Loop("allocate", 100_000),
            [heap(), heaptrack()],
        ),
        row(
            "perl",
            "filling a Perl hash with a thousand strings, and emptying it",
            PERL,
            [heap().at_most(2.0, "heaptrack"), heaptrack()],
        ),
        row(
            "perl-whole",
            "300 rounds of that, whole run",
            Work::Whole(&PERL),
            [heap().at_most(2.0, "heaptrack"), heaptrack()],
        ),
        row(
            "hundred",
            "start to exit, with probes on one function and on a hundred",
            Work::Program("hundred"),
            [
                rtrace("one", "--no-syscalls --func step_00"),
                rtrace("a hundred", "--no-syscalls --func step_*").at_most(2.0, "one"),
            ],
        ),
        replay(
            "replay",
            "a recording of the loop to JSON, by the event",
            &Work::Calls {
                count: 3_000_000,
                threads: 1,
            },
        ),
        replay(
            "replay-tar",
            "the same for tar",
            &Work::Tree("tar -cf archive tree"),
        ),
        report(
            "report",
            "a report of a perf.data with call graphs, by the sample",
            &Work::Loop("compute", 400_000),
        ),
        report(
            "report-short",
            "the same for a tenth of it",
            &Work::Loop("compute", 40_000),
        ),
    ]
}

fn replay(name: &'static str, about: &'static str, work: &'static Work) -> Row {
    let recorder = tracer(name, "RTRACE record --syscalls --no-samples -o OUT --");
    let script = |cpus| format!("taskset -c {cpus} RTRACE script --json -o /dev/null -i");
    Row {
        name,
        about,
        work: Work::Reading { recorder, work },
        tracers: vec![
            tracer("one core", &script("0")),
            tracer("two cores", &script("0,1")).at_most(1.0 / 1.7, "one core"),
        ],
    }
}

fn report(name: &'static str, about: &'static str, work: &'static Work) -> Row {
    let recorder = tracer(name, "perf record -N -e cpu-clock -F 20000 -g -o OUT");
    Row {
        name,
        about,
        work: Work::Reading { recorder, work },
        tracers: vec![
            tracer("rtrace report", "RTRACE report -i").at_most(1.0, "perf report"),
            peer("perf report", "perf report --stdio -i"),
        ],
    }
}
