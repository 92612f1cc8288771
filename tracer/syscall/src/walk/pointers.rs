//! Follows pointers into captured memory. A target that was not captured is shown as unreadable,
//! and one that was captured only in part is shown as truncated.

use rtrace_ebpf::piece::{CHUNK, kind};

use crate::{
    field::{ELEMENT, INT, field},
    phase::CallPhase,
    reader::ArgumentReader,
    types::{Field, Flow, Len, Pointee, Scope, Show, Surplus, Type},
    width::Width,
};
use rtrace_model::{Content, Dump, Group, Name, Notation, Span, Value, limits};

static BEFORE: Field = field("", INT).text_only();
static AFTER: Field = field("", INT).outcome();

impl ArgumentReader<'_> {
    /// Up to `len` bytes at `address`.
    #[inline]
    pub fn some(&self, address: u64, len: usize) -> Option<Span> {
        self.at(self.phase, address, len)
    }

    /// Up to `len` bytes at `address`, as captured in the given phase of the syscall.
    #[inline]
    pub fn at(&self, phase: CallPhase, address: u64, len: usize) -> Option<Span> {
        if len == 0 {
            return Some(Span::default());
        }
        self.memory
            .find(kind::BYTES, address, phase, len)
            .map(|span| span.take(len))
    }

    /// Up to `count` elements of `size` bytes at `address`. Returns `None` if `count` is not zero
    /// and no whole element was captured.
    #[inline]
    pub fn array(&self, address: u64, count: usize, size: usize) -> Option<Span> {
        self.some(address, count * size)
            .filter(|span| count == 0 || span.len() >= size)
    }

    /// Whether the read at `address` that gave `span` stopped at an unreadable page, before it had
    /// `wanted` bytes.
    #[inline]
    pub fn is_torn(address: u64, span: Span, wanted: usize) -> bool {
        span.len() < wanted
            && address
                .wrapping_add(span.len.into())
                .is_multiple_of(limits::PAGE)
    }

    /// Exactly `len` bytes at `address`.
    #[inline]
    pub fn whole(&self, address: u64, len: usize) -> Option<Span> {
        self.some(address, len).filter(|span| span.len() == len)
    }

    /// Calls `read` to push a pointer's target, from the phase of the syscall that `flow` selects.
    /// `read` returns `None` if the target was not captured. In that case, or if the pointer is
    /// null or its target has not been filled in, a placeholder is pushed instead.
    #[inline]
    pub fn follow(
        &mut self,
        name: &'static Name,
        flow: Flow,
        address: u64,
        read: impl FnOnce(&mut Self) -> Option<()>,
    ) {
        let filled = match (flow, self.result) {
            _ if address == 0 => return self.push(name, Value::Null),
            (
                Flow::In
                | Flow::InOut
                | Flow::InOutAlways
                | Flow::Along
                | Flow::Latest
                | Flow::Returned
                | Flow::Within,
                _,
            ) => true,
            (_, None) => return self.push(name, Value::Pending),
            (Flow::Out, _) => self.success().is_some(),
            (Flow::OutIfAny, _) => self.success().is_some_and(|result| result > 0),
            (Flow::OutIfInterrupted, Some(result)) => {
                result == -i64::from(libc::EINTR) || result == -516 || result == -514
            }
        };
        if !filled {
            return self.push(name, Value::Unfilled(address));
        }
        let outer = self.phase;
        self.phase = match flow {
            Flow::Along | Flow::Within => outer,
            Flow::Returned if self.at(CallPhase::Exit, address, 1).is_none() => CallPhase::Entry,
            Flow::In | Flow::InOut | Flow::InOutAlways => CallPhase::Entry,
            Flow::Latest if self.success().is_none() => CallPhase::Entry,
            _ => CallPhase::Exit,
        };
        if read(self).is_none() {
            self.push(name, Value::Unreadable(address));
        }
        self.phase = outer;
    }

    pub fn pointer(&mut self, field: &'static Field, flow: Flow, target: Pointee, scope: Scope) {
        let name = &field.name;
        let address = match flow {
            Flow::Within => self.memory.address_of(scope.span()).unwrap_or(0),
            _ => self.number(scope, Width::ULong),
        };
        if let (Show::FollowedIf(test), 1..) = (field.show, address)
            && !test(self, scope)
        {
            return self.push(name, Value::Unfilled(address));
        }
        // An array of length zero is shown as empty, whether or not the syscall succeeded.
        let flow = match target {
            Pointee::Array(_, len @ (Len::Arg(_) | Len::Pages(_)))
                if flow == Flow::Out && self.len(len, scope) == 0 =>
            {
                Flow::In
            }
            _ => flow,
        };
        let start = self.mark();
        self.follow(name, flow, address, |reader| {
            match target {
                Pointee::Growing(ty, len, least, surplus) => {
                    let given = match (len, reader.len(len, scope)) {
                        (Len::Own(_), 0) => least.into(),
                        (_, given) => given,
                    };
                    match len {
                        _ if given >= least.into() => {
                            reader.growing(name, ty, (address, given), surplus)?
                        }
                        Len::Own(0) => reader.pointee(field, ty, reader.whole(address, 4)?),
                        _ => reader.push(name, Value::Unfilled(address)),
                    }
                }
                Pointee::One(ty) if matches!(flow, Flow::InOut | Flow::InOutAlways) => {
                    reader.changed(field, ty, address)?
                }
                Pointee::One(ty) => {
                    reader.pointee(field, ty, reader.whole(address, ty.size(reader.abi))?)
                }
                Pointee::Sized(ty, len) => {
                    let size = ty.size(reader.abi);
                    let len = reader.len(len, scope).min(size as u64) as usize;
                    let least = if matches!(ty.on(reader.abi), Type::Struct(_)) {
                        2
                    } else {
                        size
                    };
                    match len < least {
                        true => reader.push(name, Value::Unfilled(address)),
                        false => reader.pointee(field, ty, reader.whole(address, len)?),
                    }
                }
                Pointee::Array(element, len) => {
                    let total = reader.len(len, scope);
                    let shown = total.min(reader.detail.elements() as u64) as usize;
                    let span = reader.array(address, shown, element.size(reader.abi))?;
                    reader.elements(name, element, span, total);
                    reader.note_fault(address, span, element.size(reader.abi), shown);
                }
                Pointee::Bytes(len, content) => {
                    let len = reader.len(len, scope);
                    reader.buffer(name, address, len, content)?;
                    reader.dump(address, len, None);
                }
                Pointee::String(content) => reader.string(name, address, content)?,
            }
            Some(())
        });
        if (field.instead.is_some() || flow == Flow::Within)
            && let Some([only]) = self.buffers.nodes.get(start..)
            && matches!(only.value, Value::Unreadable(_) | Value::Unfilled(_))
        {
            self.buffers.nodes.pop();
            if let Some(instead) = field.instead {
                self.value(instead, &instead.ty, scope);
            }
        }
    }

    fn growing(
        &mut self,
        name: &'static Name,
        ty: &'static Type,
        (address, len): (u64, u64),
        surplus: Surplus,
    ) -> Option<()> {
        static RANGE: [Field; 3] = [
            ELEMENT.label("/* bytes ").text_only(),
            ELEMENT.attached(".."),
            ELEMENT.attached(" */ "),
        ];
        let wanted = len.min(limits::GROWN as u64) as usize;
        let span = self.some(address, wanted)?;
        let (Type::Struct(structure), known) = (ty.on(self.abi), ty.size(self.abi)) else {
            return None;
        };
        let is_torn = Self::is_torn(address, span, wanted);
        if is_torn && (span.len() < known || surplus == Surplus::Checked) {
            return None;
        }
        self.group(name, Group::Struct, |reader| {
            reader.members(structure.fields, span.take(known));
            let rest = span.skip(known);
            if is_torn && surplus == Surplus::Bytes {
                return reader.push(&Name::NONE, Value::Word("???"));
            } else if reader.bytes(rest).iter().all(|&byte| byte == 0) {
                return;
            } else if surplus != Surplus::Bytes {
                reader
                    .buffers
                    .nodes
                    .pop_if(|last| matches!(last.value, Value::Abridged));
                return reader.push(&Name::NONE, Value::Abridged);
            }
            for (bound, field) in [known, span.len() - 1].into_iter().zip(&RANGE) {
                reader.push(&field.name, Value::Number(bound as u64, Notation::Unsigned));
            }
            reader.shown_bytes(&RANGE[2].name, rest, Content::Binary);
        });
        Some(())
    }

    /// Pushes the bytes of `all`, truncated to the length that `-s` gives.
    pub fn shown_bytes(&mut self, name: &'static Name, all: Span, content: Content) {
        let span = all.take(self.detail.bytes());
        let cut = span != all;
        self.push(name, Value::Bytes { span, content, cut });
    }

    /// If the list that was just pushed reached an unreadable page within its first `wanted`
    /// elements of `size` bytes, adds the address of that element to the list. `span` is the part
    /// that was read.
    pub fn note_fault(&mut self, address: u64, span: Span, size: usize, wanted: usize) {
        let read = span.len() / size.max(1);
        if read < wanted && Self::is_torn(address, span, usize::MAX) {
            self.buffers.nodes.pop();
            self.remark_address(address.wrapping_add((read * size) as u64));
            self.push(&Name::NONE, Value::Close);
        }
    }

    /// Appends `/* address */` to the last value, to show where the data that is left out starts.
    pub fn remark_address(&mut self, address: u64) {
        static REMARK: [Field; 2] = [ELEMENT.attached(" /* "), ELEMENT.attached("")];
        self.push(&REMARK[0].name, Value::Number(address, Notation::Address));
        self.push(&REMARK[1].name, Value::Word(" */"));
    }

    /// Pushes a pointer's target. A plain number is put in brackets, to tell it from an address.
    pub fn pointee(&mut self, field: &'static Field, ty: &'static Type, span: Span) {
        match ty.on(self.abi) {
            Type::Number(_, Notation::SignalSet) => self.value(field, ty, Scope::memory(span)),
            Type::Number(..) | Type::Descriptor { .. } => {
                self.group(&field.name, Group::Boxed, |reader| {
                    reader.value(&ELEMENT, ty, Scope::memory(span))
                });
            }
            _ => self.value(field, ty, Scope::memory(span)),
        }
    }

    /// Pushes a number that the syscall may have changed. If it did, both values are pushed.
    fn changed(&mut self, field: &'static Field, ty: &'static Type, address: u64) -> Option<()> {
        let size = ty.size(self.abi);
        let before = self.whole(address, size);
        self.phase = CallPhase::Exit;
        match (before, self.whole(address, size)) {
            (Some(before), Some(after)) if self.bytes(before) != self.bytes(after) => {
                self.group(&field.name, Group::Boxed, |reader| {
                    reader.value(&BEFORE, ty, Scope::memory(before));
                    reader.value(&AFTER, ty, Scope::memory(after));
                });
            }
            (before, after) => self.pointee(field, ty, before.or(after)?),
        }
        Some(())
    }

    /// Pushes a buffer of `len` bytes. Unless it is a path or a label, `-s` limits its length.
    #[inline]
    pub fn buffer(
        &mut self,
        name: &'static Name,
        address: u64,
        len: u64,
        content: Content,
    ) -> Option<()> {
        let whole = matches!(content, Content::Path | Content::Label);
        let limit = if whole {
            limits::PATH + 1
        } else {
            self.detail.bytes()
        };
        let wanted = len.min(limit as u64) as usize;
        let span = self.some(address, wanted)?;
        if span.len() < CHUNK && Self::is_torn(address, span, wanted) {
            return None;
        }
        let cut = (span.len() as u64) < len;
        let span = match (content, self.bytes(span)) {
            _ if whole => self.up_to_nul(span),
            (Content::Terminated, [kept @ .., 0]) if !cut => span.take(kept.len()),
            _ => span,
        };
        self.push(name, Value::Bytes { span, content, cut });
        Some(())
    }

    /// Records a buffer for the dump of `-e read=` or `-e write=`, if they apply to this syscall.
    #[inline]
    pub fn dump(&mut self, address: u64, len: u64, index: Option<u32>) {
        if self.dumping && len > 0 {
            let span = self
                .some(address, len.min(limits::BUFFER as u64) as usize)
                .unwrap_or_default();
            self.buffers.dumps.push(Dump { span, len, index });
        }
    }

    /// The string at `address`, limited by `-s`, and whether it is truncated.
    #[inline]
    pub fn shown_string(&self, address: u64) -> Option<(Span, bool)> {
        let limit = self.detail.bytes();
        if limit == 0 {
            return Some((Span::default(), true));
        }
        let span = self
            .memory
            .find(kind::STRING, address, self.phase, limit + 1)?;
        let (len, cut) = match self.bytes(span) {
            [whole @ .., 0] => (whole.len(), false),
            // A long string without its NUL. The last byte only shows that more follows.
            start if start.len() >= CHUNK - 1 => (start.len() - 1, true),
            whole => (whole.len(), false),
        };
        Some((span.take(len.min(limit)), cut || len > limit))
    }

    #[inline]
    pub fn string(&mut self, name: &'static Name, address: u64, content: Content) -> Option<()> {
        let value = if content == Content::Data {
            let (span, cut) = self.shown_string(address)?;
            Value::Bytes { span, content, cut }
        } else {
            let span = self
                .memory
                .find(kind::STRING, address, self.phase, limits::PATH)?;
            // A path of the maximum length also fills the piece. Only ENAMETOOLONG shows that a
            // path is longer.
            let refused = |result| result == -i64::from(libc::ENAMETOOLONG);
            let cut = span.len() >= limits::PATH
                && (content != Content::Path || self.result.is_none_or(refused));
            Value::Bytes { span, content, cut }
        };
        self.push(name, value);
        Some(())
    }
}
