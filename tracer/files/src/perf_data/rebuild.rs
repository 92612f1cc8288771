//! Rebuilds perf's pipe format, and the directory that `perf record --threads` writes, as an
//! ordinary `perf.data` in a temporary file. One reader then serves all three.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BinaryHeap},
    fs::File,
    io::{self, BufReader, BufWriter, Cursor, Read, Seek, Write},
    path::Path,
};

use anyhow::{Context, Result, anyhow, ensure};
use linux_perf_data::PerfFileReader;
use zerocopy::{FromBytes, FromZeros, IntoBytes};

use super::{
    events::FileEvents,
    survey::{
        COMPRESSED, COMPRESSED2, FINISHED_ROUND, FileHeader, FileSection, LARGEST_FEATURES,
        MOST_EVENTS, RecordHeader, packed, read, read_at, survey,
    },
};
use rtrace_capture::perf::PerfRecord;
use rtrace_kernel::perf::bindings as sys;

/// The header size that identifies perf's pipe format.
pub const PIPE_HEADER: u64 = 16;

/// The record types that replace the file header in the pipe format.
const ATTR: u32 = 64;
const TRACING_DATA: u32 = 66;
const BUILD_ID: u32 = 67;
const FEATURE: u32 = 80;

const TRACING_DATA_FEATURE: u8 = 1;
const BUILD_ID_FEATURE: u8 = 2;
const SAMPLE_TIME_FEATURE: u8 = 21;
const FOLDER_FEATURE: u8 = 24;

/// The bytes between `FINISHED_ROUND` records. Each thread's file holds records of several CPUs, in
/// order only within each CPU, and the reader sorts two rounds at a time.
const ROUND: usize = 32 << 20;
const NO_ROOM: &str = "cannot make a temporary copy of the input; try: another TMPDIR";

/// Reads the next record with its header. `None` at the end, or an error if a record is truncated.
fn next_record(input: &mut impl Read) -> io::Result<Option<Vec<u8>>> {
    let mut bytes = Vec::new();
    if input.take(8).read_to_end(&mut bytes)? == 0 {
        return Ok(None);
    }
    let header = RecordHeader::read_from_bytes(&bytes)
        .ok()
        .filter(|it| it.size >= 8);
    bytes.resize(header.ok_or(io::ErrorKind::InvalidData)?.size.into(), 0);
    input.read_exact(&mut bytes[8..]).map(|()| Some(bytes))
}

/// A sample's time. `fields` is the first event's `sample_type`: all events have the time at the
/// same offset.
fn time_of_sample(record: &[u8], fields: u64) -> Option<u64> {
    let has = |field: u32| usize::from(fields & u64::from(field) != 0);
    let sample = PerfRecord::with_header(record)
        .filter(|it| it.kind == sys::PERF_RECORD_SAMPLE && has(sys::PERF_SAMPLE_TIME) != 0)?;
    let index =
        has(sys::PERF_SAMPLE_IDENTIFIER) + has(sys::PERF_SAMPLE_IP) + has(sys::PERF_SAMPLE_TID);
    Some(u64::from_le_bytes(*sample.body.as_chunks().0.get(index)?))
}

pub fn copied(mut input: impl Read) -> Result<File> {
    let mut file = tempfile::tempfile().context(NO_ROOM)?;
    io::copy(&mut input, &mut file).context(NO_ROOM)?;
    Ok(file)
}

struct PerfFileWriter {
    out: BufWriter<File>,
    header: FileHeader,
    /// Each event's `perf_event_attr`, and its ids.
    attrs: Vec<(Vec<u8>, Vec<u8>)>,
    features: BTreeMap<u8, Vec<u8>>,
    /// The times of the first and the last sample.
    span: Option<[u64; 2]>,
    is_damaged: bool,
}

impl PerfFileWriter {
    fn new() -> Result<Self> {
        let mut writer = Self {
            out: BufWriter::with_capacity(1 << 16, tempfile::tempfile().context(NO_ROOM)?),
            header: FileHeader::new_zeroed(),
            attrs: Vec::new(),
            features: BTreeMap::new(),
            span: None,
            is_damaged: false,
        };
        writer.header.data.offset = writer.section(&[0; size_of::<FileHeader>()])?.size;
        Ok(writer)
    }

    fn section(&mut self, bytes: &[u8]) -> Result<FileSection> {
        let offset = self.out.stream_position()?;
        self.out.write_all(bytes).context(NO_ROOM)?;
        Ok(FileSection {
            offset,
            size: bytes.len() as u64,
        })
    }

