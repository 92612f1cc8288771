//! A source that reports the offset from the records' clock to the wall clock, at the start and
//! whenever the wall clock is stepped.

use std::io;

use anyhow::Result;
use rtrace_ebpf::record::{Clock, kind};
use zerocopy::IntoBytes;

use super::source::{DrainWaker, Source};
use rtrace_kernel::clock;
use rtrace_model::{Nanos, Record, push_frame};

/// A change in the offset of more nanoseconds than this is a clock step, not measurement noise.
const STEP: u64 = 100_000;

pub struct ClockSource {
    steps: clock::WallClockSteps,
    to_wall: i64,
}

impl ClockSource {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            steps: clock::WallClockSteps::watch()?,
            to_wall: 0,
        })
    }
}

impl Source for ClockSource {
    fn watch(&mut self, waker: &DrainWaker) -> io::Result<()> {
        waker.add(&self.steps)
    }

    fn read(&mut self, now: Nanos, frames: &mut Vec<u8>) -> Result<bool> {
        let to_wall = clock::to_wall();
        if to_wall.abs_diff(self.to_wall) > STEP {
            let time = if self.to_wall == 0 { Nanos(0) } else { now };
            self.to_wall = to_wall;
            self.steps.acknowledge();
            let clock = Clock { to_wall };
            push_frame(
                frames,
                &Record::about_the_trace(time, kind::CLOCK, clock.as_bytes()),
            );
        }
        Ok(true)
    }
}
