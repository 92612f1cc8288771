//! What to tell each runtime so that it names the code that it makes.

/// How a mapped file's name starts, the runtime that this shows, and what that needs.
const RUNTIMES: [(&[&str], &str, &str); 10] = [
    (
        &["node", "libnode", "electron"],
        "Node",
        "node --perf-basic-prof --interpreted-frames-native-stack",
    ),
    (&["deno"], "Deno", "deno --v8-flags=--perf-basic-prof"),
    (
        &["libjvm"],
        "Java",
        "java -XX:+PreserveFramePointer -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit",
    ),
    (&["libcoreclr"], ".NET", "DOTNET_PerfMapEnabled=1"),
    (&["beam."], "Erlang", "erl +JPperf true"),
    (&["ruby", "libruby"], "Ruby", "ruby --yjit-perf"),
    (&["php", "libphp"], "PHP", "php -d opcache.jit_debug=0x10"),
    (&["julia", "libjulia"], "Julia", "ENABLE_JITPROFILING=1"),
    (&["wasmtime"], "Wasmtime", "wasmtime --profile=perfmap"),
    (&["postgres"], "PostgreSQL", "jit_profiling_support=on"),
];

/// The runtime among these mapped files, and its remedy.
pub fn for_files(names: &[&str]) -> (&'static str, &'static str) {
    let is_mapped = |start: &&str| names.iter().any(|name| name.starts_with(start));
    let known = RUNTIMES
        .iter()
        .find(|(starts, ..)| starts.iter().any(is_mapped));
    known.map_or(
        ("JIT", "the runtime's option for a perf map or a jitdump"),
        |it| (it.1, it.2),
    )
}
