//! The types that rows and structures are made of. They are plain data, which the plan compiler,
//! the decoder and the JSON shape each walk in their own way.
//!
//! They share a file because they are recursive: a field has a type, and a type may hold fields.

use super::{
    decode::ArgumentReader,
    plan::{Compiler, Register},
    width::Width,
};
use rtrace_model::{Abi, Choices, Content, Flags, Name, Notation, Span};

/// An argument of a call, or a member of a structure.
#[derive(Clone, Copy, Debug)]
pub struct Field {
    pub name: Name,
    pub ty: Type,
    pub show: Show,
    /// Its offset in a structure, by ABI; or its register, if it is out of order among arguments.
    pub offset: Option<[u16; 3]>,
    /// What is shown in its place, if it points to nothing that was captured.
    pub instead: Option<&'static Field>,
}

#[derive(Clone, Copy, Debug)]
pub enum Show {
    Always,
    Never,
    /// Only under `-v`.
    Verbose,
    NonZero,
    /// If it is not zero, or under `-v`.
    NonZeroOrVerbose,
    If(fn(&ArgumentReader, Scope) -> bool),
    /// A pointer that is shown as its address unless this holds.
    FollowedIf(fn(&ArgumentReader, Scope) -> bool),
}

#[derive(Clone, Copy, Debug)]
pub enum Type {
    Number(Width, Notation),
    Descriptor {
        base: bool,
    },
    /// An array of this many bytes. If it is a path or a label, it ends at the first NUL.
    Chars(u16, Content),
    /// An array of this many elements.
    Inline(&'static Type, u16),
    Struct(&'static Struct),
    Pointer(Flow, Pointee),
    /// One type for each of [`Abi::ALL`].
    ByAbi(&'static [Type; 3]),
    Switch(&'static Switch),
    Custom(&'static Custom),
    /// It lies in memory as the type does, and has code of its own to show it.
    Shown(&'static Type, &'static Custom),
}

#[derive(Debug)]
pub struct Struct {
    /// Its tag in the kernel's headers, which a test checks it against; empty if it has none.
    #[cfg_attr(not(test), expect(dead_code))]
    pub tag: &'static str,
    /// In the order in which they are shown.
    pub fields: &'static [Field],
    /// These two are indexed by ABI.
    pub size: [u16; 3],
    pub align: [u16; 3],
}

/// When the memory behind a pointer is read.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Flow {
    In,
    /// After a success.
    Out,
    /// After a result above zero.
    OutIfAny,
    /// After a signal has cut the call short.
    OutIfInterrupted,
    /// Before, and again after a success; the second is shown if it differs.
    InOut,
    /// After a success, and otherwise before.
    Latest,
    /// Whenever the structure that holds the pointer is read.
    Along,
    /// Before, and again whatever the result; the second is shown if there is one.
    Returned,
    /// There is no pointer: the target lies in its place, as C's flexible array member does.
    Within,
}

#[derive(Clone, Copy, Debug)]
pub enum Pointee {
    One(&'static Type),
    /// A value of which the program gives the size. Members that do not fit are left out.
    Sized(&'static Type, Len),
    /// Likewise a structure that grows with the kernel, and had this many bytes at first.
    Growing(&'static Type, Len, u16, Surplus),
    Array(&'static Type, Len),
    Bytes(Len, Content),
    /// A string that ends in NUL.
    String(Content),
}

/// How a structure's bytes are shown that come after the members that we know, unless all are zero.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Surplus {
    Bytes,
    Dots,
    /// As dots. The kernel checks them all, so the structure is not shown unless they can be read.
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
    /// The result, which may be more than the room that this argument gives.
    ResultUpTo(u8),
    /// The `socklen_t` that this argument points to: the lesser of its values before and after.
    Behind(u8),
    /// How many pages there are in the bytes that this argument counts.
    Pages(u8),
    /// How many words hold one bit fewer than this argument counts, as in a mask of NUMA nodes.
    Nodes(u8),
    /// A member of the same structure.
    Member(&'static str),
    /// The 32 bits at this offset in what the pointer itself leads to.
    Own(u8),
}

/// Fields that depend on a command or a family. Among arguments they take the next registers. In a
/// structure their offsets count from its start.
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

/// What a call that succeeds returns.
#[derive(Clone, Copy, Debug)]
pub enum Returns {
    Number(Notation),
    Descriptor,
    /// Flags, which are named in a remark.
    Flags(&'static Flags),
    /// Likewise, in a remark with a label of its own.
    Labelled(&'static Name, &'static Flags),
    /// A constant, which is named in a remark.
    Choice(&'static Choices),
    /// Likewise, where the result is a set rather than the flags of something.
    Members(&'static Flags),
    /// A signal, which is named in a remark.
    Signal,
    /// A number, which a remark shows in this notation too.
    Also(Notation),
    /// One for each of [`Abi::ALL`].
    ByAbi(&'static [Returns; 3]),
    /// A count, which this remarks on.
    Remarked(&'static Custom),
}

/// A type with code of its own, for what the others cannot say.
#[derive(Debug)]
pub struct Custom {
    /// What it occupies in a register or a structure.
    pub width: Option<Width>,
    /// Emits the steps that it needs. It is called for the entry, and again for the exit.
    pub plan: fn(&mut Compiler, PlanPosition),
    pub decode: fn(&mut ArgumentReader, &'static Field, Scope),
    /// Every value that it may yield. One with no key stands for the field that has this type.
    pub yields: &'static [&'static Field],
}

/// Where a value will be when the plan runs.
#[derive(Clone, Copy, Debug)]
pub enum PlanPosition {
    Argument(Register),
    /// At `offset` into the structure of `siblings`, which is `parent` bytes after `base`.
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
    /// The span goes on to the end of whatever holds the value.
    Memory(Span),
}

/// Where a value is, and the structure that it is a member of.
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

    /// The bytes from the value on; none, for a register.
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

    /// How many registers it takes as an argument.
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
