//! The flags that choose a report, which are made from the list of reports.

use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches};

use crate::{
    features::Feature,
    list::{REPORTS, default_report},
    needs::Needs,
    report::Report,
    view::View,
};
use rtrace_model::failure::Failure;

/// The reports whose flags were given. `FOR_RECORD` selects the flags of `rtrace record`.
#[derive(Debug)]
pub struct ReportFlags<const FOR_RECORD: bool>(Vec<&'static Report>);

/// The flags of `trace` and `script` that choose a report.
pub type ReportChoice = ReportFlags<false>;
/// The flags of `record` that record all that a report needs.
pub type RecordedReports = ReportFlags<true>;

impl ReportChoice {
    /// Returns the chosen report, after checking `view` against it and setting how much of each
    /// syscall is decoded. The flags that would change nothing go into `view.idle_flags`.
    pub fn settle(&self, view: &mut View) -> Result<&'static Report, Failure> {
        let report = match self.0[..] {
            [] => default_report(view),
            [report] => report,
            [first, second, ..] => {
                let cause = format!("{} and {} are different reports", first.name, second.name);
                return Err(Failure::usage(cause).remedy("one run for each"));
            }
        };
        report.check(Feature::in_view(view))?;
        view.idle_flags.extend(report.idle_flags(view));
        view.detail = (report.needs)(view).calls.detail(view.detail.clone());
        Ok(report)
    }
}

impl RecordedReports {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The name of the first report whose needs pass `test`.
    pub fn first_with(&self, test: impl Fn(&Needs) -> bool) -> Option<&'static str> {
        let (view, mut reports) = (View::default(), self.0.iter());
        Some(reports.find(|report| test(&(report.needs)(&view)))?.name)
    }
}

impl<const FOR_RECORD: bool> ReportFlags<FOR_RECORD> {
    /// Each report that has a flag in this command, with the flag's bare name and its help.
    fn offered() -> impl Iterator<Item = (&'static Report, &'static str, &'static str)> {
        REPORTS.iter().filter_map(|report| {
            let help = if FOR_RECORD {
                report.record_help
            } else {
                report.help
            };
            Some((*report, report.name.trim_start_matches('-'), help?))
        })
    }
}

impl<const FOR_RECORD: bool> Args for ReportFlags<FOR_RECORD> {
    fn augment_args(command: Command) -> Command {
        let flag = |(_, name, help)| Arg::new(name).long(name).help(help);
        command.args(Self::offered().map(|it| flag(it).action(ArgAction::SetTrue)))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl<const FOR_RECORD: bool> FromArgMatches for ReportFlags<FOR_RECORD> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = Self::offered().filter(|(_, name, _)| matches.get_flag(name));
        Ok(Self(given.map(|(report, ..)| report).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}
