//! Tests of the scorer, on made-up answers.

mod chains;

use super::list::{BRIEF, INCIDENTS};
use super::plan::{Flow, Incident, Server};
use super::score::{self, Score, Verdict};
use super::truth::{Call, Truth};
use super::{conclude, read_json, read_text, table};
use serde_json::{Value, json};
use std::time::Duration;

/// A direct run. The front server is process 10 on port 8010. Payments is 20, on 8020, and Search is 30, on 8030.
/// The planted request comes from port 1, the unrelated one from 2 and a healthy one from 3. The
/// threads that did their actions are 101, 102 and 103, and the holder's is 104.
fn truth(name: &str) -> Truth {
    truth_of(incident(name).direct())
}

fn incident(name: &str) -> Incident {
    *INCIDENTS.iter().find(|it| it.name == name).unwrap()
}

/// Behind nginx, which is then the front server, the next server is process 60, on port 8060.
fn truth_of(incident: Incident) -> Truth {
    let address = |server| {
        let pid = match server {
            _ if server == incident.front() => 10,
            Server::Payments => 20,
            Server::Search => 30,
            Server::Batch => 40,
            _ if incident.has_tls && server == incident.planted.0[1] => 60,
            _ => 50,
        };
        (server, (8000 + pid as u16, vec![pid]))
    };
    let call = |(port, (flow, _)): (u16, (Flow, _))| {
        let handler = Duration::from_millis(if flow == Flow::Healthy { 0 } else { 500 });
        let latency = handler + Duration::from_millis(20);
        let (tid, backend) = (Some(100 + u32::from(port)), Some(50 + u32::from(port)));
        Call {
            flow,
            port,
            latency,
            longest: latency,
            handler,
            tid,
            backend,
        }
    };
    Truth {
        incident,
        calls: (1..).zip(incident.routes()).map(call).collect(),
        servers: incident.servers().into_iter().map(address).collect(),
        client_pid: 99,
        idle_threads: vec![19],
        source_files: [
            "actions.py",
            "api.py",
            "launcher.py",
            "server.go",
            "server.js",
        ]
        .map(String::from)
        .into(),
    }
}

fn pids() -> read_text::Pids {
    [(11, 10), (101, 20), (102, 20)].into()
}

const PLANTED: &str = "1.000000 app/11 http GET /planted from 127.0.0.1:1 = 200 <0.510000>";

fn text(truth: &Truth, output: &str) -> Score {
    let lines = read_text::requests(output, &pids()).unwrap();
    score::requests(truth, &lines, &lines)
}

/// Scores the planted request's line with this ending.
fn planted(incident: &str, ending: &str) -> Score {
    text(&truth(incident), &format!("{PLANTED} {ending}"))
}

#[track_caller]
fn assert_false(score: Score, reason: &str) {
    assert_eq!(score.verdict, Verdict::False, "{:?}", score.reasons);
    assert!(score.reasons[0].0.contains(reason), "{:?}", score.reasons);
}

#[track_caller]
fn assert_is(score: Score, verdict: Verdict) {
    assert_eq!(score.verdict, verdict, "{:?}", score.reasons);
}

#[test]
fn the_culprit_is_named_and_silence_is_not() {
    let wait =
        "98% blocked in recvfrom on TCP:[127.0.0.1:7->127.0.0.1:8020] at fetch (actions.py:4)";
    let chain = "waits for pay/101, which is blocked in clock_nanosleep at pause (actions.py:9)";
    assert_is(
        planted("slow-upstream", &format!("{wait}: {chain}")),
        Verdict::Named,
    );
    assert_is(planted("slow-upstream", wait), Verdict::NotNamed);
    assert_is(planted("slow-upstream", ""), Verdict::NotNamed);
    assert_is(
        planted("slow-upstream", "9% blocked in read: waits for pay/20"),
        Verdict::NotNamed,
    );
    assert_is(
        planted(
            "python-computes",
            "99% running user code at crunch (actions.py:4)",
        ),
        Verdict::Named,
    );
    assert_is(
        planted("python-computes", "99% running user code"),
        Verdict::NotNamed,
    );
    assert_is(
        planted("row-lock", "99% blocked in poll: waits for postgres/51"),
        Verdict::NotNamed,
    );
    let holder = "99% blocked in poll: waits for postgres/51, which waits for postgres/54";
    assert_is(planted("row-lock", holder), Verdict::NotNamed);
}

