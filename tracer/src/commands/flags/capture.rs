//! Flags and value parsers shared by the commands that capture events.

use rtrace_capture::UserProbes;
use rtrace_kernel::perf::{Catalog, EventSpec, Rate, most_samples_a_second};
use rtrace_model::{Detail, failure::Failure};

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

/// Parses a sampling frequency: samples per second, or `max` for the kernel's limit.
pub fn frequency(text: &str) -> Result<u64, &'static str> {
    let hertz = if text == "max" {
        Some(most_samples_a_second())
    } else {
        text.parse().ok()
    };
    hertz
        .filter(|hertz| *hertz != 0)
        .ok_or("expected a number of samples per second; try: 999, or max")
}

/// The sampling rate, if the user gave a frequency or a period.
pub fn rate(frequency: Option<u64>, period: Option<u64>) -> Option<Rate> {
    period.map(Rate::Period).or(frequency.map(Rate::Frequency))
}

/// The tracepoints that match `globs`, each with the text of its tracefs `format` file.
pub fn tracepoints(globs: &[String]) -> Result<Vec<(EventSpec, String)>, Failure> {
    match globs {
        [] => Ok(Vec::new()),
        _ => Catalog::system().described_tracepoints(globs),
    }
}

#[derive(clap::Args, Debug)]
#[command(about = None, long_about = None)]
pub struct ProbeFlags {
    /// Trace calls to a function in the program or its libraries, such as libc:getaddrinfo or
    /// 'handle_*'
    #[arg(long, value_name = "[MODULE:]NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    func: Vec<String>,
    /// Trace a static probe (USDT) in the program or its libraries
    #[arg(long, value_name = "PROVIDER:NAME", value_parser = static_probe)]
    usdt: Vec<String>,
    /// With --requests, read the requests inside TLS, with probes in OpenSSL, BoringSSL or Go's
    /// crypto/tls
    #[arg(long)]
    tls: bool,
}

fn static_probe(text: &str) -> Result<String, &'static str> {
    text.contains(':').then(|| text.into()).ok_or(
        "expected PROVIDER:NAME, but the provider is missing; try: rtrace list PROGRAM static",
    )
}

impl ProbeFlags {
    /// Refuses `--tls` unless the run pairs requests. Nothing else may be given the plaintext.
    pub fn check(&self, reads_sockets: bool) -> Result<(), Failure> {
        match self.tls && !reads_sockets {
            true => Err(
                Failure::usage("--tls reads requests, so it needs --requests")
                    .remedy("--requests --tls"),
            ),
            false => Ok(()),
        }
    }

    pub fn settle(&self, string_limit: usize) -> UserProbes {
        UserProbes {
            functions: self.func.clone(),
            static_probes: self.usdt.clone(),
            tls: self.tls.then_some(string_limit.max(Detail::SOCKET_LIMIT)),
            string_limit,
            ..UserProbes::default()
        }
    }
}
