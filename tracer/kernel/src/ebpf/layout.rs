//! Works out the offsets and settings that fit the eBPF programs to this kernel and architecture.

use anyhow::Result;
use rtrace_ebpf::{
    control::{Config, option},
    offsets::{ABSENT, SOURCES},
};

use super::{btf::Btf, loader::blanks::DirectReads, registers};
use crate::bugs::READS_TAKE_A_LOCK;
use rtrace_model::failure::Failure;

const X86_64_TS_COMPAT: u32 = 0x2;
const ARM64_TIF_32BIT: u32 = 1 << 22;

/// Looks up the value of each field of `Offsets`, in the order of the fields.
pub fn offsets(btf: &Btf<'_>) -> Result<Vec<u32>> {
    let resolve = |choice: &str| match choice.split_once('+') {
        Some((path, bytes)) => btf.offset(path)?.checked_add(bytes.parse().ok()?),
        None if choice == "?" => Some(ABSENT),
        None => btf.offset(choice),
    };
    let find = |source: &&str| {
        source.split('|').find_map(resolve).ok_or_else(|| {
            Failure::new(format!("this kernel's BTF has no field {source}"))
                .remedy("a newer rtrace")
                .into()
        })
    };
    SOURCES.iter().map(find).collect()
}

/// Refuses a kernel whose ring buffers use an ordinary spinlock under PREEMPT_RT. Such a lock is
/// really a mutex, and a program on a tracepoint must not sleep.
pub fn check_ring_lock(btf: &Btf<'_>) -> Result<(), Failure> {
    match btf.offset("bpf_ringbuf.spinlock.lock.wait_lock") {
        Some(_) => Err(Failure::new(
            "tracing with eBPF can crash this PREEMPT_RT kernel, because its ring buffers use a sleeping lock",
        )
        .remedy("Linux 6.1.115, 6.12 or later")),
        None => Ok(()),
    }
}

/// The BTF ids for reading kernel memory with direct loads, where that is safe and fast.
///
/// `bpf_rdonly_cast` exists from Linux 6.2. On x86-64, a cheap comparison catches a load from a
/// null pointer. On arm64 such a load takes a page fault, and our programs often follow null
/// pointers.
pub fn direct_reads(btf: &Btf<'_>) -> Option<DirectReads> {
    if !cfg!(target_arch = "x86_64") || READS_TAKE_A_LOCK.is_here() {
        return None;
    }
    Some(DirectReads {
        cast: btf.function("bpf_rdonly_cast")?,
        structure: btf.structure("__kernel_timespec")?,
    })
}

/// Fills in the settings that depend on the running kernel and architecture.
pub fn complete_config(config: &mut Config, btf: &Btf<'_>) {
    config.page_shift = rustix::param::page_size().ilog2();
    if cfg!(target_arch = "aarch64") {
        config.options |= option::ARM64;
        config.compat_mask = ARM64_TIF_32BIT;
    } else {
        config.compat_mask = X86_64_TS_COMPAT;
    }
    if READS_TAKE_A_LOCK.is_here() {
        config.options |= option::READS_LOCK;
    }
    if config.options & option::UPROBES != 0 && registers::can_return() {
        config.options |= option::RETURNS;
    }
    if config.options & option::URING != 0
        && btf.tracepoint_arguments("io_uring_complete") == Some(3)
    {
        config.options |= option::WHOLE_COMPLETION;
    }
    if config.options & (option::WAITS | option::TRACEPOINTS) != 0 {
        config.queue_to_preempt_count = queue_to_preempt_count(btf).unwrap_or(0);
        // Some kernels use bits 16 to 23 of the preempt count for how many times interrupts have
        // been disabled, which moves the interrupt bits up.
        config.interrupt_mask = match btf.per_cpu("local_interrupt_disable_state") {
            Some(_) => 0x7f00_0000,
            None => 0x00ff_0000,
        };
    }
    if config.options & option::WAITS != 0 {
        (config.queue_to_precise_timer, config.timer_clock_size) =
            precise_timers(btf).unwrap_or_default();
        (config.queue_to_wheel_timer, config.timer_wheel_size) =
            timer_wheels(btf).unwrap_or_default();
    }
}

/// The distance from a CPU's run queue to its first clock's running timer, and the size of a clock.
fn precise_timers(btf: &Btf<'_>) -> Option<(i64, u32)> {
    let running = i64::from(btf.per_cpu("hrtimer_bases")?)
        + i64::from(btf.offset("hrtimer_cpu_base.clock_base")?)
        + i64::from(btf.offset("hrtimer_clock_base.running")?);
    let queue = i64::from(btf.per_cpu("runqueues")?);
    Some((running - queue, btf.size("hrtimer_clock_base")?))
}

/// The distance from a CPU's run queue to its first wheel's running timer, and the size of a wheel.
fn timer_wheels(btf: &Btf<'_>) -> Option<(i64, u32)> {
    let running =
        i64::from(btf.per_cpu("timer_bases")?) + i64::from(btf.offset("timer_base.running_timer")?);
    let queue = i64::from(btf.per_cpu("runqueues")?);
    Some((running - queue, btf.size("timer_base")?))
}

/// The distance from a CPU's run queue to its preempt count, both of which are per-CPU variables.
fn queue_to_preempt_count(btf: &Btf<'_>) -> Option<i64> {
    // From Linux 6.2 to 6.14 the count was a member of `pcpu_hot`.
    let count = btf
        .per_cpu("__preempt_count")
        .or_else(|| Some(btf.per_cpu("pcpu_hot")? + btf.offset("pcpu_hot.preempt_count")?))?;
    Some(i64::from(count) - i64::from(btf.per_cpu("runqueues")?))
}
