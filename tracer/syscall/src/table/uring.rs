//! io_uring's three syscalls.

use super::{
    schedule::CPUS_OF_WORKERS,
    signals::{SIGSET, SIGSETSIZE, sized_set},
    time::{CLOCKS, TIMESPEC64},
    transfer::RANGE,
    vocabulary::*,
};

static SETUP: Flags = flags!("IORING_SETUP_", general: IORING_SETUP_IOPOLL = 1, IORING_SETUP_SQPOLL = 2, IORING_SETUP_SQ_AFF = 4,
    IORING_SETUP_CQSIZE = 8, IORING_SETUP_CLAMP = 0x10, IORING_SETUP_ATTACH_WQ = 0x20, IORING_SETUP_R_DISABLED = 0x40,
    IORING_SETUP_SUBMIT_ALL = 0x80, IORING_SETUP_COOP_TASKRUN = 0x100, IORING_SETUP_TASKRUN_FLAG = 0x200, IORING_SETUP_SQE128 = 0x400,
    IORING_SETUP_CQE32 = 0x800, IORING_SETUP_SINGLE_ISSUER = 0x1000, IORING_SETUP_DEFER_TASKRUN = 0x2000, IORING_SETUP_NO_MMAP = 0x4000,
    IORING_SETUP_REGISTERED_FD_ONLY = 0x8000, IORING_SETUP_NO_SQARRAY = 0x1_0000, IORING_SETUP_HYBRID_IOPOLL = 0x2_0000,
    IORING_SETUP_CQE_MIXED = 0x4_0000, IORING_SETUP_SQE_MIXED = 0x8_0000, IORING_SETUP_SQ_REWIND = 0x10_0000);
static FEATURES: Flags = flags!("IORING_FEAT_", general: IORING_FEAT_SINGLE_MMAP = 1, IORING_FEAT_NODROP = 2,
    IORING_FEAT_SUBMIT_STABLE = 4, IORING_FEAT_RW_CUR_POS = 8, IORING_FEAT_CUR_PERSONALITY = 0x10, IORING_FEAT_FAST_POLL = 0x20,
    IORING_FEAT_POLL_32BITS = 0x40, IORING_FEAT_SQPOLL_NONFIXED = 0x80, IORING_FEAT_EXT_ARG = 0x100, IORING_FEAT_NATIVE_WORKERS = 0x200,
    IORING_FEAT_RSRC_TAGS = 0x400, IORING_FEAT_CQE_SKIP = 0x800, IORING_FEAT_LINKED_FILE = 0x1000, IORING_FEAT_REG_REG_RING = 0x2000,
    IORING_FEAT_RECVSEND_BUNDLE = 0x4000, IORING_FEAT_MIN_TIMEOUT = 0x8000, IORING_FEAT_RW_ATTR = 0x1_0000,
    IORING_FEAT_NO_IOWAIT = 0x2_0000);
static ENTER: Flags = flags!("IORING_ENTER_", general: IORING_ENTER_GETEVENTS = 1, IORING_ENTER_SQ_WAKEUP = 2, IORING_ENTER_SQ_WAIT = 4,
    IORING_ENTER_EXT_ARG = 8, IORING_ENTER_REGISTERED_RING = 0x10, IORING_ENTER_ABS_TIMER = 0x20, IORING_ENTER_EXT_ARG_REG = 0x40,
    IORING_ENTER_NO_IOWAIT = 0x80);
static REGISTER: Choices = choices!("IORING_REGISTER_", general: IORING_REGISTER_BUFFERS = 0, IORING_UNREGISTER_BUFFERS = 1,
    IORING_REGISTER_FILES = 2, IORING_UNREGISTER_FILES = 3, IORING_REGISTER_EVENTFD = 4, IORING_UNREGISTER_EVENTFD = 5,
    IORING_REGISTER_FILES_UPDATE = 6, IORING_REGISTER_EVENTFD_ASYNC = 7, IORING_REGISTER_PROBE = 8, IORING_REGISTER_PERSONALITY = 9,
    IORING_UNREGISTER_PERSONALITY = 10, IORING_REGISTER_RESTRICTIONS = 11, IORING_REGISTER_ENABLE_RINGS = 12,
    IORING_REGISTER_FILES2 = 13, IORING_REGISTER_FILES_UPDATE2 = 14, IORING_REGISTER_BUFFERS2 = 15, IORING_REGISTER_BUFFERS_UPDATE = 16,
    IORING_REGISTER_IOWQ_AFF = 17, IORING_UNREGISTER_IOWQ_AFF = 18, IORING_REGISTER_IOWQ_MAX_WORKERS = 19,
    IORING_REGISTER_RING_FDS = 20, IORING_UNREGISTER_RING_FDS = 21, IORING_REGISTER_PBUF_RING = 22, IORING_UNREGISTER_PBUF_RING = 23,
    IORING_REGISTER_SYNC_CANCEL = 24, IORING_REGISTER_FILE_ALLOC_RANGE = 25, IORING_REGISTER_PBUF_STATUS = 26,
    IORING_REGISTER_NAPI = 27, IORING_UNREGISTER_NAPI = 28, IORING_REGISTER_CLOCK = 29, IORING_REGISTER_CLONE_BUFFERS = 30,
    IORING_REGISTER_SEND_MSG_RING = 31, IORING_REGISTER_ZCRX_IFQ = 32, IORING_REGISTER_RESIZE_RINGS = 33,
    IORING_REGISTER_MEM_REGION = 34, IORING_REGISTER_QUERY = 35, IORING_REGISTER_ZCRX_CTRL = 36, IORING_REGISTER_BPF_FILTER = 37);
