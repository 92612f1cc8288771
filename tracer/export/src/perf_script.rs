//! Prints samples in the format of `perf script`, for tools that parse its output.

use std::io::Write;

use anyhow::Result;

use rtrace_model::{
    Event, EventSink, Frame, Kind, Nanos, Probe, Sample, Stack, Task, failure::printable,
};

/// The fields that `-F` can select, under perf's names.
const FIELDS: [&str; 13] = [
    "comm", "tid", "time", "period", "event", "trace", "ip", "sym", "symoff", "dso", "pid", "cpu",
    "srcline",
];
const UNSUPPORTED_PERF_FIELDS: &str = "addr bpf-output brstack brstackinsn brstackinsnlen brstackoff brstacksym callindent code_page_size data_page_size data_src \
    flags ins_lat insn insnlen ipc iregs machine_pid metric misc phys_addr srccode synth tod uregs vcpu weight";

/// A set of fields, with one bit for each of [`FIELDS`].
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct ScriptFields(u16);

impl ScriptFields {
    /// The default fields: those before `pid` in [`FIELDS`].
    const DEFAULT: Self = Self((1 << 10) - 1);
    /// The fields of an export: the default ones plus `pid`, without `trace`.
    pub const EXPORTED: Self = Self(((1 << 11) - 1) & !(1 << 5));

    /// Parses a list of fields, or a list of changes to the default, such as `+pid,-period`.
    pub fn parse(list: &str) -> Result<Self, String> {
        let is_change = list.starts_with(['+', '-']);
        let mut fields = if is_change { Self::DEFAULT.0 } else { 0 };
        for word in list.split(',').filter(|word| !word.is_empty()) {
            let name = word.trim_start_matches(['+', '-']);
            let Some(place) = FIELDS.iter().position(|it| *it == name) else {
                let is_perfs =
                    name.contains(':') || UNSUPPORTED_PERF_FIELDS.split(' ').any(|it| it == name);
                let cause = if is_perfs {
                    format!("perf's {name} is not supported")
                } else {
                    format!("there is no field {name}")
                };
                return Err(format!("{cause}; try: {}", FIELDS.join(", ")));
            };
            if is_change != (name != word) {
                return Err(
                    "use + or - on every field or on none; try: +pid,-period or comm,tid".into(),
                );
            }
            fields = if word.starts_with('-') {
                fields & !(1 << place)
            } else {
                fields | 1 << place
            };
        }
        Ok(Self(fields))
    }

    pub fn has(self, name: &str) -> bool {
        FIELDS
            .iter()
            .position(|it| *it == name)
            .is_some_and(|place| self.0 >> place & 1 != 0)
    }
}

pub struct PerfScript<W> {
    fields: ScriptFields,
    /// Whether to print each sample's stack. If not, a sample takes one line.
    has_stacks: bool,
    /// The time and formatted fields of the last tracepoint hit, kept for the sample that follows
    /// it.
    hit: Option<(Nanos, String)>,
    out: W,
}

impl<W: Write> PerfScript<W> {
    pub fn new(fields: ScriptFields, has_stacks: bool, out: W) -> Self {
        Self {
            fields,
            has_stacks,
            hit: None,
            out,
        }
    }

    fn frame(&mut self, address: u64, frame: &Frame) -> Result<()> {
        let (out, has) = (&mut self.out, |name| self.fields.has(name));
        write!(out, "{address:16x}")?;
        if has("sym") {
            write!(
                out,
                " {}",
                printable(frame.symbol.as_deref().unwrap_or("[unknown]"))
            )?;
            if let (Some(_), Some(code), true) = (&frame.symbol, &frame.symbol_range, has("symoff"))
            {
                write!(out, "+{:#x}", frame.offset.wrapping_sub(code.start))?;
            }
        }
        if has("dso") {
            let module = match &frame.module {
                _ if frame.is_folded() => "inlined".into(),
                Some(module) if module.name == "[kernel]" => "[kernel.kallsyms]".into(),
                Some(module) => printable(&module.path.to_string_lossy()),
                None => "[unknown]".into(),
            };
            write!(out, " ({module})")?;
        }
        if let (Some(file), Some(line), true) = (&frame.file, frame.line, has("srcline")) {
            write!(
                out,
                "\n  {}:{line}",
                printable(file.rsplit('/').next().unwrap_or(file))
            )?;
        }
        Ok(writeln!(out)?)
    }

    fn heading(&mut self, time: Nanos, task: &Task, sample: &Sample<'_>) -> Result<()> {
        let (out, has) = (&mut self.out, |name| self.fields.has(name));
        if has("comm") {
            let comm = Some(printable(&String::from_utf8_lossy(task.comm.bytes())))
                .filter(|it| !it.is_empty());
            let width = if self.has_stacks && has("ip") { 0 } else { 16 };
            write!(
                out,
                "{:>width$} ",
                comm.unwrap_or_else(|| format!(":{}", task.tid))
            )?;
        }
        match (has("pid"), has("tid")) {
            (true, true) => write!(out, "{:5}/{:<5} ", task.pid, task.tid)?,
            (true, false) => write!(out, "{:5} ", task.pid)?,
            (false, true) => write!(out, "{:5} ", task.tid)?,
            (false, false) => {}
        }
        let micros = time.0 / 1000;
        let trace = self.hit.take().filter(|hit| hit.0 == time);
        let parts = [
            ("cpu", format!("[{:03}] ", sample.cpu)),
            (
                "time",
                format!("{:5}.{:06}: ", micros / 1_000_000, micros % 1_000_000),
            ),
            ("period", format!("{:10} ", sample.period)),
            ("event", format!("{}: ", printable(sample.event))),
            ("trace", trace.map(|hit| hit.1).unwrap_or_default()),
        ];
        Ok(parts
            .iter()
            .filter(|part| has(part.0))
            .try_for_each(|part| out.write_all(part.1.as_bytes()))?)
    }
}

fn trace(probe: &Probe) -> String {
    let field = |it: &rtrace_model::ProbeField| {
        format!(
            "{}={}",
            it.name,
            String::from_utf8_lossy(&probe.text[it.value.clone()])
        )
    };
    printable(&Vec::from_iter(probe.fields.iter().map(field)).join(" "))
}

impl<W: Write> EventSink for PerfScript<W> {
    fn event(&mut self, event: &Event<'_>) -> Result<()> {
        if let Kind::Probe(probe) = event.kind {
            self.hit = Some((event.ended, trace(probe)));
        }
        let (Kind::Sample(sample), Some(task)) = (event.kind, event.task) else {
            return Ok(());
        };
        self.heading(event.ended, task, &sample)?;
        let frames = event.stack.map_or(&[][..], Stack::frames);
        if self.fields.has("ip") && !self.has_stacks {
            write!(self.out, " ")?;
            let leaf = frames.iter().find(|frame| !frame.is_folded());
            return self.frame(sample.ip, leaf.map_or(&Frame::default(), |frame| frame));
        }
        writeln!(self.out)?;
        if self.fields.has("ip") {
            for frame in frames {
                write!(self.out, "\t")?;
                self.frame(frame.offset, frame)?;
            }
            writeln!(self.out)?;
        }
        Ok(())
    }

    fn finish(&mut self, _now: Nanos, _wall: Nanos) -> Result<()> {
        Ok(self.out.flush()?)
    }
}
