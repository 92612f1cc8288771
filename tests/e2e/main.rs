//! End-to-end tests: the real rtrace on the real kernel, as root. Expected values come from the
//! traced programs in tests/programs, which print what they did.
//!
//! A test runs on the host and in every QEMU guest, unless it is in a submodule with one of these
//! names:
//!
//! - `host`: runs only on the host, since it needs tools that guests lack or does not depend on the
//!   kernel.
//! - `conda`, within `host`: needs a runtime from conda-forge, which `cargo xtask test` installs.
//! - `guest`: runs only in guests, since it watches or changes the whole machine. Such a test is
//!   `#[ignore]`d, and begins with [`harness::require_guest`].
//! - `pmu`: like `guest`, but only in the arm64 guest, which has a PMU.
//! - `nested`: like `guest`, but only in the guest whose kernel has KVM.
//! - `sweep`: takes many minutes, so it is `#[ignore]`d, and a guest runs it only when it is named.
//! - `icount`: like `pmu`, but in a separate boot in which QEMU counts instructions exactly.

mod attach;
mod bench;
mod containers;
mod cookbook;
mod current_task;
mod debug_files;
mod debuginfod;
mod descendants;
mod descriptors;
mod diff;
mod exec_arguments;
mod exports;
mod fault_access;
mod faults;
mod filters;
mod flight_recorder;
mod functions;
mod giving_way;
mod go;
mod harness;
mod heap;
mod hostile_programs;
mod html_report;
mod incomplete_recordings;
mod injection;
mod interpreters;
mod java;
mod jit;
mod job_control;
mod kernel_bugs;
mod kvm;
mod line_format;
mod list_and_doctor;
mod loss;
mod manual;
mod namespaces;
mod node;
mod notices;
mod old_kernel;
mod output;
mod parallel_decoding;
mod perf_files;
mod perf_flags;
mod profiles;
mod ptrace;
mod python;
mod rare_calls;
mod real_programs;
mod real_servers;
mod recording;
mod released;
mod requests;
mod row_locks;
mod samples;
mod sampling_gaps;
mod sched;
mod schema;
mod seccomp;
mod security;
mod serve;
mod shutdown;
mod sigkill;
mod signal_senders;
mod soak;
mod stacks;
mod startup_errors;
mod stat;
mod stress;
mod summary;
mod suspects;
mod suspended;
mod suspensions;
mod syscalls;
mod system_wide;
mod systemd_unit;
mod tasks;
mod top;
mod touched;
mod tracepoints;
mod tree;
mod unattended;
mod unprivileged;
mod uring;
mod wait_chains;
mod wall_clock;
mod why;
