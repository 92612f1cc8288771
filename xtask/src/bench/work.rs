//! The benchmark's workloads, and how each kind is timed.

use super::running::Running;
use super::setup::Bench;
use super::tracer::Tracer;
use crate::shell::{self, Run};
use anyhow::{Context, Result};
use std::fs;
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

/// Other tracers are so slow that their loops are divided by this number. Times are per step, so
/// they stay comparable.
const PEERS_SHARE: u64 = 100;
const TREE_FILES: u64 = 50_000;

pub enum Work {
    /// Each thread calls `getppid` `count` times, and the program times itself.
    Calls { count: u64, threads: u64 },
    /// A C program from tests/programs runs this many steps, and times itself.
    Loop(&'static str, u64),
    /// An interpreter runs this many steps of a script from tests/programs, which times itself.
    Script(&'static str, &'static str, u64),
    /// The same work, timed from the tracer's start to its exit.
    Whole(&'static Work),
    /// An untraced process makes this many syscalls while an idle process is traced.
    Bystander(u64),
    /// A command, timed from the tracer's start to its exit.
    Command(&'static str),
    /// A C program from tests/programs, timed in the same way.
    Program(&'static str),
    /// A command that reads a folder `tree` of small files, timed from the tracer's start to its
    /// exit.
    Tree(&'static str),
    /// The same command, timed from its own start to its own exit.
    TreeAlone(&'static str),
    /// `make` compiles the test programs, two at a time.
    Build,
    /// redis-benchmark sends this many SETs, and as many GETs, to a traced server.
    Redis(u64),
    /// wrk asks a traced nginx for a small file for two seconds. A step is one request.
    Nginx,
    /// The same over TLS, on connections that stay open.
    NginxWithTls,
    /// The measured tool reads a file that `recorder` recorded from `work`. A step is one event.
    Reading {
        recorder: Tracer,
        work: &'static Work,
    },
}

/// Starts a command under the tracer.
pub type Start<'a> = &'a dyn Fn(&[String]) -> Result<Running>;

pub struct Timing {
    /// The time for one step of a loop, or for the whole workload if it has no steps.
    pub nanos: f64,
    /// How many times the traced program called `getppid`. Set only for [`Work::Calls`].
    pub calls: Option<u64>,
}

impl Work {
    /// Whether one step of the work is a whole command that makes many syscalls.
    pub fn has_many_calls(&self) -> bool {
        matches!(self, Self::Tree(_) | Self::TreeAlone(_) | Self::Build)
    }

    /// Runs the workload once under `tracer`, and times it.
    pub fn time(&self, bench: &Bench, tracer: &Tracer, start: Start<'_>) -> Result<Timing> {
        let program = |name| format!("{}/{name}", bench.programs);
        let steps = |full| {
            bench.scaled(if tracer.has_short_loops {
                full / PEERS_SHARE
            } else {
                full
            })
        };
        let per_step = |output: &str, steps| {
            Ok::<_, anyhow::Error>(printed_value(output, "nanos")? as f64 / steps as f64)
        };
        let mut calls = None;
        let nanos = match *self {
            Self::Calls { count, threads } => {
                let words = [
                    program("flood"),
                    steps(count).to_string(),
                    threads.to_string(),
                ];
                let output = start(&words)?.finish()?;
                calls = Some(printed_value(&output, "calls")?);
                per_step(&output, steps(count))?
            }
            Self::Loop(name, count) => {
                let count = bench.scaled(count);
                per_step(
                    &start(&[program(name), count.to_string()])?.finish()?,
                    count,
                )?
            }
            Self::Script(interpreter, name, count) => {
                let count = bench.scaled(count);
                let script = shell::root().join("tests/programs").join(name);
                let words = [
                    interpreter.into(),
                    script.display().to_string(),
                    count.to_string(),
                ];
                per_step(&start(&words)?.finish()?, count)?
            }
            Self::Whole(work) => {
                let began = Instant::now();
                work.time(bench, tracer, start)?;
                began.elapsed().as_nanos() as f64
            }
            Self::Bystander(count) => {
                let count = bench.scaled(count);
                let mut idle = start(&[program("puppet")])?;
                idle.wait_until(|idle| idle.output().contains("pid="))?;
                let output = Command::new(program("flood")).arg(count.to_string()).read();
                idle.finish()?;
                per_step(&output?, count)?
            }
            Self::Command(line) => whole_run(line, start)?,
            Self::Program(name) => whole_run(&program(name), start)?,
            Self::Tree(line) => {
                prepare_file_tree(bench)?;
                whole_run(line, start)?
            }
            Self::TreeAlone(line) => {
                prepare_file_tree(bench)?;
                let mut words = vec![program("timed")];
                words.extend(line.split(' ').map(str::to_owned));
                per_step(&start(&words)?.finish()?, 1)?
            }
            Self::Build => {
                write_makefile(bench)?;
                whole_run("make --silent --always-make -j2", start)?
            }
            Self::Redis(requests) => redis(bench, steps(requests), start)?,
            Self::Nginx => nginx(bench, false, start)?,
            Self::NginxWithTls => nginx(bench, true, start)?,
            Self::Reading { ref recorder, work } => reading(bench, recorder, work, start)?,
        };
        Ok(Timing { nanos, calls })
    }
}

fn printed_value(output: &str, name: &str) -> Result<u64> {
    let value = output
        .lines()
        .find_map(|line| line.strip_prefix(name)?.strip_prefix('=')?.parse().ok());
    value.with_context(|| format!("the program did not print its {name}: {output}"))
}

fn whole_run(line: &str, start: Start<'_>) -> Result<f64> {
    let mut words: Vec<_> = line.split(' ').map(str::to_owned).collect();
    let program = shell::which(&words[0]).with_context(|| format!("{} is missing", words[0]))?;
    words[0] = program.display().to_string();
    let began = Instant::now();
    start(&words)?.finish()?;
    Ok(began.elapsed().as_nanos() as f64)
}

fn reading(bench: &Bench, recorder: &Tracer, work: &Work, start: Start<'_>) -> Result<f64> {
    let file = bench.file(recorder.label);
    let count = format!("{file}.events");
    if !Path::new(&count).exists() {
        work.time(bench, recorder, &|traced| {
            Running::start(bench, recorder, traced)
        })?;
        fs::rename(bench.file("out"), &file)?;
        let mut script = Command::new("sh");
        script.args(["-c", r#""$0" script --json -i "$1" | wc -l >"$2""#]);
        script.args([&bench.rtrace, &file, &count]).run()?;
    }
    let events: f64 = fs::read_to_string(count)?.trim().parse()?;
    let began = Instant::now();
    start(&[file])?.finish()?;
    Ok(began.elapsed().as_nanos() as f64 / events)
}

fn prepare_file_tree(bench: &Bench) -> Result<()> {
    let _ = fs::remove_file(bench.file("archive"));
    if Path::new(&bench.file("tree")).exists() {
        return Ok(());
    }
    for file in 0..bench.scaled(TREE_FILES) {
        let folder = bench.file(&format!("tree/{}/{}", file / 1000, file / 25));
        fs::create_dir_all(&folder)?;
        fs::write(
            format!("{folder}/file-{file}"),
            vec![b'x'; (file * 37 % 4000) as usize],
        )?;
    }
    Command::new("sync")
        .args(["--file-system", &bench.file("tree")])
        .run()
}

fn write_makefile(bench: &Bench) -> Result<()> {
    let sources = shell::root().join("tests/programs");
    // The sources that are filtered out need special compiler flags.
    let rules = format!(
        "VPATH = {}\nCFLAGS = -w -O1 -D_GNU_SOURCE\n\
SOURCES = $(filter-out compat.c int80.c machine.c stacked32.c,$(notdir $(wildcard $(VPATH)/*.c)))\n\
all: $(SOURCES:.c=.o)\n",
        sources.display()
    );
    Ok(fs::write(bench.file("Makefile"), rules)?)
}

fn redis(bench: &Bench, requests: u64, start: Start<'_>) -> Result<f64> {
    // Debian's redis-server package provides only this symlink, but installing it would also start
    // a service.
    let link = bench.file("redis-server");
    if !Path::new(&link).exists() {
        std::os::unix::fs::symlink("/usr/bin/redis-check-rdb", &link)?;
    }
    let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
    let port = address.port().to_string();
    let words = [&link, "--bind", "127.0.0.1", "--port", &port, "--save", ""];
    let mut server = start(&words.map(str::to_owned))?;
    server.wait_until(|_| TcpStream::connect(address).is_ok())?;
    let client = |program, arguments: &str| {
        let mut client = Command::new(program);
        client
            .args(["-h", "127.0.0.1", "-p", &port])
            .args(arguments.split(' '));
        client.stdout(Stdio::null()).run()
    };
    let began = Instant::now();
    let outcome = client("redis-benchmark", &format!("-q -t set,get -n {requests}"));
    let nanos = began.elapsed().as_nanos() as f64;
    client("redis-cli", "shutdown nosave")?;
    server.finish()?;
    outcome.map(|()| nanos / (2 * requests) as f64)
}

fn nginx(bench: &Bench, has_tls: bool, start: Start<'_>) -> Result<f64> {
    let (mut scheme, mut tls) = ("http", "");
    if has_tls {
        let words = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes \
            -subj /CN=localhost -keyout key.pem -out cert.pem";
        Command::new("openssl")
            .args(words.split(' '))
            .current_dir(bench.file(""))
            .read()?;
        scheme = "https";
        tls = " ssl; ssl_certificate cert.pem; ssl_certificate_key key.pem";
    }
    let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
    let settings = format!(
        "daemon off; master_process off; pid nginx.pid; events {{}}\n\
         http {{ access_log nginx.log; server {{ listen {address}{tls}; root .; }} }}"
    );
    fs::write(bench.file("nginx.conf"), settings)?;
    fs::write(bench.file("index.html"), "<p>Hello</p>".repeat(50))?;
    let words = [
        "/usr/sbin/nginx",
        "-p",
        &bench.file(""),
        "-c",
        "nginx.conf",
        "-e",
        "stderr",
    ]
    .map(str::to_owned);
    let mut server = start(&words)?;
    server.wait_until(|_| TcpStream::connect(address).is_ok())?;
    let report = Command::new("wrk")
        .args([
            "-t1",
            "-c16",
            "-d2s",
            &format!("{scheme}://{address}/index.html"),
        ])
        .read();
    Command::new(&words[0])
        .args(&words[1..])
        .args(["-s", "stop"])
        .run()?;
    server.finish()?;
    fs::remove_file(bench.file("nginx.log"))?;
    let report = report?;
    let rate = report
        .lines()
        .find_map(|line| line.strip_prefix("Requests/sec:"));
    Ok(1e9 / rate.context("wrk gave no rate")?.trim().parse::<f64>()?)
}
