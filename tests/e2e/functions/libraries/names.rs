//! Functions that share a name stay apart.

mod host {
    use crate::harness::*;

    #[test]
    fn a_function_that_is_also_inlined_gets_a_notice() {
        let scratch = Scratch::new();
        let source = "volatile int count;
            __attribute__((always_inline)) inline void step(void) { count++; }
            extern void step(void);
            __attribute__((noinline)) void other(void) { count--; }
            void (*volatile pointer)(void) = step;
            int main() { step(); pointer(); other(); }";
        let (source, app) = (scratch.write("main.c", source), scratch.path("app"));
        shell(&format!("cc -g -O2 {source} -o {app}")).succeeded();
        let trace = trace("--no-syscalls --func step --func other", &[&app]);
        assert_eq!(trace.of("function").len(), 2);
        let [notice] = trace.of("notice")[..] else {
            panic!("{:?}", trace.lines)
        };
        assert_eq!(notice["code"], "inlined_calls");
        assert!(notice["message"].as_str().unwrap().ends_with(": step"));
    }

    #[test]
    fn functions_of_one_name_stay_apart_in_every_view() {
        let scratch = Scratch::new();
        let sources = [("one", 1), ("two", 2), ("plugin", 3)].map(|(name, calls)| {
            let text = format!(
                "static int step(void) {{ return {calls}; }}
                void {name}(void) {{ for (int i = 0; i < {calls}; i++) step(); }}"
            );
            scratch.write(&format!("{name}.c"), text)
        });
        let main =
            "void one(void), two(void), plugin(void); int main() { one(); two(); plugin(); }";
        scratch.write("main.c", main);
        shell(&format!(
            "cd {} && cc -g -shared -fPIC {} -o libplugin.so && cc -g main.c {} {} $PWD/libplugin.so -o app",
            scratch.folder(), sources[2], sources[0], sources[1]
        ))
        .succeeded();
        let app = scratch.path("app");
        let trace = trace("-C --no-syscalls --func step", &[&app]);
        let (text, _) = text_trace("--no-syscalls --func step", &[&app]);
        for (origin, calls) in [("app:one.c", 1), ("app:two.c", 2), ("libplugin.so", 3)] {
            let of = |kind| {
                let lines = trace.of(kind).into_iter();
                Vec::from_iter(lines.filter(|it| it["name"] == "step" && it["origin"] == origin))
            };
            assert!(
                of("function")
                    .iter()
                    .map(|it| &it["ret"])
                    .eq(vec![&calls; calls])
            );
            assert_eq!(of("summary")[0]["calls"], calls);
            assert_eq!(
                text.matches(&format!(" {origin}`step() = {calls}")).count(),
                calls,
                "{text}"
            );
        }
    }

    #[test]
    fn the_dynamic_linkers_private_functions_are_not_the_programs() {
        // With libc's debug symbols, the linker has a function of this name, and calls it.
        let trace = trace(
            "--no-syscalls --func __open64_nocancel --func typed",
            &[&program("probed")],
        );
        let modules = trace
            .of("function")
            .into_iter()
            .map(|it| it["module"].as_str().unwrap());
        let modules = Vec::from_iter(modules);
        assert!(
            modules.contains(&"probed") && !modules.concat().contains("ld-linux"),
            "{modules:?}"
        );
    }
}
