//! The loop of the inspector's background thread, which keeps its work within a share of one CPU.

use std::{
    iter,
    sync::mpsc::{Receiver, SyncSender, TryRecvError},
    thread,
    time::{Duration, Instant},
};

use super::rounds::{DatedFinding, InspectionJob, Rounds};
use rtrace_kernel::clock;

const PERIOD: Duration = Duration::from_millis(20);
/// Rounds are spaced so that they use 1/20 of a CPU.
const SPACING: u32 = 20;
/// Rounds may use this much extra CPU time in a burst, as they do at the start.
const BURST: Duration = Duration::from_millis(200);
const LONGEST_PERIOD: Duration = Duration::from_secs(5);
/// Finding a socket's peer is slow, and can put the next round off for longer than a wait lasts. So
/// between rounds, new waits for locks get a glance, which finds only the lock's owner. Glances use
/// at most 1/50 of a CPU, out of the rounds' share.
const GLANCE_SPACING: u32 = 50;

pub fn run(jobs: &Receiver<InspectionJob>, findings: SyncSender<DatedFinding>) {
    let mut rounds = Rounds::new(findings);
    // The time at which the CPU time used so far is back within its share.
    let mut paid_until = Instant::now();
    // An urgent job wakes the thread, but does not bring the next round forward.
    let (mut next_round, mut next_glance) = (paid_until, paid_until);
    loop {
        let first = rounds.is_idle().then(|| jobs.recv().ok()).flatten();
        let (before, mut is_last) = (clock::thread_cpu_time(), false);
        for job in first
            .map(Ok)
            .into_iter()
            .chain(iter::repeat_with(|| jobs.try_recv()))
        {
            match job {
                Ok(job) => rounds.take(job),
                Err(error) => {
                    is_last = error == TryRecvError::Disconnected;
                    break;
                }
            }
        }
        let is_due = is_last || Instant::now() >= next_round;
        if is_due {
            rounds.run_round();
        } else if Instant::now() >= next_glance {
            let before = clock::thread_cpu_time();
            rounds.glance();
            let work = Duration::from_nanos((clock::thread_cpu_time() - before).0);
            next_glance = Instant::now() + PERIOD.max(work * GLANCE_SPACING);
        }
        if is_last {
            return;
        }
        let (now, work) = (
            Instant::now(),
            Duration::from_nanos((clock::thread_cpu_time() - before).0),
        );
        paid_until = paid_until.max(now) + work * SPACING;
        if is_due {
            let debt = (paid_until - now).saturating_sub(BURST * SPACING);
            next_round = now + debt.clamp(PERIOD, LONGEST_PERIOD);
        }
        let next = next_round.min(next_glance.max(now + PERIOD));
        thread::park_timeout(next.saturating_duration_since(now));
    }
}
