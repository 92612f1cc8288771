//! The `bpf` syscall. Its `bpf_attr` union has an extensible structure for each command.

use super::{instructions::INSTRUCTION, vocabulary::*};

static COMMANDS: Choices = choices!("BPF_", general: BPF_MAP_CREATE = 0, BPF_MAP_LOOKUP_ELEM = 1, BPF_MAP_UPDATE_ELEM = 2,
    BPF_MAP_DELETE_ELEM = 3, BPF_MAP_GET_NEXT_KEY = 4, BPF_PROG_LOAD = 5, BPF_OBJ_PIN = 6, BPF_OBJ_GET = 7, BPF_PROG_ATTACH = 8,
    BPF_PROG_DETACH = 9, BPF_PROG_TEST_RUN = 10, BPF_PROG_GET_NEXT_ID = 11, BPF_MAP_GET_NEXT_ID = 12, BPF_PROG_GET_FD_BY_ID = 13,
    BPF_MAP_GET_FD_BY_ID = 14, BPF_OBJ_GET_INFO_BY_FD = 15, BPF_PROG_QUERY = 16, BPF_RAW_TRACEPOINT_OPEN = 17, BPF_BTF_LOAD = 18,
    BPF_BTF_GET_FD_BY_ID = 19, BPF_TASK_FD_QUERY = 20, BPF_MAP_LOOKUP_AND_DELETE_ELEM = 21, BPF_MAP_FREEZE = 22,
    BPF_BTF_GET_NEXT_ID = 23, BPF_MAP_LOOKUP_BATCH = 24, BPF_MAP_LOOKUP_AND_DELETE_BATCH = 25, BPF_MAP_UPDATE_BATCH = 26,
    BPF_MAP_DELETE_BATCH = 27, BPF_LINK_CREATE = 28, BPF_LINK_UPDATE = 29, BPF_LINK_GET_FD_BY_ID = 30, BPF_LINK_GET_NEXT_ID = 31,
    BPF_ENABLE_STATS = 32, BPF_ITER_CREATE = 33, BPF_LINK_DETACH = 34, BPF_PROG_BIND_MAP = 35, BPF_TOKEN_CREATE = 36,
    BPF_PROG_STREAM_READ_BY_FD = 37, BPF_PROG_ASSOC_STRUCT_OPS = 38, BPF_COMMON_ATTRS = 0x1_0000);
static MAP_TYPES: Choices = choices!("BPF_MAP_TYPE_", general: BPF_MAP_TYPE_UNSPEC = 0, BPF_MAP_TYPE_HASH = 1, BPF_MAP_TYPE_ARRAY = 2,
    BPF_MAP_TYPE_PROG_ARRAY = 3, BPF_MAP_TYPE_PERF_EVENT_ARRAY = 4, BPF_MAP_TYPE_PERCPU_HASH = 5, BPF_MAP_TYPE_PERCPU_ARRAY = 6,
    BPF_MAP_TYPE_STACK_TRACE = 7, BPF_MAP_TYPE_CGROUP_ARRAY = 8, BPF_MAP_TYPE_LRU_HASH = 9, BPF_MAP_TYPE_LRU_PERCPU_HASH = 10,
    BPF_MAP_TYPE_LPM_TRIE = 11, BPF_MAP_TYPE_ARRAY_OF_MAPS = 12, BPF_MAP_TYPE_HASH_OF_MAPS = 13, BPF_MAP_TYPE_DEVMAP = 14,
    BPF_MAP_TYPE_SOCKMAP = 15, BPF_MAP_TYPE_CPUMAP = 16, BPF_MAP_TYPE_XSKMAP = 17, BPF_MAP_TYPE_SOCKHASH = 18,
    BPF_MAP_TYPE_CGROUP_STORAGE = 19, BPF_MAP_TYPE_REUSEPORT_SOCKARRAY = 20, BPF_MAP_TYPE_PERCPU_CGROUP_STORAGE = 21,
    BPF_MAP_TYPE_QUEUE = 22, BPF_MAP_TYPE_STACK = 23, BPF_MAP_TYPE_SK_STORAGE = 24, BPF_MAP_TYPE_DEVMAP_HASH = 25,
    BPF_MAP_TYPE_STRUCT_OPS = 26, BPF_MAP_TYPE_RINGBUF = 27, BPF_MAP_TYPE_INODE_STORAGE = 28, BPF_MAP_TYPE_TASK_STORAGE = 29,
    BPF_MAP_TYPE_BLOOM_FILTER = 30, BPF_MAP_TYPE_USER_RINGBUF = 31, BPF_MAP_TYPE_CGRP_STORAGE = 32, BPF_MAP_TYPE_ARENA = 33,
    BPF_MAP_TYPE_INSN_ARRAY = 34, BPF_MAP_TYPE_RHASH = 35);
