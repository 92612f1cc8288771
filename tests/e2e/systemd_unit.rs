//! The systemd unit in docs/examples.

mod host {
    use crate::harness::{Process, Scratch, Trace, binary, command, program, run};
    use std::fs;
    use std::os::unix::fs::PermissionsExt;

    const UNIT: &str = include_str!("../../docs/examples/rtrace.service");

    fn setting(key: &str) -> String {
        let unit = UNIT.replace("\\\n", " ").replace("%%", "%");
        let value = unit
            .lines()
            .find_map(|line| line.strip_prefix(key)?.strip_prefix('='));
        value.unwrap().to_owned()
    }

    #[test]
    fn systemd_finds_no_fault_in_the_unit() {
        let scratch = Scratch::new();
        let unit = scratch.write(
            "rtrace.service",
            UNIT.replace("ExecStart=rtrace", &format!("ExecStart={}", binary())),
        );
        let verified = Process::start(&mut command(&["systemd-analyze", "verify", &unit])).finish();
        assert!(!verified.succeeded().stderr.contains("rtrace"));
    }

    /// Runs the unit's command line on one program, as `nobody` with these capabilities, and checks
    /// rtrace's own calls against the unit's filter.
    fn serve(scratch: &Scratch, capabilities: &str) -> crate::harness::Finished {
        fs::set_permissions(scratch.folder(), fs::Permissions::from_mode(0o777)).unwrap();
        for (from, to) in [(binary(), "rtrace"), (program("assorted"), "assorted")] {
            Process::start(&mut command(&["install", &from, &scratch.path(to)]))
                .finish()
                .succeeded();
        }
        let (unit, folder) = (scratch.write("unit", UNIT), scratch.folder());
        let held = capabilities
            .to_lowercase()
            .replace("cap_", "+")
            .replace(' ', ",");
        let service = setting("ExecStart")
            .replace("/var/log/rtrace", folder)
            // Under -a, rtrace would not fall back to ptrace, so forbid that here too.
            .replace(" -a ", " --engine ebpf ");
        let line = format!(
            "setpriv --reuid 65534 --regid 65534 --clear-groups --no-new-privs --inh-caps {held} \
             --ambient-caps {held} --bounding-set -all,{held} {folder}/{service} -- {folder}/assorted {folder}"
        );
        let options = format!("seccomp --check {unit} --from rtrace");
        run(&options, &Vec::from_iter(line.split_whitespace()))
    }

    #[test]
    fn the_units_privileges_are_enough_and_each_is_needed() {
        let (scratch, capabilities) = (Scratch::new(), setting("AmbientCapabilities"));
        let run = serve(&scratch, &capabilities);
        assert_eq!(run.stdout, "");
        let trace = Trace::parse(&scratch.read("trace.json"), run).complete();
        trace.call_where("openat", |call| {
            call["args"]["path"] == scratch.path("absent")
        });
        for alone in capabilities.split(' ') {
            assert_eq!(serve(&Scratch::new(), alone).status, 125);
        }
    }
}
