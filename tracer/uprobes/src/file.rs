//! An executable or a shared library in which probes can be placed.

use std::{
    cell::{OnceCell, RefCell},
    fs::File,
    path::{Path, PathBuf},
    sync::Arc,
};

use gimli::{EndianArcSlice, LittleEndian, LocationLists};
use object::elf::{EM_AARCH64, EM_X86_64};
use rtrace_ebpf::uprobe::{UprobeSpec, role};
use rustc_hash::FxHashSet;

use super::{
    registers::ARM,
    sites::{Code, CodeFacts},
};
use rtrace_capture::ebpf::{UprobePlan, UprobePoint};
use rtrace_kernel::mappings::{FileIdentity, MappedCode};
use rtrace_model::{FunctionFormat, Pid, ValueType};
use rtrace_stacks::{
    elf::{
        Dwarf, Elf, NamedSymbols, SymbolTable, find_debug_file, find_supplement, open_elf,
        open_regular, supplement_link,
    },
    runtimes::{self, CodeConventions},
};

const LARGEST_DWARF: u64 = 512 << 20;

pub struct ProbedFile {
    pub(super) elf: Elf,
    path: PathBuf,
    /// The process that maps the file, if any. The debug file may be under that process's root.
    mapping_pids: Vec<Pid>,
    pub name: Arc<str>,
    pub identity: FileIdentity,
    pub(super) conventions: &'static CodeConventions,
    /// This field and those below are loaded on first use.
    debug: OnceCell<Option<Elf>>,
    symbols: OnceCell<SymbolTable>,
    code_facts: OnceCell<CodeFacts>,
    named_symbols: OnceCell<NamedSymbols>,
    clones: OnceCell<FxHashSet<u64>>,
    dwarf: OnceCell<Option<RefCell<Dwarf>>>,
    location_lists: OnceCell<LocationLists<EndianArcSlice<LittleEndian>>>,
}

impl ProbedFile {
    pub fn mapped_by(pid: Pid, mapped: &MappedCode) -> Option<Self> {
        (mapped.identity.inode != 0).then_some(())?;
        Self::new(open_elf(mapped, &[pid])?, &mapped.path, vec![pid])
    }

    pub fn at(path: &Path) -> Option<Self> {
        let path = path.canonicalize().ok()?;
        Self::new(
            Elf::parse(Arc::new(open_regular(&path)?))?,
            &path,
            Vec::new(),
        )
    }

    fn new(elf: Elf, path: &Path, mapping_pids: Vec<Pid>) -> Option<Self> {
        Some(Self {
            path: path.into(),
            mapping_pids,
            name: path.file_name()?.to_string_lossy().into(),
            identity: FileIdentity::of(&elf.file.metadata().ok()?),
            conventions: runtimes::conventions_of(&elf),
            elf,
            debug: OnceCell::new(),
            symbols: OnceCell::new(),
            code_facts: OnceCell::new(),
            named_symbols: OnceCell::new(),
            clones: OnceCell::new(),
            dwarf: OnceCell::new(),
            location_lists: OnceCell::new(),
        })
    }

    /// Whether the file is 64-bit code for this machine's architecture. No other file can be
    /// probed.
    pub(crate) fn is_native(&self) -> bool {
        self.elf.wide && self.elf.machine == if ARM { EM_AARCH64 } else { EM_X86_64 }
    }

