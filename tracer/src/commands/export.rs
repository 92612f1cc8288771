//! `rtrace export`

use std::io::{self, IsTerminal};

use anyhow::{Result, bail};

use super::reading;
use crate::{
    cli::readers::{Export, ExportFormat as Format},
    failure::Failure,
    output::{firefox::Firefox, flame, perf_script::PerfScript, perfetto::Perfetto, pprof},
};

pub fn run(options: Export) -> Result<u8> {
    let (format, output) = (options.format, options.output.as_deref());
    let on_terminal = reading::named(output).is_none() && io::stdout().is_terminal();
    if on_terminal && !matches!(format, Format::Folded | Format::PerfScript) {
        bail!(Failure::usage("this format is not for a terminal").remedy("-o FILE"));
    }
    let is_profile = matches!(format, Format::Flamegraph | Format::Folded | Format::Pprof);
    if options.profile.is_some() && !is_profile {
        let failure = Failure::usage("--profile does not apply to this format");
        bail!(failure.remedy("--format flamegraph, folded or pprof"));
    }
    let file = reading::open(&options.input, is_profile || !on_terminal)?;
    reading::check_apart(output, file.path())?;
    let name = || {
        file.path()
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into()
    };
    let title = options.title.unwrap_or_else(name);
    if is_profile {
        let profile = reading::profile(file, options.profile, false)?;
        reading::write_to(output, |out| match format {
            Format::Flamegraph => Ok(flame::write_svg(&profile, &title, out)?),
            Format::Folded => Ok(flame::write_folded(&profile, out)?),
            _ => Ok(pprof::write(&profile, out)?),
        })?;
    } else {
        let run = file.run().clone();
        reading::write_to(output, |out| match format {
            Format::Firefox => reading::replay(file, Firefox::new(&run, &title, out)).map(drop),
            Format::Perfetto => reading::replay(file, Perfetto::new(out)?).map(drop),
            _ => reading::replay(file, PerfScript(out)).map(drop),
        })?;
    }
    Ok(0)
}
