//! `rtrace seccomp`: learns a seccomp profile from a run or from recordings, or checks one.

pub mod flags;
mod watch;
mod wording;

use std::{
    fs::{self, Permissions},
    io::Write,
    os::unix::fs::{MetadataExt, PermissionsExt, fchown},
    path::Path,
};

use anyhow::{Context, Result, bail, ensure};

use self::{
    flags::{Seccomp, SeccompFlags, SeccompFormat},
    watch::{START_UNSEEN, watch, without_buffers},
};
use super::reading;
use rtrace_decode::EventDecoder;
use rtrace_files::replay::Replay;
use rtrace_kernel::private_file;
use rtrace_model::{
    Notice,
    failure::{Failure, warn},
};
use rtrace_seccomp::{AllowList, RuntimeCalls, SandboxNeeds, SeccompProfile};
use rtrace_writer::destination::print;

const WOULD_REFUSE: u8 = 1;

pub fn run(flags: SeccompFlags) -> Result<u8> {
    let (targets, launch) = (flags.targets.settle(), flags.command.settle());
    let mut flags = flags.settings;
    let is_live = launch.is_some() || !targets.is_command();
    let has_runs = is_live || !flags.inputs.is_empty();
    if !has_runs && flags.merge.is_empty() {
        let failure = Failure::usage("nothing to learn from");
        return Err(failure.remedy("rtrace seccomp -- CMD").into());
    }
    let of_runs = [
        (flags.timeout.is_some() && !is_live, "--timeout"),
        (flags.buffer.is_some() && !is_live, "--buffer"),
        (flags.spool.is_some() && !is_live, "--spool"),
        (flags.from.is_some() && !has_runs, "--from"),
    ];
    if let Some((_, flag)) = of_runs.into_iter().find(|it| it.0) {
        let failure = Failure::usage(format!("{flag} has no effect when nothing is traced"));
        return Err(failure.remedy("leaving it out, or naming a command").into());
    }
    flags.output = flags.output.filter(|path| path != Path::new("-"));
    // Check every input and the output before running the command, which may take hours.
    let checked = flags
        .check
        .as_deref()
        .map(SeccompProfile::read)
        .transpose()?;
    let mut list = merged(&flags)?;
    flags.output.as_deref().map(try_writing).transpose()?;

    let merged_rules = list.merged_rules();
    let judge = checked.as_ref().or(merged_rules.as_ref());
    let mut needs = SandboxNeeds::new(flags.from.as_deref(), judge);
    for path in &flags.inputs {
        reading::check_not_input(flags.output.as_deref(), path)?;
        let cannot = || format!("cannot learn from {}", path.display());
        let file = Replay::open(path, &Default::default(), true)?;
        replay(file, flags.from.is_some(), &mut needs).with_context(cannot)?;
    }
    let status = match is_live {
        true => watch(&flags, targets, launch, &mut needs)?,
        false => 0,
    };
    if has_runs && needs.lost.is_none() && needs.names().next().is_none() {
        return Err(saw_nothing(&flags).into());
    }
    if checked.is_some() {
        let refusals = String::from_iter(needs.refused().map(wording::refusal));
        write(flags.output.as_deref(), &refusals)?;
        ensure_no_loss(&needs, "the profile may refuse more")?;
        return Ok(if refusals.is_empty() {
            status
        } else {
            WOULD_REFUSE
        });
    }
    ensure_no_loss(&needs, "no profile is written")?;
    if let Some(name) = needs.nameless().next() {
        let failure = Failure::new(format!("{name} has no name, so no profile can allow it"));
        return Err(failure.remedy("a newer rtrace").into());
    }
    let runtime = flags.runtime_calls.or(match flags.format {
        SeccompFormat::Oci if list.has_rule_for_unseen() => None,
        SeccompFormat::Oci => Some(RuntimeCalls::All),
        SeccompFormat::Systemd => Some(RuntimeCalls::None),
    });
    let changes = list.complete(&needs, runtime);
    let text = match flags.format {
        SeccompFormat::Oci => rtrace_seccomp::to_oci(&list),
        SeccompFormat::Systemd => rtrace_seccomp::to_systemd(&list),
    };
    write(flags.output.as_deref(), &text)?;
    wording::changes(&changes).into_iter().for_each(warn);
    if status != 0 {
        Notice::new(
            "command_failed",
            format!("the command ended with status {status}, so it may need more calls"),
        )
        .raise();
    }
    Ok(status)
}

