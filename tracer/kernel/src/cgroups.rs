//! Finds cgroup v2 folders, by path or by container id.

use std::{
    fs,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use linux_raw_sys::general::CGROUP2_SUPER_MAGIC;

use rtrace_model::{container_id, failure::Failure};

/// Where cgroup v2 is mounted: on its own, or beside the cgroup v1 hierarchies.
const ROOTS: [&str; 2] = ["/sys/fs/cgroup", "/sys/fs/cgroup/unified"];

fn is_cgroup(path: &Path) -> bool {
    let is_unified = |disk: rustix::fs::StatFs| disk.f_type as u32 == CGROUP2_SUPER_MAGIC;
    path.is_dir() && rustix::fs::statfs(path).is_ok_and(is_unified)
}

fn root() -> Result<&'static Path, Failure> {
    ROOTS
        .iter()
        .map(Path::new)
        .find(|root| is_cgroup(root))
        .ok_or_else(|| {
            Failure::new("no cgroup v2 hierarchy is mounted at /sys/fs/cgroup")
                .remedy("-p PID, or mount -t cgroup2 none /sys/fs/cgroup")
        })
}

/// Finds a cgroup's folder. `name` is either the folder itself, or the cgroup's path as
/// `/proc/PID/cgroup` shows it.
pub fn find(name: &Path) -> Result<PathBuf> {
    if is_cgroup(name) {
        return Ok(name.to_owned());
    }
    let path = root()?.join(name.strip_prefix("/").unwrap_or(name));
    let missing = || {
        Failure::new(format!("cannot find the cgroup {}", name.display()))
            .remedy("the path after 0:: in /proc/PID/cgroup")
    };
    Ok(is_cgroup(&path).then_some(path).ok_or_else(missing)?)
}

/// The kernel's id for a cgroup, which is the inode number of its folder.
pub fn id(folder: &Path) -> Result<u64> {
    let cgroup = fs::metadata(folder).with_context(|| format!("cannot read {}", folder.display()));
    Ok(cgroup?.ino())
}

/// The folder of the one container whose id begins with `prefix`.
pub fn of_container(prefix: &str) -> Result<PathBuf> {
    let prefix = prefix.to_ascii_lowercase();
    let (mut found, mut folders) = (Vec::new(), vec![root()?.to_owned()]);
    while let Some(folder) = folders.pop() {
        // Errors are ignored, because cgroups can be removed during the search.
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        for entry in entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())) {
            match container_id(entry.file_name().as_bytes()).filter(|id| id.starts_with(&prefix)) {
                Some(id) => found.push((id[..12].to_owned(), entry.path())),
                None => folders.push(entry.path()),
            }
        }
    }
    if found.len() > 1 {
        let mut ids: Vec<String> = found.into_iter().map(|(id, _)| id).collect();
        ids.sort();
        let failure = Failure::usage(format!(
            "several container ids begin with {prefix}: {}",
            ids.join(", ")
        ));
        return Err(failure.remedy("a longer prefix of the id").into());
    }
    let missing = || {
        Failure::new(format!(
            "no running container has an id that begins with {prefix}"
        ))
        .remedy("the id, not the name, from docker ps, podman ps or crictl ps")
    };
    Ok(found.pop().ok_or_else(missing)?.1)
}
