//! Reads the claims in rtrace's text, as docs/requests.md and docs/why.md show it.

use super::answer::{
    Activity, Cause, Frame, Group, Kind, ParkedLine, Party, RequestLine, ThreadLine,
};
use super::plan::Reason;
use anyhow::{Context, Result};
use regex_lite::Regex;
use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::time::Duration;

/// The pid of each thread. The text names only threads.
pub type Pids = BTreeMap<u32, u32>;

macro_rules! regex {
    ($pattern:expr) => {{
        static REGEX: LazyLock<Regex> = LazyLock::new(|| Regex::new($pattern).unwrap());
        &*REGEX
    }};
}

pub fn requests(output: &str, pids: &Pids) -> Result<Vec<RequestLine>> {
    let start =
        regex!(r"^ *[\d.]+ .*?/\d+ +(↳ )?(\d+× )?(http2?|grpc|redis|postgres|mysql|dns|unknown) ");
    let whole = regex!(
        r"^ *([\d.]+) .*?/(\d+) +(↳ )?((?:\d+× )?\w+ ?.*) (from|to) (?:\S+:(\d+)|a local socket)(.*?) <([\d.]+)>(.*)"
    );
    let (mut lines, mut last_served) = (Vec::<RequestLine>::new(), None);
    for (id, printed) in (0..).zip(output.lines().filter(|line| start.is_match(line))) {
        let parts = whole
            .captures(printed)
            .with_context(|| format!("cannot read: {printed}"))?;
        let (tid, latency) = (
            parts[2].parse()?,
            Duration::from_secs_f64(parts[8].parse()?),
        );
        let remote_port = parts.get(6).and_then(|port| port.as_str().parse().ok());
        let label = regex!(r"^(?:(\d+)× )?(\w+) ?(.*)").captures(&parts[4]);
        let label = label.with_context(|| format!("cannot read: {printed}"))?;
        if let Some(count) = label.get(1) {
            let parent = lines.iter_mut().rfind(|it| Some(it.id) == last_served);
            let parent = parent.with_context(|| format!("no line is above: {printed}"))?;
            parent.groups.push(Group {
                protocol: label[2].to_owned(),
                name: label[3].to_owned(),
                count: count.as_str().parse()?,
                time: latency,
                remote_port,
                replaces_lines: true,
            });
            parent.printed += &format!("\n      {}", printed.trim());
            continue;
        }
        let shares = Vec::from_iter(regex!(r"(\d+)% ").captures_iter(&parts[9]));
        let words = regex!(r"\d+% ").split(&parts[9]).skip(1);
        let mut causes = Vec::new();
        for (share, words) in shares.iter().zip(words) {
            let words = words.trim_end_matches("; ");
            causes.push(cause(latency * share[1].parse()? / 100, words, pids));
        }
        // A party can be blamed without a share of the time.
        let before = regex!(r"\d+% ").split(&parts[9]).next().unwrap_or_default();
        if regex!("waits (for|behind) ").is_match(before) {
            causes.push(cause(latency, before.trim(), pids));
        }
        let is_indented = parts.get(3).is_some();
        lines.push(RequestLine {
            id,
            parent: last_served.filter(|_| is_indented),
            began: Duration::from_secs_f64(parts[1].parse()?),
            pid: pid(tid, pids),
            is_served: &parts[5] == "from",
            protocol: label[2].to_owned(),
            name: label[3].to_owned(),
            remote_port,
            has_failed: !matches!(&parts[7], "" | " = 200"),
            latency,
            causes,
            printed: printed.trim().to_owned(),
            ..RequestLine::default()
        });
        if &parts[5] == "from" && !is_indented {
            last_served = Some(id);
        }
    }
    Ok(lines)
}

/// The first line of `--why`, unless it names no thread.
pub fn headline(output: &str, pids: &Pids) -> Result<Option<ThreadLine>> {
    let Some(printed) = output.lines().find(|line| !line.contains(" · ")) else {
        return Ok(None);
    };
    let Some(thread) = regex!(r"/(\d+)\b").captures(printed) else {
        return Ok(None);
    };
    let parts = regex!(r"^(.*?)(?: spent|:) ([\d.]+) (s|ms|µs|ns) (.*)").captures(printed);
    let parts = parts.with_context(|| format!("cannot read: {printed}"))?;
    let unit = match &parts[3] {
        "s" => 1.0,
        "ms" => 1e-3,
        "µs" => 1e-6,
        _ => 1e-9,
    };
    let time = Duration::from_secs_f64(parts[2].parse::<f64>()? * unit);
    Ok(Some(ThreadLine {
        tid: thread[1].parse()?,
        is_idle: false,
        may_be_stuck: false,
        // With a chain, the site and the chain come before the activity.
        causes: vec![cause(time, &format!("{} {}", &parts[4], &parts[1]), pids)],
        printed: printed.to_owned(),
    }))
}

