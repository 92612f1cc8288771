//! Where names may come from.

#[derive(clap::Args, Debug)]
#[command(about = None, long_about = None)]
pub struct SymbolFlags {
    /// Fetch missing debug files from $DEBUGINFOD_URLS
    #[arg(long)]
    pub debuginfod: bool,
}
