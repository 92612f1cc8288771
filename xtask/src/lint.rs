//! Formatting and clippy, for every piece of Rust in the checkout.

use crate::ebpf;
use crate::shell::{self, Run};
use anyhow::Result;

const DENY: [&str; 3] = ["--", "-D", "warnings"];

pub fn check() -> Result<()> {
    shell::cargo().args(["fmt", "--all", "--check"]).run()?;
    shell::cargo()
        .args(["clippy", "--workspace", "--all-targets"])
        .args(DENY)
        .run()?;
    ebpf::cargo("clippy")?.args(DENY).run()
}
