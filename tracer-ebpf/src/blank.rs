//! Blanks: placeholder instructions that the loader patches before it loads the programs.
//!
//! A blank is `rN = VALUE`, with a magic value that the programs use for nothing else. A patched
//! setting costs one instruction. Reading it from a map would cost three, including a memory load
//! at every use.

/// The upper half of a blank's value, which says what kind it is.
pub const KIND: u32 = 0xffff_0000;
/// A blank for a field of [`Offsets`](crate::offsets::Offsets). The lower half is the field's byte
/// offset.
pub const OFFSET: u32 = 0x7ea1_0000;
/// A blank for a field of [`Config`](crate::control::Config). The lower half is the field's byte
/// offset.
pub const CONFIG: u32 = 0x7ea2_0000;
/// Marks the second of four instructions that read kernel memory at the address in `r3`. The lower
/// half is the number of bytes to read:
///
/// ```text
/// r1 = rN                    a place on the stack
/// r2 = READ + size
/// call bpf_probe_read_kernel
/// r0 = *(rN + 0)
/// ```
///
/// If the kernel offers a cheaper way to read, the loader replaces all four.
pub const READ: u32 = 0x7ea3_0000;