static OPERATIONS: Choices = choices!("IORING_OP_", general: IORING_OP_NOP = 0, IORING_OP_READV = 1, IORING_OP_WRITEV = 2,
    IORING_OP_FSYNC = 3, IORING_OP_READ_FIXED = 4, IORING_OP_WRITE_FIXED = 5, IORING_OP_POLL_ADD = 6, IORING_OP_POLL_REMOVE = 7,
    IORING_OP_SYNC_FILE_RANGE = 8, IORING_OP_SENDMSG = 9, IORING_OP_RECVMSG = 10, IORING_OP_TIMEOUT = 11, IORING_OP_TIMEOUT_REMOVE = 12,
    IORING_OP_ACCEPT = 13, IORING_OP_ASYNC_CANCEL = 14, IORING_OP_LINK_TIMEOUT = 15, IORING_OP_CONNECT = 16, IORING_OP_FALLOCATE = 17,
    IORING_OP_OPENAT = 18, IORING_OP_CLOSE = 19, IORING_OP_FILES_UPDATE = 20, IORING_OP_STATX = 21, IORING_OP_READ = 22,
    IORING_OP_WRITE = 23, IORING_OP_FADVISE = 24, IORING_OP_MADVISE = 25, IORING_OP_SEND = 26, IORING_OP_RECV = 27,
    IORING_OP_OPENAT2 = 28, IORING_OP_EPOLL_CTL = 29, IORING_OP_SPLICE = 30, IORING_OP_PROVIDE_BUFFERS = 31,
    IORING_OP_REMOVE_BUFFERS = 32, IORING_OP_TEE = 33, IORING_OP_SHUTDOWN = 34, IORING_OP_RENAMEAT = 35, IORING_OP_UNLINKAT = 36,
    IORING_OP_MKDIRAT = 37, IORING_OP_SYMLINKAT = 38, IORING_OP_LINKAT = 39, IORING_OP_MSG_RING = 40, IORING_OP_FSETXATTR = 41,
    IORING_OP_SETXATTR = 42, IORING_OP_FGETXATTR = 43, IORING_OP_GETXATTR = 44, IORING_OP_SOCKET = 45, IORING_OP_URING_CMD = 46,
    IORING_OP_SEND_ZC = 47, IORING_OP_SENDMSG_ZC = 48, IORING_OP_READ_MULTISHOT = 49, IORING_OP_WAITID = 50, IORING_OP_FUTEX_WAIT = 51,
    IORING_OP_FUTEX_WAKE = 52, IORING_OP_FUTEX_WAITV = 53, IORING_OP_FIXED_FD_INSTALL = 54, IORING_OP_FTRUNCATE = 55,
    IORING_OP_BIND = 56, IORING_OP_LISTEN = 57, IORING_OP_RECV_ZC = 58, IORING_OP_EPOLL_WAIT = 59, IORING_OP_READV_FIXED = 60,
    IORING_OP_WRITEV_FIXED = 61, IORING_OP_PIPE = 62, IORING_OP_NOP128 = 63, IORING_OP_URING_CMD128 = 64);
static REGISTER_OPERATION: [BitField; 2] = [
    part("", 0x7fff_ffff, Notation::Choice(&REGISTER), ""),
    BitField {
        shift: 0,
        ..optional_part(
            "|",
            1 << 31,
            Notation::Flags(
                &flags!(Rest::Hex, general: IORING_REGISTER_USE_REGISTERED_RING = 1_u32 << 31),
            ),
            "",
        )
    },
];

