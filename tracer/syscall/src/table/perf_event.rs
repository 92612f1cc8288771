//! `perf_event_open`, and the syscalls that uprobe trampolines make.

use super::{time::CLOCKS, vocabulary::*};

static TYPES: Choices = choices!("PERF_TYPE_", general: PERF_TYPE_HARDWARE = 0, PERF_TYPE_SOFTWARE = 1, PERF_TYPE_TRACEPOINT = 2,
    PERF_TYPE_HW_CACHE = 3, PERF_TYPE_RAW = 4, PERF_TYPE_BREAKPOINT = 5);
static SIZES: Choices = choices!("PERF_ATTR_SIZE_", general: PERF_ATTR_SIZE_VER0 = 64, PERF_ATTR_SIZE_VER1 = 72,
    PERF_ATTR_SIZE_VER2 = 80, PERF_ATTR_SIZE_VER3 = 96, PERF_ATTR_SIZE_VER4 = 104, PERF_ATTR_SIZE_VER5 = 112, PERF_ATTR_SIZE_VER6 = 120,
    PERF_ATTR_SIZE_VER7 = 128, PERF_ATTR_SIZE_VER8 = 136, PERF_ATTR_SIZE_VER9 = 144);
static HARDWARE: Choices = choices!("PERF_COUNT_HW_", general: PERF_COUNT_HW_CPU_CYCLES = 0, PERF_COUNT_HW_INSTRUCTIONS = 1,
    PERF_COUNT_HW_CACHE_REFERENCES = 2, PERF_COUNT_HW_CACHE_MISSES = 3, PERF_COUNT_HW_BRANCH_INSTRUCTIONS = 4,
    PERF_COUNT_HW_BRANCH_MISSES = 5, PERF_COUNT_HW_BUS_CYCLES = 6, PERF_COUNT_HW_STALLED_CYCLES_FRONTEND = 7,
    PERF_COUNT_HW_STALLED_CYCLES_BACKEND = 8, PERF_COUNT_HW_REF_CPU_CYCLES = 9);
static SOFTWARE: Choices = choices!(Unknown::WideFamily("PERF_COUNT_SW_"), general: PERF_COUNT_SW_CPU_CLOCK = 0,
    PERF_COUNT_SW_TASK_CLOCK = 1, PERF_COUNT_SW_PAGE_FAULTS = 2, PERF_COUNT_SW_CONTEXT_SWITCHES = 3, PERF_COUNT_SW_CPU_MIGRATIONS = 4,
    PERF_COUNT_SW_PAGE_FAULTS_MIN = 5, PERF_COUNT_SW_PAGE_FAULTS_MAJ = 6, PERF_COUNT_SW_ALIGNMENT_FAULTS = 7,
    PERF_COUNT_SW_EMULATION_FAULTS = 8, PERF_COUNT_SW_DUMMY = 9, PERF_COUNT_SW_BPF_OUTPUT = 10, PERF_COUNT_SW_CGROUP_SWITCHES = 11);
static CACHES: Choices = choices!("PERF_COUNT_HW_CACHE_", general: PERF_COUNT_HW_CACHE_L1D = 0, PERF_COUNT_HW_CACHE_L1I = 1,
    PERF_COUNT_HW_CACHE_LL = 2, PERF_COUNT_HW_CACHE_DTLB = 3, PERF_COUNT_HW_CACHE_ITLB = 4, PERF_COUNT_HW_CACHE_BPU = 5,
    PERF_COUNT_HW_CACHE_NODE = 6);
static CACHE_OPERATIONS: Choices = choices!("PERF_COUNT_HW_CACHE_OP_", general: PERF_COUNT_HW_CACHE_OP_READ = 0,
    PERF_COUNT_HW_CACHE_OP_WRITE = 1, PERF_COUNT_HW_CACHE_OP_PREFETCH = 2);
static CACHE_RESULTS: Choices = choices!("PERF_COUNT_HW_CACHE_RESULT_", general: PERF_COUNT_HW_CACHE_RESULT_ACCESS = 0,
    PERF_COUNT_HW_CACHE_RESULT_MISS = 1);
static SAMPLED: Flags = flags!("PERF_SAMPLE_", general: PERF_SAMPLE_IP = 1, PERF_SAMPLE_TID = 2, PERF_SAMPLE_TIME = 4,
    PERF_SAMPLE_ADDR = 8, PERF_SAMPLE_READ = 0x10, PERF_SAMPLE_CALLCHAIN = 0x20, PERF_SAMPLE_ID = 0x40, PERF_SAMPLE_CPU = 0x80,
    PERF_SAMPLE_PERIOD = 0x100, PERF_SAMPLE_STREAM_ID = 0x200, PERF_SAMPLE_RAW = 0x400, PERF_SAMPLE_BRANCH_STACK = 0x800,
    PERF_SAMPLE_REGS_USER = 0x1000, PERF_SAMPLE_STACK_USER = 0x2000, PERF_SAMPLE_WEIGHT = 0x4000, PERF_SAMPLE_DATA_SRC = 0x8000,
    PERF_SAMPLE_IDENTIFIER = 0x1_0000, PERF_SAMPLE_TRANSACTION = 0x2_0000, PERF_SAMPLE_REGS_INTR = 0x4_0000,
    PERF_SAMPLE_PHYS_ADDR = 0x8_0000, PERF_SAMPLE_AUX = 0x10_0000, PERF_SAMPLE_CGROUP = 0x20_0000,
    PERF_SAMPLE_DATA_PAGE_SIZE = 0x40_0000, PERF_SAMPLE_CODE_PAGE_SIZE = 0x80_0000, PERF_SAMPLE_WEIGHT_STRUCT = 0x100_0000);
