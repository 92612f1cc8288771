//! `siginfo_t`. The signal number and `si_code` together select the member of its union.

use libc::{
    SI_SIGIO, SI_TIMER, SI_TKILL, SI_USER, SIGBUS, SIGCHLD, SIGFPE, SIGILL, SIGIO, SIGSEGV, SIGSYS,
    SIGTRAP,
};

use super::{numbers::numbers, vocabulary::*};

macro_rules! codes {
    ($($constants:tt)*) => {
        &choice("si_code", &choices!(Unknown::Hex, general:
            SI_USER, SI_KERNEL, SI_QUEUE, SI_TIMER, SI_MESGQ, SI_ASYNCIO, SI_SIGIO, SI_TKILL, SI_DETHREAD, SI_ASYNCNL,
            $($constants)*
        ))
    };
}

static ANY_CODE: &Field = codes!();
static CODES: [(i32, &Field); 8] = [
    (
        SIGCHLD,
        codes!(
            CLD_EXITED,
            CLD_KILLED,
            CLD_DUMPED,
            CLD_TRAPPED,
            CLD_STOPPED,
            CLD_CONTINUED
        ),
    ),
    (
        SIGSEGV,
        codes!(
            SEGV_MAPERR,
            SEGV_ACCERR,
            SEGV_BNDERR,
            SEGV_PKUERR,
            SEGV_ACCADI,
            SEGV_ADIDERR,
            SEGV_ADIPERR,
            SEGV_MTEAERR,
            SEGV_MTESERR,
            SEGV_CPERR
        ),
    ),
    (
        SIGBUS,
        codes!(
            BUS_ADRALN,
            BUS_ADRERR,
            BUS_OBJERR,
            BUS_MCEERR_AR,
            BUS_MCEERR_AO
        ),
    ),
    (
        SIGILL,
        codes!(
            ILL_ILLOPC,
            ILL_ILLOPN,
            ILL_ILLADR,
            ILL_ILLTRP,
            ILL_PRVOPC,
            ILL_PRVREG,
            ILL_COPROC,
            ILL_BADSTK,
            ILL_BADIADDR
        ),
    ),
    (
        SIGFPE,
        codes!(
            FPE_INTDIV,
            FPE_INTOVF,
            FPE_FLTDIV,
            FPE_FLTOVF,
            FPE_FLTUND,
            FPE_FLTRES,
            FPE_FLTINV,
            FPE_FLTSUB,
            FPE_FLTUNK,
            FPE_CONDTRAP
        ),
    ),
    (
        SIGTRAP,
        codes!(
            TRAP_BRKPT,
            TRAP_TRACE,
            TRAP_BRANCH,
            TRAP_HWBKPT,
            TRAP_UNK,
            TRAP_PERF
        ),
    ),
    (
        SIGIO,
        codes!(POLL_IN, POLL_OUT, POLL_MSG, POLL_ERR, POLL_PRI, POLL_HUP),
    ),
    (SIGSYS, codes!(SYS_SECCOMP, SYS_USER_DISPATCH)),
];

pub static AUDIT_ARCHES: Choices = choices!("AUDIT_ARCH_", ptrace: AUDIT_ARCH_X86_64, AUDIT_ARCH_I386, AUDIT_ARCH_AARCH64, AUDIT_ARCH_ARM);

static SIGNO: Field = signal("si_signo");
static ERRNO: Field = number("si_errno", U32, Notation::Errno)
    .at(4, 4)
    .unless_zero();