static SUBMISSIONS: Type = structure!("io_sqring_offsets": uint("head"), uint("tail"), uint("ring_mask"), uint("ring_entries"),
    uint("flags"), uint("dropped"), uint("array"), hex32("resv1").unless_zero(), hex64("user_addr"));
static COMPLETIONS: Type = structure!("io_cqring_offsets": uint("head"), uint("tail"), uint("ring_mask"), uint("ring_entries"),
    uint("overflow"), uint("cqes"), uint("flags"), hex32("resv1").unless_zero(), hex64("user_addr"));
static PARAMETERS: Type = structure!("io_uring_params": filled(uint("sq_entries")), filled(uint("cq_entries")), flags("flags", &SETUP),
    hex32("sq_thread_cpu"), uint("sq_thread_idle"), filled(flags("features", &FEATURES)),
    fd("wq_fd").when(|reader, params| reader.member(params, "flags") as u32 & linux_raw_sys::io_uring::IORING_SETUP_ATTACH_WQ != 0),
    reserved("resv", &Type::Inline(&HEX32, 3)), filled(field("sq_off", SUBMISSIONS)), filled(field("cq_off", COMPLETIONS));
    &["flags", "sq_thread_cpu", "sq_thread_idle", "wq_fd", "resv"]);
static RING_ADDRESS: Type = structure!("": hex64("user_addr").at(32, 32));
static RESIZE: Type = structure!("": uint("sq_entries"), uint("cq_entries"), flags("flags", &SETUP), field("sq_off", RING_ADDRESS).at(40, 40),
    field("cq_off", RING_ADDRESS), reserved("resv", &Type::Inline(&HEX32, 3)).at(28, 28));
static WAIT: Type = structure!("": along("sigmask", Pointee::One(&SIGSET)).followed_if(|reader, wait| reader.member(wait, "sigmask_sz") == 8),
    HIGH_HALF, uint("sigmask_sz"), uint("min_wait_usec"), along("ts", Pointee::One(&TIMESPEC64)), HIGH_HALF);

const RESV: Field = hex32("resv").unless_zero();
const OPERATION: Field = choice_in("op", U8, &OPERATIONS);

const fn counted(key: &'static str, element: &'static Type) -> Field {
    along(key, Pointee::Array(element, Len::Member("nr")))
}

macro_rules! resources {
    ($element:ident) => {
        structure!("": uint("nr"), flags("flags", &flags!("IORING_RSRC_REGISTER_", general: IORING_RSRC_REGISTER_SPARSE = 1)),
            hex64("resv2").unless_zero(), counted("data", &$element), HIGH_HALF, counted("tags", &HEX64), HIGH_HALF)
    };
}

macro_rules! update {
    ($element:ident) => {
        structure!("": uint("offset"), RESV, counted("data", &$element), HIGH_HALF, counted("tags", &HEX64), HIGH_HALF, uint("nr"),
            hex32("resv2").unless_zero())
    };
}

static FILE: Type = Type::Number(
    I32,
    Notation::Special(&choices!(Unknown::Decimal, general: IORING_REGISTER_FILES_SKIP = -2_i64)),
);
static FILES_UPDATE: Type = structure!("": uint("offset"), RESV, along("fds", Pointee::Array(&FILE, Len::Int(3))), HIGH_HALF);
static PROBED: Type = structure!("io_uring_probe_op": OPERATION, hex("resv", U8).unless_zero(),
    flags_in("flags", U16, &flags!("IO_URING_OP_", general: IO_URING_OP_SUPPORTED = 1)), hex32("resv2").unless_zero());
static PROBE: Type = structure!("": choice_in("last_op", U8, &OPERATIONS), uint8("ops_len"), hex("resv", U16).unless_zero(),
    reserved("resv2", &Type::Inline(&HEX32, 3)), trailing("ops", Pointee::Array(&PROBED, Len::Member("ops_len"))));
static RESTRICTIONS: Choices = choices!("IORING_RESTRICTION_", general: IORING_RESTRICTION_REGISTER_OP = 0,
    IORING_RESTRICTION_SQE_OP = 1, IORING_RESTRICTION_SQE_FLAGS_ALLOWED = 2, IORING_RESTRICTION_SQE_FLAGS_REQUIRED = 3);
