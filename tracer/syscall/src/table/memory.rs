//! The syscalls that manage the address space.

use super::{transfer::RANGE, vocabulary::*};

static PROTECTION: Flags = flags!("PROT_", general: PROT_NONE, PROT_READ, PROT_WRITE, PROT_EXEC, PROT_SEM, PROT_GROWSDOWN, PROT_GROWSUP);
static MAPPING: Flags = flags!(Rest::HugePages("MAP_HUGE_SHIFT"), general: MAP_FILE & MAP_TYPE, MAP_SHARED & MAP_TYPE,
    MAP_PRIVATE & MAP_TYPE, MAP_SHARED_VALIDATE & MAP_TYPE, MAP_DROPPABLE & MAP_TYPE, MAP_FIXED, MAP_ANONYMOUS,
    MAP_32BIT = 0x40, MAP_ABOVE4G = 0x80, MAP_NORESERVE, MAP_POPULATE, MAP_NONBLOCK, MAP_GROWSDOWN, MAP_DENYWRITE,
    MAP_EXECUTABLE, MAP_LOCKED, MAP_STACK, MAP_HUGETLB, MAP_SYNC, MAP_FIXED_NOREPLACE);
static REMAP: Flags = flags!("MREMAP_", general: MREMAP_MAYMOVE, MREMAP_FIXED, MREMAP_DONTUNMAP);
static SYNC: Flags = flags!("MS_", general: MS_SYNC, MS_ASYNC, MS_INVALIDATE);
static LOCK_ALL: Flags = flags!("MCL_", general: MCL_CURRENT, MCL_FUTURE, MCL_ONFAULT);
static ADVICE: Choices = choices!("MADV_", general: MADV_NORMAL, MADV_RANDOM, MADV_SEQUENTIAL, MADV_WILLNEED, MADV_DONTNEED,
    MADV_FREE, MADV_REMOVE, MADV_DONTFORK, MADV_DOFORK, MADV_HWPOISON, MADV_SOFT_OFFLINE, MADV_MERGEABLE, MADV_UNMERGEABLE,
    MADV_HUGEPAGE, MADV_NOHUGEPAGE, MADV_DONTDUMP, MADV_DODUMP, MADV_WIPEONFORK, MADV_KEEPONFORK, MADV_COLD, MADV_PAGEOUT,
    MADV_POPULATE_READ, MADV_POPULATE_WRITE, MADV_DONTNEED_LOCKED, MADV_COLLAPSE, MADV_GUARD_INSTALL, MADV_GUARD_REMOVE);
static KEY_RIGHTS: Flags = flags!("PKEY_", general: PKEY_UNRESTRICTED, PKEY_DISABLE_ACCESS, PKEY_DISABLE_WRITE, PKEY_DISABLE_EXECUTE = 4);
/// The mask that selects a NUMA policy's mode, without its three flags.
const MODE: u64 = !0xe000;
static POLICY: Flags = flags!("MPOL_", mempolicy: MPOL_DEFAULT & MODE = 0, MPOL_PREFERRED & MODE = 1, MPOL_BIND & MODE = 2,
    MPOL_INTERLEAVE & MODE = 3, MPOL_LOCAL & MODE = 4, MPOL_PREFERRED_MANY & MODE = 5, MPOL_WEIGHTED_INTERLEAVE & MODE = 6,
    MPOL_F_STATIC_NODES, MPOL_F_RELATIVE_NODES, MPOL_F_NUMA_BALANCING);
static MOVE: Flags = flags!("MPOL_MF_", mempolicy: MPOL_MF_STRICT, MPOL_MF_MOVE, MPOL_MF_MOVE_ALL);
static QUERY: Flags = flags!("MPOL_F_", mempolicy: MPOL_F_NODE, MPOL_F_ADDR, MPOL_F_MEMS_ALLOWED);
static BARRIERS: Choices = choices!("MEMBARRIER_CMD_", general: MEMBARRIER_CMD_QUERY = 0, MEMBARRIER_CMD_GLOBAL = 1,
    MEMBARRIER_CMD_GLOBAL_EXPEDITED = 2, MEMBARRIER_CMD_REGISTER_GLOBAL_EXPEDITED = 4, MEMBARRIER_CMD_PRIVATE_EXPEDITED = 8,
    MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED = 0x10, MEMBARRIER_CMD_PRIVATE_EXPEDITED_SYNC_CORE = 0x20,
    MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED_SYNC_CORE = 0x40, MEMBARRIER_CMD_PRIVATE_EXPEDITED_RSEQ = 0x80,
    MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED_RSEQ = 0x100, MEMBARRIER_CMD_GET_REGISTRATIONS = 0x200);
static BARRIER_SET: Flags = Flags {
    constants: BARRIERS.constants.split_at(1).1,
    rest: Rest::Hex,
};

/// The offset of `mmap2`, which counts pages.
static PAGES: Custom = Custom {
    width: Some(ULong),
    plan: no_plan,
    decode: |reader, field, scope| {
        reader.push(
            &field.name,
            Value::Number(reader.number(scope, U32) << 12, Notation::Offset),
        )
    },
    yields: &[&size("")],
};

/// A byte of `mincore`'s vector, in which only the lowest bit is defined.
static RESIDENT: Custom = Custom {
    width: Some(U8),
    plan: no_plan,
    decode: |reader, field, scope| {
        reader.push(
            &field.name,
            Value::Number(reader.number(scope, U8) & 1, Notation::Unsigned),
        )
    },
    yields: &[&uint("")],
};

static NODE_WORD: Type = Type::Number(ULong, Notation::Mask(16));

