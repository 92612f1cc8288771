//! `cargo xtask incidents`: plants known faults in real servers, and scores rtrace's answers.
//! docs/incidents.md has the rules.

mod answer;
mod chain;
mod claims;
mod client;
mod guest;
mod list;
mod naming;
mod plan;
mod process;
mod read_json;
mod read_text;
mod request_line;
mod score;
mod servers;
mod session;
#[cfg(test)]
mod tests;
mod truth;

use crate::binaries;
use crate::shell::{self, Run};
use anyhow::{Context, Result, ensure};
use plan::{Incident, Server};
use score::{Score, Verdict};
use servers::Servers;
use session::Session;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

/// How many reasons are printed for one run without `--verbose`.
const FEW_REASONS: usize = 3;

#[derive(clap::Args)]
pub struct Options {
    /// Run only these incidents. Takes a list, or may be repeated
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = names())]
    only: Vec<String>,
    /// How many times to plant each fault
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    runs: u16,
    /// Run without the nginx in front, and without TLS
    #[arg(long)]
    direct: bool,
    /// Score this binary, instead of a release build of the checkout
    #[arg(long, value_name = "FILE")]
    rtrace: Option<PathBuf>,
    /// Keep all that rtrace printed in this folder
    #[arg(long, value_name = "FOLDER")]
    keep: Option<PathBuf>,
    /// Print the delayed request's line, and the reasons for every verdict
    #[arg(short, long)]
    verbose: bool,
}

fn names() -> clap::builder::PossibleValuesParser {
    list::INCIDENTS.iter().map(|it| it.name).into()
}

/// Runs the selection that is part of `cargo xtask test`.
pub fn run_brief(rtrace: PathBuf) -> Result<()> {
    // The selection does not use these two. Compiling them checks them for warnings.
    servers::prepare(&[Server::Jvm, Server::Threads])?;
    let only = list::BRIEF.map(String::from).into();
    run(&Options {
        only,
        runs: 2,
        direct: true,
        rtrace: Some(rtrace),
        keep: None,
        verbose: false,
    })
}

pub fn run(options: &Options) -> Result<()> {
    let is_chosen =
        |it: &&Incident| options.only.is_empty() || options.only.iter().any(|name| name == it.name);
    let staged = |it: &Incident| {
        if options.direct {
            it.direct()
        } else {
            it.staged()
        }
    };
    let incidents = Vec::from_iter(list::INCIDENTS.iter().filter(is_chosen).map(staged));
    let mut needed: Vec<Server> = incidents.iter().flat_map(|it| it.servers()).collect();
    needed.sort();
    needed.dedup();
    let is_in_guest = process::is_in_guest();
    if !is_in_guest {
        servers::prepare(&needed)?;
        needed.retain(|it| *it != Server::Throttled);
    }
    let rtrace = binaries::chosen_or_release(options.rtrace.as_deref())?;
    if !shell::is_root() {
        return run_as_root(options, &rtrace);
    }
    let probe = Command::new(&rtrace).args(["--tls", "--version"]).output();
    let knows_tls = probe.context("cannot run rtrace")?.status.success();
    if !knows_tls && incidents.iter().any(|it| it.has_tls) {
        eprintln!(
            "xtask: this rtrace has no --tls, so it cannot see nginx's requests; try --direct"
        );
    }
    let servers = Servers::start(&needed)?;
    let answers = options.keep.as_deref().unwrap_or(servers.folder());
    fs::create_dir_all(answers)?;
    let mut rows = Vec::new();
    for incident in &incidents {
        if incident.needs_guest() && !is_in_guest {
            let verdicts = guest::run(incident, &rtrace, options.runs, options.verbose)?;
            rows.push((incident, verdicts));
            continue;
        }
        let session = Session {
            rtrace: &rtrace,
            servers: &servers,
            incident,
            answers,
            knows_tls,
        };
        let scores = session.run(options.runs.into()).with_context(|| {
            let logs = String::from_iter(incident.servers().into_iter().map(|it| servers.log(it)));
            format!("{}, whose servers logged:\n{logs}", incident.name)
        })?;
        explain(incident, &scores, options.verbose);
        rows.push((incident, Vec::from_iter(scores.iter().map(|it| it.verdict))));
    }
    if is_in_guest {
        rows.iter()
            .for_each(|(_, verdicts)| guest::report(verdicts));
        return Ok(());
    }
    print!("{}", table(&rows));
    conclude(&rows)
}

