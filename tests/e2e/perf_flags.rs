//! Compatibility with perf's everyday flags in `record`, `report`, `script`, `stat` and `top`.

use crate::harness::{Process, Scratch, command, program, rtrace, run, shell};
use crate::recording::{json, record, row, script};
use rustix::process::Signal;
use serde_json::Value;

/// Runs rtrace while tests/programs/pair.c does one round of work. In `options`, `LEFT` is replaced
/// by the id of its thread `left`, and `PID` by its pid.
fn beside_pair(options: &str) -> (crate::harness::Finished, [i64; 3]) {
    let mut pair = Process::start(&mut command(&[&program("pair")]));
    let facts = ["left", "right", "pages"].map(|name| pair.fact(name));
    let options = options
        .replace("LEFT", &facts[0].to_string())
        .replace("PID", &pair.pid().to_string());
    let mut watcher = Process::start(&mut rtrace(
        &options,
        &["sh", "-c", "echo ready=1 >&2; exec sleep 999"],
    ));
    watcher.wait_for("its command", |it| {
        it.stderr().contains("ready=1").then_some(())
    });
    pair.send("x");
    pair.fact("done");
    watcher.signal(Signal::TERM);
    (watcher.finish(), facts)
}

fn counters(output: &str) -> Vec<Value> {
    let lines = output.lines().map(|line| line.parse::<Value>().unwrap());
    lines.filter(|line| line["type"] == "counter").collect()
}

mod guest {
    use super::*;
    use crate::harness::require_guest;

    #[test]
    #[ignore = "needs a guest"]
    fn only_the_named_cpu_is_sampled_and_counted() {
        require_guest();
        let (scratch, touch) = (Scratch::new(), program("touch_pages"));
        let work = format!("taskset 1 {touch} 1000; taskset 2 {touch} 3000");
        let (file, _) = record(
            &scratch,
            "r",
            "-C 1 -e page-faults -c 1 --no-stacks",
            &["sh", "-c", &work],
        );
        let trace = script(&format!("-i {file}"));
        let samples = trace.of("sample");
        assert!(samples.iter().all(|it| it["cpu"] == 1));
        // Everything on that CPU is sampled, including rtrace.
        let touched = samples
            .iter()
            .filter(|it| it["comm"] == "touch_pages")
            .count();
        assert!((3000..4000).contains(&touched), "{touched}");
        let counted = run("stat --json -C 0 -e page-faults", &["sh", "-c", &work]).succeeded();
        let faults = counters(&counted.stdout)[0]["value"].as_i64().unwrap();
        assert!((1000..3000).contains(&faults), "{faults}");
    }
}

mod host {
    use super::*;
    use crate::harness::line_with;

    const SAMPLED: &str = "-e cpu-clock -F 999";

    #[test]
    fn several_events_are_recorded_and_each_has_its_table() {
        let (scratch, phases) = (Scratch::new(), program("phases"));
        // The faults come in a burst. With stacks, that can fill a ring buffer of the default size.
        for events in [
            "-e cpu-clock -e page-faults/period=1/ --no-stacks -m 512",
            "-e cpu-clock,page-faults/period=1/ --syscalls --buffer 64M",
        ] {
            let (file, ran) = record(&scratch, "r", events, &[&phases, "200", "0"]);
            let of = |event| json(&format!("report --json --event {event} -i {file}"));
            assert_eq!(of("cpu-clock")["rows"][0]["symbol"], "heavy");
            assert_eq!(
                row(&of("page-faults"), "touch_pages")["self"],
                ran.fact("pages")
            );
            let text = run(&format!("report -n -f -i {file}"), &[])
                .succeeded()
                .stdout;
            assert!(
                text.contains("heavy") && text.contains("touch_pages"),
                "{text}"
            );
        }
    }

