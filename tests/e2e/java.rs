//! Java frames, compared with jstack's output and with Java's own stack traces.

#[cfg(target_arch = "x86_64")]
mod host {
    use crate::harness::{Live, Process, Scratch, command, shell};
    use crate::recording::{json, record, row};
    use crate::stacks::{assert_share, assert_whole, frames, symbols};
    use regex_lite::Regex;
    use rustix::process::Signal;
    use serde_json::Value;
    use std::collections::BTreeSet;
    use std::sync::Once;

    const DEBIANS: &str = "/usr/lib/jvm/java-17-openjdk-amd64";
    const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/programs/java");

    /// A world-readable folder with the classes and the native library of
    /// tests/programs/java/Shop.java.
    fn build() -> Scratch {
        static BUILT: Once = Once::new();
        let built = concat!(env!("CARGO_TARGET_TMPDIR"), "/java");
        BUILT.call_once(|| {
shell(&format!(
                "set -e; mkdir -p {built}; cd {built}; {DEBIANS}/bin/javac -d . {SOURCES}/Shop.java
                 gcc -O2 -shared -fPIC -I{DEBIANS}/include -I{DEBIANS}/include/linux {SOURCES}/shop.c -o libshop.so"
)).succeeded();
});
        let scratch = Scratch::new();
        shell(&format!(
            "cp {built}/* {0} && chmod -R a+rX {0}",
            scratch.folder()
        ))
        .succeeded();
        scratch
    }

    /// The command line that runs Shop. Its flags make the JIT compile methods early, and make the
    /// program wait for each compilation.
    fn shop(jdk: &str, scratch: &Scratch, mode: &str) -> String {
        let folder = scratch.folder();
        format!(
            "{jdk}/bin/java -Xbatch -XX:CompileThresholdScaling=0.02 -Djava.library.path={folder} -cp {folder} Shop {mode}"
        )
    }

    /// Waits until rtrace has printed the program's last call. The JVM must stay alive until then,
    /// since rtrace reads its memory.
    fn await_end(live: &mut Live) {
        live.wait_for("the last call", |line| {
            line["args"].to_string().contains("/no/more")
        });
    }

    fn words(line: &str) -> Vec<&str> {
        line.split(' ').collect()
    }

    /// A line's Java frames, written as in a Java stack trace. The brackets are empty if a frame
    /// has no source line.
    fn java_frames(line: &Value) -> Vec<String> {
        let java = frames(line)
            .iter()
            .filter(|frame| frame["language"] == "java");
        java.map(|frame| {
            let place = frame["line"]
                .as_u64()
                .map(|line| format!("{}:{line}", frame["file"].as_str().unwrap()));
            format!(
                "{}({})",
                frame["symbol"].as_str().unwrap(),
                place.unwrap_or_default()
            )
        })
        .collect()
    }

    fn is_inlined(line: &Value, symbol: &str) -> bool {
        frames(line)
            .iter()
            .any(|frame| frame["symbol"] == symbol && frame["inlined"] == true)
    }

    /// Each thread's id and frames, as jstack prints them.
    fn jstack(jdk: &str, pid: i64) -> Vec<(i64, Vec<String>)> {
        let dump = shell(&format!("{jdk}/bin/jstack {pid}")).succeeded().stdout;
        let id = Regex::new(r" nid=(?:0x(\w+)|(\d+))").unwrap();
        let frame = Regex::new(r"\tat ([^(]+)\((?:[^/)]*/)?([^:)]+:\d+)?").unwrap();
        let thread = |text| {
            let id = id.captures(text)?;
            let tid = match id.get(1) {
                Some(hex) => i64::from_str_radix(hex.as_str(), 16),
                None => id[2].parse(),
            };
            let frames = frame
                .captures_iter(text)
                .map(|it| format!("{}({})", &it[1], it.get(2).map_or("", |it| it.as_str())));
            Some((tid.unwrap(), Vec::from_iter(frames)))
        };
        dump.split("\n\n")
            .filter_map(thread)
            .filter(|it| !it.1.is_empty())
            .collect()
    }

    fn assert_blocked_threads_are_as_in_jstack(jdk: &str) {
        let scratch = build();
        let mut java = Process::start(&mut command(&words(&shop(jdk, &scratch, "block"))));
        let pid = java.fact("pid");
        java.wait_until_asleep();
        let threads = jstack(jdk, pid);
        assert!(threads.len() >= 6, "{threads:?}");
        let mut live = Live::attach(&format!("-k -s 64 -p {pid}"));
        let mut lines = Vec::new();
        for (tid, expected) in threads {
            let line = live.wait_for("a blocked thread", |line| {
                line["tid"] == tid && line["stack"].is_array()
            });
            assert_eq!(java_frames(&line), expected, "{}", symbols(&line));
            assert_whole(&line, "start_thread");
            lines.push(line);
        }
        assert!(lines.iter().any(|line| is_inlined(line, "Shop.take")));
        let through_c = " Java_Shop_throughC Shop.throughC ";
        assert!(lines.iter().any(|line| symbols(line).contains(through_c)));
    }