static READ: Flags = flags!("PERF_FORMAT_", general: PERF_FORMAT_TOTAL_TIME_ENABLED = 1, PERF_FORMAT_TOTAL_TIME_RUNNING = 2,
    PERF_FORMAT_ID = 4, PERF_FORMAT_GROUP = 8, PERF_FORMAT_LOST = 0x10);
static BRANCHES: Flags = flags!("PERF_SAMPLE_BRANCH_", general: PERF_SAMPLE_BRANCH_USER = 1, PERF_SAMPLE_BRANCH_KERNEL = 2,
    PERF_SAMPLE_BRANCH_HV = 4, PERF_SAMPLE_BRANCH_ANY = 8, PERF_SAMPLE_BRANCH_ANY_CALL = 0x10, PERF_SAMPLE_BRANCH_ANY_RETURN = 0x20,
    PERF_SAMPLE_BRANCH_IND_CALL = 0x40, PERF_SAMPLE_BRANCH_ABORT_TX = 0x80, PERF_SAMPLE_BRANCH_IN_TX = 0x100,
    PERF_SAMPLE_BRANCH_NO_TX = 0x200, PERF_SAMPLE_BRANCH_COND = 0x400, PERF_SAMPLE_BRANCH_CALL_STACK = 0x800,
    PERF_SAMPLE_BRANCH_IND_JUMP = 0x1000, PERF_SAMPLE_BRANCH_CALL = 0x2000, PERF_SAMPLE_BRANCH_NO_FLAGS = 0x4000,
    PERF_SAMPLE_BRANCH_NO_CYCLES = 0x8000, PERF_SAMPLE_BRANCH_TYPE_SAVE = 0x1_0000, PERF_SAMPLE_BRANCH_HW_INDEX = 0x2_0000,
    PERF_SAMPLE_BRANCH_PRIV_SAVE = 0x4_0000, PERF_SAMPLE_BRANCH_COUNTERS = 0x8_0000);
static BREAKPOINTS: Choices = choices!("HW_BREAKPOINT_", general: HW_BREAKPOINT_EMPTY = 0, HW_BREAKPOINT_R = 1, HW_BREAKPOINT_W = 2,
    HW_BREAKPOINT_RW = 3, HW_BREAKPOINT_X = 4, HW_BREAKPOINT_INVALID = 7);
static FLAGS: Flags = flags!("PERF_FLAG_", general: PERF_FLAG_FD_NO_GROUP = 1, PERF_FLAG_FD_OUTPUT = 2, PERF_FLAG_PID_CGROUP = 4,
    PERF_FLAG_FD_CLOEXEC = 8);

const fn skid(name: &'static str, value: u64) -> Constant {
    Constant {
        name,
        value,
        mask: 3,
    }
}
static SKIDS: Choices = Choices {
    constants: &[
        skid("arbitrary skid", 0),
        skid("constant skid", 1),
        skid("requested to have 0 skid", 2),
        skid("must have 0 skid", 3),
    ],
    unknown: Unknown::Decimal,
};

static SPARE_BITS: [BitField; 1] = [part("", u64::MAX, Notation::Hex, " /* Bits 63..38 */")];

const UNIT: BitField = optional_part("", !0 << 32, Notation::Hex, "<<32|");
static HARDWARE_EVENT: [BitField; 2] =
    [UNIT, part("", 0xffff_ffff, Notation::Choice(&HARDWARE), "")];
static CACHE_EVENT: [BitField; 5] = [
    UNIT,
    optional_part("", 0xff00_0000, Notation::Hex, "<<24|"),
    part("", 0xff_0000, Notation::Choice(&CACHE_RESULTS), "<<16|"),
    part("", 0xff00, Notation::Choice(&CACHE_OPERATIONS), "<<8|"),
    part("", 0xff, Notation::Choice(&CACHES), ""),
];

/// One of the 64 flag bits that follow `read_format`. A bit that is clear is shown only with `-v`.
const fn switch_bit(key: &'static str, bit: u8) -> Field {
    bits(key, 40 + 4 * (bit / 32) as u16, bit % 32, 1).unless_zero_or_verbose()
}

fn is_on(reader: &ArgumentReader, attr: Scope, key: &str) -> bool {
    reader.member(attr, key) != 0
}

fn samples(reader: &ArgumentReader, attr: Scope, bit: u32) -> bool {
    reader.detail.verbose && reader.member(attr, "sample_type") >> bit & 1 != 0
}

