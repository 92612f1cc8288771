//! A reader of BTF, the kernel's description of its own types. aya has one, but it does not expose
//! the members of structures.
//!
//! This reader runs at every start, so it indexes the types in one pass and copies nothing.

use anyhow::{Context, Result, bail};
use rustc_hash::FxHashMap;
use zerocopy::IntoBytes;

const MAGIC: u32 = 0xeb9f;
/// The size of the header of every type: its name, its kind and count, and a size or a type id.
const TYPE_LEN: usize = 12;
/// Limits recursion. No real type is nested this deep, but a damaged one may contain itself.
const MAX_DEPTH: usize = 32;
/// Limits how many members one search visits, so that damaged BTF cannot make it run for ever.
const MAX_MEMBERS: usize = 100_000;

mod kind {
    pub const INT: u32 = 1;
    pub const POINTER: u32 = 2;
    pub const ARRAY: u32 = 3;
    pub const STRUCT: u32 = 4;
    pub const UNION: u32 = 5;
    pub const ENUM: u32 = 6;
    pub const FORWARD: u32 = 7;
    pub const TYPEDEF: u32 = 8;
    pub const VOLATILE: u32 = 9;
    pub const CONST: u32 = 10;
    pub const RESTRICT: u32 = 11;
    pub const FUNCTION: u32 = 12;
    pub const PROTOTYPE: u32 = 13;
    pub const VARIABLE: u32 = 14;
    pub const SECTION: u32 = 15;
    pub const FLOAT: u32 = 16;
    pub const DECLARATION_TAG: u32 = 17;
    pub const TYPE_TAG: u32 = 18;
    pub const ENUM64: u32 = 19;
}

pub struct Btf<'a> {
    types: &'a [u8],
    strings: &'a [u8],
    /// The offset of each type in `types`. Index 0 is for type id 1.
    starts: Vec<u32>,
    structures: FxHashMap<&'a [u8], u32>,
}

#[derive(Clone, Copy)]
struct BtfType<'a> {
    name: u32,
    kind: u32,
    count: usize,
    has_bitfields: bool,
    /// A size or the id of another type, depending on `kind`.
    target: u32,
    rest: &'a [u8],
}

fn word(bytes: &[u8], index: usize) -> Option<u32> {
    let word = bytes.get(index * 4..)?.first_chunk()?;
    Some(u32::from_le_bytes(*word))
}

impl<'a> BtfType<'a> {
    fn read(bytes: &'a [u8]) -> Option<Self> {
        let info = word(bytes, 1)?;
        let (kind, count) = (info >> 24 & 0x7f, (info & 0xff_ffff) as usize);
        let rest_len = match kind {
            kind::INT | kind::VARIABLE | kind::DECLARATION_TAG => 4,
            kind::ARRAY => 12,
            kind::STRUCT | kind::UNION | kind::SECTION | kind::ENUM64 => count * 12,
            kind::ENUM | kind::PROTOTYPE => count * 8,
            kind::POINTER | kind::FORWARD..=kind::FUNCTION | kind::FLOAT | kind::TYPE_TAG => 0,
            _ => return None,
        };
        Some(Self {
            name: word(bytes, 0)?,
            kind,
            count,
            has_bitfields: info >> 31 != 0,
            target: word(bytes, 2)?,
            rest: bytes.get(TYPE_LEN..TYPE_LEN + rest_len)?,
        })
    }

    /// The members of a structure, or the variables of a section.
    fn triples(self) -> impl Iterator<Item = [u32; 3]> + use<'a> {
        let triple = |bytes| Some([word(bytes, 0)?, word(bytes, 1)?, word(bytes, 2)?]);
        self.rest.chunks_exact(12).filter_map(triple)
    }
}

