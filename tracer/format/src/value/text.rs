//! Formats syscalls and decoded values as text, in strace's notation.

use super::{
    brief,
    digits::{self, decimal},
    escape::{self, Hex},
    file::{self, OmittedDetails},
    number::{self, put},
};
use rtrace_model::{
    Audience, Call, Content, Descriptors, Group, Node, Notation, OpenFile, Value, Values,
    split_first_value,
};

#[derive(Clone, Copy, Debug, Default)]
pub struct TextStyle {
    pub hex: Hex,
    /// Whether to use ANSI colours.
    pub color: bool,
    /// How much is shown about each file descriptor (`-y`, `-yy`).
    pub descriptors: Descriptors,
    pub omitted: OmittedDetails,
    /// Leave out an error's description, and the prefixes of constants and fields.
    pub is_brief: bool,
    /// Show less of a wide buffer that is truncated anyway.
    pub shortens_buffers: bool,
}

const NAME: &str = "\x1b[1m";
const STRING: &str = "\x1b[32m";
const FILE: &str = "\x1b[36m";
const ERROR: &str = "\x1b[31m";

impl TextStyle {
    #[inline]
    fn paint(self, out: &mut Vec<u8>, color: &str, body: impl FnOnce(&mut Vec<u8>)) {
        if self.color {
            put(out, color);
        }
        body(out);
        if self.color {
            put(out, "\x1b[0m");
        }
    }
}

/// Appends `name(args)`. If the call has not returned, its output arguments are shown as `…`.
#[inline]
pub fn call(out: &mut Vec<u8>, call: &Call, style: TextStyle) {
    opening(out, call.name, call.args, style);
    out.push(b')');
}

/// Appends `name(args`, stopping before the first argument that is unknown until the call returns.
/// Returns the number of arguments printed, and whether any remain.
pub(crate) fn call_so_far(out: &mut Vec<u8>, call: &Call, style: TextStyle) -> (usize, bool) {
    let is_known = |argument: &&[Node]| {
        !argument
            .iter()
            .any(|node| matches!(node.value, Value::Pending))
    };
    let known = arguments(call).take_while(is_known);
    let (count, len) = known.fold((0, 0), |(count, len), argument| {
        (count + 1, len + argument.len())
    });
    opening(
        out,
        call.name,
        Values {
            nodes: &call.args.nodes[..len],
            ..call.args
        },
        style,
    );
    (count, len < call.args.nodes.len())
}

/// Appends the arguments after the first `shown`, and the closing parenthesis.
pub(crate) fn rest_of_call(out: &mut Vec<u8>, call: &Call, shown: usize, style: TextStyle) {
    let nodes = &call.args.nodes[arguments(call).take(shown).map(<[Node]>::len).sum()..];
    if let Some(next) = nodes
        .iter()
        .find(|node| node.name.audience != Audience::Json)
        .filter(|_| shown > 0)
    {
        put(
            out,
            match next.name {
                name if name.attached => "",
                name if name.outcome => " => ",
                _ => ", ",
            },
        );
    }
    values(out, Values { nodes, ..call.args }, style);
    out.push(b')');
}

fn arguments<'a>(call: &Call<'a>) -> impl Iterator<Item = &'a [Node]> {
    let mut rest = call.args.nodes;
    std::iter::from_fn(move || {
        let argument;
        (argument, rest) = split_first_value(rest);
        (!argument.is_empty()).then_some(argument)
    })
}

#[inline]
fn opening(out: &mut Vec<u8>, name: &str, args: Values, style: TextStyle) {
    style.paint(out, NAME, |out| put(out, name));
    out.push(b'(');
    values(out, args, style);
}

/// Appends ` = result`, with the error or any remarks. It is `?` for a call that has not returned.
#[inline]
pub fn result(out: &mut Vec<u8>, call: &Call, style: TextStyle) {
    put(out, " = ");
    match (call.returned, call.errno()) {
        (Some(Value::Number(0, Notation::Address)), _) => out.push(b'0'),
        (Some(value), _) => Writer {
            out,
            data: call.args.data,
            style,
        }
        .scalar(value),
        (None, None) => out.push(b'?'),
        (None, Some(errno)) => style.paint(out, ERROR, |out| {
            put(out, if errno.restarts() { "? " } else { "-1 " });
            if let (Some(name), Some(message)) = (errno.name(), errno.message()) {
                put(out, name);
                if style.is_brief {
                    return;
                }
                put(out, " (");
                put(out, message);
            } else {
                put(out, "(errno ");
                decimal(out, errno.0);
            }
            out.push(b')');
        }),
    }
    if call
        .remarks
        .iter()
        .any(|node| node.name.audience != Audience::Json)
    {
        put(out, " (");
        values(
            out,
            Values {
                nodes: call.remarks,
                ..call.args
            },
            style,
        );
        out.push(b')');
    }
}

/// Appends values separated by commas. Also used for a signal's decoded `siginfo_t`.
#[inline]
pub fn values(out: &mut Vec<u8>, values: Values, style: TextStyle) {
    Writer {
        out,
        data: values.data,
        style,
    }
    .members(values.nodes, Group::List);
}

/// Appends the `<path>` or socket endpoints that follow a descriptor under `-y` and `-yy`.
pub fn open_file(out: &mut Vec<u8>, open: &OpenFile, style: TextStyle) {
    style.paint(out, FILE, |out| {
        file::text(out, open, style.descriptors, style.omitted, style.hex)
    });
}

