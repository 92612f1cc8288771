//! Tells from an arm64 instruction whether it reads or writes memory.
//!
//! The CPU reports this for each page fault, but the kernel passes it to no tracepoint or perf event.

use crate::record::fault_flag::{READ, WRITE};

/// `READ` or `WRITE`, or 0 for an instruction that is not known here. One that does both, such as an
/// atomic addition, counts as a write, as it does on x86-64.
#[inline(always)]
pub fn access_of(instruction: u32) -> u16 {
    let is = |mask: u32, value: u32| instruction & mask == value;
    let load_if = |bits: u32| if instruction & bits != 0 { READ } else { WRITE };
    if is(0x3f20_0c00, 0x3820_0000) {
        // The atomic operations, among which LDAPR and LD64B only load.
        if is(0xe000, 0xc000) { READ } else { WRITE }
    } else if is(0x3fa0_0000, 0x08a0_0000) || is(0xbfa0_0000, 0x0820_0000) {
        // CAS and CASP.
        WRITE
    } else if is(0xff20_0400, 0xf820_0400) || is(0x3b00_0000, 0x1800_0000) {
        // A load through a signed pointer, or of a literal.
        READ
    } else if is(0x3e00_0000, 0x3800_0000) || is(0x3f20_0c00, 0x1900_0000) {
        // One general register. Loads that extend the sign have the upper of the two bits.
        load_if(3 << 22)
    } else if is(0x1a00_0000, 0x0800_0000) || is(0x3e00_0000, 0x3c00_0000) {
        // Pairs, exclusive and ordered accesses, and vector registers.
        load_if(1 << 22)
    } else if is(0xfe00_0000, 0xe400_0000) || is(0xffff_ffe0, 0xd50b_7420) {
        // SVE's stores, and DC ZVA, with which `memset` clears memory.
        WRITE
    } else if is(0x9e00_0000, 0x8400_0000) {
        // SVE's loads.
        READ
    } else {
        0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The encodings are from LLVM's assembler.
    #[test]
    fn loads_are_told_from_stores() {
        let cases = [
            (0x3940_0020, READ, "ldrb w0, [x1]"),
            (0xb8a2_6820, READ, "ldrsw x0, [x1, x2]"),
            (0x3dc0_0020, READ, "ldr q0, [x1]"),
            (0xa940_0440, READ, "ldp x0, x1, [x2]"),
            (0x885f_fc20, READ, "ldaxr w0, [x1]"),
            (0xf8bf_c020, READ, "ldapr x0, [x1]"),
            (0x9940_4020, READ, "ldapur w0, [x1, #4]"),
            (0xf820_0420, READ, "ldraa x0, [x1]"),
            (0xf840_0820, READ, "ldtr x0, [x1]"),
            (0x4c40_7020, READ, "ld1 {v0.16b}, [x1]"),
            (0xa400_a020, READ, "ld1b {z0.b}, p0/z, [x1]"),
            (0x3800_1420, WRITE, "strb w0, [x1], #1"),
            (0x3d80_0020, WRITE, "str q0, [x1]"),
            (0xa9bf_7bfd, WRITE, "stp x29, x30, [sp, #-16]!"),
            (0xad00_0420, WRITE, "stp q0, q1, [x1]"),
            (0x889f_fc20, WRITE, "stlr w0, [x1]"),
            (0x9900_4020, WRITE, "stlur w0, [x1, #4]"),
            (0xf800_0820, WRITE, "sttr x0, [x1]"),
            (0xc8e0_fc41, WRITE, "casal x0, x1, [x2]"),
            (0x4860_7c82, WRITE, "caspa x0, x1, x2, x3, [x4]"),
            (0xb8e0_0041, WRITE, "ldaddal w0, w1, [x2]"),
            (0xf820_8041, WRITE, "swp x0, x1, [x2]"),
            (0xe400_e020, WRITE, "st1b {z0.b}, p0, [x1]"),
            (0xd50b_7423, WRITE, "dc zva, x3"),
            (0xd50b_7b23, 0, "dc cvau, x3"),
            (0x1901_0440, 0, "cpyfp [x0]!, [x1]!, x2!"),
            (0x8b02_0020, 0, "add x0, x1, x2"),
        ];
        for (instruction, access, text) in cases {
            assert_eq!(access_of(instruction), access, "{text}");
        }
    }
}
