//! `rtrace seccomp`. The tests load its profiles with runc, so the kernel decides what they allow.

mod host {
    mod merge;
    mod runtimes;

    use crate::harness::{Finished, Process, Puppet, Scratch, command, program, rtrace, run};
    use crate::recording::record;
    use rustix::process::Signal;
    use serde_json::{Value, json};
    use std::collections::BTreeSet;
    use std::fs;
    use std::os::unix::fs::symlink;
    use std::path::Path;

    /// The syscalls in a profile's first rule, which lists the ones that the program made.
    fn seen(profile: &str) -> BTreeSet<String> {
        let profile: Value = serde_json::from_str(profile).unwrap();
        serde_json::from_value(profile["syscalls"][0]["names"].clone()).unwrap()
    }

    fn first_words(text: &str) -> Vec<&str> {
        text.lines()
            .filter_map(|line| line.split(' ').next())
            .collect()
    }

    /// A container with the host's /usr, no network, and its scratch folder's `data` as /data.
    /// The second field is the runtime that starts it.
    struct Container(Scratch, String);

    impl Container {
        fn new(args: &[&str], profile: Value, no_new_privileges: bool) -> Self {
            let scratch = Scratch::new();
            for folder in ["root", "data"] {
                fs::create_dir(scratch.path(folder)).unwrap();
            }
            for name in ["bin", "lib", "lib64"] {
                symlink(format!("usr/{name}"), scratch.path(&format!("root/{name}"))).unwrap();
            }
            let config = json!({
                "ociVersion": "1.0.2",
                "root": { "path": "root" },
                "process": {
                    "args": args, "cwd": "/data", "env": ["PATH=/usr/bin"],
                    "user": { "uid": 0, "gid": 0 }, "noNewPrivileges": no_new_privileges,
                },
                "mounts": [
                    { "destination": "/proc", "type": "proc", "source": "proc" },
                    { "destination": "/dev", "type": "tmpfs", "source": "tmpfs" },
                    { "destination": "/usr", "source": "/usr", "options": ["bind", "ro"] },
                    { "destination": "/data", "source": scratch.path("data"), "options": ["bind"] },
                ],
                "linux": {
                    "namespaces": [{ "type": "pid" }, { "type": "mount" }, { "type": "network" }],
                    "seccomp": profile,
                },
            });
            scratch.write("config.json", config.to_string());
            Self(scratch, "runc".into())
        }

        /// The start of a shell command that runs the container's runtime.
        fn runtime(&self) -> String {
            let options = if self.1 == "crun" {
                "--cgroup-manager=disabled"
            } else {
                ""
            };
            format!("{} {options} --root {}", self.1, self.0.path("state"))
        }

        fn name(&self) -> String {
            self.0.folder().replace(['/', '.'], "")
        }

        /// Appends the words that start the container to `command`, and runs that.
        fn start(&self, command: &mut std::process::Command) -> Process {
            command
                .args(["unshare", "--mount"])
                .args(self.runtime().split_whitespace());
            Process::start(command.args(["run", "--bundle", self.0.folder(), &self.name()]))
        }

        fn run(&self) -> Finished {
            self.start(&mut command(&["env"])).finish()
        }

        fn tell_redis(&self, words: &str) -> String {
            let mut client = command(&["redis-cli", "-s", &self.0.path("data/socket")]);
            let answer = Process::start(client.args(words.split(' '))).finish();
            answer.stdout.trim().to_owned()
        }

        /// Sends redis many kinds of command, including a snapshot, for which it forks.
        fn work_redis(&self, server: &mut Process) {
            server.wait_for("redis", |_| {
                (self.tell_redis("ping") == "PONG").then_some(())
            });
            let mut load = command(&["redis-benchmark", "-s", &self.0.path("data/socket")]);
            load.args("-n 200 -c 4 -q -t set,get,incr,lpush,sadd,hset".split(' '));
            Process::start(&mut load).finish().succeeded();
            assert_eq!(self.tell_redis("get counter:__rand_int__"), "200");
            self.tell_redis("bgsave");
            server.wait_for("a snapshot", |server| {
                server.stdout().find("terminated with success")
            });
        }
    }

