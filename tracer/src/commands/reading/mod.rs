//! What the subcommands that read a file share: opening it, profiling it, and writing the result.

mod question;

use std::{
    fs,
    io::{self, BufWriter, Write},
    os::unix::fs::MetadataExt,
    path::Path,
};

use anyhow::{Context, Result, bail};
use clap::ValueEnum;

pub use self::question::{Inquiry, Question};
use super::flags::input::{DEFAULT_FILE, InputFlags};
use crate::{
    analysis::{
        call_graph::{GroupKey, Grouping},
        profile::Profile,
        profiler::{FirstProfile, ProfileKind},
    },
    failure::{Failure, warn},
    files::replay::Replay,
    kernel::private_file,
};

pub fn open(input: &InputFlags, shows_progress: bool) -> Result<Replay> {
    let path = input.file.as_deref().unwrap_or(DEFAULT_FILE.as_ref());
    if input.file.is_none() && !path.exists() {
        let remedy = match Path::new("perf.data").exists() {
            true => "-i perf.data",
            false => "-i FILE, or first: rtrace record -- CMD",
        };
        bail!(Failure::new(format!("there is no {DEFAULT_FILE} here")).remedy(remedy));
    }
    Replay::open(path, &input.perf.options(), shows_progress)
}

pub fn needs_threads(grouping: &Grouping) -> bool {
    grouping
        .columns
        .iter()
        .any(|it| matches!(it, GroupKey::Pid | GroupKey::Tid))
}

/// With no subject, the first that the file has.
pub fn profile(file: Replay, subject: Option<ProfileKind>, by_thread: bool) -> Result<Profile> {
    let subjects = subject
        .as_ref()
        .map_or(ProfileKind::value_variants(), std::slice::from_ref);
    let path = file.path().to_owned();
    let profilers = FirstProfile::new(file.run(), subjects, by_thread);
    let inquiry = Inquiry::new(file, Question::default())?;
    let answer = inquiry.answer_and_add(profilers, |it| Some(it.chosen().need()))?;
    let (subject, profile) = (answer.sink.chosen(), answer.sink.into_profile());
    if profile.total().count == 0 && !answer.has_gaps {
        let (path, counted) = (path.display(), profile.measure.counted());
        let remedy = match subject {
            ProfileKind::Cpu => "a longer run, or a higher -F",
            _ => "a longer run",
        };
        warn(format_args!("{path} has no {counted}; try: {remedy}"));
    }
    Ok(profile)
}

/// Refuses to write over a file that is being read.
pub fn check_apart(output: Option<&Path>, input: &Path) -> Result<()> {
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

/// `None` for the standard output.
pub fn named(output: Option<&Path>) -> Option<&Path> {
    output.filter(|path| *path != Path::new("-"))
}

/// A reader that goes away, as `head` does, is no error.
pub fn write_to(
    output: Option<&Path>,
    write: impl FnOnce(&mut dyn Write) -> Result<()>,
) -> Result<()> {
    let output = named(output);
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
