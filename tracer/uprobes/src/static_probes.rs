//! USDT (static) probes, which a program lists in its `.note.stapsdt` section.

use std::sync::Arc;

use object::{LittleEndian as LE, elf::FileHeader64, read::elf::NoteIterator};
use rtrace_ebpf::uprobe::role;

use super::{
    arguments::{Operands, Value, describe},
    file::ProbedFile,
    refusal::{RefusalCause, RefusedProbe},
    sites::{Hazard, Machine},
};
use rtrace_capture::ebpf::UprobePlan;

pub struct StaticProbe {
    /// `provider:name`
    pub name: Arc<str>,
    address: u64,
    semaphore: u64,
    /// The arguments, separated by spaces. Each is a size, an `@` and an operand in assembler
    /// syntax.
    arguments: String,
}

impl ProbedFile {
    pub fn static_probes(&self) -> Vec<StaticProbe> {
        let bytes = self.elf.read(".note.stapsdt").unwrap_or_default();
        let Ok(mut notes) = NoteIterator::<FileHeader64<LE>>::new(LE, 4, &bytes) else {
            return Vec::new();
        };
        let parse = |note: &[u8]| {
            let (addresses, texts) = note.split_first_chunk::<24>()?;
            let [address, base, semaphore]: [u64; 3] = zerocopy::transmute!(*addresses);
            // Prelinking moves a file without updating its notes. `.stapsdt.base` shows by how
            // much.
            let shift = self
                .elf
                .section(".stapsdt.base")
                .map_or(0, |it| it.address.wrapping_sub(base));
            let mut texts = texts.split(|byte| *byte == 0).map(String::from_utf8_lossy);
            Some(StaticProbe {
                name: format!("{}:{}", texts.next()?, texts.next()?).into(),
                address: address.wrapping_add(shift),
                semaphore: if semaphore == 0 {
                    0
                } else {
                    semaphore.wrapping_add(shift)
                },
                arguments: texts.next()?.into(),
            })
        };
        std::iter::from_fn(|| notes.next().ok()?)
            .filter_map(|note| parse(note.desc()))
            .collect()
    }

    pub(crate) fn plan_static_probe(
        &self,
        probe: &StaticProbe,
        most_bytes: usize,
    ) -> Result<UprobePlan, RefusedProbe> {
        let code = self.code();
        let mut point = code
            .check_static_probe(probe.address)
            .and_then(|()| {
                self.point(probe.address, role::STATIC)
                    .ok_or(Hazard::NotCode)
            })
            .map_err(|hazard| RefusedProbe::new(&probe.name, hazard))?;
        if probe.semaphore != 0 {
            point.semaphore = self
                .elf
                .segments
                .offset(probe.semaphore)
                .filter(|offset| offset.is_multiple_of(2) && code.is_writable(probe.semaphore))
                .and_then(|it| it.try_into().ok())
                .ok_or_else(|| RefusedProbe::new(&probe.name, RefusalCause::Semaphore))?;
        }
        let operands = Operands {
            machine: Machine::of(&self.elf),
            probed: probe.address,
            symbol: &|name| self.named_symbols().value(name),
        };
        let values = operands.parse(&probe.arguments).into_iter().enumerate();
        let arguments = values.map(|(index, value)| (format!("arg{index}").into(), value));
        let (format, spec) = describe(
            &probe.name,
            &self.name,
            arguments.collect(),
            Value::void(),
            most_bytes,
        );
        Ok(UprobePlan {
            format,
            spec,
            parts: 1,
            points: vec![point],
        })
    }
}
