//! Completes the arguments that eBPF could not read because the process had never touched their
//! pages. Such a page still holds the bytes of the mapped file, so they are read from that file.

use std::{
    ffi::OsStr,
    fs::File,
    os::unix::{
        ffi::OsStrExt,
        fs::{FileExt, MetadataExt},
    },
    path::Path,
};

use rtrace_ebpf::piece::{CHUNK, Piece, Pristine, kind};
use zerocopy::{FromBytes, IntoBytes};

use rtrace_kernel::{
    clock,
    mappings::{links_to, nanos, open_place, path_of, roots, under},
};
use rtrace_model::{OpenFile, Pid};
use rtrace_syscall::{CapturedPiece, pieces};

/// How far a file's timestamps can be behind the clock, in nanoseconds: one tick at 100 Hz.
const TIMESTAMP_LAG: u64 = 10_000_000;

#[derive(Default)]
pub struct PristinePages {
    /// The `MAPPED_FILE` piece that was last looked for, and its file if that was found.
    last: Option<(Vec<u8>, Option<File>)>,
}

impl PristinePages {
    /// Closes the file that is kept for the next call, so that it does not keep a mount busy.
    pub fn close(&mut self) {
        self.last = None;
    }

    /// Appends the pieces in `captured` to `body`, with the unread ones filled in where possible.
    /// `time` is when the call of the process `pid` was made.
    pub fn complete(&mut self, pid: Pid, time: u64, captured: &[u8], body: &mut Vec<u8>) {
        let find = |wanted| pieces(captured).find(|piece| piece.kind == wanted);
        let mapping = find(kind::PRISTINE).and_then(|it| Pristine::read_from_bytes(it.bytes).ok());
        let file = mapping
            .zip(find(kind::MAPPED_FILE))
            .and_then(|(mapping, described)| self.open(pid, &mapping, described.bytes))
            .filter(|file| is_unchanged_since(file, time));
        let mut start = 0;
        for piece in pieces(captured) {
            let end = piece.span.start as usize + piece.bytes.len().next_multiple_of(8);
            match piece.kind {
                kind::UNREAD_BYTES | kind::UNREAD_STRING => {
                    _ = mapping.and_then(|mapping| fill(&piece, &mapping, file, body))
                }
                kind::PRISTINE | kind::MAPPED_FILE => {}
                _ => body.extend_from_slice(captured.get(start..end).unwrap_or_default()),
            }
            start = end;
        }
    }

    fn open(&mut self, pid: Pid, mapping: &Pristine, described: &[u8]) -> Option<&File> {
        if self.last.as_ref().is_none_or(|last| last.0 != described) {
            let file = OpenFile::parse(described).and_then(|file| find(pid, mapping, &file));
            self.last = Some((described.to_vec(), file));
        }
        self.last.as_ref()?.1.as_ref()
    }
}

/// Opens the mapped file, through the process if that is still there, and otherwise by its path.
fn find(pid: Pid, mapping: &Pristine, described: &OpenFile<'_>) -> Option<File> {
    let mut path = Vec::new();
    described.root().inspect(|root| root.write_path(&mut path));
    described.write_path(&mut path);
    let (path, family) = (Path::new(OsStr::from_bytes(&path)), [pid]);
    let by_path = roots(&family).map(|root| under(&root, path));
    let mut places = links_to(pid, &(mapping.start..mapping.end))
        .into_iter()
        .chain(by_path);
    places.find_map(|place| {
        let (place, stat) = (open_place(&place)?, described.stat);
        let found = place.metadata().ok().filter(|found| found.is_file())?;
        let identity = (found.ino(), found.size(), found.mtime() as u64);
        (identity == (stat.inode, stat.size, stat.modified_seconds)).then_some(())?;
        File::open(path_of(&place)).ok()
    })
}

fn is_unchanged_since(file: &File, time: u64) -> bool {
    let called = time.wrapping_add_signed(clock::to_wall());
    file.metadata()
        .is_ok_and(|it| nanos(it.ctime(), it.ctime_nsec()).saturating_add(TIMESTAMP_LAG) < called)
}

/// Appends the piece that `unread` stands for, if all of it is in `mapping`.
fn fill(
    unread: &CapturedPiece<'_>,
    mapping: &Pristine,
    file: Option<&File>,
    body: &mut Vec<u8>,
) -> Option<()> {
    let wanted = u64::read_from_bytes(unread.bytes).ok()?.min(CHUNK as u64);
    let within = unread.key.checked_sub(mapping.start)?;
    let mut bytes = vec![0; wanted.min(mapping.end.checked_sub(unread.key)?) as usize];
    if mapping.has_file != 0 {
        let len = file?.read_at(&mut bytes, mapping.offset.checked_add(within)?);
        bytes.truncate(len.ok()?);
    }
    let is_string = unread.kind == kind::UNREAD_STRING;
    match memchr::memchr(0, &bytes).filter(|_| is_string) {
        Some(end) => bytes.truncate(end),
        None => (bytes.len() as u64 == wanted).then_some(())?,
    }
    let piece = Piece {
        key: unread.key,
        len: bytes.len() as u32,
        kind: if is_string { kind::STRING } else { kind::BYTES },
        phase: unread.phase,
        continues: 0,
        reserved: 0,
    };
    body.extend_from_slice(piece.as_bytes());
    body.extend_from_slice(&bytes);
    body.resize(body.len().next_multiple_of(8), 0);
    Some(())
}
