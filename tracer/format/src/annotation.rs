//! A function's samples by source line and by instruction, as text or JSON.

use std::{
    io::{self, Write},
    path::Path,
    sync::Arc,
};

use anyhow::{Context, Result};
use rustc_hash::FxHashMap;
use serde_json::{Value, json};

use super::{
    disassembly::disassemble,
    table::{Align, Layout},
};
use rtrace_analysis::{
    annotate::{Function, Hit, SourceLine},
    profile::Weight,
};
use rtrace_model::failure::{Failure, describe, printable};
use rtrace_stacks::{Code, source_lines};

pub struct Annotation<'a> {
    function: &'a Function,
    steps: Vec<AnnotatedInstruction>,
    /// A warning that the machine code is unavailable, or may have changed since it was recorded.
    notice: Option<String>,
    sources: FxHashMap<Arc<str>, Vec<String>>,
}

struct AnnotatedInstruction {
    /// The link-time address, or the file offset if the binary is unavailable.
    address: u64,
    text: Option<String>,
    line: Option<SourceLine>,
    weight: Weight,
}

impl<'a> Annotation<'a> {
    /// Reads the machine code from `binary`, or by default from the path in the recording. If that
    /// fails, the annotation has only the sampled source lines and offsets.
    pub fn new(function: &'a Function, binary: Option<&Path>) -> Self {
        let (steps, notice) = match code(function, binary) {
            Ok(code) => {
                let doubt =
                    "the file has no build id, so it may have changed since it was recorded";
                let notice = code.unverified.then(|| doubt.to_owned());
                (instructions(function, code), notice)
            }
            Err(error) => {
                let step = |(&address, hit): (_, &Hit)| AnnotatedInstruction {
                    address,
                    text: None,
                    line: hit.line.clone(),
                    weight: hit.weight,
                };
                let notice = format!("no instructions: {}", describe(&error));
                (function.hits.iter().map(step).collect(), Some(notice))
            }
        };
        let mut sources = FxHashMap::default();
        for (file, _) in steps.iter().filter_map(|step| step.line.as_ref()) {
            sources
                .entry(file.clone())
                .or_insert_with(|| source_lines(file));
        }
        Self {
            function,
            steps,
            notice,
            sources,
        }
    }

    fn source(&self, (file, line): &SourceLine) -> Option<&str> {
        let text = self
            .sources
            .get(file)?
            .get((*line as usize).checked_sub(1)?)?;
        Some(text.trim())
    }

    fn figures(&self, weight: Weight) -> Vec<String> {
        match weight.count {
            0 => vec![String::new(); 2],
            count => vec![
                format!("{:.2}%", weight.percent_of(self.function.weight)),
                count.to_string(),
            ],
        }
    }

    /// Returns `file:line` without the directory, and the source text of that line.
    fn describe(&self, line: &SourceLine) -> [String; 2] {
        let name = line.0.rsplit('/').next().unwrap_or_default();
        let text = self.source(line).unwrap_or_default();
        [format!("{name}:{}", line.1), text.replace('\t', " ")]
    }

