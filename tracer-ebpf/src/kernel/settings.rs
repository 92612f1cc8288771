//! The constants that the loader writes into the object.

use rtrace_ebpf::{control::Config, offsets::Offsets};

#[unsafe(no_mangle)]
// SAFETY: the structure is plain integers.
pub static CONFIG: Config = unsafe { core::mem::zeroed() };

#[unsafe(no_mangle)]
// SAFETY: the structure is plain integers.
pub static OFFSETS: Offsets = unsafe { core::mem::zeroed() };

/// Reads a value that the compiler must not take for the one that it last saw.
#[inline(always)]
pub fn fresh<T: Copy>(value: &T) -> T {
    // SAFETY: a reference is valid for reads.
    unsafe { core::ptr::read_volatile(value) }
}

macro_rules! config {
    ($($field:tt)+) => {
        $crate::kernel::settings::fresh(&$crate::kernel::settings::CONFIG.$($field)+)
    };
}

macro_rules! at {
    ($field:ident) => {
        $crate::kernel::settings::fresh(&$crate::kernel::settings::OFFSETS.$field)
    };
}

/// Whether any of these options is on.
#[inline(always)]
pub fn on(options: u32) -> bool {
    config!(options) & options != 0
}