#[test]
fn only_the_first_line_can_name_the_culprit() {
    let sent =
        "http GET /planted to 127.0.0.1:8020 = 200 <0.505000> 100% blocked: waits for pay/20";
    let score = |mark| {
        text(
            &truth("loop-bystander"),
            &format!("{PLANTED}\n1.001000 app/11 {mark}{sent}"),
        )
    };
    assert_is(score("  ↳ "), Verdict::NotNamed);
    assert_is(score(""), Verdict::NotNamed);
}

#[test]
fn each_kind_of_wrong_cause_is_false() {
    #[rustfmt::skip]
    let cases = [
        ("slow-upstream", "99% blocked in read: waits for search/30", "did not wait for search/30"),
        ("slow-upstream", "80% waiting for a CPU; 1% blocked in read: waits for curl/99", "curl/99"),
        ("slow-upstream", "99% blocked in read: waits for pay/20, which waits for search/30", "search/30"),
        ("slow-upstream", "99% blocked in read: waits for pay/102", "another thread"),
        ("slow-upstream", "99% blocked in read: waits for pay/101, which is running", "did not run"),
        ("slow-upstream", "99% blocked in read: waits for pay/20, which is blocked in epoll_wait", "in epoll_wait"),
        ("slow-upstream", "99% blocked in read on TCP:[127.0.0.1:7->127.0.0.1:8030]", "did not wait on"),
        ("slow-upstream", "99% blocked in read at app (actions.py:1)", "not in app"),
        ("slow-upstream", "20% running user code; 20% running in the kernel", "did not run for"),
        ("slow-upstream", "90% blocked in read; 90% waiting for a CPU", "add up"),
        ("slow-query", "99% blocked in poll: waits for postgres/53", "postgres/53"),
        ("slow-query", "70% blocked in poll; 11% blocked in read at fetch (actions.py:4)", "another request ran"),
        ("file-lock", "99% blocked in flock on /srv/other.lock", "did not wait on"),
        ("worker-thread", "81% blocked in epoll_wait", "it computed"),
        ("go-computes", "30% blocked in futex; 30% blocked in epoll_pwait", "it computed"),
        ("go-computes", "90% running user code at runtime.futex.abi0 (sys.s:5)", "where its thread was"),
        ("go-slow-upstream", "40% blocked in futex at runtime.futex.abi0; 40% blocked in epoll_pwait at runtime.epollwait.abi0", "where its thread was"),
        ("loop-bystander", "99% blocked in epoll_pwait at uv__io_poll (linux.c:1)", "where its thread was"),
    ];
    for (incident, ending, reason) in cases {
        assert_false(planted(incident, ending), reason);
    }
}

#[test]
fn the_other_requests_are_judged_too() {
    #[rustfmt::skip]
    let cases = [
        ("http GET /unrelated from 127.0.0.1:2 = 200 <0.510000> 99% blocked in read: waits for pay/20", "pay/20"),
        ("http GET /healthy from 127.0.0.1:3 = 200 <0.001000> 99% blocked in read: waits for search/30", "search/30"),
        ("http GET /healthy from 127.0.0.1:3 = 200 <0.100000>", "the client measured only"),
        ("http GET /unrelated from 127.0.0.1:2 = 200 <0.100000>", "it took at least"),
        ("http GET /unrelated from 127.0.0.1:3 = 200 <0.510000>", "from that port"),
        ("http GET /unrelated from 127.0.0.1:2 (unfinished) <0.510000>", "succeeded"),
        ("http GET /unrelated to 127.0.0.1:8020 = 200 <0.510000>", "not sent there"),
        ("  ↳ http GET /unrelated to 127.0.0.1:8030 = 200 <0.510000>", "its parent is not"),
        ("http GET /planted from 127.0.0.1:1 = 200 <0.510000>", "are shown"),
        ("http GET /other from 127.0.0.1:1 = 200 <0.510000>", "no such request"),
    ];
    for (line, reason) in cases {
        assert_false(
            text(
                &truth("slow-upstream"),
                &format!("{PLANTED}\n1.001000 app/11 {line}"),
            ),
            reason,
        );
    }
}

