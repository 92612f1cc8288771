//! What DWARF says about where a parameter is at its function's first instruction.

use gimli::{
    AttributeValue, DwarfFileType, Expression, LocationLists, Operation, RawLocListEntry, Reader,
    constants as dw,
};

use super::entry::{Entry, Section};

/// The most entries of one location list that are searched.
const LONGEST_LIST: usize = 4096;

#[derive(Clone, Copy)]
pub struct Location {
    pub kind: LocationKind,
    /// For the first entry of a list, the address from which it holds. `None` for a parameter's
    /// only location, which may hold only after the function's prologue.
    pub from: Option<u64>,
}

/// Registers have DWARF's numbers.
#[derive(Clone, Copy, PartialEq)]
pub enum LocationKind {
    Register(u16),
    Constant(i64),
    /// The value is this link-time address.
    Address(u64),
    /// In memory, at this offset from the canonical frame address.
    InFrame(i64),
    /// In memory, at this offset from the address in a register.
    AtRegister(u16, i64),
}

pub struct Locator<'a> {
    pub function: &'a Entry<'a>,
    pub address: u64,
    /// The lists of the main debug file. A split unit has its own.
    pub lists: &'a LocationLists<Section>,
}

impl Locator<'_> {
    /// The location of the first `width` bytes of `parameter`.
    pub fn locate(&self, parameter: &Entry<'_>, width: u8) -> Option<Location> {
        let (kind, from) = match parameter.attribute(dw::DW_AT_location) {
            None => (constant(parameter)?, None),
            Some(AttributeValue::Exprloc(only)) => (self.evaluate(only, width)?, None),
            Some(list) => {
                let (from, first) = self.listed(list)?;
                (self.evaluate(first, width)?, Some(from))
            }
        };
        Some(Location { kind, from })
    }

    /// The list's first entry that is not before the function. gimli's own iterator would skip an
    /// empty range, which GCC uses for a parameter that changes before any instruction has run.
    fn listed(&self, list: AttributeValue<Section>) -> Option<(u64, Expression<Section>)> {
        let (file, unit) = (self.function.file, &*self.function.unit);
        let is_split = file.file_type == DwarfFileType::Dwo;
        let lists = if is_split {
            &file.locations
        } else {
            self.lists
        };
        let offset = match list {
            AttributeValue::LocationListsRef(offset) => offset,
            AttributeValue::DebugLocListsIndex(index) => lists
                .get_offset(unit.encoding(), unit.loclists_base, index)
                .ok()?,
            _ => return None,
        };
        let mut entries = match is_split {
            true => lists.raw_locations_dwo(offset, unit.encoding()).ok()?,
            false => lists.raw_locations(offset, unit.encoding()).ok()?,
        };
        let (mut base, indexed) = (unit.low_pc, |index| file.address(unit, index).ok());
        for _ in 0..LONGEST_LIST {
            let (begin, data) = match entries.next().ok()?? {
                RawLocListEntry::BaseAddress { addr } => {
                    base = addr;
                    continue;
                }
                RawLocListEntry::BaseAddressx { addr } => {
                    base = indexed(addr)?;
                    continue;
                }
                RawLocListEntry::DefaultLocation { .. } => continue,
                RawLocListEntry::AddressOrOffsetPair { begin, data, .. }
                | RawLocListEntry::OffsetPair { begin, data, .. } => {
                    (base.wrapping_add(begin), data)
                }
                RawLocListEntry::StartxEndx { begin, data, .. }
                | RawLocListEntry::StartxLength { begin, data, .. } => (indexed(begin)?, data),
                RawLocListEntry::StartEnd { begin, data, .. }
                | RawLocListEntry::StartLength { begin, data, .. } => (begin, data),
            };
            if begin >= self.address {
                return Some((begin, data));
            }
        }
        None
    }

    fn operations(&self, expression: Expression<Section>) -> Option<Vec<Operation<Section>>> {
        let mut operations = expression.operations(self.function.unit.encoding());
        let mut first_piece = Vec::new();
        while let Some(operation) = operations.next().ok()? {
            let is_last = matches!(operation, Operation::Piece { .. });
            first_piece.push(operation);
            (first_piece.len() <= 16).then_some(())?;
            if is_last {
                break;
            }
        }
        Some(first_piece)
    }

    /// An expression that computes something is not accepted. It tells what the function has since
    /// made of the parameter, and not what was passed.
    fn evaluate(&self, expression: Expression<Section>, width: u8) -> Option<LocationKind> {
        use Operation::*;

        let mut operations = self.operations(expression)?;
        if let Some(Piece {
            size_in_bits,
            bit_offset,
        }) = operations.pop_if(|it| matches!(it, Piece { .. }))
        {
            (size_in_bits >= 8 * u64::from(width) && bit_offset.unwrap_or(0) == 0).then_some(())?;
        }
        Some(match &operations[..] {
            [Register { register }]
            | [
                RegisterOffset {
                    register,
                    offset: 0,
                    ..
                },
                StackValue,
            ] => LocationKind::Register(register.0),
            // At the entry, a register still has its entry value.
            [EntryValue { expression }, StackValue] => {
                match self.operations(Expression(expression.clone()))?[..] {
                    [Register { register }] => LocationKind::Register(register.0),
                    _ => return None,
                }
            }
            // LLVM widens a one-bit `bool` to the byte that the ABI has already made of it.
            [
                RegisterOffset {
                    register,
                    offset: 0,
                    ..
                },
                widening @ ..,
                StackValue,
            ] if width == 1 && widening.iter().all(only_widens) => {
                LocationKind::Register(register.0)
            }
            [UnsignedConstant { value }, StackValue] => LocationKind::Constant(value.cast_signed()),
            [SignedConstant { value }, StackValue] => LocationKind::Constant(*value),
            [ImplicitValue { data }] => little_endian(data)?,
            [Address { address }, StackValue] => LocationKind::Address(*address),
            [AddressIndex { index }, StackValue] => LocationKind::Address(
                self.function
                    .file
                    .address(&self.function.unit, *index)
                    .ok()?,
            ),
            [CallFrameCFA] => LocationKind::InFrame(0),
            [
                RegisterOffset {
                    register, offset, ..
                },
            ] => LocationKind::AtRegister(register.0, *offset),
            [FrameOffset { offset }] => {
                let base = self.function.attribute(dw::DW_AT_frame_base)?;
                match self.operations(base.exprloc_value()?)?[..] {
                    [CallFrameCFA] => LocationKind::InFrame(*offset),
                    [Register { register }] => LocationKind::AtRegister(register.0, *offset),
                    _ => return None,
                }
            }
            _ => return None,
        })
    }
}

fn only_widens(operation: &Operation<Section>) -> bool {
    match operation {
        Operation::UnsignedConstant { value } => *value == 1 || value & 0xff == 0xff,
        other => matches!(other, Operation::And | Operation::Convert { .. }),
    }
}

/// The value of a parameter that is the same in every call, and is no longer passed.
fn constant(parameter: &Entry<'_>) -> Option<LocationKind> {
    match parameter.attribute(dw::DW_AT_const_value)? {
        AttributeValue::Sdata(value) => Some(LocationKind::Constant(value)),
        AttributeValue::Block(bytes) => little_endian(&bytes),
        other => Some(LocationKind::Constant(other.udata_value()?.cast_signed())),
    }
}

fn little_endian(bytes: &Section) -> Option<LocationKind> {
    let mut word = [0; 8];
    word.get_mut(..bytes.len())?.copy_from_slice(bytes.bytes());
    Some(LocationKind::Constant(i64::from_le_bytes(word)))
}