impl<'a> Btf<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        if word(bytes, 0).is_none_or(|first| first & 0xffff != MAGIC) {
            bail!("it is not little-endian BTF");
        }
        let section = |index| {
            let start = word(bytes, 1)? as usize + word(bytes, index)? as usize;
            bytes.get(start..start + word(bytes, index + 1)? as usize)
        };
        let (types, strings) = section(2)
            .zip(section(4))
            .context("the file is truncated")?;
        let mut btf = Self {
            types,
            strings,
            starts: Vec::with_capacity(types.len() / 20),
            structures: FxHashMap::default(),
        };
        let mut at = 0;
        while at < types.len() {
            let id = btf.starts.len() as u32 + 1;
            let found = BtfType::read(&types[at..])
                .with_context(|| format!("type {id} is truncated or of an unknown kind"))?;
            btf.starts.push(at as u32);
            if found.kind == kind::STRUCT && found.name != 0 {
                btf.structures.entry(btf.string(found.name)).or_insert(id);
            }
            at += TYPE_LEN + found.rest.len();
        }
        Ok(btf)
    }

    fn string(&self, offset: u32) -> &'a [u8] {
        let rest = self.strings.get(offset as usize..).unwrap_or_default();
        &rest[..memchr::memchr(0, rest).unwrap_or(0)]
    }

    fn is_named(&self, offset: u32, name: &str) -> bool {
        let rest = self.strings.get(offset as usize..).unwrap_or_default();
        rest.get(name.len()) == Some(&0) && rest.starts_with(name.as_bytes())
    }

    fn get(&self, id: u32) -> Option<BtfType<'a>> {
        let start = *self.starts.get(id.checked_sub(1)? as usize)?;
        BtfType::read(&self.types[start as usize..])
    }

    /// Looks up a type, skipping typedefs and qualifiers such as `const`.
    fn unqualified(&self, mut id: u32) -> Option<BtfType<'a>> {
        for _ in 0..MAX_DEPTH {
            let found = self.get(id)?;
            match found.kind {
                kind::TYPEDEF | kind::VOLATILE | kind::CONST | kind::RESTRICT | kind::TYPE_TAG => {
                    id = found.target;
                }
                _ => return Some(found),
            }
        }
        None
    }

    fn of_kind(&self, kind: u32) -> impl Iterator<Item = (u32, BtfType<'a>)> {
        let is_kind = move |start: u32| u32::from(self.types[start as usize + 7] & 0x7f) == kind;
        (1..)
            .zip(&self.starts)
            .filter(move |(_, start)| is_kind(**start))
            .filter_map(|(id, _)| Some((id, self.get(id)?)))
    }

    fn find(&self, kind: u32, name: &str) -> Option<u32> {
        let mut types = self.of_kind(kind);
        Some(types.find(|(_, found)| self.is_named(found.name, name))?.0)
    }

    pub(crate) fn typedef(&self, name: &str) -> Option<u32> {
        self.find(kind::TYPEDEF, name)
    }

    pub fn function(&self, name: &str) -> Option<u32> {
        self.find(kind::FUNCTION, name)
    }

    pub fn structure(&self, name: &str) -> Option<u32> {
        self.structures.get(name.as_bytes()).copied()
    }

    /// The size of a structure in bytes.
    pub fn size(&self, structure: &str) -> Option<u32> {
        Some(self.get(self.structure(structure)?)?.target)
    }

    /// Builds a small BTF that has only the types that programs attach to: tracepoints and
    /// iterators. All other types become placeholders, so that ids stay the same. aya parses this
    /// in a fraction of the time that the full BTF takes.
    pub fn hooks_only(&self) -> Vec<u8> {
        const HEADER_LEN: u32 = 24;
        const VERSION_1: u32 = 1 << 16;
        let (mut types, mut strings) = (Vec::<[u32; 3]>::new(), vec![0]);
        let hooks = [(kind::TYPEDEF, "btf_trace_"), (kind::FUNCTION, "bpf_iter_")];
        for (kind, prefix) in hooks {
            for (id, found) in self.of_kind(kind) {
                let rest = self.strings.get(found.name as usize..).unwrap_or_default();
                if rest.starts_with(prefix.as_bytes()) {
                    types.resize(types.len().max(id as usize), [0, kind::POINTER << 24, 0]);
                    types[id as usize - 1] = [strings.len() as u32, kind << 24, 0];
                    strings.extend(self.string(found.name).iter().chain(&[0]));
                }
            }
        }
        let (types_len, strings_len) = (types.as_bytes().len() as u32, strings.len() as u32);
        let header = [
            MAGIC | VERSION_1,
            HEADER_LEN,
            0,
            types_len,
            types_len,
            strings_len,
        ];
        [header.as_bytes(), types.as_bytes(), &strings].concat()
    }

    /// The offset in bytes of a path such as `task_struct.se.cfs_rq`.
    pub fn offset(&self, path: &str) -> Option<u32> {
        let mut names = path.split('.');
        let mut id = self.structure(names.next()?)?;
        let mut bits = 0_u32;
        for name in names {
            let (inner, offset) = self.member(id, name, MAX_DEPTH, &mut { MAX_MEMBERS })?;
            (id, bits) = (inner, bits.checked_add(offset)?);
        }
        Some(bits / 8)
    }

    /// Finds a member's type and its offset in bits, also inside anonymous structures and unions.
    fn member(&self, id: u32, name: &str, depth: usize, budget: &mut usize) -> Option<(u32, u32)> {
        let owner = self.unqualified(id)?;
        if !matches!(owner.kind, kind::STRUCT | kind::UNION) {
            return None;
        }
        *budget = budget.checked_sub(owner.count)?;
        let mask = if owner.has_bitfields { 0xff_ffff } else { !0 };
        owner.triples().find_map(|[member, id, offset]| {
            if member != 0 {
                return self.is_named(member, name).then_some((id, offset & mask));
            }
            let (id, inner) = self.member(id, name, depth.checked_sub(1)?, budget)?;
            Some((id, inner.checked_add(offset & mask)?))
        })
    }

    /// Every constant of every enumeration.
    pub(crate) fn enumerators(&self) -> impl Iterator<Item = (&'a [u8], i64)> {
        let entries = self.of_kind(kind::ENUM).flat_map(|(_, found)| {
            found
                .rest
                .as_chunks::<8>()
                .0
                .iter()
                .map(move |entry| (entry, found.has_bitfields))
        });
        // For an enum, the bit in `has_bitfields` means that its values are signed.
        entries.filter_map(|(entry, is_signed)| {
            let value = word(entry, 1)?;
            Some((
                self.string(word(entry, 0)?),
                if is_signed {
                    value.cast_signed().into()
                } else {
                    value.into()
                },
            ))
        })
    }

    /// The offset of a per-CPU variable within each CPU's area.
    pub fn per_cpu(&self, name: &str) -> Option<u32> {
        let section = self.get(self.find(kind::SECTION, ".data..percpu")?)?;
        let has_name = |id| self.get(id).is_some_and(|it| self.is_named(it.name, name));
        Some(section.triples().find(|[id, ..]| has_name(*id))?[1])
    }

    /// How many arguments a tracepoint has, if the kernel has it.
    pub fn tracepoint_arguments(&self, name: &str) -> Option<usize> {
        let pointer = self.unqualified(self.typedef(&format!("btf_trace_{name}"))?)?;
        // The first parameter is the tracepoint's private data pointer, not an argument.
        self.unqualified(pointer.target)?.count.checked_sub(1)
    }
}
