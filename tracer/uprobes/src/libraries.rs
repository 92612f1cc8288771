//! Predicts the files that a command will map at start-up, so that they can be probed beforehand.
//! A file that was not predicted gets its probes once it is mapped, which is too late if the
//! process does not wait for them, as a static program does not.

use std::{
    ffi::{OsStr, OsString},
    fs,
    io::Read,
    os::unix::{ffi::OsStrExt, fs::PermissionsExt},
    path::{Path, PathBuf},
};

use object::elf::{DF_1_PIE, DT_FLAGS_1, DT_NEEDED, DT_RPATH, DT_RUNPATH};
use rustc_hash::FxHashSet;

use super::{file::ProbedFile, functions::FunctionPattern, libc_calls::is_libc};
use rtrace_capture::UserProbes;
use rtrace_kernel::launch::HeldCommand;
use rtrace_stacks::elf::{name_at, open_regular};

const MOST_FILES: usize = 1024;
/// Limits on the search of a command line and its shell scripts for the programs that they run.
const MOST_WORDS: usize = 1024;
const MOST_PROGRAMS: usize = 16;
const LONGEST_SCRIPT: u64 = 64 << 10;
/// The C library's functions with which a program can run code that it is not linked with.
const STARTERS: &str = "dlopen dlmopen execl execle execlp execv execve execvp execvpe fexecve popen posix_spawn posix_spawnp system";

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

/// The files that a command is expected to map.
pub struct CommandFiles {
    /// The program or a script's interpreter, then other programs, then libraries.
    pub files: Vec<ProbedFile>,
    /// The program can load a library or start a program that is not among `files`.
    pub may_run_other_code: bool,
}

impl CommandFiles {
    pub fn of(command: &HeldCommand, wanted: &UserProbes) -> Self {
        let search_path = list(&command.environment, b"PATH=");
        let interpreter = || ProbedFile::at(&interpreter_of(&command.path, &search_path)?);
        let mut files = Vec::from_iter(ProbedFile::at(&command.path).or_else(interpreter));
        let may_run_other_code = files.first().is_none_or(ProbedFile::may_run_other_code);
        // A static program may be a wrapper too, but has no list of imports that would show it.
        if may_run_other_code || files.iter().all(ProbedFile::is_static) {
            add_wrapped_programs(&mut files, command, &search_path);
        }
        add_libraries(&mut files, &command.environment);
        add_named_modules(&mut files, wanted);
        Self {
            files,
            may_run_other_code,
        }
    }
}

/// The paths in an environment variable. `name` ends with `=`.
fn list(environment: &[OsString], name: &[u8]) -> Vec<PathBuf> {
    let value = environment
        .iter()
        .find_map(|entry| entry.as_bytes().strip_prefix(name));
    let paths = value.unwrap_or_default().split(|byte| b": ".contains(byte));
    paths.filter(|it| !it.is_empty()).map(path_of).collect()
}

fn add_new(files: &mut Vec<ProbedFile>, found: Option<ProbedFile>) {
    let is_new = |new: &ProbedFile| files.iter().all(|known| known.identity != new.identity);
    files.extend(found.filter(|new| new.is_native() && is_new(new)));
}

/// Adds the programs that the command's arguments name, as in `nice ./app` or `sh -c './app | wc'`.
/// From shell scripts it takes only static programs, since all others wait for their probes.
fn add_wrapped_programs(
    files: &mut Vec<ProbedFile>,
    command: &HeldCommand,
    search_path: &[PathBuf],
) {
    let words_in = |text: &[u8], is_argument| {
        let words = text.split(|byte| byte.is_ascii_whitespace() || b";&|()<>'\"`=".contains(byte));
        Vec::from_iter(
            words
                .filter(|it| !it.is_empty())
                .map(|it| (path_of(it), is_argument)),
        )
    };
    let mut words = vec![(command.path.clone(), true)];
    for argument in command.arguments.iter().skip(1) {
        words.push((argument.into(), true));
        words.extend(words_in(argument.as_bytes(), true));
    }
    let (mut seen, mut next) = (FxHashSet::default(), 0);
    while let Some((word, is_argument)) = words.get(next).cloned() {
        next += 1;
        if seen.len() >= MOST_WORDS || files.len() >= MOST_PROGRAMS {
            break;
        } else if !seen.insert(word.clone()) {
            continue;
        }
        let in_path = search_path.iter().map(|folder| folder.join(&word));
        let mut places = in_path
            .filter(|_| word.components().count() == 1)
            .chain([word.clone()]);
        let Some(path) = places.find(|place| place.is_file()) else {
            continue;
        };
        let is_executable = path
            .metadata()
            .is_ok_and(|it| it.permissions().mode() & 0o111 != 0);
        let program = is_executable.then(|| ProbedFile::at(&path)).flatten();
        let is_shell = |it: PathBuf| it.as_os_str().as_bytes().ends_with(b"sh");
        if program.is_some() {
            add_new(files, program.filter(|it| is_argument || it.is_static()));
        } else if is_shell(interpreter_of(&path, search_path).unwrap_or(path.clone())) {
            let script = start_of(&path, LONGEST_SCRIPT).unwrap_or_default();
            words.extend(words_in(&script, false));
        }
    }
}

