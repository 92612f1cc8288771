//! A profile that was read from a file, and what it would do with a call.

use std::collections::BTreeSet;

use serde_json::{Map, Value};

use rtrace_model::Abi;

#[derive(Debug, Default)]
pub struct SeccompProfile {
    /// What happens to a call that no rule is for: `None` if it is allowed.
    pub(super) refusal: Option<String>,
    /// By their OCI names. `None` for all.
    pub(super) architectures: Option<BTreeSet<String>>,
    pub(super) rules: Vec<SeccompRule>,
    /// The members of an OCI profile, other than its rules and architectures.
    pub(super) settings: Map<String, Value>,
    /// The entries of Docker's `archMap`, as they were written.
    pub(super) arch_map: Vec<Value>,
    /// Only a systemd unit has these.
    pub(super) unit: Option<UnitSettings>,
}

/// What goes with a unit's `SystemCallFilter=`, in systemd's words.
#[derive(Debug, Default)]
pub(super) struct UnitSettings {
    /// `None` kills.
    pub error: Option<String>,
    /// Empty for all.
    pub architectures: BTreeSet<String>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct SeccompRule {
    pub names: BTreeSet<String>,
    pub refusal: Option<String>,
    /// All must hold, or any one if two are on the same argument: that is how runc reads them.
    pub conditions: Vec<Condition>,
    /// Docker leaves it out on this machine, for a container with no added capabilities.
    pub is_left_out: bool,
    /// As it was written, if it is more than a list of allowed calls.
    pub original: Option<Value>,
    /// rtrace wrote it, for the calls that no run is sure to show.
    pub is_for_unseen: bool,
    /// systemd adds it to every list.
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
    /// Whether it looks at any call's arguments.
    pub fn has_conditions(&self) -> bool {
        self.rules.iter().any(|rule| !rule.conditions.is_empty())
    }

    /// What it does to a call, unless it allows it. With no `arguments`, conditions are met.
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

/// A name that no table has is let through, as runtimes do: it may be another architecture's.
pub(super) fn check_name(name: &str) -> Result<(), String> {
    let is_plain = |byte: u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_');
    if name.is_empty() || !name.bytes().all(is_plain) {
        return Err(format!("{name:?} is no syscall's name"));
    }
    Ok(())
}

/// The name that OCI has for it.
pub(super) fn architecture(abi: Abi) -> &'static str {
    match abi {
        Abi::X86_64 => "SCMP_ARCH_X86_64",
        Abi::I386 => "SCMP_ARCH_X86",
        Abi::Aarch64 => "SCMP_ARCH_AARCH64",
    }
}
