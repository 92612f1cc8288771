//! Watching other programs: ptrace, perf events and eBPF.

use linux_raw_sys::ptrace::*;

use super::{siginfo::SIGINFO, vocabulary::*};

static REQUESTS: Choices = choices!("PTRACE_", ptrace: PTRACE_TRACEME, PTRACE_PEEKTEXT, PTRACE_PEEKDATA, PTRACE_PEEKUSER = PTRACE_PEEKUSR,
    PTRACE_POKETEXT, PTRACE_POKEDATA, PTRACE_POKEUSER = PTRACE_POKEUSR, PTRACE_CONT, PTRACE_KILL, PTRACE_SINGLESTEP, PTRACE_GETREGS = 12,
    PTRACE_SETREGS = 13, PTRACE_GETFPREGS = 14, PTRACE_SETFPREGS = 15, PTRACE_ATTACH, PTRACE_DETACH, PTRACE_SYSCALL, PTRACE_SYSEMU,
    PTRACE_SETOPTIONS, PTRACE_GETEVENTMSG, PTRACE_GETSIGINFO, PTRACE_SETSIGINFO, PTRACE_GETREGSET, PTRACE_SETREGSET, PTRACE_SEIZE,
    PTRACE_INTERRUPT, PTRACE_LISTEN, PTRACE_PEEKSIGINFO, PTRACE_GETSIGMASK, PTRACE_SETSIGMASK, PTRACE_SECCOMP_GET_FILTER,
    PTRACE_SECCOMP_GET_METADATA, PTRACE_GET_SYSCALL_INFO, PTRACE_SET_SYSCALL_INFO, PTRACE_GET_RSEQ_CONFIGURATION);
static OPTIONS: Flags = flags!("PTRACE_O_", ptrace: PTRACE_O_TRACESYSGOOD, PTRACE_O_TRACEFORK, PTRACE_O_TRACEVFORK, PTRACE_O_TRACECLONE,
    PTRACE_O_TRACEEXEC, PTRACE_O_TRACEVFORKDONE, PTRACE_O_TRACEEXIT, PTRACE_O_TRACESECCOMP, PTRACE_O_EXITKILL, PTRACE_O_SUSPEND_SECCOMP);

static EVENT_TYPES: Choices = choices!(Unknown::Hex, general: PERF_TYPE_HARDWARE = 0, PERF_TYPE_SOFTWARE = 1, PERF_TYPE_TRACEPOINT = 2,
    PERF_TYPE_HW_CACHE = 3, PERF_TYPE_RAW = 4, PERF_TYPE_BREAKPOINT = 5);
static EVENT: Type = structure!("": choice_in("type", U32, &EVENT_TYPES), uint("size"), hex("config", U64), uint64("sample_period"),
    hex("sample_type", U64), hex("read_format", U64), hex("bits", U64));
static PERF: Flags = flags!("PERF_FLAG_", general: PERF_FLAG_FD_NO_GROUP = 1, PERF_FLAG_FD_OUTPUT = 2, PERF_FLAG_PID_CGROUP = 4, PERF_FLAG_FD_CLOEXEC = 8);

