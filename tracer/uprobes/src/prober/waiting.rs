//! The places in glibc's dynamic linker at which a command waits for the probes of the files that it
//! has just mapped. The eBPF program `wait_for_probes` does the waiting.
//!
//! The linker has a function for this purpose, `_dl_debug_state`. It is left to debuggers, which
//! would save our breakpoint as the original instruction and later write it back.

use super::probe_set::Breakpoint;
use crate::{file::ProbedFile, registers::first_arguments, sites::SiteRequirements};
use rtrace_capture::ebpf::UprobeHandler;
use rtrace_kernel::{mappings::FileIdentity, perf::UprobePlace};
use rtrace_stacks::{elf::look_up, runtimes::CodeConventions};

/// Is called once a new program and its libraries are mapped, before any of their code runs.
const AT_START: &str = "_dl_allocate_tls_init";
/// Runs the constructors after a `dlopen`. Before glibc 2.37 the linker calls libc's copy.
const AT_DLOPEN: &str = "_dl_catch_exception";

/// libc's functions that start a task. Where the kernel may swap inherited events, a new process
/// must have events of its own before it calls one.
const AT_FORK: [&str; 4] = ["fork", "vfork", "posix_spawn", "pthread_create"];

/// The probes that make a process wait, and the linker that they are for. `None` unless glibc's
/// linker is among `files` and has a safe place for each probe.
pub fn plan(files: &[ProbedFile], may_swap: bool) -> Option<(Vec<Breakpoint>, FileIdentity)> {
    let linker = files.iter().find(|it| it.name.starts_with("ld-linux"))?;
    let libc = files.iter().find(|it| it.name.starts_with("libc.so"))?;
    let mut places = vec![entry(linker, AT_START)?];
    for file in [linker, libc] {
        if look_up(&file.elf, AT_DLOPEN).is_some() {
            places.push(entry(file, AT_DLOPEN)?);
        }
    }
    let has_dlopen = places.len() > 1;
    let for_files = |place| {
        let name = "the dynamic linker".into();
        Breakpoint::new(name, UprobeHandler::WaitForFiles, place)
    };
    let forks = AT_FORK.iter().filter(|_| may_swap).filter_map(|&name| {
        let handler = UprobeHandler::WaitUntilKnown;
        Some(Breakpoint::new(name.into(), handler, entry(libc, name)?))
    });
    let breakpoints = places.into_iter().map(for_files).chain(forks).collect();
    has_dlopen.then(|| (breakpoints, linker.identity.clone()))
}

fn entry(file: &ProbedFile, name: &str) -> Option<UprobePlace> {
    let needs = SiteRequirements {
        registers: first_arguments(1, &CodeConventions::C),
        exits: false,
    };
    let sites = file.code().function_sites(look_up(&file.elf, name)?, needs);
    Some(UprobePlace {
        file: file.handle(),
        offset: file.point(sites.ok()?.entry, 0)?.offset,
        semaphore: 0,
    })
}
