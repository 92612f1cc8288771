//! `-P`: whether a syscall touches a file, or anything in a folder.
//!
//! A file in a chroot matches by its path inside and by its path outside. A truncated path could be
//! any path, so it matches too.

use std::{
    os::unix::ffi::{OsStrExt, OsStringExt},
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use rtrace_kernel::perf::matches_glob;
use rtrace_model::{Call, Content, NamedPath, Node, OpenFile, Value};

/// Clones share the record of which paths have matched.
#[derive(Clone)]
pub struct PathFilter {
    wanted: Arc<[WantedPath]>,
    scratch: Vec<u8>,
}

/// The argument of one `-P`.
struct WantedPath {
    typed: PathBuf,
    /// The path as typed, made absolute, and with its symbolic links resolved.
    forms: Vec<Vec<u8>>,
    pattern: Option<Pattern>,
    has_matched: AtomicBool,
}

enum Pattern {
    /// A name or a glob with no slash, for the last component of a path. It does not match the
    /// folders above a file, or `-P src` would show everything in a project below `~/src`.
    Name(String),
    /// A glob for each component of a file or of a folder above it. `**` is any number of them.
    Components(Vec<String>),
}

impl WantedPath {
    fn new(path: &Path) -> Self {
        let mut forms = vec![path.as_os_str().as_bytes().to_vec()];
        forms.extend(absolute(path));
        let real = path.canonicalize().ok();
        forms.extend(real.map(|real| real.into_os_string().into_vec()));
        Self {
            typed: path.into(),
            forms,
            pattern: Pattern::new(path),
            has_matched: AtomicBool::new(false),
        }
    }

    fn covers(&self, path: &[u8]) -> bool {
        self.forms.iter().any(|form| {
            let below = path.strip_prefix(form.strip_suffix(b"/").unwrap_or(form));
            below.is_some_and(|below| below.is_empty() || below.starts_with(b"/"))
        }) || self.pattern.as_ref().is_some_and(|it| it.covers(path))
    }
}

impl Pattern {
    fn new(path: &Path) -> Option<Self> {
        let text = path.to_str()?;
        if !text.contains('/') && !["", ".", ".."].contains(&text) {
            return Some(Self::Name(text.into()));
        }
        if !text.contains(['*', '?']) {
            return None;
        }
        let whole = match ["/", "./", "../"].iter().any(|it| text.starts_with(it)) {
            true => String::from_utf8(absolute(path)?).ok()?,
            false => format!("**/{text}"),
        };
        Some(Self::Components(
            components(&whole).map(Into::into).collect(),
        ))
    }

    fn covers(&self, path: &[u8]) -> bool {
        let path = String::from_utf8_lossy(path);
        let globs = match self {
            Self::Name(glob) => {
                let name = components(&path).next_back();
                return name.is_some_and(|name| matches_glob(glob, name));
            }
            Self::Components(globs) => globs,
        };
        let names = Vec::from_iter(components(&path));
        // `reached[n]` is true if the globs so far match exactly the first `n` names.
        let mut reached = vec![false; names.len() + 1];
        reached[0] = true;
        for glob in globs {
            if glob == "**" {
                (0..names.len()).for_each(|n| reached[n + 1] |= reached[n]);
            } else {
                for (n, name) in names.iter().enumerate().rev() {
                    reached[n + 1] = reached[n] && matches_glob(glob, name);
                }
                reached[0] = false;
            }
        }
        reached.contains(&true)
    }
}

impl PathFilter {
    pub fn new(paths: &[PathBuf]) -> Self {
        Self {
            wanted: paths.iter().map(|path| WantedPath::new(path)).collect(),
            scratch: Vec::new(),
        }
    }

    /// The paths that none of the syscalls tested so far can have touched.
    pub fn unmatched(&self) -> impl Iterator<Item = &Path> {
        let wanted = self.wanted.iter();
        let unmatched = wanted.filter(|it| !it.has_matched.load(Relaxed));
        unmatched.map(|it| it.typed.as_path())
    }

    pub fn are_touched_by(&mut self, call: &Call<'_>) -> bool {
        let mut is_touched = false;
        for wanted in &*self.wanted {
            let has_matched = wanted.has_matched.load(Relaxed);
            let scratch = &mut self.scratch;
            if !(is_touched && has_matched) && (PathTest { wanted, scratch }).is_touched_by(call) {
                is_touched = true;
                if !has_matched {
                    wanted.has_matched.store(true, Relaxed);
                }
            }
        }
        is_touched
    }
}

/// Tests the paths of a syscall against one `-P`.
struct PathTest<'a> {
    wanted: &'a WantedPath,
    scratch: &'a mut Vec<u8>,
}

