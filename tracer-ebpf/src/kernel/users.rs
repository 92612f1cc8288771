//! User ids across user namespaces.

use aya_ebpf::helpers::generated::bpf_get_current_uid_gid;

use super::{
    memory::{Address, DONE, GO_ON, repeat},
    task::KernelTask,
};

/// What the kernel shows by default for a user that a namespace does not map.
const OVERFLOW_UID: u32 = 65534;
/// A `uid_gid_map` holds up to this many ranges inline, and keeps more behind a pointer.
const INLINE_RANGES: u32 = 5;

/// The kernel's `uid_gid_extent`.
#[derive(Clone, Copy)]
#[repr(C)]
struct IdRange {
    inner: u32,
    outer: u32,
    count: u32,
}

struct IdSearch {
    ranges: Address,
    outer: u32,
    inner: u32,
}

/// The current task's uid, as seen from the user namespace of `viewer`.
#[inline(always)]
pub fn current_as_seen_by(viewer: KernelTask) -> u32 {
    let credentials = viewer.0.follow(at!(task_credentials));
    let namespace = credentials.follow(at!(credentials_namespace));
    let count = namespace.read(at!(uid_range_count));
    let mut ranges = namespace.plus(at!(uid_ranges));
    if count > INLINE_RANGES {
        ranges = ranges.follow(0);
    }
    let mut search = IdSearch {
        ranges,
        // SAFETY: the helper takes no arguments and has no preconditions.
        outer: unsafe { bpf_get_current_uid_gid() } as u32,
        inner: OVERFLOW_UID,
    };
    repeat(count, try_range, &mut search);
    search.inner
}

extern "C" fn try_range(index: u32, search: &mut IdSearch) -> u64 {
    let range: IdRange = search
        .ranges
        .read_whole(index * size_of::<IdRange>() as u32);
    let offset = search.outer.wrapping_sub(range.outer);
    if offset >= range.count {
        return GO_ON;
    }
    search.inner = range.inner + offset;
    DONE
}
