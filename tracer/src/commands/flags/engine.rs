//! The flags that say how calls are captured, and what is done to them.

use std::sync::{Arc, Mutex};

use super::injection;
use rtrace_analysis::{filter::Filter, paths::PathFilter};
use rtrace_capture::{CallPicker, EngineChoice, Injections};
use rtrace_model::{Detail, failure::Failure};
use rtrace_syscall::{Decoder, RawCall};

#[derive(clap::Args, Debug)]
#[command(next_help_heading = "Engine", about = None, long_about = None)]
pub struct EngineFlags {
    /// How calls are captured. auto is eBPF where it loads, and else ptrace for a command
    #[arg(long, default_value = "auto", ignore_case = true)]
    engine: EngineWord,
    /// Under ptrace, stop only at the calls that are wanted. The command then dies with rtrace
    #[arg(long, hide_short_help = true)]
    pub seccomp_bpf: bool,
    /// Tamper with calls, as in write:error=ENOSPC:when=3+; also retval=, signal=, delay_enter=, delay_exit=
    #[arg(long, value_name = "SET:HOW")]
    pub inject: Vec<String>,
    /// The same, where the calls fail, by default with ENOSYS
    #[arg(long, value_name = "SET[:HOW]", hide_short_help = true)]
    pub fault: Vec<String>,
}

#[derive(clap::ValueEnum, Clone, Copy, Debug, Eq, PartialEq)]
pub enum EngineWord {
    Auto,
    Ebpf,
    Ptrace,
}

impl EngineWord {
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

    /// Whether it is sure to be ptrace.
    pub fn is_ptrace(&self) -> bool {
        self.injects() || self.engine == EngineWord::Ptrace
    }

    pub fn choice(&self, may_attach: bool, is_quiet: bool) -> Result<EngineChoice, Failure> {
        match (self.engine, self.injects()) {
            (EngineWord::Ebpf, true) => Err(Failure::usage(
                "injection needs ptrace, and --engine ebpf was asked for",
            )
            .remedy("without --engine")),
            (_, true) => Ok(EngineChoice::Ptrace),
            (word, false) => Ok(word.choice(may_attach, is_quiet)),
        }
    }

    /// Only calls that are traced can be touched. `traced` is `None` if none is.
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
        for (text, is_fault) in asked {
            let (mut names, injection) = injection::parse(text, is_fault)?;
            let is_for_some = !names.is_empty();
            names.retain(|name| traced.is_some_and(|filter| filter.wants(Some(name))));
            if is_for_some && names.is_empty() {
                let failure = Failure::usage(format!(
                    "no call of {text} is traced, so nothing would be injected"
                ));
                return Err(failure.remedy("tracing those calls too"));
            }
            injections
                .calls
                .extend(names.into_iter().map(|name| (name, injection)));
        }
        injections.picks = traced.and_then(|filter| picker(filter, detail));
        Ok(injections)
    }
}

/// For `-P` and `trace-fds=`.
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
