//! A decoded x86-64 or arm64 instruction, reduced to what is needed to choose probe sites.

/// The architecture's own number for a general register. arm64's `sp` is 31.
pub type RegisterNumber = u8;

#[derive(Clone, Copy)]
pub struct Instruction {
    pub address: u64,
    pub len: u8,
    pub flow: Flow,
    pub operation: TrackedOperation,
    pub memory: Option<MemoryOperand>,
    /// A bit for each general register that the instruction may change.
    pub writes: u32,
    pub sets_flags: bool,
    /// Every supported kernel runs the instruction correctly under a breakpoint.
    pub takes_breakpoint: bool,
    /// The kernel carries out the instruction at a breakpoint, and so needs no second trap.
    pub is_emulated: bool,
    /// The instruction only computes or moves data, so an entry probe may be placed after it.
    pub is_skippable: bool,
    pub is_nop: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flow {
    Next,
    /// Returns to the address in this register or, with `None`, to the one on the stack.
    Return(Option<RegisterNumber>),
    Jump(u64),
    Branch(u64, Condition),
    /// `None` if the target is in a register or in memory.
    Call(Option<u64>),
    /// Jumps to the address in this register or, with `None`, to the one in the memory operand.
    IndirectJump(Option<RegisterNumber>),
    /// A syscall. Some, such as `exit`, do not return.
    Syscall,
    Trap,
}

/// When a branch is taken. Only the unsigned tests that guard a jump table are told apart.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Condition {
    Above,
    NotAbove,
    Other,
}

/// The operations whose results are tracked between instructions, because they may compute
/// addresses.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TrackedOperation {
    Other,
    /// An address relative to the instruction's own.
    Address {
        to: RegisterNumber,
        address: u64,
    },
    /// Loads a constant, which can be an address only in a position-dependent file.
    Constant {
        to: RegisterNumber,
        value: u64,
    },
    Offset {
        to: RegisterNumber,
        from: RegisterNumber,
        by: i64,
    },
    /// Writes a constant to memory.
    StoreConstant(u64),
    /// Copies the low part of a register.
    Extend {
        to: RegisterNumber,
        from: RegisterNumber,
        is_signed: bool,
    },
    Load {
        to: RegisterNumber,
        is_signed: bool,
    },
    /// `left + (right << shift)`, where `right` may be sign-extended first.
    Add {
        to: RegisterNumber,
        left: RegisterNumber,
        right: RegisterNumber,
        shift: u8,
        is_signed: bool,
    },
    /// Copies one of two registers.
    Select {
        to: RegisterNumber,
        from: [RegisterNumber; 2],
    },
    Compare {
        register: RegisterNumber,
        with: u64,
    },
}

/// With no base and no index, the displacement is the address.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MemoryOperand {
    pub base: Option<RegisterNumber>,
    pub index: Option<RegisterNumber>,
    pub displacement: i64,
    pub size: u8,
    pub is_pc_relative: bool,
    pub is_store: bool,
}

impl Instruction {
    /// An instruction with the cautious defaults: a probe may neither be placed on it nor moved
    /// past it.
    pub fn unknown(address: u64, len: u8) -> Self {
        Self {
            address,
            len,
            flow: Flow::Next,
            operation: TrackedOperation::Other,
            memory: None,
            writes: 0,
            sets_flags: false,
            takes_breakpoint: false,
            is_emulated: false,
            is_skippable: false,
            is_nop: false,
        }
    }

    pub fn end(&self) -> u64 {
        self.address.saturating_add(self.len.into())
    }

    pub fn direct_target(&self) -> Option<u64> {
        match self.flow {
            Flow::Jump(target) | Flow::Branch(target, _) | Flow::Call(Some(target)) => Some(target),
            _ => None,
        }
    }
}
