//! The allocator functions that `--heap` probes, and the meaning of their arguments.

mod pymalloc;
mod stretch;

use std::sync::Arc;

use rtrace_ebpf::{
    heap::{
        operation::{BLOCK, MAP, REMAP, UNMAP},
        value::{
            ADDRESS, CODE_SIZE, CODE_START, COUNT, MAP_FLAGS, OLD_SIZE, OPERATION, PROTECTION,
            SIZE, STORED_AT,
        },
    },
    uprobe::{UprobeSpec, role},
};
use rustc_hash::FxHashSet;

use super::{
    file::ProbedFile,
    refusal::RefusedProbe,
    registers::{NATIVE, address, argument, constant, first_arguments},
    sites::SiteRequirements,
};
use rtrace_capture::ebpf::UprobePlan;
use rtrace_model::Notice;
use rtrace_stacks::{
    elf::look_up,
    runtimes::{self, CodeConventions},
};

const UNUSED: usize = usize::MAX;

/// Function names, their operation, and the meaning of each argument. A `*` matches the rest of a
/// mangled name. The probes are attached in this order, so that in a running process no allocation
/// is seen before its release can be.
///
/// The C++ library's own `operator new` calls `malloc`, so `new` needs a probe only where an
/// allocator replaces it.
#[rustfmt::skip]
const FUNCTIONS: &[(&str, u64, &[usize])] = &[
    ("free free_sized free_aligned_sized dallocx sdallocx _ZdlPv* _ZdaPv*", BLOCK, &[ADDRESS]),
    ("munmap", UNMAP, &[ADDRESS, OLD_SIZE]),
    ("realloc rallocx", BLOCK, &[ADDRESS, SIZE]),
    ("mremap", REMAP, &[ADDRESS, OLD_SIZE, SIZE, MAP_FLAGS]),
    ("malloc valloc pvalloc mallocx _Znwm* _Znam*", BLOCK, &[SIZE]),
    ("calloc", BLOCK, &[COUNT, SIZE]),
    ("memalign aligned_alloc", BLOCK, &[UNUSED, SIZE]),
    ("posix_memalign", BLOCK, &[STORED_AT, UNUSED, SIZE]),
    ("mmap mmap64", MAP, &[UNUSED, SIZE, PROTECTION, MAP_FLAGS]),
];

impl ProbedFile {
    /// The probes for the allocators in this file.
    pub(crate) fn plan_allocator(&self) -> Vec<Result<UprobePlan, RefusedProbe>> {
        let mut plans = self.plan_malloc();
        plans.extend(self.plan_pymalloc().into_iter().map(Ok));
        plans
    }

    /// The probes for the `malloc` family, or none if the file does not define `malloc`. If a
    /// function that frees cannot be probed, only the refusals are returned, since freed blocks
    /// would look like leaks.
    fn plan_malloc(&self) -> Vec<Result<UprobePlan, RefusedProbe>> {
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
            let row = FUNCTIONS.iter().position(|row| is_named(row.0, name));
            if let Some(row) = row.filter(|_| !is_ifunc && seen.insert(code.start)) {
                found.push((row, Arc::from(String::from_utf8_lossy(name)), code));
            }
        }
        found.sort_by_key(|(row, ..)| *row);
        // Functions can share a `ret`. Its probe ends whichever call is in progress, so one is
        // enough.
        let mut returns = FxHashSet::default();
        let (mut misses_frees, mut has_loops) = (false, false);
        let plan = |(row, name, code): (usize, Arc<str>, _)| {
            let (_, operation, meanings) = FUNCTIONS[row];
            let needs = SiteRequirements {
                registers: first_arguments(meanings.len(), &CodeConventions::C),
                exits: meanings != [ADDRESS],
            };
            let sites = self.code().function_sites(code, needs).map_err(|hazard| {
                misses_frees |= meanings.contains(&ADDRESS);
                RefusedProbe::new(&name, hazard)
            })?;
            let mut spec = spec_for(operation);
            for (index, meaning) in meanings
                .iter()
                .enumerate()
                .filter(|(_, meaning)| **meaning != UNUSED)
            {
                spec.values[*meaning] = argument(index, &CodeConventions::C);
            }
            if operation != BLOCK {
                let text = self.elf.section(".text");
                let (start, size) = text.map_or((0, 0), |it| (it.address, it.size));
                spec.values[CODE_START] = address(NATIVE, start, sites.entry);
                spec.values[CODE_SIZE] = constant(size.cast_signed());
            }
            let may_use_session = operation == BLOCK && needs.exits;
            has_loops |= may_use_session && sites.loops;
            let ends = sites
                .exits
                .into_iter()
                .filter_map(|(address, role)| match role {
                    role::RETURN => Some((address, role::ALLOCATED)),
                    role::TAIL_CALL if meanings.contains(&COUNT) => Some((address, role::ZEROING)),
                    _ => None,
                });
            let role = match operation {
                BLOCK => role::ALLOCATE,
                _ => role::MAP,
            };
            let points = ends
                .filter(|end| returns.insert(end.0))
                .chain([(sites.entry, role)]);
            let mut plan = self.unprinted_plan(name, spec, points);
            (plan.points.iter_mut()).for_each(|it| it.is_in_session = may_use_session);
            Ok(plan)
        };
        let mut plans = Vec::from_iter(found.into_iter().map(plan));
        plans.retain(|plan| plan.is_err() || !misses_frees);
        // A session replaces a call's return address. glibc's allocator never throws, and does not
        // look at its callers.
        if has_loops || &*self.name != "libc.so.6" {
            let points = plans.iter_mut().flatten().flat_map(|it| &mut it.points);
            points.for_each(|it| it.is_in_session = false);
        }
        plans
    }

    /// The probes for CPython's own allocator, or none if the file is not CPython.
    fn plan_pymalloc(&self) -> Vec<UprobePlan> {
        let Some(new_reference) = pymalloc::new_reference_function(&self.elf) else {
            return Vec::new();
        };
        let Some(groups) = pymalloc::probes(self.code(), new_reference) else {
            let text = format!(
                "rtrace cannot probe the allocator of {}, so Python's objects of up to 512 bytes \
                 are charged to no line of code",
                self.name
            );
            Notice::new("own_heap", text).raise();
            return Vec::new();
        };
        let plan = |group: pymalloc::ProbeGroup| {
            let mut spec = spec_for(group.operation);
            spec.values[ADDRESS] = group.address;
            spec.values[SIZE] = group.size;
            let points = group.sites.into_iter().map(|it| (it, role::ALLOCATE));
            self.unprinted_plan("Python's allocator".into(), spec, points)
        };
        groups.into_iter().map(plan).collect()
    }

    /// The language's name, if this file holds a runtime whose objects bypass `malloc`.
    pub(crate) fn own_heap(&self) -> Option<&'static str> {
        runtimes::own_heap(&self.name, &self.elf)
    }
}

fn spec_for(operation: u64) -> UprobeSpec {
    let mut spec = UprobeSpec::default();
    spec.values[OPERATION] = constant(operation.cast_signed());
    spec.values[COUNT] = constant(1);
    spec
}
