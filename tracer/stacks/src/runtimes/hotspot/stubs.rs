//! The names of HotSpot's generated routines, such as `jbyte_disjoint_arraycopy`. Hundreds of them
//! share one blob, whose own name says nothing about them.

use std::rc::Rc;

use super::{
    layout::Vm,
    memory::{JvmMemory, PagedMemory},
};
use crate::{elf::rule::UnwindRule, ranges::Ranges, site::Site};
use rtrace_model::{Frame, Module};

/// The symbol of the newest `StubCodeDesc`. The JVM's tables for debuggers do not describe it.
pub const LIST: &str = "_ZN12StubCodeDesc5_listE";
/// The offsets of a `StubCodeDesc`'s fields, which are the same in every supported version.
const NEXT: usize = 0;
const NAME: usize = 16;
const BEGIN: usize = 24;
const END: usize = 32;
const STUBS_LIMIT: usize = 4096;
const LONGEST_STUB: u64 = 1 << 20;

#[derive(Default)]
pub struct Stubs {
    /// The newest entry that has been read. The JVM adds entries at the front, and removes none.
    newest: u64,
    sites: Ranges<Rc<Site>>,
}

impl Stubs {
    pub fn site(&mut self, vm: Vm, address: u64) -> Option<Rc<Site>> {
        if self.sites.get(address).is_none() && self.sites.len() < STUBS_LIMIT {
            self.read_new(vm);
        }
        self.sites.get(address).cloned()
    }

    fn read_new(&mut self, vm: Vm) -> Option<()> {
        let mut entry = vm.memory.word(vm.layout.stub_list?, 0)?;
        let (memory, known) = (PagedMemory::new(vm.memory), self.newest);
        for _ in 0..STUBS_LIMIT {
            if entry == known || entry == 0 {
                break;
            }
            let fields = memory.fields(entry, END + 8)?;
            let code = fields.word(BEGIN)?..fields.word(END)?;
            // A routine that is still being generated has no end yet, and is read again later.
            if !code.is_empty() && code.end - code.start <= LONGEST_STUB {
                let name = memory.c_string(fields.word(NAME)?)?;
                self.sites.insert(code, stub_site(&name));
                if self.newest == known {
                    self.newest = entry;
                }
            }
            entry = fields.word(NEXT)?;
        }
        Some(())
    }
}

pub fn stub_site(name: &str) -> Rc<Site> {
    let frame = Frame {
        symbol: Some(name.into()),
        module: Some(Module::fileless(Module::JIT)),
        ..Frame::default()
    };
    Site::new(vec![frame], UnwindRule::Unknown)
}
