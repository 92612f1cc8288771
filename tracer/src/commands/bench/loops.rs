//! Loops that do nothing but one kind of work, for `rtrace bench` to time.

use std::{
    hint::black_box,
    io::{self, Read, Write},
    mem::MaybeUninit,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering},
    },
    thread,
    time::{Duration, Instant},
};

use rustix::{
    event::{EventfdFlags, epoll, eventfd},
    thread::{CpuSet, futex, sched_getcpu, sched_setaffinity},
};

/// The number of steps between clock reads. This many pages are too few for the kernel to use a
/// huge page in the fault loop.
const BATCH: usize = 256;
const COPIED: usize = 64 << 10;

#[derive(clap::ValueEnum, Clone, Copy, Debug, Eq, PartialEq)]
pub enum Loop {
    /// Call getppid, which does almost nothing
    Syscall,
    /// Switch between two threads on one CPU, which pass a byte through pipes
    #[value(alias = "sched")]
    Switch,
    /// Cause a page fault by writing to a new page
    Fault,
    /// Switch between two threads on one CPU, which wake each other through a futex
    Futex,
    /// Write to an eventfd, then call epoll_wait on it
    Epoll,
    /// Copy 64 KiB, without entering the kernel
    #[value(aliases = ["mem", "memory-copy"])]
    Memcpy,
}

impl Loop {
    /// Runs the loop for about `length`, and returns the mean nanoseconds per step.
    pub fn time(self, length: Duration) -> io::Result<f64> {
        match self {
            Self::Syscall => repeat(length, || {
                (0..BATCH).for_each(|_| _ = rustix::process::getppid());
                Ok(())
            }),
            Self::Switch => switches(length),
            Self::Fault => repeat(length, touch_pages),
            Self::Futex => futex_turns(length),
            Self::Epoll => polls(length),
            Self::Memcpy => {
                let (from, mut to) = (vec![1_u8; COPIED], vec![0; COPIED]);
                repeat(length, || {
                    (0..BATCH).for_each(|_| black_box(&mut to).copy_from_slice(black_box(&from)));
                    Ok(())
                })
            }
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

/// Pins the calling thread, and those that it starts, to its current CPU. On two CPUs, the loop
/// would measure the time to wake an idle CPU.
fn stay_on_this_cpu() -> io::Result<()> {
    let mut here = CpuSet::new();
    here.set(sched_getcpu());
    Ok(sched_setaffinity(None, &here)?)
}

fn futex_turns(length: Duration) -> io::Result<f64> {
    stay_on_this_cpu()?;
    let play = |turn: &AtomicU32, own: u32| {
        while turn.load(Ordering::Acquire) != own {
            _ = futex::wait(turn, futex::Flags::PRIVATE, 1 - own, None);
        }
        turn.store(1 - own, Ordering::Release);
        futex::wake(turn, futex::Flags::PRIVATE, 1).map(drop)
    };
    let turn = Arc::new(AtomicU32::new(0));
    let theirs = Arc::clone(&turn);
    thread::Builder::new().spawn(move || while play(&theirs, 1).is_ok() {})?;
    repeat(length, || {
        Ok((0..BATCH / 2).try_for_each(|_| play(&turn, 0))?)
    })
}

fn polls(length: Duration) -> io::Result<f64> {
    let (poller, counter) = (
        epoll::create(epoll::CreateFlags::CLOEXEC)?,
        eventfd(0, EventfdFlags::CLOEXEC)?,
    );
    epoll::add(
        &poller,
        &counter,
        epoll::EventData::new_u64(0),
        epoll::EventFlags::IN | epoll::EventFlags::ET,
    )?;
    repeat(length, || {
        (0..BATCH).try_for_each(|_| {
            rustix::io::write(&counter, &1_u64.to_ne_bytes())?;
            epoll::wait(&poller, &mut [MaybeUninit::<epoll::Event>::uninit()], None)?;
            Ok(())
        })
    })
}

fn switches(length: Duration) -> io::Result<f64> {
    stay_on_this_cpu()?;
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
    let mut pages = memmap2::MmapMut::map_anon(BATCH * page)?;
    pages.iter_mut().step_by(page).for_each(|byte| *byte = 1);
    black_box(&pages);
    Ok(())
}
