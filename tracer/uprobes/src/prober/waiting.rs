//! The places in glibc at which a process waits for its probes: at its birth, and in the dynamic
//! linker once it has mapped new files. The eBPF program `wait_for_probes` does the waiting.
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
/// glibc has one for each of `fork`, `vfork` and `clone`, and most versions have one for `clone3`.
const FEWEST_BIRTH_SITES: usize = 3;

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

/// The probes at which the children of programs that use `files` would wait for their batches.
/// `None` unless they all start their children through one copy of glibc.
pub fn at_birth(files: &[ProbedFile]) -> Option<Vec<Breakpoint>> {
    let mut forking = files.iter().filter(|it| it.has_own_forks());
    let libc = forking.next().filter(|it| &*it.name == "libc.so.6")?;
    let breakpoint = |address| {
        let handler = UprobeHandler::WaitAtBirth;
        Some(Breakpoint::new(
            "fork".into(),
            handler,
            place(libc, address)?,
        ))
    };
    let sites = libc.code().birth_sites().into_iter();
    let breakpoints = Vec::from_iter(sites.filter_map(breakpoint));
    (forking.next().is_none() && breakpoints.len() >= FEWEST_BIRTH_SITES).then_some(breakpoints)
}

fn entry(file: &ProbedFile, name: &str) -> Option<UprobePlace> {
    let needs = SiteRequirements {
        registers: first_arguments(1, &CodeConventions::C),
        exits: false,
    };
    let sites = file.code().function_sites(look_up(&file.elf, name)?, needs);
    place(file, sites.ok()?.entry)
}

fn place(file: &ProbedFile, address: u64) -> Option<UprobePlace> {
    Some(UprobePlace {
        file: file.handle(),
        offset: file.point(address, 0)?.offset,
        semaphore: 0,
    })
}
