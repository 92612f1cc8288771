//! The profile being built: the union of merged profiles, the syscalls that traced runs made, and
//! the syscalls that a program may need although no trace showed them (the *unseen* calls).
//!
//! A *special rule* is one that does more than allow its syscalls: it has conditions on arguments
//! or on the container, or a different action. A syscall is removed from its special rules only if
//! they would refuse it in a run, or if another profile allows it unconditionally.

use std::collections::BTreeSet;

use serde_json::{Map, Value, json};

use super::{
    needs::SandboxNeeds,
    profile::{SeccompProfile, SeccompRule, UnitSettings, architecture},
    runtime::RuntimeCalls,
};
use rtrace_model::{Abi, failure::Failure};

#[derive(Default)]
pub struct AllowList {
    /// Syscalls that are allowed unconditionally, by a merged profile or because a run made them.
    pub(super) names: BTreeSet<String>,
    /// Syscalls that merged systemd units allow implicitly, through the `@default` group.
    pub(super) implied: BTreeSet<String>,
    /// Syscalls that are allowed although no run made them.
    pub(super) unseen: BTreeSet<String>,
    /// The allowed architectures, by their OCI names.
    pub(super) architectures: BTreeSet<String>,
    pub(super) arch_map: Vec<Value>,
    /// The top-level settings of the first OCI profile that was merged.
    pub(super) settings: Option<Map<String, Value>>,
    /// The error number of the first merged systemd unit, and the architectures of all merged
    /// units.
    pub(super) unit: Option<UnitSettings>,
    /// The special rules in their original order, because the earlier of two rules for a syscall
    /// wins.
    pub(super) special_rules: Vec<SeccompRule>,
    has_merged: bool,
    /// The syscalls in the merged profiles' rule for unseen calls, which rtrace wrote. `None` if no
    /// profile has that rule.
    merged_unseen: Option<BTreeSet<String>>,
}

/// How a profile differs from those that were merged into it.
#[derive(Default)]
pub struct MergeChanges {
    /// Calls that a run made, and that no rule named.
    pub added: BTreeSet<String>,
    /// Calls that no rule named, and that were added for the container runtime, signals and clocks.
    pub added_unseen: BTreeSet<String>,
    /// Architectures that were added, by their OCI names.
    pub added_architectures: BTreeSet<String>,
    /// Calls that were removed from special rules, because those would have refused them in a run.
    pub widened_for_run: BTreeSet<String>,
    /// Calls that were removed from special rules, because another profile allows them
    /// unconditionally.
    pub widened_for_profile: BTreeSet<String>,
    /// Calls that the runtime may need, and that a special rule may still refuse.
    pub withheld: BTreeSet<String>,
    /// Whether a run called `clone3`, which is still refused so that programs fall back to `clone`.
    pub keeps_clone3_out: bool,
}

impl AllowList {
    pub fn merge(&mut self, profile: SeccompProfile) -> Result<(), Failure> {
        if profile.refusal.is_none() {
            let failure =
                Failure::new("it is a deny list: it allows every syscall that it does not name");
            return Err(failure.remedy("--check, or a profile that lists what it allows"));
        }
        self.has_merged = true;
        let native = || [architecture(Abi::NATIVE).to_owned()].into();
        self.architectures
            .extend(profile.architectures.unwrap_or_else(native));
        self.arch_map.extend(profile.arch_map);
        if !profile.settings.is_empty() {
            self.settings.get_or_insert(profile.settings);
        }
        match (&mut self.unit, profile.unit) {
            (Some(ours), Some(unit)) if unit.architectures.is_empty() => ours.architectures.clear(),
            (Some(ours), Some(unit)) if !ours.architectures.is_empty() => {
                ours.architectures.extend(unit.architectures);
            }
            (Some(_), _) => {}
            (ours @ None, unit) => *ours = unit,
        }
        let special = special_names(&profile.rules);
        for rule in profile.rules {
            if rule.original.is_some() {
                self.keep(rule);
                continue;
            }
            // A syscall that has both a plain and a special rule keeps both, in their original
            // order.
            let (shared, names) = (&rule.names & &special, &rule.names - &special);
            if !shared.is_empty() {
                self.keep(SeccompRule {
                    original: Some(json!({ "names": shared, "action": "SCMP_ACT_ALLOW" })),
                    names: shared,
                    ..SeccompRule::default()
                });
            }
            if rule.is_implied {
                self.implied.extend(names);
            } else if rule.is_for_unseen {
                // Names that the user added to rtrace's rule by hand stay allowed, whatever
                // `--runtime-calls` says.
                let ours = RuntimeCalls::All.names();
                self.names.extend(&names - &ours);
                let unseen = self.merged_unseen.get_or_insert_default();
                unseen.extend(&names & &ours);
            } else {
                self.names.extend(names);
            }
        }
        Ok(())
    }

    fn keep(&mut self, rule: SeccompRule) {
        let mut kept = self.special_rules.iter();
        if !kept.any(|kept| kept.original == rule.original) {
            self.special_rules.push(rule);
        }
    }

