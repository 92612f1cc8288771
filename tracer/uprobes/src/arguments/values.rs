//! The values that a probe reads, in the forms that the eBPF program and the decoder need.

use std::sync::Arc;

use rtrace_ebpf::uprobe::{ARGUMENTS, STRING_LIMIT, UprobeSpec, ValueSource};

use rtrace_model::{FunctionFormat, ValueType};

#[derive(Clone, Copy)]
pub struct Value {
    pub source: ValueSource,
    pub kind: ValueType,
}

impl Value {
    /// A value that is shown as `?`.
    pub fn unknown() -> Self {
        Self::unread(ValueType::Hidden)
    }

    pub fn void() -> Self {
        Self::unread(ValueType::Void)
    }

    fn unread(kind: ValueType) -> Self {
        Self {
            source: ValueSource::default(),
            kind,
        }
    }
}

/// Describes a probe that reads these values, and at most `most_bytes` of each string.
pub fn describe(
    name: &Arc<str>,
    module: &Arc<str>,
    arguments: Vec<(Arc<str>, Value)>,
    result: Value,
    most_bytes: usize,
) -> (FunctionFormat, UprobeSpec) {
    let string_limit = most_bytes.min(STRING_LIMIT as usize) as u16;
    let source = |value: &Value| match value.kind {
        ValueType::String | ValueType::PerhapsString => ValueSource {
            string_limit,
            ..value.source
        },
        _ => value.source,
    };
    let mut spec = UprobeSpec {
        has_more_arguments: (arguments.len() > ARGUMENTS).into(),
        ..UprobeSpec::default()
    };
    spec.values[ARGUMENTS] = source(&result);
    let slots = spec.values.iter_mut().enumerate();
    for ((_, slot), (_, value)) in slots.filter(|it| it.0 != ARGUMENTS).zip(&arguments) {
        *slot = source(value);
    }
    let format = FunctionFormat {
        name: name.clone(),
        module: module.clone(),
        arguments: arguments
            .into_iter()
            .map(|(name, it)| (name, it.kind))
            .collect(),
        result: result.kind,
        string_limit,
    };
    (format, spec)
}
