//! The differences between two runs, as text or as one JSON document.

mod behaviour;
mod json;
mod words;

use std::{
    io::{self, Write},
    process::ExitStatus,
};

use serde_json::{Value, json};

use self::words::{status_text, table};
use super::{
    amount::{amount, headline, json_notices, time},
    profile_table::{cell, key_members, title},
    table::{Align, Layout},
    value::escape,
};
use rtrace_analysis::{
    call_graph::GroupKey,
    diff::{CallChange, Difference, RowChange},
    profile::Profile,
};
use rtrace_model::failure::printable;

const PROFILE_ROWS: usize = 40;
const CALL_ROWS: usize = 10;

pub struct Diff<'a> {
    pub profiles: Option<ProfileDiff<'a>>,
    pub calls: Option<CallDiff<'a>>,
    /// For each run, whether its file is missing some of the events being compared.
    pub has_gaps: [bool; 2],
    /// How each run's command ended, where that is known.
    pub statuses: [Option<ExitStatus>; 2],
    /// The maximum number of rows in each table, if the user has set one.
    pub limit: Option<usize>,
}

pub struct ProfileDiff<'a> {
    pub profiles: [&'a Profile; 2],
    pub columns: &'a [GroupKey],
    pub changes: Vec<RowChange>,
    /// The factor by which the first profile was scaled.
    pub scale: f64,
}

pub struct CallDiff<'a> {
    pub changes: Vec<CallChange<'a>>,
    pub differences: Vec<Difference<'a>>,
}

impl Diff<'_> {
    pub fn write_text(&self, mut out: impl Write) -> io::Result<()> {
        for (side, _) in ["A", "B"].into_iter().zip(self.has_gaps).filter(|it| it.1) {
            writeln!(
                out,
                "# Events are missing from {side}, which may show as differences"
            )?;
        }
        if self.statuses.iter().any(Option::is_some) {
            let [before, after] = self
                .statuses
                .map(|it| it.map_or("no known end".into(), status_text));
            writeln!(out, "# A: {before}. B: {after}")?;
        }
        if let Some(calls) = &self.calls {
            self.write_calls(calls, &mut out)?;
        }
        if let Some(profiles) = &self.profiles {
            if self.calls.is_some() {
                writeln!(out)?;
            }
            self.write_profiles(profiles, &mut out)?;
        }
        Ok(())
    }

    fn write_profiles(&self, diff: &ProfileDiff, out: &mut impl Write) -> io::Result<()> {
        for (side, profile) in ["A", "B"].into_iter().zip(diff.profiles) {
            writeln!(out, "# {side}: {}", printable(&headline(profile)))?;
        }
        if diff.scale != 1.0 {
            writeln!(out, "# A is scaled by {:.3}, to the total of B", diff.scale)?;
        }
        let show = |value| amount(&diff.profiles[0].measure, value);
        let cells = |change: &RowChange| {
            let [before, after] = change.own;
            let ratio = match (before, after) {
                (0, 0) => String::new(),
                (0, _) => "new".into(),
                (_, 0) => "gone".into(),
                _ => format!("{:.2}×", after as f64 / before as f64),
            };
            let (own, total) = (signed(change.own, show), signed(change.total, show));
            let keys = diff.columns.iter().map(|&column| cell(&change.key, column));
            [own, ratio, show(before), show(after), total]
                .into_iter()
                .chain(keys)
                .collect()
        };
        let figures = ["Self change", "Ratio", "Self A", "Self B", "Total change"];
        let titles = figures.map(|title| (title, Align::Right)).into_iter();
        let layout = Layout::new(titles.chain(diff.columns.iter().map(|&it| title(it))));
        table(
            layout,
            self.limit.unwrap_or(PROFILE_ROWS),
            diff.changes.iter().map(cells),
            diff.changes.len(),
            out,
        )
    }

    fn write_calls(&self, diff: &CallDiff, out: &mut impl Write) -> io::Result<()> {
        behaviour::write_text(
            &diff.differences,
            self.statuses,
            self.limit.unwrap_or(CALL_ROWS),
            out,
        )?;
        writeln!(out, "\n# Calls by name")?;
        let figures = [
            "Calls A", "Calls B", "Errors A", "Errors B", "Time A", "Time B",
        ];
        let titles = figures.map(|title| (title, Align::Right)).into_iter();
        let cells = |it: &CallChange| {
            let counts = it
                .calls
                .into_iter()
                .chain(it.errors)
                .map(|it| it.to_string());
            let times = it.nanos.map(time);
            counts.chain(times).chain([it.name.into()]).collect()
        };
        let layout = Layout::new(titles.chain([("Call", Align::Left)]));
        table(
            layout,
            self.limit.unwrap_or(CALL_ROWS),
            diff.changes.iter().map(cells),
            diff.changes.len(),
            out,
        )
    }

    pub fn write_json(&self, mut out: impl Write) -> io::Result<()> {
        let most_rows = self.limit.unwrap_or(usize::MAX);
        let profile = self.profiles.as_ref().map(|diff| {
            let rows = diff.changes.iter().take(most_rows).map(|change| {
                let mut members = key_members(&change.key, diff.columns);
                members.insert("self".into(), json!(change.own));
                members.insert("total".into(), json!(change.total));
                members
            });
            json!({
                "measure": diff.profiles[0].measure.name(),
                "unit": diff.profiles[0].measure.unit(),
                "value": diff.profiles.map(|profile| profile.total().value),
                "scale": diff.scale,
                "rows": rows.collect::<Value>(),
            })
        });
        let calls = self.calls.as_ref().map(|diff| {
            let calls = diff.changes.iter().take(most_rows).map(|it| {
                json!({"name": it.name, "calls": it.calls, "errors": it.errors, "wall_ns": it.nanos})
            });
            calls.collect::<Value>()
        });
        let [profile, calls] = [profile, calls].map(|part| escape::json(&part.into()));
        write!(
            out,
            r#"{{"profile":{profile},"calls":{calls},"differences":"#
        )?;
        match &self.calls {
            Some(diff) => json::write_differences(&diff.differences, most_rows, &mut out)?,
            None => write!(out, "null")?,
        }
        if self.statuses.iter().any(Option::is_some) {
            let ends = self.statuses.map(|status| status.map(json::ending));
            write!(out, r#","exit":{}"#, json!(ends))?;
        }
        if self.has_gaps.contains(&true) {
            write!(out, r#","incomplete":{}"#, json!(self.has_gaps))?;
        }
        if let Some(notices) = json_notices() {
            write!(out, r#","notices":{}"#, escape::json(&notices))?;
        }
        writeln!(out, "}}")
    }
}

fn signed([before, after]: [u64; 2], show: impl Fn(u64) -> String) -> String {
    match after.cmp(&before) {
        std::cmp::Ordering::Equal => "0".into(),
        std::cmp::Ordering::Greater => format!("+{}", show(after - before)),
        std::cmp::Ordering::Less => format!("-{}", show(before - after)),
    }
}
