//! The marks that the viewers show for an event.

use rtrace_format::mark::Mark;
use rtrace_model::{Event, Kind, Task, TaskState, Waker, failure::printable};

/// The start of the name of each of rtrace's own threads.
const OWN_THREAD: &[u8] = b"rtrace-";

/// The event's marks. A wait's marks also say who had the CPU, or that the wake-up was not seen.
pub fn marks(event: &Event<'_>) -> Vec<Mark> {
    let mut marks = rtrace_format::event::marks(event);
    let Kind::Wait(wait) = event.kind else {
        return marks;
    };
    if let Some(Waker::Task(waker)) = &wait.waker {
        for mark in &mut marks {
            mark.detail = format!("woken by {}", name(waker));
        }
    }
    let remark = match &wait.ran_instead {
        Some(task) => format!("the process of {} had the CPU for most of this", name(task)),
        None if wait.runnable.is_none() && wait.state != TaskState::Preempted => {
            "the wake-up was not seen, so this includes any wait for a CPU".into()
        }
        None => return marks,
    };
    if let Some(Mark { detail, .. }) = marks.last_mut() {
        *detail += if detail.is_empty() { "" } else { "; " };
        *detail += &remark;
    }
    marks
}

/// rtrace's own threads are only "rtrace". They wake the command and the processes that wait for
/// probes, but they are no part of the traced program.
fn name(task: &Task) -> String {
    let comm = task.comm.bytes();
    match comm.starts_with(OWN_THREAD) {
        true => "rtrace".into(),
        false => printable(&format!("{}/{}", String::from_utf8_lossy(comm), task.tid)),
    }
}
