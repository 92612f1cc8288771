//! `rtrace serve`, on loopback.

use std::{
    fs,
    io::{Read, Write},
    net::TcpStream,
};

use crate::harness::{Process, Scratch, command, program, rtrace, run, wait_until};

struct Server {
    rtrace: Process,
    address: String,
}

impl Server {
    fn start(options: &str, command: &[&str]) -> Self {
        let options = format!("serve --listen 127.0.0.1:0 {options}");
        let mut rtrace = Process::start(&mut rtrace(&options, command));
        let address = rtrace.wait_for("its address", |rtrace| {
            Some(
                rtrace
                    .stderr()
                    .split_once("http://")?
                    .1
                    .split_once('/')?
                    .0
                    .to_owned(),
            )
        });
        Self { rtrace, address }
    }

    fn send(&self, path: &str, headers: &str) -> TcpStream {
        let mut stream = TcpStream::connect(&self.address).unwrap();
        let request = format!("GET /debug/pprof/{path} HTTP/1.1\r\n{headers}\r\n\r\n");
        stream.write_all(request.as_bytes()).unwrap();
        stream
    }

    /// Sends a request, and returns the HTTP status and the whole response.
    fn ask(&self, path: &str, headers: &str) -> (u16, String) {
        let mut answer = Vec::new();
        self.send(path, headers).read_to_end(&mut answer).unwrap();
        let answer = String::from_utf8_lossy(&answer).into_owned();
        (answer[9..12].parse().unwrap(), answer)
    }

    fn get(&self, path: &str) -> (u16, String) {
        self.ask(path, "Host: localhost")
    }

    fn is_attached(&self) -> bool {
        let descriptors = fs::read_dir(format!("/proc/{}/fd", self.rtrace.pid())).unwrap();
        let mut targets = descriptors.filter_map(|entry| fs::read_link(entry.ok()?.path()).ok());
        targets.any(|target| {
            ["bpf", "perf_event"]
                .iter()
                .any(|kind| target.to_string_lossy().contains(kind))
        })
    }
}

fn busy(scratch: &Scratch) -> Process {
    let mut busy = Process::start(&mut command(&[&program("busy"), &scratch.path("log")]));
    busy.fact("ready");
    busy
}

#[test]
fn each_flame_graph_names_its_cause_and_nothing_stays_attached() {
    let scratch = Scratch::new();
    let busy = busy(&scratch);
    let server = Server::start(&format!("-p {}", busy.pid()), &[]);
    assert!(!server.is_attached());
    let (_, index) = server.get("");
    for (name, cause) in [
        ("profile", "burn_cpu"),
        ("block", "take_nap"),
        ("faults", "touch_memory"),
    ] {
        assert!(index.contains(&format!("\"{name}?seconds=10&amp;format=flamegraph\"")));
        // Retry, since on a busy machine the target may get no CPU time in one second.
        wait_until(cause, || {
            let (status, answer) = server.get(&format!("{name}?seconds=1&format=flamegraph"));
            assert_eq!(status, 200, "{answer}");
            answer.contains("<svg") && answer.contains(cause)
        });
        wait_until("the last map to be closed", || !server.is_attached());
    }
    drop(busy);
    server.rtrace.finish().succeeded();
}

mod host {
    use super::*;
    use crate::harness::shell;

    #[test]
    #[ignore = "needs Go: `cargo xtask viewers` runs it"]
    fn go_tool_pprof_reads_a_commands_child_straight_from_the_url() {
        let scratch = Scratch::new();
        let script = format!("{} {}; true", program("busy"), scratch.path("log"));
        let token = scratch.write("token", "0123456789abcdef\n");
        let mut server = Server::start(&format!("--token-file {token}"), &["sh", "-c", &script]);
        server.rtrace.fact("ready");
        let pprof = |path: &str| {
            let url = format!(
                "http://:0123456789abcdef@{}/debug/pprof/{path}",
                server.address
            );
            shell(&format!(
                "no_proxy='*' PPROF_TMPDIR={} go tool pprof -top '{url}'",
                scratch.folder()
            ))
        };
        for (name, cause) in [
            ("profile", "burn_cpu"),
            ("block", "take_nap"),
            ("faults", "touch_memory"),
        ] {
            wait_until(cause, || {
                pprof(&format!("{name}?seconds=1"))
                    .succeeded()
                    .stdout
                    .contains(cause)
            });
        }
        assert!(
            pprof("profile?seconds=999")
                .stderr
                .contains("--max-seconds")
        );
    }

