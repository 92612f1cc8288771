//! Runs an incident under rtrace, and scores each run.
//!
//! Two rtraces are attached at once, one for the text and one for the JSON, so that both answers
//! come from a live trace of the same requests.

use super::answer::RequestLine;
use super::client::{self, Request};
use super::plan::{Flow, Incident, NOTHING, Report, Route, Server};
use super::process::{self, PATIENCE, Process, tied_to_xtask};
use super::read_text::Pids;
use super::score::{self, Score, Verdict};
use super::servers::{self, Servers};
use super::truth::{Call, Truth};
use super::{read_json, read_text};
use crate::shell;
use anyhow::{Result, ensure};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub struct Session<'a> {
    pub rtrace: &'a Path,
    pub servers: &'a Servers,
    pub incident: &'a Incident,
    /// The folder for rtrace's output.
    pub answers: &'a Path,
    /// Whether this rtrace has `--tls`. An older one is scored without it.
    pub knows_tls: bool,
}

/// The rtrace that writes text and the one that writes JSON, each with its output file.
struct Tracers([(Process, PathBuf); 2]);

impl Tracers {
    fn finish(mut self) -> Result<[String; 2]> {
        self.0
            .iter_mut()
            .for_each(|(process, _)| process.terminate());
        for (process, _) in &mut self.0 {
            ensure!(
                process.ends_within(PATIENCE),
                "rtrace did not end: {}",
                process.output()
            );
            ensure!(
                !process.output().contains("panicked"),
                "rtrace failed: {}",
                process.output()
            );
        }
        let [text, json] = self.0.each_ref().map(|(_, file)| fs::read_to_string(file));
        Ok([text?, json?])
    }
}

