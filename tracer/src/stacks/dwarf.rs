//! Source lines and inlined functions, through blazesym.
//!
//! blazesym maps the file that it is given, so a truncation would kill rtrace with SIGBUS, and it
//! opens whatever paths the file names. It is therefore given a private file in memory, with the
//! sections that it needs and nothing else. That also makes the cost known beforehand.

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom, Write},
    os::{fd::AsRawFd, unix::fs::FileExt},
    sync::Arc,
};

use blazesym::{
    helper::ElfResolver,
    symbolize::{CodeInfo, FindSymOpts, Symbolize},
};
use gimli::{DebugAbbrev, DebugInfo, LittleEndian};
use object::{
    LittleEndian as LE, U16, U32, U64,
    elf::{self, FileHeader64, SectionHeader64},
    pod::{bytes_of, bytes_of_slice},
};

use super::{
    elf::Elf,
    find::{memory_file, path_of},
    table::demangle,
};
use crate::model::Frame;

const SECTIONS: [&str; 11] = [
    ".note.gnu.build-id",
    ".debug_abbrev",
    ".debug_addr",
    ".debug_aranges",
    ".debug_info",
    ".debug_line",
    ".debug_line_str",
    ".debug_ranges",
    ".debug_rnglists",
    ".debug_str",
    ".debug_str_offsets",
];

/// Real code nests its entries a hundred deep or so.
const NESTING_LIMIT: isize = 1000;

pub struct Dwarf(ElfResolver);

impl Dwarf {
    /// The bytes that loading this file's debug information would copy.
    pub fn size(debug: &Elf) -> u64 {
        let sections = SECTIONS.iter().filter_map(|name| debug.section(name));
        sections.fold(0, |sum, section| sum.saturating_add(section.size))
    }

    pub fn load(debug: &Elf, supplement: Option<&Elf>) -> Option<Self> {
        let supplement = supplement.and_then(|elf| Some((extract(elf, &[]).ok()?, &elf.build_id)));
        let link = supplement.as_ref().map_or(Vec::new(), |(copy, build_id)| {
            [format!("{}\0", copy.as_raw_fd()).as_bytes(), build_id].concat()
        });
        let copy = Arc::new(extract(debug, &link).ok()?);
        is_shallow(&Elf::parse(copy.clone())?).filter(|&shallow| shallow)?;
        ElfResolver::open_with_debug_dirs(path_of(&copy), ["/proc/self/fd"])
            .ok()
            .map(Self)
    }

    /// The functions at `address`, innermost first, with only their names and lines filled in.
    pub fn frames(&self, address: u64) -> Vec<Frame> {
        let Ok(Ok(found)) = self.0.find_sym(address, &FindSymOpts::CodeInfoAndInlined) else {
            return Vec::new();
        };
        let frame = |name: &str, place: Option<&CodeInfo>, inlined| Frame {
            symbol: (!name.is_empty()).then(|| demangle(name.as_bytes())),
            file: place.map(|place| place.to_path().to_string_lossy().into()),
            line: place.and_then(|place| place.line).filter(|&line| line != 0),
            inlined,
            ..Frame::default()
        };
        let inlined = found.inlined.iter().rev();
        inlined
            .map(|function| frame(&function.name, function.code_info.as_ref(), true))
            .chain([frame(found.name, found.code_info.as_deref(), false)])
            .collect()
    }
}

/// blazesym recurses into inlined functions, so a file could nest them until the stack overflows.
/// `None` if the file is too damaged to tell.
fn is_shallow(debug: &Elf) -> Option<bool> {
    let abbreviations = debug.read(".debug_abbrev")?;
    let mut units = debug.stream(debug.section(".debug_info")?)?;
    let mut bytes = vec![0; 4];
    while units.read_exact(&mut bytes).is_ok() {
        let mut len = u64::from(u32::from_le_bytes(*bytes.first_chunk()?));
        if len == u64::from(u32::MAX) {
            // The 64-bit format.
            (&mut units).take(8).read_to_end(&mut bytes).ok()?;
            len = u64::from_le_bytes(*bytes.last_chunk()?);
        }
        (&mut units).take(len).read_to_end(&mut bytes).ok()?;
        if len > NESTING_LIMIT as u64 {
            let unit = DebugInfo::new(&bytes, LittleEndian).units().next().ok()??;
            let table = unit
                .abbreviations(&DebugAbbrev::new(&abbreviations, LittleEndian))
                .ok()?;
            let mut entries = unit.entries_raw(&table, None).ok()?;
            let mut least = 0;
            while !entries.is_empty() {
                if let Some(entry) = entries.read_abbreviation().ok()? {
                    entries.skip_attributes(entry.attributes()).ok()?;
                }
                least = entries.next_depth().min(least);
                if entries.next_depth() - least > NESTING_LIMIT {
                    return Some(false);
                }
            }
        }
        bytes.truncate(4);
    }
    Some(true)
}

