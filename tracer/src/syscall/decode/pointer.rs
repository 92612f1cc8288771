//! Follows pointers into captured memory. What is missing there is unreadable, and what is shorter
//! than its true length is cut.

use rtrace_ebpf::piece::{CHUNK, kind};

use super::{ArgumentReader, Moment};
use crate::{
    model::{Content, Dump, Group, Name, Notation, Span, Value},
    syscall::{
        field::{ELEMENT, INT, field},
        limits,
        types::{Field, Flow, Pointee, Scope, Type},
        width::Width,
    },
};

static BEFORE: Field = field("", INT).text_only();
static AFTER: Field = field("", INT).outcome();

impl ArgumentReader<'_> {
    /// Up to `len` bytes at `address`.
    #[inline]
    pub fn some(&self, address: u64, len: usize) -> Option<Span> {
        self.at(self.moment, address, len)
    }

    /// The same, as they were at `moment`.
    #[inline]
    pub fn at(&self, moment: Moment, address: u64, len: usize) -> Option<Span> {
        if len == 0 {
            return Some(Span::default());
        }
        self.memory
            .find(kind::BYTES, address, moment, len)
            .map(|span| span.take(len))
    }

    /// Exactly `len` bytes at `address`.
    #[inline]
    pub fn whole(&self, address: u64, len: usize) -> Option<Span> {
        self.some(address, len).filter(|span| span.len() == len)
    }

    /// Runs `read` at the moment that `flow` gives, unless the pointer is null or there is nothing
    /// to read yet. It says whether it could read. Otherwise what is known is pushed.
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
            (Flow::In | Flow::InOut | Flow::Along | Flow::Latest, _) => true,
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
        let outer = self.moment;
        self.moment = match flow {
            Flow::Along => outer,
            Flow::In | Flow::InOut => Moment::Entry,
            Flow::Latest if self.success().is_none() => Moment::Entry,
            _ => Moment::Exit,
        };
        if read(self).is_none() {
            self.push(name, Value::Unreadable(address));
        }
        self.moment = outer;
    }

    pub fn pointer(&mut self, field: &'static Field, flow: Flow, target: Pointee, scope: Scope) {
        let (name, address) = (&field.name, self.number(scope, Width::ULong));
        self.follow(name, flow, address, |reader| {
            match target {
                Pointee::One(ty) if flow == Flow::InOut => reader.changed(field, ty, address)?,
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
                    let span = reader.some(address, shown * element.size(reader.abi))?;
                    reader.elements(name, element, span, total);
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
    }

    /// Pushes what a pointer leads to. A lone number is boxed, to tell it from the pointer.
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

    /// Pushes a number that the call may have changed, as it was and as it is.
    fn changed(&mut self, field: &'static Field, ty: &'static Type, address: u64) -> Option<()> {
        let size = ty.size(self.abi);
        let before = self.whole(address, size);
        self.moment = Moment::Exit;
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

    /// Pushes a buffer of `len` bytes, as far as it is to be shown.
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
        let span = self.some(address, len.min(limit as u64) as usize)?;
        let cut = (span.len() as u64) < len;
        let span = match (content, self.bytes(span)) {
            _ if whole => self.up_to_nul(span),
            (Content::Terminated, [kept @ .., 0]) if !cut => span.take(kept.len()),
            _ => span,
        };
        self.push(name, Value::Bytes { span, content, cut });
        Some(())
    }

    /// Notes a buffer for `-e read=` or `-e write=`, if they apply to this call.
    #[inline]
    pub fn dump(&mut self, address: u64, len: u64, index: Option<u32>) {
        if self.dumping && len > 0 {
            let span = self
                .some(address, len.min(limits::BUFFER as u64) as usize)
                .unwrap_or_default();
            self.buffers.dumps.push(Dump { span, len, index });
        }
    }

    /// As much of a string as `-s` shows, and whether it is cut.
    #[inline]
    pub fn shown_string(&self, address: u64) -> Option<(Span, bool)> {
        let limit = self.detail.bytes();
        if limit == 0 {
            return Some((Span::default(), true));
        }
        let span = self
            .memory
            .find(kind::STRING, address, self.moment, limit + 1)?;
        let (len, cut) = match self.bytes(span) {
            [whole @ .., 0] => (whole.len(), false),
            // A long string with no end. Its last byte only tells that there is more.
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
                .find(kind::STRING, address, self.moment, limits::PATH)?;
            // The longest path fills the piece too: only the kernel's verdict tells the two apart.
            let refused = |result| result == -i64::from(libc::ENAMETOOLONG);
            let cut = span.len() >= limits::PATH
                && (content != Content::Path || self.result.is_none_or(refused));
            Value::Bytes { span, content, cut }
        };
        self.push(name, value);
        Some(())
    }
}
