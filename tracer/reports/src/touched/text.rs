//! What a run touched, as text.

use std::{cmp::Reverse, collections::BTreeMap};

use rustc_hash::FxHashMap;

use super::{
    json::errno_name,
    page::{Page, counted, size, times},
    sections::{self, last_name},
};
use crate::output::ReportLines;
use rtrace_analysis::touched::{
    Concern, Direction, Effect, ErrorCount, LeftOpen, Name, Peer, Subject, Touched,
};
use rtrace_format::{ReportWriter, command_line, names::shown, stack::frame_line};
use rtrace_model::{CallSite, CommandLine, Frame, ReportPart, Stack, Words};

/// The frames that are shown of the place where a descriptor was opened.
const FRAMES: usize = 3;

pub struct Screen {
    pub touched: Touched,
    /// Nothing is folded or shortened.
    pub is_whole: bool,
}

impl ReportLines for Screen {
    fn write(&self, _: &ReportPart<'_, ()>, writer: ReportWriter<'_>) {
        if let ReportWriter::Timeline(out, context) | ReportWriter::Strace(out, context) = writer {
            write(&mut Page::new(out, context, self.is_whole), &self.touched);
        }
    }
}

fn write(page: &mut Page<'_>, touched: &Touched) {
    sections::files(page, touched, Effect::Created, "Created", 12);
    sections::files(page, touched, Effect::Written, "Written", 10);
    sections::renamed(page, touched, 6);
    sections::files(page, touched, Effect::Deleted, "Deleted", 8);
    sections::files(
        page,
        touched,
        Effect::Attributes,
        "Mode, owner or times set",
        4,
    );
    sections::files(page, touched, Effect::Temporary, "Temporary", 3);
    sections::files(page, touched, Effect::Discarded, "Probably temporary", 3);
    sections::files(page, touched, Effect::Read, "Only read", 12);
    programs(page, touched);
    peers(page, touched);
    let routine = errors(page, touched);
    left_open(page, touched);
    if page.is_empty() && routine == 0 {
        page.note("No file, peer or program was touched.");
    }
    let omissions = touched.omissions;
    let unlisted = format!(
        "Not listed: {}, such as misses along a search path.",
        counted(routine, "routine error")
    );
    let notes = [
        (
            omissions.has_losses,
            "Events were lost, so this is incomplete, and a file's fate may be wrong.",
        ),
        (
            omissions.has_uring,
            "What went through io_uring is missing.",
        ),
        (
            omissions.refused > 0,
            "There was no room for some names, so this is incomplete.",
        ),
        (routine > 0, &unlisted),
        (
            page.has_folded,
            "N× stands for N of them. --no-fold lists everything, in full.",
        ),
    ];
    let notes = Vec::from_iter(notes.into_iter().filter(|it| it.0));
    if !notes.is_empty() {
        page.gap();
    }
    notes.into_iter().for_each(|(_, note)| page.note(note));
}

fn programs(page: &mut Page<'_>, touched: &Touched) {
    let mut programs = Vec::from_iter(touched.programs.iter().filter(|it| it.1.runs > 0));
    if programs.is_empty() {
        return;
    }
    programs.sort_by_key(|(_, it)| (it.failed_runs == 0, Reverse(it.runs)));
    let runs = programs.iter().map(|it| it.1.runs).sum();
    let count = counted(programs.len() as u64, "program");
    page.heading("Ran", &format!("{count}, {}", counted(runs, "time")));
    page.some(&programs, 12, |page, (name, program)| {
        let after = match (program.failed_runs, program.runs) {
            (0, _) => String::new(),
            (_, 1) => " (failed)".into(),
            (failed, _) => format!(" ({failed} failed)"),
        };
        let (before, mut text) = (format!("{}  ", times(program.runs)), shown(name));
        // The arguments of one run among many would pass for those of all.
        if let Some(command) = program.command.as_ref().filter(|_| program.runs == 1) {
            let room = page.room(&before, &after);
            let command = &without_interpreter(command, name);
            let own = command.words().next().unwrap_or_default();
            let (line, own) = match page.is_whole {
                true => (command_line::whole(command), shown(own)),
                false => {
                    let own = shown(last_name(own));
                    let room = (room + own.chars().count()).saturating_sub(text.chars().count());
                    (command_line::brief(command, room), own)
                }
            };
            let arguments = line.strip_prefix(&own).unwrap_or_default();
            // A linker's line is all gaps by now.
            let is_readable = page.is_whole || arguments.matches('…').count() <= 3;
            text += if is_readable { arguments } else { " …" };
        }
        page.row(&before, &text, &after);
    });
}

