//! The ids and tokens that have lately gone through sockets.
//!
//! A server names files after them: nginx looks for `/reset/TOKEN` beneath its root, and a session is
//! kept in `sess_COOKIE`. A recording that leaves a token out of a request must not hold such a path.

use std::{hash::BuildHasher, mem};

use rustc_hash::{FxBuildHasher, FxHashSet};

use super::protocols::route::{is_id, percent_decoded};

/// How much of a buffer is looked at: the line and the headers of a request come first.
const SCANNED: usize = 4 << 10;
/// A shorter id is too likely to be in an unrelated path, as a pid is in `/proc/PID`.
const SHORTEST: usize = 6;
/// Up to twice as many are known.
const GENERATION: usize = 1 << 16;

/// Only their hashes are kept.
#[derive(Default)]
pub struct SeenIds {
    newer: FxHashSet<u64>,
    older: FxHashSet<u64>,
}

fn words(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|byte| !byte.is_ascii_alphanumeric())
}

impl SeenIds {
    /// Takes the bytes that a call moved through a socket.
    pub fn note(&mut self, bytes: &[u8]) {
        let text = percent_decoded(&bytes[..bytes.len().min(SCANNED)]);
        let first_line = &text[..memchr::memchr(b'\n', &text).unwrap_or(text.len())];
        // An e-mail address is an id, though none of its words is.
        let target = first_line
            .split(|byte| *byte == b' ')
            .nth(1)
            .unwrap_or_default();
        let segments = target.split(|byte| b"/?;&=".contains(byte));
        for id in words(&text)
            .chain(segments)
            .filter(|it| it.len() >= SHORTEST && is_id(it))
        {
            self.add(FxBuildHasher.hash_one(id));
        }
    }

    fn add(&mut self, hash: u64) {
        if self.newer.len() == GENERATION {
            mem::swap(&mut self.newer, &mut self.older);
            self.newer.clear();
        }
        self.newer.insert(hash);
    }

    /// Whether a path holds one. Its names are parted by slashes or by NULs.
    pub fn is_in(&mut self, path: &[u8]) -> bool {
        let text = percent_decoded(path);
        let names = text.split(|byte| matches!(byte, b'/' | 0));
        // With and without each extension that the server may have added.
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
        // A file that stays in use must stay known.
        found.inspect(|hash| self.add(*hash)).is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_known_by_an_id_from_a_request_and_by_nothing_else() {
        let mut ids = SeenIds::default();
        ids.note(b"GET /reset/7c1d9e04b2/ann%40example.org/42 HTTP/1.1\r\nCookie: s=q8Zk2LmX0pRt\r\n\r\n");
        for (path, is_known) in [
            ("/srv/reset/7c1d9e04b2", true),
            ("7c1d9e04b2.html\0reset\0srv\0", true),
            ("/srv/ann@example.org.json", true),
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
        ids.note(b"7c1d9e04b2 0b5e77a1c3");
        for number in 0..2 * GENERATION {
            ids.note(format!("{number:08}").as_bytes());
            assert!(number % 1000 != 0 || ids.is_in(b"7c1d9e04b2"));
        }
        assert!(!ids.is_in(b"0b5e77a1c3"));
    }
}
