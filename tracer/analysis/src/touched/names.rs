//! Turns the paths and descriptors of syscalls into absolute names, without the file system.

use rtrace_model::{Call, Content, NamedPath, Node, OpenFile, Span, Value};

use crate::paths::descend;

/// Stands for the start of a path where that is not known, as in [`OpenFile::write_path`].
const UNKNOWN_START: &[u8] = b"...";

/// Where a process's paths start from. A recording describes the working directory only for the
/// syscalls that take `AT_FDCWD`, so it is remembered for those such as `rename` that do not.
#[derive(Clone, Default)]
pub struct Origins {
    pub cwd: Option<Vec<u8>>,
    /// Empty unless the process is in a chroot.
    root: Vec<u8>,
}

impl Origins {
    pub fn learn_cwd(&mut self, cwd: &OpenFile<'_>) {
        let name = self.cwd.get_or_insert_default();
        name.clear();
        write_name(name, cwd);
        self.root.clear();
        if let Some(root) = cwd.root() {
            root.write_path(&mut self.root);
        }
    }

    /// The call's arguments and their bytes with every path made absolute, if it has a relative path
    /// and nothing to start that from.
    pub fn complete_paths(&self, call: &Call<'_>) -> Option<(Vec<Node>, Vec<u8>)> {
        let is_adrift = |path: NamedPath<'_>| path.base.is_none() && !path.bytes.starts_with(b"/");
        (self.cwd.is_some() && call.paths().any(is_adrift)).then_some(())?;
        let (mut nodes, mut data) = (call.args.nodes.to_vec(), call.args.data.to_vec());
        let mut paths = call.paths();
        for node in &mut nodes {
            if let Value::Bytes {
                span,
                content: Content::Path,
                ..
            } = &mut node.value
            {
                let whole = self.resolve(&paths.next()?);
                *span = Span {
                    start: data.len() as u32,
                    len: whole.len() as u32,
                };
                data.extend(whole);
            }
        }
        Some((nodes, data))
    }

    pub fn resolve(&self, path: &NamedPath<'_>) -> Vec<u8> {
        let mut name = Vec::new();
        match (path.base, &self.cwd) {
            _ if path.bytes.starts_with(b"/") => {
                descend(&mut name, path.bytes);
                name.splice(..0, self.root.iter().copied());
                return or_root(name);
            }
            (Some(base), _) if base.file.is_some() => {
                base.file.iter().for_each(|it| write_name(&mut name, it));
            }
            (base, Some(cwd)) if base.is_none_or(|it| it.fd.0 < 0) => name.clone_from(cwd),
            _ => {}
        }
        if !name.starts_with(b"/") {
            // `..` cannot be resolved against a start that is not known.
            let start = if name.is_empty() {
                UNKNOWN_START
            } else {
                &name
            };
            return [start, b"/", path.bytes].concat();
        }
        descend(&mut name, path.bytes);
        or_root(name)
    }
}

fn or_root(name: Vec<u8>) -> Vec<u8> {
    if name.is_empty() { b"/".into() } else { name }
}

/// Appends an open file's path, as seen from outside any chroot.
pub fn write_name(out: &mut Vec<u8>, file: &OpenFile<'_>) {
    if let Some(root) = file.root() {
        if root.is_cut {
            out.extend_from_slice(UNKNOWN_START);
        }
        root.write_path(out);
    }
    file.write_path(out);
}

/// The path of an open file, or `None` for one that was never in a folder, such as a pipe.
pub fn path_of(file: &OpenFile<'_>) -> Option<Vec<u8>> {
    let is_pseudo = rtrace_ebpf::piece::file_flag::PSEUDO & file.stat.flags != 0;
    if is_pseudo || file.socket().is_some() {
        return None;
    }
    let mut name = Vec::with_capacity(128);
    file.write_path(&mut name);
    if !name.starts_with(b"/") && !file.is_cut() {
        return None;
    }
    if file.root().is_some() {
        name.clear();
        write_name(&mut name, file);
    }
    Some(name)
}

/// What kind of thing a descriptor that has no path is, such as `pipe` or `anon_inode:[eventfd]`.
pub fn kind_of(file: &OpenFile<'_>) -> Vec<u8> {
    let mut name = Vec::new();
    file.write_path(&mut name);
    if !name.starts_with(b"anon_inode:") && name.ends_with(b"]") {
        name.truncate(memchr::memchr(b':', &name).unwrap_or(name.len()));
    }
    name
}

pub fn is_folder(file: &OpenFile<'_>) -> bool {
    u32::from(file.stat.mode) & libc::S_IFMT == libc::S_IFDIR
}

pub fn is_regular(file: &OpenFile<'_>) -> bool {
    u32::from(file.stat.mode) & libc::S_IFMT == libc::S_IFREG
}

/// Splits a path into its folder, without the last slash, and its last name.
pub fn split(path: &[u8]) -> (&[u8], &[u8]) {
    match memchr::memrchr(b'/', path) {
        Some(slash) => (&path[..slash], &path[slash + 1..]),
        None => (b"", path),
    }
}

/// `path` and then each folder above it, short of the root.
pub fn ancestors(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::successors(Some(path), |path| Some(split(path).0)).take_while(|it| !it.is_empty())
}
