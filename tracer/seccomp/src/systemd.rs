//! Reads and writes `SystemCallFilter=` and related settings, in a systemd unit or drop-in.

use std::{
    collections::BTreeSet,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::{
    allow_list::AllowList,
    profile::{SeccompProfile, SeccompRule, UnitSettings, architecture, check_name},
};
use rtrace_model::Abi;

const WIDTH: usize = 100;
const FILTER: &str = "SystemCallFilter";
/// Each architecture's name in systemd and in OCI.
const ARCHITECTURES: [(&str, &str); 5] = [
    ("x86-64", "SCMP_ARCH_X86_64"),
    ("x86", "SCMP_ARCH_X86"),
    ("x32", "SCMP_ARCH_X32"),
    ("arm64", "SCMP_ARCH_AARCH64"),
    ("arm", "SCMP_ARCH_ARM"),
];

#[derive(Default)]
struct SystemdUnit {
    /// Whether `names` is an allow list or a deny list. The first `SystemCallFilter=` line decides.
    allows: Option<bool>,
    names: BTreeSet<String>,
    settings: UnitSettings,
}

pub fn parse(text: &str) -> Result<SeccompProfile> {
    let mut unit = SystemdUnit::default();
    let is_comment = |line: &str| line.starts_with(['#', ';']);
    let lines = (1..).zip(text.lines().map(str::trim));
    let mut lines = lines.filter(|(_, line)| !is_comment(line));
    while let Some((number, line)) = lines.next() {
        let mut line = line.to_owned();
        while let Some(start) = line.strip_suffix('\\') {
            line = format!("{start} {}", lines.next().map_or("", |next| next.1));
        }
        unit.take(&line)
            .map_err(|error| anyhow!("line {number}: {error:#}"))?;
    }
    let allows = unit
        .allows
        .with_context(|| format!("it has no {FILTER}="))?;
    let refusal = unit.settings.error.clone().unwrap_or("killed".to_owned());
    let mut rules = vec![SeccompRule {
        names: unit.names,
        refusal: (!allows).then(|| refusal.clone()),
        ..SeccompRule::default()
    }];
    if allows {
        // systemd always allows the `@default` group. If systemd is not installed, the group is
        // empty, so a check may report calls that would really be allowed.
        rules.push(SeccompRule {
            names: group("@default").unwrap_or_default(),
            is_implied: true,
            ..SeccompRule::default()
        });
    }
    Ok(SeccompProfile {
        refusal: allows.then_some(refusal),
        architectures: oci_architectures(&unit.settings),
        rules,
        unit: Some(unit.settings),
        ..SeccompProfile::default()
    })
}

/// The OCI names of a unit's architectures, or `None` if it allows all. systemd always allows the
/// native one.
fn oci_architectures(unit: &UnitSettings) -> Option<BTreeSet<String>> {
    let known = ARCHITECTURES.iter();
    let listed = known.filter(|(name, _)| unit.architectures.contains(*name));
    let names = listed
        .map(|names| names.1)
        .chain([architecture(Abi::NATIVE)]);
    (!unit.architectures.is_empty()).then(|| names.map(str::to_owned).collect())
}

impl SystemdUnit {
    fn take(&mut self, line: &str) -> Result<()> {
        if line.is_empty() || (line.starts_with('[') && line.ends_with(']')) {
            return Ok(());
        }
        let Some((key, value)) = line.split_once('=') else {
            bail!("this is neither JSON nor a setting such as {FILTER}=read");
        };
        match (key.trim(), value.trim()) {
            (FILTER, "") => (self.allows, self.names) = Default::default(),
            (FILTER, list) => self.filter(list)?,
            ("SystemCallErrorNumber", "" | "kill") => self.settings.error = None,
            ("SystemCallErrorNumber", error) => self.settings.error = Some(error.to_owned()),
            ("SystemCallArchitectures", "") => self.settings.architectures.clear(),
            ("SystemCallArchitectures", list) => {
                let words = list.split_whitespace().map(str::to_owned);
                self.settings.architectures.extend(words);
            }
            _ => {}
        }
        Ok(())
    }

    fn filter(&mut self, list: &str) -> Result<()> {
        let allows = !list.starts_with('~');
        let adds = *self.allows.get_or_insert(allows) == allows;
        for word in list.trim_start_matches('~').split_whitespace() {
            // A name can be followed by a colon and the errno to return.
            let name = word.split(':').next().unwrap_or_default();
            let names = if name.starts_with('@') {
                group(name)?
            } else {
                check_name(name).map_err(anyhow::Error::msg)?;
                BTreeSet::from([name.to_owned()])
            };
            self.names = if adds {
                &self.names | &names
            } else {
                &self.names - &names
            };
        }
        Ok(())
    }
}

/// The syscalls in a group such as `@file-system`. Groups differ between versions of systemd, so
/// this asks `systemd-analyze`.
fn group(name: &str) -> Result<BTreeSet<String>> {
    let output = Command::new("systemd-analyze")
        .args(["syscall-filter", "--no-pager", name])
        .env("SYSTEMD_COLORS", "0")
        .stdin(Stdio::null())
        .output()
        .with_context(|| format!("cannot run systemd-analyze to list the syscalls in {name}"))?;
    ensure!(output.status.success(), "systemd has no group {name}");
    let mut names = BTreeSet::new();
    for line in String::from_utf8_lossy(&output.stdout)
        .lines()
        .map(str::trim)
    {
        if line.starts_with('@') && line != name {
            names.extend(group(line)?);
        } else if check_name(line).is_ok() {
            names.insert(line.to_owned());
        }
    }
    Ok(names)
}

pub fn write(list: &AllowList) -> String {
    let mut lines = vec!["[Service]".to_owned()];
    // Keep a merged unit's architectures as it spelt them. If it did not restrict them, add no
    // restriction.
    let covered = list
        .unit
        .as_ref()
        .map_or(Some(BTreeSet::new()), oci_architectures);
    if let Some(covered) = covered {
        let (merged, lacking) = (list.unit.iter(), &list.architectures - &covered);
        let merged = merged.flat_map(|unit| unit.architectures.iter().map(String::as_str));
        let added = ARCHITECTURES
            .iter()
            .filter(|(_, oci)| lacking.contains(*oci));
        let words: BTreeSet<&str> = merged.chain(added.map(|names| names.0)).collect();
        let words = Vec::from_iter(words).join(" ");
        lines.push(format!("SystemCallArchitectures={words}"));
    }
    let error = list
        .unit
        .as_ref()
        .map_or(Some("EPERM"), |unit| unit.error.as_deref());
    lines.extend(error.map(|error| format!("SystemCallErrorNumber={error}")));
    for name in &list.names | &list.unseen {
        match lines.last_mut() {
            Some(line) if line.starts_with(FILTER) && line.len() + name.len() < WIDTH => {
                line.extend([" ", &name]);
            }
            _ => lines.push(format!("{FILTER}={name}")),
        }
    }
    lines.join("\n") + "\n"
}