    /// Writes the annotation as text. `whole` is the total weight of the profile.
    pub fn write_text(&self, whole: Weight, mut out: impl Write) -> io::Result<()> {
        let function = self.function;
        let module = function.module.as_ref().map_or("[unknown]", |it| &it.name);
        let (count, share) = (function.weight.count, function.weight.percent_of(whole));
        let title = format!(
            "{} in {module}: {count} samples, {share:.2}% of all",
            function.identity.label_in_module()
        );
        for line in [&title].into_iter().chain(&self.notice) {
            writeln!(out, "# {}", printable(line))?;
        }
        let figures = [("Percent", Align::Right), ("Samples", Align::Right)];
        let lines = function.lines();
        if lines.iter().any(|(line, _)| line.is_some()) {
            let row = |(line, weight): &(Option<SourceLine>, Weight)| {
                let unknown = || ["[unknown]".into(), String::new()];
                let words = line
                    .as_ref()
                    .map_or_else(unknown, |line| self.describe(line));
                [self.figures(*weight), words.into()].concat()
            };
            let rows: Vec<_> = lines.iter().map(row).collect();
            let titles = figures
                .into_iter()
                .chain([("Line", Align::Left), ("Source", Align::Left)]);
            Layout::new(titles).write(&rows, &mut out)?;
        } else {
            writeln!(
                out,
                "# no source lines: it was recorded without debug information"
            )?;
        }
        writeln!(out)?;
        let (mut rows, mut last) = (Vec::new(), None);
        for step in &self.steps {
            if let Some(line) = step.line.as_ref().filter(|&line| last != Some(line)) {
                let comment = format!("// {}", self.describe(line).join("  "));
                rows.push([vec![String::new(); 3], vec![comment]].concat());
                last = Some(line);
            }
            let words = [
                format!("{:x}", step.address),
                step.text.clone().unwrap_or_default(),
            ];
            rows.push([self.figures(step.weight), words.into()].concat());
        }
        let has_code = self.steps.iter().any(|step| step.text.is_some());
        let place = if has_code { "Address" } else { "Offset" };
        let titles = figures
            .into_iter()
            .chain([(place, Align::Right), ("Instruction", Align::Left)]);
        Layout::new(titles).write(&rows, &mut out)
    }

    pub fn json(&self) -> Value {
        let located = |line: &Option<SourceLine>, weight: Weight| {
            json!({
                "count": weight.count,
                "value": weight.value,
                "file": line.as_ref().map(|line| &*line.0),
                "line": line.as_ref().map(|line| line.1),
            })
        };
        let lines = self.function.lines().into_iter().map(|(line, weight)| {
            let mut object = located(&line, weight);
            object["source"] = line.and_then(|line| self.source(&line)).into();
            object
        });
        let steps = self.steps.iter().map(|step| {
            let mut object = located(&step.line, step.weight);
            object["addr"] = format!("{:#x}", step.address).into();
            object["text"] = step.text.as_deref().into();
            object
        });
        json!({
            "symbol": &*self.function.name,
            "module": self.function.module.as_ref().map(|module| &module.name),
            "file": self.function.identity.id.file.as_deref(),
            "first_line": self.function.identity.id.first_line,
            "place": self.function.identity.place,
            "count": self.function.weight.count,
            "value": self.function.weight.value,
            "notice": self.notice,
            "lines": lines.collect::<Value>(),
            "instructions": steps.collect::<Value>(),
        })
    }
}

fn code(function: &Function, binary: Option<&Path>) -> Result<Code> {
    let range = function
        .code
        .as_ref()
        .context("the function's extent is not known")?;
    if function.kernel {
        return Code::of_kernel(&function.name, range);
    }
    let module = function.module.as_ref().context("no file holds the code")?;
    Code::of_file(module, binary.unwrap_or(&module.path), range).map_err(|error| {
        let failure = Failure::new(describe(&error));
        failure.remedy("annotate --binary FILE").into()
    })
}

fn instructions(function: &Function, mut code: Code) -> Vec<AnnotatedInstruction> {
    let own = code.address..code.address.saturating_add(code.bytes.len() as u64);
    let mut steps = Vec::new();
    for mut instruction in disassemble(code.machine, &code.bytes, code.address) {
        let outside = instruction.target.filter(|target| !own.contains(target));
        let callee = outside.and_then(|target| code.frames_at(target));
        if let Some(name) = callee.and_then(|stack| stack.frames().last()?.symbol.clone()) {
            instruction.text += &format!(" <{name}>");
        }
        let here = code.frames_at(instruction.address);
        let here = here.as_ref().and_then(|stack| stack.frames().first());
        steps.push(AnnotatedInstruction {
            address: instruction.address,
            text: Some(instruction.text),
            line: here.and_then(|frame| frame.file.clone().zip(frame.line)),
            weight: Weight::default(),
        });
    }
    let start = function.code.as_ref().map_or(0, |range| range.start);
    for (offset, hit) in &function.hits {
        let address = code.address.wrapping_add(offset.wrapping_sub(start));
        let index = steps.partition_point(|step| step.address <= address);
        if let Some(step) = steps.get_mut(index.saturating_sub(1)) {
            step.weight += hit.weight;
            step.line = hit.line.clone().or(step.line.take());
        }
    }
    steps
}
