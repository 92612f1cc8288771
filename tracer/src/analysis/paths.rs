//! `-P`: whether a call touches a file, or anything in a folder.

use std::{
    os::unix::ffi::{OsStrExt, OsStringExt},
    path::PathBuf,
};

use crate::model::{Call, NamedPath};

pub struct PathFilter {
    /// Each as it was typed, made absolute, and with its links resolved.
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
        call.paths().any(|path| self.is_named_by(&path))
            || call.descriptors().any(|descriptor| {
                // The working directory is only where a path starts from.
                let file = descriptor.file.filter(|_| descriptor.fd.0 >= 0);
                file.is_some_and(|file| {
                    self.scratch.clear();
                    file.write_path(&mut self.scratch);
                    self.covers(&self.scratch)
                })
            })
    }

    fn is_named_by(&mut self, path: &NamedPath<'_>) -> bool {
        if self.wanted.iter().any(|wanted| wanted == path.bytes) {
            return true;
        }
        self.scratch.clear();
        if !path.bytes.starts_with(b"/") {
            match path.base.and_then(|base| base.file) {
                Some(base) => base.write_path(&mut self.scratch),
                None => return self.covers(path.bytes),
            }
        }
        descend(&mut self.scratch, path.bytes);
        self.covers(&self.scratch)
    }

    fn covers(&self, path: &[u8]) -> bool {
        self.wanted.iter().any(|wanted| {
            let below = path.strip_prefix(wanted.strip_suffix(b"/").unwrap_or(wanted));
            below.is_some_and(|below| below.is_empty() || below.starts_with(b"/"))
        })
    }
}

/// Appends the names of `path` to `folder`, going by the text alone.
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
