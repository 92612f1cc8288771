//! Function names by address.
//!
//! A non-inlined function is named from the symbol table and not from DWARF. Its name is then the
//! same with and without debug information, and is the alias that programmers know: `write`, not
//! `__GI___libc_write`.

use std::{fmt, ops::Range, sync::Arc};

use cpp_demangle::DemangleOptions;
use object::{LittleEndian as LE, Pod, elf, read::elf::Sym};

use super::{
    debug_file::mini_debug_info,
    file::{Elf, NAME_LIMIT, name_at},
    plt,
};

#[derive(Default)]
pub struct SymbolTable {
    /// The symbols' names, each terminated by NUL.
    names: Vec<u8>,
    symbols: Vec<Symbol>,
}

struct Symbol {
    start: u64,
    /// The function's size in bytes, or 0 if unknown.
    size: u32,
    name: u32,
    /// The name of the source file of a static function, or 0 if unknown.
    file: u32,
    /// The size comes from the symbol table, and was not inferred from the next symbol.
    is_sized: bool,
    /// The symbol is an IFUNC: its code is a resolver that picks the real function.
    is_indirect: bool,
}

impl SymbolTable {
    /// Reads the functions of `binary` from the most complete symbol table in it or its debug file.
    pub fn of(binary: &Elf, debug: Option<&Elf>) -> Self {
        let mut table = Self::default();
        let mut files = [Some(binary), debug].into_iter().flatten();
        if !files.any(|elf| table.add_table(binary, elf, ".symtab", ".strtab")) {
            table.add_table(binary, binary, ".dynsym", ".dynstr");
            if let Some(mini) = mini_debug_info(binary) {
                table.add_table(binary, &mini, ".symtab", ".strtab");
            }
        }
        for (code, name) in plt::stubs(binary).unwrap_or_default() {
            table.add(code, &name);
        }
        table.sorted()
    }

    /// Adds the functions of `binary` from a symbol table in `from`. Returns whether the table
    /// exists.
    fn add_table(&mut self, binary: &Elf, from: &Elf, symbols: &str, names: &str) -> bool {
        let (Some(entries), Some(names)) = (from.read(symbols), from.read(names)) else {
            return false;
        };
        let base = self.names.len() as u32;
        match base {
            0 => self.names = names,
            _ => self.names.extend(names),
        }
        self.names.push(0);
        let is_full = symbols == ".symtab";
        match from.wide {
            true => self.add_functions::<elf::Sym64<LE>>(binary, &entries, base, is_full),
            false => self.add_functions::<elf::Sym32<LE>>(binary, &entries, base, is_full),
        }
        true
    }

