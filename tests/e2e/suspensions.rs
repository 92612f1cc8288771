//! `record --requests -k` stores where a server's tasks are suspended. The handlers of
//! tests/programs/held_up.go and held_up.py print their tasks' ids or addresses.

mod host {
    use std::fs::File;

    use anyhow::Result;
    use rtrace_decode::EventDecoder;
    use rtrace_files::recording::Recording;
    use rtrace_model::{
        CallSite, Detail, Event, EventSink, Fact, Finding, Kind, Nanos, SuspendedTask, TaskLabel,
    };

    use crate::{
        harness::*,
        suspended::host::{PROGRAMS, build},
    };

    #[derive(Default)]
    struct StoredTasks {
        /// Each finding, with the function of its call site.
        suspended: Vec<(SuspendedTask, Option<String>)>,
        /// The tasks that events ran for.
        running: Vec<TaskLabel>,
    }

    impl EventSink for StoredTasks {
        fn event(&mut self, event: &Event<'_>) -> Result<()> {
            if let Kind::Fact(Fact::Finding(Finding::Suspended(task))) = event.kind {
                let site = CallSite::of(event.stack.unwrap());
                let function = site.map(|it| it.frame().label().to_string());
                self.suspended.push((*task, function));
            }
            self.running.extend(event.runtime_task.map(|it| it.own));
            Ok(())
        }

        fn finish(&mut self, _: Nanos, _: Nanos) -> Result<()> {
            Ok(())
        }
    }

    impl StoredTasks {
        fn record(options: &str, words: &[&str]) -> (Self, Finished) {
            let scratch = Scratch::new();
            let file = scratch.path("data");
            let ran = run(&format!("record {options} -o {file}"), words).succeeded();
            let mut recording = Recording::open(File::open(&file).unwrap()).unwrap();
            let mut decoder = EventDecoder::new(&recording.run, Detail::default(), Self::default());
            recording.feed(&mut decoder).unwrap();
            (decoder.into_sink(), ran)
        }

        /// The one task that was found in `function`, more than once. Its events have the same label.
        #[track_caller]
        fn task_in(&self, function: &str) -> SuspendedTask {
            let found = self
                .suspended
                .iter()
                .filter(|it| it.1.as_deref() == Some(function));
            let found = Vec::from_iter(found.map(|it| it.0));
            assert!(found.len() > 1, "{function}: {:?}", self.suspended);
            assert!(found.iter().all(|it| *it == found[0]), "{found:?}");
            assert!(
                self.running.contains(&found[0].label().unwrap()),
                "{found:?}"
            );
            found[0]
        }
    }

    /// Returns whether the goroutines' creators are known.
    fn check_go(go: &str) -> bool {
        let scratch = Scratch::new();
        let (stored, ran) =
            StoredTasks::record("--requests -k", &[&build(&scratch, go, "held_up")]);
        let handlers = ["borrow", "lock", "pause"].map(|name| {
            let task = stored.task_in(&format!("main.{name}"));
            assert_eq!(task.id, Some(ran.fact(name) as u64));
            task
        });
        // There are twenty connections, each with a goroutine that has only the library's frames.
        let idle = stored.suspended.iter().filter(|it| it.1.is_none()).count();
        assert!((17..100).contains(&idle), "{idle}");
        // The goroutine that accepts connections starts all the handlers.
        assert!(
            handlers
                .iter()
                .all(|it| it.started_by() == handlers[0].started_by())
        );
        handlers[0].started_by().is_some()
    }

    fn check_python(python: &str) {
        let script = format!("{PROGRAMS}/held_up.py");
        let (stored, ran) = StoredTasks::record("--requests -k", &[python, &script]);
        for (name, has_number) in [("borrow", false), ("pause", true)] {
            let task = stored.task_in(name);
            assert_eq!(task.address, Some(ran.fact(name) as u64), "{python}");
            assert_eq!(task.id.is_some(), has_number, "{python}");
        }
        let is_spinning = |it: &(_, Option<String>)| it.1.as_deref() == Some("spin");
        assert!(!stored.suspended.iter().any(is_spinning), "{python}");
    }

    #[test]
    fn goroutines_are_found_at_a_pool_a_mutex_and_a_timer() {
        check_go("go build");
    }

    #[test]
    fn asyncio_tasks_are_found_at_a_semaphore_and_a_timer() {
        check_python("/usr/bin/python3");
    }

    mod conda {
        use super::*;

        #[test]
        #[ignore = "needs a recent Go"]
        fn a_recent_go_says_who_started_a_suspended_goroutine() {
            assert!(check_go(
                &(std::env::var("RTRACE_TEST_GO").unwrap() + "/go build")
            ));
        }

        #[test]
        #[ignore = "needs RTRACE_TEST_PYTHONS"]
        fn every_python_has_its_suspended_tasks() {
            let folders = std::env::var("RTRACE_TEST_PYTHONS").unwrap();
            // Each program mostly sleeps, so they run at once.
            std::thread::scope(|scope| {
                for folder in folders.split(':') {
                    scope.spawn(move || check_python(&format!("{folder}/python3")));
                }
            });
        }
    }
}