static PROGRAM_TYPES: Choices = choices!("BPF_PROG_TYPE_", general: BPF_PROG_TYPE_UNSPEC = 0, BPF_PROG_TYPE_SOCKET_FILTER = 1,
    BPF_PROG_TYPE_KPROBE = 2, BPF_PROG_TYPE_SCHED_CLS = 3, BPF_PROG_TYPE_SCHED_ACT = 4, BPF_PROG_TYPE_TRACEPOINT = 5,
    BPF_PROG_TYPE_XDP = 6, BPF_PROG_TYPE_PERF_EVENT = 7, BPF_PROG_TYPE_CGROUP_SKB = 8, BPF_PROG_TYPE_CGROUP_SOCK = 9,
    BPF_PROG_TYPE_LWT_IN = 10, BPF_PROG_TYPE_LWT_OUT = 11, BPF_PROG_TYPE_LWT_XMIT = 12, BPF_PROG_TYPE_SOCK_OPS = 13,
    BPF_PROG_TYPE_SK_SKB = 14, BPF_PROG_TYPE_CGROUP_DEVICE = 15, BPF_PROG_TYPE_SK_MSG = 16, BPF_PROG_TYPE_RAW_TRACEPOINT = 17,
    BPF_PROG_TYPE_CGROUP_SOCK_ADDR = 18, BPF_PROG_TYPE_LWT_SEG6LOCAL = 19, BPF_PROG_TYPE_LIRC_MODE2 = 20,
    BPF_PROG_TYPE_SK_REUSEPORT = 21, BPF_PROG_TYPE_FLOW_DISSECTOR = 22, BPF_PROG_TYPE_CGROUP_SYSCTL = 23,
    BPF_PROG_TYPE_RAW_TRACEPOINT_WRITABLE = 24, BPF_PROG_TYPE_CGROUP_SOCKOPT = 25, BPF_PROG_TYPE_TRACING = 26,
    BPF_PROG_TYPE_STRUCT_OPS = 27, BPF_PROG_TYPE_EXT = 28, BPF_PROG_TYPE_LSM = 29, BPF_PROG_TYPE_SK_LOOKUP = 30,
    BPF_PROG_TYPE_SYSCALL = 31, BPF_PROG_TYPE_NETFILTER = 32);
