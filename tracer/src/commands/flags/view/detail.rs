//! The flags that control how much of each event is shown.

use clap::ArgAction::Count;

use crate::commands::flags::{qualifiers, values};
use rtrace_format::{
    columns::Clock,
    value::{escape::Hex, file::OmittedDetails},
};
use rtrace_model::{Descriptors, failure::Failure};
use rtrace_reports::View;

const MICROSECONDS: u8 = 6;
const NOTICES: [&str; 6] = [
    "attach",
    "exit",
    "path-resolution",
    "personality",
    "thread-execve",
    "superseded",
];
const DESCRIPTOR_DETAILS: [&str; 6] = ["path", "socket", "dev", "pidfd", "signalfd", "eventfd"];

#[derive(clap::Args, Debug)]
#[command(next_help_heading = "Detail")]
pub struct DetailFlags {
    /// Show up to N bytes of each buffer; with 0, no data is copied. Paths are never truncated
    /// [default: 32]
    #[arg(short = 's', long, value_name = "N", value_parser = string_limit, num_args = 0..=1, default_missing_value = "")]
    string_limit: Option<usize>,
    /// Show structures, arrays and environments in full. With --requests, show real URL paths
    /// instead of routes
    #[arg(short = 'v', long = "no-abbrev")]
    pub verbose: bool,
    /// Show the path of each file descriptor; -yy adds the addresses of sockets
    #[arg(short = 'y', action = Count)]
    descriptors: u8,
    /// Print strings in hex if they are not text; -xx prints all strings in hex
    #[arg(short = 'x', action = Count)]
    hex: u8,
    /// Show the time of day; -tt adds microseconds; -ttt shows seconds since the epoch
    #[arg(short = 't', action = Count)]
    time: u8,
    /// Show the time since the previous line
    #[arg(short = 'r')]
    relative: bool,
    /// Show the time spent in each syscall. The default format always shows it
    #[arg(short = 'T', hide_short_help = true)]
    durations: bool,
    /// Show the instruction pointer at each syscall
    #[arg(short = 'i', long, hide_short_help = true)]
    instruction_pointer: bool,
    /// Show each syscall's number
    #[arg(short = 'n', long, hide_short_help = true)]
    syscall_number: bool,
    /// Suppress the message about attaching; -qq also suppresses process exits
    #[arg(short = 'q', action = Count, hide_short_help = true)]
    quietness: u8,
    /// Dump all data that is read from these file descriptors
    #[arg(long, value_name = "SET", hide_short_help = true)]
    pub read: Option<String>,
    /// Dump all data that is written to these file descriptors
    #[arg(long, value_name = "SET", hide_short_help = true)]
    pub write: Option<String>,

    // strace's long forms of -q, -y, -x, -t, -r and -T.
    #[arg(long, hide = true, num_args = 0..=1, require_equals = true, default_missing_value = "attach,personality", aliases = ["silent", "silence"])]
    pub quiet: Option<String>,
    #[arg(long, hide = true, num_args = 0..=1, require_equals = true, default_missing_value = "path")]
    pub decode_fds: Option<String>,
    #[arg(long, hide = true, num_args = 0..=1, require_equals = true, default_missing_value = "all", value_parser = hex)]
    strings_in_hex: Option<Hex>,
    #[arg(long, hide = true, num_args = 0..=1, require_equals = true, default_missing_value = "time", alias = "timestamps")]
    absolute_timestamps: Option<String>,
    #[arg(long, hide = true, num_args = 0..=1, require_equals = true, default_missing_value = "us", value_parser = precision)]
    relative_timestamps: Option<u8>,
    #[arg(long, hide = true, num_args = 0..=1, require_equals = true, default_missing_value = "us", value_parser = precision)]
    syscall_times: Option<u8>,
}

