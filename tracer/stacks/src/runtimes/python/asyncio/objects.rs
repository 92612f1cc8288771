//! Reads CPython's strings, dictionaries, sets and instances from a running process.

use std::{cell::RefCell, rc::Rc, sync::Arc};

use rtrace_ebpf::runtimes::python::{PART_LIMIT, PythonRuntime};
use rustc_hash::{FxHashMap, FxHashSet};

use super::super::frames::text;
use crate::runtimes::memory::{Fields, ProcessMemory};

/// Offsets of `ob_type` in any object, and of the length in a `str` or `bytes`.
pub const TYPE: u64 = 8;
const LENGTH: u64 = 16;
/// The most entries of a dictionary, and slots of a set, that are read.
const ENTRIES_LIMIT: u64 = 1 << 17;
const SLOTS_LIMIT: u64 = 1 << 22;
const SLOTS_AT_ONCE: u64 = 1 << 12;
/// The most types, and code objects, that are remembered.
const TYPES_LIMIT: usize = 1 << 12;
const BASES_LIMIT: usize = 16;
const ATTEMPTS: usize = 5;
/// Bits of `tp_flags`.
const INLINE_VALUES: u64 = 1 << 2;
const MANAGED_DICT: u64 = 1 << 4;

pub struct Objects<'a> {
    pub memory: &'a ProcessMemory<'a>,
    pub runtime: PythonRuntime,
    types: RefCell<FxHashMap<u64, Rc<PythonType>>>,
    codes: RefCell<FxHashSet<u64>>,
}

pub struct PythonType {
    pub name: Vec<u8>,
    pub size: u64,
    flags: u64,
    base: u64,
    dict_offset: u64,
}

impl<'a> Objects<'a> {
    pub fn new(memory: &'a ProcessMemory<'a>, runtime: PythonRuntime) -> Self {
        Self {
            memory,
            runtime,
            types: RefCell::default(),
            codes: RefCell::default(),
        }
    }

    pub fn minor(&self) -> u16 {
        self.runtime.layout.minor
    }

    pub fn type_at(&self, address: u64) -> Option<Rc<PythonType>> {
        if let Some(known) = self.types.borrow().get(&address) {
            return Some(known.clone());
        }
        let fields = self.memory.exactly(address, 0, 296)?;
        let mut name = self.memory.read(fields.word(24)?, 64)?.0;
        name.truncate(memchr::memchr(0, &name).unwrap_or(name.len()));
        let found = Rc::new(PythonType {
            name,
            size: fields.word(32)?,
            flags: fields.word(168)?,
            base: fields.word(256)?,
            dict_offset: fields.word(288)?,
        });
        if self.types.borrow().len() < TYPES_LIMIT {
            self.types.borrow_mut().insert(address, found.clone());
        }
        Some(found)
    }

    /// The type at `address`, or the base of it, that has this name.
    pub fn base_named(&self, address: u64, name: &str) -> Option<Rc<PythonType>> {
        let bases = std::iter::successors(self.type_at(address), |it| self.type_at(it.base));
        bases
            .take(BASES_LIMIT)
            .find(|it| it.name == name.as_bytes())
    }

    /// The first `len` bytes of an object, if it is an instance of the named type.
    fn instance(&self, object: u64, name: &str, len: usize) -> Option<Fields> {
        let fields = self.memory.exactly(object, 0, len)?;
        self.base_named(fields.word(TYPE)?, name).map(|_| fields)
    }

    pub fn is_code(&self, object: u64) -> bool {
        let mut known = self.codes.borrow_mut();
        let is_code = known.contains(&object)
            || self.memory.word(object, TYPE) == Some(self.runtime.code_type);
        if is_code && known.len() < TYPES_LIMIT {
            known.insert(object);
        }
        is_code
    }

    pub fn is_instance(&self, object: u64, name: &str) -> bool {
        self.instance(object, name, 16).is_some()
    }

    pub fn string(&self, object: u64) -> Option<Arc<str>> {
        const COMPACT: u8 = 1 << 5;
        const ASCII: u8 = 1 << 6;
        let (fields, layout) = (self.instance(object, "str", 40)?, &self.runtime.layout);
        let state = fields.byte(32).filter(|it| it & COMPACT != 0)?;
        let data = match state & ASCII {
            0 => layout.unicode_data,
            _ => layout.ascii_data,
        };
        let width = state >> 2 & 7;
        let len = fields.word(LENGTH)?.min(1024) as usize * usize::from(width);
        let bytes = self.memory.exactly(object, data.into(), len)?;
        text(&bytes.0, width.into())
    }

