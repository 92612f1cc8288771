//! Builds fields: the arguments of calls, and the members of structures.

use super::{
    decode::ArgumentReader,
    types::{Field, Scope, Show, Type},
    width::Width,
};
use rtrace_model::{Audience, Name, Notation};

pub const INT: Type = Type::Number(Width::I32, Notation::Signed);

/// An element of a list.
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
    /// Gives the text that goes before the value, in place of `key=` or of nothing.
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

    /// Shows it only if `test` holds. It is captured either way.
    pub const fn when(mut self, test: fn(&ArgumentReader, Scope) -> bool) -> Self {
        self.show = Show::If(test);
        self
    }

    /// Follows this pointer only if `test` holds.
    pub const fn followed_if(mut self, test: fn(&ArgumentReader, Scope) -> bool) -> Self {
        self.show = Show::FollowedIf(test);
        self
    }

    /// Shows `field` in place of this pointer if nothing was captured through it, as is so in
    /// a recording from before the table followed it.
    pub const fn or(mut self, field: &'static Field) -> Self {
        self.instead = Some(field);
        self
    }

    /// Joins its text to that of the field before it, with `label` between them.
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

    /// Gives JSON its text as one string, which takes one key path however many members it has.
    pub const fn flattened(mut self) -> Self {
        self.name.audience = Audience::Flattened;
        self
    }

    /// Shows it as what became of the field before it.
    pub const fn outcome(mut self) -> Self {
        self.name.outcome = true;
        self
    }

    /// Places it, on the 64-bit ABIs and on i386. The next field follows on from it.
    pub const fn at(self, wide: u16, narrow: u16) -> Self {
        self.at_each([wide, narrow, wide])
    }

    pub const fn at_each(mut self, offsets: [u16; 3]) -> Self {
        self.offset = Some(offsets);
        self
    }
}
