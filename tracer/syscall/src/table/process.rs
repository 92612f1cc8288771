//! Creating, ending and waiting for tasks, and their resource limits and usage.

use linux_raw_sys::general::{
    CLONE_CHILD_CLEARTID, CLONE_CHILD_SETTID, CLONE_INTO_CGROUP, CLONE_PARENT_SETTID, CLONE_PIDFD,
    CLONE_SETTLS,
};
use rtrace_ebpf::plan::{op, plan_flag, plan_flag::SPAWNS};

use super::{siginfo::SIGINFO, time::TIMEVAL, vocabulary::*};

macro_rules! clone_flags {
    ($rest:expr; $($more:tt)*) => {
        flags!($rest, general: CLONE_VM, CLONE_FS, CLONE_FILES, CLONE_SIGHAND, CLONE_PIDFD, CLONE_PTRACE, CLONE_VFORK,
            CLONE_PARENT, CLONE_THREAD, CLONE_NEWNS, CLONE_SYSVSEM, CLONE_SETTLS, CLONE_PARENT_SETTID, CLONE_CHILD_CLEARTID,
            CLONE_UNTRACED, CLONE_CHILD_SETTID, CLONE_NEWCGROUP, CLONE_NEWUTS, CLONE_NEWIPC, CLONE_NEWUSER, CLONE_NEWPID,
            CLONE_NEWNET, CLONE_IO, $($more)*)
    };
}
static CLONE: Flags = clone_flags!(Rest::Signal;);
static CLONE3: Flags = clone_flags!(Rest::Family("CLONE_"); CLONE_NEWTIME, CLONE_CLEAR_SIGHAND, CLONE_INTO_CGROUP,
    CLONE_AUTOREAP = 1_u64 << 34, CLONE_NNP = 1_u64 << 35, CLONE_PIDFD_AUTOKILL = 1_u64 << 36, CLONE_EMPTY_MNTNS = 1_u64 << 37);
static UNSHARE: Flags = flags!("CLONE_", general: CLONE_NEWTIME, CLONE_VM, CLONE_FS, CLONE_FILES, CLONE_SIGHAND, CLONE_THREAD,
    CLONE_NEWNS, CLONE_SYSVSEM, CLONE_NEWCGROUP, CLONE_NEWUTS, CLONE_NEWIPC, CLONE_NEWUSER, CLONE_NEWPID, CLONE_NEWNET,
    UNSHARE_EMPTY_MNTNS = 0x10_0000);
static NAMESPACES: Flags = flags!("CLONE_NEW", general: CLONE_NEWTIME, CLONE_NEWNS, CLONE_NEWCGROUP, CLONE_NEWUTS, CLONE_NEWIPC, CLONE_NEWUSER,
    CLONE_NEWPID, CLONE_NEWNET);
static NAMESPACE_TYPES: Flags = flags!("???_NS", general: TIME_NS = 0x80, MNT_NS = 0x2_0000, CGROUP_NS = 0x200_0000,
    UTS_NS = 0x400_0000, IPC_NS = 0x800_0000, USER_NS = 0x1000_0000, PID_NS = 0x2000_0000, NET_NS = 0x4000_0000);
static NAMESPACE_REQUEST: Type = structure!("": uint("size"), padding(4), hex("ns_id", U64), flags("ns_type", &NAMESPACE_TYPES), padding(4),
    hex("user_ns_id", U64));

const CHILD_TID: u32 = CLONE_CHILD_SETTID | CLONE_CHILD_CLEARTID;

/// Whether the first argument has any of `FLAGS`.
fn asks<const FLAGS: u32>(call: &ArgumentReader, _: Scope) -> bool {
    call.args[0] as u32 & FLAGS != 0
}

/// Whether the structure's first member has any of `FLAGS`.
fn has<const FLAGS: u32>(reader: &ArgumentReader, args: Scope) -> bool {
    reader.number_in(args.parent, U32) as u32 & FLAGS != 0
}

