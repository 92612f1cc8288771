//! A call is shown as `never returned` only if that is so.

mod host {
    use crate::harness::*;

    #[test]
    fn a_jump_through_a_pointer_and_a_call_that_outlasts_the_trace_are_told_from_no_return() {
        let scratch = Scratch::new();
        let source = scratch.write(
            "app.c",
            "#include <stdlib.h>
            #include <unistd.h>
            #define KEPT __attribute__((noipa))
            KEPT int twice(int it) { return 2 * it; }
            KEPT int step_on(int (*next)(int), int it) { return next(it + 1); }
            KEPT void step_out(int status) { exit(status); }
            KEPT int step_in(char byte) { write(1, \"inside=1\\n\", 9); return read(0, &byte, 1) + 1; }
            int main(int count, char **words) {
                if (count > 1) return write(1, \"ready=1\\n\", 8), read(0, words[1], 1), step_in(0) - 2;
                step_out(step_on(twice, 1) + step_on(twice, 2) - 10);
            }",
        );
        let app = scratch.path("app");
        shell(&format!("cc -w -g -O2 {source} -o {app}")).succeeded();
        let (text, _) = text_trace("--no-syscalls --func step_*", &[&app]);
        assert_eq!(text.matches("= ? (tail call)").count(), 2, "{text}");
        assert!(line_with(&text, "(never returned)").contains("step_out"));

        let mut target = Process::start(&mut command(&[&app, "wait"]));
        target.fact("ready");
        let live = Live::attach(&format!("--no-syscalls --func step_in -p {}", target.pid()));
        target.send("A");
        target.fact("inside");
        assert_eq!(live.interrupt().of("function")[0]["detached"], true);
        target.send("B");
        target.finish().succeeded();
    }
}
