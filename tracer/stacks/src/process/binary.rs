//! One executable file. It is kept open while mapped, and parsed when a stack first has a frame in
//! it.

use std::{
    cell::{Cell, Ref, RefCell, RefMut},
    ops::Range,
    os::unix::fs::FileExt,
    rc::Rc,
    sync::Arc,
};

use object::elf::{EM_AARCH64, EM_X86_64};
use rustc_hash::FxHashMap;

use crate::{
    elf::{
        debug_file,
        debuginfod::Debuginfod,
        dwarf::Dwarf,
        file::{Elf, Segments},
        rule::{UnwindRule, UnwindTables},
        symbols,
        symbols::SymbolTable,
    },
    runtimes,
    runtimes::interface::FunctionTable,
    site::Site,
};
use rtrace_kernel::mappings::{FileIdentity, MappedCode};
use rtrace_model::{Frame, Module, Notice, Pid};

/// A binary that was loaded this many times keeps being evicted by others. From then on it is
/// loaded without large debug information, so that all of them fit in the cache.
pub const RELOADS: u32 = 3;

/// The signal trampoline, which a signal handler returns to: a call of `rt_sigreturn`.
const X86_SIGRETURN: &[u8] = &[0x48, 0xc7, 0xc0, 15, 0, 0, 0, 0x0f, 0x05];
const ARM_SIGRETURN: &[u8] = &[0x68, 0x11, 0x80, 0xd2, 0x01, 0, 0, 0xd4];

pub struct Binary {
    pub module: Arc<Module>,
    /// The open file, and its identity according to `stat` when it was verified.
    file: RefCell<Option<(Elf, FileIdentity)>>,
    contents: RefCell<Option<BinaryContents>>,
    /// When a stack last used this binary, on the cache's LRU clock.
    pub used: Cell<u64>,
    /// How many times the contents have been loaded.
    pub loads: Cell<u32>,
    /// The last search for the file failed, so it is not searched for until it is mapped again.
    lost: Cell<bool>,
    /// The link-time address ranges of the symbols that were looked up by name.
    named: RefCell<FxHashMap<&'static str, Option<Range<u64>>>>,
}

pub struct BinaryContents {
    segments: Segments,
    pub tables: UnwindTables,
    symbols: SymbolTable,
    dwarf: Option<Dwarf>,
    /// A language runtime's own table of the file's functions.
    runtime_table: Option<Box<dyn FunctionTable>>,
    /// A cache of sites, keyed by file offset and by whether that is a return address.
    sites: FxHashMap<(u64, bool), Rc<Site>>,
    weight: usize,
}

impl Binary {
    pub fn new(module: Module) -> Self {
        Self {
            module: Arc::new(module),
            file: RefCell::default(),
            contents: RefCell::default(),
            used: Cell::new(0),
            loads: Cell::new(0),
            lost: Cell::new(false),
            named: RefCell::default(),
        }
    }

    /// Keeps open a file that was verified to be this binary. `None` marks the binary as lost.
    pub fn hold(&self, elf: Option<Elf>) {
        self.lost.set(elf.is_none());
        *self.file.borrow_mut() = elf.and_then(|elf| {
            let state = FileIdentity::of(&elf.file.metadata().ok()?);
            Some((elf, state))
        });
    }

    /// Allows another search for the file, when a stack first needs it.
    pub fn allow_new_search(&self) {
        self.lost.set(false);
    }

    pub fn is_open(&self) -> bool {
        self.file.borrow().is_some()
    }

    /// Whether the file is open and has not been modified since it was verified.
    pub fn is_intact(&self) -> bool {
        self.file.borrow().as_ref().is_some_and(|(elf, state)| {
            elf.file
                .metadata()
                .is_ok_and(|now| FileIdentity::of(&now) == *state)
        })
    }

    pub fn close(&self) {
        self.file.take();
    }

    pub fn unload(&self) {
        self.contents.take();
    }

    /// About how many bytes [`Self::unload`] would free.
    pub fn weight(&self) -> usize {
        self.contents.borrow().as_ref().map_or(0, |it| {
            it.weight + it.dwarf.as_ref().map_or(0, Dwarf::weight)
        })
    }

