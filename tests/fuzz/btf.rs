//! Any bytes as a kernel's BTF.

#![no_main]

use rtrace_kernel::ebpf::btf::Btf;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(btf) = Btf::parse(bytes) else { return };
    // The seed is the eBPF object's own BTF, so these are its names.
    for path in [
        "State.capture.header.task.pid",
        "Storage.value",
        "Header.time",
    ] {
        btf.offset(path);
    }
    btf.per_cpu("STATES");
    assert!(Btf::parse(&btf.hooks_only()).is_ok());
    btf.tracepoint_arguments("sys_enter");
});
