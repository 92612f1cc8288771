//! The fields of a tracepoint's records, as its `format` in tracefs declares them.

use std::ops::Range;

#[derive(Clone, Debug)]
pub struct DeclaredField<'a> {
    pub name: &'a str,
    /// Its C type; for an array, that of an element.
    pub kind: &'a str,
    pub place: Range<usize>,
    pub is_signed: bool,
    pub extent: FieldExtent,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum FieldExtent {
    One,
    /// The count is 0 if it is not given as a number.
    Array(usize),
    /// Its place holds the offset and the length of an array. The offset counts from here.
    Dynamic(usize),
}

/// All but those that every tracepoint has, and any line that makes no sense.
pub fn declared_fields(format: &str) -> impl Iterator<Item = DeclaredField<'_>> {
    format
        .lines()
        .filter_map(field)
        .filter(|field| !field.name.starts_with("common_"))
}

fn field(line: &str) -> Option<DeclaredField<'_>> {
    let mut parts = line.split(';').map(str::trim);
    let declaration = parts.next()?.strip_prefix("field:")?;
    let mut number = |key| {
        parts
            .next()?
            .strip_prefix(key)?
            .parse::<u16>()
            .ok()
            .map(usize::from)
    };
    let (offset, size, signed) = (number("offset:")?, number("size:")?, number("signed:")?);
    let (named, count) = match declaration
        .strip_suffix(']')
        .and_then(|it| it.split_once('['))
    {
        Some((named, count)) => (named, Some(count.parse().unwrap_or(0))),
        None => (declaration, None),
    };
    let (kind, name) = named.rsplit_once(' ')?;
    let (kind, extent) = match kind.split_once(' ') {
        Some(("__data_loc", kind)) => (kind, FieldExtent::Dynamic(0)),
        Some(("__rel_loc", kind)) => (kind, FieldExtent::Dynamic(offset + size)),
        _ => (kind, count.map_or(FieldExtent::One, FieldExtent::Array)),
    };
    Some(DeclaredField {
        name,
        kind: kind.trim_end_matches("[]"),
        place: offset..offset + size,
        is_signed: signed != 0,
        extent,
    })
}
