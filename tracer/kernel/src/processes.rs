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

/// The kernel truncates a thread's name to this many bytes.
pub const COMM_LEN: usize = 15;
const PTY_MAJOR: u32 = 136;

/// Whether `/proc` belongs to our pid namespace. If it does not, its pids refer to other processes
/// than ours do.
pub(super) fn proc_is_our_namespace() -> bool {
    let own = std::process::id().to_string();
    fs::read_link("/proc/self").is_ok_and(|link| link == Path::new(&own))
}

pub fn all() -> impl Iterator<Item = Pid> {
    let entries = fs::read_dir("/proc")
        .ok()
        .filter(|_| proc_is_our_namespace());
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

/// Whether the process is stopped by a signal or by a debugger.
pub fn is_stopped(pid: Pid) -> bool {
    let status = fs::read(format!("/proc/{pid}/status")).unwrap_or_default();
    let state = field(&String::from_utf8_lossy(&status), "State:");
    proc_is_our_namespace() && state.is_some_and(|state| state.starts_with(['T', 't']))
}

pub(crate) fn no_such_process(Pid(id): Pid) -> Failure {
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
        .filter(|_| proc_is_our_namespace());
    let leader = status.and_then(|status| field(&String::from_utf8_lossy(&status), "Tgid:"));
    Ok(leader
        .and_then(|leader| leader.parse().ok())
        .map_or(id, Pid))
}

/// Whether thread `tid` belongs to process `pid`. This works without `/proc`.
pub fn has_thread(pid: Pid, tid: Tid) -> bool {
    // SAFETY: the call takes no pointers, and signal 0 only checks that the thread exists.
    let asked = unsafe { libc::syscall(libc::SYS_tgkill, pid.0, tid.0, 0) };
    asked == 0 || std::io::Error::last_os_error().raw_os_error() == Some(libc::EPERM)
}

/// Lists a process's threads. The list is empty if the process has exited.
pub fn threads_of(pid: Pid) -> Result<Vec<Tid>, Failure> {
    if !proc_is_our_namespace() {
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

/// Finds processes by a name that is too long to fit in `comm`. The full name must be the file name
/// of the executable, or of one of the first three arguments, since a script's name comes after its
/// interpreter's.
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

/// The processes that read rtrace's output. Tracing them would cause a feedback loop, as each line
/// written makes them issue more syscalls.
#[derive(Default)]
pub struct OutputReaders {
    /// Later commands in the pipeline, and processes that are reading the output file.
    pub pipeline: Vec<Pid>,
    /// Terminal emulators and similar readers, whose children are unrelated to rtrace's output.
    pub terminals: Vec<Pid>,
}

/// Finds the processes that read `output`, directly or through further pipes, files and terminals.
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
            // A script that started rtrace and reads its output is treated like a terminal, because
            // its other children should still be traced.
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

/// A process and all of its descendants.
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

/// Something that carries output from one process to another.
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

    /// Whether `pid` has this channel open for reading. This checks `fdinfo` first, because `stat`
    /// on a descriptor hangs if its file server is hung.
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
