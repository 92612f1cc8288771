//! Clocks, sleeps and timers.
//!
//! i386 has most of these syscalls twice: with seconds in a 32-bit `long`, and in 64 bits.

use linux_raw_sys::general::{UTIME_NOW, UTIME_OMIT};

use super::vocabulary::*;

/// Declares a member of size zero that shows the date which two other members hold, as a remark.
macro_rules! date_of {
    ($seconds:literal, $fraction:literal, $digits:literal) => {{
        static DATE: Custom = Custom {
            width: None,
            plan: no_plan,
            decode: |reader, _, scope| {
                super::time::push_date(reader, scope, $seconds, $fraction, $digits)
            },
            yields: &[],
        };
        custom("", &DATE)
    }};
}

/// Declares a structure of `tv_sec` and a fraction, followed by its date as a remark.
macro_rules! dated {
    ($time:expr, $fraction:literal, $digits:literal) => {{
        static TIME: Type = $time;
        static DATED: Custom = Custom {
            width: None,
            plan: no_plan,
            decode: |reader, field, scope| {
                super::time::push_dated(reader, field, &TIME, scope, $fraction, $digits)
            },
            yields: &[&field("", TIME)],
        };
        Type::Shown(&TIME, &DATED)
    }};
}
pub(super) use date_of;
pub(super) use dated;

pub fn push_date(
    reader: &mut ArgumentReader,
    scope: Scope,
    seconds: &str,
    fraction: &str,
    digits: u8,
) {
    // An empty key means no fraction. Looking it up would find a remark, whose key is empty too.
    let fraction = (if fraction.is_empty() {
        0
    } else {
        reader.member(scope, fraction)
    })
    .try_into()
    .unwrap_or(u32::MAX);
    reader.push(
        &Name::NONE,
        Value::Date {
            seconds: reader.member(scope, seconds) as i64,
            fraction,
            digits,
        },
    );
}

pub fn push_dated(
    reader: &mut ArgumentReader,
    field: &'static Field,
    time: &'static Type,
    scope: Scope,
    fraction: &str,
    digits: u8,
) {
    static IN_JSON: Field = ELEMENT.json_only();
    static IN_TEXT: Field = ELEMENT.text_only();
    let Type::Struct(structure) = time else {
        return;
    };
    let members = Scope {
        siblings: structure.fields,
        ..Scope::memory(scope.span())
    };
    match u32::try_from(reader.member(members, fraction)) {
        Ok(special @ (UTIME_NOW | UTIME_OMIT)) if field.name.key.is_empty() => {
            reader.push(
                &IN_TEXT.name,
                Value::Word(if special == UTIME_NOW {
                    "UTIME_NOW"
                } else {
                    "UTIME_OMIT"
                }),
            );
            reader.value(&IN_JSON, time, scope);
        }
        _ => {
            reader.value(field, time, scope);
            push_date(reader, members, "tv_sec", fraction, digits);
        }
    }
}

pub static TIMESPEC: Type = structure!("__kernel_old_timespec": long("tv_sec"), size("tv_nsec"));
pub static TIMESPEC64: Type =
    structure!("__kernel_timespec": int64("tv_sec"), size("tv_nsec"), padding(0).at(16, 16));
pub static TIMEVAL: Type = structure!("__kernel_old_timeval": long("tv_sec"), size("tv_usec"));
pub static FILE_TIME: Type = dated!(TIMESPEC, "tv_nsec", 9);
pub static FILE_TIME64: Type = dated!(TIMESPEC64, "tv_nsec", 9);
pub static DATED_TIMEVAL: Type = dated!(TIMEVAL, "tv_usec", 6);
pub static UTIMBUF: Type = structure!("utimbuf": long("actime"), date_of!("actime", "", 0), long("modtime"), date_of!("modtime", "", 0));

static ITIMERVAL: Type = structure!("": field("it_interval", TIMEVAL), field("it_value", TIMEVAL));
static ITIMERSPEC: Type =
    structure!("": field("it_interval", TIMESPEC), field("it_value", TIMESPEC));
static ITIMERSPEC64: Type = structure!("__kernel_itimerspec": field("it_interval", TIMESPEC64), field("it_value", TIMESPEC64));
static TIMEZONE: Type = structure!("timezone": int("tz_minuteswest"), int("tz_dsttime"));
static SECONDS: Type = Type::Number(Long, Notation::Seconds);

