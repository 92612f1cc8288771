//! The flags of a live trace.

use std::{ffi::OsString, time::Duration};

use anyhow::Result;

use crate::commands::flags::{
    capture::{DEFAULT_SPOOL, Faults, ProbeFlags, rate},
    engine::EngineFlags,
    guest::GuestFlags,
    symbols::LiveSymbolFlags,
    targets::TargetFlags,
    values, view,
    view::{View, ViewFlags},
};
use rtrace_capture::{Follow, Targets, UserProbes, ebpf::SMALLEST_RING};
use rtrace_format::columns::Ids;
use rtrace_kernel::{launch::Launch, perf::Rate};
use rtrace_model::failure::Failure;
use rtrace_stacks::GuestDetail;
use rtrace_writer::destination::OutputName;

#[derive(clap::Args, Debug)]
pub struct TraceFlags {
    /// The command to trace. Beside another target, it only times the trace
    #[arg(value_name = "CMD", trailing_var_arg = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    targets: TargetFlags,
    /// Run the command as this user
    #[arg(short = 'u', long, requires = "command", help_heading = "Whom")]
    user: Option<String>,
    /// Set a variable for the command, or remove it
    #[arg(
        short = 'E',
        long,
        value_name = "VAR[=VALUE]",
        requires = "command",
        help_heading = "Whom"
    )]
    env: Vec<OsString>,
    #[command(flatten)]
    events: EventFlags,
    #[command(flatten)]
    view: ViewFlags,
    #[command(flatten)]
    bounds: BoundFlags,
    #[command(flatten)]
    engine: EngineFlags,
}

#[derive(clap::Args, Debug)]
#[command(next_help_heading = "What")]
struct EventFlags {
    /// Each off-CPU interval, and who ended it
    #[arg(long)]
    sched: bool,
    /// Page faults
    #[arg(long, value_name = "KIND", num_args = 0..=1, require_equals = true, default_missing_value = "all", ignore_case = true)]
    faults: Option<Faults>,
    /// Samples of a perf event: cycles, or cpu-clock without a PMU
    #[arg(long, value_name = "EVENT", num_args = 0..=1, require_equals = true)]
    sample: Option<Option<String>>,
    /// Samples a second [default: 99]
    #[arg(long, value_name = "HZ", requires = "sample", value_parser = clap::value_parser!(u64).range(1..))]
    freq: Option<u64>,
    /// One sample every N events
    #[arg(long, value_name = "N", requires = "sample", conflicts_with = "freq", value_parser = clap::value_parser!(u64).range(1..))]
    period: Option<u64>,
    /// The stack of each call, signal, wait, fault and sample
    #[arg(short = 'k', long, aliases = ["stack-trace", "stack-traces"], overrides_with = "stacks")]
    stacks: bool,
    #[command(flatten)]
    symbols: LiveSymbolFlags,
    /// io_uring operations
    #[arg(long)]
    uring: bool,
    #[command(flatten)]
    probes: ProbeFlags,
    #[command(flatten)]
    guest: GuestFlags,
    /// No syscalls or signals
    #[arg(long, conflicts_with_all = ["why", "requests"])]
    no_syscalls: bool,
}

#[derive(clap::Args, Debug)]
#[command(next_help_heading = "Bounds")]
struct BoundFlags {
    /// End after this long, as in 10s; the command gets SIGTERM
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    timeout: Option<Duration>,
    /// Memory for the kernel's rings [default: 8M a CPU up to 32M, then 2M a CPU up to 256M]
    #[arg(long, value_name = "SIZE", value_parser = values::size)]
    buffer: Option<u64>,
    /// Disk for records that wait for a slow output [default: 1G]
    #[arg(long, value_name = "SIZE", value_parser = values::size)]
    spool: Option<u64>,
    /// Exit with 125 if any event was lost
    #[arg(long)]
    fail_on_loss: bool,
    /// Print what the loader and the eBPF programs do
    #[arg(short = 'd', long, hide_short_help = true)]
    debug: bool,
}

#[derive(Debug)]
pub struct TraceSettings {
    pub launch: Option<Launch>,
    pub targets: Targets,
    pub syscalls: bool,
    pub waits: bool,
    pub uring: bool,
    pub user_probes: UserProbes,
    pub faults: Option<Faults>,
    /// The event's name and the rate, if they were given.
    pub samples: Option<(Option<String>, Option<Rate>)>,
    pub stacks: bool,
    pub guest: GuestDetail,
    pub debuginfod: bool,
    pub interpreter_frames: bool,
    pub view: View,
    pub timeout: Option<Duration>,
    pub buffer: Option<u64>,
    pub spool: u64,
    pub fail_on_loss: bool,
    pub debug: bool,
    pub engine: EngineFlags,
    /// rtrace was run under the name `strace`.
    pub is_strace: bool,
}

/// Under strace's name `-a` is its column, and must never trace the whole machine.
pub fn as_strace(command: clap::Command) -> clap::Command {
    // Scripts take the version from the first line, to learn which flags they may use.
    let version = concat!(
        "-- version 7.2\nThis is rtrace ",
        env!("CARGO_PKG_VERSION"),
        ", which follows that release."
    );
    command
        .display_name("strace")
        .version(version)
        .mut_arg("everything", |all| all.short(None))
        .mut_arg("columns", |columns| columns.short('a'))
}

