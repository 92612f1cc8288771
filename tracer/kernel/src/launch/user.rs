//! Looks up the user that `-u` names.
//!
//! A static binary cannot load the C library's NSS modules, so this runs `getent`. If that fails,
//! it reads the files in `/etc`.

use std::{fs, process::Command};

use anyhow::Result;

use super::inherited::Inherited;
use rtrace_model::failure::Failure;

#[derive(Debug, PartialEq)]
pub struct User {
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
}

impl User {
    /// `who` is a name, a uid, or `UID:GID`. The last form needs no account, and gives no
    /// supplementary groups.
    pub fn find(who: &str) -> Result<Self> {
        if let Some((Some(uid), Some(gid))) = who.split_once(':').map(|(u, g)| (id(u), id(g))) {
            let groups = Vec::new();
            return Ok(Self { uid, gid, groups });
        }
        let accounts = getent("passwd", who).unwrap_or_else(|| read("/etc/passwd"));
        let Some((name, uid, gid)) = account(&accounts, who) else {
            let failure = Failure::usage(format!("-u {who}: no such user"));
            return Err(failure.remedy("a name from /etc/passwd, or UID:GID").into());
        };
        let mut groups = match getent("initgroups", name) {
            Some(line) => line.split_whitespace().skip(1).filter_map(id).collect(),
            None => memberships(&read("/etc/group"), name),
        };
        groups.push(gid);
        groups.sort_unstable();
        groups.dedup();
        Ok(Self { uid, gid, groups })
    }
}

/// Parses a uid or gid. `u32::MAX` is rejected: to the kernel it means "leave unchanged", so the
/// command would keep running as root.
fn id(text: &str) -> Option<u32> {
    text.parse().ok().filter(|&id| id != u32::MAX)
}

fn getent(database: &str, key: &str) -> Option<String> {
    Inherited::at_start().keep_exit_statuses();
    let mut getent = Command::new("/usr/bin/getent");
    let output = getent.args(["--", database, key]).output().ok()?;
    let text = String::from_utf8_lossy(&output.stdout).into_owned();
    output.status.success().then_some(text)
}

fn read(path: &str) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

fn account<'a>(passwd: &'a str, who: &str) -> Option<(&'a str, u32, u32)> {
    passwd
        .lines()
        .find_map(|line| match line.split(':').collect::<Vec<_>>()[..] {
            [name, _, uid, gid, ..] if name == who || uid == who => {
                Some((name, id(uid)?, id(gid)?))
            }
            _ => None,
        })
}

fn memberships(groups: &str, name: &str) -> Vec<u32> {
    let gid_if_member = |line: &str| match line.split(':').collect::<Vec<_>>()[..] {
        [_, _, gid, members] if members.split(',').any(|member| member == name) => id(gid),
        _ => None,
    };
    groups.lines().filter_map(gid_if_member).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_files_give_a_users_ids_and_groups() {
        let passwd = "broken\nroot:x:0:0::/root:/bin/sh\nann:x:1000:100::/home/ann:/bin/sh\n";
        assert_eq!(account(passwd, "ann"), Some(("ann", 1000, 100)));
        assert_eq!(account(passwd, "1000"), Some(("ann", 1000, 100)));
        assert_eq!(account(passwd, "an"), None);
        let groups = "adm:x:4:bob,ann\ndisk:x:6:anna\nsudo:x:27:ann\n";
        assert_eq!(memberships(groups, "ann"), [4, 27]);
    }

    #[test]
    fn the_id_that_would_keep_roots_is_refused() {
        assert!(User::find("4294967295:4294967295").is_err());
        assert_eq!(User::find("7:8").unwrap().uid, 7);
    }
}
