//! `rtrace annotate`: a function's samples by source line and by instruction.

use std::path::PathBuf;

use anyhow::{Result, bail};
use serde_json::{Value, json};

use super::{flags::input::InputFlags, reading};
use rtrace_analysis::{annotate::functions, profiler::ProfileKind};
use rtrace_format::{
    amount::{add_gaps, gaps, headline},
    annotation::Annotation,
    value::escape,
};
use rtrace_model::failure::{Failure, printable};

#[derive(clap::Args, Debug)]
pub struct AnnotateFlags {
    /// The function to annotate, as `rtrace report` names it [default: the one with the most
    /// samples]
    pub symbol: Option<String>,
    /// Read the function's code from this binary, if the file has moved since it was recorded
    #[arg(long, value_name = "FILE")]
    pub binary: Option<PathBuf>,
    /// Accepted for compatibility with perf, and ignored
    #[arg(long, hide = true)]
    pub stdio: bool,
    /// Accepted for compatibility with perf: rtrace does not check who owns the file
    #[arg(short, long, hide = true)]
    pub force: bool,
    /// Print one JSON document
    #[arg(long)]
    pub json: bool,
    /// Write to this file [default: stdout]
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    #[command(flatten)]
    pub input: InputFlags,
}

pub fn run(options: AnnotateFlags) -> Result<u8> {
    let ((file, selection), output) = (
        reading::open(&options.input, true)?,
        options.output.as_deref(),
    );
    reading::check_not_input(output, file.path())?;
    let profile = reading::first_of(reading::profiles(
        file,
        selection,
        Some(ProfileKind::Cpu),
        false,
    )?);
    let mut found = functions(&profile, options.symbol.as_deref());
    match &options.symbol {
        None if found.is_empty() => bail!("there is nothing to annotate"),
        None => found.truncate(1),
        Some(name) if found.is_empty() => {
            let known = functions(&profile, None)
                .into_iter()
                .map(|function| function.name);
            let failure = Failure::new(format!("no sample fell in a function named {name}"));
            bail!(
                failure
                    .remedy("rtrace report, which lists the functions")
                    .suggest(name, known)
            );
        }
        Some(_) => {}
    }
    let annotations = found
        .iter()
        .map(|it| Annotation::new(it, options.binary.as_deref()));
    reading::write_to(output, |out| {
        if options.json {
            let functions: Value = annotations.map(|annotation| annotation.json()).collect();
            let mut whole = json!({"functions": functions});
            add_gaps(&mut whole, &profile);
            return Ok(writeln!(out, "{}", escape::json(&whole))?);
        }
        if gaps(&profile).next().is_some() {
            writeln!(out, "# {}", printable(&headline(&profile)))?;
        }
        for (index, annotation) in annotations.enumerate() {
            out.write_all(if index == 0 { b"" } else { b"\n" })?;
            annotation.write_text(profile.total(), &mut *out)?;
        }
        Ok(())
    })?;
    Ok(0)
}
