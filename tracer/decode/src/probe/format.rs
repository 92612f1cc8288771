//! Parses a tracepoint's tracefs `format` into the form that decoding uses.

use std::{
    ops::Range,
    sync::{Arc, LazyLock},
};

use regex_lite::Regex;

use super::expression::{Expression, arguments, tokens};
use rtrace_model::{DeclaredField, FieldExtent, declared_fields};

/// The maximum size of a format, in bytes. The kernel's longest is 20 KiB.
const MAX_FORMAT_BYTES: usize = 128 << 10;
const MAX_FIELDS: usize = 128;

pub struct ProbeFormat {
    pub name: Arc<str>,
    pub fields: Vec<FieldFormat>,
}

pub struct FieldFormat {
    pub name: Arc<str>,
    pub place: Range<usize>,
    pub extent: FieldExtent,
    /// The size in bytes of the integer, or of one element of an array.
    pub width: usize,
    pub is_signed: bool,
    pub notation: FieldNotation,
    /// The `print fmt` expressions that give the value symbolic names. Empty if there are none.
    pub names: Vec<Expression>,
}

#[derive(Clone, Copy, Eq, PartialEq)]
pub enum FieldNotation {
    Decimal,
    Hex,
    Octal,
    Text,
    IpAddress,
    SocketAddress,
}

/// One conversion of the `print fmt`, with its argument.
struct Printed<'a> {
    conversion: &'a str,
    /// Whether this conversion directly follows the previous one, with no text between them.
    is_adjacent: bool,
    argument: &'a [&'a str],
}

impl ProbeFormat {
    /// Parses the body of a `PROBE_FORMAT` record: the name, a NUL, and the format.
    pub fn parse(body: &[u8]) -> Option<Self> {
        let (name, text) = str::from_utf8(body.get(..body.len().min(MAX_FORMAT_BYTES))?)
            .ok()?
            .split_once('\0')?;
        let all = tokens(text.split_once("\nprint fmt:").map_or("", |(_, rest)| rest));
        let printed = printed(&all);
        let fields = declared_fields(text)
            .take(MAX_FIELDS)
            .map(|field| FieldFormat::new(&field, &printed));
        Some(Self {
            name: name.into(),
            fields: fields.collect(),
        })
    }
}

/// The tokens of each argument that a `print fmt` prints with `%s`.
pub fn printed_strings(text: &str) -> Vec<Vec<String>> {
    let all = tokens(text.split_once("\nprint fmt:").map_or("", |(_, rest)| rest));
    let strings = printed(&all).into_iter().filter(|it| it.conversion == "%s");
    strings
        .map(|it| it.argument.iter().map(|token| (*token).into()).collect())
        .collect()
}

fn printed<'a>(all: &'a [&'a str]) -> Vec<Printed<'a>> {
    static CONVERSION: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"%[-+ #0-9.*]*[hlLzjt]*(p\w*|.)").expect("it is a valid pattern")
    });
    let mut given = arguments(all);
    let (text, mut end) = (
        given
            .next()
            .and_then(<[_]>::first)
            .copied()
            .unwrap_or_default(),
        0,
    );
    let conversions = CONVERSION
        .find_iter(text)
        .filter(|found| found.as_str() != "%%");
    conversions
        .map_while(|found| {
            Some(Printed {
                conversion: found.as_str(),
                is_adjacent: std::mem::replace(&mut end, found.end()) == found.start(),
                argument: given.nth(found.as_str().matches('*').count())?,
            })
        })
        .collect()
}

impl Printed<'_> {
    fn is_only_of(&self, name: &str) -> bool {
        let mut fields = self
            .argument
            .windows(3)
            .filter(|it| it[..2] == ["REC", "->"])
            .peekable();
        fields.peek().is_some() && fields.all(|it| it[2] == name)
    }
}

impl FieldFormat {
    fn new(field: &DeclaredField<'_>, printed: &[Printed<'_>]) -> Self {
        let is_own = |it: &&Printed<'_>| it.is_only_of(field.name);
        let runs = printed.chunk_by(|one, next| next.is_adjacent && is_own(&one) && is_own(&next));
        let has_names = |it: &Printed<'_>| {
            is_own(&it)
                && it.argument.iter().any(|token| {
                    token.starts_with("__print_flags") || token.starts_with("__print_symbolic")
                })
        };
        let named = runs
            .into_iter()
            .find(|run| run.iter().any(has_names))
            .unwrap_or_default();
        let names: Option<Vec<_>> = named
            .iter()
            .map(|it| Expression::parse(it.argument))
            .collect();

        let is_plain = |it: &&Printed<'_>| is_own(it) && !it.argument.contains(&"[");
        let conversion = printed.iter().find(is_plain).map_or("", |it| it.conversion);
        let is_array = field.extent != FieldExtent::One;
        let words = || field.kind.split(' ').filter(|word| *word != "const");
        let notation = match conversion {
            _ if is_array && words().eq(["char"]) => FieldNotation::Text,
            _ if is_array && conversion.starts_with("%pIS") => FieldNotation::SocketAddress,
            _ if is_array && conversion.starts_with("%pI") => FieldNotation::IpAddress,
            _ if field.kind.contains('*') || conversion.contains("%p") && !is_array => {
                FieldNotation::Hex
            }
            _ if words().eq(["int"]) && field.place.len() == 8 => FieldNotation::Decimal,
            _ if conversion.ends_with(['x', 'X']) => FieldNotation::Hex,
            _ if conversion.ends_with('o') => FieldNotation::Octal,
            _ => FieldNotation::Decimal,
        };
        // Syscall tracepoints declare every argument as register-sized and unsigned, even an `int`.
        let is_int = !is_array && (words().eq(["int"]) || words().eq(["pid_t"]));
        let width = match field.extent {
            FieldExtent::One if is_int => field.place.len().min(4),
            FieldExtent::One => field.place.len(),
            FieldExtent::Array(count @ 1..) => field.place.len() / count,
            FieldExtent::Array(_) | FieldExtent::Dynamic(_) => width_of(field.kind),
        };
        Self {
            name: field.name.into(),
            place: field.place.clone(),
            extent: field.extent,
            width,
            is_signed: field.is_signed || is_int,
            notation,
            names: names.unwrap_or_default(),
        }
    }
}

/// The size in bytes of a C type. An unknown type gives 1, so that its array is shown as bytes.
fn width_of(kind: &str) -> usize {
    match kind
        .rsplit(' ')
        .next()
        .unwrap_or_default()
        .trim_start_matches('_')
    {
        "u64" | "s64" | "long" | "*" => 8,
        "u32" | "s32" | "int" => 4,
        "u16" | "s16" | "short" => 2,
        _ => 1,
    }
}
