//! `--touched`: the files, peers and programs that a run used.

mod collector;
mod folding;
mod json;
mod page;
mod sections;
mod text;

use self::collector::Collector;
use crate::{
    features::{Accepts, Feature},
    needs::{CallUse, Needs},
    report::Report,
};
use rtrace_analysis::{evidence::Need, touched::needs_call};

pub static REPORT: Report = Report {
    name: "--touched",
    help: Some(
        "Print only the files, peers and programs that were used, with failures and descriptors \
         left open. --no-fold lists every file",
    ),
    record_help: Some("Record what script --touched needs: all syscalls, and command lines"),
    purpose: "sums up files, peers and programs",
    accepts: Accepts::Only(&[
        Feature::CallFilter,
        Feature::EventFilter,
        Feature::NoFollow,
        Feature::Stacks,
        Feature::SomeThreads,
        Feature::PartsOfThreads,
    ]),
    needs: |_| Needs {
        essential: &[Need::Calls],
        wanted: &[Need::CommandLines],
        calls: CallUse::Files(needs_call),
        ..Needs::default()
    },
    // A syscall that is left out may still close a descriptor, or show that a file is new.
    selects_own_output: true,
    open: |setup, output| Box::new(Collector::new(setup, output)),
    json_lines: json::schemas,
};
