//! Asynchronous I/O: io_uring and the older AIO.

use super::{
    poll::MASK_AND_SIZE,
    signals::{SIGSET, SIGSETSIZE},
    time::{TIMESPEC, TIMESPEC64},
    transfer::RWF,
    vocabulary::*,
};

static SETUP: Flags = flags!("IORING_SETUP_", io_uring: IORING_SETUP_IOPOLL, IORING_SETUP_SQPOLL, IORING_SETUP_SQ_AFF, IORING_SETUP_CQSIZE,
    IORING_SETUP_CLAMP, IORING_SETUP_ATTACH_WQ, IORING_SETUP_R_DISABLED, IORING_SETUP_SUBMIT_ALL, IORING_SETUP_COOP_TASKRUN,
    IORING_SETUP_TASKRUN_FLAG, IORING_SETUP_SQE128, IORING_SETUP_CQE32, IORING_SETUP_SINGLE_ISSUER, IORING_SETUP_DEFER_TASKRUN,
    IORING_SETUP_NO_MMAP, IORING_SETUP_REGISTERED_FD_ONLY, IORING_SETUP_NO_SQARRAY, IORING_SETUP_HYBRID_IOPOLL);
static FEATURES: Flags = flags!("IORING_FEAT_", io_uring: IORING_FEAT_SINGLE_MMAP, IORING_FEAT_NODROP, IORING_FEAT_SUBMIT_STABLE,
    IORING_FEAT_RW_CUR_POS, IORING_FEAT_CUR_PERSONALITY, IORING_FEAT_FAST_POLL, IORING_FEAT_POLL_32BITS, IORING_FEAT_SQPOLL_NONFIXED,
    IORING_FEAT_EXT_ARG, IORING_FEAT_NATIVE_WORKERS, IORING_FEAT_RSRC_TAGS, IORING_FEAT_CQE_SKIP, IORING_FEAT_LINKED_FILE,
    IORING_FEAT_REG_REG_RING, IORING_FEAT_RECVSEND_BUNDLE, IORING_FEAT_MIN_TIMEOUT, IORING_FEAT_RW_ATTR, IORING_FEAT_NO_IOWAIT);
static ENTER: Flags = flags!("IORING_ENTER_", io_uring: IORING_ENTER_GETEVENTS, IORING_ENTER_SQ_WAKEUP, IORING_ENTER_SQ_WAIT,
    IORING_ENTER_EXT_ARG, IORING_ENTER_REGISTERED_RING, IORING_ENTER_ABS_TIMER, IORING_ENTER_EXT_ARG_REG, IORING_ENTER_NO_IOWAIT);
static REGISTER: Choices = choices!("IORING_REGISTER_", io_uring::io_uring_register_op: IORING_REGISTER_BUFFERS, IORING_UNREGISTER_BUFFERS,
    IORING_REGISTER_FILES, IORING_UNREGISTER_FILES, IORING_REGISTER_EVENTFD, IORING_UNREGISTER_EVENTFD, IORING_REGISTER_FILES_UPDATE,
    IORING_REGISTER_EVENTFD_ASYNC, IORING_REGISTER_PROBE, IORING_REGISTER_PERSONALITY, IORING_UNREGISTER_PERSONALITY,
    IORING_REGISTER_RESTRICTIONS, IORING_REGISTER_ENABLE_RINGS, IORING_REGISTER_FILES2, IORING_REGISTER_FILES_UPDATE2,
    IORING_REGISTER_BUFFERS2, IORING_REGISTER_BUFFERS_UPDATE, IORING_REGISTER_IOWQ_AFF, IORING_UNREGISTER_IOWQ_AFF,
    IORING_REGISTER_IOWQ_MAX_WORKERS, IORING_REGISTER_RING_FDS, IORING_UNREGISTER_RING_FDS, IORING_REGISTER_PBUF_RING,
    IORING_UNREGISTER_PBUF_RING, IORING_REGISTER_SYNC_CANCEL, IORING_REGISTER_FILE_ALLOC_RANGE, IORING_REGISTER_PBUF_STATUS,
    IORING_REGISTER_NAPI, IORING_UNREGISTER_NAPI, IORING_REGISTER_CLOCK, IORING_REGISTER_CLONE_BUFFERS, IORING_REGISTER_SEND_MSG_RING,
    IORING_REGISTER_ZCRX_IFQ, IORING_REGISTER_RESIZE_RINGS, IORING_REGISTER_MEM_REGION);

const fn filled(field: Field) -> Field {
    field.when(|reader, _| reader.moment == Moment::Exit)
}

