//! Everything that rows are written with: types, constructors and macros. Each family's file
//! imports all of it.

mod arguments;
mod descriptors;
#[macro_use]
mod macros;
mod members;

pub use crate::{
    class::*,
    compiler::{Compiler, Register},
    field::{ELEMENT, INT, field},
    indirect::Indirect,
    layout::{place, reorder},
    phase::CallPhase,
    reader::ArgumentReader,
    row::{SyscallRow, call},
    types::{
        Case, Custom, Field, Flow, Len, PlanPosition, Pointee, Returns, Scope, Struct, Surplus,
        Switch, Type,
    },
    width::{Width, Width::*},
};
pub use rtrace_model::{
    Abi, BitField, Choices, Constant, Content, Flags, Group, Name, Notation, Rest, Span, Unknown,
    Value, limits,
};

pub use self::{arguments::*, descriptors::*, members::*};
