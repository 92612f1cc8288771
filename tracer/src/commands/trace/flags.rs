//! The flags of a live trace.

use std::{ffi::OsString, time::Duration};

use anyhow::Result;

use crate::commands::flags::{
    capture::{DEFAULT_SPOOL, Faults, ProbeFlags, rate},
    engine::EngineFlags,
    guest::GuestFlags,
    symbols::LiveSymbolFlags,
    targets::TargetFlags,
    values,
    view::ViewFlags,
};
use rtrace_analysis::flight::Trigger;
use rtrace_capture::{Follow, Targets, UserProbes, ebpf::SMALLEST_RING};
use rtrace_format::columns::Ids;
use rtrace_kernel::{launch::Launch, perf::Rate};
use rtrace_model::failure::Failure;
use rtrace_reports::{CallUse, Feature, FormatName, GivenFlag, Report, View};
use rtrace_stacks::GuestDetail;
use rtrace_writer::destination::OutputName;

#[derive(clap::Args, Debug)]
pub struct TraceFlags {
    /// The command to trace. With another target, such as -p or -a, the command is not traced:
    /// tracing stops when it exits
    #[arg(value_name = "CMD", trailing_var_arg = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    targets: TargetFlags,
    /// Run the command as this user
    #[arg(short = 'u', long, requires = "command", help_heading = "Targets")]
    user: Option<String>,
    /// Set an environment variable for the command, or remove it if no value is given
    #[arg(
        short = 'E',
        long,
        value_name = "VAR[=VALUE]",
        requires = "command",
        help_heading = "Targets"
    )]
    env: Vec<OsString>,
    #[command(flatten)]
    events: EventFlags,
    #[command(flatten)]
    view: ViewFlags,
    #[command(flatten)]
    limits: LimitFlags,
    #[command(flatten)]
    engine: EngineFlags,
}

#[derive(clap::Args, Debug)]
#[command(next_help_heading = "Events")]
struct EventFlags {
    /// Show each off-CPU wait, and what woke the thread
    #[arg(long)]
    sched: bool,
    /// Show page faults
    #[arg(long, value_name = "KIND", num_args = 0..=1, require_equals = true, default_missing_value = "all", ignore_case = true)]
    faults: Option<Faults>,
    /// Show samples of a perf event [default: cycles, or cpu-clock without a PMU]
    #[arg(long, value_name = "EVENT", num_args = 0..=1, require_equals = true)]
    sample: Option<Option<String>>,
    /// With --sample, take this many samples per second [default: 99]
    #[arg(long, value_name = "HZ", requires = "sample", value_parser = clap::value_parser!(u64).range(1..))]
    freq: Option<u64>,
    /// With --sample, take one sample every N events
    #[arg(long, value_name = "N", requires = "sample", conflicts_with = "freq", value_parser = clap::value_parser!(u64).range(1..))]
    period: Option<u64>,
    /// Show a stack trace for each syscall, signal, wait, page fault and sample
    #[arg(short = 'k', long, aliases = ["stack-trace", "stack-traces"], overrides_with = "stacks")]
    stacks: bool,
    #[command(flatten)]
    symbols: LiveSymbolFlags,
    /// Show io_uring operations
    #[arg(long)]
    uring: bool,
    #[command(flatten)]
    probes: ProbeFlags,
    #[command(flatten)]
    guest: GuestFlags,
    /// Do not trace syscalls or signals
    #[arg(long)]
    no_syscalls: bool,
}