static RESTRICTION: Type = structure!("": choice_in("opcode", U16, &RESTRICTIONS), switch!(in RESTRICTIONS, Len::Member("opcode"), u32::MAX;
        [IORING_RESTRICTION_REGISTER_OP] => [choice_in("register_op", U8, &REGISTER).at(2, 2)],
        [IORING_RESTRICTION_SQE_OP] => [choice_in("sqe_op", U8, &OPERATIONS).at(2, 2)],
        _ => [flags_in("sqe_flags", U8, &flags!("IOSQE_", general: IOSQE_FIXED_FILE = 1, IOSQE_IO_DRAIN = 2, IOSQE_IO_LINK = 4,
    IOSQE_IO_HARDLINK = 8, IOSQE_ASYNC = 0x10, IOSQE_BUFFER_SELECT = 0x20, IOSQE_CQE_SKIP_SUCCESS = 0x40)).at(2, 2)],
    ), reserved("resv2", &Type::Inline(&HEX32, 3)).at(4, 4));
static WORKERS: Type = Type::Shown(
    &Type::Inline(&UINT, 2),
    &Custom {
        width: None,
        plan: no_plan,
        decode: |reader, field, scope| {
            static KINDS: [Field; 2] = place([
                uint("").label("[IO_WQ_BOUND]="),
                uint("").label("[IO_WQ_UNBOUND]="),
            ]);
            reader.group(&field.name, Group::List, |reader| {
                reader.members(&KINDS, scope.span())
            });
        },
        yields: &[],
    },
);
static RING: Type = structure!("": integer("offset", Id), RESV, fd("data"), padding(4));
static RING_SLOT: Type = structure!("": uint("offset"), RESV, hex64("data").unless_zero());
static BUFFER_RING: Type = structure!("": address64("ring_addr"), uint("ring_entries"), uint16("bgid"),
    hex("flags", U16), uint("min_left"),
    reserved("resv", &Type::Inline(&HEX32, 5)));
static CANCEL: Type = structure!("": address64("addr"), fd("fd").descriptor_if(|reader, cancel| reader.member(cancel, "flags") & (2 | 8) == 2),
    flags("flags", &flags!("IORING_ASYNC_CANCEL_", general: IORING_ASYNC_CANCEL_ALL = 1, IORING_ASYNC_CANCEL_FD = 2,
    IORING_ASYNC_CANCEL_ANY = 4, IORING_ASYNC_CANCEL_FD_FIXED = 8, IORING_ASYNC_CANCEL_USERDATA = 0x10, IORING_ASYNC_CANCEL_OP = 0x20)),
    field("timeout", structure!("": int64("tv_sec"), int64("tv_nsec"))), choice_in("opcode", U8, &OPERATIONS),
    reserved("pad", &Type::Inline(&HEX8, 7)), reserved("pad2", &Type::Inline(&HEX64, 3)));
static FILE_RANGE: Type =
    structure!("io_uring_file_index_range": uint("off"), uint("len"), hex64("resv").unless_zero());
static BUFFER_STATUS: Type =
    structure!("": hex32("buf_group"), hex32("head"), reserved("resv", &Type::Inline(&HEX32, 8)));
static POLLING: Type = structure!("": hex32("busy_poll_to"), hex("prefer_busy_poll", U8),
    choice_in("opcode", U8, &choices!("IO_URING_NAPI_", general: IO_URING_NAPI_REGISTER_OP = 0, IO_URING_NAPI_STATIC_ADD_ID = 1,
    IO_URING_NAPI_STATIC_DEL_ID = 2)), reserved("pad", &Type::Inline(&HEX8, 2)),
    choice("op_param", &choices!("IO_URING_NAPI_TRACKING_", general: IO_URING_NAPI_TRACKING_DYNAMIC = 0,
    IO_URING_NAPI_TRACKING_STATIC = 1, IO_URING_NAPI_TRACKING_INACTIVE = 255)), RESV);
static CLOCK_CHOICE: Type =
    structure!("": choice("clockid", &CLOCKS), reserved("__resv", &Type::Inline(&HEX32, 3)));
static CLONE: Type = structure!("": fd("src_fd").descriptor_if(|reader, clone| reader.member(clone, "flags") & 1 == 0), flags("flags", &flags!("IORING_REGISTER_", general:
    IORING_REGISTER_SRC_REGISTERED = 1, IORING_REGISTER_DST_REPLACE = 2)),
    uint("src_off"), uint("dst_off"), uint("nr"), reserved("pad", &Type::Inline(&HEX32, 3)));
static REGION: Type = structure!("": address64("region_uptr"),
    flags_in("flags", U64, &flags!("IORING_MEM_REGION_REG_", general: IORING_MEM_REGION_REG_WAIT_ARG = 1)), reserved("__resv", &Type::Inline(&HEX64, 2)));

const fn many(element: &'static Type) -> Field {
    rare(Flow::In, Pointee::Array(element, Len::Int(3)))
}

