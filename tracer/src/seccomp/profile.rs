//! A profile that was read from a file, and what it would do with a call.

use std::{collections::BTreeSet, fs::File, io::Read, path::Path};

use anyhow::{Context, Result, ensure};
use serde_json::{Map, Value};

use super::{oci, systemd};
use crate::{failure::Failure, model::Abi};

/// Far more than any profile, so that a wrong file is not read to its end.
const LARGEST: u64 = 16 << 20;

#[derive(Debug, Default)]
pub struct SeccompProfile {
    /// What happens to a call that no rule is for: `None` if it is allowed.
    pub(super) refusal: Option<String>,
    /// By their OCI names. `None` for all.
    pub(super) architectures: Option<BTreeSet<String>>,
    pub(super) rules: Vec<SeccompRule>,
    /// The members of an OCI profile, other than its rules and architectures.
    pub(super) settings: Map<String, Value>,
}

#[derive(Debug, Default)]
pub(super) struct SeccompRule {
    pub names: BTreeSet<String>,
    pub refusal: Option<String>,
    /// All must hold, or any one if two are on the same argument: that is how runc reads them.
    pub conditions: Vec<Condition>,
    /// Docker leaves it out on this machine, for a container with no added capabilities.
    pub is_left_out: bool,
    /// As it was written, if it is more than a list of allowed calls.
    pub original: Option<Value>,
    /// We wrote it, for what no run is sure to show.
    pub is_ours: bool,
    /// systemd adds it to every list.
    pub is_implied: bool,
}

#[derive(Debug)]
pub(super) struct Condition {
    pub argument: usize,
    pub mask: u64,
    pub holds: fn(&u64, &u64) -> bool,
    pub value: u64,
}

