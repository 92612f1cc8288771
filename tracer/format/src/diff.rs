//! The differences between two runs, as text or as one JSON document.

use std::io::{self, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::{
    amount::{amount, headline, json_notices, time},
    profile_table::{cell, key_members, title},
    table::{Align, Layout},
    value::escape,
};
use rtrace_analysis::{
    call_graph::GroupKey,
    diff::{CallChange, Divergence, Divergences, Outcomes, RowChange},
    profile::Profile,
};
use rtrace_model::{Errno, failure::printable};

pub struct Diff<'a> {
    pub profiles: Option<ProfileDiff<'a>>,
    pub calls: Option<CallDiff<'a>>,
    /// For each run, whether its file is missing some of the events being compared.
    pub has_gaps: [bool; 2],
    /// The maximum number of rows in each table.
    pub most_rows: usize,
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
    pub divergences: Divergences<'a>,
}

impl Diff<'_> {
    pub fn write_text(&self, mut out: impl Write) -> io::Result<()> {
        for (side, _) in ["A", "B"].into_iter().zip(self.has_gaps).filter(|it| it.1) {
            writeln!(
                out,
                "# Events are missing from {side}, which may show as differences"
            )?;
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
        self.table(
            layout,
            diff.changes.iter().map(cells),
            diff.changes.len(),
            out,
        )
    }

    fn write_calls(&self, diff: &CallDiff, out: &mut impl Write) -> io::Result<()> {
        if diff.divergences.count() == 0 {
            writeln!(
                out,
                "# Both runs made the same calls on the same paths, with the same errors"
            )?;
        } else {
            writeln!(
                out,
                "# Calls that ended differently, or that only one run made"
            )?;
            let titles = ["In A", "In B", "Call", "Path"].map(|title| (title, Align::Left));
            let cells = |it: Divergence| {
                let mut path = Vec::new();
                escape::text(&mut path, it.path);
                let [before, after] = it.outcomes.each_ref().map(outcomes_text);
                vec![
                    before,
                    after,
                    it.name.into(),
                    String::from_utf8_lossy(&path).into(),
                ]
            };
            let rows = diff.divergences.iter().map(cells);
            self.table(Layout::new(titles), rows, diff.divergences.count(), out)?;
        }
        writeln!(out, "\n# Calls by name")?;
        let figures = [
            "Calls A", "Calls B", "Errors A", "Errors B", "Time A", "Time B", "Change",
        ];
        let titles = figures.map(|title| (title, Align::Right)).into_iter();
        let cells = |it: &CallChange| {
            let counts = it
                .calls
                .into_iter()
                .chain(it.errors)
                .map(|it| it.to_string());
            let times = it
                .nanos
                .map(time)
                .into_iter()
                .chain([signed(it.nanos, time)]);
            counts.chain(times).chain([it.name.into()]).collect()
        };
        let layout = Layout::new(titles.chain([("Call", Align::Left)]));
        self.table(
            layout,
            diff.changes.iter().map(cells),
            diff.changes.len(),
            out,
        )
    }

    fn table(
        &self,
        layout: Layout,
        rows: impl Iterator<Item = Vec<String>>,
        count: usize,
        out: &mut impl Write,
    ) -> io::Result<()> {
        let rows: Vec<_> = rows.take(self.most_rows).collect();
        layout.write(&rows, out)?;
        match count - rows.len() {
            0 => Ok(()),
            more => writeln!(out, "# and {more} more: see --limit"),
        }
    }

    pub fn write_json(&self, mut out: impl Write) -> io::Result<()> {
        let profile = self.profiles.as_ref().map(|diff| {
            let rows = diff.changes.iter().take(self.most_rows).map(|change| {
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
            let calls = diff.changes.iter().take(self.most_rows).map(|it| {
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
            // There may be millions of differences, so write them one at a time.
            Some(diff) => {
                write!(out, "[")?;
                for (index, it) in diff.divergences.iter().take(self.most_rows).enumerate() {
                    let comma = if index == 0 { "" } else { "," };
                    write!(out, "{comma}{}", escape::json(&divergence_json(&it)))?;
                }
                write!(out, "]")?;
            }
            None => write!(out, "null")?,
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

fn divergence_json(divergence: &Divergence) -> Value {
    let [a, b] = divergence.outcomes.each_ref().map(|outcomes| {
        let outcome = |(errno, count): (&Option<u16>, _)| {
            json!({"errno": errno.map(errno_name), "count": count})
        };
        outcomes.iter().map(outcome).collect::<Value>()
    });
    let path = Some(divergence.path).filter(|path| !path.is_empty());
    let path = path.map(String::from_utf8_lossy);
    let mut object = json!({"name": divergence.name, "path": path, "a": a, "b": b});
    if str::from_utf8(divergence.path).is_err() {
        object["path_b64"] = BASE64_STANDARD.encode(divergence.path).into();
    }
    object
}

fn errno_name(number: u16) -> String {
    Errno(number)
        .name()
        .map_or_else(|| number.to_string(), str::to_owned)
}

fn outcomes_text(outcomes: &Outcomes) -> String {
    let words = outcomes.iter().map(|(errno, &count)| {
        let word = errno.map_or("ok".into(), errno_name);
        if count == 1 {
            word
        } else {
            format!("{word} ×{count}")
        }
    });
    let words: Vec<_> = words.collect();
    if words.is_empty() {
        "-".into()
    } else {
        words.join(", ")
    }
}

fn signed([before, after]: [u64; 2], show: impl Fn(u64) -> String) -> String {
    match after.cmp(&before) {
        std::cmp::Ordering::Equal => "0".into(),
        std::cmp::Ordering::Greater => format!("+{}", show(after - before)),
        std::cmp::Ordering::Less => format!("-{}", show(before - after)),
    }
}
