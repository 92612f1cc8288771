//! `-a`, `--comm` and `--cgroup`. They choose targets from the whole machine, so they are tested
//! only in guests.

mod guest {
    use crate::harness::*;
    use std::fs;

    #[test]
    #[ignore = "needs a guest"]
    fn all_covers_old_and_new_processes_but_not_rtrace() {
        require_guest();
        let mut old = Puppet::start();
        let live = Live::attach("-a -e trace=close,write");
        let own = live.rtrace.pid();
        let expected = [old.mark(), Puppet::start().mark_in_child()];
        let trace = live.interrupt().complete();
        assert_eq!(trace.markers(), expected);
        assert!(trace.lines.iter().all(|line| line["pid"] != own));
    }

    #[test]
    #[ignore = "needs a guest"]
    fn all_does_not_feed_on_the_readers_of_its_output() {
        require_guest();
        let reader = "sh -c 'echo reader=$$ >&2; exec /bin/tee'";
        let traced = "sh -c 'echo covered; sleep 1'";
        let run = shell(&format!(
            "$RTRACE -a --json -e trace=write -- {traced} | {reader} | {reader}"
        ));
        let readers = run.facts("reader");
        assert_eq!(readers.len(), 2);
        let trace = Trace::parse(&run.stdout.clone(), run).complete();
        trace.call_where("write", |call| call["args"]["buf"] == "covered\n");
        assert!(
            trace
                .lines
                .iter()
                .all(|line| line["comm"] != "signal-witness")
        );
        for call in trace.calls("write") {
            assert!(!readers.contains(&call["pid"].as_i64().unwrap()), "{call}");
        }
    }

    #[test]
    #[ignore = "needs a guest"]
    fn comm_matches_whole_names_even_past_15_bytes() {
        require_guest();
        for (name, decoy) in [
            ("short", "shorter"),
            ("a-name-past-the-limit", "a-name-past-the-post"),
        ] {
            let scratch = Scratch::new();
            for name in [name, decoy] {
                fs::copy(program("puppet"), scratch.path(name)).unwrap();
            }
            let start = |name| Puppet::start_as(&mut command(&[&scratch.path(name)]));
            let (mut old, mut old_decoy) = (start(name), start(decoy));
            let live = Live::attach(&format!("--comm {name} -e trace=close"));
            let expected = [old.mark(), start(name).mark(), old.mark_in_thread()];
            old_decoy.mark();
            start(decoy).mark();
            assert_eq!(live.interrupt().complete().markers(), expected, "{name}");
        }
    }

    fn move_to(cgroup: &str, puppet: &Puppet) {
        let folder = format!("/sys/fs/cgroup/{cgroup}");
        fs::create_dir_all(&folder).unwrap();
        fs::write(format!("{folder}/cgroup.procs"), puppet.pid().to_string()).unwrap();
    }

    #[test]
    #[ignore = "needs a guest"]
    fn a_cgroup_covers_its_subtree_and_whoever_moves_in() {
        require_guest();
        let (mut inside, mut below, mut mover) =
            (Puppet::start(), Puppet::start(), Puppet::start());
        move_to("chosen", &inside);
        move_to("chosen/deep/below", &below);
        move_to("chosen-not", &mover);
        let live = Live::attach("--cgroup /sys/fs/cgroup/chosen -e trace=close");
        let mut expected = vec![inside.mark(), below.mark_in_child()];
        mover.mark();
        move_to("chosen/new", &mover);
        expected.push(mover.mark());
        move_to("chosen-not", &mover);
        mover.mark();
        assert_eq!(live.interrupt().complete().markers(), expected);
    }

    #[test]
    #[ignore = "needs a guest"]
    fn an_unknown_cgroup_or_container_is_named() {
        require_guest();
        run("--cgroup /sys/fs/cgroup/absent", &[]).refused(125, &["absent"]);
        run("--container 0123456789ab", &[]).refused(125, &["0123456789ab"]);
    }
}
