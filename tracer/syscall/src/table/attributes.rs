//! Netlink attributes. Each has a length, a type and a payload, which may hold more attributes. A
//! run is a sequence of attributes.

use super::vocabulary::*;

/// Declares a run of attributes: the names of their types, and the type of each one's payload. A
/// payload that is not listed, or is too short, is shown as bytes.
macro_rules! attributes {
    ($names:ident: $([$($name:ident),* $(,)?] => $ty:expr),* $(,)?) => {{
        static LAYOUT: Type = structure!("": choice_in("nla_type", U16, &$names),
            switch!(in $names, Len::Fixed(0), u32::MAX; $([$($name),*] => [field("", $ty)],)* _ => []));
        Type::Shown(&LAYOUT, &super::attributes::RUN)
    }};
}

pub(super) use attributes;

/// A payload that custom code decodes. If `decode` pushes nothing, the payload is shown as bytes.
///
/// The scope's `parent` is the attribute that this one is nested in, or else the message's body.
pub const fn payload(decode: fn(&mut ArgumentReader, &'static Field, Scope)) -> Custom {
    Custom {
        width: None,
        plan: no_plan,
        decode,
        yields: &[],
    }
}

pub static RUN: Custom =
    payload(|reader, field, scope| push_run(reader, &field.ty, scope.span(), scope.span()));

/// Declares an array whose indices have names. The first element's name has the value `$first`.
macro_rules! table {
    ($width:ident, $names:ident, $first:literal) => {
        Type::Shown(
            &Type::Number($width, Notation::Choice(&$names)),
            &const {
                payload(|reader, _, scope| {
                    push_table(reader, scope.span(), $width, &$names, $first)
                })
            },
        )
    };
}

pub(super) use table;

/// An array of as many elements as fit in the payload.
pub const fn several(element: &'static Type) -> Type {
    static ALL: Custom = payload(|reader, field, scope| {
        let Type::Shown(element, _) = field.ty else {
            return;
        };
        let (span, size) = (scope.span(), element.size(reader.abi));
        if let count @ 1.. = span.len() / size {
            reader.elements(
                &Name::NONE,
                element,
                span.take(size * reader.detail.elements()),
                count as u64,
            );
        }
    });
    Type::Shown(element, &ALL)
}

/// An extensible structure, whose first version had `LEAST` bytes.
pub const fn grown<const LEAST: usize>(ty: &'static Type) -> Type {
    Type::Shown(
        ty,
        &const {
            payload(|reader, field, scope| {
                let is_torn = reader.torn_at == scope.span().start.checked_add(scope.span().len);
                if let Type::Shown(ty, _) = field.ty
                    && scope.span().len() >= LEAST
                    && !is_torn
                {
                    reader.value(field, ty, scope);
                }
            })
        },
    )
}

/// A time in hundredths of a second. The number fills the payload, of up to eight bytes.
pub const TICKS: Type = Type::Custom(&payload(|reader, _, scope| {
    if let bytes @ ([_, ..], ..=8) = (reader.bytes(scope.span()), scope.span().len()) {
        let value = bytes
            .0
            .iter()
            .rev()
            .fold(0, |value, &byte| value << 8 | u64::from(byte));
        reader.push(&Name::NONE, Value::Number(value, Notation::Ticks));
    }
}));

pub const U8_VALUE: Type = Type::Number(U8, Notation::Unsigned);
pub const U16_VALUE: Type = Type::Number(U16, Notation::Unsigned);
pub const INTERFACE: Type = interface("").ty;

pub const TEXT: Type = Type::Custom(&payload(|reader, _, scope| {
    let whole = scope.span();
    let ends = reader.bytes(whole).ends_with(&[0]);
    let text = whole.take(whole.len() - usize::from(ends));
    let span = text.take(reader.detail.bytes());
    reader.push(
        &Name::NONE,
        Value::Bytes {
            span,
            content: Content::Data,
            cut: !ends || span != text,
        },
    );
}));

pub const HARDWARE_ADDRESS: Type = Type::Custom(&payload(|reader, _, scope| {
    if scope.span().len() <= 32 {
        reader.push(
            &Name::NONE,
            Value::Bytes {
                span: scope.span(),
                content: Content::Hardware,
                cut: false,
            },
        );
    }
}));

/// A network address, whose family is the first byte of the message's body.
pub const NETWORK_ADDRESS: Type = Type::Custom(&payload(|reader, _, scope| {
    push_address(
        reader,
        &Name::NONE,
        reader.number_in(scope.parent, U8),
        scope.span(),
    );
}));

/// Pushes the IPv4 or IPv6 address in `span`. Returns false if it holds no address of `family`.
pub fn push_address(
    reader: &mut ArgumentReader,
    name: &'static Name,
    family: u64,
    span: Span,
) -> bool {
    let (len, content) = match (family as i32, span.len()) {
        (libc::AF_INET, 4..) => (4, Content::Ipv4),
        (libc::AF_INET6, 16..) => (16, Content::Ipv6),
        _ => return false,
    };
    reader.push(
        name,
        Value::Bytes {
            span: span.take(len),
            content,
            cut: false,
        },
    );
    true
}

/// Pushes an array whose indices have names. The first element's name has the value `first`.
pub fn push_table(
    reader: &mut ArgumentReader,
    span: Span,
    width: Width,
    names: &'static Choices,
    first: usize,
) {
    static PARTS: [Field; 3] = [
        ELEMENT.attached("]="),
        ELEMENT.attached("-1]="),
        ELEMENT.label("["),
    ];
    let size = width.size(reader.abi);
    let count = span.len() / size;
    if count > 0 {
        reader.list(
            &Name::NONE,
            count as u64,
            reader.detail.elements(),
            |reader, index| {
                reader.push(
                    &PARTS[2].name,
                    Value::Number((first + index) as u64, Notation::Choice(names)),
                );
                reader.value(
                    &PARTS[first],
                    match width {
                        I32 => &INT,
                        U32 => &UINT,
                        _ => &UINT64,
                    },
                    Scope::memory(span.skip(index * size)),
                );
            },
        );
    }
}

/// Whether the first record of `run` extends into an unreadable page.
fn is_torn(reader: &ArgumentReader, run: Span) -> bool {
    reader.torn_at == run.start.checked_add(run.len) && reader.number_in(run, U16) > run.len.into()
}

/// Pushes the address of bytes that could not all be read.
pub fn push_place(reader: &mut ArgumentReader, span: Span) {
    let address = reader.memory.address_of(span).unwrap_or(0);
    reader.push(&Name::NONE, Value::Unfilled(address));
}

/// Pushes the records in `run`: a single record by itself, or several as a list. Each record starts
/// with a 16-bit length, which includes its header of `header` bytes.
pub fn push_records(
    reader: &mut ArgumentReader,
    mut run: Span,
    header: usize,
    push_header: impl Fn(&mut ArgumentReader, Span),
    push_payload: impl Fn(&mut ArgumentReader, Span, Span),
) {
    let split = |reader: &ArgumentReader, run: Span| {
        let len = reader.number_in(run, U16) as usize;
        let next = if len < header {
            usize::MAX
        } else {
            len.next_multiple_of(4)
        };
        (run.take(len).skip(header), run.skip(next))
    };
    let push_one = |reader: &mut ArgumentReader, run: Span| match split(reader, run).0 {
        _ if run.len() < header && reader.torn_at == run.start.checked_add(run.len) => {
            push_place(reader, run)
        }
        _ if run.len() < header => reader.shown_bytes(&Name::NONE, run, Content::Binary),
        payload if payload.is_empty() && !is_torn(reader, run) => push_header(reader, run),
        payload => reader.group(&Name::NONE, Group::List, |reader| {
            push_header(reader, run);
            push_payload(reader, run, payload);
        }),
    };
    if split(reader, run).1.is_empty() {
        return push_one(reader, run);
    }
    reader.group(&Name::NONE, Group::List, |reader| {
        for _ in 0..reader.detail.elements() {
            if run.is_empty() || reader.mark() >= limits::VALUES {
                break;
            }
            push_one(reader, run);
            run = split(reader, run).1;
        }
        if !run.is_empty() {
            reader.push(&Name::NONE, Value::Cut);
        }
    });
}

/// Pushes the attributes in `run`. `declared` is the type that `attributes!` made for them.
pub fn push_run(reader: &mut ArgumentReader, declared: &'static Type, run: Span, parent: Span) {
    static LEN: Field = uint16("nla_len");
    static MARKS: [Field; 4] = [
        ELEMENT.label("nla_type="),
        ELEMENT.label("nla_type=NLA_F_NET_BYTEORDER|"),
        ELEMENT.label("nla_type=NLA_F_NESTED|"),
        ELEMENT.label("nla_type=NLA_F_NESTED|NLA_F_NET_BYTEORDER|"),
    ];
    let Type::Shown(
        Type::Struct(Struct {
            fields:
                [
                    names,
                    Field {
                        ty: Type::Switch(payloads),
                        ..
                    },
                ],
            ..
        }),
        _,
    ) = declared
    else {
        return reader.shown_bytes(&Name::NONE, run, Content::Binary);
    };
    let Type::Number(_, notation) = names.ty else {
        return;
    };
    let kind = |reader: &ArgumentReader, header: Span| reader.number_in(header.skip(2), U16);
    let push_header = |reader: &mut ArgumentReader, header: Span| {
        reader.group(&Name::NONE, Group::Struct, |reader| {
            let kind = kind(reader, header);
            reader.value_in(&LEN, header);
            reader.push(
                &MARKS[kind as usize >> 14].name,
                Value::Number(kind & 0x3fff, notation),
            );
        });
    };
    push_records(reader, run, 4, push_header, |reader, header, span| {
        let (start, is_torn) = (reader.mark(), is_torn(reader, header));
        if let Some(Case {
            fields: [field], ..
        }) = payloads.case(kind(reader, header) & 0x3fff)
            && match field.ty {
                Type::Shown(..) => !span.is_empty(),
                Type::Custom(_) => !is_torn,
                ty => ty.size(reader.abi) <= span.len(),
            }
        {
            reader.value(
                field,
                &field.ty,
                Scope {
                    parent,
                    ..Scope::memory(span)
                },
            );
        }
        match reader.mark() == start {
            true if is_torn && span.len() < reader.detail.bytes() => push_place(reader, span),
            true => reader.shown_bytes(&Name::NONE, span, Content::Binary),
            false => {}
        }
    });
}
