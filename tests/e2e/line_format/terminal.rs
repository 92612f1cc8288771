//! The timeline on a terminal of 80 columns.

mod host {
    use crate::harness::*;

    /// The rows that `command` leaves on the terminal.
    fn rows(command: &str) -> Vec<String> {
        let terminal = Terminal(Scratch::new());
        let script = format!("LC_ALL=C {command} >/dev/null; echo the end; exec cat");
        terminal.tmux(&["new-session", "-d", "-x80", "-y500", "sh", "-c", &script]);
        let screen = terminal.wait_for("the end\n");
        let rows = screen.lines().take_while(|it| *it != "the end");
        rows.map(str::to_owned).collect()
    }

    #[test]
    fn it_takes_no_more_rows_than_strace_and_aligns_most_results() {
        let command = "ls -l /etc/passwd /absent";
        let engine = if is_under_ptrace() {
            "--engine ptrace"
        } else {
            ""
        };
        let ours = rows(&format!("{} {engine} -- {command}", binary()));
        let theirs = rows(&format!("strace {command}"));
        let screen = ours.join("\n");
        assert!(
            ours.len() <= theirs.len(),
            "strace has {} rows:\n{screen}",
            theirs.len()
        );
        let mut columns = Vec::from_iter(ours.iter().filter_map(|it| it.find(" = ")));
        columns.sort_unstable();
        let usual = columns[columns.len() / 2];
        let aligned = columns.iter().filter(|it| **it == usual).count();
        assert!(3 * aligned >= 2 * columns.len(), "{screen}");
        for whole in [
            "\"/etc/passwd\"",
            "\"/absent\"",
            "= -1 ENOENT",
            "· exited with 2",
        ] {
            assert!(screen.contains(whole), "{whole}:\n{screen}");
        }
    }
}
