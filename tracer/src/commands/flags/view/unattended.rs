//! The flags for a trace that runs for long, and is read by a log pipeline.

use crate::commands::flags::values;
use rtrace_analysis::rate_limit::RateLimit;
use rtrace_format::json::Labels;
use rtrace_model::failure::Failure;
use rtrace_reports::{FormatName, View};
use rtrace_writer::{destination::OutputName, rotation::Rotation};

/// Below this, a file would hold little but its first line.
const SMALLEST_FILE: u64 = 1 << 10;

#[derive(clap::Args, Debug)]
#[command(next_help_heading = "Unattended")]
pub struct UnattendedFlags {
    /// Rename FILE to FILE.1, and so on, before it grows beyond this
    #[arg(long, value_name = "SIZE", value_parser = file_size)]
    rotate: Option<u64>,
    /// How many rotated files to keep [default: all]
    #[arg(long, value_name = "N", requires = "rotate")]
    keep: Option<u32>,
    /// Add .tags.KEY to every JSON line; may be repeated
    #[arg(long = "tag", value_name = "KEY=VALUE", value_parser = tag)]
    tags: Vec<(String, String)>,
    /// Add .run and .host to every JSON line
    #[arg(long)]
    identify: bool,
    /// Show at most N events a second, and count the rest as lost
    #[arg(long, value_name = "N", value_parser = rate)]
    rate_limit: Option<u64>,
}

impl UnattendedFlags {
    pub fn settle(self, view: &mut View) -> Result<(), Failure> {
        if self.rotate.is_some() && !matches!(view.place, OutputName::File { .. }) {
            return Err(Failure::usage("--rotate is for a file").remedy("-o FILE"));
        }
        if self.rotate.is_some() && view.split {
            return Err(Failure::usage("--rotate does not go with -ff").remedy("-f"));
        }
        if view.format != FormatName::Json && (self.identify || !self.tags.is_empty()) {
            let flag = if self.identify { "--identify" } else { "--tag" };
            return Err(Failure::usage(format!("{flag} is for JSON")).remedy("--json"));
        }
        let tags = self.tags.into_iter();
        view.labels = Labels {
            tags: tags.map(|(key, value)| (key, value.into())).collect(),
            identify: self.identify,
        };
        let (taken, room) = (view.labels.tags_member().len(), Labels::ROOM);
        if taken > room {
            let cause = format!("the tags would take {taken} bytes of each line, and have {room}");
            return Err(Failure::usage(cause).remedy("fewer or shorter tags"));
        }
        view.rotation = self.rotate.map(|size| Rotation {
            size,
            keep: self.keep,
        });
        view.rate_limit = self.rate_limit.map(RateLimit::new);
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
        _ => Err("it is no number of events a second; try: 1000"),
    }
}

/// To a log store a dot in a key means an object, which would clash with a string of that name.
fn tag(text: &str) -> Result<(String, String), String> {
    let Some((key, value)) = text.split_once('=').filter(|(key, _)| !key.is_empty()) else {
        return Err("it needs a key and a value; try: --tag service=web".to_owned());
    };
    let is_plain = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '-');
    if !key.chars().all(is_plain) {
        let plain = key.replace(|c| !is_plain(c), "_");
        return Err(format!(
            "a key has only letters, digits, _ and -; try: {plain}"
        ));
    }
    Ok((key.to_owned(), value.to_owned()))
}
