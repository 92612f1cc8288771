//! `rtrace bench`: measures the overhead of tracing. It runs rtrace as a child process, as a user
//! would, so the figures include every stage.

pub mod flags;
mod loops;

use std::{
    env,
    ffi::OsString,
    io::{self, BufRead, BufReader, Write},
    process::{Child, Command, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use clap::ValueEnum;
use rtrace_ebpf::control::Config;
use zerocopy::FromZeros;

use self::loops::Loop;
use super::bench::flags::BenchFlags;
use rtrace_format::{costs, costs::Cost};
use rtrace_kernel::{
    ebpf::{EbpfObject, requirements},
    launch::Launch,
};
use rtrace_model::failure::Failure;
use rtrace_writer::destination::print;

/// Each figure is the median of this many runs. The runs of different cases are interleaved.
const ROUNDS: u32 = 3;

/// How a loop is traced while it is timed.
#[derive(Clone, Copy)]
enum Watch {
    Nobody,
    /// Empty eBPF programs are attached to the syscall tracepoints.
    Floor,
    /// The loop is a bystander: rtrace, with these options, traces another process.
    Beside(&'static str),
    Traced(&'static str),
}

const CASES: [(Loop, Watch); 22] = [
    (Loop::Syscall, Watch::Nobody),
    (Loop::Syscall, Watch::Floor),
    (Loop::Syscall, Watch::Beside("")),
    (Loop::Syscall, Watch::Traced("-e openat")),
    (Loop::Syscall, Watch::Traced("-c")),
    (Loop::Syscall, Watch::Traced("")),
    (Loop::Syscall, Watch::Traced("--json")),
    (Loop::Switch, Watch::Nobody),
    (Loop::Switch, Watch::Beside("--no-syscalls --sched")),
    (Loop::Switch, Watch::Traced("--no-syscalls --sched")),
    (Loop::Fault, Watch::Nobody),
    (Loop::Fault, Watch::Beside("--no-syscalls --faults")),
    (Loop::Fault, Watch::Traced("--no-syscalls --faults")),
    (Loop::Futex, Watch::Nobody),
    (Loop::Futex, Watch::Traced("")),
    (Loop::Futex, Watch::Traced("--why")),
    (Loop::Epoll, Watch::Nobody),
    (Loop::Epoll, Watch::Traced("-c")),
    (Loop::Epoll, Watch::Traced("")),
    (Loop::Memcpy, Watch::Nobody),
    (Loop::Memcpy, Watch::Traced("")),
    (Loop::Memcpy, Watch::Traced("--sample --freq 999 -k")),
];

pub fn run(mut bench: BenchFlags) -> Result<u8> {
    if bench.floor {
        return under_floor(bench.command);
    } else if let Some(kind) = bench.step {
        let nanos = kind.time(bench.time).context("cannot run the loop")?;
        print(|out| writeln!(out, "{nanos}"))?;
    } else if bench.idle {
        print(|out| writeln!(out))?;
        io::copy(&mut io::stdin(), &mut io::sink())?;
    } else {
        for word in &bench.command {
            let (word, known) = (
                word.to_string_lossy(),
                Loop::value_variants().iter().copied().map(name),
            );
            let unknown = |_| {
                Failure::usage(format!("there is no loop named {word}"))
                    .remedy(Vec::from_iter(known.clone()).join(", "))
                    .suggest(&word, known)
            };
            bench
                .only
                .push(Loop::from_str(&word, true).map_err(unknown)?);
        }
        requirements::privilege()?;
        let costs = measure(&bench)?;
        print(|out| costs::write(&costs, out))?;
    }
    Ok(0)
}

fn under_floor(argv: Vec<OsString>) -> Result<u8> {
    let command = Launch {
        argv,
        ..Launch::default()
    }
    .hold()?;
    let mut object = EbpfObject::load(Config::new_zeroed(), &[], false)?;
    let _attached = [
        object.attach("floor_enter", "sys_enter")?,
        object.attach("floor_exit", "sys_exit")?,
    ];
    Ok(command.release()?.wait()?.code())
}

fn measure(bench: &BenchFlags) -> Result<Vec<Cost>> {
    let mut cases = CASES.to_vec();
    cases.retain(|(kind, _)| bench.only.is_empty() || bench.only.contains(kind));
    // Starting and stopping the processes takes about a third of the time.
    let length = bench.time / (ROUNDS * cases.len() as u32 * 3 / 2);
    let mut runs = vec![Vec::new(); cases.len()];
    for _ in 0..ROUNDS {
        for (&(kind, watch), runs) in cases.iter().zip(&mut runs) {
            runs.push(run_case(kind, watch, length)?);
        }
    }
    let cost = |(&(kind, watch), mut runs): (&(Loop, Watch), Vec<(f64, bool)>)| {
        runs.sort_by(|a, b| a.0.total_cmp(&b.0));
        Cost {
            event: name(kind),
            watched: match watch {
                Watch::Nobody => None,
                Watch::Floor => Some("empty eBPF programs: the floor".to_owned()),
                Watch::Beside(options) => Some(format!("bystander of rtrace {options}")),
                Watch::Traced(options) => Some(format!("rtrace {options}")),
            },
            nanos: runs[runs.len() / 2].0,
            lost: runs.iter().any(|run| run.1),
        }
    };
    Ok(cases.iter().zip(runs).map(cost).collect())
}

fn name(kind: Loop) -> String {
    kind.to_possible_value()
        .map(|value| value.get_name().to_owned())
        .unwrap_or_default()
}

/// Runs one case once. Returns the nanoseconds per step, and whether any events were lost.
fn run_case(kind: Loop, watch: Watch, length: Duration) -> Result<(f64, bool)> {
    let step = format!(
        "--step {} --time {}us",
        name(kind),
        length.as_micros().max(1)
    );
    let tracing = |options| format!("--engine ebpf {options} -o /dev/null");
    let idle = match watch {
        Watch::Beside(options) => Some(start_idle_tracee(&tracing(options))?),
        _ => None,
    };
    let watcher = match watch {
        Watch::Nobody | Watch::Beside(_) => None,
        Watch::Floor => Some("bench --floor".to_owned()),
        Watch::Traced(options) => Some(tracing(options)),
    };
    let ran = start(watcher.as_deref(), &step)?.wait_with_output()?;
    idle.map(Child::wait_with_output).transpose()?;
    let said = String::from_utf8_lossy(&ran.stderr);
    let nanos = String::from_utf8_lossy(&ran.stdout)
        .trim()
        .parse()
        .map_err(|_| failed(&said))?;
    Ok((nanos, said.contains("lost")))
}

/// Starts an idle process under rtrace, and returns once it is being traced. The process exits when
/// its stdin is closed.
fn start_idle_tracee(watcher: &str) -> Result<Child> {
    let mut child = start(Some(watcher), "--idle")?;
    let output = child
        .stdout
        .take()
        .context("the idle process has no stdout")?;
    if BufReader::new(output).read_line(&mut String::new())? == 0 {
        return Err(failed(&String::from_utf8_lossy(
            &child.wait_with_output()?.stderr,
        )));
    }
    Ok(child)
}

/// Starts `rtrace WATCHER -- rtrace bench WORK`, or just `rtrace bench WORK` without a watcher.
fn start(watcher: Option<&str>, work: &str) -> Result<Child> {
    let rtrace = env::current_exe().context("cannot find rtrace's own file")?;
    let mut command = Command::new(&rtrace);
    if let Some(watcher) = watcher {
        command
            .args(watcher.split_whitespace())
            .arg("--")
            .arg(&rtrace);
    }
    command.arg("bench").args(work.split(' '));
    command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    command.spawn().context("cannot start a loop")
}

fn failed(said: &str) -> anyhow::Error {
    match said.trim().trim_start_matches("rtrace: ") {
        "" => anyhow!("a loop ended early"),
        cause => anyhow!("{cause}"),
    }
}
