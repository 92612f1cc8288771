//! What one run did that can explain a failure: its calls' results, the files that it read, and how
//! its programs ended.

use std::{collections::BTreeMap, process::ExitStatus};

use super::{
    contents::Contents,
    paths::{Occasion, PathOutcomes},
    temporary::RunNames,
};
use crate::{
    accounts::Generations,
    sockets::FdOperation,
    touched::{
        addresses::{Address, pending_error},
        calls::{FileCall, lasting_error, open_flags},
        names::path_of,
    },
};
use rtrace_model::{Call, Event, Kind, Nanos, Pid, Task};

/// The ways in which one program's runs ended, each with its first occasion.
pub type Endings = Vec<(ExitStatus, Occasion)>;

#[derive(Default)]
pub struct Behaviour {
    pub(super) paths: PathOutcomes,
    pub(super) contents: Contents,
    pub(super) names: RunNames,
    /// By the path of the program. The command's own process is left out.
    pub(super) endings: BTreeMap<Vec<u8>, Endings>,
    /// How the command ended, if the run started one and saw its end.
    pub status: Option<ExitStatus>,
    is_attached: bool,
    command: Option<Pid>,
    began: Option<Nanos>,
    programs: Generations<Pid, Vec<u8>, { 1 << 14 }>,
    /// By the socket's inode, the address of each `connect` whose result is not yet known.
    connecting: Generations<u64, Vec<u8>, { 1 << 14 }>,
}

impl Behaviour {
    pub fn new(is_attached: bool) -> Self {
        Self {
            is_attached,
            ..Self::default()
        }
    }

    fn occasion(&mut self, event: &Event<'_>, task: &Task) -> Occasion {
        let began = *self.began.get_or_insert(event.began);
        Occasion {
            time: Nanos(event.ended.0.saturating_sub(began.0)),
            comm: task.comm,
        }
    }

    /// For every event. A syscall then also goes to [`Self::add_call`].
    pub fn observe(&mut self, event: &Event<'_>, task: &Task) {
        if let Kind::Exec { path, .. } = event.kind {
            if !self.is_attached {
                self.command.get_or_insert(task.pid);
            }
            *self.programs.entry(task.pid) = path.into();
        } else if let Kind::Fork { pid, tid } = event.kind {
            self.names.add_task(pid.0, tid.0);
        } else if let Kind::Exit(exit) = event.kind
            && exit.ends_process
        {
            let program = self.programs.remove(&task.pid);
            if self.command == Some(task.pid) && self.status.is_none() {
                self.status = Some(exit.status);
            } else if let Some(program) = program {
                let occasion = self.occasion(event, task);
                add_ending(
                    self.endings.entry(program).or_default(),
                    (exit.status, occasion),
                );
            }
        }
    }

    pub fn add_call(&mut self, name: &str, call: &Call<'_>, event: &Event<'_>, task: &Task) {
        let (pid, tid) = task.inner.unwrap_or((task.pid, task.tid));
        self.names.add_task(pid.0, tid.0);
        let (kind, occasion) = (FileCall::of(name), self.occasion(event, task));
        let errno = call.errno().filter(|errno| !errno.restarts());
        let file = call.descriptors().next().filter(|it| it.fd.0 >= 0);
        let file = file.and_then(|it| it.file);
        let mut subject = None;
        match (kind, file) {
            (Some(FileCall::OnDescriptor(FdOperation::Connect) | FileCall::Bind), _) => {
                subject = Address::in_call(call).map(|it| it.text());
                let is_pending = errno.is_some_and(|it| i32::from(it.0) == libc::EINPROGRESS);
                if let (Some(address), Some(file), true) = (&subject, file, is_pending) {
                    self.connecting.entry(file.stat.inode).clone_from(address);
                }
            }
            (Some(FileCall::SocketOption), Some(file)) => {
                if let Some(error) = pending_error(call)
                    && let Some(address) = self.connecting.remove(&file.stat.inode)
                {
                    self.paths.add("connect", &address, error, occasion);
                }
            }
            // A failed read or write is told by its file. Naming the others would only repeat opens.
            (Some(FileCall::OnDescriptor(_) | FileCall::Sync | FileCall::Resize), Some(file)) => {
                subject = lasting_error(call).and_then(|_| path_of(&file));
            }
            _ => {}
        }
        let paths = call.paths().map(|path| path.bytes);
        let mut paths = paths.filter(|path| !path.is_empty()).peekable();
        let pathless = paths.peek().is_none();
        for path in paths.chain(pathless.then(|| subject.as_deref().unwrap_or_default())) {
            self.paths.add(name, path, errno, occasion);
        }
        if let Some(kind) = kind {
            self.learn_names(kind, call);
        }
        if call.result >= Some(0) {
            use FdOperation::{Close, Open, OpenAt};
            match kind {
                Some(FileCall::OnDescriptor(Open | OpenAt)) => {
                    self.contents.open(call, occasion);
                }
                Some(FileCall::OnDescriptor(Close)) => {}
                Some(FileCall::OnDescriptor(_)) => self.contents.advance(call),
                _ if name.ends_with("lseek") => self.contents.advance(call),
                _ => {}
            }
        }
    }

    fn learn_names(&mut self, kind: FileCall, call: &Call<'_>) {
        let (Some(first), Some(last)) = (call.paths().next(), call.paths().last()) else {
            return;
        };
        let is_open = matches!(
            kind,
            FileCall::OnDescriptor(FdOperation::Open | FdOperation::OpenAt)
        );
        let flags = if is_open { open_flags(call) } else { 0 };
        let is_exclusive = kind == FileCall::MakeFolder || flags & libc::O_EXCL != 0;
        if is_exclusive && call.number_of("mode").is_some_and(|mode| mode & 0o077 == 0) {
            self.names.history_mut(first.bytes).is_private = true;
        }
        if call.errno().is_some() {
            return;
        }
        self.names.history_mut(first.bytes).is_found = true;
        if matches!(kind, FileCall::Remove | FileCall::Rename) {
            self.names.history_mut(first.bytes).is_removed = true;
        }
        use FileCall::{Link, MakeFolder, MakeNode, Rename};
        if flags & libc::O_CREAT != 0 || matches!(kind, MakeFolder | MakeNode | Link | Rename) {
            self.names.history_mut(last.bytes).is_written = true;
        }
    }
}

fn add_ending(endings: &mut Endings, ending: (ExitStatus, Occasion)) {
    if endings.iter().all(|it| it.0 != ending.0) {
        endings.push(ending);
    }
}

/// Replaces the names that differ in every run. It takes both runs, since a name that they share is
/// not such a one.
pub fn settle(mut runs: [&mut Behaviour; 2]) {
    for run in &mut runs {
        for path in run.paths.paths().chain(run.contents.paths()) {
            run.names.add_path(path);
        }
    }
    let [before, after] = runs;
    settle_one(before, &after.names);
    settle_one(after, &before.names);
}

fn settle_one(run: &mut Behaviour, other: &RunNames) {
    let rename = |path: &[u8]| run.names.generalise(other, path);
    run.paths.settle(rename);
    run.contents.settle(rename);
    for (program, endings) in std::mem::take(&mut run.endings) {
        let merged = run.endings.entry(rename(&program)).or_default();
        endings.into_iter().for_each(|it| add_ending(merged, it));
    }
}
