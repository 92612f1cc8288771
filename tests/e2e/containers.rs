//! Tracing real containers. runc starts them, in the cgroup layouts that container engines use.

mod guest {
    use crate::harness::*;
    use serde_json::json;
    use std::fs;
    use std::path::Path;
    use std::process::Command;

    const LAYOUTS: [&str; 4] = [
        "/system.slice/docker-ID.scope",
        "/docker/ID",
        "/kubepods.slice/kubepods-pod1.slice/cri-containerd-ID.scope",
        "/machine.slice/libpod-ID.scope/container",
    ];

    /// The command that runs `args` in a container, which sees the guest's programs.
    fn runc(bundle: &Scratch, layout: &str, id: &str, args: &[&str], caps: &[&str]) -> Command {
        let shared = ["/bin", "/lib", "/lib64", "/usr", "/programs", "/sys"];
        let mut mounts = vec![
            json!({"destination": "/proc", "type": "proc", "source": "proc"}),
            json!({"destination": "/dev", "type": "tmpfs", "source": "tmpfs"}),
        ];
        for folder in shared
            .into_iter()
            .filter(|folder| Path::new(folder).exists())
        {
            mounts.push(json!({"destination": folder, "source": folder, "options": ["bind"]}));
        }
        let namespaces = ["pid", "mount", "uts", "ipc", "cgroup"].map(|kind| json!({"type": kind}));
        let config = json!({
            "ociVersion": "1.0.2",
            "root": {"path": "root"},
            "mounts": mounts,
            "process": {
                "args": args,
                "cwd": "/",
                "capabilities": {"bounding": caps, "permitted": caps, "effective": caps},
            },
            "linux": {"cgroupsPath": layout.replace("ID", id), "namespaces": namespaces},
        });
        bundle.write("config.json", config.to_string());
        fs::create_dir(bundle.path("root")).unwrap();
        // pivot_root does not work when the root is an initramfs.
        let mut runc = command(&["runc", "run", "--no-pivot", "--pid-file", "pid", id]);
        runc.current_dir(bundle.folder());
        runc
    }

    struct Container {
        id: String,
        puppet: Puppet,
        /// The pid as seen from outside the container.
        pid: i64,
        _bundle: Scratch,
    }

    impl Container {
        fn start(layout: &str, prefix: &str) -> Self {
            let (id, bundle) = (format!("{prefix:e<64}"), Scratch::new());
            let puppet =
                Puppet::start_as(&mut runc(&bundle, layout, &id, &[&program("puppet")], &[]));
            let pid = wait_for("runc's pid file", || bundle.read("pid").parse().ok());
            Self {
                id,
                puppet,
                pid,
                _bundle: bundle,
            }
        }
    }

    #[test]
    #[ignore = "needs a guest"]
    fn events_carry_the_container_and_the_pid_inside_it() {
        require_guest();
        let start = |(index, layout)| Container::start(layout, &format!("a{index}"));
        let mut containers: Vec<_> = LAYOUTS.into_iter().enumerate().map(start).collect();
        let live = Live::attach("-a -e trace=close");
        let inner: Vec<_> = containers
            .iter_mut()
            .map(|it| it.puppet.mark_in_thread())
            .collect();
        Puppet::start().mark();
        let trace = live.interrupt().complete();
        let marks = trace.marks();
        for ((container, mark), inner_tid) in containers.into_iter().zip(&marks).zip(inner) {
            assert!(
                mark["container"] == container.id && mark["pid"] == container.pid,
                "{mark}"
            );
            assert!(mark["ns_pid"] == 1 && mark["ns_tid"] == inner_tid, "{mark}");
            container.puppet.finish();
        }
        assert!(
            marks.len() == 5 && marks[4].get("container").is_none(),
            "{marks:?}"
        );
    }

    #[test]
    #[ignore = "needs a guest"]
    fn a_container_is_found_by_a_prefix_that_is_its_alone() {
        require_guest();
        let mut chosen = Container::start(LAYOUTS[3], "b0b1");
        let mut other = Container::start(LAYOUTS[0], "b0b2");
        let ambiguous = run("--container b0b", &[]);
        assert!(
            ambiguous.status != 0 && ambiguous.stderr.contains("b0b"),
            "{ambiguous:?}"
        );
        let live = Live::attach("--container b0b1 -e trace=close");
        other.puppet.mark();
        chosen.puppet.mark();
        assert_eq!(live.interrupt().complete().markers(), [chosen.pid]);
        chosen.puppet.finish();
        other.puppet.finish();
    }

    #[test]
    #[ignore = "needs a guest"]
    fn rtrace_works_inside_a_container_with_two_capabilities() {
        require_guest();
        let (bundle, id) = (Scratch::new(), "c".repeat(64));
        let args = [&*binary(), "--json", "--sched", &program("puppet")];
        let caps = ["CAP_BPF", "CAP_PERFMON"];
        let mut runc = Process::start(&mut runc(&bundle, LAYOUTS[0], &id, &args, &caps));
        runc.send("cf");
        let run = runc.finish().succeeded();
        let trace = Trace::parse(&run.stdout.clone(), run).complete();
        assert_eq!(trace.markers(), [trace.fact("mark0"), trace.fact("mark1")]);
    }

    #[test]
    #[ignore = "needs a guest"]
    fn a_container_without_capabilities_is_traced_from_inside_with_ptrace() {
        require_guest();
        let (bundle, id) = (Scratch::new(), "d".repeat(64));
        let args = [&*binary(), "--json", &program("puppet")];
        let mut runc = Process::start(&mut runc(&bundle, LAYOUTS[0], &id, &args, &[]));
        runc.send("cf");
        let run = runc.finish().succeeded();
        let trace = Trace::parse(&run.stdout.clone(), run).complete();
        assert_eq!(trace.lines[0]["engine"], "ptrace");
        assert_eq!(trace.markers(), [trace.fact("mark0"), trace.fact("mark1")]);
    }
}
