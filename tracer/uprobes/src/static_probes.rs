//! USDT (static) probes, which a program lists in its `.note.stapsdt` section.

use std::sync::Arc;

use object::{LittleEndian as LE, elf::FileHeader64, read::elf::NoteIterator};
use rtrace_ebpf::uprobe::{ARGUMENTS, UprobeSpec, ValueSource, role, source};

use super::{
    file::{ProbedFile, string_limit},
    refusal::{RefusalCause, RefusedProbe},
    registers,
    sites::Hazard,
};
use rtrace_capture::ebpf::UprobePlan;
use rtrace_model::{FunctionFormat, ValueType};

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
        let (mut spec, mut arguments, limit) =
            (UprobeSpec::default(), Vec::new(), string_limit(most_bytes));
        let operands = probe.arguments.replace(", ", ",");
        for (index, operand) in operands.split_whitespace().take(ARGUMENTS).enumerate() {
            let (source, kind) =
                argument(operand).unwrap_or((ValueSource::default(), ValueType::Hidden));
            spec.values[index] = ValueSource {
                string_limit: if kind == ValueType::PerhapsString {
                    limit
                } else {
                    0
                },
                ..source
            };
            arguments.push((format!("arg{index}").into(), kind));
        }
        let format = FunctionFormat {
            name: probe.name.clone(),
            module: self.name.clone(),
            arguments,
            result: ValueType::Void,
            string_limit: limit,
        };
        Ok(UprobePlan {
            format,
            spec,
            parts: 1,
            points: vec![point],
        })
    }
}

/// Parses an argument such as `-4@%edi`, `8@-16(%rbp)` or `4@$5`; on arm64, `-4@x0`, `8@[sp,16]` or
/// `4@5`.
fn argument(text: &str) -> Option<(ValueSource, ValueType)> {
    let (size, operand) = text.split_once('@')?;
    let size: i8 = size
        .parse()
        .ok()
        .filter(|size: &i8| matches!(size.unsigned_abs(), 1 | 2 | 4 | 8))?;
    let in_memory = |register: &str, displacement: &str| {
        let displacement = if displacement.is_empty() {
            0
        } else {
            displacement.parse().ok()?
        };
        Some(ValueSource {
            displacement,
            source: source::MEMORY,
            width: size.unsigned_abs(),
            ..registers::named(register)?
        })
    };
    let source = if let Some((displacement, register)) =
        operand.strip_suffix(')').and_then(|it| it.split_once("(%"))
    {
        in_memory(register, displacement)?
    } else if let Some(inside) = operand
        .strip_prefix('[')
        .and_then(|it| it.strip_suffix(']'))
    {
        let (register, displacement) = inside.split_once(',').unwrap_or((inside, ""));
        in_memory(register, displacement)?
    } else if let Ok(number) = operand.trim_start_matches('$').parse() {
        registers::constant(number)
    } else {
        registers::named(operand.trim_start_matches('%'))?
    };
    // The note has no types, and any unsigned 8-byte value may be a pointer to a string.
    Some((
        source,
        match size {
            ..0 => ValueType::Signed(size.unsigned_abs()),
            8 => ValueType::PerhapsString,
            _ => ValueType::Unsigned(size.unsigned_abs()),
        },
    ))
}
