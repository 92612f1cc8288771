//! `-P`: whether a syscall touches a file, or anything in a folder.
//!
//! A file in a chroot matches by its path inside and by its path outside. A truncated path could be
//! any path, so it matches too.

use std::{
    os::unix::ffi::{OsStrExt, OsStringExt},
    path::PathBuf,
};

use rtrace_model::{Call, Content, NamedPath, Node, OpenFile, Value};

#[derive(Clone)]
pub struct PathFilter {
    /// Each path in three forms: as typed, made absolute, and with its symbolic links resolved.
    wanted: Vec<Vec<u8>>,
    scratch: Vec<u8>,
}

impl PathFilter {
    pub fn new(paths: &[PathBuf]) -> Self {
        let mut wanted = Vec::new();
        for path in paths {
            if let Ok(absolute) = std::path::absolute(path) {
                let mut tidy = Vec::new();
                descend(&mut tidy, absolute.as_os_str().as_bytes());
                wanted.push(tidy);
            }
            wanted.extend(
                path.canonicalize()
                    .ok()
                    .map(|real| real.into_os_string().into_vec()),
            );
            wanted.push(path.as_os_str().as_bytes().to_vec());
        }
        let scratch = Vec::new();
        Self { wanted, scratch }
    }

    pub fn are_touched_by(&mut self, call: &Call<'_>) -> bool {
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
                    file.write_path(&mut self.scratch);
                    file.is_cut() || self.covers_from_either_root(Some(file))
                })
            })
    }

    fn is_named_by(&mut self, path: &NamedPath<'_>) -> bool {
        if self.wanted.iter().any(|wanted| wanted == path.bytes) {
            return true;
        }
        self.scratch.clear();
        let base = path.base.and_then(|base| base.file);
        if !path.bytes.starts_with(b"/") {
            match base {
                Some(base) if base.is_cut() => return true,
                Some(base) => base.write_path(&mut self.scratch),
                None => return self.covers(path.bytes),
            }
        }
        descend(&mut self.scratch, path.bytes);
        self.covers_from_either_root(base)
    }

    /// Tests the path in `scratch`, inside and outside the task's chroot. `file` is any open file
    /// of the task, and gives its root.
    fn covers_from_either_root(&mut self, file: Option<OpenFile<'_>>) -> bool {
        if self.covers(&self.scratch) {
            return true;
        }
        file.and_then(|file| file.root()).is_some_and(|root| {
            let inside = self.scratch.len();
            root.write_path(&mut self.scratch);
            self.scratch.rotate_left(inside);
            root.is_cut || self.covers(&self.scratch)
        })
    }

    fn covers(&self, path: &[u8]) -> bool {
        self.wanted.iter().any(|wanted| {
            let below = path.strip_prefix(wanted.strip_suffix(b"/").unwrap_or(wanted));
            below.is_some_and(|below| below.is_empty() || below.starts_with(b"/"))
        })
    }
}

/// Appends `path` to `folder`, and resolves `.` and `..` without looking at the file system.
fn descend(folder: &mut Vec<u8>, path: &[u8]) {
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