static ATTACH_TYPES: Choices = choices!("BPF_", general: BPF_CGROUP_INET_INGRESS = 0, BPF_CGROUP_INET_EGRESS = 1,
    BPF_CGROUP_INET_SOCK_CREATE = 2, BPF_CGROUP_SOCK_OPS = 3, BPF_SK_SKB_STREAM_PARSER = 4, BPF_SK_SKB_STREAM_VERDICT = 5,
    BPF_CGROUP_DEVICE = 6, BPF_SK_MSG_VERDICT = 7, BPF_CGROUP_INET4_BIND = 8, BPF_CGROUP_INET6_BIND = 9, BPF_CGROUP_INET4_CONNECT = 10,
    BPF_CGROUP_INET6_CONNECT = 11, BPF_CGROUP_INET4_POST_BIND = 12, BPF_CGROUP_INET6_POST_BIND = 13, BPF_CGROUP_UDP4_SENDMSG = 14,
    BPF_CGROUP_UDP6_SENDMSG = 15, BPF_LIRC_MODE2 = 16, BPF_FLOW_DISSECTOR = 17, BPF_CGROUP_SYSCTL = 18, BPF_CGROUP_UDP4_RECVMSG = 19,
    BPF_CGROUP_UDP6_RECVMSG = 20, BPF_CGROUP_GETSOCKOPT = 21, BPF_CGROUP_SETSOCKOPT = 22, BPF_TRACE_RAW_TP = 23, BPF_TRACE_FENTRY = 24,
    BPF_TRACE_FEXIT = 25, BPF_MODIFY_RETURN = 26, BPF_LSM_MAC = 27, BPF_TRACE_ITER = 28, BPF_CGROUP_INET4_GETPEERNAME = 29,
    BPF_CGROUP_INET6_GETPEERNAME = 30, BPF_CGROUP_INET4_GETSOCKNAME = 31, BPF_CGROUP_INET6_GETSOCKNAME = 32, BPF_XDP_DEVMAP = 33,
    BPF_CGROUP_INET_SOCK_RELEASE = 34, BPF_XDP_CPUMAP = 35, BPF_SK_LOOKUP = 36, BPF_XDP = 37, BPF_SK_SKB_VERDICT = 38,
    BPF_SK_REUSEPORT_SELECT = 39, BPF_SK_REUSEPORT_SELECT_OR_MIGRATE = 40, BPF_PERF_EVENT = 41, BPF_TRACE_KPROBE_MULTI = 42,
    BPF_LSM_CGROUP = 43, BPF_STRUCT_OPS = 44, BPF_NETFILTER = 45, BPF_TCX_INGRESS = 46, BPF_TCX_EGRESS = 47,
    BPF_TRACE_UPROBE_MULTI = 48, BPF_CGROUP_UNIX_CONNECT = 49, BPF_CGROUP_UNIX_SENDMSG = 50, BPF_CGROUP_UNIX_RECVMSG = 51,
    BPF_CGROUP_UNIX_GETPEERNAME = 52, BPF_CGROUP_UNIX_GETSOCKNAME = 53, BPF_NETKIT_PRIMARY = 54, BPF_NETKIT_PEER = 55,
    BPF_TRACE_KPROBE_SESSION = 56, BPF_TRACE_UPROBE_SESSION = 57, BPF_TRACE_FSESSION = 58, BPF_TRACE_FENTRY_MULTI = 59,
    BPF_TRACE_FEXIT_MULTI = 60, BPF_TRACE_FSESSION_MULTI = 61);
static MAP_FLAGS: Flags = flags!("BPF_F_", general: BPF_F_NO_PREALLOC = 1, BPF_F_NO_COMMON_LRU = 2,
    BPF_F_NUMA_NODE = 4, BPF_F_RDONLY = 8, BPF_F_WRONLY = 0x10, BPF_F_STACK_BUILD_ID = 0x20, BPF_F_ZERO_SEED = 0x40,
    BPF_F_RDONLY_PROG = 0x80, BPF_F_WRONLY_PROG = 0x100, BPF_F_CLONE = 0x200, BPF_F_MMAPABLE = 0x400, BPF_F_PRESERVE_ELEMS = 0x800,
    BPF_F_INNER_MAP = 0x1000, BPF_F_LINK = 0x2000, BPF_F_PATH_FD = 0x4000, BPF_F_VTYPE_BTF_OBJ_FD = 0x8000, BPF_F_TOKEN_FD = 0x1_0000,
    BPF_F_SEGV_ON_FAULT = 0x2_0000, BPF_F_NO_USER_CONV = 0x4_0000, BPF_F_RB_OVERWRITE = 0x8_0000);
