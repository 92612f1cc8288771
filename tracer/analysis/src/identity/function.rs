//! What identifies a function.

use std::sync::Arc;

use crate::profile::function_name;
use rtrace_model::{CodeKind, Frame, Module};

/// One function. The strings are not escaped.
#[derive(Clone, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct FunctionId {
    pub name: Arc<str>,
    pub kernel: bool,
    pub module: Option<Arc<Module>>,
    pub file: Option<Arc<str>>,
    pub first_line: Option<u32>,
    /// The offset of the function's code in its module. Set only if `first_line` is not.
    pub(super) start: Option<u64>,
    /// An interpreter or a virtual machine runs the function.
    pub(super) is_interpreted: bool,
}

/// Where the frame's function starts, if that identifies it. A JIT compiles one function many
/// times, and a file can have two PLT stubs for one function.
pub fn code_start(frame: &Frame) -> Option<u64> {
    let is_compiled = matches!(frame.code_kind(), CodeKind::Native | CodeKind::Kernel);
    let is_stub = frame.symbol.as_ref().is_some_and(|it| it.ends_with("@plt"));
    let code = frame.symbol_range.as_ref()?;
    (is_compiled && !frame.inlined && !is_stub).then_some(code.start)
}

impl FunctionId {
    pub(super) fn of(frame: &Frame) -> Self {
        Self {
            name: function_name(frame),
            kernel: frame.kernel,
            module: frame.module.clone(),
            file: frame.function_file().map(normalized),
            first_line: frame.first_line,
            start: code_start(frame).filter(|_| frame.first_line.is_none()),
            is_interpreted: frame.language.is_some(),
        }
    }
}

/// Removes `.` and `..` from a path, since each source file may reach one header in its own way.
fn normalized(path: &Arc<str>) -> Arc<str> {
    if !path.contains("./") {
        return path.clone();
    }
    let mut parts = Vec::new();
    for part in path.split('/') {
        match (part, parts.last()) {
            (".", _) => {}
            ("..", Some(&last)) if !matches!(last, "" | "..") => _ = parts.pop(),
            _ => parts.push(part),
        }
    }
    parts.join("/").into()
}