static COMMANDS: Choices = choices!("BPF_", general: BPF_MAP_CREATE = 0, BPF_MAP_LOOKUP_ELEM = 1, BPF_MAP_UPDATE_ELEM = 2, BPF_MAP_DELETE_ELEM = 3,
    BPF_MAP_GET_NEXT_KEY = 4, BPF_PROG_LOAD = 5, BPF_OBJ_PIN = 6, BPF_OBJ_GET = 7, BPF_PROG_ATTACH = 8, BPF_PROG_DETACH = 9,
    BPF_PROG_TEST_RUN = 10, BPF_PROG_GET_NEXT_ID = 11, BPF_MAP_GET_NEXT_ID = 12, BPF_PROG_GET_FD_BY_ID = 13, BPF_MAP_GET_FD_BY_ID = 14,
    BPF_OBJ_GET_INFO_BY_FD = 15, BPF_PROG_QUERY = 16, BPF_RAW_TRACEPOINT_OPEN = 17, BPF_BTF_LOAD = 18, BPF_BTF_GET_FD_BY_ID = 19,
    BPF_TASK_FD_QUERY = 20, BPF_MAP_LOOKUP_AND_DELETE_ELEM = 21, BPF_MAP_FREEZE = 22, BPF_BTF_GET_NEXT_ID = 23, BPF_MAP_LOOKUP_BATCH = 24,
    BPF_MAP_LOOKUP_AND_DELETE_BATCH = 25, BPF_MAP_UPDATE_BATCH = 26, BPF_MAP_DELETE_BATCH = 27, BPF_LINK_CREATE = 28, BPF_LINK_UPDATE = 29,
    BPF_LINK_GET_FD_BY_ID = 30, BPF_LINK_GET_NEXT_ID = 31, BPF_ENABLE_STATS = 32, BPF_ITER_CREATE = 33, BPF_LINK_DETACH = 34,
    BPF_PROG_BIND_MAP = 35, BPF_TOKEN_CREATE = 36);
static MAP: Type = structure!("": uint("map_type"), uint("key_size"), uint("value_size"), uint("max_entries"), hex("map_flags", U32),
    padding(8), chars("map_name", 16));
static PROGRAM: Type = structure!("": uint("prog_type"), uint("insn_cnt"), hex("insns", U64), chars("prog_name", 16).at(48, 48));
static MAP_ELEMENT: Type =
    structure!("": fd("map_fd"), hex("key", U64).at(8, 8), hex("value", U64), hex("flags", U64));

const fn attributes(ty: &'static Type) -> Field {
    sized_in("attr", ty, Len::Int(2)).flattened()
}

const PID: Field = int("pid");
const ADDR: Field = address("addr");

#[rustfmt::skip]
pub static CALLS: &[SyscallRow] = &[
    call("ptrace", 0, &[choice_in("op", ULong, &REQUESTS), switch!(Len::Int(0), u32::MAX;
        [PTRACE_TRACEME] => [],
        [PTRACE_ATTACH, PTRACE_KILL, PTRACE_INTERRUPT, PTRACE_LISTEN] => [PID],
        [PTRACE_CONT, PTRACE_SINGLESTEP, PTRACE_SYSCALL, PTRACE_DETACH, PTRACE_SYSEMU] => [PID, ADDR, signal("sig")],
        [PTRACE_SEIZE, PTRACE_SETOPTIONS] => [PID, ADDR, flags_in("options", ULong, &OPTIONS)],
        [PTRACE_PEEKTEXT, PTRACE_PEEKDATA, PTRACE_PEEKUSR, PTRACE_GETEVENTMSG] => [PID, ADDR, output("data", &Type::Number(ULong, Notation::Hex))],
        [PTRACE_POKETEXT, PTRACE_POKEDATA, PTRACE_POKEUSR] => [PID, ADDR, hex("data", ULong)],
        [PTRACE_GETSIGINFO] => [PID, ADDR, output("info", &SIGINFO)],
        [PTRACE_SETSIGINFO] => [PID, ADDR, input("info", &SIGINFO)],
        _ => [PID, ADDR, address("data")],
    )]),
    call("perf_event_open", DESC, &[input("attr", &EVENT).flattened(), PID, int("cpu"), fd("fd"), flags_in("flags", ULong, &PERF)]).opens(),
    call("bpf", DESC, &[choice("cmd", &COMMANDS), switch!(Len::Int(0), u32::MAX;
        [0] => [attributes(&MAP)] -> Returns::Descriptor,
        [5] => [attributes(&PROGRAM)] -> Returns::Descriptor,
        [1, 2, 3, 4, 21] => [attributes(&MAP_ELEMENT)],
        [7, 13, 14, 17, 18, 19, 28, 30, 32, 33, 36] => [address("argp")] -> Returns::Descriptor,
        _ => [address("argp")],
    ), uint("size").at(2, 2)]),
    call("uretprobe", 0, &[]),
    call("uprobe", 0, &[]),
];
