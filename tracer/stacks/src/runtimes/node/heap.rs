//! Reads objects in V8's heap, which changes while it is read and cannot be trusted.

use std::cell::RefCell;

use rustc_hash::FxHashMap;

use super::{layout::V8Layout, memory::V8Memory};

/// The size and alignment of a page of the heap.
pub const PAGE: u64 = 256 << 10;
/// How much of an object is read at first. This covers the fixed fields of every type that is used.
const HEADER: usize = 128;
/// The offset of an array's first element. Its length is just before.
pub const ELEMENTS: u64 = 16;
/// The longest array of bytes that is read.
const BYTES_LIMIT: usize = 4 << 20;
const MAPS_LIMIT: usize = 4096;
const MAP_INSTANCE_TYPE: usize = 12;

/// The instance type of each map that has been read. The maps of V8's own types never move.
pub type KnownMaps = RefCell<FxHashMap<u64, u16>>;

#[derive(Clone, Copy)]
pub struct Heap<'a> {
    pub memory: &'a dyn V8Memory,
    pub layout: &'a V8Layout,
    pub maps: &'a KnownMaps,
}

/// A copy of the start of an object.
pub struct Object {
    pub address: u64,
    pub kind: u16,
    bytes: Vec<u8>,
}

/// The address in a tagged value, if it is a strong or a weak pointer.
pub fn pointer(value: u64) -> Option<u64> {
    (value & 5 == 1 && value >> 47 == 0 && value >= PAGE).then_some(value & !3)
}

/// The number in a tagged value, if it is a small integer.
pub fn small_integer(value: u64) -> Option<i32> {
    (value as u32 == 0).then_some((value >> 32) as i32)
}

pub fn word_at(bytes: &[u8], offset: usize) -> Option<u64> {
    Some(u64::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}

pub fn u32_at(bytes: &[u8], offset: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}

impl Object {
    pub fn word(&self, offset: usize) -> Option<u64> {
        word_at(&self.bytes, offset)
    }

    pub fn u32(&self, offset: usize) -> Option<u32> {
        u32_at(&self.bytes, offset)
    }

    pub fn integer(&self, offset: usize) -> Option<i32> {
        small_integer(self.word(offset)?)
    }

    /// The number of elements, if this is an array.
    pub fn len(&self) -> Option<usize> {
        self.integer(8)?.try_into().ok()
    }
}

impl Heap<'_> {
    /// The object that a tagged value points to. `None` if the collector has moved it from there.
    pub fn object(&self, value: u64) -> Option<Object> {
        let address = pointer(value)?;
        let bytes = self.memory.up_to(address, HEADER);
        let kind = self.instance_type(word_at(&bytes, 0)?)?;
        Some(Object {
            address,
            kind,
            bytes,
        })
    }

    pub fn object_of(&self, kind: u16, value: u64) -> Option<Object> {
        self.object(value).filter(|it| it.kind == kind)
    }

    fn instance_type(&self, map: u64) -> Option<u16> {
        if let Some(&known) = self.maps.borrow().get(&map) {
            return Some(known);
        }
        let bytes = self.memory.exactly(pointer(map)?, 16)?;
        // The map of every map is its own map, which tells a map from other memory.
        let meta = word_at(&bytes, 0)?;
        (self.memory.word(pointer(meta)?)? == meta).then_some(())?;
        let (kind, mut maps) = (
            u32_at(&bytes, MAP_INSTANCE_TYPE)? as u16,
            self.maps.borrow_mut(),
        );
        if maps.len() >= MAPS_LIMIT {
            maps.clear();
        }
        maps.insert(map, kind);
        Some(kind)
    }

    /// The word at `offset` in the object that a tagged value points to, whatever its type.
    pub fn field(&self, value: u64, offset: usize) -> Option<u64> {
        self.memory.word(pointer(value)? + offset as u64)
    }

    /// The contents of an array of bytes. Empty if V8 has a placeholder there and no array.
    pub fn bytes(&self, value: u64) -> Option<Vec<u8>> {
        if small_integer(value).is_some() {
            return Some(Vec::new());
        }
        let array = self.object(value)?;
        match array.len() {
            Some(len @ 1..=BYTES_LIMIT) if array.kind != self.layout.types.oddball => {
                self.memory.exactly(array.address + ELEMENTS, len)
            }
            _ => Some(Vec::new()),
        }
    }

    /// Reads up to `count` tagged values from `address` on.
    pub fn words(&self, address: u64, count: usize) -> Vec<u64> {
        let bytes = self.memory.up_to(address, 8 * count);
        let words = bytes.as_chunks().0.iter();
        words.map(|&it| u64::from_le_bytes(it)).collect()
    }

    /// The address of the `Heap` that owns the page in which `address` lies.
    pub fn owner(&self, address: u64) -> Option<u64> {
        let mut path = self.layout.offsets.page_to_heap.iter();
        path.try_fold(address - address % PAGE, |at, offset| {
            let next = self.memory.word(at + offset)?;
            (next >= PAGE && next >> 47 == 0 && next % 8 == 0).then_some(next)
        })
    }
}
