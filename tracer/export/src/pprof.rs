//! pprof's format: a gzipped `perftools.profiles.Profile`.

use std::{
    io::{self, Write},
    sync::Arc,
};

use flate2::{Compression, write::GzEncoder};
use prost::Message;
use rustc_hash::FxHashMap;

use rtrace_analysis::{
    identity::Functions,
    profile::{Measure, Profile, ProfileEntry, Weight},
};
use rtrace_format::amount::headline;
use rtrace_model::{Frame, Module, NoticeBoard, failure::printable};

/// Writes a profile. Each sample has a count, a value, and the labels `comm`, `pid` and `tid` where
/// known.
pub fn write(profile: &Profile, out: impl Write) -> io::Result<()> {
    let mut tables = PprofTables {
        identities: Functions::of_profile(profile),
        whole: PprofProfile::default(),
        strings: FxHashMap::default(),
        mappings: FxHashMap::default(),
        functions: FxHashMap::default(),
        locations: FxHashMap::default(),
    };
    tables.string("");
    // pprof assumes that the first mapping is the main program.
    main_binary(profile)
        .into_iter()
        .for_each(|module| _ = tables.mapping(module));
    let measure = &profile.measure;
    let mut value_type = |kind: &str, unit: &str| ValueType {
        kind: tables.string(kind),
        unit: tables.string(unit),
    };
    let value = match measure {
        Measure::Samples { is_clock: true, .. } => value_type("cpu", measure.unit()),
        _ => value_type(measure.name(), measure.unit()),
    };
    let count = value_type("samples", "count");
    let mut sample_type = vec![count, value.clone()];
    let mut default_sample_type = 0;
    if let Some(other) = &profile.companion {
        // Use the sample types of Go's heap profiles, so that pprof's flags for them work.
        let is_held = *measure == Measure::Held;
        let kinds = [
            ("alloc_objects", "count"),
            ("alloc_space", "bytes"),
            ("inuse_objects", "count"),
            ("inuse_space", "bytes"),
        ];
        sample_type = kinds.map(|(kind, unit)| value_type(kind, unit)).into();
        default_sample_type = sample_type[if is_held { 3 } else { 1 }].kind;
        for (part, is_held) in [(profile, is_held), (other, !is_held)] {
            for entry in part.entries() {
                let Weight { count, value } = entry.weight;
                tables.sample(
                    entry,
                    if is_held {
                        vec![0, 0, count, value]
                    } else {
                        vec![count, value, 0, 0]
                    },
                );
            }
        }
    } else {
        for entry in profile.entries() {
            tables.sample(entry, vec![entry.weight.count, entry.weight.value]);
        }
    }
    let mut comment = vec![tables.string(&headline(profile))];
    for notice in NoticeBoard::current().all() {
        comment.push(tables.string(&printable(&format!("notice: {notice}"))));
    }
    let total = profile.total();
    let message = PprofProfile {
        sample_type,
        default_sample_type,
        time_nanos: profile.began.0,
        duration_nanos: profile.duration.0,
        period_type: Some(value),
        period: match measure {
            Measure::Samples { .. } => total.value / total.count.max(1),
            _ => 1,
        },
        comment,
        ..tables.whole
    };
    let mut gzip = GzEncoder::new(out, Compression::default());
    gzip.write_all(&message.encode_to_vec())?;
    gzip.finish()?.flush()
}

/// Guesses the main program: the file, other than a shared library, whose stacks weigh the most.
fn main_binary(profile: &Profile) -> Option<&Module> {
    let mut weights = FxHashMap::<&Module, u64>::default();
    for entry in profile.entries() {
        let mut modules = entry
            .stack
            .frames()
            .iter()
            .filter_map(|frame| frame.module.as_deref());
        if let Some(module) =
            modules.rfind(|it| !it.name.starts_with('[') && !it.name.contains(".so"))
        {
            *weights.entry(module).or_default() += entry.weight.value;
        }
    }
    weights
        .into_iter()
        .max_by_key(|(module, weight)| (*weight, &module.path))
        .map(|(module, _)| module)
}

