//! Samples taken while a KVM guest was running. The guest's stack cannot be read, so each sample
//! has one frame.

use std::{fs, mem, path::Path, sync::Arc};

use anyhow::{Context, Result, ensure};
use rtrace_ebpf::record::{Sample, kind, sample_flag};

use super::kernel::KernelSymbols;
use rtrace_model::{Frame, Module, Nanos, Notice, Record, RecordSink, Stack};

const KERNEL: &str = "[guest.kernel]";
const USER: &str = "[guest.user]";
const EITHER: &str = "[guest]";

/// How much detail the user wants about time spent in a guest.
#[derive(Clone, Debug, Default)]
pub struct GuestDetail {
    /// Whether to separate the guest's kernel from its user code. If not, both count as `[guest]`.
    pub is_apart: bool,
    /// The contents of the guest's `/proc/kallsyms`.
    pub symbols: Option<Arc<[u8]>>,
}

impl GuestDetail {
    pub fn new(is_apart: bool, kallsyms: Option<&Path>) -> Result<Self> {
        let read = |path: &Path| {
            let text = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
            ensure!(
                !KernelSymbols::parse(&text[..])?.is_empty(),
                "{} has no function addresses; try: a copy of /proc/kallsyms made as root in the guest",
                path.display()
            );
            Ok(text.into())
        };
        Ok(Self {
            is_apart: is_apart || kallsyms.is_some(),
            symbols: kallsyms.map(read).transpose()?,
        })
    }
}

/// Whether a guest address is a kernel one, judging by its top bit. `None` below 4 GiB, where the
/// guest may not be 64-bit.
///
/// This is more reliable than the sample's mode: older x86 hosts report the mode that the guest was
/// in when it was last preempted.
fn is_in_upper_half(ip: u64) -> Option<bool> {
    (ip >> 32 != 0).then_some(ip >> 63 == 1)
}

/// The pipeline stage that gives each guest sample its one-frame stack.
pub struct GuestFrames<'a, S> {
    is_apart: bool,
    symbols: Option<KernelSymbols>,
    has_warned: bool,
    next: &'a mut S,
}

impl<'a, S> GuestFrames<'a, S> {
    pub fn new(detail: &GuestDetail, next: &'a mut S) -> Self {
        let symbols = detail
            .symbols
            .as_ref()
            .and_then(|text| KernelSymbols::parse(&text[..]).ok());
        Self {
            is_apart: detail.is_apart,
            symbols,
            has_warned: false,
            next,
        }
    }

    fn frame(&mut self, record: &Record<'_>) -> Option<Frame> {
        let (Sample { ip, .. }, _) = record.split()?;
        let has = |flag| self.is_apart && record.header.flags & flag != 0;
        let (said_kernel, said_user) =
            (has(sample_flag::GUEST_KERNEL), has(sample_flag::GUEST_USER));
        let kernel = (said_kernel || said_user) && is_in_upper_half(ip).unwrap_or(said_kernel);
        let user = (said_kernel || said_user) && !kernel;
        let place = if kernel {
            KERNEL
        } else if user {
            USER
        } else {
            if self.is_apart && !mem::replace(&mut self.has_warned, true) {
                Notice::new(
                    "guest_mode_unknown",
                    "these samples do not record whether the guest ran kernel or user code",
                )
                .remedy("rtrace record --guest")
                .raise();
            }
            EITHER
        };
        let named = match (&mut self.symbols, record.stack) {
            _ if !kernel => None,
            (Some(symbols), _) => symbols.site(ip, false).frames[0].symbol.clone(),
            // When replaying, keep the name that was stored in the recording.
            (None, stack) => {
                stack.and_then(|it| it.frames().first().filter(|it| it.kernel)?.symbol.clone())
            }
        };
        let addr = if kernel || user { ip } else { 0 };
        Some(Frame {
            addr,
            offset: addr,
            symbol: named.or(Some(place.into())),
            module: Some(Module::fileless(place)),
            kernel,
            guest: true,
            ..Frame::default()
        })
    }
}

impl<S: RecordSink> RecordSink for GuestFrames<'_, S> {
    #[inline]
    fn record(&mut self, record: &Record<'_>) -> Result<()> {
        if record.header.kind != kind::SAMPLE
            || record.header.flags & sample_flag::GUEST == 0
            || record.stack.is_none()
        {
            return self.next.record(record);
        }
        let stack = Stack::new(self.frame(record).map(Arc::new), None);
        self.next.record(&Record {
            stack: Some(&stack),
            ..*record
        })
    }

    fn pause(&mut self, now: Nanos) -> Result<()> {
        self.next.pause(now)
    }

    fn finish(&mut self, now: Nanos) -> Result<()> {
        self.next.finish(now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_64_bit_address_tells_the_mode() {
        let addresses = [0xffff_ffff_8100_0000, 0x7f12_3456_7000, 0xc100_0000];
        assert_eq!(
            addresses.map(is_in_upper_half),
            [Some(true), Some(false), None]
        );
    }
}