    fn record(&mut self, record: &[u8]) -> Result<()> {
        let fields = self
            .attrs
            .first()
            .and_then(|(attr, _)| <[u64; 4]>::read_from_prefix(attr).ok());
        if let Some(time) = fields.and_then(|([.., fields], _)| time_of_sample(record, fields)) {
            let [first, last] = self.span.unwrap_or([time; 2]);
            self.span = Some([first.min(time), last.max(time)]);
        }
        self.header.data.size += record.len() as u64;
        self.out.write_all(record).context(NO_ROOM)
    }

    fn add_feature(&mut self, feature: u8, bytes: &[u8]) -> Result<()> {
        if !bytes.is_empty() {
            self.features
                .entry(feature)
                .or_default()
                .extend_from_slice(bytes);
        }
        ensure!(
            self.features.values().map(Vec::len).sum::<usize>() as u64 <= LARGEST_FEATURES,
            "its header is corrupt"
        );
        Ok(())
    }

    fn finish(mut self) -> Result<File> {
        if let Some(span) = self.span {
            self.features
                .insert(SAMPLE_TIME_FEATURE, span.as_bytes().into());
        }
        if self.is_damaged {
            // `survey` stops at this invalid record, and reports that the file is cut short.
            self.record(&[0; 8])?;
        }
        let mut offset =
            self.header.data.offset + self.header.data.size + 16 * self.features.len() as u64;
        let features = std::mem::take(&mut self.features);
        for (feature, bytes) in &features {
            self.header.features[usize::from(feature / 64)] |= 1 << (feature % 64);
            self.section(
                FileSection {
                    offset,
                    size: bytes.len() as u64,
                }
                .as_bytes(),
            )?;
            offset += bytes.len() as u64;
        }
        features
            .values()
            .try_for_each(|bytes| self.section(bytes).map(drop))?;
        let (mut table, size) = (
            Vec::new(),
            self.attrs
                .iter()
                .map(|it| it.0.len())
                .max()
                .context("it ends before its list of events")?,
        );
        for (mut attr, ids) in std::mem::take(&mut self.attrs) {
            attr.resize(size, 0);
            table.extend([&attr, self.section(&ids)?.as_bytes()].concat());
        }
        (self.header.attrs, self.header.attr_size) = (self.section(&table)?, size as u64 + 16);
        (self.header.magic, self.header.size) = (*b"PERFILE2", size_of::<FileHeader>() as u64);
        self.out.rewind()?;
        self.out.write_all(self.header.as_bytes())?;
        self.out
            .into_inner()
            .map_err(io::IntoInnerError::into_error)
            .context(NO_ROOM)
    }
}

/// Rebuilds a file from perf's pipe format. `input` starts after the pipe's header.
pub fn from_pipe(mut input: impl Read) -> Result<File> {
    let mut writer = PerfFileWriter::new()?;
    loop {
        let next = next_record(&mut input);
        writer.is_damaged = next.is_err();
        let Ok(Some(bytes)) = next else {
            return writer.finish();
        };
        let (kind, body) = (read::<RecordHeader>(&mut &bytes[..])?.kind, &bytes[8..]);
        let [first, second] = read::<[u32; 2]>(&mut { body }).unwrap_or_default();
        match kind {
            ATTR => {
                let (attr, ids) = body
                    .split_at_checked(second as usize)
                    .filter(|_| writer.attrs.len() < MOST_EVENTS as usize)
                    .context("its list of events is corrupt")?;
                writer.attrs.push((attr.into(), ids.into()));
            }
            FEATURE => writer.add_feature(first as u8, body.get(8..).unwrap_or_default())?,
            BUILD_ID => writer.add_feature(BUILD_ID_FEATURE, &bytes)?,
            TRACING_DATA => {
                let mut formats = Vec::new();
                (&mut input)
                    .take(u64::from(first).min(LARGEST_FEATURES + 1))
                    .read_to_end(&mut formats)?;
                writer.add_feature(TRACING_DATA_FEATURE, &formats)?;
            }
            _ => writer.record(&bytes)?,
        }
    }
}

/// The `--threads` directory, if `path` is one or is the `data` file in one.
pub fn folder_of(path: &Path) -> Option<&Path> {
    if path.join("data").is_file() {
        return Some(path);
    }
    let header: FileHeader =
        read(&mut File::open(Some(path).filter(|it| it.is_file() && it.ends_with("data"))?).ok()?)
            .ok()?;
    let folder = path.parent().map(|it| {
        if it.as_os_str().is_empty() {
            Path::new(".")
        } else {
            it
        }
    });
    folder.filter(|_| header.magic == *b"PERFILE2" && header.features[0] >> FOLDER_FEATURE & 1 != 0)
}

