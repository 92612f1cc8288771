//! `--requests`, on programs whose requests are known. real_servers.rs tests real servers.

mod files;
mod following;
mod http2;
mod mysql;
mod protocols;
mod secrets;
mod tls;

use serde_json::{Value, json};

use crate::harness::{Trace, is_under_ptrace, program, trace};

/// The name and status of each request whose `role` is the given one.
fn exchanges(trace: &Trace, role: &str) -> Value {
    let requests = trace
        .of("request")
        .into_iter()
        .filter(|it| it["role"] == role);
    requests
        .map(|it| json!([it["protocol"], it["name"], it["status"]]))
        .collect()
}

fn expected() -> Value {
    json!([
        ["http", "GET /slow", 200],
        ["http", "GET /first", 200],
        ["http", "GET /second", 404],
        ["unknown", null, null]
    ])
}

#[test]
fn both_ends_pair_each_request_with_its_reply() {
    let trace = trace("--requests", &[&program("answers")]);
    assert_eq!(
        [exchanges(&trace, "server"), exchanges(&trace, "client")],
        [expected(), expected()]
    );
    assert_eq!(trace.lines.len(), 8 + 2);
    for request in trace.of("request") {
        let (is_server, is_slow) = (request["role"] == "server", request["name"] == "GET /slow");
        assert_eq!(
            request["pid"],
            trace.fact(if is_server { "server" } else { "pid" })
        );
        assert_eq!(
            request["overlapped"],
            request["protocol"] == "http" && !is_slow,
            "{request}"
        );
        assert!(
            !is_slow || request["dur_ns"].as_i64() >= Some(300_000_000),
            "{request}"
        );
        if is_under_ptrace() {
            assert!(
                request["cpu_ns"].is_null() && request["causes"] == json!([]),
                "{request}"
            );
            continue;
        }
        // A thread that has several requests in hand may not be working for this one alone.
        if request["overlapped"] == true && request["blocked_ns"].is_null() {
            continue;
        }
        let parts = ["cpu_ns", "blocked_ns", "runq_ns"].map(|key| request[key].as_i64().unwrap());
        let causes = request["causes"].as_array().unwrap();
        assert_eq!(request["dur_ns"], parts.iter().sum::<i64>());
        assert_eq!(
            request["dur_ns"],
            causes
                .iter()
                .map(|it| it["ns"].as_i64().unwrap())
                .sum::<i64>()
        );
        if is_slow {
            let call = if is_server {
                "clock_nanosleep"
            } else {
                "recvfrom"
            };
            let wait = causes
                .iter()
                .find(|it| it["kind"] == "blocked" && it["call"] == call)
                .unwrap();
            assert!(wait["ns"].as_i64() > Some(250_000_000), "{request}");
            assert!(
                is_server || wait["peer_pid"] == trace.fact("server"),
                "{request}"
            );
        }
    }
}

mod host {
    use super::*;
    use crate::{
        harness::{Live, Process, Scratch, command, line_with, run, shell, text_trace},
        recording::{record, script},
    };

