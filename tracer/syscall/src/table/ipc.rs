//! System V's shared memory, semaphores and message queues, and POSIX's message queues.

use rtrace_ebpf::plan::op;

use super::{
    open::{LONG_STATUS, OPEN, creates},
    time::{SIGEVENT, TIMESPEC, TIMESPEC64, dated},
    vocabulary::*,
};
use crate::indirect;

static KEY: Field = choice_in(
    "key",
    U32,
    &choices!(Unknown::Hex, general: IPC_PRIVATE = 0),
);
static GET: Flags =
    flags!(Rest::Access(None), general: IPC_CREAT = 0o1000, IPC_EXCL = 0o2000, IPC_NOWAIT = 0o4000);
static GET_MEMORY: Flags = flags!(Rest::Access(Some("SHM_HUGE_SHIFT")), general: IPC_CREAT = 0o1000, IPC_EXCL = 0o2000, SHM_HUGETLB = 0o4000, SHM_NORESERVE = 0o10000);
static ATTACH: Flags = flags!("SHM_", general: SHM_RDONLY = 0o10000, SHM_RND = 0o20000, SHM_REMAP = 0o40000, SHM_EXEC = 0o100000);
static MESSAGE: Flags = flags!("MSG_", general: MSG_NOERROR = 0o10000, MSG_EXCEPT = 0o20000, MSG_COPY = 0o40000, IPC_NOWAIT = 0o4000);
static SEMBUF: Type = structure!("sembuf": integer("sem_num", U16), integer("sem_op", I16),
    flags_in("sem_flg", U16, &flags!("SEM_", general: SEM_UNDO = 0x1000, IPC_NOWAIT = 0o4000)));

const COMMAND: u32 = !0x100;

/// Declares the commands of a control syscall. The `IPC_64` flag only says that a 32-bit program
/// uses the newer structures.
macro_rules! commands {
    ($prefix:literal, $($more:tt)*) => {
        flags("operation", &flags!($prefix, general: IPC_64 = 0x100, IPC_RMID & COMMAND = 0, IPC_SET & COMMAND = 1, IPC_STAT & COMMAND = 2,
            IPC_INFO & COMMAND = 3, $($more)*))
    };
}
static MEMORY_COMMAND: Field = commands!(
    "SHM_",
    SHM_LOCK & COMMAND = 11,
    SHM_UNLOCK & COMMAND = 12,
    SHM_STAT & COMMAND = 13,
    SHM_INFO & COMMAND = 14,
    SHM_STAT_ANY & COMMAND = 15
);
static QUEUE_COMMAND: Field = commands!(
    "MSG_",
    MSG_STAT & COMMAND = 11,
    MSG_INFO & COMMAND = 12,
    MSG_STAT_ANY & COMMAND = 13
);
static SEMAPHORE_COMMAND: Field = commands!(
    "SEM_",
    GETPID & COMMAND = 11,
    GETVAL & COMMAND = 12,
    GETALL & COMMAND = 13,
    GETNCNT & COMMAND = 14,
    GETZCNT & COMMAND = 15,
    SETVAL & COMMAND = 16,
    SETALL & COMMAND = 17,
    SEM_STAT & COMMAND = 18,
    SEM_INFO & COMMAND = 19,
    SEM_STAT_ANY & COMMAND = 20
);

static PERMISSION: Type = structure!("ipc64_perm": uint("key"), uint("uid"), uint("gid"), uint("cuid"), uint("cgid"), mode("mode"),
    field("", Type::Inline(&LONG, 2)).hidden().at(32, 28); &["uid", "gid", "mode"]);

/// A timestamp. On i386 its high 32 bits are in the next member, which is not shown.
const fn time(key: &'static str, wide: u16, narrow: u16) -> Field {
    size(key).at(wide, narrow)
}

static MEMORY_STATE: Type = structure!("": field("shm_perm", PERMISSION), size("shm_segsz"), time("shm_atime", 56, 40), time("shm_dtime", 64, 48),
    time("shm_ctime", 72, 56), int("shm_cpid").at(80, 64), int("shm_lpid"), size("shm_nattch");
    &["shm_perm", "shm_segsz", "shm_cpid", "shm_lpid", "shm_nattch"]);
