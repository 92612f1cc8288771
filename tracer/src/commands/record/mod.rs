//! `rtrace record`

pub mod flags;

use std::{
    fs::File,
    os::fd::{AsFd, BorrowedFd},
    path::Path,
};

use anyhow::{Result, bail};
use clap::ValueEnum;

use super::{
    reading,
    record::flags::{self as record, RecordOptions, What},
    trace::flags::{DEFAULT_SPOOL, Faults},
};
use crate::{
    analysis::{
        filter::Filter,
        profiler::{FirstProfile, ProfileKind},
    },
    capture::{
        ebpf::{self as live, CallCapture, Follow, Live, Outcome, Settings, StackCapture, Targets},
        perf::{PerfTarget, Sampler, Sampling},
        sampled,
    },
    decode::EventDecoder,
    export::flame,
    failure::{self, Failure, warn},
    files::recording::{self, CapturedDetail, Recorder},
    kernel::{
        launch::{HeldCommand, Launch},
        perf::{EventSpec, online_cpus, sampling_event},
        private_file, processes,
    },
    model::{Nanos, Record, RecordSink, Run},
    stacks::Unwinder,
    syscall::{self, Descriptors, Detail},
};

pub fn run(flags: record::RecordFlags) -> Result<u8> {
    let (options, targets) = (flags.options, flags.targets.settle());
    let launch = flags.command.settle().map(|launch| Launch {
        stdout_to_stderr: options.output == Path::new("-"),
        ..launch
    });
    check(&options, launch.is_some() || !targets.is_command())?;
    let (what, title) = (&options.what, targets.describe(launch.as_ref()));
    let event = what.event.first().map(String::as_str);
    let event = (!what.no_samples)
        .then(|| sampling_event(event, what.rate()))
        .transpose()?;
    let command = launch.as_ref().map(Launch::hold).transpose()?;
    let (outcome, kept) = match (event, perf_target(&targets, command.as_ref())?) {
        (Some(event), Some(target)) if !what.is_traced() => {
            sample(&options, event, &target, command)?
        }
        (event, _) => trace(&options, event, targets, command)?,
    };
    conclude(&options, &title, outcome, kept)
}

fn check(options: &RecordOptions, has_target: bool) -> Result<()> {
    let (cause, remedy) = if !has_target {
        (
            "nothing to record",
            "rtrace record -- CMD, or rtrace record -p PID",
        )
    } else if options.what.no_samples && !options.what.is_traced() {
        (
            "--no-samples leaves nothing to record",
            "--syscalls, --sched or --faults",
        )
    } else if options.what.event.len() > 1 {
        ("a recording samples one event", "one run for each")
    } else if options.flamegraph.as_ref() == Some(&options.output) {
        (
            "the flame graph would overwrite the recording",
            "another path for it",
        )
    } else {
        return Ok(());
    };
    bail!(Failure::usage(cause).remedy(remedy))
}

/// The targets, if perf events can tell them without eBPF.
fn perf_target(targets: &Targets, command: Option<&HeldCommand>) -> Result<Option<PerfTarget>> {
    Ok(if targets.everything {
        Some(PerfTarget::Machine)
    } else if targets.is_system_wide() || targets.follow != Follow::Children {
        None
    } else if targets.pids.is_empty() {
        command.map(|command| PerfTarget::Command(command.pid()))
    } else {
        let pids = targets.pids.iter().map(|&pid| processes::process_of(pid));
        Some(PerfTarget::Processes(pids.collect::<Result<_, _>>()?))
    })
}

fn sample(
    options: &RecordOptions,
    event: EventSpec,
    target: &PerfTarget,
    command: Option<HeldCommand>,
) -> Result<(Outcome, Kept)> {
    let run = live::begin_run(Some(event.name.to_string()));
    let cpus = online_cpus()?.len().max(1);
    let sampling = Sampling {
        event,
        rate: options.what.rate(),
        stacks: !options.what.no_stacks,
        buffer: options.bounds.buffer.map(|all| all as usize / cpus),
    };
    let sampler = Sampler::start(target, &sampling)?;
    let mut unwinder = Unwinder::live(true, Kept::new(options, run, None, |_| Ok(()))?);
    announce(options, command.is_some());
    let outcome = sampled::feed(
        sampler,
        target,
        command,
        options.bounds.timeout,
        &mut unwinder,
    )?;
    Ok((outcome, unwinder.next))
}

fn trace(
    options: &RecordOptions,
    event: Option<EventSpec>,
    targets: Targets,
    command: Option<HeldCommand>,
) -> Result<(Outcome, Kept)> {
    let what = &options.what;
    if what.no_stacks && event.is_some() {
        let failure =
            Failure::usage("--no-stacks goes only with samples alone, of a command, -p or -a");
        bail!(failure.remedy("a lower -F, or --no-samples"));
    }
    let stacks = match (what.stacks_for_all(), &event) {
        (true, _) => StackCapture::All,
        (false, Some(_)) => StackCapture::Samples,
        (false, None) => StackCapture::None,
    };
    let (calls, captured) = calls(what, &targets)?.unzip();
    let settings = Settings {
        targets,
        signals: if calls.is_some() { u64::MAX } else { 0 },
        calls,
        waits: what.sched,
        minor_faults: matches!(what.faults, Some(Faults::All | Faults::Minor)),
        major_faults: matches!(what.faults, Some(Faults::All | Faults::Major)),
        samples: event.map(|event| (event, what.rate())),
        stacks,
        buffer: options.bounds.buffer,
        spool: DEFAULT_SPOOL,
        timeout: options.bounds.timeout,
        ..Settings::default()
    };
    let has_command = command.is_some();
    let mut live = Live::load(settings, command)?;
    let run = live.begin_run();
    let kept = Kept::new(options, run, captured, |file| live.hide_readers_of(file))?;
    let mut unwinder = Unwinder::live(stacks != StackCapture::None, kept);
    let outcome = live.feed(&mut unwinder, || announce(options, has_command))?;
    Ok((outcome, unwinder.next))
}

