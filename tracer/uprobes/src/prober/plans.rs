//! Works out which of the requested probes each file has, and reports those that are refused or
//! never found.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    fs::File,
    path::PathBuf,
    sync::Arc,
};

use anyhow::{Result, bail};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::{
    file::ProbedFile,
    functions::{FoundFunction, FunctionPattern},
    labels::Labels,
    refusal::RefusedProbe,
};
use rtrace_capture::{
    UserProbes,
    ebpf::{UprobePoint, Uprobes},
};
use rtrace_kernel::{
    mappings::{FileIdentity, MappedCode},
    perf::matches_glob,
};
use rtrace_model::{
    Notice, Pid,
    failure::{Failure, printable, remedy},
};

/// The most functions that one pattern may match. Each has several breakpoints, and the kernel is
/// slow to remove a breakpoint.
const MOST_FUNCTIONS: usize = 500;

pub struct PlannedFile {
    pub handle: Arc<File>,
    /// Each function or static probe: its number, its name and its points.
    pub probes: Vec<(u16, Arc<str>, Vec<UprobePoint>)>,
}

pub struct ProbePlans {
    wanted: UserProbes,
    /// The files seen so far. `None` for a file that gets no probes.
    files: FxHashMap<FileIdentity, Option<Arc<PlannedFile>>>,
    /// The patterns that have matched in some file.
    matched: FxHashSet<String>,
    /// The name that was probably meant, for each pattern that has not matched.
    suggestions: FxHashMap<String, String>,
    labels: Labels,
    has_allocator: bool,
    /// How many of the files have code of their own to start a process.
    pub forking_files: usize,
    /// The runtime in each file that has a heap of its own, until a process maps the file.
    own_heaps: FxHashMap<FileIdentity, &'static str>,
    /// Refusals that have not been reported yet.
    refused: Vec<RefusedProbe>,
}

impl ProbePlans {
    pub fn new(wanted: UserProbes) -> Self {
        Self {
            wanted,
            files: FxHashMap::default(),
            matched: FxHashSet::default(),
            suggestions: FxHashMap::default(),
            labels: Labels::default(),
            has_allocator: false,
            forking_files: 0,
            own_heaps: FxHashMap::default(),
            refused: Vec::new(),
        }
    }

    pub fn all(&self) -> impl Iterator<Item = &PlannedFile> {
        self.files.values().flatten().map(|file| &**file)
    }

    /// Fails if these files show a mistake in the flags: a program that cannot be probed, a glob
    /// that matches too much, or a typo. If the target `may_run_other_code`, a name that is not in
    /// these files may yet be right, so a likely typo is only kept for the warning at the end.
    pub fn check(&mut self, files: &[ProbedFile], may_run_other_code: bool) -> Result<()> {
        let mut unknown = |text: &String, may_be_elsewhere: bool, typo: Option<anyhow::Error>| {
            match typo {
                Some(typo) if !may_be_elsewhere => return Err(typo),
                Some(typo) => self
                    .suggestions
                    .extend(remedy(&typo).map(|it| (text.clone(), it.to_string()))),
                None => {}
            }
            Ok(())
        };
        if let Some(first) = files.first().filter(|it| !it.is_native()) {
            bail!(Failure::usage(format!(
                "{} is not a 64-bit program for this CPU architecture, so it cannot be probed",
                first.name
            )));
        }
        for text in &self.wanted.functions {
            let pattern = FunctionPattern::parse(text);
            let covered = || files.iter().filter(|file| pattern.covers(&file.name));
            let count = |file| {
                let found = wanted_in(file, pattern);
                self.labels.note(file, &found);
                found.len()
            };
            match covered().map(count).sum() {
                0 => {
                    let names = covered().flat_map(ProbedFile::function_names);
                    let may_be_elsewhere = may_run_other_code && pattern.module.is_none();
                    unknown(
                        text,
                        may_be_elsewhere,
                        typo("function", pattern.name, names),
                    )?;
                }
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
                unknown(text, may_run_other_code, typo("static probe", text, names))?;
            }
        }
        Ok(())
    }

