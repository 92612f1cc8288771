//! `--touched`, compared with the file system and with what the program says that it did.

mod host {
    use std::{
        collections::{BTreeMap, BTreeSet},
        fs,
        os::unix::fs::symlink,
        path::Path,
    };

    use serde_json::{Value, json};

    use crate::harness::{
        Live, Process, Scratch, Trace, command, line_with, program, run, text_trace, trace,
    };
    use crate::recording::{record, script};

    const PYTHON: &str = "/usr/bin/python3";
    const TOUCHER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/programs/toucher.py");

    /// Every path under `folder`, with its contents unless it is a folder.
    fn listing(folder: &Path) -> BTreeMap<String, Option<Vec<u8>>> {
        let mut all = BTreeMap::new();
        for entry in fs::read_dir(folder).unwrap() {
            let path = entry.unwrap().path();
            all.insert(path.to_str().unwrap().into(), fs::read(&path).ok());
            if path.is_dir() {
                all.extend(listing(&path));
            }
        }
        all
    }

    #[track_caller]
    fn named<'a>(trace: &'a Trace, name: &str) -> &'a Value {
        let found = trace
            .of("touched")
            .into_iter()
            .find(|it| it["name"] == name);
        found.unwrap_or_else(|| panic!("no {name} in {:?}", trace.lines))
    }

    #[test]
    fn random_changes_are_told_as_listings_before_and_after_show_them() {
        let scratch = Scratch::new();
        for index in 0..150 {
            for folder in ["a/a", "a/b", "b/c"] {
                let folder = scratch.path(&format!("{index}/{folder}"));
                fs::create_dir_all(&folder).unwrap();
                for name in ["a", "../d", "../../c"] {
                    fs::write(format!("{folder}/{name}"), format!("{folder}{name}")).unwrap();
                }
            }
        }
        let before = listing(scratch.folder().as_ref());
        let words = [PYTHON, "-S", TOUCHER, "many", scratch.folder(), "1"];
        let trace = trace("--touched --buffer 64M", &words);
        let after = listing(scratch.folder().as_ref());
        let lines = trace.of("touched").into_iter();
        let effects = lines.filter_map(|it| Some((it["name"].as_str()?, it["effect"].as_str()?)));
        let inside = format!("{}/", scratch.folder());
        let effects = BTreeMap::from_iter(effects.filter(|it| it.0.starts_with(&inside)));
        let moves = trace
            .of("touched")
            .into_iter()
            .filter(|it| it["renamed_from"].is_string());
        let moved_in = BTreeSet::from_iter(moves.filter_map(|it| it["name"].as_str()));
        for (&path, &effect) in &effects {
            let there = [&before, &after].map(|listing| listing.contains_key(path));
            // A folder that is moved in can bring a file that no syscall names.
            let mut above = Path::new(path).ancestors().skip(1);
            let is_gone = !there[1] || above.any(|it| moved_in.contains(it.to_str().unwrap()));
            let is_true = match effect {
                "created" => there == [false, true],
                "temporary" => !there[0] && is_gone,
                "deleted" => there[0] && is_gone,
                "discarded" => is_gone,
                "written" | "renamed" => there[1],
                _ => true,
            };
            assert!(is_true, "{there:?}: {}", named(&trace, path));
            if effect == "renamed" {
                let origin = named(&trace, path)["renamed_from"].as_str().unwrap();
                assert!(before.contains_key(origin), "{}", named(&trace, path));
            }
        }
        let paths = before.keys().chain(after.keys());
        for path in paths.filter(|it| before.get(*it) != after.get(*it)) {
            // A folder that was moved answers for all that is in it.
            let mut above = Path::new(path).ancestors();
            let is_told = above.any(|it| {
                let effect = effects.get(it.to_str().unwrap());
                effect.is_some_and(|it| *it != "read")
            });
            assert!(is_told, "{path}");
        }
        for effect in ["created", "temporary", "deleted", "written", "renamed"] {
            assert!(effects.values().any(|it| *it == effect), "no {effect}");
        }
    }

    fn furnished() -> Scratch {
        let scratch = Scratch::new();
        for name in ["source", "mapped", "mode", "old", "doomed"] {
            scratch.write(name, "twenty bytes of text");
        }
        fs::create_dir(scratch.path("real")).unwrap();
        symlink("real", scratch.path("link")).unwrap();
        scratch
    }

    fn check_files(trace: &Trace, scratch: &Scratch, [sent, copied]: [i64; 2]) {
        for (name, effect, written) in [
            ("aside", "temporary", 0),
            ("placed", "written", 5),
            ("unsure", "written", 1),
            ("folder", "created", 0),
            ("folder/sent", "created", sent),
            ("folder/copied", "created", copied),
            ("folder/soft", "created", 0),
            ("hard", "created", 0),
            ("mapped", "written", 0),
            ("mode", "attributes", 0),
            ("old", "deleted", 0),
            ("new", "renamed", 0),
            ("doomed", "deleted", 0),
            ("real/brief", "temporary", 1),
            ("source", "read", 0),
        ] {
            let line = named(trace, &scratch.path(name));
            let found = json!([line["effect"], line["written_bytes"]]);
            assert_eq!(found, json!([effect, written]), "{line}");
        }
        let source = named(trace, &scratch.path("source"));
        assert_eq!(source["read_bytes"], sent + copied);
        assert_eq!(source["left_open"], 1);
        for (name, concern) in [
            ("absent.conf", "missing"),
            ("folder/source", "routine"),
            ("nowhere/out", "failure"),
        ] {
            let line = named(trace, &scratch.path(name));
            assert_eq!(line["concern"], concern, "{line}");
            assert_eq!(line["errnos"], json!([{"errno": "ENOENT", "count": 1}]));
        }
    }

    #[test]
    fn each_way_to_change_a_file_is_told_live_and_from_a_recording() {
        let scratch = furnished();
        let live = trace("--touched", &[PYTHON, TOUCHER, "files", scratch.folder()]);
        check_files(&live, &scratch, ["sent", "copied"].map(|it| live.fact(it)));

        let scratch = furnished();
        let words = [PYTHON, TOUCHER, "files", scratch.folder()];
        let (file, ran) = record(&scratch, "data", "--no-samples --touched", &words);
        let replayed = script(&format!("--touched -i {file}"));
        check_files(
            &replayed,
            &scratch,
            ["sent", "copied"].map(|it| ran.fact(it)),
        );

        let names = |filter: &str| {
            let lines = script(&format!("--touched {filter} -i {file}")).lines;
            let names = lines.iter().filter(|it| it["kind"] == "file");
            Vec::from_iter(names.map(|it| format!("{} {}", it["name"], it["effect"])))
        };
        let expect = |name, effect| format!("{:?} {effect:?}", scratch.path(name));
        let removed = [
            expect("doomed", "deleted"),
            expect("real/brief", "temporary"),
        ];
        assert_eq!(names("-e unlink,unlinkat"), removed);
        let only = format!("-P {}", scratch.path("mode"));
        assert_eq!(names(&only), [expect("mode", "attributes")]);
    }

    #[test]
    fn a_threaded_servers_peers_and_leaks_are_counted() {
        let trace = trace("--touched -k", &[PYTHON, "-S", TOUCHER, "sockets", "/"]);
        let peer = |name: String, direction: &str| {
            let mut lines = trace.of("touched");
            lines.retain(|it| it["name"] == name && it["direction"] == direction);
            let keys = ["connections", "written_bytes", "read_bytes", "errnos"];
            Value::from_iter(keys.map(|key| lines[0][key].clone()))
        };
        let address = |fact| format!("127.0.0.1:{}", trace.fact(fact));
        assert_eq!(
            peer(address("port"), "outgoing"),
            json!([100, 300, 500, []])
        );
        assert_eq!(
            peer("127.0.0.1".into(), "incoming"),
            json!([100, 500, 300, []])
        );
        assert_eq!(peer(address("port"), "listening"), json!([0, 0, 0, []]));
        let refused = json!([0, 0, 0, [{"errno": "ECONNREFUSED", "count": 2}]]);
        assert_eq!(peer(address("closed"), "outgoing"), refused);
        let leaks = trace.of("left_open");
        assert!(
            leaks.iter().all(|it| it["name"] == "/dev/zero"),
            "{leaks:?}"
        );
        assert_eq!(
            leaks
                .iter()
                .flat_map(|it| it["count"].as_i64())
                .sum::<i64>(),
            4
        );
        let frames = leaks[0]["stack"].as_array().unwrap();
        assert!(frames.iter().any(|it| it["symbol"] == "leak"), "{frames:?}");
    }

    #[test]
    fn text_folds_a_large_folder_within_80_columns_and_no_fold_lists_it() {
        let scratch = Scratch::new();
        let deep = scratch.path(&"a-long-name/".repeat(8));
        let script = format!("mkdir -p {deep}; cd {deep}; touch $(seq 300); /bin/false; true");
        let (text, _) = text_trace("--touched", &["sh", "-c", &script]);
        line_with(&text, "Created: 300 files and 8 folders");
        line_with(&text, "/bin/false (failed)");
        assert!(text.lines().count() < 50, "{text}");
        assert!(text.lines().all(|it| it.chars().count() <= 80), "{text}");
        let (text, _) = text_trace("--touched --no-fold", &["rm", "-r", &deep]);
        assert!(
            (1..=300).all(|it| text.contains(&format!("{deep}{it}\n"))),
            "{text}"
        );
    }

    #[test]
    fn a_running_process_is_followed_from_when_rtrace_attaches() {
        let scratch = Scratch::new();
        let script = "cd $0; exec 5>earlier; echo ready=1; read line; echo abc >&5; mkdir later";
        let mut shell = Process::start(&mut command(&["sh", "-c", script, scratch.folder()]));
        shell.fact("ready");
        let live = Live::attach(&format!("--touched -p {}", shell.pid()));
        shell.send("\n");
        shell.finish().succeeded();
        let trace = live.finish();
        let earlier = named(&trace, &scratch.path("earlier"));
        assert_eq!(earlier["written_bytes"], scratch.read("earlier").len());
        assert_eq!(named(&trace, &scratch.path("later"))["effect"], "created");
    }

    #[test]
    fn what_cannot_be_seen_is_said_or_refused() {
        let (text, ran) = text_trace("--touched", &[&program("uring")]);
        assert!(text.contains("io_uring") && ran.stderr.contains("io_uring"));
        for flag in ["-c", "--sched", "--no-syscalls", "--uring"] {
            run(&format!("--touched {flag}"), &["true"]).refused(2, &["--touched", flag]);
        }
        let scratch = Scratch::new();
        let (file, _) = record(&scratch, "data", "--no-samples --syscalls=read", &["true"]);
        run(&format!("script --touched -i {file}"), &[]).refused(125, &["--touched", "--syscalls"]);
    }
}
