//! Lays out structures for each ABI by the rules of C, at compile time.

use super::types::{Custom, Field, Flow, Struct, Type};
use rtrace_model::Abi;

impl Type {
    pub const fn size(&self, abi: Abi) -> usize {
        match self {
            Self::Number(width, _)
            | Self::Custom(Custom {
                width: Some(width), ..
            }) => width.size(abi),
            Self::Descriptor { .. } => 4,
            Self::Shown(ty, _) => ty.size(abi),
            Self::Chars(len, _) => *len as usize,
            Self::Inline(element, count) => element.size(abi) * *count as usize,
            Self::Struct(structure) => structure.size[abi as usize] as usize,
            Self::Pointer(Flow::Within, _) => 0,
            Self::Pointer(..) => abi.word(),
            Self::ByAbi(types) => types[abi as usize].size(abi),
            Self::Switch(_) | Self::Custom(_) => 0,
        }
    }

    const fn align(&self, abi: Abi) -> usize {
        match self.on(abi) {
            Self::Chars(..)
            | Self::Switch(_)
            | Self::Pointer(Flow::Within, _)
            | Self::Custom(Custom { width: None, .. }) => 1,
            Self::Inline(ty, _) | Self::Shown(ty, _) => ty.align(abi),
            Self::Struct(structure) => structure.align[abi as usize] as usize,
            // i386 aligns even an eight-byte number to four bytes.
            scalar if scalar.size(abi) > abi.word() => abi.word(),
            scalar => scalar.size(abi),
        }
    }
}

impl Field {
    #[inline]
    pub const fn offset_on(&self, abi: Abi) -> usize {
        match self.offset {
            Some(offsets) => offsets[abi as usize] as usize,
            None => 0,
        }
    }
}

/// Computes the offset of each member, on each ABI.
pub const fn place<const N: usize>(mut fields: [Field; N]) -> [Field; N] {
    let mut ends = [0_usize; 3];
    let mut index = 0;
    while index < N {
        let field = &mut fields[index];
        let mut offsets = [0; 3];
        let mut each = 0;
        while each < 3 {
            let abi = Abi::ALL[each];
            offsets[each] = match field.offset {
                Some(given) => given[each],
                None => ends[each].next_multiple_of(field.ty.align(abi)) as u16,
            };
            ends[each] = offsets[each] as usize + field.ty.size(abi);
            each += 1;
        }
        field.offset = Some(offsets);
        index += 1;
    }
    fields
}

/// Moves the members that `order` names to the front, in that order.
pub const fn reorder<const N: usize>(mut fields: [Field; N], order: &[&str]) -> [Field; N] {
    let (mut placed, mut wanted) = (0, 0);
    while wanted < order.len() {
        let mut index = placed;
        while index < N && !fields[index].name.key.eq_ignore_ascii_case(order[wanted]) {
            index += 1;
        }
        if index < N {
            while index > placed {
                fields.swap(index, index - 1);
                index -= 1;
            }
            placed += 1;
        }
        wanted += 1;
    }
    fields
}

/// The offset at which the last of `fields` ends. For a switch, the longest case counts.
const fn extent(fields: &[Field], abi: Abi) -> usize {
    let (mut end, mut index) = (0, 0);
    while index < fields.len() {
        let field = &fields[index];
        end = larger(end, field.offset_on(abi) + field.ty.size(abi));
        if let Type::Switch(switch) = field.ty {
            end = larger(end, extent(switch.otherwise, abi));
            let mut case = 0;
            while case < switch.cases.len() {
                end = larger(end, extent(switch.cases[case].fields, abi));
                case += 1;
            }
        }
        index += 1;
    }
    end
}

const fn larger(a: usize, b: usize) -> usize {
    if a > b { a } else { b }
}

impl Struct {
    /// Computes the size and alignment of a structure. `fields` must already have their offsets.
    pub const fn new(tag: &'static str, fields: &'static [Field]) -> Self {
        let mut structure = Self {
            tag,
            fields,
            size: [0; 3],
            align: [1; 3],
        };
        let mut each = 0;
        while each < 3 {
            let abi = Abi::ALL[each];
            let (mut align, mut index) = (1, 0);
            while index < fields.len() {
                let wanted = fields[index].ty.align(abi);
                // A misaligned member means that the structure is packed.
                if fields[index].offset_on(abi).is_multiple_of(wanted) {
                    align = larger(align, wanted);
                }
                index += 1;
            }
            structure.align[each] = align as u16;
            structure.size[each] = extent(fields, abi).next_multiple_of(align) as u16;
            each += 1;
        }
        structure
    }
}