fn extract(from: &Elf, supplement_link: &[u8]) -> io::Result<File> {
    let mut copy = Extract::new()?;
    for name in SECTIONS {
        if let Some(contents) = from.section(name).and_then(|section| from.stream(section)) {
            copy.add(name, contents)?;
        }
    }
    if !supplement_link.is_empty() {
        copy.add(".gnu_debugaltlink", supplement_link)?;
    }
    copy.finish()
}

/// An ELF file in the making. `object`'s writer would hold a second copy of every section.
struct Extract {
    file: File,
    names: Vec<u8>,
    sections: Vec<SectionHeader64<LE>>,
}

impl Extract {
    fn new() -> io::Result<Self> {
        let mut file = memory_file()?;
        file.seek(SeekFrom::Start(size_of::<FileHeader64<LE>>() as u64))?;
        let sections = vec![section_header(0, elf::SHT_NULL, 0, 0)];
        Ok(Self {
            file,
            names: b"\0.shstrtab\0".to_vec(),
            sections,
        })
    }

    fn align(&mut self) -> io::Result<u64> {
        let position = self.file.stream_position()?;
        self.file
            .seek(SeekFrom::Start(position.next_multiple_of(8)))
    }

    fn add(&mut self, name: &str, contents: impl io::Read) -> io::Result<()> {
        let offset = self.align()?;
        let size = io::copy(
            &mut io::BufReader::with_capacity(1 << 16, contents),
            &mut self.file,
        )?;
        let kind = if name.starts_with(".note") {
            elf::SHT_NOTE
        } else {
            elf::SHT_PROGBITS
        };
        self.sections
            .push(section_header(self.names.len() as u32, kind, offset, size));
        self.names.extend(name.bytes().chain([0]));
        Ok(())
    }

    fn finish(mut self) -> io::Result<File> {
        let offset = self.align()?;
        self.file.write_all(&self.names)?;
        self.sections.push(section_header(
            1,
            elf::SHT_STRTAB,
            offset,
            self.names.len() as u64,
        ));
        let table = self.align()?;
        self.file.write_all(bytes_of_slice(&self.sections))?;
        let count = self.sections.len() as u16;
        let header = FileHeader64 {
            e_ident: elf::Ident {
                magic: elf::ELFMAG,
                class: elf::ELFCLASS64,
                data: elf::ELFDATA2LSB,
                version: elf::EV_CURRENT,
                os_abi: 0,
                abi_version: 0,
                padding: [0; 7],
            },
            e_type: U16::new(LE, elf::ET_DYN),
            e_machine: U16::default(),
            e_version: U32::new(LE, elf::EV_CURRENT.into()),
            e_entry: U64::default(),
            e_phoff: U64::default(),
            e_shoff: U64::new(LE, table),
            e_flags: U32::default(),
            e_ehsize: U16::new(LE, size_of::<FileHeader64<LE>>() as u16),
            e_phentsize: U16::default(),
            e_phnum: U16::default(),
            e_shentsize: U16::new(LE, size_of::<SectionHeader64<LE>>() as u16),
            e_shnum: U16::new(LE, count),
            e_shstrndx: U16::new(LE, count - 1),
        };
        self.file.write_all_at(bytes_of(&header), 0)?;
        Ok(self.file)
    }
}

fn section_header(name: u32, kind: u32, offset: u64, size: u64) -> SectionHeader64<LE> {
    SectionHeader64 {
        sh_name: U32::new(LE, name),
        sh_type: U32::new(LE, kind),
        sh_flags: U64::default(),
        sh_addr: U64::default(),
        sh_offset: U64::new(LE, offset),
        sh_size: U64::new(LE, size),
        sh_link: U32::default(),
        sh_info: U32::default(),
        sh_addralign: U64::new(LE, 4),
        sh_entsize: U64::default(),
    }
}
