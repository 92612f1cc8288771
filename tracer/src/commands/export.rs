//! `rtrace export`: converts a recording to a flame graph or to another tool's format.

use std::{
    io::{self, IsTerminal},
    path::PathBuf,
};

use anyhow::{Result, bail};

use super::{
    flags::input::InputFlags,
    reading::{self, CheckedFile, Page, Requests},
};
use rtrace_analysis::{
    evidence::{Need, Requirements},
    profiler::ProfileKind,
    selection::Selection,
};
use rtrace_export::{
    firefox::Firefox,
    flame,
    perf_script::{PerfScript, ScriptFields},
    perfetto::Perfetto,
    pprof,
};
use rtrace_model::{Detail, EventSink, failure::Failure};

#[derive(Clone, Copy, Debug, Eq, PartialEq, clap::ValueEnum)]
pub enum ExportFormat {
    /// An SVG flame graph, which can be searched and zoomed in a browser
    Flamegraph,
    /// Folded stacks, one per line, for other flame graph tools
    Folded,
    /// A profile for `go tool pprof`
    Pprof,
    /// One page for a browser, with the findings, a timeline, flame graphs and every event
    Html,
    /// A timeline of every event, for profiler.firefox.com
    Firefox,
    /// A timeline of every event, for ui.perfetto.dev
    Perfetto,
    /// The samples, as `perf script` prints them
    PerfScript,
}

#[derive(clap::Args, Debug)]
pub struct ExportFlags {
    /// The format to write
    #[arg(long)]
    pub format: ExportFormat,
    /// Write to this file [default: stdout]
    #[arg(short, long, value_name = "OUT")]
    pub output: Option<PathBuf>,
    /// Which profile to export as flamegraph, folded or pprof [default: the first of these that the
    /// file has]
    #[arg(long, value_name = "WHAT")]
    pub profile: Option<ProfileKind>,
    /// The title of a flame graph, a page or a Firefox profile [default: the file's name]
    #[arg(long, value_name = "TEXT")]
    pub title: Option<String>,
    /// With html, show up to N bytes of each buffer, which may hold secrets. With 0, leave out command
    /// lines and the names of requests too [default: no buffers]
    #[arg(short, long, value_name = "N")]
    pub string_limit: Option<usize>,
    #[command(flatten)]
    pub input: InputFlags,
}

pub fn run(options: ExportFlags) -> Result<u8> {
    let (format, output) = (options.format, options.output.as_deref());
    let on_terminal = reading::file_path(output).is_none() && io::stdout().is_terminal();
    if on_terminal && !matches!(format, ExportFormat::Folded | ExportFormat::PerfScript) {
        bail!(Failure::usage("this format cannot be written to a terminal").remedy("-o FILE"));
    }
    let is_profile = matches!(
        format,
        ExportFormat::Flamegraph | ExportFormat::Folded | ExportFormat::Pprof
    );
    if options.profile.is_some() && !is_profile {
        let failure = Failure::usage("--profile does not apply to this format");
        bail!(failure.remedy("--format flamegraph, folded or pprof"));
    }
    let has_title = matches!(
        format,
        ExportFormat::Flamegraph | ExportFormat::Html | ExportFormat::Firefox
    );
    if options.title.is_some() && !has_title {
        let failure = Failure::usage("--title does not apply to this format");
        bail!(failure.remedy("--format flamegraph, html or firefox"));
    }
    if options.string_limit.is_some() && format != ExportFormat::Html {
        bail!(Failure::usage("-s does not apply to this format").remedy("--format html"));
    }
    let (file, selection) = reading::open(&options.input, is_profile || !on_terminal)?;
    reading::check_not_input(output, file.path())?;
    let name = || {
        file.path()
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into()
    };
    let title = options.title.unwrap_or_else(name);
    if is_profile {
        let profile =
            reading::first_of(reading::profiles(file, selection, options.profile, false)?);
        reading::write_to(output, |out| match format {
            ExportFormat::Flamegraph => Ok(flame::write_svg(&profile, &title, out)?),
            ExportFormat::Folded => Ok(flame::write_folded(&profile, out)?),
            _ => Ok(pprof::write(&profile, out)?),
        })?;
    } else if format == ExportFormat::Html {
        let page = Page::new(&file, selection, title, options.string_limit);
        let mut checked = CheckedFile::new(file, Selection::default(), Requirements::about_all())?;
        checked.detail = page.detail.clone();
        reading::write_to(output, |out| checked.answer(page.sink(out)).map(drop))?;
    } else {
        let run = file.run().clone();
        let required = match format {
            ExportFormat::PerfScript => Requirements::about(vec![Need::Samples]),
            _ => Requirements::about_all(),
        };
        let has_all_calls = file.captured().is_some_and(|it| it.has_all_calls);
        let mut checked = CheckedFile::new(file, Selection::default(), required)?;
        let requests = match has_all_calls && format != ExportFormat::PerfScript {
            true => Requests::Named,
            false => Requests::None,
        };
        checked.detail.socket_limit = Detail::SOCKET_LIMIT;
        reading::write_to(output, |out| {
            let viewer: Box<dyn EventSink> = match format {
                ExportFormat::Firefox => Box::new(Firefox::new(&run, &title, out)),
                ExportFormat::Perfetto => Box::new(Perfetto::new(&run, &selection, out)?),
                _ => Box::new(PerfScript::new(ScriptFields::EXPORTED, true, out)),
            };
            let viewer = reading::selected_for(viewer, &run, selection, requests);
            checked.answer(viewer).map(drop)
        })?;
    }
    Ok(0)
}
