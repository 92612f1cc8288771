//! `--tls`, on real TLS libraries.

use serde_json::{Value, json};

use super::exchanges;
use crate::harness::{Trace, program, trace};

fn requests<'a>(trace: &'a Trace, role: &str) -> Vec<&'a Value> {
    let all = trace.of("request").into_iter();
    all.filter(|it| it["role"] == role).collect()
}

fn notices(trace: &Trace) -> Vec<&Value> {
    let codes = trace.of("notice").into_iter().map(|it| &it["code"]);
    codes.filter(|it| it.to_string().contains("tls")).collect()
}

#[track_caller]
fn assert_reads_both_ends(library: &str) {
    // A library that is foreseen has its probes in time, however slow the machine is.
    let options = format!("--requests --tls -E LD_PRELOAD={library}");
    let trace = trace(&options, &[&program("tls_pair"), library, "5"]);
    let expected = Value::from(vec![json!(["http", "GET /large", 201]); 5]);
    assert_eq!(exchanges(&trace, "client"), expected);
    assert_eq!(exchanges(&trace, "server"), expected);
    assert!(trace.of("request").iter().all(|it| it["tls"] == true));
    assert!(notices(&trace).is_empty());
}

#[test]
fn writes_that_are_cut_short_count_once() {
    assert_reads_both_ends("libssl.so.3");
}

mod host {
    use std::{
        collections::HashMap,
        env::consts::ARCH,
        net::{TcpListener, TcpStream},
    };

    use rustix::process::Signal;

    use super::*;
    use crate::{
        go::GO_ENVIRONMENT,
        harness::{Live, Process, Scratch, command, run, shell, wait_until},
        recording::{record, script},
        requests::secrets::host::unpacked,
    };

    const PROGRAMS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/programs");
    const ROUNDS: usize = 20;

    /// An nginx with TLS and HTTP/2, in a folder that has its certificate.
    struct Site {
        nginx: Process,
        port: u16,
        scratch: Scratch,
    }

    fn free_port() -> u16 {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.local_addr().unwrap().port()
    }