/// The pointer through which `clone` writes a tid or a pidfd. It is garbage unless a flag asks for
/// one of them.
static PARENT_TID: Custom = Custom {
    width: Some(ULong),
    plan: |compiler, frame| {
        let asked = compiler.duplicate(0);
        compiler.apply(op::AND, asked, (CLONE_PARENT_SETTID | CLONE_PIDFD).into());
        compiler.unless(op::JUMP_IF_EQUAL, asked, 0, |compiler| {
            compiler.pointer(Flow::Out, Pointee::One(&INT), frame)
        });
    },
    decode: |reader, field, scope| reader.pointer(field, Flow::OutIfAny, Pointee::One(&INT), scope),
    yields: &[&int("")],
};

/// Whether `set_tid` points to a valid list: one tid for each of at most 32 nested pid namespaces.
fn lists_ids(reader: &ArgumentReader, args: Scope) -> bool {
    reader.number(args, U64) != 0 && (1..=32).contains(&reader.member(args, "set_tid_size"))
}

fn has_cgroup(reader: &ArgumentReader, args: Scope) -> bool {
    reader.member(args, "flags") & CLONE_INTO_CGROUP != 0 && reader.number(args, U64) >> 31 == 0
}

static CLONE_ARGS: Type = structure!("clone_args":
    flags_in("flags", U64, &CLONE3),
    number("pidfd", U64, Notation::Address).when(has::<CLONE_PIDFD>),
    number("child_tid", U64, Notation::Address).when(has::<CHILD_TID>),
    number("parent_tid", U64, Notation::Address).when(has::<CLONE_PARENT_SETTID>),
    number("exit_signal", U64, Notation::Signal),
    number("stack", U64, Notation::Address),
    number("stack_size", U64, Notation::Offset),
    number("tls", U64, Notation::Address).when(has::<CLONE_SETTLS>),
    along("set_tid", Pointee::Array(&INT, Len::Member("set_tid_size"))).text_only().when(lists_ids).at(64, 64),
    address64("set_tid").text_only().at(64, 64).when(|reader, args| reader.number(args, U64) != 0 && !lists_ids(reader, args)),
    address64("set_tid").json_only().unless_zero().at(64, 64),
    uint64("set_tid_size").unless_zero(),
    uint64("cgroup").when(|reader, args| !has_cgroup(reader, args) && reader.number(args, U64) != 0),
    fd("cgroup").at(80, 80).when(has_cgroup),
    padding(4),
);

/// The values that `clone3` writes through pointers in `clone_args`. Each comes with the flag that
/// asks for it and the offset of its pointer.
static WRITTEN: [(u32, usize, Field); 2] = [
    (CLONE_PIDFD, 8, output("pidfd", &FD)),
    (CLONE_PARENT_SETTID, 24, output("parent_tid", &INT)),
];
static CLONED_NAME: Field = field("cloned", structure!("": WRITTEN[0].2, WRITTEN[1].2)).outcome();
static CLONED: Custom = Custom {
    width: None,
    plan: |compiler, _| {
        for (_, offset, written) in &WRITTEN {
            compiler.during(Flow::Out, |compiler| {
                compiler.value(
                    &written.ty,
                    PlanPosition::Memory {
                        base: 0,
                        parent: 0,
                        offset: *offset,
                        siblings: &[],
                    },
                );
            });
        }
    },
    decode: |reader, _, _| {
        let args = reader.some(reader.args[0], 32).unwrap_or_default();
        let flags = reader.number_in(args, U32) as u32;
        if reader.success().is_some_and(|child| child > 0)
            && flags & (CLONE_PIDFD | CLONE_PARENT_SETTID) != 0
        {
            reader.group(&CLONED_NAME.name, Group::Struct, |reader| {
                for (_, offset, written) in WRITTEN.iter().filter(|written| flags & written.0 != 0)
                {
                    reader.value_in(written, args.skip(*offset));
                }
            });
        }
    },
    yields: &[&CLONED_NAME],
};

static WAIT: Flags = flags!("W", general: WNOHANG, WEXITED, WSTOPPED, WCONTINUED, WNOWAIT, __WCLONE, __WALL, __WNOTHREAD);
static ID_TYPES: Choices = choices!("P_", general: P_ALL, P_PID, P_PGID, P_PIDFD);
static WSTATUS: Field = pointer(
    "wstatus",
    Flow::OutIfAny,
    Pointee::One(&Type::Number(U32, Notation::WaitStatus)),
);

