//! `report`, `annotate`, `diff` and `export`, compared with what the program did and with perf.

mod namesakes;

use crate::harness::{Scratch, program, run, shell};
use crate::recording::{json, record, row};
use serde_json::Value;

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

#[test]
fn annotate_puts_the_samples_on_the_loop() {
    let scratch = Scratch::new();
    let (file, ran) = record(&scratch, "r", "-F 199", &[&program("phases"), "400", "0"]);
    let function = &json(&format!("annotate heavy --json -i {file}"))["functions"][0];
    assert_eq!(function["lines"][0]["line"], ran.fact("heavy_line"));
    let instructions = function["instructions"].as_array().unwrap();
    let counted: f64 = instructions.iter().map(|it| number(&it["count"])).sum();
    assert_eq!(counted, number(&function["count"]));
    let has = |part| {
        instructions
            .iter()
            .any(|it| it["text"].as_str().unwrap().contains(part))
    };
    assert!(
        has("ret") && has("cmp") && has("<clock_gettime"),
        "{function}"
    );
}

mod host {
    use super::*;
    const SAMPLED: &str = "-e cpu-clock -F 999";

    #[test]
    fn the_report_divides_the_time_as_the_program_did() {
        let scratch = Scratch::new();
        let (file, ran) = record(&scratch, "r", SAMPLED, &[&program("phases"), "450", "150"]);
        let report = json(&format!("report --json -i {file}"));
        let ratio =
            number(&row(&report, "heavy")["total"]) / number(&row(&report, "through")["total"]);
        assert!((2.2..4.0).contains(&ratio), "{ratio}");
        assert_eq!(row(&report, "through")["callees"][0]["symbol"], "light");
        assert!(number(&row(&report, "main")["total_percent"]) > 90.0);
        let by_pid = json(&format!("report --json --sort pid,dso -i {file}"));
        assert_eq!(by_pid["rows"][0]["pid"], ran.fact("pid"));
        assert_eq!(by_pid["rows"][0]["module"], "phases");
        let text = run(&format!("report -g --search light -i {file}"), &[]).stdout;
        assert!(
            text.contains("[.] through") && !text.contains("heavy"),
            "{text}"
        );
    }

    #[test]
    fn a_perf_data_reads_as_perf_reads_it() {
        let (scratch, phases) = (Scratch::new(), program("phases"));
        let work = format!("{phases} 100 50; dd if=/dev/urandom of=/dev/null bs=512 count=99999");
        for options in [
            "",
            "-g",
            "--call-graph dwarf,2048",
            "-g -z",
            "-e page-faults -d",
        ] {
            let file = scratch.path("perf.data");
            shell(&format!(
                "perf record -N {SAMPLED} {options} -o {file} sh -c '{work}'"
            ))
            .succeeded();
            let report = json(&format!("report --json --sort symbol -i {file}"));
            let perf = format!(
                "perf report -i {file} --stdio --no-children --no-inline -g none -s sym -q"
            );
            let perf = shell(&perf).succeeded().stdout;
            let rows = perf
                .lines()
                .map(|line| line.split_whitespace().collect::<Vec<_>>());
            // perf prints a row for each unnamed address, and may choose another alias of a libc
            // function.
            let is_ours = |words: &Vec<&str>| {
                words.len() >= 3 && (words[1] == "[k]" || ["heavy", "light"].contains(&words[2]))
            };
            let rows: Vec<_> = rows.filter(is_ours).take(5).collect();
            assert!(rows.iter().any(|words| words[1] == "[k]"), "{perf}");
            for words in rows {
                let theirs: f64 = words[0].trim_end_matches('%').parse().unwrap();
                let ours = number(&row(&report, words[2])["self_percent"]);
                assert!(
                    (ours - theirs).abs() < 1.0,
                    "{options}: {words:?} against {ours}"
                );
            }
            if options.contains("dwarf") {
                assert_eq!(row(&report, "light")["callers"][0]["symbol"], "through");
            }
        }
    }

    #[test]
    fn a_perf_data_whose_event_has_an_odd_size_is_refused() {
        let scratch = Scratch::new();
        let file = scratch.path("perf.data");
        shell(&format!("perf record -N {SAMPLED} -o {file} true")).succeeded();
        let mut bytes = std::fs::read(&file).unwrap();
        let events = usize::from_le_bytes(bytes[24..32].try_into().unwrap());
        bytes[events + 4] = 92;
        let file = scratch.write("odd", bytes);
        run(&format!("report -i {file}"), &[]).refused(125, &["list of events"]);
    }

    #[test]
    fn a_cut_perf_data_opens_with_a_warning() {
        let (scratch, phases) = (Scratch::new(), program("phases"));
        // perf writes records CPU by CPU, and the truncated file must still have the mmap records.
        // The data before those grows with the number of eBPF programs that are loaded on the
        // machine.
        let ran = shell(&format!(
            "cd {} && taskset 1 perf record -N --no-bpf-event {SAMPLED} -g {phases} 400 0 && \
             truncate -s $(($(od -An -j40 -N16 -tu8 perf.data | awk '{{print $1 + $2 - 4001}}'))) perf.data && $RTRACE report -i perf.data",
            scratch.folder()
        ));
        assert!(
            ran.stderr.contains("cut short") && ran.stdout.contains("[.] heavy"),
            "{ran:?}"
        );
    }

