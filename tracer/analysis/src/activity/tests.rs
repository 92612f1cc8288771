//! The tables of `top`, on made-up events.

use anyhow::Result;

use super::{ActivityMonitor, ActivityRemark, ActivityRow, ActivityTables, Watcher};
use crate::sketch::{Trace, call, file, ms, pipe, play, tcp, thread};
use rtrace_model::{Errno, EventType};

impl Watcher for &mut Vec<ActivityTables> {
    fn show(&mut self, tables: ActivityTables) -> Result<()> {
        self.push(tables);
        Ok(())
    }

    fn finish(&mut self, rest: ActivityTables) -> Result<()> {
        self.show(rest)
    }
}

/// The tables of each interval. An interval is one second, and the first begins at 0.
fn top(end: u64, script: impl FnOnce(&mut Trace<'_>)) -> Vec<ActivityTables> {
    let mut intervals = Vec::new();
    let monitor = ActivityMonitor::new(ms(1000), |out, file| file.write_path(out), &mut intervals);
    play(monitor, end, |trace| {
        trace.pause(0);
        script(trace);
    });
    intervals
}

fn row<'a>(interval: &'a ActivityTables, title: &str, name: &str) -> Option<&'a ActivityRow> {
    let table = interval.tables.iter().find(|it| it.title == title)?;
    table.rows.iter().find(|it| it.name == name)
}

/// The percentages of the interval that a thread was running, waiting for a CPU and asleep.
fn load<'a>(interval: &'a ActivityTables, name: &str) -> Option<&'a [f64]> {
    Some(&row(interval, "Threads", name)?.values[..3])
}

/// The calls, bytes read and bytes written, per second.
fn traffic<'a>(interval: &'a ActivityTables, name: &str) -> Option<&'a [f64]> {
    Some(&row(interval, "Files", name)?.values[..3])
}

#[test]
fn an_interval_is_split_into_running_waiting_and_asleep() {
    let main = thread(1, 1);
    let intervals = top(2000, |trace| {
        trace.attach(&main, 0);
        trace.call(&main, 200..750, call("sync").blocked(400).runnable(100));
        trace.pause(1000);
    });
    assert_eq!(
        load(&intervals[0], "app/1").unwrap(),
        [20.0 + 5.0, 10.0, 65.0]
    );
    assert_eq!(load(&intervals[1], "app/1").unwrap(), [0.0, 0.0, 100.0]);
}

#[test]
fn a_thread_counts_only_between_its_fork_and_its_exit() {
    let (main, child) = (thread(1, 1), thread(1, 2));
    let intervals = top(2000, |trace| {
        trace.fork(&main, 200, &child);
        trace.sample(&child, 300);
        trace.exit(&child, 600);
        trace.pause(1000);
    });
    assert_eq!(load(&intervals[0], "app/2").unwrap(), [30.0, 0.0, 10.0]);
    assert_eq!(load(&intervals[1], "app/2"), None);
}

#[test]
fn a_thread_that_is_still_in_a_syscall_is_asleep() {
    let main = thread(1, 1);
    let intervals = top(1000, |trace| {
        trace.attach(&main, 0);
        trace.in_call(&main, 0..500, call("pause"));
    });
    assert_eq!(load(&intervals[0], "app/1").unwrap(), [0.0, 0.0, 100.0]);
    let remark = &row(&intervals[0], "Threads", "app/1").unwrap().remark;
    assert!(matches!(remark, Some(ActivityRemark::BlockedIn(name)) if name == "pause"));
}

#[test]
fn time_across_lost_waits_does_not_count_as_running() {
    let main = thread(1, 1);
    let intervals = top(1000, |trace| {
        trace.attach(&main, 0);
        trace.lose(400, EventType::Wait, 2);
        trace.lose(450, EventType::Wait, 3);
        trace.sample(&main, 500);
        trace.sample(&main, 600);
    });
    assert_eq!(load(&intervals[0], "app/1").unwrap(), [10.0, 0.0, 90.0]);
    assert_eq!(
        Vec::from_iter(intervals[0].losses.iter().map(|it| it.count)),
        [5]
    );
}

#[test]
fn an_exec_by_a_second_thread_leaves_one_row() {
    let intervals = top(1000, |trace| {
        trace.attach(&thread(1, 2), 0);
        trace.exec(&thread(1, 2), 100);
    });
    assert_eq!(load(&intervals[0], "app/2"), None);
    assert!(
        row(&intervals[0], "Threads", "app/1")
            .unwrap()
            .remark
            .is_none()
    );
}

#[test]
fn syscalls_have_rates_times_and_their_usual_error() {
    let main = thread(1, 1);
    let intervals = top(500, |trace| {
        trace.call(&main, 0..10, call("stat"));
        trace.call(&main, 10..40, call("stat").failing(libc::ENOENT));
    });
    let stat = row(&intervals[0], "Syscalls", "stat").unwrap();
    assert_eq!(stat.values, [4.0, 2.0, 20e6, 30e6, 40e6]);
    assert!(matches!(
        stat.remark,
        Some(ActivityRemark::UsualError(Errno(2)))
    ));
}

#[test]
fn bytes_count_for_the_descriptor_that_they_moved_through() {
    let (main, data, socket, pipe) = (thread(1, 1), file("data"), tcp(7, 80, 40000), pipe(8));
    let intervals = top(1000, |trace| {
        for call in [
            call("pread64").on(3, &data).returning(1),
            call("sendfile").on(4, &socket).on(3, &data).returning(20),
            call("splice").on(4, &socket).on(5, &pipe).returning(300),
            call("write").on(5, &pipe).failing(libc::EPIPE),
            // This result counts messages, not bytes.
            call("sendmmsg").on(4, &socket).returning(4000),
        ] {
            trace.call(&main, 0..0, call);
        }
    });
    assert_eq!(traffic(&intervals[0], "/data").unwrap(), [2.0, 21.0, 0.0]);
    assert_eq!(
        traffic(&intervals[0], "socket:[7]").unwrap(),
        [3.0, 300.0, 20.0]
    );
    assert_eq!(
        traffic(&intervals[0], "pipe:[8]").unwrap(),
        [2.0, 0.0, 300.0]
    );
}

#[test]
fn samples_give_each_function_its_own_and_its_total_share() {
    let main = thread(1, 1);
    let intervals = top(1000, |trace| {
        for stack in ["main", "main;hash", "main;hash", "main;hash"] {
            trace.at(stack).sample(&main, 0);
        }
    });
    let values = |name| &row(&intervals[0], "Functions", name).unwrap().values[..];
    assert_eq!(values("hash  app"), [75.0, 75.0, 3.0]);
    assert_eq!(values("main  app"), [25.0, 100.0, 1.0]);
}
