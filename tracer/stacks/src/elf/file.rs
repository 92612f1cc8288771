//! An ELF file's headers, and its sections on demand, with a limit on every read.

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom},
    ops::Range,
    os::unix::fs::FileExt,
    sync::Arc,
};

use object::{
    LittleEndian as LE, ReadCache, ReadRef, elf,
    read::elf::{FileHeader, ProgramHeader, SectionHeader},
};

use super::headerless;

/// The size limit for a header table or a note. Real files stay below it.
const HEADERS_LIMIT: u64 = 1 << 20;
/// The most bytes of one section that are read into memory.
const SECTION_LIMIT: u64 = 128 << 20;
/// The longest name that is kept, before and after demangling.
pub const NAME_LIMIT: usize = 4096;

pub struct Elf {
    pub file: Arc<File>,
    pub wide: bool,
    pub machine: u16,
    pub entry: u64,
    /// The file is an executable and not a library, so it stays mapped until its process execs or
    /// exits.
    pub is_program: bool,
    /// The GNU build id. Empty if the file has none.
    pub build_id: Vec<u8>,
    pub segments: Segments,
    sections: Vec<ElfSection>,
}

pub struct ElfSection {
    name: Vec<u8>,
    pub address: u64,
    offset: u64,
    stored: u64,
    /// The length once decompressed.
    pub size: u64,
    compression: Option<u32>,
}

/// A file's `PT_LOAD` segments, each as its range of file offsets and its link-time address.
#[derive(Clone, Default)]
pub struct Segments {
    all: Vec<(Range<u64>, u64)>,
    code: Vec<(Range<u64>, u64)>,
}

impl Segments {
    /// The load bias (run-time minus link-time address), given that the file's code is mapped at
    /// `range` from file offset `offset`.
    pub(crate) fn bias(&self, range: &Range<u64>, offset: u64) -> Option<u64> {
        let end = offset.saturating_add(range.end.saturating_sub(range.start));
        let mut code = self.code.iter();
        let (place, address) = code.find(|(place, _)| place.start < end && offset < place.end)?;
        let loaded = range.start.wrapping_add(place.start.wrapping_sub(offset));
        Some(loaded.wrapping_sub(*address))
    }

    pub fn address(&self, offset: u64) -> Option<u64> {
        let (place, address) = self.all.iter().find(|(place, _)| place.contains(&offset))?;
        address.checked_add(offset - place.start)
    }

    pub fn offset(&self, address: u64) -> Option<u64> {
        Some(self.rest(address)?.start)
    }

    /// The file offsets from the link-time `address` to the end of its segment.
    pub fn rest(&self, address: u64) -> Option<Range<u64>> {
        self.all.iter().find_map(|(place, start)| {
            let offset = place.start.checked_add(address.checked_sub(*start)?)?;
            place.contains(&offset).then_some(offset..place.end)
        })
    }

    pub fn is_code(&self, address: u64) -> bool {
        let offset = self.offset(address);
        offset.is_some_and(|offset| self.code.iter().any(|(place, _)| place.contains(&offset)))
    }
}

impl Elf {
    pub fn parse(file: Arc<File>) -> Option<Self> {
        let mut ident = [0; 5];
        file.read_exact_at(&mut ident, 0).ok()?;
        match ident[4] {
            elf::ELFCLASS64 => Self::parse_as::<elf::FileHeader64<LE>>(file),
            _ => Self::parse_as::<elf::FileHeader32<LE>>(file),
        }
    }

