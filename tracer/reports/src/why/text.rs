//! The answer of `--why`, as one screen of text.

use std::fmt::Write;

use super::waiting;
use rtrace_format::{
    account::words::{self, percent, plural, reason},
    units::{self, duration},
};
use rtrace_model::{AccountedCause, Diagnosis, Nanos, TimeAccount};

const BAR: usize = 16;
const EIGHTHS: [&str; 8] = ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"];
/// The most lines of causes: for a single busy thread, for the sum of several (`SUM`), and for all
/// the threads that are listed under that sum (`THREADS`).
const ALONE: usize = 10;
const SUM: usize = 6;
const THREADS: usize = 12;
/// Below this percentage an item gets no line.
const LEAST: f64 = 0.5;
/// A call site is shown if it has this percentage of its cause, or is the largest.
const NOTABLE_SITE: f64 = 20.0;
/// The column at which the description of a cause begins.
const WORDS_COLUMN: usize = 38;

pub fn screen(out: &mut Vec<u8>, diagnosis: &Diagnosis) {
    let mut text = String::new();
    waiting::deadlocks(&mut text, diagnosis);
    if diagnosis.deadlocks.is_empty() {
        headline(&mut text, diagnosis);
    }
    let at_work = diagnosis.busy_threads + diagnosis.blocked_threads;
    let is_alone = at_work == 1;
    if !is_alone && (at_work != 0 || !diagnosis.busy.items.is_empty()) {
        let (threads, own) = (threads_at_work(diagnosis), duration(diagnosis.busy.wall));
        _ = writeln!(
            text,
            "{threads} in {}: {own} in all, without waits for work or children",
            duration(diagnosis.elapsed)
        );
        // If there is a deadlock, its details have been printed already.
        items(
            &mut text,
            &diagnosis.busy,
            SUM,
            diagnosis.deadlocks.is_empty(),
        );
    }
    let mut leaders = Vec::from_iter(&diagnosis.leaders);
    // Very short-lived threads are not listed, which leaves more lines for the others.
    let longest = leaders.iter().map(|it| it.1.wall).max().unwrap_or_default();
    leaders.retain(|it| percent(it.1.wall, longest) >= LEAST);
    let each = (THREADS / leaders.len().max(1)).min(SUM);
    for (task, account) in &leaders {
        let command = words::command(account.command.as_ref());
        _ = writeln!(
            text,
            "{}: {}{command}",
            units::task(task),
            duration(account.wall)
        );
        items(
            &mut text,
            account,
            if is_alone { ALONE } else { each },
            is_alone && diagnosis.deadlocks.is_empty(),
        );
    }
    let unlisted = at_work - leaders.len();
    if unlisted != 0 {
        _ = writeln!(
            text,
            "{} not listed; --json has every thread",
            plural(unlisted as u64, "more thread")
        );
    }
    waiting::waiting(&mut text, diagnosis);
    waiting::stuck(&mut text, diagnosis);
    if let Some(item) = diagnosis.idle.items.first() {
        _ = writeln!(
            text,
            "{}, mostly {}",
            plural(diagnosis.idle_threads as u64, "idle thread"),
            reason(&item.reason)
        );
    }
    if let Some((task, gap, doing)) = &diagnosis.longest_stall {
        let (task, gap, doing) = (units::task(task), duration(*gap), words::meanwhile(doing));
        _ = writeln!(
            text,
            "the event loop of {task} went {gap} without polling, {doing}"
        );
    }
    if let Some((task, time)) = &diagnosis.longest_runnable {
        _ = writeln!(
            text,
            "the longest wait for a CPU was {}, by {}",
            duration(*time),
            units::task(task)
        );
    }
    if diagnosis.lost != 0 {
        _ = writeln!(
            text,
            "{} were lost, and their time counts as user code",
            plural(diagnosis.lost, "event")
        );
    }
    if diagnosis.unfollowed != 0 {
        _ = writeln!(
            text,
            "{} could not be followed",
            plural(diagnosis.unfollowed, "thread")
        );
    }
    if diagnosis.is_cut_off {
        text += "each thread's time ends at its last event in the file\n";
    }
    out.extend_from_slice(text.as_bytes());
}

