//! Killing rtrace with SIGKILL leaves its command running, and no eBPF map or file behind.

use crate::harness::*;
use aya::maps::MapInfo;
use rustix::process::Signal;
use std::fs;

/// The ids of the eBPF maps that a process has open. An eBPF program that stayed loaded would keep
/// some of them alive.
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
