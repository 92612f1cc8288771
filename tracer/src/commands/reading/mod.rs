//! Steps shared by the subcommands that read a file: opening it, building its profiles, and writing
//! the result.

mod checked;
mod page;
mod viewer;

use std::{
    fs,
    io::{self, BufWriter, Write},
    os::unix::fs::MetadataExt,
    path::Path,
};

use anyhow::{Context, Result, bail};
use clap::ValueEnum;

pub use self::{
    checked::{CheckedFile, warn_of_short_buffers},
    page::Page,
    viewer::{Requests, selected_for},
};
use super::flags::input::{DEFAULT_FILE, InputFlags};
use rtrace_analysis::{
    call_graph::{GroupKey, Grouping},
    evidence::Requirements,
    first_profile::FirstProfile,
    profile::{Measure, Profile},
    profiler::ProfileKind,
    selection::Selection,
};
use rtrace_files::replay::Replay;
use rtrace_kernel::private_file;
use rtrace_model::{
    Notice,
    failure::{Failure, printable},
};

pub fn open(input: &InputFlags, shows_progress: bool) -> Result<(Replay, Selection)> {
    let path = input.file.as_deref().unwrap_or(DEFAULT_FILE.as_ref());
    if input.file.is_none() && !path.exists() {
        let remedy = match Path::new("perf.data").exists() {
            true => "-i perf.data",
            false => "-i FILE, or first: rtrace record -- CMD",
        };
        bail!(Failure::new(format!("there is no {DEFAULT_FILE} here")).remedy(remedy));
    }
    let file = Replay::open(path, &input.perf.options()?, shows_progress)?;
    input.perf.check(&file)?;
    let selection = input.perf.selection.settle(&file)?;
    Ok((file, selection))
}

pub fn needs_threads(grouping: &Grouping) -> bool {
    grouping
        .columns
        .iter()
        .any(|it| matches!(it, GroupKey::Pid | GroupKey::Tid))
}

/// Picks the first profile, for an output that can show only one. Raises a notice if there are
/// others.
pub fn first_of(mut profiles: Vec<Profile>) -> Profile {
    if let [first, second, ..] = &profiles[..] {
        let names = Vec::from_iter(profiles.iter().map(|it| it.measure.name())).join(", ");
        let flag = if second.measure == Measure::Blocked {
            "--profile"
        } else {
            "--event"
        };
        Notice::new(
            "one_event_shown",
            format!(
                "showing only {}, of the events {names}",
                first.measure.name()
            ),
        )
        .remedy(format!("{flag} {}", second.measure.name()))
        .raise();
    }
    profiles.swap_remove(0)
}

/// Reads the file's profiles of kind `subject`, or else of the first kind that the file has.
/// Returns at least one profile, which may be empty.
pub fn profiles(
    file: Replay,
    selection: Selection,
    subject: Option<ProfileKind>,
    by_thread: bool,
) -> Result<Vec<Profile>> {
    let subjects = subject
        .as_ref()
        .map_or(ProfileKind::value_variants(), std::slice::from_ref);
    let (path, began) = (file.path().to_owned(), file.run().began);
    let profilers = FirstProfile::new(file.run(), subjects, by_thread);
    let checked = CheckedFile::new(file, selection.clone(), Requirements::default())?;
    let answer = checked.answer_and_add(profilers, |it| Some(it.chosen().need()))?;
    let (subject, mut profiles) = (answer.sink.chosen(), answer.sink.into_profiles());
    profiles
        .iter_mut()
        .for_each(|it| it.duration = selection.length(began, it.duration));
    let profile = &profiles[0];
    if profile.total().count == 0 && !answer.has_gaps {
        let (path, counted) = (path.display(), profile.measure.counted());
        let narrowed = selection.flag(true).map(|flag| format!("without {flag}"));
        let remedy = match subject {
            _ if narrowed.is_some() => &narrowed.unwrap_or_default(),
            ProfileKind::Cpu => "a longer run, or a higher -F",
            _ => "a longer run",
        };
        Notice::new("empty_profile", format!("{path} has no {counted}"))
            .remedy(remedy)
            .raise();
    }
    Ok(profiles)
}

/// Describes the file in the layout of `perf report --header`.
pub fn header(file: &Replay) -> String {
    let run = file.run();
    let time = jiff::Timestamp::from_nanosecond(run.wall.0.into())
        .unwrap_or_default()
        .to_zoned(jiff::tz::TimeZone::system());
    let mut lines = vec![
        ("captured on", time.strftime("%a %b %e %T %Y").to_string()),
        ("hostname", run.host.clone()),
        ("os release", run.kernel.clone()),
    ];
    lines.extend(
        file.perfs_facts()
            .map_or(vec![("arch", run.abi.name().into())], |facts| {
                facts.header.clone()
            }),
    );
    lines.extend(
        run.sampled
            .iter()
            .map(|name| ("event", format!("name = {name}"))),
    );
    lines.extend(
        run.tracepoints
            .iter()
            .filter(|it| !run.sampled.contains(it))
            .map(|name| ("tracepoint", name.clone())),
    );
    let lines = lines
        .iter()
        .map(|(key, value)| format!("# {key} : {}\n", printable(value)));
    format!("# ========\n{}# ========\n#\n", String::from_iter(lines))
}

/// Fails if `output` is the same file as `input`.
pub fn check_not_input(output: Option<&Path>, input: &Path) -> Result<()> {
    let identity = |path: &Path| {
        let found = fs::metadata(path).ok().filter(fs::Metadata::is_file)?;
        Some((found.dev(), found.ino()))
    };
    if output
        .and_then(identity)
        .is_some_and(|found| Some(found) == identity(input))
    {
        let cause = format!("{} is both the input and the output", input.display());
        bail!(Failure::usage(cause).remedy("another path for the output"));
    }
    Ok(())
}

/// The output's path, or `None` if the output is stdout.
pub fn file_path(output: Option<&Path>) -> Option<&Path> {
    output.filter(|path| *path != Path::new("-"))
}

/// Calls `write` on the output file or stdout. A closed pipe, as after `| head`, is not an error.
pub fn write_to(
    output: Option<&Path>,
    write: impl FnOnce(&mut dyn Write) -> Result<()>,
) -> Result<()> {
    let output = file_path(output);
    let out: Box<dyn Write> = match output {
        Some(path) => Box::new(private_file::create(path, false)?),
        None => Box::new(io::stdout().lock()),
    };
    let mut out = BufWriter::with_capacity(1 << 16, out);
    let Err(error) = write(&mut out).and_then(|()| Ok(out.flush()?)) else {
        return Ok(());
    };
    match error.downcast_ref::<io::Error>().map(io::Error::kind) {
        Some(io::ErrorKind::BrokenPipe) => Ok(()),
        Some(_) if error.chain().len() == 1 => Err(error).context(format!(
            "cannot write to {}",
            output.unwrap_or("stdout".as_ref()).display()
        )),
        _ => Err(error),
    }
}