/// Counts the threads that had work, as in `2 busy threads and 5 blocked threads`.
fn threads_at_work(diagnosis: &Diagnosis) -> String {
    let busy = plural(diagnosis.busy_threads as u64, "busy thread");
    let blocked = plural(diagnosis.blocked_threads as u64, "blocked thread");
    match (diagnosis.busy_threads, diagnosis.blocked_threads) {
        (_, 0) => busy,
        (0, _) => blocked,
        _ => format!("{busy} and {blocked}"),
    }
}

/// Names the largest cause. Among causes of about the same size, a longer chain of waits wins.
fn headline(text: &mut String, diagnosis: &Diagnosis) {
    let weight =
        |item: &&AccountedCause| u128::from(item.time.0) * (4 + item.chain().len() as u128);
    if percent(diagnosis.busy.wall, diagnosis.elapsed) < 1.0 {
        *text += "no thread did much but wait\n";
        return;
    }
    let largest = diagnosis.busy.items.iter().rev().max_by_key(weight);
    let Some((item, [(task, own), ..])) = largest.map(|it| (it, &it.threads[..])) else {
        return;
    };
    let leader = diagnosis.leaders.iter().find(|it| it.0.tid == task.tid);
    let mut who = units::task(task)
        + &words::command(
            leader
                .and_then(|it| it.1.command.as_ref())
                .filter(|_| diagnosis.busy_threads + diagnosis.blocked_threads > 1),
        );
    if percent(*own, item.time) < 95.0 {
        who += " with others";
    }
    let site = item
        .site()
        .map(|site| format!(" {}", words::site(site)))
        .unwrap_or_default();
    let (what, time) = (
        words::named_reason(&item.reason, item.symbol.as_deref()),
        duration(item.time),
    );
    _ = match &item.chain()[..] {
        [] => writeln!(text, "{who} spent {time} {what}{site}"),
        chain => writeln!(text, "{who}{site} {}: {time} {what}", words::chain(chain)),
    };
}

/// The lines beneath a cause: its call sites, and its chain of waits.
fn details(text: &mut String, item: &AccountedCause) {
    for (index, (site, time)) in item.sites.iter().enumerate() {
        match percent(*time, item.time) {
            90.0.. if index == 0 => _ = writeln!(text, "{:WORDS_COLUMN$}{}", "", words::site(site)),
            share if index == 0 || share >= NOTABLE_SITE => {
                _ = writeln!(
                    text,
                    "{:WORDS_COLUMN$}{share:.0}% {}",
                    "",
                    words::site(site)
                )
            }
            _ => break,
        }
    }
    let chain = item.chain();
    if !chain.is_empty() {
        _ = writeln!(text, "{:WORDS_COLUMN$}{}", "", words::chain(&chain));
    }
}

fn items(text: &mut String, account: &TimeAccount, most: usize, has_details: bool) {
    let line = |text: &mut String, time: Nanos, words: &str| {
        let share = percent(time, account.wall);
        let eighths = (share / 100.0 * (BAR * 8) as f64).round() as usize;
        let bar = "█".repeat(eighths / 8) + EIGHTHS[eighths % 8];
        _ = writeln!(
            text,
            "  {share:5.1}% {bar:BAR$} {:>10}  {words}",
            duration(time)
        );
    };
    let mut rest = account.wall;
    for item in account
        .items
        .iter()
        .take(most)
        .filter(|item| percent(item.time, account.wall) >= LEAST)
    {
        line(text, item.time, &words::cause(item));
        if has_details {
            details(text, item);
        }
        rest = rest - item.time;
    }
    if percent(rest, account.wall) >= LEAST {
        line(text, rest, "all else");
    }
}
