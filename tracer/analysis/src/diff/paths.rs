//! The results of each syscall on each path. A run may use millions of paths, so they are packed
//! into one buffer.

use std::{collections::BTreeMap, hash::BuildHasher, iter};

use hashbrown::HashTable;
use rustc_hash::FxBuildHasher;

use rtrace_model::Errno;

/// How many calls had each result. `None` is success.
pub type Outcomes = BTreeMap<Option<u16>, u64>;

#[derive(Default)]
pub struct PathOutcomes {
    /// The keys of all rows: a call's name, a NUL, and the path if it has one.
    keys: Vec<u8>,
    rows: Vec<PathRow>,
    /// Indexes into `rows`. The table is dropped when the rows are sorted.
    index: HashTable<u32>,
}

/// The calls of one name on one path that had one result.
struct PathRow {
    start: usize,
    len: u32,
    errno: Option<u16>,
    count: u64,
}

impl PathRow {
    fn identity<'a>(&self, keys: &'a [u8]) -> (&'a [u8], Option<u16>) {
        (&keys[self.start..][..self.len as usize], self.errno)
    }
}

impl PathOutcomes {
    /// Counts one syscall. `ids` are the caller's pid and tid.
    pub fn add(&mut self, name: &str, path: &[u8], errno: Option<Errno>, ids: [u32; 2]) {
        let Self { keys, rows, index } = self;
        let start = keys.len();
        keys.extend(name.bytes().chain([0]));
        push_without_ids(keys, path, ids);
        let new = PathRow {
            start,
            len: (keys.len() - start) as u32,
            errno: errno.map(|errno| errno.0),
            count: 1,
        };
        let identity = |place: &u32| rows[*place as usize].identity(keys);
        let hash = FxBuildHasher.hash_one(new.identity(keys));
        if let Some(&place) = index.find(hash, |place| identity(place) == new.identity(keys)) {
            rows[place as usize].count += 1;
            keys.truncate(start);
        } else {
            index.insert_unique(hash, rows.len() as u32, |place| {
                FxBuildHasher.hash_one(identity(place))
            });
            rows.push(new);
        }
    }

    /// Prepares the rows for comparison. Nothing may be added afterwards.
    pub fn sort(&mut self) {
        self.index = HashTable::new();
        self.rows
            .sort_unstable_by_key(|row| row.identity(&self.keys));
    }

    /// Each key, with its rows.
    fn groups(&self) -> impl Iterator<Item = (&[u8], &[PathRow])> {
        let key = |row: &PathRow| row.identity(&self.keys).0;
        let groups = self.rows.chunk_by(move |one, next| key(one) == key(next));
        groups.map(move |rows| (key(&rows[0]), rows))
    }
}

/// Appends `path` with the task's own pid and tid replaced by placeholders, since they differ in
/// every run.
fn push_without_ids(out: &mut Vec<u8>, path: &[u8], [pid, tid]: [u32; 2]) {
    for run in path.chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()) {
        let number = str::from_utf8(run)
            .ok()
            .and_then(|digits| digits.parse::<u32>().ok());
        // Ids are small in a container, and the 6 in `libc.so.6` must not be taken for one.
        match number.filter(|&number| number >= 100 || out.ends_with(b"\0/proc/")) {
            Some(number) if number == pid => out.extend(b"<pid>"),
            Some(number) if number == tid => out.extend(b"<tid>"),
            _ => out.extend(run),
        }
    }
}

/// A syscall on one path that had some result in one run and never in the other.
#[derive(Debug)]
pub struct Divergence<'a> {
    pub name: &'a str,
    /// Empty for a syscall that takes no path.
    pub path: &'a [u8],
    pub outcomes: [Outcomes; 2],
}

/// All the divergences of two runs. They are recomputed on each pass and not stored, since there
/// may be as many as there are paths.
pub struct Divergences<'a> {
    runs: [&'a PathOutcomes; 2],
    /// The number of divergences of each rank.
    counts: [usize; 8],
}

impl<'a> Divergences<'a> {
    pub fn new(runs: [&'a PathOutcomes; 2]) -> Self {
        let mut counts = [0; 8];
        differing(runs).for_each(|(key, rows)| counts[rank(key, rows)] += 1);
        Self { runs, counts }
    }

    pub fn count(&self) -> usize {
        self.counts.iter().sum()
    }

    /// The divergences, starting with the likeliest causes of a failure.
    pub fn iter(&self) -> impl Iterator<Item = Divergence<'a>> {
        let ranks = self.counts.into_iter().enumerate().rev();
        let ranked = ranks.flat_map(|(wanted, count)| {
            let all = differing(self.runs);
            all.filter(move |&(key, rows)| rank(key, rows) == wanted)
                .take(count)
        });
        ranked.filter_map(|(key, rows)| {
            let (name, path) = key.split_at(memchr::memchr(0, key)?);
            Some(Divergence {
                name: str::from_utf8(name).ok()?,
                path: &path[1..],
                outcomes: rows.map(|rows| rows.iter().map(|row| (row.errno, row.count)).collect()),
            })
        })
    }
}

/// In order, the keys whose results are not the same in both runs, with the rows of each.
fn differing(runs: [&PathOutcomes; 2]) -> impl Iterator<Item = (&[u8], [&[PathRow]; 2])> {
    let mut sides = runs.map(|run| run.groups().peekable());
    let merged = iter::from_fn(move || {
        let key = sides
            .iter_mut()
            .filter_map(|side| Some(side.peek()?.0))
            .min()?;
        let rows = sides.each_mut().map(|side| {
            side.next_if(|group| group.0 == key)
                .map_or(&[][..], |group| group.1)
        });
        Some((key, rows))
    });
    let errno = |row: &PathRow| row.errno;
    merged.filter(move |(_, [before, after])| !before.iter().map(errno).eq(after.iter().map(errno)))
}

/// Ranks a divergence. A new error ranks highest, above all on a path that both runs tried.
fn rank(key: &[u8], [before, after]: [&[PathRow]; 2]) -> usize {
    let is_new_error =
        |row: &PathRow| row.errno.is_some() && before.iter().all(|it| it.errno != row.errno);
    let has_path = !key.ends_with(b"\0");
    let is_in_both = !before.is_empty() && !after.is_empty();
    usize::from(after.iter().any(is_new_error)) << 2
        | usize::from(has_path) << 1
        | usize::from(is_in_both)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_error_outranks_a_new_path_and_own_ids_do_not_count() {
        let run = |pid: u32, calls: &[(&str, Option<u16>)]| {
            let mut run = PathOutcomes::default();
            let own = format!("/proc/{pid}/maps");
            for (path, errno) in calls.iter().chain([&(&*own, None)]) {
                run.add("openat", path.as_bytes(), errno.map(Errno), [pid; 2]);
            }
            run.sort();
            run
        };
        let good = run(6, &[("/z.conf", None), ("libc.so.6", None)]);
        let bad = run(
            812,
            &[("/a.log", None), ("/z.conf", Some(13)), ("libc.so.6", None)],
        );
        let divergences = Divergences::new([&good, &bad]);
        let paths: Vec<_> = divergences.iter().map(|it| it.path).collect();
        assert_eq!(paths, [&b"/z.conf"[..], b"/a.log"]);
    }
}
