//! The options and output of `rtrace bench`. `cargo xtask bench` checks the speed itself.

mod host {
    use crate::harness::{run, shell};

    #[test]
    fn the_loops_that_are_named_are_timed_alone_and_traced() {
        let loops = ["switch", "fault", "futex", "epoll", "memcpy"];
        let table = run(&format!("bench --time 1s {}", loops.join(" ")), &[])
            .succeeded()
            .stdout;
        let rows: Vec<Vec<_>> = table
            .lines()
            .filter(|line| line.starts_with("  "))
            .map(|line| line.split_whitespace().collect())
            .collect();
        let kinds: Vec<_> = rows.iter().map(|row| (row[0], row[1])).collect();
        let expected = loops.map(|event| {
            let second = match event {
                "switch" | "fault" => "bystander",
                _ => "rtrace",
            };
            ["untraced", second, "rtrace"].map(|under| (event, under))
        });
        assert_eq!(kinds, expected.concat(), "{table}");
        for row in rows {
            let unit = row.iter().position(|cell| *cell == "ns").unwrap();
            assert!(row[unit - 1].parse::<u64>().unwrap() > 0, "{table}");
        }
    }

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
