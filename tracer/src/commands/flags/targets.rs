//! The flags that choose which processes, threads and CPUs to observe.

use std::{ffi::OsString, path::PathBuf};

use super::values::{self, Pids};
use rtrace_capture::{Follow, Targets};
use rtrace_kernel::{
    perf::{online_cpus, parse_ranges},
    processes::process_of,
};
use rtrace_model::{Tid, failure::Failure};

#[derive(clap::Args, Debug, Default)]
#[command(next_help_heading = "Targets", about = None, long_about = None)]
pub struct TargetFlags {
    /// Attach to running processes and all their threads. Takes a list, or may be repeated
    #[arg(short = 'p', long = "attach", value_name = "PID", value_parser = values::pids, alias = "pid")]
    pids: Vec<Pids>,
    /// With -p, also attach to existing child processes and their descendants
    #[arg(long, requires = "pids")]
    descendants: bool,
    /// Attach to every process, except rtrace and the processes that read its output
    #[arg(short = 'a', long = "all")]
    everything: bool,
    /// Attach to every process with this name, including those that start later
    #[arg(long = "comm", value_name = "NAME", value_parser = name)]
    names: Vec<OsString>,
    /// Attach to every process in this cgroup and the cgroups below it
    #[arg(long = "cgroup", value_name = "PATH")]
    cgroups: Vec<PathBuf>,
    /// Attach to every process in the container with this id, or id prefix
    #[arg(long = "container", value_name = "ID", value_parser = container)]
    containers: Vec<String>,
    /// Do not follow child processes
    #[arg(long)]
    no_follow: bool,
}

impl TargetFlags {
    pub fn settle(self) -> Targets {
        Targets {
            pids: self.pids.into_iter().flat_map(|pids| pids.0).collect(),
            descendants: self.descendants,
            everything: self.everything,
            names: self.names,
            cgroups: self.cgroups,
            containers: self.containers,
            follow: if self.no_follow {
                Follow::Threads
            } else {
                Follow::Children
            },
            ..Targets::default()
        }
    }
}

/// perf's `-t` and `-C`, which narrow the targets to some threads or CPUs.
#[derive(clap::Args, Debug)]
#[command(next_help_heading = "Targets", about = None, long_about = None)]
pub struct ThreadAndCpuFlags {
    /// Attach to only these running threads. Takes a list, or may be repeated
    #[arg(short = 't', long = "tid", value_name = "TID", value_parser = values::pids)]
    tids: Vec<Pids>,
    /// Observe only these CPUs, such as 0-3,8. Without -p or -t, observe everything that runs on
    /// them
    #[arg(short = 'C', long = "cpu", value_name = "CPUS")]
    cpus: Option<String>,
}

impl ThreadAndCpuFlags {
    pub fn narrow(self, targets: Targets) -> Result<Targets, Failure> {
        let tids = Vec::from_iter(self.tids.into_iter().flat_map(|tids| tids.0));
        if !tids.is_empty() && !targets.is_command() {
            return Err(Failure::usage("-t cannot be combined with another target")
                .remedy("-p for whole processes"));
        }
        let online = online_cpus().unwrap_or_default();
        let cpus = |list: String| {
            let cpus = parse_ranges(&list)
                .filter(|cpus| !cpus.is_empty() && cpus.iter().all(|cpu| online.contains(cpu)));
            cpus.ok_or_else(|| {
                Failure::usage(format!("-C {list} is not a list of online CPUs"))
                    .remedy(format!("-C 0-{}", online.last().unwrap_or(&0)))
            })
        };
        let mut targets = Targets {
            threads: tids.iter().map(|id| Tid(id.0)).collect(),
            cpus: self.cpus.map(cpus).transpose()?.unwrap_or_default(),
            ..targets
        };
        for tid in tids {
            targets.pids.push(process_of(tid)?);
        }
        if !targets.threads.is_empty() {
            targets.pids.sort_unstable();
            targets.pids.dedup();
        }
        targets.cpus.sort_unstable();
        targets.cpus.dedup();
        targets.everything |= !targets.cpus.is_empty() && targets.is_command();
        Ok(targets)
    }
}

fn name(text: &str) -> Result<OsString, &'static str> {
    if text.is_empty() {
        Err("the name is empty")
    } else {
        Ok(text.into())
    }
}

fn container(text: &str) -> Result<String, &'static str> {
    // Kubernetes prints ids as `containerd://ID`.
    let id = text.rsplit("://").next().unwrap_or(text).trim();
    if id.is_empty() || !id.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        return Err("expected a container id, in hex; try: docker ps, podman ps or crictl ps");
    }
    Ok(id.to_owned())
}