    /// The merged rules as a profile, for finding which of a run's syscalls they refuse. `None` if
    /// nothing was merged. The profile accepts every architecture, because a missing architecture
    /// is no reason to widen a rule.
    pub fn merged_rules(&self) -> Option<SeccompProfile> {
        let unconditional = SeccompRule {
            names: self.names.clone(),
            ..SeccompRule::default()
        };
        let special = self.special_rules.iter().cloned().map(|mut rule| {
            // These actions pass the syscall to a supervisor to decide, so they do not count as
            // refusals.
            let asks =
                |action: &mut String| matches!(&**action, "SCMP_ACT_NOTIFY" | "SCMP_ACT_TRACE");
            rule.refusal.take_if(asks);
            rule
        });
        self.has_merged.then(|| SeccompProfile {
            refusal: Some("refused".to_owned()),
            rules: [unconditional].into_iter().chain(special).collect(),
            ..SeccompProfile::default()
        })
    }

    /// Whether a merged profile has the rule that rtrace writes for unseen calls.
    pub fn has_rule_for_unseen(&self) -> bool {
        self.merged_unseen.is_some()
    }

    /// Adds the syscalls that the runs need. `needs` must have been checked against
    /// [`Self::merged_rules`]. If `runtime` is `None`, the unseen calls are kept as the merged
    /// profiles have them.
    pub fn complete(
        &mut self,
        needs: &SandboxNeeds<'_>,
        runtime: Option<RuntimeCalls>,
    ) -> MergeChanges {
        let merged_unseen = self.merged_unseen.take().unwrap_or_default();
        let unconditional = &self.names | &self.implied;
        let widened_for_profile = self.drop_special_rules(&unconditional);
        let allowed_before = &unconditional | &merged_unseen;

        let mut needed: BTreeSet<String> = match self.has_merged {
            true => needs.refused().map(|call| call.name.to_owned()).collect(),
            false => needs.names().map(|(_, name)| name.to_owned()).collect(),
        };
        let keeps_clone3_out = self.redirects_clone3() && needed.remove("clone3");
        let widened_for_run = self.drop_special_rules(&needed);
        self.names.extend(needed.iter().cloned());
        let used = needs.names().map(|(abi, _)| architecture(abi).to_owned());
        let added_architectures = &used.collect() - &self.architectures;
        self.architectures.extend(added_architectures.clone());

        let unseen = &runtime.map_or(merged_unseen, RuntimeCalls::names) - &self.names;
        let special = special_names(&self.special_rules);
        self.unseen = &unseen - &special;
        if !self.has_merged {
            return MergeChanges::default();
        }
        let mut withheld = &unseen & &special;
        withheld.retain(|name| !self.is_always_allowed(name));
        MergeChanges {
            added: &(&needed - &allowed_before) - &widened_for_run,
            added_unseen: &self.unseen - &allowed_before,
            added_architectures,
            widened_for_run,
            widened_for_profile,
            withheld,
            keeps_clone3_out,
        }
    }

    /// Removes `names` from the special rules, and returns the names that were in one.
    fn drop_special_rules(&mut self, names: &BTreeSet<String>) -> BTreeSet<String> {
        let dropped = &special_names(&self.special_rules) & names;
        for rule in &mut self.special_rules {
            rule.names.retain(|name| !dropped.contains(name));
            if let Some(Value::Array(written)) = rule.original.as_mut().map(|it| &mut it["names"]) {
                written.retain(|name| name.as_str().is_none_or(|name| !dropped.contains(name)));
            }
        }
        dropped
    }

    /// The special rules for a call that apply on this machine.
    fn rules_for(&self, name: &str) -> impl Iterator<Item = &SeccompRule> {
        let rules = self.special_rules.iter();
        rules.filter(move |rule| !rule.is_left_out && rule.names.contains(name))
    }

    fn is_always_allowed(&self, name: &str) -> bool {
        let rule = self.rules_for(name).find(|rule| rule.conditions.is_empty());
        rule.is_some_and(|rule| rule.refusal.is_none())
    }

    /// Whether the rules make programs fall back from `clone3` to `clone`. A filter cannot read
    /// `clone3`'s flags, so Docker's default profile fails it with ENOSYS, and the C library then
    /// calls `clone`. Allowing `clone3` would bypass every restriction on `clone`.
    fn redirects_clone3(&self) -> bool {
        let says_enosys = |rule: &SeccompRule| {
            (rule.original.as_ref()).is_some_and(|rule| rule["errnoRet"] == libc::ENOSYS)
        };
        self.rules_for("clone3").any(says_enosys)
            && self.rules_for("clone").any(|rule| rule.refusal.is_none())
    }

    /// Whether the list has special rules, which only the OCI format can express.
    pub fn has_special_rules(&self) -> bool {
        !self.special_rules.is_empty()
    }
}

fn special_names(rules: &[SeccompRule]) -> BTreeSet<String> {
    let special = rules.iter().filter(|rule| rule.original.is_some());
    special
        .flat_map(|rule| rule.names.iter().cloned())
        .collect()
}