/// Adds the files that patterns name as their module, and that are not among `files`.
pub fn add_named_modules(files: &mut Vec<ProbedFile>, wanted: &UserProbes) {
    for pattern in wanted
        .functions
        .iter()
        .map(|text| FunctionPattern::parse(text))
    {
        let is_known = files.iter().any(|file| pattern.covers(&file.name));
        let Some(module) = pattern.module.filter(|_| !is_known) else {
            continue;
        };
        let is_named = |path: &PathBuf| {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            !module.contains('*') && pattern.covers(&name)
        };
        let places = match module.contains('/') {
            true => vec![module.into()],
            false => {
                let listed = system_folders().flat_map(fs::read_dir).flatten().flatten();
                let all = cached_libraries()
                    .into_iter()
                    .chain(listed.map(|it| it.path()));
                all.filter(is_named).collect()
            }
        };
        places
            .iter()
            .for_each(|place| add_new(files, ProbedFile::at(place)));
    }
}

fn cached_libraries() -> Vec<PathBuf> {
    let cache = fs::read("/etc/ld.so.cache").unwrap_or_default();
    let strings = cache.split(|byte| *byte == 0);
    strings
        .filter(|text| text.starts_with(b"/"))
        .map(path_of)
        .collect()
}

/// Adds the libraries that `files` need, directly or not.
fn add_libraries(files: &mut Vec<ProbedFile>, environment: &[OsString]) {
    let (cached, mut needed) = (cached_libraries(), list(environment, b"LD_PRELOAD="));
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
            list(environment, b"LD_LIBRARY_PATH=").into_iter().chain(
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
            add_new(files, found);
        }
        next += 1;
    }
}

fn start_of(file: &Path, most: u64) -> Option<Vec<u8>> {
    let mut start = Vec::new();
    open_regular(file)?
        .take(most)
        .read_to_end(&mut start)
        .ok()?;
    Some(start)
}

fn interpreter_of(script: &Path, search_path: &[PathBuf]) -> Option<PathBuf> {
    let start = start_of(script, 256)?;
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
    fn is_static(&self) -> bool {
        self.elf.section(".interp").is_none()
    }

    /// Whether the file has code of its own to start a process: it is a C library, a static program
    /// or a Go program.
    pub(crate) fn has_own_forks(&self) -> bool {
        let is_pie = |flags: i64| flags & i64::from(DF_1_PIE) != 0;
        let is_program = || {
            self.elf.section(".dynamic").is_none()
                || self.dynamic_values(DT_FLAGS_1).into_iter().any(is_pie)
        };
        is_libc(&self.name) || self.conventions.tasks.is_some() || self.is_static() && is_program()
    }

    fn may_run_other_code(&self) -> bool {
        let names = self.elf.read(".dynstr").unwrap_or_default();
        let is_starter = |name| STARTERS.split(' ').any(|it| it.as_bytes() == name);
        names.split(|byte| *byte == 0).any(is_starter)
    }

    fn dynamic_values(&self, tag: impl Into<i64>) -> Vec<i64> {
        let (entries, tag) = (self.elf.read(".dynamic").unwrap_or_default(), tag.into());
        let entries = entries.as_chunks::<16>().0.iter();
        let words = entries.map(|entry| -> [i64; 2] { zerocopy::transmute!(*entry) });
        let found = words.filter(|[found, _]| *found == tag);
        found.map(|[_, value]| value).collect()
    }

    fn dynamic_strings(&self, tag: impl Into<i64>) -> Vec<String> {
        let names = self.elf.read(".dynstr").unwrap_or_default();
        let name = |at| String::from_utf8_lossy(name_at(&names, at as u32)).into();
        self.dynamic_values(tag).into_iter().map(name).collect()
    }
}