static PARAMETERS: Type = structure!("io_uring_params": filled(uint("sq_entries")), filled(uint("cq_entries")), flags("flags", &SETUP),
    hex("sq_thread_cpu", U32), uint("sq_thread_idle"), filled(flags("features", &FEATURES)), padding(16),
    filled(field("sq_off", structure!("io_sqring_offsets": uint("head"), uint("tail"), uint("ring_mask"), uint("ring_entries"),
        uint("flags"), uint("dropped"), uint("array"), padding(4), hex("user_addr", U64)))),
    filled(field("cq_off", structure!("io_cqring_offsets": uint("head"), uint("tail"), uint("ring_mask"), uint("ring_entries"),
        uint("overflow"), uint("cqes"), uint("flags"), padding(4), hex("user_addr", U64))));
    &["flags", "sq_thread_cpu", "sq_thread_idle"]);

static COMMANDS: Choices = choices!("IOCB_CMD_", general: IOCB_CMD_PREAD = 0, IOCB_CMD_PWRITE = 1, IOCB_CMD_FSYNC = 2, IOCB_CMD_FDSYNC = 3,
    IOCB_CMD_POLL = 5, IOCB_CMD_NOOP = 6, IOCB_CMD_PREADV = 7, IOCB_CMD_PWRITEV = 8);

fn transfers(reader: &ArgumentReader, iocb: Scope) -> bool {
    matches!(reader.member(iocb, "aio_lio_opcode"), 0 | 1 | 7 | 8)
}

static IOCB: Type = structure!("iocb": hex("aio_data", U64), uint("aio_key").unless_zero(), flags("aio_rw_flags", &RWF).unless_zero(),
    choice_in("aio_lio_opcode", U16, &COMMANDS), integer("aio_reqprio", I16).unless_zero(), fd("aio_fildes"),
    switch!(Len::Member("aio_lio_opcode"), u32::MAX;
        [1] => [pointer("aio_buf", Flow::Along, Pointee::Bytes(Len::Member("aio_nbytes"), Content::Data)).at(24, 24), uint64("aio_nbytes").at(32, 32).hidden()],
        [0, 7, 8] => [number("aio_buf", U64, Notation::Address).at(24, 24)],
        _ => [],
    ),
    uint64("aio_nbytes").at(32, 32).when(transfers), int64("aio_offset").when(transfers), padding(8),
    flags("aio_flags", &flags!("IOCB_FLAG_", general: IOCB_FLAG_RESFD = 1, IOCB_FLAG_IOPRIO = 2)).unless_zero(), int("aio_resfd").unless_zero());
static EVENT: Type = structure!("io_event": hex("data", U64), number("obj", U64, Notation::Address), int64("res"), int64("res2"));
static EVENTS: Field = array_out("io_events", &EVENT, Len::Result).flattened();

const CONTEXT: Field = address("ctx_id");

const fn get_events(time: &'static Type) -> [Field; 6] {
    [
        CONTEXT,
        long("min_nr"),
        long("nr"),
        EVENTS,
        input("timeout", time),
        input("sigmask_arg", &MASK_AND_SIZE),
    ]
}

#[rustfmt::skip]
pub static CALLS: &[SyscallRow] = &[
    call("io_uring_setup", DESC, &[uint("entries"), pointer("params", Flow::Latest, Pointee::One(&PARAMETERS)).flattened()]).opens(),
    call("io_uring_enter", DESC | SIGNAL, &[fd("fd"), uint("to_submit"), uint("min_complete"), flags("flags", &ENTER), switch!(Len::Int(3), 8;
        [8] => [address("argp"), size("size")],
        _ => [input("sigmask", &SIGSET), SIGSETSIZE],
    )]),
    call("io_uring_register", DESC | MEMORY, &[fd("fd"), choice_in("op", U32, &REGISTER), address("argp"), uint("nr")]),
    call("io_setup", MEMORY, &[uint("nr"), output("ctx_id", &ADDRESS)]),
    call("io_destroy", MEMORY, &[CONTEXT]),
    call("io_submit", 0, &[CONTEXT, long("nr"), array_in("iocbs", &Type::Pointer(Flow::Along, Pointee::One(&IOCB)), Len::Arg(1)).flattened()]),
    call("io_cancel", 0, &[CONTEXT, input("iocbs", &IOCB).flattened(), address("argp")]),
    call("io_getevents", 0, get_events(&TIMESPEC).split_at(5).0),
    call("io_pgetevents", 0, &get_events(&TIMESPEC)),
    call("io_pgetevents_time64", 0, &get_events(&TIMESPEC64)),
];
