//! rtrace's own threads, named so that `top -H` tells them apart.

use std::{
    io,
    thread::{Builder, JoinHandle, Scope, ScopedJoinHandle},
};

use rtrace_model::NoticeBoard;

pub const CANNOT_START: &str = "cannot start a thread";
pub const PANICKED: &str = "a thread has panicked";

/// A builder for a named thread. The new thread posts its notices to the same [`NoticeBoard`] as
/// the thread that spawns it.
pub struct NamedThread(Builder);

pub fn named(job: &str) -> NamedThread {
    NamedThread(Builder::new().name(format!("rtrace-{job}")))
}

impl NamedThread {
    pub fn spawn<T: Send + 'static>(
        self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> io::Result<JoinHandle<T>> {
        let board = NoticeBoard::current();
        self.0.spawn(move || board.enter(work))
    }

    pub fn spawn_scoped<'scope, T: Send + 'scope>(
        self,
        scope: &'scope Scope<'scope, '_>,
        work: impl FnOnce() -> T + Send + 'scope,
    ) -> io::Result<ScopedJoinHandle<'scope, T>> {
        let board = NoticeBoard::current();
        self.0.spawn_scoped(scope, move || board.enter(work))
    }
}

/// Runs `aside` on another thread while this one runs `here`. If no thread can start, runs them in
/// turn.
pub fn both<A: Send, H>(aside: impl Fn() -> A + Sync, here: impl FnOnce() -> H) -> (A, H) {
    std::thread::scope(|scope| {
        let other = named("start").spawn_scoped(scope, &aside);
        let here = here();
        let joined = other.ok().and_then(|it| it.join().ok());
        (joined.unwrap_or_else(&aside), here)
    })
}

/// How many CPUs this thread may run on. Always at least 1.
pub fn usable_cpus() -> usize {
    rustix::thread::sched_getaffinity(None).map_or(1, |set| set.count().max(1) as usize)
}
