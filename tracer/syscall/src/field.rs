//! Builders for fields, which are the arguments of syscalls and the members of structures.

use super::{
    reader::ArgumentReader,
    types::{Field, Scope, Show, Type},
    width::Width,
};
use rtrace_model::{Audience, Name, Notation};

pub const INT: Type = Type::Number(Width::I32, Notation::Signed);

/// A field without a key, for the elements of a list.
pub static ELEMENT: Field = field("", INT);

pub const fn field(key: &'static str, ty: Type) -> Field {
    Field {
        name: Name::new(key),
        ty,
        show: Show::Always,
        offset: None,
        instead: None,
    }
}

impl Field {
    /// Sets the text that is printed before the value. The default is `key=` or nothing.
    pub const fn label(mut self, label: &'static str) -> Self {
        self.name.label = Some(label);
        self
    }

    pub const fn hidden(mut self) -> Self {
        self.show = Show::Never;
        self
    }

    pub const fn verbose(mut self) -> Self {
        self.show = Show::Verbose;
        self
    }

    pub const fn unless_zero(mut self) -> Self {
        self.show = Show::NonZero;
        self
    }

    pub const fn unless_zero_or_verbose(mut self) -> Self {
        self.show = Show::NonZeroOrVerbose;
        self
    }

    /// Shows the field only if `test` returns true. The field is captured either way.
    pub const fn when(mut self, test: fn(&ArgumentReader, Scope) -> bool) -> Self {
        self.show = Show::If(test);
        self
    }

    /// Shows what this pointer points to only if `test` returns true, and otherwise its address.
    pub const fn followed_if(mut self, test: fn(&ArgumentReader, Scope) -> bool) -> Self {
        self.show = Show::FollowedIf(test);
        self
    }

    /// Takes this descriptor for a plain number, such as an index, unless `test` returns true.
    pub const fn descriptor_if(self, test: fn(&ArgumentReader, Scope) -> bool) -> Self {
        self.followed_if(test)
    }

    /// Shows `field` instead of this pointer if its target was not captured. That happens in
    /// recordings made by a release that did not follow the pointer.
    pub const fn or(mut self, field: &'static Field) -> Self {
        self.instead = Some(field);
        self
    }

    /// Appends this field's text to the previous field's, with `label` between them.
    pub const fn attached(mut self, label: &'static str) -> Self {
        self.name.attached = true;
        self.label(label).text_only()
    }

    pub const fn text_only(mut self) -> Self {
        self.name.audience = Audience::Text;
        self
    }

    pub const fn json_only(mut self) -> Self {
        self.name.audience = Audience::Json;
        self
    }

    /// Puts the field in JSON as one string of its text form, so that it adds one key path however
    /// many members it has.
    pub const fn flattened(mut self) -> Self {
        self.name.audience = Audience::Flattened;
        self
    }

    /// Shows this field as the value that the previous field had after the syscall.
    pub const fn outcome(mut self) -> Self {
        self.name.outcome = true;
        self
    }

    /// Sets the field's offset (or, for an argument, its register): `wide` on the 64-bit ABIs and
    /// `narrow` on i386. The next field is placed after this one.
    pub const fn at(self, wide: u16, narrow: u16) -> Self {
        self.at_each([wide, narrow, wide])
    }

    pub const fn at_each(mut self, offsets: [u16; 3]) -> Self {
        self.offset = Some(offsets);
        self
    }
}
