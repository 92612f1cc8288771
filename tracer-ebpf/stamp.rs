//! The stamp that ties the committed eBPF object to its sources. `cargo xtask ebpf` writes it and
//! `build.rs` checks it, so both include this file.

use std::path::{Path, PathBuf};
use std::{fs, io};

/// The object's path, relative to the crate's folder.
pub const OBJECT: &str = "object/rtrace.o";
/// The stamp's path, relative to the crate's folder.
pub const STAMP: &str = "object/stamp";

/// What the stamp should hold for the crate in `folder`. It covers the object as well as the
/// sources, so that a merge cannot pair one side's object with the other side's stamp.
pub fn expected(folder: &Path) -> io::Result<String> {
    let mut files = vec![PathBuf::from(OBJECT)];
    list_sources(folder, Path::new("src"), &mut files)?;
    files.sort();
    // FNV-1a: this guards against forgetting, not against forgery, and needs no build dependency.
    let mut hash = 0xcbf2_9ce4_8422_2325_u64;
    for file in files {
        let name = file.as_os_str().as_encoded_bytes();
        let content = fs::read(folder.join(&file))?;
        for &byte in name.iter().chain(&[0]).chain(&content).chain(&[0]) {
            hash = (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        }
    }
    Ok(format!("{hash:016x}\n"))
}

fn list_sources(folder: &Path, inside: &Path, files: &mut Vec<PathBuf>) -> io::Result<()> {
    for entry in fs::read_dir(folder.join(inside))? {
        let entry = entry?;
        let path = inside.join(entry.file_name());
        if entry.file_type()?.is_dir() {
            list_sources(folder, &path, files)?;
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            files.push(path);
        }
    }
    Ok(())
}
