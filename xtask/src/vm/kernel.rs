//! The kernels that guests boot.

use crate::binaries::Arch;
use clap::ValueEnum;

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
    /// Linux 6.12 on arm64, with a PMU
    Arm64,
    /// The same on one CPU, where QEMU counts instructions exactly. It is slow, so it runs few tests
    Icount,
    /// Linux 6.1 with PREEMPT_RT on x86-64. It boots only when it is asked for
    #[value(name = "rt")]
    RealTime,
}

impl Kernel {
    /// Those that `cargo xtask test` boots.
    pub const DEFAULT: &[Self] = &[
        Self::Arm64,
        Self::Oldest,
        Self::Newer,
        Self::WithoutEbpf,
        Self::Icount,
    ];

    pub fn arch(self) -> Arch {
        match self {
            Self::WithoutEbpf | Self::Oldest | Self::Newer | Self::RealTime => Arch::X86_64,
            Self::Arm64 | Self::Icount => Arch::Arm64,
        }
    }

    pub fn version(self) -> &'static str {
        match self {
            Self::WithoutEbpf => "5.10",
            Self::Oldest | Self::RealTime => "6.1",
            Self::Newer | Self::Arm64 | Self::Icount => "6.12",
        }
    }

    /// Debian's name for its configuration.
    pub fn flavour(self) -> &'static str {
        match self {
            Self::WithoutEbpf | Self::Oldest | Self::Newer | Self::Arm64 | Self::Icount => "cloud",
            Self::RealTime => "rt",
        }
    }

    pub fn has_kvm(self) -> bool {
        matches!(self, Self::Oldest)
    }

    pub fn label(self) -> String {
        let (version, flavour) = (self.version(), self.flavour());
        format!("{version}-{flavour}-{}", self.arch().name())
    }

    pub fn name(self) -> String {
        let value = self.to_possible_value();
        value.map_or_else(String::new, |value| value.get_name().to_owned())
    }
}
