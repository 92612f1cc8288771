//! Compares rtrace's lines with strace's. Both trace the same run, so they see the same ids and
//! addresses. Nothing is masked: only the padding before a result is removed.

mod programs;

use crate::shell::{self, Run};
use crate::{binaries, install};
use anyhow::{Context, Result, ensure};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

const REQUIRED_PERCENT: f64 = 99.5;

#[derive(clap::Args)]
pub struct Options {
    /// Extra flags for both tracers, such as '-yy -v'
    #[arg(long, allow_hyphen_values = true, default_value = "")]
    flags: String,
    /// Run only the sets of programs with these names
    #[arg(long, value_delimiter = ',')]
    only: Vec<String>,
    /// How many differing lines to show for each program
    #[arg(long, default_value_t = 6)]
    show: usize,
    /// Compare this rtrace binary instead of a fresh build
    #[arg(long)]
    rtrace: Option<PathBuf>,
    /// A shell command to trace instead of the built-in programs
    #[arg(last = true)]
    command: Vec<String>,
}

#[derive(Default)]
struct Score {
    agreed: usize,
    /// The number of lines that differ, or that only one tracer printed. A pair of differing lines
    /// counts once.
    differed: usize,
    /// The differing lines as `diff` prints them: `<` marks strace's, and `>` marks rtrace's.
    differences: Vec<String>,
}

impl Score {
    fn percent(&self) -> f64 {
        100.0 * self.agreed as f64 / (self.agreed + self.differed).max(1) as f64
    }

    fn print(&self, name: &str) {
        let lines = self.agreed + self.differed;
        println!(
            "{name:<12} {lines:>7} lines {:>6} differ {:>7.2}%",
            self.differed,
            self.percent()
        );
    }
}

pub fn run(options: &Options) -> Result<()> {
    let given = options.command.join(" ");
    let mut programs = programs::ALL.to_vec();
    programs.retain(|(name, _)| {
        options.only.is_empty() || options.only.iter().any(|only| only == name)
    });
    if given.is_empty() {
        install::debian(programs::PACKAGES)?;
    } else {
        programs = vec![("command", &given)];
    }
    ensure!(
        !programs.is_empty(),
        "--only names none of the programs in xtask/src/parity/programs.rs"
    );
    let strace = install::conda("strace=7.2")?.join("strace");
    let rtrace = binaries::chosen_or_release(options.rtrace.as_deref())?;

    let mut total = Score::default();
    for (name, script) in programs {
        let folder = shell::target().join("parity").join(name);
        trace_with_both(&folder, [&rtrace, &strace], &options.flags, script)
            .with_context(|| format!("{name} failed: see {folder:?}"))?;
        let score = compare(&folder)?;
        score.print(name);
        for line in score.differences.iter().take(options.show) {
            println!("    {}", line.chars().take(300).collect::<String>());
        }
        fs::write(folder.join("differences"), score.differences.join("\n"))?;
        total.agreed += score.agreed;
        total.differed += score.differed;
    }
    total.print("all");
    println!("Each program's traces and differences are in target/parity.");
    ensure!(
        total.percent() >= REQUIRED_PERCENT,
        "fewer than {REQUIRED_PERCENT}% of the lines agree"
    );
    Ok(())
}

/// Runs `script` under both tracers. In `folder`, rtrace writes `ours.TID` and strace writes
/// `theirs.TID`.
fn trace_with_both(
    folder: &Path,
    [rtrace, strace]: [&Path; 2],
    flags: &str,
    script: &str,
) -> Result<()> {
    shell::as_root("rm").arg("-rf").arg(folder).run()?;
    let work = folder.join("work");
    fs::create_dir_all(&work)?;
    let log = fs::File::create(folder.join("log"))?;
    let mut command = shell::as_root("env");
    command.args(["PATH=/usr/sbin:/usr/bin:/sbin:/bin", "LC_ALL=C.UTF-8"]);
    command
        .arg(format!("HOME={}", work.display()))
        .arg(format!("SOURCES={}", shell::root().display()));
    // strace can identify a netlink socket's protocol only within its own network namespace, so the
    // tracers run inside the new namespace too.
    command.args([
        "unshare",
        "-n",
        "sh",
        "-ec",
        "ip link set lo up; exec \"$@\"",
        "sh",
    ]);
    command.arg(rtrace).args([
        "--format",
        "strace",
        "--fail-on-loss",
        "-ff",
        "-o",
        "../ours",
    ]);
    command.args(flags.split_whitespace()).arg("--");
    command
        .arg(strace)
        .args(["-ff", "-o", "../theirs"])
        .args(flags.split_whitespace());
    command.args(["sh", "-ec", script]).current_dir(work);
    command
        .stdin(Stdio::null())
        .stdout(log.try_clone()?)
        .stderr(log)
        .run()?;
    shell::as_root("chmod")
        .args(["-R", "a+rX"])
        .arg(folder)
        .run()
}

fn compare(folder: &Path) -> Result<Score> {
    let mut score = Score::default();
    for path in shell::entries(folder)? {
        let Some(tid) = path
            .file_name()
            .and_then(|name| name.to_str()?.strip_prefix("theirs."))
        else {
            continue;
        };
        let theirs = lines(&path)?;
        let mut ours = lines(&folder.join(format!("ours.{tid}"))).unwrap_or_default();
        // Until its exec, the first process runs strace's own code, which strace does not show.
        if theirs
            .first()
            .is_some_and(|line| line.starts_with("execve(\"/usr/bin/sh\", [\"sh\", \"-ec\""))
        {
            ours.drain(
                ..ours
                    .iter()
                    .position(|line| line.starts_with("execve("))
                    .unwrap_or(0),
            );
        }
        let differences = diff(folder, &theirs, &ours)?;
        let missing = differences
            .iter()
            .filter(|line| line.starts_with('<'))
            .count();
        score.agreed += theirs.len() - missing;
        score.differed += missing.max(differences.len() - missing);
        score.differences.extend(differences);
    }
    ensure!(score.agreed > 0, "no line agrees in {folder:?}");
    Ok(score)
}

fn lines(path: &Path) -> Result<Vec<String>> {
    let unpadded = |line: &str| match line.rsplit_once(" = ") {
        Some((call, result)) => format!("{} = {result}", call.trim_end()),
        None => line.to_owned(),
    };
    Ok(fs::read_to_string(path)?.lines().map(unpadded).collect())
}

fn diff(folder: &Path, theirs: &[String], ours: &[String]) -> Result<Vec<String>> {
    if theirs == ours {
        return Ok(Vec::new());
    }
    let sides = [folder.join("left"), folder.join("right")];
    for (side, lines) in sides.iter().zip([theirs, ours]) {
        fs::write(
            side,
            lines
                .iter()
                .map(|line| format!("{line}\n"))
                .collect::<String>(),
        )?;
    }
    let output = Command::new("diff")
        .args(&sides)
        .output()
        .context("cannot run diff")?;
    ensure!(output.status.code() == Some(1), "diff failed");
    let text = String::from_utf8_lossy(&output.stdout);
    Ok(text
        .lines()
        .filter(|line| line.starts_with(['<', '>']))
        .map(str::to_owned)
        .collect())
}
