//! What the flags of all commands that capture have in common.

use crate::{
    failure::Failure,
    kernel::perf::{Catalog, EventSpec, Rate},
};

pub const DEFAULT_SPOOL: u64 = 1 << 30;

#[derive(clap::ValueEnum, Clone, Copy, Debug, Eq, PartialEq)]
pub enum Faults {
    All,
    Major,
    Minor,
}

impl Faults {
    pub fn has_minor(self) -> bool {
        self != Self::Major
    }

    pub fn has_major(self) -> bool {
        self != Self::Minor
    }
}

/// The rate of sampling, if the user chose one.
pub fn rate(frequency: Option<u64>, period: Option<u64>) -> Option<Rate> {
    period.map(Rate::Period).or(frequency.map(Rate::Frequency))
}

/// Those that the globs match, each with the text of its format.
pub fn tracepoints(globs: &[String]) -> Result<Vec<(EventSpec, String)>, Failure> {
    match globs {
        [] => Ok(Vec::new()),
        _ => Catalog::system().described_tracepoints(globs),
    }
}