static PROGRAM_FLAGS: Flags = flags!("BPF_F_", general: BPF_F_STRICT_ALIGNMENT = 1, BPF_F_ANY_ALIGNMENT = 2, BPF_F_TEST_RND_HI32 = 4,
    BPF_F_TEST_STATE_FREQ = 8, BPF_F_SLEEPABLE = 0x10, BPF_F_XDP_HAS_FRAGS = 0x20, BPF_F_XDP_DEV_BOUND_ONLY = 0x40,
    BPF_F_TEST_REG_INVARIANTS = 0x80, BPF_F_TOKEN_FD = 0x1_0000);
static ATTACH_FLAGS: Flags = flags!("BPF_F_", general: BPF_F_ALLOW_OVERRIDE = 1, BPF_F_ALLOW_MULTI = 2, BPF_F_REPLACE = 4,
    BPF_F_BEFORE = 8, BPF_F_AFTER = 0x10, BPF_F_ID = 0x20, BPF_F_PREORDER = 0x40, BPF_F_LINK = 0x2000);
static FILE_FLAGS: Flags = flags!("BPF_F_", general: BPF_F_RDONLY = 8, BPF_F_WRONLY = 0x10, BPF_F_PATH_FD = 0x4000,
    BPF_F_TOKEN_FD = 0x1_0000);
static LOOKUP_FLAGS: Flags =
    flags!("BPF_", general: BPF_ANY = 0, BPF_F_LOCK = 4, BPF_F_CPU = 8, BPF_F_ALL_CPUS = 0x10);
static UPDATE_FLAGS: Flags = flags!("BPF_", general: BPF_ANY = 0, BPF_F_ALL_CPUS = 16, BPF_F_CPU = 8, BPF_F_LOCK = 4, BPF_EXIST = 2, BPF_NOEXIST = 1);
static TEST_FLAGS: Flags = flags!("BPF_F_TEST_", general: BPF_F_TEST_RUN_ON_CPU = 1, BPF_F_TEST_XDP_LIVE_FRAMES = 2,
    BPF_F_TEST_SKB_CHECKSUM_COMPLETE = 4);
static VERSION: [BitField; 3] = [
    part("KERNEL_VERSION(", 0xffff_0000, Notation::Unsigned, ", "),
    part("", 0xff00, Notation::Unsigned, ", "),
    part("", 0xff, Notation::Unsigned, ")"),
];

const fn text(key: &'static str) -> Field {
    along(key, Pointee::String(Content::Data))
}

const ATTACH_TYPE: Field = choice("attach_type", &ATTACH_TYPES);
const MAP_FD: Field = fd("map_fd");
const PROG_FD: Field = fd("prog_fd");
const KEY: Field = address64("key").at(8, 8);

static MAP: Type = structure!("": choice("map_type", &MAP_TYPES), uint("key_size"), uint("value_size"), uint("max_entries"),
    flags("map_flags", &MAP_FLAGS), optional_fd("inner_map_fd"), integer("numa_node", Id).when(|reader, map| reader.member(map, "map_flags") & 4 != 0),
    chars("map_name", 16), interface("map_ifindex"), optional_fd("btf_fd"), uint("btf_key_type_id"), uint("btf_value_type_id"),
    uint("btf_vmlinux_value_type_id"), uint64("map_extra"), optional_fd("value_type_btf_obj_fd"), optional_fd("map_token_fd"), address64("excl_prog_hash"),
    uint("excl_prog_hash_size"));
static LOOKUP: Type =
    structure!("": MAP_FD, KEY, address64("value"), flags_in("flags", U64, &LOOKUP_FLAGS));
static UPDATE: Type =
    structure!("": MAP_FD, KEY, address64("value"), flags_in("flags", U64, &UPDATE_FLAGS));
