//! The flags that control how stack frames are named.

use rtrace_capture::{CaptureSettings, StackCapture};
use rtrace_model::failure::Failure;

#[derive(clap::Args, Debug)]
#[command(about = None, long_about = None)]
pub struct SymbolFlags {
    /// Download missing debug files from the servers in $DEBUGINFOD_URLS
    #[arg(long)]
    pub debuginfod: bool,
}

/// The symbol flags of a live run. A recording's stacks are already unwound and named.
#[derive(clap::Args, Debug)]
#[command(about = None, long_about = None)]
pub struct LiveSymbolFlags {
    #[command(flatten)]
    pub sources: SymbolFlags,
    /// In Python stacks, also show the interpreter's own C frames
    #[arg(long, hide_short_help = true)]
    pub interpreter_frames: bool,
}

/// Refuses a symbol flag in a run that names no code. `stacks_flag` is the flag that adds stacks.
pub fn check_symbol_flags(settings: &CaptureSettings, stacks_flag: &str) -> Result<(), Failure> {
    let has_samples = settings.samples.is_some() && !settings.samples_are_optional;
    let names_code = has_samples || settings.user_probes.flag().is_some();
    let flag = match settings.stacks {
        StackCapture::None if settings.interpreter_frames => "--interpreter-frames",
        StackCapture::None if settings.debuginfod && !names_code => "--debuginfod",
        _ => return Ok(()),
    };
    Err(Failure::usage(format!("{flag} has no effect without stacks")).remedy(stacks_flag))
}
