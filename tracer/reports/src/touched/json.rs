//! The JSON lines of `--touched`.

use std::{cmp::Reverse, collections::BTreeMap};

use anyhow::Result;
use serde_json::json;

use crate::output::ReportLines;
use rtrace_analysis::touched::{
    Actions, Concern, Direction, LeftOpen, Name, Peer, Subject, Touched, TouchedFile,
    TouchedProgram, Usage,
};
use rtrace_format::{
    ReportWriter,
    json::{
        argv,
        member_schema::{
            JsonType::{Base64, Boolean, Integer, Word},
            LineSchema, always, exact, list, maybe, objects,
        },
        members, shared_schema,
    },
    schema::line,
    stack,
    value::escape,
};
use rtrace_model::{Errno, ReportPart};

/// The bytes available to `argv` and `argv_b64` together, so that a line stays under 16 KiB.
const ARGV_ROOM: usize = 3 << 10;
/// A name of this many bytes takes under 4 KiB, even if each byte is escaped and also in base64.
const ALWAYS_FITS: usize = 512;
const NAME_ROOM: usize = 6 << 10;

pub enum Line<'a> {
    File(&'a Name, &'a TouchedFile),
    Peer(&'a Peer, &'a Usage, u64),
    Program(&'a Name, &'a TouchedProgram),
    LeftOpen(&'a LeftOpen),
}

