//! Compiles one program of tests/programs. The tests compile programs on demand. xtask includes
//! this file too, to compile them in advance for guests, which have no compiler.
//!
//! In a program, a line `// cc: FLAGS` adds compiler flags, and `// only: x86_64` leaves the
//! program out on other architectures.

use std::path::Path;
use std::process::Command;
use std::{fs, io};

const FLAGS: &str = "-O1 -g -Wall -Wextra -Werror -D_GNU_SOURCE -pthread";

/// Compiles `source` into `folder`, unless the binary there is newer than both the source and the
/// headers beside it.
pub fn program(source: &Path, compiler: &str, arch: &str, folder: &Path) -> io::Result<()> {
    let text = fs::read_to_string(source)?;
    let setting = |name| text.lines().find_map(|line| line.strip_prefix(name));
    let binary = folder.join(source.file_stem().unwrap_or_default());
    if setting("// only: ").is_some_and(|only| only != arch) || is_fresh(&binary, source)? {
        return Ok(());
    }
    fs::create_dir_all(folder)?;
    // Write to a new file and rename it, since another test run may be executing the old binary.
    let draft = binary.with_extension(std::process::id().to_string());
    let status = Command::new(compiler)
        .args(FLAGS.split(' '))
        // Lets -m32 find <asm/…> without the gcc-multilib package.
        .args(["-idirafter", &format!("/usr/include/{arch}-linux-gnu")])
        .arg(source)
        .args(setting("// cc: ").unwrap_or_default().split_whitespace())
        .arg("-o")
        .arg(&draft)
        .status()?;
    if !status.success() {
        return Err(io::Error::other(format!(
            "{compiler} cannot compile {source:?}"
        )));
    }
    fs::rename(draft, binary)
}

fn is_fresh(binary: &Path, source: &Path) -> io::Result<bool> {
    let Ok(built) = fs::metadata(binary).and_then(|binary| binary.modified()) else {
        return Ok(false);
    };
    for entry in fs::read_dir(source.with_file_name(""))? {
        let path = entry?.path();
        let is_input = path == source || path.extension().is_some_and(|extension| extension == "h");
        if is_input && fs::metadata(path)?.modified()? > built {
            return Ok(false);
        }
    }
    Ok(true)
}
