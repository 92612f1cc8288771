use std::{fs, sync::mpsc, thread};

use super::*;

fn own_tid() -> Tid {
    let path = fs::read_link("/proc/thread-self").unwrap();
    Tid(path.file_name().unwrap().to_str().unwrap().parse().unwrap())
}

#[test]
fn a_glance_finds_whom_a_new_wait_on_a_futex_is_for() {
    let ((tell, told), (end, ended)) = (mpsc::channel(), mpsc::channel::<()>());
    let also_tell = tell.clone();
    let child = thread::spawn(move || {
        also_tell.send(own_tid()).unwrap();
        _ = ended.recv();
    });
    let child_tid = told.recv().unwrap();
    let parent = thread::spawn(move || {
        tell.send(own_tid()).unwrap();
        child.join().unwrap();
    });
    let (tid, may_be_on_lock) = (told.recv().unwrap(), true);
    let (findings, found) = mpsc::sync_channel(8);
    let mut rounds = Rounds::new(findings);
    // The parent may not have begun its wait yet.
    let link = (0..1000).find_map(|_| {
        thread::sleep(Duration::from_millis(10));
        rounds.take(InspectionJob::Blocked {
            tid,
            may_be_on_lock,
        });
        rounds.glance();
        match found.try_recv().ok()? {
            (_, waiter, Finding::Blocked { on: Some(on), .. }) => {
                Some((waiter.tid, on.0, on.1.tid))
            }
            _ => None,
        }
    });
    assert_eq!(link, Some((tid.0, Relation::Child, child_tid.0)));
    rounds.glance();
    assert!(found.try_recv().is_err(), "a wait gets only one glance");
    drop(end);
    parent.join().unwrap();
}