    /// The identity and the plan of a file that a process has mapped. `None` if it is not an ELF
    /// file, or cannot be opened.
    pub fn plan_mapped(
        &mut self,
        pid: Pid,
        mapped: &MappedCode,
        uprobes: &mut Uprobes,
    ) -> Result<Option<(FileIdentity, Option<Arc<PlannedFile>>)>> {
        // Most files have been seen before, and the process may be waiting, so do not parse them.
        let identity = link_to(pid, mapped)
            .metadata()
            .ok()
            .map(|it| FileIdentity::of(&it));
        let identity = identity.filter(|it| it.inode == mapped.identity.inode);
        if let Some((identity, known)) = identity.and_then(|it| self.files.get_key_value(&it)) {
            return Ok(Some((identity.clone(), known.clone())));
        }
        let plan = |file: ProbedFile| Ok((file.identity.clone(), self.plan_file(file, uprobes)?));
        ProbedFile::mapped_by(pid, mapped).map(plan).transpose()
    }

    pub fn plan_file(
        &mut self,
        file: ProbedFile,
        uprobes: &mut Uprobes,
    ) -> Result<Option<Arc<PlannedFile>>> {
        if let Some(known) = self.files.get(&file.identity) {
            return Ok(known.clone());
        }
        self.files.insert(file.identity.clone(), None);
        self.forking_files += usize::from(file.has_own_forks());
        if !file.is_native() {
            return Ok(None);
        }
        let (limit, mut plans, mut entries) =
            (self.wanted.string_limit, Vec::new(), FxHashSet::default());
        let mut functions = Vec::new();
        for text in &self.wanted.functions {
            let found = wanted_in(&file, FunctionPattern::parse(text));
            check_count(text, found.len())?;
            self.matched
                .extend((!found.is_empty()).then(|| text.clone()));
            functions.extend(found);
        }
        warn_about_inlined(&file, &functions);
        let labels = self.labels.of(&file, &functions);
        for function in &functions {
            let mut plan = file.plan_function(function, limit);
            if let Some((plan, label)) = plan.as_mut().ok().zip(labels.get(&function.code.start)) {
                plan.format.name = label.clone();
            }
            plans.push(plan);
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
            plans.extend(allocator);
            let own_heap = file.own_heap().map(|it| (file.identity.clone(), it));
            self.own_heaps.extend(own_heap);
        }
        if let Some(limit) = self.wanted.tls {
            plans.extend(file.plan_tls(limit));
        }
        // The kernel runs the newest probe on an instruction first. After a tail call, two
        // functions share a `ret` and the callee must end first, so callers, which have more parts,
        // are attached earlier.
        plans.sort_by_key(|plan| Reverse(plan.as_ref().map_or(0, |plan| plan.parts)));
        let mut probes = Vec::new();
        for plan in plans {
            match plan {
                // Two patterns may name one function.
                Ok(plan) if !entries.insert(plan.points.last().map(|it| (it.offset, it.role))) => {}
                Ok(plan) => probes.push((uprobes.register(&plan)?, plan.format.name, plan.points)),
                Err(refused) => self.refused.push(refused),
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

    /// Reports the refusals so far. Fails if every requested probe was found and all were refused.
    pub fn fail_if_all_refused(&mut self) -> Result<(), Failure> {
        let mut wanted = self
            .wanted
            .functions
            .iter()
            .chain(&self.wanted.static_probes);
        // Requests are shown even if no TLS library can be probed.
        let is_all_found = wanted.all(|text| self.matched.contains(text))
            && self.wanted.tls.is_none()
            && self.has_allocator == self.wanted.heap.is_some();
        let is_any_left = !is_all_found || self.all().next().is_some();
        let mut refusals = self.take_refusals();
        let last = refusals.pop_if(|_| !is_any_left);
        refusals.iter().for_each(|it| self.warn_about_refusal(it));
        last.map_or(Ok(()), |(text, remedy)| {
            let failure = Failure::usage(format!("cannot probe {text}"));
            Err(remedy.into_iter().fold(failure, Failure::remedy))
        })
    }

    /// Warns if the file holds a runtime with a heap of its own. Call this once a process has mapped
    /// the file, because a file that is only foreseen may never run.
    pub fn warn_about_own_heap(&mut self, file: &FileIdentity) {
        if let Some(runtime) = self.own_heaps.remove(file) {
            let text = format!(
                "{runtime} has a heap of its own, so its objects are not traced, only the memory \
                 that it gets from the C library"
            );
            Notice::new("own_heap", text).raise();
        }
    }

    pub fn warn_about_refusals(&mut self) {
        self.take_refusals()
            .iter()
            .for_each(|it| self.warn_about_refusal(it));
    }

    fn warn_about_refusal(&self, (text, remedy): &(String, Option<String>)) {
        let notice = Notice::new("not_probed", format!("not probed: {text}"));
        remedy.iter().fold(notice, Notice::remedy).raise();
    }

    /// Groups the unreported refusals by cause. Each group gives a message that lists its names,
    /// and the remedy for the first name.
    fn take_refusals(&mut self) -> Vec<(String, Option<String>)> {
        let mut by_cause = BTreeMap::new();
        for refused in self.refused.drain(..) {
            let (names, _) = by_cause
                .entry(refused.cause)
                .or_insert_with(|| (BTreeSet::new(), refused.remedy().map(|it| printable(&it))));
            names.insert(printable(&refused.name));
        }
        let texts = by_cause.into_iter().map(|(cause, (names, remedy))| {
            let each = if names.len() > 1 { "for each, " } else { "" };
            (
                format!("{}: {each}{cause}", Vec::from_iter(names).join(", ")),
                remedy,
            )
        });
        texts.collect()
    }

    /// Warns about patterns that never matched, so that an empty trace is not mistaken for a
    /// function that was never called.
    pub fn warn_about_unmatched(&self) {
        let wanted = self
            .wanted
            .functions
            .iter()
            .chain(&self.wanted.static_probes);
        for text in wanted.filter(|text| !self.matched.contains(*text)) {
            let message = format!("nothing that was loaded has a function or probe named {text}");
            let list = "rtrace list PROGRAM to see the names, or installing its debug symbols";
            let remedy = self.suggestions.get(text).map_or(list, String::as_str);
            Notice::new("not_probed", message).remedy(remedy).raise();
        }
        if self.wanted.heap.is_some() && !self.has_allocator {
            Notice::new(
                "not_probed",
                "nothing that was loaded has a symbol for malloc, so no allocation was seen",
            )
            .raise();
        }
    }
}

/// The link in `/proc` to a mapped file. It exists for as long as the mapping does.
pub fn link_to(pid: Pid, mapped: &MappedCode) -> PathBuf {
    let (start, end) = (mapped.range.start, mapped.range.end);
    format!("/proc/{pid}/map_files/{start:x}-{end:x}").into()
}

/// The functions of `file` that `pattern` selects.
///
/// glibc's dynamic linker has private copies of `strcmp`, `open` and the like, which no program
/// calls. A pattern selects those only if it names the linker as its module.
fn wanted_in(file: &ProbedFile, pattern: FunctionPattern<'_>) -> Vec<FoundFunction> {
    let mut found = file.matching(pattern);
    if file.name.starts_with("ld-linux") && pattern.module.is_none() {
        let marks = ["dl_", "rtld", "tunable", "tls_"];
        found.retain(|function| marks.iter().any(|mark| function.name.contains(mark)));
    }
    found
}

/// DTrace and SystemTap write `-` for the `__` in a name.
fn matches_probe(pattern: &str, name: &str) -> bool {
    matches_glob(pattern, name) || matches_glob(pattern, &name.replace("__", "-"))
}

fn check_count(text: &str, count: usize) -> Result<(), Failure> {
    match count {
        ..=MOST_FUNCTIONS => Ok(()),
        _ => Err(Failure::usage(format!(
            "{text} matches {count} functions, but the limit is {MOST_FUNCTIONS}, because the \
             kernel is slow to remove probes"
        ))
        .remedy("a narrower glob, or MODULE:NAME")),
    }
}

/// An error if `typed` is close to a known name. A name that resembles none is accepted, as it may
/// be in a library that is loaded later.
fn typo(
    what: &str,
    typed: &str,
    known: impl IntoIterator<Item = Arc<str>>,
) -> Option<anyhow::Error> {
    let alike = known
        .into_iter()
        .filter(|name| name.len().abs_diff(typed.len()) <= 3);
    let error = anyhow::Error::from(
        Failure::usage(format!("there is no {what} {typed}")).suggest(typed, alike),
    );
    remedy(&error).is_some().then_some(error)
}

/// Warns of the functions that run in some places without being called, where no probe sees them.
fn warn_about_inlined(file: &ProbedFile, functions: &[FoundFunction]) -> Option<()> {
    let mut dwarf = functions.first().and_then(|_| file.dwarf())?.borrow_mut();
    let inlined = functions
        .iter()
        .filter(|it| dwarf.is_also_inlined(it.code.start));
    let names = Vec::from_iter(inlined.map(|it| printable(&it.name)));
    let message = format!(
        "some uses are not shown, since the compiler inlined them: {}",
        names.join(", ")
    );
    (!names.is_empty()).then(|| Notice::new("inlined_calls", message).raise())
}
