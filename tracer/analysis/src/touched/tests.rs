//! What needs an exact order of events, or a limit. tests/e2e/touched.rs has the real file system.

use anyhow::Result;

use super::*;
use crate::sketch::{Trace, call, file, play, thread};
use rtrace_model::{Event, EventSink, EventType, Nanos};

impl EventSink for &mut TouchTracker {
    fn event(&mut self, event: &Event<'_>) -> Result<()> {
        self.observe(event, true);
        Ok(())
    }

    fn finish(&mut self, _now: Nanos, _wall: Nanos) -> Result<()> {
        Ok(())
    }
}

fn touched(memory: usize, script: impl FnOnce(&mut Trace<'_>)) -> Touched {
    let mut tracker = TouchTracker::new(memory);
    play(&mut tracker, 100, script);
    tracker.finish()
}

fn left_open(touched: &Touched) -> Vec<&[u8]> {
    let files = touched.files.iter().filter(|it| it.1.usage.left_open > 0);
    files.map(|it| &it.0[..]).collect()
}

#[test]
fn a_slow_close_does_not_close_the_file_that_reused_its_number() {
    let (one, other, old, new) = (thread(1, 1), thread(1, 2), file("old"), file("new"));
    let touched = touched(NAME_MEMORY, |trace| {
        trace.call(&one, 1..2, call("open").opening(3, &old));
        trace.call(&other, 11..12, call("open").opening(3, &new));
        trace.call(&one, 10..20, call("close").on(3, &old));
    });
    assert_eq!(left_open(&touched), [b"/new"]);
}

#[test]
fn a_descriptor_whose_close_may_have_been_lost_is_not_called_open() {
    let main = thread(1, 1);
    let touched = touched(NAME_MEMORY, |trace| {
        trace.call(&main, 1..2, call("open").opening(3, &file("early")));
        trace.lose(5, EventType::Syscall, 1);
        trace.call(&main, 8..9, call("open").opening(4, &file("late")));
    });
    assert!(touched.omissions.has_losses);
    assert_eq!(left_open(&touched), [b"/late"]);
}

#[test]
fn countless_reads_stay_within_the_limit_and_leave_room_for_a_write() {
    let main = thread(1, 1);
    let touched = touched(100_000, |trace| {
        for index in 0..1000 {
            let read = call("read").on(3, &file(&index.to_string()));
            trace.call(&main, 1..2, read.returning(1));
        }
        trace.call(&main, 3..4, call("write").on(3, &file("log")).returning(9));
    });
    assert_eq!(touched.files[&b"/log"[..]].usage.written_bytes, 9);
    assert!(touched.files.len() < 400);
    assert_eq!(touched.files.len() as u64 + touched.omissions.refused, 1001);
}
