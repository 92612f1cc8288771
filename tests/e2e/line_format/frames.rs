//! The timeline folds repeated frames, and the frames of installed packages.

mod host {
    use crate::harness::*;
    use regex_lite::Regex;
    use std::fs;

    /// The lines of the one stack that `command` has at its look-up of `/absent`.
    fn stack(options: &str, command: &[&str]) -> Vec<String> {
        let (text, _) = text_trace(&format!("-k -P /absent {options}"), command);
        let after = text
            .lines()
            .skip_while(|it| !it.contains("\"/absent\""))
            .skip(1);
        let frames = after.map_while(|it| it.strip_prefix("      "));
        frames.map(str::to_owned).collect()
    }

    #[test]
    fn a_cycle_of_frames_is_shown_once_with_the_number_of_the_rest() {
        let command = [&*program("recursive")];
        let in_cycle = |lines: &[String]| {
            let is_in_cycle =
                |it: &&String| it.starts_with("at even ") || it.starts_with("at odd ");
            lines.iter().filter(is_in_cycle).count()
        };
        assert_eq!(in_cycle(&stack("--no-fold", &command)), 101);
        let lines = stack("", &command);
        let (text, folded) = (
            lines.join("\n"),
            r"… (\d+) more frames of odd and even\nat main ",
        );
        let found = Regex::new(folded).unwrap().captures(&text).expect(&text);
        assert_eq!((in_cycle(&lines), &found[1]), (3, "98"));
    }

    #[test]
    fn a_frameworks_frames_are_folded_around_the_programs_own() {
        let scratch = Scratch::new();
        fs::create_dir_all(scratch.path("site-packages/layers")).unwrap();
        let layer = |n| format!("def layer{n}(handler):\n    layer{}(handler)\n", n + 1);
        let layers =
            String::from_iter((0..20).map(layer)) + "def layer20(handler):\n    handler()\n";
        scratch.write("site-packages/layers/__init__.py", layers);
        let app = scratch.write(
            "app.py",
            "import os, sys, time\nsys.path.append(sys.argv[1])\nimport layers\n\
             def handler():\n    os.access('/absent', os.F_OK)\n\
             time.sleep(0.3)\nlayers.layer0(handler)\n",
        );
        let command = ["/usr/bin/python3", &app, &scratch.path("site-packages")];
        let lines = stack("", &command);
        let has = |start: &str| lines.iter().any(|it| it.starts_with(start));
        assert!(
            has("at handler ") && has("at layer0 ") && has("at <module> "),
            "{lines:#?}"
        );
        let shown = lines.iter().filter(|it| it.starts_with("at layer")).count();
        assert!(
            shown <= 3 && has(&format!("… {} frames in layers", 21 - shown)),
            "{lines:#?}"
        );
    }
}
