//! Sending, handling and blocking signals.

use rtrace_ebpf::plan::plan_flag;

use rtrace_ebpf::{piece::kind, plan::register};

use super::{
    siginfo::SIGINFO,
    time::{TIMESPEC, TIMESPEC64},
    vocabulary::*,
};

pub static SIGSET: Type = Type::Number(U64, Notation::SignalSet);
static OLD_SIGSET: Type = Type::Number(U32, Notation::SignalSet);

static HANDLERS: Choices =
    choices!(Unknown::Hex, general: SIG_DFL = 0, SIG_IGN = 1, SIG_ERR = -1_i64);
static ACTION: Flags = flags!("SA_", general: SA_RESTORER = 0x400_0000, SA_ONSTACK, SA_RESTART, SA_INTERRUPT = 0x2000_0000,
    SA_NODEFER, SA_RESETHAND, SA_SIGINFO, SA_NOCLDSTOP, SA_NOCLDWAIT, SA_UNSUPPORTED, SA_EXPOSE_TAGBITS);
static HOW: Field = choice(
    "how",
    &choices!("SIG_", general: SIG_BLOCK, SIG_UNBLOCK, SIG_SETMASK),
);

const HANDLER: Field = choice_in("sa_handler", ULong, &HANDLERS);
const FLAGS: Field = flags_in("sa_flags", ULong, &ACTION);
const RESTORER: Field = address("sa_restorer")
    .when(|reader, action| reader.member(action, "sa_flags") & 0x400_0000 != 0);
static SIGACTION: Type =
    structure!("": HANDLER, FLAGS, RESTORER, field("sa_mask", SIGSET); &["sa_handler", "sa_mask"]);
static OLD_SIGACTION: Type = structure!("": HANDLER, field("sa_mask", OLD_SIGSET), FLAGS, RESTORER);

static STACK: Type = structure!("sigaltstack": address("ss_sp"),
    flags("ss_flags", &flags!("SS_", general: SS_ONSTACK, SS_DISABLE, SS_AUTODISARM)), size("ss_size"));
static SIGNALFD: Flags =
    flags!("SFD_", general: SFD_CLOEXEC = O_CLOEXEC, SFD_NONBLOCK = O_NONBLOCK);
static PIDFD: Flags = flags!("PIDFD_SIGNAL_", general: PIDFD_SIGNAL_THREAD = 1, PIDFD_SIGNAL_THREAD_GROUP = 2, PIDFD_SIGNAL_PROCESS_GROUP = 4);

static FRAME: Field = field("frame", structure!("": field("mask", SIGSET)));
static OLD_FRAME: Field = field("frame", structure!("": field("mask", OLD_SIGSET)));

/// The signal mask that `sigreturn` restores, read from the signal frame on the stack.
const fn restored<const OLD: bool>() -> Custom {
    static YIELDS: [&Field; 1] = [&FRAME];
    Custom {
        width: None,
        plan: |compiler, _| {
            // The offset from the stack pointer to `uc_sigmask`, or to `oldmask` in the older
            // frame.
            let offset = if OLD {
                80
            } else {
                [296, 248, 168][compiler.abi as usize]
            };
            compiler.during(Flow::In, |compiler| {
                let mask = compiler.sum(register::SP, offset);
                compiler.copy_fixed(mask, if OLD { 4 } else { 8 });
            });
        },
        decode: |reader, _, _| match reader.memory.only(kind::BYTES) {
            Some(piece) => reader.value_in(if OLD { &OLD_FRAME } else { &FRAME }, piece.span),
            None => reader.push(&FRAME.name, Value::Unreadable(0)),
        },
        yields: &YIELDS,
    }
}
static RESTORED: Custom = restored::<false>();
static OLD_RESTORED: Custom = restored::<true>();

const SIG: Field = signal("sig");
pub const SIGSETSIZE: Field = size("sigsetsize");