struct PprofTables<'a> {
    identities: Functions<'a>,
    whole: PprofProfile,
    strings: FxHashMap<String, u64>,
    mappings: FxHashMap<&'a Module, u64>,
    functions: FxHashMap<(u64, u64), u64>,
    locations: FxHashMap<&'a [Arc<Frame>], u64>,
}

impl<'a> PprofTables<'a> {
    /// Interns a string. Control characters are escaped here, since pprof prints names unescaped.
    fn string(&mut self, text: &str) -> u64 {
        if let Some(&known) = self.strings.get(text) {
            return known;
        }
        let number = self.whole.string_table.len() as u64;
        self.whole.string_table.push(printable(text));
        self.strings.insert(text.into(), number);
        number
    }

    fn sample(&mut self, entry: &'a ProfileEntry, value: Vec<u64>) {
        // A pprof location is one address: the frames inlined there, and the function containing
        // them.
        let sites = entry.stack.frames().split_inclusive(|frame| !frame.inlined);
        let location_id = sites.map(|site| self.location(site)).collect();
        let mut label = vec![PprofLabel {
            key: self.string("comm"),
            text: self.string(&entry.owner.comm),
            number: 0,
        }];
        for (key, id) in [("pid", entry.owner.pid.0), ("tid", entry.owner.tid.0)] {
            label.extend((id != 0).then(|| PprofLabel {
                key: self.string(key),
                text: 0,
                number: id.into(),
            }));
        }
        self.whole.sample.push(PprofSample {
            location_id,
            value,
            label,
        });
    }

    fn location(&mut self, site: &'a [Arc<Frame>]) -> u64 {
        if let Some(&known) = self.locations.get(site) {
            return known;
        }
        let line = |frame: &Arc<Frame>| PprofLine {
            function_id: self.function(frame),
            line: frame.line.unwrap_or(0).into(),
        };
        let line = site.iter().map(line).collect();
        let module = site[0].module.as_deref();
        let location = Location {
            id: self.whole.location.len() as u64 + 1,
            mapping_id: module.map_or(0, |module| self.mapping(module)),
            address: site[0].offset,
            line,
        };
        let id = location.id;
        self.whole.location.push(location);
        self.locations.insert(site, id);
        id
    }

    fn function(&mut self, frame: &Frame) -> u64 {
        // pprof's reports merge functions by name, whatever their files.
        let name = self.string(&self.identities.of(frame).label());
        let filename = self.string(frame.file.as_deref().unwrap_or(""));
        *self.functions.entry((name, filename)).or_insert_with(|| {
            let id = self.whole.function.len() as u64 + 1;
            self.whole.function.push(PprofFunction {
                id,
                name,
                filename,
                start_line: frame.first_line.unwrap_or(0).into(),
            });
            id
        })
    }

    /// Processes map a file at different addresses, so each file is described as if mapped at 0.
    fn mapping(&mut self, module: &'a Module) -> u64 {
        if let Some(&known) = self.mappings.get(module) {
            return known;
        }
        let hex: String = module
            .build_id
            .iter()
            .map(|it| format!("{it:02x}"))
            .collect();
        let mapping = PprofMapping {
            id: self.whole.mapping.len() as u64 + 1,
            memory_limit: u64::MAX,
            filename: self.string(&module.path.to_string_lossy()),
            build_id: self.string(&hex),
            has_functions: true,
            has_filenames: true,
            has_line_numbers: true,
            has_inline_frames: true,
        };
        let id = mapping.id;
        self.whole.mapping.push(mapping);
        self.mappings.insert(module, id);
        id
    }
}

// The fields of `profile.proto` that we write. Its signed fields are never negative here, so they
// encode the same as unsigned ones.

