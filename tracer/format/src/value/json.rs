//! Formats syscalls and decoded values as JSON.

use super::{
    digits::decimal,
    escape::{self, Hex},
    file,
    json_number::JsonNumbers,
    number::{self, put},
    text,
};
use rtrace_model::{
    Audience, Call, Descriptors, Detail, Group, Node, Notation, Scalar, Value, Values, limits,
    split_first_value,
};

/// The bytes available to a call's members at the default `-s`. The rest of a 16 KiB line is for
/// the common members.
pub const ROOM: usize = 14 << 10;

/// Writes calls and values as JSON, reusing its buffers between events.
#[derive(Debug, Clone)]
pub struct JsonValues {
    descriptors: Descriptors,
    room: Option<usize>,
    /// The current limit on a string's bytes. This and `most_elements` are lowered until the call
    /// fits in `room`.
    most_bytes: usize,
    most_elements: usize,
    /// The keys that lead to the value being written.
    path: Vec<&'static str>,
    truncated: Vec<u8>,
    unreadable: Vec<u8>,
    scratch: Vec<u8>,
    numbers: JsonNumbers,
}

#[derive(Clone, Copy)]
enum Flaw {
    Truncated,
    Unreadable,
}

impl JsonValues {
    /// `descriptors` sets how much the `files` member shows about each file descriptor.
    pub fn new(detail: &Detail, descriptors: Descriptors) -> Self {
        Self {
            descriptors,
            room: (detail.string_limit <= limits::DEFAULT_STRING).then_some(ROOM),
            most_bytes: usize::MAX,
            most_elements: usize::MAX,
            path: Vec::new(),
            truncated: Vec::new(),
            unreadable: Vec::new(),
            scratch: Vec::new(),
            numbers: JsonNumbers::default(),
        }
    }

    /// Whether lines must stay under 16 KiB.
    pub(crate) fn has_limit(&self) -> bool {
        self.room.is_some()
    }

    /// Whether a call of `len` bytes could be truncated if `reserved` bytes of the line were
    /// reserved.
    pub(crate) fn may_cut(&self, len: usize, reserved: usize) -> bool {
        self.has_limit() && len + reserved > ROOM
    }

    /// Reserves `bytes` of each line for the caller's own members, such as a stack.
    pub(crate) fn reserve(&mut self, bytes: usize) {
        self.room = self.room.map(|_| ROOM.saturating_sub(bytes));
    }

    /// Appends `"name":…,"args":{…},"ret":…`, then those of `ret_addr`, `errno`, `files`, `truncated` and
    /// `unreadable` that apply.
    pub fn call(&mut self, out: &mut Vec<u8>, call: &Call) {
        self.write_within_room(out, call, true);
    }

    /// Like [`Self::call`] without `ret`, for a call in progress.
    pub fn blocked(&mut self, out: &mut Vec<u8>, call: &Call) {
        self.write_within_room(out, call, false);
    }

    /// Appends one value, such as the object that a signal decodes to.
    pub fn value(&mut self, out: &mut Vec<u8>, values: Values) {
        self.forget_flaws();
        self.one(out, values.nodes, values.data, None);
    }

    fn forget_flaws(&mut self) {
        self.truncated.clear();
        self.unreadable.clear();
    }

    #[inline]
    fn write_within_room(&mut self, out: &mut Vec<u8>, call: &Call, ended: bool) {
        let start = out.len();
        self.write_call(out, call, ended);
        if self.room.is_some_and(|room| out.len() - start > room) {
            for shift in 0..=12 {
                (self.most_bytes, self.most_elements) = (2048 >> shift, 512 >> shift);
                out.truncate(start);
                self.write_call(out, call, ended);
                if self.room.is_some_and(|room| out.len() - start <= room) {
                    break;
                }
            }
            (self.most_bytes, self.most_elements) = (usize::MAX, usize::MAX);
        }
    }

