//! The checks of `rtrace doctor`: what this machine allows, found by trying. No setting is changed.

use std::{
    fs::{self, File},
    io::{BufRead, BufReader},
};

use anyhow::{Context, Result};

use super::{
    bugs,
    ebpf::requirements,
    perf::{Catalog, PerfEventBuilder, UprobeEvents, UprobePmu, paranoid_level},
};
use rtrace_model::failure::Failure;

/// The name of a check, and either what it found or what is wrong.
pub type CheckResult = (&'static str, Result<String>);

pub fn for_tracing() -> Vec<CheckResult> {
    let release = requirements::release();
    let finding = |name, found: Result<String, Failure>| (name, found.map_err(Into::into));
    vec![
        finding(
            "kernel",
            requirements::features().map(|()| format!("Linux {release}")),
        ),
        finding(
            "BTF",
            requirements::btf().map(|_| requirements::BTF_PATH.into()),
        ),
        finding(
            "privilege",
            requirements::privilege().map(|()| "CAP_BPF and CAP_PERFMON".into()),
        ),
        finding(
            "lockdown",
            lockdown(fs::read_to_string("/sys/kernel/security/lockdown").ok()),
        ),
    ]
}

pub fn for_profiling(sampling: Result<String>) -> Vec<CheckResult> {
    vec![
        (
            "kernel fixes",
            bugs::check()
                .map(|()| "all that rtrace needs".into())
                .map_err(Into::into),
        ),
        ("perf_event_paranoid", check_paranoid_level()),
        ("PMU", pmu()),
        ("sampling", sampling),
        ("tracepoints", tracepoints()),
        ("probes", probes()),
        ("kernel symbols", kernel_symbols()),
    ]
}

/// `modes` lists the lockdown modes, with the active one in brackets.
fn lockdown(modes: Option<String>) -> Result<String, Failure> {
    match modes
        .as_deref()
        .and_then(|modes| modes.split(['[', ']']).nth(1))
    {
        None => Ok("not shown in /sys/kernel/security".into()),
        Some("confidentiality") => Err(Failure::new(
            "confidentiality, which forbids reading the kernel's memory",
        )
        .remedy("booting with lockdown=integrity")),
        Some(mode) => Ok(mode.into()),
    }
}

fn check_paranoid_level() -> Result<String> {
    let level = paranoid_level().context("this kernel has no perf events, or /proc is missing")?;
    let clock = Catalog::system().parse_one("cpu-clock")?;
    let whole_cpu = PerfEventBuilder::new(&clock).cpu(rustix::thread::sched_getcpu() as u32);
    match whole_cpu.open() {
        Ok(_) => Ok(format!("{level}, which does not limit you")),
        Err(refusal) if refusal.is_forbidden() && level > 0 => {
            let allowed = match level {
                1 => "only your own processes",
                2 => "only your own processes, in user mode",
                _ => "at most your own processes, in user mode",
            };
            let failure = Failure::new(format!("{level}: you may watch {allowed}"));
            Err(failure
                .remedy(refusal.remedy.unwrap_or_else(|| "sudo".into()))
                .into())
        }
        Err(refusal) => Err(refusal.into()),
    }
}

fn pmu() -> Result<String> {
    let name = Catalog::system().core_pmu().map(str::to_owned);
    Ok(name.ok_or_else(|| {
        Failure::new("none, so cycles, instructions and cache misses cannot be counted")
            .remedy("in a virtual machine, turning on its virtual PMU")
    })?)
}

fn tracepoints() -> Result<String> {
    Ok(format!(
        "{} can be named",
        Catalog::system().tracepoint_names()?.len()
    ))
}

fn probes() -> Result<String> {
    requirements::privilege()?;
    if UprobeEvents::is_available() {
        return Ok("--func, --usdt and --heap work, and new processes inherit their probes".into());
    }
    UprobePmu::find()?;
    Ok("--func, --usdt and --heap work, but without tracefs they miss the start of a child".into())
}

fn kernel_symbols() -> Result<String> {
    let symbols =
        BufReader::new(File::open("/proc/kallsyms").context("cannot read /proc/kallsyms")?);
    // Hidden addresses read as 0. The per-CPU variables at the start of the file can be at 0
    // anyway, so look at the first function.
    let mut functions = symbols
        .lines()
        .map_while(Result::ok)
        .filter(|line| line.contains(" T "));
    match functions.next() {
        Some(line) if !line.trim_start_matches('0').starts_with(' ') => Ok("/proc/kallsyms".into()),
        _ => Err(
            Failure::new("their addresses are hidden, so kernel frames have no names")
                .remedy("sudo, with sysctl kernel.kptr_restrict=1 or 0")
                .into(),
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::lockdown;

    #[test]
    fn only_confidentiality_stops_tracing() {
        assert_eq!(
            lockdown(Some("none [integrity] confidentiality\n".into())).unwrap(),
            "integrity"
        );
        assert!(lockdown(Some("none integrity [confidentiality]\n".into())).is_err());
    }
}