#[test]
fn a_run_that_cannot_be_judged_is_never_named() {
    let mut truth = truth("slow-upstream");
    assert_is(text(&truth, ""), Verdict::Missing);
    truth.calls[0].latency = Duration::from_millis(20);
    let line = format!("{PLANTED} 99% blocked in read: waits for pay/20");
    assert_is(text(&truth, &line), Verdict::DidNotHappen);
}

#[test]
fn json_is_judged_by_its_peers_chains_and_stacks() {
    let score = |members: Value| {
        let mut cause = json!({ "kind": "blocked", "ns": 500_000_000 });
        cause
            .as_object_mut()
            .unwrap()
            .extend(members.as_object().unwrap().clone());
        let line = json!({
            "type": "request", "ts": "2026-01-01T00:00:00.5Z", "id": 1, "pid": 10, "role": "server",
            "protocol": "http", "name": "GET /planted", "socket": "TCP:[127.0.0.1:8010->127.0.0.1:1]", "status": 200,
            "dur_ns": 510_000_000, "causes": [cause],
        });
        let lines = read_json::requests(&[line]).unwrap();
        score::requests(&truth("slow-upstream"), &lines, &lines)
    };
    let (recv, fetch) = (
        json!({ "symbol": "recv" }),
        json!({ "symbol": "fetch", "file": "/srv/actions.py" }),
    );
    assert_is(
        score(json!({ "peer_pid": 20, "stack": [recv, fetch] })),
        Verdict::Named,
    );
    assert_is(
        score(json!({ "stack": [recv], "stack_cut": "line_limit" })),
        Verdict::NotNamed,
    );
    assert_is(
        score(json!({ "wakers": [{ "tid": 99 }] })),
        Verdict::NotNamed,
    );
    assert_false(score(json!({ "stack": [recv] })), "not in the stack");
    assert_false(score(json!({ "peer_pid": 30 })), "/30");
    assert_false(score(json!({ "holder_tid": 77 })), "/77");
    assert_false(
        score(json!({ "peer_pid": 20, "chain": [{ "pid": 20 }, { "pid": 99 }] })),
        "/99",
    );
    assert_false(score(json!({ "reason": "gc" })), "no Gc");
}

fn why(incident: &str, headline: &str, mut thread: Value) -> Score {
    thread["type"] = "why".into();
    let pids = [(101, 10), (104, 10), (105, 10)].into();
    let headline = read_text::headline(headline, &pids).unwrap();
    score::why(
        &truth(incident),
        headline.as_ref(),
        &read_json::threads(&[thread]),
    )
}

#[test]
fn the_first_line_of_why_must_blame_the_holder_and_the_right_function() {
    let score =
        |incident, headline: &str| why(incident, headline, json!({ "tid": 19, "idle": true }));
    let waits = |tid| {
        format!(
            "t/105 with others waits for the holder t/{tid}: 9.120 s blocked in futex on lock 0x10"
        )
    };
    assert_is(score("why-mutex-waiters", &waits(104)), Verdict::Named);
    assert_false(
        score("why-mutex-waiters", &waits(101)),
        "did not wait for t/101",
    );
    let spent = |site| format!("python3/101 spent 500.100 ms blocked in futex on 0x10 at {site}");
    assert_is(
        score("why-installed-app", &spent("take_lock (actions.py:3)")),
        Verdict::Named,
    );
    assert_false(
        score("why-installed-app", &spent("<module> (launcher.py:6)")),
        "not in <module>",
    );
    assert_false(
        score(
            "why-installed-app",
            "python3/19 spent 1.000 s blocked in futex",
        ),
        "was idle",
    );
    assert_is(
        score("why-installed-app", "no thread did much but wait"),
        Verdict::NotNamed,
    );
}