static PROGRAM: Type = structure!("": choice("prog_type", &PROGRAM_TYPES), uint("insn_cnt"),
    custom("insns", &INSTRUCTIONS), HIGH_HALF, text("license"), HIGH_HALF, uint("log_level"), uint("log_size"), text("log_buf"), HIGH_HALF,
    number("kern_version", U32, Notation::Packed(&VERSION)), flags("prog_flags", &PROGRAM_FLAGS), chars("prog_name", 16),
    interface("prog_ifindex"), choice("expected_attach_type", &ATTACH_TYPES), optional_fd("prog_btf_fd"), uint("func_info_rec_size"),
    address64("func_info"), uint("func_info_cnt"), uint("line_info_rec_size"), address64("line_info"), uint("line_info_cnt"),
    uint("attach_btf_id"), optional_fd("attach_prog_fd"), uint("core_relo_cnt"), address64("fd_array"), address64("core_relos"),
    uint("core_relo_rec_size"), uint("log_true_size"), optional_fd("prog_token_fd"), uint("fd_array_cnt"), address64("signature"),
    uint("signature_size"), int("keyring_id"));
static INSTRUCTIONS: Custom = verbose_array!(INSTRUCTION, "insn_cnt");
static OBJECT: Type = structure!("": along("pathname", Pointee::String(Content::Label)), HIGH_HALF,
    fd("bpf_fd").descriptor_if(|call, _| call.args[0] as u32 == COMMANDS.value("BPF_OBJ_PIN")),
    flags("file_flags", &FILE_FLAGS), dirfd("path_fd").descriptor_if(|reader, object| reader.member(object, "file_flags") & 0x4000 != 0));

/// Whether the attach type's target is a network interface, and not a file descriptor.
fn on_interface(reader: &ArgumentReader, attr: Scope) -> bool {
    let name = ATTACH_TYPES.name(reader.member(attr, "attach_type"));
    name.is_some_and(|name| {
        name == "BPF_XDP" || name.starts_with("BPF_TCX_") || name.starts_with("BPF_NETKIT_")
    })
}

fn on_cgroup(reader: &ArgumentReader, attr: Scope) -> bool {
    ATTACH_TYPES
        .name(reader.member(attr, "attach_type"))
        .is_some_and(|name| name.contains("CGROUP"))
}

/// What a program is attached to. Many attach types have no target, and leave this 0.
const fn target(offset: u16) -> [Field; 3] {
    [
        fd("target_fd")
            .at(offset, offset)
            .when(|reader, attr| !on_interface(reader, attr) && reader.number(attr, I32) != 0),
        int("target_fd")
            .at(offset, offset)
            .when(|reader, attr| !on_interface(reader, attr) && reader.number(attr, I32) == 0),
        interface("target_ifindex")
            .at(offset, offset)
            .when(on_interface),
    ]
}

/// The program before or after which another is attached. It is given by id if the flags at offset
/// 12 of `bpf_attr` have `BPF_F_ID`, and otherwise by file descriptor.
const fn relative(offset: u16) -> [Field; 3] {
    fn by_id(reader: &ArgumentReader, _: Scope) -> bool {
        reader
            .some(reader.args[1], 16)
            .is_some_and(|attr| reader.number_in(attr.skip(12), U32) & 0x20 != 0)
    }
    [
        fd("relative_fd")
            .at(offset, offset)
            .when(|reader, attr| !by_id(reader, attr) && reader.number(attr, I32) != 0),
        int("relative_fd")
            .at(offset, offset)
            .when(|reader, attr| !by_id(reader, attr) && reader.number(attr, I32) == 0),
        uint("relative_id").at(offset, offset).when(by_id),
    ]
}

static ATTACH: Type = structure!("": target(0)[0], target(0)[1], target(0)[2], fd("attach_bpf_fd"), ATTACH_TYPE, flags("attach_flags", &ATTACH_FLAGS),
    optional_fd("replace_bpf_fd"), relative(20)[0], relative(20)[1], relative(20)[2], uint64("expected_revision"));

