//! The flags that choose the capture engine, and that inject faults into syscalls.

use std::{
    cmp::Reverse,
    sync::{Arc, Mutex},
};

use super::injection;
use rtrace_analysis::{filter::Filter, paths::PathFilter};
use rtrace_capture::{CallPicker, EngineChoice, Injections};
use rtrace_model::{Detail, failure::Failure};
use rtrace_syscall::{Decoder, RawCall};

#[derive(clap::Args, Debug)]
#[command(next_help_heading = "Engine", about = None, long_about = None)]
pub struct EngineFlags {
    /// How to capture syscalls. auto uses eBPF if it can be loaded, and otherwise uses ptrace to
    /// trace a command
    #[arg(long, default_value = "auto", ignore_case = true)]
    engine: EngineName,
    /// With ptrace, use a seccomp filter to stop only at the traced syscalls. The command is then
    /// killed if rtrace is killed
    #[arg(long, hide_short_help = true)]
    pub seccomp_bpf: bool,
    /// Tamper with syscalls, as in write:error=ENOSPC:when=3+. Also takes retval=, signal=,
    /// delay_enter= and delay_exit=. Uses ptrace
    #[arg(long, value_name = "SET:HOW")]
    pub inject: Vec<String>,
    /// Make syscalls fail: like --inject, but error= defaults to ENOSYS
    #[arg(long, value_name = "SET[:HOW]", hide_short_help = true)]
    pub fault: Vec<String>,
}

#[derive(clap::ValueEnum, Clone, Copy, Debug, Eq, PartialEq)]
pub enum EngineName {
    Auto,
    Ebpf,
    Ptrace,
}

impl EngineName {
    pub fn choice(self, may_attach: bool, is_quiet: bool) -> EngineChoice {
        match self {
            Self::Auto => EngineChoice::Auto {
                may_attach,
                is_quiet,
            },
            Self::Ebpf => EngineChoice::Ebpf,
            Self::Ptrace => EngineChoice::Ptrace,
        }
    }
}

impl EngineFlags {
    fn injects(&self) -> bool {
        !(self.inject.is_empty() && self.fault.is_empty())
    }

    /// Whether the flags force ptrace. With `auto`, the session may still fall back on it.
    pub fn is_ptrace(&self) -> bool {
        self.injects() || self.engine == EngineName::Ptrace
    }

    pub fn choice(&self, may_attach: bool, is_quiet: bool) -> Result<EngineChoice, Failure> {
        match (self.engine, self.injects()) {
            (EngineName::Ebpf, true) => Err(Failure::usage(
                "injection needs ptrace, so it cannot be used with --engine ebpf",
            )
            .remedy("leaving out --engine")),
            (_, true) => Ok(EngineChoice::Ptrace),
            (word, false) => Ok(word.choice(may_attach, is_quiet)),
        }
    }

    /// Parses `--inject` and `--fault`. Only traced syscalls can be tampered with. `traced` is
    /// `None` if no syscall is traced.
    pub fn injections(
        &self,
        traced: Option<&Filter>,
        detail: &Detail,
    ) -> Result<Injections, Failure> {
        let mut injections = Injections::default();
        let asked = self
            .fault
            .iter()
            .map(|text| (text, true))
            .chain(self.inject.iter().map(|text| (text, false)));
        let mut rules = Vec::new();
        for (text, is_fault) in asked {
            let (mut names, injection) = injection::parse(text, is_fault)?;
            let named = names.len();
            names.retain(|name| traced.is_some_and(|filter| filter.wants(Some(name))));
            if named > 0 && names.is_empty() {
                let failure = Failure::usage(format!(
                    "none of the syscalls in {text} is traced, so nothing would be injected"
                ));
                return Err(failure.remedy("tracing those syscalls too"));
            }
            rules.push((text, named, names, injection));
        }
        // Where two rules force a result on one call, the narrower is the exception to the wider.
        rules.sort_by_key(|(_, named, _, it)| Reverse((it.when.count(), *named)));
        for (index, (text, named, names, injection)) in rules.iter().enumerate() {
            let rival = rules[..index].iter().find(|(_, its_named, its_names, it)| {
                (its_named, it.when) == (named, injection.when)
                    && !its_names.is_disjoint(names)
                    && it.result.zip(injection.result).is_some_and(|(a, b)| a != b)
            });
            if let Some((rival, ..)) = rival {
                let cause = format!("{rival} and {text} give different results to the same calls");
                return Err(Failure::usage(cause).remedy("a different when= for each"));
            }
            for name in names {
                injections.calls.entry(name).or_default().push(*injection);
            }
        }
        injections.picks = traced.and_then(|filter| picker(filter, detail));
        Ok(injections)
    }
}

/// A predicate that limits injection to the syscalls that `-P` or `trace-fds=` select. `None` if
/// neither was given.
fn picker(filter: &Filter, detail: &Detail) -> Option<CallPicker> {
    let mut paths = (!filter.paths.is_empty()).then(|| PathFilter::new(&filter.paths));
    let (descriptors, mut decoder) = (filter.descriptors.clone(), Decoder::new(detail.clone()));
    if paths.is_none() && descriptors.is_none() {
        return None;
    }
    Some(Arc::new(Mutex::new(move |raw: &RawCall<'_>| {
        let call = decoder.call(raw);
        paths
            .as_mut()
            .is_some_and(|paths| paths.are_touched_by(&call))
            || descriptors.as_ref().is_some_and(|set| {
                call.descriptors()
                    .any(|used| used.fd.0 >= 0 && set.contains(used.fd))
            })
    })))
}
