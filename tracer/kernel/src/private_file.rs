//! Opens the files that rtrace writes. Traces contain secrets and rtrace often runs as root. So
//! only its owner can read a new file, and rtrace refuses to write through a link or to a file that
//! another user has planted. Under sudo, a new file is for the user who ran sudo.

use std::{
    ffi::{OsStr, OsString},
    fs::File,
    os::{fd::OwnedFd, unix::ffi::OsStrExt},
    path::Path,
};

use anyhow::{Context, Result};
use rustix::{
    fs::{
        CWD, FileType, Gid, Mode, OFlags, PROC_SUPER_MAGIC, Stat, Uid, XattrFlags, fchown,
        fsetxattr, fstat, fstatfs, openat, readlinkat,
    },
    io::Errno,
    process::{geteuid, getuid},
};

use rtrace_model::failure::Failure;

/// The most symbolic links to follow, which is the same as the kernel's limit.
const MAX_LINKS: usize = 40;
const PATH_ONLY: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);
const WRITE: OFlags = OFlags::WRONLY.union(OFlags::CLOEXEC).union(OFlags::NOCTTY);
const OTHERS_WRITE: u32 = 0o022;

/// Opens `path` for writing, and truncates it unless `append` is set.
pub fn create(path: &Path, append: bool) -> Result<File> {
    let opened = open(path, append).and_then(|file| {
        if !append && file.metadata()?.is_file() {
            file.set_len(0)?;
        }
        Ok(file)
    });
    let message = format!("cannot write to {}", path.display());
    match opened {
        Err(error) if error.is::<Failure>() => Err(error.context(message)),
        opened => opened.context(Failure::new(message).remedy("another path for -o")),
    }
}

/// Whether `owner` is root, our effective user, or the user who started rtrace through sudo.
fn is_trusted(owner: u32) -> bool {
    owner == 0 || owner == geteuid().as_raw() || id_from_sudo("SUDO_UID") == Some(owner)
}

fn id_from_sudo(variable: &str) -> Option<u32> {
    let id = std::env::var(variable).ok()?.parse().ok();
    id.filter(|id| *id != u32::MAX)
}

/// Lets the user who ran sudo read a file that rtrace has just created in `folder`.
///
/// They become its owner only if they could have created it themselves. In a folder such as
/// `/etc/cron.d`, a file that they could write to would give them root's powers.
fn share_with_sudo_user(file: &OwnedFd, folder: &OwnedFd) -> Option<()> {
    let user = id_from_sudo("SUDO_UID").filter(|user| *user != 0 && getuid().is_root())?;
    let (group, place) = (id_from_sudo("SUDO_GID"), fstat(folder).ok()?);
    let writers = if group == Some(place.st_gid) {
        Mode::WGRP
    } else {
        Mode::WOTH
    };
    if place.st_uid == user || Mode::from_raw_mode(place.st_mode).contains(writers) {
        fchown(file, Some(Uid::from_raw(user)), group.map(Gid::from_raw)).ok()
    } else {
        let name = "system.posix_acl_access";
        fsetxattr(file, name, &acl_for_reader(user), XattrFlags::empty()).ok()
    }
}

/// An access control list, in the kernel's layout, that is mode 0600 with one more reader.
fn acl_for_reader(user: u32) -> Vec<u8> {
    const VERSION: u32 = 2;
    let (owner, named_user, group, mask, others) = (0x01, 0x02, 0x04, 0x10, 0x20);
    let (read, write) = (4, 2);
    let entries = [
        (owner, read | write),
        (named_user, read),
        (group, 0),
        (mask, read),
        (others, 0),
    ];
    // The kernel looks at the id only in the entry of a named user.
    let words = entries
        .into_iter()
        .flat_map(|(tag, rights)| [tag | rights << 16, user]);
    [VERSION]
        .into_iter()
        .chain(words)
        .flat_map(u32::to_le_bytes)
        .collect()
}

fn untrusted_path(name: &OsStr, what: &str) -> anyhow::Error {
    let failure = Failure::new(format!("{} is {what}", name.display()));
    failure
        .remedy("remove it, or write to a folder of your own")
        .into()
}

/// Pushes the components of `path` on a stack, with the first component on top.
fn push_names(names: &mut Vec<OsString>, path: &Path) {
    names.extend(
        path.components()
            .rev()
            .map(|name| name.as_os_str().to_owned()),
    );
}

/// Resolves the path one component at a time, to check each symbolic link's owner before following
/// it.
fn open(path: &Path, append: bool) -> Result<File> {
    let flags = WRITE
        | if append {
            OFlags::APPEND
        } else {
            OFlags::empty()
        };
    if path.as_os_str().as_bytes().ends_with(b"/") {
        return Err(Errno::ISDIR.into());
    }
    let mut folder = openat(CWD, ".", PATH_ONLY, Mode::empty())?;
    let (mut names, mut links) = (Vec::new(), 0);
    push_names(&mut names, path);
    while let Some(name) = names.pop() {
        let entry = match openat(&folder, &name, PATH_ONLY | OFlags::NOFOLLOW, Mode::empty()) {
            Err(Errno::NOENT) if names.is_empty() => {
                let flags = flags | OFlags::CREATE | OFlags::EXCL;
                let file = openat(&folder, &name, flags, Mode::RUSR | Mode::WUSR)?;
                // Some file systems have no owners. The file is still of use to root.
                _ = share_with_sudo_user(&file, &folder);
                return Ok(file.into());
            }
            entry => entry?,
        };
        let stat = fstat(&entry)?;
        if FileType::from_raw_mode(stat.st_mode) != FileType::Symlink {
            if names.is_empty() {
                return open_existing(&folder, &name, &stat, flags);
            }
            folder = entry;
        } else if fstatfs(&folder)?.f_type == PROC_SUPER_MAGIC {
            // Only the kernel can follow a magic link such as `/proc/self/fd/1`, and no user can
            // plant a link in `/proc`.
            if names.is_empty() {
                return Ok(openat(&folder, &name, flags, Mode::empty())?.into());
            }
            folder = openat(&folder, &name, PATH_ONLY, Mode::empty())?;
        } else if !is_trusted(stat.st_uid) {
            return Err(untrusted_path(&name, "a link that another user made"));
        } else if links == MAX_LINKS {
            return Err(Errno::LOOP.into());
        } else {
            links += 1;
            let target = readlinkat(&entry, "", Vec::new())?;
            push_names(&mut names, OsStr::from_bytes(target.as_bytes()).as_ref());
        }
    }
    Err(Errno::NOENT.into())
}

fn open_existing(folder: &OwnedFd, name: &OsStr, seen: &Stat, flags: OFlags) -> Result<File> {
    let place = fstat(folder)?;
    let kind = FileType::from_raw_mode(seen.st_mode);
    if place.st_mode & OTHERS_WRITE != 0 || !is_trusted(place.st_uid) {
        if kind == FileType::RegularFile && seen.st_nlink > 1 {
            return Err(untrusted_path(
                name,
                "a hard link, in a folder that other users can write to",
            ));
        }
        // The file's owner could read the trace. That is accepted only if they also own the folder.
        if kind != FileType::Directory && !is_trusted(seen.st_uid) && seen.st_uid != place.st_uid {
            return Err(untrusted_path(name, "another user's file"));
        }
    }
    let file = openat(folder, name, flags | OFlags::NOFOLLOW, Mode::empty())?;
    let opened = fstat(&file)?;
    if (opened.st_dev, opened.st_ino) != (seen.st_dev, seen.st_ino) {
        return Err(untrusted_path(name, "being replaced by another process"));
    }
    Ok(file.into())
}
