//! The eBPF object in the kernel. Nothing is pinned, so all of it goes when rtrace does.

use std::{io, os::fd::AsFd};

use anyhow::{Context, Result, anyhow};
use aya::{
    Ebpf, EbpfLoader, Endianness, VerifierLogLevel,
    maps::Map,
    programs::{self, BtfTracePoint, Iter, PerfEvent, ProgramError},
};
use rtrace_ebpf::{OBJECT, control::Config};
use zerocopy::IntoBytes;

use super::{
    Diagnostics, Program, Scan,
    btf::Btf,
    diagnostics::{self, note},
    layout, requirements,
};
use crate::failure::Failure;

/// How much of the end of the verifier's log `--debug` shows.
const LOG_LINES: usize = 60;

pub struct Object {
    ebpf: Ebpf,
    btf: aya::Btf,
    debug: bool,
}

impl Object {
    /// Makes the maps, with `sizes` by name. No program is loaded until it is asked for.
    pub fn load(mut config: Config, sizes: &[(String, u32)], debug: bool) -> Result<Self> {
        requirements::kernel_version(&requirements::release())?;
        requirements::privilege()?;
        let bytes = requirements::btf()?;
        let unreadable = || format!("cannot read the kernel's BTF at {}", requirements::BTF_PATH);
        let types = Btf::parse(&bytes).with_context(unreadable)?;
        let offsets = layout::offsets(&types)?;
        layout::complete(&mut config, &types);
        let btf = aya::Btf::parse(&bytes, Endianness::default()).with_context(unreadable)?;
        let level = diagnostics::level(debug);
        let mut loader = EbpfLoader::new();
        loader
            .btf(None)
            .allow_unsupported_maps()
            .verifier_log_level(VerifierLogLevel::DEBUG)
            .override_global("CONFIG", config.as_bytes(), true)
            .override_global("OFFSETS", offsets.as_bytes(), true)
            .override_global(aya_log::LEVEL, &level, true);
        for (name, size) in sizes {
            loader.map_max_entries(name, *size);
        }
        let ebpf = loader.load(OBJECT).map_err(|error| explain(error.into()))?;
        Ok(Self { ebpf, btf, debug })
    }

    pub fn has_tracepoint(&self, name: &str) -> bool {
        let typedef = format!("btf_trace_{name}");
        self.btf
            .id_by_type_name_kind(&typedef, aya_obj::btf::BtfKind::Typedef)
            .is_ok()
    }

    /// Loads a program and attaches it to a tracepoint, for as long as the result is kept.
    pub fn attach(&mut self, name: &str, tracepoint: &str) -> Result<Program> {
        let program = self.verify(name, |program, btf| {
            <&mut BtfTracePoint>::try_from(program)?.load(tracepoint, btf)
        })?;
        let loaded = self.program(name)?;
        let loaded = <&mut BtfTracePoint>::try_from(loaded)?;
        let link = loaded
            .attach()
            .and_then(|link| loaded.take_link(link))
            .with_context(|| format!("cannot attach to the tracepoint {tracepoint}"))?;
        Ok(program.linked(link.into()))
    }

    /// Loads a program that perf events can run.
    pub fn for_perf_events(&mut self, name: &str) -> Result<Program> {
        self.verify(name, |program, _| {
            <&mut PerfEvent>::try_from(program)?.load()
        })
    }

    /// Loads a program that visits every task.
    pub fn scan(&mut self, name: &str) -> Result<Scan> {
        let program = self.verify(name, |program, btf| {
            <&mut Iter>::try_from(program)?.load("task", btf)
        })?;
        Scan::new(&program).with_context(|| format!("cannot set up {name}"))
    }

    /// Takes a map for good. Programs loaded later name it by descriptor, so it must be kept.
    pub fn take_map(&mut self, name: &str) -> Result<Map> {
        let map = self.ebpf.take_map(name);
        map.with_context(|| format!("the eBPF object has no map {name}"))
    }

    /// The programs' own log, under `--debug`.
    pub fn diagnostics(&mut self) -> Result<Option<Diagnostics>> {
        let wanted = self.debug.then(|| Diagnostics::new(&mut self.ebpf));
        wanted.transpose()
    }

    fn program(&mut self, name: &str) -> Result<&mut programs::Program> {
        let program = self.ebpf.program_mut(name);
        program.with_context(|| format!("the eBPF object has no program {name}"))
    }

    fn verify(
        &mut self,
        name: &str,
        load: impl FnOnce(&mut programs::Program, &aya::Btf) -> Result<(), ProgramError>,
    ) -> Result<Program> {
        let program = self.ebpf.program_mut(name);
        let program = program.with_context(|| format!("the eBPF object has no program {name}"))?;
        match load(program, &self.btf) {
            Ok(()) => {}
            Err(ProgramError::LoadError {
                io_error,
                verifier_log,
            }) => {
                return Err(rejected(
                    name,
                    io_error,
                    &verifier_log.to_string(),
                    self.debug,
                ));
            }
            Err(error) => return Err(anyhow!(error).context(format!("cannot load {name}"))),
        }
        if self.debug {
            let count = program.info()?.verified_instruction_count().unwrap_or(0);
            note(format_args!(
                "program {name}: {count} verified instructions"
            ));
        }
        Ok(Program::new(program.fd()?.as_fd().try_clone_to_owned()?))
    }
}

fn explain(error: anyhow::Error) -> anyhow::Error {
    let cause = error
        .chain()
        .find_map(|cause| cause.downcast_ref::<io::Error>());
    let failure = match cause.map(io::Error::kind) {
        Some(io::ErrorKind::PermissionDenied) => requirements::refused(),
        Some(io::ErrorKind::OutOfMemory) => {
            Failure::new("no memory for the eBPF maps").remedy("a smaller --buffer")
        }
        _ => Failure::new("cannot make the eBPF maps"),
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
        .remedy("--debug for its log, and report this as a bug")
        .into()
}
