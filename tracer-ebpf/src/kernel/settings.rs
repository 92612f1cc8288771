//! The constants that the loader writes into the object.

use core::arch::asm;

use rtrace_ebpf::control::Config;

#[unsafe(no_mangle)]
// SAFETY: `Config` is plain integers, so all zeros is a valid value.
pub static CONFIG: Config = unsafe { core::mem::zeroed() };

/// A volatile read, for a value that can change without the compiler's knowledge.
#[inline(always)]
pub fn fresh<T: Copy>(value: &T) -> T {
    // SAFETY: a reference is valid for reads.
    unsafe { core::ptr::read_volatile(value) }
}

/// The word that the loader puts in place of this [`blank`](rtrace_ebpf::blank).
#[inline(always)]
pub fn filled_in<const BLANK: u32>() -> u32 {
    let word: u64;
    // SAFETY: the instruction sets only its output register. The loader's replacement clears the
    // upper 32 bits, so the assertion holds.
    unsafe {
        asm!("{0} = {1}", out(reg) word, const BLANK, options(nomem, nostack));
        core::hint::assert_unchecked(word <= u32::MAX.into());
    }
    word as u32
}

macro_rules! blank {
    ($kind:ident, $structure:ty, $field:ident) => {{
        let _is_a_word = |it: &$structure| -> u32 { it.$field };
        $crate::kernel::settings::filled_in::<
            { rtrace_ebpf::blank::$kind + core::mem::offset_of!($structure, $field) as u32 },
        >()
    }};
}

/// Reads a 32-bit field of `Config`, through a blank.
macro_rules! setting {
    ($field:ident) => {
        blank!(CONFIG, rtrace_ebpf::control::Config, $field)
    };
}

/// Reads a field of `Config` that is too wide for a blank.
macro_rules! config {
    ($($field:tt)+) => {
        $crate::kernel::settings::fresh(&$crate::kernel::settings::CONFIG.$($field)+)
    };
}

macro_rules! at {
    ($field:ident) => {
        blank!(OFFSET, rtrace_ebpf::offsets::Offsets, $field)
    };
}

/// Whether any of these options is on.
#[inline(always)]
pub fn on(options: u32) -> bool {
    setting!(options) & options != 0
}
