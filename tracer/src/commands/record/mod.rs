//! `rtrace record`: captures samples and other events into a file.

pub mod flags;
mod pictures;

use std::{
    fs::File,
    os::fd::{AsFd, BorrowedFd},
    path::Path,
};

use anyhow::{Result, bail, ensure};
use clap::ValueEnum;
use rtrace_ebpf::record::{kind, sample_flag};

use self::flags::{DEFAULT_FREQUENCY, RecordFlags, RecordOptions, RecordedEvents};
use super::{
    flags::{
        capture::{DEFAULT_SPOOL, Faults},
        guest::capture_exits,
        symbols::check_symbol_flags,
    },
    reading,
};
use rtrace_analysis::{
    evidence::Need,
    filter::Filter,
    first_profile::FirstProfile,
    profiler::ProfileKind,
    requests::{Redactor, Unredacted},
};
use rtrace_capture::{CallCapture, CaptureSettings, Inspection, StackCapture, Targets};
use rtrace_decode::EventDecoder;
use rtrace_export::flame;
use rtrace_files::{
    recording,
    recording::{CapturedDetail, Recorder},
    replay::Replay,
};
use rtrace_kernel::{launch::Launch, perf::Sampling};
use rtrace_model::{
    Descriptors, Detail, Nanos, Record, RecordSink, Run, Tid, failure,
    failure::{Failure, warn},
};
use rtrace_session::{RunScope, Session, SessionOutcome, is_within_perfs_reach, tell_shortfalls};

pub fn run(flags: RecordFlags) -> Result<u8> {
    let options = flags.options;
    let scope = RunScope {
        targets: flags.parts.narrow(flags.targets.settle())?,
        launch: flags.command.settle().map(|launch| Launch {
            stdout_to_stderr: options.output == Path::new("-"),
            ..launch
        }),
        timeout: options.limits.timeout,
        is_patient: true,
        ..RunScope::default()
    };
    check(&options, &scope)?;
    let (title, settings) = (scope.describe(), settings(&options, &scope.targets)?);
    let (detail, is_redacted) = (detail(&options.what), options.what.is_redacted());
    let captured = settings.calls.as_ref().map(|calls| CapturedDetail {
        string_limit: detail.string_limit,
        array_limit: detail.array_limit,
        socket_limit: if is_redacted { 0 } else { detail.socket_limit },
        verbose: options.what.verbose,
        has_all_calls: calls.has_all,
        attached: !scope.targets.is_command(),
    });
    let is_open_ended = scope.launch.is_none() && scope.timeout.is_none();
    let left_out = scope.targets.children_left_out();
    let targets = scope.targets.clone();
    let mut session = Session::open(scope, &settings)?;
    let mut run = session.begin_run();
    if let Some(sources) = &mut run.sources {
        (sources.off_cpu, sources.request_steps) = (options.what.off_cpu, is_redacted);
    }
    let mut sink = RecordingSink::new(&options, run, captured, targets, |file| {
        session.allow_delay(file);
        session.hide_readers_of(file)
    })?;
    let losses = session.controls().losses;
    let outcome = session.feed(&mut sink, || {
        if let Some(notice) = left_out {
            notice.raise_unless_quiet(options.quiet);
        }
        if is_open_ended && !options.quiet {
            warn("recording; press Ctrl-C to stop");
        }
    })?;
    for lost in sink.redactor.iter().flat_map(Redactor::losses) {
        losses.add(lost);
    }
    conclude(&options, &title, &outcome, sink)
}

fn check(options: &RecordOptions, scope: &RunScope) -> Result<()> {
    let what = &options.what;
    what.probes.check(what.reads_sockets())?;
    if let Some(flag) = what.report_of_calls().filter(|_| what.syscalls.is_some()) {
        let cause =
            format!("{flag} records all syscalls already, so it does not go with --syscalls");
        let remedy = format!(
            "{flag} alone, or with -s 32 to store the syscalls' data too, secrets included"
        );
        bail!(Failure::usage(cause).remedy(remedy));
    }
    let (cause, remedy) = if scope.launch.is_none() && scope.targets.is_command() {
        (
            "nothing to record",
            "rtrace record -- CMD, or rtrace record -p PID",
        )
    } else if what.string_limit.is_some() && what.user_probes().tls.is_some() {
        (
            "-s stores the bytes of buffers and --tls never does, so they do not go together",
            "record --requests --tls without -s, which stores each request's name and status",
        )
    } else if what.no_samples && !what.is_traced() {
        (
            "--no-samples leaves nothing to record",
            "--syscalls, --sched, --faults, --tree, --uring or --tracepoints",
        )
    } else if what.verbose && what.syscalls.is_none() && what.report_of_calls().is_none() {
        (
            "-v applies to syscalls, and none are recorded",
            "--syscalls or --requests",
        )
    } else if what.string_limit.is_some()
        && !what.has_processes()
        && what.user_probes().flag().is_none()
    {
        (
            "-s applies to syscalls and probes, and none are recorded",
            "--syscalls, --func or --usdt",
        )
    } else if !scope.targets.cpus.is_empty() && what.is_traced() {
        (
            "-C needs a recording of samples alone, because other events have no CPU number",
            "-p or -a",
        )
    } else if what.no_stacks
        && !what.no_samples
        && (what.is_traced() || !is_within_perfs_reach(&scope.targets))
    {
        (
            "--no-stacks needs a recording of samples alone, whose target is a command, -p or -a",
            "a lower -F, or --no-samples",
        )
    } else if options.flamegraph.as_ref() == Some(&options.output) {
        (
            "the flame graph would overwrite the recording",
            "another path for --flamegraph",
        )
    } else if options.html.is_some() && !can_be_read_again(&options.output) {
        (
            "--html is made from the recording, so -o must name a regular file",
            "-o FILE",
        )
    } else if options.html.is_some() && options.html == options.flamegraph {
        (
            "--html and --flamegraph name the same file",
            "another path for one of them",
        )
    } else if options.html.as_ref() == Some(&options.output) {
        (
            "the report would overwrite the recording",
            "another path for --html",
        )
    } else {
        return Ok(());
    };
    bail!(Failure::usage(cause).remedy(remedy))
}