/// The kernel puts a script's interpreter, and perhaps one option, before the script's own name.
fn without_interpreter(command: &CommandLine, program: &[u8]) -> CommandLine {
    let mut starts = command.words().take(3);
    let own = starts.position(|word| last_name(word) == last_name(program));
    let words = command.words().skip(own.unwrap_or(0));
    let bytes = &Vec::from_iter(words.flat_map(|word| word.iter().copied().chain([0])));
    let is_cut = command.is_cut;
    CommandLine::new(Words { bytes, is_cut }).unwrap_or_else(|| command.clone())
}

fn peer_name(peer: &Peer) -> String {
    let (protocol, name) = (peer.protocol, shown(&peer.name));
    match (peer.direction, peer.local) {
        (Direction::Outgoing, _) => format!("{protocol} to {name}"),
        (Direction::Listening, _) => format!("{protocol} listening on {name}"),
        (Direction::Incoming, Some(local)) => {
            format!("{protocol} from {name} to port {}", local.port())
        }
        (Direction::Incoming, None) => format!("{protocol} clients of {name}"),
        (Direction::Unknown, _) => format!("{protocol} with {name}"),
    }
}

fn peers(page: &mut Page<'_>, touched: &Touched) {
    // A peer that was never reached is listed with its error.
    let mut peers = Vec::from_iter(touched.peers.iter().filter(|(_, it)| {
        let has_bytes = it.usage.read_bytes > 0 || it.usage.written_bytes > 0;
        it.connections > 0 || has_bytes || it.usage.errors.is_empty()
    }));
    if peers.is_empty() {
        return;
    }
    peers.sort_by_key(|(peer, it)| {
        let bytes = it.usage.read_bytes.saturating_add(it.usage.written_bytes);
        (peer.direction, Reverse(bytes))
    });
    let mut totals = counted(peers.len() as u64, "endpoint");
    if let connections @ 1.. = peers.iter().map(|it| it.1.connections).sum() {
        totals += &format!(", {}", counted(connections, "connection"));
    }
    page.heading("Network", &totals);
    page.some(&peers, 12, |page, (peer, it)| {
        let ways = [
            (it.usage.written_bytes, "sent"),
            (it.usage.read_bytes, "got"),
        ];
        let ways = ways.iter().filter(|it| it.0 > 0);
        let after =
            String::from_iter(ways.map(|(bytes, verb)| format!(", {verb} {}", size(*bytes))));
        page.row(
            &format!("{}  ", times(it.connections)),
            &peer_name(peer),
            &after,
        );
    });
}

/// Lists the errors by their concern. Returns how many routine ones it has left out.
fn errors(page: &mut Page<'_>, touched: &Touched) -> u64 {
    let files = touched.files.iter().map(|(name, it)| (name, &it.usage));
    let peers = touched
        .peers
        .iter()
        .map(|(peer, it)| (&peer.name, &it.usage));
    let programs = touched.programs.iter().map(|(name, it)| (name, &it.usage));
    let mut by_concern = BTreeMap::<_, Vec<(&Name, &ErrorCount)>>::new();
    for (name, usage) in files.chain(peers).chain(programs) {
        for error in &usage.errors {
            let concern = touched.concern(name, error);
            by_concern.entry(concern).or_default().push((name, error));
        }
    }
    let [routine, missing, failures] = [Concern::Routine, Concern::Missing, Concern::Failure]
        .map(|concern| by_concern.remove(&concern).unwrap_or_default());
    if page.is_whole {
        error_rows(page, "Routine errors", &routine);
    }
    let mut absent = Vec::from_iter(missing.iter().map(|it| &it.0[..]));
    absent.sort_unstable();
    absent.dedup();
    sections::missing(page, absent);
    error_rows(page, "Failed", &failures);
    let unlisted = routine.iter().filter(|_| !page.is_whole);
    unlisted.map(|it| it.1.count).sum()
}

