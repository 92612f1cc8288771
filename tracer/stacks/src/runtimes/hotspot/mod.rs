//! Unwinds and names Java frames in HotSpot, without JVM flags and without signalling the JVM.
//!
//! Java frames are on the thread's own stack, so the snapshot contains them. The methods and
//! compiled code that they point to live much longer than a frame, so those are read from the
//! process afterwards.

mod code_cache;
mod compiled;
mod counters;
mod layout;
mod loaders;
mod memory;
mod method;
mod monitors;
mod shape;
mod stream;
mod structs;
mod stubs;
#[cfg(test)]
mod tests;
mod unloading;
mod walk;

use std::{
    cell::{Cell, RefCell},
    io,
    path::Path,
    rc::Rc,
};

use self::{
    code_cache::CodeCache,
    layout::{JvmLayout, VERSIONS, Vm},
    memory::JvmMemory,
    monitors::JavaLocks,
    structs::VmStructs,
    walk::JavaWalk,
};
use super::interface::{
    Caller, JitAdvice, MappedLibrary, PendingFrame, Runtime, SharedMachine, VirtualMachine,
};
use super::locks::RuntimeLocks;
use crate::{
    elf::{file::Elf, find::open_elf},
    live::LiveThread,
    site::Site,
};
use rtrace_kernel::{clock, mappings::MappedCode, memory::MemoryImage};
use rtrace_model::{Nanos, Pid, Tid};

const LIBRARY: &str = "libjvm.so";
/// The symbol of the count of methods that JDK 17's sweeper has freed.
const SWEPT_METHODS: &str = "_ZN14NMethodSweeper28_total_nof_methods_reclaimedE";
/// The flags with which the JVM keeps frame pointers and writes a perf map.
const PERF_MAP_FLAGS: &str =
    "java -XX:+PreserveFramePointer -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit";

pub struct HotSpot;

impl Runtime for HotSpot {
    fn name(&self) -> &'static str {
        "Java"
    }

    fn own_heap(&self, file_name: &str, _: &Elf) -> Option<&'static str> {
        (file_name == LIBRARY).then(|| self.name())
    }

    fn jit_advice(&self) -> Option<JitAdvice> {
        Some(JitAdvice {
            file_prefixes: &["libjvm"],
            remedy: PERF_MAP_FLAGS,
        })
    }

    fn locks(&self, pid: Pid, mapped: &MappedCode) -> Option<Box<dyn RuntimeLocks>> {
        let library = open_elf(
            Some(mapped).filter(|it| it.path.ends_with(LIBRARY))?,
            &[pid],
        )?;
        let bias = library.segments.bias(&mapped.range, mapped.offset)?;
        Some(Box::new(JavaLocks::new(library, bias)))
    }

    fn is_virtual_machine(&self, path: &Path) -> bool {
        path.ends_with(LIBRARY)
    }

    fn virtual_machine(&self, pid: Pid, file: &Rc<dyn MappedLibrary>) -> Option<SharedMachine> {
        (file.file_name() == LIBRARY)
            .then(|| Rc::new(RefCell::new(Jvm::new(pid, file.clone()))) as _)
    }
}

/// One running virtual machine.
struct Jvm {
    pid: Pid,
    library: Rc<dyn MappedLibrary>,
    /// The JVM's layout. `None` until a stack first has generated code, and `Some(None)` if it
    /// could not be read.
    layout: Option<Option<Box<JvmLayout>>>,
    code: Option<CodeCache>,
    call_stub_return: u64,
    is_gone: Cell<bool>,
    /// Why this JVM's frames cannot be read. Cleared once it has been reported.
    problem: Option<String>,
}

struct ProcessMemory<'a> {
    thread: LiveThread,
    is_gone: &'a Cell<bool>,
    /// What is read once the process has exited.
    image: Option<&'a MemoryImage>,
}

