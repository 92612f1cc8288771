//! Walks fields, in registers or in captured memory, and pushes a node for each.

use rtrace_ebpf::{piece::kind, plan::is_error};

use super::memory::{Memory, Moment};
use crate::{
    model::{Abi, Content, Dump, Fd, Group, Name, Node, Notation, Span, Value},
    syscall::{
        Detail,
        field::{Field, Show},
        limits,
        row::with_registers,
        table::ELEMENT,
        types::{Custom, Len, Returns, Switch, Type, Width},
    },
};

#[derive(Debug, Default)]
pub struct Buffers {
    pub nodes: Vec<Node>,
    pub dumps: Vec<Dump>,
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

pub struct ArgumentReader<'a> {
    pub abi: Abi,
    pub args: [u64; 6],
    pub result: Option<i64>,
    pub detail: &'a Detail,
    pub memory: Memory<'a>,
    /// When the memory that is being walked was captured.
    pub moment: Moment,
    pub returns: Returns,
    /// Whether the call's data is to be dumped.
    pub dumping: bool,
    pub buffers: &'a mut Buffers,
}

impl<'a> ArgumentReader<'a> {
    #[inline]
    pub(super) fn new(
        abi: Abi,
        detail: &'a Detail,
        memory: Memory<'a>,
        buffers: &'a mut Buffers,
    ) -> Self {
        buffers.nodes.clear();
        buffers.dumps.clear();
        Self {
            abi,
            args: [0; 6],
            result: None,
            detail,
            memory,
            moment: Moment::Entry,
            returns: Returns::Number(Notation::Signed),
            dumping: false,
            buffers,
        }
    }

    /// The result, if the call succeeded.
    pub fn success(&self) -> Option<u64> {
        self.result
            .filter(|&result| !is_error(result))
            .map(|result| result as u64)
    }

    #[inline]
    pub fn push(&mut self, name: &'static Name, value: Value) {
        self.buffers.nodes.push(Node { name, value });
    }

    /// How many nodes have been pushed.
    pub fn mark(&self) -> usize {
        self.buffers.nodes.len()
    }

    /// Pushes a group of whatever `members` pushes.
    #[inline]
    pub fn group(&mut self, name: &'static Name, group: Group, members: impl FnOnce(&mut Self)) {
        self.push(name, Value::Open(group));
        members(self);
        self.push(&Name::NONE, Value::Close);
    }

    /// Pushes a list of `total` elements, of which `each` can push the first `available`.
    pub fn list(
        &mut self,
        name: &'static Name,
        total: u64,
        available: usize,
        mut each: impl FnMut(&mut Self, usize),
    ) {
        self.group(name, Group::List, |reader| {
            let mut shown = 0;
            while shown < available && (shown as u64) < total && reader.mark() < limits::VALUES {
                each(reader, shown);
                shown += 1;
            }
            if (shown as u64) < total {
                reader.push(&Name::NONE, Value::Cut);
            }
        });
    }

    /// Pushes the set of the bits of `mask` that are set, as far as `below`.
    pub fn set(
        &mut self,
        name: &'static Name,
        mask: Span,
        below: usize,
        member: impl Fn(&Self, u32) -> Value,
    ) {
        self.group(name, Group::Set, |reader| {
            for (&byte, first) in reader
                .bytes(mask)
                .iter()
                .zip((0..).step_by(8))
                .filter(|(byte, _)| **byte != 0)
            {
                for bit in (first..first + 8)
                    .filter(|bit| byte >> (bit % 8) & 1 != 0 && (*bit as usize) < below)
                {
                    reader.push(&Name::NONE, member(reader, bit));
                }
            }
            if below != usize::MAX && below as i32 > 8 * mask.len() as i32 {
                reader.push(&Name::NONE, Value::Cut);
            }
        });
    }

