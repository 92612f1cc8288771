//! The flags of `rtrace list`.

#[derive(clap::Args, Debug)]
pub struct ListFlags {
    /// Only names or kinds that contain this, as in cache, sched:, tracepoint or %file; or a program's path, for its functions and static probes
    pub word: Option<String>,
    /// After a program, or with -p: only names or kinds that contain this
    pub within: Option<String>,
    /// The functions and static probes of this process and its libraries
    #[arg(short, long, conflicts_with = "within")]
    pub pid: Option<u32>,
}
