//! Tracks register values along one path through a function: enough to know the stack depth, which
//! addresses are read, and which table an indirect jump uses.

use super::instruction::{Instruction, MemoryOperand, RegisterNumber, TrackedOperation};

#[derive(Clone, Copy, PartialEq)]
pub enum RegisterValue {
    /// The stack pointer at the function's entry, plus this many bytes.
    Stack(i64),
    Address(u64),
    /// This address plus an unknown offset, or one of two values of which this address is one.
    Near(u64),
    AtMost(u16),
    Entry(TableEntry),
    /// An element of an array on the stack.
    LocalElement,
    /// The return address of a call that this function made, as opposed to its own return address.
    InnerReturnAddress,
}

/// `base + (element << shift)`, for some element of a table.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct TableEntry {
    pub table: u64,
    pub base: u64,
    pub last_index: Option<u16>,
    pub width: u8,
    pub shift: u8,
    pub is_signed: bool,
}

#[derive(Clone, Default, PartialEq)]
pub struct RegisterValues {
    /// Sorted by register. A register that is not listed may hold anything.
    known: Vec<(RegisterNumber, RegisterValue)>,
    /// The register and the number whose comparison set the current flags.
    compared: Option<(RegisterNumber, u16)>,
}

impl RegisterValues {
    pub fn get(&self, register: RegisterNumber) -> Option<RegisterValue> {
        Some(self.known.iter().find(|it| it.0 == register)?.1)
    }

    /// The addresses that registers hold.
    pub fn addresses(&self) -> impl Iterator<Item = u64> {
        self.known.iter().filter_map(|it| match it.1 {
            RegisterValue::Address(address) | RegisterValue::Near(address) => Some(address),
            _ => None,
        })
    }

    pub fn count(&self) -> usize {
        self.known.len()
    }

    pub fn set(&mut self, register: RegisterNumber, value: RegisterValue) {
        match self.known.binary_search_by_key(&register, |it| it.0) {
            Ok(at) => self.known[at].1 = value,
            Err(at) => self.known.insert(at, (register, value)),
        }
    }

    /// Forgets the registers whose bits are set.
    pub fn forget(&mut self, mask: u32) {
        self.known.retain(|it| mask >> it.0 & 1 == 0);
        self.compared.take_if(|it| mask >> it.0 & 1 != 0);
    }

    /// Records that the last comparison found its register to be at most the number.
    pub fn assume_not_above(&mut self) {
        if let Some((register, most)) = self.compared.take().filter(|it| {
            self.get(it.0)
                .is_none_or(|it| matches!(it, RegisterValue::AtMost(_) | RegisterValue::Entry(_)))
        }) {
            self.set(register, RegisterValue::AtMost(most));
        }
    }

    /// Keeps only the facts that also hold in `other`, and returns whether anything changed.
    pub fn merge(&mut self, other: &Self) -> bool {
        let before = self.clone();
        self.known
            .retain_mut(|(register, value)| match (value, other.get(*register)) {
                (RegisterValue::AtMost(most), Some(RegisterValue::AtMost(other))) => {
                    *most = other.max(*most);
                    true
                }
                (value, other) => Some(*value) == other,
            });
        self.compared.take_if(|it| Some(*it) != other.compared);
        *self != before
    }

    /// Where in the file an operand points, and whether an unknown amount is added to that.
    /// `is_address` says whether a plain number can be an address.
    pub fn locate(
        &self,
        memory: &MemoryOperand,
        is_address: impl Fn(u64) -> bool,
    ) -> Option<(u64, bool)> {
        let plus = |address: u64| address.wrapping_add_signed(memory.displacement);
        let is_indexed = memory.index.is_some();
        match [memory.base, memory.index].map(|it| self.get(it?)) {
            [Some(RegisterValue::Address(address)), _] => Some((plus(address), is_indexed)),
            [Some(RegisterValue::Near(address)), _]
            | [_, Some(RegisterValue::Address(address))] => Some((plus(address), true)),
            _ => (memory.is_pc_relative || is_address(plus(0)))
                .then_some((plus(0), is_indexed || memory.base.is_some())),
        }
    }

