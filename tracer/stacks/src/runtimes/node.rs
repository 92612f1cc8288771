//! Node.js. Its JavaScript frames are named from the perf map that it writes when asked to.

use super::interface::{JitAdvice, Runtime};
use crate::elf::file::Elf;

pub struct NodeJs;

impl Runtime for NodeJs {
    fn name(&self) -> &'static str {
        "Node"
    }

    fn own_heap(&self, file_name: &str, _: &Elf) -> Option<&'static str> {
        (file_name == "node" || file_name.starts_with("libnode")).then_some("JavaScript")
    }

    fn jit_advice(&self) -> Option<JitAdvice> {
        Some(JitAdvice {
            file_prefixes: &["node", "libnode", "electron"],
            remedy: "node --perf-basic-prof --interpreted-frames-native-stack",
        })
    }
}
