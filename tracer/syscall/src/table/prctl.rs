//! `prctl`.

use linux_raw_sys::prctl::*;

use super::{credentials::CAPABILITY, instructions::SECCOMP_FILTER, vocabulary::*};

static OPERATIONS: Choices = choices!("PR_", prctl: PR_SET_PDEATHSIG, PR_GET_PDEATHSIG, PR_GET_DUMPABLE, PR_SET_DUMPABLE, PR_GET_UNALIGN,
    PR_SET_UNALIGN, PR_GET_KEEPCAPS, PR_SET_KEEPCAPS, PR_GET_FPEMU, PR_SET_FPEMU, PR_GET_FPEXC, PR_SET_FPEXC, PR_GET_TIMING,
    PR_SET_TIMING, PR_SET_NAME, PR_GET_NAME, PR_GET_ENDIAN, PR_SET_ENDIAN, PR_GET_SECCOMP, PR_SET_SECCOMP, PR_CAPBSET_READ,
    PR_CAPBSET_DROP, PR_GET_TSC, PR_SET_TSC, PR_GET_SECUREBITS, PR_SET_SECUREBITS, PR_SET_TIMERSLACK, PR_GET_TIMERSLACK,
    PR_TASK_PERF_EVENTS_DISABLE, PR_TASK_PERF_EVENTS_ENABLE, PR_MCE_KILL, PR_MCE_KILL_GET, PR_SET_MM, PR_SET_PTRACER,
    PR_SET_CHILD_SUBREAPER, PR_GET_CHILD_SUBREAPER, PR_SET_NO_NEW_PRIVS, PR_GET_NO_NEW_PRIVS, PR_GET_TID_ADDRESS,
    PR_SET_THP_DISABLE, PR_GET_THP_DISABLE, PR_SET_FP_MODE, PR_GET_FP_MODE, PR_CAP_AMBIENT, PR_SVE_SET_VL, PR_SVE_GET_VL,
    PR_GET_SPECULATION_CTRL, PR_SET_SPECULATION_CTRL, PR_PAC_RESET_KEYS, PR_SET_TAGGED_ADDR_CTRL, PR_GET_TAGGED_ADDR_CTRL,
    PR_SET_IO_FLUSHER, PR_GET_IO_FLUSHER, PR_SET_SYSCALL_USER_DISPATCH, PR_PAC_SET_ENABLED_KEYS, PR_PAC_GET_ENABLED_KEYS,
    PR_SCHED_CORE, PR_SME_SET_VL, PR_SME_GET_VL, PR_SET_MDWE, PR_GET_MDWE, PR_SET_VMA, PR_GET_AUXV, PR_SET_MEMORY_MERGE,
    PR_GET_MEMORY_MERGE, PR_GET_SHADOW_STACK_STATUS, PR_SET_SHADOW_STACK_STATUS, PR_LOCK_SHADOW_STACK_STATUS,
    PR_TIMER_CREATE_RESTORE_IDS, PR_FUTEX_HASH,
    PR_MPX_ENABLE_MANAGEMENT = 43, PR_MPX_DISABLE_MANAGEMENT = 44, PR_RISCV_V_SET_CONTROL = 69, PR_RISCV_V_GET_CONTROL = 70,
    PR_RISCV_SET_ICACHE_FLUSH_CTX = 71, PR_PPC_GET_DEXCR = 72, PR_PPC_SET_DEXCR = 73, PR_RSEQ_SLICE_EXTENSION = 79, PR_GET_CFI = 80,
    PR_SET_CFI = 81);
static DUMPABLE: Choices = choices!(Unknown::WideFamily("SUID_DUMP_"), prctl: SUID_DUMP_DISABLE = 0, SUID_DUMP_USER = 1, SUID_DUMP_ROOT = 2);
static SECCOMP: Choices = choices!(Unknown::WideFamily("SECCOMP_MODE_"), ptrace: SECCOMP_MODE_DISABLED, SECCOMP_MODE_STRICT, SECCOMP_MODE_FILTER);
static SECURE_BITS: Flags = flags!("SECBIT_", prctl: SECBIT_NOROOT = 1, SECBIT_NOROOT_LOCKED = 2, SECBIT_NO_SETUID_FIXUP = 4,
    SECBIT_NO_SETUID_FIXUP_LOCKED = 8, SECBIT_KEEP_CAPS = 0x10, SECBIT_KEEP_CAPS_LOCKED = 0x20, SECBIT_NO_CAP_AMBIENT_RAISE = 0x40,
    SECBIT_NO_CAP_AMBIENT_RAISE_LOCKED = 0x80, SECBIT_EXEC_RESTRICT_FILE = 0x100, SECBIT_EXEC_RESTRICT_FILE_LOCKED = 0x200,
    SECBIT_EXEC_DENY_INTERACTIVE = 0x400, SECBIT_EXEC_DENY_INTERACTIVE_LOCKED = 0x800);
