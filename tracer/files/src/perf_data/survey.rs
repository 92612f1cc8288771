//! Validates a `perf.data` before linux-perf-data reads it. That library allocates whatever a file
//! asks for and fails on a truncated file, so it is given a patched header that covers only the
//! valid part.

use std::io::{self, Read, Seek, SeekFrom};

use anyhow::{Context, Result, bail, ensure};
use zerocopy::{FromBytes, Immutable, IntoBytes};
use zstd::stream::raw::{DParameter, Decoder, InBuffer, Operation, OutBuffer};

/// Records are sorted a round at a time, and two rounds are held at once.
const LARGEST_ROUND: u64 = 256 << 20;
/// The memory that the library's sorter uses for each record, beyond the record's bytes.
const RECORD_OVERHEAD: u64 = 96;
pub const LARGEST_FEATURES: u64 = 64 << 20;
pub const MOST_EVENTS: u64 = 4096;
const MOST_IDS: u64 = 1 << 20;

pub const FINISHED_ROUND: u32 = 68;
const AUXTRACE: u32 = 71;
pub const COMPRESSED: u32 = 81;
pub const COMPRESSED2: u32 = 83;
const EVENT_DESC_FEATURE: u32 = 12;

#[derive(Clone, Copy, FromBytes, Immutable, IntoBytes)]
#[repr(C)]
pub struct FileSection {
    pub offset: u64,
    pub size: u64,
}

#[derive(FromBytes, Immutable, IntoBytes)]
#[repr(C)]
pub struct FileHeader {
    pub magic: [u8; 8],
    pub size: u64,
    pub attr_size: u64,
    pub attrs: FileSection,
    pub data: FileSection,
    pub event_types: FileSection,
    pub features: [u64; 4],
}

#[derive(FromBytes, Immutable, IntoBytes)]
#[repr(C)]
pub struct RecordHeader {
    pub kind: u32,
    pub misc: u16,
    pub size: u16,
}

/// A `perf.data` whose header is patched, as it is read, to cover only the valid part.
pub struct CheckedPerfFile<R> {
    file: R,
    header: FileHeader,
    position: u64,
    /// A description of the damage, if there is any.
    pub flaw: Option<String>,
}

pub fn survey<R: Read + Seek>(mut file: R) -> Result<CheckedPerfFile<R>> {
    let length = file.seek(SeekFrom::End(0))?;

    let mut header: FileHeader = read_at(&mut file, 0)?;
    check_events(&mut file, &header, length)?;
    // With the events in the legacy `event_types` section, the library reads their ids even if
    // their names are missing.
    (header.event_types, header.attr_size) = (header.attrs, header.attr_size - 16);
    header.size = size_of::<FileHeader>() as u64;

    let room = length
        .checked_sub(header.data.offset)
        .context("it is cut short")?;
    // perf writes the size when it exits, so an unfinished file has 0.
    let claimed = Some(header.data.size).filter(|&size| size > 0);
    file.seek(SeekFrom::Start(header.data.offset))?;
    header.data.size = whole_records((&mut file).take(claimed.unwrap_or(room)))?;
    let flaw = if claimed != Some(header.data.size) {
        let end = header.data.offset + header.data.size;
        Some(format!(
            "is unfinished, cut short or corrupt: read up to byte {end}"
        ))
    } else {
        let sound = check_features(&mut file, &header, length).is_ok();
        (!sound).then(|| "has lost its build ids and the names of its events".to_owned())
    };
    if flaw.is_some() {
        header.features = [0; 4];
    }
    file.rewind()?;
    Ok(CheckedPerfFile {
        file,
        header,
        position: 0,
        flaw,
    })
}

pub fn read<T: FromBytes + IntoBytes>(file: &mut impl Read) -> io::Result<T> {
    let mut value = T::new_zeroed();
    file.read_exact(value.as_mut_bytes()).map(|()| value)
}

pub fn read_at<T: FromBytes + IntoBytes>(file: &mut (impl Read + Seek), offset: u64) -> Result<T> {
    file.seek(SeekFrom::Start(offset))?;
    read(file).ok().context("it is cut short")
}

impl FileSection {
    fn fits(self, length: u64) -> bool {
        self.offset <= length && self.size <= length - self.offset
    }
}

fn check_events(file: &mut (impl Read + Seek), header: &FileHeader, length: u64) -> Result<()> {
    let corrupt = "its list of events is cut short or corrupt";
    ensure!(
        (80..=4096).contains(&header.attr_size) && header.attrs.fits(length),
        corrupt
    );
    let count = header.attrs.size / header.attr_size;
    ensure!((1..=MOST_EVENTS).contains(&count), corrupt);
    let mut ids = 0;
    for index in 1..=count {
        let end = header.attrs.offset + index * header.attr_size;
        ensure!(
            has_known_size(file, end - header.attr_size, header.attr_size - 16)?,
            corrupt
        );
        let section: FileSection = read_at(file, end - 16)?;
        ids += section.size / 8;
        ensure!(section.fits(length) && ids <= MOST_IDS, corrupt);
    }
    Ok(())
}

