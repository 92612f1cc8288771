//! A PMU (performance monitoring unit) as sysfs describes it: which config bits each term sets, and
//! its named events. Reading these from sysfs lets one parser serve Intel, AMD and Arm.

use std::{
    fs,
    path::{Path, PathBuf},
};

use super::{
    EventSpec,
    cpus::parse_ranges,
    spec::{Core, Rate},
};
use rtrace_model::failure::Failure;

const CONFIG_WORDS: [&str; 4] = ["config", "config1", "config2", "config3"];

pub struct Pmu {
    pub name: String,
    kind: u32,
    folder: PathBuf,
}

impl Pmu {
    pub fn all(devices: &Path) -> Vec<Self> {
        let open = |name: String| {
            let folder = devices.join(&name);
            let kind = read(&folder.join("type"))?.parse().ok()?;
            Some(Self { name, kind, folder })
        };
        file_names(devices).into_iter().filter_map(open).collect()
    }

    /// Whether this is the PMU of the CPU's cores, which counts the generic hardware events.
    pub fn is_core(&self) -> bool {
        self.name == "cpu" || self.folder.join("cpus").exists()
    }

    pub fn core(&self) -> Option<Core> {
        Some(Core {
            kind: self.kind,
            cpus: self.cpu_list("cpus")?,
        })
    }

    fn cpu_list(&self, file: &str) -> Option<Vec<u32>> {
        parse_ranges(&read(&self.folder.join(file))?)
    }

    /// The names of this PMU's events. Files such as `NAME.unit` are attributes of an event, and
    /// are skipped.
    pub fn aliases(&self) -> Vec<String> {
        let mut names = file_names(&self.folder.join("events"));
        names.retain(|name| !name.contains('.'));
        names
    }

    /// The event that a list such as `event=0x3c,inv` or `mem-loads,ldlat=30` stands for.
    pub fn event(&self, name: &str, terms: &str) -> Result<EventSpec, Failure> {
        let mut spec = EventSpec::new(name, self.kind, 0);
        spec.cpus = self.cpu_list("cpumask").or_else(|| self.cpu_list("cpus"));
        let aliases = self.aliases();
        let terms = || {
            terms
                .split(',')
                .map(str::trim)
                .filter(|term| !term.is_empty())
        };
        for term in terms() {
            let Some(alias) = aliases
                .iter()
                .find(|known| known.eq_ignore_ascii_case(term))
            else {
                self.apply(&mut spec, term)?;
                continue;
            };
            let file = |suffix| read(&self.folder.join(format!("events/{alias}{suffix}")));
            for part in file("").unwrap_or_default().split(',') {
                match part.strip_suffix('?') {
                    None => self.apply(&mut spec, part)?,
                    Some(needed) if terms().any(|term| term.starts_with(needed)) => {}
                    Some(needed) => {
                        return Err(Failure::usage(format!("'{alias}' needs a parameter"))
                            .remedy(format!("{}/{alias},{needed}N/", self.name)));
                    }
                }
            }
            spec.scale = file(".scale")
                .and_then(|text| text.parse().ok())
                .unwrap_or(1.0);
            spec.unit = file(".unit");
        }
        Ok(spec)
    }

    fn apply(&self, spec: &mut EventSpec, term: &str) -> Result<(), Failure> {
        if apply_common(spec, term)? {
            return Ok(());
        }
        let (key, value) = term.split_once('=').unwrap_or((term, "1"));
        let Some((word, bits)) = self.format(key) else {
            spec.config[0] = raw_code(term).ok_or_else(|| self.unknown_term(key))?;
            return Ok(());
        };
        let value = number_in(term, value)?;
        let width = bits.len() as u32;
        if value.checked_shr(width).is_some_and(|excess| excess != 0) {
            let message = format!("the value in '{term}' does not fit in {width} bits");
            return Err(Failure::usage(message));
        }
        // A field may be scattered: AMD's event number is bits 0-7 and 32-35.
        for (from, to) in bits.into_iter().enumerate() {
            spec.config[word] = spec.config[word] & !(1 << to) | (value >> from & 1) << to;
        }
        Ok(())
    }

    /// The index of the config word that a term sets, and the positions of its bits, lowest first.
    fn format(&self, key: &str) -> Option<(usize, Vec<u32>)> {
        let word_of = |name| CONFIG_WORDS.iter().position(|&word| word == name);
        if let Some(word) = word_of(key) {
            return Some((word, (0..64).collect()));
        }
        let format = read(&self.folder.join("format").join(key))?;
        let (word, bits) = format.split_once(':')?;
        let bits = parse_ranges(bits)?;
        let fits = bits.len() <= 64 && bits.iter().all(|&bit| bit < 64);
        Some((word_of(word).filter(|_| fits)?, bits))
    }

    fn unknown_term(&self, key: &str) -> Failure {
        let terms = file_names(&self.folder.join("format"));
        Failure::usage(format!(
            "the PMU '{}' has no term or event '{key}'",
            self.name
        ))
        .remedy(format!("rtrace list {}/", self.name))
        .suggest(key, terms.into_iter().chain(self.aliases()))
    }
}

/// The number in a raw event such as `r01c2`.
pub fn raw_code(text: &str) -> Option<u64> {
    let digits = text.strip_prefix('r')?;
    u64::from_str_radix(digits.strip_prefix("0x").unwrap_or(digits), 16).ok()
}

fn number_in(term: &str, value: &str) -> Result<u64, Failure> {
    number(value).ok_or_else(|| Failure::usage(format!("the value in '{term}' is not a number")))
}

/// Applies a term that is valid for every event: `name`, `period` or `freq`. Returns false for any
/// other term.
pub fn apply_common(spec: &mut EventSpec, term: &str) -> Result<bool, Failure> {
    match term.split_once('=') {
        Some(("name", name)) => spec.name = name.trim_matches('\'').into(),
        Some(("period", count)) => spec.rate = Some(Rate::Period(number_in(term, count)?)),
        Some(("freq", hertz)) => spec.rate = Some(Rate::Frequency(number_in(term, hertz)?)),
        _ => return Ok(false),
    }
    Ok(true)
}

fn number(text: &str) -> Option<u64> {
    match text.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => text.parse().ok(),
    }
}

pub fn read(path: &Path) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim().to_owned())
}

/// The names in a folder, sorted; none if it cannot be read.
pub fn file_names(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<_> = entries
        .filter_map(|entry| entry.file_name().into_string().ok())
        .collect();
    names.sort();
    names
}
