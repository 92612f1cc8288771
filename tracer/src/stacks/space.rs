//! One process's executable memory, and what lies at an address in it.

use std::{
    ops::Range,
    rc::Rc,
    sync::{Arc, LazyLock},
    time::SystemTime,
};

use super::{
    binaries::Binaries, binary::Binary, find::VDSO, jit::PerfMap, mapped_file::MappedFile,
    ranges::Ranges, site::Site,
};
use crate::{
    kernel::mappings::MappedCode,
    model::{Frame, Module, Pid},
};

/// How many ancestors are tried for the way into a mount namespace.
const ANCESTORS: usize = 3;
/// Unmapping is not followed, so a process that maps code at ever new addresses needs a bound.
/// This is twice as many as the kernel lets it have at once, by default.
const MAPPINGS_LIMIT: usize = 1 << 17;

static JIT: LazyLock<Arc<Module>> = LazyLock::new(|| Module::fileless(Module::JIT));
static ANON: LazyLock<Arc<Module>> = LazyLock::new(|| Module::fileless(Module::ANON));

pub struct AddressSpace {
    /// The process, then its nearest ancestors.
    family: Vec<Pid>,
    born: Option<SystemTime>,
    /// Shared with the parent until either maps something. Anonymous memory has no file.
    mappings: Rc<Ranges<Option<Rc<MappedFile>>>>,
    perf_map: Option<Box<PerfMap>>,
    /// The perf map was brought up to date for the stack at hand.
    refreshed: bool,
}

/// What lies at an address.
pub enum AddressOwner {
    /// In a binary that could be read, at this address as it was linked.
    Read(Rc<Binary>, Rc<Site>, u64),
    /// In a file that is gone or changed.
    Missing(Frame),
    /// In the vDSO of a 32-bit process.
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
            perf_map: None,
            refreshed: false,
        }
    }

    pub fn fork(&self, child: Pid, born: Option<SystemTime>) -> Self {
        let mut space = Self {
            born,
            mappings: self.mappings.clone(),
            ..Self::new(child)
        };
        space.family.extend(self.family.iter().take(ANCESTORS));
        space
    }

    pub fn exec(&mut self, born: Option<SystemTime>) {
        (self.mappings, self.perf_map, self.born) = (Rc::default(), None, born);
    }

    pub fn map(&mut self, mut mapped: MappedCode, binaries: &mut Binaries) {
        if self.mappings.len() >= MAPPINGS_LIMIT {
            self.mappings = Rc::default();
        }
        let range = mapped.range.clone();
        let path = mapped.path.as_os_str().as_encoded_bytes();
        let is_file = path == VDSO.as_bytes() || (path.starts_with(b"/") && path != b"//anon");
        // Runtimes that keep their code from being both writable and executable map it twice.
        let is_shared = [&b"/memfd:"[..], b"/dev/zero", b"/anon_hugepage", b"/SYSV"]
            .iter()
            .any(|prefix| path.starts_with(prefix));
        let binary = is_file.then(|| binaries.open(&mut mapped, &self.family));
        let binary = binary.filter(|binary| binary.is_open() || !is_shared);
        if binary.is_none() && !mapped.path.starts_with("[vsyscall]") {
            self.perf_map();
        }
        let file = binary.map(|binary| Rc::new(MappedFile { mapped, binary }));
        Rc::make_mut(&mut self.mappings).insert(range, file);
    }

    fn perf_map(&mut self) -> &mut PerfMap {
        self.perf_map
            .get_or_insert_with(|| Box::new(PerfMap::new(self.family[0], self.born)))
    }

    /// To be called before each stack.
    pub fn begin(&mut self) {
        self.refreshed = false;
    }

    /// The process, then its nearest ancestors.
    pub fn family(&self) -> &[Pid] {
        &self.family
    }

    /// The binary whose code is at `address`.
    pub fn file_at(&self, address: u64) -> Option<&Rc<MappedFile>> {
        self.mappings.get(address)?.as_ref()
    }

    /// The first mapped binary that defines `name`, and where that symbol lies in the process.
    /// This reads symbol tables, so it tries only binaries that `is_candidate`.
    pub fn find_symbol(
        &self,
        name: &'static str,
        is_candidate: impl Fn(&Module) -> bool,
    ) -> Option<(Rc<MappedFile>, Range<u64>)> {
        let files = self.mappings.values().flatten();
        let mut candidates = files.filter(|file| is_candidate(&file.binary.module));
        candidates.find_map(|file| Some((file.clone(), file.symbol(name, &self.family)?)))
    }

    pub fn is_code(&self, address: u64) -> bool {
        self.mappings.get(address).is_some()
    }

    /// If `returns`, the address is a return address, and stands for the call before it.
    pub fn place(&mut self, address: u64, returns: bool, binaries: &mut Binaries) -> AddressOwner {
        let within = address.saturating_sub(returns.into());
        match self.mappings.get(within) {
            None => AddressOwner::Unmapped,
            Some(None) => AddressOwner::Generated(self.generated(address, within)),
            Some(Some(file)) => {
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

    fn generated(&mut self, address: u64, within: u64) -> Frame {
        if !std::mem::replace(&mut self.refreshed, true) {
            let family = self.family.clone();
            self.perf_map().refresh(&family);
        }
        let function = self.perf_map().function(within);
        Frame {
            module: Some(if function.is_some() {
                JIT.clone()
            } else {
                ANON.clone()
            }),
            symbol: function.map(|function| function.1.clone()),
            symbol_range: function.map(|function| function.0.clone()),
            offset: address,
            ..Frame::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{kernel::mappings::mappings_of, model::Tid};

    #[test]
    fn a_function_and_a_variable_are_found_by_name_where_this_process_has_them() {
        let own = std::process::id();
        let (mut space, mut binaries) = (AddressSpace::new(Pid(own)), Binaries::default());
        for mapped in mappings_of(Pid(own), Tid(own)) {
            space.map(mapped, &mut binaries);
        }
        let (file, function) = space.find_symbol("getppid", |_| true).unwrap();
        assert_eq!(function.start, libc::getppid as *const () as u64);
        assert!(Rc::ptr_eq(&file, space.file_at(function.start).unwrap()));
        let variable = file
            .symbol("program_invocation_name", space.family())
            .unwrap();
        let read = |address, to: &mut [u8]| crate::kernel::memory::read(Tid(own), address, to);
        let (mut pointer, name) = ([0; 8], std::env::args().next().unwrap());
        let mut text = vec![0; name.len()];
        read(variable.start, &mut pointer).unwrap();
        read(u64::from_ne_bytes(pointer), &mut text).unwrap();
        assert_eq!(text, name.as_bytes());
        assert!(space.find_symbol("getppid", |_| false).is_none());
    }
}