/// A signal set whose size is the argument `SIZE`. The kernel accepts only a size of 8, so with any
/// other the address is shown.
pub const fn sized_set<const SIZE: usize>(key: &'static str) -> Field {
    input(key, &SIGSET).followed_if(|call, _| call.args[SIZE] == 8)
}

const fn timed_wait(time: &'static Type) -> [Field; 4] {
    [
        sized_set::<3>("set"),
        output("info", &SIGINFO),
        input("timeout", time),
        SIGSETSIZE,
    ]
}

#[rustfmt::skip]
pub static CALLS: &[SyscallRow] = &[
    call("rt_sigaction", SIGNAL, &[SIG, input("act", &SIGACTION), output("oldact", &SIGACTION), SIGSETSIZE]),
    call("sigaction", SIGNAL, &[SIG, input("act", &OLD_SIGACTION), output("oldact", &OLD_SIGACTION)]),
    call("signal", SIGNAL, &[SIG, choice_in("handler", ULong, &HANDLERS)]).returns(Returns::Number(Notation::Address)),
    call("rt_sigprocmask", SIGNAL, &[HOW, sized_set::<3>("set"), output("oldset", &SIGSET), SIGSETSIZE]),
    call("sigprocmask", SIGNAL, &[HOW, input("set", &OLD_SIGSET), output("oldset", &OLD_SIGSET)]),
    call("sgetmask", SIGNAL, &[]).returns(Returns::Number(Notation::Offset)),
    call("ssetmask", SIGNAL, &[field("set", OLD_SIGSET)]).returns(Returns::Number(Notation::Offset)),
    call("rt_sigpending", SIGNAL, &[sized_out("set", &SIGSET, Len::Arg(1)), SIGSETSIZE]),
    call("sigpending", SIGNAL, &[output("set", &OLD_SIGSET)]),
    call("rt_sigsuspend", SIGNAL, &[sized_set::<1>("mask"), SIGSETSIZE]),
    call("sigsuspend", SIGNAL, &[field("mask", OLD_SIGSET).at(2, 2)]),
    call("pause", SIGNAL, &[]),
    call("rt_sigtimedwait", SIGNAL, &timed_wait(&TIMESPEC)).returns(Returns::Signal),
    call("rt_sigtimedwait_time64", SIGNAL, &timed_wait(&TIMESPEC64)).returns(Returns::Signal),
    call("rt_sigreturn", SIGNAL, &[custom("", &RESTORED)]).returns(Returns::Number(Notation::Unsigned)).marked(plan_flag::LEAVES),
    call("sigreturn", SIGNAL, &[custom("", &OLD_RESTORED)]).returns(Returns::Number(Notation::Unsigned)).marked(plan_flag::LEAVES),
    call("restart_syscall", 0, &[]),
    call("sigaltstack", SIGNAL, &[input("ss", &STACK), output("old_ss", &STACK)]),
    call("signalfd", DESC | SIGNAL, &[fd("fd"), sized_set::<2>("mask"), SIGSETSIZE]).opens(),
    call("signalfd4", DESC | SIGNAL, &[fd("fd"), sized_set::<2>("mask"), SIGSETSIZE, flags("flags", &SIGNALFD)]).opens(),
    call("kill", SIGNAL | PROCESS, &[int("pid"), SIG]),
    call("tkill", SIGNAL | PROCESS, &[int("tid"), SIG]),
    call("tgkill", SIGNAL | PROCESS, &[int("tgid"), int("tid"), SIG]),
    call("rt_sigqueueinfo", SIGNAL | PROCESS, &[int("tgid"), SIG, input("info", &SIGINFO)]),
    call("rt_tgsigqueueinfo", SIGNAL | PROCESS, &[int("tgid"), int("tid"), SIG, input("info", &SIGINFO)]),
    call("pidfd_send_signal", DESC | SIGNAL | PROCESS, &[fd("fd"), SIG, input("info", &SIGINFO), flags("flags", &PIDFD)]),
];
