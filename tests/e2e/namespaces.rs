//! rtrace inside namespaces of its own.

use crate::harness::*;

const OWN_PIDS: &[&str] = &["unshare", "-pf", "--mount-proc"];

#[test]
fn ids_are_those_that_ps_shows_beside_rtrace() {
    let script = format!("echo shell=$$; unshare -pf {}", program("puppet"));
    let mut live = Live::start_under(OWN_PIDS, "", &["sh", "-c", &script]);
    live.rtrace.send("ct");
    let trace = live.finish().complete();
    let first = trace.of("syscall")[0];
    assert!(
        first["pid"] == trace.fact("shell") && first.get("ns_pid").is_none(),
        "{first}"
    );
    let [mark, in_thread] = trace.marks()[..] else {
        panic!("{:?}", trace.marks())
    };
    assert!(
        mark["pid"] == trace.fact("ps_pid") && mark["tid"] == mark["pid"],
        "{mark}"
    );
    assert_eq!(mark["ns_pid"], trace.fact("pid"));
    assert_eq!(in_thread["ns_tid"], trace.fact("mark1"));
    assert!(
        trace
            .of("fork")
            .iter()
            .any(|fork| fork["child_tid"] == in_thread["tid"])
    );
}

#[test]
fn attaching_and_sched_work_with_the_target_a_namespace_deeper() {
    let mut nested = command(OWN_PIDS);
    let mut puppet = Puppet::start_as(nested.args(["unshare", "-pf", &program("puppet")]));
    let pid = puppet.process.fact("ps_pid");
    let enter = |flag, file| format!("-{flag}/proc/{}/ns/{file}", puppet.pid());
    let beside = [
        "nsenter",
        &enter("p", "pid_for_children"),
        &enter("m", "mnt"),
    ];
    let mut live = Live::start_under(&beside, &format!("--sched -p {pid}"), &[]);
    assert_eq!(
        live.wait_for("the read", |line| line["type"] == "blocked")["pid"],
        pid
    );
    puppet.mark();
    puppet.mark_in_child();
    live.wait_for("a sleep", |line| {
        line["type"] == "sched" && line["tid"] == pid
    });
    live.wait_for("the mark", |line| {
        line["args"]["fd"] == 1000 && line["tid"] == pid
    });
    let fork = live.wait_for("the fork", |line| line["type"] == "fork");
    live.wait_for("its mark", |line| {
        line["args"]["fd"] == 1001 && line["pid"] == fork["child_pid"]
    });
}

#[test]
fn tracing_needs_no_tracefs_debugfs_or_proc() {
    let hide = r#"for folder in /sys/kernel/tracing /sys/kernel/debug /proc; do
        [ ! -d $folder ] || mount -t tmpfs none $folder || exit; done; exec "$@""#;
    let wrapper = ["unshare", "-m", "sh", "-c", hide, "-"];
    let mut live = Live::start_under(&wrapper, "--sched --faults", &[&program("puppet")]);
    live.rtrace.send("cf");
    let trace = live.finish().complete();
    assert_eq!(trace.markers(), [trace.fact("mark0"), trace.fact("mark1")]);
    assert!(!trace.of("fault").is_empty() && !trace.of("sched").is_empty());
}
