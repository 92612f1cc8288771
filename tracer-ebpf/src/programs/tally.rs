//! Counts calls in the kernel, so that a summary is exact at any rate.

use aya_ebpf::bindings::BPF_NOEXIST;
use rtrace_ebpf::{
    control::option,
    plan::{is_error, plan_flag},
    record::{Call, Header, Tally, TallyKey, bucket, call_flag},
};

use crate::kernel::{
    maps::{TALLIES, entry},
    memory::{add_atomically, cpu},
    settings::on,
    state::TrackedTask,
};

/// Counts the syscall that has just returned. Returns false if it cannot, and the syscall is then
/// sent for the loader to count.
#[inline(always)]
pub fn add(state: &mut TrackedTask) -> bool {
    let Call { entered, result } = *state.capture.body();
    let header = &state.capture.header;
    // If the entry was not seen, the plan's filters have not run yet, and may still drop the call.
    if entered == 0 || state.plan.flags & plan_flag::MULTIPLEXES != 0 {
        return false;
    }
    let errno = if is_error(result) { -result as u16 } else { 0 };
    count(
        header,
        header.time - entered,
        errno,
        header.flags & call_flag::COMPAT,
    )
}

/// Counts one call of the syscall or function that `header.code` and `flags` identify. Returns
/// false if the map has no room.
#[inline(always)]
pub fn count(header: &Header, took: u64, errno: u16, flags: u16) -> bool {
    let key = TallyKey {
        owner: if on(option::TALLY_BY_THREAD) {
            header.task.tid
        } else {
            cpu()
        },
        number: header.code,
        errno,
        bucket: bucket(took),
        flags: flags.into(),
    };
    let Some(tally) = entry(&TALLIES, &key).or_else(|| {
        let empty = Tally {
            calls: 0,
            total: 0,
            longest: 0,
            task: header.task,
        };
        // Whether this CPU or another inserted it, the look-up finds it.
        _ = TALLIES.insert(key, empty, BPF_NOEXIST.into());
        entry(&TALLIES, &key)
    }) else {
        return false;
    };
    add_atomically(&mut tally.calls, 1);
    add_atomically(&mut tally.total, took);
    if took > tally.longest {
        tally.longest = took;
    }
    true
}
