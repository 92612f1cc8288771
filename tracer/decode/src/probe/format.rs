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
    /// Whether the field's text is signed, whatever its type.
    pub looks_signed: bool,
    pub notation: FieldNotation,
    /// Takes the place of `notation` for the values that it has text for.
    pub rendering: Option<Rendering>,
}

#[derive(Clone, Copy, Eq, PartialEq)]
pub enum FieldNotation {
    Decimal,
    Hex,
    Octal,
    Text,
    IpAddress,
    SocketAddress,
    HardwareAddress,
    Uuid,
    /// A device number in the kernel's encoding, shown as major and minor.
    Device,
    Pid,
    /// The numbers of the bits that are set, such as the CPUs in a mask.
    Bits,
    /// Bytes in hex. The field with this index, if any, says how many are in use.
    Bytes(Option<usize>),
}

/// The way in which the kernel prints an integer that it names, or splits into several values.
pub struct Rendering {
    pub parts: Vec<Part>,
    /// The parts leave out some of the field's bits, so its number is shown too.
    pub is_partial: bool,
}

/// One conversion of a [`Rendering`].
pub struct Part {
    /// The punctuation before the value, and any `0x`.
    pub before: String,
    /// Such as `%s` or `%04x`.
    pub conversion: String,
    pub value: Expression,
}

/// One conversion of the `print fmt`, with its argument.
struct Printed<'a> {
    /// The text between the previous conversion and this one.
    before: &'a str,
    conversion: &'a str,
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
        let declared = Vec::from_iter(declared_fields(text).take(MAX_FIELDS));
        let names = Vec::from_iter(declared.iter().map(|field| field.name));
        let fields = declared
            .iter()
            .map(|field| FieldFormat::new(name, field, &printed, &names));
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
                before: &text[std::mem::replace(&mut end, found.end())..found.start()],
                conversion: found.as_str(),
                argument: given.nth(found.as_str().matches('*').count())?,
            })
        })
        .collect()
}

/// The names of the fixed-size fields that an expression uses.
fn fields_in<'a>(tokens: &'a [&'a str]) -> impl Iterator<Item = &'a str> {
    let uses = tokens.windows(3).filter(|it| it[..2] == ["REC", "->"]);
    uses.map(|it| it[2])
}

impl Printed<'_> {
    fn is_only_of(&self, name: &str) -> bool {
        self.uses(name) && fields_in(self.argument).all(|field| field == name)
    }

    fn uses(&self, name: &str) -> bool {
        fields_in(self.argument).any(|field| field == name)
    }

    /// The arguments of the first call of a function whose name starts with one of `prefixes`.
    fn call(&self, prefixes: &[&str]) -> Option<impl Iterator<Item = &[&str]>> {
        let is_called = |token: &&str| prefixes.iter().any(|prefix| token.starts_with(prefix));
        let start = self.argument.iter().position(is_called)? + 2;
        Some(arguments(self.argument.get(start..)?))
    }

    /// The field whose value `__print_flags` or `__print_symbolic` looks up. Other fields may
    /// choose the table.
    fn named_field(&self) -> Option<&str> {
        fields_in(self.call(&["__print_flags", "__print_symbolic"])?.next()?).last()
    }

    fn is_text(&self) -> bool {
        self.conversion.ends_with('s') && !self.conversion.contains('p')
    }

    fn has_any(&self, operators: &[&str]) -> bool {
        self.argument.iter().any(|token| operators.contains(token))
    }

    /// Whether only punctuation separates this value from the previous one.
    fn is_joined(&self) -> bool {
        let gap = self.before.strip_suffix("0x").unwrap_or(self.before);
        matches!(gap, "" | "," | ":" | "/" | ".")
    }
}