    fn write_call(&mut self, out: &mut Vec<u8>, call: &Call, ended: bool) {
        self.forget_flaws();
        put(out, "\"name\":\"");
        put(out, call.name);
        put(out, "\",\"args\":{");
        self.members(out, call.args.nodes, call.args.data);
        self.members(out, call.remarks, call.args.data);
        out.push(b'}');
        if ended {
            put(out, ",\"ret\":");
            match (call.returned, call.errno()) {
                (Some(Value::Number(address, Notation::Address)), _) => {
                    decimal(out, address as i64);
                    put(out, ",\"ret_addr\":\"");
                    number::word(out, address, Notation::Address);
                    out.push(b'"');
                }
                (Some(Value::Number(number, _)), _) => decimal(out, number as i64),
                (Some(Value::Descriptor { fd, .. }), _) => decimal(out, fd.0),
                (_, Some(errno)) => {
                    put(
                        out,
                        if errno.restarts() {
                            "null,\"errno\":\""
                        } else {
                            "-1,\"errno\":\""
                        },
                    );
                    number::word(out, errno.0.into(), Notation::Errno);
                    out.push(b'"');
                }
                _ => put(out, "null"),
            }
        }
        if self.descriptors != Descriptors::Off {
            self.files(out, call);
        }
        for (key, names) in [
            (",\"truncated\":[", &self.truncated),
            (",\"unreadable\":[", &self.unreadable),
        ] {
            if let Some(names) = names.strip_suffix(b",") {
                put(out, key);
                out.extend_from_slice(names);
                out.push(b']');
            }
        }
    }

    fn files(&mut self, out: &mut Vec<u8>, call: &Call) {
        let described = call
            .descriptors()
            .filter_map(|each| Some((each.fd, each.file?)));
        let (start, mut cut) = (out.len(), false);
        for (index, (fd, open)) in described.enumerate() {
            if index >= self.most_elements {
                cut = true;
                break;
            }
            put(
                out,
                if index == 0 {
                    ",\"files\":[{\"fd\":"
                } else {
                    ",{\"fd\":"
                },
            );
            decimal(out, fd.0);
            out.push(b',');
            file::with_path(&open, |path| {
                cut |= open.is_cut() || path.len() > self.most_bytes;
                escape::json_member(out, "path", &path[..path.len().min(self.most_bytes)]);
            });
            self.scratch.clear();
            if self.descriptors == Descriptors::Endpoints
                && file::endpoints(&mut self.scratch, &open, Hex::Never)
            {
                put(out, ",\"socket\":");
                escape::json_string(out, &self.scratch);
            } else if self.descriptors == Descriptors::Endpoints
                && file::handle(&mut self.scratch, &open)
            {
                put(out, ",\"handle\":");
                escape::json_string(out, &self.scratch);
            }
            put(
                out,
                if open.is_deleted() {
                    ",\"deleted\":true}"
                } else {
                    "}"
                },
            );
        }
        if out.len() > start {
            out.push(b']');
        }
        if cut {
            self.flaw(Flaw::Truncated, Some("files"));
        }
    }

    /// Adds the path of the current value to `truncated` or `unreadable`, unless it is already
    /// there.
    #[cold]
    fn flaw(&mut self, flaw: Flaw, key: Option<&str>) {
        let names = match flaw {
            Flaw::Truncated => &mut self.truncated,
            Flaw::Unreadable => &mut self.unreadable,
        };
        let start = names.len();
        for key in self.path.iter().copied().chain(key) {
            names.push(if names.len() == start { b'"' } else { b'.' });
            put(names, key);
        }
        put(names, "\",");
        let (earlier, name) = names.split_at(start);
        if earlier.windows(name.len()).any(|window| window == name) {
            names.truncate(start);
        }
    }

