//! Where inside a function its samples fell.

use std::{cmp::Reverse, collections::BTreeMap, ops::Range, sync::Arc};

use rustc_hash::FxHashMap;

use super::{
    identity::{Functions, NamedFunction},
    profile::{Profile, Weight},
};
use rtrace_model::{Frame, Module};

/// A file, and a line in it.
pub type SourceLine = (Arc<str>, u32);

/// A function that has machine code of its own. Its offsets are measured as [`Frame::offset`] is.
pub struct Function {
    pub name: Arc<str>,
    pub identity: Arc<NamedFunction>,
    pub module: Option<Arc<Module>>,
    pub code: Option<Range<u64>>,
    pub kernel: bool,
    pub weight: Weight,
    pub hits: BTreeMap<u64, Hit>,
}

/// An instruction that was sampled.
pub struct Hit {
    pub weight: Weight,
    pub line: Option<SourceLine>,
}

impl Function {
    /// The weight of each source line, heaviest first. `None` stands for code without a line.
    pub fn lines(&self) -> Vec<(Option<SourceLine>, Weight)> {
        let mut lines = BTreeMap::<_, Weight>::new();
        for hit in self.hits.values() {
            *lines.entry(hit.line.clone()).or_default() += hit.weight;
        }
        let mut lines: Vec<_> = lines.into_iter().collect();
        lines.sort_by_key(|(_, weight)| Reverse(weight.value));
        lines
    }
}

/// Every function that was running at some sample, heaviest first. With a `name`, only the
/// functions of that name and those into which it was inlined. The name may include the place
/// that a report adds to it.
pub fn functions(profile: &Profile, name: Option<&str>) -> Vec<Function> {
    let mut found = FxHashMap::<_, (bool, Function)>::default();
    let known = Functions::of_profile(profile);
    for entry in profile.entries() {
        let mut sites = entry
            .stack
            .frames()
            .split_inclusive(|frame| !frame.is_folded());
        let Some(site) = sites.next() else { continue };
        let (inner, host) = (&site[0], &site[site.len() - 1]);
        let key = (known.of(host), &host.symbol_range);
        let (wanted, function) = found
            .entry(key)
            .or_insert_with(|| (false, new(host, known.of(host))));
        *wanted |= name.is_none_or(|name| site.iter().any(|it| is_called(&known.of(it), name)));
        function.weight += entry.weight;
        // An interpreter runs every line from the same address, so use the line number instead.
        let place = host
            .language
            .map_or(host.offset, |_| host.line.unwrap_or(0).into());
        let hit = function.hits.entry(place).or_insert_with(|| Hit {
            weight: Weight::default(),
            line: inner.file.clone().zip(inner.line),
        });
        hit.weight += entry.weight;
    }
    let wanted = found.into_values().filter(|(wanted, _)| *wanted);
    let mut functions: Vec<_> = wanted.map(|(_, function)| function).collect();
    functions.sort_by_cached_key(|it| (Reverse(it.weight.value), it.identity.clone()));
    functions
}

fn new(host: &Frame, identity: Arc<NamedFunction>) -> Function {
    Function {
        name: identity.id.name.clone(),
        identity,
        module: host.module.clone(),
        code: host.symbol_range.clone(),
        kernel: host.kernel,
        weight: Weight::default(),
        hits: BTreeMap::new(),
    }
}

/// Whether the function has this name or label. A C++ function also matches without its parameters.
fn is_called(function: &NamedFunction, name: &str) -> bool {
    let rest = function.id.name.strip_prefix(name);
    let labels = || {
        [
            function.label(),
            function.label_in_module(),
            function.label_with_file(),
        ]
    };
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('('))
        || name.ends_with(')') && labels().iter().any(|label| label == name)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sketch::profile;

    #[test]
    fn an_inlined_name_finds_the_whole_function_that_holds_it() {
        let profile = profile(&[
            ("main;f(int);i:small", 2),
            ("main;f(int)", 3),
            ("main;fg", 9),
        ]);
        for name in ["small", "f", "f(int)"] {
            let found = functions(&profile, Some(name));
            let found: Vec<_> = found
                .iter()
                .map(|it| (&*it.name, it.weight.value))
                .collect();
            assert_eq!(found, [("f(int)", 5)]);
        }
        assert!(functions(&profile, Some("main")).is_empty());
    }
}
