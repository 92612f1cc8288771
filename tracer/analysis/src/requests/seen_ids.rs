//! The ids and tokens that have recently gone through sockets.
//!
//! Servers name files after them: nginx looks for `/reset/TOKEN` beneath its root, and a session is
//! kept in `sess_COOKIE`. A recording that leaves a token out of a request must not hold such a
//! path.

use std::{borrow::Cow, hash::BuildHasher, mem};

use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::protocols::{
    may_begin_http,
    route::{is_id, percent_decoded},
};

/// How much of a buffer is searched for ids outside URL paths. A request's line and headers come
/// first.
const SCANNED: usize = 4 << 10;
/// A shorter id is too likely to be in an unrelated path, as a pid is in `/proc/PID`.
const SHORTEST: usize = 6;
/// The ids in one generation. Two generations are kept.
const GENERATION: usize = 1 << 16;
const MOST_LINES: usize = 1024;

/// The ids are kept as hashes.
#[derive(Default)]
pub struct SeenIds {
    newer: FxHashSet<u64>,
    older: FxHashSet<u64>,
    /// For each socket's inode, the start of an HTTP request line whose rest will come in another
    /// syscall.
    unfinished_lines: FxHashMap<u64, Vec<u8>>,
}

fn words(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|byte| !byte.is_ascii_alphanumeric())
}

impl SeenIds {
    /// Remembers the ids in the bytes that a syscall moved through the socket with this inode.
    pub fn note(&mut self, inode: u64, bytes: &[u8]) {
        let text = match self.unfinished_lines.remove(&inode) {
            Some(start) => Cow::Owned([&start, bytes].concat()),
            None => Cow::Borrowed(bytes),
        };
        self.note_words(&text);
        let mut rest = &text[..];
        while let Some(start) = memchr::memmem::find(rest, b" /") {
            rest = &rest[start + 1..];
            self.note_path(rest);
        }
        let line = &text[memchr::memrchr(b'\n', &text).map_or(0, |end| end + 1)..];
        if (1..SCANNED).contains(&line.len()) && may_begin_http(line) {
            if self.unfinished_lines.len() == MOST_LINES {
                self.unfinished_lines.clear();
            }
            self.unfinished_lines.insert(inode, line.to_vec());
        }
    }

    /// Remembers the ids in the value of an HTTP/2 header.
    pub fn note_header(&mut self, value: &[u8]) {
        self.note_words(value);
        if value.starts_with(b"/") {
            self.note_path(value);
        }
    }

    fn note_words(&mut self, text: &[u8]) {
        for word in words(&percent_decoded(&text[..text.len().min(SCANNED)])) {
            self.add_if_id(word);
        }
    }

    /// A path segment can be an id even if none of its words is, like an e-mail address.
    fn note_path(&mut self, text: &[u8]) {
        let path = text.split(|byte| b" ?\r\n".contains(byte)).next();
        for segment in path.unwrap_or_default().split(|byte| *byte == b'/') {
            self.add_if_id(&percent_decoded(segment));
        }
    }

    fn add_if_id(&mut self, text: &[u8]) {
        if text.len() >= SHORTEST && is_id(text) {
            self.add(FxBuildHasher.hash_one(text));
        }
    }

    fn add(&mut self, hash: u64) {
        if self.newer.len() == GENERATION {
            mem::swap(&mut self.newer, &mut self.older);
            self.newer.clear();
        }
        self.newer.insert(hash);
    }

    /// Whether a path contains a remembered id. Its components are separated by slashes or by NULs.
    pub fn is_in(&mut self, path: &[u8]) -> bool {
        if self.newer.is_empty() {
            return false;
        }
        let text = percent_decoded(path);
        let names = text.split(|byte| matches!(byte, b'/' | 0));
        // Try each name with and without the extensions that the server may have added.
        let stems = names.flat_map(|name| {
            memchr::memchr_iter(b'.', name)
                .chain([name.len()])
                .map(|end| &name[..end])
        });
        let found = words(&text)
            .chain(stems)
            .filter(|it| it.len() >= SHORTEST)
            .map(|it| FxBuildHasher.hash_one(it))
            .find(|hash| self.newer.contains(hash) || self.older.contains(hash));
        // Refresh the id, so that it is not forgotten while its file is in use.
        found.inspect(|hash| self.add(*hash)).is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_known_by_an_id_from_a_request_and_by_nothing_else() {
        let mut ids = SeenIds::default();
        ids.note(1, b"GET /reset/7c1d");
        ids.note(
            2,
            b"GET /a HTTP/1.1\r\n\r\nGET /b;key=word HTTP/1.1\r\n\r\n",
        );
        ids.note(
            1,
            b"9e04b2/ann%40example.org/42 HTTP/1.1\r\nCookie: s=q8Zk2LmX0pRt\r\n\r\n",
        );
        for (path, is_known) in [
            ("/srv/reset/7c1d9e04b2", true),
            ("7c1d9e04b2.html\0reset\0srv\0", true),
            ("/srv/ann@example.org.json", true),
            ("/srv/b;key=word", true),
            ("/var/sessions/sess_q8Zk2LmX0pRt", true),
            ("/srv/example/reset/index.html", false),
            ("/proc/42/stat", false),
            ("/tmp/0b5e77a1c3", false),
        ] {
            assert_eq!(ids.is_in(path.as_bytes()), is_known, "{path}");
        }
    }

    #[test]
    fn an_id_is_forgotten_unless_its_file_stays_in_use() {
        let mut ids = SeenIds::default();
        ids.note(1, b"7c1d9e04b2 0b5e77a1c3");
        for number in 0..2 * GENERATION {
            ids.note(1, format!("{number:08}").as_bytes());
            assert!(number % 1000 != 0 || ids.is_in(b"7c1d9e04b2"));
        }
        assert!(!ids.is_in(b"0b5e77a1c3"));
    }
}
