//! How long a thread's event loop went without polling.

use crate::{
    accounts::WaitExplainer,
    sockets::{is_epoll, is_listener, is_poll},
};
use rtrace_model::{Event, Fd, Meanwhile, Nanos, Syscall, Task};

/// A gap between two polls that is shorter than this is not a stall.
const LONG: Nanos = Nanos(50_000_000);

#[derive(Default)]
pub struct Stalls {
    /// When the thread's last poll returned.
    polled: Option<Nanos>,
    epoll: Option<Fd>,
    /// The thread has polled repeatedly. One that polls once, to wait for one thing, has no loop.
    is_loop: bool,
    longest: Option<(Nanos, Meanwhile)>,
}

impl Stalls {
    pub fn call(
        &mut self,
        event: &Event<'_>,
        task: &Task,
        syscall: &Syscall<'_>,
        explainer: &WaitExplainer,
    ) {
        let call = &syscall.call;
        if is_epoll(call) {
            self.epoll = call.descriptors().next().map(|it| it.fd);
        } else if !is_poll(call)
            || !call
                .descriptors()
                .filter_map(|it| it.file)
                .any(|it| is_listener(&it))
        {
            return;
        }
        self.is_loop |= self.polled.is_some() || syscall.took.is_none();
        self.gap_until(event.began, task, explainer);
        self.polled = Some(event.ended);
        if self
            .epoll
            .is_some_and(|epoll| explainer.polls.is_shared(task.pid, epoll))
        {
            self.longest = None;
        }
    }

    fn gap_until(&mut self, end: Nanos, task: &Task, explainer: &WaitExplainer) -> Option<()> {
        let start = self.polled?;
        if end - start < self.longest.as_ref().map_or(LONG, |(longest, _)| *longest) {
            return None;
        }
        let episode = explainer.mostly(task.tid, start, end)?;
        if episode.purpose.may_delay_work() {
            self.longest = Some((end - start, episode.doing));
        }
        Some(())
    }

    /// Returns the longest stall. `end` is the end of the trace, if the thread was still alive
    /// then. Threads that take turns at one epoll instance have no stalls: another polls during the
    /// gap.
    pub fn close(
        mut self,
        end: Option<Nanos>,
        task: &Task,
        explainer: &WaitExplainer,
    ) -> Option<(Nanos, Meanwhile)> {
        end.and_then(|end| self.gap_until(end, task, explainer));
        let is_shared = self
            .epoll
            .is_some_and(|epoll| explainer.polls.is_shared(task.pid, epoll));
        self.longest
            .filter(|_| self.is_loop && !is_shared && !explainer.interleaves(task))
    }
}