const fn sized(ty: &'static Type) -> Field {
    rare(
        Flow::In,
        Pointee::Growing(ty, Len::Int(3), 32, Surplus::Bytes),
    )
}

/// A structure that the kernel accepts only with `nr_args` of 1. Otherwise the address is shown.
const fn single(flow: Flow, ty: &'static Type) -> Field {
    rare(flow, Pointee::One(ty)).followed_if(|call, _| call.args[3] as u32 == 1)
}

/// The ring's descriptor or, if the argument `ARG` has the flag `INDEXED`, its index among the
/// thread's registered rings.
const fn ring<const ARG: usize, const INDEXED: u64>() -> Field {
    fd("fd").descriptor_if(|call, _| call.args[ARG] & INDEXED == 0)
}

#[rustfmt::skip]
pub static CALLS: &[SyscallRow] = &[
    call("io_uring_setup", DESC, &[uint("entries"), pointer("params", Flow::Latest, Pointee::One(&PARAMETERS)).flattened(),
        // With `IORING_SETUP_REGISTERED_FD_ONLY`, the result is an index among the registered rings.
        switch!(Len::Own(8), 0x8000; [0] => [] -> Returns::Descriptor, _ => []).at(1, 1)]),
    call("io_uring_enter", DESC | SIGNAL, &[ring::<3, 0x10>(), uint("to_submit"), uint("min_complete"), flags("flags", &ENTER), switch!(Len::Int(3), 0x48;
        [8] => [rare_in(&WAIT), size("size")],
        [0x48] => [address("argp"), size("size")],
        _ => [sized_set::<5>("sigmask"), SIGSETSIZE],
    )]),
    call("io_uring_register", DESC | MEMORY, &[ring::<1, 0x8000_0000>(), number("op", U32, Notation::Packed(&REGISTER_OPERATION)), switch!(in REGISTER, Len::Int(1), 0x7fff_ffff;
        [IORING_REGISTER_BUFFERS] => [many(&RANGE)],
        [IORING_REGISTER_FILES, IORING_REGISTER_EVENTFD, IORING_REGISTER_EVENTFD_ASYNC] => [many(&FD)],
        [IORING_REGISTER_FILES_UPDATE] => [rare_in(&FILES_UPDATE)],
        [IORING_REGISTER_PROBE] => [rare_latest(&PROBE).followed_if(|call, _| call.args[3] as u32 <= 256)],
        [IORING_REGISTER_RESTRICTIONS] => [many(&RESTRICTION)],
        [IORING_REGISTER_FILES2] => [sized(&resources!(FD))],
        [IORING_REGISTER_BUFFERS2] => [sized(&resources!(RANGE))],
        [IORING_REGISTER_FILES_UPDATE2] => [sized(&update!(FILE))],
        [IORING_REGISTER_BUFFERS_UPDATE] => [sized(&update!(RANGE))],
        [IORING_REGISTER_IOWQ_AFF] => [custom("cpus", &CPUS_OF_WORKERS)],
        [IORING_REGISTER_IOWQ_MAX_WORKERS] => [rare_in(&WORKERS), answer(2, &WORKERS)],
        [IORING_REGISTER_RING_FDS] => [many(&RING)],
        [IORING_UNREGISTER_RING_FDS] => [many(&RING_SLOT)],
        [IORING_REGISTER_PBUF_RING, IORING_UNREGISTER_PBUF_RING] => [single(Flow::In, &BUFFER_RING)],
        [IORING_REGISTER_SYNC_CANCEL] => [single(Flow::In, &CANCEL)],
        [IORING_REGISTER_FILE_ALLOC_RANGE] => [rare_in(&FILE_RANGE).followed_if(|call, _| call.args[3] as u32 <= 1)],
        [IORING_REGISTER_PBUF_STATUS] => [single(Flow::Out, &BUFFER_STATUS)],
        [IORING_REGISTER_NAPI] => [single(Flow::In, &POLLING), answer(2, &POLLING)],
        [IORING_UNREGISTER_NAPI] => [single(Flow::Out, &POLLING)],
        [IORING_REGISTER_CLOCK] => [rare_in(&CLOCK_CHOICE).followed_if(|call, _| call.args[3] as u32 == 0)],
        [IORING_REGISTER_CLONE_BUFFERS] => [single(Flow::In, &CLONE)],
        [IORING_REGISTER_RESIZE_RINGS] => [single(Flow::In, &RESIZE)],
        [IORING_REGISTER_MEM_REGION] => [single(Flow::In, &REGION)],
        _ => [address("argp")],
    ), uint("nr").at(3, 3)]),
];