/// Appends the lines of the hex dumps that `-e read=` and `-e write=` asked for, if any.
pub fn dumps(out: &mut Vec<u8>, call: &Call) {
    for dump in call.dumps {
        if let Some(index) = dump.index {
            put(out, " * ");
            decimal(out, dump.len);
            put(out, " bytes in buffer ");
            decimal(out, index);
            out.push(b'\n');
        }
        let bytes = dump.span.of(call.args.data);
        for (row, line) in bytes.chunks(16).enumerate() {
            put(out, " | ");
            digits::bare_hex(out, 16 * row as u64, 5);
            for column in 0..16 {
                put(out, if column % 8 == 0 { "  " } else { " " });
                match line.get(column) {
                    Some(&byte) => digits::bare_hex(out, byte.into(), 2),
                    None => put(out, "  "),
                }
            }
            put(out, "  ");
            let shown = line.iter().map(|&byte| {
                if (b' '..=b'~').contains(&byte) {
                    byte
                } else {
                    b'.'
                }
            });
            out.extend(shown.chain([b' '; 16]).take(16));
            put(out, " |\n");
        }
        if (bytes.len() as u64) < dump.len {
            put(out, " | <");
            decimal(out, dump.len - bytes.len() as u64);
            put(out, " more bytes were not captured>\n");
        }
    }
}

struct Writer<'a> {
    out: &'a mut Vec<u8>,
    data: &'a [u8],
    style: TextStyle,
}

impl Writer<'_> {
    /// Writes the members of a group, and returns the nodes after its end.
    fn members<'n>(&mut self, mut nodes: &'n [Node], group: Group) -> &'n [Node] {
        let mut first = true;
        while let [Node { name, value }, rest @ ..] = nodes {
            if name.audience == Audience::Json {
                nodes = split_first_value(nodes).1;
                continue;
            }
            nodes = rest;
            match *value {
                Value::Close => break,
                Value::Date { .. } => {}
                _ if first || name.attached => {}
                _ if name.outcome => put(self.out, " => "),
                _ if group == Group::Set => self.out.push(b' '),
                _ => put(self.out, ", "),
            }
            first = false;
            if let Some(label) = name.label {
                put(self.out, label);
            } else if matches!(group, Group::Struct | Group::Bare)
                && !name.key.is_empty()
                && !name.outcome
            {
                match self.style.is_brief {
                    true => put(self.out, brief::field(name.key)),
                    false => put(self.out, name.key),
                }
                self.out.push(b'=');
            }
            if let Value::Open(inner) = *value {
                let (open, close) = match inner {
                    Group::Struct => ("{", "}"),
                    Group::List | Group::Set | Group::Boxed => ("[", "]"),
                    Group::Bare => ("", ""),
                };
                put(self.out, open);
                nodes = self.members(nodes, inner);
                put(self.out, close);
            } else {
                self.scalar(*value);
            }
            if let Value::Bytes {
                content: Content::Ipv6,
                ..
            } = value
            {
                // An IPv6 address with an empty label is named in `inet_pton`'s last argument.
                if name.label == Some("") {
                    put(self.out, ", &");
                    put(self.out, name.key);
                }
                self.out.push(b')');
            }
        }
        nodes
    }

    #[inline]
    fn scalar(&mut self, value: Value) {
        let out = &mut *self.out;
        match value {
            Value::Number(number, notation) => {
                let start = out.len();
                number::text(out, number, notation);
                if self.style.is_brief {
                    brief::constants(out, start);
                }
            }
            Value::Descriptor { fd, base, file } => {
                if base && fd.0 == libc::AT_FDCWD {
                    put(
                        out,
                        if self.style.is_brief {
                            "CWD"
                        } else {
                            "AT_FDCWD"
                        },
                    )
                } else {
                    decimal(out, fd.0)
                }
                if self.style.descriptors != Descriptors::Off
                    && let Some(open) = OpenFile::parse(file.of(self.data))
                {
                    open_file(out, &open, self.style);
                }
            }
            Value::Bytes { span, content, cut } => {
                let mut shown = span.of(self.data);
                let is_data = matches!(
                    content,
                    Content::Data | Content::Terminated | Content::Binary
                );
                if self.style.shortens_buffers && cut && is_data {
                    let hex = if content == Content::Binary {
                        Hex::Always
                    } else {
                        self.style.hex
                    };
                    shown = brief::buffer(out, shown, hex);
                }
                bytes(out, shown, content, self.style);
                if cut {
                    put(out, "...");
                }
            }
            Value::Null => put(out, "NULL"),
            Value::Unreadable(address) | Value::Unfilled(address) => digits::hex(out, address),
            Value::Pending => put(out, "…"),
            Value::Counted {
                address,
                count,
                noun,
                cut,
            } => {
                digits::hex(out, address);
                put(out, " /* ");
                decimal(out, count);
                put(out, if cut { "+ " } else { " " });
                put(out, noun[usize::from(count != 1)]);
                put(out, " */");
            }
            Value::Abridged | Value::Cut => put(out, "..."),
            Value::Word(word) => put(out, word),
            Value::Date {
                seconds,
                fraction,
                digits,
            } => number::date(out, seconds, fraction, digits),
            Value::Open(_) | Value::Close => {}
        }
    }
}

#[inline]
fn bytes(out: &mut Vec<u8>, bytes: &[u8], content: Content, style: TextStyle) {
    let (before, after) = match content {
        Content::Ipv4 => ("inet_addr(\"", "\")"),
        Content::Ipv6 => ("inet_pton(AF_INET6, \"", "\""),
        Content::Hardware => ("", ""),
        _ => {
            if content == Content::Abstract {
                out.push(b'@');
            }
            let hex = if content == Content::Binary {
                Hex::Always
            } else {
                style.hex
            };
            return style.paint(out, STRING, |out| escape::quoted(out, bytes, hex));
        }
    };
    put(out, before);
    number::network_address(out, bytes, content);
    put(out, after);
}
