//! Stripped Go programs, whose names, lines and frame sizes are only in `.gopclntab`.

/// The start of a shell script that runs `go`. It keeps the build cache between tests, and unsets
/// `GOROOT` so that each `go` uses its own installation.
pub const GO_ENVIRONMENT: &str = concat!(
    "unset GOROOT; export GO111MODULE=off CGO_ENABLED=0 GOCACHE=",
    env!("CARGO_TARGET_TMPDIR"),
    "/go"
);

mod host {
    use super::GO_ENVIRONMENT;
    use crate::harness::{Scratch, run, shell, trace};
    use crate::stacks::{assert_share, assert_whole, frame, frames, samples_in, symbols};

    /// Builds tests/programs/callers.go with the `go` in `bin`, and returns its path.
    fn build(scratch: &Scratch, bin: &str) -> String {
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/programs/callers.go");
        let app = scratch.path("app");
        shell(&format!(
            "{GO_ENVIRONMENT}; {bin}go build -ldflags='-s -w' -o {app} {source}"
        ))
        .succeeded();
        app
    }

    fn assert_callers_are_gos_own(app: &str) {
        let trace = trace("-k -e trace=getppid", &[app]);
        let call = trace.call("getppid");
        assert_whole(
            call,
            "main.(*basket).leaf main.inner main.folded main.outer",
        );
        assert_eq!(frame(call, "main.inner")["inlined"], true);
        let ours = frames(call).iter().map(|frame| {
            let [symbol, file] = ["symbol", "file"].map(|key| frame[key].as_str().unwrap());
            format!("{symbol} {file} {}", frame["line"])
        });
        // Go hides the wrapper that a `go` statement makes.
        let ours = ours
            .skip_while(|it| !it.starts_with("main."))
            .filter(|it| !it.starts_with("main.main."));
        assert_eq!(
            Vec::from_iter(ours),
            Vec::from_iter(trace.run.stdout.lines())
        );
    }

    fn assert_system_stacks_lead_back(app: &str, caller: &str) {
        let scratch = Scratch::new();
        let file = scratch.path("data");
        // Samples alone are taken by perf events. Together with any other source, they are taken by
        // eBPF.
        for beside in ["", "--syscalls=getppid"] {
            run(&format!("record {beside} -o {file}"), &[app, "churn"]).succeeded();
            let mut samples = samples_in(&file);
            samples.retain(|sample| symbols(sample).contains(" runtime.systemstack "));
            assert_share(&samples, 95, |sample| sample["stack_cut"].is_null());
            let marking = format!(" runtime.systemstack {caller} ");
            assert!(
                samples
                    .iter()
                    .any(|sample| symbols(sample).contains(&marking))
            );
        }
    }

    #[test]
    fn samples_on_the_system_stack_lead_back_to_their_goroutine() {
        // Before Go 1.21, `systemstack` does not set up a stack frame.
        assert_system_stacks_lead_back(
            &build(&Scratch::new(), ""),
            "[unknown caller] runtime.goexit",
        );
    }

    #[test]
    fn a_call_has_the_functions_and_lines_that_go_itself_reports() {
        assert_callers_are_gos_own(&build(&Scratch::new(), ""));
    }

    #[test]
    fn probed_calls_return_although_their_stack_moves() {
        let scratch = Scratch::new();
        let source = scratch.write("deep.go", "package main\n//go:noinline\nfunc deep(n int) int { var pad [200]int; pad[n%200] = 1; if n == 0 { return 0 }; return deep(n-1) + pad[n%200] }\nfunc main() { println(deep(2000)) }");
        let app = scratch.path("app");
        shell(&format!("{GO_ENVIRONMENT}; go build -o {app} {source}")).succeeded();
        let trace = trace("--no-syscalls --func main.deep", &[&app]);
        assert_eq!(trace.run.stderr.trim(), "2000");
        assert!(
            trace
                .of("function")
                .iter()
                .map(|call| call["ret"].as_i64())
                .eq((0..=2000).map(Some))
        );
    }

