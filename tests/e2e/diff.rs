//! `diff` of a run that works and one in which a known fault is planted.

mod host {
    use std::{fs, os::unix::fs::PermissionsExt};

    use serde_json::{Value, json};

    use crate::harness::{Scratch, line_with, run};
    use crate::recording::{json, record};

    #[test]
    fn the_planted_fault_comes_first_and_two_good_runs_do_not_differ() {
        let scratch = Scratch::new();
        let set_mode = |path: &str, mode| {
            fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
        };
        set_mode(scratch.folder(), 0o755);
        let app = scratch.write("app.py", include_str!("../programs/fragile.py"));
        let config = scratch.write("app.conf", "workers=4");
        let record = |name: &str, argument: &str| {
            let file = scratch.path(name);
            // Root can read any file.
            let nobody = "setpriv --reuid=65534 env -i PATH=/usr/bin:/bin python3 -S".split(' ');
            let words = Vec::from_iter(nobody.chain([&app, &config, argument]));
            let ran = run(&format!("record --no-samples --syscalls -o {file}"), &words);
            (file, ran.status)
        };
        let (good, status) = record("good", "");
        assert_eq!(status, 0);
        let first = |(file, status): (String, i32)| {
            let diff = json(&format!("diff --json {good} {file}"));
            assert_eq!(diff["exit"], json!([{"status": 0}, {"status": status}]));
            diff["first"].clone()
        };
        let failure = |first: Value| {
            let errno = &first["b"].as_array().unwrap()[0]["errno"];
            json!([first["name"], first["path"], errno])
        };

        let (again, _) = record("again", "");
        let diff = json(&format!("diff --json {good} {again}"));
        let differences = diff["differences"].as_array().unwrap();
        assert!(differences.iter().all(|it| it["path"].is_null()), "{diff}");
        assert!(diff["first"].is_null(), "{diff}");

        let refused = json!(["connect", "127.0.0.1:<port>", "ECONNREFUSED"]);
        assert_eq!(failure(first(record("deaf", "deaf"))), refused);

        scratch.write("app.conf", "workers=0");
        let changed = record("changed", "");
        let text = run(&format!("diff {good} {}", changed.0), &[]).stdout;
        line_with(&text, "A: exit 0. B: exit 3");
        line_with(&text, r#"B: 9 bytes, "workers=0""#);
        assert!(text.lines().all(|it| it.chars().count() <= 80), "{text}");
        let changed = first(changed);
        assert_eq!(
            json!([changed["path"], changed["differs_at"]]),
            json!([config, 8])
        );

        set_mode(&config, 0o600);
        let denied = json!(["openat", config, "EACCES"]);
        assert_eq!(failure(first(record("denied", ""))), denied);

        fs::remove_file(&config).unwrap();
        let missing = json!(["openat", config, "ENOENT"]);
        assert_eq!(failure(first(record("missing", ""))), missing);
    }

    #[test]
    fn a_file_does_not_differ_because_its_two_readers_take_turns() {
        let scratch = Scratch::new();
        let config = scratch.write("app.conf", "workers=4");
        let script = "import os, sys
readers = [os.open(sys.argv[1], os.O_RDONLY) for _ in range(2)]
for turn in sys.argv[2]: os.read(readers[int(turn)], 4)";
        let [one, other] = ["0011", "0101"].map(|turns| {
            let words = ["python3", "-S", "-c", script, &config, turns];
            record(&scratch, turns, "--no-samples --syscalls", &words).0
        });
        let diff = json(&format!("diff --json {one} {other}"));
        assert_eq!(diff["contents"], json!([]), "{diff}");
    }
}