static QUEUE_STATE: Type = structure!("": field("msg_perm", PERMISSION), time("msg_stime", 48, 36), time("msg_rtime", 56, 44),
    time("msg_ctime", 64, 52), size("msg_qnum").at(80, 64), size("msg_qbytes"), int("msg_lspid"), int("msg_lrpid"));
static SEMAPHORE_STATE: Type = structure!("": field("sem_perm", PERMISSION), time("sem_otime", 48, 36),
    size("sem_ctime").at_each([64, 44, 56]), size("sem_nsems").at_each([80, 52, 64]));

/// The members of `ipc_perm` that `IPC_SET` reads.
static OWNERSHIP: Type = structure!("": uint("uid").at(4, 4), uint("gid"), mode("mode").at(20, 20));
static MEMORY_SETTING: Type = structure!("": field("shm_perm", OWNERSHIP));
static QUEUE_SETTING: Type =
    structure!("": field("msg_perm", OWNERSHIP), size("msg_qbytes").at(88, 68));
static SEMAPHORE_SETTING: Type = structure!("": field("sem_perm", OWNERSHIP));
static MEMORY_LIMITS: Type = uniform!("", size: shmmax shmmin shmmni shmseg shmall);
static MEMORY_USE: Type = structure!("shm_info": int("used_ids"), size("shm_tot"), size("shm_rss"), size("shm_swp"), size("swap_attempts"), size("swap_successes"));
static QUEUE_LIMITS: Type = structure!("msginfo": int("msgpool"), int("msgmap"), int("msgmax"), int("msgmnb"), int("msgmni"), int("msgssz"),
    int("msgtql"), uint16("msgseg"));
static SEMAPHORE_LIMITS: Type =
    uniform!("seminfo", int: semmap semmni semmns semmnu semmsl semopm semume semusz semvmx semaem);

/// Declares the argument of a control syscall: for `IPC_SET`, for `IPC_STAT` and its variants, and
/// for the commands that query limits and usage.
macro_rules! state {
    ($command:literal, $setting:ident, [$($stat:literal),*] => $state:ident, $([$($query:literal),*] => $answer:ident),*) => {
        switch!(Len::Int($command), COMMAND;
            [1] => [input("ipc_ds", &$setting).flattened()],
            [2, $($stat),*] => [output("ipc_ds", &$state).flattened()],
            $([$($query),*] => [rare_out(&$answer)],)*
            _ => [address("argp")],
        )
    };
}

static TEXT: [Field; 2] = [long("mtype"), bytes_in("mtext", Len::Result)];

/// A `msgbuf`: a `long` type, then the text. The text's length is the result if `OUT` is set, and
/// otherwise the third argument.
const fn message<const OUT: bool>() -> Custom {
    const fn source(out: bool) -> (Flow, Len) {
        if out {
            (Flow::Out, Len::Result)
        } else {
            (Flow::In, Len::Arg(2))
        }
    }
    static YIELDS: [&Field; 1] = [&field("", Type::Struct(&Struct::new("", &TEXT)))];
    Custom {
        width: Some(ULong),
        plan: |compiler, frame| {
            compiler.during(source(OUT).0, |compiler| {
                compiler.unless(op::JUMP_IF_EQUAL, 1, 0, |compiler| {
                    let (len, text) = (
                        compiler.len(source(OUT).1, frame),
                        compiler.sum(1, compiler.abi.word() as u64),
                    );
                    compiler.copy_fixed(1, compiler.abi.word());
                    compiler.copy_data(text, len);
                });
            });
        },
        decode: |reader, field, scope| {
            let (address, word) = (reader.args[1], reader.abi.word());
            reader.follow(&field.name, source(OUT).0, address, |reader| {
                let (kind, text) = (
                    reader.whole(address, word)?,
                    address.wrapping_add(word as u64),
                );
                reader.group(&field.name, Group::Struct, |reader| {
                    reader.value_in(&TEXT[0], kind);
                    let len = reader.len(source(OUT).1, scope);
                    reader.follow(&TEXT[1].name, Flow::Along, text, |reader| {
                        reader.buffer(&TEXT[1].name, text, len, Content::Data)
                    });
                });
                Some(())
            });
        },
        yields: &YIELDS,
    }
}
static SENT: Custom = message::<false>();
static RECEIVED: Custom = message::<true>();

