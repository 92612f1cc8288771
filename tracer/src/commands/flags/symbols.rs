//! The flags that control how stack frames are named.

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
