//! The script that runs the tests in a guest. tests/e2e/main.rs explains the module names, such as
//! `host` and `guest`.

use super::Kernel;
use crate::binaries::Arch;
use crate::ptrace_tests;

/// Tests that together load every eBPF program in its largest form.
const EVERY_PROGRAM: &str = "functions:: heap:: recording::one_recording_has_samples \
    stacks::a_process_that_was_already_asleep tracepoints::they_mix uring::operations_have \
    requests::tls::writes_that";
/// Tests of what depends on the layout of kernel structures or on the architecture.
const BASICS: &str = "syscalls::a_ descriptors::descriptors_keep descriptors::sockets_and_devices \
    faults::each_fault fault_access::a_fault_is sched:: stacks::a_call_has_its_callers tasks::";
/// The kernel counts throttled time in one way on 6.1, in another on 6.12, and in a third from 6.18.
const THROTTLING: &str = "suspects::guest::throttling_lasts";
const UNDER_PTRACE: &str = "syscalls::a_ stacks::a_call_has_its_callers tasks::";

/// The tests that a guest runs under `--brief`. The full set takes a quarter of an hour in each
/// guest, so CI divides it. Every guest-only test is in some share, except those of `cargo xtask
/// stress`.
fn share(kernel: Kernel) -> String {
    match kernel {
        Kernel::Oldest => {
            format!(
                "{EVERY_PROGRAM} {BASICS} ::nested:: hostile_programs::every_syscall {THROTTLING}"
            )
        }
        Kernel::Arm64 => {
            format!(
                "{EVERY_PROGRAM} {BASICS} ::pmu:: profiles:: stacks::samples_unwind ptrace::resumption::"
            )
        }
        Kernel::PrivateStacks => {
            format!("kernel_bugs::guest:: syscalls::a_ ::batches:: heap:: {THROTTLING}")
        }
        Kernel::PreemptibleTracepoints | Kernel::Newest => {
            "kernel_bugs::guest:: syscalls::a_".into()
        }
        _ => "::guest::".into(),
    }
}

pub fn tests(kernel: Kernel, filters: &[String], is_brief: bool) -> String {
    if let Kernel::Icount = kernel {
        return "e2e --ignored ::icount::".into();
    }
    let under_ptrace = |filters: &str| format!("{}=1 e2e {filters}", ptrace_tests::VARIABLE);
    let all_under_ptrace = under_ptrace(&ptrace_tests::filters(true).join(" "));
    if let Kernel::WithoutEbpf = kernel {
        let own = "e2e --include-ignored --test-threads=1 old_kernel:: ptrace:: injection::";
        return format!(
            "uname -rm\n{all_under_ptrace}; first=$?\n{own} --skip ::host:: --skip ::with_ebpf:: && exit $first"
        );
    }
    let mut e2e = String::from(
        "e2e --skip ::host:: --skip ::icount:: --skip stress:: --skip soak:: --skip old_kernel::",
    );
    if kernel.arch() != Arch::Arm64 {
        e2e += " --skip ::pmu::";
    }
    if !filters.iter().any(|filter| filter.contains("sweep")) {
        e2e += " --skip ::sweep::";
    }
    if !kernel.has_kvm() {
        e2e += " --skip ::nested::";
    }
    if let Kernel::Newest = kernel {
        // The newest kernel may skip any task's syscall events while another test's rtrace fills
        // its maps.
        e2e.insert_str(0, "RUST_TEST_THREADS=1 ");
    }
    let mut before = String::new();
    if is_brief {
        let share = share(kernel);
        e2e += &format!(" {share}");
        if let Kernel::Oldest = kernel {
            // This kernel has no batches, so those tests would only repeat others.
            e2e += " --skip ::batches::";
        }
        // The test binary succeeds even if a filter matches no test, so check each filter first.
        before = format!(
            "e2e --list >list\nfor name in {share}; do grep -q $name list || {{ echo no test is $name; exit 1; }}; done"
        );
    } else if filters.is_empty() {
        before += "rtrace --debug --sched --faults --sample --uring -k -o /dev/null true 2>&1 | grep verified";
    }
    for filter in filters {
        e2e += &format!(" '{}'", filter.replace('\'', r"'\''"));
    }
    // For ptrace only the registers differ between architectures, and the 5.10 guest covers x86-64.
    let second_engine = match (kernel, filters, is_brief) {
        (Kernel::Arm64, [], false) => all_under_ptrace,
        (Kernel::Arm64, [], true) => under_ptrace(&format!("--skip ::host:: {UNDER_PTRACE}")),
        _ => "true".into(),
    };
    // The ignored tests watch or change the whole machine, so they run one at a time.
    format!(
        "uname -rm\n{before}\n{e2e}; first=$?\n{second_engine} || first=1\n{e2e} --ignored --test-threads=1 && exit $first"
    )
}
