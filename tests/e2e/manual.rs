//! Checks the README and docs/. Every rtrace command line must parse, and every link must resolve.
//! A `console` block is also run, and must print the lines that it shows.

mod host {
    use crate::harness::{Scratch, binary, shell};
    use regex_lite::Regex;
    use std::fs;
    use std::path::{Path, PathBuf};

    fn pages() -> Vec<(PathBuf, String)> {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
        let docs = fs::read_dir(root.join("docs")).unwrap();
        let paths = docs.map(|entry| entry.unwrap().path());
        paths
            .filter(|path| path.extension().is_some_and(|it| it == "md"))
            .chain([root.join("README.md")])
            .map(|path| (path.clone(), fs::read_to_string(path).unwrap()))
            .collect()
    }

    /// The fenced blocks of one language, in all pages.
    fn blocks(language: &str) -> Vec<String> {
        let of_page = |(_, text): (_, String)| -> Vec<_> {
            let fenced = text.split("```").skip(1).step_by(2);
            let bodies = fenced.filter_map(|it| it.strip_prefix(language)?.strip_prefix('\n'));
            bodies.map(|body| body.replace("\\\n", " ")).collect()
        };
        pages().into_iter().flat_map(of_page).collect()
    }

    /// A regex for a line of output in the manual. Numbers, padding and bars may differ, and `…`
    /// matches anything.
    fn pattern(shown: &str) -> Regex {
        let varying = Regex::new(r"0x[0-9a-f]+|\d+(\\\.\d+)?( (us|ms|s)\b)?").unwrap();
        let words = Vec::from_iter(shown.split_whitespace()).join(" ");
        let escaped = regex_lite::escape(&words);
        let loose = varying.replace_all(&escaped, r"[0-9a-fx.]+( (us|ms|s))?");
        let bars = Regex::new("[█▉▊▋▌▍▎▏]+").unwrap();
        let loose = bars.replace_all(&loose, "[█▉▊▋▌▍▎▏]*");
        Regex::new(&loose.replace(" ", r"\s*").replace('…', ".*")).unwrap()
    }

    #[test]
    fn console_examples_print_what_they_show() {
        let examples = blocks("console");
        assert!(examples.len() >= 5);
        let folder = Path::new(&binary()).parent().unwrap().to_owned();
        for example in examples {
            let scratch = Scratch::new();
            let (typed, shown): (Vec<_>, Vec<_>) =
                example.lines().partition(|line| line.starts_with("$ "));
            let commands = typed.iter().map(|line| line[2..].replace("sudo ", ""));
            let ran = shell(&format!(
                "exec 2>&1; cd {}; PATH={}:/usr/bin:/bin LC_ALL=C; export LC_ALL\n{}",
                scratch.folder(),
                folder.display(),
                Vec::from_iter(commands).join("\n")
            ));
            for line in shown {
                assert!(
                    pattern(line).is_match(&ran.stdout),
                    "{line}\nis not in\n{}",
                    ran.stdout
                );
            }
        }
    }

    #[test]
    fn every_command_line_parses() {
        let command =
            Regex::new(r"(?m)^(?:sudo (?:-E )?)?rtrace ((?:'[^']*'|[^|'#>&;\n])*)").unwrap();
        let word = Regex::new(r"'([^']*)'|\S+").unwrap();
        let text = blocks("sh").concat();
        let lines = Vec::from_iter(command.captures_iter(&text));
        assert!(lines.len() >= 30);
        for line in lines {
            let line = line[1].replace("PID", "1");
            let words = word.captures_iter(&line);
            let words = words.map(|it| it.get(1).or(it.get(0)).unwrap().as_str().into());
            let parsed =
                rtrace::commands::parse(["rtrace".into()].into_iter().chain(words).collect());
            assert_eq!(parsed.err().map(|error| error.to_string()), None, "{line}");
        }
    }

    #[test]
    fn every_link_leads_to_a_file_and_a_heading() {
        let link = Regex::new(r"\]\(([^):#]*)(?:#([^)]*))?\)").unwrap();
        for (path, text) in pages() {
            for found in link.captures_iter(&text) {
                let target = match &found[1] {
                    "" => path.clone(),
                    name => path.with_file_name(name),
                };
                assert!(target.exists(), "{} in {path:?}", &found[0]);
                let Some(anchor) = found.get(2) else { continue };
                let target = fs::read_to_string(target).unwrap().to_lowercase();
                let heading = format!("# {}\n", anchor.as_str().replace('-', " "));
                assert!(target.contains(&heading), "{} in {path:?}", &found[0]);
            }
        }
    }
}