    fn parse_as<H: FileHeader<Endian = LE>>(file: Arc<File>) -> Option<Self> {
        let cache = ReadCache::new(OffsetReader::new(&file, 0));
        let data = BoundedFile(&cache);
        let header = H::parse(data).ok()?;
        header.endian().ok()?;
        let mut parsed = Self {
            file: file.clone(),
            wide: header.is_type_64(),
            machine: header.e_machine(LE),
            entry: header.e_entry(LE).into(),
            is_program: header.e_type(LE) == elf::ET_EXEC,
            build_id: Vec::new(),
            segments: Segments::default(),
            sections: Vec::new(),
        };
        let (mut dynamic, mut frame_index) = (0..0, None);
        for segment in header
            .program_headers(LE, data)
            .unwrap_or_default()
            .iter()
            .take(64)
        {
            let (offset, size) = segment.file_range(LE);
            if segment.p_type(LE) == elf::PT_LOAD {
                let place = offset..offset.saturating_add(size);
                let loaded = (place, segment.p_vaddr(LE).into());
                if segment.p_flags(LE) & elf::PF_X != 0 {
                    parsed.segments.code.push(loaded.clone());
                }
                parsed.segments.all.push(loaded);
            } else if let Ok(Some(notes)) = segment.notes(LE, data) {
                parsed.look_for_build_id(notes);
            }
            match segment.p_type(LE) {
                elf::PT_INTERP => parsed.is_program = true,
                elf::PT_DYNAMIC => dynamic = offset..offset.saturating_add(size),
                elf::PT_GNU_EH_FRAME => frame_index = Some((offset, segment.p_vaddr(LE).into())),
                _ => {}
            }
        }
        // Section headers may be missing: `sstrip` removes them, and they are at the end of the
        // file, so a truncated file loses them first.
        let Some(table) = header.sections(LE, data).ok().filter(|it| !it.is_empty()) else {
            for (name, address, size) in
                headerless::sections(&file, parsed.wide, dynamic, frame_index)
            {
                parsed.add_loaded(name, address, size);
            }
            return Some(parsed);
        };
        for section in table.iter().take(1024) {
            let (Ok(name), Some((offset, stored))) =
                (table.section_name(LE, section), section.file_range(LE))
            else {
                continue;
            };
            let mut found = ElfSection {
                name: name.to_vec(),
                address: section.sh_addr(LE).into(),
                offset,
                stored,
                size: stored,
                compression: None,
            };
            if let Ok(Some((compression, offset, stored))) = section.compression(LE, data) {
                use object::read::elf::CompressionHeader;
                found.compression = Some(compression.ch_type(LE));
                found.size = compression.ch_size(LE).into();
                (found.offset, found.stored) = (offset, stored);
            }
            let mut head = [0; 12];
            if let Some(rest) = name.strip_prefix(b".zdebug_")
                && file.read_exact_at(&mut head, offset).is_ok()
                && let [b'Z', b'L', b'I', b'B', size @ ..] = head
            {
                found.name = [b".debug_", rest].concat();
                (found.compression, found.size) =
                    (Some(elf::ELFCOMPRESS_ZLIB), u64::from_be_bytes(size));
                (found.offset, found.stored) =
                    (offset.saturating_add(12), stored.saturating_sub(12));
            }
            if name == b".note.gnu.build-id"
                && parsed.section(".note.gnu.build-id").is_none()
                && let Ok(Some(notes)) = section.notes(LE, data)
            {
                parsed.look_for_build_id(notes);
            }
            parsed.sections.push(found);
        }
        Some(parsed)
    }

    /// Adds a section that has no header. Its size is clamped to the end of its segment.
    fn add_loaded(&mut self, name: &str, address: u64, size: u64) {
        if let Some(place) = self.segments.rest(address) {
            let size = size.min(place.end - place.start);
            self.sections.push(ElfSection {
                name: name.into(),
                address,
                offset: place.start,
                stored: size,
                size,
                compression: None,
            });
        }
    }

    fn look_for_build_id<H: FileHeader<Endian = LE>>(
        &mut self,
        mut notes: object::read::elf::NoteIterator<'_, H>,
    ) {
        while let Ok(Some(note)) = notes.next() {
            let is_id = note.name() == elf::ELF_NOTE_GNU && note.n_type(LE) == elf::NT_GNU_BUILD_ID;
            if is_id && note.desc().len() <= 64 {
                self.build_id = note.desc().to_vec();
            }
        }
    }

