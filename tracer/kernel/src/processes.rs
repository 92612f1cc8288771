//! Finding processes through `/proc`. Tracing itself needs none of this.

use std::{
    ffi::OsStr,
    fs,
    os::{
        fd::BorrowedFd,
        unix::{ffi::OsStrExt, fs::MetadataExt},
    },
    path::Path,
};

use procfs::Current;
use rustix::fs::{FileType, Stat, fstat, major, minor};

use rtrace_model::{Pid, Tid, failure::Failure};

/// A thread's name keeps this many bytes.
pub const COMM_LEN: usize = 15;
const PTY_MAJOR: u32 = 136;

/// A `/proc` of another pid namespace would give ids that mean other processes here.
pub(super) fn is_ours() -> bool {
    let own = std::process::id().to_string();
    fs::read_link("/proc/self").is_ok_and(|link| link == Path::new(&own))
}

pub fn all() -> impl Iterator<Item = Pid> {
    let entries = fs::read_dir("/proc").ok().filter(|_| is_ours());
    let entries = entries.into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok().map(Pid))
}

/// How many threads the whole machine has, or 0 if that is not known.
pub fn task_count() -> u32 {
    procfs::LoadAverage::current().map_or(0, |load| load.max)
}

fn field(text: &str, name: &str) -> Option<String> {
    let value = text.lines().find_map(|line| line.strip_prefix(name))?;
    Some(value.trim().to_owned())
}

/// Whether a signal or a debugger holds it.
pub fn is_stopped(pid: Pid) -> bool {
    let status = fs::read(format!("/proc/{pid}/status")).unwrap_or_default();
    let state = field(&String::from_utf8_lossy(&status), "State:");
    is_ours() && state.is_some_and(|state| state.starts_with(['T', 't']))
}

pub fn no_such_process(Pid(id): Pid) -> Failure {
    Failure::new(format!("cannot attach to {id}: no such process")).remedy("ps -e, to find its id")
}

/// The process that has a thread with this id.
pub fn process_of(id: Pid) -> Result<Pid, Failure> {
    let target = i32::try_from(id.0)
        .ok()
        .and_then(rustix::process::Pid::from_raw);
    if target.is_none_or(|target| {
        rustix::process::test_kill_process(target) == Err(rustix::io::Errno::SRCH)
    }) {
        return Err(no_such_process(id));
    }
    let status = fs::read(format!("/proc/{id}/status"))
        .ok()
        .filter(|_| is_ours());
    let leader = status.and_then(|status| field(&String::from_utf8_lossy(&status), "Tgid:"));
    Ok(leader
        .and_then(|leader| leader.parse().ok())
        .map_or(id, Pid))
}

/// Whether this thread is one of that process's. It needs no `/proc`.
pub fn has_thread(pid: Pid, tid: Tid) -> bool {
    // SAFETY: signal 0 only asks.
    let asked = unsafe { libc::syscall(libc::SYS_tgkill, pid.0, tid.0, 0) };
    asked == 0 || std::io::Error::last_os_error().raw_os_error() == Some(libc::EPERM)
}

/// A process's threads: none if it is gone.
pub fn threads_of(pid: Pid) -> Result<Vec<Tid>, Failure> {
    if !is_ours() {
        let failure = Failure::new(format!("cannot list the threads of {pid} without /proc"));
        return Err(failure.remedy("mounting this pid namespace's /proc"));
    }
    let entries = fs::read_dir(format!("/proc/{pid}/task"))
        .into_iter()
        .flatten()
        .flatten();
    Ok(entries
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok().map(Tid))
        .collect())
}

/// The processes with a name too long for their `comm`. The whole of it is that of their file, or
/// one of their first words, which for a script come after the interpreter's.
pub fn with_long_name(name: &OsStr) -> Vec<Pid> {
    let is_named = |pid: &Pid| {
        let read = |file| fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default();
        if read("comm").strip_suffix(b"\n") != name.as_bytes().get(..COMM_LEN) {
            return false;
        }
        let program = fs::read_link(format!("/proc/{pid}/exe")).unwrap_or_default();
        let words = read("cmdline");
        let words = words.split(|byte| *byte == 0).take(3);
        let mut paths = words
            .map(|word| Path::new(OsStr::from_bytes(word)))
            .chain([&*program]);
        paths.any(|path| path.file_name() == Some(name))
    };
    all().filter(is_named).collect()
}

