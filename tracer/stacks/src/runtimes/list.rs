//! The list of runtimes.

use super::{
    go::Go, hotspot::HotSpot, interface::Runtime, jit_only::JitOnly, node::NodeJs, python::Python,
    unreadable::Unreadable,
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
    &Unreadable {
        name: "Ruby",
        files: &["ruby", "libruby"],
        jit_remedy: Some("ruby --yjit-perf"),
        profiler: Some("rbspy"),
    },
    &Unreadable {
        name: "PHP",
        files: &["php", "php-fpm", "php-cgi", "libphp"],
        jit_remedy: Some("php -d opcache.jit_debug=0x10"),
        profiler: Some("phpspy"),
    },
    &Unreadable { name: "Perl", files: &["perl", "libperl"], jit_remedy: None, profiler: Some("Devel::NYTProf") },
    &Unreadable { name: "Lua", files: &["lua", "liblua", "luajit", "libluajit"], jit_remedy: None, profiler: None },
    &JitOnly::new("Julia", &["julia", "libjulia"], "ENABLE_JITPROFILING=1"),
    &JitOnly::new("Wasmtime", &["wasmtime"], "wasmtime --profile=perfmap"),
    &JitOnly::new("PostgreSQL", &["postgres"], "jit_profiling_support=on"),
];
