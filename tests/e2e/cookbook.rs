//! Runs each recipe in docs/cookbook.md.

mod host {
    use crate::harness::{Scratch, shell};
    use std::fs;
    use std::net::TcpListener;
    use std::os::unix::fs::PermissionsExt;

    const COOKBOOK: &str = include_str!("../../docs/cookbook.md");

    /// Runs the recipe under `heading`, with the bash script `app` as its `./app`. Returns the
    /// lines that the recipe printed, with the working folder replaced by `$PWD`.
    fn recipe(heading: &str, app: &str) -> Vec<String> {
        let (_, section) = COOKBOOK.split_once(&format!("\n## {heading}\n")).unwrap();
        let script = section
            .split("```")
            .nth(1)
            .unwrap()
            .strip_prefix("sh")
            .unwrap();
        let scratch = Scratch::new();
        let app = scratch.write("app", format!("#!/bin/bash\n{app}\nexit 0\n"));
        fs::set_permissions(app, fs::Permissions::from_mode(0o755)).unwrap();
        let folder = scratch.folder();
        let run = shell(&format!(
            "cd {folder}; rtrace() {{ \"$RTRACE\" \"$@\"; }}\n{script}"
        ));
        let text = run.succeeded().stdout.replace(folder, "$PWD");
        text.lines().map(|line| line.trim().to_owned()).collect()
    }

    #[test]
    fn no_recipe_lacks_a_test() {
        let tests = include_str!("cookbook.rs");
        for heading in COOKBOOK.lines().filter_map(|line| line.strip_prefix("## ")) {
            assert!(tests.contains(&format!("\"{heading}\"")), "{heading}");
        }
    }

    #[test]
    fn the_recipe_for_config_files_lists_those_that_were_opened() {
        let app = ">app.toml; >data.bin; cat app.toml data.bin absent.conf /etc/passwd";
        let files = recipe("Which config files were read", app);
        let ours = files.iter().filter(|file| file.starts_with("$PWD"));
        assert_eq!(Vec::from_iter(ours), ["$PWD/app.toml"]);
        assert!(files.contains(&"/etc/passwd".to_owned()), "{files:?}");
    }

    #[test]
    fn the_recipe_for_programs_gives_command_lines() {
        let lines = recipe("What was executed", "/bin/echo 'a b' c; ./absent");
        let commands = lines.iter().map(|line| line.split_once(' ').unwrap().1);
        assert_eq!(
            Vec::from_iter(commands),
            ["'./app'", "'/bin/echo' 'a b' 'c'"]
        );
    }

    #[test]
    fn the_recipe_for_connections_gives_addresses_and_outcomes() {
        let server = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = server.local_addr().unwrap().port();
        let local = "python3 -c 'import socket as s; s.socket(s.AF_UNIX).connect(\"absent\")'";
        let lines = recipe(
            "Where it connected",
            &format!("</dev/tcp/127.0.0.1/{port}; {local}"),
        );
        for expected in [format!("127.0.0.1 {port} ok"), "absent ENOENT".to_owned()] {
            assert!(lines.contains(&expected), "{lines:?}");
        }
    }

    #[test]
    fn the_recipe_for_failures_counts_them() {
        let lines = recipe("What failed", "cat absent absent absent");
        assert!(
            lines.contains(&"3 openat ENOENT absent".to_owned()),
            "{lines:?}"
        );
    }

    #[test]
    fn the_recipe_for_fields_counts_them() {
        let lines = recipe(
            "Which signals were sent, from a tracepoint's fields",
            "trap : USR1; kill -USR1 $$; kill -USR1 $$",
        );
        assert_eq!(lines, [format!("2 app {}", libc::SIGUSR1)]);
    }

    #[test]
    fn the_python_recipe_sums_what_was_written() {
        let app = "head -c 70000 /dev/zero >big; echo a >small; echo b >>small";
        let lines = recipe("How much was written to each file, with Python", app);
        assert_eq!(lines, [r#"70000 "$PWD/big""#, r#"4 "$PWD/small""#]);
    }
}