impl Session<'_> {
    pub fn run(&self, runs: usize) -> Result<Vec<Score>> {
        client::warm_up(self.servers, self.incident, false)?;
        match self.incident.report {
            Report::Requests => self.requests(runs),
            Report::Why => (0..runs).map(|run| self.why(run)).collect(),
        }
    }

    /// All runs share one trace, because starting rtrace costs more than a run. A quick request
    /// before and after each run marks its lines off.
    fn requests(&self, runs: usize) -> Result<Vec<Score>> {
        let traced = self
            .incident
            .servers()
            .into_iter()
            .filter(|it| it.is_traced());
        let pids = Vec::from_iter(traced.map(|server| self.servers.pid(server)));
        let mut tracers = self.attach(&pids, self.incident.name)?;
        // rtrace reads each program's symbols when it first needs them, and falls behind meanwhile.
        client::warm_up(self.servers, self.incident, true)?;
        let mut marks = vec![self.mark()?];
        for (process, file) in &mut tracers.0 {
            process.wait_until("waiting for rtrace's first lines", |_| {
                fs::read_to_string(&file)
                    .is_ok_and(|it| it.contains("GET /mark") || it.contains("lost"))
            })?;
        }
        let mut truths = Vec::new();
        for run in 0..runs {
            let calls = client::plant(self.servers, self.incident, run)?;
            truths.push(self.truth(calls, Vec::new())?);
            marks.push(self.mark()?);
        }
        let [text, json] = tracers.finish()?;
        let json = read_json::lines(&json)?;
        let outputs = [
            read_text::requests(&text, &self.pids(&json))?,
            read_json::requests(&json)?,
        ];
        let score = |(truth, marks): (&Truth, &[u16])| {
            let [text, json] = outputs.each_ref().map(|lines| match between(lines, marks) {
                Some(during) => score::requests(truth, &during, lines),
                None => Score::new(
                    Verdict::Missing,
                    "a request that marks the run has no line",
                    "",
                ),
            });
            text.about("text").and(json.about("JSON"))
        };
        Ok(truths.iter().zip(marks.windows(2)).map(score).collect())
    }

    fn why(&self, run: usize) -> Result<Score> {
        let pid = self.servers.workers(self.incident.front())[0];
        let before = process::sleepers(pid);
        let tracers = self.attach(&[pid], &format!("{}-{}", self.incident.name, run + 1))?;
        let calls = client::plant(self.servers, self.incident, run)?;
        let [text, json] = tracers.finish()?;
        let unchanged = process::sleepers(pid)
            .into_iter()
            .filter(|it| before.contains(it));
        let truth = self.truth(calls, unchanged.map(|(tid, _)| tid).collect())?;
        let json = read_json::lines(&json)?;
        let headline = read_text::headline(&text, &self.pids(&json))?;
        let score = score::why(&truth, headline.as_ref(), &read_json::threads(&json));
        let groups = [read_text::parked(&text), read_json::parked(&json)];
        Ok(groups
            .iter()
            .fold(score, |score, it| score.and(score::parked(&truth, it))))
    }

    fn attach(&self, pids: &[u32], name: &str) -> Result<Tracers> {
        let pids = Vec::from_iter(pids.iter().map(u32::to_string)).join(",");
        let flags = self.incident.flags().iter();
        let flags = Vec::from_iter(flags.filter(|it| self.knows_tls || **it != "--tls"));
        let start = |extension: &str, format: &[&str]| {
            let file = self.answers.join(format!("{name}.{extension}"));
            // An earlier run's file would pass for a sign that rtrace has started.
            fs::write(&file, "")?;
            let mut command = tied_to_xtask();
            command
                .arg(self.rtrace)
                .args(&flags)
                .args(["-k", "--descendants", "-p", &pids]);
            command.args(format).arg("-o").arg(&file);
            let log = self.answers.join(format!("{name}.{extension}.log"));
            anyhow::Ok((Process::start(&mut command, &log)?, file))
        };
        let mut tracers = Tracers([start("txt", &[])?, start("json", &["--json"])?]);
        let [(text, _), (json, file)] = &mut tracers.0;
        text.wait_until("starting rtrace", |it| it.output().contains("attached"))?;
        json.wait_until("starting rtrace --json", |_| {
            fs::metadata(&file).is_ok_and(|it| it.len() != 0)
        })?;
        Ok(tracers)
    }

    /// Sends a request in plain HTTP/1.1 that only one server sees, and returns the client's port.
    fn mark(&self) -> Result<u16> {
        let server = match &self.incident.planted.0[..1] {
            [Server::Grpc] => &[Server::Search],
            front => front,
        };
        let route = Route(server, NOTHING);
        Ok(Request::plain(self.servers, Flow::Mark, route, Duration::ZERO).send(1)?[0].port)
    }

    fn truth(&self, calls: Vec<Call>, idle_threads: Vec<u32>) -> Result<Truth> {
        let address = |it| (it, (self.servers.port(it), self.servers.workers(it)));
        let files = shell::entries(&servers::sources())?;
        let names = files
            .iter()
            .filter_map(|it| Some(it.file_name()?.to_str()?.to_owned()));
        Ok(Truth {
            incident: *self.incident,
            calls,
            servers: self.incident.servers().into_iter().map(address).collect(),
            client_pid: std::process::id(),
            idle_threads,
            source_files: names.collect(),
        })
    }

    /// The pid of each thread, from /proc. Only for a thread that has ended is it from the JSON.
    fn pids(&self, json: &[serde_json::Value]) -> Pids {
        let servers = self.incident.servers().into_iter();
        let workers = servers.flat_map(|server| self.servers.workers(server));
        let living =
            workers.flat_map(|pid| process::threads(pid).into_iter().map(move |tid| (tid, pid)));
        read_json::thread_ids(json).chain(living).collect()
    }
}

/// The lines that began between the two marking requests that came from these ports.
fn between(lines: &[RequestLine], ports: &[u16]) -> Option<Vec<RequestLine>> {
    let is_mark = |line: &RequestLine| Flow::of_request(&line.name) == Some(Flow::Mark);
    let began = |port| {
        lines
            .iter()
            .find(|it| is_mark(it) && it.remote_port == Some(port))
            .map(|it| it.began)
    };
    let run = began(ports[0])?..began(ports[1])?;
    Some(
        lines
            .iter()
            .filter(|it| run.contains(&it.began) && !is_mark(it))
            .cloned()
            .collect(),
    )
}