#[derive(Message)]
struct PprofProfile {
    #[prost(message, repeated, tag = 1)]
    sample_type: Vec<ValueType>,
    #[prost(message, repeated, tag = 2)]
    sample: Vec<PprofSample>,
    #[prost(message, repeated, tag = 3)]
    mapping: Vec<PprofMapping>,
    #[prost(message, repeated, tag = 4)]
    location: Vec<Location>,
    #[prost(message, repeated, tag = 5)]
    function: Vec<PprofFunction>,
    #[prost(string, repeated, tag = 6)]
    string_table: Vec<String>,
    #[prost(uint64, tag = 9)]
    time_nanos: u64,
    #[prost(uint64, tag = 10)]
    duration_nanos: u64,
    #[prost(message, optional, tag = 11)]
    period_type: Option<ValueType>,
    #[prost(uint64, tag = 12)]
    period: u64,
    #[prost(uint64, repeated, tag = 13)]
    comment: Vec<u64>,
    #[prost(uint64, tag = 14)]
    default_sample_type: u64,
}

#[derive(Clone, Message)]
struct ValueType {
    #[prost(uint64, tag = 1)]
    kind: u64,
    #[prost(uint64, tag = 2)]
    unit: u64,
}

#[derive(Message)]
struct PprofSample {
    #[prost(uint64, repeated, tag = 1)]
    location_id: Vec<u64>,
    #[prost(uint64, repeated, tag = 2)]
    value: Vec<u64>,
    #[prost(message, repeated, tag = 3)]
    label: Vec<PprofLabel>,
}

#[derive(Message)]
struct PprofLabel {
    #[prost(uint64, tag = 1)]
    key: u64,
    #[prost(uint64, tag = 2)]
    text: u64,
    #[prost(uint64, tag = 3)]
    number: u64,
}

#[derive(Message)]
struct PprofMapping {
    #[prost(uint64, tag = 1)]
    id: u64,
    #[prost(uint64, tag = 3)]
    memory_limit: u64,
    #[prost(uint64, tag = 5)]
    filename: u64,
    #[prost(uint64, tag = 6)]
    build_id: u64,
    #[prost(bool, tag = 7)]
    has_functions: bool,
    #[prost(bool, tag = 8)]
    has_filenames: bool,
    #[prost(bool, tag = 9)]
    has_line_numbers: bool,
    #[prost(bool, tag = 10)]
    has_inline_frames: bool,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = 1)]
    id: u64,
    #[prost(uint64, tag = 2)]
    mapping_id: u64,
    #[prost(uint64, tag = 3)]
    address: u64,
    #[prost(message, repeated, tag = 4)]
    line: Vec<PprofLine>,
}

#[derive(Message)]
struct PprofLine {
    #[prost(uint64, tag = 1)]
    function_id: u64,
    #[prost(uint64, tag = 2)]
    line: u64,
}

#[derive(Message)]
struct PprofFunction {
    #[prost(uint64, tag = 1)]
    id: u64,
    #[prost(uint64, tag = 2)]
    name: u64,
    #[prost(uint64, tag = 4)]
    filename: u64,
    #[prost(uint64, tag = 5)]
    start_line: u64,
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;
    use rtrace_analysis::sketch::profile;

    #[test]
    fn inlined_frames_share_the_location_of_their_host() {
        let (mut gzipped, mut bytes) = (Vec::new(), Vec::new());
        write(&profile(&[("main;host;i:small", 7)]), &mut gzipped).unwrap();
        flate2::read::GzDecoder::new(&gzipped[..])
            .read_to_end(&mut bytes)
            .unwrap();
        let whole = PprofProfile::decode(&bytes[..]).unwrap();
        let names = |id: &u64| -> Vec<&str> {
            let lines = whole.location[*id as usize - 1].line.iter();
            let functions = lines.map(|line| &whole.function[line.function_id as usize - 1]);
            functions
                .map(|it| &*whole.string_table[it.name as usize])
                .collect()
        };
        let stack: Vec<_> = whole.sample[0].location_id.iter().map(names).collect();
        assert_eq!(stack, [vec!["small", "host"], vec!["main"]]);
        assert_eq!(whole.sample[0].value, [7, 7]);
        assert_eq!(whole.string_table[0], "");
    }
}