    pub fn loaded(
        &self,
        memory: &MemoryOperand,
        is_signed: bool,
        is_address: impl Fn(u64) -> bool,
    ) -> Option<RegisterValue> {
        let [base, index] = [memory.base, memory.index].map(|it| self.get(it?));
        if matches!(base, Some(RegisterValue::Stack(_))) {
            return memory.index.map(|_| RegisterValue::LocalElement);
        }
        let (table, _) = self
            .locate(memory, is_address)
            .filter(|(_, is_indexed)| *is_indexed)?;
        Some(RegisterValue::Entry(TableEntry {
            table,
            base: 0,
            last_index: match index {
                Some(RegisterValue::AtMost(most)) => Some(most),
                _ => None,
            },
            width: memory.size,
            shift: 0,
            is_signed,
        }))
    }

    /// Applies an instruction, and returns the address that it has computed, if any.
    pub fn run(&mut self, it: &Instruction, is_address: impl Fn(u64) -> bool) -> Option<u64> {
        let result = self.result(it, is_address);
        self.forget(it.writes);
        if let TrackedOperation::Compare { register, with } = it.operation {
            self.compared = with.try_into().ok().map(|most| (register, most));
        } else if it.sets_flags {
            self.compared = None;
        }
        let (to, value) = result?;
        self.set(to, value);
        match value {
            RegisterValue::Address(address) => Some(address),
            _ => None,
        }
    }

    fn result(
        &self,
        it: &Instruction,
        is_address: impl Fn(u64) -> bool,
    ) -> Option<(RegisterNumber, RegisterValue)> {
        Some(match it.operation {
            TrackedOperation::Other
            | TrackedOperation::StoreConstant(_)
            | TrackedOperation::Compare { .. } => {
                return None;
            }
            TrackedOperation::Address { to, address } => (to, RegisterValue::Address(address)),
            TrackedOperation::Constant { to, value } => (
                to,
                is_address(value).then_some(RegisterValue::Address(value))?,
            ),
            TrackedOperation::Load { to, is_signed } => {
                (to, self.loaded(&it.memory?, is_signed, is_address)?)
            }
            TrackedOperation::Offset { to, from, by } => match self.get(from)? {
                value if by == 0 => (to, value),
                RegisterValue::Stack(depth) => (to, RegisterValue::Stack(depth.wrapping_add(by))),
                RegisterValue::Address(address) => {
                    (to, RegisterValue::Address(address.wrapping_add_signed(by)))
                }
                RegisterValue::Near(address) => {
                    (to, RegisterValue::Near(address.wrapping_add_signed(by)))
                }
                RegisterValue::Entry(entry)
                    if entry.base == 0 && is_address(by.cast_unsigned()) =>
                {
                    (
                        to,
                        RegisterValue::Entry(TableEntry {
                            base: by.cast_unsigned(),
                            ..entry
                        }),
                    )
                }
                _ => return None,
            },
            TrackedOperation::Extend {
                to,
                from,
                is_signed,
            } => match self.get(from)? {
                RegisterValue::Entry(entry) => (
                    to,
                    RegisterValue::Entry(TableEntry {
                        is_signed: is_signed || entry.is_signed,
                        ..entry
                    }),
                ),
                value @ RegisterValue::AtMost(_) => (to, value),
                _ => return None,
            },
            TrackedOperation::Add {
                to,
                left,
                right,
                shift,
                is_signed,
            } => match (self.get(left), self.get(right)) {
                (Some(RegisterValue::Address(base)), Some(RegisterValue::Entry(entry)))
                | (Some(RegisterValue::Entry(entry)), Some(RegisterValue::Address(base)))
                    if entry.base == 0 =>
                {
                    (
                        to,
                        RegisterValue::Entry(TableEntry {
                            base,
                            shift,
                            is_signed: is_signed || entry.is_signed,
                            ..entry
                        }),
                    )
                }
                (Some(RegisterValue::Address(address) | RegisterValue::Near(address)), _)
                | (_, Some(RegisterValue::Address(address))) => (to, RegisterValue::Near(address)),
                _ => return None,
            },
            TrackedOperation::Select { to, from } => {
                from.into_iter().find_map(|it| match self.get(it)? {
                    RegisterValue::Address(address) | RegisterValue::Near(address) => {
                        Some((to, RegisterValue::Near(address)))
                    }
                    _ => None,
                })?
            }
        })
    }
}
