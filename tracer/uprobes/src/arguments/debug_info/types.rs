//! DWARF types: how a value is shown, and the layout that decides how it is passed.

use gimli::{AttributeValue, DwAte, constants as dw};

use super::entry::{Entry, LINKS};
use rtrace_model::ValueType;

/// No ABI passes a larger value in registers, so its scalars are not listed.
const LARGEST_IN_REGISTERS: u64 = 256;
/// The most entries that are visited for one type, and the most scalars that it may have.
const MOST_STEPS: usize = 20_000;

pub struct Type {
    pub shown_as: ValueType,
    /// `None` if DWARF does not describe the type fully.
    pub layout: Option<Layout>,
}

#[derive(Default)]
pub struct Layout {
    pub size: u64,
    pub alignment: u64,
    /// The numbers and pointers that the value is made of.
    pub scalars: Vec<Scalar>,
    /// C++ must run code to copy or destroy the value, so it is passed by its address.
    pub is_nontrivial: bool,
    /// The value is, or contains, an array of more than one element.
    pub has_array: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Scalar {
    pub offset: u64,
    pub size: u64,
    pub class: ScalarClass,
}

#[derive(Clone, Copy, PartialEq)]
pub enum ScalarClass {
    Integer,
    Float,
    LongDouble,
    Vector,
}

impl Type {
    /// The type of a parameter, or of a function's result.
    pub fn of(entry: &Entry<'_>) -> Self {
        let owner = entry.owner_of(dw::DW_AT_type);
        match owner.as_ref().map_or(Some(None), bare_type) {
            None => Self {
                shown_as: ValueType::Hidden,
                layout: None,
            },
            Some(None) => Self::void(),
            Some(Some(bare)) => Self {
                shown_as: shown_as(&bare).unwrap_or(ValueType::Hidden),
                layout: layout(&bare, 0, &mut { MOST_STEPS }),
            },
        }
    }

    pub fn void() -> Self {
        Self {
            shown_as: ValueType::Void,
            layout: Some(Layout::default()),
        }
    }

    /// How many bytes are read to show a value. `None` if it is not shown.
    pub fn width(&self) -> Option<u8> {
        match self.shown_as {
            ValueType::Void | ValueType::Hidden => None,
            ValueType::Signed(bytes) | ValueType::Unsigned(bytes) => Some(bytes),
            ValueType::Bool => Some(1),
            _ => Some(8),
        }
    }
}

/// The type of `entry`, without typedefs and qualifiers. The inner `None` is for `void`.
fn bare_type<'a>(entry: &Entry<'a>) -> Option<Option<Entry<'a>>> {
    let mut entry = entry.clone();
    for _ in 0..LINKS {
        if entry.attribute(dw::DW_AT_type).is_none() {
            return Some(None);
        }
        entry = entry.follow(dw::DW_AT_type)?;
        // With `-fdebug-types-section`, a stub stands for a type in another unit.
        entry = entry.follow(dw::DW_AT_signature).unwrap_or(entry);
        if !matches!(
            entry.tag(),
            dw::DW_TAG_typedef
                | dw::DW_TAG_const_type
                | dw::DW_TAG_volatile_type
                | dw::DW_TAG_restrict_type
                | dw::DW_TAG_atomic_type
        ) {
            return Some(Some(entry));
        }
    }
    None
}

fn encoding(entry: &Entry<'_>) -> Option<DwAte> {
    match entry.attribute(dw::DW_AT_encoding)? {
        AttributeValue::Encoding(encoding) => Some(encoding),
        _ => None,
    }
}

/// Go's function values are pointers. No other language has a value of a subroutine type.
fn is_pointer(bare: &Entry<'_>) -> bool {
    match bare.tag() {
        dw::DW_TAG_pointer_type
        | dw::DW_TAG_reference_type
        | dw::DW_TAG_rvalue_reference_type
        | dw::DW_TAG_subroutine_type => bare.number(dw::DW_AT_byte_size).is_none_or(|it| it == 8),
        dw::DW_TAG_unspecified_type => bare.name().as_deref() == Some("decltype(nullptr)"),
        _ => false,
    }
}

