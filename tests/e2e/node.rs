//! JavaScript frames, compared with V8's own stack traces and with `node --cpu-prof`.

#[cfg(target_arch = "x86_64")]
mod host {
    use crate::harness::{Live, Process, Scratch, Trace, command, run, shell, trace};
    use crate::stacks::{assert_share, assert_whole, frame, frames, samples_in, symbols};
    use rustix::process::Signal;
    use serde_json::Value;
    use std::collections::BTreeSet;

    const PROGRAMS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/programs");

    fn shop() -> String {
        let path = std::fs::canonicalize(format!("{PROGRAMS}/node/shop.js"));
        path.unwrap().display().to_string()
    }

    /// Runs `check` on the `node` in `PATH`. If that is of a version that rtrace does not support,
    /// such as Debian 12's, checks that rtrace says so.
    fn on_host(check: fn(&str)) {
        let version = shell("node --version").succeeded().stdout;
        if ["v20.", "v22.", "v24."]
            .iter()
            .any(|it| version.starts_with(it))
        {
            return check("node");
        }
        let ran = run("-k -o /dev/null", &["node", "-e", "0"]);
        ran.refused(0, &["no Node frames"]);
    }

    /// Waits for the program's last call, and only then lets it exit.
    fn finish(mut live: Live) -> Trace {
        live.wait_for("the last call", |line| {
            line["args"].to_string().contains("/no/more")
        });
        live.finish()
    }

    /// A line's frames in shop.js, written as that program prints them.
    fn own_frames(line: &Value) -> String {
        let shop = shop();
        let own = frames(line).iter().filter(|it| it["file"] == shop);
        let own = own.inspect(|it| assert_eq!(it["language"], "javascript"));
        let own = own.map(|it| format!("{}:{}", it["symbol"].as_str().unwrap(), it["line"]));
        Vec::from_iter(own).join(" ")
    }

