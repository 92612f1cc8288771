//! The facts that hold for a whole trace.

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
    /// The event that is really sampled, if any is.
    pub sampled: Option<String>,
}
