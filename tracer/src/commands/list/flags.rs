//! The flags of `rtrace list`.

#[derive(clap::Args, Debug)]
pub struct ListFlags {
    /// List only entries whose name or kind contains this, such as cache, sched:, tracepoint or
    /// %file. Given a program's path, list its functions and static probes
    pub word: Option<String>,
    /// After a program's path: list only entries whose name or kind contains this
    pub within: Option<String>,
    /// List the functions and static probes of this process and its libraries
    #[arg(short, long, conflicts_with = "within")]
    pub pid: Option<u32>,
}
