//! The number of each syscall, in each ABI.

use std::ops::RangeInclusive;

use rtrace_model::Abi;

/// The syscalls that are newer than the `syscalls` crate. Every ABI gives them the same numbers.
const NEWER: [(u32, &str); 3] = [(470, "listns"), (471, "rseq_slice_yield"), (472, "fchroot")];
/// The `*_time64` syscalls, which only 32-bit ABIs have. The `syscalls` crate wrongly lists them
/// for arm64 too.
const TIME64: RangeInclusive<u32> = 403..=423;

/// Every syscall of `abi`, as its number and the name of its row.
pub fn numbers(abi: Abi) -> Vec<(u32, &'static str)> {
    // The `syscalls` crate's own iterator leaves out the last syscall.
    macro_rules! listed {
        ($arch:ident) => {
            (0..NEWER[0].0)
                .filter_map(|number| {
                    Some((number, syscalls::$arch::Sysno::new(number as usize)?.name()))
                })
                .chain(NEWER)
                .collect()
        };
    }
    let mut calls: Vec<_> = match abi {
        Abi::X86_64 => listed!(x86_64),
        Abi::I386 => listed!(x86),
        Abi::Aarch64 => listed!(aarch64),
    };
    calls.retain(|(number, _)| abi == Abi::I386 || !TIME64.contains(number));
    for (_, name) in &mut calls {
        *name = match *name {
            // The `syscalls` crate uses the name of the macro, and the kernel's table that of the
            // function.
            "fstatat" => "newfstatat",
            name => name.trim_start_matches("r#"),
        };
    }
    calls
}