const fn counter(key: &'static str) -> Field {
    size(key).verbose()
}

static RUSAGE: Type = structure!("rusage": field("ru_utime", TIMEVAL), field("ru_stime", TIMEVAL), counter("ru_maxrss"),
    counter("ru_ixrss"), counter("ru_idrss"), counter("ru_isrss"), counter("ru_minflt"), counter("ru_majflt"), counter("ru_nswap"),
    counter("ru_inblock"), counter("ru_oublock"), counter("ru_msgsnd"), counter("ru_msgrcv"), counter("ru_nsignals"),
    counter("ru_nvcsw"), counter("ru_nivcsw"));
static WHO: Choices =
    choices!("RUSAGE_", general: RUSAGE_SELF, RUSAGE_CHILDREN, RUSAGE_BOTH, RUSAGE_THREAD);

const fn ticks(key: &'static str) -> Field {
    number(key, ULong, Notation::Ticks)
}

static TMS: Type = structure!("tms": ticks("tms_utime"), ticks("tms_stime"), ticks("tms_cutime"), ticks("tms_cstime"));

static RESOURCE: Field = choice(
    "resource",
    &choices!("RLIMIT_", general: RLIMIT_CPU, RLIMIT_FSIZE, RLIMIT_DATA, RLIMIT_STACK,
    RLIMIT_CORE, RLIMIT_RSS, RLIMIT_NPROC, RLIMIT_NOFILE, RLIMIT_MEMLOCK, RLIMIT_AS, RLIMIT_LOCKS, RLIMIT_SIGPENDING,
    RLIMIT_MSGQUEUE, RLIMIT_NICE, RLIMIT_RTPRIO, RLIMIT_RTTIME),
);
const LIMIT64: Notation = Notation::Limit(&"RLIM64_INFINITY");
const LIMIT32: Notation = Notation::Limit(&"RLIM_INFINITY");
static RLIMIT64: Type =
    structure!("rlimit64": number("rlim_cur", U64, LIMIT64), number("rlim_max", U64, LIMIT64));
static RLIMIT: Type = Type::ByAbi(&[
    RLIMIT64,
    structure!("rlimit": number("rlim_cur", Id, LIMIT32), number("rlim_max", Id, LIMIT32)),
    RLIMIT64,
]);

static PERSONAS: Flags = flags!("PER_", general: PER_LINUX & 0xff = 0, PER_BSD & 0xff = 6, PER_LINUX32 & 0xff = 8, PER_RISCOS & 0xff = 12,
    PER_OSF4 & 0xff = 15, PER_HPUX & 0xff = 16, UNAME26 = 0x2_0000,
    ADDR_NO_RANDOMIZE = 0x4_0000, FDPIC_FUNCPTRS = 0x8_0000, MMAP_PAGE_ZERO = 0x10_0000, ADDR_COMPAT_LAYOUT = 0x20_0000,
    READ_IMPLIES_EXEC = 0x40_0000, ADDR_LIMIT_32BIT = 0x80_0000, SHORT_INODE = 0x100_0000, WHOLE_SECONDS = 0x200_0000,
    STICKY_TIMEOUTS = 0x400_0000, ADDR_LIMIT_3GB = 0x800_0000);
static COMPARED: Choices = choices!("KCMP_", general: KCMP_FILE = 0, KCMP_VM = 1, KCMP_FILES = 2, KCMP_FS = 3, KCMP_SIGHAND = 4,
    KCMP_IO = 5, KCMP_SYSVSEM = 6, KCMP_EPOLL_TFD = 7);
static PIDFD: Flags = flags!("PIDFD_", general: PIDFD_NONBLOCK = O_NONBLOCK, PIDFD_THREAD = O_EXCL, PIDFD_AUTOKILL = O_TRUNC);