pub static CLOCKS: Choices = choices!("CLOCK_", general: CLOCK_REALTIME, CLOCK_MONOTONIC, CLOCK_PROCESS_CPUTIME_ID,
    CLOCK_THREAD_CPUTIME_ID, CLOCK_MONOTONIC_RAW, CLOCK_REALTIME_COARSE, CLOCK_MONOTONIC_COARSE, CLOCK_BOOTTIME,
    CLOCK_REALTIME_ALARM, CLOCK_BOOTTIME_ALARM, CLOCK_SGI_CYCLE, CLOCK_TAI, CLOCK_AUX = 16);
static ITIMERS: Choices = choices!("ITIMER_", general: ITIMER_REAL, ITIMER_VIRTUAL, ITIMER_PROF);
static TIMER: Flags = flags!("TIMER_", general: TIMER_ABSTIME);
static TIMERFD: Flags =
    flags!("TFD_", general: TFD_TIMER_ABSTIME, TFD_TIMER_CANCEL_ON_SET, TFD_CLOEXEC, TFD_NONBLOCK);

static NOTIFY: Choices =
    choices!("SIGEV_", general: SIGEV_SIGNAL, SIGEV_NONE, SIGEV_THREAD, SIGEV_THREAD_ID);
pub static SIGEVENT: Type = structure!("":
    field("sigev_value", structure!("": int("sival_int"), address("sival_ptr").at(0, 0))).unless_zero(),
    signal("sigev_signo"),
    choice("sigev_notify", &NOTIFY),
    int("sigev_notify_thread_id").when(|reader, event| reader.member(event, "sigev_notify") == 4),
);

static ADJUST: Flags = flags!("ADJ_", general: ADJ_OFFSET_SS_READ = 0xa001, ADJ_OFFSET_SINGLESHOT = 0x8001, ADJ_OFFSET = 1,
    ADJ_FREQUENCY = 2, ADJ_MAXERROR = 4, ADJ_ESTERROR = 8, ADJ_STATUS = 0x10, ADJ_TIMECONST = 0x20, ADJ_TAI = 0x80,
    ADJ_SETOFFSET = 0x100, ADJ_MICRO = 0x1000, ADJ_NANO = 0x2000, ADJ_TICK = 0x4000);
static DISCIPLINE: Flags = flags!("STA_", general: STA_PLL = 1, STA_PPSFREQ = 2, STA_PPSTIME = 4, STA_FLL = 8, STA_INS = 0x10,
    STA_DEL = 0x20, STA_UNSYNC = 0x40, STA_FREQHOLD = 0x80, STA_PPSSIGNAL = 0x100, STA_PPSJITTER = 0x200, STA_PPSWANDER = 0x400,
    STA_PPSERROR = 0x800, STA_CLOCKERR = 0x1000, STA_NANO = 0x2000, STA_MODE = 0x4000, STA_CLK = 0x8000);
static STATES: Choices = choices!("TIME_", general: TIME_OK = 0, TIME_INS = 1, TIME_DEL = 2, TIME_OOP = 3, TIME_WAIT = 4, TIME_ERROR = 5);

macro_rules! timex {
    ($long:expr, $pad:literal) => {
        structure!("": flags("modes", &ADJUST), padding($pad), integer("offset", $long), integer("freq", $long),
            integer("maxerror", $long), integer("esterror", $long), flags("status", &DISCIPLINE), padding($pad),
            integer("constant", $long), integer("precision", $long), integer("tolerance", $long),
            field("time", structure!("": integer("tv_sec", $long), integer("tv_usec", $long))), integer("tick", $long),
            integer("ppsfreq", $long), integer("jitter", $long), int("shift"), padding($pad), integer("stabil", $long),
            integer("jitcnt", $long), integer("calcnt", $long), integer("errcnt", $long), integer("stbcnt", $long), int("tai"))
    };
}
static TIMEX: Field = output("timex", &timex!(Long, 0)).flattened();
static TIMEX64: Field = output("timex", &timex!(I64, 4)).flattened();

const CLOCK_ID: Field = choice("clockid", &CLOCKS);

