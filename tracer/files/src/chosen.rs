//! `--event`: the samples of one event, from a file that has several.

use anyhow::Result;
use rtrace_ebpf::record::{kind, sample_flag};

use rtrace_model::{Nanos, Record, RecordSink, failure::Failure};

/// The index in `names` of the event that `wanted` selects.
pub fn choose(names: &[String], wanted: &str) -> Result<u16, Failure> {
    // The name may be given without its modifiers, as `cycles` for `cycles:P`.
    let is_modified = |name: &String| {
        name.strip_prefix(wanted)
            .is_some_and(|rest| rest.starts_with([':', '/']))
    };
    let first = |matches: &dyn Fn(&String) -> bool| names.iter().position(matches);
    let found = first(&|name| name == wanted)
        .or(first(&is_modified))
        .or(first(&|name| name.starts_with(wanted)).filter(|_| names.len() == 1));
    let remedy = if names.is_empty() {
        "no --event".into()
    } else {
        names.join(" or ")
    };
    found
        .map(|place| place as u16)
        .ok_or_else(|| Failure::usage(format!("it has no event {wanted}")).remedy(remedy))
}

/// A sink that keeps only the chosen event's samples, and renumbers them as event 0.
pub struct ChosenSamples<S> {
    pub chosen: Option<u16>,
    pub next: S,
}

impl<S: RecordSink> RecordSink for ChosenSamples<S> {
    #[inline]
    fn record(&mut self, record: &Record<'_>) -> Result<()> {
        let Some(chosen) = self.chosen.filter(|_| record.header.kind == kind::SAMPLE) else {
            return self.next.record(record);
        };
        let mut first = *record;
        first.header.flags &= !sample_flag::EVENT;
        match record.header.flags & sample_flag::EVENT == chosen {
            true => self.next.record(&first),
            false => Ok(()),
        }
    }

    fn pause(&mut self, now: Nanos) -> Result<()> {
        self.next.pause(now)
    }

    fn finish(&mut self, now: Nanos) -> Result<()> {
        self.next.finish(now)
    }
}

/// A sink that discards everything, for a pass that only finds the time of a file's last record.
pub struct DiscardingSink;

impl RecordSink for DiscardingSink {
    fn record(&mut self, _: &Record<'_>) -> Result<()> {
        Ok(())
    }

    fn pause(&mut self, _: Nanos) -> Result<()> {
        Ok(())
    }

    fn finish(&mut self, _: Nanos) -> Result<()> {
        Ok(())
    }
}