fn can_be_read_again(output: &Path) -> bool {
    output != Path::new("-") && (output.is_file() || !output.exists())
}

fn settings(options: &RecordOptions, targets: &Targets) -> Result<CaptureSettings> {
    let what = &options.what;
    let mut samples = match what.has_samples() {
        true => Sampling::choose_all(&what.event, what.rate(), DEFAULT_FREQUENCY)?,
        false => Vec::new(),
    };
    ensure!(
        samples.len() <= sample_flag::EVENT.into(),
        Failure::usage(format!("{} events are too many to sample", samples.len()))
    );
    for sampling in &mut samples {
        sampling.threads.clone_from(&targets.threads);
        if !targets.cpus.is_empty() {
            sampling.event.cpus = Some(
                targets
                    .cpus
                    .iter()
                    .copied()
                    .filter(|cpu| sampling.event.runs_on(*cpu))
                    .collect(),
            );
        }
    }
    let mut samples = samples.into_iter();
    let waits_flag = what
        .reports
        .first_with(|needs| needs.has_accounts(options.engine.is_ptrace()));
    let waits = what.sched || what.off_cpu || waits_flag.is_some();
    let filter = what.calls()?.map(|set| Filter {
        calls: Some(set),
        ..Filter::default()
    });
    let calls = filter.as_ref().map(|filter| CallCapture {
        sites: true,
        arrivals: what.reads_sockets(),
        blocked: true,
        ..CallCapture::new(&detail(what), &|name| filter.wants(name))
    });
    let mut settings = CaptureSettings {
        engine: options.engine.choice(false, options.quiet)?,
        seccomp_bpf: options.engine.seccomp_bpf,
        injections: options.engine.injections(filter.as_ref(), &detail(what))?,
        signals: if calls.is_some() { u64::MAX } else { 0 },
        inspection: (calls.is_some() && waits).then_some(Inspection::Waits),
        suspended_tasks: calls.as_ref().is_some_and(|it| it.has_all)
            && waits
            && what.stacks_for_all(),
        suspensions: waits
            && what.stacks_for_all()
            && what.reports.first_with(|needs| needs.suspensions).is_some(),
        current_tasks: what.asks_for_stacks()
            || what
                .reports
                .first_with(|needs| needs.current_tasks)
                .is_some(),
        tasks_are_optional: !what.asks_for_stacks(),
        calls,
        picks_by_content: what.reads_sockets(),
        waits,
        waits_flag: waits_flag.or(what.off_cpu.then_some("--off-cpu")),
        uring: what.uring,
        user_probes: what.user_probes(),
        tracepoints: super::flags::capture::tracepoints(&what.tracepoints)?,
        minor_faults: what.faults.is_some_and(Faults::has_minor),
        major_faults: what.faults.is_some_and(Faults::has_major),
        samples: samples.next(),
        more_samples: samples.collect(),
        only_samples: !what.is_traced(),
        only_processes: false,
        command_lines: what.has_processes() && what.string_limit != Some(0),
        cpu_times: what.has_processes(),
        stacks: if what.stacks_for_all() {
            StackCapture::All
        } else if what.no_samples || what.no_stacks {
            StackCapture::None
        } else {
            StackCapture::Samples
        },
        debuginfod: what.symbols.sources.debuginfod,
        interpreter_frames: what.symbols.interpreter_frames,
        buffer: options.limits.buffer(),
        spool: DEFAULT_SPOOL,
        guest_symbols: what.guest.detail()?.symbols,
        ..CaptureSettings::default()
    };
    check_symbol_flags(&settings, "-g")?;
    if what.guest.is_given() {
        capture_exits(&mut settings)?;
    }
    Ok(settings)
}

