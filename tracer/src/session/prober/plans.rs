//! What the flags ask for in each file.

use std::{cmp::Reverse, fs::File, sync::Arc};

use anyhow::{Result, bail};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::{
    capture::{
        UserProbes,
        ebpf::{UprobePoint, Uprobes},
    },
    failure::{Failure, warn},
    kernel::{mappings::FileIdentity, perf::matches_glob},
    stacks::uprobes::{FunctionPattern, ProbedFile},
};

/// Each takes the kernel some hundredths of a second to take out again.
const MOST_FUNCTIONS: usize = 500;

pub struct PlannedFile {
    pub handle: Arc<File>,
    /// Each function or static probe: its number, its name and its points.
    pub probes: Vec<(u16, Arc<str>, Vec<UprobePoint>)>,
}

pub struct ProbePlans {
    wanted: UserProbes,
    /// `None` for one that has nothing of what is wanted.
    files: FxHashMap<FileIdentity, Option<Arc<PlannedFile>>>,
    /// The patterns that something has matched.
    matched: FxHashSet<String>,
    has_allocator: bool,
    told: FxHashSet<String>,
}

impl ProbePlans {
    pub fn new(wanted: UserProbes) -> Self {
        Self {
            wanted,
            files: FxHashMap::default(),
            matched: FxHashSet::default(),
            has_allocator: false,
            told: FxHashSet::default(),
        }
    }

    pub fn tell_once(&mut self, text: String) {
        if self.told.insert(text.clone()) {
            warn(text);
        }
    }

    pub fn all(&self) -> impl Iterator<Item = &PlannedFile> {
        self.files.values().flatten().map(|file| &**file)
    }

    /// Refuses what these files show to be a mistake: a glob that is too wide, or a slip of the pen.
    pub fn check(&self, files: &[ProbedFile]) -> Result<()> {
        if let Some(first) = files.first().filter(|it| !it.is_native()) {
            bail!(Failure::usage(format!(
                "{} is no 64-bit program of this machine, so it cannot be probed",
                first.name
            )));
        }
        for text in &self.wanted.functions {
            let pattern = FunctionPattern::parse(text);
            let covered = || files.iter().filter(|file| pattern.covers(&file.name));
            match covered().map(|file| file.matching(pattern).len()).sum() {
                0 => refuse_if_mistyped(
                    "function",
                    pattern.name,
                    covered().flat_map(ProbedFile::function_names),
                )?,
                count => check_count(text, count)?,
            }
        }
        for text in &self.wanted.static_probes {
            let names = Vec::from_iter(
                files
                    .iter()
                    .flat_map(ProbedFile::static_probes)
                    .map(|probe| probe.name),
            );
            if !names.iter().any(|name| matches_probe(text, name)) {
                refuse_if_mistyped("static probe", text, names)?;
            }
        }
        Ok(())
    }

    pub fn of(
        &mut self,
        mut file: ProbedFile,
        uprobes: &mut Uprobes,
    ) -> Result<Option<Arc<PlannedFile>>> {
        if let Some(known) = self.files.get(&file.identity) {
            return Ok(known.clone());
        }
        self.files.insert(file.identity.clone(), None);
        if !file.is_native() {
            return Ok(None);
        }
        let (limit, mut plans, mut entries) =
            (self.wanted.string_limit, Vec::new(), FxHashSet::default());
        for text in &self.wanted.functions {
            let found = file.matching(FunctionPattern::parse(text));
            check_count(text, found.len())?;
            self.matched
                .extend((!found.is_empty()).then(|| text.clone()));
            let of_text = Vec::from_iter(
                found
                    .iter()
                    .map(|function| file.plan_function(function, limit)),
            );
            // A glob takes what it can.
            let has_any = of_text.iter().any(Result::is_ok) && text.contains(['*', '?']);
            plans.extend(of_text.into_iter().filter(|plan| plan.is_ok() || !has_any));
        }
        for probe in self
            .wanted
            .static_probes
            .first()
            .map(|_| file.static_probes())
            .unwrap_or_default()
        {
            let matching = Vec::from_iter(
                self.wanted
                    .static_probes
                    .iter()
                    .filter(|text| matches_probe(text, &probe.name))
                    .cloned(),
            );
            plans.extend(
                matching
                    .first()
                    .map(|_| file.plan_static_probe(&probe, limit)),
            );
            self.matched.extend(matching);
        }
        if self.wanted.heap.is_some() {
            let allocator = file.plan_allocator();
            self.has_allocator |= !allocator.is_empty();
            plans.extend(allocator.into_iter().map(Ok));
            if let Some(runtime) = file.own_heap() {
                self.tell_once(format!("{runtime} has a heap of its own, so its objects are not seen: only what it takes from the C library"));
            }
        }
        // The kernel runs the newest probe on an instruction first, and a function that another has
        // jumped to must end before that one.
        plans.sort_by_key(|plan| Reverse(plan.as_ref().map_or(0, |plan| plan.parts)));
        let mut probes = Vec::new();
        for plan in plans {
            match plan {
                // Two patterns may name one function.
                Ok(plan) if !entries.insert(plan.points.last().map(|it| (it.offset, it.role))) => {}
                Ok(plan) => probes.push((uprobes.register(&plan)?, plan.format.name, plan.points)),
                Err(why) => self.tell_once(format!("not probed: {why}")),
            }
        }
        let planned = (!probes.is_empty()).then(|| {
            Arc::new(PlannedFile {
                handle: file.handle(),
                probes,
            })
        });
        self.files.insert(file.identity, planned.clone());
        Ok(planned)
    }

    /// An empty trace must not pass for a function that was never called.
    pub fn tell_of_unmatched(&self) {
        let wanted = self
            .wanted
            .functions
            .iter()
            .chain(&self.wanted.static_probes);
        for text in wanted.filter(|text| !self.matched.contains(*text)) {
            warn(format_args!(
                "nothing that was loaded has {text}; try: rtrace list PROGRAM, or its debug symbols"
            ));
        }
        if self.wanted.heap.is_some() && !self.has_allocator {
            warn("nothing that was loaded has a symbol for malloc, so no allocation was seen");
        }
    }
}

/// DTrace and SystemTap write `-` for the `__` in a name.
fn matches_probe(pattern: &str, name: &str) -> bool {
    matches_glob(pattern, name) || matches_glob(pattern, &name.replace("__", "-"))
}

fn check_count(text: &str, count: usize) -> Result<(), Failure> {
    match count {
        ..=MOST_FUNCTIONS => Ok(()),
        _ => Err(Failure::usage(format!("{text} matches {count} functions, and probes are too dear for more than {MOST_FUNCTIONS}")).remedy("a narrower glob, or MODULE:NAME")),
    }
}

/// A name that is like no other may still be in a library that is loaded later.
fn refuse_if_mistyped(
    what: &str,
    typed: &str,
    known: impl IntoIterator<Item = Arc<str>>,
) -> Result<()> {
    let alike = known
        .into_iter()
        .filter(|name| name.len().abs_diff(typed.len()) <= 3);
    let error = anyhow::Error::from(
        Failure::usage(format!("there is no {what} {typed}")).suggest(typed, alike),
    );
    if crate::failure::remedy(&error).is_some() {
        Err(error)
    } else {
        Ok(())
    }
}
