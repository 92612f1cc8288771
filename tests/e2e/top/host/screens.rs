//! Behaviour shared by the full-screen views of `top` and `report`, run as jobs of an interactive
//! shell.

use super::*;
use crate::recording::record;

impl Terminal {
    /// Types `rtrace WORDS` at a shell's prompt, after `launcher`, and waits for the view.
    fn with_job(shell: &str, launcher: &str, words: &str) -> Self {
        let terminal = Self(Scratch::new());
        let script = format!(
            "echo $$ >{}; exec {} {words}",
            terminal.0.path("pid"),
            binary()
        );
        let job = terminal.0.write("job", script);
        let shell = format!("HISTFILE= PS1='prompt> ' exec {shell}");
        terminal.tmux(&["new-session", "-d", "-x80", "-y24", "sh", "-c", &shell]);
        terminal.wait_for("prompt>");
        let line = format!(
            "before=$(stty -g); {}",
            launcher.replace("JOB", &format!("sh {job}"))
        );
        terminal.press(&[&line, "Enter"]);
        terminal.wait_for("q quit");
        terminal
    }

    fn signal(&self, signal: Signal) {
        let pid = self.0.read("pid").trim().parse().unwrap();
        kill_process(Pid::from_raw(pid).unwrap(), signal).unwrap();
    }

    fn wait_until_stopped(&self, is_stopped: bool) {
        let status = format!("/proc/{}/status", self.0.read("pid").trim());
        crate::harness::wait_until("the job's state", || {
            std::fs::read_to_string(&status)
                .unwrap()
                .contains("State:\tT")
                == is_stopped
        });
    }

    /// Checks that the shell has its normal screen and terminal modes back, and receives typed
    /// keys.
    #[track_caller]
    fn expect_prompt(&self, round: u8) {
        self.wait_until("the shell's screen", |screen| !screen.contains("q quit"));
        self.press(&[
            &format!("clear; [ $(stty -g) = $before ] && echo restored, status $((0+{round}))"),
            "Enter",
        ]);
        self.expect_restored(round);
    }

    /// Checks that the view is fully drawn, and receives each key without waiting for Enter.
    #[track_caller]
    fn expect_view(&self) {
        self.wait_until("the view", |it| {
            it.contains("q quit") && !it.contains("prompt>")
        });
        self.press(&["/"]);
        self.wait_until("a search", |it| !it.contains("q quit"));
        self.press(&["Enter"]);
        self.wait_for("q quit");
    }

    #[track_caller]
    fn quit(&self) {
        self.press(&["q"]);
        self.wait_until("the shell's screen", |screen| !screen.contains("q quit"));
        self.press(&[
            "s=$?; clear; [ $(stty -g) = $before ] && echo restored, status $s",
            "Enter",
        ]);
        self.expect_restored(0);
    }
}

const BASH: &str = "bash --norc";

fn for_each_view(test: impl Fn(&str)) {
    let scratch = Scratch::new();
    let target = Process::start(&mut command(&["cat"]));
    test(&format!("top -d 300ms -p {}", target.pid()));
    let (file, _) = record(&scratch, "data", "--syscalls --no-samples -k", &["true"]);
    test(&format!("report -i {file}"));
}

#[test]
fn ctrl_z_gives_the_shell_its_terminal_and_fg_takes_it_again() {
    for_each_view(|view| {
        // dash does not restore a job's terminal modes. A script that runs the view must stop with
        // it.
        for (shell, launcher) in [(BASH, "JOB"), ("dash", "JOB"), (BASH, "sh -c 'JOB; exit'")] {
            let terminal = Terminal::with_job(shell, launcher, view);
            for round in [1, 2] {
                terminal.press(&["C-z"]);
                terminal.wait_until_stopped(true);
                terminal.expect_prompt(round);
                terminal.press(&["fg", "Enter"]);
                terminal.expect_view();
            }
            terminal.quit();
        }
    });
}

#[test]
fn a_view_that_signals_stop_and_continue_waits_for_the_foreground() {
    for_each_view(|view| {
        let terminal = Terminal::with_job(BASH, "JOB", view);
        for (round, signal) in [(1, Signal::TSTP), (2, Signal::STOP)] {
            terminal.signal(signal);
            terminal.wait_for("Stopped");
            terminal.signal(Signal::CONT);
            terminal.expect_prompt(round);
            terminal.wait_until_stopped(false);
            terminal.press(&["fg", "Enter"]);
            terminal.expect_view();
        }
        terminal.signal(Signal::STOP);
        terminal.wait_for("Stopped");
        terminal.press(&["fg", "Enter"]);
        terminal.expect_view();
        terminal.quit();
    });
}

#[test]
fn a_stopped_view_ends_when_its_job_is_killed() {
    for_each_view(|view| {
        let terminal = Terminal::with_job(BASH, "JOB", view);
        terminal.press(&["C-z"]);
        terminal.wait_for("Stopped");
        terminal.press(&["kill %1", "Enter"]);
        let status = format!("/proc/{}/status", terminal.0.read("pid").trim());
        // At its prompt, bash sometimes leaves the job a zombie.
        crate::harness::wait_until("its end", || {
            !std::fs::read_to_string(&status).is_ok_and(|it| !it.contains("State:\tZ"))
        });
        terminal.expect_prompt(1);
    });
}

#[test]
fn with_no_shell_to_continue_it_ctrl_z_leaves_the_view_running() {
    let terminal = Terminal::start("sleep 1000");
    terminal.wait_for("q quit");
    terminal.press(&["C-z", "p"]);
    terminal.wait_for("PAUSED");
    terminal.press(&["q"]);
    terminal.wait_for("restored");
}

#[test]
fn the_browser_shows_pythons_symbols_first_in_80_columns() {
    let scratch = Scratch::new();
    let script =
        "import json, hashlib, time\nwhile time.process_time() < 1: json.dumps([1.5] * 999)";
    let (file, _) = record(
        &scratch,
        "data",
        "--interpreter-frames",
        &["/usr/bin/python3", "-c", script],
    );
    let terminal = Terminal::with_job(BASH, "JOB", &format!("report -i {file} --children"));
    let screen = terminal.wait_for("[.] _PyEval_EvalFrameDefault");
    let titles = Vec::from_iter(screen.lines().nth(1).unwrap().split_whitespace());
    assert_eq!(titles[..4], ["Self", "Total", "Samples", "Symbol"]);
}

#[test]
fn a_programs_name_stays_text_in_both_views() {
    let scratch = Scratch::new();
    let named = scratch.path("a\u{9b}b\u{202e}c\x7fd");
    std::fs::copy(program("busy"), &named).unwrap();
    let escaped = r"a\u{9b}b\u{202e}c\u{7f}d";
    let log = scratch.path("log");
    let terminal = Terminal::with_job(BASH, "JOB", &format!("top -d 300ms -- {named} {log}"));
    terminal.press(&["4"]);
    terminal.wait_for(&format!("{escaped}/"));
    terminal.quit();

    let options = "--syscalls --no-samples -k";
    let (file, _) = record(
        &scratch,
        "data",
        options,
        &["sh", "-c", &format!("timeout 1 {named} {log}; true")],
    );
    let terminal = Terminal::with_job(BASH, "JOB", &format!("report -i {file} -s comm"));
    terminal.wait_for(escaped);
}
