//! Sets of named constants, by which a number is shown.

#[derive(Clone, Copy, Debug)]
pub struct Constant {
    pub name: &'static str,
    pub value: u64,
    /// The bits that it speaks for: its own, unless it is one choice of a field of several bits.
    pub mask: u64,
}

/// Constants of which a number is exactly one.
#[derive(Debug)]
pub struct Choices {
    pub constants: &'static [Constant],
    pub unknown: Unknown,
}

/// How a number that has no name is shown.
#[derive(Clone, Copy, Debug)]
pub enum Unknown {
    /// In hex, with the prefix that its name would have. One with a `?` in it is shown as it is.
    Family(&'static str),
    /// Likewise, for a number of 64 bits.
    WideFamily(&'static str),
    /// Likewise, but in decimal.
    DecimalFamily(&'static str),
    Decimal,
    Hex,
}

impl Choices {
    pub fn name(&self, value: u64) -> Option<&'static str> {
        let found = self.constants.iter().find(|each| each.value == value);
        found.map(|constant| constant.name)
    }

    /// The value of the constant `name`. A table that misspells one does not compile.
    pub const fn value(&self, name: &str) -> u32 {
        let mut index = 0;
        while !self.constants[index].name.eq_ignore_ascii_case(name) {
            index += 1;
        }
        self.constants[index].value as u32
    }
}

/// Constants that are or-ed together, in the order in which they are shown.
#[derive(Debug)]
pub struct Flags {
    /// One with no bits at all is the name of zero.
    pub constants: &'static [Constant],
    pub rest: Rest,
}

/// What the bits that have no name are.
#[derive(Clone, Copy, Debug)]
pub enum Rest {
    /// Unknown flags, whose names would have this prefix.
    Family(&'static str),
    /// Likewise, where the constants are the numbers of the bits, as capabilities are.
    Positions(&'static str),
    /// Likewise, where a terminal's mode shows nothing for zero.
    Silent,
    /// Unknown flags of no family.
    Hex,
    /// Likewise, in decimal.
    Decimal,
    /// Unknown flags, and in the top six bits the size of a huge page, whose shift has this name.
    HugePages(&'static str),
    /// Permissions, which are always shown.
    Octal,
    /// Unknown flags, then nine bits of permissions; and huge pages, if their shift has a name.
    Access(Option<&'static str>),
    /// A signal in the low byte, and unknown flags above it.
    Signal,
}

impl Flags {
    /// Whether `value` has no bit outside the fields of several choices.
    pub fn has_only_fields(&self, value: u64) -> bool {
        let fields = self.constants.iter().filter(|it| it.mask != it.value);
        value & !fields.fold(0, |all, field| all | field.mask) == 0
    }

    /// Visits the name of each flag in `value`, and returns the bits that have none.
    #[inline]
    pub fn split(&self, value: u64, mut visit: impl FnMut(&'static str)) -> u64 {
        let mut rest = value;
        let positions = matches!(self.rest, Rest::Positions(_));
        for constant in self.constants {
            let (bits, mask) = match positions {
                true => (1 << (constant.value % 64), 1 << (constant.value % 64)),
                false => (constant.value, constant.mask),
            };
            let present = match (bits, mask) {
                (0, 0) => value == 0,
                (0, _) => value & mask == 0,
                _ => rest & mask == bits,
            };
            if present {
                visit(constant.name);
                rest &= !mask;
            }
        }
        rest
    }
}
