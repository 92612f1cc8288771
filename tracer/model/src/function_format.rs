//! The types of the arguments and result of a function or a static probe. Recordings store these
//! structures under their field names, so renaming a field changes the file format.

use std::sync::Arc;

use serde_derive::{Deserialize, Serialize};

/// The names and types of a function's arguments, and the type of its result.
pub type Signature = (Vec<(Arc<str>, ValueType)>, ValueType);

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct FunctionFormat {
    /// The name, or a [label](Self::label) if other probed functions have the same name.
    pub name: Arc<str>,
    pub module: Arc<str>,
    pub arguments: Vec<(Arc<str>, ValueType)>,
    pub result: ValueType,
    /// The maximum number of bytes shown of a string.
    pub string_limit: u16,
}

impl FunctionFormat {
    /// Joins a function's name to its `origin`: the module or the source file that tells it from
    /// others of that name. No language has a backtick in its names.
    pub fn label(origin: &str, name: &str) -> Arc<str> {
        format!("{origin}`{name}").into()
    }

    /// The origin, if there is one, and the name.
    pub fn split_label(label: &str) -> (Option<&str>, &str) {
        label
            .rsplit_once('`')
            .map_or((None, label), |(origin, name)| (Some(origin), name))
    }
}

#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ValueType {
    Void,
    /// A value that a probe cannot read, such as a floating-point number.
    Hidden,
    /// The contents of a register, of unknown type.
    Raw,
    /// A signed integer of this many bytes.
    Signed(u8),
    Unsigned(u8),
    Bool,
    Pointer,
    String,
    /// A value of unknown type, shown as a string if it points to text.
    PerhapsString,
}