#[derive(clap::Args, Debug)]
#[command(next_help_heading = "Limits")]
struct LimitFlags {
    /// Stop after this long, such as 10s, and send SIGTERM to the command
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    timeout: Option<Duration>,
    /// The total size of the kernel's ring buffers [default: 8M per CPU up to 32M, then 2M per CPU
    /// up to 256M]
    #[arg(long, value_name = "SIZE", value_parser = values::size)]
    buffer: Option<u64>,
    /// The most disk space to use for queued events when the output is slow [default: 1G]
    #[arg(long, value_name = "SIZE", value_parser = values::size)]
    spool: Option<u64>,
    /// Exit with status 125 if any event was lost
    #[arg(long)]
    fail_on_loss: bool,
    /// Print debugging messages from the eBPF loader and programs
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
    /// Present with `--sample`: the event's name and the rate, each if the user gave it.
    pub samples: Option<(Option<String>, Option<Rate>)>,
    pub stacks: bool,
    pub guest: GuestDetail,
    pub debuginfod: bool,
    pub interpreter_frames: bool,
    pub report: &'static Report,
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

/// Adapts the flags for when rtrace is run under the name `strace`. There, `-a` sets the column of
/// the results, and must never trace the whole machine.
pub fn as_strace(command: clap::Command) -> clap::Command {
    // Scripts parse the first line of `strace -V` to learn which flags they may use.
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
        let Self { events, limits, .. } = self;
        let mut targets = self.targets.settle();
        if targets.follow != Follow::Children && self.view.asks_only_to_follow() {
            let failure = Failure::usage("-f has no effect with --no-follow");
            return Err(failure.remedy("only one of them").into());
        }
        if is_strace && !self.view.follows_forks() {
            targets.follow = Follow::Nothing;
        }
        let is_alone = targets.follow == Follow::Nothing
            && targets.pids.len() <= 1
            && !targets.descendants
            && !targets.is_system_wide();
        let (report, mut view) = self.view.settle(if is_strace {
            FormatName::Strace
        } else {
            FormatName::Timeline
        })?;
        if self.command.is_empty() && targets.is_command() {
            let failure = Failure::usage("nothing to trace");
            return Err(failure
                .remedy("rtrace -- CMD, rtrace -p PID or rtrace --help")
                .into());
        }
        events.probes.check(matches!(
            (report.needs)(&view).calls,
            CallUse::SocketData(_)
        ))?;
        let user_probes = events.probes.settle(view.detail.string_limit);
        report.check(events.given(&user_probes, &targets))?;
        view.idle_flags = events.idle_flags(&view);
        view.refuse_idle_flags(is_strace)?;
        view.look.leaves_children = targets.follow != Follow::Children;
        if is_alone && !view.always_show_ids {
            view.look.ids = Ids::Never;
        }
        if limits.buffer.is_some_and(|size| size == 0) {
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
            stdout_to_stderr: view.format == FormatName::Json && view.place == OutputName::Stdout,
        };
        Ok(TraceSettings {
            launch: Some(launch).filter(|launch| !launch.argv.is_empty()),
            targets,
            syscalls: !events.no_syscalls,
            waits: events.sched,
            uring: events.uring,
            user_probes,
            faults: events.faults,
            samples: events.sample.map(|event| (event, rate)),
            stacks: events.stacks,
            guest: events.guest.detail()?,
            debuginfod: events.symbols.sources.debuginfod,
            interpreter_frames: events.symbols.interpreter_frames,
            report,
            view,
            timeout: limits.timeout,
            buffer: limits.buffer,
            spool: limits.spool.unwrap_or(DEFAULT_SPOOL),
            fail_on_loss: limits.fail_on_loss,
            debug: limits.debug,
            engine: self.engine,
            is_strace,
        })
    }
}

impl EventFlags {
    /// A refusal for each flag that asks for events which `view` would not show, or that picks
    /// among events which are not captured.
    fn idle_flags(&self, view: &View) -> Vec<Failure> {
        let uncounted = [
            (self.stacks, "-k"),
            (self.sched, "--sched"),
            (self.faults.is_some(), "--faults"),
            (self.sample.is_some(), "--sample"),
            (self.uring, "--uring"),
        ];
        let uncounted = uncounted
            .into_iter()
            .filter(|it| it.0 && view.has_only_summary());
        let uncounted = uncounted.map(|(_, flag)| {
            Failure::usage(format!("{flag} has no effect with -c"))
                .remedy("-C, which prints the trace too")
        });
        let (filter, detail) = (&view.filter, &view.detail);
        let has_trigger =
            |test: fn(&Trigger) -> bool| view.flight.iter().flat_map(|it| &it.triggers).any(test);
        // Some filters pick among io_uring's operations too.
        let of_calls = [
            (
                filter.calls.as_ref().is_some_and(|it| !it.names.is_empty()),
                "-e",
            ),
            (filter.descriptors.is_some() && !self.uring, "-e trace-fds"),
            (!filter.errors.is_empty() && !self.uring, "--errno"),
            (
                has_trigger(|it| matches!(it, Trigger::Errno(_))) && !self.uring,
                "--trigger errno",
            ),
            (
                has_trigger(|it| matches!(it, Trigger::Signal(_))),
                "--trigger signal",
            ),
            (
                !matches!(filter.signals, 0 | u64::MAX) && !filter.has_only_tracepoints(),
                "-e signal",
            ),
            (!filter.paths.is_empty(), "-P"),
            (!detail.dump_reads.is_empty(), "-e read"),
            (!detail.dump_writes.is_empty(), "-e write"),
        ];
        let of_calls = of_calls.into_iter().filter(|it| it.0 && self.no_syscalls);
        let of_calls = of_calls.map(|(_, flag)| {
            Failure::usage(format!("{flag} has no effect with --no-syscalls"))
                .remedy("leaving out one of them")
        });
        uncounted.chain(of_calls).collect()
    }

    /// The given flags that some reports do not accept, for `Report::check`.
    fn given(&self, probes: &UserProbes, targets: &Targets) -> impl Iterator<Item = GivenFlag> {
        let flags = Feature::given([
            (
                targets.follow != Follow::Children,
                Feature::NoFollow,
                "--no-follow",
            ),
            (self.no_syscalls, Feature::NoSyscalls, "--no-syscalls"),
            (self.sched, Feature::TimeSources, "--sched"),
            (self.faults.is_some(), Feature::TimeSources, "--faults"),
            (self.sample.is_some(), Feature::TimeSources, "--sample"),
            (self.stacks, Feature::Stacks, "-k"),
            (self.uring, Feature::Uring, "--uring"),
            (self.guest.is_given(), Feature::Guest, "--guest"),
        ]);
        let printed = probes.flag().filter(|flag| *flag != "--tls");
        flags.chain(printed.map(|flag| (Feature::Probes, flag)))
    }
}
