//! Where a Go program keeps its goroutines, and the offsets of their fields.
//!
//! Nothing here depends on Go's version or on symbols. The collector needs a description of every
//! type that is allocated, so each program describes `runtime.g` with the names of its fields.

use object::elf::{EM_AARCH64, EM_X86_64};

use super::{references::addresses_in, table::GoTable};
use crate::{elf::file::Elf, runtimes::memory::Fields};

/// Offsets in a type's description: its kind, what a pointer points to, and a struct's fields.
const KIND: u64 = 23;
const ELEMENT: u64 = 48;
const FIELDS: u64 = 56;
const POINTER: u8 = 22;
const STRUCT: u8 = 25;
/// The size of a field's description, which has its name, its type and its offset.
const FIELD_SIZE: u64 = 24;
const FIELDS_LIMIT: u64 = 256;
/// No field that is needed lies further than this from the start of its struct.
const OFFSET_LIMIT: u64 = 2048;
const CODE_LIMIT: u64 = 4096;

#[derive(Clone, Copy, Debug)]
pub struct GoLayout {
    /// The link-time address of `runtime.allgs`, the slice of all goroutines.
    pub all: u64,
    /// The next fields are offsets in `runtime.g`.
    pub stack_top: u64,
    pub thread: u64,
    pub saved_sp: u64,
    pub saved_pc: u64,
    pub syscall_sp: u64,
    pub syscall_pc: u64,
    pub status: u64,
    pub id: u64,
    pub start_pc: u64,
    /// `None` before Go 1.21.
    pub parent: Option<u64>,
    /// The offsets in `runtime.m` of the goroutine that the thread runs, and of the thread's id.
    pub thread_goroutine: u64,
    pub thread_id: u64,
}

impl GoLayout {
    pub fn of(elf: &Elf, table: &GoTable) -> Result<Self, &'static str> {
        if !elf.wide || ![EM_X86_64, EM_AARCH64].contains(&elf.machine) {
            return Err("rtrace reads them only on x86-64 and arm64");
        }
        Self::find(elf, table).ok_or("its version of Go keeps them in a way that is not known")
    }

    fn find(elf: &Elf, table: &GoTable) -> Option<Self> {
        let used_by = |name| {
            let code = table.code_of(name)?;
            let bytes = elf.read_loaded(code.start, (code.end - code.start).min(CODE_LIMIT))?;
            Some(addresses_in(&bytes, code.start, elf.machine))
        };
        let (adding, visiting) = (used_by("runtime.allgadd")?, used_by("runtime.forEachG")?);
        // Both functions use the slice and its lock, and nothing else in common. The lock holds no
        // pointer, so the linker puts it in a later section.
        let all = *visiting.iter().filter(|it| adding.contains(it)).min()?;
        // Appending to the slice takes the type of its elements.
        let goroutine = adding.iter().find_map(|&address| {
            let fields = StructFields::of(elf, pointee(elf, address)?)?;
            fields.offset("goid").map(|_| fields)
        })?;
        let inner = |outer, name| {
            let fields = StructFields::of(elf, goroutine.type_of(outer)?)?;
            Some(goroutine.offset(outer)? + fields.offset(name)?)
        };
        let thread = StructFields::of(elf, pointee(elf, goroutine.type_of("m")?)?)?;
        // Compiled code has this offset built in. Go 1.18 describes offsets in another way.
        goroutine.offset("stackguard0").filter(|&it| it == 16)?;
        Some(Self {
            all,
            stack_top: inner("stack", "hi")?,
            thread: goroutine.offset("m")?,
            saved_sp: inner("sched", "sp")?,
            saved_pc: inner("sched", "pc")?,
            syscall_sp: goroutine.offset("syscallsp")?,
            syscall_pc: goroutine.offset("syscallpc")?,
            status: goroutine.offset("atomicstatus")?,
            id: goroutine.offset("goid")?,
            start_pc: goroutine.offset("startpc")?,
            parent: goroutine.offset("parentGoid"),
            thread_goroutine: thread.offset("curg")?,
            thread_id: thread.offset("procid")?,
        })
    }
}

fn description(elf: &Elf, address: u64, kind: u8) -> Option<Fields> {
    let fields = Fields(elf.read_loaded(address, FIELDS + 16)?);
    (fields.byte(KIND)? & 31 == kind).then_some(fields)
}

fn pointee(elf: &Elf, pointer_type: u64) -> Option<u64> {
    description(elf, pointer_type, POINTER)?.word(ELEMENT)
}

/// The name, the address of the type, and the offset of each field of a struct.
struct StructFields(Vec<(Vec<u8>, u64, u64)>);

impl StructFields {
    fn of(elf: &Elf, address: u64) -> Option<Self> {
        let described = description(elf, address, STRUCT)?;
        let count = described.word(FIELDS + 8)?.min(FIELDS_LIMIT);
        let all = Fields(elf.read_loaded(described.word(FIELDS)?, count * FIELD_SIZE)?);
        let field = |index| {
            let word = |offset| all.word(index * FIELD_SIZE + offset);
            // A name is a byte of flags, its length, and its text.
            let name = elf.read_loaded(word(0)?, 2 + 127)?;
            let text = name.get(2..)?.get(..usize::from(name[1]))?;
            Some((text.to_vec(), word(8)?, word(16)?))
        };
        Some(Self((0..count).filter_map(field).collect()))
    }

    fn named(&self, name: &str) -> Option<&(Vec<u8>, u64, u64)> {
        self.0.iter().find(|it| it.0 == name.as_bytes())
    }

    fn offset(&self, name: &str) -> Option<u64> {
        Some(self.named(name)?.2).filter(|&it| it < OFFSET_LIMIT)
    }

    fn type_of(&self, name: &str) -> Option<u64> {
        Some(self.named(name)?.1)
    }
}
