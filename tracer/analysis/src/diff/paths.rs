//! The results of each syscall on each path. A run may use millions of paths, so they are packed
//! into one buffer.

use std::{collections::BTreeMap, hash::BuildHasher, iter};

use hashbrown::HashTable;
use rustc_hash::FxBuildHasher;

use rtrace_model::{Comm, Errno, Nanos};

/// How many calls had each result. `None` is success.
pub type Outcomes = BTreeMap<Option<u16>, u64>;

/// When in its run something happened, and in which thread.
#[derive(Clone, Copy, Debug, Default)]
pub struct Occasion {
    /// The time since the run's first syscall.
    pub time: Nanos,
    pub comm: Comm,
}

#[derive(Default)]
pub struct PathOutcomes {
    /// The keys of all rows: a call's name, a NUL, and the path if it has one.
    keys: Vec<u8>,
    rows: Vec<PathRow>,
    /// Indexes into `rows`. The table is dropped when the rows are sorted.
    index: HashTable<u32>,
}

/// The calls of one name on one path that had one result.
pub struct PathRow {
    start: usize,
    len: u32,
    pub errno: Option<Errno>,
    count: u64,
    pub first: Occasion,
}

impl PathRow {
    fn identity<'a>(&self, keys: &'a [u8]) -> (&'a [u8], Option<Errno>) {
        (&keys[self.start..][..self.len as usize], self.errno)
    }
}

impl PathOutcomes {
    /// Counts one syscall.
    pub fn add(&mut self, name: &str, path: &[u8], errno: Option<Errno>, first: Occasion) {
        self.add_many(name, path, errno, first, 1);
    }

    fn add_many(
        &mut self,
        name: &str,
        path: &[u8],
        errno: Option<Errno>,
        first: Occasion,
        count: u64,
    ) {
        let Self { keys, rows, index } = self;
        let start = keys.len();
        keys.extend(name.bytes().chain([0]));
        keys.extend_from_slice(path);
        let len = (keys.len() - start) as u32;
        let new = PathRow {
            start,
            len,
            errno,
            count,
            first,
        };
        let identity = |place: &u32| rows[*place as usize].identity(keys);
        let hash = FxBuildHasher.hash_one(new.identity(keys));
        if let Some(&place) = index.find(hash, |place| identity(place) == new.identity(keys)) {
            rows[place as usize].count += count;
            keys.truncate(start);
        } else {
            index.insert_unique(hash, rows.len() as u32, |place| {
                FxBuildHasher.hash_one(identity(place))
            });
            rows.push(new);
        }
    }

    pub fn paths(&self) -> impl Iterator<Item = &[u8]> {
        let keys = self.rows.iter().map(|row| row.identity(&self.keys).0);
        keys.map(|key| split_key(key).1)
    }

    /// Replaces every path, which may merge rows, and sorts the rows for comparison. Nothing may be
    /// added afterwards.
    pub fn settle(&mut self, rename: impl Fn(&[u8]) -> Vec<u8>) {
        self.index = HashTable::new();
        let mut renamed = Self::default();
        for row in &self.rows {
            let (name, path) = split_key(row.identity(&self.keys).0);
            renamed.add_many(name, &rename(path), row.errno, row.first, row.count);
        }
        (self.keys, self.rows) = (renamed.keys, renamed.rows);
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

fn split_key(key: &[u8]) -> (&str, &[u8]) {
    let (name, rest) = key.split_at(memchr::memchr(0, key).unwrap_or(key.len()));
    let path = rest.get(1..).unwrap_or_default();
    (str::from_utf8(name).unwrap_or_default(), path)
}

/// A syscall on one path that had some result in one run and never in the other.
#[derive(Clone, Copy)]
pub struct Divergence<'a> {
    pub name: &'a str,
    /// A path or a socket address. Empty for a syscall that takes neither.
    pub path: &'a [u8],
    pub(super) rows: [&'a [PathRow]; 2],
}

impl Divergence<'_> {
    pub fn outcomes(&self) -> [Outcomes; 2] {
        let outcome = |row: &PathRow| (row.errno.map(|it| it.0), row.count);
        self.rows.map(|rows| rows.iter().map(outcome).collect())
    }

    /// The results that one run had and the other never did.
    pub(super) fn only_in(&self, side: usize) -> impl Iterator<Item = &PathRow> {
        let others = self.rows[1 - side];
        let is_new = move |row: &&PathRow| others.iter().all(|it| it.errno != row.errno);
        self.rows[side].iter().filter(is_new)
    }
}

/// In order, the calls and paths whose results are not the same in both runs.
pub fn divergences(runs: [&PathOutcomes; 2]) -> impl Iterator<Item = Divergence<'_>> {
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
        let (name, path) = split_key(key);
        Some(Divergence { name, path, rows })
    });
    merged.filter(|it| it.only_in(0).chain(it.only_in(1)).next().is_some())
}
