//! `rtrace top`: piped, and on a terminal.

use crate::harness::{Process, Scratch, command, program, rtrace, run};

/// Starts tests/programs/busy.c. The name of the file that it writes has an escape sequence that
/// would clear a terminal if printed raw.
fn busy(scratch: &Scratch) -> Process {
    let mut busy = Process::start(&mut command(&[
        &program("busy"),
        &scratch.path("log\x1b[2J"),
    ]));
    busy.fact("ready");
    busy
}

/// The cells of the last row that has `name`.
fn row<'a>(text: &'a str, name: &str) -> Option<Vec<&'a str>> {
    let line = text
        .lines()
        .rfind(|line| line.contains(name) && !line.starts_with('#'))?;
    Some(line.split_whitespace().collect())
}

#[test]
fn piped_tables_show_functions_syscalls_files_and_threads() {
    let scratch = Scratch::new();
    let busy = busy(&scratch);
    let mut top = Process::start(&mut rtrace(&format!("top -d 500ms -p {}", busy.pid()), &[]));
    let text = top.wait_for("every kind of row", |top| {
        let text = top.stdout();
        let names = ["burn_cpu", "ENOENT", r"log\u{1b}[2J", "in read"];
        (text.ends_with("\n\n") && names.iter().all(|name| text.contains(name))).then_some(text)
    });
    assert!(!text.contains('\x1b'));
    let opens = row(&text, "openat").unwrap();
    assert_eq!(opens[0], opens[1], "every open fails: {text}");
    let log = row(&text, "log\\").unwrap();
    assert!(
        log[1] == "-" && log[2].ends_with("iB"),
        "it is only written: {text}"
    );
    assert_eq!(row(&text, "idler/").unwrap()[..3], ["-", "-", "100.0%"]);
    top.signal(rustix::process::Signal::INT);
    top.finish().succeeded();
}

#[test]
fn a_short_command_still_gets_its_tables_and_its_status() {
    let run = run("top -d 1h --rows 99", &["sh", "-c", "exit 3"]);
    assert_eq!(run.status, 3, "{run:?}");
    assert!(row(&run.stdout, "execve").is_some(), "{run:?}");
}

mod guest {
    use super::*;

    #[test]
    #[ignore = "watches the whole machine"]
    fn with_no_target_the_whole_machine_is_shown() {
        crate::harness::require_guest();
        let scratch = Scratch::new();
        let _busy = busy(&scratch);
        let mut top = Process::start(&mut rtrace("top --rows 999", &[]));
        top.wait_for("the bystander", |top| {
            top.stdout().contains("burn_cpu").then_some(())
        });
        assert!(!top.stdout().contains("rtrace-"), "{}", top.stdout());
    }
}

mod host {
    mod screens;

    use rustix::process::{Pid, Signal, kill_process};

    use super::*;
    use crate::harness::{Terminal, binary, shell};

    impl Terminal {
        fn start(options: &str) -> Self {
            let terminal = Self(Scratch::new());
            let pid = terminal.0.path("pid");
            let script = format!(
                "before=$(stty -g); sh -c 'echo $$ >{pid}; exec {} top -d 300ms {options}'; status=$?
                 [ $(stty -g) = $before ] && echo restored, status $status; exec cat",
                binary()
            );
            terminal.tmux(&["new-session", "-d", "-x80", "-y24", "sh", "-c", &script]);
            terminal
        }

        #[track_caller]
        fn expect_restored(&self, status: u8) {
            self.wait_for(&format!("restored, status {status}"));
            let modes = self.tmux(&["display", "-p", "#{alternate_on} #{cursor_flag}"]);
            assert_eq!(modes, "0 1\n");
        }
    }

    #[test]
    fn the_keys_open_sort_filter_and_pause() {
        let scratch = Scratch::new();
        let mut busy = busy(&scratch);
        let terminal = Terminal::start(&format!("-k -p {}", busy.pid()));
        terminal.wait_for("q quit");
        terminal.press(&["/", "burn", "Enter"]);
        let screen = terminal.wait_until("the filter", |it| {
            it.contains("Esc clear") && it.contains("burn_cpu")
        });
        assert!(!screen.contains("handle_request"));
        terminal.press(&["Enter"]);
        terminal.wait_until("callers", |it| {
            it.contains("100.0%  handle_request") && it.contains("100.0%    main")
        });

        terminal.press(&["2", "s"]);
        terminal.wait_until("errors first", |it| {
            it.contains("ERRORS/s▾") && it.lines().nth(3).unwrap().contains("openat")
        });
        terminal.press(&["Enter"]);
        terminal.wait_for("write_log");
        terminal.press(&["Tab"]);
        terminal.wait_for(r"log\u{1b}[2J");

        terminal.press(&["4", "p"]);
        let paused = terminal.wait_for("PAUSED");
        // Let several refresh intervals pass.
        run(&format!("top -n 2 -d 300ms -p {}", busy.pid()), &[]).succeeded();
        assert_eq!(terminal.wait_for("PAUSED"), paused);
        terminal.press(&["q"]);
        terminal.expect_restored(0);
        assert!(busy.is_running());
    }

    #[test]
    fn it_survives_any_size_and_a_signal_restores_the_terminal() {
        let scratch = Scratch::new();
        let busy = busy(&scratch);
        let terminal = Terminal::start(&format!("-p {}", busy.pid()));
        terminal.wait_for("burn_cpu");
        terminal.tmux(&["resize-window", "-x12", "-y2"]);
        terminal.wait_until("a tiny view", |screen| screen.starts_with(" rtrace top"));
        terminal.tmux(&["resize-window", "-x120", "-y40"]);
        terminal.wait_until("a large view", |it| {
            it.lines()
                .nth(39)
                .is_some_and(|line| line.contains("q quit"))
        });
        let pid = terminal.0.read("pid").trim().parse().unwrap();
        kill_process(Pid::from_raw(pid).unwrap(), Signal::TERM).unwrap();
        terminal.expect_restored(0);
    }

    #[test]
    fn a_command_keeps_off_the_screen_and_ends_with_the_view() {
        let terminal = Terminal::start("yes noise");
        terminal.wait_for("q quit");
        terminal.press(&["3"]);
        assert!(!terminal.wait_for("/dev/null").contains("\nnoise"));
        terminal.press(&["C-c"]);
        terminal.expect_restored(0);
    }

    #[test]
    fn it_ends_quietly_when_its_reader_does() {
        let mut target = Process::start(&mut command(&["cat"]));
        let run = shell(&format!(
            "$RTRACE top -d 100ms -p {} | head -1",
            target.pid()
        ))
        .succeeded();
        assert_eq!((run.stdout.lines().count(), run.stderr.as_str()), (1, ""));
        assert!(target.is_running());
    }
}
