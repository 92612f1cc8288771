//! The files that `record` writes besides the recording.

use std::path::Path;

use anyhow::{Context, Result};

use super::flags::RecordOptions;
use crate::commands::reading;
use rtrace_decode::EventDecoder;
use rtrace_files::replay::Replay;
use rtrace_kernel::private_file;
use rtrace_model::failure::Failure;

/// Finds out before the run whether the flame graph and the report can be written.
pub fn create_files(options: &RecordOptions) -> Result<()> {
    for (flag, path) in [
        ("--flamegraph", &options.flamegraph),
        ("--html", &options.html),
    ] {
        if let Some(path) = reading::file_path(path.as_deref()) {
            let failure = || Failure::new(flag).remedy(format!("another path for {flag}"));
            private_file::create(path, true).with_context(failure)?;
            reading::check_not_input(Some(path), &options.output)?;
        }
    }
    Ok(())
}

/// Makes the report for a browser from the finished recording.
pub fn write_page(options: &RecordOptions, html: &Path, title: &str) -> Result<()> {
    // A recording that keeps no data has no command lines, so the title must not have one.
    let title = match options.what.kept_bytes() {
        0 => options
            .output
            .file_name()
            .unwrap_or_default()
            .to_string_lossy(),
        _ => title.into(),
    };
    let file = Replay::open(&options.output, &Default::default(), !options.quiet)?;
    let limit = options.what.string_limit;
    let page = reading::Page::new(&file, Default::default(), title.into(), limit);
    reading::write_to(Some(html), |out| {
        let mut decoder = EventDecoder::new(file.run(), page.detail.clone(), page.sink(out));
        file.feed_telling(&mut decoder, EventDecoder::cut_off)
            .map(drop)
    })
}
