//! Traces where values come from along a stretch of x86-64 code, so that a few lines of C can be
//! recognised whichever registers and order of instructions the compiler chose.

use iced_x86::{
    FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register,
};

/// The registers that a call may change, by their number in the instruction encoding.
const CALLER_SAVED: [usize; 9] = [0, 1, 2, 6, 7, 8, 9, 10, 11];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value {
    Constant(u64),
    /// What the step with this index loaded from its memory operand.
    Loaded(usize),
    /// Any other value. Copies have the same number.
    Other(usize),
}

/// A memory operand without an index register.
#[derive(Clone, Copy, PartialEq)]
pub struct Place {
    /// `Constant(0)` if the operand is an address alone.
    pub base: Value,
    pub offset: u64,
    pub size: usize,
}

pub struct Step {
    pub instruction: Instruction,
    /// The general registers before the instruction.
    registers: [Value; 16],
    pub place: Option<Place>,
    /// What the instruction writes to `place`, if it writes there.
    pub stored: Option<Value>,
}

impl Step {
    /// The value of the 64-bit register that contains `register`, before the instruction.
    pub fn value_of(&self, register: Register) -> Option<Value> {
        Some(self.registers[number(register)?])
    }

    pub fn register_with(&self, value: Value) -> Option<Register> {
        let number = self.registers.iter().position(|it| *it == value)?;
        Some(Register::RAX + number as u32)
    }

    pub fn is_branch(&self) -> bool {
        self.instruction.flow_control() == FlowControl::ConditionalBranch
    }
}

fn number(register: Register) -> Option<usize> {
    register.is_gpr().then(|| register.full_register().number())
}

/// Runs consecutive instructions as if no branch were taken.
pub fn trace(instructions: &[Instruction]) -> Vec<Step> {
    let (mut factory, mut steps) = (InstructionInfoFactory::new(), Vec::new());
    let mut others = (0..).map(Value::Other);
    let mut unknown = || others.next().unwrap_or(Value::Other(0));
    let mut registers = std::array::from_fn(|_| unknown());
    for it in instructions {
        let (before, place) = (registers, place(it, &registers));
        let moved = match (it.mnemonic(), it.op1_kind()) {
            (Mnemonic::Lea, _) if it.is_ip_rel_memory_operand() => {
                Some(Value::Constant(it.ip_rel_memory_address()))
            }
            (Mnemonic::Mov, OpKind::Register) => number(it.op1_register()).map(|it| before[it]),
            (Mnemonic::Mov, OpKind::Memory) => place.map(|_| Value::Loaded(steps.len())),
            (Mnemonic::Mov, _) => it.try_immediate(1).ok().map(Value::Constant),
            _ => None,
        };
        let info = factory.info(it);
        for used in info.used_registers() {
            if let Some(number) = number(used.register()).filter(|_| is_write(used.access())) {
                registers[number] = moved.unwrap_or_else(&mut unknown);
            }
        }
        if it.mnemonic() == Mnemonic::Call {
            for number in CALLER_SAVED {
                registers[number] = unknown();
            }
        }
        let stores = it.op0_kind() == OpKind::Memory && is_write(info.op0_access());
        steps.push(Step {
            instruction: *it,
            registers: before,
            place,
            stored: stores.then(|| moved.unwrap_or_else(&mut unknown)),
        });
    }
    steps
}

fn place(it: &Instruction, registers: &[Value; 16]) -> Option<Place> {
    let is_access = it.op_kinds().any(|kind| kind == OpKind::Memory)
        && !matches!(it.mnemonic(), Mnemonic::Lea | Mnemonic::Nop);
    (is_access && it.memory_index() == Register::None).then(|| Place {
        // For an operand that is relative to `rip`, the displacement is the whole address.
        base: number(it.memory_base()).map_or(Value::Constant(0), |it| registers[it]),
        offset: it.memory_displacement64(),
        size: it.memory_size().size(),
    })
}

fn is_write(access: OpAccess) -> bool {
    matches!(
        access,
        OpAccess::Write | OpAccess::CondWrite | OpAccess::ReadWrite | OpAccess::ReadCondWrite
    )
}