impl DetailFlags {
    pub fn settle(self, view: &mut View) -> Result<(), Failure> {
        let overridden = [
            (
                self.descriptors > 0 && self.decode_fds.is_some(),
                "-y",
                "--decode-fds",
            ),
            (
                self.hex > 0 && self.strings_in_hex.is_some(),
                "-x",
                "--strings-in-hex",
            ),
            (
                self.time > 0 && self.absolute_timestamps.is_some(),
                "-t",
                "--timestamps",
            ),
        ];
        for (_, short, long) in overridden.into_iter().filter(|it| it.0) {
            let failure = Failure::usage(format!("{short} has no effect with {long}"));
            view.idle_flags.push(failure.remedy("only one of them"));
        }
        let View { detail, look, .. } = view;
        detail.string_limit = self.string_limit.unwrap_or(detail.string_limit);
        detail.verbose = self.verbose;
        let dumped = |set: &Option<String>| {
            set.as_deref()
                .map_or(Ok(Default::default()), qualifiers::descriptors)
        };
        (detail.dump_reads, detail.dump_writes) = (dumped(&self.read)?, dumped(&self.write)?);
        let decoded = self
            .decode_fds
            .map(|set| qualifiers::words("details for --decode-fds", &set, &DESCRIPTOR_DETAILS));
        let decoded = decoded.transpose()?;
        detail.descriptors = match (decoded.as_deref(), self.descriptors) {
            (Some([]), _) | (None, 0) => Descriptors::Off,
            (Some(["path"]), _) | (None, 1) => Descriptors::Paths,
            _ => Descriptors::Endpoints,
        };
        let omits = |word| decoded.as_ref().is_some_and(|set| !set.contains(&word));
        look.style.omitted = OmittedDetails {
            path: omits("path"),
            socket: omits("socket"),
            device: omits("dev"),
            pidfd: omits("pidfd"),
            eventfd: omits("eventfd"),
            signalfd: omits("signalfd"),
        };
        look.style.descriptors = detail.descriptors;
        look.style.hex = self.strings_in_hex.unwrap_or(match self.hex {
            0 => Hex::default(),
            1 => Hex::Binary,
            _ => Hex::Always,
        });
        look.clock = match (&self.absolute_timestamps, self.time) {
            (Some(settings), _) => clock(settings)?,
            (None, 0) => None,
            (None, 1) => Some((Clock::TimeOfDay, 0)),
            (None, 2) => Some((Clock::TimeOfDay, MICROSECONDS)),
            (None, _) => Some((Clock::Unix, MICROSECONDS)),
        };
        look.relative = self
            .relative_timestamps
            .or(self.relative.then_some(MICROSECONDS));
        look.durations = self
            .syscall_times
            .or(self.durations.then_some(MICROSECONDS));
        (look.sites, look.numbers) = (self.instruction_pointer, self.syscall_number);
        let hidden = self
            .quiet
            .map(|set| qualifiers::words("messages that --quiet can hide", &set, &NOTICES));
        let hidden = hidden.transpose()?.unwrap_or_default();
        look.hide_exits = self.quietness > 1 || hidden.contains(&"exit");
        look.hide_superseded = self.quietness > 2
            || hidden.contains(&"thread-execve")
            || hidden.contains(&"superseded");
        view.quiet = self.quietness > 0 || hidden.contains(&"attach");
        Ok(())
    }
}

fn string_limit(text: &str) -> Result<usize, &'static str> {
    text.trim()
        .parse()
        .map_err(|_| "-s takes a number of bytes; try: -s 256, or -c for a summary")
}

fn hex(text: &str) -> Result<Hex, &'static str> {
    match text {
        "none" => Ok(Hex::default()),
        "non-ascii" => Ok(Hex::Binary),
        "all" => Ok(Hex::Always),
        _ => Err("this mode is not supported; try: none, non-ascii or all"),
    }
}

fn precision(text: &str) -> Result<u8, &'static str> {
    let place = ["s", "ms", "us", "ns"]
        .iter()
        .position(|unit| *unit == text);
    place
        .map(|place| place as u8 * 3)
        .ok_or("expected a unit of time; try: s, ms, us or ns")
}

/// Parses the value of `--timestamps`, such as `format:unix,precision:ns` or just `unix,ns`, into a
/// clock and a number of decimals.
fn clock(settings: &str) -> Result<Option<(Clock, u8)>, Failure> {
    let (mut clock, mut decimals) = (Some(Clock::TimeOfDay), 0);
    for setting in values::items(settings) {
        match setting
            .trim_start_matches("format:")
            .trim_start_matches("precision:")
        {
            "none" => clock = None,
            "time" => clock = Some(Clock::TimeOfDay),
            "unix" => clock = Some(Clock::Unix),
            unit => {
                let unknown = |_| {
                    Failure::usage(format!("unknown setting {setting} for --timestamps"))
                        .remedy("time or unix, and s, ms, us or ns")
                };
                decimals = precision(unit).map_err(unknown)?;
            }
        }
    }
    Ok(clock.map(|clock| (clock, decimals)))
}
