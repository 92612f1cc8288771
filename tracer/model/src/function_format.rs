//! What the values of a function or a static probe mean. A recording stores it under these names.

use std::sync::Arc;

use serde_derive::{Deserialize, Serialize};

/// A function's named arguments, and its result.
pub type Signature = (Vec<(Arc<str>, ValueType)>, ValueType);

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct FunctionFormat {
    pub name: Arc<str>,
    pub module: Arc<str>,
    pub arguments: Vec<(Arc<str>, ValueType)>,
    pub result: ValueType,
    /// The most bytes that are shown of a string.
    pub string_limit: u16,
}

#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ValueType {
    Void,
    /// It is where a probe cannot look, as a floating-point number is.
    Hidden,
    /// A register, of which nothing more is known.
    Raw,
    /// With its bytes.
    Signed(u8),
    Unsigned(u8),
    Bool,
    Pointer,
    String,
    /// A word that is shown as a string if it points to one.
    PerhapsString,
}
