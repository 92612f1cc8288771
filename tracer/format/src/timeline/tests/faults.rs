//! Tests of the folding of faults.

use super::Page;
use crate::{Format, timeline::instant};
use rtrace_analysis::sketch::{ms, stack, thread};
use rtrace_model::{Access, Event, Fault, Kind, Mapping, Nanos, Pid, Task, Tid};

const HEAP: u64 = 1 << 30;

/// A write to a page of the heap, which takes a microsecond.
fn write(page: u64) -> Fault<'static> {
    Fault {
        address: HEAP + page * 4096,
        ip: 1,
        is_major: false,
        took: Some(Nanos(1000)),
        mapping: Some((Mapping::Named(b"[heap]"), page * 4096)),
        access: Some(Access::Write),
        is_stack: false,
    }
}

impl Page {
    fn fault(&mut self, task: &Task, time: Nanos, fault: Fault<'_>, function: &str) {
        self.format.shows_fault_stacks = false;
        let event = Event {
            kind: Kind::Fault(&fault),
            stack: Some(&stack([function].into_iter())),
            ..instant(time, time, Some(task))
        };
        self.format.event(&mut self.text, &event);
    }

    /// Ends the trace, and returns each line after its dot.
    fn remarks(&mut self) -> Vec<&str> {
        self.format.end(&mut self.text, Nanos(0));
        self.lines()
            .into_iter()
            .map(|it| it.split_once("· ").unwrap().1)
            .collect()
    }
}

#[test]
fn faults_that_alternate_among_threads_and_mappings_are_folded() {
    let mut page = Page::new(None);
    for index in 0..256 {
        let in_stack = Fault {
            mapping: Some((Mapping::Named(b"[anon]"), index * 4096)),
            access: Some(Access::Read),
            is_stack: true,
            ..write(index)
        };
        page.fault(&thread(1, 1), Nanos(3 * index), write(index), "fill(int)");
        page.fault(
            &thread(1, 2),
            Nanos(3 * index + 1),
            write(index / 2),
            "twice",
        );
        page.fault(&thread(1, 1), Nanos(3 * index + 2), in_stack, "scan");
    }
    let expected = [
        "256 minor faults (≥1.0 MiB) in the heap, written by fill <0.000256>",
        "256 minor faults (≥1.0 MiB) in a thread's stack, read by scan <0.000256>",
        "256 minor faults (≥512 KiB) in the heap, written by twice <0.000256>",
    ];
    assert_eq!(page.remarks(), expected);
}

#[test]
fn rare_kinds_share_a_line_and_scattered_pages_give_their_range() {
    let (mut page, main) = (Page::new(None), thread(1, 1));
    (0..=16).for_each(|it| page.fault(&main, Nanos(it), write(512 * it), "huge"));
    let read = Fault {
        mapping: Some((Mapping::Named(b"[stack]"), 0)),
        access: Some(Access::Read),
        ..write(1)
    };
    page.fault(&main, Nanos(20), write(2), "once");
    page.fault(&main, Nanos(21), read, "twice");
    page.fault(&main, Nanos(22), read, "twice");
    let expected = [
        "17 minor faults (≥68 KiB, across 32.0 MiB) in the heap, written by huge <0.000017>",
        "3 minor faults (≥8 KiB) in the stack and the heap, read and written by twice and others <0.000003>",
    ];
    assert_eq!(page.remarks(), expected);
}

#[test]
fn a_major_or_slow_fault_has_its_own_line_in_its_place() {
    let mut page = Page::new(None);
    let major = Fault {
        is_major: true,
        ..write(1)
    };
    let slow = Fault {
        took: Some(ms(2)),
        ..write(3)
    };
    for fault in [write(0), major, write(2), slow] {
        page.fault(&thread(1, 1), Nanos(0), fault, "f");
    }
    let expected = [
        "1 minor fault in the heap, written by f <0.000001>",
        "major fault 0x40001000 [heap]+0x1000, written by f <0.000001>",
        "1 minor fault in the heap, written by f <0.000001>",
        "minor fault 0x40003000 [heap]+0x3000, written by f <0.002000>",
    ];
    assert_eq!(page.remarks(), expected);
}

#[test]
fn a_run_is_not_held_for_long() {
    let mut page = Page::new(None);
    page.fault(&thread(1, 2), ms(0), write(0), "idle");
    for time in 0..550 {
        page.fault(&thread(1, 1), ms(time), write(time), "busy");
        page.format.pause(&mut page.text, ms(time));
        match time {
            50 => assert!(page.lines().is_empty()),
            150 => assert_eq!(page.lines().len(), 1),
            _ => {}
        }
    }
    assert!(page.lines()[1].contains("busy"));
}

/// Each thread's forks are numbered by how many faults it has had, which its lines must add up to.
#[test]
fn each_threads_faults_are_counted_between_the_right_lines() {
    let (mut page, mut seed) = (Page::new(None), 29_u64);
    let mut random = |below: u64| {
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (seed >> 33) % below
    };
    let mut sent = [0; 5];
    for step in 0..30_000 {
        let index = random(5) as usize;
        let (task, time) = (thread(1, index as u32 + 1), Nanos(step * 100_000));
        if random(50 + 1000 * index as u64) == 0 {
            let kind = Kind::Fork {
                pid: Pid(u32::MAX),
                tid: Tid(sent[index]),
            };
            let event = Event {
                kind,
                ..instant(time, time, Some(&task))
            };
            page.format.event(&mut page.text, &event);
        } else {
            let fault = Fault {
                is_major: random(2000) == 0,
                ..write(random(1 << 30))
            };
            page.fault(
                &task,
                time,
                fault,
                &format!("f{}", random(300 * index as u64 + 2)),
            );
            sent[index] += 1;
        }
    }
    assert!(page.remarks().len() < 3000);
    let mut counted = [0; 5];
    for line in page.lines() {
        let words = Vec::from_iter(line.split_whitespace());
        let count = &mut counted[words[1]["app/".len()..].parse::<usize>().unwrap() - 1];
        match words[3] {
            "started" => assert_eq!(words[5], count.to_string()),
            "major" => *count += 1,
            folded => *count += folded.parse::<u32>().unwrap(),
        }
    }
    assert_eq!(counted, sent);
}

#[test]
fn the_runs_of_very_many_threads_are_not_all_held() {
    let mut page = Page::new(None);
    (1..50_000).for_each(|tid| page.fault(&thread(1, tid), Nanos(0), write(0), "f"));
    assert!(page.lines().len() > 20_000);
    assert_eq!(page.remarks().len(), 49_999);
}
