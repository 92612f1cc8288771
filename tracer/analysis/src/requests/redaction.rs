//! Removes the program's data from the records that `record --requests` stores.
//!
//! Requests are paired as the records arrive, and the resulting [steps](super::stored) are stored
//! instead of the bytes. Nothing is masked or rewritten: whatever is stored is true, and the rest
//! is absent.

use anyhow::Result;
use rtrace_ebpf::{
    piece,
    plaintext::Plaintext,
    record::{CommandLine, kind},
    runtimes::tasks::{CURRENT_TASK, CurrentTask},
};
use zerocopy::{FromZeros, IntoBytes};

use super::{
    gaps::Gaps, open::OpenRequests, pairing::Pairing, seen_ids::SeenIds, state::RequestSettings,
    stored::StepWriter, stream::Stream,
};
use crate::sockets::Sockets;
use rtrace_decode::{RecordDecoder, RecordJoiner};
use rtrace_model::{
    Call, Detail, EventType, Fact, Kind, LossCause, Lost, Nanos, Notice, Record, RecordSink, Run,
    STEPS_KIND,
};
use rtrace_syscall::{CapturedPiece, pieces};

/// The data that the user has asked to keep in the recording.
#[derive(Clone, Copy, Debug)]
pub struct Unredacted {
    /// `-v`: the real paths of HTTP requests, and of the files that are named after them.
    pub paths: bool,
    /// `--tree`: the arguments in command lines.
    pub arguments: bool,
}

pub struct Redactor {
    unredacted: Unredacted,
    joiner: RecordJoiner,
    decoder: RecordDecoder,
    /// A decoder with the settings of `-s 0`. Only the buffers that it reads are stored.
    without_data: RecordDecoder,
    sockets: Sockets<Stream>,
    pairing: Pairing,
    open: OpenRequests,
    body: Vec<u8>,
}

impl Redactor {
    /// `detail` is how syscalls are captured, which is without data except on sockets.
    pub fn new(run: &Run, detail: &Detail, unredacted: Unredacted) -> Self {
        let mut pairing = Pairing::new(run);
        pairing.writer = Some(StepWriter {
            keeps_paths: unredacted.paths,
            body: Vec::new(),
        });
        pairing.ids = (!unredacted.paths).then(SeenIds::default);
        let without_data = Detail {
            string_limit: 0,
            socket_limit: 0,
            ..detail.clone()
        };
        Self {
            unredacted,
            joiner: RecordJoiner::new(run),
            decoder: RecordDecoder::new(run, detail.clone()),
            without_data: RecordDecoder::new(run, without_data),
            sockets: Sockets::new(false),
            pairing,
            // Nothing is printed here, so make every request too short to be kept.
            open: OpenRequests::new(RequestSettings {
                shortest: Nanos(u64::MAX),
                ..RequestSettings::default()
            }),
            body: Vec::new(),
        }
    }