fn shown_as(bare: &Entry<'_>) -> Option<ValueType> {
    if is_pointer(bare) {
        let is_char = |it: Entry<'_>| {
            it.name().as_deref() == Some("char") && it.number(dw::DW_AT_byte_size) == Some(1)
        };
        if bare.tag() != dw::DW_TAG_pointer_type || !bare_type(bare).flatten().is_some_and(is_char)
        {
            return Some(ValueType::Pointer);
        }
        // A non-const `char *` may be an output buffer, and not a string.
        return Some(match bare.follow(dw::DW_AT_type)?.tag() {
            dw::DW_TAG_const_type => ValueType::String,
            _ => ValueType::PerhapsString,
        });
    }
    let size = bare.number(dw::DW_AT_byte_size);
    let size = size.filter(|it| (1..=8).contains(it))? as u8;
    let encoding = match bare.tag() {
        dw::DW_TAG_base_type => encoding(bare)?,
        dw::DW_TAG_enumeration_type => encoding(bare)
            .or_else(|| encoding(&bare_type(bare)??))
            .unwrap_or(dw::DW_ATE_signed),
        _ => return None,
    };
    match encoding {
        dw::DW_ATE_boolean => Some(ValueType::Bool),
        dw::DW_ATE_signed | dw::DW_ATE_signed_char => Some(ValueType::Signed(size)),
        dw::DW_ATE_unsigned | dw::DW_ATE_unsigned_char | dw::DW_ATE_UTF | dw::DW_ATE_address => {
            Some(ValueType::Unsigned(size))
        }
        _ => None,
    }
}

impl Layout {
    /// `count` scalars of one size, side by side.
    fn of_scalars(class: ScalarClass, size: u64, count: u64) -> Option<Self> {
        (size.is_power_of_two() && size <= 64).then_some(())?;
        let scalar = |index| Scalar {
            offset: index * size,
            size,
            class,
        };
        Some(Self {
            size: size * count,
            alignment: size,
            scalars: (0..count).map(scalar).collect(),
            ..Self::default()
        })
    }

    fn include(&mut self, part: &Self, offset: u64, steps: &mut usize) -> Option<()> {
        self.alignment = self.alignment.max(part.alignment);
        self.is_nontrivial |= part.is_nontrivial;
        self.has_array |= part.has_array;
        if self.size <= LARGEST_IN_REGISTERS {
            *steps = steps.checked_sub(part.scalars.len())?;
            for scalar in &part.scalars {
                let offset = offset.checked_add(scalar.offset)?;
                (offset.checked_add(scalar.size)? <= self.size).then_some(())?;
                self.scalars.push(Scalar { offset, ..*scalar });
            }
        }
        Some(())
    }
}

fn layout(bare: &Entry<'_>, depth: usize, steps: &mut usize) -> Option<Layout> {
    *steps = steps.checked_sub(1).filter(|_| depth < LINKS)?;
    let size = || bare.number(dw::DW_AT_byte_size);
    match bare.tag() {
        _ if is_pointer(bare) => Layout::of_scalars(ScalarClass::Integer, 8, 1),
        dw::DW_TAG_ptr_to_member_type => {
            let is_method = bare_type(bare)??.tag() == dw::DW_TAG_subroutine_type;
            Layout::of_scalars(ScalarClass::Integer, 8, 1 + u64::from(is_method))
        }
        dw::DW_TAG_enumeration_type => Layout::of_scalars(ScalarClass::Integer, size()?, 1),
        dw::DW_TAG_base_type => {
            let is_long = |name: &str| name.contains("long double") || name.contains("_Float64x");
            let float = match bare.name().is_some_and(|name| is_long(&name)) {
                true => ScalarClass::LongDouble,
                false => ScalarClass::Float,
            };
            match encoding(bare)? {
                dw::DW_ATE_float | dw::DW_ATE_decimal_float => {
                    Layout::of_scalars(float, size()?, 1)
                }
                dw::DW_ATE_complex_float => Layout::of_scalars(float, size()? / 2, 2),
                other if other >= dw::DW_ATE_lo_user => None,
                _ => Layout::of_scalars(ScalarClass::Integer, size()?, 1),
            }
        }
        dw::DW_TAG_array_type => array_layout(bare, depth, steps),
        dw::DW_TAG_structure_type | dw::DW_TAG_class_type | dw::DW_TAG_union_type => {
            structure_layout(bare, depth, steps)
        }
        _ => None,
    }
}

fn array_layout(array: &Entry<'_>, depth: usize, steps: &mut usize) -> Option<Layout> {
    let element = layout(&bare_type(array)??, depth + 1, steps)?;
    let mut count = 1_u64;
    for range in array.children()? {
        let by_bound = || Some(range.number(dw::DW_AT_upper_bound)?.wrapping_add(1));
        // An array with no length, at the end of a structure, takes no space.
        count = count.checked_mul(range.number(dw::DW_AT_count).or_else(by_bound).unwrap_or(0))?;
    }
    let size = element.size.checked_mul(count)?;
    if array.flag(dw::DW_AT_GNU_vector) {
        return Layout::of_scalars(ScalarClass::Vector, size, 1);
    }
    let mut all = Layout {
        size,
        alignment: element.alignment,
        has_array: count > 1,
        ..Layout::default()
    };
    for index in 0..count.min(LARGEST_IN_REGISTERS) {
        all.include(&element, index * element.size, steps)?;
    }
    Some(all)
}

