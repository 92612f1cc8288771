//! Reading memory and the clock, in the forms that the verifier accepts.

use core::{arch::asm, ffi::c_void, mem::MaybeUninit};

use aya_ebpf::{bindings::bpf_func_id::BPF_FUNC_probe_read_kernel, helpers::generated as helpers};
use rtrace_ebpf::blank;

/// A kernel address. A read that fails gives zero, so a chain of them needs one check at its end.
#[derive(Clone, Copy, PartialEq)]
#[repr(transparent)]
pub struct Address(pub u64);

impl Address {
    #[inline(always)]
    pub fn is_null(self) -> bool {
        self.0 == 0
    }

    #[inline(always)]
    pub fn plus(self, offset: u32) -> Self {
        Self(self.0 + u64::from(offset))
    }

    /// The integer at `offset`. The loader may make this cheaper: see [`blank::READ`].
    #[inline(always)]
    pub fn read<T: Copy>(self, offset: u32) -> T {
        const { assert!(matches!(size_of::<T>(), 1 | 2 | 4 | 8)) };
        let mut place = MaybeUninit::<u64>::uninit();
        let value: u64;
        macro_rules! read {
            ($load:literal) => {
                asm!("r1 = {place}", "r2 = {blank}", "call {helper}", $load,
                    place = in(reg) place.as_mut_ptr(),
                    blank = const blank::READ + size_of::<T>() as u32,
                    helper = const BPF_FUNC_probe_read_kernel,
                    inout("r3") self.plus(offset).0 => _,
                    out("r0") value, out("r1") _, out("r2") _, out("r4") _, out("r5") _)
            };
        }
        // SAFETY: the helper writes only to the place, and zeros if it fails. Only integers are
        // read, and the target is little-endian.
        unsafe {
            match size_of::<T>() {
                1 => read!("r0 = *(u8 *)({place} + 0)"),
                2 => read!("r0 = *(u16 *)({place} + 0)"),
                4 => read!("r0 = *(u32 *)({place} + 0)"),
                _ => read!("r0 = *(u64 *)({place} + 0)"),
            }
            core::mem::transmute_copy(&value)
        }
    }

    /// The array or structure of integers at `offset`.
    #[inline(always)]
    pub fn read_whole<T: Copy>(self, offset: u32) -> T {
        let mut value = MaybeUninit::<T>::uninit();
        self.plus(offset)
            .copy_to(value.as_mut_ptr().cast(), size_of::<T>() as u32);
        // SAFETY: the helper fills it with zeros if it fails, and only integers are read.
        unsafe { value.assume_init() }
    }

    /// The pointer at `offset`.
    #[inline(always)]
    pub fn follow(self, offset: u32) -> Self {
        self.read(offset)
    }

    /// Reads with no helper call. That needs a pointer whose type the verifier knows.
    #[inline(always)]
    pub fn load<T: Copy>(self, offset: u32) -> T {
        // SAFETY: the offset is a constant to the verifier, which checks it against the type.
        unsafe { (self.plus(offset).0 as *const T).read_volatile() }
    }

    #[inline(always)]
    pub fn copy_to(self, to: *mut u8, len: u32) -> bool {
        // SAFETY: the verifier checks the destination, and the helper the source.
        unsafe { helpers::bpf_probe_read_kernel(to.cast(), len, self.0 as *const c_void) == 0 }
    }

    /// Copies a string and a NUL, and returns their length; or a negative error.
    #[inline(always)]
    pub fn copy_string_to(self, to: *mut u8, room: u32) -> i64 {
        // SAFETY: the verifier checks the destination, and the helper the source.
        unsafe { helpers::bpf_probe_read_kernel_str(to.cast(), room, self.0 as *const c_void) }
    }
}

#[inline(always)]
pub fn now() -> u64 {
    // SAFETY: it takes no arguments.
    unsafe { helpers::bpf_ktime_get_ns() }
}

#[inline(always)]
pub fn cpu() -> u32 {
    // SAFETY: it takes no arguments.
    unsafe { helpers::bpf_get_smp_processor_id() }
}

/// Hides what the compiler knows of a value, so that a bound put on it next stays in the code,
/// where the verifier can see it.
#[inline(always)]
pub fn opaque(mut value: u64) -> u64 {
    // SAFETY: the instruction changes nothing. With none, the kernel rejects the line information.
    unsafe { asm!("{0} = {0}", inout(reg) value, options(nomem, nostack)) };
    value
}

/// `value`, but `most` at most, in a way that the verifier follows.
#[inline(always)]
pub fn at_most(mut value: u64, most: u64) -> u64 {
    // SAFETY: it touches only its own registers.
    unsafe {
        asm!("if {0} <= {1} goto +1", "{0} = {1}", inout(reg) value, in(reg) most,
            options(nomem, nostack));
    }
    value
}

/// Stores a word where it may not be aligned. The compiler would store a byte at a time.
///
/// # Safety
///
/// There must be room for it.
#[inline(always)]
pub unsafe fn store_word(to: *mut u64, word: u64) {
    // SAFETY: both architectures allow it, and the verifier knows so.
    unsafe { asm!("*(u64 *)({0} + 0) = {1}", in(reg) to, in(reg) word, options(nostack)) };
}

#[inline(always)]
pub fn add_atomically(counter: &mut u64, amount: u64) {
    // SAFETY: the reference is valid. `core` has no atomic addition for this target.
    unsafe { asm!("lock *(u64 *)({0} + 0) += {1}", in(reg) counter, in(reg) amount) };
}

/// What a `repeat` callback returns.
pub const GO_ON: u64 = 0;
pub const DONE: u64 = 1;

/// Calls `body` up to `times` times, though the verifier checks it only once or twice. What changes
/// from one round to the next must be in a map or unknown to it, or it checks every round.
#[inline(always)]
pub fn repeat<T>(times: u32, body: extern "C" fn(u32, &mut T) -> u64, context: &mut T) {
    // SAFETY: the callback has the signature that the helper calls, and the context is on the stack.
    unsafe { helpers::bpf_loop(times, body as *mut c_void, (&raw mut *context).cast(), 0) };
}
