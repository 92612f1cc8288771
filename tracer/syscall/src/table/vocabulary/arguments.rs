//! Constructors for the common kinds of field: numbers, file descriptors, strings and pointers.

use crate::{
    compiler::Compiler,
    field::{INT, field},
    types::{Custom, Field, Flow, Len, PlanPosition, Pointee, Type},
    width::{Width, Width::*},
};
use rtrace_model::{Choices, Content, Flags, Notation, Rest};

pub const UINT: Type = Type::Number(U32, Notation::Unsigned);
pub const LONG: Type = Type::Number(Long, Notation::Signed);
pub const ULONG: Type = Type::Number(ULong, Notation::Unsigned);
pub const INT64: Type = Type::Number(I64, Notation::Signed);
pub const UINT64: Type = Type::Number(U64, Notation::Unsigned);
pub const ADDRESS: Type = Type::Number(ULong, Notation::Address);
pub const FD: Type = Type::Descriptor { base: false };

/// The six argument registers, for a syscall whose arguments are not known.
pub static RAW: &[Field] = &[
    hex("arg0", ULong),
    hex("arg1", ULong),
    hex("arg2", ULong),
    hex("arg3", ULong),
    hex("arg4", ULong),
    hex("arg5", ULong),
];

pub const fn number(key: &'static str, width: Width, notation: Notation) -> Field {
    field(key, Type::Number(width, notation))
}

/// An integer, in decimal.
pub const fn integer(key: &'static str, width: Width) -> Field {
    let signed = matches!(width, I16 | I32 | I64 | Long | Id | OldId);
    number(
        key,
        width,
        if signed {
            Notation::Signed
        } else {
            Notation::Unsigned
        },
    )
}

pub const fn int(key: &'static str) -> Field {
    field(key, INT)
}

pub const fn uint(key: &'static str) -> Field {
    field(key, UINT)
}

pub const fn long(key: &'static str) -> Field {
    field(key, LONG)
}

/// An `unsigned long` or a `size_t`.
pub const fn size(key: &'static str) -> Field {
    field(key, ULONG)
}

pub const fn int64(key: &'static str) -> Field {
    field(key, INT64)
}

pub const fn uint64(key: &'static str) -> Field {
    field(key, UINT64)
}

pub const fn hex(key: &'static str, width: Width) -> Field {
    number(key, width, Notation::Hex)
}

/// A pointer that is not followed.
pub const fn address(key: &'static str) -> Field {
    field(key, ADDRESS)
}

pub const fn fd(key: &'static str) -> Field {
    field(key, FD)
}

/// The file descriptor of the directory that a relative path starts from, or `AT_FDCWD`.
pub const fn dirfd(key: &'static str) -> Field {
    field(key, Type::Descriptor { base: true })
}

pub const fn signal(key: &'static str) -> Field {
    number(key, I32, Notation::Signal)
}

pub const fn flags(key: &'static str, set: &'static Flags) -> Field {
    flags_in(key, U32, set)
}

pub const fn flags_in(key: &'static str, width: Width, set: &'static Flags) -> Field {
    number(key, width, Notation::Flags(set))
}

/// A flags value for which the kernel defines no flag yet.
pub const fn no_flags(key: &'static str) -> Field {
    flags(key, &NO_FLAGS)
}

pub static NO_FLAGS: Flags = Flags {
    constants: &[],
    rest: Rest::Hex,
};

pub const fn choice(key: &'static str, set: &'static Choices) -> Field {
    choice_in(key, I32, set)
}

pub const fn choice_in(key: &'static str, width: Width, set: &'static Choices) -> Field {
    number(key, width, Notation::Choice(set))
}

pub static PERMISSIONS: Flags = Flags {
    constants: &[],
    rest: Rest::Octal,
};

/// Permissions, in octal.
pub const fn mode(key: &'static str) -> Field {
    flags_in(key, U16, &PERMISSIONS)
}

pub const fn pointer(key: &'static str, flow: Flow, target: Pointee) -> Field {
    field(key, Type::Pointer(flow, target))
}

pub const fn path(key: &'static str) -> Field {
    pointer(key, Flow::In, Pointee::String(Content::Path))
}

/// A string that is truncated to the length that `-s` gives.
pub const fn string(key: &'static str) -> Field {
    pointer(key, Flow::In, Pointee::String(Content::Data))
}

/// A string that is shown in full, like a path, but is not the name of a file that the syscall
/// uses.
pub const fn label(key: &'static str) -> Field {
    pointer(key, Flow::In, Pointee::String(Content::Label))
}

pub const fn bytes_in(key: &'static str, len: Len) -> Field {
    pointer(key, Flow::In, Pointee::Bytes(len, Content::Data))
}

pub const fn bytes_out(key: &'static str, len: Len) -> Field {
    pointer(key, Flow::Out, Pointee::Bytes(len, Content::Data))
}

pub const fn input(key: &'static str, ty: &'static Type) -> Field {
    pointer(key, Flow::In, Pointee::One(ty))
}

pub const fn output(key: &'static str, ty: &'static Type) -> Field {
    pointer(key, Flow::Out, Pointee::One(ty))
}

/// An input structure whose size the program passes.
pub const fn sized_in(key: &'static str, ty: &'static Type, len: Len) -> Field {
    pointer(key, Flow::In, Pointee::Sized(ty, len))
}

pub const fn sized_out(key: &'static str, ty: &'static Type, len: Len) -> Field {
    pointer(key, Flow::Out, Pointee::Sized(ty, len))
}

/// A pointer to a number that the syscall reads and may change.
pub const fn updated(key: &'static str, ty: &'static Type) -> Field {
    pointer(key, Flow::InOut, Pointee::One(ty))
}

/// A pointer to the size of a buffer. The syscall may change it even when it fails, to the size
/// that it needs.
pub const fn buffer_size(key: &'static str, ty: &'static Type) -> Field {
    pointer(key, Flow::InOutAlways, Pointee::One(ty))
}

pub const fn array_in(key: &'static str, element: &'static Type, count: Len) -> Field {
    pointer(key, Flow::In, Pointee::Array(element, count))
}

pub const fn array_out(key: &'static str, element: &'static Type, count: Len) -> Field {
    pointer(key, Flow::Out, Pointee::Array(element, count))
}

/// A string that is stored inline in a structure, in an array of `len` bytes.
pub const fn chars(key: &'static str, len: u16) -> Field {
    field(key, Type::Chars(len, Content::Label))
}

pub const fn padding(len: u16) -> Field {
    field("", Type::Chars(len, Content::Binary)).hidden()
}

pub const fn custom(key: &'static str, custom: &'static Custom) -> Field {
    field(key, Type::Custom(custom))
}

/// The plan of a custom type that follows no pointer.
pub fn no_plan(_: &mut Compiler, _: PlanPosition) {}
