//! `rtrace bench`. How fast anything is, is for benchmarks to show.

mod guest {
    use crate::harness::{require_guest, run};

    /// Faults are watched on every CPU, and the floor has no target at all.
    #[test]
    #[ignore = "needs a guest"]
    fn each_loop_is_timed_alone_as_a_bystander_and_traced() {
        require_guest();
        let table = run("bench --time 1s switch fault futex epoll memcpy", &[])
            .succeeded()
            .stdout;
        let rows: Vec<Vec<_>> = table
            .lines()
            .filter(|line| line.starts_with("  "))
            .map(|line| line.split_whitespace().collect())
            .collect();
        let kinds: Vec<_> = rows.iter().map(|row| (row[0], row[1])).collect();
        let expected = ["switch", "fault", "futex", "epoll", "memcpy"]
            .map(|event| ["untraced", "bystander", "rtrace"].map(|under| (event, under)));
        assert_eq!(kinds, expected.concat(), "{table}");
        for row in rows {
            let unit = row.iter().position(|cell| *cell == "ns").unwrap();
            assert!(row[unit - 1].parse::<u64>().unwrap() > 0, "{table}");
        }
    }
}

mod host {
    use crate::harness::{run, shell};

    #[test]
    fn the_floor_runs_its_command_and_gives_its_status() {
        assert_eq!(run("bench --floor", &["sh", "-c", "exit 7"]).status, 7);
    }

    #[test]
    fn a_loop_that_does_not_exist_is_refused_with_those_that_do() {
        run("bench hash", &[]).refused(2, &["hash", "futex", "epoll", "memcpy"]);
    }

    #[test]
    fn without_privilege_it_says_what_to_type() {
        shell("setpriv --bounding-set=-all --inh-caps=-all $RTRACE bench")
            .refused(125, &["CAP_BPF", "sudo"]);
    }
}
