//! A command under rtrace reacts to Ctrl-C and Ctrl-Z as it does untraced. Each scenario is typed
//! at a real shell's prompt: first with no tracer, then under each rtrace command that can start
//! one.

mod host {
    use crate::harness::{Scratch, Terminal, binary};

    const LAUNCHERS: [&str; 8] = [
        "",
        "RTRACE -o out --",
        "RTRACE --engine ptrace -o out --",
        "RTRACE --json -o '|cat >out' --",
        "RTRACE record -q -o out --",
        "RTRACE stat -o out --",
        "RTRACE seccomp -o out --",
        "RTRACE serve --listen 127.0.0.1:0 --",
    ];

    fn under_each_launcher(command: &str, scene: impl Fn(&Terminal)) {
        for launcher in LAUNCHERS {
            println!("under {launcher:?}");
            let terminal = Terminal(Scratch::new());
            let shell = format!(
                "cd {}; HISTFILE= PS1='outer> ' exec bash --norc",
                terminal.0.folder()
            );
            terminal.tmux(&["new-session", "-d", "-x200", "-y50", "sh", "-c", &shell]);
            terminal.wait_for("outer>");
            terminal.type_line(&format!(
                "{} {command}",
                launcher.replace("RTRACE", &binary())
            ));
            scene(&terminal);
        }
    }

    impl Terminal {
        fn type_line(&self, line: &str) {
            self.tmux(&["send-keys", "-l", line]);
            self.press(&["Enter"]);
        }

        #[track_caller]
        fn wait_for_prompt(&self, prompt: &str) -> String {
            self.wait_until(prompt, |screen| screen.trim_end().ends_with(prompt))
        }

        /// Waits for the outer shell's prompt, and returns the job's exit status (`$?`).
        #[track_caller]
        fn status(&self) -> u8 {
            self.wait_for_prompt("outer>");
            self.type_line("s=$?; clear; echo \"<$s>\"");
            let number = |screen: &str| {
                screen
                    .lines()
                    .find_map(|line| line.strip_prefix('<')?.strip_suffix('>')?.parse().ok())
            };
            let status = number(&self.wait_until("a status", |screen| number(screen).is_some()));
            // Clear this status from the screen, or it would be mistaken for the next one.
            self.type_line("clear");
            self.wait_until("a clear screen", |screen| screen.trim() == "outer>");
            status.unwrap()
        }
    }

    const PYTHON: &str = "/usr/bin/python3 -q";

    #[test]
    fn ctrl_c_in_a_repl_leaves_the_next_line_to_the_repl() {
        under_each_launcher(PYTHON, |terminal| {
            for round in 1..=3 {
                terminal.wait_for_prompt(">>>");
                terminal.type_line(&format!(
                    "print(6 * 7 + {round}); __import__('time').sleep(999)"
                ));
                terminal.wait_for(&format!("{}\n", 42 + round));
                terminal.press(&["C-c"]);
            }
            terminal.wait_for_prompt(">>>");
            terminal.type_line("exit(7)");
            assert_eq!(terminal.status(), 7);
        });
    }

    #[test]
    fn a_shutdown_that_a_key_began_is_waited_for_and_hears_the_key_once() {
        let script = "sh -c 'trap \"n=\\$((n+1))\" INT QUIT; n=0; echo $((6*7)); \
            while [ $n = 0 ]; do sleep 0.05; done; sleep 0.5; exit $((10+n))'";
        for key in ["C-c", "C-\\"] {
            under_each_launcher(script, |terminal| {
                terminal.wait_for("42\n");
                terminal.press(&[key]);
                assert_eq!(terminal.status(), 11);
            });
        }
    }

    #[test]
    fn a_command_that_leaves_the_jobs_group_still_hears_ctrl_c() {
        under_each_launcher(
            "timeout 999 sh -c 'echo $((6*7)); exec sleep 999'",
            |terminal| {
                terminal.wait_for("42\n");
                terminal.press(&["C-c"]);
                assert_eq!(terminal.status(), 130);
            },
        );
    }

    #[test]
    fn a_pager_is_interrupted_stopped_and_continued() {
        under_each_launcher("less -PsPAGER /etc/passwd", |terminal| {
            terminal.wait_for_prompt("PAGER");
            terminal.press(&["C-z"]);
            assert_eq!(terminal.status(), 148);
            assert_eq!(terminal.tmux(&["display", "-p", "#{alternate_on}"]), "0\n");
            terminal.type_line("fg");
            terminal.wait_for_prompt("PAGER");
            terminal.press(&["/", "never"]);
            terminal.wait_for_prompt("/never");
            terminal.press(&["C-c"]);
            terminal.wait_for_prompt("PAGER");
            terminal.press(&["q"]);
            assert_eq!(terminal.status(), 0);
        });
    }

    #[test]
    fn the_job_stops_exactly_when_the_command_does() {
        under_each_launcher(PYTHON, |terminal| {
            terminal.wait_for_prompt(">>>");
            terminal.type_line("import os, signal; signal.signal(20, signal.SIG_IGN); 6 * 7");
            terminal.wait_for("42\n");
            terminal.press(&["C-z"]);
            terminal.type_line("signal.signal(20, signal.SIG_DFL); 6 * 8");
            assert!(!terminal.wait_for("48\n").contains("Stopped"));
            terminal.type_line("os.kill(os.getpid(), 20); exit(7)");
            assert_eq!(terminal.status(), 148);
            terminal.type_line("fg");
            terminal.wait_for("python3");
            assert_eq!(terminal.status(), 7);
        });
    }

    #[test]
    fn a_shell_controls_its_own_jobs_and_can_suspend_itself() {
        under_each_launcher("env PS1='inner> ' bash --norc", |terminal| {
            terminal.wait_for_prompt("inner>");
            for key in ["C-c", "C-z"] {
                terminal.type_line("clear; sh -c 'echo $((6*7)); exec sleep 999'");
                terminal.wait_for_prompt("42");
                terminal.press(&[key]);
                terminal.wait_for_prompt("inner>");
            }
            terminal.type_line("kill -9 %1; wait; suspend");
            assert_eq!(terminal.status(), 147);
            terminal.type_line("fg");
            terminal.wait_for_prompt("inner>");
            terminal.type_line("exit 7");
            assert_eq!(terminal.status(), 7);
        });
    }
}
