//! The tables in which HotSpot describes its own structures to debuggers: `gHotSpotVMStructs` and
//! `gHotSpotVMTypes`.

use rustc_hash::FxHashMap;

use super::memory::{Fields, JvmMemory, PagedMemory};

/// The most entries read from a table. A real one has under a thousand.
const ENTRIES_LIMIT: u64 = 8192;
/// The largest offset or size accepted. Every structure that rtrace reads is smaller.
const SIZE_LIMIT: u64 = 1024;

/// Maps `Type::field` to the field's offset (or its address, if it is static), and `Type` to its
/// size.
pub struct VmStructs(pub FxHashMap<String, u64>);

impl VmStructs {
    /// Reads both tables. `symbol` gives the address of an exported variable.
    pub fn read(
        memory: &dyn JvmMemory,
        symbol: impl Fn(&'static str) -> Option<u64>,
    ) -> Option<Self> {
        let memory = PagedMemory::new(memory);
        let value = |name| memory.word(symbol(name)?, 0);
        let place = |name| {
            value(name)
                .filter(|&it| it <= SIZE_LIMIT)
                .map(|it| it as usize)
        };
        let text = |entry: &Fields, at| memory.c_string(entry.word(at).filter(|&it| it != 0)?);
        let entries = |table, stride| {
            let (table, stride, memory) = (value(table)?, place(stride)?, &memory);
            let entry =
                move |index| memory.fields(table.checked_add(index * stride as u64)?, stride);
            Some((0..ENTRIES_LIMIT).map_while(entry))
        };

        let owner = place("gHotSpotVMStructEntryTypeNameOffset")?;
        let field = place("gHotSpotVMStructEntryFieldNameOffset")?;
        let is_static = place("gHotSpotVMStructEntryIsStaticOffset")?;
        let offset = place("gHotSpotVMStructEntryOffsetOffset")?;
        let address = place("gHotSpotVMStructEntryAddressOffset")?;
        let fields =
            entries("gHotSpotVMStructs", "gHotSpotVMStructEntryArrayStride")?.map_while(|entry| {
                let name = format!("{}::{}", text(&entry, owner)?, text(&entry, field)?);
                Some((
                    name,
                    entry.word(if entry.int(is_static)? == 0 {
                        offset
                    } else {
                        address
                    })?,
                ))
            });

        let name = place("gHotSpotVMTypeEntryTypeNameOffset")?;
        let size = place("gHotSpotVMTypeEntrySizeOffset")?;
        let types = entries("gHotSpotVMTypes", "gHotSpotVMTypeEntryArrayStride")?
            .map_while(|entry| text(&entry, name).zip(entry.word(size)));
        Some(Self(fields.chain(types).collect()))
    }

    /// The address of a static field. Returns `name` as the error if the field is missing.
    pub fn address(&self, name: &'static str) -> Result<u64, &'static str> {
        self.0.get(name).copied().ok_or(name)
    }

    /// A field's offset or a type's size.
    pub fn place(&self, name: &'static str) -> Result<usize, &'static str> {
        let place = self.address(name)?;
        (place <= SIZE_LIMIT).then_some(place as usize).ok_or(name)
    }
}
