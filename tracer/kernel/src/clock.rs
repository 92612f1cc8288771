//! The monotonic clock that the eBPF programs read, and its offset from the wall clock.

use std::{
    fs, io,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    sync::LazyLock,
};

use rustix::time::{
    ClockId, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, clock_gettime,
    timerfd_create, timerfd_settime,
};

use rtrace_model::Nanos;

const SECOND: i64 = 1_000_000_000;

/// The offset of our time namespace. It shifts `CLOCK_MONOTONIC` for rtrace, but not for the eBPF
/// programs.
static NAMESPACE_SHIFT: LazyLock<i64> = LazyLock::new(|| {
    let offsets = fs::read_to_string("/proc/self/timens_offsets").unwrap_or_default();
    let mut numbers = offsets.split_whitespace().skip(1).map(str::parse::<i64>);
    match (numbers.next(), numbers.next()) {
        (Some(Ok(seconds)), Some(Ok(nanos))) => seconds * SECOND + nanos,
        _ => 0,
    }
});

fn read(clock: ClockId) -> i64 {
    let time = clock_gettime(clock);
    time.tv_sec * SECOND + time.tv_nsec
}

pub fn now() -> Nanos {
    Nanos((read(ClockId::Monotonic) - *NAMESPACE_SHIFT) as u64)
}

/// The CPU time that rtrace has used.
pub fn own_cpu_time() -> Nanos {
    Nanos(read(ClockId::ProcessCPUTime) as u64)
}

pub fn thread_cpu_time() -> Nanos {
    Nanos(read(ClockId::ThreadCPUTime) as u64)
}

/// What to add to [`now`] to get nanoseconds since 1970.
pub fn to_wall() -> i64 {
    // Preemption between the readings would look like a jump of the wall clock, so use the quickest
    // of three tries.
    let tries = [(); 3].map(|()| {
        let (before, wall, after) = (now(), read(ClockId::Realtime), now());
        let spread = (after - before).0;
        (spread, wall - (before.0 + spread / 2) as i64)
    });
    tries.into_iter().min().unwrap_or_default().1
}

/// The period of the kernel's timer tick.
pub fn tick() -> Nanos {
    Nanos(rustix::time::clock_getres(ClockId::MonotonicCoarse).tv_nsec as u64)
}

/// A descriptor that becomes readable when the wall clock is set.
pub struct WallClockSteps(OwnedFd);

impl WallClockSteps {
    pub fn watch() -> io::Result<Self> {
        let flags = TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK;
        let timer = timerfd_create(TimerfdClockId::Realtime, flags)?;
        let at = |tv_sec| Timespec { tv_sec, tv_nsec: 0 };
        let never = Itimerspec {
            it_interval: at(0),
            it_value: at(i64::MAX),
        };
        let flags = TimerfdTimerFlags::ABSTIME | TimerfdTimerFlags::CANCEL_ON_SET;
        timerfd_settime(&timer, flags, &never)?;
        Ok(Self(timer))
    }

    pub fn acknowledge(&self) {
        // The read always fails: with ECANCELED if the clock was set, and otherwise with EAGAIN.
        _ = rustix::io::read(&self.0, &mut [0; 8]);
    }
}

impl AsFd for WallClockSteps {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
