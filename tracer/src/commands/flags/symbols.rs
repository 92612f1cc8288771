//! Where names may come from.

#[derive(clap::Args, Debug)]
#[command(about = None, long_about = None)]
pub struct SymbolFlags {
    /// Fetch missing debug files from $DEBUGINFOD_URLS
    #[arg(long)]
    pub debuginfod: bool,
}

/// For a live run: a recording holds its stacks finished.
#[derive(clap::Args, Debug)]
#[command(about = None, long_about = None)]
pub struct LiveSymbolFlags {
    #[command(flatten)]
    pub sources: SymbolFlags,
    /// Keep the interpreter's own frames among Python's
    #[arg(long, hide_short_help = true)]
    pub interpreter_frames: bool,
}
