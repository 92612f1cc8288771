//! The `seccomp` object of the OCI runtime specification, with what Docker and Podman add to it.
//!
//! Values are validated during parsing, because only the parser knows their line numbers. Unknown
//! fields are ignored, as container runtimes ignore them.

use anyhow::{Result, anyhow};
use serde_derive::Deserialize;
use serde_json::{Map, Value, json};

use super::{
    allow_list::AllowList,
    profile::{Condition, SeccompProfile, SeccompRule, architecture, check_name},
};
use rtrace_kernel::ebpf::requirements;
use rtrace_model::Abi;

const ALLOW: &str = "SCMP_ACT_ALLOW";
const UNSEEN_COMMENT: &str = "Not seen in the trace: for the container runtime, signals and clocks";
/// The capabilities that both Docker and Podman give a container by default.
const DEFAULT_CAPABILITIES: [&str; 11] = [
    "CAP_CHOWN",
    "CAP_DAC_OVERRIDE",
    "CAP_FOWNER",
    "CAP_FSETID",
    "CAP_KILL",
    "CAP_NET_BIND_SERVICE",
    "CAP_SETFCAP",
    "CAP_SETGID",
    "CAP_SETPCAP",
    "CAP_SETUID",
    "CAP_SYS_CHROOT",
];

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "a seccomp profile")]
struct OciProfile {
    default_action: OciAction,
    architectures: Option<Vec<OciArchitecture>>,
    arch_map: Option<Vec<ArchFamily>>,
    syscalls: Option<Vec<SyscallEntry>>,
}

/// A container's whole `config.json`.
#[derive(Deserialize)]
struct ContainerConfig {
    linux: LinuxSection,
}

#[derive(Deserialize)]
struct LinuxSection {
    seccomp: OciProfile,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "an entry of archMap")]
struct ArchFamily {
    architecture: OciArchitecture,
    sub_architectures: Option<Vec<OciArchitecture>>,
}

#[derive(Deserialize)]
#[serde(expecting = "a rule, with names and an action")]
struct SyscallEntry {
    names: Vec<SyscallName>,
    action: OciAction,
    args: Option<Vec<ArgumentTest>>,
    includes: Option<ContainerTests>,
    excludes: Option<ContainerTests>,
    comment: Option<String>,
}

/// A rule's `includes`, which must all hold for the rule to apply, or its `excludes`, of which none
/// may hold.
#[derive(Default, Deserialize, PartialEq)]
#[serde(rename_all = "camelCase", expecting = "caps, arches or minKernel")]
struct ContainerTests {
    caps: Option<Vec<String>>,
    arches: Option<Vec<String>>,
    min_kernel: Option<String>,
}

#[derive(Deserialize)]
#[serde(
    rename_all = "camelCase",
    expecting = "a condition, with index, value and op"
)]
struct ArgumentTest {
    index: ArgumentIndex,
    #[serde(default)]
    value: u64,
    #[serde(default)]
    value_two: u64,
    op: Comparison,
}

/// Defines a wrapper type that is deserialised from a `$raw` and validated by the function
/// `$checked`.
macro_rules! checked {
    ($name:ident($inner:ty), $raw:ty, $checked:expr) => {
        struct $name($inner);

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(parser: D) -> Result<Self, D::Error> {
                let check: fn($raw) -> Result<$inner, String> = $checked;
                let value = check(<$raw as serde::Deserialize>::deserialize(parser)?);
                value.map(Self).map_err(serde::de::Error::custom)
            }
        }
    };
}

checked!(SyscallName(String), String, |name| check_name(&name)
    .map(|()| name));

checked!(ArgumentIndex(usize), usize, |index| match index {
    0..6 => Ok(index),
    _ => Err(format!(
        "the index of an argument must be 0 to 5, not {index}"
    )),
});

checked!(
    OciArchitecture(String),
    String,
    |name| match name.starts_with("SCMP_ARCH_") {
        true => Ok(name),
        false => Err(format!(
            "{name:?} is not an architecture, such as SCMP_ARCH_X86_64,"
        )),
    }
);

// The name of an action that refuses the syscall, or `None` for one that allows it.
checked!(
    OciAction(Option<String>),
    String,
    |name| match name.strip_prefix("SCMP_ACT_") {
        Some("ALLOW" | "LOG") => Ok(None),
        Some("ERRNO" | "KILL" | "KILL_PROCESS" | "KILL_THREAD" | "TRAP" | "TRACE" | "NOTIFY") =>
            Ok(Some(name)),
        _ => Err(format!("{name:?} is not an action, such as {ALLOW},")),
    }
);

// The comparison function, and whether the argument is masked first.
checked!(Comparison((fn(&u64, &u64) -> bool, bool)), String, |name| {
    Ok(match name.strip_prefix("SCMP_CMP_") {
        Some("EQ") => (u64::eq, false),
        Some("NE") => (u64::ne, false),
        Some("LT") => (u64::lt, false),
        Some("LE") => (u64::le, false),
        Some("GT") => (u64::gt, false),
        Some("GE") => (u64::ge, false),
        Some("MASKED_EQ") => (u64::eq, true),
        _ => {
            return Err(format!(
                "{name:?} is not a comparison, such as SCMP_CMP_EQ,"
            ));
        }
    })
});

