//! Predicts the files that a command will map at start-up, so that they can be probed beforehand.
//! Waiting for the mappings would miss the first calls. A file that was not predicted gets its
//! probes once it is mapped.

use std::{
    ffi::{OsStr, OsString},
    fs,
    io::Read,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use object::elf::{DT_NEEDED, DT_RPATH, DT_RUNPATH};

use super::file::ProbedFile;
use rtrace_stacks::elf::{name_at, open_regular};

const MOST_FILES: usize = 1024;

fn path_of(bytes: &[u8]) -> PathBuf {
    OsStr::from_bytes(bytes).into()
}

/// The folders that the dynamic linker searches last. Many container images have no `ld.so.cache`,
/// and musl never has one.
fn system_folders() -> impl Iterator<Item = PathBuf> {
    let multiarch = format!("lib/{}-linux-gnu", std::env::consts::ARCH);
    [multiarch, "lib64".into(), "lib".into()]
        .into_iter()
        .flat_map(|folder| ["/", "/usr"].map(|prefix| Path::new(prefix).join(&folder)))
}

/// The program, or a script's interpreter, and then its libraries.
pub fn files_of_program(path: &Path, environment: &[OsString]) -> Vec<ProbedFile> {
    let list = |name: &[u8]| {
        let value = environment
            .iter()
            .find_map(|entry| entry.as_bytes().strip_prefix(name));
        Vec::from_iter(
            value
                .unwrap_or_default()
                .split(|byte| b": ".contains(byte))
                .filter(|it| !it.is_empty())
                .map(path_of),
        )
    };
    let mut files = Vec::from_iter(
        ProbedFile::at(path).or_else(|| ProbedFile::at(&interpreter_of(path, &list(b"PATH="))?)),
    );
    let (cache, mut needed) = (
        fs::read("/etc/ld.so.cache").unwrap_or_default(),
        list(b"LD_PRELOAD="),
    );
    let cached = Vec::from_iter(
        cache
            .split(|byte| *byte == 0)
            .filter(|text| text.starts_with(b"/"))
            .map(path_of),
    );
    let mut next = 0;
    while let Some(file) = files.get(next).filter(|_| files.len() < MOST_FILES) {
        let origin = file
            .path()
            .parent()
            .unwrap_or(Path::new("/"))
            .to_string_lossy();
        let own = [DT_RPATH, DT_RUNPATH]
            .map(|tag| file.dynamic_strings(tag).join(":"))
            .join(":");
        let own = own
            .replace("${ORIGIN}", &origin)
            .replace("$ORIGIN", &origin);
        let folders = Vec::from_iter(
            list(b"LD_LIBRARY_PATH=").into_iter().chain(
                own.split(':')
                    .filter(|it| !it.is_empty())
                    .map(PathBuf::from),
            ),
        );
        needed.extend(
            file.dynamic_strings(DT_NEEDED)
                .into_iter()
                .map(PathBuf::from),
        );
        for name in needed.drain(..) {
            let named = (name.components().count() > 1).then(|| name.clone());
            let mut places = named
                .into_iter()
                .chain(folders.iter().map(|folder| folder.join(&name)))
                .chain(cached.iter().filter(|path| path.ends_with(&name)).cloned())
                .chain(system_folders().map(|folder| folder.join(&name)));
            let found =
                places.find_map(|place| ProbedFile::at(&place).filter(ProbedFile::is_native));
            files.extend(
                found.filter(|new| files.iter().all(|known| known.identity != new.identity)),
            );
        }
        next += 1;
    }
    files
}

fn interpreter_of(script: &Path, search_path: &[PathBuf]) -> Option<PathBuf> {
    let mut start = Vec::new();
    open_regular(script)?
        .take(256)
        .read_to_end(&mut start)
        .ok()?;
    let line = start
        .strip_prefix(b"#!")?
        .split(|byte| *byte == b'\n')
        .next()?;
    let mut words = line
        .split(u8::is_ascii_whitespace)
        .filter(|word| !word.is_empty())
        .map(path_of);
    match (words.next()?, words.next()) {
        (first, Some(name)) if first.ends_with("env") => search_path
            .iter()
            .map(|folder| folder.join(&name))
            .find(|path| path.is_file()),
        (first, _) => Some(first),
    }
}

impl ProbedFile {
    fn dynamic_strings(&self, tag: impl Into<i64>) -> Vec<String> {
        let [entries, names] =
            [".dynamic", ".dynstr"].map(|name| self.elf.read(name).unwrap_or_default());
        let (tag, words) = (
            tag.into(),
            entries
                .as_chunks::<16>()
                .0
                .iter()
                .map(|entry| -> [i64; 2] { zerocopy::transmute!(*entry) }),
        );
        words
            .filter(|[found, _]| *found == tag)
            .map(|[_, name]| String::from_utf8_lossy(name_at(&names, name as u32)).into())
            .collect()
    }
}
