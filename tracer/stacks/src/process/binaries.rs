//! The cache of binaries that all processes share, with limits on memory and file descriptors.

use std::{path::PathBuf, rc::Rc};

use rustc_hash::FxHashMap;

use super::binary::{Binary, RELOADS};
use crate::elf::debuginfod::Debuginfod;
use rtrace_kernel::mappings::{FileIdentity, MappedCode};
use rtrace_model::{Module, Pid, failure::warn};

/// The default memory budget in MiB. `RTRACE_SYMBOL_CACHE_MB` overrides it.
const BUDGET_MB: u64 = 160;
/// The most binaries kept open: well under the usual limit of 1,024 file descriptors.
const OPEN_FILES: usize = 256;
/// The most binaries kept in the cache that no process has mapped.
const IDLE: usize = 512;

pub struct Binaries {
    /// The debuginfod client, for files that are not on this machine.
    pub server: Option<Debuginfod>,
    known: FxHashMap<(PathBuf, FileIdentity), Rc<Binary>>,
    /// Maps a path and inode number, as a mapping reports them, to the exact identity of the file
    /// that they last resolved to.
    verified: FxHashMap<(PathBuf, FileIdentity), FileIdentity>,
    budget: u64,
    clock: u64,
    /// How many files were opened since the last trim.
    opened: usize,
    /// Whether a binary was loaded since the last trim.
    grown: bool,
}

impl Default for Binaries {
    fn default() -> Self {
        let budget = match std::env::var("RTRACE_SYMBOL_CACHE_MB").map(|text| text.parse()) {
            Ok(Ok(budget)) => budget,
            Ok(Err(_)) => {
                warn(format_args!(
                    "RTRACE_SYMBOL_CACHE_MB is not a number; using {BUDGET_MB}"
                ));
                BUDGET_MB
            }
            Err(_) => BUDGET_MB,
        };
        let budget = u64::saturating_mul(budget, 1 << 20);
        Self {
            server: None,
            known: FxHashMap::default(),
            verified: FxHashMap::default(),
            budget,
            clock: 0,
            opened: 0,
            grown: false,
        }
    }
}

impl Binaries {
    /// Returns the binary behind a new mapping. The file is opened at once, before it can be
    /// deleted.
    pub fn open(&mut self, mapped: &mut MappedCode, family: &[Pid]) -> Rc<Binary> {
        let told = (mapped.path.clone(), mapped.identity.clone());
        // An inode number cannot be reused while its file is open, so an open, unchanged file needs
        // no second verification.
        let exact = self.verified.get(&told).unwrap_or(&told.1);
        let known = self.known.get(&(told.0.clone(), exact.clone()));
        if let Some(binary) = known.filter(|binary| binary.is_intact()) {
            (mapped.identity, mapped.pinned) = (exact.clone(), None);
            return binary.clone();
        }
        let elf = crate::elf::find::open_elf(mapped, family);
        mapped.pinned = None;
        let mut build_id = mapped.identity.build_id.clone();
        if let Some(elf) = &elf {
            build_id.clone_from(&elf.build_id);
            if !mapped.identity.is_exact() {
                mapped.identity = match elf.file.metadata() {
                    Ok(metadata) if mapped.identity.inode != 0 => FileIdentity::of(&metadata),
                    _ => FileIdentity {
                        build_id: build_id.clone(),
                        ..FileIdentity::default()
                    },
                };
                if told.1.inode != 0 {
                    self.verified.insert(told, mapped.identity.clone());
                }
            }
        }
        let new = || Rc::new(Binary::new(Module::new(mapped.path.clone(), build_id)));
        let key = (mapped.path.clone(), mapped.identity.clone());
        let can_fetch = self.server.is_some() && !mapped.identity.build_id.is_empty();
        let binary = match self.known.get(&key) {
            Some(binary) => binary.clone(),
            None if elf.is_some() || can_fetch => self.known.entry(key).or_insert(new()).clone(),
            None => new(),
        };
        binary.hold(elf);
        if can_fetch {
            binary.allow_new_search();
        }
        binary.used.set(self.clock);
        self.opened += 1;
        if self.opened >= OPEN_FILES / 4 {
            self.trim();
        }
        binary
    }

    /// Loads a binary's symbols and tables, unless they are already loaded or the file is gone.
    pub fn load(&mut self, binary: &Binary, mapped: &MappedCode, family: &[Pid]) {
        binary.used.set(self.clock);
        let loads = binary.loads.get();
        let share = if loads < RELOADS {
            self.budget / 5 * 3
        } else {
            self.budget / 16
        };
        binary.load(mapped, family, share, self.server.as_ref());
        self.grown |= binary.loads.get() != loads;
    }

    /// Advances the LRU clock, and trims the cache if needed. Call it between stacks.
    pub fn tick(&mut self) {
        self.clock += 1;
        if self.grown || self.clock.is_multiple_of(1024) {
            self.trim();
        }
    }

    /// Closes the files that no process maps, since an open file prevents unmounting its file
    /// system.
    pub fn close_unmapped(&mut self) {
        let unmapped = self
            .known
            .values()
            .filter(|binary| Rc::strong_count(binary) == 1);
        unmapped.for_each(|binary| binary.close());
    }

    fn trim(&mut self) {
        (self.opened, self.grown) = (0, false);
        let mut all: Vec<_> = self.known.values().collect();
        all.sort_unstable_by_key(|binary| std::cmp::Reverse(binary.used.get()));
        let (mut weight, mut open) = (0, 0);
        for binary in &all {
            weight += binary.weight() as u64;
            // Keep the binaries that the last stack used, since the next stack probably needs them.
            let is_current = binary.used.get() + 1 >= self.clock;
            if weight > self.budget && !is_current {
                weight -= binary.weight() as u64;
                binary.unload();
            }
            open += usize::from(binary.is_open());
            if open > OPEN_FILES {
                binary.close();
            }
        }
        let mut idle = all.iter().filter(|binary| Rc::strong_count(binary) == 1);
        if let Some(oldest) = idle.nth(IDLE).map(|binary| binary.used.get()) {
            self.known
                .retain(|_, it| Rc::strong_count(it) > 1 || it.used.get() > oldest);
            self.verified.clear();
        }
    }
}
