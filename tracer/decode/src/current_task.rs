//! Decodes the task that a runtime was running at an event.

use rtrace_ebpf::{
    piece,
    record::{Wait, kind},
    runtimes::tasks::{CurrentTask, NAME_WORDS, runtime},
};
use zerocopy::{FromZeros, IntoBytes};

use rtrace_model::{Record, RuntimeTask, TaskLabel, TaskName, TaskRuntime};
use rtrace_syscall::pieces;

/// The bodies of a thread's latest records that name the task of a wait, and of a sample.
#[derive(Default)]
pub struct AnnouncedTasks([Vec<u8>; 2]);

impl AnnouncedTasks {
    pub fn add(&mut self, record: &Record<'_>) {
        let is_sample = record.header.code == u32::from(kind::SAMPLE);
        record.body.clone_into(&mut self.0[usize::from(is_sample)]);
    }

    /// The bytes of the task that was announced for this wait or sample.
    #[inline]
    pub fn of(&self, event: &Record<'_>) -> Option<&[u8]> {
        let is_sample = event.header.kind == kind::SAMPLE;
        let (announced, task) = self.0[usize::from(is_sample)].split_first_chunk()?;
        let began = match is_sample {
            true => event.header.time,
            false => event.split::<Wait>()?.0.left,
        };
        (u64::from_ne_bytes(*announced) == began).then_some(task)
    }
}

/// The task among a syscall's pieces.
pub fn of_call(captured: &[u8]) -> Option<RuntimeTask> {
    decode(
        pieces(captured)
            .find(|it| it.kind == piece::kind::CURRENT_TASK)?
            .bytes,
    )
}

/// `None` for a runtime that this version does not know.
pub fn decode(bytes: &[u8]) -> Option<RuntimeTask> {
    let mut sent = CurrentTask::new_zeroed();
    let len = bytes.len().min(size_of_val(&sent));
    sent.as_mut_bytes()[..len].copy_from_slice(&bytes[..len]);
    let runtime = match sent.runtime {
        runtime::GO => TaskRuntime::Go,
        runtime::ASYNCIO => TaskRuntime::Asyncio,
        _ => return None,
    };
    let label = |number: u64, address: u64, text: &[u64; NAME_WORDS], len: u16| {
        let name = TaskName::new(text.as_bytes(), len.into());
        TaskLabel::new(runtime, number, address, name)
    };
    Some(RuntimeTask {
        runtime,
        own: label(sent.number, sent.address, &sent.name, sent.name_len)?,
        related: label(
            sent.related_number,
            sent.related_address,
            &sent.related_name,
            sent.related_name_len,
        ),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use rtrace_model::Nanos;

    #[test]
    fn a_task_belongs_only_to_the_event_that_it_was_sent_for() {
        let body = [50, runtime::GO.into(), 18, 1_u64];
        let mut announcement = Record::about_the_trace(Nanos(49), 0, body.as_bytes());
        announcement.header.code = kind::SAMPLE.into();
        let mut tasks = AnnouncedTasks::default();
        tasks.add(&announcement);
        let wait = Wait {
            left: 50,
            ..Wait::new_zeroed()
        };
        let of =
            |time, kind| tasks.of(&Record::about_the_trace(Nanos(time), kind, wait.as_bytes()));
        let task = decode(of(50, kind::SAMPLE).unwrap()).unwrap();
        assert_eq!(
            (task.own.id, task.started_by().unwrap().id),
            (Some(18), Some(1))
        );
        assert_eq!((of(51, kind::SAMPLE), of(50, kind::WAIT)), (None, None));
    }
}
