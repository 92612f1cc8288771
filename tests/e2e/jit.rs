//! Names for JIT-compiled code: from a jitdump, from a perf map that is written late, and the
//! advice when there is neither.

mod host {
    use crate::harness::{Finished, Scratch, program, run, shell, trace};
    use crate::stacks::{assert_share, frames, samples_in, symbols};
    use std::fs;

    const SCRIPT: &str = "function price(n) {
  let sum = 0; for (let i = 0; i < n; i++) sum = (sum + i * i) % 1000003; return sum;
}
console.log('pid=' + process.pid);
while (process.cpuUsage().user < 600000) price(1e5);
";

    fn record_node(scratch: &Scratch, flags: &str) -> Finished {
        // Without this, Node 20 can put freed memory in its jitdump in place of the script's path.
        let name = format!("//# sourceURL={}\n", scratch.path("shop.js"));
        scratch.write("shop.js", format!("{SCRIPT}{name}"));
        // Under another name, rtrace does not read Node's heap, and has only these files to go by.
        let folder = scratch.folder();
        let ran = shell(&format!(
            "cd {folder}; test -e electron || cp $(command -v node) electron
             $RTRACE record -q -o data -- ./electron {flags} shop.js"
        ))
        .succeeded();
        _ = fs::remove_file(format!("/tmp/perf-{}.map", ran.fact("pid")));
        ran
    }

    #[test]
    fn a_jitdump_gives_names_and_lines() {
        let scratch = Scratch::new();
        let ran = record_node(&scratch, "--perf-prof --interpreted-frames-native-stack");
        assert_eq!(ran.stderr, "");
        let mut samples = samples_in(&scratch.path("data"));
        samples.retain(|it| {
            frames(it)
                .first()
                .is_some_and(|it| it["symbol"].to_string().contains("price"))
        });
        assert_share(&samples, 90, |sample| {
            let frame = &frames(sample)[0];
            frame["line"] == 2
                && frame["file"] == scratch.path("shop.js")
                && sample["stack_cut"].is_null()
        });
    }

    #[test]
    fn unnamed_code_brings_the_flag_that_names_it() {
        let scratch = Scratch::new();
        let told = record_node(&scratch, "");
        told.refused(0, &["Node code with no name", "try: node --"]);
        let flags = told.stderr.split_once("try: node ").unwrap().1.trim();
        assert_eq!(record_node(&scratch, flags).stderr, "");
        let samples = samples_in(&scratch.path("data"));
        assert_share(&samples, 50, |sample| symbols(sample).contains("price"));
    }

    #[test]
    fn an_interpreter_that_cannot_be_read_gets_one_notice_if_stacks_are_shown() {
        let twice = ["sh", "-c", "perl -e getppid; perl -e getppid"];
        let shown = trace("-k -e trace=getppid", &twice);
        let [notice] = shown.of("notice")[..] else {
            panic!("{:?}", shown.run)
        };
        assert_eq!(notice["code"], "no_runtime_frames");
        shown.run.refused(
            0,
            &["no Perl frames", "stripped", "NYTProf", "debug symbols"],
        );
        // `--why` takes the stacks of blocked calls, but does not show them.
        let sleeps = ["perl", "-e", "select(undef, undef, undef, 0.3)"];
        assert_eq!(trace("--why", &sleeps).run.stderr, "");
    }

    #[test]
    fn a_map_written_at_exit_names_the_recording_and_its_flame_graph() {
        let scratch = Scratch::new();
        let (file, svg) = (scratch.path("data"), scratch.path("svg"));
        let ran = run(
            &format!("record -q -o {file} --flamegraph {svg}"),
            &[&program("late_map")],
        )
        .succeeded();
        fs::remove_file(format!("/tmp/perf-{}.map", ran.fact("pid"))).unwrap();
        assert_eq!(ran.stderr, "");
        assert_share(&samples_in(&file), 90, |sample| {
            symbols(sample).contains(" called_back named_at_exit main ")
        });
        assert!(
            scratch.read("svg").contains("named_at_exit")
                && !scratch.read("svg").contains("[anon]")
        );
    }
}
