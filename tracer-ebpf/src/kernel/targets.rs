//! Decides whether a task that was not chosen by pid matches `-a`, `--cgroup` or `--comm`.

use rtrace_ebpf::control::{NAME_SEED, hash_name_byte, option, role};

use super::{
    maps::{CGROUPS, CHOSEN, NAMES, entry},
    memory::{Address, DONE, GO_ON, repeat},
    settings::on,
    state,
    task::{KernelTask, visible_id},
};

const CGROUP_DEPTH: u32 = 64;
const PATH_MAX: u32 = 4096;

/// Follows a task that has no role, if `-a` or `--cgroup` covers it.
#[inline(always)]
pub fn consider(task: KernelTask) {
    if on(option::EVERYTHING) {
        follow(task, false);
    } else if on(option::BY_CGROUP) && is_in_cgroup(task) {
        follow(task, true);
    }
}

/// Follows a task if the string at `name` matches `--comm`. For a path, only the last component is
/// compared.
#[inline(always)]
pub fn consider_name(task: KernelTask, name: Address, is_path: bool) {
    let mut hashing = NameHash {
        name,
        // Reading address 0 gives a zero that is unknown to the verifier, so it does not track the
        // hash through every iteration.
        hash: Address(0).read::<u64>(0) | NAME_SEED,
        is_path: is_path.into(),
    };
    repeat(PATH_MAX, hash_byte, &mut hashing);
    if entry(&NAMES, &hashing.hash).is_some() {
        follow(task, false);
    }
}

#[inline(always)]
fn follow(task: KernelTask, by_cgroup: bool) {
    if task.is_kernel_thread() || task.is_exiting() {
        return;
    }
    let pid = visible_id(task.leader());
    // The loader's choice wins: it may have hidden the process.
    if pid != 0 && entry(&CHOSEN, &pid).is_none() {
        state::assign(task, role::TRACED, by_cgroup);
    }
}

struct NameHash {
    name: Address,
    hash: u64,
    is_path: u64,
}

extern "C" fn hash_byte(index: u32, hashing: &mut NameHash) -> u64 {
    hashing.hash = match hashing.name.read::<u8>(index) {
        0 => return DONE,
        b'/' if hashing.is_path != 0 => Address(0).read::<u64>(0) | NAME_SEED,
        byte => hash_name_byte(hashing.hash, byte),
    };
    GO_ON
}

struct CgroupWalk {
    cgroup: Address,
    found: u64,
}

#[inline(always)]
pub fn is_in_cgroup(task: KernelTask) -> bool {
    let mut climb = CgroupWalk {
        cgroup: task.cgroup(),
        found: 0,
    };
    repeat(CGROUP_DEPTH, climb_cgroup, &mut climb);
    climb.found != 0
}

extern "C" fn climb_cgroup(_: u32, climb: &mut CgroupWalk) -> u64 {
    if climb.cgroup.is_null() {
        return DONE;
    }
    let id: u64 = climb.cgroup.follow(at!(cgroup_node)).read(at!(node_id));
    if entry(&CGROUPS, &id).is_some() {
        climb.found = 1;
        return DONE;
    }
    climb.cgroup = climb.cgroup.follow(at!(cgroup_parent));
    GO_ON
}
