//! Scheduling: policies, priorities and CPUs.

use super::{
    time::{TIMESPEC, TIMESPEC64},
    vocabulary::*,
};

const POLICY: u32 = !linux_raw_sys::general::SCHED_RESET_ON_FORK;
static POLICIES: Flags = flags!("SCHED_", general: SCHED_RESET_ON_FORK, SCHED_OTHER & POLICY = SCHED_NORMAL, SCHED_FIFO & POLICY,
    SCHED_RR & POLICY, SCHED_BATCH & POLICY, SCHED_IDLE & POLICY, SCHED_DEADLINE & POLICY, SCHED_EXT & POLICY);

static ATTR_FLAGS: Flags = flags!("SCHED_FLAG_", general: SCHED_FLAG_RESET_ON_FORK, SCHED_FLAG_RECLAIM, SCHED_FLAG_DL_OVERRUN,
    SCHED_FLAG_KEEP_POLICY, SCHED_FLAG_KEEP_PARAMS, SCHED_FLAG_UTIL_CLAMP_MIN, SCHED_FLAG_UTIL_CLAMP_MAX);

/// Whether to show a member of `sched_attr`. The kernel ignores it on input if `sched_flags` has
/// `KEEP`.
fn is_set<const KEEP: u64>(reader: &ArgumentReader, attr: Scope) -> bool {
    reader.phase == CallPhase::Exit || reader.member(attr, "sched_flags") & KEEP == 0
}

const fn parameter(field: Field) -> Field {
    field.when(is_set::<0x10>)
}

static ATTRIBUTES: Type = structure!("": uint("size"), flags("sched_policy", &POLICIES).when(is_set::<8>), flags_in("sched_flags", U64, &ATTR_FLAGS),
    parameter(int("sched_nice")), parameter(uint("sched_priority")), parameter(uint64("sched_runtime")), parameter(uint64("sched_deadline")),
    parameter(uint64("sched_period")), uint("sched_util_min"), uint("sched_util_max"));
static PARAMETERS: Type = structure!("": int("sched_priority"));

/// A `sched_param`. JSON has only its one member, the priority.
const fn priority(flow: Flow, register: u16) -> [Field; 2] {
    [
        pointer("", flow, Pointee::One(&PARAMETERS)).text_only(),
        pointer("priority", flow, Pointee::One(&INT))
            .json_only()
            .at(register, register),
    ]
}

static PRIORITY_OF: Field = choice(
    "which",
    &choices!("PRIO_", general: PRIO_PROCESS, PRIO_PGRP, PRIO_USER),
);
static IO_PRIORITY_OF: Field = choice(
    "which",
    &choices!("IOPRIO_WHO_", general: IOPRIO_WHO_PROCESS = 1, IOPRIO_WHO_PGRP = 2, IOPRIO_WHO_USER = 3),
);

/// The size in bytes of a mask for the most CPUs that a kernel can be built for.
const MASK_BYTES: usize = 8192 / 8;

/// A CPU set that the third argument points to. Its length is the result if `OUT` is set, and
/// otherwise the argument `LEN`.
const fn cpus<const OUT: bool, const LEN: u8>() -> Custom {
    const fn source(out: bool, len: u8) -> (Flow, Len) {
        if out {
            (Flow::Out, Len::Result)
        } else {
            (Flow::In, Len::Int(len))
        }
    }
    static YIELDS: [&Field; 1] = [&array_in("", &UINT, Len::Result)];
    Custom {
        width: Some(ULong),
        plan: |compiler, frame| {
            compiler.during(source(OUT, LEN).0, |compiler| {
                let len = compiler.len(source(OUT, LEN).1, frame);
                compiler.copy(2, len, MASK_BYTES);
            });
        },
        decode: |reader, field, scope| {
            reader.follow(&field.name, source(OUT, LEN).0, reader.args[2], |reader| {
                let len = reader.len(source(OUT, LEN).1, scope).min(MASK_BYTES as u64);
                let mask = reader.whole(reader.args[2], len as usize);
                // Older recordings lack the CPU set of io_uring's workers.
                if mask.is_none() && LEN == 3 {
                    reader.value(&ARGP, &ADDRESS, scope);
                    return Some(());
                }
                let mask = mask?;
                reader.set(&field.name, mask, usize::MAX, |_, cpu| {
                    Value::Number(cpu.into(), Notation::Unsigned)
                });
                Some(())
            });
        },
        yields: &YIELDS,
    }
}
static CPUS_IN: Custom = cpus::<false, 1>();
static CPUS_OUT: Custom = cpus::<true, 1>();
pub static CPUS_OF_WORKERS: Custom = cpus::<false, 3>();

const PID: Field = int("pid");

#[rustfmt::skip]
pub static CALLS: &[SyscallRow] = &[
    call("sched_yield", 0, &[]),
    call("sched_setaffinity", 0, &[PID, uint("cpusetsize"), custom("cpus", &CPUS_IN)]),
    call("sched_getaffinity", 0, &[PID, uint("cpusetsize"), custom("cpus", &CPUS_OUT)]),
    call("getcpu", 0, &[output("cpu", &UINT), output("node", &UINT), address("argp")]),
    call("sched_setparam", 0, &[PID, priority(Flow::In, 1)[0], priority(Flow::In, 1)[1]]),
    call("sched_getparam", 0, &[PID, priority(Flow::Out, 1)[0], priority(Flow::Out, 1)[1]]),
    call("sched_setscheduler", 0, &[PID, flags("policy", &POLICIES), priority(Flow::In, 2)[0], priority(Flow::In, 2)[1]]),
    call("sched_getscheduler", 0, &[PID]).returns(Returns::Members(&POLICIES)),
    call("sched_get_priority_max", 0, &[flags("policy", &POLICIES)]),
    call("sched_get_priority_min", 0, &[flags("policy", &POLICIES)]),
    call("sched_rr_get_interval", 0, &[PID, output("tp", &TIMESPEC)]),
    call("sched_rr_get_interval_time64", 0, &[PID, output("tp", &TIMESPEC64)]),
    call("sched_setattr", 0, &[PID, pointer("attr", Flow::In, Pointee::Growing(&ATTRIBUTES, Len::Own(0), 48, Surplus::Dots)).flattened(),
        corrected::<0>(1, &structure!("": uint("size"))), no_flags("flags")]),
    call("sched_getattr", 0, &[PID, sized_out("attr", &ATTRIBUTES, Len::Int(2)).flattened(), uint("size"),
        flags("flags", &flags!("SCHED_GETATTR_FLAG_", general: SCHED_GETATTR_FLAG_DL_DYNAMIC = 1))]),
    call("nice", 0, &[int("inc")]),
    call("getpriority", 0, &[PRIORITY_OF, int("id")]),
    call("setpriority", 0, &[PRIORITY_OF, int("id"), int("priority")]),
    call("ioprio_get", 0, &[IO_PRIORITY_OF, int("id")]).returns(Returns::Also(Notation::IoPriority)),
    call("ioprio_set", 0, &[IO_PRIORITY_OF, int("id"), number("ioprio", U32, Notation::IoPriority)]),
];
