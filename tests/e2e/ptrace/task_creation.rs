//! Under ptrace, a new task is neither left waiting nor left without its tracer.

use crate::harness::*;

#[test]
fn a_child_made_with_clone_untraced_keeps_the_tracer_that_its_filter_needs() {
    let path = program("untraced");
    let alone = Process::start(&mut command(&[&path])).finish().succeeded();
    let trace = trace("--engine ptrace --seccomp-bpf -e chdir", &[&path]);
    assert_eq!(trace.run.stdout, alone.stdout);
    assert_eq!(trace.calls("chdir").len(), alone.stdout.lines().count());
}

mod host {
    use super::*;

    /// A task that nobody claims is taken in after half a second at the latest. A busy machine can
    /// make any round slow, but not many of them.
    #[test]
    fn a_process_that_ends_while_it_makes_tasks_is_not_held_up() {
        let run = run(
            "--engine ptrace --tree -o /dev/null",
            &[&program("cut_off"), "120"],
        );
        let mut rounds = run.succeeded().facts("millis");
        assert_eq!(rounds.len(), 120);
        rounds.retain(|millis| *millis >= 500);
        assert!(rounds.len() <= 2, "{rounds:?}");
    }
}
