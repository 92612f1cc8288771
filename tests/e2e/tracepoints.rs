//! Kernel tracepoints: `-e GROUP:NAME`.

use serde_json::Value;

use crate::harness::*;

fn hits<'a>(trace: &'a Trace, name: &str) -> Vec<&'a Value> {
    trace
        .of("probe")
        .into_iter()
        .filter(|hit| hit["name"] == name)
        .collect()
}

#[track_caller]
pub fn field<'a>(hit: &'a Value, name: &str) -> &'a Value {
    let mut fields = hit["fields"].as_array().unwrap().iter();
    fields
        .find(|field| field["name"] == name)
        .unwrap_or_else(|| panic!("no {name} in {hit}"))
}

/// Traces tests/programs/renamed.c. Losses from skipped eBPF programs are allowed: the kernel
/// counts those for the whole machine, so other tests can cause them.
#[track_caller]
fn traced(options: &str) -> Trace {
    let trace = Live::start(options, &[&program("renamed")]).finish();
    assert_eq!(trace.run.status, 0, "{:?}", trace.run);
    assert!(
        trace
            .of("lost")
            .iter()
            .all(|lost| lost["cause"] == "skipped")
    );
    trace
}

#[test]
fn fields_have_the_programs_values_and_an_interrupt_is_blamed_on_no_thread() {
    let trace = traced(
        "-e task:task_rename,sched:sched_process_e?ec -e sched:sched_switch,sock:inet_sock_set_state",
    );
    assert!(trace.of("syscall").is_empty() && trace.of("signal").is_empty());
    let is_own = |hit: &Value| hit["pid"] == trace.fact("pid");
    assert!(
        hits(&trace, "task:task_rename")
            .into_iter()
            .any(|hit| is_own(hit) && field(hit, "newcomm")["value"] == "new\x1bname")
    );
    let exec = *hits(&trace, "sched:sched_process_exec").last().unwrap();
    assert!(
        field(exec, "filename")["value"] == "/bin/true"
            && field(exec, "pid")["int"] == trace.fact("child"),
        "{exec}"
    );
    let switches = hits(&trace, "sched:sched_switch");
    assert!(
        switches
            .iter()
            .all(|hit| field(hit, "prev_pid")["int"] == hit["tid"])
    );
    assert!(
        switches
            .iter()
            .any(|hit| is_own(hit) && field(hit, "prev_state")["value"] == "S")
    );

    let changes = hits(&trace, "sock:inet_sock_set_state");
    let change = |state| {
        *changes
            .iter()
            .find(|hit| field(hit, "newstate")["value"] == state)
            .unwrap()
    };
    let (sent, received) = (change("TCP_SYN_SENT"), change("TCP_SYN_RECV"));
    assert!(
        is_own(sent)
            && field(sent, "daddr")["value"] == "127.0.0.1"
            && field(sent, "dport")["int"] == trace.fact("port"),
        "{sent}"
    );
    assert!(
        received["context"] == "softirq" && received.get("pid").is_none(),
        "{received}"
    );
}

