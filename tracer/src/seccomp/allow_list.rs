//! The profile that is being made: what runs needed, what earlier profiles allowed, and what no
//! trace is sure to show.

use std::collections::BTreeSet;

use serde_json::{Map, Value};

use super::{Needs, SeccompProfile, oci, systemd};
use crate::failure::Failure;

/// A run that was killed never exits, and one that got no signal never returns from it or restarts
/// a call. The clocks need no call where the vDSO can read them, but do on other machines.
const ALWAYS: &str = "execve exit exit_group restart_syscall rt_sigreturn \
    clock_getres clock_gettime gettimeofday time";
/// What runc calls between loading the filter and its exec, as traced in version 1.1.5.
const RUNC: &str = "close epoll_ctl fstatfs futex getdents64 getpid openat write";
/// What Go's scheduler and allocator may call on that thread at any time.
const GO: &str = "epoll_pwait madvise mmap nanosleep rt_sigprocmask sched_yield tgkill";
/// Without `noNewPrivileges`, runc must load the filter before it changes user and drops its
/// capabilities.
const PRIVILEGED_RUNC: &str = "capget capset chdir faccessat2 fchown fcntl fstat getcwd getppid \
    newfstatat prctl read setgid setgroups setuid";

/// Which calls to allow for the runtime that starts a container.
#[derive(clap::ValueEnum, Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Runtime {
    /// None: the program loads the filter itself
    None,
    /// The few that runc needs for a container with no-new-privileges
    NoNewPrivileges,
    /// Also those with which it changes user and drops capabilities
    All,
}

pub struct AllowList {
    runtime: Runtime,
    pub(super) names: BTreeSet<String>,
    /// What merged units allow without naming it.
    pub(super) implied: BTreeSet<String>,
    /// By their OCI names.
    pub(super) architectures: BTreeSet<String>,
    /// Those of the first OCI profile that was merged.
    pub(super) settings: Option<Map<String, Value>>,
    /// Merged rules that have conditions or other actions, as they were written.
    pub(super) special_rules: Vec<Value>,
}

fn unseen_under(runtime: Runtime) -> BTreeSet<String> {
    let lists = match runtime {
        Runtime::None => &[ALWAYS][..],
        Runtime::NoNewPrivileges => &[ALWAYS, RUNC, GO],
        Runtime::All => &[ALWAYS, RUNC, GO, PRIVILEGED_RUNC],
    };
    let names = lists.iter().flat_map(|list| list.split_whitespace());
    names.map(str::to_owned).collect()
}

impl AllowList {
    pub fn new(runtime: Runtime) -> Self {
        Self {
            runtime,
            names: BTreeSet::new(),
            implied: BTreeSet::new(),
            architectures: BTreeSet::new(),
            settings: None,
            special_rules: Vec::new(),
        }
    }

    pub fn merge(&mut self, profile: SeccompProfile) -> Result<(), Failure> {
        if profile.refusal.is_none() {
            let failure = Failure::new("it allows whatever it does not name");
            return Err(failure.remedy("--check, or a profile that lists what it allows"));
        }
        let native = || [oci::architecture(crate::model::Abi::NATIVE).to_owned()].into();
        self.architectures
            .extend(profile.architectures.unwrap_or_else(native));
        if !profile.settings.is_empty() {
            self.settings.get_or_insert(profile.settings);
        }
        for rule in profile.rules {
            match rule.original {
                Some(original) if self.special_rules.contains(&original) => {}
                Some(original) => self.special_rules.push(original),
                None if rule.is_implied => self.implied.extend(rule.names),
                // Ours are added anew, for this runtime. What a person put among them stays.
                None if rule.is_ours => {
                    self.names.extend(&rule.names - &unseen_under(Runtime::All))
                }
                None => self.names.extend(rule.names),
            }
        }
        Ok(())
    }

    pub fn add(&mut self, needs: &Needs<'_>) {
        for (abi, name) in needs.names() {
            self.architectures.insert(oci::architecture(abi).to_owned());
            self.names.insert(name.to_owned());
        }
    }

    /// Takes the calls that are now allowed outright from the special rules, and returns them.
    pub fn settle(&mut self) -> BTreeSet<String> {
        let allowed = &self.names | &self.unseen();
        let mut widened = BTreeSet::new();
        let lists = self.special_rules.iter_mut();
        for names in lists.filter_map(|rule| rule["names"].as_array_mut()) {
            let is_allowed =
                |name: &mut Value| name.as_str().is_some_and(|name| allowed.contains(name));
            let taken = names.extract_if(.., is_allowed);
            widened.extend(taken.filter_map(|name| name.as_str().map(str::to_owned)));
        }
        widened
    }

    /// What is allowed although no run made it.
    pub(super) fn unseen(&self) -> BTreeSet<String> {
        &unseen_under(self.runtime) - &self.names
    }

    /// Whether it has rules that only OCI can express.
    pub fn has_special_rules(&self) -> bool {
        !self.special_rules.is_empty()
    }

    pub fn to_oci(&self) -> String {
        oci::write(self)
    }

    pub fn to_systemd(&self) -> String {
        systemd::write(self)
    }
}
