//! Reads a profile from a file, in whichever format and encoding it has.

use std::{fs::File, io::Read, path::Path};

use anyhow::{Context, Result, ensure};

use super::{oci, profile::SeccompProfile, systemd};
use rtrace_model::failure::Failure;

/// The most bytes to read. This is far more than any profile, and stops a wrong file from being
/// read in full.
const MAX_PROFILE_SIZE: u64 = 16 << 20;

impl SeccompProfile {
    pub fn read(path: &Path) -> Result<Self> {
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(MAX_PROFILE_SIZE).read_to_end(&mut bytes))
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
}

/// Decodes UTF-8 or UTF-16 and normalises line endings. Windows editors may save UTF-16, and old
/// editors end lines with a bare CR.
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
    use rtrace_model::Abi;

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