#[test]
fn they_mix_with_syscalls_and_have_stacks() {
    let trace = traced("-k -e fchmod,syscalls:sys_enter_fchmod");
    let hits = hits(&trace, "syscalls:sys_enter_fchmod");
    assert_eq!((hits.len(), trace.calls("fchmod").len()), (300, 300));
    assert_eq!(field(hits[0], "mode")["int"], 0o640);
    assert!(
        hits[0]["stack"].to_string().contains(r#""symbol":"main""#),
        "{}",
        hits[0]
    );
}

#[test]
fn hits_that_the_kernel_skips_are_counted() {
    let trace = Live::start("-e kmem:kmalloc", &[&program("map_updates")]).finish();
    assert!(
        trace.lost("probe") >= trace.fact("updates"),
        "{:?}",
        trace.of("lost")
    );
}

#[test]
fn inside_a_pid_namespace_pids_are_those_of_the_namespace() {
    let wrapper = ["unshare", "-pf", "--mount-proc"];
    let options = "-e sched:sched_process_fork,sched:sched_switch";
    let trace = Live::start_under(&wrapper, options, &[&program("renamed")]).finish();
    let [fork] = hits(&trace, "sched:sched_process_fork")[..] else {
        panic!("{:?}", trace.lines)
    };
    assert!(
        field(fork, "parent_pid")["int"] == trace.fact("pid")
            && field(fork, "child_pid")["int"] == trace.fact("child"),
        "{fork}"
    );
    for switch in hits(&trace, "sched:sched_switch") {
        let previous = field(switch, "prev_pid");
        let is_gone = previous["value"] == "?" && previous.get("int").is_none();
        assert!(previous["int"] == switch["tid"] || is_gone, "{switch}");
    }
}

mod host {
    use super::*;
    use crate::recording::{record, script};

    #[test]
    fn values_agree_with_perf_on_the_same_run() {
        let (scratch, events) = (
            Scratch::new(),
            "sched:sched_process_fork,sched:sched_switch,kmem:kmalloc",
        );
        let perf = format!(
            "mount -t tracefs none /sys/kernel/tracing; cd {}; perf record -N -q -o data -e {events} {} && perf script -i data -F event,trace >perf",
            scratch.folder(),
            program("renamed")
        );
        let trace = Live::start(
            &format!("--buffer 64M -e {events}"),
            &["unshare", "-m", "sh", "-c", &perf],
        )
        .finish();
        let own = trace.of("probe").into_iter().filter(|hit| {
            hit["pid"] == trace.fact("pid")
                || hit["pid"] == trace.fact("child")
                || hit["pid"].is_null()
        });
        let ours = Vec::from_iter(own);
        let theirs = scratch.read("perf");
        assert!(theirs.lines().count() > 10, "{theirs}");
        for line in theirs.lines().filter(|line| !line.contains("new")) {
            let (name, rest) = line.trim().split_once(": ").unwrap();
            let shared = [
                "child_pid",
                "prev_state",
                "next_pid",
                "next_prio",
                "ptr",
                "bytes_req",
                "bytes_alloc",
                "node",
            ];
            let pairs = Vec::from_iter(
                rest.split(' ')
                    .filter_map(|word| word.split_once('='))
                    .filter(|(key, _)| shared.contains(key)),
            );
            let is_same = |hit: &&Value| {
                hit["name"] == name
                    && pairs
                        .iter()
                        .all(|(key, value)| field(hit, key)["value"] == *value)
            };
            assert!(ours.iter().any(is_same), "{line}");
        }
    }

    #[test]
    fn a_device_has_the_numbers_that_stat_gives() {
        let file = concat!(env!("CARGO_TARGET_TMPDIR"), "/cached");
        let script = format!("echo new >{file}; stat -c %Hd:%Ld {file}; rm {file}");
        let options = "-e filemap:mm_filemap_add_to_page_cache";
        let (text, run) = text_trace(options, &["sh", "-c", &script]);
        let device = format!("s_dev={}", run.stdout.trim());
        assert!(text.contains(&device), "no {device} in {text}");
    }

    #[test]
    fn every_tracepoint_of_a_group_is_decoded_as_text() {
        let (text, _) = text_trace(
            "-e kmem:kmalloc,timer:hrtimer_st*,task:*",
            &[&program("renamed")],
        );
        assert!(
            text.contains("gfp_flags=GFP_KERNEL") && text.contains(r#"newcomm="new\33name""#),
            "{text}"
        );
        assert!(
            text.lines()
                .any(|line| line.contains("· timer:hrtimer_start(hrtimer=0x")
                    && line.contains("mode=")),
            "{text}"
        );
        assert!(!text.contains('\x1b'));
    }

    #[test]
    fn a_recording_holds_the_descriptions_and_is_filtered_counted_and_exported() {
        let scratch = Scratch::new();
        let options =
            "--no-samples --tracepoints syscalls:sys_enter_fchmod,sched:sched_process_fork";
        let (file, ran) = record(&scratch, "data", options, &[&program("renamed")]);
        let unprivileged = format!("unshare -Ur $RTRACE script --json -e 'sched:*' -i {file}");
        let replayed = shell(&unprivileged).succeeded();
        let replayed = Trace::parse(&replayed.stdout.clone(), replayed);
        let [fork] = replayed.of("probe")[..] else {
            panic!("{:?}", replayed.lines)
        };
        assert_eq!(field(fork, "child_pid")["int"], ran.fact("child"));

        for counted in [
            script(&format!("-c -i {file}")),
            traced("-c -e syscalls:sys_enter_fchmod"),
        ] {
            let row = counted.of("summary")[0];
            assert!(
                row["kind"] == "probe"
                    && row["name"] == "syscalls:sys_enter_fchmod"
                    && row["calls"] == 300,
                "{row}"
            );
        }
        line_with(
            &run(&format!("script -c -i {file}"), &[]).stdout,
            "300  syscalls:sys_enter_fchmod",
        );
        run(&format!("script -e block:* -i {file}"), &[])
            .refused(125, &["no tracepoint block:*", "--tracepoints"]);
        for format in ["perfetto", "firefox"] {
            shell(&format!("$RTRACE export --format {format} -i {file} -o {file}.out && zcat -f {file}.out | grep -aq child_pid=")).succeeded();
        }
    }

    #[test]
    fn what_cannot_work_is_refused_by_name() {
        for (options, word) in [
            ("-e sched:sched_swich", "sched:sched_switch"),
            ("-e !sched:sched_switch", "cannot have a !"),
            ("-e ftrace:print", "no tracepoints"),
            ("-e sched:* --engine ptrace", "a tracepoint needs eBPF"),
            ("-e sched:* --why", "--why"),
            ("-e sched:* --duration 5", "--duration cannot filter"),
            ("-e sched:* -Z", "-Z"),
            ("-e sched:* --errno EIO", "--errno"),
            ("-e sched:* -P /etc", "-P"),
            ("-e sched:* --trace-fds 1", "--trace-fds"),
        ] {
            run(options, &["true"]).refused(2, &[word]);
        }
    }
}

mod guest {
    use super::*;

    #[test]
    #[ignore = "watches the whole machine"]
    fn the_whole_machine_has_the_kernels_threads_and_its_interrupts() {
        require_guest();
        let trace = Live::start(
            "-a -e sched:sched_switch,timer:hrtimer_expire_entry",
            &["sleep", "0.3"],
        )
        .finish();
        let expiries = hits(&trace, "timer:hrtimer_expire_entry");
        assert!(
            !expiries.is_empty()
                && expiries
                    .iter()
                    .all(|hit| hit["context"].is_string() && hit.get("comm").is_none())
        );
        assert!(
            hits(&trace, "sched:sched_switch")
                .iter()
                .any(|hit| hit["tid"] == 0)
        );
    }
}