    /// What the program printed after `label`.
    fn told<'a>(output: &'a str, label: &str) -> &'a str {
        let mut lines = output.lines().filter_map(|it| it.split_once(' '));
        lines.find(|it| it.0 == label).expect(label).1
    }

    /// Checks each call against the stack that V8 gave at the same line, and returns the calls.
    fn assert_calls_are_as_told(node: &str, options: &str, mode: &str) -> Vec<Value> {
        let options = format!("{options} -k -s 64 -e trace=%file");
        let trace = finish(Live::start(&options, &[node, &shop(), mode])).complete();
        let calls = trace.run.stdout.lines().map(|line| {
            let (path, expected) = line.split_once(' ').unwrap();
            let is_it = |call: &&Value| call["args"].to_string().contains(&format!("\"{path}\""));
            let call = trace.of("syscall").into_iter().find(is_it).expect(path);
            assert_eq!(own_frames(call), expected, "{path}{}", symbols(call));
            assert_whole(call, "node::Start");
            call.clone()
        });
        calls.collect()
    }

    fn assert_every_tier_has_its_lines(node: &str, options: &str) {
        let calls = assert_calls_are_as_told(node, options, "tiers");
        let inlined = Vec::from_iter(calls.iter().map(|it| frame(it, "weigh")["inlined"] == true));
        assert_eq!(inlined[..4], [false, false, true, true]);
        let places = calls.iter().map(|it| frame(it, "pack")["addr"].as_str());
        assert_eq!(BTreeSet::from_iter(places).len(), calls.len());
    }

    fn assert_a_closure_that_is_gone_keeps_its_name(node: &str) {
        let options = "-k -s 64 -e trace=%file -P /no/fleeting -P /no/more";
        let mut live = Live::start(options, &[node, &shop(), "closures"]);
        live.rtrace.fact("waiting");
        live.rtrace.signal(Signal::STOP);
        live.rtrace.send("x");
        live.rtrace.fact("pid");
        live.rtrace.signal(Signal::CONT);
        let trace = finish(live).complete();
        let expected = told(&trace.run.stdout, "/no/fleeting");
        assert_eq!(own_frames(trace.of("syscall")[0]), expected);
    }

    /// rtrace is stopped while the program runs, so that other functions have taken the addresses in
    /// the frames when it reads them. With `has_looked`, it has read the heap once before that.
    fn assert_a_freed_function_never_gets_anothers_name(node: &str, has_looked: bool) {
        let names = &["first", "Apple", "Lemon", "Mango", "more"][usize::from(!has_looked)..];
        let options = format!("-k -s 64 -e trace=%file -P /no/{}", names.join(" -P /no/"));
        let mut live = Live::start(&options, &[node, &shop(), "churn"]);
        live.rtrace.fact("waiting");
        if has_looked {
            live.wait_for("the first call", |line| line["type"] == "syscall");
        }
        live.rtrace.signal(Signal::STOP);
        live.rtrace.send("x");
        live.rtrace.fact("pid");
        live.rtrace.signal(Signal::CONT);
        let trace = finish(live).complete();
        let calls = trace.of("syscall");
        assert_eq!(calls.len(), 61 + usize::from(has_looked));
        for call in &calls {
            let (symbols, args) = (symbols(call), call["args"].to_string());
            let is_wrong = |name| symbols.contains(name) && !args.contains(name);
            let fruit = ["Apple", "Lemon", "Mango"];
            assert!(!fruit.into_iter().any(is_wrong), "{args}{symbols}");
            assert_whole(call, "node::Start");
        }
    }

    fn assert_blocked_threads_have_their_frames(node: &str) {
        let mut program = Process::start(&mut command(&[node, &shop(), "block"]));
        let pid = program.fact("pid");
        program.wait_for("both threads", |it| {
            (it.stdout().lines().count() == 3).then_some(())
        });
        program.wait_until_asleep();
        let mut live = Live::attach(&format!("-k -s 64 -p {pid}"));
        for (thread, start) in [("main", "node::Start"), ("worker", "start_thread")] {
            let line = live.wait_for("a blocked thread", |line| {
                line["stack"].is_array()
                    && (line["tid"] == pid) == (thread == "main")
                    && symbols(line).contains(" sleeper ")
            });
            let (ours, output) = (own_frames(&line), program.stdout());
            // The innermost frame is the function that `sleeper` was given.
            assert_eq!(ours.split_once(' ').unwrap().1, told(&output, thread));
            assert_whole(&line, start);
        }
    }

    fn assert_a_regular_expression_leads_to_its_line(node: &str, flag: &str, leaf: &str) {
        let line = [node, flag, &shop(), "stall"];
        let trace = finish(Live::start(
            "-k -s 64 --sample --freq 999 -P /no/more",
            &line,
        ));
        let expected = format!("{} stall:", told(&trace.run.stdout, "stall"));
        let mut samples = trace.lines.clone();
        samples.retain(|line| line["type"] == "sample" && symbols(line).contains(leaf));
        assert_share(&samples, 95, |sample| {
            own_frames(sample).starts_with(&expected) && sample["stack_cut"].is_null()
        });
    }

    /// Both profilers sample the same run. `record` takes its samples by perf events.
    fn assert_shares_are_those_of_nodes_profiler(node: &str) {
        let scratch = Scratch::new();
        let (data, folder) = (scratch.path("data"), scratch.folder());
        let flags = "--cpu-prof --cpu-prof-name=own --cpu-prof-interval=500";
        shell(&format!(
            "cd {folder}; $RTRACE record -q -F 1999 -o {data} -- {node} {flags} {} compute </dev/null",
            shop()
        ))
        .succeeded();
        let own: Value = serde_json::from_str(&scratch.read("own")).unwrap();
        let theirs = ["light", "heavy"].map(|name| {
            let nodes = own["nodes"].as_array().unwrap().iter();
            let nodes = nodes.filter(|it| it["callFrame"]["functionName"] == name);
            nodes
                .map(|it| it["hitCount"].as_f64().unwrap())
                .sum::<f64>()
        });
        let mut samples = samples_in(&data);
        samples.retain(|it| symbols(it).contains(" compute "));
        assert_share(&samples, 99, |sample| sample["stack_cut"].is_null());
        let ours = [" light compute ", " heavy compute "].map(|chain| {
            samples
                .iter()
                .filter(|it| symbols(it).contains(chain))
                .count() as f64
        });
        let share = |[light, heavy]: [f64; 2]| light / (light + heavy);
        // Three points, and four times the sampling error. Node takes few samples on a busy machine.
        let margin = 0.03 + 4.0 * (0.25 * 0.75 / (theirs[0] + theirs[1])).sqrt();
        assert!(
            (share(ours) - share(theirs)).abs() < margin,
            "{ours:?} {theirs:?}"
        );
    }

    #[test]
    fn every_tier_has_its_lines() {
        on_host(|node| assert_every_tier_has_its_lines(node, ""));
    }

    #[test]
    fn ptrace_gives_the_same_frames() {
        on_host(|node| assert_every_tier_has_its_lines(node, "--engine ptrace"));
    }

    #[test]
    fn a_closure_that_is_gone_keeps_its_name() {
        on_host(assert_a_closure_that_is_gone_keeps_its_name);
    }

    #[test]
    fn a_freed_function_never_gets_anothers_name() {
        on_host(|node| {
            assert_a_freed_function_never_gets_anothers_name(node, true);
            assert_a_freed_function_never_gets_anothers_name(node, false);
        });
    }

    #[test]
    fn blocked_threads_have_their_frames() {
        on_host(assert_blocked_threads_have_their_frames);
    }

    #[test]
    fn a_regular_expression_leads_to_its_line() {
        on_host(|node| {
            assert_a_regular_expression_leads_to_its_line(node, "--regexp-tier-up", " RegExp ");
            assert_a_regular_expression_leads_to_its_line(
                node,
                "--regexp-interpret-all",
                "RawMatch",
            );
        });
    }

    #[test]
    fn shares_are_those_of_nodes_profiler() {
        on_host(assert_shares_are_those_of_nodes_profiler);
    }

    #[test]
    fn why_names_the_line_of_the_program_and_not_of_a_package() {
        on_host(|node| {
            let scratch = Scratch::new();
            std::fs::create_dir(scratch.path("node_modules")).unwrap();
            let run = "exports.run = () => require('child_process').execSync('sleep 1');";
            scratch.write("node_modules/runner.js", run);
            let script = "function deploy() {\n  require('runner').run();\n}\ndeploy();";
            let script = scratch.write("app.js", script);
            let (text, _) = crate::harness::text_trace("--why -k", &[node, &script]);
            assert!(
                text.contains("deploy") && text.contains("app.js:2"),
                "{text}"
            );
        });
    }

    #[test]
    fn a_script_that_exits_while_symbols_are_loading_has_its_names() {
        on_host(|node| {
            let script = "function brief() {
                fs.existsSync('/no/brief'); for (const end = Date.now() + 300; Date.now() < end; );
            } brief()";
            // On a crowded machine the script can exit before its memory is copied.
            let mut runs = (0..4).map(|_| trace("-k -s 64 -e trace=%file", &[node, "-e", script]));
            let is_named = |call: &&Value| symbols(call).contains(" existsSync brief ");
            assert!(runs.any(|it| it.of("syscall").iter().any(is_named)));
        });
    }

    #[test]
    fn an_unknown_version_has_native_frames_and_one_notice() {
        let scratch = Scratch::new();
        let node = scratch.path("node");
        let sources = format!("{PROGRAMS}/jitted.c {PROGRAMS}/node/other_v8.c");
        shell(&format!(
            "gcc -O2 -D_GNU_SOURCE -fno-optimize-sibling-calls {sources} -o {node}"
        ))
        .succeeded();
        let mut live = Live::start("-k -e trace=getppid", &[&node]);
        let call = live.wait_for("the call", |line| line["type"] == "syscall");
        assert_whole(&call, "called_back JS:*hot loop.js:3 main");
        let words = ["no Node frames", "V8 99.1", "--perf-basic-prof"];
        live.finish().run.refused(0, &words);
    }

    mod conda {
        fn on(variable: &str) {
            let node = &(std::env::var(variable).unwrap() + "/node");
            super::assert_every_tier_has_its_lines(node, "");
            super::assert_a_closure_that_is_gone_keeps_its_name(node);
            super::assert_a_freed_function_never_gets_anothers_name(node, true);
            super::assert_blocked_threads_have_their_frames(node);
            super::assert_a_regular_expression_leads_to_its_line(
                node,
                "--regexp-tier-up",
                " RegExp ",
            );
        }

        #[test]
        #[ignore = "needs Node 22"]
        fn node_22_has_the_same_frames() {
            on("RTRACE_TEST_NODE_22");
        }

        #[test]
        #[ignore = "needs Node 24"]
        fn node_24_has_the_same_frames() {
            on("RTRACE_TEST_NODE_24");
        }
    }
}