impl PathTest<'_> {
    fn is_touched_by(&mut self, call: &Call<'_>) -> bool {
        let is_cut_path = |node: &Node| {
            matches!(
                node.value,
                Value::Bytes {
                    content: Content::Path,
                    cut: true,
                    ..
                }
            )
        };
        call.args.nodes.iter().any(is_cut_path)
            || call.paths().any(|path| self.is_named_by(&path))
            || call.descriptors().any(|descriptor| {
                // The working directory is only where a path starts from.
                let file = descriptor.file.filter(|_| descriptor.fd.0 >= 0);
                file.is_some_and(|file| {
                    self.scratch.clear();
                    file.write_path(self.scratch);
                    file.is_cut() || self.covers_from_either_root(Some(file))
                })
            })
    }

    fn is_named_by(&mut self, path: &NamedPath<'_>) -> bool {
        if self.wanted.forms.iter().any(|form| form == path.bytes) {
            return true;
        }
        self.scratch.clear();
        let base = path.base.and_then(|base| base.file);
        if !path.bytes.starts_with(b"/") {
            match base {
                Some(base) if base.is_cut() => return true,
                Some(base) => base.write_path(self.scratch),
                None => return self.wanted.covers(path.bytes),
            }
        }
        descend(self.scratch, path.bytes);
        self.covers_from_either_root(base)
    }

    /// Tests the path in `scratch`, inside and outside the task's chroot. `file` is any open file
    /// of the task, and gives its root.
    fn covers_from_either_root(&mut self, file: Option<OpenFile<'_>>) -> bool {
        if self.wanted.covers(self.scratch) {
            return true;
        }
        file.and_then(|file| file.root()).is_some_and(|root| {
            let inside = self.scratch.len();
            root.write_path(self.scratch);
            self.scratch.rotate_left(inside);
            root.is_cut || self.wanted.covers(self.scratch)
        })
    }
}

fn components(path: &str) -> impl DoubleEndedIterator<Item = &str> {
    path.split('/').filter(|name| !name.is_empty())
}

fn absolute(path: &Path) -> Option<Vec<u8>> {
    let (absolute, mut tidy) = (std::path::absolute(path).ok()?, Vec::new());
    descend(&mut tidy, absolute.as_os_str().as_bytes());
    Some(tidy)
}

/// Appends `path` to `folder`, and resolves `.` and `..` without looking at the file system.
pub(crate) fn descend(folder: &mut Vec<u8>, path: &[u8]) {
    folder.pop_if(|last| *last == b'/');
    for name in path.split(|byte| *byte == b'/') {
        match name {
            b"" | b"." => {}
            b".." => folder.truncate(memchr::memrchr(b'/', folder).unwrap_or(0)),
            name => {
                folder.push(b'/');
                folder.extend_from_slice(name);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_globs_match_as_documented() {
        let cases = [
            ("libfoo.so", "/usr/lib/libfoo.so", true),
            ("libfoo.so", "/usr/lib/libfoo.so.1", false),
            ("lib", "/usr/lib/libfoo.so", false),
            ("./libfoo.so", "/usr/lib/libfoo.so", false),
            ("lib/libfoo.so", "/usr/lib/libfoo.so", false),
            ("*.so", "/usr/lib/libfoo.so", true),
            ("*.so", "/usr/lib.so/a", false),
            ("lib?oo.so*", "/libfoo.so.1", true),
            ("/usr/*.so", "/usr/lib/libfoo.so", false),
            ("/usr/**/*.so", "/usr/lib/x/libfoo.so", true),
            ("/usr/**/*.so", "/usr/libfoo.so", true),
            ("/lib/*.so", "/usr/lib/libfoo.so", false),
            ("lib/*.so", "/usr/lib/libfoo.so", true),
            ("./lib/*.so", "/usr/lib/libfoo.so", false),
            ("/proc/*/fd", "/proc/12/fd/3", true),
            ("*/__pycache__", "/app/shop/__pycache__/a.pyc", true),
            ("/a/b*", "/a/b*/c", true),
        ];
        for (typed, path, expected) in cases {
            let wanted = WantedPath::new(Path::new(typed));
            assert_eq!(wanted.covers(path.as_bytes()), expected, "{typed} {path}");
        }
    }
}
