//! Recognises the classes that are never unloaded: those of the boot, platform and application class
//! loaders.

use rustc_hash::FxHashMap;

use super::layout::{LoaderLayout, Vm};

/// The JVM creates the three built-in loaders before any other.
const BUILT_IN: usize = 3;
/// The most older entries that a built-in loader is expected to have. Hidden classes have their own.
const ENTRIES_LIMIT: usize = 64;
const KNOWN_LIMIT: usize = 4096;

/// Whether each `ClassLoaderData` is a built-in loader's, by address.
#[derive(Default)]
pub struct Loaders(FxHashMap<u64, bool>);

impl Loaders {
    pub fn is_permanent(&mut self, vm: Vm, class: u64) -> bool {
        let Some(at) = &vm.layout.loaders else {
            return false;
        };
        let Some(loader) = vm.memory.word(class, at.of_class) else {
            return false;
        };
        if self.0.len() == KNOWN_LIMIT {
            self.0.clear();
        }
        let is_built_in = || is_among_oldest(vm, at, loader).unwrap_or(false);
        *self.0.entry(loader).or_insert_with(is_built_in)
    }
}

/// Follows the JVM's list of loaders, which goes from the newest to the oldest. The entry of an
/// unloaded class may be garbage, so the list must be seen to end at the boot loader.
fn is_among_oldest(vm: Vm, at: &LoaderLayout, mut entry: u64) -> Option<bool> {
    let object_class = vm.memory.word(at.object_class, 0)?;
    let (boot, mut loaders) = (vm.memory.word(object_class, at.of_class)?, 0);
    for index in 0..ENTRIES_LIMIT {
        let fields = vm.memory.fields(entry, at.next.max(at.is_hidden) + 8)?;
        let is_hidden = fields.0[at.is_hidden] != 0;
        loaders += usize::from(!is_hidden);
        if is_hidden && index == 0 || loaders > BUILT_IN {
            break;
        }
        if entry == boot {
            return Some(true);
        }
        entry = fields.word(at.next)?;
    }
    Some(false)
}
