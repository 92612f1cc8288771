//! The flags of the flight recorder.

use crate::commands::flags::{qualifiers, values};
use rtrace_analysis::flight::{FlightSettings, Trigger};
use rtrace_model::failure::Failure;

const DEFAULT_LAST: u32 = 100;

#[derive(clap::Args, Debug)]
#[command(next_help_heading = "Flight recorder")]
pub struct FlightFlags {
    /// Print nothing until a --trigger fires or rtrace gets SIGUSR2, then print the last N events
    /// [default: 100]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..), conflicts_with_all = ["summary", "summary_only", "max_events"])]
    last: Option<u32>,
    /// Print the last events on this condition: crash, signal=NAME, errno=NAME or 'duration>100ms'.
    /// Takes a list, or may be repeated
    #[arg(long, value_name = "COND", conflicts_with_all = ["summary", "summary_only", "max_events"])]
    trigger: Vec<String>,
}

impl FlightFlags {
    pub fn settle(self) -> Result<Option<FlightSettings>, Failure> {
        if self.last.is_none() && self.trigger.is_empty() {
            return Ok(None);
        }
        let conditions = self.trigger.iter().flat_map(|list| list.split(','));
        Ok(Some(FlightSettings {
            last: self.last.unwrap_or(DEFAULT_LAST) as usize,
            triggers: conditions
                .filter_map(|text| trigger(text).transpose())
                .collect::<Result<_, _>>()?,
        }))
    }
}

/// Parses one condition. Returns `None` for `sigusr2`, because sending SIGUSR2 to rtrace is always
/// a trigger.
fn trigger(text: &str) -> Result<Option<Trigger>, Failure> {
    let (name, value) = text.split_once(['=', '>']).unwrap_or((text, ""));
    let value = value.trim_start_matches('=').trim();
    Ok(Some(
        match (name.trim().to_ascii_lowercase().as_str(), value) {
            ("crash", "") => Trigger::Crash,
            ("sigusr2" | "usr2", "") => return Ok(None),
            ("signal", _) if !value.is_empty() => Trigger::Signal(qualifiers::signal(value)?),
            ("errno", _) if !value.is_empty() => Trigger::Errno(qualifiers::errno(value)?),
            // Without quotes, the shell takes `>100ms` as a redirection.
            ("duration", "") => {
                return Err(
                    Failure::usage("--trigger duration is missing its threshold")
                        .remedy("--trigger 'duration>100ms', with the quotes"),
                );
            }
            ("duration", _) => {
                let limit = values::milliseconds(value)
                    .map_err(|cause| Failure::usage(format!("--trigger {text}: {cause}")))?;
                Trigger::Longer(limit.into())
            }
            _ => {
                let failure = Failure::usage(format!("unknown trigger {text}"));
                return Err(failure.remedy("crash, signal=NAME, errno=NAME or 'duration>100ms'"));
            }
        },
    ))
}
