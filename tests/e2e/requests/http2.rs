//! `--requests` on HTTP/2 and gRPC, with nginx, h2load, Node and gRPC's own library.

mod host {
    use std::{
        collections::BTreeMap,
        net::{TcpListener, TcpStream},
    };

    use serde_json::{Value, json};

    use crate::{
        harness::{Live, Process, Scratch, Trace, command, rtrace, trace, wait_until},
        recording::{record, script},
        requests::secrets::host::unpacked,
    };

    const PYTHON: &str = "/usr/bin/python3";
    const PROGRAMS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/programs");
    const TOKEN: &str = "6e1f0c9ab47d3528";
    const SESSION: &str = "q8Zk2LmX0pRt";

    fn requests<'a>(trace: &'a Trace, role: &str) -> Vec<&'a Value> {
        let all = trace.of("request").into_iter();
        Vec::from_iter(all.filter(|it| it["role"] == role))
    }

    /// How many requests have each protocol, name and result. What is not known is left out.
    fn counts(trace: &Trace, role: &str) -> Value {
        let mut counts = BTreeMap::<_, u64>::new();
        for request in requests(trace, role) {
            let keys = ["protocol", "name", "status", "error_code", "unanswered"];
            let known = keys.iter().filter_map(|key| request.get(key));
            let words = Vec::from_iter(known.map(|it| it.to_string().replace('"', "")));
            *counts.entry(words.join(" ")).or_default() += 1;
        }
        json!(counts)
    }

    /// The latency of the slowest request with this name.
    fn longest(trace: &Trace, role: &str, name: &str) -> i64 {
        let named = requests(trace, role)
            .into_iter()
            .filter(|it| it["name"] == name);
        named.filter_map(|it| it["dur_ns"].as_i64()).max().unwrap()
    }

    /// Starts nginx, and returns it with its URL. It looks for a file that is named after a cookie.
    fn nginx(scratch: &Scratch) -> (Process, String) {
        let address = TcpListener::bind("127.0.0.1:0")
            .unwrap()
            .local_addr()
            .unwrap();
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|it| format!("{it}_temp_path tmp;"))
            .concat();
        scratch.write("small", "hush");
        scratch.write("large", "hush".repeat(25_000));
        scratch.write("nginx.conf", format!(
            "daemon off; master_process off; pid nginx.pid; events {{}} http {{ {temporary}
            log_format brief '$request_method $uri $status'; access_log log brief; log_not_found off;
            server {{ listen {address} http2; root .; try_files /sess_$cookie_s $uri =404; }} }}"
        ));
        let words = [
            "/usr/sbin/nginx",
            "-p",
            scratch.folder(),
            "-c",
            "nginx.conf",
            "-e",
            "stderr",
        ];
        let mut nginx = Process::start(&mut command(&words));
        nginx.wait_for("its port", |_| TcpStream::connect(address).ok());
        (nginx, format!("http://{address}"))
    }

    #[test]
    fn under_load_the_counts_are_those_of_nginxs_log_and_no_header_is_kept() {
        let scratch = Scratch::new();
        let (nginx, url) = nginx(&scratch);
        let (file, pid) = (scratch.path("data"), nginx.pid());
        let live = Live::attach(&format!("--requests -p {pid}"));
        let options = format!("record --requests --no-samples -o {file} -p {pid}");
        let mut recorder =
            Process::start(&mut rtrace(&options, &["sh", "-c", "echo ready=1; cat"]));
        recorder.fact("ready");
        let load = format!(
            "exec h2load -n 1200 -c 4 -m 16 -H 'cookie: s={SESSION}' -H 'authorization: hush' \
            {url}/small?hush {url}/reset/{TOKEN} {url}/small {url}/small {url}/large"
        );
        let client = trace("--requests", &["sh", "-c", &load]);
        wait_until("the log", || scratch.read("log").lines().count() == 1200);
        let server = live.terminate();
        recorder.finish().succeeded();
        let replay = script(&format!("--requests -i {file}"));
        let mut logged = BTreeMap::<_, u64>::new();
        for line in scratch.read("log").lines() {
            let line = format!("http2 {}", line.replace(TOKEN, "{id}"));
            *logged.entry(line).or_default() += 1;
        }
        let mut kept = unpacked(&file);
        assert!(kept.contains("GET /reset/{id}"));
        for (trace, role) in [(client, "client"), (server, "server"), (replay, "server")] {
            assert_eq!(
                counts(&trace, role),
                json!(logged),
                "{:?}",
                trace.of("lost")
            );
            assert!(trace.of("lost").is_empty());
            kept.extend(trace.of("request").iter().map(|it| it.to_string()));
        }
        for secret in ["hush", TOKEN, SESSION] {
            assert!(!kept.contains(secret), "{secret}");
        }
    }

    #[test]
    fn pushes_hints_trailers_padding_and_resets_end_as_node_says() {
        let trace = trace(
            "--requests",
            &["node", &format!("{PROGRAMS}/node/streams.js")],
        );
        let mut expected = Vec::from_iter(trace.run.stdout.lines().map(|line| {
            let (path, status, code): (String, Value, u32) = serde_json::from_str(line).unwrap();
            let error = [(7, "REFUSED_STREAM"), (8, "CANCEL")]
                .into_iter()
                .find(|it| it.0 == code);
            json!([format!("GET {path}"), status, error.map(|it| it.1)])
        }));
        assert_eq!(expected.len(), 8);
        expected.sort_by_key(Value::to_string);
        for role in ["server", "client"] {
            let results = requests(&trace, role).into_iter();
            let results = results.map(|it| json!([it["name"], it["status"], it["error_code"]]));
            let mut results = Vec::from_iter(results);
            results.sort_by_key(Value::to_string);
            assert_eq!(results, expected);
            assert!(longest(&trace, role, "GET /held") > longest(&trace, role, "GET /trailers"));
        }
    }

    #[test]
    fn grpc_calls_have_their_method_and_status_and_end_in_any_order() {
        let (scratch, program) = (Scratch::new(), format!("{PROGRAMS}/grpc_calls.py"));
        let live = trace("--requests", &[PYTHON, &program]);
        let mut expected = json!({"grpc /shop.v1.Stock/Miss NOT_FOUND": live.fact("Miss")});
        for method in ["Hold", "AwaitHold", "Take", "Release"] {
            expected[format!("grpc /shop.v1.Stock/{method} 200")] = live.fact(method).into();
        }
        let (file, _) = record(
            &scratch,
            "data",
            "--requests --no-samples",
            &[PYTHON, &program],
        );
        assert!(!unpacked(&file).contains("hush"));
        for trace in [live, script(&format!("--requests -i {file}")).complete()] {
            for role in ["server", "client"] {
                assert_eq!(counts(&trace, role), expected);
                let [held, quick] = ["Hold", "Take"].map(|it| format!("/shop.v1.Stock/{it}"));
                assert!(longest(&trace, role, &held) > longest(&trace, role, &quick));
            }
        }
    }

    #[test]
    fn an_older_grpc_connection_has_every_call_and_no_false_name_or_status() {
        let program = format!("{PROGRAMS}/grpc_calls.py");
        let mut server = Process::start(&mut command(&[PYTHON, &program, "serve"]));
        let port = server.fact("port").to_string();
        let mut client = Process::start(&mut command(&[PYTHON, &program, "call", &port]));
        client.send("Old MissOld\n");
        client.fact("round1");
        let live = Live::attach(&format!("--requests -p {},{}", server.pid(), client.pid()));
        client.send("Old New MissOld MissNew\n");
        client.finish().succeeded();
        let handled = server.finish().succeeded();
        let trace = live.finish().complete();
        assert_eq!((handled.fact("Old"), handled.fact("MissOld")), (20, 20));
        // The client had sent the old methods' names before the trace, and the server both statuses.
        let expected = json!({
            "grpc": 20,
            "grpc /shop.v1.Stock/New": handled.fact("New"),
            "grpc /shop.v1.Stock/MissNew": handled.fact("MissNew"),
        });
        for role in ["server", "client"] {
            assert_eq!(counts(&trace, role), expected);
        }
        assert!(
            trace.run.stderr.contains("80 HTTP/2 requests"),
            "{:?}",
            trace.run
        );
    }
}
