//! Describes a file descriptor from `/proc`, in the same layout as the eBPF programs send.

use std::{fs, io::ErrorKind, os::unix::ffi::OsStringExt};

use linux_raw_sys::general::{ANON_INODE_FS_MAGIC, NSFS_MAGIC, PIPEFS_MAGIC, SOCKFS_MAGIC};
use rtrace_ebpf::piece::{File, Socket, file_flag};
use rustix::fs::{AtFlags, CWD, StatxFlags, statx};
use zerocopy::{FromZeros, IntoBytes};

use rtrace_kernel::{
    sockets,
    status::{TaskStatus, path_of},
};
use rtrace_model::{Pid, Tid};

const PTMX: u32 = 5 << 20 | 2;

/// Returns the body of a `FILE` piece, or `None` if `fd` is not open.
pub fn describe(pid: Pid, tid: Tid, fd: i32) -> Option<Vec<u8>> {
    let link = path_of(
        tid,
        &if fd == libc::AT_FDCWD {
            "cwd".into()
        } else {
            format!("fd/{fd}")
        },
    )?;
    // Use cached attributes only: the file system's server may be the task that we have stopped.
    let stat = statx(
        CWD,
        &link,
        AtFlags::STATX_DONT_SYNC,
        StatxFlags::BASIC_STATS,
    )
    .ok();
    let mut file = stat.map_or(File::new_zeroed(), |stat| File {
        inode: stat.stx_ino,
        size: stat.stx_size,
        modified_seconds: stat.stx_mtime.tv_sec as u64,
        magic: 0,
        device: stat.stx_dev_major << 20 | stat.stx_dev_minor,
        special_device: stat.stx_rdev_major << 20 | stat.stx_rdev_minor,
        mode: stat.stx_mode,
        flags: 0,
    });
    let name = match fs::read_link(&link) {
        Ok(name) => name.into_os_string().into_vec(),
        Err(error) if error.kind() == ErrorKind::InvalidFilename => {
            file.flags = file_flag::CUT;
            return Some(file.as_bytes().to_vec());
        }
        Err(_) => return None,
    };
    let details = || TaskStatus::of_descriptor(tid, fd);
    let rest = match name
        .iter()
        .position(|byte| *byte == b':')
        .filter(|_| !name.starts_with(b"/"))
    {
        None => {
            let is_linked = stat.is_some_and(|stat| stat.stx_nlink != 0) && {
                // The file may have been unlinked under this name and still have another hard link.
                let own = statx(CWD, &*name, AtFlags::STATX_DONT_SYNC, StatxFlags::INO);
                !name.ends_with(DELETED) || own.is_ok_and(|own| own.stx_ino == file.inode)
            };
            if let Some(terminal) = (file.special_device == PTMX)
                .then(|| details().numbers("tty-index").next())
                .flatten()
            {
                (file.size, file.flags) = (terminal.into(), file_flag::PTY_MASTER);
            }
            names(&mut file, tid, &name, is_linked)
        }
        Some(colon) => match (&name[..colon], &name[colon + 1..]) {
            (b"socket", _) => {
                (file.magic, file.flags) = (SOCKFS_MAGIC, file_flag::SOCKET);
                let (ends, path) = sockets::ends_of(pid, fd, file.inode)
                    .unwrap_or((Socket::new_zeroed(), Vec::new()));
                [ends.as_bytes(), &path].concat()
            }
            (b"pipe", _) => label(&mut file, PIPEFS_MAGIC, b""),
            (b"anon_inode", kind) => {
                describe_handle(&mut file, kind, details);
                label(&mut file, ANON_INODE_FS_MAGIC, kind)
            }
            (kind, _) => label(&mut file, NSFS_MAGIC, kind),
        },
    };
    Some([file.as_bytes(), &rest].concat())
}

/// Like [`describe`], for a descriptor of the task that `caller` knows by the number `owner`. That
/// task can be found only if the caller is in rtrace's pid namespace.
pub fn describe_foreign(caller: Tid, owner: u32, fd: i32) -> Option<Vec<u8>> {
    let theirs = fs::read_link(path_of(caller, "ns/pid")?).ok()?;
    (theirs == fs::read_link("/proc/self/ns/pid").ok()?).then_some(())?;
    describe(Pid(owner), Tid(owner), fd)
}

const DELETED: &[u8] = b" (deleted)";

fn label(file: &mut File, magic: u32, name: &[u8]) -> Vec<u8> {
    file.magic = magic;
    file.flags |= file_flag::PSEUDO;
    [name, &[0]].concat()
}

fn names(file: &mut File, tid: Tid, mut path: &[u8], is_linked: bool) -> Vec<u8> {
    if let Some(kept) = path.strip_suffix(DELETED).filter(|_| !is_linked) {
        if kept.starts_with(b"/memfd:") {
            return label(file, 0, &kept[1..]);
        }
        path = kept;
        file.flags |= file_flag::DELETED;
    }
    let upwards = |path: &[u8]| -> Vec<u8> {
        let names = path
            .rsplit(|byte| *byte == b'/')
            .filter(|name| !name.is_empty());
        names
            .flat_map(|name| [name, &[0]])
            .flatten()
            .copied()
            .collect()
    };
    let root = path_of(tid, "root")
        .and_then(|link| fs::read_link(link).ok())
        .unwrap_or_default();
    let root = root.into_os_string().into_vec();
    match path.strip_prefix(&*root) {
        Some(inside @ ([] | [b'/', ..])) if root.len() > 1 => {
            file.flags |= file_flag::ROOT_NAMED;
            [upwards(inside), vec![0], upwards(&root)].concat()
        }
        _ => upwards(path),
    }
}

fn describe_handle(file: &mut File, kind: &[u8], details: impl Fn() -> TaskStatus) -> Option<()> {
    (file.size, file.flags) = match kind {
        b"[pidfd]" => (details().numbers("Pid").next()?.into(), file_flag::PIDFD),
        b"[signalfd]" => (details().hex("sigmask")?, file_flag::SIGNALFD),
        b"[eventfd]" => {
            let details = details();
            // Before Linux 6.5, `/proc` does not say whether an eventfd is a semaphore.
            let [id, is_semaphore] =
                ["eventfd-id", "eventfd-semaphore"].map(|key| details.numbers(key).next());
            file.modified_seconds = u64::from(id?) | u64::from(is_semaphore?) << 32;
            (details.hex("eventfd-count")?, file_flag::EVENTFD)
        }
        _ => return None,
    };
    Some(())
}