    #[test]
    fn one_thread_is_recorded_and_counted() {
        let scratch = Scratch::new();
        let file = scratch.path("r");
        let (_, [left, ..]) = beside_pair(&format!("record {SAMPLED} -o {file} -t LEFT"));
        let trace = script(&format!("-i {file}"));
        let samples = trace.of("sample");
        assert!(samples.len() > 30 && samples.iter().all(|it| it["tid"] == left));

        let (ran, [.., pages]) = beside_pair("stat --json -e page-faults -t LEFT");
        let faults = counters(&ran.stdout)[0]["value"].as_i64().unwrap();
        assert!((pages..pages + 20).contains(&faults), "{faults}");
        let (ran, [left, right, pages]) =
            beside_pair("stat --json -e page-faults --per-thread -p PID");
        let lines = counters(&ran.stdout);
        for (tid, pages) in [(left, pages), (right, 2 * pages)] {
            let line = lines.iter().find(|it| it["tid"] == tid).unwrap();
            assert!(
                (pages..pages + 20).contains(&line["value"].as_i64().unwrap()),
                "{line}"
            );
        }
    }

    #[test]
    fn the_duration_is_an_event() {
        let ran = run("stat -x, -e duration_time,task-clock", &["sleep", "0.2"]).succeeded();
        let nanos = line_with(&ran.stderr, "duration_time")
            .split(',')
            .next()
            .unwrap();
        assert!(nanos.parse::<u64>().unwrap() >= 200_000_000, "{nanos}");
    }

    #[test]
    fn the_highest_rate_is_the_kernels_and_sleep_has_a_profile() {
        let (scratch, phases) = (Scratch::new(), program("phases"));
        let limit = shell("cat /proc/sys/kernel/perf_event_max_sample_rate").stdout;
        let (file, _) = record(
            &scratch,
            "r",
            "-e cpu-clock -F max --no-stacks",
            &[&phases, "20", "0"],
        );
        let period = script(&format!("-i {file}")).of("sample")[0]["period"]
            .as_i64()
            .unwrap();
        assert!(
            period >= 1_000_000_000 / limit.trim().parse::<i64>().unwrap() && period < 1_000_000
        );
        let (file, _) = record(&scratch, "r", "--off-cpu", &[&phases, "20", "0"]);
        let blocked = json(&format!("report --json --profile blocked -i {file}"));
        assert!(row(&blocked, "await_waker")["total"].as_i64() >= Some(40_000_000));
    }

    #[test]
    fn report_takes_perfs_arguments() {
        let scratch = Scratch::new();
        let (file, _) = record(&scratch, "r", SAMPLED, &[&program("phases"), "0", "200"]);
        let report = |options| {
            run(&format!("report {options} -i {file}"), &[])
                .succeeded()
                .stdout
        };
        assert_eq!(report("-g none"), report(""));
        assert!(report("-g graph,0.5,caller").matches("light").count() > 2);
        assert!(report("-g folded,callee").contains("through;main"));
        let kernel = shell("uname -r").stdout;
        assert!(
            report("--header").contains(kernel.trim())
                && !report("--header-only").contains("light")
        );
        run(&format!("report -g graph,sideways -i {file}"), &[]).refused(2, &["sideways"]);
    }

    #[test]
    fn every_reader_takes_a_part_of_the_file() {
        let scratch = Scratch::new();
        let work = format!("echo | {}; {} 100 0", program("pair"), program("phases"));
        let (file, ran) = record(&scratch, "r", SAMPLED, &["sh", "-c", &work]);
        let all = ["left", "right", "heavy"];
        for (choice, kept) in [
            (format!("--pid {}", ran.fact("pid")), &all[2..]),
            (format!("--tid {}", ran.fact("left")), &all[..1]),
            ("--comms left,right".into(), &all[..2]),
            ("--dsos pair".into(), &all[..2]),
            ("--time 0%-20%".into(), &all[..2]),
        ] {
            for reader in [
                "report",
                "script",
                "script -F ip,sym",
                "export --format folded",
            ] {
                let text = run(&format!("{reader} {choice} -i {file}"), &[])
                    .succeeded()
                    .stdout;
                let has = |name| {
                    text.split(|c: char| !c.is_alphabetic())
                        .any(|word| word == name)
                };
                // Check only `heavy`: `left` and `right` are thread names too, which other lines
                // may show.
                assert_eq!(
                    has("heavy"),
                    kept.contains(&"heavy"),
                    "{reader} {choice}: {text}"
                );
                assert!(
                    kept.iter().any(|name| has(name)),
                    "{reader} {choice}: {text}"
                );
            }
            let report = json(&format!("report --json {choice} -i {file}"));
            let rows = report["rows"].as_array().unwrap();
            for name in all.iter().filter(|name| !kept.contains(name)) {
                assert!(
                    rows.iter().all(|row| row["symbol"] != *name),
                    "{choice}: {report}"
                );
            }
        }
        let count = |time| {
            script(&format!("--time {time} -i {file}"))
                .of("sample")
                .len()
        };
        assert_eq!(count("50%/1") + count("50%/2"), count("0,"));
        assert_eq!(count(",0.1") + count("0.100000001,"), count("0,"));
    }