fn error_rows(page: &mut Page<'_>, title: &str, errors: &[(&Name, &ErrorCount)]) {
    if errors.is_empty() {
        return;
    }
    // Every kind of error gets a row before any gets a second one.
    let mut seen = FxHashMap::<_, usize>::default();
    let mut rows = Vec::from_iter(errors.iter().map(|&(name, error)| {
        let earlier = seen.entry((error.call, error.errno)).or_default();
        *earlier += 1;
        (if page.is_whole { 0 } else { *earlier }, name, error)
    }));
    rows.sort_by_key(|it| it.0);
    page.heading(
        title,
        &counted(errors.iter().map(|it| it.1.count).sum(), "call"),
    );
    page.some(&rows, 10, |page, (_, name, error)| {
        let (count, errno) = (times(error.count), errno_name(error.errno));
        page.row(
            &format!("{count}  {errno:<12} {} ", error.call),
            &shown(name),
            "",
        );
    });
}

fn subject_name(subject: &Subject) -> String {
    match subject {
        Subject::File(name) => shown(name),
        Subject::Peer(peer) => peer_name(peer),
    }
}

fn left_open(page: &mut Page<'_>, touched: &Touched) {
    let all = &touched.left_open;
    if all.is_empty() {
        return;
    }
    let total = counted(all.iter().map(|it| it.count).sum(), "descriptor");
    page.heading(
        "Left open",
        &format!("{total}, at exit or when the trace ended"),
    );
    if all.iter().all(|it| it.stack.is_none()) {
        return page.some(all, 6, |page, it| {
            page.row(
                &format!("{}  ", times(it.count)),
                &subject_name(&it.subject),
                "",
            );
        });
    }
    // Stacks that look the same when they are shortened are one place.
    let mut places = BTreeMap::<Vec<u8>, Vec<&LeftOpen>>::new();
    for group in all {
        let frames = group.stack.as_ref().map(|it| place(it, page.is_whole));
        places
            .entry(frames.unwrap_or_default())
            .or_default()
            .push(group);
    }
    let count = |groups: &[&LeftOpen]| groups.iter().map(|it| it.count).sum::<u64>();
    let mut places = Vec::from_iter(places);
    places.sort_by_key(|(_, groups)| Reverse(count(groups)));
    page.some(&places, 6, |page, (frames, groups)| {
        let mut subjects = BTreeMap::<_, u64>::new();
        for group in groups {
            *subjects.entry(&group.subject).or_default() += group.count;
        }
        if page.is_whole {
            for (subject, count) in subjects {
                page.row(&format!("{}  ", times(count)), &subject_name(subject), "");
            }
        } else {
            let after = match subjects.len() as u64 - 1 {
                0 => String::new(),
                others => format!(" and {}", counted(others, "other")),
            };
            let before = format!("{}  ", times(count(groups)));
            page.row(&before, &subject_name(&groups[0].subject), &after);
        }
        for frame in String::from_utf8_lossy(frames).lines() {
            page.row(&" ".repeat(11), frame.trim_start(), "");
        }
    });
}

/// The lines of a stack's frames: all of the program's, or a few from its own code outwards.
fn place(stack: &Stack, is_whole: bool) -> Vec<u8> {
    let site = CallSite::of(stack).filter(|_| !is_whole);
    let is_interpreted = site
        .as_ref()
        .is_some_and(|it| it.frame().language.is_some());
    let frames = stack.frames().iter().skip(site.map_or(0, |it| it.index));
    let frames = frames.filter(|it| !it.kernel && (it.language.is_some() || !is_interpreted));
    let mut lines = Vec::new();
    for frame in frames.take(if is_whole { usize::MAX } else { FRAMES }) {
        // Without its folder, a source file leaves room for the function's name.
        let file = frame.file.as_deref().filter(|_| !is_whole);
        let short = file.and_then(|it| it.rsplit('/').next()).map(|file| Frame {
            file: Some(file.into()),
            ..Frame::clone(frame)
        });
        frame_line(&mut lines, short.as_ref().unwrap_or(frame));
    }
    lines
}
