//! Under ptrace, a new thread or process neither stays stopped nor escapes the tracer.

use crate::harness::*;

#[test]
fn a_child_made_with_clone_untraced_is_traced() {
    let path = program("untraced");
    let alone = Process::start(&mut command(&[&path])).finish().succeeded();
    for filter in ["", "--seccomp-bpf"] {
        let trace = trace(&format!("--engine ptrace {filter} -e chdir"), &[&path]);
        assert_eq!(trace.run.stdout, alone.stdout);
        assert_eq!(trace.calls("chdir").len(), alone.stdout.lines().count());
    }
}

mod host {
    use super::*;

    /// If a new task's parent dies before reporting it, rtrace resumes the task after at most half
    /// a second. A busy machine can make any one round that slow, but not many rounds.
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
