//! Linux AIO, the asynchronous I/O that predates io_uring: `io_submit` and related syscalls.

use super::{
    poll::{EVENTS as POLL_EVENTS, MASK_AND_SIZE},
    time::{TIMESPEC, TIMESPEC64},
    transfer::{IOVEC, RANGE, RWF},
    vocabulary::*,
};

static COMMANDS: Choices = choices!("IOCB_CMD_", general: IOCB_CMD_PREAD = 0, IOCB_CMD_PWRITE = 1, IOCB_CMD_FSYNC = 2, IOCB_CMD_FDSYNC = 3,
    IOCB_CMD_PREADX = 4, IOCB_CMD_POLL = 5, IOCB_CMD_NOOP = 6, IOCB_CMD_PREADV = 7, IOCB_CMD_PWRITEV = 8);

fn has_flag<const FLAG: u64>(reader: &ArgumentReader, iocb: Scope) -> bool {
    reader.number_in(iocb.parent.skip(56), U32) & FLAG != 0
}

macro_rules! iocb {
    ($tag:literal: $($more:expr),*) => {
        structure!($tag: hex("aio_data", U64), uint("aio_key").unless_zero(), flags("aio_rw_flags", &RWF).unless_zero(),
            choice_in("aio_lio_opcode", U16, &COMMANDS),
            integer("aio_reqprio", I16).when(|reader, iocb| !has_flag::<2>(reader, iocb) && reader.number(iocb, U16) != 0),
            number("aio_reqprio", U16, Notation::IoPriority).at(18, 18).when(has_flag::<2>), fd("aio_fildes"), $($more),*)
    };
}

const fn buffer(target: Pointee) -> Field {
    along("aio_buf", target).at(24, 24)
}

const NBYTES: Field = uint64("aio_nbytes").at(32, 32);
const OFFSET: Field = int64("aio_offset").at(40, 40);
const FLAGS: Field = flags(
    "aio_flags",
    &flags!("IOCB_FLAG_", general: IOCB_FLAG_RESFD = 1, IOCB_FLAG_IOPRIO = 2),
)
.at(56, 56)
.unless_zero();
const RESFD: Field = fd("aio_resfd").at(60, 60).when(has_flag::<1>);
static IOCB: Type = iocb!("iocb": switch!(in COMMANDS, Len::Member("aio_lio_opcode"), u32::MAX;
    [IOCB_CMD_PREAD] => [address64("aio_buf").at(24, 24), NBYTES, OFFSET, FLAGS, RESFD],
    [IOCB_CMD_PWRITE] => [buffer(Pointee::Bytes(Len::Member("aio_nbytes"), Content::Data)), NBYTES, OFFSET, FLAGS, RESFD],
    [IOCB_CMD_PREADV] => [buffer(Pointee::Array(&RANGE, Len::Member("aio_nbytes"))), NBYTES.hidden(), OFFSET, FLAGS, RESFD],
    [IOCB_CMD_PWRITEV] => [buffer(Pointee::Array(&IOVEC, Len::Member("aio_nbytes"))), NBYTES.hidden(), OFFSET, FLAGS, RESFD],
    [IOCB_CMD_POLL] => [flags_in("aio_buf", U64, &POLL_EVENTS).at(24, 24), FLAGS, RESFD],
    _ => [],
));
static CANCELLED: Type = iocb!("iocb": padding(40));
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
    call("io_setup", MEMORY, &[uint("nr"), output("ctx_id", &ADDRESS)]),
    call("io_destroy", MEMORY, &[CONTEXT]),
    call("io_submit", 0, &[CONTEXT, long("nr"), array_in("iocbs", &Type::Pointer(Flow::Along, Pointee::One(&IOCB)), Len::Arg(1)).flattened()]),
    call("io_cancel", 0, &[CONTEXT, input("iocbs", &CANCELLED).flattened(), rare_out(&EVENT)]),
    call("io_getevents", 0, get_events(&TIMESPEC).split_at(5).0),
    call("io_pgetevents", 0, &get_events(&TIMESPEC)),
    call("io_pgetevents_time64", 0, &get_events(&TIMESPEC64)),
];