/// Wraps a command's members in a named structure, as `bpf_attr` does for most commands.
macro_rules! named {
    ($key:literal: $($field:expr),*) => { structure!("": field($key, structure!("": $($field),*))) };
}

static TEST: Type = named!("test": PROG_FD, changed("retval", &UINT), uint("data_size_in"), changed("data_size_out", &UINT), address64("data_in"),
    address64("data_out"), uint("repeat"), changed("duration", &UINT), uint("ctx_size_in"), changed("ctx_size_out", &UINT), address64("ctx_in"),
    address64("ctx_out"), flags("flags", &TEST_FLAGS), uint("cpu"), uint("batch_size"));
static QUERY: Type = named!("query": target(0)[0], target(0)[1], target(0)[2], ATTACH_TYPE,
    flags("query_flags", &flags!("BPF_F_QUERY_", general: BPF_F_QUERY_EFFECTIVE = 1)), flags("attach_flags", &ATTACH_FLAGS),
    along("prog_ids", Pointee::Array(&UINT, Len::Member("prog_cnt"))).followed_if(at_exit), HIGH_HALF, changed("prog_cnt", &UINT), padding(4),
    address64("prog_attach_flags"), address64("link_ids"), address64("link_attach_flags"), hex64("revision"));
static TYPES: Type = structure!("": along("btf", Pointee::Bytes(Len::Member("btf_size"), Content::Data)), HIGH_HALF, address64("btf_log_buf"),
    uint("btf_size"), uint("btf_log_size"), uint("btf_log_level"), uint("btf_log_true_size"), flags("btf_flags", &FILE_FLAGS), optional_fd("btf_token_fd"));
static TASK_QUERY: Type = named!("task_fd_query": int("pid"), fd_of::<0>("fd"), uint("flags"), changed("buf_len", &UINT), text("buf"), HIGH_HALF,
    uint("prog_id"), choice("fd_type", &choices!("BPF_FD_TYPE_", general: BPF_FD_TYPE_RAW_TRACEPOINT = 0, BPF_FD_TYPE_TRACEPOINT = 1,
    BPF_FD_TYPE_KPROBE = 2, BPF_FD_TYPE_KRETPROBE = 3, BPF_FD_TYPE_UPROBE = 4, BPF_FD_TYPE_URETPROBE = 5)), hex64("probe_offset"),
    hex64("probe_addr"));

macro_rules! batch {
    ($flags:ident: $($field:expr),*) => {
        named!("batch": $($field,)* changed("count", &UINT).at(32, 32), MAP_FD, flags_in("elem_flags", U64, &$flags), hex64("flags"))
    };
}
const KEYS: Field = address64("keys").at(16, 16);
static LOOKUP_BATCH: Type =
    batch!(LOOKUP_FLAGS: address64("in_batch"), address64("out_batch"), KEYS, address64("values"));
static UPDATE_BATCH: Type = batch!(UPDATE_FLAGS: KEYS, address64("values"));
static DELETE_BATCH: Type = batch!(LOOKUP_FLAGS: KEYS);

const fn per_probe(key: &'static str, element: &'static Type) -> Field {
    along(key, Pointee::Array(element, Len::Member("cnt")))
}

const fn detail(key: &'static str, ty: Type) -> Field {
    field(key, ty).at(16, 16)
}