const fn remaining(time: &'static Type) -> Field {
    pointer("rem", Flow::OutIfInterrupted, Pointee::One(time))
}

const fn sleep(time: &'static Type) -> [Field; 5] {
    [
        CLOCK_ID,
        flags("flags", &TIMER),
        input("duration", time),
        // The kernel does not write the remaining time if the sleep has `TIMER_ABSTIME`.
        remaining(time).when(|call, _| call.args[1] & 1 == 0),
        address("")
            .text_only()
            .at(3, 3)
            .when(|call, _| call.args[1] & 1 != 0),
    ]
}

const fn set_timer(timer: Field, set: &'static Flags, value: &'static Type) -> [Field; 4] {
    [
        timer,
        flags("flags", set),
        input("new_value", value),
        output("old_value", value),
    ]
}

#[rustfmt::skip]
pub static CALLS: &[SyscallRow] = &[
    call("time", CLOCK, &[output("tloc", &SECONDS)]).returns(Returns::Also(Notation::Date)),
    call("stime", CLOCK, &[input("tloc", &SECONDS)]),
    call("gettimeofday", CLOCK, &[output("tp", &TIMEVAL), output("tz", &TIMEZONE).flattened()]),
    call("settimeofday", CLOCK, &[input("tp", &TIMEVAL), input("tz", &TIMEZONE).flattened()]),
    call("clock_gettime", CLOCK, &[CLOCK_ID, output("tp", &TIMESPEC)]),
    call("clock_gettime64", CLOCK, &[CLOCK_ID, output("tp", &TIMESPEC64)]),
    call("clock_settime", CLOCK, &[CLOCK_ID, input("tp", &TIMESPEC)]),
    call("clock_settime64", CLOCK, &[CLOCK_ID, input("tp", &TIMESPEC64)]),
    call("clock_getres", CLOCK, &[CLOCK_ID, output("tp", &TIMESPEC)]),
    call("clock_getres_time64", CLOCK, &[CLOCK_ID, output("tp", &TIMESPEC64)]),
    call("adjtimex", CLOCK, &[TIMEX]).returns(Returns::Choice(&STATES)),
    call("clock_adjtime", CLOCK, &[CLOCK_ID, TIMEX]).returns(Returns::Choice(&STATES)),
    call("clock_adjtime64", CLOCK, &[CLOCK_ID, TIMEX64]).returns(Returns::Choice(&STATES)),
    call("nanosleep", 0, &[input("duration", &TIMESPEC), remaining(&TIMESPEC)]),
    call("clock_nanosleep", 0, &sleep(&TIMESPEC)),
    call("clock_nanosleep_time64", 0, &sleep(&TIMESPEC64)),
    call("alarm", 0, &[uint("seconds")]),
    call("getitimer", 0, &[choice("which", &ITIMERS), output("old_value", &ITIMERVAL)]),
    call("setitimer", 0, &[choice("which", &ITIMERS), input("new_value", &ITIMERVAL), output("old_value", &ITIMERVAL)]),
    call("timer_create", 0, &[CLOCK_ID, input("sevp", &SIGEVENT).flattened(), output("timerid", &INT)]),
    call("timer_settime", 0, &set_timer(int("timerid"), &TIMER, &ITIMERSPEC)),
    call("timer_settime64", 0, &set_timer(int("timerid"), &TIMER, &ITIMERSPEC64)),
    call("timer_gettime", 0, &[int("timerid"), output("old_value", &ITIMERSPEC)]),
    call("timer_gettime64", 0, &[int("timerid"), output("old_value", &ITIMERSPEC64)]),
    call("timer_getoverrun", 0, &[int("timerid")]),
    call("timer_delete", 0, &[int("timerid")]),
    call("timerfd_create", DESC, &[CLOCK_ID, flags("flags", &TIMERFD)]).opens(),
    call("timerfd_settime", DESC, &set_timer(fd("fd"), &TIMERFD, &ITIMERSPEC)),
    call("timerfd_settime64", DESC, &set_timer(fd("fd"), &TIMERFD, &ITIMERSPEC64)),
    call("timerfd_gettime", DESC, &[fd("fd"), output("old_value", &ITIMERSPEC)]),
    call("timerfd_gettime64", DESC, &[fd("fd"), output("old_value", &ITIMERSPEC64)]),
];