    pub fn bytes(&self, span: Span) -> &'a [u8] {
        span.of(self.memory.data)
    }

    /// The number at the start of `span`; 0 if it does not fit.
    #[inline]
    pub fn number_in(&self, span: Span, width: Width) -> u64 {
        let raw = match (width.size(self.abi), self.bytes(span)) {
            (8, &[a, b, c, d, e, f, g, h, ..]) => u64::from_le_bytes([a, b, c, d, e, f, g, h]),
            (4, &[a, b, c, d, ..]) => u32::from_le_bytes([a, b, c, d]).into(),
            (2, &[a, b, ..]) => u16::from_le_bytes([a, b]).into(),
            (1, &[a, ..]) => a.into(),
            _ => 0,
        };
        width.extend(raw, self.abi)
    }

    #[inline]
    pub fn number(&self, scope: Scope, width: Width) -> u64 {
        let arg = |register: usize| self.args.get(register).copied().unwrap_or(0);
        match scope.place {
            ReadPosition::Memory(span) => self.number_in(span, width),
            ReadPosition::Register(low) if width.size(self.abi) > self.abi.word() => {
                arg(low) | arg(low + 1) << 32
            }
            ReadPosition::Register(register) => width.extend(arg(register), self.abi),
        }
    }

    fn width(&self, ty: &Type) -> Width {
        match *ty.on(self.abi) {
            Type::Number(width, _)
            | Type::Custom(&Custom {
                width: Some(width), ..
            }) => width,
            Type::Descriptor { .. } => Width::I32,
            _ => Width::ULong,
        }
    }

    /// The number in another member of the same structure; 0 if there is none.
    pub fn member(&self, scope: Scope, key: &str) -> u64 {
        scope
            .siblings
            .iter()
            .find(|field| field.name.key == key)
            .map_or(0, |field| {
                self.number_in(
                    scope.parent.skip(field.offset_on(self.abi)),
                    self.width(&field.ty),
                )
            })
    }

    #[inline]
    pub fn len(&self, len: Len, scope: Scope) -> u64 {
        let arg = |register: u8| self.args[usize::from(register)];
        match len {
            Len::Fixed(len) => len.into(),
            Len::Arg(register) => arg(register),
            Len::Int(register) => (arg(register) as u32).into(),
            Len::Result => self.success().unwrap_or(0),
            Len::ResultUpTo(register) => self.success().unwrap_or(0).min(arg(register)),
            Len::Behind(register) => {
                let at = |moment| self.memory.find(kind::BYTES, arg(register), moment, 4);
                let after = at(Moment::Exit).map_or(0, |span| self.number_in(span, Width::U32));
                at(Moment::Entry).map_or(after, |span| self.number_in(span, Width::U32).min(after))
            }
            Len::Pages(register) => arg(register).div_ceil(4096),
            Len::Nodes(register) => arg(register)
                .saturating_sub(1)
                .div_ceil(8 * self.abi.word() as u64),
            Len::Member(key) => self.member(scope, key),
        }
    }

    #[inline]
    pub fn descriptor(&self, fd: i32, base: bool) -> Value {
        let described = self.detail.describes() && (fd >= 0 || base);
        let file = described.then(|| self.memory.find(kind::FILE, fd as u64, self.moment, 0));
        Value::Descriptor {
            fd: Fd(fd),
            base,
            file: file.flatten().unwrap_or_default(),
        }
    }

    #[inline]
    fn shows(&self, field: &Field, scope: Scope) -> bool {
        match field.show {
            Show::Always => true,
            Show::Never => false,
            Show::Verbose => self.detail.verbose,
            Show::NonZero => self.number(scope, self.width(&field.ty)) != 0,
            Show::If(test) => test(self, scope),
        }
    }

    pub fn arguments(&mut self, fields: &'static [Field], first: usize) {
        for (field, register) in with_registers(fields, first, self.abi) {
            let scope = Scope::register(register);
            if self.shows(field, scope) {
                self.value(field, &field.ty, scope);
            }
        }
    }

    /// Pushes the members that fit in `parent`.
    pub fn members(&mut self, fields: &'static [Field], parent: Span) {
        let mut abridged = false;
        for field in fields {
            match field.show {
                Show::Never => continue,
                Show::Verbose if !self.detail.verbose => {
                    abridged = true;
                    continue;
                }
                _ => {}
            }
            let span = parent.skip(field.offset_on(self.abi));
            let scope = Scope {
                place: ReadPosition::Memory(span),
                siblings: fields,
                parent,
            };
            let fits = match field.ty {
                Type::Chars(..) => !span.is_empty(),
                _ => span.len() >= field.ty.size(self.abi),
            };
            if fits && self.shows(field, scope) {
                self.value(field, &field.ty, scope);
            }
        }
        if abridged {
            self.push(&Name::NONE, Value::Abridged);
        }
    }

    /// Pushes `field`, which lies at the start of `span`.
    pub fn value_in(&mut self, field: &'static Field, span: Span) {
        self.value(field, &field.ty, Scope::memory(span));
    }

    /// Pushes a value of the type `ty`, under the name of `field`.
    pub fn value(&mut self, field: &'static Field, ty: &'static Type, scope: Scope) {
        let name = &field.name;
        match *ty {
            Type::Number(width, notation) => {
                self.push(name, Value::Number(self.number(scope, width), notation))
            }
            Type::Descriptor { base } => {
                self.push(
                    name,
                    self.descriptor(self.number(scope, Width::I32) as i32, base),
                );
            }
            Type::Chars(len, content) => {
                let mut span = scope.span().take(len.into());
                if matches!(content, Content::Path | Content::Label) {
                    span = self.up_to_nul(span);
                }
                self.push(
                    name,
                    Value::Bytes {
                        span,
                        content,
                        cut: false,
                    },
                );
            }
            Type::Inline(element, count) => {
                self.elements(name, element, scope.span(), count.into())
            }
            Type::Struct(structure) => {
                self.group(name, Group::Struct, |reader| {
                    reader.members(structure.fields, scope.span())
                });
            }
            Type::Pointer(flow, target) => self.pointer(field, flow, target, scope),
            Type::ByAbi(types) => self.value(field, &types[self.abi as usize], scope),
            Type::Switch(switch) => self.switch(switch, scope),
            Type::Custom(custom) | Type::Shown(_, custom) => (custom.decode)(self, field, scope),
        }
    }

    pub fn up_to_nul(&self, span: Span) -> Span {
        memchr::memchr(0, self.bytes(span)).map_or(span, |end| span.take(end))
    }

    /// Pushes a list of `total` elements, as far as `span` has them.
    pub fn elements(
        &mut self,
        name: &'static Name,
        element: &'static Type,
        span: Span,
        total: u64,
    ) {
        let size = element.size(self.abi).max(1);
        self.list(name, total, span.len() / size, |reader, index| {
            reader.value(
                &ELEMENT,
                element,
                Scope::memory(span.skip(index * size).take(size)),
            );
        });
    }

    fn switch(&mut self, switch: &'static Switch, scope: Scope) {
        let case = switch.case(self.len(switch.on, scope));
        let fields = case.map_or(switch.otherwise, |case| case.fields);
        self.returns = case.and_then(|case| case.returns).unwrap_or(self.returns);
        match scope.place {
            ReadPosition::Register(register) => self.arguments(fields, register),
            ReadPosition::Memory(_) => self.members(fields, scope.parent),
        }
    }
}
