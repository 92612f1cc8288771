//! Constructors for the members of structures, and for the structures of rarely used commands.

use super::arguments::*;
use crate::{
    field::{ELEMENT, field},
    phase::CallPhase,
    reader::ArgumentReader,
    types::{Custom, Field, Flow, Len, Pointee, Scope, Surplus, Type},
    width::Width::*,
};
use rtrace_model::{BitField, Choices, Constant, Notation, Unknown};

pub const fn hex32(key: &'static str) -> Field {
    hex(key, U32)
}

pub const fn hex64(key: &'static str) -> Field {
    hex(key, U64)
}

pub const fn uint8(key: &'static str) -> Field {
    integer(key, U8)
}

pub const fn uint16(key: &'static str) -> Field {
    integer(key, U16)
}

/// A pointer that takes 64 bits on every ABI, and is not followed.
pub const fn address64(key: &'static str) -> Field {
    number(key, U64, Notation::Address)
}

/// Padding for i386. Put it after a followed pointer that takes 64 bits on every ABI.
pub const HIGH_HALF: Field = field(
    "",
    Type::ByAbi(&[padding(0).ty, padding(4).ty, padding(0).ty]),
)
.hidden();

/// A bit field of `count` bits, starting at bit `first` of the 32-bit word at `offset`.
pub const fn bits(key: &'static str, offset: u16, first: u8, count: u8) -> Field {
    integer(key, Bits(first, count)).at(offset, offset)
}

/// One part of a packed number: the bits in `mask`, shifted down to bit 0.
pub const fn part(
    before: &'static str,
    mask: u64,
    notation: Notation,
    after: &'static str,
) -> BitField {
    BitField {
        before,
        mask,
        shift: mask.trailing_zeros(),
        notation,
        after,
        shown_if_zero: true,
    }
}

/// A [`part`] of a packed number that is left out if it is zero.
pub const fn optional_part(
    before: &'static str,
    mask: u64,
    notation: Notation,
    after: &'static str,
) -> BitField {
    BitField {
        shown_if_zero: false,
        ..part(before, mask, notation, after)
    }
}

/// A reserved member, which is shown only if it is not all zeros.
pub const fn reserved(key: &'static str, ty: &'static Type) -> Field {
    field(key, *ty).when(|reader, scope| {
        let place = scope.parent.len() - scope.span().len();
        let own = scope
            .siblings
            .iter()
            .find(|it| it.offset_on(reader.abi) == place);
        let bytes = scope
            .span()
            .take(own.map_or(0, |own| own.ty.size(reader.abi)));
        reader.bytes(bytes).iter().any(|&byte| byte != 0)
    })
}

pub const HEX8: Type = Type::Number(U8, Notation::Hex);
pub const HEX32: Type = Type::Number(U32, Notation::Hex);
pub const HEX64: Type = Type::Number(U64, Notation::Hex);

/// A network interface's index. Only index 1, the loopback, is named, because no other has the same
/// name in every namespace and on every machine.
pub const fn interface(key: &'static str) -> Field {
    static LOOPBACK: Choices = Choices {
        constants: &[Constant {
            name: "if_nametoindex(\"lo\")",
            value: 1,
            mask: 1,
        }],
        unknown: Unknown::Decimal,
    };
    number(key, U32, Notation::Special(&LOOPBACK))
}

/// Whether the memory that is being decoded was captured at the syscall's exit.
pub fn at_exit(reader: &ArgumentReader, _: Scope) -> bool {
    reader.phase == CallPhase::Exit
}

/// A member that the syscall fills in, and that is shown only at the exit.
pub const fn filled(field: Field) -> Field {
    field.when(at_exit)
}

/// A pointer that is read whenever the structure that holds it is.
pub const fn along(key: &'static str, target: Pointee) -> Field {
    pointer(key, Flow::Along, target)
}

