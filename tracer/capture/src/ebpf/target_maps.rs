//! Turns the targets that the user named into entries of the eBPF maps that select tasks.

use std::os::unix::ffi::OsStrExt;

use anyhow::{Context, Result};
use rtrace_ebpf::control::{NAME_SEED, hash_name_byte, role};

use crate::{Follow, Targets};
use rtrace_kernel::{
    cgroups,
    ebpf::{EbpfMap, EbpfObject},
    family::ProcessSet,
    launch::HeldCommand,
    processes,
    processes::{COMM_LEN, OutputReaders},
};
use rtrace_model::{Pid, failure::Failure};

/// Map entries reserved for the processes that read rtrace's output.
const READERS: usize = 256;
/// Map entries reserved for new descendants, on top of twice the number at load time.
const NEW_DESCENDANTS: usize = 4096;

pub struct TargetKeys {
    roles: Vec<(Pid, u8)>,
    names: Vec<u64>,
    cgroups: Vec<u64>,
    processes: ProcessSet,
}

/// The eBPF maps that select tasks, once filled.
pub struct TargetMaps {
    roles: EbpfMap<u32, u8>,
    /// The maps of names and cgroups, kept open for a program that is loaded later.
    _sets: [EbpfMap<u64, u8>; 2],
    /// The targets named by id. They are not hidden, even if they read the output.
    named: Vec<Pid>,
    processes: ProcessSet,
    hidden: Vec<Pid>,
}

impl TargetKeys {
    pub fn new(targets: &Targets, command: Option<&HeldCommand>) -> Result<Self> {
        let own = Pid(std::process::id());
        let mut roles = Vec::new();
        for &id in &targets.pids {
            let process = processes::process_of(id)?;
            if process == own {
                return Err(Failure::usage(format!(
                    "cannot attach to {id}: that is rtrace itself"
                ))
                .into());
            }
            roles.push((
                if targets.follow == Follow::Nothing {
                    id
                } else {
                    process
                },
                role::TRACED,
            ));
        }
        for name in targets.names.iter().filter(|name| name.len() > COMM_LEN) {
            roles.extend(
                processes::with_long_name(name)
                    .into_iter()
                    .map(|pid| (pid, role::TRACED)),
            );
        }
        if targets.is_command() || targets.everything {
            roles.extend(command.map(|it| (it.pid(), role::LAUNCHED)));
        }
        if targets.is_system_wide() {
            let witness = command.and_then(HeldCommand::witness_pid);
            roles.extend(
                [own]
                    .into_iter()
                    .chain(witness)
                    .map(|pid| (pid, role::HIDDEN)),
            );
        }
        let named = targets.cgroups.iter().map(|name| cgroups::find(name));
        let containers = targets
            .containers
            .iter()
            .map(|id| cgroups::of_container(id));
        let hash = |name: &std::ffi::OsString| {
            name.as_bytes()
                .iter()
                .copied()
                .fold(NAME_SEED, hash_name_byte)
        };
        Ok(Self {
            roles,
            processes: targets.processes()?,
            names: targets.names.iter().map(hash).collect(),
            cgroups: named
                .chain(containers)
                .map(|folder| cgroups::id(&folder?))
                .collect::<Result<_>>()?,
        })
    }

    pub fn sizes(&self) -> [(String, u32); 3] {
        let descendants = match self.processes.has_descendants {
            true => 2 * self.processes.list().len() + NEW_DESCENDANTS,
            false => 0,
        };
        [
            ("CHOSEN", self.roles.len() + READERS + descendants),
            ("NAMES", self.names.len()),
            ("CGROUPS", self.cgroups.len()),
        ]
        .map(|(name, size)| (name.to_owned(), size.max(1) as u32))
    }

    pub fn fill_maps(self, object: &mut EbpfObject) -> Result<TargetMaps> {
        let mut set = |name, keys: &[u64]| {
            let mut set = EbpfMap::new(object.take_map(name)?)?;
            keys.iter().try_for_each(|key| set.insert(*key, 1))?;
            anyhow::Ok(set)
        };
        let sets = [set("NAMES", &self.names)?, set("CGROUPS", &self.cgroups)?];
        let mut roles = EbpfMap::new(object.take_map("CHOSEN")?)?;
        self.roles
            .iter()
            .try_for_each(|(pid, role)| roles.insert(pid.0, *role))?;
        Ok(TargetMaps {
            roles,
            _sets: sets,
            processes: self.processes,
            hidden: Vec::new(),
            named: self.roles.into_iter().map(|(pid, _)| pid).collect(),
        })
    }
}

impl TargetMaps {
    /// Adds the processes that `--descendants` asks for, and returns whether any was new.
    pub fn add_descendants(&mut self) -> Result<bool> {
        let mut new = self.processes.descendants(&self.hidden);
        new.retain(|pid| self.roles.get(pid.0).is_none());
        new.iter()
            .try_for_each(|pid| self.roles.insert(pid.0, role::TRACED))
            .context("cannot attach: too many descendants started while attaching")?;
        Ok(!new.is_empty())
    }

    pub fn hide(&mut self, readers: &OutputReaders) -> Result<()> {
        self.hidden.extend(&readers.pipeline);
        let terminals = readers.terminals.iter().map(|pid| (pid, role::HIDDEN));
        let pipeline = readers
            .pipeline
            .iter()
            .map(|pid| (pid, role::HIDDEN_FAMILY));
        let hidden = terminals
            .chain(pipeline)
            .filter(|(pid, _)| !self.named.contains(pid));
        hidden
            .take(READERS)
            .try_for_each(|(pid, role)| self.roles.insert(pid.0, role))
    }
}
