//! Refuses to embed an eBPF object that was built from other sources than these.

mod stamp;

use std::{env, fs, path::Path};

fn main() {
    // This is the build that makes the object.
    if env::var("CARGO_CFG_TARGET_ARCH").is_ok_and(|arch| arch == "bpf") {
        println!("cargo::rerun-if-changed=build.rs");
        return;
    }
    println!("cargo::rerun-if-changed=src");
    println!("cargo::rerun-if-changed=object");
    let problem = match (
        stamp::expected(Path::new(".")),
        fs::read_to_string(stamp::STAMP),
    ) {
        (Ok(expected), Ok(found)) if expected == found => return,
        (Ok(_), Ok(_)) => "was not built from the sources in tracer-ebpf/src".to_owned(),
        (Err(error), _) | (_, Err(error)) => format!("or its stamp cannot be read: {error}"),
    };
    println!("cargo::error=the eBPF object {problem}; rebuild it with `cargo xtask ebpf`");
}
