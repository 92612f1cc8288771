//! Unwinds and names Java frames in HotSpot, without JVM flags and without signalling the JVM.
//!
//! Java frames are on the thread's own stack, so the snapshot contains them. The methods and
//! compiled code that they point to live much longer than a frame, so those are read from the
//! process afterwards.

mod code_cache;
mod compiled;
mod layout;
mod memory;
mod method;
mod shape;
mod stream;
mod structs;
#[cfg(test)]
mod tests;
mod unloading;
mod walk;

use std::{
    cell::{Cell, RefCell},
    io,
    rc::Rc,
};

use self::{
    code_cache::CodeCache,
    layout::{JvmLayout, VERSIONS, Vm},
    memory::JvmMemory,
    structs::VmStructs,
    walk::JavaWalk,
};
use super::interface::{
    Caller, JitAdvice, MappedLibrary, PendingFrame, Runtime, SharedMachine, VirtualMachine,
};
use crate::{elf::file::Elf, live::LiveThread, site::Site};
use rtrace_model::{Pid, Tid};

const LIBRARY: &str = "libjvm.so";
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
}

impl JvmMemory for ProcessMemory<'_> {
    fn up_to(&self, address: u64, len: usize) -> Vec<u8> {
        if self.is_gone() {
            return Vec::new();
        }
        let read = self.thread.try_read(address, len);
        self.is_gone.set(
            read.as_ref()
                .is_err_and(|it| it.raw_os_error() == Some(libc::ESRCH)),
        );
        read.unwrap_or_default()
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
        let memory = ProcessMemory {
            thread,
            is_gone: &self.is_gone,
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
        Some(version) if VERSIONS.contains(&version) => JvmLayout::of(&structs, version)
            .map_err(|name| format!("its HotSpot does not describe {name}")),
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
