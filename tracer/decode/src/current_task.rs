//! Decodes the task that a runtime was running at an event.

use rtrace_ebpf::{
    piece,
    plaintext::Plaintext,
    record::{Wait, kind},
    runtimes::tasks::{CurrentTask, NAME_WORDS, runtime},
};
use zerocopy::{FromZeros, IntoBytes};

use rtrace_model::{Record, RuntimeTask, TaskLabel, TaskName, TaskRuntime};
use rtrace_syscall::pieces;

/// The bodies of a thread's latest records that name the task of a wait, and of a sample.
#[derive(Default)]
pub struct AnnouncedTasks([Vec<u8>; 3]);

fn slot_of(event: u16) -> usize {
    match event {
        kind::SAMPLE => 1,
        kind::PLAINTEXT => 2,
        _ => 0,
    }
}

impl AnnouncedTasks {
    pub fn add(&mut self, record: &Record<'_>) {
        let slot = slot_of(record.header.code as u16);
        record.body.clone_into(&mut self.0[slot]);
    }

    /// The bytes of the task that was announced for this wait, sample or plaintext.
    #[inline]
    pub fn of(&self, event: &Record<'_>) -> Option<&[u8]> {
        let (announced, task) = self.0[slot_of(event.header.kind)].split_first_chunk()?;
        let began = match event.header.kind {
            kind::SAMPLE => event.header.time,
            kind::PLAINTEXT => event.split::<Plaintext>()?.0.entered,
            _ => event.split::<Wait>()?.0.left,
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
