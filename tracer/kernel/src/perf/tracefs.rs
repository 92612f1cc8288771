//! Reads the ids and formats of tracepoints, which are available only from tracefs.

use std::{fs, path::PathBuf};

use super::pmu::{file_names, read};
use crate::pseudo_fs::PseudoFs;

/// How the names begin of the groups in which rtrace defines its uprobes. They come and go with each
/// run, so they are not listed.
pub(super) const OWN_GROUP: &str = "rtrace_";

pub struct Tracefs {
    events: PathBuf,
    _private_mount: Option<PseudoFs>,
}

impl Tracefs {
    pub fn at(root: impl Into<PathBuf>) -> Option<Self> {
        let events = root.into().join("events");
        fs::read_dir(&events).is_ok().then_some(Self {
            events,
            _private_mount: None,
        })
    }

    pub fn find() -> Option<Self> {
        Self::at("/sys/kernel/tracing").or_else(Self::mount_privately)
    }

    fn mount_privately() -> Option<Self> {
        let mount = PseudoFs::mount("tracefs")?;
        Some(Self {
            events: Self::at(mount.root())?.events,
            _private_mount: Some(mount),
        })
    }

    /// `system:name` of every tracepoint in the systems that `wanted` accepts.
    pub fn names(&self, wanted: impl Fn(&str) -> bool) -> Vec<String> {
        let wanted = |name: &str| !name.starts_with(OWN_GROUP) && wanted(name);
        let mut names = Vec::new();
        for system in file_names(&self.events).iter().filter(|name| wanted(name)) {
            let mut events = file_names(&self.events.join(system));
            events.retain(|name| name != "enable" && name != "filter");
            names.extend(events.iter().map(|name| format!("{system}:{name}")));
        }
        names
    }

    pub fn format(&self, name: &str) -> Option<String> {
        read(&self.events.join(name.replacen(':', "/", 1)).join("format"))
    }

    pub fn id(&self, name: &str) -> Option<u64> {
        let folder = self.events.join(name.replacen(':', "/", 1));
        read(&folder.join("id"))?.parse().ok()
    }
}
