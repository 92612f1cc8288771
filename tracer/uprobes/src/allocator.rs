//! The allocator functions that `--heap` probes, and the meaning of their arguments.

use std::sync::Arc;

use rtrace_ebpf::uprobe::{
    UprobeSpec,
    heap::{COUNT, FREED, MAP_FLAGS, PROTECTION, SIZE, STORED_AT},
    role,
};
use rustc_hash::FxHashSet;

use super::{
    file::ProbedFile,
    refusal::RefusedProbe,
    registers::{argument, constant, first_arguments},
    sites::SiteRequirements,
};
use rtrace_capture::ebpf::UprobePlan;
use rtrace_model::{FunctionFormat, ValueType};
use rtrace_stacks::{
    elf::look_up,
    runtimes::{self, CodeConventions},
};

const UNUSED: usize = usize::MAX;

/// Function names, and the meaning of each argument. A `*` matches the rest of a mangled name.
///
/// The C++ library's own `operator new` calls `malloc`, so `new` needs a probe only where an
/// allocator replaces it.
const ALLOCATOR_FUNCTIONS: &[(&str, &[usize])] = &[
    ("malloc valloc pvalloc mallocx _Znwm* _Znam*", &[SIZE]),
    ("calloc", &[COUNT, SIZE]),
    ("realloc rallocx", &[FREED, SIZE]),
    ("memalign aligned_alloc", &[UNUSED, SIZE]),
    ("posix_memalign", &[STORED_AT, UNUSED, SIZE]),
    (
        "free free_sized free_aligned_sized dallocx sdallocx _ZdlPv* _ZdaPv*",
        &[FREED],
    ),
];
const MAPPING_FUNCTIONS: &[(&str, &[usize])] = &[
    ("mmap mmap64", &[UNUSED, SIZE, PROTECTION, MAP_FLAGS]),
    ("munmap", &[FREED]),
    ("mremap", &[FREED, UNUSED, SIZE]),
];

impl ProbedFile {
    /// The probes for this file's allocator, or none if it does not define `malloc`. If a function
    /// that frees cannot be probed, only the refusals are returned, since freed blocks would look
    /// like leaks.
    pub(crate) fn plan_allocator(&self) -> Vec<Result<UprobePlan, RefusedProbe>> {
        // The dynamic linker has a minimal `malloc` of its own, used only during start-up.
        if self.name.starts_with("ld-linux") || look_up(&self.elf, "malloc").is_none() {
            return Vec::new();
        }
        let is_named = |names: &str, name: &[u8]| {
            names.split(' ').any(|it| {
                it.strip_suffix('*').map_or(it.as_bytes() == name, |start| {
                    name.starts_with(start.as_bytes())
                        && !name.contains(&b'.')
                        && !name.ends_with(b"Pv")
                        || name == start.as_bytes()
                })
            })
        };
        let (mut seen, mut found) = (FxHashSet::default(), Vec::new());
        for (name, code, is_ifunc) in self.symbols().functions() {
            let mut tables = [
                (ALLOCATOR_FUNCTIONS, role::ALLOCATE),
                (MAPPING_FUNCTIONS, role::MAP),
            ]
            .into_iter();
            let kind = tables.find_map(|(table, role)| {
                Some((
                    table.iter().find(|(names, _)| is_named(names, name))?.1,
                    role,
                ))
            });
            if let Some((meanings, role)) = kind.filter(|_| !is_ifunc && seen.insert(code.start)) {
                found.push((
                    Arc::from(String::from_utf8_lossy(name)),
                    code,
                    meanings,
                    role,
                ));
            }
        }
        // Functions can share a `ret`. Its probe ends whichever call is in progress, so one is
        // enough.
        let mut returns = FxHashSet::default();
        let mut misses_frees = false;
        let plan = |(name, code, meanings, role): (Arc<str>, _, &[usize], u16)| {
            let needs = SiteRequirements {
                registers: first_arguments(meanings.len(), &CodeConventions::C),
                exits: meanings.contains(&SIZE),
            };
            let sites = self.code().function_sites(code, needs).map_err(|hazard| {
                misses_frees |= meanings.contains(&FREED);
                RefusedProbe::new(&name, hazard)
            })?;
            let mut spec = UprobeSpec::default();
            spec.values[COUNT] = constant(1);
            spec.values[MAP_FLAGS] = constant(libc::MAP_ANONYMOUS.into());
            spec.values[PROTECTION] = constant(libc::PROT_READ.into());
            for (index, meaning) in meanings
                .iter()
                .enumerate()
                .filter(|(_, meaning)| **meaning != UNUSED)
            {
                spec.values[*meaning] = argument(index, &CodeConventions::C);
            }
            let ends = sites
                .exits
                .into_iter()
                .filter_map(|(address, role)| match role {
                    role::RETURN => Some((address, role::ALLOCATED)),
                    role::TAIL_CALL if meanings.contains(&COUNT) => Some((address, role::ZEROING)),
                    _ => None,
                });
            let points = ends
                .filter(|end| returns.insert(end.0))
                .chain([(sites.entry, role)]);
            Ok(UprobePlan {
                format: FunctionFormat {
                    name,
                    module: self.name.clone(),
                    arguments: Vec::new(),
                    result: ValueType::Void,
                    string_limit: 0,
                },
                spec,
                parts: 1,
                points: points
                    .filter_map(|(address, role)| self.point(address, role))
                    .collect(),
            })
        };
        let mut plans = Vec::from_iter(found.into_iter().map(plan));
        plans.retain(|plan| plan.is_err() || !misses_frees);
        plans
    }

    /// The language's name, if this file holds a runtime whose objects bypass `malloc`.
    pub(crate) fn own_heap(&self) -> Option<&'static str> {
        runtimes::own_heap(&self.name, &self.elf)
    }
}
