//! The loaded eBPF object. Nothing is pinned, so the kernel frees all of it when rtrace exits.

use std::{collections::HashMap, ffi::CString, io, iter, os::fd::AsFd, sync::Mutex, thread};

use anyhow::{Context, Result, anyhow};
use aya::{
    Ebpf, Endianness, VerifierLogLevel,
    maps::Map,
    programs::{
        self, BtfTracePoint, Iter, PerfEvent, ProgramError, RawTracePoint, TracePoint, UProbe,
    },
};
use rtrace_ebpf::control::{Config, option};
use zerocopy::IntoBytes;

use super::{
    BatchLoader, Diagnostics, Program, Scan,
    btf::Btf,
    diagnostics::{self, note},
    layout,
    loader::{self, blanks::BlankValues},
    requirements,
};
use crate::{
    perf::{EventSpec, PerfEventBuilder},
    threads::{self, usable_cpus},
    version::LinuxVersion,
};
use rtrace_model::failure::Failure;

/// How many lines from the end of the verifier's log `--debug` shows.
const LOG_LINES: usize = 60;

/// What an eBPF program is attached to.
#[derive(Clone, Copy)]
pub enum Hook<'a> {
    Tracepoint(&'a str),
    PerfEvents,
    /// A tracepoint, opened as a perf event.
    TracepointEvent,
    /// Any tracepoint, with no access to its arguments.
    RawTracepoints,
    Tasks,
    /// Uprobes, opened as perf events.
    Uprobes,
}

pub struct EbpfObject {
    ebpf: Ebpf,
    btf: aya::Btf,
    /// The offset of a task's total CPU time in `task_struct`.
    pub runtime_offset: Option<u32>,
    /// Whether a program can tell that the kernel is skipping the programs of perf events.
    pub sees_skipping: bool,
    /// `None` without uprobes, or if the kernel has no sound uprobe-multi links.
    pub batch_loader: Option<BatchLoader>,
    debug: bool,
}

impl EbpfObject {
    /// Creates the maps. `sizes` gives the number of entries by map name. Programs are loaded
    /// later, when they are needed.
    pub fn load(config: Config, sizes: &[(String, u32)], debug: bool) -> Result<Self> {
        Self::try_load(config, sizes, debug).map_err(requirements::unavailable)
    }

    fn try_load(mut config: Config, sizes: &[(String, u32)], debug: bool) -> Result<Self> {
        requirements::privilege()?;
        let bytes = requirements::btf()?;
        let unreadable = || format!("cannot read the kernel's BTF at {}", requirements::BTF_PATH);
        let bytes: &[u8] = &bytes;
        // aya probes the kernel's features when it first needs them.
        let make_loader = || (loader::without_btf(), aya::features()).0;
        let (mut loader, types) = threads::both(make_loader, || Btf::parse(bytes));
        let types = types.with_context(unreadable)?;
        layout::check_ring_lock(&types)?;
        let runtime_offset = types.offset("task_struct.se.sum_exec_runtime");
        let has_uprobes = config.options & option::UPROBES != 0;
        let level = diagnostics::level(debug);
        let hooks = || aya::Btf::parse(&types.hooks_only(), Endianness::default());
        let (btf, loaded) = threads::both(hooks, || {
            let offsets = layout::offsets(&types)?;
            layout::complete_config(&mut config, &types);
            if config.options & option::TRACEPOINTS != 0 {
                config.queue_to_active_programs = queue_to_active_programs(&types).unwrap_or(0);
            }
            if debug {
                config.options |= option::LOG;
            }
            let values = BlankValues {
                offsets: offsets.as_bytes(),
                config: config.as_bytes(),
                direct_reads: layout::direct_reads(&types),
            };
            let object = loader::patched_object(&values, [config.options, config.more_options])?;
            loader
                .verifier_log_level(VerifierLogLevel::DEBUG)
                .override_global("CONFIG", config.as_bytes(), true)
                .override_global(aya_log::LEVEL, &level, true);
            for (name, size) in sizes {
                loader.map_max_entries(name, *size);
            }
            let ebpf = loader.load(object.as_bytes());
            anyhow::Ok((ebpf.map_err(|error| explain(error.into()))?, object))
        });
        let ((ebpf, object), btf) = (loaded?, btf.with_context(unreadable)?);
        Ok(Self {
            batch_loader: has_uprobes
                .then(|| BatchLoader::new(object, &ebpf))
                .flatten(),
            ebpf,
            btf,
            runtime_offset,
            sees_skipping: config.queue_to_active_programs != 0,
            debug,
        })
    }