    fn assert_calls_keep_their_lines_as_code_is_recompiled(jdk: &str) {
        let scratch = build();
        let options = "-k -s 64 -P /no/basket -P /no/crate -P /no/more -e trace=%%stat";
        let mut live = Live::start(options, &words(&shop(jdk, &scratch, "recompile")));
        await_end(&mut live);
        let trace = live.finish().complete();
        for path in ["/no/basket", "/no/crate"] {
            let told = trace
                .run
                .stdout
                .lines()
                .filter_map(|line| line.strip_prefix(path));
            let expected: Vec<_> = told.map(str::trim).collect();
            let mut calls = trace.of("syscall");
            calls.retain(|call| call["args"].to_string().contains(path));
            assert_eq!(calls.len(), 600);
            for call in &calls {
                let ours = java_frames(call);
                let own = ours
                    .iter()
                    .skip_while(|frame| frame.starts_with("java.io."));
                assert_eq!(Vec::from_iter(own), expected, "{}", symbols(call));
                assert_whole(call, "start_thread");
            }
            let is_compiled = |call: &&Value| is_inlined(call, "java.io.File.exists");
            assert!(calls.iter().any(is_compiled));
        }
        // Expect one address in the interpreter, and one for each compilation of the method.
        let calls = trace.of("syscall");
        let callers = calls
            .iter()
            .flat_map(|call| frames(call))
            .filter(|frame| frame["symbol"] == "Shop.price");
        let addresses = BTreeSet::from_iter(callers.map(|frame| frame["addr"].as_str()));
        assert!(addresses.len() >= 3, "{addresses:?}");
    }

    /// rtrace is stopped while the program runs. When it resolves the frames, other classes have
    /// reused the memory of the classes that made the calls. With `has_looked`, rtrace has read the
    /// JVM once before that.
    fn assert_an_unloaded_class_never_gets_anothers_name(jdk: &str, flag: &str, has_looked: bool) {
        let scratch = build();
        let names = &["first", "Apple", "Lemon", "Mango", "more"][usize::from(!has_looked)..];
        let options = format!("-k -s 64 -e trace=%%stat -P /no/{}", names.join(" -P /no/"));
        let line = shop(jdk, &scratch, "unload").replace("-Xbatch", &format!("-Xbatch {flag}"));
        let mut live = Live::start(&options, &words(&line));
        live.rtrace.fact("waiting");
        if has_looked {
            live.wait_for("the first call", |line| line["type"] == "syscall");
        }
        live.rtrace.signal(Signal::STOP);
        live.rtrace.send("x");
        live.rtrace.fact("pid");
        live.rtrace.signal(Signal::CONT);
        await_end(&mut live);
        let trace = live.finish().complete();
        let calls = trace.of("syscall");
        assert_eq!(calls.len(), 1 + usize::from(has_looked) + 31 * 20);
        for call in &calls {
            let (symbols, args) = (symbols(call), call["args"].to_string());
            let is_wrong = |name| symbols.contains(name) && !args.contains(name);
            assert!(
                !["Apple", "Lemon", "Mango"].into_iter().any(is_wrong),
                "{args}{symbols}"
            );
        }
        assert!(
            calls
                .iter()
                .all(|call| symbols(call).contains(" Shop.main ") || !call["stack_cut"].is_null())
        );
    }

    fn assert_samples_of_javac_are_whole(jdk: &str) {
        let scratch = build();
        let folder = scratch.folder();
        let files = format!("{SOURCES}/Shop.java {SOURCES}/Pool.java {SOURCES}/Monitors.java");
        let line = format!("{jdk}/bin/java -cp {folder} Shop compile -d {folder}/out {files}");
        let mut live = Live::start("-k -s 64 --sample --freq 399 -P /no/more", &words(&line));
        await_end(&mut live);
        let mut samples = live.finish().lines;
        samples.retain(|line| line["type"] == "sample" && line["comm"] == "java");
        // Between the first and the last sample in javac, the main thread never leaves javac.
        let is_in_javac = |sample: &Value| {
            symbols(sample).contains(" com.sun.tools.javac.Main.compile Shop.main ")
        };
        let first = samples.iter().position(is_in_javac).unwrap();
        let last = samples.iter().rposition(is_in_javac).unwrap();
        assert_share(&samples[first..last], 97, |sample| {
            is_in_javac(sample) && sample["stack_cut"].is_null()
        });
    }

    #[test]
    fn blocked_threads_are_as_in_jstack() {
        assert_blocked_threads_are_as_in_jstack(DEBIANS);
    }

