//! Whom a run watches.

use std::{ffi::OsString, path::PathBuf};

use crate::{kernel::launch::Launch, model::Pid};

/// With none of these, the command is the target.
#[derive(Clone, Debug, Default)]
pub struct Targets {
    pub pids: Vec<Pid>,
    pub everything: bool,
    pub names: Vec<OsString>,
    pub cgroups: Vec<PathBuf>,
    pub containers: Vec<String>,
    pub follow: Follow,
}

#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub enum Follow {
    #[default]
    Children,
    Threads,
    /// As strace does without `-f`.
    Nothing,
}

impl Targets {
    pub fn is_command(&self) -> bool {
        self.pids.is_empty() && !self.is_system_wide()
    }

    /// The targets in words, for a title. Not escaped.
    pub fn describe(&self, command: Option<&Launch>) -> String {
        if self.everything {
            return "the whole machine".into();
        }
        if let Some(command) = command.filter(|_| self.is_command()) {
            return command.argv.join(" ".as_ref()).display().to_string();
        }
        let pids = self.pids.iter().map(|pid| format!("process {pid}"));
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

    /// Whether tasks can become targets that descend from none.
    pub fn is_system_wide(&self) -> bool {
        self.is_endless() || !self.containers.is_empty()
    }

    /// Whether more targets may come when all are gone.
    pub fn is_endless(&self) -> bool {
        self.everything || !self.names.is_empty() || !self.cgroups.is_empty()
    }
}