pub fn from_folder(folder: &Path) -> Result<File> {
    let mut file = BufReader::new(File::open(folder.join("data"))?);
    let (mut writer, header) = (PerfFileWriter::new()?, read_at::<FileHeader>(&mut file, 0)?);
    let surveyed = survey(&mut file)?;
    writer.is_damaged = surveyed.flaw.is_some();
    let reader =
        PerfFileReader::parse_file(surveyed).map_err(|error| anyhow!("it is corrupt: {error}"))?;
    let facts = reader.perf_file;
    let layout = FileEvents::new(&facts, false).all[0].layout;
    for feature in facts.features().iter() {
        writer.add_feature(
            feature.0 as u8,
            facts.feature_section_data(feature).unwrap_or_default(),
        )?;
    }
    // `survey` has checked these sizes.
    for (index, event) in (0..)
        .zip(facts.event_attributes())
        .take((header.attrs.size / header.attr_size) as usize)
    {
        let mut attr = vec![0; header.attr_size as usize - 16];
        file.seek(io::SeekFrom::Start(
            header.attrs.offset + index * header.attr_size,
        ))?;
        file.read_exact(&mut attr)?;
        writer.attrs.push((attr, event.event_ids.as_bytes().into()));
    }
    file.seek(io::SeekFrom::Start(header.data.offset))?;
    let mut parts = vec![unpacked(file.take(header.data.size))?];
    while let Ok(part) = File::open(folder.join(format!("data.{}", parts.len() - 1))) {
        parts.push(unpacked(BufReader::new(part))?);
    }
    let (mut heads, mut wanting, mut in_round) =
        (BinaryHeap::new(), Vec::from_iter(0..parts.len()), 0);
    loop {
        for part in wanting.drain(..) {
            let next = next_record(&mut parts[part]);
            writer.is_damaged |= next.is_err();
            if let Ok(Some(bytes)) = next {
                let record = PerfRecord::with_header(&bytes).filter(|it| it.kind < ATTR);
                heads.push(Reverse((
                    record.and_then(|it| layout.time(it)),
                    part,
                    bytes,
                )));
            }
        }
        let Some(Reverse((_, part, bytes))) = heads.pop() else {
            return writer.finish();
        };
        wanting.push(part);
        writer.record(&bytes)?;
        in_round += bytes.len();
        if in_round >= ROUND {
            in_round = 0;
            writer.record(
                RecordHeader {
                    kind: FINISHED_ROUND,
                    misc: 0,
                    size: 8,
                }
                .as_bytes(),
            )?;
        }
    }
}

/// Decompresses a thread's file if needed. With `-z`, each is one zstd stream, split over records.
fn unpacked(mut input: impl Read + 'static) -> Result<Box<dyn Read>> {
    let mut start = Vec::new();
    (&mut input).take(8).read_to_end(&mut start)?;
    let is_packed = PerfRecord::with_header(&start)
        .is_some_and(|it| matches!(it.kind, COMPRESSED | COMPRESSED2));
    let whole = Cursor::new(start).chain(input);
    Ok(match is_packed {
        true => Box::new(Unpacking {
            input: whole,
            packed: Cursor::default(),
            decoder: zstd::stream::raw::Decoder::new()?,
        }),
        false => Box::new(whole),
    })
}

/// A zstd reader that accepts an unterminated frame. perf never ends the frame, which the zstd
/// crate's reader treats as an error.
struct Unpacking<R> {
    input: R,
    packed: Cursor<Vec<u8>>,
    decoder: zstd::stream::raw::Decoder<'static>,
}

impl<R: Read> Read for Unpacking<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        use io::BufRead;
        use zstd::stream::raw::Operation;
        loop {
            let done = self
                .decoder
                .run_on_buffers(self.packed.fill_buf()?, buffer)?;
            self.packed.consume(done.bytes_read);
            if done.bytes_written != 0 || buffer.is_empty() {
                return Ok(done.bytes_written);
            } else if done.bytes_read == 0 {
                let Some(bytes) = next_record(&mut self.input)? else {
                    return Ok(0);
                };
                let record =
                    PerfRecord::with_header(&bytes).and_then(|it| packed(it.kind, it.body));
                self.packed = Cursor::new(record.ok_or(io::ErrorKind::InvalidData)?.into());
            }
        }
    }
}
