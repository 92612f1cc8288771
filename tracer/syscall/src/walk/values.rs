//! Decodes fields, from registers or from captured memory, and pushes a node for each.

use rtrace_ebpf::piece::kind;

use crate::{
    field::{ELEMENT, INT},
    phase::CallPhase,
    reader::ArgumentReader,
    row::with_registers,
    types::{Custom, Field, Len, ReadPosition, Returns, Scope, Show, Switch, Type},
    width::Width,
};
use rtrace_model::{Content, Group, Name, Span, Value};

impl ArgumentReader<'_> {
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
            Type::Shown(ty, _) => self.width(ty),
            _ => Width::ULong,
        }
    }

    /// The value of the member `key` of the enclosing structure, or 0 if there is no such member.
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
                let at = |phase| self.memory.find(kind::BYTES, arg(register), phase, 4);
                let after = at(CallPhase::Exit).map_or(0, |span| self.number_in(span, Width::U32));
                at(CallPhase::Entry)
                    .map_or(after, |span| self.number_in(span, Width::U32).min(after))
            }
            Len::Pages(register) => arg(register).div_ceil(4096),
            Len::Nodes(register) => arg(register)
                .saturating_sub(1)
                .div_ceil(8 * self.abi.word() as u64),
            Len::Member(key) => self.member(scope, key),
            Len::Own(offset) => self
                .some(self.number(scope, Width::ULong), usize::from(offset) + 4)
                .map_or(0, |start| {
                    self.number_in(start.skip(offset.into()), Width::U32)
                }),
        }
    }

    #[inline]
    fn shows(&self, field: &Field, scope: Scope) -> bool {
        match field.show {
            Show::Always | Show::FollowedIf(_) => true,
            Show::Never => false,
            Show::Verbose => self.detail.verbose,
            Show::NonZeroOrVerbose if self.detail.verbose => true,
            Show::NonZero | Show::NonZeroOrVerbose => {
                self.number(scope, self.width(&field.ty)) != 0
            }
            Show::If(test) => test(self, scope),
        }
    }

    /// Pushes arguments. If one is a command that determines the type of the result, returns that
    /// type.
    pub fn arguments(&mut self, fields: &'static [Field], first: usize) -> Option<Returns> {
        let mut returns = None;
        for (field, register) in with_registers(fields, first, self.abi) {
            let scope = Scope::register(register);
            match field.ty {
                _ if !self.shows(field, scope) => {}
                Type::Switch(switch) => returns = self.switch(switch, scope).or(returns),
                _ => self.value(field, &field.ty, scope),
            }
        }
        returns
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
                Type::Chars(..) | Type::Struct(_) => !span.is_empty(),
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
            Type::Descriptor { .. } if matches!(field.show, Show::FollowedIf(test) if !test(self, scope)) => {
                self.value(field, &INT, scope)
            }
            Type::Descriptor { base } => {
                self.push(
                    name,
                    self.descriptor(self.number(scope, Width::I32) as i32, base),
                );
            }
            Type::Chars(len, content) => {
                let (mut span, mut cut) = (scope.span().take(len.into()), false);
                if matches!(content, Content::Path | Content::Label) {
                    span = self.up_to_nul(span);
                    // The kernel overwrites the last byte with a NUL.
                    cut = span.len() == usize::from(len);
                    span = span.take(usize::from(len).saturating_sub(1));
                }
                self.push(name, Value::Bytes { span, content, cut });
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
            Type::Switch(switch) => _ = self.switch(switch, scope),
            Type::Custom(custom) | Type::Shown(_, custom) => (custom.decode)(self, field, scope),
        }
    }

    /// Pushes a list of `total` elements, or as many of them as `span` holds.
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

    fn switch(&mut self, switch: &'static Switch, scope: Scope) -> Option<Returns> {
        let case = switch.case(self.len(switch.on, scope));
        let fields = case.map_or(switch.otherwise, |case| case.fields);
        match scope.place {
            ReadPosition::Register(register) => self.arguments(fields, register).or(case?.returns),
            ReadPosition::Memory(_) => {
                self.members(fields, scope.parent);
                None
            }
        }
    }
}