static AMBIENT: Choices = choices!(Unknown::WideFamily("PR_CAP_AMBIENT_"), prctl: PR_CAP_AMBIENT_IS_SET, PR_CAP_AMBIENT_RAISE, PR_CAP_AMBIENT_LOWER, PR_CAP_AMBIENT_CLEAR_ALL);
static SPECULATION: Field = choice_in(
    "subop",
    ULong,
    &choices!(Unknown::WideFamily("PR_SPEC_"), prctl: PR_SPEC_STORE_BYPASS, PR_SPEC_INDIRECT_BRANCH, PR_SPEC_L1D_FLUSH),
);
static SPECULATION_STATE: Flags = flags!("PR_SPEC_", prctl: PR_SPEC_NOT_AFFECTED, PR_SPEC_PRCTL, PR_SPEC_ENABLE, PR_SPEC_DISABLE,
    PR_SPEC_FORCE_DISABLE, PR_SPEC_DISABLE_NOEXEC);
static MM: Choices = choices!(Unknown::WideFamily("PR_SET_MM_"), prctl: PR_SET_MM_START_CODE, PR_SET_MM_END_CODE, PR_SET_MM_START_DATA, PR_SET_MM_END_DATA,
    PR_SET_MM_START_STACK, PR_SET_MM_START_BRK, PR_SET_MM_BRK, PR_SET_MM_ARG_START, PR_SET_MM_ARG_END, PR_SET_MM_ENV_START,
    PR_SET_MM_ENV_END, PR_SET_MM_AUXV, PR_SET_MM_EXE_FILE, PR_SET_MM_MAP, PR_SET_MM_MAP_SIZE);
static TRACERS: Choices = choices!(Unknown::Decimal, prctl: PR_SET_PTRACER_ANY = -1_i64);

const REST: [Field; 4] = [
    hex("arg1", ULong),
    hex("arg2", ULong),
    hex("arg3", ULong),
    hex("arg4", ULong),
];

static UNALIGNED: Type = Type::Number(
    U32,
    Notation::Flags(&flags!("PR_UNALIGN_", prctl: PR_UNALIGN_NOPRINT, PR_UNALIGN_SIGBUS)),
);
static TSC: Type = Type::Number(
    U32,
    Notation::Special(&choices!("PR_TSC_", prctl: PR_TSC_ENABLE, PR_TSC_SIGSEGV)),
);
static MACHINE_CHECK: Choices =
    choices!(Unknown::WideFamily("PR_MCE_KILL_"), prctl: PR_MCE_KILL_CLEAR, PR_MCE_KILL_SET);
static KILL_POLICY: Choices = choices!(Unknown::WideFamily("PR_MCE_KILL_"), prctl: PR_MCE_KILL_LATE, PR_MCE_KILL_EARLY, PR_MCE_KILL_DEFAULT);
static FP_MODE: Flags = flags!("PR_FP_MODE_", prctl: PR_FP_MODE_FR, PR_FP_MODE_FRE);
static MDWE: Flags = flags!("PR_MDWE_", prctl: PR_MDWE_REFUSE_EXEC_GAIN, PR_MDWE_NO_INHERIT);
static RESET_KEYS: Flags = flags!("PR_PAC_", prctl: PR_PAC_APIAKEY, PR_PAC_APIBKEY, PR_PAC_APDAKEY, PR_PAC_APDBKEY, PR_PAC_APGAKEY);
static ENABLED_KEYS: Flags =
    flags!("PR_PAC_", prctl: PR_PAC_APIAKEY, PR_PAC_APIBKEY, PR_PAC_APDAKEY, PR_PAC_APDBKEY);
