//! A seccomp profile that was read from a file, and what it would do with a given syscall.

use std::collections::BTreeSet;

use serde_json::{Map, Value};

use rtrace_model::Abi;

#[derive(Debug, Default)]
pub struct SeccompProfile {
    /// The default action, for a syscall that matches no rule. `None` if such a syscall is allowed.
    pub(super) refusal: Option<String>,
    /// The allowed architectures, by their OCI names. `None` allows all.
    pub(super) architectures: Option<BTreeSet<String>>,
    pub(super) rules: Vec<SeccompRule>,
    /// The top-level fields of an OCI profile, other than its rules and architectures.
    pub(super) settings: Map<String, Value>,
    /// The entries of Docker's `archMap`, as they were written.
    pub(super) arch_map: Vec<Value>,
    /// The settings of a systemd unit. `None` for an OCI profile.
    pub(super) unit: Option<UnitSettings>,
}

/// The settings that accompany a unit's `SystemCallFilter=`, spelt as systemd spells them.
#[derive(Debug, Default)]
pub(super) struct UnitSettings {
    /// `SystemCallErrorNumber=`. With `None`, a refused syscall kills the process.
    pub error: Option<String>,
    /// `SystemCallArchitectures=`. An empty set allows all architectures.
    pub architectures: BTreeSet<String>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct SeccompRule {
    pub names: BTreeSet<String>,
    /// The action against these syscalls, or `None` if the rule allows them.
    pub refusal: Option<String>,
    /// Conditions on the arguments. All must hold, unless two test the same argument: then any one
    /// is enough. This is how runc interprets them.
    pub conditions: Vec<Condition>,
    /// Whether Docker would skip this rule on this machine, for a container with no added
    /// capabilities.
    pub is_left_out: bool,
    /// The rule's original JSON, if the rule is more than a list of allowed syscalls.
    pub original: Option<Value>,
    /// Whether rtrace wrote this rule, for syscalls that may be needed although no trace showed
    /// them.
    pub is_for_unseen: bool,
    /// Whether this is the rule that systemd adds implicitly to every allow list.
    pub is_implied: bool,
}

#[derive(Clone, Debug)]
pub(super) struct Condition {
    pub argument: usize,
    pub mask: u64,
    pub holds: fn(&u64, &u64) -> bool,
    pub value: u64,
}

impl SeccompProfile {
    /// Whether any rule has a condition on a syscall's arguments.
    pub(crate) fn has_conditions(&self) -> bool {
        self.rules.iter().any(|rule| !rule.conditions.is_empty())
    }

    /// The action that the profile takes against a syscall, or `None` if it allows the syscall.
    /// Without `arguments`, all conditions are assumed to hold.
    pub fn refusal(&self, abi: Abi, name: &str, arguments: Option<&[u64; 6]>) -> Option<&str> {
        let is_listed = |names: &BTreeSet<String>| names.contains(architecture(abi));
        if !self.architectures.as_ref().is_none_or(is_listed) {
            return Some("killed, for its architecture");
        }
        let is_for_it = |rule: &&SeccompRule| !rule.is_left_out && rule.names.contains(name);
        let mut rules = self.rules.iter().filter(is_for_it);
        let is_met =
            |rule: &&SeccompRule| arguments.is_none_or(|arguments| rule.is_met(abi, arguments));
        let plain = rules.clone().find(|rule| rule.conditions.is_empty());
        let rule = plain.or_else(|| rules.find(is_met));
        rule.map_or(&self.refusal, |rule| &rule.refusal).as_deref()
    }
}

impl SeccompRule {
    fn is_met(&self, abi: Abi, arguments: &[u64; 6]) -> bool {
        let width = u64::MAX >> (64 - 8 * abi.word());
        let holds = |test: &Condition| {
            let argument = arguments[test.argument] & test.mask;
            (test.holds)(&(argument & width), &(test.value & width))
        };
        let tested = self.conditions.iter();
        let tested = tested.fold(0_u8, |set, test| set | 1 << test.argument);
        if (tested.count_ones() as usize) < self.conditions.len() {
            self.conditions.iter().any(holds)
        } else {
            self.conditions.iter().all(holds)
        }
    }
}

/// Checks only that `name` is spelt like a syscall. Unknown names are accepted, as container
/// runtimes accept them, because they may belong to another architecture.
pub(super) fn check_name(name: &str) -> Result<(), String> {
    let is_plain = |byte: u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_');
    if name.is_empty() || !name.bytes().all(is_plain) {
        return Err(format!("{name:?} is not a valid syscall name"));
    }
    Ok(())
}

/// The OCI name of an ABI's architecture.
pub(super) fn architecture(abi: Abi) -> &'static str {
    match abi {
        Abi::X86_64 => "SCMP_ARCH_X86_64",
        Abi::I386 => "SCMP_ARCH_X86",
        Abi::Aarch64 => "SCMP_ARCH_AARCH64",
    }
}
