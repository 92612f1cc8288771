//! Tests of the scorer on nginx's line: chains, queues, locks and groups of calls.

use super::{PLANTED, assert_false, assert_is, incident, text, truth_of};
use crate::incidents::plan::Flow;
use crate::incidents::read_json;
use crate::incidents::score::{self, Score, Verdict};
use crate::incidents::truth::Truth;
use serde_json::{Value, json};
use std::time::Duration;

const FIRST: &str = "1.000000 nginx/10 http2 GET /planted from 127.0.0.1:1 = 200 <0.510000>";
const WAITS: &str =
    "99% waiting for the reply on TCP:[127.0.0.1:7->127.0.0.1:8060]: waits for app/60";

/// A request that only waits in a queue has a handler that takes no time.
fn truth(name: &str) -> Truth {
    let mut truth = truth_of(incident(name).staged());
    if truth.incident.planted.1.name == "nothing" {
        truth.calls[0].handler = Duration::ZERO;
    }
    truth
}

/// Scores nginx's line, whose chain goes on from its first link with `rest`.
fn chain(name: &str, rest: &str) -> Score {
    text(&truth(name), &format!("{FIRST} {WAITS}{rest}"))
}

#[test]
fn only_a_chain_that_reaches_the_root_cause_names_it() {
    #[rustfmt::skip]
    let cases = [
        ("slow-query", " at query (actions.py:2), which waits for postgres/51, which is blocked in epoll_wait", ", which is blocked in poll at query (actions.py:2)"),
        ("go-pool", ", which is suspended at main.borrow (server.go:3)", ", which is suspended"),
        ("go-computes", ", which is running at main.crunch (server.go:3)", ", which is running"),
        ("worker-thread", ", which is running at crunch (api.py:3)", ", which is suspended at handle (api.py:9)"),
        ("java-executor", ", which is blocked in futex at Server.work", ", which is blocked in futex at Server.handOver"),
        ("java-gc", ", which is paused for a garbage collection or safepoint", ""),
        ("accept-queue", ", which is queued before the read", ""),
        ("accept-queue", ", which waits behind app/60 (serving GET /unrelated), which is blocked in clock_nanosleep at pause (actions.py:3)", ""),
        ("node-behind", ", which waits behind app/60 (serving GET /holder), which is running at crunch (server.js:3)", ", which is queued before the read"),
        ("row-lock", ", which waits for postgres/51, which waits for a row lock held by postgres/54 (last ran select pg_sleep(?) as holder from (select n) as locked), which is blocked in epoll_wait",
            ", which waits for postgres/51, which waits for a row lock held by postgres/54"),
    ];
    for (name, whole, short) in cases {
        assert_is(chain(name, whole), Verdict::Named);
        assert_is(chain(name, short), Verdict::NotNamed);
    }
}

#[test]
fn each_kind_of_wrong_link_is_false() {
    #[rustfmt::skip]
    let cases = [
        ("slow-query", ", which waits for postgres/53", "did not wait for postgres/53"),
        ("slow-query", ", which waits for postgres/51, which waits for app/60", "did not wait for app/60"),
        ("slow-query", " at fetch (actions.py:2), which waits for postgres/51", "another request ran"),
        ("slow-query", ", which is queued before the read", "queued for at most"),
        ("slow-query", ", which is suspended at query (actions.py:2)", "no tasks"),
        ("slow-query", ", which waits for postgres/51, which is waiting for a row lock", "no RowLock"),
        ("go-slow-upstream", ", which is queued before the read", "queued for at most"),
        ("go-computes", ", which is suspended at main.crunch (server.go:3)", "it computed"),
        ("worker-thread", ", which is suspended at crunch (api.py:3)", "it computed"),
        ("asyncio-blocked-loop", ", which is suspended at block (api.py:3)", "kept its thread"),
        ("node-behind", ", which waits behind app/60 (serving GET /unrelated)", "not behind GET /unrelated"),
        ("node-behind", ", which waits behind app/60 (serving GET /planted)", "not behind GET /planted"),
        ("node-behind", ", which waits behind app/60, which is blocked in epoll_wait", "it computed"),
        ("node-behind", ", which waits behind search/30 (serving GET /holder)", "not queued for search/30"),
        ("node-behind", ", which waits behind app/60 (serving GET /holder), which is blocked in read", "it computed"),
        ("row-lock", ", which waits for postgres/51, which waits for a row lock held by postgres/52", "postgres/52"),
        ("row-lock", ", which waits for postgres/51, which waits for a row lock held by postgres/54 (last ran select ? as unrelated)", "its request was not"),
    ];
    for (name, rest, reason) in cases {
        assert_false(chain(name, rest), reason);
    }
}

