//! `-p` and `--descendants` on a process that already has children.

mod host {
    use std::{
        io::{Read, Write},
        net::TcpStream,
    };

    use serde_json::Value;

    use crate::harness::{
        Finished, Live, Process, Scratch, binary, command, program, rtrace, run, shell, wait_until,
    };

    const ENGINES: [&str; 2] = ["--engine ebpf", "--engine ptrace"];
    const OFFER: &str = "; try: --descendants";

    fn master() -> Process {
        let mut master = Process::start(&mut command(&[&program("workers")]));
        master.fact("worker");
        master
    }

    /// Attaches rtrace to the master, and waits until rtrace prints `begun`. Then makes the worker
    /// serve once, and ends the program.
    fn watch(options: &str, begun: &str) -> Finished {
        let mut master = master();
        let options = format!("{options} --descendants -p {}", master.pid());
        let mut rtrace = Process::start(&mut rtrace(&options, &[]));
        rtrace.wait_for(begun, |it| {
            (it.stdout() + &it.stderr()).contains(begun).then_some(())
        });
        master.send("x");
        master.finish().succeeded();
        let finished = rtrace.finish().succeeded();
        assert!(!finished.stderr.contains(OFFER));
        finished
    }

    #[test]
    fn every_command_says_that_it_leaves_workers_out() {
        let (scratch, master) = (Scratch::new(), master());
        let record = format!("record -o {}", scratch.path("r"));
        let notice = format!(
            "leaves out 2 processes that {} had started already{OFFER}",
            master.pid()
        );
        let commands = [
            "--json",
            &record,
            "top --plain",
            "stat",
            "seccomp",
            "serve --listen 127.0.0.1:0",
        ];
        let start =
            |options| Process::start(&mut rtrace(&format!("{options} -p {}", master.pid()), &[]));
        for options in commands {
            start(options).wait_for(options, |it| it.stderr().contains(&notice).then_some(()));
        }
    }

    #[test]
    fn nothing_is_said_to_strace_or_of_rtrace_itself() {
        let (scratch, master) = (Scratch::new(), master());
        let strace = scratch.path("strace");
        std::os::unix::fs::symlink(binary(), &strace).unwrap();
        let as_strace = shell(&format!("{strace} -f -p {} -- true", master.pid()));
        let from_target = shell("timeout 100 $RTRACE -p $$ -- true; :");
        for ran in [as_strace, from_target] {
            assert!(
                ran.stderr.contains("attached") && !ran.stderr.contains(OFFER),
                "{ran:?}"
            );
        }
        run("--descendants", &["true"]).refused(2, &["--attach"]);
    }

    #[test]
    fn a_workers_calls_are_traced() {
        for engine in ENGINES {
            let mut master = master();
            let live = Live::attach(&format!("{engine} --descendants -p {}", master.pid()));
            master.send("x");
            let worker = master.finish().fact("worker");
            assert_eq!(live.finish().complete().call("getpriority")["pid"], worker);
        }
        assert!(watch("seccomp", "attached").stdout.contains("getpriority"));
    }

    #[test]
    fn a_worker_is_counted_and_sampled() {
        let counted = watch("stat --json -e task-clock", "start").stdout;
        let counter = counted.lines().nth(1).unwrap().parse::<Value>().unwrap();
        assert!(counter["value"].as_i64() >= Some(45_000_000), "{counter}");

        let scratch = Scratch::new();
        let file = scratch.path("r");
        watch(&format!("record -e cpu-clock -o {file}"), "recording");
        let report = run(&format!("report -i {file}"), &[]).succeeded().stdout;
        assert!(report.contains("serve"), "{report}");
    }

    #[test]
    fn a_worker_is_in_top_and_in_served_profiles() {
        let mut master = master();
        let target = format!("--descendants -p {}", master.pid());
        master.send(&"x".repeat(4000));
        let mut top = Process::start(&mut rtrace(&format!("top --plain -d 200ms {target}"), &[]));
        top.wait_for("serve", |it| it.stdout().contains("serve").then_some(()));
        drop(top);

        let mut server = Process::start(&mut rtrace(
            &format!("serve --listen 127.0.0.1:0 {target}"),
            &[],
        ));
        let address = server.wait_for("its address", |it| {
            Some(
                it.stderr()
                    .split_once("http://")?
                    .1
                    .split_once('/')?
                    .0
                    .to_owned(),
            )
        });
        wait_until("a sample", || {
            let (mut stream, mut answer) = (TcpStream::connect(&address).unwrap(), String::new());
            let request = "GET /debug/pprof/profile?seconds=1&format=flamegraph HTTP/1.1\r\nHost: localhost\r\n\r\n";
            stream.write_all(request.as_bytes()).unwrap();
            stream.read_to_string(&mut answer).unwrap();
            answer.contains(">serve")
        });
    }

    #[test]
    fn children_that_are_forked_during_the_attach_are_not_missed() {
        let forks = "while :; do sleep 1000 & echo child=$!; sleep 0.005; done";
        for engine in ENGINES {
            let mut master = Process::start(&mut command(&["sh", "-c", forks]));
            master.fact("child");
            let live = Live::attach(&format!(
                "--tree {engine} --descendants -p {}",
                master.pid()
            ));
            let children = Vec::from_iter(crate::harness::facts(&master.stdout(), "child"));
            let trace = live.interrupt().complete();
            let lines = trace.of("process");
            for child in children {
                let line = lines.iter().find(|line| line["pid"] == child);
                assert_eq!(line.expect(engine)["ppid"], master.pid());
            }
        }
    }

    #[test]
    fn rtrace_and_its_reader_are_left_out_of_their_own_family() {
        for engine in ENGINES {
            let script = format!(
                "sleep 1000 & echo other=$! >&2; \
                $RTRACE {engine} --tree --json --descendants -p $$ -- true | cat; kill $!"
            );
            let ran = shell(&script).succeeded();
            let lines = ran
                .stdout
                .lines()
                .map(|line| line.parse::<Value>().unwrap());
            let pids = lines.filter_map(|line| line["pid"].as_i64());
            assert_eq!(Vec::from_iter(pids.skip(1)), [ran.fact("other")], "{ran:?}");
        }
    }
}
