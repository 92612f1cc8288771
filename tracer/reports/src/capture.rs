//! Derives the capture settings of a live trace from its report's needs.

use anyhow::Result;

use crate::{
    needs::CallUse,
    report::Report,
    view::{FormatName, View},
};
use rtrace_analysis::{FdOperation, IoForm, evidence::Need, flight::Trigger};
use rtrace_capture::{
    BLOCKED_AFTER, CallCapture, CaptureSettings, EngineChoice, Inspection, StackCapture, Tallying,
    Targets,
};
use rtrace_ebpf::plan::shortcut;
use rtrace_kernel::{
    bugs::READS_TAKE_A_LOCK,
    perf::{Rate, Sampling},
};
use rtrace_model::{CallOutcome, Nanos};
use rtrace_syscall::add_shortcuts;

/// An account of time looks up a wait's stack and its cause once the wait has lasted this long.
const INSPECTED_AFTER: Nanos = Nanos(50_000_000);

impl Report {
    /// Samples a second in a live trace, unless the user chooses.
    pub const SAMPLE_FREQUENCY: u64 = 99;

    /// `settings` has the sources that the user's own flags ask for, apart from syscalls and signals.
    /// This adds what the report needs, and drops the stacks that it would not show. `view` learns
    /// whether the kernel ends the summary's intervals.
    pub fn complete_capture(
        &self,
        settings: &mut CaptureSettings,
        view: &mut View,
        targets: &Targets,
        has_syscalls: bool,
    ) -> Result<()> {
        let needs = (self.needs)(view);
        let prints_events = matches!(needs.calls, CallUse::Printed);
        let has_accounts = needs.has_accounts(settings.engine == EngineChoice::Ptrace);
        let has_stacks = settings.stacks == StackCapture::All;
        if has_accounts {
            settings.waits_flag = Some(self.name);
            settings.waits = true;
            settings.inspection = Some(Inspection::Waits);
            settings.major_faults |= !settings.minor_faults;
            // Only samples can say where in the program the time in user code went.
            if has_stacks && settings.samples.is_none() {
                settings.samples = Some(Sampling::choose(None, None, Self::SAMPLE_FREQUENCY)?);
            } else if needs.current_tasks && settings.samples.is_none() {
                settings.samples = samples_of_tasks();
                settings.samples_are_optional = true;
            }
        }
        if needs.has(Need::Faults) {
            (settings.minor_faults, settings.major_faults) = (true, true);
            settings.few_fault_stacks = has_accounts && has_stacks;
        }
        settings.command_lines =
            (has_accounts || needs.has(Need::CommandLines)) && !view.hides_data;
        settings.cpu_times = needs.has(Need::CpuTimes);
        settings.only_processes = matches!(needs.calls, CallUse::None);
        let shows_stacks =
            prints_events || needs.has(Need::Waits) || matches!(needs.calls, CallUse::Files(_));
        settings.stacks = if has_stacks && shows_stacks {
            StackCapture::All
        } else if needs.stacks_of_blocked_calls && !targets.is_system_wide() {
            StackCapture::Blocked
        } else if prints_events && shows_crashes(view) {
            StackCapture::Crashes
        } else {
            StackCapture::None
        };
        let has_faults = settings.minor_faults || settings.major_faults;
        settings.names_faults =
            has_faults && prints_events && !has_stacks && view.format == FormatName::Timeline;
        settings.suspended_tasks = has_stacks && needs.suspended_tasks;
        settings.suspensions = has_stacks && has_accounts && needs.suspensions;
        let shows_tasks = has_stacks && prints_events && view.format != FormatName::Strace;
        settings.current_tasks = shows_tasks || needs.current_tasks;
        settings.tasks_are_optional = !shows_tasks;
        // As text, an account names only the program's own frames.
        settings.hides_kernel_frames = !prints_events && view.format != FormatName::Json;

        let has_only_tracepoints = view.filter.has_only_tracepoints();
        if has_syscalls && !has_only_tracepoints {
            settings.calls = calls(needs.calls, view, has_accounts);
        }
        if settings.calls.is_none() && !view.filter.tracepoints.is_empty() {
            let has_timed = settings.waits || has_faults || settings.user_probes.flag().is_some();
            view.filter.check_without_calls(has_timed, settings.uring)?;
        }
        if prints_events && (has_syscalls || has_only_tracepoints) {
            settings.signals = view.filter.signals;
        }
        let probes = &mut settings.user_probes;
        probes.nesting = prints_events
            && view.format != FormatName::Json
            && view.filter.shortest.0 == 0
            && view.flight.is_none();
        probes.shortest = view.filter.shortest;
        probes.tally = tallying(view).filter(|_| needs.calls.follows_filters());
        if let Some(summary) = &mut view.summary {
            let has_tallies = settings.calls.is_some() || probes.flag().is_some();
            summary.is_paced = probes.tally.is_some() && has_tallies;
        }
        Ok(())
    }
}

