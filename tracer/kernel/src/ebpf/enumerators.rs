//! Some tracepoint formats refer to enum constants by name. This looks up their values in BTF.

use regex_lite::{Captures, Regex};
use rustc_hash::FxHashMap;

use super::{btf::Btf, requirements};

/// Replaces the names of enum constants with their values, so that the formats can be decoded on
/// any machine.
pub fn resolve_enumerators<'a>(formats: impl Iterator<Item = &'a mut String>) -> Option<()> {
    let key = Regex::new(r"\{ ?([A-Za-z_]\w*),").ok()?;
    let mut unresolved = formats.filter(|format| key.is_match(format)).peekable();
    unresolved.peek()?;
    let bytes = requirements::btf().ok()?;
    let mut values = FxHashMap::default();
    for (name, value) in Btf::parse(&bytes).ok()?.enumerators() {
        // Two kernel source files can define the same name with different values. Such a name is
        // left unresolved.
        let known = values.entry(name).or_insert(Some(value));
        *known = known.filter(|known| *known == value);
    }
    let resolved = |found: &Captures<'_>| match values.get(found[1].as_bytes()) {
        Some(Some(value)) => format!("{{ {value},"),
        _ => found[0].to_owned(),
    };
    unresolved.for_each(|format| *format = key.replace_all(format, resolved).into_owned());
    Some(())
}
