//! The list of runtimes.

use super::{
    go::Go, hotspot::HotSpot, interface::Runtime, jit_only::JitOnly, node::NodeJs, python::Python,
};

/// Where several runtimes recognise a file or a process, the first one wins.
#[rustfmt::skip]
pub const RUNTIMES: &[&dyn Runtime] = &[
    &Python,
    &Go,
    &NodeJs,
    &JitOnly::new("Deno", &["deno"], "deno --v8-flags=--perf-basic-prof"),
    &HotSpot,
    &JitOnly::new(".NET", &["libcoreclr"], "DOTNET_PerfMapEnabled=1"),
    &JitOnly::new("Erlang", &["beam."], "erl +JPperf true"),
    &JitOnly::new("Ruby", &["ruby", "libruby"], "ruby --yjit-perf"),
    &JitOnly::new("PHP", &["php", "libphp"], "php -d opcache.jit_debug=0x10"),
    &JitOnly::new("Julia", &["julia", "libjulia"], "ENABLE_JITPROFILING=1"),
    &JitOnly::new("Wasmtime", &["wasmtime"], "wasmtime --profile=perfmap"),
    &JitOnly::new("PostgreSQL", &["postgres"], "jit_profiling_support=on"),
];
