//! Blanks: instructions that the loader fills in before the kernel sees them.
//!
//! A blank is `rN = VALUE`, with a value that no program has another use for. Filled in, a setting
//! is one instruction. Read from a map it would be three, and a load at every use.

/// The upper half of a blank's value, which says what kind it is.
pub const KIND: u32 = 0xffff_0000;
/// The word of [`Offsets`](crate::offsets::Offsets) that is as many bytes in as the lower half says.
pub const OFFSET: u32 = 0x7ea1_0000;
/// Likewise for [`Config`](crate::control::Config).
pub const CONFIG: u32 = 0x7ea2_0000;
/// The second of the four instructions that read as many bytes as the lower half says, from the
/// kernel's address in `r3`:
///
/// ```text
/// r1 = rN                    a place on the stack
/// r2 = READ + size
/// call bpf_probe_read_kernel
/// r0 = *(rN + 0)
/// ```
///
/// Where the kernel has a cheaper way, the loader replaces all four.
pub const READ: u32 = 0x7ea3_0000;
