//! Samples as `perf script -F +pid` prints them, for the tools that read that.

use std::io::Write;

use anyhow::Result;

use crate::{
    failure::printable,
    model::{Event, EventSink, Frame, Kind, Nanos, Stack},
};

pub struct PerfScript<W>(pub W);

impl<W: Write> PerfScript<W> {
    fn frame(&mut self, frame: &Frame) -> Result<()> {
        let symbol = printable(frame.symbol.as_deref().unwrap_or("[unknown]"));
        write!(self.0, "\t{:16x} {symbol}", frame.offset)?;
        if let (Some(_), Some(code)) = (&frame.symbol, &frame.symbol_range) {
            write!(self.0, "+{:#x}", frame.offset.wrapping_sub(code.start))?;
        }
        let module = match &frame.module {
            _ if frame.is_folded() => "inlined".into(),
            Some(module) if module.name == "[kernel]" => "[kernel.kallsyms]".into(),
            Some(module) => printable(&module.path.to_string_lossy()),
            None => "[unknown]".into(),
        };
        Ok(writeln!(self.0, " ({module})")?)
    }
}

impl<W: Write> EventSink for PerfScript<W> {
    fn event(&mut self, event: &Event<'_>) -> Result<()> {
        let (Kind::Sample(sample), Some(task)) = (event.kind, event.task) else {
            return Ok(());
        };
        let comm = printable(&String::from_utf8_lossy(task.comm.bytes()));
        let comm = if comm.is_empty() {
            format!(":{}", task.tid)
        } else {
            comm
        };
        let micros = event.ended.0 / 1000;
        writeln!(
            self.0,
            "{comm} {:5}/{:<5} {:5}.{:06}: {:10} {}: ",
            task.pid,
            task.tid,
            micros / 1_000_000,
            micros % 1_000_000,
            sample.period,
            printable(sample.event),
        )?;
        for frame in event.stack.map_or(&[][..], Stack::frames) {
            self.frame(frame)?;
        }
        Ok(writeln!(self.0)?)
    }

    fn finish(&mut self, _now: Nanos, _wall: Nanos) -> Result<()> {
        Ok(self.0.flush()?)
    }
}