    fn add_functions<S: Sym<Endian = LE> + Pod>(
        &mut self,
        binary: &Elf,
        bytes: &[u8],
        base: u32,
        is_full: bool,
    ) {
        let count = bytes.len() / size_of::<S>();
        let (symbols, _) = object::slice_from_bytes::<S>(bytes, count).unwrap_or_default();
        let is_code = |symbol: &&S| match symbol.st_type() {
            elf::STT_FUNC | elf::STT_GNU_IFUNC => !symbol.is_undefined(LE),
            // Assembly functions often have untyped labels. On arm64, labels that start with `$`
            // are mapping symbols and not functions.
            elf::STT_NOTYPE => {
                let first = self.names.get(base as usize + symbol.st_name(LE) as usize);
                (1..elf::SHN_LORESERVE).contains(&symbol.st_shndx(LE))
                    && first.is_some_and(|first| !b"$.\0".contains(first))
                    && binary.segments.is_code(symbol.st_value(LE).into())
            }
            _ => false,
        };
        // A file symbol precedes the local symbols of its file. Symbols that the linker made local
        // may follow the wrong one, but those are hidden.
        let mut file = 0;
        let with_files = symbols.iter().map(|symbol| {
            if symbol.st_type() == elf::STT_FILE {
                file = symbol.st_name(LE).saturating_add(base);
            }
            let is_static = symbol.is_local() && symbol.st_visibility() == elf::STV_DEFAULT;
            (symbol, if is_static { file } else { 0 })
        });
        let mut functions: Vec<_> = with_files.filter(|(it, _)| is_code(it)).collect();
        // Exported aliases sort before local ones. `sorted` is stable, so it keeps that order.
        functions.sort_by_key(|(it, _)| (it.st_value(LE).into(), it.is_local()));
        let sections: Vec<_> = binary.section_ranges().collect();
        let mut covered = 0;
        for (index, &(symbol, file)) in functions.iter().enumerate() {
            let (start, size): (u64, u64) = (symbol.st_value(LE).into(), symbol.st_size(LE).into());
            if symbol.st_type() == elf::STT_NOTYPE && size == 0 && start < covered {
                continue;
            }
            covered = covered.max(start.saturating_add(size));
            // `.symtab` lists every function, so there a symbol with no size extends to the next
            // one.
            let reach = (size == 0 && is_full).then(|| {
                let later = functions[index..]
                    .iter()
                    .take(64)
                    .map(|(it, _)| it.st_value(LE).into());
                let section = sections.iter().find(|section| section.contains(&start))?;
                Some(
                    later
                        .filter(|&next| next > start)
                        .fold(section.end, u64::min)
                        - start,
                )
            });
            self.symbols.push(Symbol {
                start,
                size: reach.flatten().unwrap_or(size).try_into().unwrap_or(0),
                name: symbol.st_name(LE).saturating_add(base),
                file,
                is_sized: size != 0,
                is_indirect: symbol.st_type() == elf::STT_GNU_IFUNC,
            });
        }
    }

    pub fn add(&mut self, code: Range<u64>, name: &[u8]) {
        let size = code.end.saturating_sub(code.start).try_into().unwrap_or(0);
        self.symbols.push(Symbol {
            start: code.start,
            size,
            name: self.names.len() as u32,
            file: 0,
            is_sized: true,
            is_indirect: false,
        });
        self.names.extend(name.iter().chain(&[0]));
    }

    /// Makes the table ready for [`Self::find`].
    pub fn sorted(mut self) -> Self {
        self.symbols.sort_by_key(|symbol| symbol.start);
        self.symbols.shrink_to_fit();
        self
    }

    /// The name and address range of the function at `address`.
    ///
    /// A symbol of unknown size matches only if it starts at `known_start`, or at `address` if that
    /// is `None`. In a stripped file, the nearest preceding symbol is usually the wrong one.
    pub fn find(&self, address: u64, known_start: Option<u64>) -> Option<(Arc<str>, Range<u64>)> {
        let before = &self.symbols[..self.symbols.partition_point(|it| it.start <= address)];
        let start = before.last()?.start;
        let aliases = &before[before.partition_point(|it| it.start < start)..];
        let best = aliases
            .iter()
            .take(64)
            .filter(|symbol| match symbol.size {
                0 => start == known_start.unwrap_or(address),
                size if symbol.is_sized => address - start < size.into(),
                size => address - start < size.into() && known_start.is_none_or(|it| it == start),
            })
            .filter(|symbol| !self.name(symbol).is_empty())
            .min_by_key(|symbol| {
                let name = self.name(symbol);
                (
                    !symbol.is_sized,
                    name.iter().take_while(|&&byte| byte == b'_').count(),
                    name.len(),
                )
            })?;
        Some((
            demangle(self.name(best)),
            start..start.saturating_add(best.size.into()),
        ))
    }

    /// The name of the C or C++ file that defines the static function at `start`. Other compilers
    /// put generated names there, which differ from build to build.
    pub fn file_of(&self, start: u64) -> Option<Arc<str>> {
        let from = self.symbols.partition_point(|it| it.start < start);
        let symbol = self.symbols.get(from).filter(|it| it.start == start)?;
        let file = Some(symbol.file).filter(|&it| it != 0)?;
        let file = str::from_utf8(name_at(&self.names, file)).ok()?;
        matches!(file.rsplit_once('.')?.1, "c" | "cc" | "cpp" | "cxx").then(|| file.into())
    }