    /// Gives `next` the part of the record that may be stored. A long syscall that came in several
    /// records is stored as one.
    pub fn pass(&mut self, record: &Record<'_>, next: &mut impl RecordSink) -> Result<()> {
        let is_call = matches!(record.header.kind, kind::CALL | kind::BLOCKED | kind::PART);
        self.body.clear();
        self.joiner.join(record, |joined| {
            self.decoder.decode(joined, |event| {
                self.open
                    .observe(event, &mut self.sockets, |sockets, open| {
                        self.pairing.follow(event, sockets, open)
                    });
                let Some(ids) = &mut self.pairing.ids else {
                    return;
                };
                if let Kind::Syscall(syscall) = event.kind {
                    note_ids(&syscall.call, ids);
                } else if let Kind::Fact(Fact::Plaintext(plaintext)) = event.kind {
                    ids.note(plaintext.session, plaintext.bytes);
                }
            })?;
            let (fixed, all, read) = is_call.then(|| self.without_data.pieces_read(joined))??;
            self.body.extend_from_slice(fixed);
            let is_read = |it: &CapturedPiece<'_>| {
                it.kind != piece::kind::BYTES || read.binary_search(&it.span.start).is_ok()
            };
            // Leave out all of a syscall's files or none, or its time would be charged to the wrong
            // one.
            let names_an_id = self.pairing.ids.as_mut().is_some_and(|ids| {
                pieces(all).any(|it| is_read(&it) && may_name_a_file(&it) && ids.is_in(it.bytes))
            });
            for kept in
                pieces(all).filter(|it| is_read(it) && !(names_an_id && may_name_a_file(it)))
            {
                kept.write_to(&mut self.body);
                if kept.kind == piece::kind::CURRENT_TASK {
                    let start = self.body.len() - kept.bytes.len().next_multiple_of(8);
                    erase_task_names(&mut self.body[start..]);
                }
            }
            Some(())
        });
        let has_steps = self.pairing.writer.iter().any(|it| !it.body.is_empty());
        self.pass_steps(record.time(), next)?;
        let body = match record.header.kind {
            // Steps apply to the event after them, which says which thread they are of.
            kind::PLAINTEXT if has_steps => record
                .body
                .get(..size_of::<Plaintext>())
                .unwrap_or_default(),
            kind::PLAINTEXT => return Ok(()),
            _ if is_call && self.body.is_empty() => return Ok(()),
            _ if is_call => &self.body,
            kind::COMMAND_LINE if !self.unredacted.arguments => only_the_program(record.body),
            CURRENT_TASK => {
                self.body.extend_from_slice(record.body);
                // The task follows the time of its event.
                erase_task_names(self.body.get_mut(8..).unwrap_or_default());
                &self.body
            }
            _ => record.body,
        };
        next.record(&Record { body, ..*record })
    }

    /// Gives `next` the steps that end the requests which are still open.
    pub fn finish(&mut self, now: Nanos, next: &mut impl RecordSink) -> Result<()> {
        self.pairing.finish(now, &mut self.sockets, &mut self.open);
        self.pairing
            .tls
            .notice()
            .into_iter()
            .for_each(Notice::raise);
        self.pass_steps(now, next)
    }

    /// The requests that a replay of the recording will report as lost.
    pub fn losses(&self) -> Vec<Lost> {
        let unpaired = Lost {
            kind: EventType::Request,
            count: self.open.omissions.unpaired,
            cause: LossCause::Unpaired,
        };
        let mut losses = Gaps::default().take(&self.open.omissions, Nanos(0), true);
        losses.extend((unpaired.count > 0).then_some(unpaired));
        losses
    }

    fn pass_steps(&mut self, time: Nanos, next: &mut impl RecordSink) -> Result<()> {
        let Some(writer) = self
            .pairing
            .writer
            .as_mut()
            .filter(|it| !it.body.is_empty())
        else {
            return Ok(());
        };
        let passed = next.record(&Record::about_the_trace(time, STEPS_KIND, &writer.body));
        writer.body.clear();
        passed
    }
}

fn note_ids(call: &Call<'_>, ids: &mut SeenIds) {
    for dump in call.dumps.iter().filter(|dump| !dump.span.is_empty()) {
        let socket = call.descriptors().next().and_then(|it| it.file);
        ids.note(
            socket.map_or(0, |it| it.stat.inode),
            dump.span.of(call.args.data),
        );
    }
}

/// Erases the names that a program gave its tasks, which can hold a request's data. `sent` is the
/// start of a [`CurrentTask`].
fn erase_task_names(sent: &mut [u8]) {
    let mut task = CurrentTask::new_zeroed();
    let len = sent.len().min(size_of_val(&task));
    task.as_mut_bytes()[..len].copy_from_slice(&sent[..len]);
    for (name, name_len) in [
        (&mut task.name, &mut task.name_len),
        (&mut task.related_name, &mut task.related_name_len),
    ] {
        let bytes = name.as_mut_bytes();
        let whole = bytes.get(..usize::from(*name_len));
        let number = whole.and_then(|it| it.strip_prefix(b"Task-"));
        if !number.is_some_and(|it| it.iter().all(u8::is_ascii_digit)) {
            *name_len = 0;
        }
        bytes[usize::from(*name_len)..].fill(0);
    }
    sent[..len].copy_from_slice(&task.as_bytes()[..len]);
}

fn may_name_a_file(piece: &CapturedPiece<'_>) -> bool {
    match piece.kind {
        piece::kind::FILE => piece.file().is_none_or(|file| file.socket().is_none()),
        // `readlink` and `getcwd` return their paths as plain bytes.
        piece::kind::BYTES | piece::kind::STRING | piece::kind::EXEC_PATH => true,
        _ => false,
    }
}

/// Cuts a command line's record after the program's name, so readers show it as truncated. A server
/// that sets its own title separates the words with spaces instead of NULs.
fn only_the_program(body: &[u8]) -> &[u8] {
    let words = body.get(size_of::<CommandLine>()..).unwrap_or_default();
    match memchr::memchr2(0, b' ', words) {
        Some(end) => &body[..size_of::<CommandLine>() + end + usize::from(words[end] == 0)],
        None => body,
    }
}