    impl Drop for Container {
        /// Deletes the container. It has a session of its own, so it would otherwise outlive a
        /// failed test.
        fn drop(&mut self) {
            let delete = format!("{} delete --force {}", self.runtime(), self.name());
            let _ = command(&["sh", "-c", &delete]).output();
        }
    }

    #[test]
    fn redis_works_under_its_learnt_profile_and_other_calls_are_refused() {
        let redis = ["redis-server", "--port", "0", "--unixsocket", "socket"];
        let free = Container::new(&redis, Value::Null, true);
        let options = format!(
            "seccomp --from redis-server -o {} --",
            free.0.path("profile")
        );
        let mut learner = free.start(&mut rtrace(&options, &[]));
        free.work_redis(&mut learner);
        free.tell_redis("shutdown");
        learner.finish().succeeded();
        let learnt = seen(&free.0.read("profile"));
        assert!(
            learnt.contains("accept4") && !learnt.contains("pivot_root"),
            "{learnt:?}"
        );

        let profile: Value = serde_json::from_str(&free.0.read("profile")).unwrap();
        for no_new_privileges in [true, false] {
            let confined = Container::new(&redis, profile.clone(), no_new_privileges);
            let mut server = confined.start(&mut command(&["env"]));
            confined.work_redis(&mut server);
            // redis creates a folder only for an append-only file, so the learnt profile lacks
            // mkdir.
            confined.tell_redis("config set appendonly yes");
            confined.tell_redis("shutdown nosave force");
            let log = server.finish().succeeded().stdout;
            assert!(
                log.contains("appendonlydir: Operation not permitted"),
                "{log}"
            );
        }
    }

    #[test]
    fn the_narrow_allowance_for_runc_is_enough_with_no_new_privileges() {
        let learnt = run("seccomp --runtime-calls no-new-privileges", &["/bin/true"])
            .succeeded()
            .stdout;
        assert!(!learnt.contains("setuid"));
        let profile: Value = serde_json::from_str(&learnt).unwrap();
        Container::new(&["true"], profile.clone(), true)
            .run()
            .succeeded();
        assert_ne!(
            Container::new(&["mkdir", "x"], profile, true).run().status,
            0
        );
    }

    #[test]
    fn a_check_lists_what_is_refused_until_the_runs_are_merged() {
        for format in ["oci", "systemd"] {
            let scratch = Scratch::new();
            let (file, flood) = (scratch.path("profile"), program("flood"));
            let learn = format!("seccomp --format {format} -o {file}");
            let check = |command| run(&format!("seccomp --check {file}"), command);
            let (first, second) = ([&*flood, "1"], [&*program("assorted"), scratch.folder()]);
            run(&learn, &first).succeeded();
            let refused = check(&second);
            let names = first_words(&refused.stdout);
            assert!(
                refused.status == 1 && !names.contains(&"write"),
                "{refused:?}"
            );
            assert!(
                names.contains(&"mkdirat") && names.contains(&"socket"),
                "{names:?}"
            );
            run(&format!("{learn} --merge {file}"), &second).succeeded();
            assert_eq!(check(&first).succeeded().stdout, "");
            assert_eq!(check(&second).succeeded().stdout, "");
            let again = run(&format!("seccomp --format {format} --merge {file}"), &[]);
            assert_eq!(again.succeeded().stdout, scratch.read("profile"));
        }
    }

    #[test]
    fn a_check_reads_conditions_as_runc_does() {
        let python = |family| format!("import socket; socket.socket({family})");
        let profile = json!({ "defaultAction": "SCMP_ACT_ALLOW", "syscalls": [{
            "names": ["socket"], "action": "SCMP_ACT_ERRNO",
            "args": [{ "index": 0, "value": libc::AF_INET, "op": "SCMP_CMP_EQ" }],
        }] });
        for (family, status) in [(libc::AF_UNIX, 0), (libc::AF_INET, 1)] {
            let words = ["/usr/bin/python3", "-S", "-c", &python(family)];
            let container = Container::new(&words, profile.clone(), true);
            assert_eq!(container.run().status, status);
            let check = run(
                &format!("seccomp --check {}", container.0.path("config.json")),
                &words,
            );
            assert_eq!(check.status, status, "{check:?}");
        }
    }

