//! The flight recorder: `--last` and `--trigger`. It works on decoded events, so it needs no test
//! on other kernels.

mod host {
    use rustix::process::Signal;
    use serde_json::Value;

    use crate::harness::{Live, Trace, program, run, trace};

    fn events(trace: &Trace) -> &[Value] {
        &trace.lines[1..trace.lines.len() - 1]
    }

    /// Checks that the trace has ten events, with the program's last numbered `close` calls before
    /// the trigger. Their descriptors count up to 1999.
    fn assert_led_up(trace: &Trace) {
        assert_eq!(events(trace).len(), 10, "{:?}", trace.lines);
        let marks: Vec<i64> = trace
            .calls("close")
            .iter()
            .map(|close| close["args"]["fd"].as_i64().unwrap())
            .collect();
        assert!(marks.len() >= 6, "{:?}", trace.lines);
        assert_eq!(marks, (2000 - marks.len() as i64..2000).collect::<Vec<_>>());
    }

    fn recorded(options: &str, event: &str) -> Trace {
        trace(
            &format!("--last 10 -e close,chdir,clock_nanosleep {options}"),
            &[&program("doomed"), event],
        )
    }

    #[test]
    fn each_trigger_shows_the_events_up_to_it() {
        for (trigger, event, key, value) in [
            ("signal=USR1", "signal", "signal", "SIGUSR1"),
            ("errno=ENOTDIR", "errno", "name", "chdir"),
            ("duration>250ms", "sleep", "name", "clock_nanosleep"),
        ] {
            let trace = recorded(&format!("--trigger {trigger}"), event);
            assert_led_up(&trace);
            assert_eq!(events(&trace)[9][key], value);
        }
    }

    #[test]
    fn the_threads_that_die_in_a_crash_do_not_push_out_its_cause() {
        let options = "--last 10 -e close --trigger crash";
        let trace = Live::start(options, &[&program("doomed"), "crash"]).finish();
        assert_eq!(trace.run.status, 139);
        assert_led_up(&trace);
        let last = &events(&trace)[9];
        assert_eq!(
            (&last["type"], &last["signal"]),
            (&"exit".into(), &"SIGSEGV".into())
        );
        assert_eq!(last["tid"], trace.fact("pid"));
    }

    #[test]
    fn only_the_crash_has_a_stack() {
        let crash = [&program("doomed"), "crash"];
        let trace = Live::start("--last 10 --trigger crash", &crash).finish();
        let mut with_stacks = events(&trace).iter().filter(|it| it.get("stack").is_some());
        let signal = with_stacks.next().unwrap();
        assert_eq!(signal["signal"], "SIGSEGV");
        assert_eq!(signal["stack"][0]["symbol"], "main", "{signal}");
        assert_eq!(with_stacks.next(), None);
    }

    #[test]
    fn without_a_trigger_it_stays_silent() {
        let trace = recorded("--trigger crash,errno=EXDEV", "nothing").complete();
        assert!(events(&trace).is_empty(), "{:?}", trace.lines);
    }

    #[test]
    fn sigusr2_shows_what_led_up_to_it() {
        let mut live = Live::start("--last 10 -e close", &[&program("doomed"), "wait"]);
        live.rtrace.fact("waiting");
        live.rtrace.signal(Signal::USR2);
        live.wait_for("the last mark", |line| line["args"]["fd"] == 1999);
        live.rtrace.send("x");
        assert_led_up(&live.finish().complete());
    }

    #[test]
    fn a_bad_trigger_is_named() {
        run("--trigger boom", &["true"]).refused(2, &["boom", "crash"]);
        run("--trigger duration", &["true"]).refused(2, &["quotes"]);
    }
}
