//! The syscalls that threads are built on: futexes, restartable sequences and thread-local storage.

use linux_raw_sys::general::*;
use rtrace_ebpf::plan::plan_flag;

use super::{
    time::{CLOCKS, TIMESPEC, TIMESPEC64},
    vocabulary::*,
};

/// The mask that selects a futex operation, without its flags for the clock and for robust locks.
const COMMAND: u32 = !(FUTEX_CLOCK_REALTIME | 0x600);
static OPERATIONS: Flags = flags!("FUTEX_", general: FUTEX_WAIT & COMMAND, FUTEX_WAKE_PRIVATE & COMMAND, FUTEX_WAIT_PRIVATE & COMMAND,
    FUTEX_WAIT_BITSET_PRIVATE & COMMAND, FUTEX_WAKE & COMMAND, FUTEX_FD & COMMAND, FUTEX_REQUEUE & COMMAND, FUTEX_CMP_REQUEUE & COMMAND,
    FUTEX_WAKE_OP & COMMAND, FUTEX_LOCK_PI & COMMAND, FUTEX_UNLOCK_PI & COMMAND, FUTEX_TRYLOCK_PI & COMMAND, FUTEX_WAIT_BITSET & COMMAND,
    FUTEX_WAKE_BITSET & COMMAND, FUTEX_WAIT_REQUEUE_PI & COMMAND, FUTEX_CMP_REQUEUE_PI & COMMAND, FUTEX_LOCK_PI2 & COMMAND,
    FUTEX_REQUEUE_PRIVATE & COMMAND, FUTEX_CMP_REQUEUE_PRIVATE & COMMAND, FUTEX_WAKE_OP_PRIVATE & COMMAND, FUTEX_LOCK_PI_PRIVATE & COMMAND,
    FUTEX_LOCK_PI2_PRIVATE & COMMAND, FUTEX_UNLOCK_PI_PRIVATE & COMMAND, FUTEX_TRYLOCK_PI_PRIVATE & COMMAND,
    FUTEX_WAKE_BITSET_PRIVATE & COMMAND, FUTEX_WAIT_REQUEUE_PI_PRIVATE & COMMAND, FUTEX_CMP_REQUEUE_PI_PRIVATE & COMMAND, FUTEX_CLOCK_REALTIME,
    FUTEX_ROBUST_UNLOCK = 0x200, FUTEX_ROBUST_LIST32 = 0x400);
static BITSETS: Choices = choices!(Unknown::Hex, general: FUTEX_BITSET_MATCH_ANY);
static FUTEX2: Flags = flags!("FUTEX2_", general: FUTEX2_SIZE_U8 & 3, FUTEX2_SIZE_U16 & 3, FUTEX2_SIZE_U32 & 3, FUTEX2_SIZE_U64 & 3,
    FUTEX2_NUMA, FUTEX2_MPOL, FUTEX2_PRIVATE);
static WAITER: Type = structure!("futex_waitv": number("val", U64, Notation::Offset), number("uaddr", U64, Notation::Address), flags("flags", &FUTEX2), hex32("__reserved").unless_zero());

/// With `FUTEX_ROBUST_UNLOCK`: the robust list's pointer that the kernel clears.
const PENDING: Field = address("uaddr2")
    .at(4, 4)
    .when(|call, _| call.args[1] & 0x200 != 0);

macro_rules! futex {
    ($time:ident) => {
        &[address("uaddr"), flags("futex_op", &OPERATIONS), switch!(Len::Int(1), 0x7f;
            [FUTEX_WAKE, FUTEX_FD] => [uint("val"), PENDING],
            [FUTEX_WAIT] => [uint("val"), input("timeout", &$time)],
            [FUTEX_WAIT_BITSET] => [uint("val"), input("timeout", &$time), choice_in("val3", U32, &BITSETS).at(5, 5)],
            [FUTEX_WAKE_BITSET] => [uint("val"), PENDING, choice_in("val3", U32, &BITSETS).at(5, 5)],
            [FUTEX_REQUEUE] => [uint("val"), uint("val2"), address("uaddr2")],
            [FUTEX_CMP_REQUEUE, FUTEX_CMP_REQUEUE_PI] => [uint("val"), uint("val2"), address("uaddr2"), uint("expected")],
            [FUTEX_WAKE_OP] => [uint("val"), uint("val2"), address("uaddr2"), number("val3", U32, Notation::WakeOperation)],
            [FUTEX_LOCK_PI, FUTEX_LOCK_PI2] => [input("timeout", &$time).at(3, 3)],
            [FUTEX_UNLOCK_PI, FUTEX_TRYLOCK_PI] => [PENDING],
            [FUTEX_WAIT_REQUEUE_PI] => [uint("val"), input("timeout", &$time), address("uaddr2")],
            _ => [uint("val"), address("argp"), address("uaddr2"), hex("val3", U32)],
        )]
    };
}