/// Whether the flight recorder waits for a crash, whose stack it then shows. strace's format has a
/// stack only with `-k`.
fn shows_crashes(view: &View) -> bool {
    let mut triggers = view.flight.iter().flat_map(|flight| &flight.triggers);
    view.format != FormatName::Strace && triggers.any(|it| *it == Trigger::Crash)
}

/// The samples that say which of a runtime's tasks had the CPU, or `None` if this machine cannot
/// take them. They are of the clock, so each stands for a known time and takes no hardware counter.
fn samples_of_tasks() -> Option<Sampling> {
    if READS_TAKE_A_LOCK.is_here() {
        return None;
    }
    let hertz = Report::SAMPLE_FREQUENCY;
    Sampling::choose(Some("cpu-clock"), Some(Rate::Frequency(hertz)), hertz).ok()
}

/// `None` unless there is a summary, and the kernel can apply all of the filters.
fn tallying(view: &View) -> Option<Tallying> {
    let summary = view.summary.filter(|_| view.filter.needs_no_decoding())?;
    Some(Tallying {
        by_thread: summary.by_thread,
        only: summary.only,
        interval: summary.interval,
    })
}

fn calls(call_use: CallUse, view: &View, has_accounts: bool) -> Option<CallCapture> {
    let mut detail = view.detail.clone();
    let capture = match call_use {
        CallUse::None => return None,
        CallUse::Printed | CallUse::Counted => return Some(filtered_calls(call_use, view)),
        CallUse::Files(is_needed) => CallCapture::new(&detail, &is_needed),
        CallUse::Waits => {
            detail.string_limit = 0;
            CallCapture {
                sites: view.look.sites,
                ..CallCapture::new(&detail, &|_| true)
            }
        }
        CallUse::SocketData(is_needed) => {
            let mut capture = CallCapture::new(&detail, &|name| has_accounts || is_needed(name));
            add_shortcuts(
                &mut capture.plans,
                match has_accounts {
                    true => shortcut_with_accounts,
                    false => shortcut_without_accounts,
                },
            );
            CallCapture {
                arrivals: true,
                ..capture
            }
        }
    };
    Some(CallCapture {
        blocked: has_accounts,
        blocked_after: INSPECTED_AFTER,
        ..capture
    })
}

/// Pairing requests takes only the syscalls on sockets.
fn shortcut_without_accounts(name: &str) -> Option<u16> {
    use FdOperation::{Close, Read, SendFile, Write};
    matches!(
        FdOperation::of(name)?,
        Read(_) | Write(_) | SendFile | Close
    )
    .then_some(shortcut::ONLY_SOCKETS)
}

/// A request's account names a file or a path only if a syscall blocked on it. `close` has no
/// shortcut, because its file is gone by the exit.
fn shortcut_with_accounts(name: &str) -> Option<u16> {
    use FdOperation::{Open, OpenAt, Read, Write};
    const LOOK_UPS: [&str; 12] = [
        "access",
        "faccessat",
        "faccessat2",
        "fstat",
        "getcwd",
        "lseek",
        "lstat",
        "newfstatat",
        "readlink",
        "readlinkat",
        "stat",
        "statx",
    ];
    match FdOperation::of(name) {
        Some(Open | OpenAt | Read(IoForm::Seekable) | Write(IoForm::Seekable)) => {
            Some(shortcut::DEFERRED)
        }
        Some(Read(IoForm::Plain) | Write(IoForm::Plain)) => Some(shortcut::DEFERRED_ON_FILES),
        _ => LOOK_UPS.contains(&name).then_some(shortcut::DEFERRED),
    }
}

fn filtered_calls(call_use: CallUse, view: &View) -> CallCapture {
    let (filter, mut detail) = (&view.filter, view.detail.clone());
    let is_printed = matches!(call_use, CallUse::Printed);
    if !is_printed {
        detail.string_limit = 0;
        detail.capture_nothing = filter.needs_no_decoding();
    }
    let hides = |outcome| !filter.outcomes.contains(&outcome);
    CallCapture {
        sites: view.look.sites,
        blocked: is_printed && !hides(CallOutcome::Unfinished) && filter.errors.is_empty(),
        blocked_after: BLOCKED_AFTER,
        hide_failed: hides(CallOutcome::Failed),
        hide_successful: hides(CallOutcome::Succeeded) || !filter.errors.is_empty(),
        errors: filter.errors.iter().map(|errno| errno.0).collect(),
        shortest: filter.shortest,
        tally: tallying(view),
        ..CallCapture::new(&detail, &|name| filter.wants(name))
    }
}