    #[test]
    fn a_recording_teaches_what_its_run_would_but_only_if_it_is_whole() {
        let (scratch, words) = (Scratch::new(), ["cat", "/etc/passwd"]);
        let (all, _) = record(&scratch, "all", "--syscalls", &words);
        let learnt = seen(&run(&format!("seccomp -i {all}"), &[]).succeeded().stdout);
        assert!(learnt.contains("openat"));
        assert_eq!(learnt, seen(&run("seccomp", &words).succeeded().stdout));

        let (some, _) = record(&scratch, "some", "--syscalls=%file", &words);
        run(&format!("seccomp -i {some}"), &[]).refused(125, &["does not have every call"]);
        let bytes = fs::read(&all).unwrap();
        let cut = scratch.write("cut", &bytes[..bytes.len() - 1]);
        let refused = run(&format!("seccomp -i {cut}"), &[]);
        assert_eq!((refused.status, &*refused.stdout), (125, ""));
        assert!(refused.stderr.contains("not whole"), "{refused:?}");
    }

    #[test]
    fn systemd_accepts_the_drop_in() {
        let scratch = Scratch::new();
        let filter = run("seccomp --format systemd", &["true"])
            .succeeded()
            .stdout;
        let unit = scratch.write("learnt.service", filter + "ExecStart=/bin/true\n");
        let verified = Process::start(&mut command(&["systemd-analyze", "verify", &unit])).finish();
        assert!(!verified.succeeded().stderr.contains("learnt"));
    }

    #[test]
    #[cfg(target_arch = "x86_64")]
    fn a_32_bit_call_adds_its_architecture() {
        let learnt = run("seccomp", &[&program("int80")]).succeeded().stdout;
        assert!(learnt.contains("\"SCMP_ARCH_X86\"") && !learnt.contains("semget"));
    }

    #[test]
    fn after_a_loss_the_old_profile_stays() {
        let scratch = Scratch::new();
        let (file, flood) = (scratch.write("profile", "old"), program("flood"));
        let options = format!("seccomp --from flood --buffer 1 --spool 0 -o {file}");
        let script = format!("kill -STOP $PPID; {flood} 100000; kill -CONT $PPID");
        run(&options, &["sh", "-c", &script]).refused(125, &["lost", "no profile"]);
        assert_eq!(scratch.read("profile"), "old");
    }

    #[test]
    fn a_running_process_is_learnt_until_ctrl_c() {
        let mut puppet = Puppet::start();
        let mut learner = Process::start(&mut rtrace(&format!("seccomp -p {}", puppet.pid()), &[]));
        learner.wait_for("the notice", |learner| {
            learner.stderr().find("as it started")
        });
        puppet.mark();
        learner.signal(Signal::INT);
        let learnt = seen(&learner.finish().succeeded().stdout);
        assert_eq!(Vec::from_iter(learnt), ["close", "gettid", "read", "write"]);
    }

    #[test]
    fn what_cannot_work_is_refused_before_the_command_runs() {
        let scratch = Scratch::new();
        let broken = scratch.write("broken", "{\n\"defaultAction\": \"SCMP_ACT_ERRNO\",\n}");
        let open = scratch.write("open", r#"{"defaultAction": "SCMP_ACT_ALLOW"}"#);
        let (ran, out) = (scratch.path("ran"), scratch.path("out"));
        for (options, word) in [
            (format!("--check {broken}"), "line 3"),
            (format!("--merge {open} -o {out}"), "deny list"),
            (format!("--merge {out}"), "No such file"),
            (format!("-o {out}/profile"), "cannot write"),
        ] {
            run(&format!("seccomp {options}"), &["touch", &ran]).refused(125, &[word]);
        }
        run(&format!("seccomp -o {out}"), &["/absent"]).refused(127, &["/absent"]);
        run(&format!("seccomp -o {out} --from other"), &["true"]).refused(125, &["other"]);
        assert!(!Path::new(&ran).exists() && !Path::new(&out).exists());
    }
}