    #[test]
    fn annotate_refuses_another_build_and_takes_the_right_one() {
        let (scratch, phases) = (Scratch::new(), program("phases"));
        let copy = scratch.path("app");
        shell(&format!("cp {phases} {copy}")).succeeded();
        let (file, ran) = record(&scratch, "r", SAMPLED, &[&copy, "100", "0"]);
        shell(&format!("cp /bin/sh {copy}")).succeeded();
        let text = run(&format!("annotate -i {file}"), &[]).succeeded().stdout;
        assert!(
            text.contains("another build") && !text.contains("cmp"),
            "{text}"
        );
        assert!(
            text.contains(&format!("phases.c:{}  SPIN(heavy)", ran.fact("heavy_line"))),
            "{text}"
        );
        assert!(
            run(&format!("annotate -i {file} --binary {phases}"), &[])
                .stdout
                .contains("cmp")
        );
        assert!(
            run(&format!("annotate heavi -i {file}"), &[])
                .stderr
                .ends_with("try: heavy\n")
        );
    }

    #[test]
    fn diff_names_the_slower_function_and_the_path_that_failed() {
        let (scratch, phases) = (Scratch::new(), program("phases"));
        let (options, settings) = (
            format!("{SAMPLED} --syscalls"),
            scratch.write("settings", ""),
        );
        let (good, _) = record(&scratch, "a", &options, &[&phases, "100", "50", &settings]);
        std::fs::remove_file(&settings).unwrap();
        let (bad, _) = record(&scratch, "b", &options, &[&phases, "100", "300", &settings]);
        let diff = json(&format!(
            "diff {good} {bad} --json --flamegraph {}",
            scratch.path("svg")
        ));
        let slower = &diff["profile"]["rows"][0];
        assert_eq!(slower["symbol"], "light");
        assert!(number(&slower["self"][1]) > 3.0 * number(&slower["self"][0]));
        let first = diff["differences"]
            .as_array()
            .unwrap()
            .iter()
            .find(|it| it["name"] == "openat")
            .unwrap();
        assert!(
            first["path"] == settings && first["b"][0]["errno"] == "ENOENT",
            "{first}"
        );
        assert_eq!(&diff["differences"][0], first);
        let svg = scratch.read("svg");
        assert!(
            svg.split("<title>")
                .any(|it| it.starts_with("light (") && it.contains("%; +"))
        );
    }

    #[test]
    fn one_command_makes_a_flame_graph_in_which_markup_stays_text() {
        let scratch = Scratch::new();
        let svg = scratch.path("out.svg");
        record(
            &scratch,
            "r",
            &format!("{SAMPLED} --flamegraph {svg}"),
            &[&program("phases"), "0", "200"],
        );
        let parsed = shell(&format!(
            "python3 -c \"import xml.etree.ElementTree as T
for it in T.parse('{svg}').iter(): print(it.tag.split('}}')[1], repr(it.text)[:60])\""
        ));
        let elements = parsed.succeeded().stdout;
        assert!(
            elements.contains("title '<script>alert(1)</script>& ("),
            "{elements}"
        );
        assert!(elements.contains("title 'through (") && !elements.contains("script 'alert"));
    }

    #[test]
    fn every_export_has_every_sample() {
        use inferno::collapse::{Collapse, perf::Folder};
        let scratch = Scratch::new();
        let (file, _) = record(
            &scratch,
            "r",
            "-e cpu-clock -c 1000000",
            &[&program("phases"), "50", "50"],
        );
        let report = json(&format!("report --json -i {file}"));
        let export = |format| {
            run(&format!("export --format {format} -i {file}"), &[])
                .succeeded()
                .stdout
        };
        let under = |folded: &str, chain| -> f64 {
            let lines = folded.lines().filter(|line| line.contains(chain));
            lines
                .map(|line| line.rsplit_once(' ').unwrap().1.parse::<f64>().unwrap())
                .sum()
        };
        let light = number(&row(&report, "light")["total_count"]);
        assert_eq!(under(&export("folded"), ";main;through;light"), light);
        let mut collapsed = Vec::new();
        Folder::default()
            .collapse(export("perf-script").as_bytes(), &mut collapsed)
            .unwrap();
        assert_eq!(
            under(str::from_utf8(&collapsed).unwrap(), ";main;through;light"),
            light * 1e6
        );
        let firefox: Value = serde_json::from_str(&export("firefox")).unwrap();
        let threads = firefox["threads"].as_array().unwrap().iter();
        let samples: f64 = threads
            .map(|thread| number(&thread["samples"]["length"]))
            .sum();
        assert_eq!(samples, number(&report["count"]));
    }

    #[test]
    fn an_output_never_overwrites_the_input() {
        let scratch = Scratch::new();
        let (file, _) = record(&scratch, "r", "", &["true"]);
        for reader in ["report", "script", "export --format folded"] {
            assert_eq!(run(&format!("{reader} -i {file} -o {file}"), &[]).status, 2);
        }
        run(&format!("report -i {file}"), &[]).succeeded();
    }

    #[test]
    fn the_view_gives_the_terminal_back_after_a_key_and_after_a_signal() {
        let scratch = Scratch::new();
        let (file, _) = record(&scratch, "r", SAMPLED, &[&program("phases"), "50", "0"]);
        let driver = scratch.write(
            "driver.py",
            r#"import os, pty, subprocess, sys, termios
for end in (lambda: os.write(master, b"q"), lambda: child.terminate()):
    master, slave = pty.openpty()
    termios.tcsetwinsize(slave, (24, 100))
    before, seen = termios.tcgetattr(slave), b""
    child = subprocess.Popen(sys.argv[1:], stdin=slave, stdout=slave)
    while b"heavy" not in seen:
        seen += os.read(master, 65536)
    assert termios.tcgetattr(slave) != before
    end()
    while b"\x1b[?1049l" not in seen:
        seen += os.read(master, 65536)
    assert child.wait() == 0 and termios.tcgetattr(slave) == before
"#,
        );
        shell(&format!(
            "TERM=xterm python3 {driver} $RTRACE report -i {file}"
        ))
        .succeeded();
    }
}