#[test]
fn a_queue_is_no_longer_than_the_clocks_allow() {
    let score = |name, share| {
        let line = format!("{FIRST} {share}% queued before the read");
        text(&truth(name), &line)
    };
    assert_is(score("slow-upstream", 3), Verdict::NotNamed);
    assert_false(score("slow-upstream", 10), "queued for at most");
    let behind = |thread| {
        let line = format!("{FIRST} 3% queued before the read: waits behind {thread}");
        text(&truth("slow-upstream"), &line)
    };
    assert_is(
        behind("nginx/10, which is waiting for a CPU"),
        Verdict::NotNamed,
    );
    assert_false(
        behind("app/60, which is waiting for a CPU"),
        "not queued for",
    );
    // The queue that delayed the request was gunicorn's, and not nginx's.
    assert_ne!(score("accept-queue", 95).verdict, Verdict::Named);
}

#[test]
fn a_collection_makes_any_reader_late_but_only_where_it_was_planted() {
    let behind = |name| {
        let mut truth = truth_of(incident(name).direct());
        let healthy = truth.calls.iter_mut().find(|it| it.flow == Flow::Healthy);
        let healthy = healthy.unwrap();
        [healthy.latency, healthy.longest] = [Duration::from_millis(520); 2];
        let output = format!(
            "{PLANTED}\n\
             1.000000 app/11 http GET /healthy from 127.0.0.1:{} = 200 <0.510000> 99% queued before \
             the read: waits behind app/11, which is paused for a garbage collection or safepoint",
            healthy.port
        );
        text(&truth, &output)
    };
    assert_is(behind("java-gc"), Verdict::NotNamed);
    assert_false(behind("java-executor"), "not behind a request");
}

#[test]
fn many_calls_are_named_only_with_their_exact_number() {
    let score = |group: &str| {
        let output = format!(
            "{FIRST} {WAITS} at query_each (actions.py:2), which waits for postgres/51\n\
             1.001000 app/60 http GET /planted from 127.0.0.1:7 = 200 <0.505000>\n\
             1.002000 app/60   ↳ {group}"
        );
        text(&truth("many-queries"), &output)
    };
    let group = |count, flow, time| {
        score(&format!(
            "{count}× postgres select ? as {flow} to 127.0.0.1:8050 <{time}>"
        ))
    };
    assert_is(group(200, "planted", 0.45), Verdict::Named);
    assert_is(group(150, "planted", 0.45), Verdict::NotNamed);
    assert_false(group(201, "planted", 0.45), "201 are counted");
    assert_false(group(200, "healthy", 0.45), "no calls of");
    assert_false(group(200, "planted", 0.6), "did not take");
    assert_false(group(200, "planted", 0.01), "did not take");
}

#[test]
fn a_line_has_the_right_protocol_and_one_without_a_name_is_still_judged() {
    let score = |line| text(&truth("slow-query"), &format!("{FIRST}\n1.001000 {line}"));
    assert_is(
        score("app/60 unknown to 127.0.0.1:8050 <0.400000>"),
        Verdict::NotNamed,
    );
    assert_false(
        score("app/60 unknown to 127.0.0.1:8050 <0.900000>"),
        "measured only",
    );
    assert_false(
        score("app/60 mysql select ? as planted to 127.0.0.1:8050 <0.400000>"),
        "was postgres",
    );
}

/// Scores nginx's line with this one link, gunicorn's line with these members, and an earlier line.
fn json(link: Value, members: Value) -> Score {
    let line = |id: u32, pid: u32, second: &str, protocol: &str| {
        json!({
            "type": "request", "ts": format!("2026-01-01T00:00:{second}Z"), "id": id, "pid": pid,
            "role": "server", "protocol": protocol, "name": "GET /planted", "dur_ns": 505_000_000,
            "socket": "TCP:[127.0.0.1:8010->127.0.0.1:1]",
        })
    };
    let (mut first, mut second) = (line(1, 10, "05.0", "http2"), line(2, 60, "05.001", "http"));
    first["causes"] = json!([{ "kind": "blocked", "ns": 500_000_000, "chain": [link] }]);
    for (key, value) in members.as_object().unwrap() {
        second[key] = value.clone();
    }
    let all = read_json::requests(&[first, second, line(3, 60, "01.0", "http")]).unwrap();
    score::requests(&truth("python-computes"), &all[..2], &all)
}

#[test]
fn json_is_judged_by_its_links_requests_parents_and_queues() {
    let link = |id, name| {
        json!({
            "pid": 60, "request_id": id, "request_name": name,
            "kind": "user", "function": "crunch", "file": "actions.py",
        })
    };
    assert_is(json(link(2, "GET /planted"), json!({})), Verdict::Named);
    assert_false(
        json(link(2, "GET /healthy"), json!({})),
        "its request was not",
    );
    for id in [1, 3] {
        assert_false(json(link(id, "GET /planted"), json!({})), "the request of");
    }
    for (members, reason) in [
        (json!({ "parent": 3 }), "its parent is not"),
        (json!({ "queued_ns": 50_000_000 }), "after the read"),
        (json!({ "tls": true }), "not inside TLS"),
    ] {
        assert_false(json(link(2, "GET /planted"), members), reason);
    }
}
