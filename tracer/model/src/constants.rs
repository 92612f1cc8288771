//! Sets of named constants, used to print a number as a name or as a list of flags.

#[derive(Clone, Copy, Debug)]
pub struct Constant {
    pub name: &'static str,
    pub value: u64,
    /// The bits to compare with `value`. For a flag this equals `value`. For one choice of a
    /// multi-bit field, such as `O_WRONLY`, it is the whole field.
    pub mask: u64,
}

/// An enumeration: a number matches at most one value in the set.
#[derive(Debug)]
pub struct Choices {
    pub constants: &'static [Constant],
    pub unknown: Unknown,
}

/// How a number that has no name is shown.
#[derive(Clone, Copy, Debug)]
pub enum Unknown {
    /// In hex, then a comment with this prefix of the set's names, such as `/* AF_??? */`. If the
    /// prefix already contains a `?`, no `???` is added.
    Family(&'static str),
    /// Like [`Self::Family`], for a 64-bit number.
    WideFamily(&'static str),
    /// Like [`Self::Family`], but in decimal.
    DecimalFamily(&'static str),
    Decimal,
    Hex,
}

impl Choices {
    pub fn name(&self, value: u64) -> Option<&'static str> {
        let found = self.constants.iter().find(|each| each.value == value);
        found.map(|constant| constant.name)
    }

    /// The value of the constant `name`. In a const context, a misspelt name is a compile error.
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
    /// A constant whose value and mask are both 0 is printed when the whole number is 0.
    pub constants: &'static [Constant],
    pub rest: Rest,
}

/// How to print the bits that are left after the named flags are removed.
#[derive(Clone, Copy, Debug)]
pub enum Rest {
    /// In hex. If no flag had a name, a comment follows with this prefix of the set's names.
    Family(&'static str),
    /// Like [`Self::Family`], for a set whose constants are bit numbers, such as capabilities.
    Positions(&'static str),
    /// In hex, and zero prints as nothing. strace prints terminal modes this way.
    Silent,
    /// In hex, with no comment.
    Hex,
    /// In decimal, with no comment.
    Decimal,
    /// Bits 26 to 31 encode a huge page size, printed as `N<<` and this name. Others are in hex.
    HugePages(&'static str),
    /// As permission bits in octal, even if they are all zero.
    Octal,
    /// The low nine bits are permissions, in octal. If a name is given, a huge page size is printed
    /// as for [`Self::HugePages`]. Other bits are in hex.
    Access(Option<&'static str>),
    /// The low byte is a signal, as in the flags of `clone`. Other bits are in hex.
    Signal,
}

impl Flags {
    /// Whether every set bit of `value` belongs to a multi-bit field, and none is a single flag.
    pub fn has_only_fields(&self, value: u64) -> bool {
        let fields = self.constants.iter().filter(|it| it.mask != it.value);
        value & !fields.fold(0, |all, field| all | field.mask) == 0
    }

    /// Calls `visit` with the name of each flag in `value`, and returns the bits that have no name.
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