#[rustfmt::skip]
pub static CALLS: &[SyscallRow] = &[
    call("fork", PROCESS, &[]).marked(SPAWNS),
    call("vfork", PROCESS, &[]).marked(SPAWNS),
    call("clone", PROCESS, &[
        address("stack").label("child_stack=").at(1, 1),
        flags_in("flags", ULong, &CLONE).label("flags=").at(0, 0),
        custom("parent_tid", &PARENT_TID).label("parent_tid=").at(2, 2).when(asks::<{ CLONE_PARENT_SETTID | CLONE_PIDFD }>),
        address("tls").label("tls=").at_each([4, 3, 3]).when(asks::<CLONE_SETTLS>),
        address("child_tid").label("child_tidptr=").at_each([3, 4, 4]).when(asks::<CHILD_TID>),
    ]).marked(SPAWNS),
    call("clone3", PROCESS, &[growing("cl_args", Flow::In, &CLONE_ARGS, Len::Arg(1), 64), custom("", &CLONED), size("size")]).marked(SPAWNS),
    call("unshare", 0, &[flags_in("flags", ULong, &UNSHARE)]),
    call("setns", DESC, &[fd("fd"), flags("nstype", &NAMESPACES)]),
    call("listns", 0, &[growing("req", Flow::In, &NAMESPACE_REQUEST, Len::Own(0), 32).flattened(), array_out("ids", &Type::Number(U64, Notation::Offset), Len::Result), size("count"), no_flags("flags")]),
    call("exit", PROCESS, &[int("status")]).marked(plan_flag::LEAVES),
    call("exit_group", PROCESS, &[int("status")]).marked(plan_flag::LEAVES),
    call("wait4", PROCESS, &[int("pid"), WSTATUS, flags("options", &WAIT), pointer("rusage", Flow::OutIfAny, Pointee::One(&RUSAGE))]),
    call("waitpid", PROCESS, &[int("pid"), WSTATUS, flags("options", &WAIT)]),
    call("waitid", PROCESS, &[choice("idtype", &ID_TYPES), switch!(Len::Int(0), u32::MAX; [3] => [fd("fd")], _ => [int("id")]), output("info", &SIGINFO).at(2, 2), flags("options", &WAIT), output("rusage", &RUSAGE)]),
    call("getpid", PURE, &[]),
    call("getppid", PURE, &[]),
    call("gettid", PURE, &[]),
    call("getpgrp", PURE, &[]),
    call("getpgid", 0, &[int("pid")]),
    call("setpgid", 0, &[int("pid"), int("pgid")]),
    call("getsid", 0, &[int("pid")]),
    call("setsid", 0, &[]),
    call("pidfd_open", DESC, &[int("pid"), flags("flags", &PIDFD)]).opens(),
    call("pidfd_getfd", DESC, &[fd("fd"), copied_fd("targetfd"), no_flags("flags")]).opens(),
    call("kcmp", 0, &[int("pid"), int("pid2"), choice("cmd", &COMPARED), switch!(Len::Int(2), u32::MAX;
        [0] => [fd_of::<0>("idx1"), fd_of::<1>("idx2")],
        [1, 2, 3, 4, 5, 6] => [],
        [7] => [fd_of::<0>("idx1"), rare_in(&structure!("kcmp_epoll_slot": fd_of::<1>("efd"), uint("tfd"), uint("toff")))],
        _ => [hex("arg3", ULong), hex("arg4", ULong)],
    )]),
    call("personality", 0, &[switch!(Len::Int(0), u32::MAX; [u32::MAX] => [no_flags("persona")], _ => [flags("persona", &PERSONAS)])]).returns(Returns::Members(&PERSONAS)),
    call("getrusage", 0, &[choice("who", &WHO), output("rusage", &RUSAGE)]),
    call("times", 0, &[output("tms", &TMS)]).returns(Returns::Number(Notation::Unsigned)),
    call("getrlimit", 0, &[RESOURCE, output("old_limit", &RLIMIT)]),
    call("ugetrlimit", 0, &[RESOURCE, output("old_limit", &RLIMIT)]),
    call("setrlimit", 0, &[RESOURCE, input("new_limit", &RLIMIT)]),
    call("prlimit64", 0, &[int("pid"), RESOURCE, input("new_limit", &RLIMIT64), output("old_limit", &RLIMIT64)]),
];