/// A pointer to an extensible structure, whose first version had `least` bytes.
pub const fn growing(
    key: &'static str,
    flow: Flow,
    ty: &'static Type,
    len: Len,
    least: u16,
) -> Field {
    pointer(key, flow, Pointee::Growing(ty, len, least, Surplus::Bytes))
}

/// A plain address: the argument of an unknown command, or one whose target was not captured.
pub static ARGP: Field = address("argp");

/// The structure of a rarely used command. JSON has its text form, under the key `attr`.
pub const fn rare(flow: Flow, target: Pointee) -> Field {
    pointer("attr", flow, target).flattened().or(&ARGP)
}

pub const fn rare_in(ty: &'static Type) -> Field {
    rare(Flow::In, Pointee::One(ty))
}

pub const fn rare_out(ty: &'static Type) -> Field {
    rare(Flow::Out, Pointee::One(ty))
}

/// The structure of a rarely used command that both reads and updates it.
pub const fn rare_latest(ty: &'static Type) -> Field {
    rare(Flow::Latest, Pointee::One(ty))
}

/// The structure that the argument `register` points to, as the syscall left it. It is shown after
/// the structure that the program passed in.
pub const fn answer(register: u16, ty: &'static Type) -> Field {
    output("answer", ty)
        .flattened()
        .outcome()
        .at(register, register)
        .when(|reader, scope| {
            reader.success().is_some()
                && reader
                    .at(CallPhase::Exit, reader.number(scope, ULong), 1)
                    .is_some()
        })
}

/// A structure in which the syscall stores the size or version that it wants, when it refuses the
/// one that it was given. `ty` has just that member, which is 32 bits at `OFFSET`. It is shown after
/// the structure that the program passed in, if it changed.
pub const fn corrected<const OFFSET: usize>(register: u16, ty: &'static Type) -> Field {
    pointer("answer", Flow::Returned, Pointee::One(ty))
        .flattened()
        .outcome()
        .at(register, register)
        .when(|reader, scope| {
            let [before, after] = [CallPhase::Entry, CallPhase::Exit].map(|phase| {
                let start = reader.at(phase, reader.number(scope, ULong), OFFSET + 4)?;
                reader.bytes(start).get(OFFSET..OFFSET + 4)
            });
            before
                .zip(after)
                .is_some_and(|(before, after)| before != after)
        })
}

/// A member in which the syscall says how far it got, also when it then fails. The structure must be
/// read with [`Flow::Returned`].
pub const fn progress(field: Field) -> Field {
    field.when(|reader, scope| {
        let is_changed = |before| reader.bytes(before) != reader.bytes(scope.span());
        at_exit(reader, scope)
            && (reader.success().is_some()
                || reader.memory.earlier(scope.span()).is_some_and(is_changed))
    })
}

/// A member that the syscall may change. If it does, both the old and new values are shown.
pub const fn changed(key: &'static str, ty: &'static Type) -> Field {
    static AFTER: Field = ELEMENT.outcome().text_only();
    static CHANGED: Custom = Custom {
        width: None,
        plan: no_plan,
        decode: |reader, field, scope| {
            let Type::Shown(ty, _) = field.ty else { return };
            let now = scope.span().take(ty.size(reader.abi));
            let before = reader.memory.earlier(now).unwrap_or(now);
            reader.value(field, ty, Scope::memory(before));
            if reader.bytes(before) != reader.bytes(now) {
                reader.value(&AFTER, ty, scope);
            }
        },
        yields: &[],
    };
    field(key, Type::Shown(ty, &CHANGED))
}

/// A flexible array member.
pub const fn trailing(key: &'static str, target: Pointee) -> Field {
    pointer(key, Flow::Within, target)
}

/// Concatenates two lists of constants. `N` is their total length.
pub const fn joined<const N: usize>(first: &[Constant], second: &[Constant]) -> [Constant; N] {
    assert!(first.len() + second.len() == N);
    let (mut all, mut index) = ([first[0]; N], 0);
    while index < N {
        all[index] = if index < first.len() {
            first[index]
        } else {
            second[index - first.len()]
        };
        index += 1;
    }
    all
}
