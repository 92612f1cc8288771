//! What rtrace says of a command whose `#!` line or dynamic linker is wrong.

use std::{fs, os::unix::fs::PermissionsExt};

use crate::harness::{Scratch, run, trace};

fn executable(scratch: &Scratch, name: &str, content: impl AsRef<[u8]>) -> String {
    let path = scratch.write(name, content);
    fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
    path
}

mod host {
    use super::*;

    #[test]
    fn a_script_that_cannot_start_has_its_interpreter_and_the_cause_named() {
        let scratch = Scratch::new();
        let inner = executable(&scratch, "inner", "#! /absent/sh -e\n");
        let cases: [(&str, i32, &[&str]); 4] = [
            ("#!/bin/sh\r\n", 127, &[r"'/bin/sh\r'", "carriage return"]),
            ("#!/absent/sh\n", 127, &["its interpreter '/absent/sh'"]),
            (&format!("#!{inner}\n"), 127, &[&inner, "'/absent/sh'"]),
            ("\u{feff}#!/bin/sh\n", 126, &["byte-order mark"]),
        ];
        for (content, status, words) in cases {
            let script = executable(&scratch, "script", content);
            run("-o /dev/null", &[&script]).refused(status, words);
        }
    }

    #[test]
    fn a_missing_dynamic_linker_is_named() {
        let (scratch, mut binary) = (Scratch::new(), fs::read("/bin/true").unwrap());
        let at = binary.windows(9).position(|it| it == b"/ld-linux").unwrap();
        binary[at..at + 9].copy_from_slice(b"/ld-other");
        let path = executable(&scratch, "foreign", binary);
        run("-o /dev/null", &[&path]).refused(127, &["dynamic linker", "/ld-other"]);
    }

    #[test]
    fn a_carriage_return_that_env_is_given_gets_a_notice() {
        let scratch = Scratch::new();
        let script = executable(&scratch, "bad", "#!/usr/bin/env sh\r\n");
        let bad = run("--json -e execve", &[&script]);
        assert_eq!(bad.status, 127);
        assert!(
            bad.stdout.contains(r#""code":"carriage_return""#),
            "{bad:?}"
        );
        assert!(bad.stderr.contains(r"/usr/bin/env is given 'sh\r'"));
        let script = executable(&scratch, "good", "#!/usr/bin/env sh\n#\r\n");
        assert_eq!(trace("-e execve", &[&script]).run.stderr, "");
    }
}
