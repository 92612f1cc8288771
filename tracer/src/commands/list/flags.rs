//! The flags of `rtrace list`.

#[derive(clap::Args, Debug)]
pub struct ListFlags {
    /// Only names or kinds that contain this, as in cache, sched:, tracepoint or %file
    pub word: Option<String>,
}
