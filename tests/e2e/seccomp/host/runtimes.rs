//! A learnt profile starts a container under each runtime.

use super::*;

const CASES: [(bool, &str); 3] = [(true, "no-new-privileges"), (true, "all"), (false, "all")];

/// Uses a program that only exits. Most programs make many of the same syscalls as the runtime,
/// which would hide one that is missing from rtrace's list for the runtime.
fn runs_a_program_that_needs_nothing(runtime: &str) {
    let bare = program("bare");
    for (no_new_privileges, calls) in CASES {
        let learnt = run(&format!("seccomp --runtime-calls {calls}"), &[&bare]);
        assert_eq!(
            Vec::from_iter(seen(&learnt.stdout)),
            ["execve", "exit_group"]
        );
        let profile = serde_json::from_str(&learnt.stdout).unwrap();
        let mut container = Container::new(&["./bare"], profile, no_new_privileges);
        container.1 = runtime.to_owned();
        fs::copy(&bare, container.0.path("data/bare")).unwrap();
        let ended = container.shell(&format!("{} run {}", container.runtime(), container.name()));
        let ended = ended.finish();
        assert_eq!(ended.status, 7, "{calls}, {no_new_privileges}: {ended:?}");
    }
}

impl Container {
    /// Starts a script in the container's bundle folder, in a mount namespace of its own.
    fn shell(&self, script: &str) -> Process {
        // crun refuses to run if both cgroup v1 and v2 are mounted.
        let script = format!(
            "set -e; cd {}; [ {} != crun ] || umount /sys/fs/cgroup/unified 2>/dev/null || true
             {script}",
            self.0.folder(),
            self.1
        );
        Process::start(&mut command(&["unshare", "--mount", "sh", "-c", &script]))
    }
}

/// Creates, starts and enters a container in separate steps, as Docker and Podman do.
fn starts_and_is_entered(runtime: &str) {
    let words = ["/usr/bin/cat", "/data/fifo"];
    for (no_new_privileges, calls) in CASES {
        let learn = format!("seccomp --runtime-calls {calls}");
        let learnt = run(&learn, &["/usr/bin/cat", "/etc/passwd"]).succeeded();
        let profile: Value = serde_json::from_str(&learnt.stdout).unwrap();
        for user in [0, 1000] {
            let mut container = Container::new(&words, profile.clone(), no_new_privileges);
            container.1 = runtime.to_owned();
            let mut config: Value = serde_json::from_str(&container.0.read("config.json")).unwrap();
            config["process"]["user"] = json!({ "uid": user, "gid": user, "additionalGids": [5] });
            container.0.write("config.json", config.to_string());
            container.0.write("data/note", "entered\n");
            let mut process = config["process"].take();
            process["args"] = json!(["cat", "note"]);
            container.0.write("cat.json", process.to_string());
            process["args"] = json!(["mkdir", "/dev/new"]);
            container.0.write("mkdir.json", process.to_string());

            let (call, name) = (container.runtime(), container.name());
            let mut shell = container.shell(&format!(
                "mkfifo -m 666 data/fifo
                 {call} create {name}; {call} start {name}
                 {call} exec -p cat.json {name}
                 {call} exec -p mkdir.json {name} || echo refused
                 echo started >data/fifo"
            ));
            let case =
                format!("{runtime}, noNewPrivileges {no_new_privileges}, {calls}, user {user}");
            crate::harness::wait_until(&case, || {
                let has_failed = !shell.is_running() && !shell.stdout().contains("refused");
                assert!(!has_failed, "{case}: {}", shell.stderr());
                shell.stdout().contains("started")
            });
            let ended = shell.finish().succeeded();
            assert_eq!(ended.stdout, "entered\nrefused\nstarted\n", "{case}");
            assert!(
                ended.stderr.contains("Operation not permitted"),
                "{case}: {ended:?}"
            );
        }
    }
}

#[test]
fn a_learnt_profile_works_under_the_machines_runc() {
    runs_a_program_that_needs_nothing("runc");
    starts_and_is_entered("runc");
}

#[test]
fn a_learnt_profile_works_under_crun() {
    runs_a_program_that_needs_nothing("crun");
    starts_and_is_entered("crun");
}

#[test]
#[ignore = "needs runc 1.4 in RTRACE_TEST_NEW_RUNC: `cargo xtask test` runs it"]
fn a_learnt_profile_works_under_a_new_runc() {
    let runc = std::env::var("RTRACE_TEST_NEW_RUNC").unwrap();
    runs_a_program_that_needs_nothing(&runc);
    starts_and_is_entered(&runc);
}
