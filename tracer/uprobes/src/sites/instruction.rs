//! What the choice of probe sites needs to know of an instruction, on either architecture.

/// The architecture's own number for a general register. arm64's `sp` is 31.
pub type RegisterNumber = u8;

#[derive(Clone, Copy)]
pub struct Instruction {
    pub address: u64,
    pub len: u8,
    pub flow: Flow,
    pub operation: Operation,
    pub memory: Option<MemoryOperand>,
    /// A bit for each general register that it may change.
    pub writes: u32,
    pub sets_flags: bool,
    /// Every kernel that rtrace accepts runs it correctly under a breakpoint.
    pub takes_breakpoint: bool,
    /// It only computes, or moves data, so that an entry probe may come after it.
    pub is_plain: bool,
    pub is_nop: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flow {
    Next,
    /// To the address in this register, or with `None` on the stack.
    Return(Option<RegisterNumber>),
    Jump(u64),
    Branch(u64, Condition),
    /// `None` if the target is in a register or in memory.
    Call(Option<u64>),
    /// To the address in this register, or with `None` in its memory operand.
    IndirectJump(Option<RegisterNumber>),
    /// Some syscalls, such as `exit`, do not come back.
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

/// The ways to compute an address that are followed from one instruction to the next.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operation {
    Other,
    /// An address relative to the instruction's own.
    Address {
        to: RegisterNumber,
        address: u64,
    },
    /// A constant, which is an address only in a file that is loaded at a fixed place.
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
    /// `left + (right << shift)`, where the sign of `right` may be extended first.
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
    /// One that no probe may be on or slide past, until its decoder says otherwise.
    pub fn unknown(address: u64, len: u8) -> Self {
        Self {
            address,
            len,
            flow: Flow::Next,
            operation: Operation::Other,
            memory: None,
            writes: 0,
            sets_flags: false,
            takes_breakpoint: false,
            is_plain: false,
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
