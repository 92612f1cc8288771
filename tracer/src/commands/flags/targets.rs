//! The flags that say whom to watch.

use std::{ffi::OsString, path::PathBuf};

use super::values::{self, Pids};
use rtrace_capture::{Follow, Targets};
use rtrace_kernel::{
    perf::{online_cpus, parse_ranges},
    processes::process_of,
};
use rtrace_model::{Tid, failure::Failure};

#[derive(clap::Args, Debug, Default)]
#[command(next_help_heading = "Whom", about = None, long_about = None)]
pub struct TargetFlags {
    /// Running processes, with all their threads; a list, or repeated
    #[arg(short = 'p', long = "attach", value_name = "PID", value_parser = values::pids, alias = "pid")]
    pids: Vec<Pids>,
    /// With -p: also the children that exist already, and theirs
    #[arg(long, requires = "pids")]
    descendants: bool,
    /// Every process but rtrace and what reads its output
    #[arg(short = 'a', long = "all")]
    everything: bool,
    /// Processes with this name, now and later
    #[arg(long = "comm", value_name = "NAME", value_parser = name)]
    names: Vec<OsString>,
    /// A cgroup and those below it
    #[arg(long = "cgroup", value_name = "PATH")]
    cgroups: Vec<PathBuf>,
    /// A container, by its id or the start of it
    #[arg(long = "container", value_name = "ID", value_parser = container)]
    containers: Vec<String>,
    /// Leave out child processes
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

/// Parts of the targets, as perf has them.
#[derive(clap::Args, Debug)]
#[command(next_help_heading = "Whom", about = None, long_about = None)]
pub struct PartFlags {
    /// Only these running threads; a list, or repeated
    #[arg(short = 't', long = "tid", value_name = "TID", value_parser = values::pids)]
    tids: Vec<Pids>,
    /// Only these CPUs, as in 0-3,8. Without -p or -t it is all that runs on them
    #[arg(short = 'C', long = "cpu", value_name = "CPUS")]
    cpus: Option<String>,
}

impl PartFlags {
    pub fn narrow(self, targets: Targets) -> Result<Targets, Failure> {
        let tids = Vec::from_iter(self.tids.into_iter().flat_map(|tids| tids.0));
        if !tids.is_empty() && !targets.is_command() {
            return Err(
                Failure::usage("-t goes with no other target").remedy("-p for whole processes")
            );
        }
        let online = online_cpus().unwrap_or_default();
        let cpus = |list: String| {
            let cpus = parse_ranges(&list)
                .filter(|cpus| !cpus.is_empty() && cpus.iter().all(|cpu| online.contains(cpu)));
            cpus.ok_or_else(|| {
                Failure::usage(format!("-C {list} is no list of CPUs that are online"))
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
        Err("it is empty")
    } else {
        Ok(text.into())
    }
}

fn container(text: &str) -> Result<String, &'static str> {
    // Kubernetes gives ids as `containerd://ID`.
    let id = text.rsplit("://").next().unwrap_or(text).trim();
    if id.is_empty() || !id.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        return Err("a container's id is in hex; try: docker ps, podman ps or crictl ps");
    }
    Ok(id.to_owned())
}