/// Calls are captured with all that any later view may ask for, short of longer buffers.
fn calls(what: &What, targets: &Targets) -> Result<Option<(CallCapture, CapturedDetail)>> {
    let Some(set) = what.calls()? else {
        return Ok(None);
    };
    let captured = CapturedDetail {
        string_limit: what.string_limit.unwrap_or(Detail::default().string_limit),
        verbose: what.verbose,
        has_all_calls: set.unknown && syscall::all().all(|row| set.names.contains(row.name)),
        attached: !targets.is_command(),
    };
    let detail = Detail {
        string_limit: captured.string_limit,
        verbose: captured.verbose,
        descriptors: Descriptors::Endpoints,
        ..Detail::default()
    };
    let filter = Filter {
        calls: Some(set),
        ..Filter::default()
    };
    let calls = CallCapture {
        describes: true,
        environment: detail.verbose,
        sites: true,
        blocked: true,
        ..CallCapture::new(syscall::plans(&detail, &|row| {
            filter.wants(row.map(|row| row.name))
        }))
    };
    Ok(Some((calls, captured)))
}

fn announce(options: &RecordOptions, has_command: bool) {
    if !options.quiet && !has_command && options.bounds.timeout.is_none() {
        warn("recording; Ctrl-C ends it");
    }
}

fn conclude(options: &RecordOptions, title: &str, outcome: Outcome, kept: Kept) -> Result<u8> {
    let (path, recorder) = (options.output.display(), &kept.recorder);
    let failure = outcome
        .stopped
        .err()
        .map(|error| error.context(format!("the recording in {path} ends early")));
    if let Some(error) = &failure {
        warn(failure::describe(error));
    } else if !options.quiet {
        let samples = kept
            .run
            .sampled
            .as_ref()
            .map(|event| format!("{} samples of {event}", recorder.samples));
        let others = recorder.events - recorder.samples;
        let others = (others > 0 || samples.is_none()).then(|| format!("{others} events"));
        let counts: Vec<_> = samples.into_iter().chain(others).collect();
        let size = recorder.bytes_written().div_ceil(1 << 10);
        warn(format_args!(
            "wrote {} to {path} ({size} KiB)",
            counts.join(" and ")
        ));
    }
    let status = outcome
        .running
        .map_or(Ok(outcome.status), live::wait_untraced)?;
    if let (Some(svg), Some(timeline)) = (&options.flamegraph, kept.profile) {
        let profile = timeline.into_sink().into_profile();
        reading::write_to(Some(svg), |out| Ok(flame::write_svg(&profile, title, out)?))?;
    }
    if recorder.lost > 0 {
        let loss = Failure::new(format!("{} events were lost", recorder.lost));
        let loss = loss
            .remedy("a lower -F, a larger --buffer, or fewer kinds of event")
            .into();
        if options.bounds.fail_on_loss {
            return Err(loss);
        }
        warn(failure::describe(&loss));
    }
    Ok(failure.as_ref().map_or(status, failure::status))
}

/// Where the records go: to the file, and to a profile if there is to be a flame graph.
struct Kept {
    run: Run,
    recorder: Recorder<File>,
    profile: Option<EventDecoder<FirstProfile>>,
}

impl Kept {
    /// Called only once nothing else can fail, since it moves the earlier file aside.
    fn new(
        options: &RecordOptions,
        run: Run,
        captured: Option<CapturedDetail>,
        opened: impl FnOnce(BorrowedFd<'_>) -> Result<()>,
    ) -> Result<Self> {
        if let Some(svg) = reading::named(options.flamegraph.as_deref()) {
            private_file::create(svg, true)?;
            reading::check_apart(Some(svg), &options.output)?;
        }
        let file = recording::create(&options.output)?;
        opened(file.as_fd())?;
        let recorder = Recorder::new(file, &run, captured).map_err(|error| {
            error.context(format!("cannot write to {}", options.output.display()))
        })?;
        let profile = options.flamegraph.as_ref().map(|_| {
            let profile = FirstProfile::new(&run, ProfileKind::value_variants(), false);
            EventDecoder::new(&run, Detail::default(), profile)
        });
        Ok(Self {
            run,
            recorder,
            profile,
        })
    }
}

impl RecordSink for Kept {
    fn record(&mut self, record: &Record<'_>) -> Result<()> {
        self.recorder.record(record)?;
        self.profile.as_mut().map_or(Ok(()), |it| it.record(record))
    }

    fn pause(&mut self, now: Nanos) -> Result<()> {
        self.recorder.pause(now)
    }

    fn finish(&mut self, now: Nanos) -> Result<()> {
        self.profile.as_mut().map_or(Ok(()), |it| it.finish(now))?;
        self.recorder.finish(now)
    }
}