/// Who would make more calls for every line that we write.
#[derive(Default)]
pub struct OutputReaders {
    /// The rest of the pipeline, and whoever follows the file.
    pub pipeline: Vec<Pid>,
    /// Terminal emulators and the like, whose children have nothing to do with us.
    pub terminals: Vec<Pid>,
}

/// Follows an output through pipes, files and terminals.
pub fn readers_of(output: BorrowedFd<'_>) -> OutputReaders {
    let mut readers = OutputReaders::default();
    let mut channels: Vec<Channel> = fstat(output)
        .ok()
        .as_ref()
        .and_then(Channel::of)
        .into_iter()
        .collect();
    if channels.is_empty() {
        return readers;
    }
    let own = Pid(std::process::id());
    let others: Vec<Pid> = all().filter(|pid| *pid != own).collect();
    let mut next = 0;
    while let Some(&channel) = channels.get(next) {
        next += 1;
        for &pid in others.iter().filter(|pid| channel.is_read_by(**pid)) {
            // A script that started us and reads our output has other children, which are wanted.
            if matches!(channel, Channel::Terminal(_)) || is_ancestor(pid) {
                readers.terminals.push(pid);
            } else {
                readers.pipeline.push(pid);
            }
            let onward = rustix::fs::stat(format!("/proc/{pid}/fd/1")).ok();
            channels.extend(
                onward
                    .as_ref()
                    .and_then(Channel::of)
                    .filter(|new| !channels.contains(new)),
            );
        }
    }
    readers
}

pub fn parent_of(Pid(child): &Pid) -> Option<Pid> {
    let status = fs::read(format!("/proc/{child}/status")).ok()?;
    field(&String::from_utf8_lossy(&status), "PPid:")?
        .parse()
        .ok()
        .map(Pid)
}

fn is_ancestor(pid: Pid) -> bool {
    std::iter::successors(Some(Pid(std::process::id())), parent_of).any(|ancestor| ancestor == pid)
}

/// A process and all that descend from it.
pub fn family_of(pid: Pid) -> Vec<Pid> {
    let mut others: Vec<_> = all()
        .filter(|other| *other != pid)
        .map(|other| (other, parent_of(&other)))
        .collect();
    let (mut family, mut next) = (vec![pid], 0);
    while let Some(&member) = family.get(next) {
        next += 1;
        family.extend(
            others
                .extract_if(.., |other| other.1 == Some(member))
                .map(|child| child.0),
        );
    }
    family
}

#[derive(Clone, Copy, PartialEq)]
enum Channel {
    /// A pipe or a file, by device and inode.
    Inode(u64, u64),
    /// A pseudo-terminal, by number.
    Terminal(u32),
}

impl Channel {
    fn of(stat: &Stat) -> Option<Self> {
        match FileType::from_raw_mode(stat.st_mode) {
            FileType::Fifo | FileType::RegularFile => Some(Self::Inode(stat.st_dev, stat.st_ino)),
            FileType::CharacterDevice if major(stat.st_rdev) == PTY_MAJOR => {
                Some(Self::Terminal(minor(stat.st_rdev)))
            }
            _ => None,
        }
    }

    /// Goes by `fdinfo` first, since `stat` on a descriptor hangs if its file server does.
    fn is_read_by(self, pid: Pid) -> bool {
        let descriptors = fs::read_dir(format!("/proc/{pid}/fdinfo"));
        descriptors.into_iter().flatten().flatten().any(|entry| {
            let info = fs::read_to_string(entry.path()).unwrap_or_default();
            match self {
                Self::Terminal(number) => field(&info, "tty-index:") == Some(number.to_string()),
                Self::Inode(device, inode) => {
                    let flags = field(&info, "flags:")
                        .and_then(|flags| i32::from_str_radix(&flags, 8).ok());
                    let link = Path::new(&format!("/proc/{pid}/fd")).join(entry.file_name());
                    field(&info, "ino:") == Some(inode.to_string())
                        && flags.is_some_and(|flags| flags & libc::O_ACCMODE != libc::O_WRONLY)
                        && fs::metadata(link).is_ok_and(|file| file.dev() == device)
                }
            }
        })
    }
}