static EVENT: Type = structure!("": choice_in("type", U32, &TYPES), choice_in("size", U32, &SIZES),
    switch!(in TYPES, Len::Member("type"), u32::MAX;
        [PERF_TYPE_HARDWARE] => [number("config", U64, Notation::Packed(&HARDWARE_EVENT)).at(8, 8)],
        [PERF_TYPE_SOFTWARE] => [choice_in("config", U64, &SOFTWARE).at(8, 8)],
        [PERF_TYPE_TRACEPOINT] => [uint64("config").at(8, 8)],
        [PERF_TYPE_HW_CACHE] => [number("config", U64, Notation::Packed(&CACHE_EVENT)).at(8, 8)],
        _ => [hex64("config").at(8, 8)],
    ),
    uint64("sample_period").at(16, 16).when(|reader, attr| !is_on(reader, attr, "freq")),
    uint64("sample_freq").at(16, 16).when(|reader, attr| is_on(reader, attr, "freq")),
    flags_in("sample_type", U64, &SAMPLED), flags_in("read_format", U64, &READ),
    switch_bit("disabled", 0), switch_bit("inherit", 1), switch_bit("pinned", 2), switch_bit("exclusive", 3),
    switch_bit("exclude_user", 4), switch_bit("exclude_kernel", 5), switch_bit("exclude_hv", 6), switch_bit("exclude_idle", 7),
    switch_bit("mmap", 8), switch_bit("comm", 9), switch_bit("freq", 10), switch_bit("inherit_stat", 11),
    switch_bit("enable_on_exec", 12), switch_bit("task", 13), switch_bit("watermark", 14),
    number("precise_ip", Bits(15, 2), Notation::Remarked(&SKIDS)).at(40, 40),
    switch_bit("mmap_data", 17), switch_bit("sample_id_all", 18), switch_bit("exclude_host", 19), switch_bit("exclude_guest", 20),
    switch_bit("exclude_callchain_kernel", 21), switch_bit("exclude_callchain_user", 22), switch_bit("mmap2", 23),
    switch_bit("comm_exec", 24), switch_bit("use_clockid", 25), switch_bit("context_switch", 26), switch_bit("write_backward", 27),
    switch_bit("namespaces", 28), switch_bit("ksymbol", 29), switch_bit("bpf_event", 30), switch_bit("aux_output", 31),
    switch_bit("cgroup", 32), switch_bit("text_poke", 33), switch_bit("build_id", 34), switch_bit("inherit_thread", 35),
    switch_bit("remove_on_exec", 36), switch_bit("sigtrap", 37),
    number("__reserved_1", Bits(6, 26), Notation::Packed(&SPARE_BITS)).at(44, 44).unless_zero(),
    uint("wakeup_events").at(48, 48).when(|reader, attr| reader.detail.verbose && !is_on(reader, attr, "watermark")),
    uint("wakeup_watermark").at(48, 48).when(|reader, attr| reader.detail.verbose && is_on(reader, attr, "watermark")),
    switch!(in TYPES, Len::Member("type"), u32::MAX;
        [PERF_TYPE_BREAKPOINT] => [choice_in("bp_type", U32, &BREAKPOINTS).at(52, 52), hex64("bp_addr").at(56, 56), uint64("bp_len").at(64, 64)],
        _ => [hex64("config1").at(56, 56), hex64("config2").at(64, 64)],
    ).verbose(),
    flags_in("branch_sample_type", U64, &BRANCHES).at(72, 72).when(|reader, attr| samples(reader, attr, 11)),
    hex64("sample_regs_user").verbose(), hex32("sample_stack_user").when(|reader, attr| samples(reader, attr, 13)),
    choice("clockid", &CLOCKS).when(|reader, attr| reader.detail.verbose && is_on(reader, attr, "use_clockid")),
    hex64("sample_regs_intr").verbose(), uint("aux_watermark").verbose(), uint16("sample_max_stack").verbose(), uint("aux_sample_size").verbose(),
    bits("aux_start_paused", 116, 0, 1).verbose(), bits("aux_pause", 116, 1, 1).verbose(), bits("aux_resume", 116, 2, 1).verbose(),
    hex64("sig_data").verbose(), hex64("config3").verbose(), hex64("config4").verbose());

#[rustfmt::skip]
pub static CALLS: &[SyscallRow] = &[
    call("perf_event_open", DESC, &[pointer("attr", Flow::In, Pointee::Growing(&EVENT, Len::Own(4), 64, Surplus::Dots)).flattened(),
        corrected::<4>(0, &structure!("": choice_in("size", U32, &SIZES).at(4, 4))),
        // With `PERF_FLAG_PID_CGROUP`, `pid` is the descriptor of a cgroup's directory.
        fd("pid").descriptor_if(|call, _| call.args[4] & 4 != 0), int("cpu"), fd("fd"), flags_in("flags", ULong, &FLAGS)]).opens(),
    call("uretprobe", 0, &[]),
    call("uprobe", 0, &[]),
];