/// A line's type and its members, already formatted.
pub struct FormattedLine(&'static str, Vec<u8>);

impl ReportLines for FormattedLine {
    fn write(&self, part: &ReportPart<'_, ()>, writer: ReportWriter<'_>) {
        if let ReportWriter::Json(out, stream) = writer {
            stream.open(out, part.wall, self.0, None);
            out.extend_from_slice(&self.1);
            out.extend_from_slice(b"}\n");
        }
    }
}

pub fn lines(touched: &Touched, mut write: impl FnMut(FormattedLine) -> Result<()>) -> Result<()> {
    let files = touched.files.iter().map(|(name, it)| Line::File(name, it));
    let peers = touched.peers.iter();
    let peers = peers.map(|(peer, it)| Line::Peer(peer, &it.usage, it.connections));
    let programs = touched.programs.iter();
    let programs = programs.map(|(name, it)| Line::Program(name, it));
    let places = touched.left_open.iter().filter(|it| it.stack.is_some());
    let all = files.chain(peers).chain(programs);
    all.chain(places.map(Line::LeftOpen))
        .try_for_each(|line| write(format(touched, &line)))
}

fn format(touched: &Touched, line: &Line<'_>) -> FormattedLine {
    let mut out = Vec::new();
    let mut cut = Vec::new();
    match *line {
        Line::File(name, file) => {
            word(&mut out, "kind", "file");
            path(&mut out, "name", name, &mut cut);
            usage(&mut out, touched, name, &file.usage);
            file_members(&mut out, file, &mut cut);
        }
        Line::Peer(peer, used, connections) => {
            word(&mut out, "kind", "peer");
            members::text(&mut out, "name", &peer.name);
            usage(&mut out, touched, &peer.name, used);
            word(&mut out, "protocol", peer.protocol);
            let direction = match peer.direction {
                Direction::Outgoing => "outgoing",
                Direction::Listening => "listening",
                Direction::Incoming => "incoming",
                Direction::Unknown => "unknown",
            };
            word(&mut out, "direction", direction);
            if let Some(local) = peer.local {
                word(&mut out, "local", &local.to_string());
            }
            members::number(&mut out, "connections", connections);
        }
        Line::Program(name, program) => {
            word(&mut out, "kind", "program");
            path(&mut out, "name", name, &mut cut);
            usage(&mut out, touched, name, &program.usage);
            members::number(&mut out, "runs", program.runs);
            members::number(&mut out, "failed_runs", program.failed_runs);
            // `argv` may add a `truncated` member of its own, and a line can have only one.
            if let Some(command) = program.command.as_ref().filter(|_| cut.is_empty()) {
                argv(&mut out, command, ARGV_ROOM);
            }
        }
        Line::LeftOpen(group) => {
            let (kind, name) = match &group.subject {
                Subject::File(name) => ("file", name),
                Subject::Peer(peer) => ("peer", &peer.name),
            };
            word(&mut out, "kind", kind);
            path(&mut out, "name", name, &mut cut);
            members::number(&mut out, "count", group.count);
            if let Some(opened_at) = &group.stack {
                stack::json(&mut out, opened_at, 0, true);
            }
        }
    }
    if !cut.is_empty() {
        members::raw(&mut out, "truncated", &json!(cut).to_string());
    }
    match line {
        Line::LeftOpen(_) => FormattedLine("left_open", out),
        _ => FormattedLine("touched", out),
    }
}

fn word(out: &mut Vec<u8>, key: &str, word: &str) {
    members::text(out, key, word.as_bytes());
}

/// Appends a path, or only its start if it takes too much room. `key` is then added to `cut`.
fn path(out: &mut Vec<u8>, key: &'static str, path: &[u8], cut: &mut Vec<&'static str>) {
    let start = out.len();
    members::text(out, key, path);
    if out.len() - start > NAME_ROOM {
        out.truncate(start);
        members::text(out, key, &path[..ALWAYS_FITS.min(path.len())]);
        cut.push(key);
    }
}

fn file_members(out: &mut Vec<u8>, file: &TouchedFile, cut: &mut Vec<&'static str>) {
    if let Some(effect) = file.effect() {
        word(out, "effect", effect.name());
    }
    let actions = Actions::NAMES.iter().filter(|it| file.actions.has(it.0));
    let actions = Vec::from_iter(actions.map(|it| it.1));
    members::raw(out, "actions", &json!(actions).to_string());
    if let Some(existed) = file.existed() {
        members::raw(out, "existed", if existed { "true" } else { "false" });
    }
    members::flag(out, "folder", file.is_folder);
    if let Some(from) = file.origin().or(file.renamed_from.as_ref()) {
        path(out, "renamed_from", from, cut);
    }
}

pub fn errno_name(errno: Errno) -> String {
    errno.name().map_or_else(|| errno.0.to_string(), Into::into)
}

fn usage(out: &mut Vec<u8>, touched: &Touched, name: &[u8], usage: &Usage) {
    let most = i64::MAX as u64;
    members::number(out, "read_bytes", usage.read_bytes.min(most));
    members::number(out, "written_bytes", usage.written_bytes.min(most));
    let mut counts = BTreeMap::<_, u64>::new();
    for error in &usage.errors {
        *counts.entry(error.errno).or_default() += error.count;
    }
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_key(|it| Reverse(it.1));
    let errno = |(errno, count)| json!({"errno": errno_name(errno), "count": count});
    let errnos = counts.into_iter().map(errno).collect();
    members::raw(out, "errnos", &escape::json(&errnos));
    match usage
        .errors
        .iter()
        .map(|it| touched.concern(name, it))
        .max()
    {
        Some(Concern::Routine) => word(out, "concern", "routine"),
        Some(Concern::Missing) => word(out, "concern", "missing"),
        Some(Concern::Failure) => word(out, "concern", "failure"),
        None => {}
    }
    members::number(out, "left_open", usage.left_open);
}

#[rustfmt::skip]
pub fn schemas() -> Vec<LineSchema> {
    let truncated = || maybe("truncated", list(Word), "The names of the members whose values were truncated");
    let touched = line("touched", "From --touched: one file, peer or program. ts is the end of the trace", vec![
        always("kind", Word, "file, peer or program"),
        always("name", Word, "A path, an address, or for a file that has no path its kind, such as pipe. A client is named by its host"),
        exact("name"),
        always("read_bytes", Integer, "The bytes that syscalls read from the file or received from the peer"),
        always("written_bytes", Integer, "The bytes that syscalls wrote or sent. For a file they follow it through renames"),
        always("errnos", objects(vec![
            always("errno", Word, "The error's name, such as ENOENT"),
            always("count", Integer, "The number of calls that failed with this error"),
        ]), "The count of each error, the most frequent first"),
        maybe("concern", Word, "How much the gravest error is likely to matter: failure, missing or routine"),
        always("left_open", Integer, "How many descriptors were still open when their process or the trace ended"),
        maybe("effect", Word, "What became of a file: created, written, renamed, deleted, attributes, temporary, discarded or read. Absent if every call failed"),
        maybe("actions", list(Word), "Each kind of thing that was done to a file"),
        maybe("existed", Boolean, "Whether something was at this path before the run changed it. Absent if the trace does not show that"),
        maybe("folder", Boolean, "The file is known to be a folder"),
        maybe("renamed_from", Word, "Where the file that is now at this path came from"),
        exact("renamed_from"),
        maybe("protocol", Word, "For a peer: tcp, udp, unix or ip"),
        maybe("direction", Word, "For a peer: outgoing, incoming, listening or unknown"),
        maybe("local", Word, "The address that an incoming peer reached"),
        maybe("connections", Integer, "How many connections were accepted, or were begun and not seen to fail"),
        maybe("runs", Integer, "How many times the program was executed"),
        maybe("failed_runs", Integer, "How many of those runs ended with a status other than 0, or by a signal"),
        maybe("argv", list(Word), "The command line of the program's first run"),
        maybe("argv_b64", list(Base64), ""),
        truncated(),
    ]);
    let left_open = line("left_open", "From --touched with stacks: the descriptors of one file or peer that were opened at one place and never closed", [vec![
        always("kind", Word, "file or peer"),
        always("name", Word, "The name on the touched line of that file or peer"),
        exact("name"),
        always("count", Integer, "How many descriptors were left open"),
        truncated(),
    ], shared_schema::stack()].concat());
    vec![touched, left_open]
}