fn merged(flags: &Seccomp) -> Result<AllowList> {
    let mut list = AllowList::default();
    for path in &flags.merge {
        let cannot = || format!("cannot merge {}", path.display());
        list.merge(SeccompProfile::read(path)?)
            .with_context(cannot)?;
        if flags.format == SeccompFormat::Systemd && list.has_special_rules() {
            let failure =
                Failure::new("systemd cannot express rules with conditions or other actions");
            return Err(failure.remedy("--format oci")).with_context(cannot);
        }
    }
    Ok(list)
}

fn replay(file: Replay, sees_start: bool, needs: &mut SandboxNeeds<'_>) -> Result<()> {
    let short = |cause: &str| Failure::new(cause).remedy("rtrace record --syscalls -- CMD");
    let Some(captured) = file.captured().filter(|it| it.has_all_calls) else {
        bail!(short("the recording does not have every call"));
    };
    if captured.attached && !sees_start {
        Notice::new("start_not_seen", START_UNSEEN).raise();
    }
    let mut timeline = EventDecoder::new(file.run(), without_buffers(), needs);
    ensure!(
        file.feed(&mut timeline)?,
        short("the recording is not whole")
    );
    Ok(())
}

fn saw_nothing(flags: &Seccomp) -> Failure {
    match &flags.from {
        Some(program) => Failure::new(format!("no process executed {}", program.display()))
            .remedy("the name that rtrace -e execve shows"),
        None => Failure::new("no call was seen")
            .remedy("a run in which the program does its usual work"),
    }
}

fn ensure_no_loss(needs: &SandboxNeeds<'_>, consequence: &str) -> Result<(), Failure> {
    match needs.lost {
        None => Ok(()),
        Some(0) => Err(Failure::new(format!(
            "an unknown number of events were lost, so {consequence}"
        ))),
        Some(lost) => Err(
            Failure::new(format!("{lost} events were lost, so {consequence}"))
                .remedy("another run, with a larger --buffer"),
        ),
    }
}

/// Checks that `path` can be written, without changing it or leaving a new file behind.
fn try_writing(path: &Path) -> Result<()> {
    let is_new = fs::symlink_metadata(path).is_err();
    if is_new || path.is_file() || path.is_dir() {
        private_file::create(path, true)?;
    }
    if is_new {
        fs::remove_file(path)?;
    }
    Ok(())
}

fn write(path: Option<&Path>, text: &str) -> Result<()> {
    let Some(path) = path else {
        return print(|out| out.write_all(text.as_bytes()));
    };
    let written = match fs::symlink_metadata(path) {
        Ok(old) if !old.is_file() => {
            Ok(private_file::create(path, false)?.write_all(text.as_bytes())?)
        }
        old => replace(path, old.ok(), text),
    };
    written.with_context(|| format!("cannot write {}", path.display()))
}

/// Replaces the file atomically, so that a failure cannot destroy a profile built from many runs.
fn replace(path: &Path, old: Option<fs::Metadata>, text: &str) -> Result<()> {
    try_writing(path)?;
    let mut draft = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    draft.write_all(text.as_bytes())?;
    // A profile has no secrets, and the docker client must be able to read it without root.
    let mut permissions = Permissions::from_mode(0o644);
    if let Some(old) = old {
        // This fails, harmlessly, if another user owns the file and rtrace is not root.
        _ = fchown(&draft, Some(old.uid()), Some(old.gid()));
        permissions = old.permissions();
    }
    draft.as_file().set_permissions(permissions)?;
    draft.persist(path)?;
    Ok(())
}
