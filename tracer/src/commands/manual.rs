//! Shell completions and manual pages, made from the same flags as `--help`.

use std::path::Path;

use anyhow::{Context, Result};
use clap_complete::Shell;

use super::command_line;
use rtrace_writer::destination::print;

pub fn completions(shell: Shell) -> Result<u8> {
    print(|out| {
        clap_complete::generate(shell, &mut command_line::command(), "rtrace", out);
        Ok(())
    })?;
    Ok(0)
}

pub fn pages(folder: &Path) -> Result<u8> {
    clap_mangen::generate_to(command_line::for_manual(), folder)
        .with_context(|| format!("cannot write to {}", folder.display()))?;
    Ok(0)
}
