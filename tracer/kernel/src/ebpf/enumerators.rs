//! Some tracepoint formats refer to enum constants by name. This looks up their values in BTF.

use regex_lite::{Captures, Regex};
use rustc_hash::FxHashMap;

use super::{btf::Btf, requirements};

/// Replaces the names of enum constants with their values, so that the formats can be decoded on
/// any machine.
pub fn resolve_enumerators<'a>(formats: impl Iterator<Item = &'a mut String>) -> Option<()> {
    // A name in lower case counts only as the key of a table.
    // Strings and the names of fields are matched too, so that nothing inside them is replaced.
    let word = Regex::new(r#""(?:\\.|[^"\\])*"|REC->\w+|\b(_*[A-Z]\w*)|\{ ?([a-z]\w*),"#).ok()?;
    let start = |format: &str| format.find("\nprint fmt:").unwrap_or(format.len());
    let has_names = |format: &&mut String| {
        let mut words = word.captures_iter(&format[start(format)..]);
        words.any(|found| found.get(1).or(found.get(2)).is_some())
    };
    let mut unresolved = formats.filter(has_names).peekable();
    unresolved.peek()?;
    let bytes = requirements::btf().ok()?;
    let mut values = FxHashMap::default();
    for (name, value) in Btf::parse(&bytes).ok()?.enumerators() {
        // Two kernel source files can define the same name with different values. Such a name is
        // left unresolved.
        let known = values.entry(name).or_insert(Some(value));
        *known = known.filter(|known| *known == value);
    }
    let resolved = |found: &Captures<'_>| {
        let name = found.get(1).or(found.get(2)).map_or("", |it| it.as_str());
        match values.get(name.as_bytes()) {
            Some(Some(value)) => found[0].replace(name, &format!("({value})")),
            _ => found[0].to_owned(),
        }
    };
    for format in unresolved {
        let printing = format.split_off(start(format));
        format.push_str(&word.replace_all(&printing, resolved));
    }
    Some(())
}
