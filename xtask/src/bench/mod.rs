//! Measures the overhead of rtrace and of other tracers. Each figure is a median of interleaved
//! runs, and only figures within one row can be compared.

mod measure;
mod rows;
mod running;
mod setup;
mod table;
mod tracer;
mod work;

use self::setup::Bench;
use crate::binaries::{self, Arch};
use crate::install;
use crate::shell::{self, Run};
use anyhow::{Context, Result, ensure};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

const PACKAGES: &[&str] = &[
    "bpftrace",
    "heaptrack",
    "linux-perf",
    "make",
    "nginx-light",
    "openssl",
    "perl",
    "redis-tools",
    "wrk",
];

#[derive(clap::Args)]
pub struct Options {
    /// Multiply the size of every workload by this factor
    #[arg(long, default_value_t = 1.0)]
    scale: f64,
    /// The number of timed runs; each figure is their median
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    runs: u16,
    /// Leave out strace, perf, bpftrace, heaptrack and py-spy
    #[arg(long)]
    no_peers: bool,
    /// Measure this binary instead of a fresh release build
    #[arg(long, value_name = "FILE")]
    rtrace: Option<PathBuf>,
    /// Measure only these rows [default: all]
    rows: Vec<String>,
}

pub fn run(options: &Options) -> Result<()> {
    let mut rows = rows::all();
    let names: Vec<_> = rows.iter().map(|row| row.name).collect();
    for name in &options.rows {
        ensure!(
            names.contains(&name.as_str()),
            "there is no row called {name}; the rows are: {}",
            names.join(" ")
        );
    }
    rows.retain(|row| options.rows.is_empty() || options.rows.iter().any(|name| name == row.name));
    let Ok(rtrace) = env::var("BENCH_RTRACE") else {
        return restart_as_root(options);
    };
    // perf and bpftrace need tracefs. The mount is private, since this process was started under
    // `unshare --mount`.
    if !Path::new("/sys/kernel/tracing/events").exists() {
        Command::new("mount")
            .args(["-t", "tracefs", "tracefs", "/sys/kernel/tracing"])
            .run()?;
    }
    let bench = Bench {
        rtrace,
        strace: env::var("BENCH_STRACE")?,
        py_spy: env::var("BENCH_PY_SPY")?,
        programs: env::var("BENCH_PROGRAMS")?,
        folder: tempfile::tempdir()?,
        scale: options.scale,
    };
    println!("{}; medians of {} runs", machine()?, options.runs);
    for mut row in rows {
        row.tracers
            .retain(|tracer| !(options.no_peers && tracer.is_peer));
        let figures = measure::row(&bench, &row, options.runs);
        table::print(
            &row,
            &figures.with_context(|| format!("in the row {}", row.name))?,
        );
    }
    Ok(())
}

/// Builds and installs as the user, then re-executes xtask as root, so that no measurement includes
/// sudo's time.
fn restart_as_root(options: &Options) -> Result<()> {
    install::debian(PACKAGES)?;
    let peer = |name, version| match options.no_peers {
        true => anyhow::Ok(PathBuf::new()),
        false => Ok(install::conda(&format!("{name}={version}"))?.join(name)),
    };
    let error = shell::as_root("unshare")
        .arg("--mount")
        .arg(env::current_exe()?)
        .args(env::args_os().skip(1))
        .env(
            "BENCH_RTRACE",
            binaries::chosen_or_release(options.rtrace.as_deref())?,
        )
        .env("BENCH_STRACE", peer("strace", "7.2")?)
        .env("BENCH_PY_SPY", peer("py-spy", "0.4")?)
        .env("BENCH_PROGRAMS", binaries::programs(Arch::HOST)?)
        .env_remove("LD_LIBRARY_PATH")
        .exec();
    Err(error).context("cannot run unshare as root")
}

fn machine() -> Result<String> {
    let cpus = fs::read_to_string("/proc/cpuinfo")?;
    let model = cpus
        .lines()
        .find_map(|line| line.strip_prefix("model name\t: "));
    let kernel = fs::read_to_string("/proc/sys/kernel/osrelease")?;
    let count = std::thread::available_parallelism()?;
    Ok(format!(
        "{count} × {}, Linux {}",
        model.unwrap_or("CPU"),
        kernel.trim()
    ))
}
