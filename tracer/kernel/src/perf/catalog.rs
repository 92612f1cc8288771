//! The perf events that can be named on this machine.

use std::{cell::OnceCell, collections::BTreeMap, path::Path};

use super::{
    EventSpec, bindings as sys, generic,
    pmu::{self, Pmu},
    tracefs::Tracefs,
};
use rtrace_model::failure::Failure;

pub struct Catalog {
    pmus: Vec<Pmu>,
    /// Located lazily, the first time that a tracepoint is needed.
    tracefs: OnceCell<Option<Tracefs>>,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum EventFamily {
    Software,
    Hardware,
    Cache,
    Pmu,
}

impl Catalog {
    pub fn system() -> Self {
        Self {
            pmus: Pmu::all(Path::new("/sys/bus/event_source/devices")),
            tracefs: OnceCell::new(),
        }
    }

    /// Reads the catalog from a copy of `/sys` at `sysfs`.
    pub fn at(sysfs: &Path) -> Self {
        Self {
            pmus: Pmu::all(&sysfs.join("bus/event_source/devices")),
            tracefs: Tracefs::at(sysfs.join("kernel/tracing")).into(),
        }
    }

    /// The name of the CPU's own PMU, if the kernel found one.
    pub(crate) fn core_pmu(&self) -> Option<&str> {
        let pmu = self.pmus.iter().find(|pmu| pmu.is_core())?;
        Some(&pmu.name)
    }

    /// Every named event except tracepoints, with its alternative names. Some may fail to open.
    pub fn events(&self) -> Vec<(EventFamily, EventSpec, &'static [&'static str])> {
        let generic = generic::all().map(|(spec, others)| {
            let family = match spec.kind {
                sys::PERF_TYPE_SOFTWARE => EventFamily::Software,
                sys::PERF_TYPE_HARDWARE => EventFamily::Hardware,
                _ => EventFamily::Cache,
            };
            (family, spec, others)
        });
        let aliases = self.pmus.iter().flat_map(|pmu| {
            let event = |alias: String| pmu.event(&format!("{}/{alias}/", pmu.name), &alias);
            pmu.aliases().into_iter().flat_map(event)
        });
        let aliases = aliases.map(|spec| (EventFamily::Pmu, spec, &[][..]));
        generic.chain(aliases).collect()
    }

    fn tracefs(&self) -> Result<&Tracefs, Failure> {
        let tracefs = self.tracefs.get_or_init(Tracefs::find).as_ref();
        tracefs.ok_or_else(|| {
            Failure::new("cannot look up tracepoints, because tracefs cannot be read or mounted")
                .remedy("sudo")
        })
    }

    /// `system:name` of every tracepoint.
    pub fn tracepoint_names(&self) -> Result<Vec<String>, Failure> {
        Ok(self.tracefs()?.names(|_| true))
    }

    /// The tracepoints that match any of `patterns`, each with the text of its `format` file.
    pub fn described_tracepoints(
        &self,
        patterns: &[String],
    ) -> Result<Vec<(EventSpec, String)>, Failure> {
        let mut found = BTreeMap::new();
        for pattern in patterns {
            // The entries under `ftrace` have ids, but are not tracepoints.
            let specs = self
                .tracepoints(pattern)?
                .into_iter()
                .filter(|spec| !spec.name.starts_with("ftrace:"));
            found.extend(specs.map(|spec| (spec.name.clone(), spec)));
        }
        let describe = |(name, spec): (String, EventSpec)| {
            let format = self.tracefs()?.format(&name).ok_or_else(|| {
                Failure::new(format!("cannot read the format of {name}")).remedy("sudo")
            })?;
            Ok((spec, format))
        };
        match found.is_empty() && !patterns.is_empty() {
            true => Err(
                Failure::usage("no tracepoints match, only ftrace's internal events")
                    .remedy("rtrace list tracepoint"),
            ),
            false => found.into_iter().map(describe).collect(),
        }
    }

