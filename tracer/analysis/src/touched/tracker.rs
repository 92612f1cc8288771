//! Follows a trace's processes, and passes each syscall to the tables that it changes.

use std::{cmp::Reverse, collections::BTreeMap};

use rustc_hash::FxHashMap;

use super::{
    addresses::Address,
    answer::{FoundNames, LeftOpen, Omissions, Touched, TouchedProgram},
    calls::{FileCall, is_absence, lasting_error},
    descriptors::{DescriptorTables, Opened, Subject},
    file::Actions,
    files::FileTable,
    names::{Origins, kind_of, path_of},
    on_files::FileUpdate,
    on_sockets::SocketUpdate,
    peers::{Peer, PeerTable},
    usage::{Budget, ErrorCount, Name, Worth},
};
use crate::{
    accounts::Generations,
    command_lines::CommandLines,
    evidence::{Need, affects},
    sockets::{FdOperation, IoForm},
};
use rtrace_model::{
    Call, Descriptor, Event, Fact, Kind, NamedPath, Pid, ProcessFact, Stack, Syscall, Value,
};

/// The bytes that the names of files, peers and programs may take, with their counts.
pub const NAME_MEMORY: usize = 128 << 20;

#[derive(Clone, Default)]
struct ProcessState {
    origins: Origins,
    /// What the process last executed during the trace.
    program: Option<Name>,
    /// The process may have closed descriptors through io_uring, unseen.
    has_uring: bool,
}

pub struct TouchTracker {
    files: FileTable,
    peers: PeerTable,
    programs: BTreeMap<Name, TouchedProgram>,
    descriptors: DescriptorTables,
    left_open: FxHashMap<(Subject, Option<Stack>), u64>,
    processes: Generations<Pid, ProcessState, { 1 << 14 }>,
    command_lines: CommandLines,
    found: FoundNames,
    omissions: Omissions,
}

impl TouchTracker {
    pub fn new(name_memory: usize) -> Self {
        Self {
            files: FileTable::new(Budget::new(name_memory)),
            peers: PeerTable::default(),
            programs: BTreeMap::new(),
            descriptors: DescriptorTables::default(),
            left_open: FxHashMap::default(),
            processes: Generations::default(),
            command_lines: CommandLines::default(),
            found: FoundNames::default(),
            omissions: Omissions::default(),
        }
    }

    /// Takes every event of the trace. Only the syscalls that are `chosen` show in the answer.
    pub fn observe(&mut self, event: &Event<'_>, is_chosen: bool) {
        self.command_lines.observe(event);
        self.files.is_chosen = is_chosen;
        if let Kind::Lost(lost) = event.kind
            && affects(&lost, &[Need::Calls, Need::Processes])
        {
            self.omissions.has_losses = true;
            // The lost calls may have closed any descriptor, and changed any working directory.
            for pid in self.descriptors.pids() {
                drop(self.descriptors.take(pid));
            }
            self.processes.retain(|_, process| {
                process.origins.cwd = None;
                true
            });
        } else if let Kind::Fact(Fact::Process(ProcessFact::Runs { pid, .. })) = event.kind {
            self.learn_command(pid);
        }
        let Some(pid) = event.task.map(|task| task.pid) else {
            return;
        };
        if let Kind::Syscall(syscall) = event.kind {
            self.syscall(pid, syscall, event);
        } else if let Kind::Fork { pid: child, tid } = event.kind {
            if child.0 == tid.0 {
                drop(self.descriptors.take(child));
                let origins = self.processes.entry(pid).origins.clone();
                *self.processes.entry(child) = ProcessState {
                    origins,
                    ..ProcessState::default()
                };
            }
        } else if let Kind::Exec { .. } = event.kind {
            // An exec closes most descriptors, and the rest were passed on deliberately.
            drop(self.descriptors.take(pid));
            let process = self.processes.entry(pid);
            (process.program, process.has_uring) = (None, false);
        } else if let Kind::Exit(exit) = event.kind
            && exit.ends_process
        {
            self.count_left_open(pid);
            let name = self.processes.remove(&pid).and_then(|it| it.program);
            if let Some(program) = name.and_then(|name| self.programs.get_mut(&name)) {
                program.failed_runs += u64::from(!exit.status.success());
            }
        }
    }

