//! Which parts of a file are code, and which addresses the dynamic linker relocates.

use std::{ops::Range, os::unix::fs::FileExt};

use object::{
    LittleEndian as LE, Pod,
    elf::{self, FileHeader64, ProgramHeader64, Rela64, SectionHeader64},
    read::elf::NoteIterator,
};

use rtrace_stacks::elf::Elf;

/// The most code sections or segments that are read. No real file has more.
const MOST_RANGES: usize = 256;

#[derive(Default)]
pub struct FileLayout {
    /// The executable sections, or segments if the file has no sections. Sections are preferred
    /// because an executable segment may also hold constants.
    pub code: Vec<Range<u64>>,
    pub writable: Vec<Range<u64>>,
    got: Range<u64>,
    /// The file is loaded at its link address (not PIE), so its code may use constants as
    /// addresses.
    pub is_position_dependent: bool,
    /// The file is marked as compatible with x86's shadow stack, so a process may have enabled it.
    pub allows_shadow_stack: bool,
    /// Each address that the dynamic linker writes to, with the value written if that is an address
    /// in this file, or else 0. Sorted.
    relocations: Vec<(u64, u64)>,
    /// The addresses in code that relocations point to. Sorted.
    pointers_to_code: Vec<u64>,
}

impl FileLayout {
    pub fn of(file: &Elf) -> Option<Self> {
        let header = *table::<FileHeader64<LE>>(file, 0, 1).first()?;
        let segments =
            table::<ProgramHeader64<LE>>(file, header.e_phoff.get(LE), header.e_phnum.get(LE));
        let sections =
            table::<SectionHeader64<LE>>(file, header.e_shoff.get(LE), header.e_shnum.get(LE));
        let range = |start: u64, size| start..start.saturating_add(size);
        let segments_with = |flag| {
            let loaded = segments
                .iter()
                .filter(|it| it.p_type.get(LE) == elf::PT_LOAD && it.p_flags.get(LE) & flag != 0);
            Vec::from_iter(
                loaded
                    .map(|it| range(it.p_vaddr.get(LE), it.p_filesz.get(LE)))
                    .take(MOST_RANGES),
            )
        };
        let executable = sections
            .iter()
            .filter(|it| it.sh_flags.get(LE) & u64::from(elf::SHF_EXECINSTR) != 0);
        let mut layout = Self {
            code: match sections.is_empty() {
                true => segments_with(elf::PF_X),
                false => executable
                    .map(|it| range(it.sh_addr.get(LE), it.sh_size.get(LE)))
                    .take(MOST_RANGES)
                    .collect(),
            },
            writable: segments_with(elf::PF_W),
            got: file
                .section(".got")
                .map_or(0..0, |it| range(it.address, it.size)),
            is_position_dependent: header.e_type.get(LE) == elf::ET_EXEC,
            allows_shadow_stack: allows_shadow_stack(file),
            ..Self::default()
        };
        let bytes = file.read(".rela.dyn").unwrap_or_default();
        for it in object::slice_from_all_bytes::<Rela64<LE>>(&bytes).unwrap_or_default() {
            let is_own = matches!(
                it.r_type(LE, false),
                elf::R_X86_64_RELATIVE | elf::R_AARCH64_RELATIVE
            );
            let value = if is_own {
                it.r_addend.get(LE).cast_unsigned()
            } else {
                0
            };
            layout.relocations.push((it.r_offset.get(LE), value));
            if layout.is_code(value) {
                layout.pointers_to_code.push(value);
            }
        }
        layout.relocations.sort_unstable();
        layout.pointers_to_code.sort_unstable();
        Some(layout)
    }

    /// Whether `address` is in read-only code. The kernel puts no breakpoint into a writable
    /// mapping.
    pub fn is_code(&self, address: u64) -> bool {
        let is_in = |ranges: &[Range<u64>]| ranges.iter().any(|it| it.contains(&address));
        is_in(&self.code) && !is_in(&self.writable)
    }

    /// The pointer that the dynamic linker writes at `address`. Some linkers leave 0 there in the
    /// file.
    pub fn relocated(&self, address: u64) -> Option<u64> {
        let at = self
            .relocations
            .binary_search_by_key(&address, |it| it.0)
            .ok()?;
        Some(self.relocations[at].1)
    }

    /// The target of a slot of the global offset table, if that is in this file's code.
    pub fn got_target(&self, slot: u64) -> Option<u64> {
        self.got
            .contains(&slot)
            .then(|| self.relocated(slot))?
            .filter(|it| self.is_code(*it))
    }

    /// The addresses in `code` that relocations point to.
    pub fn pointers_into(&self, code: Range<u64>) -> &[u64] {
        let rest =
            &self.pointers_to_code[self.pointers_to_code.partition_point(|it| *it < code.start)..];
        &rest[..rest.partition_point(|it| *it < code.end)]
    }

    pub fn is_patched(&self, bytes: Range<u64>) -> bool {
        let first = self
            .relocations
            .partition_point(|it| it.0.saturating_add(8) <= bytes.start);
        self.relocations
            .get(first)
            .is_some_and(|it| it.0 < bytes.end)
    }
}

fn table<T: Pod>(file: &Elf, offset: u64, count: u16) -> Vec<T> {
    let mut bytes = vec![0; usize::from(count) * size_of::<T>()];
    let read = file.file.read_exact_at(&mut bytes, offset).ok();
    read.and_then(|()| object::slice_from_all_bytes(&bytes).ok())
        .unwrap_or_default()
        .to_vec()
}

fn allows_shadow_stack(file: &Elf) -> bool {
    let bytes = file.read(".note.gnu.property").unwrap_or_default();
    let Ok(mut notes) = NoteIterator::<FileHeader64<LE>>::new(LE, 8, &bytes) else {
        return false;
    };
    std::iter::from_fn(|| notes.next().ok()?)
        .filter_map(|note| note.gnu_properties(LE))
        .flat_map(|mut properties| std::iter::from_fn(move || properties.next().ok()?))
        .filter(|it| it.pr_type() == elf::GNU_PROPERTY_X86_FEATURE_1_AND)
        .any(|it| {
            it.data_u32(LE)
                .is_ok_and(|bits| bits & elf::GNU_PROPERTY_X86_FEATURE_1_SHSTK != 0)
        })
}