    #[test]
    fn calls_keep_their_lines_as_code_is_recompiled() {
        assert_calls_keep_their_lines_as_code_is_recompiled(DEBIANS);
    }

    #[test]
    fn an_unloaded_class_never_gets_anothers_name() {
        for (flag, has_looked) in [("+", true), ("+", false), ("-", true)] {
            let flag = format!("-XX:{flag}UsePerfData");
            assert_an_unloaded_class_never_gets_anothers_name(DEBIANS, &flag, has_looked);
        }
    }

    fn assert_a_generated_routine_has_its_own_name(jdk: &str) {
        let scratch = build();
        let line = shop(jdk, &scratch, "copy");
        let mut live = Live::start("-k --sample --freq 499 -P /no/more", &words(&line));
        await_end(&mut live);
        let mut samples = live.finish().lines;
        samples.retain(|line| line["type"] == "sample" && symbols(line).contains(" Shop.copy "));
        // The JVM generates the second of these on a CPU that has AVX-512.
        let names = [
            "jbyte_disjoint_arraycopy ",
            "jbyte_disjoint_arraycopy_avx3 ",
        ];
        assert_share(&samples, 50, |sample| {
            names.iter().any(|name| symbols(sample).contains(name))
        });
    }

    #[test]
    fn a_generated_routine_has_its_own_name() {
        assert_a_generated_routine_has_its_own_name(DEBIANS);
    }

    #[test]
    fn a_program_that_exits_while_symbols_are_loading_has_its_names() {
        let scratch = build();
        let line = shop(DEBIANS, &scratch, "brief");
        // On a crowded machine the program can exit before its memory is copied, and then has no names.
        let mut reports = (0..4).map(|run| {
            let (file, _) = record(&scratch, &format!("data{run}"), "-F 499", &words(&line));
            json(&format!("report --json -i {file}"))
        });
        let report = reports
            .find(|it| it.to_string().contains("Shop.weigh"))
            .unwrap();
        assert_eq!(
            row(&report, "Shop.weigh")["callers"][0]["symbol"],
            "Shop.ship"
        );
    }

    #[test]
    fn samples_in_an_inlined_loop_are_its_methods() {
        let scratch = build();
        let line = shop(DEBIANS, &scratch, "spin");
        let mut live = Live::start("-k --sample --freq 499 -P /no/more", &words(&line));
        await_end(&mut live);
        let mut samples = live.finish().lines;
        samples.retain(|line| line["type"] == "sample" && symbols(line).contains(" Shop.spin "));
        samples.retain(|sample| !symbols(sample).contains(" Shop.ready "));
        assert_share(&samples, 90, |sample| {
            symbols(sample).contains(" Shop.weigh Shop.ship Shop.spin ")
        });
        assert_share(&samples, 30, |sample| is_inlined(sample, "Shop.weigh"));
    }

    #[test]
    fn samples_of_javac_are_whole() {
        assert_samples_of_javac_are_whole(DEBIANS);
    }

    #[test]
    fn a_virtual_machine_that_may_not_be_read_has_native_frames_and_one_line_on_why() {
        let scratch = build();

        let line = format!("setpriv --reuid 65534 {}", shop(DEBIANS, &scratch, "block"));
        let without = ["setpriv", "--bounding-set", "-sys_ptrace"];
        let mut live = Live::start_under(&without, "-k -e trace=read", &words(&line));
        let call = live.wait_for("the last read", |line| {
            line["type"] == "blocked" && line["args"]["fd"] == 0
        });
        let ran = live.finish().run;
        assert!(
            frames(&call)
                .iter()
                .any(|frame| frame["module"] == "libjava.so"),
            "{call}"
        );
        assert_eq!(java_frames(&call), [""; 0]);
        ran.refused(0, &["no Java frames", "CAP_SYS_PTRACE"]);
    }

    mod conda {
        fn on(variable: &str) {
            let jdk = std::env::var(variable).unwrap() + "/..";
            super::assert_blocked_threads_are_as_in_jstack(&jdk);
            super::assert_calls_keep_their_lines_as_code_is_recompiled(&jdk);
            super::assert_an_unloaded_class_never_gets_anothers_name(
                &jdk,
                "-XX:+UsePerfData",
                false,
            );
            super::assert_a_generated_routine_has_its_own_name(&jdk);
            super::assert_samples_of_javac_are_whole(&jdk);
        }

        #[test]
        #[ignore = "needs JDK 21"]
        fn jdk_21_has_the_same_frames() {
            on("RTRACE_TEST_JDK_21");
        }

        #[test]
        #[ignore = "needs JDK 25"]
        fn jdk_25_has_the_same_frames() {
            on("RTRACE_TEST_JDK_25");
        }
    }
}