static CPU_IDS: Choices = choices!(Unknown::Decimal, general: RSEQ_CPU_ID_UNINITIALIZED = -1_i32, RSEQ_CPU_ID_REGISTRATION_FAILED = -2_i32);
static RSEQ: Type = structure!("rseq": uint("cpu_id_start"), number("cpu_id", I32, Notation::Special(&CPU_IDS)),
    number("rseq_cs", U64, Notation::Address),
    flags("flags", &flags!("RSEQ_CS_FLAG_", general: RSEQ_CS_FLAG_NO_RESTART_ON_PREEMPT = 1, RSEQ_CS_FLAG_NO_RESTART_ON_SIGNAL = 2, RSEQ_CS_FLAG_NO_RESTART_ON_MIGRATE = 4,
 RSEQ_CS_FLAG_SLICE_EXT_AVAILABLE = 0x10, RSEQ_CS_FLAG_SLICE_EXT_ENABLED = 0x20)),
    uint("node_id"), uint("mm_cid"),
    field("slice_ctrl", structure!("": integer("request", U8), integer("granted", U8), hex("__reserved", U16))),
    custom("__reserved", &LAST_BYTE), padding(1));
/// A reserved byte of `struct rseq`. The original 32-byte structure lacks it, and it is then shown
/// as 0, as strace does.
static LAST_BYTE: Custom = Custom {
    width: None,
    plan: no_plan,
    decode: |reader, field, scope| {
        let byte = reader.bytes(scope.span()).first().copied().unwrap_or(0);
        reader.push(&field.name, Value::Number(byte.into(), Notation::Hex));
    },
    yields: &[],
};
static RSEQ_FLAGS: Flags =
    flags!("RSEQ_FLAG_", general: RSEQ_FLAG_UNREGISTER = 1, RSEQ_FLAG_SLICE_EXT_DEFAULT_ON = 2);

static ARCH: Choices = choices!("ARCH_", general: ARCH_SET_GS = 0x1001, ARCH_SET_FS = 0x1002, ARCH_GET_FS = 0x1003,
    ARCH_GET_GS = 0x1004, ARCH_GET_CPUID = 0x1011, ARCH_SET_CPUID = 0x1012, ARCH_GET_XCOMP_SUPP = 0x1021,
    ARCH_GET_XCOMP_PERM = 0x1022, ARCH_REQ_XCOMP_PERM = 0x1023, ARCH_GET_XCOMP_GUEST_PERM = 0x1024,
    ARCH_REQ_XCOMP_GUEST_PERM = 0x1025, ARCH_MAP_VDSO_X32 = 0x2001, ARCH_MAP_VDSO_32 = 0x2002, ARCH_MAP_VDSO_64 = 0x2003,
    ARCH_GET_UNTAG_MASK = 0x4001, ARCH_ENABLE_TAGGED_ADDR = 0x4002, ARCH_GET_MAX_TAG_BITS = 0x4003, ARCH_FORCE_TAGGED_SVA = 0x4004,
    ARCH_SHSTK_ENABLE = 0x5001, ARCH_SHSTK_DISABLE = 0x5002, ARCH_SHSTK_LOCK = 0x5003, ARCH_SHSTK_UNLOCK = 0x5004, ARCH_SHSTK_STATUS = 0x5005);
static STATE_COMPONENTS: Choices = choices!("XFEATURE_", general: XFEATURE_FP = 0, XFEATURE_SSE = 1, XFEATURE_YMM = 2, XFEATURE_BNDREGS = 3,
    XFEATURE_BNDCSR = 4, XFEATURE_OPMASK = 5, XFEATURE_ZMM_Hi256 = 6, XFEATURE_Hi16_ZMM = 7, XFEATURE_PT_UNIMPLEMENTED_SO_FAR = 8,
    XFEATURE_PKRU = 9, XFEATURE_PASID = 10, XFEATURE_LBR = 15, XFEATURE_XTILE_CFG = 17, XFEATURE_XTILE_DATA = 18);