    impl Site {
        fn open() -> Self {
            let (scratch, port) = (Scratch::new(), free_port());
            let folder = scratch.folder();
            shell(&format!(
                "cd {folder} && chmod 755 . && openssl req -x509 -newkey ec -pkeyopt \
                ec_paramgen_curve:prime256v1 -nodes -keyout key.pem -out cert.pem -subj /CN=localhost"
            ))
            .succeeded();
            let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
                .map(|it| format!("{it}_temp_path tmp;"))
                .concat();
            scratch.write("nginx.conf", format!(
                "daemon off; pid nginx.pid; events {{}} http {{ {temporary} access_log nginx.log;
                ssl_certificate cert.pem; ssl_certificate_key key.pem; ssl_protocols TLSv1.2 TLSv1.3;
                server {{ listen 127.0.0.1:{port} ssl http2; return 200 SECRET-reply; }} }}"
            ));
            let words = ["/usr/sbin/nginx", "-p", folder, "-c", "nginx.conf"];
            let mut nginx = Process::start(command(&words).args(["-e", "stderr"]));
            nginx.wait_for("its port", |_| TcpStream::connect(("127.0.0.1", port)).ok());
            Self {
                nginx,
                port,
                scratch,
            }
        }

        fn start(&self, line: &str) -> Process {
            let words = ["sh", "-c", &format!("exec {line}")];
            Process::start(command(&words).current_dir(self.scratch.folder()))
        }

        /// A curl command for 30 requests with secrets, eight at a time.
        fn curl(&self, options: &str) -> String {
            format!(
                "curl -skfZ --parallel-max 8 --noproxy '*' {options} -H 'Cookie: SECRET-header' \
                -d SECRET-body 'https://127.0.0.1:{}/item/[1-30]?SECRET-query' >/dev/null",
                self.port
            )
        }
    }

    /// Attaches to a server while four clients are connected, and checks that the requests of those and
    /// of four new clients are each shown once, on the right connection. A server that is blocked in
    /// its library's read `misses` the first request on an old connection.
    #[track_caller]
    fn trace_clients(site: &Site, (pid, port): (i64, i64), misses: usize) -> Trace {
        let line = format!("/usr/bin/python3 {PROGRAMS}/tls_clients.py {port} {ROUNDS}");
        let mut clients = site.start(&line);
        clients.fact("ready");
        let live = Live::attach(&format!("--requests --tls --descendants -p {pid}"));
        clients.send("\n");
        let ports = clients.finish().succeeded().stdout;
        let trace = live.terminate();
        for (path, port) in ports.lines().filter_map(|it| it.split_once(' ')) {
            let mut own = requests(&trace, "server");
            own.retain(|it| {
                it["socket"]
                    .as_str()
                    .unwrap()
                    .ends_with(&format!(":{port}]"))
            });
            let is_named = |it: &&&Value| {
                it["name"] == format!("POST {path}") && it["status"] == 200 && it["tls"] == true
            };
            let named = own.iter().filter(is_named).count();
            let unnamed = own.iter().filter(|it| it["by_turns"] == true).count();
            let least = ROUNDS - if path.starts_with("/old") { misses } else { 0 };
            assert!(
                named >= least && own.len() == named + unnamed && own.len() <= ROUNDS,
                "{path}: {named} of {own:?}"
            );
        }
        let is_whole = requests(&trace, "server").len() == 8 * ROUNDS;
        assert_eq!(is_whole, trace.of("lost").is_empty(), "{:?}", trace.run);
        assert!(
            trace
                .lines
                .iter()
                .all(|it| !it.to_string().contains("SECRET"))
        );
        assert!(notices(&trace).is_empty());
        trace
    }

    /// Like `trace_clients`, for a program that passes each request on to nginx.
    #[track_caller]
    fn assert_follows_proxy(site: &Site, line: &str, misses: usize) {
        let mut proxy = site.start(&format!("{line} {}", site.port));
        let trace = trace_clients(site, (proxy.pid(), proxy.fact("port")), misses);
        let mut counts = HashMap::<_, usize>::new();
        for sent in requests(&trace, "client") {
            assert!(sent["tls"] == true && sent["status"] == 200, "{sent}");
            *counts.entry(sent["name"].as_str().unwrap()).or_default() += 1;
        }
        assert_eq!(Vec::from_iter(counts.into_values()), [ROUNDS; 8]);
    }

    #[test]
    fn nginx_is_read_on_old_and_new_connections() {
        let site = Site::open();
        trace_clients(&site, (site.nginx.pid(), site.port.into()), 0);
    }

    #[test]
    fn pythons_threads_are_read_through_their_sockets() {
        let line = format!("/usr/bin/python3 {PROGRAMS}/tls_proxy.py threads");
        assert_follows_proxy(&Site::open(), &line, 1);
    }

    #[test]
    fn asyncio_is_read_through_memory() {
        let line = format!("/usr/bin/python3 {PROGRAMS}/tls_proxy.py asyncio");
        assert_follows_proxy(&Site::open(), &line, 0);
    }

    #[test]
    fn nodes_own_openssl_is_read_through_memory() {
        let line = ["node", &format!("{PROGRAMS}/node/tls_proxy.js")].join(" ");
        assert_follows_proxy(&Site::open(), &line, 0);
    }

    #[test]
    fn a_stripped_go_program_is_read_even_if_its_reads_began_earlier() {
        let site = Site::open();
        let app = site.scratch.path("app");
        let build = format!("go build -ldflags='-s -w' -o {app} {PROGRAMS}/tls_proxy.go");
        shell(&format!("{GO_ENVIRONMENT}; {build}")).succeeded();
        assert_follows_proxy(&site, &app, 0);
    }

    #[test]
    fn boringssl_is_read() {
        assert_reads_both_ends(&format!("/usr/lib/{ARCH}-linux-gnu/android/libssl.so.0"));
    }

    #[test]
    fn http2_is_read_at_both_ends_of_several_processes() {
        let site = Site::open();
        let pid = site.nginx.pid();
        let live = Live::attach(&format!("--requests --tls --descendants -p {pid}"));
        let client = trace("--requests --tls", &["sh", "-c", &site.curl("--http2")]);
        wait_until("the log", || {
            site.scratch.read("nginx.log").lines().count() == 30
        });
        let expected = Value::from(vec![json!(["http2", "POST /item/{id}", 200]); 30]);
        assert_eq!(exchanges(&client, "client"), expected);
        assert_eq!(exchanges(&live.terminate().complete(), "server"), expected);
    }

    #[test]
    fn redis_is_read_with_its_pipelines() {
        let (site, port) = (Site::open(), free_port());
        let mut redis = site.start(&format!(
            "{} --bind 127.0.0.1 --port 0 --tls-port {port} --tls-cert-file cert.pem \
            --tls-key-file key.pem --tls-auth-clients no --save ''",
            "redis-server"
        ));
        redis.wait_for("its port", |_| TcpStream::connect(("127.0.0.1", port)).ok());
        let live = Live::attach(&format!("--requests --tls -p {}", redis.pid()));
        let client = format!("-h 127.0.0.1 -p {port} --tls --insecure");
        shell(&format!(
            "redis-benchmark {client} -n 2000 -c 4 -P 10 -t incr"
        ))
        .succeeded();
        let count = shell(&format!("redis-cli {client} get counter:__rand_int__")).succeeded();
        redis.signal(Signal::TERM);
        let trace = live.finish().complete();
        let mut served = requests(&trace, "server");
        served.retain(|it| it["name"] == "INCR" && it["tls"] == true);
        assert_eq!(served.len().to_string(), count.stdout.trim());
    }

    #[test]
    fn a_recording_has_the_names_and_no_plaintext() {
        let site = Site::open();
        let both = [site.curl("--http1.1"), site.curl("--http2")].join(" && ");
        let script_file = site.scratch.write("curl.sh", both);
        for options in ["", "-v -g"] {
            let options = format!("--requests --tls --no-samples {options}");
            let (file, _) = record(&site.scratch, "data", &options, &["sh", &script_file]);
            let stored = unpacked(&file);
            assert!(stored.contains("POST /item/") && !stored.contains("SECRET"));
            let replayed = script(&format!("--requests -i {file}")).complete();
            let sent = requests(&replayed, "client");
            assert!(
                sent.iter()
                    .all(|it| it["tls"] == true && it["status"] == 200)
            );
            assert_eq!(sent.len(), 60);
        }
    }

    #[test]
    fn a_recording_gives_a_servers_requests_too() {
        let (scratch, pair) = (Scratch::new(), program("tls_pair"));
        let (options, pair) = ("--requests --tls --no-samples", [&pair, "libssl.so.3", "3"]);
        let (file, _) = record(&scratch, "data", options, &pair);
        assert_eq!(
            exchanges(&script(&format!("--requests -i {file}")), "server"),
            Value::from(vec![json!(["http", "GET /large", 201]); 3])
        );
    }

    #[test]
    fn what_cannot_be_read_is_paired_by_turns_with_a_notice() {
        let site = Site::open();
        let url = format!("https://127.0.0.1:{}/", site.port);
        // Debian's wget uses GnuTLS.
        let wget = ["wget", "-qO-", "--no-proxy", "--no-check-certificate"];
        let wget = [&wget[..], &[&url, &url]].concat();
        for (flag, code) in [("--tls", "tls_not_read"), ("", "tls_hidden")] {
            let trace = trace(&format!("--requests {flag}"), &wget);
            let expected = Value::from(vec![json!(["unknown", null, null]); 2]);
            assert_eq!(exchanges(&trace, "client"), expected);
            assert_eq!(notices(&trace), [code]);
        }
    }

    #[test]
    fn lost_plaintext_is_a_loss_and_makes_up_no_request() {
        let pair = format!("{} libssl.so.3", program("tls_pair"));
        let script =
            format!("{pair} 1; echo ready=1; read go; {pair} 20; echo done=1; read go; {pair} 1");
        let mut live = Live::start("--requests --tls --buffer 1M", &["sh", "-c", &script]);
        for (fact, signal) in [("ready", Signal::STOP), ("done", Signal::CONT)] {
            live.rtrace.fact(fact);
            live.rtrace.signal(signal);
            live.rtrace.send("\n");
        }
        let trace = live.finish();
        assert!(trace.lost("plaintext") > 0, "{:?}", trace.run);
        for role in ["client", "server"] {
            let shown = requests(&trace, role);
            assert!(shown.len() <= 22);
            let is_true = |it: &&Value| it["name"] == "GET /large" || it["name"].is_null();
            assert!(shown.iter().all(is_true), "{shown:?}");
        }
    }

    #[test]
    fn the_flag_is_refused_wherever_plaintext_could_be_kept() {
        for options in ["--tls", "--why --tls", "record --tls"] {
            run(options, &["true"]).refused(2, &["--tls", "--requests"]);
        }
        for limit in [0, 64] {
            let options = format!("record --requests --tls -s {limit}");
            run(&options, &["true"]).refused(2, &["--tls", "-s"]);
        }
        let ptrace = run("--engine ptrace --requests --tls", &["true"]);
        ptrace.refused(2, &["--tls"]);
    }
}
