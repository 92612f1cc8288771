//! Reading memory and the clock, in the forms that the verifier accepts.

use core::{arch::asm, ffi::c_void, mem::MaybeUninit};

use aya_ebpf::{bindings::bpf_func_id::BPF_FUNC_probe_read_kernel, helpers::generated as helpers};
use rtrace_ebpf::blank;

/// A kernel address. A failed read gives zero, so a chain of reads needs only one check, at its
/// end.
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
        // SAFETY: the helper writes only to `place`, and zeroes it on failure. Every register that
        // the call clobbers is declared. `T` is an integer and the target is little-endian, so the
        // low bytes of `value` are a valid `T`.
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
        // SAFETY: the helper writes every byte (zeros on failure), and `T` consists of integers.
        unsafe { value.assume_init() }
    }

    /// The pointer at `offset`.
    #[inline(always)]
    pub fn follow(self, offset: u32) -> Self {
        self.read(offset)
    }

    /// Reads with a plain load, not a helper call. The verifier must know the pointer's type.
    #[inline(always)]
    pub fn load<T: Copy>(self, offset: u32) -> T {
        // SAFETY: the offset is a constant to the verifier, which checks it against the type.
        unsafe { (self.plus(offset).0 as *const T).read_volatile() }
    }

    #[inline(always)]
    pub fn copy_to(self, to: *mut u8, len: u32) -> bool {
        // SAFETY: the verifier bounds-checks the destination, and the helper fails on a bad source.
        unsafe { helpers::bpf_probe_read_kernel(to.cast(), len, self.0 as *const c_void) == 0 }
    }

    /// Copies a string with its NUL. Returns the length including the NUL, or a negative error.
    #[inline(always)]
    pub fn copy_string_to(self, to: *mut u8, room: u32) -> i64 {
        // SAFETY: the verifier bounds-checks the destination, and the helper fails on a bad source.
        unsafe { helpers::bpf_probe_read_kernel_str(to.cast(), room, self.0 as *const c_void) }
    }
}

#[inline(always)]
pub fn now() -> u64 {
    // SAFETY: the helper takes no arguments and has no preconditions.
    unsafe { helpers::bpf_ktime_get_ns() }
}

#[inline(always)]
pub fn cpu() -> u32 {
    // SAFETY: the helper takes no arguments and has no preconditions.
    unsafe { helpers::bpf_get_smp_processor_id() }
}

/// Hides a value from the optimiser, so that a following bounds check or mask stays in the code,
/// where the verifier needs to see it.
#[inline(always)]
pub fn opaque(mut value: u64) -> u64 {
    // SAFETY: the instruction moves a register to itself. It cannot be left out: with an empty
    // block, the kernel rejects the line information.
    unsafe { asm!("{0} = {0}", inout(reg) value, options(nomem, nostack)) };
    value
}

/// The lesser of `value` and `most`, computed so that the verifier learns the bound.
#[inline(always)]
pub fn at_most(mut value: u64, most: u64) -> u64 {
    // SAFETY: the instructions touch only the declared registers, and the jump lands at the end of
    // the block.
    unsafe {
        asm!("if {0} <= {1} goto +1", "{0} = {1}", inout(reg) value, in(reg) most,
            options(nomem, nostack));
    }
    value
}

/// Stores a word at an address that may be unaligned. The compiler would store a byte at a time.
///
/// # Safety
///
/// `to` must be valid for a write of eight bytes.
#[inline(always)]
pub unsafe fn store_word(to: *mut u64, word: u64) {
    // SAFETY: the caller guarantees the room. x86-64 and arm64 allow unaligned stores, and the
    // verifier accepts them there.
    unsafe { asm!("*(u64 *)({0} + 0) = {1}", in(reg) to, in(reg) word, options(nostack)) };
}

/// Zeroes a small structure a word at a time. The compiler would call a loop over its bytes.
///
/// # Safety
///
/// `T` must be plain integers.
#[inline(always)]
pub unsafe fn clear<T>(value: &mut T) {
    const { assert!(align_of::<T>() == 8) };
    for index in 0..size_of::<T>() / 8 {
        // SAFETY: the word is aligned and inside the value, for which zeros are valid.
        unsafe { (&raw mut *value).cast::<u64>().add(index).write_volatile(0) };
    }
}

#[inline(always)]
pub fn add_atomically(counter: &mut u64, amount: u64) {
    // SAFETY: a reference is valid and aligned, and only its target is written. This is assembly
    // because `core` has no atomic addition for BPF.
    unsafe { asm!("lock *(u64 *)({0} + 0) += {1}", in(reg) counter, in(reg) amount) };
}

/// What a `repeat` callback returns.
pub const GO_ON: u64 = 0;
pub const DONE: u64 = 1;

/// Calls `body` up to `times` times with `bpf_loop`, so that the verifier checks it only once or
/// twice. State that changes between iterations must be in a map or unknown to the verifier, or it
/// checks every iteration.
#[inline(always)]
pub fn repeat<T>(times: u32, body: extern "C" fn(u32, &mut T) -> u64, context: &mut T) {
    // SAFETY: the callback has the signature that the helper calls, and the context is on the stack.
    unsafe { helpers::bpf_loop(times, body as *mut c_void, (&raw mut *context).cast(), 0) };
}
