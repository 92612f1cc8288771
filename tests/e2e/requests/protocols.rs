//! What `--requests` takes for a request in each protocol, and what it says that it has missed.

mod host {
    use std::{
        net::{TcpListener, TcpStream},
        os::unix::net::UnixStream,
    };

    use serde_json::{Value, json};

    use crate::{
        harness::{Live, Process, Scratch, Trace, command, program, run, shell, trace},
        recording::{record, script},
        requests::secrets::host::unpacked,
    };

    const PYTHON: &str = "/usr/bin/python3";
    const DIALOGUES: &str = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../tests/programs/dialogues.py"
    );

    /// These fields of each request that has the given role.
    fn fields(trace: &Trace, role: &str, keys: &[&str]) -> Vec<Value> {
        let requests = trace.of("request").into_iter();
        let values = |it: &Value| keys.iter().map(|key| it[*key].clone()).collect();
        Vec::from_iter(requests.filter(|it| it["role"] == role).map(values))
    }

    fn causes_of_loss(trace: &Trace) -> Vec<&str> {
        let lost = trace.of("lost").into_iter();
        let mut causes = Vec::from_iter(lost.map(|it| it["cause"].as_str().unwrap()));
        causes.dedup();
        causes
    }

    fn certificate(scratch: &Scratch) -> String {
        let pem = scratch.path("pem");
        shell(&format!("openssl req -x509 -newkey ed25519 -nodes -subj /CN=shop -keyout {pem} -out {pem}.crt && cat {pem}.crt >> {pem}")).succeeded();
        pem
    }

    #[test]
    fn handshakes_tickets_and_alerts_are_not_requests() {
        let scratch = Scratch::new();
        let words = [PYTHON, DIALOGUES, "tls", &certificate(&scratch)];
        let trace = trace("--requests", &words).complete();
        for role in ["server", "client"] {
            let requests = fields(&trace, role, &["dur_ns", "unanswered"]);
            assert_eq!(requests.len() as i64, trace.fact("requests"), "{role}");
            let is_whole = |it: &Value| it[0].as_i64() >= Some(30_000_000) && it[1].is_null();
            assert!(requests.iter().all(is_whole), "{requests:?}");
        }
    }

    #[test]
    fn curl_is_followed_past_a_proxy_header_and_its_http2_is_a_gap() {
        let scratch = Scratch::new();
        let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [plain, secure] = listeners.map(|it| it.local_addr().unwrap().port());
        let (pem, folder) = (certificate(&scratch), scratch.folder());
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|it| format!("{it}_temp_path tmp;"))
            .concat();
        scratch.write("nginx.conf", format!(
            "daemon off; master_process off; pid nginx.pid; events {{}} http {{ {temporary} access_log off;
            server {{ listen 127.0.0.1:{plain} proxy_protocol; listen 127.0.0.1:{secure} ssl http2 proxy_protocol;
            ssl_protocols TLSv1.2 TLSv1.3; ssl_certificate {pem}; ssl_certificate_key {pem}; return 200 hello; }} }}"
        ));
        let words = [
            "/usr/sbin/nginx",
            "-p",
            folder,
            "-c",
            "nginx.conf",
            "-e",
            "stderr",
        ];
        let mut nginx = Process::start(&mut command(&words));
        nginx.wait_for("its port", |_| {
            TcpStream::connect(("127.0.0.1", secure)).ok()
        });
        let curl = "curl -sfk --noproxy '*' --haproxy-protocol";
        let url = format!("https://127.0.0.1:{secure}");
        let line = format!("{curl} http://127.0.0.1:{plain}/a && {curl} --http1.1 {url} {url}");
        let followed = trace("--requests", &["sh", "-c", &line]).complete();
        assert_eq!(
            fields(&followed, "client", &["name", "status"]),
            [
                json!(["GET /a", 200]),
                json!([null, null]),
                json!([null, null])
            ]
        );
        let line = format!("{curl} --http2 {url} {url} && {curl} --http2 --tls-max 1.2 {url}");
        let multiplexed = Live::start("--requests", &["sh", "-c", &line]).finish();
        assert_eq!(multiplexed.run.stdout, "hello".repeat(3));
        assert!(
            multiplexed.of("request").is_empty(),
            "{:?}",
            multiplexed.lines
        );
        assert_eq!(causes_of_loss(&multiplexed), ["unparsed"]);
    }

    #[test]
    fn each_dns_query_gets_its_own_reply_in_whatever_order_they_come() {
        let scratch = Scratch::new();
        let resolver = scratch.write("resolv.conf", "nameserver 127.0.0.1\n");
        let switch = scratch.write("nsswitch.conf", "hosts: dns\n");
        let line = format!(
            "mount --bind {resolver} /etc/resolv.conf && mount --bind {switch} /etc/nsswitch.conf && exec {PYTHON} {DIALOGUES} dns"
        );
        let words = ["unshare", "-nm", "sh", "-c", &line];
        let (file, _) = record(&scratch, "data", "--requests --no-samples", &words);
        let replay = script(&format!("--requests -i {file}"));
        assert!(!unpacked(&file).contains("6e1f0c9ab47d3528"));
        for (options, name) in [
            ("-v", json!("AAAA 6e1f0c9ab47d3528.shop.test")),
            ("-s 0", json!(null)),
        ] {
            let trace = trace(&format!("--requests {options}"), &words);
            assert_eq!(fields(&trace, "client", &["name"])[0][0], name);
        }
        for trace in [trace("--requests", &words), replay].map(Trace::complete) {
            for role in ["server", "client"] {
                let lookup = |domain| {
                    [
                        json!(["dns", format!("AAAA {domain}"), "NXDOMAIN"]),
                        json!(["dns", format!("A {domain}"), null]),
                    ]
                };
                // The requests of one TCP connection are printed in the order of their queries.
                let mut over_tcp = lookup("big.test");
                over_tcp.reverse();
                assert_eq!(
                    fields(&trace, role, &["protocol", "name", "error_code"]),
                    [lookup("{id}.shop.test"), lookup("cart"), over_tcp].concat()
                );
            }
            for query in fields(&trace, "client", &["socket", "error_code", "dur_ns"]) {
                assert!(
                    query[0].as_str().unwrap().ends_with("->127.0.0.1:53]"),
                    "{query}"
                );
                assert!(
                    !query[1].is_null() || query[2].as_i64() >= Some(300_000_000),
                    "{query}"
                );
            }
        }
    }

    #[test]
    fn a_pipeline_beyond_the_copied_bytes_is_a_gap_and_one_large_command_is_not() {
        let scratch = Scratch::new();
        let socket = scratch.path("redis");
        let words = [
            "redis-server",
            "--port",
            "0",
            "--unixsocket",
            &socket,
            "--save",
            "",
        ];
        let mut redis = Process::start(command(&words).current_dir(scratch.folder()));
        redis.wait_for("its socket", |_| UnixStream::connect(&socket).ok());
        let client = |size| [PYTHON, DIALOGUES, "redis", &socket, size];
        let mut expected =
            Vec::from_iter(["SET", "PING", "MULTI", "LPUSH"].map(|it| json!([it, null])));
        expected.push(json!(["EXEC", "WRONGTYPE"]));
        expected.extend(vec![json!(["SET", null]); 8]);
        for (options, size) in [("--requests", "10"), ("--requests -s 100000", "10000")] {
            let whole = trace(options, &client(size)).complete();
            assert_eq!(fields(&whole, "client", &["name", "error_code"]), expected);
        }

        let file = scratch.path("data");
        let options = format!("record --requests --no-samples --fail-on-loss -o {file}");
        assert_eq!(run(&options, &client("10000")).status, 125);
        let live = Live::start("--requests --fail-on-loss", &client("10000")).finish();
        assert_eq!(live.run.status, 125);
        for cut in [live, script(&format!("--requests -i {file}"))] {
            assert_eq!(causes_of_loss(&cut), ["uncopied"]);
            // Four commands of the pipeline begin within its first 32 KiB.
            assert_eq!(
                fields(&cut, "client", &["name", "error_code"])[..9],
                expected[..9]
            );
        }
    }

    #[test]
    fn io_uring_is_a_gap() {
        let mut live = Live::start("--requests", &[&program("uring")]);
        live.rtrace.fact("done");
        live.rtrace.send("x");
        assert_eq!(causes_of_loss(&live.finish()), ["uring"]);
    }
}