    pub fn section(&self, name: &str) -> Option<&ElfSection> {
        self.sections
            .iter()
            .find(|section| section.name == name.as_bytes() && section.size > 0)
    }

    /// The link-time address range of each section that is loaded into memory.
    pub(crate) fn section_ranges(&self) -> impl Iterator<Item = Range<u64>> {
        let loaded = self.sections.iter().filter(|section| section.address != 0);
        loaded.map(|section| section.address..section.address.saturating_add(section.size))
    }

    /// Reads up to `len` bytes at a link-time address.
    pub fn read_loaded(&self, address: u64, len: u64) -> Option<Vec<u8>> {
        let place = self.segments.rest(address)?;
        let len = len.min(place.end - place.start).min(SECTION_LIMIT);
        let mut bytes = vec![0; len as usize];
        self.file.read_exact_at(&mut bytes, place.start).ok()?;
        Some(bytes)
    }

    /// The section's contents, decompressed.
    pub fn stream(&self, section: &ElfSection) -> Option<impl Read + '_> {
        let stored = OffsetReader::new(&self.file, section.offset).take(section.stored);
        let contents: Box<dyn Read> = match section.compression {
            None => Box::new(stored),
            Some(elf::ELFCOMPRESS_ZLIB) => Box::new(flate2::read::ZlibDecoder::new(stored)),
            Some(elf::ELFCOMPRESS_ZSTD) => Box::new(zstd::Decoder::new(stored).ok()?),
            Some(_) => return None,
        };
        Some(contents.take(section.size))
    }

    pub fn read(&self, name: &str) -> Option<Vec<u8>> {
        let section = self
            .section(name)
            .filter(|section| section.size <= SECTION_LIMIT)?;
        let mut bytes = Vec::with_capacity(section.size as usize);
        self.stream(section)?.read_to_end(&mut bytes).ok()?;
        (bytes.len() as u64 == section.size).then_some(bytes)
    }
}

/// Reads a file with `pread`, so that other users of the descriptor keep their file position.
pub struct OffsetReader<'a> {
    file: &'a File,
    position: u64,
}

impl<'a> OffsetReader<'a> {
    pub fn new(file: &'a File, position: u64) -> Self {
        Self { file, position }
    }
}

impl Read for OffsetReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.file.read_at(buffer, self.position)?;
        self.position += len as u64;
        Ok(len)
    }
}

impl Seek for OffsetReader<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.position = match to {
            SeekFrom::Start(position) => position,
            SeekFrom::End(by) => self.file.metadata()?.len().saturating_add_signed(by),
            SeekFrom::Current(by) => self.position.saturating_add_signed(by),
        };
        Ok(self.position)
    }
}

/// Refuses reads above [`HEADERS_LIMIT`]. The file's size is no bound, since a sparse file can hold
/// headers that are larger than memory.
#[derive(Clone, Copy)]
struct BoundedFile<'a, 'file>(&'a ReadCache<OffsetReader<'file>>);

impl<'a> ReadRef<'a> for BoundedFile<'a, '_> {
    fn len(self) -> Result<u64, ()> {
        self.0.len()
    }

    fn read_bytes_at(self, offset: u64, size: u64) -> Result<&'a [u8], ()> {
        if size > HEADERS_LIMIT {
            return Err(());
        }
        self.0.read_bytes_at(offset, size)
    }

    fn read_bytes_at_until(self, range: Range<u64>, delimiter: u8) -> Result<&'a [u8], ()> {
        self.0.read_bytes_at_until(range, delimiter)
    }
}

/// The string at `offset` in a string table.
pub fn name_at(names: &[u8], offset: u32) -> &[u8] {
    let rest = names.get(offset as usize..).unwrap_or_default();
    let rest = &rest[..rest.len().min(NAME_LIMIT)];
    &rest[..memchr::memchr(0, rest).unwrap_or(rest.len())]
}