    #[test]
    fn a_probed_call_returns_from_a_switch_and_after_a_recover() {
        let scratch = Scratch::new();
        let cases: String = (0..9)
            .map(|n| format!("case {n}: return n*n + {}\n", 7 * n))
            .collect();
        let source = scratch.write("app.go", format!("package main\n//go:noinline\nfunc pick(n int) (r int) {{ defer func() {{ if recover() != nil {{ r = 99 }} }}()\nswitch n {{ {cases} }}\npanic(n) }}\nfunc main() {{ for n := 0; n < 10; n++ {{ println(pick(n)) }} }}"));
        let app = scratch.path("app");
        shell(&format!("{GO_ENVIRONMENT}; go build -o {app} {source}")).succeeded();
        let trace = trace("--no-syscalls --func main.pick", &[&app]);
        let results = trace
            .of("function")
            .into_iter()
            .map(|call| call["ret"].to_string());
        assert_eq!(
            Vec::from_iter(results),
            Vec::from_iter(trace.run.stderr.lines())
        );
    }

    #[test]
    fn a_table_of_an_unknown_version_gives_no_names_and_says_so() {
        let scratch = Scratch::new();
        let app = build(&scratch, "");
        shell(&format!(
            "at=$(objdump -h {app} | awk '$2 == \".gopclntab\" {{ print $6 }}')
             printf x | dd of={app} bs=1 seek=$((0x$at + 7)) conv=notrunc"
        ))
        .succeeded();
        // The Go runtime rejects such a table too. The `write` of its error gives rtrace a stack to
        // name.
        let ran = run("-k -e trace=write", &[&app]);
        assert_eq!(
            ran.stderr.matches("rtrace: no Go lines").count(),
            1,
            "{ran:?}"
        );
        assert!(
            ran.stderr.contains("at app+0x") && !ran.stderr.contains("at runtime."),
            "{ran:?}"
        );
    }

    mod conda {
        use super::*;

        fn build(scratch: &Scratch) -> String {
            super::build(scratch, &(std::env::var("RTRACE_TEST_GO").unwrap() + "/"))
        }

        #[test]
        #[ignore = "needs a recent Go"]
        fn a_recent_go_has_its_functions_and_lines_too() {
            assert_callers_are_gos_own(&build(&Scratch::new()));
        }

        #[test]
        #[ignore = "needs a recent Go"]
        fn the_compiler_optimises_by_our_profile() {
            let scratch = Scratch::new();
            scratch.write("hot.go", "package main\nvar sink int\nfunc hot(n int) { for i := 0; i < n; i++ { sink += i * i } }\n\
                //go:noinline\nfunc caller() {\n hot(99)\n}\nfunc main() { for i := 0; i < 2000000; i++ { caller() } }\n");
            let go = std::env::var("RTRACE_TEST_GO").unwrap();
            // Applying the profile to the whole build would recompile the Go runtime.
            let ran = shell(&format!(
                "set -e; cd {}; {GO_ENVIRONMENT}
                 {go}/go build -o app hot.go
                 $RTRACE record -q -- ./app
                 $RTRACE export --format pprof -o cpu.pprof
                 {go}/go tool preprofile -i cpu.pprof
                 {go}/go build -gcflags='-pgoprofile=cpu.pprof -d=pgodebug=3' -o app hot.go 2>&1",
                scratch.folder()
            ))
            .succeeded();
            assert!(
                ran.stdout.contains("main.caller\nmain.hot\n1 "),
                "{}",
                ran.stdout
            );
            assert!(
                ran.stdout.contains("hot-node enabled increased budget"),
                "{}",
                ran.stdout
            );
        }

        #[test]
        #[ignore = "needs a recent Go"]
        fn a_recent_go_has_the_caller_of_systemstack_too() {
            assert_system_stacks_lead_back(&build(&Scratch::new()), "runtime.gcBgMarkWorker");
        }
    }
}
