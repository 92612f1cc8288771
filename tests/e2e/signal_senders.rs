//! The sender of a signal, across pid and user namespaces.

use crate::harness::*;

#[test]
fn an_ignored_signal_has_the_sender_that_a_queued_one_would() {
    let trace = trace("-e kill", &[&program("senders")]);
    let signals = trace.of("signal");
    let named = |name: &'static str| signals.iter().filter(move |line| line["signal"] == name);
    for (field, fact) in [("si_pid", "pid"), ("si_uid", "uid")] {
        let shown = named("SIGCONT").map(|line| line["info"][field].as_i64().unwrap());
        assert_eq!(Vec::from_iter(shown), trace.run.facts(fact), "{field}");
    }
    assert!(named("SIGCONT").all(|line| line["info"]["si_code"] == "SI_USER"));
    let pipe = named("SIGPIPE").next().unwrap();
    assert_eq!(pipe["sender_pid"], trace.fact("writer"));
}

#[test]
fn a_sender_is_named_after_it_has_exited() {
    let trace = trace("", &[&program("gone_sender")]);
    let signals = trace.of("signal");
    let first = |name| *signals.iter().find(|it| it["signal"] == name).unwrap();
    for signal in ["SIGUSR1", "SIGCHLD"].map(first) {
        assert_eq!(signal["sender_pid"], trace.fact("sender"), "{signal}");
        assert_eq!(signal["sender_comm"], "short-lived", "{signal}");
    }
    assert!(first("SIGALRM")["sender_comm"].is_null());
    let (text, _) = text_trace("", &[&program("gone_sender")]);
    line_with(line_with(&text, "si_signo=SIGUSR1"), " from short-lived");
}

#[test]
fn an_untraced_sender_is_named() {
    let mut live = Live::start("", &["sh", "-c", "echo pid=$$; read line"]);
    let pid = live.rtrace.fact("pid");
    let script = format!("printf messenger >/proc/self/comm; kill -TERM {pid}; read line");
    let sender = Process::start(&mut command(&["sh", "-c", &script]));
    let signal = live.wait_for("the signal", |line| line["type"] == "signal");
    live.finish();
    assert_eq!(signal["sender_pid"], sender.pid(), "{signal}");
    assert_eq!(signal["sender_comm"], "messenger", "{signal}");
}

mod guest {
    use std::fs;

    use super::*;

    #[test]
    #[ignore = "runs a cgroup out of memory"]
    fn only_a_kill_by_the_oom_killer_says_so() {
        require_guest();
        let cgroup = "/sys/fs/cgroup/out-of-memory";
        fs::write("/sys/fs/cgroup/cgroup.subtree_control", "+memory").unwrap();
        fs::create_dir_all(cgroup).unwrap();
        fs::write(format!("{cgroup}/memory.max"), "8M").unwrap();
        // The kernel sends the same signal at a limit on CPU time.
        let script = format!(
            "sh -c 'echo over_time=$$; ulimit -t 1; while :; do :; done'
            sh -c 'echo over_memory=$$; echo $$ >{cgroup}/cgroup.procs
                exec dd if=/dev/zero of=/dev/null bs=64M count=1'
            true"
        );
        let trace = trace("", &["sh", "-c", &script]);
        let events = fs::read_to_string(format!("{cgroup}/memory.events")).unwrap();
        line_with(&events, "oom_kill 1");
        let mut kills = trace.of("signal");
        kills.retain(|it| it["signal"] == "SIGKILL");
        let shown = kills
            .iter()
            .map(|it| (it["pid"].as_i64().unwrap(), it["oom_kill"] == true));
        let expected = [("over_time", false), ("over_memory", true)];
        let expected = expected.map(|(name, is_oom)| (trace.fact(name), is_oom));
        assert_eq!(Vec::from_iter(shown), expected);
        let (text, _) = text_trace("", &["sh", "-c", &script]);
        line_with(line_with(&text, "from the OOM killer"), "SIGKILL");
    }
}
