//! Runs two rtrace binaries on every recording in `tests/recordings`, with every command that reads
//! one, and reports where their results differ. Nothing is traced, so it needs no root.

use crate::{binaries, shell};
use anyhow::{Context, Result, ensure};
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};

#[derive(clap::Args)]
pub struct Options {
    /// The binary to compare with, such as the last release
    other_rtrace: PathBuf,
    /// Test this binary in place of a fresh release build
    #[arg(long, value_name = "FILE")]
    rtrace: Option<PathBuf>,
    /// Run only the command lines that contain this text
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    only: Option<String>,
}

/// These run on each recording, once as they are and once with `--json`.
const WITH_JSON: &[&str] = &[
    "script",
    "script -v -yy -s 20000",
    "script -Z -e %file",
    "script --duration 10 --time 20%-80%",
    "script --last 5 --trigger errno=ENOENT",
    "script -c",
    "script -C --per-thread",
    "script -c --interval 1s",
    "script --why",
    "script --requests",
    "script --requests -v",
    "script --requests -c",
    "script --tree",
    "report",
    "report --profile blocked",
    "report --profile faults",
    "report --profile syscalls",
    "report --profile syscall-time",
    "report --profile allocs",
    "report --event page-faults",
    "annotate --binary 15d7aeb/phases.elf",
];

/// These run on each recording as they are. `OUT` stands for a file that is compared too.
const WITHOUT_JSON: &[&str] = &[
    "script --header -G -tt -r -n --instruction-pointer --color=always",
    "script -xx --read all --write all",
    "script --format strace",
    "script --format strace -v -yy -s 20000 -ttt -T",
    "script --format strace -c",
    "script -F comm,pid,tid,time,period,event,ip,sym,dso",
    "script --json --identify --tag site=test -o OUT",
    "script --why -v",
    "script --tree -v",
    "report --header --children --callers --inline",
    "report --callees --sort tid,line",
    "seccomp",
    "seccomp --format systemd",
    "export --format flamegraph",
    "export --format folded",
    "export --format folded --profile blocked",
    "export --format pprof -o OUT",
    "export --format firefox -o OUT",
    "export --format perfetto -o OUT",
    "export --format perf-script",
];

/// These compare each recording with `version-1.data`, which has samples, calls, waits and faults.
const DIFFS: &[&str] = &[
    "diff",
    "diff --json",
    "diff --profile blocked --normalize --flamegraph OUT",
];

pub fn run(options: &Options) -> Result<()> {
    let ours = binaries::chosen_or_release(options.rtrace.as_deref())?;
    let other = binaries::chosen_or_release(Some(&options.other_rtrace))?;
    let folder = shell::root().join("tests/recordings");
    let mut lines = command_lines(&folder)?;
    lines.retain(|line| options.only.as_ref().is_none_or(|it| line.contains(it)));
    ensure!(!lines.is_empty(), "no command line has the text of --only");

    let scratch = tempfile::tempdir()?;
    let out = scratch.path().join("out");
    let (mut different, mut succeeded, mut passed_over) = (0, 0, 0);
    let mut messages = Messages::default();
    for line in &lines {
        let old = Outcome::of(&other, line, &folder, &out)?;
        let new = Outcome::of(&ours, line, &folder, &out)?;
        succeeded += usize::from(old.status.success());
        messages.add(line, &old.stderr, &new.stderr);
        if old.has_embedded_notices() != new.has_embedded_notices() {
            passed_over += 1;
            continue;
        }
        let differences = old.differences(&new);
        if !differences.is_empty() {
            different += 1;
            println!("rtrace {line}\n{}", differences.join("\n"));
        }
    }
    messages.print();
    println!(
        "{} command lines ran in {}: {succeeded} succeed with the other binary, {different} differ, \
         and {passed_over} exports are not compared because only one has notices",
        lines.len(),
        folder.display()
    );
    ensure!(different == 0, "the results differ");
    Ok(())
}

/// The arguments of every run, with paths relative to `folder`.
fn command_lines(folder: &Path) -> Result<Vec<String>> {
    let mut lines = Vec::new();
    for file in recordings(folder)? {
        let file = file.strip_prefix(folder)?.display();
        let readers = WITH_JSON.iter().chain(WITHOUT_JSON);
        lines.extend(readers.map(|it| format!("{it} -i {file}")));
        lines.extend(WITH_JSON.iter().map(|it| format!("{it} --json -i {file}")));
        lines.extend(DIFFS.iter().map(|it| format!("{it} version-1.data {file}")));
    }
    Ok(lines)
}

fn recordings(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for path in shell::entries(folder)? {
        if path.is_dir() {
            found.extend(recordings(&path)?);
        } else if path.extension().is_some_and(|it| it == "data") {
            found.push(path);
        }
    }
    Ok(found)
}

/// The results of one run, without its notices.
struct Outcome {
    status: ExitStatus,
    stdout: Vec<u8>,
    /// The contents of `OUT`, if the run created it.
    file: Option<Vec<u8>>,
    stderr: String,
}

impl Outcome {
    fn of(rtrace: &Path, line: &str, folder: &Path, out: &Path) -> Result<Self> {
        let words = line.split(' ').map(|word| match word {
            "OUT" => out.as_os_str(),
            _ => word.as_ref(),
        });
        let mut command = Command::new(rtrace);
        // Messages and headings can quote the name that rtrace was run by.
        command.arg0("rtrace");
        command.args(words).current_dir(folder).stdin(Stdio::null());
        let output = command.output();
        let output = output.with_context(|| format!("cannot run {rtrace:?}"))?;
        let file = out.exists().then(|| take_file(out)).transpose()?;
        Ok(Self {
            status: output.status,
            stdout: without_notices(output.stdout),
            file: file.map(without_notices),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
        })
    }

