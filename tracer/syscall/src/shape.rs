//! The shape (keys and types) of a syscall's `args` in JSON, derived from its row.
//!
//! Whatever the shape says, any value may also be null, and any member may be absent.

use std::collections::BTreeMap;

use super::{
    SyscallRow, all,
    types::{Custom, Field, Pointee, Returns, Show, Type},
};
use rtrace_model::{Audience, Scalar};

#[derive(Clone, Debug, Eq, PartialEq)]
pub enum Shape {
    Integer,
    String,
    Array(Box<Shape>),
    Object(BTreeMap<String, Shape>),
    /// Two rows give this key different types. A test checks that the table has no such conflict.
    Conflict,
}

/// The shape of `args` for one syscall, on any ABI.
pub fn of_call(row: &SyscallRow) -> Shape {
    let mut shape = Shape::Object(BTreeMap::new());
    shape.add_fields(row.args);
    shape.add_remarks(row.returns);
    shape
}

/// The merged shape of `args` for all syscalls, including those that have no row.
pub fn of_all_calls() -> Shape {
    let mut shape = of_call(&super::table::UNKNOWN);
    all().for_each(|row| shape.merge(of_call(row)));
    shape
}

/// The shape of a signal's `siginfo_t`.
pub fn of_signal() -> Shape {
    of_type(&super::table::SIGINFO).0
}

/// Returns a type's shape, and whether it holds text, which may need an extra `_b64` key.
fn of_type(ty: &Type) -> (Shape, bool) {
    let array = |(element, text)| (Shape::Array(Box::new(element)), text);
    match ty {
        Type::Number(_, notation) => of_scalar(notation.scalar()),
        Type::Descriptor { .. } => (Shape::Integer, false),
        Type::Chars(_, content)
        | Type::Pointer(_, Pointee::Bytes(_, content) | Pointee::String(content)) => {
            of_scalar(content.scalar())
        }
        Type::Inline(element, _) | Type::Pointer(_, Pointee::Array(element, _)) => {
            array(of_type(element))
        }
        Type::Pointer(
            _,
            Pointee::One(target) | Pointee::Sized(target, _) | Pointee::Growing(target, ..),
        ) => of_type(target),
        Type::Shown(ty, _) => of_type(ty),
        Type::Struct(structure) => {
            let mut shape = Shape::Object(BTreeMap::new());
            shape.add_fields(structure.fields);
            (shape, false)
        }
        Type::ByAbi([first, others @ ..]) => {
            let (mut shape, text) = of_type(first);
            others
                .iter()
                .for_each(|other| shape.merge(of_type(other).0));
            (shape, text)
        }
        Type::Custom(Custom { yields: [only], .. }) => of_type(&only.ty),
        // These types add keys to the enclosing object, and an array element has no such object.
        Type::Switch(_) | Type::Custom(_) => (Shape::Conflict, false),
    }
}

fn of_scalar(scalar: Scalar) -> (Shape, bool) {
    match scalar {
        Scalar::Integer => (Shape::Integer, false),
        Scalar::Word => (Shape::String, false),
        Scalar::Words => (Shape::Array(Box::new(Shape::String)), false),
        Scalar::Text => (Shape::String, true),
    }
}

impl Shape {
    fn merge(&mut self, other: Self) {
        match (&mut *self, other) {
            (Self::Array(ours), Self::Array(theirs)) => ours.merge(*theirs),
            (Self::Object(_), Self::Object(theirs)) => {
                theirs
                    .into_iter()
                    .for_each(|(key, shape)| self.add(key, shape));
            }
            (ours, theirs) if *ours == theirs => {}
            _ => *self = Self::Conflict,
        }
    }

    fn add(&mut self, key: String, shape: Self) {
        if let Self::Object(members) = self {
            members
                .entry(key)
                .and_modify(|known| known.merge(shape.clone()))
                .or_insert(shape);
        }
    }

    fn add_fields(&mut self, fields: &[Field]) {
        fields
            .iter()
            .for_each(|field| self.add_field(field.name.key, field));
    }

    fn add_field(&mut self, key: &str, field: &Field) {
        if let Some(instead) = field.instead {
            self.add_field(instead.name.key, instead);
        }
        match (field.name.audience, &field.ty) {
            (Audience::Text, _) => {}
            _ if matches!(field.show, Show::Never) => {}
            (_, ty) if key.is_empty() && !matches!(ty, Type::Switch(_) | Type::Custom(_)) => {}
            (Audience::Flattened, _) => self.add(key.to_owned(), Self::String),
            (_, Type::Switch(switch)) => {
                self.add_fields(switch.otherwise);
                for case in switch.cases {
                    self.add_fields(case.fields);
                    case.returns
                        .into_iter()
                        .for_each(|returns| self.add_remarks(returns));
                }
            }
            (_, Type::Custom(custom)) => {
                for yielded in custom.yields {
                    let own = yielded.name.key;
                    self.add_field(if own.is_empty() { key } else { own }, yielded);
                }
            }
            (_, ty) => {
                let (shape, text) = of_type(ty);
                if text {
                    self.add(format!("{key}_b64"), shape.clone());
                }
                self.add(key.to_owned(), shape);
            }
        }
    }

    fn add_remarks(&mut self, returns: Returns) {
        if let Returns::Remarked(custom) = returns {
            custom
                .yields
                .iter()
                .for_each(|field| self.add_field(field.name.key, field));
        }
    }
}
