//! The kernels that guests boot.

use crate::binaries::Arch;
use clap::ValueEnum;
use std::time::UNIX_EPOCH;

#[derive(Clone, Copy, ValueEnum)]
pub enum Kernel {
    /// Linux 5.10 on x86-64, which is too old for the eBPF programs
    #[value(name = "5.10")]
    WithoutEbpf,
    /// Linux 6.1 on x86-64
    #[value(name = "6.1")]
    Oldest,
    /// Linux 6.12 on x86-64
    #[value(name = "6.12")]
    Newer,
    /// Linux 6.18 on x86-64, which gives eBPF programs a stack for each CPU
    #[value(name = "6.18")]
    PrivateStacks,
    /// Linux 7.0 on x86-64, where programs on tracepoints can be preempted
    #[value(name = "7.0")]
    PreemptibleTracepoints,
    /// The newest in Debian 13's backports, on x86-64
    Newest,
    /// Linux 6.12 on arm64, with a PMU
    Arm64,
    /// Linux 6.12 on one arm64 CPU, where QEMU counts instructions exactly. It is slow, so it runs
    /// few tests
    Icount,
    /// Linux 6.1 with PREEMPT_RT on x86-64. It boots only when it is asked for
    #[value(name = "rt")]
    RealTime,
}

impl Kernel {
    /// The kernels that `cargo xtask test` boots.
    pub const DEFAULT: &[Self] = &[
        Self::Arm64,
        Self::Oldest,
        Self::Newer,
        Self::PreemptibleTracepoints,
        Self::PrivateStacks,
        Self::Newest,
        Self::WithoutEbpf,
        Self::Icount,
    ];

    pub fn arch(self) -> Arch {
        match self {
            Self::Arm64 | Self::Icount => Arch::Arm64,
            _ => Arch::X86_64,
        }
    }

    /// The kernel's version, or `None` for the newest available.
    pub fn version(self) -> Option<&'static str> {
        match self {
            Self::WithoutEbpf => Some("5.10"),
            Self::Oldest | Self::RealTime => Some("6.1"),
            Self::Newer | Self::Arm64 | Self::Icount => Some("6.12"),
            Self::PrivateStacks => Some("6.18"),
            Self::PreemptibleTracepoints => Some("7.0"),
            Self::Newest => None,
        }
    }

    /// The Debian release that has this kernel, or `None` if the machine's own apt sources have it.
    pub fn suite(self) -> Option<&'static str> {
        match self {
            Self::WithoutEbpf => Some("bullseye"),
            Self::PrivateStacks | Self::PreemptibleTracepoints | Self::Newest => {
                Some("trixie-backports")
            }
            _ => None,
        }
    }

    /// Debian's name for the kernel's configuration.
    pub fn flavour(self) -> &'static str {
        match self {
            Self::RealTime => "rt",
            _ => "cloud",
        }
    }

    pub fn has_kvm(self) -> bool {
        matches!(self, Self::Oldest)
    }

    /// The kernel's name in the cache. For the newest kernel the name changes every 30 days, so
    /// that it is fetched again.
    pub fn cache_name(self) -> String {
        let month = || UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() / (30 * 86_400);
        let version = self
            .version()
            .map_or_else(|| format!("newest{}", month()), str::to_owned);
        format!("kernel-{version}-{}-{}", self.flavour(), self.arch().name())
    }

    pub fn name(self) -> String {
        let value = self.to_possible_value();
        value.map_or_else(String::new, |value| value.get_name().to_owned())
    }
}