/// A mask of NUMA nodes. The argument `BITS` holds its size in bits, plus one.
const fn nodes<const BITS: u8>(key: &'static str, flow: Flow) -> Field {
    pointer(key, flow, Pointee::Array(&NODE_WORD, Len::Nodes(BITS)))
        .followed_if(|call, _| call.args[usize::from(BITS)] != 1)
}

const ADDR: Field = address("addr");
const LENGTH: Field = size("length");
const PROT: Field = flags_in("prot", ULong, &PROTECTION);
/// The kernel ignores the descriptor of an anonymous mapping, for which some programs pass 0.
const MAPPED_FD: Field =
    fd("fd").descriptor_if(|call, _| call.args[3] as i32 & libc::MAP_ANONYMOUS == 0);
const MAPS: Returns = Returns::Number(Notation::Address);

#[rustfmt::skip]
pub static CALLS: &[SyscallRow] = &[
    call("brk", MEMORY, &[ADDR]).returns(MAPS),
    call("mmap", DESC | MEMORY, &[ADDR, LENGTH, PROT, flags("flags", &MAPPING), MAPPED_FD, number("offset", ULong, Notation::Offset)]).returns(MAPS).on_i386(Indirect::Block),
    call("mmap2", DESC | MEMORY, &[ADDR, LENGTH, PROT, flags("flags", &MAPPING), MAPPED_FD, custom("offset", &PAGES)]).returns(MAPS),
    call("munmap", MEMORY, &[ADDR, LENGTH]),
    call("mprotect", MEMORY, &[ADDR, LENGTH, PROT]),
    call("mremap", MEMORY, &[ADDR, size("old_size"), size("new_size"), flags_in("flags", ULong, &REMAP), address("new_address").when(|call, _| call.args[3] & 1 != 0 && call.args[3] & 6 != 0)]).returns(MAPS),
    call("remap_file_pages", MEMORY, &[ADDR, size("size"), PROT, size("pgoff"), flags("flags", &MAPPING)]),
    call("msync", MEMORY, &[ADDR, LENGTH, flags("flags", &SYNC)]),
    call("mincore", MEMORY, &[ADDR, LENGTH, array_out("vec", &Type::Custom(&RESIDENT), Len::Pages(1))]),
    call("madvise", MEMORY, &[ADDR, LENGTH, choice("advice", &ADVICE)]),
    call("process_madvise", DESC, &[fd("fd"), array_in("remote_iov", &RANGE, Len::Arg(2)), size("riovcnt"), choice("advice", &ADVICE), no_flags("flags")]),
    call("process_mrelease", DESC, &[fd("fd"), no_flags("flags")]),
    call("mseal", MEMORY, &[ADDR, LENGTH, flags_in("flags", ULong, &NO_FLAGS)]),
    call("mlock", MEMORY, &[ADDR, LENGTH]),
    call("mlock2", MEMORY, &[ADDR, LENGTH, flags("flags", &flags!("MLOCK_", general: MLOCK_ONFAULT))]),
    call("munlock", MEMORY, &[ADDR, LENGTH]),
    call("mlockall", MEMORY, &[flags("flags", &LOCK_ALL)]),
    call("munlockall", MEMORY, &[]),
    call("map_shadow_stack", MEMORY, &[ADDR, size("size"), flags("flags", &flags!("SHADOW_STACK_", general: SHADOW_STACK_SET_TOKEN))]).returns(MAPS),
    call("pkey_mprotect", MEMORY, &[ADDR, LENGTH, PROT, int("pkey")]),
    call("pkey_alloc", 0, &[flags_in("flags", ULong, &NO_FLAGS), flags_in("access_rights", ULong, &KEY_RIGHTS)]),
    call("pkey_free", 0, &[int("pkey")]),
    call("userfaultfd", DESC, &[flags("flags", &flags!("UFFD_", general: UFFD_USER_MODE_ONLY, O_NONBLOCK, O_CLOEXEC))]).opens(),
    call("membarrier", 0, &[choice("cmd", &BARRIERS), flags("flags", &flags!("MEMBARRIER_CMD_FLAG_", general: MEMBARRIER_CMD_FLAG_CPU = 1)), switch!(Len::Int(0), u32::MAX;
        [0] => [] -> Returns::Members(&BARRIER_SET),
        _ => [int("cpu").when(|call, _| call.args[1] & 1 != 0)],
    )]),
    call("mbind", MEMORY, &[ADDR, LENGTH, flags_in("mode", ULong, &POLICY), nodes::<4>("nodemask", Flow::In), size("maxnode"), flags("flags", &MOVE)]),
    call("set_mempolicy", MEMORY, &[flags("mode", &POLICY), nodes::<2>("nodemask", Flow::In), size("maxnode")]),
    call("get_mempolicy", MEMORY, &[output("mode", &Type::Number(U32, Notation::Flags(&POLICY))), nodes::<2>("nodemask", Flow::Out), size("maxnode"), ADDR, flags_in("flags", ULong, &QUERY)]),
    call("set_mempolicy_home_node", MEMORY, &[ADDR, LENGTH, size("node"), flags_in("flags", ULong, &NO_FLAGS)]),
    call("migrate_pages", MEMORY, &[int("pid"), size("maxnode"), nodes::<1>("old_nodes", Flow::In), nodes::<1>("nodemask", Flow::In)]),
    call("move_pages", MEMORY, &[int("pid"), size("count"), array_in("pages", &ADDRESS, Len::Arg(1)), array_in("nodes", &INT, Len::Arg(1)), array_out("vec", &INT, Len::Arg(1)), flags("flags", &flags!("MPOL_MF_", mempolicy: MPOL_MF_MOVE, MPOL_MF_MOVE_ALL))]),
];