impl TraceFlags {
    pub fn settle(mut self, is_strace: bool) -> Result<TraceSettings> {
        self.engine
            .inject
            .extend(self.view.take_qualified("inject"));
        self.engine.fault.extend(self.view.take_qualified("fault"));
        let Self { events, bounds, .. } = self;
        let mut targets = self.targets.settle();
        if is_strace && !self.view.follows_forks() {
            targets.follow = Follow::Nothing;
        }
        let is_alone = targets.follow == Follow::Nothing
            && targets.pids.len() <= 1
            && !targets.descendants
            && !targets.is_system_wide();
        let mut view = self.view.settle(if is_strace {
            view::FormatName::Strace
        } else {
            view::FormatName::Timeline
        })?;
        if self.command.is_empty() && targets.is_command() {
            let failure = Failure::usage("nothing to trace");
            return Err(failure
                .remedy("rtrace -- CMD, rtrace -p PID or rtrace --help")
                .into());
        }
        if view.tree {
            check_tree(&events, &targets, is_strace)?;
        }
        let syscalls = !events.no_syscalls && !view.tree && !view.filter.has_only_tracepoints();
        let user_probes = events.probes.settle(view.detail.string_limit);
        if let Some(flag) = user_probes.flag().filter(|_| view.why) {
            return Err(Failure::usage(format!(
                "--why cannot account for the time that {flag} adds"
            ))
            .remedy("one run for each")
            .into());
        }
        if let Some(flag) = user_probes
            .flag()
            .or(events.uring.then_some("--uring"))
            .filter(|_| view.requests)
        {
            return Err(Failure::usage(format!(
                "--requests shows only requests, and nothing of {flag}"
            ))
            .remedy("one run for each")
            .into());
        }
        if let Some(flag) = view
            .why
            .then_some("--why")
            .or(view.requests.then_some("--requests"))
            .filter(|_| events.guest.is_given())
        {
            return Err(Failure::usage(format!("{flag} shows nothing of --guest"))
                .remedy("one run for each")
                .into());
        }
        // Under ptrace requests are still paired, with no account of their time.
        let has_accounts = view.why || view.has_accounts() && !self.engine.is_ptrace();
        if let Some(summary) = view.summary.as_mut().filter(|_| !view.requests) {
            summary.is_paced =
                (syscalls || user_probes.flag().is_some()) && view.filter.needs_no_decoding();
        }
        if is_alone && !view.always_show_ids {
            view.look.ids = Ids::Never;
        }
        if bounds.buffer.is_some_and(|size| size == 0) {
            let failure = Failure::usage("--buffer 0 leaves no room for a record");
            return Err(failure
                .remedy(format!("--buffer {}K, the smallest", SMALLEST_RING >> 10))
                .into());
        }
        let rate = rate(events.freq, events.period);
        let launch = Launch {
            argv: self.command,
            user: self.user,
            env: self.env,
            stdout_to_stderr: view.format == view::FormatName::Json
                && view.place == OutputName::Stdout,
        };
        Ok(TraceSettings {
            launch: Some(launch).filter(|launch| !launch.argv.is_empty()),
            targets,
            syscalls,
            waits: events.sched || has_accounts,
            uring: events.uring,
            user_probes,
            faults: if view.why {
                Some(Faults::All)
            } else {
                events.faults.or(has_accounts.then_some(Faults::Major))
            },
            // Only samples can give a place to the time in user code.
            samples: events
                .sample
                .or((has_accounts && events.stacks).then_some(None))
                .map(|event| (event, rate)),
            stacks: events.stacks,
            guest: events.guest.detail()?,
            debuginfod: events.symbols.sources.debuginfod,
            interpreter_frames: events.symbols.interpreter_frames,
            view,
            timeout: bounds.timeout,
            buffer: bounds.buffer,
            spool: bounds.spool.unwrap_or(DEFAULT_SPOOL),
            fail_on_loss: bounds.fail_on_loss,
            debug: bounds.debug,
            engine: self.engine,
            is_strace,
        })
    }
}

fn check_tree(events: &EventFlags, targets: &Targets, is_strace: bool) -> Result<(), Failure> {
    if targets.follow != Follow::Children {
        let remedy = if is_strace {
            "-f"
        } else {
            "without --no-follow"
        };
        return Err(Failure::usage("--tree needs child processes to be followed").remedy(remedy));
    }
    let others = [
        (events.sched, "--sched"),
        (events.faults.is_some(), "--faults"),
        (events.sample.is_some(), "--sample"),
        (events.stacks, "-k"),
        (events.uring, "--uring"),
        (events.guest.is_given(), "--guest"),
    ];
    let other = others
        .into_iter()
        .find_map(|(is_given, flag)| is_given.then_some(flag));
    match other.or(events.probes.settle(0).flag()) {
        Some(flag) => Err(Failure::usage(format!(
            "--tree shows only processes, and nothing of {flag}"
        ))
        .remedy(format!("record --tree {flag}, and then script --tree"))),
        None => Ok(()),
    }
}
