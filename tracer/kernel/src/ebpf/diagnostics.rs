//! The output of `--debug`: messages from the loader, and from the eBPF programs through aya-log.

use std::fmt::Display;

use anyhow::{Context, Result};
use aya::Ebpf;
use aya_log::{EbpfLogger, Level};
use tokio::io::{Interest, unix::AsyncFd};

use rtrace_model::failure::warn;

pub fn note(text: impl Display) {
    warn(format_args!("debug: {text}"));
}

/// The log level for the eBPF programs. At level 0 the verifier removes their logging code.
pub fn level(debug: bool) -> u8 {
    if debug { Level::Debug as u8 } else { 0 }
}

struct DebugLogger;

impl log::Log for DebugLogger {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        note(format_args!("ebpf: {}", record.args()));
    }

    fn flush(&self) {}
}

pub struct Diagnostics(EbpfLogger<DebugLogger>);

impl Diagnostics {
    pub(super) fn new(ebpf: &mut Ebpf) -> Result<Self> {
        let logger = EbpfLogger::init_with_logger(ebpf, DebugLogger);
        Ok(Self(logger.context("cannot read the eBPF log")?))
    }

    /// Prints the log as it grows, until the future is dropped.
    pub async fn relay(&mut self) -> Result<()> {
        let ring = std::os::fd::AsFd::as_fd(&self.0).try_clone_to_owned()?;
        // SAFETY: the descriptor is owned, so it stays open while it is registered.
        let ring = unsafe { AsyncFd::register_with_interest(ring, Interest::READABLE) };
        let ring = ring.map_err(|refused| refused.into_parts().1)?;
        loop {
            ring.readable().await?.clear_ready();
            self.0.flush();
        }
    }
}

impl Drop for Diagnostics {
    fn drop(&mut self) {
        self.0.flush();
    }
}
