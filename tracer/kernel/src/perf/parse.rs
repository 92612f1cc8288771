//! Parses lists of events, in the same syntax as perf.
//!
//! ```text
//! list  = item ("," item)*
//! item  = event | "{" event ("," event)* "}" [":" modifiers]
//! event = name [":" modifiers] | system ":" tracepoint [":" modifiers] | (pmu | name) "/" terms "/" [modifiers]
//! ```

use super::{Catalog, EventSpec, Modes, pmu};
use rtrace_model::failure::Failure;

impl Catalog {
    /// Parses a list of events into groups. The events of a group are always counted together. An
    /// event outside braces is a group of one.
    pub fn parse(&self, list: &str) -> Result<Vec<Vec<EventSpec>>, Failure> {
        let mut groups = Vec::new();
        for item in split(list)? {
            let Some((members, modifiers)) =
                item.strip_prefix('{').and_then(|it| it.split_once('}'))
            else {
                groups.extend(self.event(item)?.into_iter().map(|spec| vec![spec]));
                continue;
            };
            let mut group = Vec::new();
            for member in split(members)? {
                group.extend(self.event(member)?);
            }
            for spec in &mut group {
                modify(spec, modifiers.strip_prefix(':').unwrap_or(modifiers))?;
                spec.name += modifiers;
            }
            groups.push(group);
        }
        Ok(groups)
    }

    /// Parses exactly one event.
    pub fn parse_one(&self, text: &str) -> Result<EventSpec, Failure> {
        match <[_; 1]>::try_from(self.parse(text)?.concat()) {
            Ok([spec]) => Ok(spec),
            Err(several) => Err(Failure::usage(format!(
                "'{text}' is {} events, but only one can be sampled",
                several.len()
            ))),
        }
    }

    /// One event, or all the tracepoints that a pattern matches.
    fn event(&self, text: &str) -> Result<Vec<EventSpec>, Failure> {
        if let [head, terms, modifiers] = text.split('/').collect::<Vec<_>>()[..] {
            let modifiers = modifiers.strip_prefix(':').unwrap_or(modifiers);
            let mut specs = match self.pmu(head) {
                Ok(pmu) => vec![pmu.event(text, terms)?],
                Err(no_pmu) => with_terms(self.event(head).or(Err(no_pmu))?, terms, modifiers)?,
            };
            for spec in &mut specs {
                modify(spec, modifiers)?;
            }
            return Ok(specs);
        }
        let (name, rest) = text.split_once(':').unwrap_or((text, ""));
        if let Some(spec) = self.named(name) {
            let mut spec = spec?;
            spec.name = text.into();
            modify(&mut spec, rest)?;
            return Ok(vec![spec]);
        }
        if rest.chars().all(|letter| "ukhpP".contains(letter)) {
            return Err(self.unknown(name));
        }
        let (tracepoint, modifiers) = rest.split_once(':').unwrap_or((rest, ""));
        let mut specs = self.tracepoints(&format!("{name}:{tracepoint}"))?;
        for spec in &mut specs {
            modify(spec, modifiers)?;
            spec.name += &rest[tracepoint.len()..];
        }
        Ok(specs)
    }
}

fn with_terms(
    mut specs: Vec<EventSpec>,
    terms: &str,
    modifiers: &str,
) -> Result<Vec<EventSpec>, Failure> {
    for spec in &mut specs {
        if !modifiers.is_empty() {
            spec.name += &format!(":{modifiers}");
        }
        for term in terms.split(',').filter(|term| !term.is_empty()) {
            if !pmu::apply_common(spec, term.trim())? {
                let message = format!("unknown term '{term}' on the event '{}'", spec.name);
                return Err(Failure::usage(message).remedy("period=, freq= or name="));
            }
        }
    }
    Ok(specs)
}

/// Splits at the commas that are outside braces and outside a PMU's slashes.
fn split(list: &str) -> Result<Vec<&str>, Failure> {
    let bad = |why: &str| Err(Failure::usage(format!("bad event list '{list}': {why}")));
    let (mut in_group, mut in_terms) = (false, false);
    let (mut items, mut start) = (Vec::new(), 0);
    for (at, character) in list.char_indices() {
        match character {
            '{' if in_group => return bad("groups cannot be nested"),
            '}' if !in_group => return bad("a '}' has no '{'"),
            '{' | '}' => in_group = !in_group,
            '/' => in_terms = !in_terms,
            ',' if !in_group && !in_terms => {
                items.push(list[start..at].trim());
                start = at + 1;
            }
            _ => {}
        }
    }
    items.push(list[start..].trim());
    match (in_group, in_terms) {
        (true, _) => bad("a '{' is not closed"),
        (_, true) => bad("a PMU's terms must end with '/'"),
        _ if items.contains(&"") => bad("a name is missing"),
        _ => Ok(items),
    }
}

fn modify(spec: &mut EventSpec, modifiers: &str) -> Result<(), Failure> {
    for letter in modifiers.chars() {
        match letter {
            'u' => spec.modes.get_or_insert_with(Modes::default).user = true,
            'k' => spec.modes.get_or_insert_with(Modes::default).kernel = true,
            'h' => spec.modes.get_or_insert_with(Modes::default).hypervisor = true,
            'p' => spec.precision = (spec.precision + 1).min(3),
            'P' => (spec.precision, spec.is_most_precise) = (3, true),
            _ => {
                let message = format!("unknown modifier '{letter}' on the event '{}'", spec.name);
                return Err(Failure::usage(message).remedy(
                    "u (user), k (kernel), h (hypervisor), p (precise) or P (most precise)",
                ));
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests;
