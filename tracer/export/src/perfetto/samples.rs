//! Samples, as Perfetto's own profiler writes them, so that a selected area has a flame graph.

use std::{io::Write, sync::Arc};

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::{
    messages::{
        Callstack, Interned, InternedFrame, InternedString, Mapping, Packet, PacketDefaults,
        PerfSample, SampleDefaults, Timebase,
    },
    packets::Packets,
};
use rtrace_analysis::identity::Functions;
use rtrace_format::mark::Mark;
use rtrace_model::{Event, Module, Nanos, Run, Sample, Stack, StackId, Task, failure::printable};

/// The most samples that wait to be written.
const MOST_WAITING: usize = 1 << 18;
/// The values of a sample's `cpu_mode`.
const KERNEL: u32 = 1;
const USER: u32 = 2;

/// Samples wait to be written, because a function's label depends on the others of that name.
#[derive(Default)]
pub struct Samples {
    /// The samples of the first event.
    waiting: Vec<(Nanos, PerfSample, Stack)>,
    /// The samples of other events, each with its track. They are only instants, since a flame
    /// graph would add them to the first event's.
    instants: Vec<(u64, Mark, Stack)>,
    /// The sum of the periods on each CPU, which Perfetto draws as a counter.
    totals: FxHashMap<u32, u64>,
    callstacks: FxHashMap<StackId, u64>,
    frames: FxHashMap<(String, u64), u64>,
    mappings: FxHashMap<Option<Arc<Module>>, u64>,
}

/// The defaults that name the sampled event.
pub fn defaults(run: &Run) -> Option<PacketDefaults> {
    let name = printable(run.sampled.first()?);
    let timebase = Some(Timebase { name });
    let samples = Some(SampleDefaults { timebase });
    Some(PacketDefaults { samples })
}

impl Samples {
    pub fn add(
        &mut self,
        (task, track): (&Task, u64),
        (event, sample): (&Event<'_>, Sample<'_>),
        mark: Mark,
        out: &mut Packets<impl Write>,
    ) -> Result<()> {
        let stack = event.stack.cloned();
        let stack = stack.unwrap_or_else(|| Stack::new([], None));
        if sample.source == 0 {
            let total = self.totals.entry(sample.cpu).or_default();
            *total = total.saturating_add(sample.period);
            let is_kernel = stack.frames().first().map(|it| it.kernel);
            let sample = PerfSample {
                cpu: Some(sample.cpu),
                pid: Some(task.pid.0),
                tid: Some(task.tid.0),
                callstack: 0,
                mode: is_kernel.map(|it| if it { KERNEL } else { USER }),
                total: *total,
            };
            self.waiting.push((event.ended, sample, stack));
        } else {
            self.instants.push((track, mark, stack));
        }
        if self.waiting.len() + self.instants.len() >= MOST_WAITING {
            self.write(out)?;
        }
        Ok(())
    }

    pub fn write(&mut self, out: &mut Packets<impl Write>) -> Result<()> {
        let waiting = std::mem::take(&mut self.waiting);
        let instants = std::mem::take(&mut self.instants);
        let stacks = waiting.iter().map(|it| &it.2);
        let stacks = stacks.chain(instants.iter().map(|it| &it.2));
        let distinct = FxHashMap::from_iter(stacks.map(|it| (it.id(), it.clone())));
        let functions = Functions::of_stacks(distinct.values());
        for (time, mut sample, stack) in waiting {
            let mut new = None;
            sample.callstack = match self.callstacks.get(&stack.id()) {
                Some(&known) => known,
                None => self.callstack(
                    &distinct[&stack.id()],
                    &functions,
                    new.insert(Interned::default()),
                ),
            };
            out.write(Packet {
                timestamp: Some(time.0),
                interned: new,
                sample: Some(sample),
                ..Packet::default()
            })?;
        }
        for (track, mut mark, stack) in instants {
            let leaf = distinct[&stack.id()].frames().first();
            if let Some(frame) = leaf {
                mark.name = printable(&functions.of(frame).label());
            }
            out.slice(track, mark, leaf.and(Some(&stack)), None)?;
        }
        Ok(())
    }

    /// Interns a stack, and adds to `new` what Perfetto does not have yet.
    fn callstack(&mut self, stack: &Stack, functions: &Functions, new: &mut Interned) -> u64 {
        let cut = stack.cut().map(|_| ("[truncated]".into(), &None));
        let known = stack.frames().iter().rev();
        let known = known.map(|it| (printable(&functions.of(it).label()), &it.module));
        let unknown = stack
            .frames()
            .is_empty()
            .then(|| ("[unknown]".into(), &None));
        let frames = cut.into_iter().chain(known).chain(unknown);
        let frames = Vec::from_iter(frames.map(|(name, module)| self.frame(name, module, new)));
        let number = self.callstacks.len() as u64 + 1;
        self.callstacks.insert(stack.id(), number);
        new.callstacks.push(Callstack { number, frames });
        number
    }

    fn frame(&mut self, name: String, module: &Option<Arc<Module>>, new: &mut Interned) -> u64 {
        let (mapping, number) = (self.mapping(module, new), self.frames.len() as u64 + 1);
        let entry = self.frames.entry((name, mapping));
        *entry.or_insert_with_key(|(name, _)| {
            let text = name.clone();
            new.functions.push(InternedString { number, text });
            new.frames.push(InternedFrame {
                number,
                function: number,
                mapping,
            });
            number
        })
    }

    fn mapping(&mut self, module: &Option<Arc<Module>>, new: &mut Interned) -> u64 {
        if let Some(&known) = self.mappings.get(module) {
            return known;
        }
        let number = self.mappings.len() as u64 + 1;
        self.mappings.insert(module.clone(), number);
        let path = module.as_ref().map(|it| it.path.to_string_lossy());
        // Perfetto puts a slash before each part.
        let text = printable(
            path.as_deref()
                .unwrap_or("[unknown]")
                .trim_start_matches('/'),
        );
        new.paths.push(InternedString { number, text });
        let path = vec![number];
        new.mappings.push(Mapping { number, path });
        number
    }
}