static STATE_MASK: Flags = flags!("XFEATURE_MASK_", general: XFEATURE_MASK_FPSSE = 3, XFEATURE_MASK_FP = 1, XFEATURE_MASK_SSE = 2,
    XFEATURE_MASK_YMM = 4, XFEATURE_MASK_BNDREGS = 8, XFEATURE_MASK_BNDCSR = 0x10, XFEATURE_MASK_AVX512 = 0xe0, XFEATURE_MASK_OPMASK = 0x20,
    XFEATURE_MASK_ZMM_Hi256 = 0x40, XFEATURE_MASK_Hi16_ZMM = 0x80, XFEATURE_MASK_PT = 0x100, XFEATURE_MASK_PKRU = 0x200,
    XFEATURE_MASK_PASID = 0x400, XFEATURE_MASK_LBR = 0x8000, XFEATURE_MASK_XTILE = 0x6_0000, XFEATURE_MASK_XTILE_CFG = 0x2_0000,
    XFEATURE_MASK_XTILE_DATA = 0x4_0000);
static USER_DESC: Type = structure!("": integer("entry_number", Id), number("base_addr", U32, Notation::Mask(8)), number("limit", U32, Notation::Mask(8)),
    bits("seg_32bit", 12, 0, 1), bits("contents", 12, 1, 2), bits("read_exec_only", 12, 3, 1), bits("limit_in_pages", 12, 4, 1),
    bits("seg_not_present", 12, 5, 1), bits("useable", 12, 6, 1), bits("lm", 12, 7, 1).when(|reader, _| reader.abi != Abi::I386));
/// The `entry_number` that the kernel chose, and wrote back into the `user_desc`.
static CHOSEN_ENTRY: Custom = Custom {
    width: None,
    plan: |compiler, _| compiler.copy_fixed(0, 4),
    decode: |reader, _, _| {
        static ENTRY: Field = uint("").label("entry_number=").text_only();
        if let Some(entry) = reader.whole(reader.args[0], 4) {
            reader.value_in(&ENTRY, entry);
        }
    },
    yields: &[],
};

#[rustfmt::skip]
pub static CALLS: &[SyscallRow] = &[
    call("futex", 0, futex!(TIMESPEC)),
    call("futex_time64", 0, futex!(TIMESPEC64)),
    call("futex_wake", 0, &[address("uaddr"), choice_in("val3", ULong, &BITSETS), int("nr"), flags("flags", &FUTEX2)]),
    call("futex_wait", 0, &[address("uaddr"), size("val"), choice_in("val3", ULong, &BITSETS), flags("flags", &FUTEX2), input("timeout", &TIMESPEC64), choice("clockid", &CLOCKS)]),
    call("futex_requeue", 0, &[input("waiters", &Type::Inline(&WAITER, 2)).flattened(), no_flags("flags"), int("val"), int("val2")]),
    call("futex_waitv", 0, &[array_in("waiters", &WAITER, Len::Int(1)).flattened(), uint("nr"), no_flags("flags"), input("timeout", &TIMESPEC64), choice("clockid", &CLOCKS)]),
    call("set_tid_address", 0, &[address("addr")]),
    call("set_robust_list", 0, &[address("head"), size("size")]),
    call("get_robust_list", 0, &[int("pid"), output("head", &ADDRESS), output("size", &ULONG)]),
    call("rseq", 0, &[sized_in("rseq", &RSEQ, Len::Int(1)).flattened().followed_if(|call, _| call.args[1] as u32 >= 32), uint("size"), flags("flags", &RSEQ_FLAGS), hex("signature", U32)]),
    call("rseq_slice_yield", 0, &[]),
    call("arch_prctl", 0, &[choice("op", &ARCH), switch!(in ARCH, Len::Int(0), u32::MAX;
        [ARCH_GET_FS, ARCH_GET_GS, ARCH_GET_UNTAG_MASK, ARCH_SHSTK_STATUS] => [output("addr", &ADDRESS)],
        [ARCH_GET_XCOMP_SUPP, ARCH_GET_XCOMP_PERM, ARCH_GET_XCOMP_GUEST_PERM] =>
            [output("addr", &Type::Number(U64, Notation::Explained(&Notation::Flags(&STATE_MASK))))],
        [ARCH_REQ_XCOMP_PERM, ARCH_REQ_XCOMP_GUEST_PERM] => [number("addr", ULong, Notation::Explained(&Notation::Choice(&STATE_COMPONENTS)))],
        [ARCH_GET_CPUID] => [],
        _ => [hex("addr", ULong)],
    )]),
    call("set_thread_area", 0, &[input("u_info", &USER_DESC).flattened()]).returns(Returns::Remarked(&CHOSEN_ENTRY)),
    call("get_thread_area", 0, &[output("u_info", &USER_DESC).flattened()]),
    call("modify_ldt", 0, &[int("func"), input("u_info", &USER_DESC).flattened().followed_if(|call, _| call.args[2] == 16).or(&address("addr")), size("size")]).marked(plan_flag::INT_RESULT),
];
