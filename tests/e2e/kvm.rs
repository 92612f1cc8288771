//! A KVM guest's exits and samples. The virtual machine is tests/programs/machine.c.

/// `cargo xtask vm` runs these tests in the guest whose kernel has KVM.
#[cfg(target_arch = "x86_64")]
mod nested {
    use crate::harness::{
        Process, Scratch, line_with, program, require_guest, run, shell, text_trace, trace,
    };
    use crate::recording::{json, record, row, script};

    const SAMPLED: &str = "-e cpu-clock -F 99";

    #[test]
    #[ignore = "needs a guest"]
    fn exits_are_those_that_the_machine_made_and_the_kernel_logged() {
        require_guest();
        let (scratch, machine) = (Scratch::new(), program("machine"));
        let tracing = scratch.folder();
        shell(&format!(
            "mount -t tracefs none {tracing} && echo 1 >{tracing}/events/kvm/kvm_exit/enable"
        ))
        .succeeded();
        let traced = trace("--guest --no-syscalls -C", &[&machine, "200", "50", "0"]);
        let logged = shell(&format!(
            "echo 0 >{tracing}/events/kvm/kvm_exit/enable; cat {tracing}/trace; umount {tracing}"
        ));
        let exits = traced.of("vm_exit");
        assert_eq!(exits.len(), logged.stdout.matches("kvm_exit:").count());
        let named = |name| exits.iter().filter(|it| it["name"] == name).count();
        assert_eq!(named("io") as i64, traced.fact("outs"));
        // Every exit but the last is followed by a VM entry, and so has a duration.
        let timed = exits.iter().filter(|it| it["dur_ns"].as_i64() > Some(0));
        assert_eq!(timed.count(), exits.len() - 1);
        for sum in traced.of("summary") {
            let reason = format!("reason {} ", sum["name"].as_str().unwrap());
            assert_eq!(
                sum["calls"],
                logged.stdout.matches(&reason).count(),
                "{sum}"
            );
        }
        assert!(traced.of("summary").iter().any(|it| it["name"] == "io"));
        let (table, _) = text_trace("--guest -c", &[&machine, "123", "0", "0"]);
        assert!(
            line_with(&table.replace("ioctl", ""), " io").contains(" 123 ")
                && table.contains("ioctl"),
            "{table}"
        );
    }

    #[test]
    #[ignore = "needs a guest"]
    fn the_guests_time_is_told_from_the_hosts() {
        require_guest();
        let (scratch, machine) = (Scratch::new(), program("machine"));
        // Linux 6.1 records whether the virtual CPU is in kernel or user mode only when it is
        // preempted.
        let mut rival =
            crate::harness::command(&["taskset", "1", "sh", "-c", "while :; do :; done"]);
        let _rival = Process::start(&mut rival);
        let command = ["taskset", "1", &machine, "10", "1000", "500"];
        let share = |options: &str, name| {
            let report = json(&format!("report --json --sort symbol {options}"));
            row(&report, name)["self_percent"].as_f64().unwrap()
        };
        let (file, ran) = record(&scratch, "plain", SAMPLED, &command);
        let guest = share(&format!("-i {file}"), "[guest]");
        assert!(guest > 50.0, "{guest}");
        let at = ran.fact("kernel_at");
        let symbols = scratch.write(
            "kallsyms",
            format!("{at:016x} T spin\n{:016x} T _etext\n", at + 99),
        );
        let asked = run(&format!("report --guest -i {file}"), &[]).succeeded();
        assert!(asked.stderr.contains("record --guest"), "{asked:?}");

        let (file, ran) = record(&scratch, "apart", &format!("{SAMPLED} --guest"), &command);
        let [kernel, user] =
            ["[guest.kernel]", "[guest.user]"].map(|it| share(&format!("-i {file}"), it));
        assert!(kernel > user && user > 10.0, "{kernel} {user}");
        let spin = share(&format!("--guest-kallsyms {symbols} -i {file}"), "spin");
        assert!(spin > kernel / 2.0, "{spin} of {kernel}");
        let again = script(&format!("-i {file}"));
        let exits = again
            .of("vm_exit")
            .into_iter()
            .filter(|it| it["name"] == "io");
        assert_eq!(exits.count() as i64, ran.fact("outs"));
        assert!(
            again
                .of("sample")
                .iter()
                .any(|it| it["stack"][0]["guest"] == true)
        );

        let top = run(
            &format!("top {SAMPLED} --no-syscalls --plain --guest-kallsyms {symbols}"),
            &command,
        )
        .succeeded();
        assert!(
            top.stdout.contains("spin") && top.stdout.contains("[guest.user]"),
            "{top:?}"
        );
    }
}
