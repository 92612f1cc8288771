//! Scheduling: policies, priorities and CPUs.

use super::{
    time::{TIMESPEC, TIMESPEC64},
    vocabulary::*,
};

static POLICIES: Flags = flags!("SCHED_", general: SCHED_RESET_ON_FORK, SCHED_OTHER & 0xff = SCHED_NORMAL, SCHED_FIFO & 0xff,
    SCHED_RR & 0xff, SCHED_BATCH & 0xff, SCHED_IDLE & 0xff, SCHED_DEADLINE & 0xff, SCHED_EXT & 0xff);
static POLICY_NAMES: Choices = Choices {
    constants: POLICIES.constants,
    unknown: Unknown::Decimal,
};
static ATTR_FLAGS: Flags = flags!("SCHED_FLAG_", general: SCHED_FLAG_RESET_ON_FORK, SCHED_FLAG_RECLAIM, SCHED_FLAG_DL_OVERRUN,
    SCHED_FLAG_KEEP_POLICY, SCHED_FLAG_KEEP_PARAMS, SCHED_FLAG_UTIL_CLAMP_MIN, SCHED_FLAG_UTIL_CLAMP_MAX);

macro_rules! attributes {
    ($($more:expr),*) => {
        structure!("": uint("size"), flags("sched_policy", &POLICIES), flags_in("sched_flags", U64, &ATTR_FLAGS), int("sched_nice"),
            uint("sched_priority"), uint64("sched_runtime"), uint64("sched_deadline"), uint64("sched_period"), $($more),*)
    };
}

static PRIORITY_OF: Field = choice(
    "which",
    &choices!("PRIO_", general: PRIO_PROCESS, PRIO_PGRP, PRIO_USER),
);
static IO_PRIORITY_OF: Field = choice(
    "which",
    &choices!("IOPRIO_WHO_", general: IOPRIO_WHO_PROCESS = 1, IOPRIO_WHO_PGRP = 2, IOPRIO_WHO_USER = 3),
);

/// The most CPUs that a kernel can be built for, in bytes of a mask.
const MASK_BYTES: usize = 8192 / 8;

/// A set of CPUs: its length is the result if it is an output, and else the second argument.
const fn cpus<const OUT: bool>() -> Custom {
    const fn source(out: bool) -> (Flow, Len) {
        if out {
            (Flow::Out, Len::Result)
        } else {
            (Flow::In, Len::Int(1))
        }
    }
    static YIELDS: [&Field; 1] = [&array_in("", &UINT, Len::Result)];
    Custom {
        width: Some(ULong),
        plan: |compiler, frame| {
            compiler.during(source(OUT).0, |compiler| {
                let len = compiler.len(source(OUT).1, frame);
                compiler.copy(2, len, MASK_BYTES);
            });
        },
        decode: |reader, field, scope| {
            reader.follow(&field.name, source(OUT).0, reader.args[2], |reader| {
                let len = reader.len(source(OUT).1, scope).min(MASK_BYTES as u64);
                let mask = reader.whole(reader.args[2], len as usize)?;
                reader.set(&field.name, mask, usize::MAX, |_, cpu| {
                    Value::Number(cpu.into(), Notation::Unsigned)
                });
                Some(())
            });
        },
        yields: &YIELDS,
    }
}
static CPUS_IN: Custom = cpus::<false>();
static CPUS_OUT: Custom = cpus::<true>();

const PID: Field = int("pid");

#[rustfmt::skip]
pub static CALLS: &[SyscallRow] = &[
    call("sched_yield", 0, &[]),
    call("sched_setaffinity", 0, &[PID, uint("cpusetsize"), custom("cpus", &CPUS_IN)]),
    call("sched_getaffinity", 0, &[PID, uint("cpusetsize"), custom("cpus", &CPUS_OUT)]),
    call("getcpu", 0, &[output("cpu", &UINT), output("node", &UINT), address("argp")]),
    call("sched_setparam", 0, &[PID, input("priority", &INT)]),
    call("sched_getparam", 0, &[PID, output("priority", &INT)]),
    call("sched_setscheduler", 0, &[PID, flags("policy", &POLICIES), input("priority", &INT)]),
    call("sched_getscheduler", 0, &[PID]).returns(Returns::Choice(&POLICY_NAMES)),
    call("sched_get_priority_max", 0, &[flags("policy", &POLICIES)]),
    call("sched_get_priority_min", 0, &[flags("policy", &POLICIES)]),
    call("sched_rr_get_interval", 0, &[PID, output("tp", &TIMESPEC)]),
    call("sched_rr_get_interval_time64", 0, &[PID, output("tp", &TIMESPEC64)]),
    call("sched_setattr", 0, &[PID, input("attr", &attributes!()).flattened(), no_flags("flags")]),
    call("sched_getattr", 0, &[PID, sized_out("attr", &attributes!(uint("sched_util_min"), uint("sched_util_max")), Len::Int(2)).flattened(), uint("size"), no_flags("flags")]),
    call("nice", 0, &[int("inc")]),
    call("getpriority", 0, &[PRIORITY_OF, int("id")]),
    call("setpriority", 0, &[PRIORITY_OF, int("id"), int("priority")]),
    call("ioprio_get", 0, &[IO_PRIORITY_OF, int("id")]).returns(Returns::Also(Notation::IoPriority)),
    call("ioprio_set", 0, &[IO_PRIORITY_OF, int("id"), number("ioprio", U32, Notation::IoPriority)]),
];
