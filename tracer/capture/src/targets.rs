//! The processes, threads, cgroups and CPUs that a run watches.

use std::{ffi::OsString, path::PathBuf};

use rtrace_kernel::{
    family,
    family::ProcessSet,
    launch::Launch,
    mappings::{MappedCode, mappings_of},
    processes,
};
use rtrace_model::{Notice, Pid, Tid, failure::Failure};

/// The targets that the user named. If there are none, the command is the target.
#[derive(Clone, Debug, Default)]
pub struct Targets {
    pub pids: Vec<Pid>,
    /// Also the processes that descend from `pids` when the run begins.
    pub descendants: bool,
    pub everything: bool,
    pub names: Vec<OsString>,
    pub cgroups: Vec<PathBuf>,
    pub containers: Vec<String>,
    pub follow: Follow,
    /// If not empty, only these threads of `pids` are wanted. Engines may still report others.
    pub threads: Vec<Tid>,
    /// If not empty, only events on these CPUs are wanted. Engines may still report others.
    pub cpus: Vec<u32>,
}

#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub enum Follow {
    #[default]
    Children,
    Threads,
    /// Only the named thread, like strace without `-f`.
    Nothing,
}

impl Targets {
    pub fn is_command(&self) -> bool {
        self.pids.is_empty() && !self.is_system_wide()
    }

    /// The processes that `-p` selects. Fails if a named process does not exist.
    pub fn processes(&self) -> Result<ProcessSet, Failure> {
        let named = self.pids.iter().map(|&id| processes::process_of(id));
        Ok(ProcessSet {
            named: named.collect::<Result<_, _>>()?,
            has_descendants: self.descendants,
        })
    }

    /// The processes that `-p` selects, without those that have exited.
    pub fn running_processes(&self) -> Vec<Pid> {
        let named = self
            .pids
            .iter()
            .filter_map(|&id| processes::process_of(id).ok());
        let set = ProcessSet {
            named: named.collect(),
            has_descendants: self.descendants,
        };
        set.list()
    }

    /// What to tell the user if `-p` names a process whose children will be missed.
    pub fn children_left_out(&self) -> Option<Notice> {
        if self.descendants
            || !self.threads.is_empty()
            || self.is_system_wide()
            || self.follow != Follow::Children
        {
            return None;
        }
        let named = self.processes().ok()?.named;
        let left_out = match family::count_working_descendants(&named) {
            0 => return None,
            1 => "1 process".to_owned(),
            count => format!("{count} processes"),
        };
        let named = Vec::from_iter(named.iter().map(Pid::to_string)).join(", ");
        let message = format!("-p leaves out {left_out} that {named} had started already");
        Some(Notice::new("children_left_out", message).remedy("--descendants"))
    }

    /// The executable mappings that the targets have at this moment.
    pub fn mapped_now(&self) -> impl Iterator<Item = (Pid, MappedCode)> + use<> {
        let pids = match self.is_system_wide() {
            true => Vec::from_iter(processes::all()),
            false => self.running_processes(),
        };
        pids.into_iter().flat_map(|pid| {
            // The leader may have ended before the other threads.
            let threads = processes::threads_of(pid).unwrap_or_default().into_iter();
            let mappings = threads
                .map(|tid| mappings_of(pid, tid))
                .find(|all| !all.is_empty());
            mappings
                .into_iter()
                .flatten()
                .map(move |mapped| (pid, mapped))
        })
    }

    /// A description of the targets, for a title. The text is not escaped.
    pub fn describe(&self, command: Option<&Launch>) -> String {
        let list = |numbers: Vec<String>| numbers.join(",");
        if !self.cpus.is_empty() {
            let rest = Self {
                cpus: Vec::new(),
                ..self.clone()
            };
            let cpus = list(self.cpus.iter().map(u32::to_string).collect());
            return if self.everything {
                format!("CPU {cpus}")
            } else {
                format!("{} on CPU {cpus}", rest.describe(command))
            };
        } else if !self.threads.is_empty() {
            return format!(
                "thread {}",
                list(self.threads.iter().map(Tid::to_string).collect())
            );
        } else if self.everything {
            return "the whole machine".into();
        }
        if let Some(command) = command.filter(|_| self.is_command()) {
            return command.argv.join(" ".as_ref()).display().to_string();
        }
        let others = if self.descendants {
            " and its descendants"
        } else {
            ""
        };
        let pids = self.pids.iter().map(|pid| format!("process {pid}{others}"));
        let names = self.names.iter().map(|name| name.display().to_string());
        let cgroups = self
            .cgroups
            .iter()
            .map(|path| format!("cgroup {}", path.display()));
        let containers = self
            .containers
            .iter()
            .map(|id| format!("container {id:.12}"));
        pids.chain(names)
            .chain(cgroups)
            .chain(containers)
            .collect::<Vec<_>>()
            .join(", ")
    }

    /// Whether a task can become a target without descending from one.
    pub fn is_system_wide(&self) -> bool {
        self.is_endless() || !self.containers.is_empty()
    }

    /// Whether the targets may include a process that reads rtrace's output, without naming it.
    pub(crate) fn may_include_readers(&self) -> bool {
        self.is_system_wide() || self.descendants
    }

    /// Whether more targets may come when all are gone.
    pub fn is_endless(&self) -> bool {
        self.everything || !self.names.is_empty() || !self.cgroups.is_empty()
    }
}