    #[test]
    fn parts_and_fields_of_a_perf_data_are_those_of_perf_script() {
        let (scratch, pair) = (Scratch::new(), program("pair"));
        let file = scratch.path("perf.data");
        let ran = shell(&format!("echo | perf record -N {SAMPLED} -o {file} {pair}")).succeeded();
        let lines = |tool: &str, options: &str| {
            let text = shell(&format!("{tool} script -i {file} {options}"))
                .succeeded()
                .stdout;
            let mut lines = Vec::from_iter(
                text.lines()
                    .map(|line| Vec::from_iter(line.split_whitespace())),
            );
            // The PLT stubs have no symbols, and perf attributes them to `_init`.
            lines.retain(|words| {
                let symbol = words.iter().rev().nth(1).unwrap_or(&"");
                !options.contains("--dsos")
                    || ["left", "right"].iter().any(|it| symbol.starts_with(it))
            });
            Vec::from_iter(lines.iter().map(|words| words.join(" ")))
        };
        let times = lines("perf", "-F time");
        let [from, to] = [20, 90].map(|index| times[index].trim_end_matches(':'));
        for options in [
            "-F comm,pid,tid,time,period,event".to_owned(),
            "-F tid,ip,sym,dso --dsos pair".to_owned(),
            "-F +pid --dsos pair --comms left".to_owned(),
            format!("-F tid,time --tid {}", ran.fact("right")),
            format!("-F tid,time --time {from},{to}"),
        ] {
            let theirs = lines("perf", &options);
            assert!(theirs.len() > 20, "{options}");
            assert_eq!(lines("$RTRACE", &options), theirs, "{options}");
        }
    }

    #[test]
    fn top_takes_g() {
        let ran = run(
            "top -g --plain -e cpu-clock",
            &[&program("phases"), "0", "300"],
        )
        .succeeded();
        assert!(
            ran.stdout.contains("light") && ran.stdout.contains("through"),
            "{ran:?}"
        );
    }

    #[test]
    fn the_rest_of_perf_is_refused_by_name_with_what_to_type() {
        for (typed, words) in [
            ("record -b true", ["-b", "branch"]),
            (
                "record --switch-output true",
                ["--switch-output", "--timeout"],
            ),
            ("stat --topdown true", ["--topdown", "metrics"]),
            ("report --hierarchy", ["--hierarchy", "--json"]),
            ("script --itrace=i", ["--itrace", "instruction"]),
            ("top -K", ["-K", ":u"]),
        ] {
            run(typed, &[]).refused(2, &words);
        }
        for (typed, advice) in [
            ("trace ls", "rtrace -p"),
            ("sched record", "--sched"),
            ("probe main", "--func"),
            ("lock contention", "--why"),
            ("kvm stat", "--guest"),
        ] {
            // PATH is emptied since some machines have programs of these names: QEMU installs a
            // `kvm`.
            shell(&format!("PATH=/absent $RTRACE {typed}")).refused(127, &[advice]);
        }
    }

    #[test]
    fn the_short_help_fits_two_screens() {
        let [short, long] = ["-h", "--help"].map(|flag| run(flag, &[]).succeeded().stdout);
        assert!(
            short.lines().count() <= 48 && short.contains("--help"),
            "{short}"
        );
        assert!(long.contains("--guest-kallsyms") && !short.contains("--guest-kallsyms"));
    }
}