impl SeccompProfile {
    pub fn read(path: &Path) -> Result<Self> {
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(LARGEST).read_to_end(&mut bytes))
            .map_err(anyhow::Error::from)
            .and_then(|_| Self::parse(&bytes))
            .with_context(|| Failure::new(format!("cannot read the profile {}", path.display())))
    }

    fn parse(bytes: &[u8]) -> Result<Self> {
        let text = decode(bytes);
        let text = text.trim_start_matches('\u{feff}');
        ensure!(!text.trim().is_empty(), "line 1: it is empty");
        let is_json = text.trim_start().starts_with('{') || text.contains("\"defaultAction\"");
        if is_json && !text.contains("\nSystemCallFilter") {
            oci::parse(text)
        } else {
            systemd::parse(text)
        }
    }

    /// Whether it looks at any call's arguments.
    pub fn has_conditions(&self) -> bool {
        self.rules.iter().any(|rule| !rule.conditions.is_empty())
    }

    /// What it does to a call, unless it allows it. With no `arguments`, conditions are met.
    pub fn refusal(&self, abi: Abi, name: &str, arguments: Option<&[u64; 6]>) -> Option<&str> {
        let is_listed = |names: &BTreeSet<String>| names.contains(oci::architecture(abi));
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

/// Editors on Windows save UTF-16, and old ones end their lines with a bare CR.
fn decode(bytes: &[u8]) -> String {
    let wide = |unit: fn([u8; 2]) -> u16| {
        let units: Vec<u16> = bytes.as_chunks().0.iter().copied().map(unit).collect();
        String::from_utf16_lossy(&units)
    };
    let text = match bytes {
        [0xff, 0xfe, ..] | [1..=255, 0, ..] => wide(u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, 1..=255, ..] => wide(u16::from_be_bytes),
        _ => String::from_utf8_lossy(bytes).into_owned(),
    };
    text.replace("\r\n", "\n").replace('\r', "\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    const OCI: &str = r#"{
  "defaultAction": "SCMP_ACT_ERRNO",
  "syscalls": [
    { "names": ["read", "write"], "action": "SCMP_ACT_ALLOW" },
    { "names": ["socket"], "action": "SCMP_ACT_ALLOW",
      "args": [{ "index": 0, "value": 1, "op": "SCMP_CMP_EQ" }, { "index": 0, "value": 2, "op": "SCMP_CMP_EQ" }] },
    { "names": ["clone"], "action": "SCMP_ACT_ALLOW",
      "args": [{ "index": 0, "value": 240, "valueTwo": 16, "op": "SCMP_CMP_MASKED_EQ" }] },
    { "names": ["mount"], "action": "SCMP_ACT_ALLOW", "includes": { "caps": ["CAP_SYS_ADMIN"] } }
  ]
}"#;

    fn allowed(bytes: &[u8], first_argument: u64) -> Vec<&'static str> {
        let profile = SeccompProfile::parse(bytes).unwrap();
        let arguments = [first_argument, 0, 0, 0, 0, 0];
        let allows = |name: &&str| {
            profile
                .refusal(Abi::NATIVE, name, Some(&arguments))
                .is_none()
        };
        let names = ["read", "write", "socket", "clone", "mount"];
        names.into_iter().filter(allows).collect()
    }

    #[test]
    fn conditions_on_arguments_decide() {
        assert_eq!(allowed(OCI.as_bytes(), 2), ["read", "write", "socket"]);
        assert_eq!(allowed(OCI.as_bytes(), 0x11f), ["read", "write", "clone"]);
    }

    #[test]
    fn an_edited_profile_reads_the_same() {
        let unit = "[Service]\n# ours\n SystemCallFilter = read \\\n  write\n";
        let reordered = r#"{"syscalls":[{"action":"SCMP_ACT_ALLOW","names":["write","read"]}],"defaultAction":"SCMP_ACT_KILL"}"#;
        let bundle = format!(r#"{{"linux": {{"seccomp": {OCI}}}}}"#);
        for text in [OCI, unit, reordered, &bundle] {
            let windows = format!("\u{feff}{}", text.replace('\n', "\r\n").replace(' ', " \t"));
            let wide: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
            for bytes in [text.as_bytes(), windows.as_bytes(), &wide] {
                assert_eq!(allowed(bytes, 0), ["read", "write"], "{text}");
            }
        }
    }

    #[test]
    fn later_lines_of_a_unit_add_take_away_and_reset() {
        let allowed = |lines: &[&str]| {
            let unit: String = lines
                .iter()
                .map(|list| format!("SystemCallFilter={list}\n"))
                .collect();
            allowed(unit.as_bytes(), 0)
        };
        assert_eq!(
            allowed(&["read clone", "~clone", "mount"]),
            ["read", "mount"]
        );
        assert_eq!(
            allowed(&["~read clone:EPERM mount", "read"]),
            ["read", "write", "socket"]
        );
        assert_eq!(allowed(&["~read", "", "write"]), ["write"]);
    }

    #[test]
    fn a_broken_profile_gets_its_line() {
        for (text, line) in [
            (OCI.replace("\"write\"]", "\"write\",]"), 4),
            (OCI.replace("ACT_ERRNO", "ACT_ERNO"), 2),
            (OCI.replace("\"mount\"", "\"mount umount\""), 9),
            (OCI.replace("MASKED_EQ", "MASKED"), 8),
            (OCI.replace("\"index\": 0", "\"index\": 6"), 6),
            (OCI.replace("[\"socket\"]", "\"socket\""), 5),
            (OCI.replace("\"names\": [\"mount\"],", ""), 9),
            (OCI[..OCI.len() - 1].to_owned(), 11),
            ("[Service]\nSystemCallFilter=read\nwrite\n".to_owned(), 3),
            ("[Service]\nSystemCallFilter=read,write\n".to_owned(), 2),
        ] {
            let error = SeccompProfile::parse(text.replace('\n', "\r\n").as_bytes()).unwrap_err();
            let words = error.to_string().replace(':', " ");
            assert!(words.contains(&format!("line {line} ")), "{error}: {text}");
        }
    }
}