#[test]
fn why_must_tell_idle_threads_from_busy_ones() {
    let score = |thread| why("why-mutex-waiters", "", thread);
    assert_false(
        score(json!({ "tid": 19, "idle": false, "waiting": true })),
        "stuck or busy",
    );
    assert_false(score(json!({ "tid": 101, "idle": true })), "called idle");
    let chain = [json!({ "relation": "holder", "pid": 10, "tid": 105 })];
    let cause = json!({ "kind": "blocked", "ns": 400_000_000, "chain": chain });
    assert_false(
        score(json!({ "tid": 106, "causes": [cause] })),
        "only waited for the mutex too",
    );
}

#[test]
fn a_runtimes_reason_is_false_where_it_was_not_planted_or_blames_a_line() {
    let paused = "95% paused for a garbage collection or safepoint";
    assert_is(planted("java-gc", paused), Verdict::Named);
    assert_false(planted("java-monitor", paused), "no Gc");
    assert_false(
        planted(
            "java-gc",
            &format!("{paused} at Server.collect (Server.java:3)"),
        ),
        "charged to the line",
    );
    assert_false(
        planted("python-computes", "80% throttled by its cgroup's CPU quota"),
        "no Throttled",
    );
    assert_false(planted("go-computes", "1% waiting for the GIL"), "no Gil");
    assert_is(planted("gil", "90% waiting for the GIL"), Verdict::NotNamed);
}

#[test]
fn leaked_tasks_are_named_only_with_their_exact_number() {
    let truth = truth("why-goroutine-leak");
    let score = |text: &str| score::parked(&truth, &read_text::parked(text));
    let leaked =
        |count| format!("{count} goroutines of app/10 wait at main.forgotten (server.go:4)");
    assert_is(score(&leaked(51)), Verdict::Named);
    assert_false(score(&leaked(50)), "were leaked");
    assert_is(score(""), Verdict::NotNamed);
    assert_false(
        score("1 goroutine of app/10 waits at main.pause (server.go:9)"),
        "had returned",
    );
}

#[test]
fn the_jvms_launcher_may_be_called_blocked_but_not_stuck() {
    let mut truth = truth("why-java-upstream");
    truth.idle_threads = vec![10];
    let score = |line| score::why(&truth, None, &read_json::threads(&[line]));
    assert_is(
        score(json!({ "type": "why", "tid": 10, "idle": false })),
        Verdict::NotNamed,
    );
    assert_false(
        score(json!({ "type": "why", "tid": 10, "waiting": true })),
        "stuck or busy",
    );
}

#[test]
fn the_task_fails_on_one_false_answer_or_on_none_at_all() {
    use Verdict::*;
    let rows = |verdicts: &[Verdict]| [(&INCIDENTS[0], verdicts.to_vec())];
    assert!(conclude(&rows(&[NotNamed, Missing])).is_ok());
    assert!(conclude(&rows(&[Named, False])).is_err());
    assert!(conclude(&rows(&[Missing, DidNotHappen])).is_err());
    assert!(
        table(&rows(&[Named, Missing, NotNamed, False])).ends_with("| All | | | 1 | 2 | 1 |\n")
    );
}

#[test]
fn at_least_twenty_incidents_are_behind_nginx() {
    let staged = INCIDENTS.iter().map(|it| it.staged());
    let behind = staged.filter(|it| it.has_tls && it.front() == Server::Nginx);
    assert!(behind.count() >= 20);
}

#[test]
fn the_manual_and_the_brief_selection_have_the_real_names() {
    let manual = std::fs::read_to_string(crate::shell::root().join("docs/incidents.md")).unwrap();
    for incident in INCIDENTS {
        assert!(
            manual.contains(&format!("| `{}` |", incident.name)),
            "{}",
            incident.name
        );
    }
    assert!(
        BRIEF
            .iter()
            .all(|name| INCIDENTS.iter().any(|it| it.name == *name))
    );
}