fn structure_layout(structure: &Entry<'_>, depth: usize, steps: &mut usize) -> Option<Layout> {
    let mut all = Layout {
        size: structure.number(dw::DW_AT_byte_size)?,
        alignment: 1,
        ..Layout::default()
    };
    let children = structure.children()?;
    *steps = steps.checked_sub(children.len())?;
    let stated = match structure.attribute(dw::DW_AT_calling_convention) {
        Some(AttributeValue::CallingConvention(it)) => Some(it == dw::DW_CC_pass_by_reference),
        _ => None,
    };
    all.is_nontrivial = stated.or_else(|| has_nontrivial_methods(structure, &children))?;
    let is_stored = |it: &&Entry<'_>| {
        matches!(it.tag(), dw::DW_TAG_member | dw::DW_TAG_inheritance)
            && !it.flag(dw::DW_AT_declaration)
    };
    for member in children.iter().filter(is_stored) {
        if all.is_nontrivial {
            return Some(all);
        }
        let mut part = layout(&bare_type(member)??, depth + 1, steps)?;
        let mut offset = match member.attribute(dw::DW_AT_data_member_location) {
            Some(_) => member.number(dw::DW_AT_data_member_location)?,
            None => 0,
        };
        if member.attribute(dw::DW_AT_bit_size).is_some() {
            offset = member
                .number(dw::DW_AT_data_bit_offset)
                .map_or(offset, |it| it / 8);
            part.scalars = Layout::of_scalars(ScalarClass::Integer, 1, 1)?.scalars;
        }
        part.is_nontrivial &= stated.is_none();
        part.alignment = member.number(dw::DW_AT_alignment).unwrap_or(part.alignment);
        all.include(&part, offset, steps)?;
        // DWARF does not say that a structure is packed, so its alignment is then in doubt. Only
        // one above 8 bytes would change how the structure is passed.
        let is_aligned = [offset, all.size].map(|it| it.is_multiple_of(part.alignment));
        (part.alignment <= 8 || is_aligned == [true; 2]).then_some(())?;
    }
    all.alignment = structure
        .number(dw::DW_AT_alignment)
        .unwrap_or(all.alignment);
    Some(all)
}

/// Whether a C++ class's own methods and bases make it non-trivial for the purpose of calls. Clang
/// states the answer, and GCC does not.
fn has_nontrivial_methods<'a>(class: &Entry<'a>, children: &[Entry<'a>]) -> Option<bool> {
    let name = class.name().unwrap_or_default();
    let constructor = name.split('<').next();
    let (mut has_deleted, mut has_usable) = (false, false);
    for child in children {
        if child.number(dw::DW_AT_virtuality).is_some_and(|it| it != 0) {
            return Some(true);
        }
        if child.tag() != dw::DW_TAG_subprogram || child.flag(dw::DW_AT_artificial) {
            continue;
        }
        let method = child.name().unwrap_or_default();
        let is_deleted = child.flag(dw::DW_AT_deleted);
        let is_defaulted_in_class = child.number(dw::DW_AT_defaulted) == Some(1);
        let is_written = !is_deleted && !is_defaulted_in_class;
        if method.starts_with('~') && is_written {
            return Some(true);
        }
        if Some(&*method) != constructor && &*method != "operator=" {
            continue;
        }
        let mut parameters = child.children()?;
        parameters.retain(|it| !it.flag(dw::DW_AT_artificial));
        let Some(reference) = parameters.first().and_then(bare_type).flatten() else {
            continue;
        };
        let is_move = reference.tag() == dw::DW_TAG_rvalue_reference_type;
        let is_own = bare_type(&reference)
            .flatten()
            .is_some_and(|it| it.is_same(class));
        if !is_own || !is_move && reference.tag() != dw::DW_TAG_reference_type {
            continue;
        }
        if &*method == "operator=" {
            // Declaring a move assignment deletes the implicit copy constructor.
            has_deleted |= is_move;
        } else if is_written {
            // With more parameters, it copies only if they have defaults, which DWARF omits.
            return (parameters.len() == 1).then_some(true);
        } else {
            has_deleted |= is_deleted;
            has_usable |= !is_deleted;
        }
    }
    Some(has_deleted && !has_usable)
}