static DISPATCH: Choices = choices!(Unknown::WideFamily("PR_SYS_DISPATCH_"), prctl: PR_SYS_DISPATCH_OFF, PR_SYS_DISPATCH_EXCLUSIVE_ON = 1, PR_SYS_DISPATCH_INCLUSIVE_ON = 2);
static CORE: Choices = choices!(Unknown::WideFamily("PR_SCHED_CORE_"), prctl: PR_SCHED_CORE_GET, PR_SCHED_CORE_CREATE, PR_SCHED_CORE_SHARE_TO, PR_SCHED_CORE_SHARE_FROM);
static SCOPES: Choices = choices!("PIDTYPE_", prctl: PIDTYPE_PID = 0, PIDTYPE_TGID = 1, PIDTYPE_PGID = 2, PIDTYPE_SID = 3);
static SPECULATION_SETTINGS: Choices = Choices {
    constants: SPECULATION_STATE.constants.split_at(2).1,
    unknown: Unknown::WideFamily("PR_SPEC_"),
};
static ASPECTS: Choices = choices!(Unknown::WideFamily("PR_PPC_DEXCR_"), general: PR_PPC_DEXCR_SBHE = 0, PR_PPC_DEXCR_IBRTPD = 1,
    PR_PPC_DEXCR_SRAPD = 2, PR_PPC_DEXCR_NPHIE = 3);
static ASPECT_CONTROL: Flags = flags!("PR_PPC_DEXCR_CTRL_", general: PR_PPC_DEXCR_CTRL_EDITABLE = 1, PR_PPC_DEXCR_CTRL_SET = 2,
    PR_PPC_DEXCR_CTRL_CLEAR = 4, PR_PPC_DEXCR_CTRL_SET_ONEXEC = 8, PR_PPC_DEXCR_CTRL_CLEAR_ONEXEC = 0x10);
static FENCES: Choices = choices!(Unknown::WideFamily("PR_RISCV_CTX_"), general: PR_RISCV_CTX_SW_FENCEI_ON = 0,
    PR_RISCV_CTX_SW_FENCEI_OFF = 1);
static FENCE_SCOPES: Choices = choices!(Unknown::WideFamily("PR_RISCV_SCOPE_"), general: PR_RISCV_SCOPE_PER_PROCESS = 0,
    PR_RISCV_SCOPE_PER_THREAD = 1);
static VMA: Choices = choices!(Unknown::WideFamily("PR_SET_VMA_"), prctl: PR_SET_VMA_ANON_NAME);

const fn vector_length(flags: &'static Flags) -> [BitField; 2] {
    [
        BitField {
            shift: 0,
            ..optional_part("", !0xffff, Notation::Flags(flags), "|")
        },
        part("", 0xffff, Notation::Hex, ""),
    ]
}
static SVE: [BitField; 2] =
    vector_length(&flags!(Rest::Hex, prctl: PR_SVE_SET_VL_ONEXEC, PR_SVE_VL_INHERIT));
static SME: [BitField; 2] =
    vector_length(&flags!(Rest::Hex, prctl: PR_SME_SET_VL_ONEXEC, PR_SME_VL_INHERIT));
static TAGGING: [BitField; 4] = [
    part(
        "",
        1,
        Notation::Choice(&Choices {
            constants: &[
                Constant {
                    name: "!PR_TAGGED_ADDR_ENABLE",
                    value: 0,
                    mask: 1,
                },
                Constant {
                    name: "PR_TAGGED_ADDR_ENABLE",
                    value: 1,
                    mask: 1,
                },
            ],
            unknown: Unknown::Hex,
        }),
        "|",
    ),
    BitField {
        shift: 0,
        ..part(
            "",
            6,
            Notation::Choice(
                &choices!(Unknown::Hex, prctl: PR_MTE_TCF_NONE, PR_MTE_TCF_SYNC, PR_MTE_TCF_ASYNC, PR_MTE_TCF_MASK),
            ),
            "",
        )
    },
    optional_part("|", 0xffff << 3, Notation::Hex, "<<PR_MTE_TAG_SHIFT"),
    BitField {
        shift: 0,
        ..optional_part("|", !0 << 19, Notation::Hex, "")
    },
];

