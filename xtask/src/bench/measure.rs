//! Runs one row of the benchmark: times its workload under each tracer in turn, and counts the
//! lines that each tracer wrote and the events that it lost.

use super::rows::Row;
use super::running::Running;
use super::setup::Bench;
use super::tracer::Tracer;
use anyhow::{Context, Result, ensure};
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

/// The text that identifies one of the loop's syscalls in a tracer's output. bpftrace prints only
/// the syscall's number.
const CALL: [&str; 2] = [
    "getppid",
    if cfg!(target_arch = "x86_64") {
        "call_110("
    } else {
        "call_173("
    },
];

#[derive(Default)]
pub struct Figures {
    /// The time of each timed run, in ascending order.
    pub nanos: Vec<f64>,
    /// The lines written in the last run.
    pub lines: u64,
    /// The most events lost in one run.
    pub lost: u64,
    /// The tracer's peak resident memory in KiB, not counting its ring buffers.
    pub memory: u64,
}

impl Figures {
    pub fn median(&self) -> f64 {
        (self.nanos[(self.nanos.len() - 1) / 2] + self.nanos[self.nanos.len() / 2]) / 2.0
    }
}

/// Measures each tracer of `row`, and returns their figures in the same order.
pub fn row(bench: &Bench, row: &Row, runs: u16) -> Result<Vec<Figures>> {
    let mut all: Vec<_> = row.tracers.iter().map(|_| Figures::default()).collect();
    // The first round warms the caches, and is not timed. Memory is measured only in that round,
    // because polling it slows the tracer.
    for round in 0..=runs {
        for (tracer, figures) in row.tracers.iter().zip(&mut all) {
            once(bench, row, tracer, round == 0, figures).context(tracer.label)?;
        }
    }
    all.iter_mut()
        .for_each(|figures| figures.nanos.sort_by(f64::total_cmp));
    Ok(all)
}

fn once(
    bench: &Bench,
    row: &Row,
    tracer: &Tracer,
    warm_up: bool,
    figures: &mut Figures,
) -> Result<()> {
    let pid = AtomicU32::new(0);
    let time = || {
        row.work.time(bench, tracer, &|traced| {
            let running = Running::start(bench, tracer, traced)?;
            pid.store(running.pid(), Relaxed);
            Ok(running)
        })
    };
    let timing = thread::scope(|scope| {
        let work = scope.spawn(time);
        while warm_up && !work.is_finished() {
            figures.memory = figures.memory.max(memory_beside_rings(pid.load(Relaxed)));
            thread::sleep(Duration::from_millis(2));
        }
        work.join().expect("the work panicked")
    })?;
    if !warm_up {
        figures.nanos.push(timing.nanos);
    }

    let mut output = Output::take(&bench.file("out"))?;
    output.lost += Output::take(&bench.file("log"))?.lost;
    if let Some(made) = timing.calls.filter(|_| tracer.shows_calls) {
        let (shown, lost) = (output.calls, output.lost);
        // rtrace's count of lost events may include other syscalls than the loop's, but every call
        // of the loop must be either shown or counted as lost.
        let adds_up = shown <= made && shown + lost >= made;
        ensure!(
            tracer.is_peer || adds_up,
            "{made} calls made, but {shown} shown and {lost} lost"
        );
        output.lost = lost.max(made.saturating_sub(shown));
    }
    figures.lines = output.lines;
    figures.lost = figures.lost.max(output.lost);
    Ok(())
}

fn memory_beside_rings(pid: u32) -> u64 {
    let mappings = fs::read_to_string(format!("/proc/{pid}/smaps")).unwrap_or_default();
    let (mut total, mut is_ring) = (0, false);
    for line in mappings.lines() {
        let mut words = line.split_whitespace();
        match words.next() {
            Some("Rss:") if !is_ring => {
                total += words.next().and_then(|kib| kib.parse().ok()).unwrap_or(0)
            }
            Some(range) if !range.ends_with(':') => is_ring = line.contains("anon_inode:"),
            _ => {}
        }
    }
    total
}

/// Counts from a tracer's output file.
#[derive(Default)]
struct Output {
    lines: u64,
    calls: u64,
    lost: u64,
}

impl Output {
    /// Reads the file and removes it, so that its writeback does not slow the next run.
    fn take(path: &str) -> Result<Self> {
        let mut output = Self::default();
        let Ok(file) = File::open(path) else {
            return Ok(output);
        };
        fs::remove_file(path)?;
        let (mut file, mut bytes) = (BufReader::with_capacity(1 << 20, file), Vec::new());
        while file.read_until(b'\n', &mut bytes)? > 0 {
            let line = str::from_utf8(&bytes).unwrap_or_default();
            output.lines += 1;
            if CALL.iter().any(|call| line.contains(call)) {
                // strace splits a call into two lines when another thread's call comes in between.
                output.calls += u64::from(!line.contains("resumed>"));
            } else {
                output.lost += lost(line).unwrap_or(0);
            }
            bytes.clear();
        }
        Ok(output)
    }
}

/// The number of lost events, if `line` is a report of loss from any of the tracers.
fn lost(line: &str) -> Option<u64> {
    let markers: &[_] = match line.contains(r#""type":"lost""#) {
        true => &[r#""count":"#],
        false => &["lost ", "Lost ", "LOST "],
    };
    let (_, rest) = markers.iter().find_map(|marker| line.split_once(marker))?;
    rest.split(|c: char| !c.is_ascii_digit())
        .next()?
        .parse()
        .ok()
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_tracers_report_of_a_loss_is_read() {
        assert_eq!(
            super::lost(r#"{"seq":4,"type":"lost","kind":"syscall","count":12}"#),
            Some(12)
        );
        assert_eq!(super::lost("Lost 34 events"), Some(34));
        assert_eq!(super::lost("LOST 56 events!"), Some(56));
        assert_eq!(super::lost(r#"{"type":"end","events":9,"lost":12}"#), None);
    }
}
