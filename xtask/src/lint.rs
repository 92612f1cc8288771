//! Formatting and clippy, for every piece of Rust in the checkout.

use crate::shell::{self, Run};
use crate::{ebpf, install};
use anyhow::Result;

const DENY: [&str; 3] = ["--", "-D", "warnings"];

pub fn check() -> Result<()> {
    check_user_space()?;
    ebpf::cargo("clippy")?.args(DENY).run()
}

/// All but clippy on the eBPF programs, which needs their toolchain.
pub fn check_user_space() -> Result<()> {
    install::rust_component("rustfmt", "bin/rustfmt")?;
    install::rust_component("clippy", "bin/cargo-clippy")?;
    shell::cargo().args(["fmt", "--all", "--check"]).run()?;
    shell::cargo()
        .args(["clippy", "--workspace", "--all-targets"])
        .args(DENY)
        .run()
}