    /// Whether [`Program::misses`] counts the runs that the kernel skips for a tracepoint's perf
    /// event.
    pub fn kernel_counts_skips(&self) -> bool {
        LinuxVersion::running().is_some_and(|version| version >= LinuxVersion(6, 7, 0))
    }

    pub fn has_tracepoint(&self, name: &str) -> bool {
        let typedef = format!("btf_trace_{name}");
        self.btf
            .id_by_type_name_kind(&typedef, aya_obj::btf::BtfKind::Typedef)
            .is_ok()
    }

    /// Loads those of the `wanted` programs that are not loaded yet, verifying them in parallel.
    /// List the largest first for the shortest wait.
    pub fn verify(&mut self, wanted: &[(&str, Hook<'_>)]) -> Result<()> {
        let (btf, debug) = (&self.btf, self.debug);
        let unloaded = self.ebpf.programs_mut().filter(|it| it.1.fd().is_err());
        let mut unloaded: HashMap<_, _> = unloaded.collect();
        let with_program = |&(name, hook)| Some((name, unloaded.remove(name)?, hook));
        let jobs: Vec<_> = wanted.iter().filter_map(with_program).collect();
        let threads = jobs.len().min(usable_cpus());
        let jobs = Mutex::new(jobs.into_iter());
        let work = || {
            iter::from_fn(|| jobs.lock().ok()?.next())
                .try_for_each(|(name, program, hook)| verify(name, program, hook, btf, debug))
                .map_err(requirements::unavailable)
        };
        thread::scope(|scope| {
            let start = |_| thread::Builder::new().spawn_scoped(scope, work).ok();
            let others: Vec<_> = (1..threads).filter_map(start).collect();
            work()?;
            others
                .into_iter()
                .try_for_each(|other| other.join().map_err(|_| anyhow!("a thread has panicked"))?)
        })
    }

    /// Loads a program and attaches it to a tracepoint. Dropping the result detaches it.
    pub fn attach(&mut self, name: &str, tracepoint: &str) -> Result<Program> {
        let program = self.loaded(name, Hook::Tracepoint(tracepoint))?;
        let loaded = self.program(name)?;
        let loaded = <&mut BtfTracePoint>::try_from(loaded)?;
        let link = loaded
            .attach()
            .and_then(|link| loaded.take_link(link))
            .with_context(|| format!("cannot attach to the tracepoint {tracepoint}"))
            .map_err(requirements::unavailable)?;
        Ok(program.with_link(link.into()))
    }

    /// Attaches two copies of a program to a tracepoint. The kernel skips a program that is already
    /// running on that CPU, and the second copy then still runs.
    pub fn attach_twice(&mut self, name: &str, tracepoint: &str) -> Result<Program> {
        let first = self.attach(name, tracepoint)?;
        <&mut BtfTracePoint>::try_from(self.program(name)?)?.unload()?;
        Ok(first.with_second_copy(self.attach(name, tracepoint)?))
    }

    /// Loads a program that perf events can run.
    pub fn for_perf_events(&mut self, name: &str) -> Result<Program> {
        self.loaded(name, Hook::PerfEvents)
    }

    /// Loads a program that the caller attaches to uprobes later.
    pub fn for_uprobes(&mut self, name: &str) -> Result<Program> {
        self.loaded(name, Hook::Uprobes)
    }

    /// Loads a program and attaches it to a tracepoint's perf event. Dropping the result detaches
    /// it.
    pub fn attach_to_hits(&mut self, name: &str, tracepoint: &EventSpec) -> Result<Program> {
        let program = self.loaded(name, Hook::TracepointEvent)?;
        let event = PerfEventBuilder::new(tracepoint).open()?;
        event.attach_program(&program)?;
        Ok(program.with_event(event))
    }

    /// Loads a program and attaches it to the perf events of several tracepoints. Each tracepoint
    /// has a cookie, which tells the program which one fired.
    pub fn attach_to_each(
        &mut self,
        name: &str,
        tracepoints: &[(EventSpec, u64)],
    ) -> Result<Program> {
        let mut program = self.loaded(name, Hook::TracepointEvent)?;
        for (tracepoint, cookie) in tracepoints {
            let event = PerfEventBuilder::new(tracepoint).open()?;
            program
                .link_to(&event, *cookie)
                .with_context(|| format!("cannot attach to {}", tracepoint.name))?;
        }
        Ok(program)
    }

    /// Loads a program and attaches it to raw tracepoints. A name that the kernel does not have as a
    /// raw tracepoint, such as that of a kprobe, is left out.
    pub fn attach_to_raw(&mut self, name: &str, tracepoints: &[String]) -> Result<Program> {
        let mut program = self.loaded(name, Hook::RawTracepoints)?;
        for tracepoint in tracepoints {
            match program.link_to_raw(&CString::new(tracepoint.as_str())?) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                linked => linked.with_context(|| format!("cannot attach to {tracepoint}"))?,
            }
        }
        Ok(program)
    }

    /// Loads a task iterator: a program that visits every task.
    pub fn scan(&mut self, name: &str) -> Result<Scan> {
        let program = self.loaded(name, Hook::Tasks)?;
        Scan::new(&program).with_context(|| format!("cannot set up {name}"))
    }

    /// Takes ownership of a map. The caller must keep it open, because programs that are loaded
    /// later refer to it by its file descriptor.
    pub fn take_map(&mut self, name: &str) -> Result<Map> {
        let map = self.ebpf.take_map(name);
        map.with_context(|| format!("the eBPF object has no map {name}"))
    }

    /// The log of the eBPF programs. `None` without `--debug`.
    pub fn diagnostics(&mut self) -> Result<Option<Diagnostics>> {
        let wanted = self.debug.then(|| Diagnostics::new(&mut self.ebpf));
        wanted.transpose()
    }

    fn program(&mut self, name: &str) -> Result<&mut programs::Program> {
        let program = self.ebpf.program_mut(name);
        program.with_context(|| format!("the eBPF object has no program {name}"))
    }

    fn loaded(&mut self, name: &str, hook: Hook<'_>) -> Result<Program> {
        self.verify(&[(name, hook)])?;
        let fd = self.program(name)?.fd()?.as_fd();
        Ok(Program::new(fd.try_clone_to_owned()?))
    }
}

/// The distance from a CPU's run queue to its `bpf_prog_active`, both of which are per-CPU
/// variables. `None` also if a program cannot find the run queue.
fn queue_to_active_programs(btf: &Btf<'_>) -> Option<i64> {
    btf.offset("task_struct.se.cfs_rq")
        .and(btf.offset("cfs_rq.rq"))?;
    Some(i64::from(btf.per_cpu("bpf_prog_active")?) - i64::from(btf.per_cpu("runqueues")?))
}

fn verify(
    name: &str,
    program: &mut programs::Program,
    hook: Hook<'_>,
    btf: &aya::Btf,
    debug: bool,
) -> Result<()> {
    let loaded = match hook {
        Hook::Tracepoint(tracepoint) => {
            <&mut BtfTracePoint>::try_from(&mut *program)?.load(tracepoint, btf)
        }
        Hook::PerfEvents => <&mut PerfEvent>::try_from(&mut *program)?.load(),
        Hook::TracepointEvent => <&mut TracePoint>::try_from(&mut *program)?.load(),
        Hook::RawTracepoints => <&mut RawTracePoint>::try_from(&mut *program)?.load(),
        Hook::Uprobes => <&mut UProbe>::try_from(&mut *program)?.load(),
        Hook::Tasks => <&mut Iter>::try_from(&mut *program)?.load("task", btf),
    };
    loaded.map_err(|error| match error {
        ProgramError::LoadError {
            io_error,
            verifier_log,
        } => rejected(name, io_error, &verifier_log.to_string(), debug),
        error => anyhow!(error).context(format!("cannot load {name}")),
    })?;
    if debug {
        let count = program.info()?.verified_instruction_count().unwrap_or(0);
        note(format_args!(
            "program {name}: {count} verified instructions"
        ));
    }
    Ok(())
}

fn explain(error: anyhow::Error) -> anyhow::Error {
    let cause = error
        .chain()
        .find_map(|cause| cause.downcast_ref::<io::Error>());
    let failure = match cause.map(io::Error::kind) {
        Some(io::ErrorKind::PermissionDenied) => requirements::refused(),
        Some(io::ErrorKind::OutOfMemory) => {
            Failure::new("not enough memory for the eBPF maps").remedy("a smaller --buffer")
        }
        _ => Failure::new("cannot create the eBPF maps"),
    };
    error.context(failure)
}

fn rejected(name: &str, error: io::Error, log: &str, debug: bool) -> anyhow::Error {
    let lines: Vec<&str> = log.lines().collect();
    let Some(reason) = lines.iter().rfind(|line| !line.starts_with("processed ")) else {
        return explain(anyhow!(error).context(format!("cannot load {name}")));
    };
    if debug {
        lines[lines.len().saturating_sub(LOG_LINES)..]
            .iter()
            .for_each(note);
    }
    Failure::new(format!("the kernel's verifier rejects {name}: {reason}"))
        .remedy("--debug to see the verifier's log, and report this as a bug")
        .into()
}
