//! Applies syscalls on paths and on open files to the table of paths.

use super::{
    answer::FoundNames,
    calls::{FileCall, is_absence, lasting_error, open_flags},
    file::Actions,
    files::FileTable,
    names::{Origins, is_folder, is_regular, path_of, split},
    usage::{ErrorCount, Worth},
};
use crate::sockets::FdOperation;
use rtrace_model::{Call, OpenFile};

/// `ioctl`'s requests to make a file share another's contents, as `cp` does where it can.
const CLONES: [u64; 2] = [0x4004_9409, 0x4020_940d];

/// One finished syscall, and the tables that it changes.
pub struct FileUpdate<'a> {
    pub call: &'a Call<'a>,
    pub origins: &'a mut Origins,
    pub table: &'a mut FileTable,
    pub found: &'a mut FoundNames,
}

impl FileUpdate<'_> {
    /// Returns `None` if the call succeeded on a path or a descriptor that could not be read.
    pub fn apply(&mut self, kind: FileCall) -> Option<()> {
        let call = self.call;
        let is_open = matches!(
            kind,
            FileCall::OnDescriptor(FdOperation::Open | FdOperation::OpenAt)
        );
        if call.errno().is_some() {
            self.fail(kind, is_open);
            return Some(());
        }
        let flags = || call.number_of("flags").unwrap_or(0);
        match kind {
            _ if is_open => self.open()?,
            FileCall::LookUp => self.look_up(),
            FileCall::MakeFolder | FileCall::MakeNode => {
                let name = self.path(0)?;
                self.table.make(&name, kind == FileCall::MakeFolder);
            }
            FileCall::Link => {
                let name = self.path(1)?;
                self.table.make(&name, false);
            }
            FileCall::Rename => {
                let (from, to) = (self.path(0)?, self.path(1)?);
                let has = |flag: u32| flags() & u64::from(flag) != 0;
                match has(libc::RENAME_EXCHANGE) {
                    true => self.table.exchange([&from, &to]),
                    false => self.table.rename(&from, &to, has(libc::RENAME_NOREPLACE)),
                }
            }
            FileCall::Remove => {
                let is_folder = call.name == "rmdir" || flags() as i32 & libc::AT_REMOVEDIR != 0;
                let name = self.path(0)?;
                self.table.remove(&name, is_folder);
            }
            FileCall::Resize => self.change(Actions::RESIZED)?,
            FileCall::SetAttributes => self.change(Actions::ATTRIBUTES)?,
            FileCall::Map => {
                let is_shared = flags() as i32 & libc::MAP_SHARED != 0;
                let is_writable =
                    call.number_of("prot").unwrap_or(0) as i32 & libc::PROT_WRITE != 0;
                let action = match is_shared && is_writable {
                    true => Actions::MAPPED_WRITABLE,
                    false => Actions::MAPPED,
                };
                if let Some(mapped) = call.descriptors().next() {
                    self.use_file(&mapped.file?, action, 0);
                }
            }
            FileCall::Control if self.is_clone() => {
                for (used, action) in call.descriptors().zip([Actions::WRITTEN, Actions::READ]) {
                    self.use_file(&used.file?, action, 0);
                }
            }
            FileCall::ChangeFolder => self.origins.cwd = self.target(),
            FileCall::ChangeRoot => *self.origins = Origins::default(),
            _ => {}
        }
        Some(())
    }

    fn is_clone(&self) -> bool {
        let request = self.call.args.nodes.get(1).map(|node| node.name.key);
        let request = request.and_then(|key| self.call.number_of(key));
        request.is_some_and(|it| CLONES.contains(&it))
    }

    /// The absolute name of one of the call's paths.
    pub fn path(&self, index: usize) -> Option<Vec<u8>> {
        let path = self.call.paths().nth(index)?;
        Some(self.table.real_name(self.origins.resolve(&path)))
    }

    fn has_path(&self) -> bool {
        self.call.paths().any(|path| !path.bytes.is_empty())
    }

    fn first_file(&self) -> Option<OpenFile<'_>> {
        self.call
            .descriptors()
            .next()
            .filter(|it| it.fd.0 >= 0)?
            .file
    }

    /// What the call acts on: its path, or else the file behind its first descriptor.
    pub fn target(&self) -> Option<Vec<u8>> {
        match self.has_path() {
            true => self.path(0),
            false => path_of(&self.first_file()?),
        }
    }

    fn change(&mut self, action: Actions) -> Option<()> {
        if self.has_path() {
            let name = self.path(0)?;
            if let Some(file) = self.table.act(&name, action) {
                file.observe(true);
            }
        } else {
            let used = self.call.descriptors().next()?;
            self.use_file(&used.file?, action, 0);
        }
        Some(())
    }

    fn look_up(&mut self) {
        if let Some(name) = self.has_path().then(|| self.path(0)).flatten() {
            self.found.add(&name);
            if let Some(file) = self.table.files.get_mut(&name[..]) {
                file.observe(true);
            }
        }
    }

    /// Counts something that was done through a descriptor, with the bytes that it moved.
    pub fn use_file(&mut self, file: &OpenFile<'_>, action: Actions, bytes: u64) {
        let Some(name) = path_of(file) else {
            return;
        };
        let is_chosen = self.table.is_chosen;
        let is_listing = is_folder(file) && action == Actions::READ;
        let action = if is_listing { Actions::LISTED } else { action };
        let Some(entry) = self.table.act(&name, action) else {
            return;
        };
        entry.is_folder = is_folder(file);
        if entry.is_there().is_none() && !file.is_deleted() {
            entry.observe(true);
        }
        if is_chosen && !is_listing {
            entry.usage.transfer(action == Actions::WRITTEN, bytes);
        }
    }

    fn open(&mut self) -> Option<()> {
        let flags = open_flags(self.call);
        let has = |wanted: i32| flags & wanted == wanted;
        let file = self.call.descriptors().last()?.file?;
        let Some(name) = path_of(&file) else {
            return Some(());
        };
        let is_exclusive = has(libc::O_CREAT | libc::O_EXCL);
        if let Some(typed) = self.path(0) {
            self.found.add(&typed);
            // Any other open may have followed a link in its last name, to quite another folder.
            let is_direct = is_exclusive || has(libc::O_CREAT) && self.table.is_absent(&typed);
            let ((typed_folder, typed_last), (folder, last)) = (split(&typed), split(&name));
            let climbs = |path: &[u8]| path.split(|it| *it == b'/').any(|it| it == b"..");
            if !self.call.paths().any(|path| climbs(path.bytes)) {
                if is_folder(&file) {
                    self.table.learn_link(&typed, &name);
                } else if is_direct && typed_last == last {
                    self.table.learn_link(typed_folder, folder);
                }
            }
        }
        if has(libc::O_PATH) {
            return Some(());
        }
        let is_empty = is_regular(&file) && file.stat.size == 0;
        // The kernel's own files have a size of 0, and `O_CREAT` never makes one.
        let is_virtual = name.starts_with(b"/proc/") || name.starts_with(b"/sys/");
        let may_be_new = has(libc::O_CREAT) && is_empty && !is_virtual;
        let is_unnamed = has(linux_raw_sys::general::__O_TMPFILE as i32);
        if is_exclusive || is_unnamed || may_be_new && self.table.is_absent(&name) {
            self.table.make(&name, false);
            if is_unnamed {
                self.table.remove(&name, false);
            }
            return Some(());
        }
        let is_known = self.table.files.get(&name[..]).and_then(|it| it.is_there()) == Some(true);
        let is_unsure = may_be_new && !is_known;
        let action = match has(libc::O_TRUNC) && is_regular(&file) {
            _ if is_unsure => Actions::MAYBE_MADE,
            true => Actions::RESIZED,
            false => Actions::NONE,
        };
        if let Some(entry) = self.table.act(&name, action.with(Actions::OPENED)) {
            entry.is_folder = is_folder(&file);
            match is_unsure {
                true => {
                    (entry.exists, entry.is_stale, entry.may_be_new) = (Some(true), false, true)
                }
                false if file.is_deleted() => {}
                false => entry.observe(true),
            }
        }
        Some(())
    }

    fn fail(&mut self, kind: FileCall, is_open: bool) {
        let Some(errno) = lasting_error(self.call) else {
            return;
        };
        let is_change = match kind {
            FileCall::LookUp | FileCall::ChangeFolder | FileCall::Map => false,
            FileCall::Control | FileCall::ChangeRoot => return,
            _ if is_open => open_flags(self.call) & libc::O_CREAT != 0,
            _ => true,
        };
        // A link fails for its new name, and a rename for either, which the error does not tell.
        let is_taken = i32::from(errno.0) == libc::EEXIST;
        let name = match kind {
            FileCall::Link | FileCall::Rename if is_taken => self.path(1),
            _ => self.target(),
        };
        let Some(name) = name else {
            return;
        };
        self.add_error(&name, is_change);
        let is_about_one_name = is_open || matches!(kind, FileCall::LookUp | FileCall::Remove);
        // `ENOTDIR` may mean that the name is there, and is not a folder.
        if is_about_one_name
            && i32::from(errno.0) == libc::ENOENT
            && let Some(file) = self.table.files.get_mut(&name[..])
            // The target of a link that the run has made may be what is absent.
            && !(file.is_new && file.exists == Some(true))
        {
            file.observe(false);
        }
    }

    pub fn add_error(&mut self, name: &[u8], is_change: bool) {
        let (Some(errno), Some(call)) = (lasting_error(self.call), self.call.known_as) else {
            return;
        };
        let worth = match is_absence(errno) && !is_change {
            true => Worth::Low,
            false => Worth::High,
        };
        let is_chosen = self.table.is_chosen;
        if let Some(file) = self.table.entry(name, worth).filter(|_| is_chosen) {
            file.usage.fail(ErrorCount {
                call,
                errno,
                count: 1,
                is_change,
            });
        }
    }
}
