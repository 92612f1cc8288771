//! The types that describe syscall arguments and structures. They are plain data, which the plan
//! compiler, the decoder and the JSON shape each interpret.
//!
//! They share a file because they are recursive: a field has a type, and a type may hold fields.

use super::{
    compiler::{Compiler, Register},
    reader::ArgumentReader,
    width::Width,
};
use rtrace_model::{Abi, Choices, Content, Flags, Name, Notation, Span};

/// An argument of a syscall, or a member of a structure.
#[derive(Clone, Copy, Debug)]
pub struct Field {
    pub name: Name,
    pub ty: Type,
    pub show: Show,
    /// For each ABI, a member's offset in its structure, or the register of an argument that is
    /// listed out of order.
    pub offset: Option<[u16; 3]>,
    /// The field to show instead, if this one is a pointer whose target was not captured.
    pub instead: Option<&'static Field>,
}

#[derive(Clone, Copy, Debug)]
pub enum Show {
    Always,
    Never,
    /// Shown only with `-v`.
    Verbose,
    NonZero,
    /// Shown if the value is not zero, or with `-v`.
    NonZeroOrVerbose,
    If(fn(&ArgumentReader, Scope) -> bool),
    /// A pointer whose target is shown if the function returns true. Otherwise its address is. On a
    /// descriptor: the value is a plain number unless the function returns true.
    FollowedIf(fn(&ArgumentReader, Scope) -> bool),
}