impl Rendering {
    fn of(name: &str, printed: &[Printed<'_>], fields: &[&str]) -> Option<Self> {
        let belongs = |it: &Printed<'_>| match it.named_field() {
            Some(named) => named == name,
            None => it.is_only_of(name) || it.is_text() && it.uses(name),
        };
        let runs = printed.chunk_by(|one, next| next.is_joined() && belongs(one) && belongs(next));
        let runs = Vec::from_iter(runs.filter(|run| belongs(&run[0])));
        let has_names = |run: &&&[Printed<'_>]| run.iter().any(|it| it.named_field().is_some());
        let is_split = |run: &&&[Printed<'_>]| {
            run.len() > 1
                && run
                    .iter()
                    .all(|it| !it.is_text() && it.has_any(&["(", "&", ">>"]))
        };
        let (run, is_partial) = match (runs.iter().find(has_names), &runs[..]) {
            (Some(named), _) => {
                let others = runs.iter().filter(|run| run.as_ptr() != named.as_ptr());
                let is_bit_field = |it: &Printed<'_>| !it.is_text() && it.has_any(&["&", ">>"]);
                (named, others.copied().flatten().any(is_bit_field))
            }
            // The kernel prints only words for this field, such as "read" or "write".
            (None, [only]) if only.iter().all(|it| it.is_text() && it.is_only_of(name)) => (
                only,
                only.iter().any(|it| it.has_any(&["&", "<", ">", "=="])),
            ),
            (None, _) => (runs.iter().find(is_split)?, false),
        };
        let part = |(index, it): (usize, &Printed<'_>)| {
            let before = match index {
                0 if it.before.ends_with("0x") => "0x",
                0 => "",
                _ => it.before,
            };
            Some(Part {
                before: before.into(),
                conversion: it.conversion.into(),
                value: Expression::parse(it.argument, fields)?,
            })
        };
        let parts = run.iter().enumerate().map(part).collect::<Option<_>>()?;
        Some(Self { parts, is_partial })
    }
}

/// The notation of an array that the `print fmt` passes to one of the kernel's own functions.
fn notation_by_call(name: &str, printed: &[Printed<'_>], fields: &[&str]) -> Option<FieldNotation> {
    printed.iter().find_map(|it| {
        if let Some(mut given) = it.call(&["__get_cpumask", "__get_bitmask", "__get_rel_bitmask"]) {
            return (given.next()?.first() == Some(&name)).then_some(FieldNotation::Bits);
        }
        let mut given = it.call(&["__print_hex"])?;
        given.next()?.contains(&name).then_some(())?;
        let len = match given.next()? {
            ["REC", "->", len, ")"] => fields.iter().position(|field| field == len),
            _ => None,
        };
        Some(FieldNotation::Bytes(len))
    })
}

impl FieldFormat {
    fn new(
        tracepoint: &str,
        field: &DeclaredField<'_>,
        printed: &[Printed<'_>],
        fields: &[&str],
    ) -> Self {
        let is_own = |it: &&Printed<'_>| it.is_only_of(field.name) && !it.has_any(&["["]);
        let own = printed.iter().find(is_own);
        let conversion = own.map_or("", |it| it.conversion);
        let is_bare = own.is_some_and(|it| it.argument.len() == 3);
        let is_array = field.extent != FieldExtent::One;
        let is_syscalls = tracepoint.starts_with("syscalls:");
        let words = || field.kind.split(' ').filter(|word| *word != "const");
        let notation = match conversion {
            _ if is_array && let Some(found) = notation_by_call(field.name, printed, fields) => {
                found
            }
            _ if is_array && conversion.starts_with("%pIS") => FieldNotation::SocketAddress,
            _ if is_array && conversion.starts_with("%pI") => FieldNotation::IpAddress,
            "%pM" if is_array => FieldNotation::HardwareAddress,
            "%pU" | "%pUb" if is_array => FieldNotation::Uuid,
            "%*pb" | "%*pbl" if is_array => FieldNotation::Bits,
            _ if is_array && words().eq(["char"]) => FieldNotation::Text,
            _ if field.kind.contains('*') || conversion.contains("%p") && !is_array => {
                FieldNotation::Hex
            }
            _ if field.kind == "dev_t" && !is_bare && !is_syscalls => FieldNotation::Device,
            _ if field.is_pid(tracepoint) => FieldNotation::Pid,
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
        let is_signed = field.is_signed || is_int;
        Self {
            name: field.name.into(),
            place: field.place.clone(),
            extent: field.extent,
            width,
            is_signed,
            // Some tracepoints keep an error code in an unsigned field, and print it as signed.
            looks_signed: is_signed || is_bare && width >= 4 && conversion.ends_with(['d', 'i']),
            notation,
            rendering: Rendering::of(field.name, printed, fields).filter(|_| !is_array),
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