    /// Passes on a syscall's event with its relative paths made absolute, where the call does not say
    /// what they start from. `-P` could not match those in a recording otherwise.
    pub fn with_whole_paths<T>(&self, event: &Event<'_>, take: impl FnOnce(&Event<'_>) -> T) -> T {
        let process = event.task.and_then(|task| self.processes.get(&task.pid));
        let (Kind::Syscall(syscall), Some(process)) = (event.kind, process) else {
            return take(event);
        };
        let Some((nodes, data)) = process.origins.complete_paths(&syscall.call) else {
            return take(event);
        };
        let mut syscall = *syscall;
        (syscall.call.args.nodes, syscall.call.args.data) = (&nodes, &data);
        take(&Event {
            kind: Kind::Syscall(&syscall),
            ..*event
        })
    }

    pub fn finish(mut self) -> Touched {
        for pid in self.descriptors.pids() {
            self.count_left_open(pid);
        }
        let groups = self.left_open.into_iter();
        let mut left_open = Vec::from_iter(groups.map(|((subject, stack), count)| LeftOpen {
            subject,
            stack,
            count,
        }));
        left_open.sort_by_cached_key(|it| {
            let stack = it.stack.as_ref().map(Stack::id);
            (Reverse(it.count), it.subject.clone(), stack)
        });
        self.omissions.refused = self.files.budget.refused + self.descriptors.refused;
        self.files.files.retain(|_, file| {
            file.effect().is_some() || !file.usage.errors.is_empty() || file.usage.left_open > 0
        });
        Touched {
            files: self.files.files,
            peers: self.peers.peers,
            programs: self.programs,
            left_open,
            omissions: self.omissions,
            found: self.found,
        }
    }

    fn syscall(&mut self, pid: Pid, syscall: &Syscall<'_>, event: &Event<'_>) {
        use FdOperation::{Close, Copy, Read, SendFile, Splice, Write};
        let call = &syscall.call;
        let Some(kind) = FileCall::of(call.name) else {
            return;
        };
        // An injected success did nothing. Of unfinished calls, only a `connect` has tried a peer.
        let is_connect = kind == FileCall::OnDescriptor(FdOperation::Connect);
        if syscall.tampering.is_faked && call.errno().is_none()
            || call.result.is_none() && !is_connect
        {
            return;
        }
        let process = self.processes.entry(pid);
        let mut bases = call.paths().filter_map(|path| path.base);
        if let Some(cwd) = bases.find(|it| it.fd.0 < 0).and_then(|it| it.file) {
            process.origins.learn_cwd(&cwd);
        }
        match kind {
            FileCall::OnDescriptor(Read(form)) => self.transfer(pid, call, form, &[false]),
            FileCall::OnDescriptor(Write(form)) => self.transfer(pid, call, form, &[true]),
            FileCall::OnDescriptor(SendFile) => {
                self.transfer(pid, call, IoForm::Plain, &[true, false]);
            }
            FileCall::OnDescriptor(Splice | Copy) => {
                self.transfer(pid, call, IoForm::Plain, &[false, true]);
            }
            FileCall::Uring if call.errno().is_none() => {
                (process.has_uring, self.omissions.has_uring) = (true, true);
            }
            FileCall::Exec => self.exec(pid, call),
            FileCall::CloseRange if call.errno().is_none() => {
                let only_marks = call.number_of("flags").unwrap_or(0) & 4 != 0;
                if let (Some(first), Some(last), false) =
                    (call.number_of("first"), call.number_of("last"), only_marks)
                {
                    self.descriptors.close_range(pid, first..=last, event.began);
                }
            }
            FileCall::NewDescriptor | FileCall::Pipe | FileCall::Uring | FileCall::CloseRange => {}
            _ => self.other_call(pid, call, kind),
        }
        if kind == FileCall::OnDescriptor(Close) {
            // Linux frees the number even if `close` reports an error of the file's.
            let is_closed = call.errno().is_none_or(|it| i32::from(it.0) != libc::EBADF);
            if let Some(closed) = call.descriptors().next().filter(|_| is_closed) {
                self.descriptors.close(pid, closed.fd, event.began);
            }
        } else if call.errno().is_none() {
            self.add_descriptors(pid, call, kind, event);
        }
    }

    fn on_files<'a>(&'a mut self, pid: Pid, call: &'a Call<'a>) -> FileUpdate<'a> {
        FileUpdate {
            call,
            origins: &mut self.processes.entry(pid).origins,
            table: &mut self.files,
            found: &mut self.found,
        }
    }

    fn on_sockets<'a>(&'a mut self, call: &'a Call<'a>) -> SocketUpdate<'a> {
        SocketUpdate {
            call,
            table: &mut self.peers,
            is_chosen: self.files.is_chosen,
            budget: &mut self.files.budget,
        }
    }

    fn other_call(&mut self, pid: Pid, call: &Call<'_>, kind: FileCall) {
        let first = call.descriptors().next().and_then(|it| it.file);
        let Some(socket) = first.filter(|it| it.socket().is_some()) else {
            let is_named = self.on_files(pid, call).apply(kind).is_some();
            self.omissions.unnamed += u64::from(!is_named && self.files.is_chosen);
            return;
        };
        self.on_sockets(call).apply(kind, &socket);
        if kind == FileCall::Bind
            && call.errno().is_none()
            && let Some(Address::Unix(bytes)) = Address::in_call(call)
            && !bytes.starts_with(b"@")
        {
            let (bytes, base) = (&bytes[..], None);
            let name = self
                .processes
                .entry(pid)
                .origins
                .resolve(&NamedPath { bytes, base });
            self.files.make(&self.files.real_name(name), false);
        }
    }

    /// `writes` says, for each of the call's descriptors, whether it is written or read.
    fn transfer(&mut self, pid: Pid, call: &Call<'_>, form: IoForm, writes: &[bool]) {
        for (used, &is_write) in call.descriptors().zip(writes) {
            let Some(file) = used.file else {
                self.omissions.unnamed += u64::from(call.errno().is_none());
                continue;
            };
            if file.socket().is_some() {
                self.on_sockets(call).transfer(&file, form, is_write);
            } else if let Some(bytes) = call.result.and_then(|it| u64::try_from(it).ok()) {
                let action = if is_write {
                    Actions::WRITTEN
                } else {
                    Actions::READ
                };
                self.on_files(pid, call).use_file(&file, action, bytes);
            } else if is_write || writes.len() == 1 {
                // A copy's error does not say which end failed, and it is usually the one written.
                let name = path_of(&file).unwrap_or_else(|| kind_of(&file));
                self.on_files(pid, call).add_error(&name, is_write);
            }
        }
    }

    fn exec(&mut self, pid: Pid, call: &Call<'_>) {
        let (is_chosen, error) = (self.files.is_chosen, lasting_error(call));
        let Some(name) = self.on_files(pid, call).target().map(Name::from) else {
            self.omissions.unnamed += u64::from(call.errno().is_none());
            return;
        };
        if call.errno().is_none() {
            self.found.add(&name);
        }
        let worth = match error.is_some_and(is_absence) {
            true => Worth::Low,
            false => Worth::High,
        };
        if !is_chosen
            || call.errno() != error
            || !self.programs.contains_key(&name) && !self.files.budget.admits(name.len(), worth)
        {
            return;
        }
        let program = self.programs.entry(name.clone()).or_default();
        if let (Some(errno), Some(call)) = (error, call.known_as) {
            program.usage.fail(ErrorCount {
                call,
                errno,
                count: 1,
                is_change: false,
            });
        } else {
            program.runs += 1;
            self.processes.entry(pid).program = Some(name);
            self.learn_command(pid);
        }
    }

    /// The command line may come before the `execve` has returned, or after.
    fn learn_command(&mut self, pid: Pid) {
        let name = self.processes.get(&pid).and_then(|it| it.program.as_ref());
        if let Some(program) = name.and_then(|name| self.programs.get_mut(name))
            && program.command.is_none()
            && let Some(command) = self.command_lines.of(pid)
            && self.files.budget.admits(command.size(), Worth::High)
        {
            program.command = Some(command.clone());
        }
    }

    fn add_descriptors(&mut self, pid: Pid, call: &Call<'_>, kind: FileCall, event: &Event<'_>) {
        let new = match (kind, call.returned) {
            (FileCall::Pipe | FileCall::OnDescriptor(FdOperation::SocketPair), _) => 2,
            (FileCall::Uring, _) => return,
            (_, Some(Value::Descriptor { .. })) => 1,
            _ => return,
        };
        let others = call.descriptors().count().saturating_sub(new);
        for Descriptor { fd, file } in call.descriptors().skip(others) {
            let Some(file) = file.filter(|_| self.files.is_chosen) else {
                // `dup2` has closed whatever had this number.
                self.descriptors.close(pid, fd, event.ended);
                continue;
            };
            let name = path_of(&file).unwrap_or_else(|| kind_of(&file));
            let opened = Opened {
                subject: Subject::File(name.into()),
                socket: file.socket().map(|_| file.stat.inode),
                stack: event.stack.cloned(),
            };
            self.descriptors.open(pid, fd, event.ended, opened);
        }
    }

    fn count_left_open(&mut self, pid: Pid) {
        let has_uring = self.processes.get(&pid).is_some_and(|it| it.has_uring);
        self.files.is_chosen = true;
        for opened in self.descriptors.take(pid).filter(|_| !has_uring) {
            let peer = opened.socket.and_then(|inode| self.peers.last_peer(inode));
            let subject = peer.cloned().map_or(opened.subject, Subject::Peer);
            let usage = match &subject {
                Subject::File(name) => self.files.entry(name, Worth::High).map(|it| &mut it.usage),
                Subject::Peer(peer) => {
                    let entry = self.peers.entry(peer, &mut self.files.budget);
                    entry.map(|it| &mut it.usage)
                }
            };
            let Some(usage) = usage else {
                continue;
            };
            usage.left_open += 1;
            let (Subject::File(name) | Subject::Peer(Peer { name, .. })) = &subject;
            let frames = opened.stack.as_ref().map_or(0, |it| it.frames().len());
            let size = name.len() + frames * size_of::<usize>();
            let key = (subject, opened.stack);
            if self.left_open.contains_key(&key) || self.files.budget.admits(size, Worth::High) {
                *self.left_open.entry(key).or_default() += 1;
            }
        }
    }
}