impl JvmMemory for ProcessMemory<'_> {
    fn up_to(&self, address: u64, len: usize) -> Vec<u8> {
        if !self.is_gone() {
            match self.thread.try_read(address, len) {
                Err(error) if error.raw_os_error() == Some(libc::ESRCH) => self.is_gone.set(true),
                read => return read.unwrap_or_default(),
            }
        }
        self.image.map_or(Vec::new(), |it| it.read(address, len))
    }

    fn as_of(&self) -> Nanos {
        match self.image.filter(|_| self.is_gone()) {
            Some(image) => image.taken,
            None => clock::now(),
        }
    }

    fn is_gone(&self) -> bool {
        self.is_gone.get()
    }
}

impl Jvm {
    fn new(pid: Pid, library: Rc<dyn MappedLibrary>) -> Self {
        Self {
            pid,
            library,
            layout: None,
            code: None,
            call_stub_return: 0,
            is_gone: false.into(),
            problem: None,
        }
    }
}

impl VirtualMachine for Jvm {
    fn is_gone(&self) -> bool {
        self.is_gone.get()
    }

    fn take_problem(&mut self) -> Option<String> {
        self.problem.take()
    }

    fn unwind(&mut self, frame: &PendingFrame) -> Option<(Rc<Site>, Caller)> {
        if frame.is_in_file {
            return None;
        }
        // A forked child's frames are read from the JVM's own process.
        let mut thread = frame.thread;
        if thread.pid != self.pid {
            (thread.pid, thread.tid) = (self.pid, Tid(self.pid.0));
        }
        // A copy from before the last look at the live JVM would contradict what is cached.
        let seen = self.code.as_ref().map(|it| it.methods.unloading.seen);
        let memory = ProcessMemory {
            thread,
            is_gone: &self.is_gone,
            image: frame.image.filter(|it| Some(it.taken) >= seen),
        };
        let layout = self.layout.get_or_insert_with(|| {
            let layout = read_layout(&memory, &*self.library, frame.family);
            self.problem = layout.as_ref().err().filter(|_| !memory.is_gone()).cloned();
            layout.ok().map(Box::new)
        });
        let vm = Vm {
            memory: &memory,
            layout: layout.as_ref()?,
            copied_at: thread.time,
        };
        // The JVM sets up both early in its startup, but only after some generated code has run, so
        // retry until they are set.
        if self.call_stub_return == 0 {
            self.call_stub_return = memory.word(vm.layout.call_stub_return, 0).unwrap_or(0);
            self.code = CodeCache::read(vm);
        }
        JavaWalk {
            vm,
            code: self.code.as_mut()?,
            native: frame.native,
            call_stub_return: self.call_stub_return,
        }
        .step(frame.registers, frame.returns)
    }
}

fn read_layout(
    memory: &ProcessMemory,
    library: &dyn MappedLibrary,
    family: &[Pid],
) -> Result<JvmLayout, String> {
    if !cfg!(target_arch = "x86_64") {
        return Err(format!(
            "rtrace supports HotSpot only on x86-64; try: {PERF_MAP_FLAGS}"
        ));
    }
    let probe = memory.thread.try_read(library.start(), 1);
    if probe.is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied) {
        return Err(
            "reading its memory needs CAP_SYS_PTRACE; try: as root, or as the JVM's user".into(),
        );
    }
    let structs = VmStructs::read(memory, |name| Some(library.symbol(name, family)?.start));
    let structs = structs.ok_or("its libjvm.so is not HotSpot's, or cannot be read")?;
    let version = structs
        .address("Abstract_VM_Version::_vm_major_version")
        .ok();
    match version.and_then(|address| memory.fields(address, 4)?.int(0)) {
        Some(version) if VERSIONS.contains(&version) => {
            let mut layout = JvmLayout::of(&structs, version)
                .map_err(|name| format!("its HotSpot does not describe {name}"))?;
            let address = |name| Some(library.symbol(name, family)?.start);
            layout.stub_list = address(stubs::LIST);
            layout.swept_methods = layout.has_sweeper.then(|| address(SWEPT_METHODS)).flatten();
            Ok(layout)
        }
        Some(version) => {
            let why = format!("it is JDK {version}, and rtrace supports 17, 21 and 25");
            // Before JDK 16 the JVM cannot write a perf map, so there is no remedy to suggest.
            Err(if version < 16 {
                why
            } else {
                format!("{why}; try: {PERF_MAP_FLAGS}")
            })
        }
        None => Err("its JDK version cannot be read".into()),
    }
}
