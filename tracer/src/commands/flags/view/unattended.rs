//! The flags for a long-running trace whose output goes to a log pipeline.

use crate::commands::flags::values;
use rtrace_format::json::Labels;
use rtrace_model::failure::Failure;
use rtrace_reports::{FormatName, View};
use rtrace_writer::{destination::OutputName, rotation::Rotation};

/// The smallest size for `--rotate`. A smaller file would hold little more than its first line.
const SMALLEST_FILE: u64 = 1 << 10;

#[derive(clap::Args, Debug)]
#[command(next_help_heading = "Long-running traces")]
pub struct UnattendedFlags {
    /// Rotate the output file before it exceeds this size: FILE becomes FILE.1, and so on
    #[arg(long, value_name = "SIZE", value_parser = file_size)]
    rotate: Option<u64>,
    /// Keep at most N rotated files [default: all]
    #[arg(long, value_name = "N", requires = "rotate")]
    keep: Option<u32>,
    /// Add the field .tags.KEY to every JSON line. May be repeated
    #[arg(long = "tag", value_name = "KEY=VALUE", value_parser = tag)]
    tags: Vec<(String, String)>,
    /// Add the fields .run and .host to every JSON line
    #[arg(long)]
    identify: bool,
    /// Show at most N events per second, and count the rest as lost
    #[arg(long, value_name = "N", value_parser = rate)]
    rate_limit: Option<u64>,
}

impl UnattendedFlags {
    pub fn settle(self, view: &mut View) -> Result<(), Failure> {
        if self.rotate.is_some() && !matches!(view.place, OutputName::File { .. }) {
            return Err(Failure::usage("--rotate needs an output file").remedy("-o FILE"));
        }
        if self.rotate.is_some() && view.split {
            return Err(Failure::usage("--rotate does not go with -ff").remedy("-f"));
        }
        if view.format != FormatName::Json && (self.identify || !self.tags.is_empty()) {
            let flag = if self.identify { "--identify" } else { "--tag" };
            return Err(Failure::usage(format!("{flag} needs JSON output")).remedy("--json"));
        }
        let tags = self.tags.into_iter();
        view.labels = Labels {
            tags: tags.map(|(key, value)| (key, value.into())).collect(),
            identify: self.identify,
        };
        let (taken, room) = (view.labels.tags_member().len(), Labels::ROOM);
        if taken > room {
            let cause =
                format!("the tags would take {taken} bytes of each line, but the limit is {room}");
            return Err(Failure::usage(cause).remedy("fewer or shorter tags"));
        }
        view.rotation = self.rotate.map(|size| Rotation {
            size,
            keep: self.keep,
        });
        view.rate_limit = self.rate_limit;
        Ok(())
    }
}

fn file_size(text: &str) -> Result<u64, String> {
    match values::size(text)? {
        size @ SMALLEST_FILE.. => Ok(size),
        size => Err(format!("{size} bytes is too small for a file; try: 100M")),
    }
}

fn rate(text: &str) -> Result<u64, &'static str> {
    match text.trim().trim_end_matches("/s").parse() {
        Ok(rate @ 1..) => Ok(rate),
        _ => Err("expected a number of events a second; try: 1000"),
    }
}

/// Parses `KEY=VALUE`. A key may not contain a dot: log stores read `a.b` as a nested object, which
/// would conflict with a tag named `a`.
fn tag(text: &str) -> Result<(String, String), String> {
    let Some((key, value)) = text.split_once('=').filter(|(key, _)| !key.is_empty()) else {
        return Err("expected a key and a value; try: --tag service=web".to_owned());
    };
    let is_plain = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '-');
    if !key.chars().all(is_plain) {
        let plain = key.replace(|c| !is_plain(c), "_");
        return Err(format!(
            "a key may contain only letters, digits, _ and -; try: {plain}"
        ));
    }
    Ok((key.to_owned(), value.to_owned()))
}
