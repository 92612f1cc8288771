//! The facts that hold for a whole trace.

use serde_derive::{Deserialize, Serialize};

use super::{Abi, Nanos};

#[derive(Clone, Debug)]
pub struct Run {
    /// Unique to this run.
    pub id: String,
    pub host: String,
    pub kernel: String,
    /// The machine's own ABI.
    pub abi: Abi,
    pub began: Nanos,
    /// The same instant, since 1970.
    pub wall: Nanos,
    /// The events that are really sampled.
    pub sampled: Vec<String>,
    /// The names of those that are traced.
    pub tracepoints: Vec<String>,
    /// `None` for a file that does not say.
    pub sources: Option<Sources>,
}

/// What a run captured, so that an answer can say what it was made from. A recording stores it
/// under these names.
#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
#[serde(default)]
pub struct Sources {
    /// `None` if perf events were enough, or a file does not say.
    pub engine: Option<EngineName>,
    pub calls: CallCoverage,
    /// Time off the CPU.
    pub waits: bool,
    pub minor_faults: bool,
    pub major_faults: bool,
    pub uring: bool,
    /// Calls of functions, or static probes.
    pub functions: bool,
    pub heap: bool,
    pub samples: bool,
    /// Its waits are for a profile of their own, beside that of its samples.
    pub off_cpu: bool,
    /// Exits of KVM guests; and their kernels' time is to be told from their programs'.
    pub guests: bool,
    pub command_lines: bool,
    /// Requests were paired as it was recorded, and the data on sockets was not stored.
    pub request_steps: bool,
    /// Each thread's CPU time.
    pub cpu_times: bool,
    /// Events other than samples have stacks.
    pub stacks: bool,
    /// Some processes were running before the run began.
    pub attached: bool,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum CallCoverage {
    #[default]
    None,
    /// A filter left some out.
    Some,
    All,
}

#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum EngineName {
    Ebpf,
    Ptrace,
}