    /// Notices cannot be cut out of a pprof, Firefox or Perfetto file: they shift its tables.
    fn has_embedded_notices(&self) -> bool {
        let file = self.file.as_deref().unwrap_or_default();
        file.windows(8).any(|bytes| bytes == b"notice: ")
    }

    fn differences(&self, new: &Self) -> Vec<String> {
        let mut found = Vec::new();
        if self.status != new.status {
            found.push(format!("  - {}\n  + {}", self.status, new.status));
        }
        found.extend(first_difference("stdout", &self.stdout, &new.stdout));
        match (&self.file, &new.file) {
            (Some(old), Some(new)) => found.extend(first_difference("OUT", old, new)),
            (None, None) => {}
            _ => found.push("  only one of the two created OUT".into()),
        }
        found
    }
}

/// Reads a file and removes it. A gzip file is unpacked, so that a difference in it can be read.
fn take_file(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = fs::read(path)?;
    if bytes.starts_with(&[0x1f, 0x8b]) {
        let mut gzip = Command::new("gzip");
        let output = gzip.arg("-d").stdin(fs::File::open(path)?).output()?;
        ensure!(output.status.success(), "rtrace wrote a damaged gzip file");
        bytes = output.stdout;
    }
    fs::remove_file(path)?;
    Ok(bytes)
}

/// Removes the notices from a JSON stream, a JSON document or a flame graph. In a stream, `seq` and
/// the count in the `end` line are corrected to match.
fn without_notices(output: Vec<u8>) -> Vec<u8> {
    let Some(text) = str::from_utf8(&output)
        .ok()
        .filter(|it| it.contains(r#""notice"#))
    else {
        return output;
    };
    if let Some((before, rest)) = text.split_once(r#"<text id="notices""#) {
        return [before, rest.split_once("</text>").unwrap_or_default().1]
            .concat()
            .into();
    }
    if let Some((before, rest)) = text.split_once(r#","notices":"#) {
        let mut values = serde_json::Deserializer::from_str(rest).into_iter::<Value>();
        values.next();
        return [before, &rest[values.byte_offset()..]].concat().into();
    }
    let (mut kept, mut removed) = (String::new(), 0);
    for line in text.split_inclusive('\n') {
        let json: Value = serde_json::from_str(line).unwrap_or_default();
        if json["type"] == "notice" {
            removed += 1;
            continue;
        }
        let mut line = line.to_owned();
        for (key, count) in ["seq", "events"].map(|key| (key, json[key].as_i64())) {
            if let Some(count) = count {
                let [old, new] = [count, count - removed].map(|it| format!(r#""{key}":{it}"#));
                line = line.replacen(&old, &new, 1);
            }
        }
        kept += &line;
    }
    kept.into_bytes()
}

/// Shows both outputs around the first byte at which they differ.
fn first_difference(name: &str, old: &[u8], new: &[u8]) -> Option<String> {
    if old == new {
        return None;
    }
    let at = old.iter().zip(new).take_while(|(a, b)| a == b).count();
    let mut earlier = old[..at].split(|&byte| byte == b'\n');
    let (number, column) = (earlier.clone().count(), earlier.next_back()?.len());
    let excerpt = |bytes: &[u8]| {
        let rest = bytes[at - column.min(80)..].iter().copied();
        let line = Vec::from_iter(rest.take_while(|&byte| byte != b'\n').take(200));
        String::from_utf8_lossy(&line).replace(char::is_control, ".")
    };
    let (old, new) = (excerpt(old), excerpt(new));
    Some(format!("  {name}, line {number}:\n  - {old}\n  + {new}"))
}

/// Differences on stderr. Messages may be reworded, so these are listed and are no failure.
#[derive(Default)]
struct Messages {
    /// The command lines with each change, keyed by the change without the recording's name.
    changes: BTreeMap<String, Vec<String>>,
}

impl Messages {
    fn add(&mut self, line: &str, old: &str, new: &str) {
        let [old, new] = [old, new].map(|text| BTreeSet::from_iter(text.lines()));
        let removed = old.difference(&new).map(|it| format!("  - {it}\n"));
        let added = new.difference(&old).map(|it| format!("  + {it}\n"));
        let change = String::from_iter(removed.chain(added));
        if !change.is_empty() {
            let recording = line.rsplit(' ').next().unwrap_or_default();
            let lines = self.changes.entry(change.replace(recording, "FILE"));
            lines.or_default().push(line.to_owned());
        }
    }

    fn print(&self) {
        for (change, lines) in &self.changes {
            let (count, example) = (lines.len(), &lines[0]);
            print!("stderr only, in {count} runs such as: rtrace {example}\n{change}");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn notices_are_removed_and_later_lines_renumbered() {
        let lines = |lines: &[(u8, &str)]| {
            let line = |(seq, kind): &_| format!("{{\"seq\":{seq},\"type\":\"{kind}\"}}\n");
            String::from_iter(lines.iter().map(line)).into_bytes()
        };
        assert_eq!(
            without_notices(lines(&[(0, "start"), (1, "notice"), (2, "end")])),
            lines(&[(0, "start"), (1, "end")])
        );
    }

    #[test]
    fn a_difference_is_shown_with_its_line() {
        assert_eq!(first_difference("stdout", b"a\nb", b"a\nb"), None);
        assert_eq!(
            first_difference("stdout", b"a\nbc\n", b"a\nb").unwrap(),
            "  stdout, line 2:\n  - bc\n  + b"
        );
    }
}
