//! Loops that do nothing but one kind of kernel event, for `rtrace bench` to time.

use std::{
    io::{self, Read, Write},
    ptr, thread,
    time::{Duration, Instant},
};

use rustix::{
    mm::{MapFlags, ProtFlags, mmap_anonymous, munmap},
    thread::{CpuSet, sched_getcpu, sched_setaffinity},
};

/// Steps between two looks at the clock. So many small pages are too few for a huge one.
const BATCH: usize = 256;

#[derive(clap::ValueEnum, Clone, Copy, Debug, Eq, PartialEq)]
pub enum Loop {
    /// getppid, which does next to nothing
    Syscall,
    /// Two threads on one CPU that hand a byte to each other
    Switch,
    /// The first write to a page
    Fault,
}

impl Loop {
    /// Runs for about `length`, and returns the nanoseconds that a step took.
    pub fn time(self, length: Duration) -> io::Result<f64> {
        match self {
            Self::Syscall => repeat(length, || {
                (0..BATCH).for_each(|_| _ = rustix::process::getppid());
                Ok(())
            }),
            Self::Switch => switches(length),
            Self::Fault => repeat(length, touch_pages),
        }
    }
}

fn repeat(length: Duration, mut batch: impl FnMut() -> io::Result<()>) -> io::Result<f64> {
    let (began, mut steps) = (Instant::now(), 0);
    loop {
        batch()?;
        steps += BATCH;
        let took = began.elapsed();
        if took >= length {
            return Ok(took.as_nanos() as f64 / steps as f64);
        }
    }
}

fn switches(length: Duration) -> io::Result<f64> {
    // On two CPUs the time would be that of waking an idle one.
    let mut here = CpuSet::new();
    here.set(sched_getcpu());
    sched_setaffinity(None, &here)?;
    let ((mut asked, mut ask), (mut answered, mut answer)) = (io::pipe()?, io::pipe()?);
    thread::Builder::new().spawn(move || {
        while asked.read_exact(&mut [0]).is_ok() && answer.write_all(&[0]).is_ok() {}
    })?;
    repeat(length, || {
        (0..BATCH / 2).try_for_each(|_| {
            ask.write_all(&[0])?;
            answered.read_exact(&mut [0])
        })
    })
}

fn touch_pages() -> io::Result<()> {
    let page = rustix::param::page_size();
    let (len, access) = (BATCH * page, ProtFlags::READ | ProtFlags::WRITE);
    // SAFETY: the mapping is new, the writes lie within it, and nothing else has its address.
    unsafe {
        let start = mmap_anonymous(ptr::null_mut(), len, access, MapFlags::PRIVATE)?;
        (0..BATCH).for_each(|index| start.cast::<u8>().add(index * page).write_volatile(1));
        Ok(munmap(start, len)?)
    }
}
