//! The facts that hold for a whole trace.

use serde_derive::{Deserialize, Serialize};

use super::{Abi, Nanos};

#[derive(Clone, Debug)]
pub struct Run {
    /// A unique id for this run.
    pub id: String,
    pub host: String,
    pub kernel: String,
    /// The traced machine's native ABI.
    pub abi: Abi,
    pub began: Nanos,
    /// The wall-clock time at `began`, since the Unix epoch.
    pub wall: Nanos,
    /// The names of the perf events that were actually sampled.
    pub sampled: Vec<String>,
    /// The names of the traced tracepoints.
    pub tracepoints: Vec<String>,
    /// What was captured, or `None` for a file that does not store this.
    pub sources: Option<Sources>,
}

/// What a run captured, so that a report can say if data that it needs is missing. Recordings store
/// this under its field names, so renaming a field changes the file format.
#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
#[serde(default)]
pub struct Sources {
    /// `None` if the run used only perf events, or the file does not store the engine.
    pub engine: Option<EngineName>,
    pub calls: CallCoverage,
    /// Off-CPU intervals were captured.
    pub waits: bool,
    pub minor_faults: bool,
    pub major_faults: bool,
    pub uring: bool,
    /// Function calls or static probes were captured.
    pub functions: bool,
    pub heap: bool,
    pub samples: bool,
    /// The off-CPU intervals were captured for an off-CPU profile, in addition to the CPU profile.
    pub off_cpu: bool,
    /// VM exits of KVM guests were captured, and guest kernel time is separated from guest user
    /// time.
    pub guests: bool,
    pub command_lines: bool,
    /// Requests were paired while recording, and the socket data was not stored.
    pub request_steps: bool,
    /// The plaintext of TLS libraries was read.
    pub tls: bool,
    /// Each thread's CPU time was captured.
    pub cpu_times: bool,
    /// Events other than samples have stacks.
    pub stacks: bool,
    /// Syscalls, waits and samples say which task their runtime was running, where that can be read.
    pub current_tasks: bool,
    /// Some processes were running before the run began.
    pub attached: bool,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum CallCoverage {
    #[default]
    None,
    /// A filter excluded some syscalls.
    Some,
    All,
}

#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum EngineName {
    Ebpf,
    Ptrace,
}