static POSITION: Type = structure!("": relative(0)[0], relative(0)[1], relative(0)[2], hex64("expected_revision").at(8, 8));
static LINK: Type = named!("link_create": PROG_FD, target(4)[0], target(4)[1], target(4)[2], ATTACH_TYPE, flags("flags", &ATTACH_FLAGS),
switch!(in ATTACH_TYPES, Len::Member("attach_type"), u32::MAX;
    [BPF_TRACE_FENTRY, BPF_TRACE_FEXIT, BPF_MODIFY_RETURN, BPF_LSM_MAC, BPF_TRACE_FSESSION] =>
        [detail("tracing", structure!("": uint("target_btf_id"), hex64("cookie").at(8, 8)))],
    [BPF_TRACE_ITER] => [address64("iter_info").at(16, 16), uint("iter_info_len").at(24, 24)],
    [BPF_PERF_EVENT] => [detail("perf_event", structure!("": hex64("bpf_cookie")))],
    [BPF_TRACE_KPROBE_MULTI] => [detail("kprobe_multi", structure!("":
        flags("flags", &flags!("BPF_F_KPROBE_MULTI_", general: BPF_F_KPROBE_MULTI_RETURN = 1)), uint("cnt"),
        per_probe("syms", &Type::Pointer(Flow::Along, Pointee::String(Content::Data))), HIGH_HALF,
        per_probe("addrs", &HEX64), HIGH_HALF, per_probe("cookies", &HEX64), HIGH_HALF))],
    [BPF_TRACE_UPROBE_MULTI] => [detail("uprobe_multi", structure!("": along("path", Pointee::String(Content::Label)), HIGH_HALF,
        per_probe("offsets", &HEX64), HIGH_HALF, per_probe("ref_ctr_offsets", &HEX64), HIGH_HALF, per_probe("cookies", &HEX64), HIGH_HALF,
        uint("cnt"), flags("flags", &flags!("BPF_F_UPROBE_MULTI_", general: BPF_F_UPROBE_MULTI_RETURN = 1,
BPF_F_UPROBE_MULTI_PATH_FD = 2)), int("pid"), optional_fd("path_fd")))],
    [BPF_NETFILTER] => [detail("netfilter", structure!("": uint("pf"), uint("hooknum"), int("priority"),
        flags("flags", &flags!("BPF_F_NETFILTER_", general: BPF_F_NETFILTER_IP_DEFRAG = 1))))],
    [BPF_TCX_INGRESS, BPF_TCX_EGRESS] => [detail("tcx", POSITION)],
    [BPF_NETKIT_PRIMARY, BPF_NETKIT_PEER] => [detail("netkit", POSITION)],
    _ => [detail("cgroup", POSITION).when(on_cgroup),
            uint("target_btf_id").at(16, 16).when(|reader, link| reader.number(link, U32) != 0 && !on_cgroup(reader, link))],
));
static LINK_UPDATE: Type = named!("link_update": fd("link_fd"), fd("new_prog_fd"), flags("flags", &ATTACH_FLAGS),
    fd("old_prog_fd").when(|reader, link| reader.member(link, "flags") & 4 != 0));
const OPEN_FLAGS: Field = flags("open_flags", &FILE_FLAGS).at(8, 8);

const fn attributes(flow: Flow, ty: &'static Type) -> Field {
    rare(flow, Pointee::Growing(ty, Len::Int(2), 1, Surplus::Checked))
        .followed_if(|call, _| call.args[2] as u32 as usize <= limits::GROWN)
}

const fn given(ty: &'static Type) -> Field {
    attributes(Flow::In, ty)
}

const fn answered(ty: &'static Type) -> Field {
    attributes(Flow::Returned, ty)
}

const OPENS: Returns = Returns::Descriptor;