/// Whether a `perf_event_attr` has the size of a known version. With any other size, the library
/// loses its position and reads what follows as a length.
fn has_known_size(file: &mut (impl Read + Seek), offset: u64, room: u64) -> Result<bool> {
    let [_, size]: [u32; 2] = read_at(file, offset)?;
    Ok(u64::from(size) <= room && matches!(size, 64 | 72 | 80 | 96 | 104 | 112 | 120 | 128..))
}

fn check_features(file: &mut (impl Read + Seek), header: &FileHeader, length: u64) -> Result<()> {
    let present = (0..256).filter(|&bit| header.features[bit as usize / 64] >> (bit % 64) & 1 != 0);
    let mut total = 0;
    for (index, feature) in (0..).zip(present) {
        let section: FileSection =
            read_at(file, header.data.offset + header.data.size + 16 * index)?;
        ensure!(section.fits(length));
        total += section.size;
        ensure!(total <= LARGEST_FEATURES);
        if feature == EVENT_DESC_FEATURE {
            let [count, attr_size]: [u32; 2] = read_at(file, section.offset)?;
            ensure!((1..=MOST_EVENTS).contains(&count.into()));
            let mut at = section.offset + 8;
            for _ in 0..count {
                ensure!(has_known_size(file, at, attr_size.into())?);
                let [ids, name]: [u32; 2] = read_at(file, at + u64::from(attr_size))?;
                at += u64::from(attr_size) + 8 + u64::from(name) + 8 * u64::from(ids);
                ensure!(at <= section.offset + section.size);
            }
        }
    }
    Ok(())
}

/// How many bytes at the start of `data` are whole records.
fn whole_records(mut data: impl Read) -> Result<u64> {
    let (mut whole, mut round) = (0, 0);
    let mut buffer = vec![0; 1 << 16];
    let mut unpacker = None;
    while let Ok(header) = read::<RecordHeader>(&mut data) {
        let Some(length) = header.size.checked_sub(8) else {
            break;
        };
        let body = &mut buffer[..length.into()];
        if data.read_exact(body).is_err() {
            break;
        }
        round += u64::from(header.size) + RECORD_OVERHEAD;
        match header.kind {
            FINISHED_ROUND => round = 0,
            AUXTRACE => bail!("it holds a hardware trace, which rtrace does not decode"),
            COMPRESSED | COMPRESSED2 => {
                let unpacker = match &mut unpacker {
                    Some(unpacker) => unpacker,
                    None => unpacker.insert(Unpacker::new()?),
                };
                match packed(header.kind, body).and_then(|packed| unpacker.weigh(packed)) {
                    Some(weight) => round += weight,
                    None => break,
                }
            }
            _ => {}
        }
        ensure!(
            round <= LARGEST_ROUND,
            "putting its records in order would take more than {} MiB",
            (2 * LARGEST_ROUND) >> 20
        );
        whole += u64::from(header.size);
    }
    Ok(whole)
}

pub fn packed(kind: u32, body: &[u8]) -> Option<&[u8]> {
    if kind == COMPRESSED {
        return Some(body);
    }
    let (length, rest) = u64::read_from_prefix(body).ok()?;
    rest.get(..length as usize)
}

/// Follows the one zstd stream that `perf record -z` spreads over its records.
struct Unpacker {
    decoder: Decoder<'static>,
    buffer: Vec<u8>,
    /// The start of a record that is not yet fully decompressed.
    pending: Vec<u8>,
}

impl Unpacker {
    fn new() -> io::Result<Self> {
        let mut decoder = Decoder::new()?;
        decoder.set_parameter(DParameter::WindowLogMax(27))?;
        Ok(Self {
            decoder,
            buffer: vec![0; 1 << 17],
            pending: Vec::new(),
        })
    }

    /// The memory that the library needs for the records in `packed`. Counting stops at the limit.
    fn weigh(&mut self, packed: &[u8]) -> Option<u64> {
        let (mut input, mut weight) = (InBuffer::around(packed), 0);
        loop {
            let mut output = OutBuffer::around(&mut self.buffer[..]);
            self.decoder.run(&mut input, &mut output).ok()?;
            let filled = output.pos();
            self.pending.extend_from_slice(&self.buffer[..filled]);
            let mut rest = &self.pending[..];
            while let Ok((header, _)) = RecordHeader::read_from_prefix(rest)
                && rest.split_off(..usize::from(header.size)).is_some()
            {
                header.size.checked_sub(8)?;
                // The library holds each record twice: decompressed, and in the sorter.
                weight += 2 * u64::from(header.size) + RECORD_OVERHEAD;
            }
            self.pending.drain(..self.pending.len() - rest.len());
            if weight > LARGEST_ROUND || (filled < self.buffer.len() && input.pos() == packed.len())
            {
                return Some(weight);
            }
        }
    }
}

impl<R: Read> Read for CheckedPerfFile<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read(buffer)?;
        if let Some(ours) = self.header.as_bytes().get(self.position as usize..) {
            let overlap = ours.len().min(count);
            buffer[..overlap].copy_from_slice(&ours[..overlap]);
        }
        self.position += count as u64;
        Ok(count)
    }
}

impl<R: Seek> Seek for CheckedPerfFile<R> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.position = self.file.seek(to)?;
        Ok(self.position)
    }
}
