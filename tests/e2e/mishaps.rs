//! Things that happen to rtrace while it runs.

use crate::harness::*;
use aya::maps::MapInfo;
use rustix::process::Signal;
use std::fs;

/// The eBPF maps that a process holds. Each of rtrace's programs keeps some of them alive.
fn maps_of(pid: i64) -> Vec<u32> {
    let files = fs::read_dir(format!("/proc/{pid}/fdinfo")).unwrap();
    let infos = files.filter_map(|file| fs::read_to_string(file.ok()?.path()).ok());
    let id = |info: String| {
        info.split_once("map_id:")?
            .1
            .split_whitespace()
            .next()?
            .parse()
            .ok()
    };
    infos.filter_map(id).collect()
}

#[test]
fn sigkill_leaves_the_command_running_and_nothing_behind() {
    let spool = Scratch::new();
    let script = format!("{} 20000; exec {}", program("flood"), program("puppet"));
    let mut command = rtrace("--json --sched --faults", &["sh", "-c", &script]);
    // Nothing reads the pipe, so the flood waits in the spool.
    let (mut rtrace, _unread) = Process::piped(command.env("TMPDIR", spool.folder()));
    rtrace.fact("ps_pid");
    let maps = maps_of(rtrace.pid());
    assert!(!maps.is_empty());
    rtrace.signal(Signal::KILL);
    wait_until("the maps to go", || {
        maps.iter().all(|&id| MapInfo::from_id(id).is_err())
    });
    assert_eq!(fs::read_dir(spool.folder()).unwrap().count(), 0);
    rtrace.send("c");
    wait_until("the command to answer", || {
        rtrace.stderr().contains("mark0=")
    });
}

#[test]
fn two_rtraces_see_the_same() {
    let mut puppet = Puppet::start();
    let options = format!("-e trace=close -p {}", puppet.pid());
    let both = [Live::attach(&options), Live::attach(&options)];
    let marks = [puppet.mark(), puppet.mark_in_child()];
    puppet.finish();
    for live in both {
        assert_eq!(live.finish().complete().markers(), marks);
    }
}

mod guest {
    use super::*;

    #[test]
    #[ignore = "needs a guest"]
    fn times_follow_the_wall_clock_when_it_is_stepped() {
        require_guest();
        const SECOND: i64 = 1_000_000_000;
        let mut puppet = Puppet::start();
        let live = Live::attach(&format!("-e trace=close,read -p {}", puppet.pid()));
        let spans = [0, 86_400, -86_400].map(|step| {
            shell(&format!("date -s @{}", now() / SECOND + step)).succeeded();
            // The kernel tells rtrace that the clock was set, but not when: it must get a turn first.
            std::thread::sleep(std::time::Duration::from_secs(1));
            let before = now();
            puppet.mark();
            before - SECOND..now() + SECOND
        });
        puppet.finish();
        let trace = live.finish().complete();
        assert_eq!(trace.marks().len(), spans.len());
        for (mark, span) in trace.marks().into_iter().zip(spans) {
            assert!(span.contains(&began(mark)), "{mark} is not in {span:?}");
        }
        for length in trace
            .calls("read")
            .iter()
            .filter_map(|call| call["dur_ns"].as_i64())
        {
            assert!((0..3600 * SECOND).contains(&length));
        }
    }
}
