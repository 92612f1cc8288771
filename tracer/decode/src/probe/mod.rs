//! Decodes the records of tracepoints, functions and static probes, using the format that an
//! earlier record gave for each.

mod expression;
mod format;
mod function;
#[cfg(test)]
mod tests;
mod values;
mod vm_exits;

use std::sync::Arc;

pub use format::ProbeFormat;
use rtrace_ebpf::{
    record::{TallyKey, call_flag, kind},
    uprobe::IN_USER_CODE,
};
use rustc_hash::FxHashMap;
pub use values::decode;
pub use vm_exits::{VM_TRACEPOINTS, VmExitPairer};

use rtrace_model::{Function, FunctionFormat, Record};

const MAX_FUNCTION_FORMAT_BYTES: usize = 64 << 10;

/// Decodes a call or a static probe's hit into `function`. Returns the time of its entry.
pub fn decode_function(
    record: &Record<'_>,
    format: &FunctionFormat,
    function: &mut Function,
) -> Option<u64> {
    function.is_detached = record.header.flags & call_flag::DETACHED != 0;
    function::decode_function(record, format, function)
}

pub enum Description {
    Tracepoint(ProbeFormat),
    Function(FunctionFormat),
}

/// The formats seen so far, keyed by whether the probe is in user code, and by its number.
#[derive(Default)]
pub struct Descriptions(FxHashMap<(bool, u16), Arc<Description>>);

impl Descriptions {
    /// Stores the format in a `PROBE_FORMAT` or `FUNCTION_FORMAT` record.
    pub fn add(&mut self, record: &Record<'_>) -> Option<()> {
        let is_in_user_code = record.header.kind == kind::FUNCTION_FORMAT;
        let description = match is_in_user_code {
            true => Description::Function(
                serde_json::from_slice(record.body)
                    .ok()
                    .filter(|_| record.body.len() < MAX_FUNCTION_FORMAT_BYTES)?,
            ),
            false => Description::Tracepoint(ProbeFormat::parse(record.body)?),
        };
        self.0.insert(
            (is_in_user_code, record.header.code as u16),
            description.into(),
        );
        Some(())
    }

    #[inline]
    pub fn of(&self, record: &Record<'_>) -> Option<&Arc<Description>> {
        let header = &record.header;
        let (is_in_user_code, number) = match header.kind {
            kind::PROBE => (header.flags & IN_USER_CODE != 0, header.code),
            kind::FUNCTION | kind::FUNCTION_ENTRY => (true, header.code),
            kind::TALLY => (
                true,
                record
                    .split::<TallyKey>()
                    .filter(|(key, _)| key.flags == u32::from(IN_USER_CODE))?
                    .0
                    .number,
            ),
            _ => return None,
        };
        self.0.get(&(is_in_user_code, number as u16))
    }
}