    /// The tracepoints whose `system:name` matches a pattern with `*` and `?`.
    pub(super) fn tracepoints(&self, pattern: &str) -> Result<Vec<EventSpec>, Failure> {
        let tracefs = self.tracefs()?;
        let system = pattern.split(':').next().unwrap_or_default();
        let names = tracefs.names(|name| matches_glob(system, name));
        let spec = |name: &String| {
            Some(EventSpec::new(
                name,
                sys::PERF_TYPE_TRACEPOINT,
                tracefs.id(name)?,
            ))
        };
        let found = names.iter().filter(|name| matches_glob(pattern, name));
        let found: Vec<_> = found.filter_map(spec).collect();
        if found.is_empty() {
            return Err(Failure::usage(format!("unknown tracepoint '{pattern}'"))
                .remedy("rtrace list tracepoint")
                .suggest(pattern, tracefs.names(|_| true)));
        }
        Ok(found)
    }

    /// Resolves a generic event name, a raw code, or an alias of any PMU.
    pub(super) fn named(&self, name: &str) -> Option<Result<EventSpec, Failure>> {
        if let Some(mut spec) = generic::find(name).or_else(|| EventSpec::of_run_time(name)) {
            let cores: Vec<_> = self.pmus.iter().filter_map(Pmu::core).collect();
            if spec.is_hardware() && cores.len() > 1 {
                spec.cores = cores;
            }
            return Some(Ok(spec));
        }
        if let Some(code) = pmu::raw_code(name) {
            // On a hybrid CPU, a raw code means a different event on each kind of core, and the
            // kernel would count it on only one kind.
            if let [first, _, ..] = self
                .pmus
                .iter()
                .filter(|pmu| pmu.is_core())
                .collect::<Vec<_>>()[..]
            {
                let failure = Failure::usage(format!(
                    "the raw event '{name}' is ambiguous, because this CPU has several kinds of core"
                ));
                return Some(Err(failure.remedy(format!("{}/{name}/", first.name))));
            }
            return Some(Ok(EventSpec::new(name, sys::PERF_TYPE_RAW, code)));
        }
        let has_it = |pmu: &&Pmu| pmu.aliases().iter().any(|it| it.eq_ignore_ascii_case(name));
        match self.pmus.iter().filter(has_it).collect::<Vec<_>>()[..] {
            [] => None,
            [pmu] => Some(pmu.event(name, name)),
            // Counting on just one of the PMUs would present a partial count as the total.
            [first, ..] => Some(Err(Failure::usage(format!(
                "several PMUs have an event named '{name}'"
            ))
            .remedy(format!(
                "{}/{name}/, and see rtrace list {name}",
                first.name
            )))),
        }
    }

    pub(super) fn pmu(&self, name: &str) -> Result<&Pmu, Failure> {
        self.pmus
            .iter()
            .find(|pmu| pmu.name == name)
            .ok_or_else(|| {
                Failure::usage(format!("this machine has no PMU named '{name}'"))
                    .remedy("rtrace list")
                    .suggest(name, self.pmus.iter().map(|pmu| &pmu.name))
            })
    }

    pub(super) fn unknown(&self, name: &str) -> Failure {
        let generic = generic::all()
            .flat_map(|(spec, others)| others.iter().map(ToString::to_string).chain([spec.name]));
        Failure::usage(format!("unknown event '{name}'"))
            .remedy("rtrace list")
            .suggest(name, generic.chain(self.pmus.iter().flat_map(Pmu::aliases)))
    }
}

pub fn matches_glob(pattern: &str, name: &str) -> bool {
    // `reached[n]` is true if the pattern so far matches exactly the first `n` bytes of the name.
    let mut reached = vec![false; name.len() + 1];
    reached[0] = true;
    for wanted in pattern.bytes() {
        if wanted == b'*' {
            (0..name.len()).for_each(|n| reached[n + 1] |= reached[n]);
        } else {
            for (n, byte) in name.bytes().enumerate().rev() {
                reached[n + 1] = reached[n] && (wanted == b'?' || wanted == byte);
            }
            reached[0] = false;
        }
    }
    reached[name.len()]
}
