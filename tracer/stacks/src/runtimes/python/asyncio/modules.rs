//! Remembers where each process has asyncio's modules. Searching `sys.modules` takes a read for each
//! of its entries, which costs more than listing a small server's tasks.

use rustc_hash::FxHashMap;

use super::objects::Objects;
use rtrace_model::{Nanos, Pid};

const PROCESSES_LIMIT: usize = 1024;
/// The offset of a dictionary's number of entries.
const USED: u64 = 16;
/// A search is repeated after this long, even if the number of modules is the same.
const LIFETIME: Nanos = Nanos(5_000_000_000);

/// The modules `asyncio.tasks` and `_asyncio`.
type AsyncioModules = (Option<u64>, Option<u64>);

/// The results of searches, by the process and the address of its `sys.modules`.
#[derive(Default)]
pub struct KnownModules(FxHashMap<(Pid, u64), ModuleSearch>);

struct ModuleSearch {
    time: Nanos,
    entries: Option<u64>,
    found: AsyncioModules,
}

impl KnownModules {
    pub fn asyncio(&mut self, objects: &Objects<'_>, modules: u64) -> AsyncioModules {
        let memory = objects.memory;
        let (key, time) = ((memory.thread.pid, modules), memory.thread.time);
        let entries = memory.word(modules, USED);
        let is_current = |it: &&ModuleSearch| it.entries == entries && time - it.time < LIFETIME;
        if let Some(search) = self.0.get(&key).filter(is_current) {
            return search.found;
        }
        let module = |name| objects.item(modules, name);
        let found = (module("asyncio.tasks"), module("_asyncio"));
        if self.0.len() == PROCESSES_LIMIT {
            self.0.clear();
        }
        if memory.interruption().is_none() {
            self.0.insert(
                key,
                ModuleSearch {
                    time,
                    entries,
                    found,
                },
            );
        }
        found
    }
}