#[rustfmt::skip]
pub static CALLS: &[SyscallRow] = &[call("bpf", DESC, &[choice("cmd", &COMMANDS), switch!(in COMMANDS, Len::Int(0), u32::MAX;
    [BPF_MAP_LOOKUP_ELEM, BPF_MAP_LOOKUP_AND_DELETE_ELEM] => [given(&LOOKUP)],
    [BPF_MAP_UPDATE_ELEM] => [given(&UPDATE)],
    [BPF_MAP_DELETE_ELEM] => [given(&structure!("": MAP_FD, KEY))],
    [BPF_MAP_GET_NEXT_KEY] => [given(&structure!("": MAP_FD, KEY, address64("next_key")))],
    [BPF_MAP_CREATE] => [given(&MAP)] -> OPENS,
    [BPF_MAP_FREEZE] => [given(&structure!("": MAP_FD))],
    [BPF_PROG_LOAD] => [given(&PROGRAM)] -> OPENS,
    [BPF_OBJ_PIN] => [given(&OBJECT)],
    [BPF_OBJ_GET] => [given(&OBJECT)] -> OPENS,
    [BPF_PROG_ATTACH, BPF_PROG_DETACH] => [given(&ATTACH)],
    [BPF_PROG_TEST_RUN] => [answered(&TEST)],
    [BPF_PROG_GET_NEXT_ID, BPF_MAP_GET_NEXT_ID, BPF_BTF_GET_NEXT_ID, BPF_LINK_GET_NEXT_ID] => [answered(&structure!("": uint("start_id"), changed("next_id", &UINT)))],
    [BPF_PROG_GET_FD_BY_ID] => [given(&structure!("": uint("prog_id")))] -> OPENS,
    [BPF_MAP_GET_FD_BY_ID] => [given(&structure!("": uint("map_id"), OPEN_FLAGS))] -> OPENS,
    [BPF_BTF_GET_FD_BY_ID] => [given(&structure!("": uint("btf_id"), OPEN_FLAGS, optional_fd("fd_by_id_token_fd")))] -> OPENS,
    [BPF_LINK_GET_FD_BY_ID] => [given(&structure!("": uint("link_id")))] -> OPENS,
    [BPF_OBJ_GET_INFO_BY_FD] => [answered(&named!("info": fd("bpf_fd"), changed("info_len", &UINT), address64("info")))],
    [BPF_PROG_QUERY] => [answered(&QUERY)],
    [BPF_RAW_TRACEPOINT_OPEN] => [given(&named!("raw_tracepoint": text("name"), HIGH_HALF, PROG_FD, padding(4), hex64("cookie")))] -> OPENS,
    [BPF_BTF_LOAD] => [given(&TYPES)] -> OPENS,
    [BPF_TASK_FD_QUERY] => [answered(&TASK_QUERY)],
    [BPF_MAP_LOOKUP_BATCH, BPF_MAP_LOOKUP_AND_DELETE_BATCH] => [answered(&LOOKUP_BATCH)],
    [BPF_MAP_UPDATE_BATCH] => [answered(&UPDATE_BATCH)],
    [BPF_MAP_DELETE_BATCH] => [answered(&DELETE_BATCH)],
    [BPF_LINK_CREATE] => [given(&LINK)] -> OPENS,
    [BPF_LINK_UPDATE] => [given(&LINK_UPDATE)],
    [BPF_LINK_DETACH] => [given(&named!("link_detach": fd("link_fd")))],
    [BPF_ENABLE_STATS] => [given(&named!("enable_stats": choice("type", &choices!("BPF_STATS_", general: BPF_STATS_RUN_TIME = 0))))] -> OPENS,
    [BPF_ITER_CREATE] => [given(&named!("iter_create": fd("link_fd"), hex32("flags")))] -> OPENS,
    [BPF_PROG_BIND_MAP] => [given(&named!("prog_bind_map": PROG_FD, MAP_FD, hex32("flags")))],
    [BPF_TOKEN_CREATE] => [given(&named!("token_create": hex32("flags"), fd("bpffs_fd")))] -> OPENS,
    [BPF_PROG_STREAM_READ_BY_FD] => [given(&named!("prog_stream_read": address64("stream_buf"), uint("stream_buf_len"), uint("stream_id"), PROG_FD))],
    [BPF_PROG_ASSOC_STRUCT_OPS] => [given(&named!("prog_assoc_struct_ops": MAP_FD, PROG_FD, hex32("flags")))],
    _ => [address("argp")],
), uint("size").at(2, 2)])];
