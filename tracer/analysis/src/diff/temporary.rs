//! Replaces the parts of paths and addresses that differ in every run.
//!
//! A name that both runs use is never replaced, whatever it looks like. So a guess can only join
//! rows that would each have been in one run alone.

use std::{hash::BuildHasher, net::SocketAddr};

use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use crate::touched::names::split;

/// Linux picks ports from here up for clients, and for servers that ask for any port.
const FIRST_EPHEMERAL_PORT: u16 = 32768;

/// What a run has shown about the names in its paths, each of which is kept as a hash.
#[derive(Default)]
pub struct RunNames {
    used: FxHashSet<u64>,
    histories: FxHashMap<u64, NameHistory>,
    /// The run's pids and tids, in their own namespaces, and whether each is a pid.
    ids: FxHashMap<u32, bool>,
}

#[derive(Clone, Copy, Default)]
pub struct NameHistory {
    /// The run created or wrote something of this name.
    pub is_written: bool,
    /// The run asked for a new file or folder that only its owner can use, as `mkstemp` does.
    pub is_private: bool,
    pub is_removed: bool,
    /// Some syscall on a path that ends in this name has succeeded.
    pub is_found: bool,
}

fn hash(name: &[u8]) -> u64 {
    FxBuildHasher.hash_one(name)
}

fn last_name(path: &[u8]) -> &[u8] {
    split(path.strip_suffix(b"/").unwrap_or(path)).1
}

impl RunNames {
    pub fn add_task(&mut self, pid: u32, tid: u32) {
        self.ids.entry(tid).or_insert(false);
        self.ids.insert(pid, true);
    }

    pub fn add_path(&mut self, path: &[u8]) {
        self.used.extend(path.split(|it| *it == b'/').map(hash));
    }

    pub fn history_mut(&mut self, path: &[u8]) -> &mut NameHistory {
        self.histories.entry(hash(last_name(path))).or_default()
    }

    /// What the run did to anything that has the path's last name.
    pub fn history(&self, path: &[u8]) -> NameHistory {
        let history = self.histories.get(&hash(last_name(path)));
        history.copied().unwrap_or_default()
    }

    /// A socket's address or a path, with placeholders for what is this run's alone.
    pub fn generalise(&self, other: &Self, path: &[u8]) -> Vec<u8> {
        if let Some(address) = str::from_utf8(path).ok().and_then(|it| it.parse().ok()) {
            let port = SocketAddr::port(&address);
            let host = &path[..memchr::memrchr(b':', path).unwrap_or(0)];
            return match port >= FIRST_EPHEMERAL_PORT && !other.used.contains(&hash(path)) {
                true => [host, b":<port>"].concat(),
                false => path.into(),
            };
        }
        let is_in_proc = path.starts_with(b"/proc/") || path.starts_with(b"/dev/fd/");
        let (mut out, mut folder) = (Vec::with_capacity(path.len()), &b""[..]);
        for (index, name) in path.split(|it| *it == b'/').enumerate() {
            out.extend((index > 0).then_some(b'/'));
            let is_number = !name.is_empty() && name.iter().all(u8::is_ascii_digit);
            match folder {
                b"proc" if is_in_proc && is_number => out.extend(b"<pid>"),
                b"task" if is_in_proc && is_number => out.extend(b"<tid>"),
                b"fd" | b"fdinfo" if is_in_proc && is_number => out.extend(b"<fd>"),
                _ if other.used.contains(&hash(name)) => out.extend(name),
                _ if self.is_temporary(name) => out.extend([b"<temp>", extension(name)].concat()),
                _ => self.push_without_ids(&mut out, name),
            }
            folder = name;
        }
        out
    }

    fn is_temporary(&self, name: &[u8]) -> bool {
        let history = self.history(name);
        let count = |word: &[u8], test: fn(&u8) -> bool| word.iter().filter(|it| test(it)).count();
        let words = || name.split(|it| !it.is_ascii_alphanumeric());
        let is_random = |word: &[u8]| {
            let [digits, upper, lower] = [
                u8::is_ascii_digit,
                u8::is_ascii_uppercase,
                u8::is_ascii_lowercase,
            ]
            .map(|test| count(word, test));
            let is_hex = word.len() >= 8 && word.iter().all(u8::is_ascii_hexdigit);
            // A word such as `Python3` has its one capital first.
            let is_mixed = word.len() >= 6 && lower > 0 && upper > 1 && digits > 0;
            is_hex && digits > 0 && digits < word.len()
                || is_mixed
                || history.is_private && word.len() >= 6 && lower < word.len()
        };
        // As Python's `tempfile` and `mktemp` name things.
        let is_tmp = name.strip_prefix(b"tmp").is_some_and(|rest| {
            let stem = &rest[..rest.len().saturating_sub(extension(name).len())];
            matches!(stem, [b'.', ..] if stem.len() == 11) || stem.len() == 8
        });
        let is_stamped = history.is_written && count(name, u8::is_ascii_digit) >= 8;
        history.is_written && history.is_removed || is_tmp || is_stamped || words().any(is_random)
    }

    fn push_without_ids(&self, out: &mut Vec<u8>, name: &[u8]) {
        for run in name.chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()) {
            let number = str::from_utf8(run).ok().and_then(|it| it.parse().ok());
            // Ids are small in a container, and the 6 in `libc.so.6` must not be taken for one.
            match number
                .filter(|it| *it >= 100)
                .and_then(|it| self.ids.get(&it))
            {
                Some(true) => out.extend(b"<pid>"),
                Some(false) => out.extend(b"<tid>"),
                None => out.extend(run),
            }
        }
    }
}

/// An ending such as `.json`. The random part of a name is longer than this allows.
fn extension(name: &[u8]) -> &[u8] {
    let ending = &name[memchr::memrchr(b'.', name).unwrap_or(name.len())..];
    let is_word = ending.iter().skip(1).all(u8::is_ascii_lowercase);
    if is_word && ending.len() <= 5 {
        ending
    } else {
        b""
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_belongs_to_one_run_is_replaced() {
        let (mut run, mut other) = (RunNames::default(), RunNames::default());
        run.add_task(812, 813);
        run.add_task(6, 6);
        let gone = run.history_mut(b"/tmp/ccabcdef.s");
        (gone.is_written, gone.is_removed) = (true, true);
        run.history_mut(b"error.log").is_written = true;
        other.add_path(b"/objects/0badc0de99/812");
        other.add_path(b"10.0.0.1:50051");
        for (path, expected) in [
            ("/tmp/ccabcdef.s", "/tmp/<temp>.s"),
            ("/tmp/tmp.Zk3pQ81xLm/app.conf", "/tmp/<temp>/app.conf"),
            ("/proc/6/task/813/fd/9", "/proc/<pid>/task/<tid>/fd/<fd>"),
            ("/run/app.812.sock", "/run/app.<pid>.sock"),
            ("[::1]:40000", "[::1]:<port>"),
            ("[::1]:5432", ""),
            ("10.0.0.1:50051", ""),
            ("/objects/0badc0de99/812", ""),
            ("/lib/libc.so.6", ""),
            ("/etc/tmpfiles.d/Python3.conf", ""),
            ("error.log", ""),
        ] {
            let found = String::from_utf8(run.generalise(&other, path.as_bytes())).unwrap();
            assert_eq!(found, if expected.is_empty() { path } else { expected });
        }
    }
}