    /// Whether `object` is the ASCII string `wanted`.
    pub fn is_string(&self, object: u64, wanted: &str) -> bool {
        let data = usize::from(self.runtime.layout.ascii_data);
        let fields = self.memory.exactly(object, 0, data + wanted.len());
        fields.is_some_and(|it| {
            it.word(LENGTH) == Some(wanted.len() as u64) && it.0.ends_with(wanted.as_bytes())
        })
    }

    pub fn bytes(&self, object: u64) -> Option<Vec<u8>> {
        let len = self.instance(object, "bytes", 24)?.word(LENGTH)?;
        let len = len.min(PART_LIMIT.into()) as usize;
        Some(self.memory.exactly(object, 32, len)?.0)
    }

    /// The value for a key that is a string.
    pub fn item(&self, dict: u64, key: &str) -> Option<u64> {
        let fields = self.instance(dict, "dict", 48)?;
        self.look_up(fields.word(32)?, fields.word(40)?, key)
    }

    /// Searches a dictionary's keys. If they are shared, the values are in the array at `values`.
    fn look_up(&self, keys: u64, values: u64, wanted: &str) -> Option<u64> {
        let head = self.memory.exactly(keys, 0, 40)?;
        // The entries follow the hash table, and end with a key and a value.
        let (start, count, size) = if self.minor() <= 10 {
            let slots = head.word(8).filter(|&it| it <= 4 * ENTRIES_LIMIT)?;
            let width = match slots {
                ..=0xff => 1,
                0x100..=0xffff => 2,
                _ => 4,
            };
            (40 + slots * width, head.word(32)?, 24)
        } else {
            let table = 1 << head.byte(9).filter(|&it| it < 32)?;
            let size = if head.byte(10)? == 0 { 24 } else { 16 };
            (32 + table, head.word(24)?, size)
        };
        let count = count.min(ENTRIES_LIMIT);
        let entries = self.memory.exactly(keys, start, (count * size) as usize)?;
        let from_end = |index, back| entries.word((index + 1) * size - back);
        let is_it = |&index: &u64| from_end(index, 16).is_some_and(|it| self.is_string(it, wanted));
        let index = (0..count).find(is_it)?;
        let value = match values {
            0 => from_end(index, 8),
            _ => (self.memory).word(values, 8 * (index + u64::from(self.minor() >= 13))),
        };
        value.filter(|&it| it != 0)
    }

    /// An attribute that an instance or a module keeps in its own dictionary.
    pub fn attribute(&self, object: u64, name: &str) -> Option<u64> {
        let (memory, minor) = (self.memory, self.minor());
        let class = memory.word(object, TYPE)?;
        let described = self.type_at(class)?;
        if minor <= 10 || described.flags & MANAGED_DICT == 0 {
            return self.item(memory.word(object, described.dict_offset)?, name);
        }
        // Until the dictionary is asked for, an instance has only values, and its class has the keys.
        let dict = memory.word(object.wrapping_sub(24), 0)?;
        let (values, keys) = match minor {
            11 if dict == 0 => (memory.word(object.wrapping_sub(32), 0)?, 872),
            12 if dict & 1 != 0 => (dict.wrapping_add(1), 880),
            13.. if dict == 0 && described.flags & INLINE_VALUES != 0 => {
                (object.wrapping_add(described.size), 880)
            }
            _ => return self.item(dict, name),
        };
        self.look_up(memory.word(class, keys)?, values, name)
    }

    /// The members of a set. `None` if its table moved each time that it was read.
    pub fn members(&self, set: u64) -> Option<Vec<u64>> {
        let table = || {
            let fields = self.instance(set, "set", 48)?;
            Some((fields.word(40)?, fields.word(32)?.checked_add(1)?))
        };
        (0..ATTEMPTS).find_map(|_| {
            let (start, slots) = table().filter(|it| it.1 <= SLOTS_LIMIT)?;
            let mut members = Vec::new();
            for first in (0..slots).step_by(SLOTS_AT_ONCE as usize) {
                let len = 16 * (slots - first).min(SLOTS_AT_ONCE) as usize;
                let part = self.memory.exactly(start, 16 * first, len)?;
                // A slot is a member and its hash, which is -1 if the member was removed.
                let used = (0..len as u64).step_by(16).filter_map(|at| {
                    (part.word(at)).filter(|&it| it != 0 && part.word(at + 8) != Some(u64::MAX))
                });
                members.extend(used);
            }
            (table()? == (start, slots)).then_some(members)
        })
    }
}
