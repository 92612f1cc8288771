//! Where an argument is when its function is entered.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Place {
    Register(&'static str),
    /// In memory, at this offset from the stack pointer.
    Stack(i64),
    /// Not passed, because every call has this value.
    Constant(i64),
    /// Not passed, because every call has this link-time address.
    Address(u64),
}

impl Place {
    pub fn is_passed(self) -> bool {
        matches!(self, Self::Register(_) | Self::Stack(_))
    }
}