pub fn parse(text: &str) -> Result<SeccompProfile> {
    let mut whole: Value = serde_json::from_str(text)?;
    let (document, mut original) = match whole.pointer_mut("/linux/seccomp") {
        Some(part) => (
            serde_json::from_str::<ContainerConfig>(text)?.linux.seccomp,
            part.take(),
        ),
        None => (serde_json::from_str::<OciProfile>(text)?, whole),
    };
    let settings = original.as_object_mut();
    let settings = settings.ok_or_else(|| anyhow!("line 1: the profile is not a JSON object"))?;
    let written = settings.shift_remove("syscalls").unwrap_or_default();
    settings.shift_remove("architectures");
    let arch_map = settings.shift_remove("archMap").unwrap_or_default();

    let native = architecture(Abi::NATIVE);
    let families = document.arch_map.into_iter().flatten();
    let relatives = families
        .filter(|family| family.architecture.0 == native)
        .flat_map(|family| family.sub_architectures.unwrap_or_default());
    let listed = document
        .architectures
        .into_iter()
        .flatten()
        .chain(relatives);
    let entries = document.syscalls.into_iter().flatten().enumerate();
    Ok(SeccompProfile {
        refusal: document.default_action.0,
        architectures: Some(listed.map(|name| name.0).chain([native.into()]).collect()),
        rules: entries
            .map(|(index, entry)| rule(entry, &written[index]))
            .collect(),
        settings: std::mem::take(settings),
        arch_map: arch_map.as_array().cloned().unwrap_or_default(),
        unit: None,
    })
}

fn rule(entry: SyscallEntry, written: &Value) -> SeccompRule {
    let condition = |argument: ArgumentTest| {
        let (holds, is_masked) = argument.op.0;
        let (mask, value) = match is_masked {
            true => (argument.value, argument.value_two & argument.value),
            false => (u64::MAX, argument.value),
        };
        Condition {
            argument: argument.index.0,
            mask,
            holds,
            value,
        }
    };
    let conditions: Vec<_> = entry.args.into_iter().flatten().map(condition).collect();
    let includes = entry.includes.unwrap_or_default().results(true);
    let excludes = entry.excludes.unwrap_or_default().results(false);
    let is_plain = written["action"] == ALLOW
        && conditions.is_empty()
        && (includes, excludes) == Default::default();
    SeccompRule {
        names: entry.names.into_iter().map(|name| name.0).collect(),
        refusal: entry.action.0,
        conditions,
        is_left_out: includes.contains(&Some(false)) || excludes.contains(&Some(true)),
        original: (!is_plain && written.is_object()).then(|| written.clone()),
        is_implied: false,
        is_for_unseen: entry.comment.as_deref() == Some(UNSEEN_COMMENT),
    }
}

impl ContainerTests {
    /// Evaluates the tests of capabilities, architecture and kernel version, for a container on
    /// this machine with no added capabilities. A test that is absent gives `None`.
    fn results(&self, needs_all_caps: bool) -> [Option<bool>; 3] {
        let go_name = if Abi::NATIVE == Abi::Aarch64 {
            "arm64"
        } else {
            "amd64"
        };
        let version = |text: &str| -> Vec<u32> {
            let numbers = text.split(|c: char| !c.is_ascii_digit());
            numbers.take(2).flat_map(str::parse).collect()
        };
        let is_held = |name: &String| DEFAULT_CAPABILITIES.contains(&name.as_str());
        let some = |list: &Option<Vec<String>>| list.clone().filter(|list| !list.is_empty());
        [
            some(&self.caps).map(|names| match needs_all_caps {
                true => names.iter().all(is_held),
                false => names.iter().any(is_held),
            }),
            some(&self.arches).map(|names| names.iter().any(|name| name == go_name)),
            (self.min_kernel.as_deref())
                .map(|least| version(&requirements::release()) >= version(least)),
        ]
    }
}

pub fn write(list: &AllowList) -> String {
    let mut document = list.settings.clone().unwrap_or_else(|| {
        Map::from_iter([
            ("defaultAction".to_owned(), "SCMP_ACT_ERRNO".into()),
            ("defaultErrnoRet".to_owned(), libc::EPERM.into()),
        ])
    });
    let names = &list.names | &(&list.implied - &list.unseen);
    let mut rules = vec![
        json!({ "names": names, "action": ALLOW }),
        json!({ "comment": UNSEEN_COMMENT, "names": list.unseen, "action": ALLOW }),
    ];
    rules.extend(
        list.special_rules
            .iter()
            .flat_map(|rule| rule.original.clone()),
    );
    rules.retain(|rule| rule["names"] != json!([]));
    // Docker rejects a profile that has both `architectures` and `archMap`.
    match list.arch_map.is_empty() {
        true => document.insert("architectures".to_owned(), json!(list.architectures)),
        false => document.insert("archMap".to_owned(), arch_map(list).into()),
    };
    document.insert("syscalls".to_owned(), rules.into());
    format!("{:#}\n", Value::from(document))
}

/// Builds the `archMap`, with one entry for each architecture in the merged maps. Any other
/// architecture that is needed becomes a sub-architecture of this machine's entry.
fn arch_map(list: &AllowList) -> Vec<Value> {
    let native = architecture(Abi::NATIVE);
    let is_mapped = |name: &str| list.arch_map.iter().any(|it| it["architecture"] == name);
    let others = list.architectures.iter();
    let others = Vec::from_iter(others.filter(|name| *name != native && !is_mapped(name)));
    let ours =
        (!others.is_empty()).then(|| json!({ "architecture": native, "subArchitectures": others }));
    let mut entries: Vec<Value> = Vec::new();
    for entry in list.arch_map.iter().chain(&ours) {
        let is_same =
            |it: &&mut Value| it.is_object() && it["architecture"] == entry["architecture"];
        let Some(first) = entries.iter_mut().find(is_same) else {
            entries.push(entry.clone());
            continue;
        };
        for name in entry["subArchitectures"].as_array().into_iter().flatten() {
            match &mut first["subArchitectures"] {
                Value::Array(names) if names.contains(name) => {}
                Value::Array(names) => names.push(name.clone()),
                absent => *absent = json!([name]),
            }
        }
    }
    entries
}
