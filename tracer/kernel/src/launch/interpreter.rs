//! The program that the kernel loads to run a file: a script's `#!` line, or an ELF file's dynamic
//! linker. The kernel's error does not say what is wrong with either.

use std::{
    ffi::OsStr,
    fs::File,
    io::Read,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use object::{
    Endianness, ReadCache,
    elf::{FileHeader32, FileHeader64},
    read::elf::{FileHeader, ProgramHeader},
};

use rtrace_model::{Notice, failure::Failure};

/// The kernel reads this much of a script to find its interpreter.
const FIRST_BYTES: u64 = 256;
/// An interpreter can be a script too. The kernel follows no longer a chain than this.
const LONGEST_CHAIN: usize = 6;
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// Explains an `ENOENT` from the exec of a file that exists. `what` says what failed.
pub fn missing(what: &str, path: &Path) -> Failure {
    let mut file = path.to_owned();
    for _ in 0..LONGEST_CHAIN {
        let line = first_line(&file);
        let of_script = line.strip_prefix(b"#!").and_then(|it| words(it).next());
        let (interpreter, role) = match (of_script, dynamic_linker(&file)) {
            (Some(name), _) => (PathBuf::from(OsStr::from_bytes(name)), "interpreter"),
            (None, Some(linker)) => (linker, "dynamic linker"),
            (None, None) => break,
        };
        if interpreter.exists() {
            file = interpreter;
            continue;
        }
        let (name, shown) = (interpreter.display(), file.display());
        let message = match file == path {
            true => format!("{what}: its {role} '{name}' is missing"),
            false => format!("{what}: it needs {shown}, whose {role} '{name}' is missing"),
        };
        return match of_script {
            Some([.., b'\r']) => Failure::not_found(format!(
                "{message}, because the #! line ends in a carriage return, as lines do on Windows"
            ))
            .remedy(without_returns(&file)),
            Some(_) => Failure::not_found(message)
                .remedy(format!("installing it, or changing the #! line of {shown}")),
            None => Failure::not_found(message)
                .remedy("a build for this machine's architecture and C library"),
        };
    }
    Failure::not_found(format!("{what}: its interpreter is missing"))
        .remedy(format!("file {}", path.display()))
}

/// Explains an `ENOEXEC`.
pub fn unknown_format(what: &str, path: &Path) -> Failure {
    let line = first_line(path);
    match line.strip_prefix(BYTE_ORDER_MARK) {
        Some([b'#', b'!', ..]) => {
            Failure::not_executable(format!("{what}: a byte-order mark hides its #! line"))
                .remedy(format!(r"sed -i '1s/^\xef\xbb\xbf//' {}", path.display()))
        }
        _ => Failure::not_executable(what)
            .remedy("a #! line if it is a script, or a build for this machine"),
    }
}

/// A notice for a `#!` line whose argument ends in a carriage return, as in `#!/usr/bin/env python3`
/// from Windows. The exec succeeds, and the interpreter then complains of a name that looks right.
pub fn stray_return(path: &Path) -> Option<Notice> {
    let line = first_line(path);
    let mut words = words(line.strip_prefix(b"#!")?);
    let (interpreter, last) = (words.next()?, words.last()?);
    let [interpreter, last] = [interpreter, last].map(String::from_utf8_lossy);
    let is_stray = last.ends_with('\r') && Path::new(&*interpreter).exists();
    is_stray.then(|| {
        let shown = path.display();
        let message = format!(
            "the #! line of {shown} ends in a carriage return, as lines do on Windows, so \
             {interpreter} is given '{last}'"
        );
        Notice::new("carriage_return", message).remedy(without_returns(path))
    })
}

fn without_returns(script: &Path) -> String {
    format!(r"sed -i 's/\r$//' {}", script.display())
}

/// Opens only a regular file, since opening a FIFO would block.
fn open(path: &Path) -> Option<File> {
    path.is_file().then(|| File::open(path).ok())?
}

/// The file's first line without its newline, or nothing if the file cannot be read.
fn first_line(path: &Path) -> Vec<u8> {
    let mut bytes = Vec::new();
    if let Some(file) = open(path) {
        _ = file.take(FIRST_BYTES).read_to_end(&mut bytes);
    }
    bytes.truncate(memchr::memchr(b'\n', &bytes).unwrap_or(bytes.len()));
    bytes
}

/// Splits as the kernel does, to which a carriage return is not a space.
fn words(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    let words = line.split(|byte| matches!(byte, b' ' | b'\t'));
    words.filter(|word| !word.is_empty())
}

fn dynamic_linker(path: &Path) -> Option<PathBuf> {
    fn of<H: FileHeader<Endian = Endianness>>(data: &ReadCache<File>) -> Option<PathBuf> {
        let header = H::parse(data).ok()?;
        let endian = header.endian().ok()?;
        let segments = header.program_headers(endian, data).ok()?.iter();
        let name = segments
            .filter(|it| it.p_filesz(endian).into() <= libc::PATH_MAX as u64)
            .find_map(|it| it.interpreter(endian, data).ok()?)?;
        Some(OsStr::from_bytes(name).into())
    }
    let data = ReadCache::new(open(path)?);
    of::<FileHeader64<Endianness>>(&data).or_else(|| of::<FileHeader32<Endianness>>(&data))
}