    /// Writes the members of an object, and returns the nodes after its end.
    fn members<'n>(&mut self, out: &mut Vec<u8>, mut nodes: &'n [Node], data: &[u8]) -> &'n [Node] {
        while let [node, rest @ ..] = nodes {
            let key = node.name.key;
            if matches!(node.value, Value::Close) {
                return rest;
            } else if key.is_empty() || node.name.audience == Audience::Text {
                nodes = split_first_value(nodes).1;
                continue;
            }
            if out.last() != Some(&b'{') {
                out.push(b',');
            }
            out.push(b'"');
            put(out, key);
            put(out, "\":");
            nodes = self.one(out, nodes, data, Some(key));
        }
        nodes
    }

    /// Writes the first value of `nodes`, and returns the nodes after it.
    #[inline]
    fn one<'n>(
        &mut self,
        out: &mut Vec<u8>,
        nodes: &'n [Node],
        data: &[u8],
        key: Option<&'static str>,
    ) -> &'n [Node] {
        let [node, rest @ ..] = nodes else {
            return nodes;
        };
        match node.value {
            Value::Unreadable(_) => {
                put(out, "null");
                self.flaw(Flaw::Unreadable, key);
            }
            Value::Null | Value::Unfilled(_) | Value::Pending => put(out, "null"),
            _ if node.name.audience == Audience::Flattened => {
                return self.flattened(out, nodes, data, key);
            }
            Value::Number(value, notation) => self.numbers.write(out, value, notation),
            Value::Descriptor { fd, .. } => decimal(out, fd.0),
            Value::Bytes { span, content, .. } if content.scalar() == Scalar::Word => {
                out.push(b'"');
                number::network_address(out, span.of(data), content);
                out.push(b'"');
            }
            Value::Bytes { span, cut, .. } => {
                let shown = span.take(self.most_bytes).of(data);
                if let (false, Some(key)) = (escape::json_string(out, shown), key) {
                    escape::json_exact_key(out, key);
                    escape::json_base64(out, shown);
                }
                if cut || shown.len() < span.len() {
                    self.flaw(Flaw::Truncated, key);
                }
            }
            Value::Counted { count, cut, .. } => {
                decimal(out, count);
                if cut {
                    self.flaw(Flaw::Truncated, key);
                }
            }
            Value::Word(word) => _ = escape::json_string(out, word.as_bytes()),
            Value::Open(group) => return self.group(out, group, rest, data, key),
            Value::Close | Value::Abridged | Value::Cut | Value::Date { .. } => put(out, "null"),
        }
        rest
    }

    fn group<'n>(
        &mut self,
        out: &mut Vec<u8>,
        group: Group,
        nodes: &'n [Node],
        data: &[u8],
        key: Option<&'static str>,
    ) -> &'n [Node] {
        let depth = self.path.len();
        self.path.extend(key);
        let rest = match group {
            Group::Struct | Group::Bare => {
                out.push(b'{');
                let rest = self.members(out, nodes, data);
                out.push(b'}');
                rest
            }
            Group::Boxed => self.elements(out, nodes, data, usize::MAX),
            Group::List | Group::Set => {
                out.push(b'[');
                let rest = self.elements(out, nodes, data, self.most_elements);
                out.push(b']');
                if let Some(key) = key {
                    self.exact_elements(out, key, &nodes[..nodes.len() - rest.len()], data);
                }
                rest
            }
        };
        self.path.truncate(depth);
        rest
    }

    fn elements<'n>(
        &mut self,
        out: &mut Vec<u8>,
        mut nodes: &'n [Node],
        data: &[u8],
        most: usize,
    ) -> &'n [Node] {
        let (mut count, mut cut) = (0, false);
        while let [node, rest @ ..] = nodes {
            let skipped =
                node.name.audience == Audience::Text || matches!(node.value, Value::Date { .. });
            if matches!(node.value, Value::Close) {
                nodes = rest;
                break;
            } else if skipped || count >= most || matches!(node.value, Value::Cut) {
                cut |= !skipped;
                nodes = split_first_value(nodes).1;
                continue;
            } else if count > 0 {
                out.push(b',');
            }
            nodes = self.one(out, nodes, data, None);
            count += 1;
        }
        if cut {
            self.flaw(Flaw::Truncated, None);
        }
        nodes
    }

    /// If any string in a list is not UTF-8, appends a `_b64` member with the exact bytes of all of
    /// them.
    fn exact_elements(&self, out: &mut Vec<u8>, key: &str, nodes: &[Node], data: &[u8]) {
        let strings = nodes
            .iter()
            .take(self.most_elements)
            .map_while(|node| match node.value {
                Value::Bytes { span, .. } => Some(Some(span.take(self.most_bytes).of(data))),
                Value::Null | Value::Unreadable(_) => Some(None),
                _ => None,
            });
        if strings
            .clone()
            .flatten()
            .any(|bytes| str::from_utf8(bytes).is_err())
        {
            escape::json_exact_key(out, key);
            for (index, string) in strings.enumerate() {
                out.push(if index == 0 { b'[' } else { b',' });
                match string {
                    Some(bytes) => escape::json_base64(out, bytes),
                    None => put(out, "null"),
                }
            }
            out.push(b']');
        }
    }

    fn flattened<'n>(
        &mut self,
        out: &mut Vec<u8>,
        nodes: &'n [Node],
        data: &[u8],
        key: Option<&str>,
    ) -> &'n [Node] {
        let (value, rest) = split_first_value(nodes);
        self.scratch.clear();
        text::values(
            &mut self.scratch,
            Values { nodes: value, data },
            text::TextStyle::default(),
        );
        let label = value
            .first()
            .and_then(|node| node.name.label)
            .unwrap_or_default();
        let whole = self.scratch.get(label.len()..).unwrap_or_default();
        escape::json_string(out, &whole[..whole.len().min(self.most_bytes)]);
        let is_cut =
            |node: &Node| matches!(node.value, Value::Cut | Value::Bytes { cut: true, .. });
        if whole.len() > self.most_bytes || value.iter().any(is_cut) {
            self.flaw(Flaw::Truncated, key);
        }
        rest
    }
}
