//! The calling conventions that the table serves.

#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub enum Abi {
    X86_64,
    I386,
    Aarch64,
}

impl Abi {
    pub const ALL: [Self; 3] = [Self::X86_64, Self::I386, Self::Aarch64];
    pub const NATIVE: Self = if cfg!(target_arch = "aarch64") {
        Self::Aarch64
    } else {
        Self::X86_64
    };

    /// The 32-bit ABI that the same kernel runs, if the table serves it.
    pub const fn compat(self) -> Option<Self> {
        match self {
            Self::X86_64 => Some(Self::I386),
            Self::I386 | Self::Aarch64 => None,
        }
    }

    pub const fn name(self) -> &'static str {
        match self {
            Self::X86_64 => "x86_64",
            Self::I386 => "i386",
            Self::Aarch64 => "aarch64",
        }
    }

    /// The size of a pointer or a `long`.
    pub const fn word(self) -> usize {
        match self {
            Self::I386 => 4,
            Self::X86_64 | Self::Aarch64 => 8,
        }
    }

    /// Every call that it has, by number and by the name of its row.
    pub fn calls(self) -> Vec<(u32, &'static str)> {
        macro_rules! calls {
            ($arch:ident) => {
                syscalls::$arch::Sysno::iter().map(|call| (call.id() as u32, call.name()))
            };
        }
        // The crate goes by the name of a macro here; the kernel's table has the other one.
        let rename = |(number, name)| {
            (
                number,
                if name == "fstatat" {
                    "newfstatat"
                } else {
                    name
                },
            )
        };
        match self {
            Self::X86_64 => calls!(x86_64).collect(),
            Self::I386 => calls!(x86)
                .map(|(n, name)| (n, name.trim_start_matches("r#")))
                .collect(),
            Self::Aarch64 => calls!(aarch64).map(rename).collect(),
        }
    }
}