static SENDER: [Field; 2] = place([int("si_pid").at(16, 12), integer("si_uid", Id)]);
static VALUE: [Field; 2] = [int("si_int").at(24, 20), address("si_ptr").at(24, 20)];
static TIMER: [Field; 2] = place([
    number("si_timerid", U32, Notation::Offset).at(16, 12),
    int("si_overrun"),
]);
static EXITED: Field = int("si_status").at(24, 20);
static KILLED: [Field; 2] = [
    signal("si_status").at(24, 20).text_only(),
    int("si_status").at(24, 20).json_only(),
];
static TIMES: [Field; 2] = place([
    number("si_utime", ULong, Notation::Ticks).at(32, 24),
    number("si_stime", ULong, Notation::Ticks),
]);
static FAULT: Field = address("si_addr").at(16, 12);
static POLL: [Field; 2] = place([long("si_band").at(16, 12), int("si_fd")]);
/// The syscall number of a `SIGSYS`. Text shows its name in the ABI that `si_arch` gives.
static CALL: Custom = Custom {
    width: None,
    plan: no_plan,
    decode: |reader, field, scope| {
        static PARTS: [Field; 2] = [
            int("").label("si_syscall=__NR_").text_only(),
            int("si_syscall").json_only(),
        ];
        let abi = match AUDIT_ARCHES.name(reader.member(scope, "si_arch")) {
            Some("AUDIT_ARCH_X86_64") => Some(Abi::X86_64),
            Some("AUDIT_ARCH_I386") => Some(Abi::I386),
            Some("AUDIT_ARCH_AARCH64") => Some(Abi::Aarch64),
            _ => None,
        };
        let number = reader.number(scope, U32) as u32;
        match abi.and_then(|abi| numbers(abi).into_iter().find(|call| call.0 == number)) {
            Some((_, name)) => {
                reader.push(&PARTS[0].name, Value::Word(name));
                reader.value(&PARTS[1], &INT, scope);
            }
            None => reader.value(field, &INT, scope),
        }
    },
    yields: &[],
};
static SYSTEM: [Field; 3] = place([
    address("si_call_addr").at(16, 12),
    field("si_syscall", Type::Shown(&INT, &CALL)),
    choice_in("si_arch", U32, &AUDIT_ARCHES),
]);

static MEMBERS: Custom = Custom {
    width: None,
    plan: no_plan,
    decode: members,
    yields: &[
        &SIGNO, ANY_CODE, &ERRNO, &SENDER[0], &SENDER[1], &VALUE[0], &VALUE[1], &TIMER[0],
        &TIMER[1], &EXITED, &TIMES[0], &TIMES[1], &FAULT, &POLL[0], &POLL[1], &SYSTEM[0],
        &SYSTEM[1], &SYSTEM[2],
    ],
};

/// A `siginfo_t`. The kernel uses only the first 48 of its 128 bytes.
pub static SIGINFO: Type = structure!("": custom("", &MEMBERS), padding(48));
pub static SIGINFO_FIELD: Field = field("siginfo", SIGINFO);

fn members(reader: &mut ArgumentReader, _: &'static Field, scope: Scope) {
    let info = scope.parent;
    let (signal, code) = (
        reader.number_in(info, I32) as i32,
        reader.number_in(info.skip(8), I32) as i32,
    );
    if signal == 0 {
        return;
    }
    let has_value = reader.number_in(info.skip(VALUE[1].offset_on(reader.abi)), ULong) != 0;
    let value: &[Field] = if has_value { &VALUE } else { &[] };
    let one = std::slice::from_ref;
    let parts: [&[Field]; 3] = match (code, signal) {
        (SI_USER | SI_TKILL, _) => [&SENDER, &[], &[]],
        (SI_TIMER, _) => [&TIMER, &VALUE, &[]],
        (SI_SIGIO, _) | (1..=6, SIGIO) => [&POLL, &[], &[]],
        (..0, _) => [&SENDER, value, &[]],
        (libc::CLD_EXITED, SIGCHLD) => [&SENDER, one(&EXITED), &TIMES],
        (_, SIGCHLD) => [&SENDER, &KILLED, &TIMES],
        (_, SIGSEGV | SIGBUS | SIGILL | SIGFPE | SIGTRAP) => [one(&FAULT), &[], &[]],
        (_, SIGSYS) => [&SYSTEM, &[], &[]],
        _ if reader.number_in(info.skip(SENDER[0].offset_on(reader.abi)), U64) != 0 => {
            [&SENDER, value, &[]]
        }
        _ => [value, &[], &[]],
    };
    reader.value_in(&SIGNO, info);
    reader.value_in(
        CODES
            .iter()
            .find(|codes| codes.0 == signal)
            .map_or(ANY_CODE, |codes| codes.1),
        info.skip(8),
    );
    reader.members(one(&ERRNO), info);
    parts
        .into_iter()
        .for_each(|part| reader.members(part, info));
}
