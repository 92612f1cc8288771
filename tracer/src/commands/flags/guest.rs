//! The flags for observing a KVM guest from its host.

use std::path::PathBuf;

use anyhow::Result;

use super::capture::tracepoints;
use rtrace_capture::CaptureSettings;
use rtrace_decode::VM_TRACEPOINTS;
use rtrace_model::failure::Failure;
use rtrace_stacks::GuestDetail;

#[derive(clap::Args, Debug, Default)]
#[command(about = None, long_about = None)]
pub struct GuestFlags {
    /// For a KVM guest: include its VM exits, and split its samples into guest kernel and guest
    /// user
    #[arg(long)]
    guest: bool,
    /// Like --guest, and name the guest's kernel functions from this copy of its /proc/kallsyms
    #[arg(
        long,
        value_name = "FILE",
        alias = "guestkallsyms",
        hide_short_help = true
    )]
    guest_kallsyms: Option<PathBuf>,
}

impl GuestFlags {
    pub fn is_given(&self) -> bool {
        self.guest || self.guest_kallsyms.is_some()
    }

    pub fn detail(&self) -> Result<GuestDetail> {
        GuestDetail::new(self.guest, self.guest_kallsyms.as_deref())
    }
}

/// Enables the KVM tracepoints from which VM exit events are built.
pub fn capture_exits(settings: &mut CaptureSettings) -> Result<(), Failure> {
    let found = tracepoints(&VM_TRACEPOINTS.map(String::from)).map_err(|error| {
        Failure::new(format!("--guest needs KVM's tracepoints: {error}"))
            .remedy("running as root, on the host of a running guest")
    })?;
    for (spec, format) in found {
        if settings.tracepoints.iter().all(|it| it.0.name != spec.name) {
            settings.hidden_tracepoints.push(spec.name.clone());
            settings.tracepoints.push((spec, format));
        }
    }
    settings.guests = true;
    Ok(())
}