static QUEUE_ATTRIBUTES: Type = structure!("": field("mq_flags", LONG_STATUS), long("mq_maxmsg").at(8, 4), long("mq_msgsize"), long("mq_curmsgs"));
static DEADLINE: Type = dated!(TIMESPEC, "tv_nsec", 9);
static DEADLINE64: Type = dated!(TIMESPEC64, "tv_nsec", 9);

const ID: Field = int("id");
const OPERATIONS: Field = array_in("sops", &SEMBUF, Len::Int(2)).flattened();

const fn send(deadline: &'static Type) -> [Field; 5] {
    [
        fd("fd"),
        bytes_in("buf", Len::Arg(2)),
        size("size"),
        uint("priority"),
        input("timeout", deadline),
    ]
}

const fn receive(deadline: &'static Type) -> [Field; 5] {
    [
        fd("fd"),
        bytes_out("buf", Len::Result),
        size("size"),
        output("priority", &UINT),
        input("timeout", deadline),
    ]
}

#[rustfmt::skip]
pub static CALLS: &[SyscallRow] = &[
    call("ipc", IPC, &[int("call"), hex("arg1", ULong), hex("arg2", ULong), hex("arg3", ULong), hex("arg4", ULong), hex("arg5", ULong)]).on_i386(indirect::IPC),
    call("shmget", IPC, &[KEY, size("size"), flags("flags", &GET_MEMORY)]),
    call("shmat", IPC | MEMORY, &[ID, address("addr"), flags("flags", &ATTACH)]).returns(Returns::Number(Notation::Address)),
    call("shmdt", IPC | MEMORY, &[address("addr")]),
    call("shmctl", IPC, &[ID, MEMORY_COMMAND, state!(1, MEMORY_SETTING, [13, 15] => MEMORY_STATE, [3] => MEMORY_LIMITS, [14] => MEMORY_USE)]),
    call("semget", IPC, &[KEY, int("nsems"), flags("flags", &GET)]),
    call("semop", IPC, &[ID, OPERATIONS, uint("n")]),
    call("semtimedop", IPC, &[ID, OPERATIONS, uint("n"), input("timeout", &TIMESPEC)]),
    call("semtimedop_time64", IPC, &[ID, OPERATIONS, uint("n"), input("timeout", &TIMESPEC64)]),
    call("semctl", IPC, &[ID, int("semnum"), SEMAPHORE_COMMAND, state!(2, SEMAPHORE_SETTING, [18, 20] => SEMAPHORE_STATE, [3, 19] => SEMAPHORE_LIMITS)]),
    call("msgget", IPC, &[KEY, flags("flags", &GET)]),
    call("msgsnd", IPC, &[ID, custom("msgp", &SENT), size("size"), flags("flags", &MESSAGE)]),
    call("msgrcv", IPC, &[ID, custom("msgp", &RECEIVED), size("size"), long("msgtyp"), flags("flags", &MESSAGE)]),
    call("msgctl", IPC, &[ID, QUEUE_COMMAND, state!(1, QUEUE_SETTING, [11, 13] => QUEUE_STATE, [3, 12] => QUEUE_LIMITS)]),
    call("mq_open", DESC, &[label("name"), field("flags", OPEN), mode("mode").when(|call, _| creates(call.args[1])),
        input("attr", &QUEUE_ATTRIBUTES).flattened().when(|call, _| creates(call.args[1]))]).opens(),
    call("mq_unlink", 0, &[label("name")]),
    call("mq_timedsend", DESC, &send(&DEADLINE)).writes(),
    call("mq_timedsend_time64", DESC, &send(&DEADLINE64)).writes(),
    call("mq_timedreceive", DESC, &receive(&DEADLINE)).reads(),
    call("mq_timedreceive_time64", DESC, &receive(&DEADLINE64)).reads(),
    call("mq_notify", DESC, &[fd("fd"), input("sevp", &SIGEVENT).flattened()]),
    call("mq_getsetattr", DESC, &[fd("fd"), input("attr", &QUEUE_ATTRIBUTES).flattened(), output("oldattr", &QUEUE_ATTRIBUTES).flattened()]),
];