/// How much of each syscall to capture: everything that `script` may ask for later, except that
/// buffers are cut at `-s`.
fn detail(what: &RecordedEvents) -> Detail {
    let detail = Detail {
        string_limit: what.kept_bytes(),
        socket_limit: if what.reads_sockets() && what.string_limit != Some(0) {
            Detail::SOCKET_LIMIT
        } else {
            0
        },
        verbose: what.verbose,
        descriptors: Descriptors::Endpoints,
        describe_cwd: true,
        ..Detail::default()
    };
    match what.is_redacted() {
        true => detail.for_waits(),
        false => detail,
    }
}

fn conclude(
    options: &RecordOptions,
    title: &str,
    outcome: &SessionOutcome,
    sink: RecordingSink,
) -> Result<u8> {
    let (path, recorder) = (options.output.display(), &sink.recorder);
    if let Err(error) = &outcome.stopped {
        warn(format_args!(
            "the recording in {path} ends early: {}",
            failure::describe(error)
        ));
    } else if !options.quiet {
        let events = &sink.run.sampled;
        let samples = (!events.is_empty())
            .then(|| format!("{} samples of {}", recorder.samples, events.join(", ")));
        let others = recorder.events - recorder.samples;
        let others = (others > 0 || samples.is_none()).then(|| format!("{others} events"));
        let counts: Vec<_> = samples.into_iter().chain(others).collect();
        let size = recorder.bytes_written().div_ceil(1 << 10);
        warn(format_args!(
            "wrote {} to {path} ({size} KiB)",
            counts.join(" and ")
        ));
    }
    let status = outcome.wait_for_command();
    if let (Some(svg), Some(mut decoder)) = (&options.flamegraph, sink.profile) {
        if recorder.has_late_names && can_be_read_again(&options.output) {
            decoder = profiler(&sink.run);
            Replay::open(&options.output, &Default::default(), false)?.feed(&mut decoder)?;
        }
        let profile = decoder.into_sink().into_profiles().swap_remove(0);
        reading::write_to(Some(svg), |out| Ok(flame::write_svg(&profile, title, out)?))?;
    }
    if let Some(html) = &options.html {
        pictures::write_page(options, html, title)?;
    }
    let shortfalls = outcome.shortfalls("a lower -F, or fewer kinds of event");
    tell_shortfalls(shortfalls, options.limits.fail_on_loss)?;
    Ok(outcome
        .stopped
        .as_ref()
        .map_or_else(failure::status, |_| status))
}

fn profiler(run: &Run) -> EventDecoder<FirstProfile> {
    let profile = FirstProfile::new(run, ProfileKind::value_variants(), false);
    EventDecoder::new(run, Detail::default(), profile)
}

/// Writes records to the file, and also builds a profile from them if `--flamegraph` was given.
struct RecordingSink {
    run: Run,
    targets: Targets,
    redactor: Option<Redactor>,
    recorder: Recorder<File>,
    profile: Option<EventDecoder<FirstProfile>>,
}

impl RecordingSink {
    /// Creates the recording. This renames an existing file to `FILE.old`, so call it only after
    /// everything else that can fail.
    fn new(
        options: &RecordOptions,
        run: Run,
        captured: Option<CapturedDetail>,
        targets: Targets,
        opened: impl FnOnce(BorrowedFd<'_>) -> Result<()>,
    ) -> Result<Self> {
        pictures::create_files(options)?;
        let file = recording::create(&options.output)?;
        opened(file.as_fd())?;
        let recorder = Recorder::new(file, &run, captured).map_err(|error| {
            error.context(format!("cannot write to {}", options.output.display()))
        })?;
        let profile = options.flamegraph.as_ref().map(|_| profiler(&run));
        let what = &options.what;
        let unredacted = Unredacted {
            paths: what.verbose,
            arguments: what
                .reports
                .first_with(|needs| needs.has(Need::CommandLines))
                .is_some(),
        };
        let redactor = what
            .is_redacted()
            .then(|| Redactor::new(&run, &detail(what), unredacted));
        Ok(Self {
            run,
            targets,
            redactor,
            recorder,
            profile,
        })
    }
}

impl RecordSink for RecordingSink {
    fn record(&mut self, record: &Record<'_>) -> Result<()> {
        let (header, Targets { threads, cpus, .. }) = (&record.header, &self.targets);
        let is_of_task =
            kind::is_event(header.kind) || matches!(header.kind, kind::PART | kind::FUNCTION_ENTRY);
        if !threads.is_empty() && is_of_task && !threads.contains(&Tid(header.task.tid))
            || !cpus.is_empty() && header.kind == kind::SAMPLE && !cpus.contains(&header.code)
        {
            return Ok(());
        }
        match &mut self.redactor {
            Some(redactor) => redactor.pass(record, &mut self.recorder)?,
            None => self.recorder.record(record)?,
        }
        self.profile.as_mut().map_or(Ok(()), |it| it.record(record))
    }

    fn pause(&mut self, now: Nanos) -> Result<()> {
        self.recorder.pause(now)
    }

    fn finish(&mut self, now: Nanos) -> Result<()> {
        self.profile.as_mut().map_or(Ok(()), |it| it.finish(now))?;
        if let Some(redactor) = &mut self.redactor {
            redactor.finish(now, &mut self.recorder)?;
        }
        self.recorder.finish(now)
    }
}
