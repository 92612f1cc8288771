//! Plans the probes for a function's calls: where they go, and which values they read.

use std::{ops::Range, sync::Arc};

use rtrace_ebpf::uprobe::{ARGUMENTS, UprobeSpec, ValueSource, role};

use super::{
    file::{ProbedFile, string_limit},
    libc_calls,
    refusal::RefusedProbe,
    registers,
    sites::SiteRequirements,
};
use rtrace_capture::ebpf::UprobePlan;
use rtrace_model::{FunctionFormat, Signature, ValueType};

impl ProbedFile {
    pub(crate) fn plan_calls(
        &self,
        name: &Arc<str>,
        code: Range<u64>,
        most_bytes: usize,
    ) -> Result<UprobePlan, RefusedProbe> {
        let (mut arguments, result) = self.signature(name, code.start);
        arguments.truncate(ARGUMENTS);
        let shown = arguments
            .iter()
            .filter(|(_, kind)| *kind != ValueType::Hidden);
        let needs = SiteRequirements {
            registers: registers::first_arguments(shown.count(), self.conventions),
            exits: true,
        };
        let sites = self
            .code()
            .function_sites(code, needs)
            .map_err(|hazard| RefusedProbe::new(name, hazard))?;
        for (_, kind) in &mut arguments {
            if sites.is_after_store && *kind == ValueType::String {
                *kind = ValueType::Pointer;
            }
        }
        let limit = string_limit(most_bytes);
        let typed = |source: ValueSource, kind| ValueSource {
            string_limit: if matches!(kind, ValueType::String | ValueType::PerhapsString) {
                limit
            } else {
                0
            },
            ..source
        };
        let mut spec = UprobeSpec {
            loops: sites.loops.into(),
            ..UprobeSpec::default()
        };
        let in_registers = spec
            .values
            .iter_mut()
            .zip(&arguments)
            .filter(|(_, (_, kind))| *kind != ValueType::Hidden);
        for (index, (source, (_, kind))) in in_registers.enumerate() {
            *source = typed(registers::argument(index, self.conventions), *kind);
        }
        spec.values[ARGUMENTS] = typed(
            registers::named(registers::RESULT).unwrap_or_default(),
            result,
        );
        let tasks = self.conventions.tasks.as_ref();
        spec.goroutine = tasks
            .filter(|it| (it.runs_on_task)(name))
            .and_then(|it| registers::named(registers::native(it.register)))
            .unwrap_or_default();
        let points = sites.exits.into_iter().chain([(sites.entry, role::ENTRY)]);
        Ok(UprobePlan {
            format: FunctionFormat {
                name: name.clone(),
                module: self.name.clone(),
                arguments,
                result,
                string_limit: limit,
            },
            spec,
            parts: sites.parts,
            points: points
                .filter_map(|(address, role)| self.point(address, role))
                .collect(),
        })
    }

    fn signature(&self, name: &str, address: u64) -> Signature {
        // A clone that the compiler has specialised may lack some of the declared arguments.
        let is_as_declared = self.conventions.follows_c_abi
            && ![".constprop", ".isra"]
                .iter()
                .any(|mark| name.contains(mark));
        let is_libc = ["libc.so", "libc-", "ld-musl"]
            .iter()
            .any(|start| self.name.starts_with(start));
        let from_table = || libc_calls::signature(name);
        let from_dwarf = || self.dwarf()?.signature(address);
        let declared = is_as_declared.then(|| {
            if is_libc {
                from_table().or_else(from_dwarf)
            } else {
                from_dwarf().or_else(from_table)
            }
        });
        declared.flatten().unwrap_or_else(|| {
            let names = registers::native(self.conventions.arguments).iter().take(6);
            (
                names.map(|name| ((*name).into(), ValueType::Raw)).collect(),
                ValueType::Raw,
            )
        })
    }
}
