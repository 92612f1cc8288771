//! One process's executable memory, and what lies at an address in it.

use std::{cell::OnceCell, rc::Rc, time::SystemTime};

use super::{
    binaries::Binaries, binary::Binary, closing::ClosingNotes, jit::JitCode,
    mapped_file::MappedFile, signal_stack::InterruptedStack,
};
use crate::{
    elf::find::VDSO, keeper::EventImages, live::LiveThread, ranges::Ranges, runtimes,
    runtimes::interface::SharedMachine, site::Site,
};
use rtrace_kernel::mappings::MappedCode;
use rtrace_model::{Frame, Notice, Pid};

/// How many ancestors are tried when looking for a process in the same mount namespace.
const ANCESTORS: usize = 3;
/// The most mappings kept for a process. `munmap` is not tracked, so a process that keeps mapping
/// code at new addresses needs a limit. This is twice the default `vm.max_map_count`.
const MAPPINGS_LIMIT: usize = 1 << 17;

/// A notice is raised if at least this many of a process's stacks, and at least a tenth of them,
/// have unnamed JIT code.
const UNNAMED_STACKS_THRESHOLD: u64 = 20;

pub struct AddressSpace {
    /// The process, then its nearest ancestors.
    family: Vec<Pid>,
    born: Option<SystemTime>,
    /// The executable mappings, shared with the parent until either process maps something.
    mappings: Rc<Ranges<Region>>,
    jit: Option<Box<JitCode>>,
    /// The language virtual machines that the process has mapped, each with its runtime's name.
    pub machines: Vec<(&'static str, SharedMachine)>,
    /// The thread whose stack is being unwound, if the run is live.
    pub thread: Option<LiveThread>,
    /// Copies of the process's memory, while a virtual machine's stack is being unwound.
    pub images: EventImages,
    pub interrupted: InterruptedStack,
    stacks: u64,
}

#[derive(Clone)]
enum Region {
    File(Rc<MappedFile>),
    Anonymous,
    /// Anonymous memory that replaced a file's code. The cell caches whether it is a copy of that
    /// code.
    Replaced(Rc<MappedFile>, OnceCell<bool>),
}

impl Region {
    fn file(&self) -> Option<&Rc<MappedFile>> {
        match self {
            Self::File(file) | Self::Replaced(file, _) => Some(file),
            Self::Anonymous => None,
        }
    }
}

/// What lies at an address.
pub enum AddressOwner {
    /// A binary that could be read, with the site and its link-time address.
    Read(Rc<Binary>, Rc<Site>, u64),
    /// A file that was deleted or has changed.
    Missing(Frame),
    /// The vDSO of a 32-bit process.
    CompatVdso(Frame),
    Generated(Frame),
    Unmapped,
}

impl AddressSpace {
    pub fn new(pid: Pid) -> Self {
        let mappings = Rc::default();
        Self {
            family: vec![pid],
            born: None,
            mappings,
            jit: None,
            machines: Vec::new(),
            thread: None,
            images: EventImages::default(),
            interrupted: InterruptedStack::default(),
            stacks: 0,
        }
    }

    pub fn fork(&self, child: Pid, born: Option<SystemTime>) -> Self {
        let mut space = Self {
            born,
            mappings: self.mappings.clone(),
            machines: self.machines.clone(),
            ..Self::new(child)
        };
        space.family.extend(self.family.iter().take(ANCESTORS));
        space
    }

    pub fn exec(&mut self, born: Option<SystemTime>, notes: &mut ClosingNotes) {
        let fresh = Self {
            born,
            family: self.family.clone(),
            ..Self::new(self.family[0])
        };
        std::mem::replace(self, fresh).close(notes);
    }

    /// Collects late JIT names, and reports unnamed JIT code. Call it after the process's last
    /// stack.
    pub fn close(mut self, notes: &mut ClosingNotes) {
        let Some(jit) = self.jit.take() else { return };
        let (pid, (late, unnamed)) = (self.family[0], jit.finish(&self.family));
        notes.add_late(pid, late);
        if unnamed >= UNNAMED_STACKS_THRESHOLD.max(self.stacks / 10) {
            let files = self.mappings.values().filter_map(Region::file);
            let names: Vec<_> = files.map(|file| &*file.binary.module.name).collect();
            let (runtime, remedy) = runtimes::jit_advice(&names);
            let share = 100 * unnamed / self.stacks;
            let is_gone = self.machines.iter().any(|(_, it)| it.borrow().is_gone());
            let why = if is_gone {
                ", because the process exited before the names were read"
            } else {
                ""
            };
            let message = format!(
                "{share}% of the stacks of process {pid} have {runtime} code with no name{why}"
            );
            notes.raise_once(
                runtime,
                Notice::new("unnamed_jit_code", message).remedy(remedy),
            );
        }
    }

