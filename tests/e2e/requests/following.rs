//! A request's own account, in event loops, tasks and queues. In tests/programs/relay.py every request
//! has its own path, which the request that is sent for it has too.

mod host {
    use serde_json::Value;

    use crate::{
        harness::*,
        recording::{record, script},
        suspended::host::{PROGRAMS, build},
    };

    const PYTHON: &str = "/usr/bin/python3";

    /// Traces relay.py and its relay. Also returns what relay.py printed.
    fn relayed(options: &str, words: &[&str]) -> (Trace, Finished) {
        let driver = format!("{PROGRAMS}/relay.py");
        let mut target = Process::start(&mut command(&[&[PYTHON, &driver], words].concat()));
        let pids = format!("{},{}", target.fact("relay"), target.pid());
        let mut live = Live::attach(&format!("--requests -v {options} -p {pids}"));
        if !options.contains("--duration") {
            live.wait_for("a poll", |line| line["name"] == "GET /poll");
        }
        target.send("\n");
        (live.finish(), target.finish().succeeded())
    }

    fn lines_of<'a>(trace: &'a Trace, pid: i64, role: &str) -> Vec<&'a Value> {
        let requests = trace.of("request").into_iter();
        Vec::from_iter(requests.filter(|it| it["pid"] == pid && it["role"] == role))
    }

    /// Checks every parent and every link of a chain, and returns how many requests have a parent.
    fn check_links(relay: &[&str]) -> usize {
        let (trace, ran) = relayed("", relay);
        let all = trace.of("request");
        let name_of = |id: &Value| &all.iter().find(|it| it["id"] == *id).unwrap()["name"];
        let sent = lines_of(&trace, ran.fact("relay"), "client");
        let linked = Vec::from_iter(sent.iter().filter(|it| !it["parent"].is_null()));
        for child in &linked {
            assert_eq!(*name_of(&child["parent"]), child["name"], "{child}");
        }
        for request in &all {
            let causes = request["causes"].as_array().unwrap();
            let links = causes
                .iter()
                .filter_map(|it| it["chain"].as_array())
                .flatten();
            let own = links.take_while(|it| it["relation"] == "peer");
            for link in own.take(1).filter(|it| !it["request_id"].is_null()) {
                assert_eq!(*name_of(&link["request_id"]), request["name"], "{request}");
            }
        }
        assert!(sent.iter().any(|it| it["name"] == "GET /poll"));
        assert!(sent.iter().any(|it| it["name"] == "GET /pass/199"));
        linked.len()
    }

    #[test]
    fn in_node_a_parent_is_right_or_absent() {
        let relay = format!("{PROGRAMS}/relay.js");
        check_links(&["node", &relay, "5"]);
        assert!(check_links(&["node", &relay, "50"]) > 0);
    }

    #[test]
    fn in_go_a_parent_is_right_or_absent() {
        let scratch = Scratch::new();
        check_links(&[&build(&scratch, "go build", "relay")]);
    }

    #[test]
    fn in_asyncio_every_request_that_a_task_sends_has_its_parent() {
        let relay = format!("{PROGRAMS}/relay.py");
        assert!(check_links(&[PYTHON, &relay, "asyncio"]) > 100);
    }

    #[test]
    fn many_small_requests_are_counted_under_a_slow_one() {
        let (trace, ran) = relayed("--duration 150", &["one", "/many"]);
        let served = lines_of(&trace, ran.fact("relay"), "server");
        let parent = served.iter().find(|it| it["name"] == "GET /many").unwrap();
        let children = lines_of(&trace, ran.fact("relay"), "client");
        let own_lines = children
            .iter()
            .filter(|it| it["parent"] == parent["id"])
            .count();
        let group = &parent["folded"][0];
        assert_eq!(group["name"], "GET /small", "{parent}");
        let missing = ran.fact("queries") - group["count"].as_i64().unwrap();
        assert!((0..=own_lines as i64).contains(&missing), "{parent}");
    }

    #[test]
    fn a_worker_threads_cpu_time_is_the_requests() {
        let (trace, ran) = relayed("-k", &["one", "/worker"]);
        let served = lines_of(&trace, ran.fact("relay"), "server");
        let request = served
            .iter()
            .find(|it| it["name"] == "GET /worker")
            .unwrap();
        assert!(request["cpu_ns"].as_i64() > Some(250_000_000), "{request}");
        let mut causes = request["causes"].as_array().unwrap().iter();
        let computed = causes.find(|it| it["kind"] == "user").unwrap();
        let mut frames = computed["stack"].as_array().unwrap().iter();
        assert!(frames.any(|it| it["symbol"] == "crunch"), "{request}");
    }

    #[test]
    fn time_in_the_accept_queue_counts_live_in_a_summary_and_in_a_recording() {
        let words = [PYTHON, &format!("{PROGRAMS}/relay.py"), "queue"];
        let check = |trace: &Trace, ran: &Finished| {
            let served = trace
                .of("request")
                .into_iter()
                .filter(|it| it["role"] == "server");
            let mut longest = 0;
            for request in served {
                let index: usize = request["name"].as_str().unwrap()["GET /queued/".len()..]
                    .parse()
                    .unwrap();
                let queued = request["queued_ns"].as_i64().unwrap();
                // The handler sleeps for 50 ms after the read.
                assert!(
                    queued + 50_000_000 <= ran.facts("latency")[index],
                    "{request}"
                );
                assert!(
                    Some(queued + 50_000_000) <= request["dur_ns"].as_i64(),
                    "{request}"
                );
                longest = longest.max(queued);
            }
            assert!(longest > 150_000_000, "{longest}");
        };
        let live = trace("--requests -v --duration 200", &words);
        check(&live, &live.run);
        let scratch = Scratch::new();
        let (file, ran) = record(&scratch, "data", "--requests -v", &words);
        check(&script(&format!("--requests -v -i {file}")), &ran);
        let summary = trace("--requests -c", &words);
        let rows = summary.of("summary");
        let row = rows.iter().find(|it| it["role"] == "server").unwrap();
        assert!(row["max_ns"].as_i64() > Some(200_000_000), "{row}");
    }
}