pub fn parked(output: &str) -> Vec<ParkedLine> {
    let start = regex!(r"^(\d+) (?:goroutine|asyncio task)s? of .*? waits?( .*)");
    let group = |printed: &str| {
        let parts = start.captures(printed)?;
        Some(ParkedLine {
            count: parts[1].parse().ok()?,
            frames: activity(&parts[2]).frames,
            printed: printed.to_owned(),
        })
    };
    output.lines().filter_map(group).collect()
}

/// Reads words such as `blocked in read on F at f (a.py:3): waits for db/7, which is running`.
fn cause(time: Duration, words: &str, pids: &Pids) -> Cause {
    let waits = regex!(r"waits (?:behind|for (?:(a row lock|the GIL|a Java monitor) held by)?) ?");
    let mut parts = waits.split(words);
    let mut own = activity(parts.next().unwrap_or_default());
    let mut chain = Vec::<Party>::new();
    for (wait, words) in waits.captures_iter(words).zip(parts) {
        let Some(mut party) = party(words, pids) else {
            continue;
        };
        party.is_ahead = wait[0].contains("behind");
        party.is_holder |= wait.get(1).is_some();
        // These words also say what the party before this one was doing.
        let waiter = chain.last_mut().map_or(&mut own, |it| &mut it.activity);
        if waiter.kind == Kind::Other {
            waiter.kind = Kind::Blocked;
        }
        if party.is_ahead {
            waiter.reason = Some(Reason::Queue);
        } else if let Some(lock) = wait.get(1) {
            waiter.reason = activity(&format!("waiting for {}", lock.as_str())).reason;
        }
        chain.push(party);
    }
    Cause {
        time,
        activity: own,
        chain,
    }
}

/// Reads words such as `node/7 (serving GET /a), which is running at f (a.js:3)`.
fn party(words: &str, pids: &Pids) -> Option<Party> {
    let parts = regex!(
        r"^(the holder |the owner )?(.*?)/(\d+)(?: \((?:serving|last ran) (.*?)\)(?:,|$|( at )))?(.*)"
    )
    .captures(words)?;
    let tid = parts[3].parse().ok()?;
    let rest = parts.get(5).map_or("", |it| it.as_str()).to_owned() + &parts[6];
    Some(Party {
        pid: pid(tid, pids),
        tid: Some(tid),
        comm: parts[2].to_owned(),
        is_holder: words.starts_with("the holder "),
        request_name: parts.get(4).map(|it| it.as_str().to_owned()),
        activity: activity(rest.split_once("which is ").map_or(&rest, |it| it.1)),
        ..Party::default()
    })
}

fn activity(words: &str) -> Activity {
    let found = |regex: &Regex| {
        regex
            .captures(words)
            .map(|it| it[1].to_owned())
            .unwrap_or_default()
    };
    let site = regex!(r"(?:^| )at (\S*[^\s:,])(?: \(([^:)]+):\d+\))?").captures(words);
    let frame = site.map(|site| Frame {
        symbol: site[1].to_owned(),
        file: site.get(2).map_or("", |it| it.as_str()).to_owned(),
    });
    let reasons = [
        ("collecting garbage", Reason::Gc),
        ("paused for a garbage collection", Reason::Gc),
        ("waiting for a CPU, in a garbage collection", Reason::Gc),
        ("waiting for the GIL", Reason::Gil),
        ("waiting for a Java monitor", Reason::Monitor),
        ("throttled", Reason::Throttled),
        ("waiting for a row lock", Reason::RowLock),
        ("queued", Reason::Queue),
    ];
    let reason = reasons.iter().find(|it| words.starts_with(it.0));
    Activity {
        reason: reason.map(|it| it.1),
        kind: match words.split([' ', ':', ',']).next() {
            _ if words.starts_with("waiting for a CPU") => Kind::WaitingForCpu,
            Some("throttled") => Kind::WaitingForCpu,
            Some("running" | "collecting") => Kind::Running,
            Some("blocked" | "waiting" | "paused" | "queued" | "suspended") => Kind::Blocked,
            _ => Kind::Other,
        },
        call: found(regex!(r"^blocked in (\w+)")),
        object: match words.starts_with("suspended") {
            true => "task".to_owned(),
            false => found(regex!(r" on (\S*[^\s:,])")),
        },
        frames: Vec::from_iter(frame),
        is_whole_stack: false,
    }
}

fn pid(tid: u32, pids: &Pids) -> u32 {
    pids.get(&tid).copied().unwrap_or(tid)
}