    pub fn map(&mut self, mut mapped: MappedCode, binaries: &mut Binaries) {
        if self.mappings.len() >= MAPPINGS_LIMIT {
            self.mappings = Rc::default();
        }
        let range = mapped.range.clone();
        let path = mapped.path.as_os_str().as_encoded_bytes();
        let name = mapped
            .path
            .file_name()
            .unwrap_or_default()
            .as_encoded_bytes();
        if name.starts_with(b"jit-") && name.ends_with(b".dump") {
            if let Some(file) = crate::elf::find::open_data(&mapped, &self.family) {
                self.jit().0.add_dump(file);
            }
            return;
        }
        let is_file = path == VDSO.as_bytes() || (path.starts_with(b"/") && path != b"//anon");
        // Runtimes that enforce W^X map their JIT code twice, through shared memory with these
        // names.
        let is_shared = [&b"/memfd:"[..], b"/dev/zero", b"/anon_hugepage", b"/SYSV"]
            .iter()
            .any(|prefix| path.starts_with(prefix));
        let binary = is_file.then(|| binaries.open(&mut mapped, &self.family));
        let binary = binary.filter(|binary| binary.is_open() || !is_shared);
        if binary.is_none() && !mapped.path.starts_with("[vsyscall]") {
            self.jit();
        }
        let mappings = Rc::make_mut(&mut self.mappings);
        if let Some(binary) = binary {
            let file = Rc::new(MappedFile { mapped, binary });
            if let Some((runtime, machine)) =
                runtimes::virtual_machine(self.family[0], file.clone())
                && !(self.machines.iter())
                    .any(|(other, it)| *other == runtime && it.borrow().outlasts(&*file))
            {
                self.machines.retain(|(other, _)| *other != runtime);
                self.machines.push((runtime, machine));
            }
            return mappings.insert(range, Region::File(file));
        }
        let before = mappings.within(range.clone());
        let replaced: Vec<_> = before
            .filter_map(|(part, it)| Some((part, it.file()?.clone())))
            .collect();
        mappings.insert(range, Region::Anonymous);
        for (part, file) in replaced {
            mappings.insert(part, Region::Replaced(file, OnceCell::new()));
        }
    }

    fn jit(&mut self) -> (&mut JitCode, &[Pid]) {
        let new = || Box::new(JitCode::new(self.family[0], self.born));
        (self.jit.get_or_insert_with(new), &self.family)
    }

    /// Resets the per-stack state. Call it before each stack.
    pub fn begin(&mut self, thread: Option<LiveThread>) {
        self.thread = thread;
        self.stacks += 1;
        if let Some(jit) = &mut self.jit {
            jit.begin();
        }
    }

    /// The process, then its nearest ancestors.
    pub fn family(&self) -> &[Pid] {
        &self.family
    }

    /// Raises a notice if a virtual machine has just found that it cannot read its frames.
    pub fn report_machine_problems(&self, hides_stacks: bool, notes: &mut ClosingNotes) {
        for (runtime, machine) in &self.machines {
            let mut machine = machine.borrow_mut();
            if let Some(why) = machine.take_problem()
                && (!hides_stacks || machine.explains_waits())
            {
                let message = format!("no {runtime} frames for process {}: {why}", self.family[0]);
                let notice = Notice::new("no_runtime_frames", message);
                let notice = machine.remedy().into_iter().fold(notice, Notice::remedy);
                notes.raise_once(runtime, notice);
            }
        }
    }

    /// The binary whose code is at `address`.
    pub fn file_at(&self, address: u64) -> Option<&Rc<MappedFile>> {
        match self.mappings.get(address)? {
            Region::File(file) => Some(file),
            Region::Anonymous => None,
            Region::Replaced(file, is_copy) => {
                let check = || file.is_copied_at(address, &self.family, self.thread);
                is_copy.get_or_init(check).then_some(file)
            }
        }
    }

    pub fn is_code(&self, address: u64) -> bool {
        self.mappings.get(address).is_some()
    }

    /// Finds the code at `address`. If `returns` is set, it is a return address, and the call
    /// before it is looked up.
    pub fn place(&mut self, address: u64, returns: bool, binaries: &mut Binaries) -> AddressOwner {
        let within = address.saturating_sub(returns.into());
        match self.file_at(within) {
            None if !self.is_code(within) => AddressOwner::Unmapped,
            None => {
                let time = self.thread.map(|thread| thread.time);
                let (jit, family) = self.jit();
                AddressOwner::Generated(jit.frame(address, within, family, time))
            }
            Some(file) => {
                let MappedFile { mapped, binary } = &**file;
                let offset = (address - mapped.range.start).wrapping_add(mapped.offset);
                binaries.load(binary, mapped, &self.family);
                match binary.site(offset, returns) {
                    Some((site, linked)) => AddressOwner::Read(binary.clone(), site, linked),
                    None if mapped.path.as_os_str() == VDSO && address < 1 << 32 => {
                        AddressOwner::CompatVdso(binary.bare_frame(offset))
                    }
                    None => AddressOwner::Missing(binary.bare_frame(offset)),
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runtimes::interface::MappedLibrary;
    use rtrace_kernel::mappings::mappings_of;
    use rtrace_model::Tid;

    #[test]
    fn a_function_and_a_variable_are_found_by_name_where_this_process_has_them() {
        let own = std::process::id();
        let (mut space, mut binaries) = (AddressSpace::new(Pid(own)), Binaries::default());
        for mapped in mappings_of(Pid(own), Tid(own)) {
            space.map(mapped, &mut binaries);
        }
        let getppid = libc::getppid as *const () as u64;
        let file = space.file_at(getppid).unwrap();
        assert_eq!(
            file.symbol("getppid", space.family()).unwrap().start,
            getppid
        );
        let variable = file
            .symbol("program_invocation_name", space.family())
            .unwrap();
        let read = |address, to: &mut [u8]| rtrace_kernel::memory::read(Tid(own), address, to);
        let (mut pointer, name) = ([0; 8], std::env::args().next().unwrap());
        let mut text = vec![0; name.len()];
        read(variable.start, &mut pointer).unwrap();
        read(u64::from_ne_bytes(pointer), &mut text).unwrap();
        assert_eq!(text, name.as_bytes());
        assert!(file.symbol("no_such_symbol", space.family()).is_none());
    }
}
