//! The sizes and signs of numbers.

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
    /// A number in the network's byte order.
    Big16,
    Big32,
    /// A user or a group, where all ones is -1.
    Id,
    /// Likewise, but of 16 bits on i386, whose first calls had no more.
    OldId,
    /// From this bit of a 32-bit word, so many bits.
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

    /// The number that the low bytes of `raw` hold.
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
