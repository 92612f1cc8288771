//! What a recording shows of the contents of the files that were read: their sizes, their times of
//! modification, and as much of their start as was captured.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::paths::Occasion;
use crate::touched::{
    calls::open_flags,
    names::{is_regular, path_of},
};
use rtrace_model::{Call, Content, OpenFile, Value};

/// A file as it was when the run first opened it for reading.
pub struct SeenFile {
    /// The path as the program gave it.
    typed: Vec<u8>,
    real: Vec<u8>,
    pub size: u64,
    pub modified_seconds: u64,
    /// The file's first bytes.
    pub start: Vec<u8>,
    pub opened: Occasion,
    /// The file's position is at the end of `start`, as far as the recording shows.
    is_in_step: bool,
    /// The file has been opened again, so only its first read is known to be at the start.
    has_other_positions: bool,
}

#[derive(Default)]
pub struct Contents {
    files: Vec<SeenFile>,
    /// By device and inode, the index in `files`. `None` for a file that the run has written, whose
    /// contents are then its own doing.
    places: FxHashMap<(u32, u64), Option<usize>>,
    bytes: usize,
}

fn identity(file: &OpenFile<'_>) -> (u32, u64) {
    (file.stat.device, file.stat.inode)
}

impl Contents {
    /// The memory for paths and bytes. Files beyond it are not compared.
    const ROOM: usize = 128 << 20;

    pub fn open(&mut self, call: &Call<'_>, opened: Occasion) -> Option<()> {
        let file = call.descriptors().last()?.file.filter(is_regular)?;
        let (flags, real) = (open_flags(call), path_of(&file)?);
        if real.starts_with(b"/proc/") || real.starts_with(b"/sys/") || self.bytes > Self::ROOM {
            return None;
        }
        let is_fresh = flags & (libc::O_TRUNC | libc::O_EXCL) != 0;
        if is_fresh || flags & libc::O_ACCMODE == libc::O_WRONLY {
            self.bytes += 32;
            self.places.insert(identity(&file), None);
        } else if self.places.contains_key(&identity(&file)) {
            let seen = self.seen(&file)?;
            seen.has_other_positions = true;
            seen.is_in_step &= seen.start.is_empty();
        } else {
            let typed = call.paths().next()?.bytes.to_vec();
            self.bytes += typed.len() + real.len() + 2 * size_of::<SeenFile>();
            self.places.insert(identity(&file), Some(self.files.len()));
            self.files.push(SeenFile {
                typed,
                real,
                size: file.stat.size,
                modified_seconds: file.stat.modified_seconds,
                start: Vec::new(),
                opened,
                is_in_step: true,
                has_other_positions: false,
            });
        }
        Some(())
    }

    fn seen(&mut self, file: &OpenFile<'_>) -> Option<&mut SeenFile> {
        self.files.get_mut((*self.places.get(&identity(file))?)?)
    }

    /// For a successful syscall that reads, writes or seeks in its descriptors.
    pub fn advance(&mut self, call: &Call<'_>) {
        let (has_room, result) = (self.bytes < Self::ROOM, call.result.unwrap_or(0) as usize);
        let captured = call.args.nodes.iter().find_map(|node| match node.value {
            Value::Bytes {
                span,
                content: Content::Data,
                ..
            } => Some(span.of(call.args.data)),
            _ => None,
        });
        for file in call.descriptors().filter_map(|it| it.file) {
            let Some(seen) = self.seen(&file).filter(|it| it.is_in_step) else {
                continue;
            };
            let is_first = seen.start.is_empty() && call.number_of("offset") == Some(0);
            match (call.name, captured) {
                ("lseek", _) => seen.is_in_step = result == seen.start.len(),
                ("read" | "readv" | "pread64", Some(bytes))
                    if has_room && (call.name != "pread64" || is_first) =>
                {
                    let bytes = &bytes[..bytes.len().min(result)];
                    seen.start.extend_from_slice(bytes);
                    seen.is_in_step = bytes.len() == result
                        && call.name != "pread64"
                        && !seen.has_other_positions;
                    self.bytes += bytes.len();
                }
                _ => seen.is_in_step = false,
            }
        }
    }

    pub fn paths(&self) -> impl Iterator<Item = &[u8]> {
        self.files.iter().map(|file| &file.real[..])
    }

    pub fn settle(&mut self, rename: impl Fn(&[u8]) -> Vec<u8>) {
        for file in &mut self.files {
            (file.typed, file.real) = (rename(&file.typed), rename(&file.real));
        }
    }
}

/// A file that both runs read, and that shows some sign of having changed.
#[derive(Clone, Copy)]
pub struct ContentChange<'a> {
    pub path: &'a [u8],
    pub files: [&'a SeenFile; 2],
}

impl ContentChange<'_> {
    /// The offset of the first byte that both runs captured and that differs.
    pub fn first_difference(&self) -> Option<usize> {
        let [before, after] = self.files.map(|it| it.start.iter());
        before.zip(after).position(|(a, b)| a != b)
    }

    /// The contents differ for certain. Otherwise only the times of modification do.
    pub fn is_certain(&self) -> bool {
        self.files[0].size != self.files[1].size || self.first_difference().is_some()
    }

    fn is_possible(&self) -> bool {
        let [before, after] = self.files;
        let is_all_seen = self.files.iter().all(|it| it.start.len() as u64 >= it.size);
        self.is_certain() || before.modified_seconds != after.modified_seconds && !is_all_seen
    }
}

/// Pairs files by their real paths, and the rest by the paths that the program gave, as when the runs
/// were in different folders. A path that stands for several files in one run pairs none.
pub fn content_changes(runs: [&Contents; 2]) -> Vec<ContentChange<'_>> {
    let mut changes = Vec::new();
    let mut left = runs.map(|run| Vec::from_iter(&run.files));
    let keys: [fn(&SeenFile) -> &[u8]; 2] = [|it| &it.real, |it| &it.typed];
    for key in keys {
        let mut by_path = BTreeMap::<_, [Vec<_>; 2]>::new();
        for (side, files) in left.iter_mut().enumerate() {
            for file in files.drain(..) {
                by_path.entry(key(file)).or_default()[side].push(file);
            }
        }
        for (path, [before, after]) in by_path {
            if let (&[before], &[after]) = (&before[..], &after[..]) {
                let files = [before, after];
                changes.extend(Some(ContentChange { path, files }).filter(|it| it.is_possible()));
            } else {
                left[0].extend(before);
                left[1].extend(after);
            }
        }
    }
    changes
}
