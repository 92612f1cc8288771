//! Request names, and recordings made by `record --requests`, must not reveal secrets.

pub mod host {
    use std::fs;

    use serde_json::{Value, json};

    use crate::{
        harness::{Scratch, Trace, is_under_ptrace, run, shell, trace},
        recording::{record, script},
    };

    const TRAFFIC: &str = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../tests/programs/secret_traffic.py"
    );
    const TOKEN: &str = "6e1f0c9ab47d3528";

    fn record_traffic(scratch: &Scratch, options: &str) -> String {
        let options = format!("--requests --no-samples {options}");
        record(
            scratch,
            "data",
            &options,
            &["/usr/bin/python3", TRAFFIC, scratch.folder()],
        )
        .0
    }

    /// The decompressed contents of a recording's chunks: see docs/recording-format.md.
    pub fn unpacked(file: &str) -> String {
        let (file, mut entries) = (fs::read(file).unwrap(), Vec::new());
        let mut rest = &file[12..];
        while let Some((header, after)) = rest.split_at_checked(16) {
            let (frame, after) =
                after.split_at(u32::from_le_bytes(header[4..8].try_into().unwrap()) as usize);
            entries.extend(zstd::decode_all(frame).unwrap());
            rest = after;
        }
        String::from_utf8_lossy(&entries).into_owned()
    }

    fn requests(trace: &Trace, role: &str) -> Value {
        let own = trace
            .of("request")
            .into_iter()
            .filter(|it| it["role"] == role);
        own.map(|it| json!([it["protocol"], it["name"], it["status"], it["error_code"]]))
            .collect()
    }

    #[track_caller]
    fn assert_has_the_traffic(trace: &Trace) {
        let expected = json!([
            ["http", "GET /reset/{id}", 200, null],
            ["http", "POST /item/{id}", 200, null],
            ["http", "POST /item/{id}", 200, null],
            ["http", "GET /last", 503, null],
            ["http", "PUT /big", 200, null],
            ["redis", "AUTH", null, null],
            ["redis", "GET", null, null],
            ["redis", null, null, "ERR"],
            ["postgres", "set my.token = ?", null, null],
            ["postgres", "select $1, ?", null, "22012"],
            ["unknown", null, null, null],
        ]);
        assert_eq!(requests(trace, "server"), expected);
        assert_eq!(requests(trace, "client"), expected);
        let is_slow = |it: &&Value| it["name"] == "POST /item/{id}" && it["role"] == "server";
        let slow = trace.of("request").into_iter().find(is_slow).unwrap();
        assert!(slow["dur_ns"].as_i64() >= Some(200_000_000), "{slow}");
        let mut causes = slow["causes"].as_array().unwrap().iter();
        assert!(
            is_under_ptrace() || causes.any(|it| it["call"] == "clock_nanosleep"),
            "{slow}"
        );
    }

    #[test]
    fn a_live_trace_names_requests_by_their_routes() {
        let scratch = Scratch::new();
        assert_has_the_traffic(&trace(
            "--requests",
            &["/usr/bin/python3", TRAFFIC, scratch.folder()],
        ));
    }

    #[test]
    fn a_recording_holds_no_secret_and_gives_the_same_requests() {
        let scratch = Scratch::new();
        let file = record_traffic(&scratch, "");
        let stored = unpacked(&file);
        assert!(stored.contains("GET /reset/{id}") && stored.contains("/usr/bin/python3"));
        assert!(!stored.contains("hush") && !stored.contains(TOKEN));
        let replay = script(&format!("--requests -i {file}"));
        assert_has_the_traffic(&replay);
        assert!(
            !replay.run.stderr.contains("not captured"),
            "{:?}",
            replay.run
        );

        let summary = script(&format!("--requests -c -i {file}"));
        let items = summary
            .of("summary")
            .into_iter()
            .filter(|it| it["name"] == "POST /item/{id}");
        assert_eq!(Vec::from_iter(items.map(|it| &it["calls"])), [2, 2]);
        assert_eq!(
            script(&format!("--requests -Z -i {file}"))
                .of("request")
                .len(),
            6
        );
        let said = script(&format!("--requests -v -i {file}")).run.stderr;
        assert!(said.contains("record -v --requests"), "{said}");
        shell(&format!(
            "$RTRACE export --format perfetto -i {file} | zcat -f | grep -aq 'http GET /last from'"
        ))
        .succeeded();

        // A buffer that was not stored is shown as truncated, and a blocked call is still in the
        // file.
        let calls = run(&format!("script -i {file}"), &[]).succeeded().stdout;
        assert!(calls.contains(r#", ""..., 4) = 4"#) && !calls.contains("hush"));
        let calls = script(&format!("-i {file}"));
        assert!(calls.of("blocked").iter().any(|it| it["name"] == "sendto"));
    }

    #[test]
    fn v_keeps_real_paths_and_no_other_secret() {
        let scratch = Scratch::new();
        let file = record_traffic(&scratch, "-v");
        assert!(!unpacked(&file).contains("hush"));
        assert_has_the_traffic(&script(&format!("--requests -i {file}")));
        let real = script(&format!("--requests -v -i {file}"));
        assert_eq!(
            requests(&real, "server")[0][1],
            format!("GET /reset/{TOKEN}")
        );
    }

    #[test]
    fn s_stores_the_data_and_s_0_not_even_names() {
        let scratch = Scratch::new();
        let file = record_traffic(&scratch, "-s 32");
        assert!(unpacked(&file).contains("Cookie: hush"));
        assert_has_the_traffic(&script(&format!("--requests -i {file}")));
        let stored = unpacked(&record_traffic(&scratch, "-s 0"));
        assert!(!stored.contains("hush") && !stored.contains("/reset"));
        run("record --requests --syscalls", &["true"]).refused(2, &["--syscalls", "-s 32"]);
    }

    #[test]
    fn a_recording_that_is_cut_off_says_so_and_makes_up_no_ending() {
        let scratch = Scratch::new();
        let file = record_traffic(&scratch, "");
        let whole = fs::read(&file).unwrap();
        fs::write(&file, &whole[..whole.len() - 1]).unwrap();
        let replay = script(&format!("--requests -i {file}"));
        assert!(replay.of("lost").iter().any(|it| it["cause"] == "cut_off"));
        assert!(
            replay
                .of("request")
                .iter()
                .all(|it| it["unanswered"].is_null())
        );
    }

    #[test]
    fn data_that_only_looks_like_netlink_is_cut_as_any_other() {
        const SEND: &str = "import socket, struct; a, b = socket.socketpair(); \
            a.send(struct.pack('=IHHII', 200, 16, 1, 0, 0) + b'seen' * 4 + b'hu' b'sh' * 42); b.recvmsg(200)";
        let scratch = Scratch::new();
        let program = scratch.write("send.py", SEND);
        let (file, _) = record(
            &scratch,
            "data",
            "--no-samples --syscalls=%network",
            &["/usr/bin/python3", &program],
        );
        let stored = unpacked(&file);
        assert!(stored.contains("seen") && !stored.contains("hush"));
    }
}
