//! `rtrace annotate`

use anyhow::{Result, bail};
use serde_json::{Value, json};

use super::reading;
use crate::{
    analysis::{annotate::functions, profiler::Subject},
    cli::readers::Annotate,
    failure::Failure,
    output::annotation::Annotation,
};

pub fn run(options: Annotate) -> Result<u8> {
    let (file, output) = (
        reading::open(&options.input, true)?,
        options.output.as_deref(),
    );
    reading::check_apart(output, file.path())?;
    let profile = reading::profile(file, Some(Subject::Cpu), false)?;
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
                    .remedy("rtrace report, for the names")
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
            return Ok(writeln!(out, "{}", json!({"functions": functions}))?);
        }
        for (index, annotation) in annotations.enumerate() {
            out.write_all(if index == 0 { b"" } else { b"\n" })?;
            annotation.write_text(profile.total(), &mut *out)?;
        }
        Ok(())
    })?;
    Ok(0)
}
