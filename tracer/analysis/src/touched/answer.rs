//! Everything that a run touched.

use std::{collections::BTreeMap, hash::BuildHasher};

use rustc_hash::{FxBuildHasher, FxHashSet};

use super::{
    calls::{is_absence, is_optional, is_routine},
    descriptors::Subject,
    file::TouchedFile,
    names::split,
    peers::{Peer, TouchedPeer},
    usage::{ErrorCount, Name, Usage},
};
use rtrace_model::{CommandLine, Stack};

pub struct Touched {
    pub files: BTreeMap<Name, TouchedFile>,
    pub peers: BTreeMap<Peer, TouchedPeer>,
    pub programs: BTreeMap<Name, TouchedProgram>,
    /// The largest counts come first.
    pub left_open: Vec<LeftOpen>,
    pub omissions: Omissions,
    pub(super) found: FoundNames,
}

#[derive(Clone, Debug, Default)]
pub struct TouchedProgram {
    pub usage: Usage,
    pub runs: u64,
    /// How many runs ended with a status other than 0, or by a signal.
    pub failed_runs: u64,
    /// The command line of the first run.
    pub command: Option<CommandLine>,
}

/// The descriptors of one subject that were opened at one place and never closed.
#[derive(Clone, Debug)]
pub struct LeftOpen {
    pub subject: Subject,
    pub stack: Option<Stack>,
    pub count: u64,
}

/// The reasons why the answer may be incomplete.
#[derive(Clone, Copy, Debug, Default)]
pub struct Omissions {
    pub has_losses: bool,
    pub has_uring: bool,
    /// How often there was no room for a name or a descriptor.
    pub refused: u64,
    /// How many syscalls had a path or a descriptor that could not be read.
    pub unnamed: u64,
}

/// How much a failure is likely to matter.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Concern {
    /// Programs that work get this error too, or it is one miss in a search that found the name.
    Routine,
    /// The path is absent, and its last name was found nowhere else.
    Missing,
    Failure,
}

impl Touched {
    pub fn concern(&self, name: &[u8], error: &ErrorCount) -> Concern {
        if is_routine(error.call, error.errno) {
            return Concern::Routine;
        }
        let errno = i32::from(error.errno.0);
        let file = self.files.get(name);
        if !is_absence(error.errno) {
            // The program asked for a new file, and went on to use the one that was there.
            let was_used = errno == libc::EEXIST && file.is_some_and(|it| it.effect().is_some());
            return if was_used {
                Concern::Routine
            } else {
                Concern::Failure
            };
        }
        let came_later = file.is_some_and(|it| it.effect().is_some());
        match error.is_change {
            true if !came_later => Concern::Failure,
            false if !came_later && !is_optional(name) && !self.found.has(name) => Concern::Missing,
            _ => Concern::Routine,
        }
    }
}

/// Hashes of the last names of the paths that exist, and of those paths without their extensions.
#[derive(Default)]
pub(super) struct FoundNames(FxHashSet<u64>);

impl FoundNames {
    const MOST: usize = 1 << 19;

    pub fn add(&mut self, path: &[u8]) {
        if self.0.len() < Self::MOST {
            let name = split(path).1;
            self.0.insert(FxBuildHasher.hash_one(name));
            // A search may try `lib/util` before it finds `lib/util.js`.
            if let Some(dot) = memchr::memrchr(b'.', name) {
                self.0
                    .insert(FxBuildHasher.hash_one(&path[..path.len() - name.len() + dot]));
            }
        }
    }

    fn has(&self, path: &[u8]) -> bool {
        let keys = [split(path).1, path];
        keys.iter()
            .any(|key| self.0.contains(&FxBuildHasher.hash_one(key)))
    }
}