    pub fn contents(&self) -> Option<RefMut<'_, BinaryContents>> {
        RefMut::filter_map(self.contents.borrow_mut(), Option::as_mut).ok()
    }

    /// The ELF file, reopened if it was closed or has changed.
    pub fn elf(&self, mapped: &MappedCode, family: &[Pid]) -> Option<Ref<'_, Elf>> {
        if !self.is_intact() && !self.lost.get() {
            self.hold(crate::elf::find::open_elf(mapped, family));
        }
        Ref::filter_map(self.file.borrow(), |file| Some(&file.as_ref()?.0)).ok()
    }

    /// The link-time address range of a function or variable. The result is cached for each name.
    pub fn symbol(
        &self,
        name: &'static str,
        mapped: &MappedCode,
        family: &[Pid],
    ) -> Option<Range<u64>> {
        if let Some(known) = self.named.borrow().get(name) {
            return known.clone();
        }
        let found = symbols::look_up(&*self.elf(mapped, family)?, name);
        self.named.borrow_mut().insert(name, found.clone());
        found
    }

    /// Loads the contents unless they are loaded. Debug information above `dwarf_limit` bytes is
    /// skipped.
    pub fn load(
        &self,
        mapped: &MappedCode,
        family: &[Pid],
        dwarf_limit: u64,
        server: Option<&Debuginfod>,
    ) {
        // A runtime's table reads more of the file as it is used, so the file must stay open.
        let has_all =
            |contents: &BinaryContents| contents.runtime_table.is_none() || self.is_open();
        if self.contents.borrow().as_ref().is_some_and(has_all) || self.lost.get() {
            return;
        }
        if !self.is_intact() {
            self.hold(
                crate::elf::find::open_elf(mapped, family)
                    .or_else(|| server?.executable(&self.module.build_id)),
            );
        }
        if self.contents.borrow().is_some() {
            return;
        }
        let contents = self
            .file
            .borrow()
            .as_ref()
            .map(|(elf, _)| self.read(elf, family, dwarf_limit, server));
        if self.is_intact() {
            self.loads.set(self.loads.get() + 1);
            *self.contents.borrow_mut() = contents;
        }
    }

    fn read(
        &self,
        elf: &Elf,
        family: &[Pid],
        dwarf_limit: u64,
        server: Option<&Debuginfod>,
    ) -> BinaryContents {
        let has_dwarf = |elf: &Elf| elf.section(".debug_info").is_some();
        let mut separate = None;
        if !has_dwarf(elf) {
            separate = debug_file::find_debug_file(elf, &self.module.path, family);
            if let Some(server) = server.filter(|_| !separate.as_ref().is_some_and(has_dwarf)) {
                separate = server.debug_file(&elf.build_id).or(separate);
            }
        }
        let debug = Some(separate.as_ref().unwrap_or(elf)).filter(|debug| has_dwarf(debug));
        let dwarf = debug.and_then(|debug| self.read_dwarf(debug, family, dwarf_limit, server));
        let runtime_table = runtimes::function_table(elf).unwrap_or_else(|(runtime, why)| {
            if dwarf.is_none() && self.loads.get() == 0 {
                Notice::new(
                    "no_source_lines",
                    format!("no {runtime} lines for {:?}: {why}", self.module.name),
                )
                .raise();
            }
            None
        });
        let tables = UnwindTables::of(elf, separate.as_ref());
        let symbols = SymbolTable::of(elf, separate.as_ref());
        BinaryContents {
            segments: elf.segments.clone(),
            weight: tables.weight()
                + symbols.weight()
                + runtime_table.as_ref().map_or(0, |it| it.weight()),
            tables,
            symbols,
            dwarf,
            runtime_table,
            sites: FxHashMap::default(),
        }
    }

    fn read_dwarf(
        &self,
        debug: &Elf,
        family: &[Pid],
        limit: u64,
        server: Option<&Debuginfod>,
    ) -> Option<Dwarf> {
        let supplement = debug_file::supplement_link(debug).and_then(|(path, id)| {
            debug_file::find_supplement(debug, &path, &id, family)
                .or_else(|| server?.debug_file(&id))
        });
        let size = Dwarf::size(debug, supplement.as_ref());
        if size > limit && self.loads.get() <= RELOADS {
            Notice::new(
                "no_source_lines",
                format!(
                    "no source lines or inlined frames for {:?}: its {} MiB of debug information \
                 do not fit in the cache",
                    self.module.name,
                    size.div_ceil(1 << 20)
                ),
            )
            .remedy(format!("RTRACE_SYMBOL_CACHE_MB={}", (size >> 19) + 256))
            .raise();
        }
        Dwarf::load(debug, supplement.as_ref(), &self.module.path, family, limit)
    }

    /// The site at file offset `offset`, and its link-time address. If `returns` is set, `offset`
    /// is a return address, and the site is the call before it. `None` if the file could not be
    /// read.
    pub fn site(&self, offset: u64, returns: bool) -> Option<(Rc<Site>, u64)> {
        let mut contents = self.contents()?;
        let back = u64::from(returns);
        let address = contents
            .segments
            .address(offset.checked_sub(back)?)?
            .checked_add(back)?;
        if let Some(site) = contents.sites.get(&(offset, returns)) {
            return Some((site.clone(), address));
        }
        let site = self.describe(&mut contents, offset, address, back);
        contents.weight += site.weight();
        contents.sites.insert((offset, returns), site.clone());
        Some((site, address))
    }

    fn describe(
        &self,
        contents: &mut BinaryContents,
        offset: u64,
        linked: u64,
        back: u64,
    ) -> Rc<Site> {
        let is_signal = self.is_sigreturn(offset);
        let address = if is_signal { linked } else { linked - back };
        let (mut rule, mut function) = contents.tables.rule(address);
        let known_start = if is_signal {
            None
        } else {
            function.as_ref().map(|code| code.start)
        };
        let (name, code) = contents.symbols.find(address, known_start).unzip();
        let dwarf = contents.dwarf.as_mut();
        let mut frames = dwarf.map_or(Vec::new(), |dwarf| dwarf.frames(address));
        if let Some(table) = &contents.runtime_table
            && let Some((elf, _)) = &*self.file.borrow()
            && let Some(own) = table.describe(address, elf)
        {
            if frames.is_empty() {
                frames = own.frames;
            } else if frames.len() == own.frames.len() {
                frames.iter_mut().zip(own.frames).for_each(|(frame, own)| {
                    frame.first_line = own.first_line.or(frame.first_line)
                });
            }
            rule = own.rule.unwrap_or(rule);
            function = Some(own.function);
        }
        let code = code.filter(|code| !code.is_empty()).or(function);
        let in_file = |address: u64| address.wrapping_sub(linked).wrapping_add(offset);
        let mut outer = frames.pop().unwrap_or_default();
        outer.symbol = name.or(outer.symbol);
        if outer.function_file().is_none() {
            let start = code.as_ref().map(|code| code.start);
            outer.defined_in = start.and_then(|start| contents.symbols.file_of(start));
        }
        frames.push(outer);
        for frame in &mut frames {
            frame.module = Some(self.module.clone());
            frame.offset = offset;
            frame.symbol_range = code
                .as_ref()
                .map(|code| in_file(code.start)..in_file(code.end));
        }
        Site::new(frames, if is_signal { UnwindRule::Signal } else { rule })
    }

    /// Whether `offset` is at the start of the signal trampoline, or just after its syscall. Only
    /// the machine code shows this reliably: musl and arm64's vDSO have no unwind tables for it.
    fn is_sigreturn(&self, offset: u64) -> bool {
        let file = self.file.borrow();
        let Some((elf, _)) = file.as_ref() else {
            return false;
        };
        let code = match elf.machine {
            EM_X86_64 => X86_SIGRETURN,
            EM_AARCH64 => ARM_SIGRETURN,
            _ => return false,
        };
        let mut around = [0; 2 * X86_SIGRETURN.len()];
        let around = &mut around[..2 * code.len()];
        elf.file
            .read_exact_at(around, offset.wrapping_sub(code.len() as u64))
            .is_ok()
            && (around.starts_with(code) || around.ends_with(code))
    }

    /// A frame with only the module and the file offset.
    pub fn bare_frame(&self, offset: u64) -> Frame {
        Frame {
            module: Some(self.module.clone()),
            offset,
            ..Frame::default()
        }
    }
}