    #[test]
    fn bad_requests_are_refused_with_the_reason() {
        let server = Server::start("--max-seconds 5", &["sh", "-c", "cat # <b>"]);
        for (path, headers, expected, words) in [
            ("", "Host: localhost", 200, "# &lt;b&gt;"),
            ("", "Host: rebound.example", 403, "Host"),
            ("", "Accept: */*", 403, "Host"),
            (
                "profile",
                "Host: localhost\r\nSec-Fetch-Site: cross-site",
                403,
                "other sites",
            ),
            ("profile?seconds=6", "Host: localhost", 400, "1 to 5"),
            ("profile?seconds=-1", "Host: localhost", 400, "1 to 5"),
            ("profile?format=png", "Host: localhost", 400, "flamegraph"),
            ("mutex", "Host: localhost", 404, "faults"),
        ] {
            let (status, answer) = server.ask(path, headers);
            assert!(
                status == expected && answer.contains(words),
                "{path} {headers}: {answer}"
            );
        }
    }

    #[test]
    fn a_request_over_the_cap_is_refused_until_the_first_client_hangs_up() {
        let server = Server::start("--max-requests 1 --max-seconds 999", &["cat"]);
        let first = server.send("profile?seconds=999", "Host: localhost");
        wait_until("the first profile to begin", || server.is_attached());
        let (status, answer) = server.get("profile?seconds=1");
        assert!(
            status == 429 && answer.contains("--max-requests"),
            "{answer}"
        );
        drop(first);
        wait_until("a free turn", || server.get("profile?seconds=1").0 == 200);
    }

    #[test]
    fn idle_connections_neither_block_a_client_nor_end_its_profile() {
        let server = Server::start("--max-requests 1 --max-seconds 999", &["cat"]);
        let _profile = server.send("profile?seconds=999", "Host: localhost");
        wait_until("the profile to begin", || server.is_attached());
        let descriptors = || {
            fs::read_dir(format!("/proc/{}/fd", server.rtrace.pid()))
                .unwrap()
                .count()
        };
        let before = descriptors();
        let mut idle = Vec::new();
        for count in 1..=600 {
            let mut stream = TcpStream::connect(&server.address).unwrap();
            if count % 2 == 0 {
                stream
                    .write_all(b"GET /debug/pprof/ HTTP/1.1\r\nHo")
                    .unwrap();
            }
            idle.push(stream);
            if count % 100 != 0 {
                continue;
            }
            assert_eq!(server.get("").0, 200);
            // The last hundred idle connections are still open, so the request did not wait for
            // their timeout.
            let earliest = &idle[count - 100];
            earliest.set_nonblocking(true).unwrap();
            let open = earliest.peek(&mut [0]).map_err(|error| error.kind());
            assert_eq!(open, Err(std::io::ErrorKind::WouldBlock));
        }
        assert!(descriptors() < before + 400);
        assert_eq!(server.get("profile?seconds=1").0, 429);
    }

    #[test]
    fn a_token_is_checked_and_any_address_but_loopback_needs_one() {
        let scratch = Scratch::new();
        let token = scratch.write("token", "0123456789abcdef\n");
        let server = Server::start(&format!("--token-file {token}"), &["cat"]);
        let status = |offer| {
            server
                .ask("", &format!("Host: a\r\nAuthorization: Bearer {offer}"))
                .0
        };
        assert_eq!(
            ["0123456789abcdef", "0123456789abcde", "0123456789abcdeF"].map(status),
            [200, 401, 401]
        );
        assert_eq!(server.get("").0, 401);

        // The network namespace keeps the server unreachable even if it wrongly starts to listen.
        let refused = shell("unshare -n $RTRACE serve --listen 0.0.0.0:6060 -- echo started");
        assert_eq!((refused.status, refused.stdout.as_str()), (2, ""));
        assert!(refused.stderr.contains("--token-file"));
        let short = run(
            &format!("serve --token-file {}", scratch.write("short", "abc")),
            &["true"],
        );
        assert!(
            short.status == 2 && short.stderr.contains("16"),
            "{short:?}"
        );
    }
}

#[test]
fn a_target_that_exits_during_a_profile_still_gives_it() {
    let scratch = Scratch::new();
    let target = Process::start(&mut command(&[&program("busy"), &scratch.path("log")]));
    let server = Server::start(&format!("--max-seconds 999 -p {}", target.pid()), &[]);
    let mut pending = server.send("profile?seconds=999", "Host: localhost");
    let threads = format!("/proc/{}/task", server.rtrace.pid());
    wait_until("the profile to begin", || {
        let names = fs::read_dir(&threads).unwrap().flatten();
        names
            .filter_map(|it| fs::read(it.path().join("comm")).ok())
            .any(|name| name == b"rtrace-end\n")
    });
    drop(target);
    let mut answer = Vec::new();
    pending.read_to_end(&mut answer).unwrap();
    assert!(
        answer.starts_with(b"HTTP/1.1 200"),
        "{}",
        answer.escape_ascii()
    );
    server.rtrace.finish().succeeded();
}
