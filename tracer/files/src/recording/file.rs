//! The file that a new recording goes to.

use std::{
    fs::{self, File},
    io::{self, IsTerminal},
    os::fd::AsFd,
    path::Path,
};

use anyhow::{Context, Result, bail};

use rtrace_kernel::private_file;
use rtrace_model::failure::Failure;

/// Creates the file. `-` is the standard output. An existing file is renamed with the suffix
/// `.old`.
pub fn create(path: &Path) -> Result<File> {
    // Opening in append mode changes nothing, and checks that another user did not plant the file.
    let file = match path == Path::new("-") {
        true => return not_a_terminal(io::stdout().as_fd().try_clone_to_owned()?.into()),
        false => private_file::create(path, true)?,
    };
    let found = file.metadata()?;
    if !found.is_file() || found.len() == 0 {
        return not_a_terminal(file);
    }
    let real = fs::canonicalize(path)?;
    let old = real.with_added_extension("old");
    let failure = Failure::new(format!(
        "cannot rename the existing {} to {}",
        path.display(),
        old.display()
    ));
    fs::rename(&real, &old).context(failure.remedy("another path for -o"))?;
    private_file::create(&real, false)
}

fn not_a_terminal(file: File) -> Result<File> {
    if file.is_terminal() {
        bail!(
            Failure::usage("a recording is binary, and cannot be written to a terminal")
                .remedy("-o FILE")
        );
    }
    Ok(file)
}
