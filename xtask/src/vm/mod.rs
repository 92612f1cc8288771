//! Runs the end-to-end tests, or any command, on Debian's kernels in QEMU.

mod guest;
mod packages;

pub use guest::Guest;

use crate::binaries::{self, Arch};
use crate::test::ptrace;
use anyhow::{Result, ensure};
use clap::ValueEnum;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};
use std::thread;

#[derive(Default, clap::Args)]
pub struct Options {
    /// The guests to boot [default: all but rt]
    #[arg(long, value_delimiter = ',')]
    kernel: Vec<Kernel>,
    /// Run this shell command in place of the tests. rtrace and the test programs are on its PATH
    #[arg(long, value_name = "COMMAND", conflicts_with = "filters")]
    run: Option<String>,
    /// How many CPUs a guest has [default: 2]
    #[arg(long, value_name = "N")]
    cpus: Option<u8>,
    /// Also put this file in the guest's /usr/local/bin
    #[arg(long, value_name = "FILE")]
    copy: Vec<PathBuf>,
    /// Run only the tests whose names contain one of these
    filters: Vec<String>,
}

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
    const DEFAULT: &[Self] = &[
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

    fn version(self) -> &'static str {
        match self {
            Self::WithoutEbpf => "5.10",
            Self::Oldest | Self::RealTime => "6.1",
            Self::Newer | Self::Arm64 | Self::Icount => "6.12",
        }
    }

    /// Debian's name for its configuration.
    fn flavour(self) -> &'static str {
        match self {
            Self::WithoutEbpf | Self::Oldest | Self::Newer | Self::Arm64 | Self::Icount => "cloud",
            Self::RealTime => "rt",
        }
    }

    fn has_kvm(self) -> bool {
        matches!(self, Self::Oldest)
    }

    fn label(self) -> String {
        let (version, flavour) = (self.version(), self.flavour());
        format!("{version}-{flavour}-{}", self.arch().name())
    }

    fn name(self) -> String {
        let value = self.to_possible_value();
        value.map_or_else(String::new, |value| value.get_name().to_owned())
    }
}

pub fn run(options: &Options) -> Result<()> {
    let kernels = match options.kernel.as_slice() {
        [] => Kernel::DEFAULT,
        chosen => chosen,
    };
    let mut guests = Vec::new();
    for &kernel in kernels {
        let mut guest = Guest::new(kernel, &binaries::suite(kernel.arch())?)?;
        guest.cpus = options.cpus.unwrap_or(guest.cpus);
        for file in &options.copy {
            guest.add(file)?;
        }
        guests.push((kernel, guest));
    }
    // A guest takes one of our CPUs.
    let (waiting, failed) = (Mutex::new(guests.into_iter()), Mutex::new(Vec::new()));
    let next = || waiting.lock().ok()?.next();
    let run_some = || {
        while let Some((kernel, guest)) = next() {
            let script = options.run.clone();
            let script = script.unwrap_or_else(|| tests(kernel, &options.filters));
            if let Err(error) = guest.run(&script) {
                eprintln!("xtask: {}: {error:#}", kernel.name());
                failed
                    .lock()
                    .unwrap_or_else(PoisonError::into_inner)
                    .push(kernel.name());
            }
        }
    };
    let cpus = thread::available_parallelism()?.get();
    thread::scope(|scope| (0..cpus).for_each(|_| _ = scope.spawn(run_some)));
    let failed = failed.into_inner()?;
    ensure!(failed.is_empty(), "failed on {}", failed.join(", "));
    Ok(())
}

/// The script that runs the tests. tests/e2e/main.rs says what the modules' names mean.
fn tests(kernel: Kernel, filters: &[String]) -> String {
    if let Kernel::Icount = kernel {
        return "e2e --ignored ::icount::".into();
    }
    let under_ptrace = format!(
        "{}=1 e2e {}",
        ptrace::VARIABLE,
        ptrace::filters(true).join(" ")
    );
    if let Kernel::WithoutEbpf = kernel {
        let own = "e2e --include-ignored --test-threads=1 old_kernel:: engines:: injection::";
        return format!(
            "uname -rm\n{under_ptrace}; first=$?\n{own} --skip ::host:: --skip ::with_ebpf:: && exit $first"
        );
    }
    let mut e2e =
        String::from("e2e --skip ::host:: --skip ::icount:: --skip stress:: --skip old_kernel::");
    if kernel.arch() != Arch::Arm64 {
        e2e += " --skip ::pmu::";
    }
    if !kernel.has_kvm() {
        e2e += " --skip ::nested::";
    }
    for filter in filters {
        e2e += &format!(" '{}'", filter.replace('\'', r"'\''"));
    }
    let verified = match filters {
        [] => {
            "rtrace --debug --sched --faults --sample --uring -k -o /dev/null true 2>&1 | grep verified"
        }
        _ => "",
    };
    // Only registers differ between architectures, and 5.10 has tried those of x86-64.
    let second_engine = match (kernel, filters) {
        (Kernel::Arm64, []) => format!("{under_ptrace} || first=1"),
        _ => String::new(),
    };
    // The ignored tests watch or change the whole machine, so each has it to itself.
    format!(
        "uname -rm\n{verified}\n{e2e}; first=$?\n{second_engine}\n{e2e} --ignored --test-threads=1 && exit $first"
    )
}