/// A thread's new name. Text shows only the 15 bytes that the kernel keeps.
static THREAD_NAME: Custom = Custom {
    width: Some(ULong),
    plan: |compiler, frame| compiler.value(&WHOLE_NAME.ty, frame),
    decode: |reader, field, scope| {
        reader.value(&WHOLE_NAME, &WHOLE_NAME.ty, scope);
        if let Some(mut value) = reader.buffers.nodes.last().map(|node| node.value) {
            if let Value::Bytes { span, cut, .. } = &mut value {
                // strace reads only 15 bytes, so it also marks a name of exactly that length as
                // truncated.
                let may_go_on = span.len() + usize::from(reader.detail.strace_lines) > 15;
                (*cut, *span) = (*cut || may_go_on, span.take(15));
            }
            reader.push(&field.name, value);
        }
    },
    yields: &[&WHOLE_NAME],
};
static WHOLE_NAME: Field = string("name").json_only();

const fn subop(set: &'static Choices) -> Field {
    choice_in("subop", ULong, set)
}

#[rustfmt::skip]
pub static CALLS: &[SyscallRow] = &[call("prctl", CREDS, &[choice("op", &OPERATIONS), switch!(Len::Int(0), u32::MAX;
    [PR_SET_NAME] => [custom("", &THREAD_NAME)],
    [PR_GET_NAME] => [output("name", &Type::Chars(16, Content::Label))],
    [PR_SET_PDEATHSIG] => [number("sig", ULong, Notation::Signal)],
    [PR_GET_PDEATHSIG] => [output("sig", &Type::Number(I32, Notation::Signal))],
    [PR_GET_DUMPABLE] => [] -> Returns::Choice(&DUMPABLE),
    [PR_SET_DUMPABLE] => [subop(&DUMPABLE)],
    [PR_GET_KEEPCAPS, PR_GET_TIMERSLACK, PR_GET_TIMING, PR_TASK_PERF_EVENTS_DISABLE, PR_TASK_PERF_EVENTS_ENABLE, PR_GET_SECCOMP] => [],
    [PR_SET_SECCOMP] => [subop(&SECCOMP), switch!(Len::Int(1), u32::MAX;
        [libc::SECCOMP_MODE_STRICT] => [],
        [libc::SECCOMP_MODE_FILTER] => [input("prog", &SECCOMP_FILTER).flattened()],
        _ => [REST[1], REST[2], REST[3]],
    )],
    [PR_SET_KEEPCAPS, PR_SET_TIMERSLACK, PR_SET_TIMING, PR_SET_CHILD_SUBREAPER, PR_SET_FPEMU, PR_SET_FPEXC, PR_SET_ENDIAN] => [size("arg")],
    [PR_GET_CHILD_SUBREAPER] => [output("arg", &INT)],
    [PR_GET_FPEMU, PR_GET_FPEXC, PR_GET_ENDIAN] => [output("arg", &UINT).or(&ARGP)],
    [PR_SET_TSC] => [field("arg", TSC)],
    [PR_GET_TSC] => [output("arg", &TSC)],
    [PR_SET_UNALIGN] => [field("flags", UNALIGNED)],
    [PR_GET_UNALIGN] => [output("flags", &UNALIGNED).or(&ARGP)],
    [PR_GET_TID_ADDRESS] => [output("addr", &ADDRESS)],
    [PR_CAPBSET_READ, PR_CAPBSET_DROP] => [choice_in("cap", ULong, &CAPABILITY)],
    [PR_CAP_AMBIENT] => [subop(&AMBIENT), switch!(Len::Int(1), u32::MAX;
        [PR_CAP_AMBIENT_IS_SET, PR_CAP_AMBIENT_RAISE, PR_CAP_AMBIENT_LOWER] => [choice_in("cap", ULong, &CAPABILITY), REST[2], REST[3]],
        _ => [REST[1], REST[2], REST[3]],
    )],
    [PR_GET_SECUREBITS] => [] -> Returns::Members(&SECURE_BITS),
    [PR_SET_SECUREBITS] => [flags_in("flags", ULong, &SECURE_BITS)],
    [PR_SET_NO_NEW_PRIVS, PR_SET_THP_DISABLE, PR_SET_IO_FLUSHER] => [size("arg"), REST[1], REST[2], REST[3]],
    [PR_SET_MEMORY_MERGE] => [number("arg", ULong, Notation::Offset), REST[1], REST[2], REST[3]],
    [PR_SET_PTRACER] => [number("pid", I32, Notation::Special(&TRACERS))],
    [PR_SET_MM] => [subop(&MM), REST[1], REST[2], REST[3]],
    [PR_SET_VMA] => [subop(&VMA), switch!(Len::Int(1), u32::MAX;
        [PR_SET_VMA_ANON_NAME] => [address("addr"), size("size"), string("name")],
        _ => [REST[1], REST[2], REST[3]],
    )],
    [PR_GET_SPECULATION_CTRL] => [SPECULATION] -> Returns::Members(&SPECULATION_STATE),
    [PR_SET_SPECULATION_CTRL] => [SPECULATION, switch!(Len::Int(1), u32::MAX;
        [PR_SPEC_STORE_BYPASS, PR_SPEC_INDIRECT_BRANCH, PR_SPEC_L1D_FLUSH] =>
            [choice_in("", ULong, &SPECULATION_SETTINGS), flags("flags", &SPECULATION_STATE).at(2, 2).json_only()],
        _ => [REST[1]],
    )],
    [PR_MCE_KILL] => [subop(&MACHINE_CHECK), switch!(Len::Int(1), u32::MAX;
        [PR_MCE_KILL_SET] => [choice_in("arg2", ULong, &KILL_POLICY), REST[2], REST[3]],
        _ => [REST[1], REST[2], REST[3]],
    )],
    [PR_MCE_KILL_GET] => REST -> Returns::Choice(&KILL_POLICY),
    [PR_SET_FP_MODE] => [flags("flags", &FP_MODE)],
    [PR_GET_FP_MODE] => [] -> Returns::Members(&FP_MODE),
    [PR_SET_MDWE] => [flags("flags", &MDWE), REST[1], REST[2], REST[3]],
    [PR_GET_MDWE] => REST -> Returns::Members(&MDWE),
    [PR_SVE_SET_VL] => [number("arg1", ULong, Notation::Packed(&SVE))],
    [PR_SME_SET_VL] => [number("arg1", ULong, Notation::Packed(&SME))],
    [PR_SVE_GET_VL, PR_SME_GET_VL] => [] -> Returns::Number(Notation::Offset),
    [PR_PAC_RESET_KEYS] => [flags_in("flags", ULong, &RESET_KEYS), REST[1], REST[2], REST[3]],
    [PR_PAC_SET_ENABLED_KEYS] => [flags_in("mask", ULong, &ENABLED_KEYS), flags_in("flags", ULong, &ENABLED_KEYS), REST[2], REST[3]],
    [PR_PAC_GET_ENABLED_KEYS] => REST -> Returns::Members(&ENABLED_KEYS),
    [PR_SET_TAGGED_ADDR_CTRL] => [number("arg1", ULong, Notation::Packed(&TAGGING)), REST[1], REST[2], REST[3]],
    [PR_GET_TAGGED_ADDR_CTRL] => REST -> Returns::Also(Notation::Packed(&TAGGING)),
    [PR_SET_SYSCALL_USER_DISPATCH] => [subop(&DISPATCH), REST[1], REST[2], address("arg4")],
    [PR_SCHED_CORE] => [choice_in("subop", U32, &CORE), int("pid"), number("arg3", U32, Notation::Explained(&Notation::Choice(&SCOPES))), switch!(Len::Int(1), u32::MAX;
        [PR_SCHED_CORE_GET] => [output("arg4", &HEX64).or(&ARGP)],
        _ => [REST[3]],
    )],
    [OPERATIONS.value("PR_PPC_GET_DEXCR")] => [choice_in("arg1", ULong, &ASPECTS), REST[1], REST[2], REST[3]],
    [OPERATIONS.value("PR_PPC_SET_DEXCR")] => [choice_in("arg1", ULong, &ASPECTS), flags_in("", ULong, &ASPECT_CONTROL),
        REST[1].at(2, 2).json_only(), REST[2], REST[3]],
    [OPERATIONS.value("PR_RISCV_SET_ICACHE_FLUSH_CTX")] => [choice_in("arg1", ULong, &FENCES), choice_in("arg2", ULong, &FENCE_SCOPES)],
    _ => REST,
)])];