#[derive(Clone, Copy, Debug)]
pub enum Type {
    Number(Width, Notation),
    Descriptor {
        base: bool,
    },
    /// An array of this many bytes. A path or a label ends at the first NUL.
    Chars(u16, Content),
    /// An array of this many elements.
    Inline(&'static Type, u16),
    Struct(&'static Struct),
    Pointer(Flow, Pointee),
    /// One type for each of [`Abi::ALL`].
    ByAbi(&'static [Type; 3]),
    Switch(&'static Switch),
    Custom(&'static Custom),
    /// A value that is laid out as the given type, but displayed by custom code.
    Shown(&'static Type, &'static Custom),
}

#[derive(Debug)]
pub struct Struct {
    /// The structure's tag in the kernel's headers, against which a test checks the layout. Empty
    /// if there is no tag to check.
    #[cfg_attr(not(test), expect(dead_code))]
    pub tag: &'static str,
    /// The members, in the order in which they are shown.
    pub fields: &'static [Field],
    /// `size` and `align` are indexed by ABI.
    pub size: [u16; 3],
    pub align: [u16; 3],
}

/// When the memory behind a pointer is read.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Flow {
    In,
    /// At the exit, if the syscall succeeded.
    Out,
    /// At the exit, if the result is above zero.
    OutIfAny,
    /// At the exit, if a signal interrupted the syscall.
    OutIfInterrupted,
    /// At the entry, and again after a success. The second value is shown too if it differs.
    InOut,
    /// Like `InOut`, but read again after a failure too, as when a buffer is too small and the
    /// syscall stores the size that it needs.
    InOutAlways,
    /// At the entry, and again after a success. Only the later value is shown.
    Latest,
    /// Whenever the structure that holds the pointer is read.
    Along,
    /// At the entry, and again at the exit whatever the result. The exit's value is shown if it was
    /// captured.
    Returned,
    /// There is no pointer: the target is stored inline, like a flexible array member in C.
    Within,
}

#[derive(Clone, Copy, Debug)]
pub enum Pointee {
    One(&'static Type),
    /// A value whose size the program passes. Members beyond that size are left out.
    Sized(&'static Type, Len),
    /// An extensible structure, whose size the program passes. The `u16` is the size in bytes of
    /// its first version.
    Growing(&'static Type, Len, u16, Surplus),
    Array(&'static Type, Len),
    Bytes(Len, Content),
    /// A string that ends in NUL.
    String(Content),
}

/// How to show the bytes of an extensible structure that come after its known members. They are
/// left out if all are zero.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Surplus {
    Bytes,
    Dots,
    /// As dots. The kernel checks all the extra bytes, so the structure is shown only if they are
    /// readable.
    Checked,
}

/// Where a length, a count or a selector comes from. Arguments count from 0.
#[derive(Clone, Copy, Debug)]
pub enum Len {
    Fixed(u32),
    /// An argument that is a `size_t`.
    Arg(u8),
    /// An argument of 32 bits.
    Int(u8),
    Result,
    /// The result, capped by the buffer size in this argument, which the result may exceed.
    ResultUpTo(u8),
    /// The `socklen_t` that this argument points to: the lesser of its values at entry and exit.
    Behind(u8),
    /// The byte count in this argument, rounded up to a number of pages.
    Pages(u8),
    /// The number of words in a mask of NUMA nodes. This argument is the number of bits plus one.
    Nodes(u8),
    /// A member of the same structure.
    Member(&'static str),
    /// The 32-bit number at this offset in the pointer's own target.
    Own(u8),
}

/// A choice of fields that depends on a selector, such as a command or an address family. As
/// arguments, the fields take the next registers. As members, their offsets count from the start of
/// the enclosing structure.
#[derive(Debug)]
pub struct Switch {
    pub on: Len,
    pub mask: u32,
    pub cases: &'static [Case],
    pub otherwise: &'static [Field],
}

#[derive(Debug)]
pub struct Case {
    pub values: &'static [u32],
    pub fields: &'static [Field],
    pub returns: Option<Returns>,
}

/// The meaning of a successful syscall's result. A remark is extra text after the result.
#[derive(Clone, Copy, Debug)]
pub enum Returns {
    Number(Notation),
    Descriptor,
    /// Flags, which are named in a remark.
    Flags(&'static Flags),
    /// Flags, which are named in a remark that has the given label.
    Labelled(&'static Name, &'static Flags),
    /// A constant, which is named in a remark.
    Choice(&'static Choices),
    /// A set of bits, which are named in a remark without the word "flags".
    Members(&'static Flags),
    /// A signal, which is named in a remark.
    Signal,
    /// A number, which a remark repeats in this notation.
    Also(Notation),
    /// One for each of [`Abi::ALL`].
    ByAbi(&'static [Returns; 3]),
    /// A count, for which custom code writes the remarks.
    Remarked(&'static Custom),
}

/// A type that is captured and decoded by its own code, for cases that no other [`Type`] describes.
#[derive(Debug)]
pub struct Custom {
    /// The width that the value occupies in a register or a structure, if any.
    pub width: Option<Width>,
    /// Emits the plan steps that capture the value. Called once for the entry and once for the
    /// exit.
    pub plan: fn(&mut Compiler, PlanPosition),
    pub decode: fn(&mut ArgumentReader, &'static Field, Scope),
    /// Every field that `decode` may push, for the JSON shape. A field without a key takes the key
    /// of the field that has this type.
    pub yields: &'static [&'static Field],
}

/// Where a value will be when the plan runs.
#[derive(Clone, Copy, Debug)]
pub enum PlanPosition {
    Argument(Register),
    /// A member at `offset` in a structure whose members are `siblings`. The structure starts
    /// `parent` bytes after the address in `base`.
    Memory {
        base: Register,
        parent: usize,
        offset: usize,
        siblings: &'static [Field],
    },
}

impl PlanPosition {
    pub fn at(base: Register) -> Self {
        Self::Memory {
            base,
            parent: 0,
            offset: 0,
            siblings: &[],
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum ReadPosition {
    Register(usize),
    /// The span starts at the value, and runs to the end of the structure or buffer around it.
    Memory(Span),
}

/// The position of a value that is being decoded, and the structure that it is a member of.
#[derive(Clone, Copy, Debug)]
pub struct Scope {
    pub place: ReadPosition,
    pub siblings: &'static [Field],
    pub parent: Span,
}

impl Scope {
    pub fn register(register: usize) -> Self {
        Self {
            place: ReadPosition::Register(register),
            siblings: &[],
            parent: Span::default(),
        }
    }

    pub fn memory(span: Span) -> Self {
        Self {
            place: ReadPosition::Memory(span),
            siblings: &[],
            parent: span,
        }
    }

    /// The argument after this one.
    pub fn next(self) -> Self {
        match self.place {
            ReadPosition::Register(register) => Self::register(register + 1),
            ReadPosition::Memory(_) => self,
        }
    }

    /// The captured bytes from the value onwards. Empty if the value is in a register.
    pub fn span(self) -> Span {
        match self.place {
            ReadPosition::Memory(span) => span,
            ReadPosition::Register(_) => Span::default(),
        }
    }
}

impl Type {
    pub const fn on(&self, abi: Abi) -> &Self {
        match self {
            Self::ByAbi(types) => &types[abi as usize],
            other => other,
        }
    }

    /// The number of registers that an argument of this type takes.
    pub const fn registers(&self, abi: Abi) -> usize {
        match self.on(abi) {
            Self::Number(Width::I64 | Width::U64, _) => 8 / abi.word(),
            Self::Custom(Custom { width: None, .. }) | Self::Switch(_) => 0,
            _ => 1,
        }
    }
}

impl Switch {
    pub fn case(&self, selector: u64) -> Option<&'static Case> {
        let value = selector as u32 & self.mask;
        self.cases.iter().find(|case| case.values.contains(&value))
    }
}
