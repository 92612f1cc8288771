//! What the flags of all commands that capture have in common.

use rtrace_capture::UserProbes;
use rtrace_kernel::perf::{Catalog, EventSpec, Rate, most_samples_a_second};
use rtrace_model::failure::Failure;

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

/// Samples a second.
pub fn frequency(text: &str) -> Result<u64, &'static str> {
    let hertz = if text == "max" {
        Some(most_samples_a_second())
    } else {
        text.parse().ok()
    };
    hertz
        .filter(|hertz| *hertz != 0)
        .ok_or("it is no frequency; try: 999, or max")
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

#[derive(clap::Args, Debug)]
#[command(about = None, long_about = None)]
pub struct ProbeFlags {
    /// Calls of a function in the program or its libraries, as in libc:getaddrinfo or 'handle_*'
    #[arg(long, value_name = "[MODULE:]NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    func: Vec<String>,
    /// Hits of a static probe in the program
    #[arg(long, value_name = "PROVIDER:NAME", value_parser = static_probe)]
    usdt: Vec<String>,
}

fn static_probe(text: &str) -> Result<String, &'static str> {
    text.contains(':')
        .then(|| text.into())
        .ok_or("it has no provider; try: rtrace list PROGRAM static")
}

impl ProbeFlags {
    pub fn settle(&self, string_limit: usize) -> UserProbes {
        UserProbes {
            functions: self.func.clone(),
            static_probes: self.usdt.clone(),
            string_limit,
            ..UserProbes::default()
        }
    }
}
