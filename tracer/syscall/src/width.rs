//! The size and signedness of integer types.

use rtrace_model::Abi;

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Width {
    U8,
    I16,
    U16,
    I32,
    U32,
    /// As an argument on i386, this takes two registers, the low half first.
    I64,
    U64,
    Long,
    ULong,
    /// A number in network byte order.
    Big16,
    Big32,
    /// A user or group id. The value with all bits set is shown as -1.
    Id,
    /// A user or group id that has 16 bits on i386, as in the original syscalls of that ABI.
    OldId,
    /// A bit field in a 32-bit word: its lowest bit, and its number of bits.
    Bits(u8, u8),
}

impl Width {
    pub const fn size(self, abi: Abi) -> usize {
        match self {
            Self::U8 => 1,
            Self::I16 | Self::U16 | Self::Big16 => 2,
            Self::OldId if matches!(abi, Abi::I386) => 2,
            Self::I32 | Self::U32 | Self::Big32 | Self::Id | Self::OldId | Self::Bits(..) => 4,
            Self::I64 | Self::U64 => 8,
            Self::Long | Self::ULong => abi.word(),
        }
    }

    /// Extracts a number of this width from the low bytes of `raw`, and extends it to 64 bits.
    #[inline]
    pub fn extend(self, raw: u64, abi: Abi) -> u64 {
        let spare = 64 - 8 * self.size(abi) as u32;
        let unsigned = raw << spare >> spare;
        match self {
            Self::I16 | Self::I32 | Self::Long => ((raw << spare) as i64 >> spare) as u64,
            Self::Bits(first, count) => unsigned >> first & ((1 << count) - 1),
            Self::Big16 => (raw as u16).swap_bytes().into(),
            Self::Big32 => (raw as u32).swap_bytes().into(),
            Self::Id | Self::OldId if unsigned == u64::MAX >> spare => u64::MAX,
            _ => unsigned,
        }
    }
}