/// Runs the task again with sudo. All that it builds has been built, so root compiles nothing.
fn run_as_root(options: &Options, rtrace: &Path) -> Result<()> {
    let mut task = shell::as_root(env::current_exe()?);
    task.args(["incidents", "--runs", &options.runs.to_string(), "--rtrace"])
        .arg(rtrace);
    task.args(options.only.iter().flat_map(|name| ["--only", name]));
    task.args(options.verbose.then_some("--verbose"));
    task.args(options.direct.then_some("--direct"));
    if let Some(folder) = &options.keep {
        fs::create_dir_all(folder)?;
        task.arg("--keep").arg(folder);
    }
    task.run()
}

fn words(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Named => "named",
        Verdict::NotNamed => "not named",
        Verdict::Missing => "not shown",
        Verdict::DidNotHappen => "did not happen",
        Verdict::False => "FALSE",
    }
}

fn explain(incident: &Incident, scores: &[Score], is_verbose: bool) {
    let verdicts = Vec::from_iter(scores.iter().map(|it| words(it.verdict)));
    eprintln!("xtask: {}: {}", incident.name, verdicts.join(", "));
    for (run, score) in (1..).zip(scores) {
        let most = match score.verdict {
            _ if is_verbose => usize::MAX,
            Verdict::Named | Verdict::NotNamed => 0,
            _ => FEW_REASONS,
        };
        if is_verbose && !score.first_line.is_empty() {
            eprintln!("  run {run}: {}", score.first_line);
        }
        for (reason, line) in score.reasons.iter().take(most) {
            eprintln!("  run {run}, {}: {reason}", words(score.verdict));
            let is_shown = is_verbose && *line == score.first_line;
            if !is_shown && !line.is_empty() {
                eprintln!("      {line}");
            }
        }
    }
}

type Row<'a> = (&'a Incident, Vec<Verdict>);

fn table(rows: &[Row]) -> String {
    let counts = |verdicts: &[Verdict]| {
        let count = |verdict| verdicts.iter().filter(|it| **it == verdict).count();
        let (named, wrong) = (count(Verdict::Named), count(Verdict::False));
        format!("{named} | {} | {wrong}", verdicts.len() - named - wrong)
    };
    let mut table = "| Incident | Fault | Report | Named | Not named | False |\n".to_owned();
    table += "|---|---|---|--:|--:|--:|\n";
    for (incident, verdicts) in rows {
        let (name, fault, flag) = (incident.name, incident.fault, incident.flags().join(" "));
        table += &format!("| `{name}` | {fault} | `{flag}` | {} |\n", counts(verdicts));
    }
    let all = Vec::from_iter(rows.iter().flat_map(|it| it.1.clone()));
    table + &format!("| All | | | {} |\n", counts(&all))
}

/// Fails on a false answer, and also if an incident was never judged, so that silence cannot pass.
fn conclude(rows: &[Row]) -> Result<()> {
    let those = |test: fn(&[Verdict]) -> bool| {
        Vec::from_iter(rows.iter().filter(|it| test(&it.1)).map(|it| it.0.name)).join(", ")
    };
    let wrong = those(|all| all.contains(&Verdict::False));
    ensure!(wrong.is_empty(), "rtrace gave false answers in: {wrong}");
    let unjudged = those(|all| all.iter().all(|it| *it > Verdict::NotNamed));
    ensure!(unjudged.is_empty(), "no run could be judged in: {unjudged}");
    Ok(())
}