    pub(crate) fn handle(&self) -> Arc<File> {
        self.elf.file.clone()
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    fn debug(&self) -> Option<&Elf> {
        let find = || find_debug_file(&self.elf, &self.path, &self.mapping_pids);
        self.debug
            .get_or_init(|| {
                self.elf
                    .section(".debug_info")
                    .is_none()
                    .then(find)
                    .flatten()
            })
            .as_ref()
    }

    pub(super) fn symbols(&self) -> &SymbolTable {
        self.symbols.get_or_init(|| {
            let mut table = SymbolTable::of(&self.elf, self.debug());
            if self.elf.section(".symtab").is_none() {
                runtimes::add_functions(&self.elf, &mut table);
            }
            table.sorted()
        })
    }

    /// Whether the function at `address` is a variant that the compiler made, and calls in its own
    /// way. Only the mangled name shows that.
    pub(super) fn is_clone(&self, address: u64) -> bool {
        let is_go = self.conventions.tasks.is_some();
        let find = || {
            let all = self.symbols().functions();
            let clones = all.filter(|(name, ..)| names_a_clone(name, is_go));
            clones.map(|(_, code, _)| code.start).collect()
        };
        self.clones.get_or_init(find).contains(&address)
    }

    pub(super) fn named_symbols(&self) -> &NamedSymbols {
        self.named_symbols
            .get_or_init(|| NamedSymbols::of(&self.elf, self.debug()))
    }

    /// The part of DWARF that says where variables are. [`Dwarf`] does not load it.
    pub(super) fn location_lists(&self) -> &LocationLists<EndianArcSlice<LittleEndian>> {
        let section = |name| {
            let bytes = self.debug().unwrap_or(&self.elf).read(name);
            EndianArcSlice::new(bytes.unwrap_or_default().into(), LittleEndian)
        };
        self.location_lists.get_or_init(|| {
            LocationLists::new(
                section(".debug_loc").into(),
                section(".debug_loclists").into(),
            )
        })
    }

    pub(super) fn dwarf(&self) -> Option<&RefCell<Dwarf>> {
        let load = || {
            let debug = Some(self.debug().unwrap_or(&self.elf))
                .filter(|it| it.section(".debug_info").is_some())?;
            let supplement = supplement_link(debug)
                .and_then(|(path, id)| find_supplement(debug, &path, &id, &self.mapping_pids));
            Dwarf::load(
                debug,
                supplement.as_ref(),
                &self.path,
                &self.mapping_pids,
                LARGEST_DWARF,
            )
            .map(RefCell::new)
        };
        self.dwarf.get_or_init(load).as_ref()
    }

    pub(super) fn code(&self) -> Code<'_> {
        Code {
            file: &self.elf,
            symbols: self.symbols(),
            facts: self.code_facts.get_or_init(|| CodeFacts::of(&self.elf)),
            conventions: self.conventions,
        }
    }

    /// A plan whose hits are not shown as calls of a function.
    pub(super) fn unprinted_plan(
        &self,
        name: Arc<str>,
        spec: UprobeSpec,
        points: impl Iterator<Item = (u64, u16)>,
    ) -> UprobePlan {
        UprobePlan {
            format: FunctionFormat {
                name,
                module: self.name.clone(),
                arguments: Vec::new(),
                result: ValueType::Void,
                string_limit: 0,
            },
            spec,
            parts: 1,
            points: points
                .filter_map(|(address, role)| self.point(address, role))
                .collect(),
        }
    }

    pub(super) fn point(&self, address: u64, role: u16) -> Option<UprobePoint> {
        let offset = self
            .elf
            .segments
            .offset(address)
            .filter(|_| self.elf.segments.is_code(address))?;
        Some(UprobePoint {
            offset,
            role,
            semaphore: 0,
            is_in_session: false,
            is_return: matches!(role, role::RETURN | role::ALLOCATED | role::TLS_RETURN)
                && self.code().is_plain_return(address),
        })
    }
}

/// Whether a symbol has a suffix such as `.isra.0`, `.constprop.0`, `.part.0` or Go's `.abi0`.
fn names_a_clone(symbol: &[u8], is_in_go_file: bool) -> bool {
    let symbol = String::from_utf8_lossy(symbol);
    if is_in_go_file {
        let suffixes = [".isra.", ".constprop.", ".part."];
        return symbol.ends_with(".abi0") || suffixes.iter().any(|it| symbol.contains(it));
    }
    // Rust's older mangling has `..` for `::`, and ends with `E`.
    let tail = match symbol.rsplit_once("..") {
        Some((_, rest)) => rest.rsplit_once('E').map_or(rest, |(_, tail)| tail),
        None => &symbol,
    };
    // These suffixes only make a name unique.
    let is_renaming = |word: &str| {
        ["lto_priv", "localalias", "llvm", "__uniq"].contains(&word)
            || word.bytes().all(|it| it.is_ascii_digit())
    };
    !tail.split('.').skip(1).all(is_renaming)
}
