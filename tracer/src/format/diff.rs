//! The differences between two runs, as text or as one JSON document.

use std::io::{self, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::{
    amount::{amount, headline, time},
    report::{cell, key_members, title},
    table::{Align, Layout},
    value::escape,
};
use crate::{
    analysis::{
        call_graph::GroupKey,
        diff::{Change, DiffTotals, Divergence, Outcomes},
        profile::Profile,
    },
    failure::printable,
    model::Errno,
};

pub struct Diff<'a> {
    pub profiles: Option<ProfileDiff<'a>>,
    pub calls: Option<CallDiff<'a>>,
    /// How many rows each table may have.
    pub most_rows: usize,
}

pub struct ProfileDiff<'a> {
    pub profiles: [&'a Profile; 2],
    pub columns: &'a [GroupKey],
    pub changes: Vec<Change>,
    /// What the first profile was multiplied by.
    pub scale: f64,
}

pub struct CallDiff<'a> {
    pub changes: Vec<(&'a str, [DiffTotals; 2])>,
    pub divergences: Vec<Divergence<'a>>,
}

impl Diff<'_> {
    pub fn write_text(&self, mut out: impl Write) -> io::Result<()> {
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
        let cells = |change: &Change| {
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
        self.table(layout, &diff.changes, cells, out)
    }

    fn write_calls(&self, diff: &CallDiff, out: &mut impl Write) -> io::Result<()> {
        if diff.divergences.is_empty() {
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
            let cells = |it: &Divergence| {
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
            self.table(Layout::new(titles), &diff.divergences, cells, out)?;
        }
        writeln!(out, "\n# Calls by name")?;
        let figures = [
            "Calls A", "Calls B", "Errors A", "Errors B", "Time A", "Time B", "Change",
        ];
        let titles = figures.map(|title| (title, Align::Right)).into_iter();
        let cells = |&(name, [a, b]): &(&str, [DiffTotals; 2])| {
            let counts = [a.calls, b.calls, a.errors, b.errors].map(|it| it.to_string());
            let times = [
                time(a.nanos),
                time(b.nanos),
                signed([a.nanos, b.nanos], time),
            ];
            counts
                .into_iter()
                .chain(times)
                .chain([name.into()])
                .collect()
        };
        let layout = Layout::new(titles.chain([("Call", Align::Left)]));
        self.table(layout, &diff.changes, cells, out)
    }

    fn table<T>(
        &self,
        layout: Layout,
        items: &[T],
        cells: impl Fn(&T) -> Vec<String>,
        out: &mut impl Write,
    ) -> io::Result<()> {
        let rows: Vec<_> = items.iter().take(self.most_rows).map(cells).collect();
        layout.write(&rows, out)?;
        match items.len() - rows.len() {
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
            let calls = diff
                .changes
                .iter()
                .take(self.most_rows)
                .map(|(name, pair)| {
                    json!({
                        "name": name,
                        "calls": pair.map(|it| it.calls),
                        "errors": pair.map(|it| it.errors),
                        "wall_ns": pair.map(|it| it.nanos),
                    })
                });
            calls.collect::<Value>()
        });
        let divergences = self.calls.as_ref().map(|diff| {
            let shown = diff.divergences.iter().take(self.most_rows);
            shown.map(divergence_json).collect::<Value>()
        });
        let whole = json!({"profile": profile, "calls": calls, "differences": divergences});
        writeln!(out, "{whole}")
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
