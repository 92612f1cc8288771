//! Reads a JVM's memory, which changes while it is read and cannot be trusted.

use std::cell::RefCell;

use rustc_hash::FxHashMap;

use rtrace_kernel::clock;
use rtrace_model::Nanos;

const PAGE: u64 = 4096;
const PAGES_LIMIT: usize = 1024;
/// The longest C string that is read. The JVM's names for its fields and stubs are shorter.
const TEXT_LIMIT: usize = 128;

pub trait JvmMemory {
    /// Reads up to `len` bytes at `address`.
    fn up_to(&self, address: u64, len: usize) -> Vec<u8>;

    /// Whether the process has exited. If so, a failed read does not mean that the address was
    /// invalid.
    fn is_gone(&self) -> bool;

    /// The time that the next read's bytes are from, at the earliest.
    fn as_of(&self) -> Nanos {
        clock::now()
    }

    fn fields(&self, address: u64, len: usize) -> Option<Fields> {
        let bytes = self.up_to(address, len);
        (bytes.len() == len).then_some(Fields(bytes))
    }

    /// The pointer at `offset` in the structure at `address`.
    fn word(&self, address: u64, offset: usize) -> Option<u64> {
        self.fields(address.checked_add(offset as u64)?, 8)?.word(0)
    }

    fn c_string(&self, address: u64) -> Option<String> {
        let bytes = self.up_to(address, TEXT_LIMIT);
        Some(String::from_utf8_lossy(&bytes[..memchr::memchr(0, &bytes)?]).into())
    }
}

/// A copy of one structure.
pub struct Fields(pub Vec<u8>);

impl Fields {
    fn at<const N: usize>(&self, offset: usize) -> Option<[u8; N]> {
        self.0.get(offset..)?.first_chunk().copied()
    }

    pub fn word(&self, offset: usize) -> Option<u64> {
        self.at(offset).map(u64::from_le_bytes)
    }

    pub fn int(&self, offset: usize) -> Option<i64> {
        self.at(offset).map(i32::from_le_bytes).map(i64::from)
    }

    pub fn short(&self, offset: usize) -> Option<u16> {
        self.at(offset).map(u16::from_le_bytes)
    }
}

/// Caches memory by page, for tables that do not change and that take thousands of small reads.
pub struct PagedMemory<'a> {
    memory: &'a dyn JvmMemory,
    pages: RefCell<FxHashMap<u64, Vec<u8>>>,
}

impl<'a> PagedMemory<'a> {
    pub fn new(memory: &'a dyn JvmMemory) -> Self {
        Self {
            memory,
            pages: RefCell::default(),
        }
    }
}

impl JvmMemory for PagedMemory<'_> {
    fn up_to(&self, address: u64, len: usize) -> Vec<u8> {
        let (mut pages, mut bytes) = (self.pages.borrow_mut(), Vec::new());
        if pages.len() >= PAGES_LIMIT {
            pages.clear();
        }
        while bytes.len() < len {
            let at = address.wrapping_add(bytes.len() as u64);
            let start = at - at % PAGE;
            let page = pages
                .entry(start)
                .or_insert_with(|| self.memory.up_to(start, PAGE as usize));
            match page.get((at % PAGE) as usize..) {
                None | Some([]) => break,
                Some(rest) => bytes.extend(&rest[..rest.len().min(len - bytes.len())]),
            }
        }
        bytes
    }

    fn is_gone(&self) -> bool {
        self.memory.is_gone()
    }
}
