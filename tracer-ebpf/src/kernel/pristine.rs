//! Says where to find an argument whose page the process has never touched.
//!
//! A syscall that fails early leaves such a page unmapped, and these programs cannot fault it in.
//! But in a private mapping that has never been written to, the page is still the same as the
//! mapped file, which the loader can read even after the process has exited.

use rtrace_ebpf::{
    offsets::ABSENT,
    piece::{Pristine, kind},
    record::call_flag,
};

use super::{capture::Capture, files, mappings, memory::Address, task::KernelTask};

const VM_READ: u64 = 0x1;
/// `VM_MAYSHARE`, `VM_UFFD_MISSING`, `VM_PFNMAP` and `VM_IO`: another process or a device decides
/// what the mapping holds.
const FILLED_BY_OTHERS: u64 = 0x80 | 0x200 | 0x400 | 0x4000;

/// Describes the mapping that holds `capture.unread`, if it is pristine.
#[inline(always)]
pub fn describe_mapping(capture: &mut Capture, task: KernelTask) {
    if at!(vma_flags) | at!(vma_own_pages) != ABSENT {
        let mapping = find(task, capture.unread);
        describe_if_pristine(capture, task, mapping);
    }
}

/// This is apart from `describe_if_pristine` because Linux 6.1 rounds each frame up to 32 bytes, and
/// the search's frames on top of that function's would exceed the stack's 512.
#[inline(never)]
fn find(task: KernelTask, address: u64) -> Address {
    mappings::find(task, address)
}

#[inline(never)]
fn describe_if_pristine(capture: &mut Capture, task: KernelTask, mapping: Address) {
    // The kernel gives a mapping an `anon_vma` at the first write.
    if mapping.read::<u64>(at!(vma_flags)) & (VM_READ | FILLED_BY_OTHERS) != VM_READ
        || !mapping.follow(at!(vma_own_pages)).is_null()
        || !capture.has_room()
    {
        return;
    }
    // The operations are null for plain anonymous memory. The vDSO has operations, but no file.
    let has_file = mapping.follow(at!(vma_operations)).0;
    let pristine = Pristine {
        start: mapping.read(at!(vma_start)),
        end: mapping.read(at!(vma_end)),
        offset: mapping.read::<u64>(at!(vma_page_offset)) << setting!(page_shift),
        has_file: (has_file | has_file.wrapping_neg()) >> 63,
    };
    capture.put(kind::PRISTINE, 0, pristine);
    capture.header.flags |= call_flag::PRISTINE;
    let file = mapping.follow(at!(vma_file));
    if !file.is_null() && capture.has_room() {
        files::describe_file_as(kind::MAPPED_FILE, capture, task, file);
    }
}
