//! Parses the field declarations in a tracepoint's `format` file in tracefs.

use std::ops::Range;

#[derive(Clone, Debug)]
pub struct DeclaredField<'a> {
    pub name: &'a str,
    /// The field's C type, or the element type for an array.
    pub kind: &'a str,
    pub place: Range<usize>,
    pub is_signed: bool,
    pub extent: FieldExtent,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum FieldExtent {
    One,
    /// An array of this many elements, or 0 if the declaration does not give a plain number.
    Array(usize),
    /// A variable-length array (`__data_loc` or `__rel_loc`). The field holds the array's offset
    /// and length, and the offset is relative to this position in the record.
    Dynamic(usize),
}

impl DeclaredField<'_> {
    /// Whether this field of `tracepoint` holds a task's id in the initial pid namespace.
    pub fn is_pid(&self, tracepoint: &str) -> bool {
        let group = tracepoint.split(':').next().unwrap_or_default();
        let is_id = match self.kind {
            // A syscall's argument is in the caller's namespace, and `ngid` names a NUMA group.
            "pid_t" => group != "syscalls" && !self.name.ends_with("ngid"),
            _ => self.name == "pid" && matches!(group, "cgroup" | "filelock" | "oom"),
        };
        is_id && self.extent == FieldExtent::One && self.place.len() == 4
    }
}

/// The fields in `format`, except the `common_` fields. Lines that cannot be parsed are skipped.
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