    const EXCHANGES: &str = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../tests/programs/exchanges.py"
    );

    #[test]
    fn the_slow_ones_are_kept_with_their_code() {
        let (text, _) = text_trace("--requests --duration 290 -k", &[&program("answers")]);
        let line = line_with(&text, "http GET /slow from a local socket = 200 <");
        assert!(line.contains("% blocked in clock_nanosleep"), "{text}");
        assert!(
            text.contains("at main ") && !text.contains("/first") && !text.contains("=secret"),
            "{text}"
        );
    }

    #[test]
    fn a_summary_counts_them_by_name_and_s_0_keeps_names_out() {
        let trace = trace("--requests -c", &[&program("answers")]);
        let rows = trace.of("summary");
        assert_eq!((rows.len(), trace.lines.len()), (8, 10));
        let slow = rows
            .iter()
            .find(|it| it["name"] == "GET /slow" && it["role"] == "server")
            .unwrap();
        assert_eq!(
            (&slow["kind"], &slow["calls"]),
            (&"request".into(), &1.into())
        );
        assert!(slow["median_ns"].as_i64() >= Some(300_000_000), "{slow}");
        for options in ["--requests -s 0", "--requests -s 0 -c"] {
            let (text, _) = text_trace(options, &[&program("answers")]);
            assert!(text.contains("http") && !text.contains("GET"), "{text}");
        }
    }

    #[test]
    fn a_recording_gives_the_same_requests_and_exports_them_as_spans() {
        let scratch = Scratch::new();
        let (file, _) = record(
            &scratch,
            "data",
            "--requests --no-samples",
            &[&program("answers")],
        );
        assert_eq!(
            exchanges(&script(&format!("--requests -i {file}")), "server"),
            expected()
        );
        for format in ["perfetto", "firefox"] {
            shell(&format!("$RTRACE export --format {format} -i {file} | zcat -f | grep -aq 'http GET /second from'")).succeeded();
        }
    }

    #[test]
    fn a_recording_with_short_buffers_says_what_it_may_miss() {
        let scratch = Scratch::new();
        let (file, _) = record(
            &scratch,
            "data",
            "--syscalls --sched --no-samples",
            &[&program("answers")],
        );
        let replay = script(&format!("--requests -i {file}"));
        assert_eq!(exchanges(&replay, "server")[0], expected()[0]);
        assert!(
            replay.run.stderr.contains("record --requests"),
            "{:?}",
            replay.run
        );
        let (file, _) = record(&scratch, "samples", "", &["true"]);
        run(&format!("script --requests -i {file}"), &[]).refused(125, &["--requests", "no calls"]);
    }

    #[test]
    fn what_does_not_apply_to_requests_is_refused_by_name() {
        for flags in [
            "-e read",
            "-P /etc",
            "--errno ENOENT",
            "--why",
            "--tree",
            "--uring",
            "--func main",
            "--no-syscalls",
            "--trigger crash",
        ] {
            run(&format!("--requests {flags}"), &["true"])
                .refused(2, &["--requests", flags.split(' ').next().unwrap()]);
        }
    }

    #[test]
    fn tls_goes_by_turns_and_a_log_stream_is_no_request() {
        let scratch = Scratch::new();
        let pem = scratch.path("pem");
        shell(&format!("openssl req -x509 -newkey ed25519 -nodes -subj /CN=shop -keyout {pem} -out {pem}.crt && cat {pem}.crt >> {pem}")).succeeded();
        let trace = trace(
            "--requests --duration 190",
            &["/usr/bin/python3", EXCHANGES, "tls", &pem],
        );
        let slow = trace.of("request");
        let is_served =
            |it: &&&Value| it["role"] == "server" && it["causes"][0]["call"] == "clock_nanosleep";
        assert_eq!(
            slow.iter().filter(is_served).count() as i64,
            trace.fact("slow"),
            "{slow:?}"
        );
        assert!(
            slow.iter()
                .all(|it| it["protocol"] == "unknown" && it["by_turns"] == true),
            "{slow:?}"
        );
    }

    #[test]
    fn one_thread_that_serves_several_at_once_says_that_they_overlap() {
        let mut target = Process::start(&mut command(&["/usr/bin/python3", EXCHANGES, "loop"]));
        let clients = target.fact("connected");
        let live = Live::attach(&format!("--requests -v -p {}", target.pid()));
        target.send("\n");
        let trace = live.finish().complete();
        let served = Vec::from_iter(
            trace
                .of("request")
                .into_iter()
                .filter(|it| it["role"] == "server"),
        );
        assert_eq!(served.len() as i64, clients);
        for request in served {
            let milliseconds: i64 = request["name"].as_str().unwrap()["GET /".len()..]
                .parse()
                .unwrap();
            assert!(
                request["overlapped"] == true
                    && request["dur_ns"].as_i64() >= Some(milliseconds * 1_000_000),
                "{request}"
            );
            assert_eq!(request["status"], milliseconds);
        }
    }

    #[test]
    fn after_a_loss_no_request_has_anothers_reply() {
        let mut target = Process::start(&mut command(&["/usr/bin/python3", EXCHANGES, "flood"]));
        target.fact("connected");
        let mut live = Live::attach(&format!("--requests -v --buffer 256K -p {}", target.pid()));
        target.send("\n");
        live.wait_for("a request", |line| line["type"] == "request");
        live.rtrace.signal(rustix::process::Signal::STOP);
        let before = target.stdout().lines().count();
        target.wait_for("more than the rings hold", |it| {
            it.stdout().lines().nth(before + 5).map(drop)
        });
        live.rtrace.signal(rustix::process::Signal::CONT);
        let loss = live.wait_for("the loss", |line| line["type"] == "lost");
        live.wait_for("a later request", |line| {
            line["type"] == "request" && line["seq"].as_i64() > loss["seq"].as_i64()
        });
        let trace = live.interrupt();
        for request in trace
            .of("request")
            .into_iter()
            .filter(|it| it["unanswered"].is_null())
        {
            assert_eq!(
                request["name"],
                format!("GET /{}", request["status"]),
                "{request}"
            );
        }
    }
}