    /// The mangled name and address range of each sized function, and whether it is an IFUNC.
    pub fn functions(&self) -> impl Iterator<Item = (&[u8], Range<u64>, bool)> {
        let sized = self.symbols.iter().filter(|it| it.is_sized);
        sized.map(|it| {
            (
                self.name(it),
                it.start..it.start.saturating_add(it.size.into()),
                it.is_indirect,
            )
        })
    }

    fn name(&self, symbol: &Symbol) -> &[u8] {
        let name = name_at(&self.names, symbol.name);
        match memchr::memchr(b'@', name) {
            Some(version) if &name[version..] != b"@plt" => &name[..version],
            _ => name,
        }
    }

    pub fn weight(&self) -> usize {
        self.names.len() + size_of_val(&*self.symbols)
    }
}

/// The link-time address range of the named function or variable, from `.dynsym` or else `.symtab`.
pub fn look_up(elf: &Elf, name: &str) -> Option<Range<u64>> {
    fn find<S: Sym<Endian = LE> + Pod>(
        bytes: &[u8],
        names: &[u8],
        name: &str,
    ) -> Option<Range<u64>> {
        let (symbols, _) =
            object::slice_from_bytes::<S>(bytes, bytes.len() / size_of::<S>()).ok()?;
        let mut defined = symbols.iter().filter(|symbol| !symbol.is_undefined(LE));
        let symbol = defined.find(|it| name_at(names, it.st_name(LE)) == name.as_bytes())?;
        let start: u64 = symbol.st_value(LE).into();
        Some(start..start.checked_add(symbol.st_size(LE).into())?)
    }
    let tables = [(".dynsym", ".dynstr"), (".symtab", ".strtab")];
    tables.into_iter().find_map(|(symbols, names)| {
        let names = elf.read(names)?;
        memchr::memmem::find(&names, name.as_bytes())?;
        match elf.wide {
            true => find::<elf::Sym64<LE>>(&elf.read(symbols)?, &names, name),
            false => find::<elf::Sym32<LE>>(&elf.read(symbols)?, &names, name),
        }
    })
}

/// Demangles a symbol as perf does: Rust names lose their hash, and C++ names their parameters.
pub fn demangle(name: &[u8]) -> Arc<str> {
    use fmt::Write;

    let name = String::from_utf8_lossy(&name[..name.len().min(NAME_LIMIT)]);
    let (stem, suffix) = name.split_at(name.strip_suffix("@plt").unwrap_or(&name).len());
    let mut plain = BoundedString(String::new());
    let done = if !stem.starts_with("_Z") && !stem.starts_with("_R") {
        false
    } else if let Ok(rust) = rustc_demangle::try_demangle(stem) {
        // Format into a `String` first: rustc_demangle hides a writer's errors from the caller, and
        // has its own size limit.
        let rust = format!("{rust:#}");
        plain
            .write_str(&rust[..rust.floor_char_boundary(NAME_LIMIT)])
            .is_ok()
    } else {
        let options = DemangleOptions::new().no_params().no_return_type();
        cpp_demangle::Symbol::new(stem)
            .is_ok_and(|symbol| symbol.structured_demangle(&mut plain, &options).is_ok())
    };
    if done {
        (plain.0 + suffix).into()
    } else {
        name.into()
    }
}

/// A string limited to [`NAME_LIMIT`]. Back-references can expand a short mangled name to
/// gigabytes.
struct BoundedString(String);

impl fmt::Write for BoundedString {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if self.0.len() + text.len() > NAME_LIMIT {
            return Err(fmt::Error);
        }
        self.0.write_str(text)
    }
}
